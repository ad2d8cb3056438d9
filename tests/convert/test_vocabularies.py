"""WordPiece, Unigram, tiktoken's and Tekken's vocabularies get the ids of the libraries that made them."""

import argparse
import base64
import inspect
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import sentencepiece
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers

from support.tokenizer_cases import CONTROL, PROBE, SIZE, UNKNOWN, TokenizerCase, without_marks, write_weights
from support.tokenizer_files import CL100K, MARK, SPECIALS, TEKKEN, byte_level, train_unigram_model, write_json

# llama.cpp strips an accent by keeping the first character of a decomposition, which also cuts Hangul short.
SIMPLE = "".join(c for c in without_marks(PROBE) if not "\uac00" <= c <= "\ud7af")


@pytest.fixture
def case(ggufkit, peer, tmp_path):
    return TokenizerCase(ggufkit, peer, tmp_path)


# ---- WordPiece ----


def test_wordpiece_ids_match(case):
    case.make("wordpiece")
    tokenizer = case.library()
    tokenizer.add_tokens(["zyzzyva", "c++"])
    case.save(tokenizer)
    keys = case.convert()
    assert (keys["model"], keys["seperator_token_id"], keys["add_sep_token"]) == ("bert", 2, False)
    assert {"<s>", MARK + "hello", "lo", MARK + "#"} <= set(keys["tokens"])
    text = SIMPLE + " Zyzzyva c++ <|endoftext|>"
    assert case.ids(text) == tokenizer.encode(text).ids


@pytest.mark.full
@pytest.mark.parametrize(("lowers", "strips"), [(False, None), (False, True), (True, False)])
def test_wordpiece_heeds_case_and_accents(case, lowers, strips):
    case.make("wordpiece")
    tokenizer = case.library()
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowers, strip_accents=strips)
    case.save(tokenizer)
    case.convert()
    assert case.ids(SIMPLE) == tokenizer.encode(SIMPLE).ids


def test_vocab_txt_gives_the_same(case):
    case.make("wordpiece", rows=320)
    expected, tokens = case.convert(), list(case.read("tokenizer.json")["model"]["vocab"])
    (case.folder / "tokenizer.json").unlink()
    (case.folder / "vocab.txt").write_text("\n".join(tokens) + "\n", encoding="utf-8-sig", newline="\r\n")
    case.update(tokenizer_class="BertTokenizer", cls_token="<s>", sep_token="</s>", pad_token=None)
    case.update(additional_special_tokens=SPECIALS)
    assert case.convert() == expected
    (case.folder / "vocab.txt").write_text("\n".join(tokens[:99]), encoding="utf-8")
    case.convert(warns=["vocab.txt", "truncated"])
    case.out.unlink()
    case.update(cls_token=None)
    case.refuses("vocab.txt", "a token before each text")
    case.update(tokenizer_class="BertJapaneseTokenizer")
    case.refuses("BertJapaneseTokenizer", "--pre-tokenizer default")


# ---- Unigram ----


def test_unigram_ids_match(case):
    case.make("unigram")
    keys = case.convert()
    assert (keys["model"], keys["token_type"][:2], keys["add_sep_token"]) == ("t5", [UNKNOWN, CONTROL], True)
    text = PROBE + " \ufb01ne \uff21\u00a0x</s>y"
    assert case.ids(text) == case.library().encode(text).ids


@pytest.mark.parametrize("name", ["spiece.model", "sentencepiece.bpe.model"])
def test_pieces_are_numbered_as_their_class_does(case, name):
    case.make("unigram")
    (case.folder / "tokenizer.json").unlink()
    (case.folder / name).write_bytes(train_unigram_model(SIZE))
    oracle = sentencepiece.SentencePieceProcessor(model_proto=train_unigram_model(SIZE))
    write_json(case.folder / "tokenizer_config.json", {"tokenizer_class": "CamembertTokenizer"})
    case.refuses(name, "CamembertTokenizer")
    case.update(tokenizer_class="T5Tokenizer" if name == "spiece.model" else "XLMRobertaTokenizer", extra_ids=3)
    assert case.convert()["add_eos_token"]
    if name == "spiece.model":
        assert case.ids(PROBE + "<extra_id_0>") == [
            *oracle.encode(PROBE),
            len(oracle) + 2,
        ]  # llama-tokenize adds no EOS without a BOS
    else:
        assert case.ids(PROBE + "<mask>") == [0, *(i + 1 for i in oracle.encode(PROBE)), len(oracle) + 1, 2]


