"""Tiny tokenizers, trained by the `tokenizers` and `sentencepiece` libraries, in the files that checkpoints have."""

import io
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import sentencepiece
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

# In NFC. The tokenizers learn from this, so that a wrong split changes which merges apply.
TEXTS = [
    "Hello world, hello World! It's what they'll do; we've said I'M sure, DON'T ask.",
    "def main(argv):\n    if len(argv) >= 2:\n        return argv[1]  # first\n\n\n\treturn None\n",
    "int *p = &xs[i++]; /* camelCase HTTPServer snake_case */\r\n// a/b/\n/c\n",
    "one  two   three    four \n \n\n  five      ",
    "1 12 123 1234 12345 123456 3.14159 1,000,000 x86 2024-01-31 ½ ٣٤٥",
    "café naïve Ångström déjà vu, señor; Привет мир, Ελλάδα",
    "你好、世界。日本語のテキストです。한국어 문장",
    "🦙 llamas 🚀🚀 👩‍👩‍👧 ✅ नमस्ते दुनिया",
]
CHAT_TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
MARK = "▁"

CL100K = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
QWEN2 = CL100K.replace("{1,3}", "")
QWEN35 = QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
SEED_CODER = CL100K.replace("{1,3}", "{1}").replace(r"\p{N}]+[\r\n]*", r"\p{N}\r\n]+")
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK_CODER = ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"]
DEEPSEEK_V3 = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]


def byte_level(*steps: Any, use_regex: bool = False) -> Any:
    """A pre-tokenizer of these steps, of which a string is a pattern to split by."""
    made = [pre_tokenizers.Split(Regex(step), "isolated") if isinstance(step, str) else step for step in steps]
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    return pre_tokenizers.Sequence([*made, last]) if made else last


# By llama.cpp's name for each.
PRE_TOKENIZERS: dict[str, Callable[[], Any]] = {
    "gpt-2": lambda: byte_level(use_regex=True),
    "smollm": lambda: byte_level(pre_tokenizers.Digits(individual_digits=True), use_regex=True),
    "llama-bpe": lambda: byte_level(CL100K),
    "dbrx": lambda: byte_level(pre_tokenizers.Split(Regex(CL100K), "removed", invert=True)),
    "qwen2": lambda: byte_level(QWEN2),
    "qwen35": lambda: byte_level(QWEN35),
    "tekken": lambda: byte_level(TEKKEN),
    "gpt-4o": lambda: byte_level(pre_tokenizers.Split(Regex(O200K), "removed", invert=True)),
    "seed-coder": lambda: byte_level(SEED_CODER),
    "deepseek-coder": lambda: byte_level(*DEEPSEEK_CODER, pre_tokenizers.Digits(individual_digits=True)),
    "deepseek-v3": lambda: byte_level(*DEEPSEEK_V3),
}
# SentencePiece's BPE in tokenizer.json: as Llama 2 has it, as Mistral has it, and as Gemma has it.
SPACINGS = ("prepend", "metaspace", "gemma")
KINDS = (*PRE_TOKENIZERS, *SPACINGS, "sentencepiece", "vocab-merges")
ENCODER_KINDS = ("wordpiece", "unigram", "roberta")  # write_tokenizer() takes these too; each ends a text with </s>

# llama.cpp needs all of these in a model that has Phi-3 in its name.
SPECIALS = ["<unk>", "<s>", "</s>", "<|endoftext|>"]


def add_bos(tokenizer: Any) -> None:
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])


@cache
def train_byte_level(kind: str, size: int) -> str:
    tokenizer = Tokenizer(models.BPE(ignore_merges=kind in ("llama-bpe", "tekken")))
    tokenizer.pre_tokenizer = byte_level()  # so that there are merges across every boundary that a pattern might draw
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=SPECIALS, initial_alphabet=alphabet, max_token_length=12, show_progress=False
    )
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.pre_tokenizer = PRE_TOKENIZERS[kind]()
    tokenizer.decoder = decoders.ByteLevel()
    if kind.startswith("qwen"):
        tokenizer.normalizer = normalizers.NFC()
    if kind in ("llama-bpe", "tekken"):
        add_bos(tokenizer)
    return str(tokenizer.to_str(pretty=True))


@cache
def train_sentencepiece(size: int, **options: Any) -> bytes:
    """With Llama 2's settings, but for `options`."""
    settings = {
        "model_type": "bpe",
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "allow_whitespace_only_pieces": True,
        "split_digits": True,
        "control_symbols": SPECIALS[3],
        "character_coverage": 0.98,
        **options,
    }
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([line for text in TEXTS[: 6 if size < 512 else None] for line in text.splitlines()]),
        model_writer=model,
        vocab_size=size,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **settings,
    )
    return model.getvalue()


