"""The tokenizers of `convert`. llama.cpp's ids for our output are held to those of the libraries that made them."""

import itertools
import json
import os
import random
import re
import shutil
from pathlib import Path

import pytest
import sentencepiece
from tokenizers import AddedToken, Tokenizer, normalizers, pre_tokenizers, processors

from support.programs import Program
from support.tokenizer_cases import (
    BYTE,
    CONTROL,
    NORMAL,
    PROBE,
    ROWS,
    SIZE,
    UNKNOWN,
    UNUSED,
    USER_DEFINED,
    WITH_SPECIALS,
    TokenizerCase,
    without_marks,
    write_weights,
)
from support.tokenizer_files import (
    CHAT_TEMPLATE,
    MARK,
    PRE_TOKENIZERS,
    SPACINGS,
    byte_level,
    train_byte_level,
    train_sentencepiece,
    train_spaced,
    write_json,
    write_tokenizer,
)
from support.trained import CHECKPOINTS

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 499723\n"
PAGE = b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>\n"


@pytest.fixture
def case(ggufkit, peer, tmp_path):
    return TokenizerCase(ggufkit, peer, tmp_path)


def pieces(**options):
    return sentencepiece.SentencePieceProcessor(model_proto=train_sentencepiece(SIZE, **options))


# ---- Ids ----


@pytest.mark.parametrize("kind", PRE_TOKENIZERS)
def test_byte_level_ids_match(case, kind):
    case.make(kind)
    assert case.convert()["pre"] == kind
    text = without_marks(WITH_SPECIALS) if kind in ("tekken", "gpt-4o") else WITH_SPECIALS
    assert case.ids(text) == case.library().encode(text).ids


def test_the_probe_tells_all_patterns_apart():
    kinds = [kind for kind in PRE_TOKENIZERS if kind != "dbrx"]  # which has llama-bpe's
    ids = {k: Tokenizer.from_str(train_byte_level(k, SIZE)).encode(PROBE, add_special_tokens=False).ids for k in kinds}
    assert [pair for pair in itertools.combinations(kinds, 2) if ids[pair[0]] == ids[pair[1]]] == []


@pytest.mark.parametrize("kind", ["llama-bpe", "dbrx"])
def test_ignore_merges_picks_the_name(case, kind):
    count = case.make(kind)
    model = case.read("tokenizer.json")["model"]
    case.update("tokenizer.json", model=model | {"vocab": model["vocab"] | {"zqzq": count}})
    case.convert()
    assert case.ids("zqzq") == case.library().encode("zqzq").ids
    assert (count in case.ids("zqzq")) == (kind == "llama-bpe")


@pytest.mark.parametrize("kind", SPACINGS)
def test_sentencepiece_style_ids_match(case, kind):
    case.make(kind)
    keys = case.convert()
    assert (keys["model"], keys["add_space_prefix"]) == ("llama", kind != "gemma")
    assert keys["token_type"][:5] == [UNKNOWN, CONTROL, CONTROL, CONTROL, BYTE]
    text = PROBE if kind == "metaspace" else WITH_SPECIALS  # which adds no space after a special token
    assert case.ids(text) == case.library().encode(text).ids


