"""Sound inputs, and words to mutate them with, for the targets in tests/fuzz/."""

import gzip
import json
import math
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .adapters import make_adapter
from .checkpoints import CONFIGS, DTYPES, INDEX, config_of, make_checkpoint, shapes_of
from .container import Array, Gguf, Kind, Tensor
from .embedders import hadamard_manifest
from .families import VARIANTS, make_family
from .family_cases import record_of, unfold
from .models import Llama, make_imatrix, make_model, pack_dat
from .quantized import FORMATS, make_quantized
from .templates import SOUND_TEMPLATES, TEMPLATE_WORDS
from .tokenizer_files import CHAT_TEMPLATE, KINDS, TEKKEN, write_tokenizer

ROOT = Path(__file__).parents[2]
MODEL = Llama(width=32, ffn=32, head_size=16, vocab=260, experts=2)  # what recipes, policies and the like are about
Seeds = Iterator[bytes]


def _file(name: str, content: Any, filler: int = 0) -> bytes:
    """A part of what bundle.h describes."""
    raw = content if isinstance(content, bytes) else json.dumps(content, separators=(",", ":")).encode()
    return f"\n@@@ {name} {filler}\n".encode() + raw


def _header(name: str, model: Gguf) -> bytes:
    header = model.header()
    padding = -len(header) % model.get("general.alignment", 32)
    return _file(name, header + bytes(padding), len(model.pack()) - len(header) - padding)


def _gguf() -> Seeds:
    for family in VARIANTS.values():
        yield _header("a.gguf", make_family(replace(family, vocab=264, layers=2)))
    model = make_model(MODEL)
    yield b"".join(_header(f"a-{n:05}-of-00002.gguf", shard) for n, shard in enumerate(model.split(2), 1))
    for kind in sorted(set(Kind) - {Kind.STRING, Kind.ARRAY}):
        model.set(f"one.{kind.name.lower()}", kind, 1)
    yield _header("a.gguf", model.set("general.alignment", Kind.U32, 64))
    yield _header("a.gguf", Gguf().set("general.architecture", Kind.STRING, "new"))  # nothing to place


def _gzip() -> Seeds:
    small = Gguf(tensors=[Tensor.of("a", np.arange(64))]).set("a.list", Kind.ARRAY, Array(Kind.STRING, ["a"])).pack()
    yield gzip.compress(small, mtime=0)
    yield gzip.compress(small, 0, mtime=0)
    yield gzip.compress(small[:50], mtime=0) + gzip.compress(small[50:], mtime=0) + bytes(20)
    yield gzip.compress(Gguf(tensors=[Tensor.of("a", np.zeros(270_000))]).pack(), mtime=0)


def with_covariance(imatrix: Gguf) -> Gguf:
    """Makes it a calibration file, in which the first layer's Q and K share an input whose columns are independent."""
    sums = imatrix.tensor("blk.0.attn_q.weight.in_sum2").floats().ravel()
    imatrix.tensors.append(Tensor.of("blk.0.attn_q.weight.in_cov", np.diag(sums)[np.tril_indices(len(sums))]))
    imatrix.set("ggufkit.calibration.version", Kind.U32, 1)
    imatrix.set("ggufkit.calibration.sample.tensor", Kind.STRING, "blk.0.attn_q.weight")
    imatrix.set("ggufkit.calibration.sample.weights", Kind.ARRAY, Array(Kind.F32, [0.0] * 4))
    return imatrix.set("ggufkit.calibration.same_input.blk.0.attn_k.weight", Kind.STRING, "blk.0.attn_q.weight")


def _imatrix() -> Seeds:
    imatrix = make_imatrix(make_model(replace(MODEL, layers=1)))
    yield from (imatrix.pack(), _header("a.gguf", imatrix), pack_dat(imatrix), pack_dat(imatrix, 0, tail=False))
    yield gzip.compress(pack_dat(imatrix), mtime=0)
    yield with_covariance(imatrix).pack()


