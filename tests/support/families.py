"""A tiny model of each architecture whose tensors ggufkit knows. llama.cpp loads and runs them all.

    make_family(Family("gemma3", layers=6, tied=True)).write(path)

`VARIANTS` has at least one for each architecture, and one for each other form that llama.cpp takes. Nothing here is
read from ggufkit's table, and the default sizes differ from one another so that a wrong formula there shows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .container import Array, Gguf, Key, Kind
from .models import FLOAT_TYPES, random_tensors, sentencepiece_keys


@dataclass(frozen=True)
class Family:
    arch: str
    layers: int = 2
    width: int = 128
    ffn: int = 192
    expert_ffn: int = 96
    vocab: int = 320
    context: int = 512
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 64  # where the architecture lets it differ from width / heads
    experts: int = 0  # 0 is 6 in an architecture that needs experts
    window: int = 48  # where layers slide
    tied: bool = False  # where there is a choice
    fused: bool = False  # Q, K and V, or deepseek2's gate and up, where there is a choice
    extras: bool = False  # optional tensors: biases, rope factors, classifiers
    legacy: bool = False  # deepseek2 without MLA
    dtype: str = "F16"
    seed: int = 0

    @property
    def embeds(self) -> bool:
        """Whether it gives embeddings, and not text."""
        return "bert" in self.arch or "embed" in self.arch


def _byte_pair_keys(vocab: int) -> list[Key]:
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]  # GPT-2 spells other bytes from U+0100 on
    tokens = [chr(code) for code in (*shown, *range(256, 512 - len(shown)))] + ["ab", "<|endoftext|>"]
    types = [1] * 257 + [3] + [1] * (vocab - 258)
    tokens += [f"t{number}" for number in range(len(tokens), vocab)]
    return [
        Key("tokenizer.ggml.model", Kind.STRING, "gpt2"),
        Key("tokenizer.ggml.pre", Kind.STRING, "gpt-2"),
        Key("tokenizer.ggml.tokens", Kind.ARRAY, Array(Kind.STRING, tokens)),
        Key("tokenizer.ggml.token_type", Kind.ARRAY, Array(Kind.I32, types)),
        Key("tokenizer.ggml.merges", Kind.ARRAY, Array(Kind.STRING, ["a b"])),
        Key("tokenizer.ggml.bos_token_id", Kind.U32, 257),
        Key("tokenizer.ggml.eos_token_id", Kind.U32, 257),
        Key("tokenizer.ggml.add_bos_token", Kind.BOOL, False),
    ]


def _word_piece_keys(vocab: int) -> list[Key]:
    special = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]"}
    tokens = [special.get(number, f"\u2581t{number}") for number in range(vocab)]
    return [
        Key("tokenizer.ggml.model", Kind.STRING, "bert"),
        Key("tokenizer.ggml.tokens", Kind.ARRAY, Array(Kind.STRING, tokens)),
        Key("tokenizer.ggml.token_type_count", Kind.U32, 2),
        Key("tokenizer.ggml.seperator_token_id", Kind.U32, 102),
    ]


class _Builder:
    """Collects keys, without the architecture's prefix, and tensor shapes."""

    def __init__(self, family: Family) -> None:
        self.f = family
        self.width = family.width
        self.shapes: dict[str, tuple[int, ...]] = {"token_embd.weight": (family.width, family.vocab)}
        self.tokenizer = sentencepiece_keys
        self.keys: dict[str, Any] = {
            "context_length": family.context,
            "embedding_length": family.width,
            "block_count": family.layers,
            "feed_forward_length": family.ffn,
            "attention.head_count": family.heads,
            "attention.head_count_kv": family.kv_heads,
            "attention.layer_norm_rms_epsilon": 1e-5,
        }
        self.head = family.width // family.heads
        self.blocks = [f"blk.{layer}." for layer in range(family.layers)]

    def add(self, name: str, *shape: int, bias: bool = False) -> None:
        self.shapes[f"{name}.weight"] = shape
        if bias:
            self.shapes[f"{name}.bias"] = shape[1:] or shape

    def norms(self, *names: str, bias: bool = False, length: int = 0) -> None:
        for block in self.blocks:
            for name in names:
                self.add(block + name, length or self.width, bias=bias)

    def output(self, tied: bool, bias: bool = False, norm_bias: bool = False) -> None:
        self.add("output_norm", self.width, bias=norm_bias)
        if not tied:
            self.add("output", self.width, self.f.vocab, bias=bias)

    def own_head_size(self) -> None:
        self.head = self.f.head_size
        self.keys |= {"attention.key_length": self.head, "attention.value_length": self.head}

    def layer_norm(self) -> None:
        self.keys["attention.layer_norm_epsilon"] = self.keys.pop("attention.layer_norm_rms_epsilon")

    def attention(self, fused: bool = False, bias: bool = False, output_bias: bool = False) -> None:
        q, kv = self.f.heads * self.head, self.f.kv_heads * self.head
        parts = {"attn_qkv": q + 2 * kv} if fused or self.f.fused else {"attn_q": q, "attn_k": kv, "attn_v": kv}
        for block in self.blocks:
            for name, rows in parts.items():
                self.add(block + name, self.width, rows, bias=bias)
            self.add(block + "attn_output", q, self.width, bias=output_bias)

    def ffn(
        self, blocks: list[str], length: int, *stack: int, suffix: str = "", gate: bool = True, **bias: bool
    ) -> None:
        for block in blocks:
            for name in ("ffn_gate", "ffn_up") if gate else ("ffn_up",):
                self.add(block + name + suffix, self.width, length, *stack, **bias)
            self.add(block + "ffn_down" + suffix, length, self.width, *stack, **bias)

    def experts(self, blocks: list[str], length: int, gate: bool = True, bias: bool = False) -> int:
        count = self.f.experts or 6
        self.keys |= {"expert_count": count, "expert_used_count": min(2, count)}
        if length != self.f.ffn:
            self.keys["expert_feed_forward_length"] = length
        for block in blocks:
            self.add(block + "ffn_gate_inp", self.width, count, bias=bias)
        self.ffn(blocks, length, count, suffix="_exps", gate=gate, bias=bias)
        return count

    def rope_factors(self) -> None:
        if self.f.extras:
            self.add("rope_factors_long", self.head // 2)
            self.add("rope_factors_short", self.head // 2)


def _llama(b: _Builder) -> None:
    b.own_head_size()
    b.keys |= {"rope.dimension_count": b.head, "vocab_size": b.f.vocab}
    b.output(b.f.tied)
    b.norms("attn_norm", "ffn_norm")
    b.attention(bias=b.f.extras, output_bias=b.f.extras)
    if b.f.experts:
        b.experts(b.blocks, b.f.ffn)
    else:
        b.ffn(b.blocks, b.f.ffn, bias=b.f.extras)
    if b.f.extras and b.f.arch == "mistral3":
        b.keys["rope.scaling.type"] = "longrope"
        b.rope_factors()
    elif b.f.extras:
        b.add("rope_freqs", b.head // 2)


def _qwen(b: _Builder) -> None:
    b.tokenizer = _byte_pair_keys
    b.output(tied=False)
    b.norms("attn_norm", "ffn_norm")
    b.attention(fused=True, bias=True)
    b.ffn(b.blocks, b.f.ffn // 2)


def _qwen2(b: _Builder) -> None:
    arch, third = b.f.arch, b.f.arch.startswith("qwen3")
    b.tokenizer = _byte_pair_keys
    if third:
        b.own_head_size()
        b.norms("attn_q_norm", "attn_k_norm", length=b.head)
    if "vl" in arch:
        b.keys["rope.dimension_sections"] = Array(Kind.I32, [b.head // 4, b.head // 8, b.head // 8, 0])
    b.output(b.f.tied and arch != "qwen2moe", bias=b.f.extras and arch in ("qwen2", "qwen2vl"))
    b.norms("attn_norm", "ffn_norm")
    b.attention(bias=not third)
    if "moe" in arch:
        b.experts(b.blocks, b.f.expert_ffn)
    else:
        b.ffn(b.blocks, b.f.ffn)
    if arch == "qwen2moe":
        b.keys["expert_shared_feed_forward_length"] = 3 * b.f.expert_ffn
        b.ffn(b.blocks, 3 * b.f.expert_ffn, suffix="_shexp")
        b.norms("ffn_gate_inp_shexp")
    if b.f.extras and arch in ("qwen3", "qwen3vl"):
        b.keys["classifier.output_labels"] = Array(Kind.STRING, ["yes", "no"])
        b.add("cls.output", b.width, 2)


def _gemma(b: _Builder) -> None:
    third = b.f.arch not in ("gemma", "gemma2")
    b.own_head_size()
    b.output(b.f.tied or not third)
    b.norms("attn_norm", "ffn_norm")
    b.attention()
    b.ffn(b.blocks, b.f.ffn)
    if b.f.arch != "gemma":
        b.keys["attention.sliding_window"] = b.f.window
        b.norms("post_attention_norm", "post_ffw_norm")
    if third:
        b.norms("attn_q_norm", "attn_k_norm", length=b.head)
    if third and b.f.layers < 6:  # build 9222 aborts if every layer slides
        b.keys["attention.sliding_window_pattern"] = 2
    if b.f.extras and b.f.embeds:
        b.keys |= {"dense_2_feat_in": b.width, "dense_2_feat_out": 160}
        b.keys |= {"dense_3_feat_in": 160, "dense_3_feat_out": b.width}
        b.add("dense_2", b.width, 160)
        b.add("dense_3", 160, b.width)


def _phi2(b: _Builder) -> None:
    b.layer_norm()
    b.keys["rope.dimension_count"] = b.head // 2
    b.output(tied=False, bias=True, norm_bias=True)
    b.norms("attn_norm", bias=True)
    b.attention(bias=True, output_bias=True)
    b.ffn(b.blocks, b.f.ffn, gate=False, bias=True)


def _phi3(b: _Builder) -> None:
    b.keys["attention.sliding_window"] = b.f.window
    b.output(b.f.tied)
    b.norms("attn_norm", "ffn_norm")
    b.attention(fused=True)
    b.rope_factors()
    for block in b.blocks:
        b.add(block + "ffn_up", b.width, 2 * b.f.ffn)
        b.add(block + "ffn_down", b.f.ffn, b.width)


def _phimoe(b: _Builder) -> None:
    b.output(tied=False, bias=True, norm_bias=True)
    b.norms("attn_norm", "ffn_norm", bias=True)
    b.attention(bias=True, output_bias=True)
    b.experts(b.blocks, b.f.ffn)
    b.rope_factors()


def _latent_attention(b: _Builder) -> None:
    heads, q_rank, kv_rank, rotated, unrotated, value = b.f.heads, 160, 96, 16, 32, 64
    b.keys |= {"attention.kv_lora_rank": kv_rank, "rope.dimension_count": rotated}
    if b.f.legacy:
        b.keys |= {"attention.key_length": unrotated + rotated, "attention.value_length": value}
        b.keys["attention.head_count_kv"] = heads
    else:
        b.keys |= {"attention.key_length": kv_rank + rotated, "attention.value_length": kv_rank}
        b.keys |= {"attention.key_length_mla": unrotated + rotated, "attention.value_length_mla": value}
        b.keys["attention.head_count_kv"] = 1
    for block in b.blocks:
        if b.f.layers in (26, 27):  # how llama.cpp tells DeepSeek-V2-Lite
            b.add(block + "attn_q", b.width, heads * (unrotated + rotated))
        else:
            b.keys["attention.q_lora_rank"] = q_rank
            b.add(block + "attn_q_a", b.width, q_rank)
            b.add(block + "attn_q_a_norm", q_rank)
            b.add(block + "attn_q_b", q_rank, heads * (unrotated + rotated))
        b.add(block + "attn_kv_a_mqa", b.width, kv_rank + rotated)
        b.add(block + "attn_kv_a_norm", kv_rank)
        if b.f.legacy:
            b.add(block + "attn_kv_b", kv_rank, heads * (unrotated + value))
        else:
            b.add(block + "attn_k_b", unrotated, kv_rank, heads)
            b.add(block + "attn_v_b", kv_rank, value, heads)
        b.add(block + "attn_output", heads * value, b.width)


def _deepseek(b: _Builder) -> None:
    b.keys |= {"leading_dense_block_count": 1, "expert_shared_count": 3, "expert_weights_scale": 1.0}
    b.output(b.f.tied)
    b.norms("attn_norm", "ffn_norm")
    b.ffn(b.blocks[:1], b.f.ffn)
    count = b.experts(b.blocks[1:], b.f.expert_ffn)
    b.ffn(b.blocks[1:], 3 * b.f.expert_ffn, suffix="_shexp")
    if b.f.arch == "deepseek":
        b.attention()
        return
    _latent_attention(b)
    for block in b.blocks[1:]:
        if b.f.extras:
            b.shapes[block + "exp_probs_b.bias"] = (count,)
        if b.f.fused:
            del b.shapes[block + "ffn_gate_exps.weight"], b.shapes[block + "ffn_up_exps.weight"]
            b.add(block + "ffn_gate_up_exps", b.width, 2 * b.f.expert_ffn, count)


def _gpt_oss(b: _Builder) -> None:
    b.own_head_size()
    b.keys["attention.sliding_window"] = b.f.window
    b.output(tied=False)
    b.norms("attn_norm", "post_attention_norm")
    b.norms("attn_sinks", length=b.f.heads)
    b.attention(bias=True, output_bias=True)
    b.experts(b.blocks, b.f.expert_ffn, bias=True)


def _gpt2(b: _Builder) -> None:
    b.tokenizer = _byte_pair_keys
    b.layer_norm()
    b.add("position_embd", b.width, b.f.context)
    b.output(b.f.tied, norm_bias=True)
    b.norms("attn_norm", "ffn_norm", bias=True)
    b.attention(fused=True, bias=True, output_bias=True)
    b.ffn(b.blocks, b.f.ffn, gate=False, bias=True)


def _bert(b: _Builder) -> None:
    gated, dense = b.f.arch == "nomic-bert", b.blocks
    b.tokenizer = _word_piece_keys
    b.layer_norm()
    b.keys |= {"attention.causal": False, "pooling_type": 1}
    b.add("token_types", b.width, 2)
    b.add("token_embd_norm", b.width, bias=True)
    b.norms("attn_output_norm", "layer_output_norm", bias=True)
    b.attention(bias=not gated, output_bias=not gated)
    if b.f.arch == "nomic-bert-moe":
        b.keys["moe_every_n_layers"] = 2
        b.experts(b.blocks[1::2], b.f.ffn, gate=False)
        dense = b.blocks[::2]
    b.ffn(dense, b.f.ffn, gate=gated, bias=not gated)
    if b.f.arch == "bert":
        b.add("position_embd", b.width, b.f.context)
    if b.f.arch == "bert" and b.f.extras:
        b.add("cls", b.width, b.width, bias=True)
        b.add("cls.output", b.width, 1, bias=True)


RECIPES: dict[str, Callable[[_Builder], None]] = {
    **dict.fromkeys(["llama", "llama-embed", "mistral3"], _llama),
    "qwen": _qwen,
    **dict.fromkeys(["qwen2", "qwen2vl", "qwen2moe", "qwen3", "qwen3vl", "qwen3moe", "qwen3vlmoe"], _qwen2),
    **dict.fromkeys(["gemma", "gemma2", "gemma3", "gemma-embedding"], _gemma),
    "phi2": _phi2,
    "phi3": _phi3,
    "phimoe": _phimoe,
    **dict.fromkeys(["deepseek", "deepseek2", "mistral4"], _deepseek),
    "gpt-oss": _gpt_oss,
    "gpt2": _gpt2,
    **dict.fromkeys(["bert", "jina-bert-v3", "nomic-bert", "nomic-bert-moe"], _bert),
}

VARIANTS = {arch: Family(arch) for arch in RECIPES} | {
    "llama-experts": Family("llama", experts=4),
    "llama-extras": Family("llama", extras=True, tied=True),
    "llama-fused": Family("llama", fused=True, extras=True),
    "mistral3-longrope": Family("mistral3", extras=True),
    "qwen": Family("qwen", kv_heads=4),
    "qwen2-extras": Family("qwen2", extras=True),
    "qwen3-reranker": Family("qwen3", extras=True, tied=True),
    "gemma3-tied": Family("gemma3", tied=True),
    "gemma-embedding-dense": Family("gemma-embedding", extras=True, tied=True),
    "phi2-fused": Family("phi2", fused=True),
    "phi3-longrope": Family("phi3", extras=True, tied=True),
    "phimoe-longrope": Family("phimoe", extras=True),
    "deepseek2-fused": Family("deepseek2", fused=True, extras=True, tied=True),
    "deepseek2-legacy": Family("deepseek2", legacy=True),
    "deepseek2-lite": Family("deepseek2", layers=26, width=32, expert_ffn=32, experts=3),
    "gpt2-tied": Family("gpt2", tied=True),
    "bert-classifier": Family("bert", extras=True, fused=True),
}


def make_family(family: Family) -> Gguf:
    builder = _Builder(family)
    RECIPES[family.arch](builder)
    kinds = {bool: Kind.BOOL, int: Kind.U32, float: Kind.F32, str: Kind.STRING, Array: Kind.ARRAY}
    keys = [
        Key("general.architecture", Kind.STRING, family.arch),
        Key("general.name", Kind.STRING, "Random"),  # llama.cpp looks for certain tokens if it holds "phi3"
        Key("general.file_type", Kind.U32, FLOAT_TYPES[family.dtype][1]),
        *(Key(f"{family.arch}.{name}", kinds[type(value)], value) for name, value in builder.keys.items()),
        *builder.tokenizer(family.vocab),
    ]
    layer_of = {name: int(name.split(".")[1]) if name.startswith("blk.") else -1 for name in builder.shapes}
    shapes = sorted(builder.shapes.items(), key=lambda item: layer_of[item[0]])
    return Gguf(keys, random_tensors(shapes, family.dtype, family.seed))