@pytest.mark.parametrize(
    ("kind", "part", "step", "word"),
    [
        ("wordpiece", "normalizer", normalizers.NFKC(), "NFKC"),
        ("wordpiece", "pre_tokenizer", pre_tokenizers.Whitespace(), "Whitespace"),
        ("unigram", "normalizer", normalizers.Lowercase(), "Lowercase"),
        ("unigram", "normalizer", normalizers.Replace(Regex(" +"), ""), "Replace"),
        ("unigram", "pre_tokenizer", pre_tokenizers.WhitespaceSplit(), "WhitespaceSplit"),
    ],
)
def test_steps_that_llama_cpp_lacks_are_refused(case, kind, part, step, word):
    case.make(kind)
    tokenizer = case.library()
    setattr(tokenizer, part, step)
    case.save(tokenizer)
    case.refuses("tokenizer.json", word, "--pre-tokenizer default")
    case.refuses("--pre-tokenizer qwen2", flags=["--pre-tokenizer", "qwen2"])
    case.convert("--pre-tokenizer", "default")


def test_faulty_unigram(case):
    case.make("unigram")
    case.update("tokenizer.json", normalizer={"type": "Precompiled", "precompiled_charsmap": "////////"})
    case.refuses("map of characters is damaged")
    case.update("tokenizer.json", model=case.read("tokenizer.json")["model"] | {"byte_fallback": True})
    case.refuses("byte_fallback")


# ---- Ranks ----


def ranked_tokens(case, pattern):
    """Removes a byte-level tokenizer.json. Returns its tokens' bytes, and a function that runs tiktoken's algorithm."""
    case.make("gpt-2")
    spelt = list(case.read("tokenizer.json")["model"]["vocab"])[len(SPECIALS) :]
    (case.folder / "tokenizer.json").unlink()
    printing = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    byte_of = {chr(b): b for b in printing} | {
        chr(256 + i): b for i, b in enumerate(sorted({*range(256)} - {*printing}))
    }
    tokens = [bytes(map(byte_of.get, token)) for token in spelt]

    def encode(text, tokens=tokens):
        ranks, ids = {token: rank for rank, token in enumerate(tokens)}, []
        for word, _ in byte_level(pattern).pre_tokenize_str(text):
            parts = [bytes([byte_of[c]]) for c in word]
            parts = [b"".join(parts)] if b"".join(parts) in ranks else parts
            while joins := [(ranks[a + b], i) for i, (a, b) in enumerate(zip(parts, parts[1:])) if a + b in ranks]:  # noqa: B905, RUF007
                at = min(joins)[1]
                parts[at : at + 2] = [parts[at] + parts[at + 1]]
            ids += map(ranks.get, parts)
        return ids

    return tokens, encode


def test_tiktoken_ids_match(case):
    tokens, encode = ranked_tokens(case, CL100K)
    lines = [f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(tokens)]
    (case.folder / "tiktoken.model").write_text("".join(lines), newline="\r\n")
    case.refuses("tiktoken.model", "added_tokens_decoder")
    case.update(added_tokens_decoder={len(tokens) + i: {"content": text} for i, text in enumerate(SPECIALS)})
    case.refuses("tiktoken.model", "--pre-tokenizer")
    case.update(auto_map={"AutoTokenizer": ["org/model--tokenization_kimi.TikTokenTokenizer", None]})
    assert case.convert(warns=["only approximates"])["pre"] == "kimi-k2"

    (case.folder / "tiktoken.model").rename(case.folder / "tokenizer.model")
    case.update(auto_map={"AutoTokenizer": ["tokenization_chatglm.ChatGLM4Tokenizer", None]})
    case.convert()
    assert case.ids(PROBE + "</s>") == [*encode(PROBE), len(tokens) + 2]
    case.out.unlink()
    for damaged, words in [(lines[:-9], "truncated"), ([*lines[:5], "!? 5\n"], "line 6"), (lines + lines[:1], "rank")]:
        (case.folder / "tokenizer.model").write_text("".join(damaged))
        case.refuses("tokenizer.model", words)