def _checkpoint(config: dict[str, Any], dtype: str = "BF16", shards: int = 1, outer: str = "") -> bytes:
    tensors = []
    for name, shape in shapes_of(config):
        is_fp8 = "quantization_config" in config and name.endswith("_proj.weight")
        tensors.append((name, "F8_E4M3" if is_fp8 else dtype, shape))
        if is_fp8:
            tensors.append((f"{name}_scale_inv", "F32", tuple(math.ceil(n / 16) for n in shape)))
    byte_level = {"type": "ByteLevel", "add_prefix_space": False}
    tokens = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}
    seed = _file("config.json", {"model_type": outer, "text_config": config} if outer else config | {"eos_token_id": 1})
    seed += _file("tokenizer.json", {"pre_tokenizer": byte_level, "decoder": byte_level, "model": tokens})
    seed += _file("generation_config.json", {"temperature": 0.5, "top_k": 20, "do_sample": True, "eos_token_id": 1})
    files = {}
    for shard in range(shards):
        table: dict[str, Any] = {"__metadata__": {"format": "pt"}}
        file, end = f"m{shard}.safetensors" if shards > 1 else "model.safetensors", 0
        for name, kind, shape in tensors[shard::shards]:
            start, end = end, end + math.prod(shape) * DTYPES[kind][1]
            table[name], files[name] = {"dtype": kind, "shape": shape, "data_offsets": [start, end]}, file
        seed += _file(file, table, end)
    return seed + (_file(INDEX, {"weight_map": files}) if shards > 1 else b"")


def _table(file: str, tensors: dict[str, Any]) -> bytes:
    names = {"f4": "F32", "f2": "F16", "u2": "BF16", "u1": "F8_E4M3", "i1": "I8", "i4": "I32", "i8": "I64"}
    names |= {"uint8": "U8", "int8": "I8", "float8_e8m0fnu": "F8_E8M0"}
    table, end = {}, 0
    for name, array in tensors.items():
        start, end = end, end + array.nbytes
        kind = names[(array.dtype.metadata or {}).get("saved_as", array.dtype.str[1:])]
        table[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [start, end]}
    return _file(file, table, end)


def _projector(name: str) -> bytes:
    record, table, end = record_of(name), {}, 0
    for pattern, shape in record["shapes"].items():
        for tensor in unfold(pattern):
            start, end = end, end + 2 * math.prod(shape)
            table[tensor] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    seed = _file("config.json", record["config"]) + _file("model.safetensors", table, end)
    return seed + _file("preprocessor_config.json", {"image_mean": [0.5] * 3, "image_std": 0.5, "resample": 3})


def _safetensors() -> Seeds:
    yield from map(
        _projector, ["qwen2_5_vl", "qwen3_vl", "gemma3-vision", "gemma4-vision", "gemma4_unified-vision", "lfm2_vl"]
    )

    def small(kind: str, **changes: Any) -> dict[str, Any]:
        fewer = {"num_hidden_layers": 1, "n_layer": 1, "num_experts": 2, "num_local_experts": 2, "vocab_size": 8}
        return config_of(kind, **{key: n for key, n in fewer.items() if key in CONFIGS[kind]}, **changes)

    for number, kind in enumerate(CONFIGS):
        yield _checkpoint(small(kind), ["BF16", "F16", "F32"][number % 3], 1 + number % 2)
    original = {"original_max_position_embeddings": 32}
    for scaling in (
        {"rope_type": "linear", "factor": 4.0},
        {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **original},
        {"rope_type": "yarn", "factor": 8.0, "mscale": 2.0, "mscale_all_dim": 0.5, "beta_fast": 32, **original},
    ):
        yield _checkpoint(small("llama", rope_parameters=scaling | {"rope_theta": 500.0}))
    factors = {"type": "longrope", "long_factor": [1.5] * 8, "short_factor": [1] * 8}
    yield _checkpoint(small("phi3", rope_scaling=factors, **original))
    yield _checkpoint(small("gemma3_text", layer_types=["sliding_attention"]), outer="gemma3")
    yield _checkpoint(small("llama", quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]}))
    for name in "awq", "gptq-reordered", "packed-5-zeros", "bytes-zeros", "nvfp4-compressed", "mxfp4-deepseek":
        quantized = make_quantized(FORMATS[name], vocab_size=8)[0]
        yield _table("model.safetensors", quantized.tensors) + _checkpoint(quantized.config)
    card = b"---\nlicense: &a mit\ntags: [*a, b]\nbase_model:\n- a/b-v1\n- {name: c}\n---\n"
    yield _checkpoint(small("llama")) + _file("README.md", card)
    adapter = make_adapter(make_checkpoint("qwen2_moe", num_hidden_layers=1, num_experts=2), rank_pattern={"v_proj": 2})
    seed = _file("adapter_config.json", adapter.config) + _table("adapter_model.safetensors", adapter.tensors)
    yield seed + _file("config.json", small("qwen2_moe"))
    kinds = ("Transformer", ""), ("Pooling", "p"), ("Normalize", "n")
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in kinds]
    embedder = _file("modules.json", modules) + _file("p/config.json", {"pooling_mode": "mean"})
    yield _checkpoint(small("qwen3", is_causal=False)) + embedder
    rotations = hadamard_manifest(["model.embed_tokens.weight", "lm_head.weight"], 32, {"64": [1, -1] * 32})
    yield _checkpoint(small("llama")) + _file("hadamard_packing.json", rotations)