@cache
def train_spaced(kind: str, size: int) -> str:
    """SentencePiece's model with every merge that makes a piece, in the order of the scores, as transformers has it."""
    trained = sentencepiece.SentencePieceProcessor(model_proto=train_sentencepiece(size))
    vocab = {trained.id_to_piece(i): i for i in range(len(trained))}
    pieces = sorted(vocab, key=lambda piece: -trained.get_score(vocab[piece]))
    merges = [(p[:i], p[i:]) for p in pieces for i in range(1, len(p)) if p[:i] in vocab and p[i:] in vocab]
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens(SPECIALS)
    if kind == "prepend":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)])
    elif kind == "metaspace":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = normalizers.Replace(" ", MARK)
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence([decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()])
    add_bos(tokenizer)
    return str(tokenizer.to_str(pretty=True))


@cache
def train_unigram_model(size: int) -> bytes:
    """With T5's settings: NFKC, single spaces, and no bytes."""
    rules = {"normalization_rule_name": "nmt_nfkc", "remove_extra_whitespaces": True, "byte_fallback": False}
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    return train_sentencepiece(size, model_type="unigram", allow_whitespace_only_pieces=False, **rules, **ids)


def character_map(model: bytes) -> bytes:
    """Field 2 of a SentencePiece model's normalizer, which follows its name."""
    at = model.index(b"nmt_nfkc\x12") + len(b"nmt_nfkc\x12")
    length = sum((byte & 0x7F) << 7 * i for i, byte in enumerate(model[at : at + 3]))
    return model[at + 3 : at + 3 + length]


@cache
def train_for_encoder(kind: str, size: int) -> str:
    if kind == "roberta":
        tokenizer = Tokenizer.from_str(train_byte_level("gpt-2", size))
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 1), add_prefix_space=False)
        return str(tokenizer.to_str(pretty=True))
    if kind == "wordpiece":  # its trainer breaks ties at random, so the pieces are simply taken from the texts
        normalizer, splitter = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
        words = [word for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(" ".join(TEXTS)))]
        pieces = [piece for n in (1, 3, 2, 5) for word in words for piece in (word[:n], *(f"##{c}" for c in word[1:]))]
        pieces = list(dict.fromkeys(SPECIALS + pieces + [f"##{word[3:]}" for word in words if word[3:]]))[:size]
        tokenizer = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(pieces)}, unk_token="<unk>"))
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
        tokenizer.decoder = decoders.WordPiece()
    else:
        trained = sentencepiece.SentencePieceProcessor(model_proto=train_unigram_model(size))
        scored = [(trained.id_to_piece(i), trained.get_score(i)) for i in range(len(SPECIALS), len(trained))]
        tokenizer = Tokenizer(models.Unigram([(text, 0.0) for text in SPECIALS] + scored, unk_id=0))
        tokenizer.normalizer = normalizers.Precompiled(character_map(train_unigram_model(size)))
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
    tokenizer.add_special_tokens(SPECIALS)
    pair = "<s> $A </s> $B:1 </s>:1" if kind == "wordpiece" else "<s> $A </s> </s> $B </s>"
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", pair, [("<s>", 1), ("</s>", 2)])
    return str(tokenizer.to_str(pretty=True))


def write_json(path: Path, document: Any) -> None:
    path.write_text(json.dumps(document, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def write_tokenizer(folder: Path, kind: str = "llama-bpe", size: int = 512) -> int:
    """Writes a tokenizer of one of KINDS, with `size` tokens at most, and returns how many it has.

    The first ids are SPECIALS, so BOS is 1 and EOS is 2. Byte-level kinds need a size of 260, and the others of 384.
    """
    folder.mkdir(parents=True, exist_ok=True)
    settings = {
        "bos_token": "<s>",
        "eos_token": "</s>",
        "unk_token": "<unk>",
        "chat_template": CHAT_TEMPLATE,
        "model_max_length": int(1e30),
        "tokenizer_class": "PreTrainedTokenizerFast",
    }
    if kind == "sentencepiece":
        (folder / "tokenizer.model").write_bytes(train_sentencepiece(size))
        count = len(sentencepiece.SentencePieceProcessor(model_proto=train_sentencepiece(size)))
        settings["tokenizer_class"] = "LlamaTokenizer"
    elif kind == "vocab-merges":
        tokenizer = Tokenizer.from_str(train_byte_level("gpt-2", size))
        tokenizer.model.save(str(folder))
        count = tokenizer.get_vocab_size()
        settings["tokenizer_class"] = "GPT2Tokenizer"
    else:
        train = train_for_encoder if kind in ENCODER_KINDS else train_spaced if kind in SPACINGS else train_byte_level
        text = train(kind, size)
        (folder / "tokenizer.json").write_text(text, encoding="utf-8")
        count = Tokenizer.from_str(text).get_vocab_size()
    write_json(folder / "tokenizer_config.json", settings)
    return int(count)