def test_tekken_ids_match(case):
    tokens, encode = ranked_tokens(case, TEKKEN)
    vocab = [{"rank": rank, "token_bytes": base64.b64encode(token).decode()} for rank, token in enumerate(tokens)]
    config = {"pattern": TEKKEN, "default_vocab_size": 600, "default_num_special_tokens": 30}
    case.update("tekken.json", vocab=vocab, config=config)
    keys = case.convert()
    assert (keys["pre"], keys["padding_token_id"], keys["tokens"][29]) == ("tekken", 11, "<SPECIAL_29>")
    text = without_marks(PROBE)
    assert case.ids("[INST]" + text) == [1, 3, *(i + 30 for i in encode(text, tokens[:570]))]

    case.update("tekken.json", special_tokens=[{"rank": i, "token_str": text} for i, text in enumerate(SPECIALS)])
    assert case.convert()["tokens"][3:5] == [SPECIALS[3], "<SPECIAL_4>"]
    case.out.unlink()
    case.update("tekken.json", config=config | {"default_vocab_size": 2000})
    case.refuses("tekken.json", "do not fit")
    case.update("tekken.json", config=config | {"pattern": r"\S+|\s+"})
    case.refuses("tekken.json", r"\S+|\s+", "--pre-tokenizer")


# ---- Published files ----

MISTRAL_IDS = """
import json, sys
from transformers.integrations.mistral.tokenizer import MistralConverter
print(json.dumps(MistralConverter(sys.argv[1]).converted().encode(sys.argv[2], add_special_tokens=False).ids))
"""


@pytest.mark.full
def test_mistrals_own_tekken(case, torch_python):
    """Mistral's package holds the file. It is too old to list its special tokens, which transformers needs."""
    download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", case.root, "mistral_common==1.13.1"]
    if subprocess.run(download, check=False).returncode != 0:
        pytest.skip("mistral_common cannot be had")
    with zipfile.ZipFile(next(case.root.glob("mistral_common*.whl"))) as wheel:
        (case.folder / "tekken.json").write_bytes(wheel.read("mistral_common/data/tekken_240911.json"))
    write_weights(case.folder, 131_072)
    keys = case.convert(warns=["tokenizer_config.json"])
    case.update("tekken.json", special_tokens=[{"rank": i, "token_str": t} for i, t in enumerate(keys["tokens"][:20])])
    text = PROBE + Path(__file__).read_text(encoding="utf-8")
    assert case.ids(text) == [1, *json.loads(torch_python("-c", MISTRAL_IDS, case.folder / "tekken.json", text).stdout)]


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "older", "class_name"),
    [
        ("google-bert/bert-base-uncased", ["vocab.txt"], "BertTokenizer"),
        ("google-bert/bert-base-multilingual-cased", ["vocab.txt"], "BertTokenizer"),
        ("distilbert/distilbert-base-uncased", ["vocab.txt"], "DistilBertTokenizer"),
        ("FacebookAI/roberta-base", ["vocab.json", "merges.txt"], "RobertaTokenizer"),
        ("FacebookAI/xlm-roberta-base", ["sentencepiece.bpe.model"], "XLMRobertaTokenizer"),
        ("google-t5/t5-small", ["spiece.model"], "T5Tokenizer"),
        ("google/flan-t5-small", ["spiece.model"], "T5Tokenizer"),
    ],
)
def test_published_vocabularies_in_both_their_forms(case, name, older, class_name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        for file in ["tokenizer.json", "tokenizer_config.json", *older]:
            shutil.copy(hub.hf_hub_download(name, file), case.folder)
    except OSError as error:
        pytest.skip(f"{name} cannot be had: {error}")
    tokenizer = Tokenizer.from_file(str(case.folder / "tokenizer.json"))
    tokenizer.no_truncation()
    write_weights(case.folder, tokenizer.get_vocab_size())
    case.update(tokenizer_class=class_name)
    text = (SIMPLE if "uncased" in name else PROBE) + inspect.getsource(argparse).strip()
    for _ in range(2):
        keys = case.convert()
        assert keys["add_eos_token"]  # which llama-tokenize leaves out where there is no BOS
        assert case.ids(text) + [keys["eos_token_id"]] * (not keys["add_bos_token"]) == tokenizer.encode(text).ids
        (case.folder / "tokenizer.json").unlink(missing_ok=True)
