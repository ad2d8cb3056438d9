"""`convert` knows each of llama.cpp's pre-tokenizers by its steps, and says where llama.cpp only comes close."""

import json
import re
import unicodedata
from itertools import pairwise

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, trainers
from tokenizers.pre_tokenizers import (
    ByteLevel,
    Digits,
    Metaspace,
    Punctuation,
    Sequence,
    Split,
    Whitespace,
    WhitespaceSplit,
)

from support.checkpoints import save
from support.family_cases import record_of, seeded
from support.tokenizer_cases import CONTROL, NORMAL, PROBE, ROWS, SIZE, USER_DEFINED, TokenizerCase, write_weights
from support.tokenizer_files import (
    CL100K,
    DEEPSEEK_CODER,
    DEEPSEEK_V3,
    MARK,
    O200K,
    PRE_TOKENIZERS,
    QWEN2,
    SPECIALS,
    TEKKEN,
    TEXTS,
    add_bos,
    byte_level,
    write_json,
    write_tokenizer,
)

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
KIMI = r"[\p{Han}]+|" + O200K.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace(r"\n/]", r"\n]")
BLOOM = r" ?[^(\s|[.,!?…。，、।۔،])]+"  # noqa: RUF001
JAIS_BLANKS = "".join(rf"\s{{{2**n}}}(?!\S)|" for n in range(9, 1, -1)) + r"\s{1,2}(?!\S)|\s{1}"
ONE, RUNS = Digits(individual_digits=True), Digits(individual_digits=False)
WORDS = ByteLevel(add_prefix_space=False)
BYTES = ByteLevel(add_prefix_space=False, use_regex=False)

# The steps, as published tokenizers have them, of the names that tokenizer_files.PRE_TOKENIZERS lacks.
MORE = {
    "minicpm5": byte_level(r"\p{N}{1,3}", CL100K.replace("{1,3}", "+")),
    "laguna": byte_level(Split(Regex(r"(?:\r?\n)+(?!\r?\n)"), "merged_with_next"), QWEN2),
    "ufakzeka": byte_level(QWEN2.partition("'d)|")[2]),
    "k2-horizon": byte_level(CL100K.replace(r"?\p{L}+", r"?(?:\p{L}|\p{M}|\u200C|\u200D)+")),
    "exaone-moe": byte_level(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+|\p{N}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n/]?|\s*[\r\n]|\s+(?!\S)|\s+"
    ),
    "jais-2": byte_level(CL100K.replace(r"\s+(?!\S)|\s+", JAIS_BLANKS)),
    "tiny_aya": byte_level(r"\d{1,3}(?=(?:\d{3})*\b)", O200K),
    "kimi-k2": byte_level(KIMI),
    "youtu": byte_level(
        "\\p{Hangul}+|[\uff01\u2026\u201c\u201d\u2018\u2019\u2014\uff1a\uff1b\uff0c\u3001-\u303f\ufe30-\ufe4f]+"
        f"|[\u3105-\u312f]+|{DEEPSEEK_V3[1]}",
        O200K.replace("{1,3}", ""),
    ),
    "flint": byte_level(
        *DEEPSEEK_V3[:2], O200K.replace(r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*", r" ?[\p{P}\p{S}]+[\r\n]*")
    ),
    "tekken-num3": byte_level(TEKKEN.replace(r"|\p{N}|", r"|\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}|")),
    "nemotron-3.5-embed": byte_level(TEKKEN),
    "spark2_5": byte_level(*DEEPSEEK_V3[:2], DEEPSEEK_V3[2].replace("[\r\n]*|\\s*[\r\n]+", "|[\r\n]"), ONE),
    "deepseek-llm": None,  # its long list of letters is read from llama.cpp's source
    "afmoe": byte_level(
        RUNS,
        r"\p{Nd}{1,510}(?=(?>\p{Nd}{510})*(?:\P{Nd}|$))|\G\p{Nd}{510}",
        r"\A\p{Nd}{1,2}(?=\p{Nd}{3}+\z)",
        r"\A\p{Nd}{3}|\G\p{Nd}{3}",
        r"(?:[\u4E00-\u9FFF\u3040-\u309F\u30A0-\u30FF\u3400-\u4DBF\uf900-\uFAFF\uFF65-\uFF9F\u2F00-\u2FDF]+"
        r"|[\u0E00-\u0E7F]+|[\u0E80-\u0EFF]+|[\u1780-\u17FF]+|[\u1000-\u109F\uAA60-\uAA7F\uA9E0-\uA9FF]+"
        r"|[\uAC00-\uD7AF\u1100-\u11FF]+)",
        DEEPSEEK_V3[2],
    ),
    "default": byte_level(r"[\p{P}\$\+<=>\^~\|]+", GPT2, RUNS, "[0-9][0-9][0-9]"),
    "falcon": Sequence([Punctuation("contiguous"), WORDS, RUNS, Split(Regex("[0-9][0-9][0-9]"), "isolated")]),
    "falcon3": Sequence([Punctuation("contiguous"), WORDS, ONE]),
    "falcon-h1": Sequence(
        [Punctuation("contiguous"), Split(Regex(TEKKEN), "isolated"), BYTES, Split(Regex("[0-9]"), "isolated")]
    ),
    "bloom": byte_level(BLOOM),
    "viking": byte_level(BLOOM, ONE),
    "superbpe": byte_level(RUNS, r"(?=(\d{3})+(?!\d))"),
    "zonos3": byte_level(r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)"),
    "chameleon": byte_level(
        "<sentinel:[0-9]+>",
        "(IMGIMG)((A|B|C|D|E|F|G|H|I){1,4})Z",
        "([\t\n]|    |  )",
        ONE,
        Punctuation(),
        use_regex=True,
    ),
}
LOOSE = {"laguna", "tiny_aya", "youtu", "flint", "falcon", "falcon3", "falcon-h1", "kimi-k2", "deepseek-llm", "afmoe"}
# Outside ASCII, llama.cpp takes some classes of characters in these for others.
EXACT_IN_ASCII = {"tekken", "tekken-num3", "nemotron-3.5-embed", "gpt-4o", "superbpe"}
HARD = (
    PROBE + " x1234567y 12345678 ١٢٣٤٥ e\u0301x a\u200db [\u200cx <\u200cy"
    " IMGIMGABZ <sentinel:12> a \n\n b\u00a0c `|~ a.\nb \u00e9\u00c9"
)
HARD_ASCII = "".join(filter(str.isascii, HARD))