def test_scores_follow_the_merges_and_not_the_ids(case):
    case.make("prepend")
    model = case.read("tokenizer.json")["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    tokens[260:] = reversed(tokens[260:])
    case.update("tokenizer.json", model=model | {"vocab": {token: i for i, token in enumerate(tokens)}})
    case.convert()
    assert case.ids(PROBE) == case.library().encode(PROBE).ids


@pytest.mark.parametrize(
    "options", [{}, {"add_dummy_prefix": False, "user_defined_symbols": f"<b>,{MARK * 2},{MARK * 3}", "pad_id": 3}]
)
def test_sentencepiece_ids_match(case, options):
    case.make("sentencepiece")
    (case.folder / "tokenizer_config.json").unlink()
    (case.folder / "tokenizer.model").write_bytes(train_sentencepiece(SIZE, **options))
    keys, oracle = case.convert(warns=["tokenizer_config.json: the file is missing"]), pieces(**options)
    assert keys["scores"][: len(oracle)] == [oracle.get_score(i) for i in range(len(oracle))]
    assert [keys.get(f"{role}_token_id", -1) for role in ("unknown", "bos", "eos", "padding")] == [
        0,
        1,
        2,
        oracle.pad_id(),
    ]
    text = re.sub(" {4,}", "   ", PROBE) + "<b>bold"
    assert case.ids(text) == oracle.encode(text, add_bos=True)


def test_vocab_and_merges_ids_match(case):
    case.make("vocab-merges")
    assert case.convert()["pre"] == "gpt-2"
    assert case.ids(WITH_SPECIALS) == Tokenizer.from_str(train_byte_level("gpt-2", SIZE)).encode(WITH_SPECIALS).ids
    case.update(tokenizer_class="Qwen2TokenizerFast")
    assert case.convert()["pre"] == "qwen2"
    case.update(tokenizer_class="NovelTokenizer")
    case.out.unlink()
    case.refuses("NovelTokenizer", "--pre-tokenizer")


def test_merges_as_strings_give_the_same(case):
    case.make("gpt-2")
    expected, model = case.convert(), case.read("tokenizer.json")["model"]
    case.update("tokenizer.json", model=model | {"merges": [" ".join(pair) for pair in model["merges"]]})
    assert case.convert() == expected
    assert expected["merges"] == [" ".join(pair) for pair in model["merges"]]


# ---- Which file, and which pre-tokenizer ----


def test_tokenizer_model_gives_the_scores_unless_it_is_stale(case):
    count = case.make("prepend")
    (case.folder / "tokenizer.model").write_bytes(train_sentencepiece(SIZE))
    assert case.convert()["scores"][:count] == [pieces().get_score(i) for i in range(count)]
    (case.folder / "tokenizer.model").write_bytes(train_sentencepiece(400))
    case.convert(warns=["tokenizer.model: not used"])
    assert case.ids(PROBE) == case.library().encode(PROBE).ids


def test_tiktoken_file_is_passed_over_or_named(case):
    case.make("llama-bpe")
    (case.folder / "tokenizer.model").write_text("IQ== 0\nIg== 1\n")
    assert case.convert()["pre"] == "llama-bpe"
    case.out.unlink()
    (case.folder / "tokenizer.json").unlink()
    case.refuses("tokenizer.model", "tiktoken")
    (case.folder / "tokenizer.model").unlink()
    case.refuses("there is no tokenizer")


@pytest.mark.parametrize(
    ("kind", "part", "step", "words"),
    [
        ("gpt-2", "pre_tokenizer", byte_level(r"\p{N}{2}|\S+"), ["pre-tokenizer", "{2}"]),
        ("gpt-2", "pre_tokenizer", byte_level(), ["pre-tokenizer", "use_regex"]),
        ("gpt-2", "pre_tokenizer", byte_level(pre_tokenizers.Digits(), use_regex=True), ["Digits"]),
        ("gpt-2", "pre_tokenizer", byte_level(pre_tokenizers.Punctuation(), use_regex=True), ["Punctuation"]),
        ("gpt-2", "pre_tokenizer", pre_tokenizers.ByteLevel(add_prefix_space=True), ["add_prefix_space"]),
        ("gpt-2", "normalizer", normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()]), ["Lowercase"]),
        ("prepend", "pre_tokenizer", pre_tokenizers.Whitespace(), ["Whitespace"]),
        ("metaspace", "normalizer", normalizers.NFKC(), ["NFKC"]),
    ],
)
def test_unknown_steps_are_named_and_can_be_overridden(case, kind, part, step, words):
    case.make(kind)
    tokenizer = case.library()
    setattr(tokenizer, part, step)
    case.save(tokenizer)
    case.refuses("tokenizer.json", "--pre-tokenizer", *words)
    name = "falcon" if kind == "gpt-2" else "default"
    keys = case.convert("--pre-tokenizer", name)
    assert (keys["pre"], keys.get("add_space_prefix")) == (name, None if kind == "gpt-2" else True)


def test_sentencepiece_takes_no_pre_tokenizer(case):
    case.make("sentencepiece")
    case.refuses("--pre-tokenizer qwen2", "byte-level", flags=["--pre-tokenizer", "qwen2"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model_type": "unigram"}, "is not BPE"),
        ({"normalization_rule_name": "nmt_nfkc"}, "normalizes characters"),
        ({"remove_extra_whitespaces": True}, "removes extra spaces"),
        ({"treat_whitespace_as_suffix": True}, "ends words with their space"),
        ({"byte_fallback": False}, "no token <0x00>"),
    ],
)
def test_warns_of_what_llama_cpp_does_otherwise(case, options, words):
    case.make("sentencepiece")
    (case.folder / "tokenizer.model").write_bytes(train_sentencepiece(SIZE, **options))
    case.convert(warns=["tokenizer.model", words])