def _tokenizer() -> Seeds:
    added = {"390": {"content": "<tool>", "special": True, "lstrip": False}}
    templates = [{"name": "default", "template": "{{ a }}"}, {"name": "tool use", "template": "{{ b }}"}]
    extras: list[dict[str, Any]] = [
        {"added_tokens.json": {"<extra>": 391}, "special_tokens_map.json": {"pad_token": {"content": "<unk>"}}},
        {"chat_template.jinja": CHAT_TEMPLATE.encode("utf-16"), "generation_config.json": {"eos_token_id": [2, 3]}},
        {"chat_template.json": {"chat_template": templates}, "config.json": {"bos_token_id": 1, "eos_token_id": 2}},
    ]
    for number, kind in enumerate(KINDS):
        with tempfile.TemporaryDirectory() as folder:
            write_tokenizer(Path(folder), kind, 384 if kind in KINDS[-5:-1] else 268)
            files: dict[str, Any] = {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}
        files = {name: json.loads(raw) if name.endswith(".json") else raw for name, raw in files.items()}
        files["tokenizer_config.json"] |= {"added_tokens_decoder": added, "add_bos_token": number % 2 == 0}
        for more in extras if kind == "sentencepiece" else [extras[number % 3]]:
            yield b"".join(_file(name, content) for name, content in (files | more).items())
    yield from _other_vocabularies()


def _other_vocabularies() -> Seeds:
    words = ["[UNK]", "[CLS]", "[SEP]", "a", "##b"]
    frame = {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]}
    steps = {"normalizer": {"type": "BertNormalizer"}, "pre_tokenizer": {"type": "BertPreTokenizer"}}
    model: dict[str, Any]
    model = {"type": "WordPiece", "unk_token": "[UNK]", "vocab": {word: i for i, word in enumerate(words)}}
    yield _file("tokenizer.json", steps | {"post_processor": frame, "model": model})
    named = _file("tokenizer_config.json", {"tokenizer_class": "BertTokenizer"})
    yield named + _file("vocab.txt", "\n".join(words).encode())
    mapped = {"type": "Precompiled", "precompiled_charsmap": "BAAAAAAAAAAA"}
    steps = {"normalizer": mapped, "pre_tokenizer": {"type": "Metaspace", "replacement": "\u2581"}}
    model = {"type": "Unigram", "unk_id": 0, "vocab": [[word, -1.5] for word in words]}
    yield _file("tokenizer.json", steps | {"model": model})
    ranked = ["IQ==", "YQ==", "IWE=", "IWFh"]
    own = {"auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer"]}, "added_tokens_decoder": {"4": "<s>"}}
    lines = "".join(f"{token} {rank}\n" for rank, token in enumerate(ranked))
    yield _file("tokenizer_config.json", own) + _file("tiktoken.model", lines.encode())
    config = {"pattern": TEKKEN, "default_vocab_size": 7, "default_num_special_tokens": 4}
    vocab = [{"rank": rank, "token_bytes": token} for rank, token in enumerate(ranked)]
    yield _file("tekken.json", {"config": config, "vocab": vocab, "special_tokens": [{"rank": 0, "token_str": "<s>"}]})