@pytest.fixture
def case(ggufkit, peer, tmp_path):
    return TokenizerCase(ggufkit, peer, tmp_path)


@pytest.fixture
def source(current):
    return (current.prefix / "source/src/llama-vocab.cpp").read_text(encoding="utf-8")


def with_steps(case, steps, normalizer=None, **config):
    case.make("gpt-2", **config)
    tokenizer = case.library()
    tokenizer.pre_tokenizer, tokenizer.normalizer = steps, normalizer
    case.save(tokenizer)
    return tokenizer


def add_unreached_token(case, **members):
    model = case.read("tokenizer.json")["model"]
    case.update("tokenizer.json", model=model | {"vocab": model["vocab"] | {"zqzq": len(model["vocab"])}} | members)


def splits_alike(case, tokenizer, text, warns):
    """Gives every pair of bytes a merge. Those across the ends of words come first, so that a missed end shows."""
    normal = tokenizer.normalizer.normalize_str(text) if tokenizer.normalizer else text
    words = [word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(normal)]
    pairs = [(a[-1], b[0]) for a, b in pairwise(words)] + list(pairwise("".join(words)))
    pairs = list(dict.fromkeys(pairs))
    tokens = [*SPECIALS, *ByteLevel.alphabet(), *map("".join, pairs)]
    tokenizer.model = models.BPE({token: i for i, token in enumerate(tokens)}, pairs)
    case.save(tokenizer)
    name = case.convert(warns=warns)["pre"]
    return name, case.ids(text) == tokenizer.encode(text).ids


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in (*PRE_TOKENIZERS, *MORE) if name != "llama-bpe"])
def test_llama_cpp_splits_alike_unless_a_warning_says_otherwise(case, source, name):
    steps, normalizer = MORE[name] if name in MORE else PRE_TOKENIZERS[name](), None
    if name == "deepseek-llm":
        letters, signs = (found.replace("\\\\", "\\") for found in re.findall(r'"(\\\\s\?\[[A!].*)",', source))
        steps = byte_level(DEEPSEEK_CODER[0], letters, signs, r"\s+$", DEEPSEEK_CODER[3], ONE)
    if name == "nemotron-3.5-embed":
        normalizer = normalizers.Sequence([normalizers.Replace(sign + "\u200c", sign) for sign in "[<"])
    tokenizer = with_steps(case, steps, normalizer, rows=2048)
    warns = ["only approximates"] * (name in LOOSE)
    assert splits_alike(case, tokenizer, HARD_ASCII, warns) == (name, name not in LOOSE)
    assert name in LOOSE or splits_alike(case, tokenizer, HARD, warns) == (name, name not in EXACT_IN_ASCII)


