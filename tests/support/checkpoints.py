"""Hugging Face checkpoints with seeded random weights, written by the `safetensors` library."""

import json
import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from .container import BF16, narrow
from .family_cases import SIZES as LAYER_SIZES
from .tokenizer_files import write_json, write_tokenizer

Shapes = Iterator[tuple[str, tuple[int, ...]]]

INDEX = "model.safetensors.index.json"
SIZES = {"vocab_size": 320} | LAYER_SIZES
QWEN_EXPERTS = {"num_experts": 12, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16, "tie_word_embeddings": True}
# fmt: off
CONFIGS: dict[str, dict[str, Any]] = {  # by model_type
    "llama": SIZES,
    "mistral": SIZES | {"head_dim": 32, "sliding_window": None},
    "mixtral": SIZES | {"num_local_experts": 12, "num_experts_per_tok": 2},
    "qwen2": SIZES,
    "qwen2_moe": SIZES | QWEN_EXPERTS | {"shared_expert_intermediate_size": 128},
    "qwen3": SIZES | {"head_dim": 32},
    "qwen3_moe": SIZES | QWEN_EXPERTS | {"head_dim": 32, "norm_topk_prob": True},
    "gemma2": SIZES | GEMMA,
    "gemma3_text": SIZES | GEMMA | {"sliding_window_pattern": 2},
    "phi3": SIZES,
    "gpt2": {"vocab_size": 320, "n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256},
}
DTYPES = {  # the library's name, and the bytes of a value
    "F32": ("float32", 4), "F16": ("float16", 2), "BF16": ("bfloat16", 2), "F8_E4M3": ("float8_e4m3fn", 1),
    "I32": ("int32", 4),
}
# fmt: on


def _gpt2_shapes(config: dict[str, Any]) -> Shapes:
    width = config["n_embd"]
    yield "wte.weight", (config["vocab_size"], width)
    yield "wpe.weight", (config["n_positions"], width)
    parts: dict[str, tuple[int, ...]] = {"ln_f": (width,)}
    for i in range(config["n_layer"]):
        parts |= {f"h.{i}.ln_1": (width,), f"h.{i}.ln_2": (width,)}
        parts |= {f"h.{i}.attn.c_attn": (width, 3 * width), f"h.{i}.attn.c_proj": (width, width)}
        parts |= {f"h.{i}.mlp.c_fc": (width, 4 * width), f"h.{i}.mlp.c_proj": (4 * width, width)}
        yield f"h.{i}.attn.bias", (1, 1, 8, 8)  # the causal mask
    for name, shape in parts.items():
        yield f"{name}.weight", shape
        yield f"{name}.bias", shape[-1:]


def _gated(stem: str, width: int, ffn: int, names: str = "gate_proj up_proj down_proj") -> Shapes:
    for name, shape in zip(names.split(), [(ffn, width), (ffn, width), (width, ffn)], strict=True):
        yield f"{stem}.{name}.weight", shape


def _ffn_shapes(config: dict[str, Any]) -> Shapes:
    kind, width, ffn = config["model_type"], config["hidden_size"], config["intermediate_size"]
    if kind == "phi3":
        yield from [("mlp.gate_up_proj.weight", (2 * ffn, width)), ("mlp.down_proj.weight", (width, ffn))]
    elif kind == "mixtral":
        yield "block_sparse_moe.gate.weight", (config["num_local_experts"], width)
        for i in range(config["num_local_experts"]):
            yield from _gated(f"block_sparse_moe.experts.{i}", width, ffn, "w1 w3 w2")
    elif kind.endswith("moe"):
        yield "mlp.gate.weight", (config["num_experts"], width)
        for i in range(config["num_experts"]):
            yield from _gated(f"mlp.experts.{i}", width, config["moe_intermediate_size"])
    else:
        yield from _gated("mlp", width, ffn)
    if kind == "qwen2_moe":
        yield "mlp.shared_expert_gate.weight", (1, width)
        yield from _gated("mlp.shared_expert", width, config["shared_expert_intermediate_size"])


def _attention_shapes(config: dict[str, Any]) -> Shapes:
    kind, width = config["model_type"], config["hidden_size"]
    head = config.get("head_dim", width // config["num_attention_heads"])
    q, kv = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    for name, rows in [("qkv", q + 2 * kv)] if kind == "phi3" else [("q", q), ("k", kv), ("v", kv)]:
        yield f"self_attn.{name}_proj.weight", (rows, width)
        if kind.startswith("qwen2") or config.get("attention_bias"):
            yield f"self_attn.{name}_proj.bias", (rows,)
    yield "self_attn.o_proj.weight", (width, q)
    if kind.startswith(("qwen3", "gemma3")):
        yield from [("self_attn.q_norm.weight", (head,)), ("self_attn.k_norm.weight", (head,))]
    for name in ["input", "post_attention", *(["pre_feedforward", "post_feedforward"] if "gemma" in kind else [])]:
        yield f"{name}_layernorm.weight", (width,)


def shapes_of(config: dict[str, Any]) -> Shapes:
    """Each tensor's name and shape, as published checkpoints have them."""
    if config["model_type"] == "gpt2":
        yield from _gpt2_shapes(config)
        return
    yield "model.embed_tokens.weight", (config["vocab_size"], config["hidden_size"])
    for i in range(config["num_hidden_layers"]):
        for name, shape in [*_attention_shapes(config), *_ffn_shapes(config)]:
            yield f"model.layers.{i}.{name}", shape
    yield "model.norm.weight", (config["hidden_size"],)
    if not config.get("tie_word_embeddings"):
        yield "lm_head.weight", (config["vocab_size"], config["hidden_size"])


def widen(stored: NDArray[Any]) -> NDArray[np.float32]:
    """Stored values as floats. NumPy has no BF16 or FP8, so those are uint16 and uint8."""
    if stored.dtype == np.uint16:
        return (stored.astype(np.uint32) << 16).view(np.float32)
    if stored.dtype == np.uint8:
        exponent, fraction = (stored >> 3 & 15).astype(int), (stored & 7) / 8
        size = np.where(exponent > 0, (1 + fraction) * 2.0 ** (exponent - 7), fraction * 2.0**-6)
        return np.asarray(np.where(stored & 128, -size, size), np.float32)
    return stored.astype(np.float32)


def store(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    return narrow(values, BF16) if dtype == "BF16" else values.astype(DTYPES[dtype][0])


def save(path: Path, tensors: dict[str, NDArray[Any]]) -> None:
    arrays = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    names = {"uint16": "bfloat16", "uint8": "float8_e4m3fn"}
    specs = {
        name: safetensors.TensorSpec(
            dtype=a.dtype.metadata["saved_as"] if a.dtype.metadata else names.get(a.dtype.name, a.dtype.name),
            shape=a.shape,
            data_ptr=a.ctypes.data,
            data_len=a.nbytes,
        )
        for name, a in arrays.items()
    }
    safetensors.serialize_file(specs, path, metadata={"format": "pt"})


def write_small_files(folder: Path, config: dict[str, Any]) -> None:
    write_tokenizer(folder, "llama-bpe", 300)
    write_json(folder / "config.json", config)


@dataclass
class Checkpoint:
    config: dict[str, Any]
    tensors: dict[str, NDArray[Any]]

    def write(self, folder: Path, shards: int = 1) -> Path:
        write_small_files(folder, self.config)
        if shards == 1:
            save(folder / "model.safetensors", self.tensors)
            return folder
        files = {
            name: f"model-{i * shards // len(self.tensors) + 1:05}-of-{shards:05}.safetensors"
            for i, name in enumerate(self.tensors)
        }
        for file in set(files.values()):
            save(folder / file, {name: array for name, array in self.tensors.items() if files[name] == file})
        write_json(folder / INDEX, {"metadata": {}, "weight_map": files})
        return folder

    def stack_experts(self) -> "Checkpoint":
        """As transformers 5 holds them."""
        for first in [name for name in self.tensors if name.endswith("experts.0.down_proj.weight")]:
            stem, count = first.removesuffix(".0.down_proj.weight"), self.config["num_experts"]
            gate, up, down = (
                np.stack([self.tensors.pop(f"{stem}.{i}.{part}_proj.weight") for i in range(count)])
                for part in ("gate", "up", "down")
            )
            self.tensors |= {f"{stem}.gate_up_proj": np.concatenate([gate, up], axis=1), f"{stem}.down_proj": down}
        return self


def config_of(kind: str, **changes: Any) -> dict[str, Any]:
    return {"model_type": kind, **CONFIGS[kind], **changes}


def make_checkpoint(kind: str = "llama", dtype: str = "BF16", **changes: Any) -> Checkpoint:
    config, random = config_of(kind, **changes), np.random.default_rng(0)
    shapes = shapes_of(config)
    return Checkpoint(config, {n: store(random.standard_normal(s, np.float32) / 8, dtype) for n, s in shapes})


def to_fp8(checkpoint: Checkpoint, block: list[int] | None, scale_type: str = "F32") -> Checkpoint:
    """Replaces the layers' matrices, and returns a plain checkpoint of the same values."""
    random, plain = np.random.default_rng(1), dict(checkpoint.tensors)
    for name in [name for name in plain if re.search(r"_proj(\.weight)?$", name)]:
        *stack, rows, columns = plain[name].shape
        high, wide = block or (rows, columns)
        codes = random.integers(0, 127, plain[name].shape, np.uint8) | random.integers(0, 2, columns, np.uint8) << 7
        scales = store(
            random.uniform(1e-4, 1e-3, (*stack, math.ceil(rows / high), math.ceil(columns / wide))), scale_type
        )
        checkpoint.tensors |= {name: codes, f"{name}_scale_inv": scales}
        plain[name] = widen(codes) * widen(scales).repeat(high, -2).repeat(wide, -1)[..., :rows, :columns]
    same = Checkpoint(dict(checkpoint.config), plain)
    checkpoint.config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": block}
    return same


def write_large(folder: Path, config: dict[str, Any], shapes: Shapes, dtype: str, sparse: bool = False) -> Path:
    """A checkpoint of any size, whose weights repeat, or else are a hole in the file."""
    write_small_files(folder, config)
    table, end = {}, 0
    for name, shape in shapes:
        start, end = end, end + math.prod(shape) * DTYPES[dtype][1]
        table[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(table).encode()
    pool = store(np.random.default_rng(0).normal(0, 0.02, 1 << 20), dtype).tobytes()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for _ in range(0, 0 if sparse else end, len(pool)):
            file.write(pool)
        file.truncate(8 + len(header) + end)
    return folder