def _saved(*texts: str) -> Seeds:
    for text in texts:
        yield from (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16"))


def _recipe() -> Seeds:
    yield from _saved(
        "# ggufkit recipe 1\nattn_[kv]=q8_0\n^blk\\.[0-3]{1,2}\\.ffn_down=q6_k # a\nffn_(up|gate)=q4_0, output=F16\n",
        'RULES="\n; old\n--tensor-type \u201cattn_q = q5_1\u201d \\\n// more\ntoken_embd=bf16;ffn=iq4_nl\n"\n',
    )
    yield Gguf(tensors=[Tensor.of("blk.0.attn_q.weight", np.ones((2, 32)))]).pack()


def _policy() -> Seeds:
    yield from _saved(
        "version = 1\nmax-size = 5KB\nmax-file-size: 4.5 GiB\nmin-bpw = 2\nmax-bpw = 6.6 # most\n",
        'version = 1\nallowed-types = [F32, "Q4_K"]\nrequired-keys = a.b c\nrule.policy-key = note\n'
        "rule.policy-type = off\n",
    )


def _template() -> Seeds:
    yield from (text.encode() for text in SOUND_TEMPLATES)


def _view() -> Seeds:
    yield b"0narrow(1,0,2).transpose(0,1).select(-1,3)"
    yield b"2permute(1, 0, 2, 3).reshape(6,-1).contiguous()"
    yield b"7broadcast(4,-1,3,256).narrow(-1,0,256)"
    yield b"8reshape((0, 7))"
    yield b"<transpose(2,3).reshape(-1)"


def _settings() -> Seeds:
    yield from (
        b"Mxxh64     2e27a8db7b4997bd  a.gguf:token_embd.weight\nxxh64     5393384ad60e8e0b  a.gguf\n",
        b"M# made\r\nsha256    "
        + b"ab" * 32
        + b"  m.gguf\r\nuuid      00000000-0000-5000-8000-000000000000  m.gguf\r\n",
        b"Msha1 " + b"0" * 40 + b"  a-00001-of-00002.gguf:output.weight\nsha1 " + b"0" * 40 + b"  a-*-of-00002.gguf\n",
        b'E1general.name=string:Tiny\n1a.b=i32[]:[1,-2]\n1general.tags=string[]:["a"]\n1a.c=f32:1e6',
        b"E1tokenizer.ggml.tokens[259]=x\n1a.b=bool:true\n4a.*=b.*\n3b.*",
        b"E2tokenizer.chat_template={{ a }}\n74KiB\n6output.weight",
        b"E5output.weight=a\n5a=output.weight",
        b"PVulkan0=1.5GiB:vulkan\n3,1\nexps=CPU,attn_q=CUDA9\noutput.weight=repeating:1:mul_mat",
        b"Kgeneral.name=str:a",
        b"Ka.b=float:1.5",
        b"L1",
        b"Tq4_k_m",
        b"S4.5 GiB",
        b"Hhf://owner/name@refs/pr/1/folder/a.gguf",
        b"Hhf://datasets/owner/name@a%2Fb",
    )


def _no_damage(length: int) -> Callable[[], Seeds]:
    """What recovery.c takes for a file as it was, with and without its checksum mended."""
    return lambda: iter([bytes(1 + length), b"\1" + bytes(length), b"\1" + bytes(64)])


# The seeds, and the sources whose short strings are the words that the parser looks for.
TARGETS: dict[str, tuple[Callable[[], Seeds], str]] = {
    "gguf": (_gguf, "libgguf/arch/**/*.[ch] libgguf/check/model*.c libgguf/container/[ks]*.[ch]"),
    "gzip": (_gzip, "libgguf/container/container.h"),
    "imatrix": (_imatrix, "quant/importance/*.[ch] libgguf/arch/roles.c"),
    "journal": (_no_damage(4224), "quant/run/journal.c"),
    "ledger": (_no_damage(750), "quant/rewrite/ledger.c"),
    "policy": (_policy, "libgguf/check/policy.c libgguf/rules/*.h libgguf/base/sizes.c"),
    "receipt": (_no_damage(256), "quant/parts/state.c"),
    "recipe": (_recipe, "quant/plan/recipe.c libgguf/arch/roles.c"),
    "safetensors": (_safetensors, "libgguf/import/**/*.[ch] libgguf/documents/json.c"),
    "settings": (
        _settings,
        "quant/rewrite/*.c quant/plan/edits.c libgguf/place/*.c libgguf/hash/*.c libgguf/*/value.c",
    ),
    "template": (_template, "libgguf/template/*.c libgguf/check/model_templates.c"),
    "tokenizer": (_tokenizer, "libgguf/tokenizer/*.[ch] libgguf/documents/json.c"),
    "view": (_view, "libgguf/layout/expression.c"),
}
NUMBERS = ["-1", "0", "1e400", "65536", "4294967296", "9007199254740992", "9223372036854775807", "18446744073709551616"]


def words_of(target: str) -> list[bytes]:
    paths = [path for pattern in TARGETS[target][1].split() for path in ROOT.glob(pattern)]
    words = {word for path in paths for word in re.findall(r'(?<!include )"([-\w.<|>]{2,48})"', path.read_text())}
    if target in ("safetensors", "tokenizer"):
        words |= {f'"{word}":' for word in words} | {"null", "true", "[]", "{}", '""', "\\u0000"}
    if target == "template":
        words |= set(TEMPLATE_WORDS)
    return [word.encode() for word in sorted({*words, *NUMBERS})]


def write_seeds(target: str, folder: Path) -> tuple[list[Path], dict[str, str]]:
    """Writes `folder`/seeds/. Returns those files, and the variables that a run of the target needs."""
    (folder / "seeds").mkdir(parents=True)
    paths = []
    for number, seed in enumerate(TARGETS[target][0]()):
        paths.append(folder / "seeds" / f"{number:02}")
        paths[-1].write_bytes(seed)
    model = make_model(MODEL).write(folder / "model.gguf")
    return paths, {"GGUFKIT_FUZZ_TARGET": target, "GGUFKIT_FUZZ_MODEL": str(model)}