# ---- Added tokens, holes and rows ----


@pytest.mark.parametrize("kind", ["qwen2", "gemma"])
def test_added_tokens(case, kind):
    count = case.make(kind)
    tokenizer = case.library()
    tokenizer.add_special_tokens(["[TOOL]"])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("<think>", "<|fim|>", "thé vert")])
    case.save(tokenizer)
    keys = case.convert()
    assert keys["token_type"][count : count + 5] == [CONTROL, USER_DEFINED, CONTROL, USER_DEFINED, UNUSED]
    assert keys["tokens"][count + 4 :] == [f"[PAD{i}]" for i in range(count + 4, ROWS)]
    text = "a<think> thé vert[TOOL]\n<|fim|>b"
    assert case.ids(text) == tokenizer.encode(text).ids

    tokenizer.add_tokens([AddedToken("<hungry>", lstrip=True)])
    case.save(tokenizer)
    case.convert(warns=["lstrip", "<hungry>"])


def test_added_tokens_beside_sentencepiece(case):
    count = case.make("sentencepiece")
    write_json(
        case.folder / "added_tokens.json", {"[A]": count, "[B]": count + 1, "[C]": count + 3, "[old]": count + 4}
    )
    write_json(
        case.folder / "special_tokens_map.json", {"pad_token": {"content": "[A]"}, "additional_special_tokens": ["[B]"]}
    )
    described = {3: ("[INST]", True), count + 4: ("[new]", True), count + 5: (f"x{MARK}y", False)}
    case.update(added_tokens_decoder={i: {"content": text, "special": flag} for i, (text, flag) in described.items()})
    keys = case.convert(warns=["added_tokens.json", "'[old]'", "'[new]'"])
    assert keys["tokens"][count : count + 6] == ["[A]", "[B]", f"[PAD{count + 2}]", "[C]", "[new]", "x y"]
    assert keys["token_type"][count : count + 6] == [CONTROL, CONTROL, UNUSED, USER_DEFINED, CONTROL, USER_DEFINED]
    assert (keys["tokens"][3], keys["padding_token_id"]) == ("[INST]", count)
    assert case.ids("[INST][C]x y") == [1, 3, count + 3, count + 5]


def test_awkward_tokens_load(case):
    count = case.make("gemma")
    model = case.read("tokenizer.json")["model"]
    more = {"\0": count, "e\0": count + 1, f"[PAD{count + 3}]": count + 2, "\ufeff": count + 4, "\r\x1a": count + 5}
    case.update("tokenizer.json", model=model | {"vocab": model["vocab"] | more})
    keys = case.convert(warns=[f"token {count + 1} is left out", "NUL"])
    assert keys["tokens"][count : count + 6] == [
        "\0", f"[PAD{count + 1}]", f"[PAD{count + 3}]", f"[PAD{count + 3}_1]", "\ufeff", "\r\x1a"
    ]  # fmt: skip
    assert case.ids("e\ufeff") == case.library().encode("e\ufeff").ids