@pytest.mark.full
def test_no_way_to_split_of_llama_cpp_is_left_out(source):
    patterns = {}
    for labels, body in re.findall(r"((?:\s*case LLAMA_VOCAB_PRE_TYPE_\w+:)+)(.*?)break;", source, re.S):
        found = tuple(re.findall(r'"(?:[^"\\]|\\.)*"', re.sub(r"//.*", "", body)))
        patterns |= dict.fromkeys(re.findall(r"PRE_TYPE_(\w+)", labels), found)
    ways = {}
    for names, kind in re.findall(r"if \(([^{}]*tokenizer_pre ==[^{}]*)\) \{\s*pre_type = \w+PRE_TYPE_(\w+)", source):
        ways.setdefault(patterns.get(kind), set()).update(re.findall(r'"(.*?)"', names))
    tested = {*PRE_TOKENIZERS, *MORE, *PLAIN, "gemma4"} | {"bailingmoe"}  # which respells qwen2's pattern
    assert sum(map(len, ways.values())) > 100
    assert [names for names in ways.values() if not names & tested] == []


@pytest.mark.parametrize(
    "pattern",
    [
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+",
        QWEN2.replace(r"\r\n", "\r\n").replace(r"|\p{N}|", r"|\p{N}{1}|"),
    ],
)
def test_other_spellings_of_a_pattern(case, pattern):
    tokenizer = with_steps(case, byte_level(pattern))
    assert case.convert()["pre"] == "qwen2"
    assert case.ids(HARD) == tokenizer.encode(HARD).ids


def test_a_pattern_that_drops_text_is_refused(case):
    with_steps(case, byte_level(Split(Regex(BLOOM), "removed", invert=True)))
    case.refuses("unknown pre-tokenizer", "Removed")


@pytest.mark.full
def test_ignore_merges_counts_only_where_the_merges_miss_a_token(case):
    case.make("gpt-4o")
    case.update("tokenizer.json", model=case.read("tokenizer.json")["model"] | {"ignore_merges": True})
    assert case.convert()["pre"] == "gpt-4o"
    add_unreached_token(case)
    assert case.convert()["pre"] == "inkling2"
    assert case.ids("zqzq") == case.library().encode("zqzq").ids


def test_ignore_merges_that_no_name_has_gets_a_warning(case):
    case.make("qwen2")
    add_unreached_token(case, ignore_merges=True)
    case.convert(warns=["ignore_merges is true", "'zqzq'"])


@pytest.mark.parametrize(
    ("name", "kind", "key", "value"),
    [
        ("glm4", "llama-bpe", "pre", "glm4"),
        ("glm4", "qwen2", "pre", "qwen2"),
        ("roberta", "roberta", "pre", "roberta-bpe"),
        ("gemma4_text", "gemma", "model", "gemma4"),
    ],
)
def test_a_family_gets_its_own_name_for_the_same_steps(case, name, kind, key, value):
    record = record_of(name)
    config = record["config"] | {"vocab_size": ROWS}
    write_json(case.folder / "config.json", config)
    rows = record["config"]["vocab_size"]
    shapes = {it: [ROWS, *shape[1:]] if shape[:1] == [rows] else shape for it, shape in record["shapes"].items()}
    save(case.folder / "model.safetensors", seeded(shapes))
    write_tokenizer(case.folder, kind, SIZE)
    assert case.convert()[key] == value


def test_tekkens_vocabulary_gets_tekkens_pattern(case):
    case.make("llama-bpe", rows=1000)
    document = case.read("tokenizer.json")
    document["model"]["vocab"] |= {"[INST]": document["model"]["vocab"].pop(SPECIALS[3]), "<SPECIAL_999>": 999}
    document["added_tokens"][3]["content"] = "[INST]"
    case.update("tokenizer.json", **document)
    assert case.convert(warns=["its pattern is not used"])["pre"] == "tekken"


# ---- BPE on characters ----


def train(case, normalizer, splitter, *, learns_with=None, specials=()):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=bool(specials)))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, learns_with or splitter
    trainer = trainers.BpeTrainer(vocab_size=SIZE, special_tokens=[*SPECIALS, *specials], show_progress=False)
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.pre_tokenizer = splitter
    add_bos(tokenizer)
    case.make("gpt-2")
    document = json.loads(tokenizer.to_str())
    case.update("tokenizer.json", **document | {"added_tokens": document["added_tokens"][: len(SPECIALS)]})
    return case.library()


SQUEEZE = normalizers.Sequence([normalizers.Lowercase(), normalizers.Replace(Regex(r"\s+"), " ")])
PLAIN = {
    "whitespace": (normalizers.Lowercase(), WhitespaceSplit()),
    "soprano": (SQUEEZE, Sequence([ONE, Split(Regex(r"\s+|\w+|[^\w\s]+"), "isolated")])),
}
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
LINES = Split(Regex(r"\n+"), "isolated")


