"""`check` parses chat templates as llama.cpp does."""

import random
from pathlib import Path

import pytest

from support.container import Kind
from support.families import VARIANTS, make_family
from support.programs import Program
from support.templates import CHATML, SOUND_TEMPLATES, mutate

KEY = "tokenizer.chat_template"


def nested(opener, closer, depth, inside=""):
    return opener * depth + inside + closer * depth


DEEPEST = [  # one level more is past llama.cpp's limit
    lambda more: "{{ " + nested("(", ")", 126 + more, "x") + " }}",
    lambda more: "{{ " + "not " * (126 + more) + "x }}",
    lambda more: "{{ " + "-" * (126 + more) + "x }}",
    lambda more: "{{ f" + "()" * (127 + more) + " }}",
    lambda more: "{{ " + "a if b else " * (126 + more) + "c }}",
    lambda more: nested("{% if x %}", "{% endif %}", 127 + more),
    lambda more: "{% if x %}" + "{% elif x %}" * (126 + more) + "{% endif %}",
]
SOUND = [*SOUND_TEMPLATES, "", *(make(0) for make in DEEPEST)]
BROKEN = {
    CHATML.replace("{%- endfor %}", ""): "line 1, column 5: this 'for' is never closed",
    "é\né{{ 'the ship's log' }}": "line 2, column 15: expected '}}', but found 's'",
    "{{ 'a }}": "column 4: this string is never closed",
    "a{# b": "column 2: this comment is never closed",
    "{{ a": "expected '}}', but the template ends",
    "{{ }}": "expected a value, but found '}}'",
    "{{ '\\u00e9' }}": "column 5: llama.cpp does not know this escape",
    "{{ 9223372036854775808 }}": "64 bits",
    "{{ a ? b }}": "column 6: this character",
    "{{ 2 ** 3 }}": "found '**'",
    "{% raw %}{% endraw %}": "a statement that llama.cpp allows here, but found 'raw'",
    "{% if a %}{% endfor %}": "found 'endfor'",
    "{% if a %}{% else %}{% else %}{% endif %}": "found 'else'",
    "{% for a of b %}{% endfor %}": "expected 'in'",
    "{% macro m(*a) %}{% endmacro %}": "found '*'",
    "{% call 'm'() %}{% endcall %}": "the name of a macro",
    "{{ \x1b[0m }}": "this character",
    **{make(1): "limit of 128" for make in DEEPEST},
    "{{ " + "[" * 100_000: "limit of 128",
}


@pytest.fixture
def faults(ggufkit, tmp_path):
    """What `check` says of each template, or None. They are checked at once, as named templates of one model."""

    def check(templates):
        model = make_family(VARIANTS["llama"])
        for number, template in enumerate(templates):
            model.set(f"{KEY}.{number}", Kind.STRING, template)
        findings = ggufkit.json("check", model.write(tmp_path / "model.gguf"))["findings"]
        assert {finding["rule"] for finding in findings} <= {"named-template"}
        messages = {finding["key"]: finding["message"] for finding in findings}
        return [messages.get(f"{KEY}.{number}") for number in range(len(templates))]

    return check


def test_sound_templates_pass(faults):
    assert faults([*SOUND, "text\0{% unread"]) == [None] * (len(SOUND) + 1)


def test_a_fault_is_named_with_its_place(faults):
    for words, message in zip(BROKEN.values(), faults(BROKEN), strict=True):
        assert words in message


@pytest.mark.parametrize(
    ("plain", "rule"), [(CHATML, "named-template"), ("chatml", "chat-template"), (None, "chat-template")]
)
def test_tool_template_is_an_error_where_it_is_the_main_one(ggufkit, tmp_path, plain, rule):
    model = make_family(VARIANTS["llama"]).set(f"{KEY}.tool_use", Kind.STRING, "{{")
    path = (model.set(KEY, Kind.STRING, plain) if plain else model).write(tmp_path / "model.gguf")
    findings = ggufkit.json("check", path, status=int(rule == "chat-template"))["findings"]
    assert [(finding["rule"], finding["key"]) for finding in findings] == [(rule, f"{KEY}.tool_use")]


def test_edit_mends_a_template_and_refuses_to_break_one(ggufkit, tmp_path):
    path = make_family(VARIANTS["llama"]).set(KEY, Kind.STRING, "{{").write(tmp_path / "model.gguf")
    ggufkit("edit", path, tmp_path / "removed.gguf", "--delete", KEY)
    ggufkit("check", tmp_path / "removed.gguf", "--strict")
    result = ggufkit("edit", tmp_path / "removed.gguf", tmp_path / "out.gguf", "--set", f"{KEY}=string:{{%", status=2)
    assert "does not parse" in result.stderr


@pytest.fixture(scope="module")
def llama_cpp_parses(current, tmp_path_factory):
    program, folder = tmp_path_factory.mktemp("oracle") / "parse", current.prefix / "lib"
    source = Path(__file__).parents[1] / "support/parse_templates.cpp"
    includes = [f"-I{current.source / name}" for name in ("common", "vendor")]
    libraries = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lllama-common"]
    Program(Path("c++"))("-std=c++17", source, *includes, *libraries, "-o", program)

    def parses(templates):
        verdicts = Program(program)(stdin=None, input="".join(f"{template}\0" for template in templates)).stdout
        return [verdict == "1" for verdict in verdicts]

    return parses


@pytest.fixture(scope="module")
def published(current):
    templates = [path.read_text() for path in sorted((current.source / "models/templates").glob("*.jinja"))]
    assert len(templates) > 80
    return templates


@pytest.mark.full
def test_no_false_alarm_on_llama_cpps_templates(faults, published):
    assert faults(published) == [None] * len(published)


@pytest.mark.full
def test_llama_cpp_agrees_on_the_tables_above(llama_cpp_parses):
    assert llama_cpp_parses([*SOUND, *BROKEN]) == [True] * len(SOUND) + [False] * len(BROKEN)


@pytest.mark.full
def test_mutations_get_llama_cpps_verdict(faults, llama_cpp_parses, published):
    rng = random.Random(0)
    mutants = [mutate(template, rng) for template in published * 50 + SOUND_TEMPLATES * 1000]
    theirs = llama_cpp_parses(mutants)
    assert 0.2 < sum(theirs) / len(theirs) < 0.8
    verdicts = zip(mutants, faults(mutants), theirs, strict=True)
    assert [(mutant[:200], fault) for mutant, fault, parses in verdicts if parses != (fault is None)] == []