@pytest.mark.parametrize("kind", ["gpt-2", "prepend", "sentencepiece"])
def test_vocabulary_longer_than_the_embedding(case, kind):
    count = case.make(kind)
    write_weights(case.folder, count - 1)
    case.refuses(f"has the id {count - 1}", f"{count - 1} rows")

    write_weights(case.folder, count)
    case.update(added_tokens_decoder={count: {"content": "<late>", "special": True}}, eos_token="<late>")
    case.refuses("eos_token '<late>'", f"{count} rows")
    case.update(eos_token="</s>", pad_token="<late>")
    keys = case.convert(warns=["1 added token is left out", "<late>"])
    assert len(keys["tokens"]) == count
    assert "padding_token_id" not in keys


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d["model"]["vocab"].update(twin=300), ["'twin'", "both have the id 300"]),
        (lambda d: d["model"]["vocab"].update(odd=-1), ["'odd'", "line "]),
        (lambda d: d["model"]["vocab"].update(odd="7"), ["'odd'", "whole number"]),
        (lambda d: d["model"]["vocab"].update(far=4_000_000_000), ["'far'", "limit"]),
        (lambda d: d["model"]["merges"].append(["e", "nowhere"]), ["no token 'nowhere'"]),
        (lambda d: d["model"]["merges"].append("a b c"), ["'a b c' is not two tokens"]),
        (lambda d: d["model"]["merges"].append(["a"]), ["not two tokens"]),
        (lambda d: d["model"].pop("merges"), ["'merges'"]),
        (lambda d: d["model"].update(type="WordLevel"), ["WordLevel"]),
        (lambda d: d["model"].update(type="Unigram", vocab=[["a", -1.0]]), ["unk_id"]),
        (lambda d: d["model"].update(type="Unigram", vocab=[["a"]]), ["a text and a score"]),
        (lambda d: d["model"].update(end_of_word_suffix="</w>"), ["end_of_word_suffix"]),
        (lambda d: d.pop("model"), ["not a tokenizer"]),
        (lambda d: d["added_tokens"].append({"id": 300, "content": "<new>"}), ["'<new>'", "both have the id 300"]),
        (lambda d: d["added_tokens"].append({"id": ROWS - 1, "content": "e"}), ["'e' has two ids"]),
        (lambda d: d["added_tokens"].append({"content": "<new>"}), ["lacks its id"]),
        (lambda d: d["post_processor"]["special_tokens"]["<s>"].update(ids=[ROWS]), ["post-processor"]),
    ],
)
def test_faulty_tokenizer_json(case, change, words):
    case.make("llama-bpe")
    document = case.read("tokenizer.json")
    change(document)
    write_json(case.folder / "tokenizer.json", document)
    case.refuses("tokenizer.json", *words)


# ---- Roles ----


def test_every_eos_id_ends_a_reply(case):
    count = case.make("qwen2", eos_token_id=300)
    write_json(case.folder / "added_tokens.json", {"[A]": count, "[B]": count + 1, "[C]": count + 2})
    case.update("generation_config.json", eos_token_id=[3, count, 2, count + 1])
    assert case.convert()["eos_token_id"] == 2
    assert case.stops() == {2, 3, count, count + 1}
    case.update("generation_config.json", eos_token_id=[count, count + 1, count + 2, ROWS])
    case.convert(warns=["no key left to make '[C]'", f"eos_token_id {ROWS} is not in the vocabulary"])


def test_ids_from_the_configuration(case):
    case.make("gpt-2", bos_token_id=3, eos_token_id=[2, 1], pad_token_id=-1)
    (case.folder / "tokenizer_config.json").unlink()
    keys = case.convert(warns=["tokenizer_config.json: the file is missing"])
    assert {key: keys[key] for key in keys if key.endswith("_id")} == {
        "bos_token_id": 3,
        "eos_token_id": 2,
        "eot_token_id": 1,
    }
    write_weights(case.folder, ROWS)
    case.convert(warns=["no file names an eos_token"])


@pytest.mark.parametrize("single", ["$A", "<|endoftext|> $A", "<s> $A </s>", "<s> $A <unk>"])
def test_post_processor_frames_the_text(case, single):
    case.make("llama-bpe")
    tokenizer = case.library()
    specials = [(text, tokenizer.token_to_id(text)) for text in single.split() if text != "$A"]
    template = processors.TemplateProcessing(single=single, special_tokens=specials)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    case.save(tokenizer)
    case.convert()
    assert case.ids("Hello") == tokenizer.encode("Hello").ids
    assert 2 in case.stops()


def test_settings_frame_the_text_where_the_class_heeds_them(case):
    case.make("prepend")
    case.update(add_bos_token=False, add_eos_token=True, add_prefix_space=False)
    keys = case.convert(warns=["add_bos_token is not used", "add_eos_token is not used"])
    assert (keys["add_bos_token"], keys["add_eos_token"]) == (True, False)
    case.update(tokenizer_class="LlamaTokenizerFast")
    keys = case.convert()
    assert (keys["add_bos_token"], keys["add_eos_token"]) == (False, True)
    assert case.ids("Hello")[0] == Tokenizer.from_str(train_spaced("gemma", SIZE)).encode("Hello").ids[1]