@pytest.mark.full
@pytest.mark.parametrize("name", PLAIN)
def test_plain_ids_match(case, name):
    tokenizer = train(case, *PLAIN[name])
    assert case.convert()["pre"] == name
    text = "".join(c for c in "\n".join(TEXTS) if unicodedata.category(c) not in ("Mn", "Mc", "Cf", "No"))
    assert case.ids(text) == tokenizer.encode(text).ids


def test_splitting_at_punctuation_is_only_approximated(case):
    train(case, None, Whitespace())
    assert case.convert(warns=["only approximates"])["model"] == "whitespace"


@pytest.mark.full
@pytest.mark.parametrize("scheme", ["never", "first"])
def test_merges_that_scores_cannot_stand_for_are_kept(case, scheme):
    marks = Metaspace(prepend_scheme=scheme, split=False)
    tokenizer = train(case, None, marks, learns_with=Sequence([marks, LINES]), specials=BYTE_TOKENS)
    assert case.convert()["pre"] == "sarvam-moe"
    text = PROBE + "</s>Hello world"
    assert case.ids(text) == tokenizer.encode(text).ids


def test_merges_that_llama_cpp_cannot_follow_get_a_warning(case):
    train(case, None, Metaspace(prepend_scheme="always", split=False), specials=BYTE_TOKENS)
    assert case.convert(warns=["even without a merge"])["model"] == "llama"


def test_gemma4(case):
    count = case.make("gemma")
    tokenizer = case.library()
    tokenizer.add_special_tokens(["<|tool_call>", "<turn|>"])
    tokenizer.add_tokens([AddedToken(MARK * 2, normalized=False)])
    case.save(tokenizer)
    case.update("generation_config.json", suppress_tokens=[count + 1, ROWS])
    keys = case.convert("--pre-tokenizer", "gemma4")
    assert (keys["model"], keys["add_bos_token"], keys["suppress_tokens"]) == ("gemma4", True, [count + 1])
    assert keys["token_type"][count : count + 2] == [USER_DEFINED, CONTROL]
    assert keys["token_type"][tokenizer.token_to_id(MARK * 2)] == NORMAL
    text = PROBE + "<|tool_call> a<turn|>\n\n"
    assert case.ids(text) == tokenizer.encode(text).ids


# ---- The vocabularies in llama.cpp's tree, with the ids that their own tokenizers gave its test texts ----

END = "\n__ggml_vocab_test__\n"
PUBLISHED = {
    "falcon": MORE["falcon"],
    "llama-bpe": byte_level(CL100K),
    "qwen35": PRE_TOKENIZERS["qwen35"](),
    "deepseek-coder": PRE_TOKENIZERS["deepseek-coder"](),
    "gemma-4": Split(" ", "merged_with_previous"),
}


@pytest.mark.full
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_vocabularies(case, current, name):
    path = current.prefix / f"source/models/ggml-vocab-{name}.gguf"
    keys = case.ggufkit.json("inspect", path)["metadata"]
    tokens, types, merges = (keys[f"tokenizer.ggml.{key}"] for key in ("tokens", "token_type", "merges"))
    is_gemma = name == "gemma-4"
    vocab = {token: i for i, token in enumerate(tokens)}
    pairs = [tuple(merge.split(" ")) for merge in merges]
    tokenizer = Tokenizer(models.BPE(vocab, pairs, byte_fallback=is_gemma, ignore_merges=name == "llama-bpe"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = (
        normalizers.Replace(" ", MARK) if is_gemma else None,
        PUBLISHED[name],
    )
    tokenizer.add_special_tokens([token for token, kind in zip(tokens, types, strict=True) if kind == CONTROL])
    case.save(tokenizer)
    case.update(eos_token=tokens[keys["tokenizer.ggml.eos_token_id"]], bos_token="<bos>" if is_gemma else None)
    write_weights(case.folder, len(tokens))
    ours = case.convert(*["--pre-tokenizer", "gemma4"] * is_gemma, warns=["only approximates"] * (name in LOOSE))
    assert (ours.get("pre", name), ours["merges"]) == (name, merges)

    texts = path.with_suffix(".gguf.inp").read_text(encoding="utf-8").removesuffix(END).split(END)
    wanted = [[int(i) for i in line.split()] for line in path.with_suffix(".gguf.out").read_text().splitlines()]
    separator = keys["tokenizer.ggml.eos_token_id"]
    assert case.ids(tokens[separator].join(texts))[is_gemma:] == [i for ids in wanted for i in (*ids, separator)][:-1]