def test_padding_with_a_character_leaves_it_printable(case):
    case.make("gpt-2")
    case.update(pad_token="!")
    keys = case.convert()
    assert (keys["tokens"][keys["padding_token_id"]], keys["token_type"][keys["padding_token_id"]]) == ("!", NORMAL)


# ---- Chat templates ----


def test_chat_templates(case):
    def templates():
        return {key: value for key, value in case.convert().items() if key.startswith("chat_template")}

    case.make("gpt-2")
    case.update("chat_template.json", chat_template="{{ 'processor' }}")
    assert templates() == {"chat_template": CHAT_TEMPLATE}
    case.update(chat_template=None)
    assert templates() == {"chat_template": "{{ 'processor' }}"}
    case.update(chat_template=[{"name": "tool-use", "template": "T"}, {"name": "default", "template": "D"}])
    assert templates() == {"chat_template": "D", "chat_template.tool_use": "T", "chat_templates": ["tool_use"]}

    (case.folder / "chat_template.jinja").write_bytes("\ufeff<s>é\r\n{{ a }}\r\n".encode())
    assert templates() == {"chat_template": "<s>é\n{{ a }}\n"}
    (case.folder / "additional_chat_templates").mkdir()
    (case.folder / "additional_chat_templates" / "rag.jinja").write_text("R")
    assert templates() == {"chat_template": "<s>é\n{{ a }}\n", "chat_template.rag": "R", "chat_templates": ["rag"]}


@pytest.mark.parametrize("value", [7, [{"name": "a"}], [{"name": name, "template": "T"} for name in ("a-b", "a b")]])
def test_faulty_chat_template(case, value):
    case.make("gpt-2")
    case.update(chat_template=value)
    case.refuses("tokenizer_config.json", "template")


# ---- Files as they are found ----


@pytest.mark.parametrize("kind", ["gemma", "vocab-merges"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(case, kind, encoding):
    case.make(kind)
    expected = case.convert()
    for path in [*case.folder.glob("*.json"), *case.folder.glob("*.txt")]:
        path.write_text(path.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    assert case.convert() == expected


def test_numbers_that_only_python_writes(case):
    case.make("gpt-2")
    words = 'NaN "Infinity\\" 1000000000000000019884624838656'
    case.update(odd=[float("nan"), float("inf"), -float("inf"), -(10**30), 1e-300], chat_template=words)
    assert case.convert()["chat_template"] == words


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("gpt-2", "tokenizer.json"),
        ("gpt-2", "tokenizer_config.json"),
        ("sentencepiece", "tokenizer.model"),
        ("vocab-merges", "vocab.json"),
        ("vocab-merges", "merges.txt"),
    ],
)
def test_failed_downloads_are_named(case, kind, name):
    case.make(kind)
    path = case.folder / name
    whole = path.read_bytes()
    half = whole[: whole.index(b"\n" if name == "merges.txt" else b"e", len(whole) // 2)]
    for content, words in [(LFS, "Git LFS"), (PAGE, "HTML"), (bytes(len(whole)), "zeros")]:
        path.write_bytes(content)
        case.refuses(name, words)
    path.unlink()
    path.symlink_to("lost")
    case.refuses(f"{name}: cannot open")
    path.unlink()
    path.write_bytes(half)
    if name == "merges.txt":
        case.convert(warns=[name, "truncated"])
        case.out.unlink()
    else:
        case.refuses(name, "truncated")
    path.write_bytes(b"")
    case.refuses(name, "empty")


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_bad_json_gives_its_line(case, name):
    case.make("gpt-2")
    lines = (case.folder / name).read_bytes().split(b"\n")
    for bad in (b"oops", b'"caf\xe9": 1,'):
        (case.folder / name).write_bytes(b"\n".join([*lines[:3], bad, *lines[3:]]))
        case.refuses(f"{name}: line 4")


def test_oversized_file_is_refused_unread(case):
    case.make("gpt-2")
    with (case.folder / "tokenizer.json").open("r+b") as file:
        file.truncate(1 << 36)
    assert "96 MiB" in case.ggufkit("convert", case.folder, case.out, "F16", status=2).stderr


def test_output_cannot_replace_a_tokenizer_file(case):
    case.make("gpt-2")
    case.out = case.folder / "tokenizer.json"
    case.refuses("same file", flags=["--force"])


@pytest.mark.parametrize(("kind", "name"), [("prepend", "tokenizer.json"), ("sentencepiece", "tokenizer.model")])
def test_damage_never_crashes(case, kind, name):
    case.make(kind)
    whole, rng, statuses = (case.folder / name).read_bytes(), random.Random(2), set()
    for _ in range(40):
        damaged = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            damaged[rng.choice([rng.randrange(len(whole)), rng.randrange(2000), -rng.randrange(1, 200)])] = (
                rng.randrange(256)
            )
        (case.folder / name).write_bytes(damaged)
        statuses.add(case.ggufkit("convert", case.folder, case.out, "F16", "--force", status=None).returncode)
    assert statuses == {0, 2}


# ---- Real sizes and real files ----


@pytest.mark.full
def test_a_vocabulary_of_gemmas_size_takes_little_memory(case):
    case.make("gemma", rows=262_144)
    model = case.read("tokenizer.json")["model"]
    words = (
        "".join(letters) for n in range(1, 5) for letters in itertools.product("abcdefghijklmnopqrstuvw", repeat=n)
    )
    tokens = list(itertools.islice(itertools.chain(list(model["vocab"])[:260], words), 262_144))
    merges = [(word[:i], word[i:]) for word in tokens[260:] for i in range(1, len(word))]
    case.update("tokenizer.json", model=model | {"vocab": {t: i for i, t in enumerate(tokens)}, "merges": merges})
    assert len(merges) > 500_000
    assert (case.folder / "tokenizer.json").stat().st_size > 32 << 20
    peak = case.root / "peak"
    Program(Path("time"))("--format=%M", f"--output={peak}", case.ggufkit.path, "convert", case.folder, case.out, "F16")
    assert os.environ.get("GGUFKIT_SANITIZED") or int(peak.read_text()) < 128 << 10
    assert case.ids("thequickbrownfo") == case.library().encode("thequickbrownfo").ids


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "pre"),
    [
        (CHECKPOINTS["gpt2"], "gpt-2"),
        (CHECKPOINTS["smollm2"], "smollm"),
        ("HuggingFaceTB/SmolLM3-3B", "llama-bpe"),
        ("ibm-granite/granite-3.1-1b-a400m-instruct", "gpt-2"),
    ],
)
def test_published_tokenizers(case, name, pre):
    hub = pytest.importorskip("huggingface_hub")
    try:
        shutil.copy(hub.hf_hub_download(name, "tokenizer.json"), case.folder)
    except OSError as error:
        pytest.skip(f"{name} cannot be had: {error}")
    tokenizer = case.library()
    write_weights(case.folder, tokenizer.get_vocab_size(), eos_token_id=tokenizer.token_to_id("<|im_end|>") or 0)
    assert case.convert(warns=["tokenizer_config.json"])["pre"] == pre
    text = PROBE + "<|endoftext|><|im_start|>user\n" + Path(__file__).read_text(encoding="utf-8")
    assert case.ids(text) == tokenizer.encode(text).ids


SAVE_WITH_TRANSFORMERS = """
import json, sys, transformers
source, target, name, text = sys.argv[1:]
tokenizer = getattr(transformers, name).from_pretrained(source, add_bos_token=True)
tokenizer.add_special_tokens({"pad_token": "[PAD]"})
tokenizer.chat_template = {"default": "D", "tool_use": "T"}
tokenizer.save_pretrained(target)
print(json.dumps([tokenizer.encode(text), tokenizer.pad_token_id]))
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("sentencepiece", "LlamaTokenizer"),
        ("gemma", "GemmaTokenizer"),
        ("vocab-merges", "GPT2Tokenizer"),
        ("vocab-merges", "Qwen2Tokenizer"),
        ("llama-bpe", "PreTrainedTokenizerFast"),
    ],
)
def test_files_as_transformers_saves_them(case, torch_python, kind, name):
    write_tokenizer(case.root / "source", kind, SIZE)
    saved = torch_python("-c", SAVE_WITH_TRANSFORMERS, case.root / "source", case.folder, name, PROBE + "[PAD]</s>")
    ids, pad = json.loads(saved.stdout)
    write_weights(case.folder, ROWS)
    keys = case.convert()
    assert (keys["padding_token_id"], keys["chat_template"], keys["chat_template.tool_use"]) == (pad, "D", "T")
    assert case.ids(PROBE + "[PAD]</s>") == ids
