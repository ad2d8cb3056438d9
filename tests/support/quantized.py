"""Quantized checkpoints with seeded random codes, in each format that `convert` reads."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .checkpoints import Checkpoint, make_checkpoint, store, widen

Array = NDArray[Any]
Matrix = tuple[dict[str, Array], Array]  # the stored tensors, by what follows the module's name; and the values
Writer = Callable[[np.random.Generator, int, int], Matrix]

FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def saved_as(array: Array, dtype: str) -> Array:
    """Bytes that are not to be saved as FP8."""
    return array.astype(np.uint8).view(np.dtype(np.uint8, metadata={"saved_as": dtype}))


def pack_bits(codes: Array, bits: int) -> Array:
    """Each row as a stream of bits, in words."""
    stream = (codes[..., None] >> np.arange(bits) & 1).reshape(len(codes), -1).astype(np.uint8)
    stream = np.pad(stream, [(0, 0), (0, -stream.shape[1] % 32)])
    return np.ascontiguousarray(np.packbits(stream, axis=1, bitorder="little")).view(np.int32)


def spread(scales: Array, rows: int, columns: int, block: tuple[int, int]) -> Array:
    return scales.repeat(block[0], 0).repeat(block[1], 1)[:rows, :columns]


def grid(rows: int, columns: int, block: tuple[int, int]) -> tuple[int, int]:
    return math.ceil(rows / block[0]), math.ceil(columns / block[1])


def fp8(name: str, block: tuple[int, int] | None, scale_type: str = "F32") -> Writer:
    def write(random: np.random.Generator, rows: int, columns: int) -> Matrix:
        codes = (
            random.integers(0, 127, (rows, columns), np.uint8) | random.integers(0, 2, (rows, columns), np.uint8) << 7
        )
        if not block:
            scale = np.array(random.uniform(5e-4, 1e-3), np.float32)
            return {"weight": codes, name: scale, "input_scale": scale * 3}, widen(codes) * scale
        if scale_type in ("uint8", "float8_e8m0fnu"):
            powers = random.integers(115, 119, grid(rows, columns, block))
            scales, values = saved_as(powers, scale_type), np.exp2(powers - 127, dtype=np.float32)
        else:
            scales = store(random.uniform(5e-4, 1e-3, grid(rows, columns, block)), scale_type)
            values = widen(scales)
        return {"weight": codes, name: scales}, widen(codes) * spread(values, rows, columns, block)

    return write


def mxfp4(names: tuple[str, str], dtypes: tuple[str, str] = ("uint8", "uint8")) -> Writer:
    def write(random: np.random.Generator, rows: int, columns: int) -> Matrix:
        codes, powers = random.integers(0, 16, (rows, columns)), random.integers(120, 124, (rows, columns // 32))
        stored = saved_as(codes[:, ::2] | codes[:, 1::2] << 4, dtypes[0]), saved_as(powers, dtypes[1])
        return dict(zip(names, stored, strict=True)), FP4[codes] * np.exp2(powers - 127, dtype=np.float32).repeat(32, 1)

    return write


def nvfp4(is_modelopt: bool, has_inputs: bool = True) -> Writer:
    def write(random: np.random.Generator, rows: int, columns: int) -> Matrix:
        codes = random.integers(0, 16, (rows, columns))
        scales = random.integers(100, 127, (rows, columns // 16), np.uint8)
        divisor = np.array([random.uniform(4000, 8000)], np.float32)
        packed, factor = saved_as(codes[:, ::2] | codes[:, 1::2] << 4, "uint8"), 1 / divisor
        if is_modelopt:
            stored = {"weight": packed, "weight_scale_2": factor.reshape(()), "input_scale": 3 * factor.reshape(())}
        else:
            stored = {"weight_packed": packed, "weight_global_scale": divisor, "input_global_scale": 3 * divisor}
        stored = {name: array for name, array in stored.items() if has_inputs or "input" not in name}
        return stored | {"weight_scale": scales}, FP4[codes] * widen(scales).repeat(16, 1) * factor

    return write


@dataclass
class Integers:
    layout: str  # gptq, gptq_v2, awq, pack-quantized or int-quantized
    bits: int = 4
    group: int = 32  # or -1 for a row
    is_symmetric: bool = True
    is_reordered: bool = False
    scale_type: str = "F16"

    def __call__(self, random: np.random.Generator, rows: int, columns: int) -> Matrix:
        size, middle = self.group if self.group > 0 else columns, 1 << self.bits - 1
        shape = grid(rows, columns, (1, size))
        codes = random.integers(0, 2 * middle, (rows, columns))
        zeros = (
            np.full(shape, middle) if self.is_symmetric else random.integers(self.layout == "gptq", 2 * middle, shape)
        )
        scales = store(random.uniform(0.1, 0.2, shape) / middle, self.scale_type)
        groups = (random.permutation(columns) if self.is_reordered else np.arange(columns)).astype(np.int32) // size
        values = (codes - zeros[:, groups]).astype(np.float32) * widen(scales)[:, groups]
        if self.layout == "awq":
            words = [pack_bits(a.T.reshape(-1, 8)[:, AWQ_ORDER].reshape(-1, rows), 4) for a in (codes, zeros)]
            return {"qweight": words[0], "qzeros": words[1], "scales": scales.T}, values
        if self.layout.startswith("gptq"):
            offset = zeros.T - (self.layout == "gptq")
            stored = {"qweight": pack_bits(codes, self.bits).T, "qzeros": pack_bits(offset, self.bits)}
            return stored | {"scales": scales.T, "g_idx": groups}, values
        if self.layout == "int-quantized":
            stored, points = {"weight": (codes - middle).astype(np.int8)}, (zeros - middle).astype(np.int8)
        else:
            stored = {"weight_packed": pack_bits(codes, self.bits), "weight_shape": np.array([rows, columns])}
            points = pack_bits(zeros.T, self.bits).T
        stored |= {} if self.is_symmetric else {"weight_zero_point": points}
        return stored | {"weight_scale": scales} | ({"weight_g_idx": groups} if self.is_reordered else {}), values

    def settings(self) -> dict[str, Any]:
        sizes = {"bits": self.bits, "group_size": self.group}
        if self.layout == "awq":
            return {"quant_method": "awq", "version": "GEMM", "zero_point": True, **sizes}
        if self.layout.startswith("gptq"):
            more = {"sym": self.is_symmetric, "desc_act": self.is_reordered, "damp_percent": 0.1}
            return {"quant_method": "gptq", "checkpoint_format": self.layout, **sizes, **more}
        strategy = {"strategy": "group", "group_size": self.group} if self.group > 0 else {"strategy": "channel"}
        return compressed(self.layout, type="int", num_bits=self.bits, symmetric=self.is_symmetric, **strategy)


def compressed(form: str, **weights: Any) -> dict[str, Any]:
    groups = {"group_0": {"targets": ["Linear"], "weights": weights, "format": form}}
    more = {"ignore": ["lm_head"], "quantization_status": "compressed", "kv_cache_scheme": None}
    return {"quant_method": "compressed-tensors", "format": form, "config_groups": groups, **more}


@dataclass
class Format:
    write: Writer
    settings: dict[str, Any] | None
    exact: str | None  # the GGUF type that holds it
    judge: str | None = None  # who else reads it: "converter", "compressed-tensors" or "transformers"


def integers(exact: str | None, judge: str | None, *args: Any, **options: Any) -> Format:
    write = Integers(*args, **options)
    return Format(write, write.settings(), exact, judge)


CT = "compressed-tensors"
FLOAT_8, FLOAT_4 = {"type": "float", "num_bits": 8}, {"type": "float", "num_bits": 4}
BLOCKS = {"quant_method": "fp8", "weight_block_size": [32, 32]}
NVFP4 = compressed("nvfp4-pack-quantized", **FLOAT_4, strategy="tensor_group", group_size=16)
# fmt: off
FORMATS = {
    "fp8-tensor": Format(fp8("weight_scale_inv", None), {"quant_method": "fp8"}, "F8_E4M3", "converter"),
    "fp8-modelopt": Format(fp8("weight_scale", None), {"quant_method": "modelopt", "quant_algo": "FP8"}, "F8_E4M3",
                           "converter"),
    "fp8-block": Format(fp8("weight_scale_inv", (32, 32)), BLOCKS, None, "transformers"),
    "fp8-powers": Format(fp8("scale", (32, 32), "float8_e8m0fnu"), BLOCKS, "BF16", "transformers"),
    "fp8-channel": Format(fp8("weight_scale", (1, 4096), "BF16"),
                          compressed("float-quantized", **FLOAT_8, strategy="channel"), None, "converter"),
    "fp8-compressed-block": Format(fp8("weight_scale", (24, 40)), compressed(
        "float-quantized", **FLOAT_8, strategy="block", block_structure=[24, 40]), None, "converter"),
    "mxfp8": Format(fp8("weight_scale_inv", (1, 32), "uint8"), {"quant_method": "mxfp8", "weight_block_size": [1, 32]},
                    "BF16", "converter"),
    "mxfp4-compressed": Format(mxfp4(("weight_packed", "weight_scale")), compressed(
        "mxfp4-pack-quantized", **FLOAT_4, strategy="group", group_size=32), "MXFP4", CT),
    "mxfp4-deepseek": Format(mxfp4(("weight", "scale"), ("int8", "float8_e8m0fnu")), BLOCKS, "MXFP4", "transformers"),
    "nvfp4-modelopt": Format(nvfp4(True), {"quant_method": "modelopt", "quant_algo": "NVFP4"}, "NVFP4", "converter"),
    "nvfp4-compressed": Format(nvfp4(False), NVFP4, "NVFP4", "converter"),
    "nvfp4-weights-only": Format(nvfp4(False, False), NVFP4, "NVFP4", "converter"),
    "gptq-4": integers("Q4_0", "converter", "gptq"),
    "gptq-2-rows": integers("Q4_0", "converter", "gptq", 2, -1, False),
    "gptq-3": integers("Q4_0", None, "gptq", 3, 64, False),
    "gptq-8": integers("Q8_0", "converter", "gptq", 8, 64),
    "gptq-8-zeros": integers(None, "converter", "gptq", 8, 64, False),
    "gptq-v2-zeros": integers("Q5_0", "converter", "gptq_v2", 4, 64, False),
    "gptq-reordered": integers(None, "converter", "gptq", is_reordered=True),
    "awq": integers("Q5_0", None, "awq", is_symmetric=False),
    "packed-4": integers("Q4_0", CT, "pack-quantized", scale_type="BF16"),
    "packed-4-zeros": integers("Q5_0", CT, "pack-quantized", 4, 64, False),
    "packed-5-zeros": integers("Q8_0", CT, "pack-quantized", 5, 32, False),
    "packed-8-rows": integers("Q8_0", CT, "pack-quantized", 8, -1),
    "packed-short-groups": integers(None, CT, "pack-quantized", 4, 16),
    "packed-f32-scales": integers(None, CT, "pack-quantized", scale_type="F32"),
    "packed-reordered": integers(None, None, "pack-quantized", is_reordered=True),
    "bytes": integers("Q8_0", CT, "int-quantized", 8, -1, scale_type="BF16"),
    "bytes-zeros": integers(None, CT, "int-quantized", 8, 32, False),
}
# fmt: on


def make_quantized(form: Format, kind: str = "llama", **changes: Any) -> tuple[Checkpoint, Checkpoint]:
    """A checkpoint whose layers' matrices are quantized, and a plain one with the same values."""
    plain = make_checkpoint(kind, "BF16", **{"intermediate_size": 128, "num_hidden_layers": 1} | changes)
    random, tensors = np.random.default_rng(1), dict(plain.tensors)
    for name in [name for name in tensors if re.search(r"(_proj|\.w\d)\.weight$", name)]:
        stored, plain.tensors[name] = form.write(random, *tensors.pop(name).shape)
        tensors |= {name.removesuffix("weight") + part: array for part, array in stored.items()}
    return Checkpoint(plain.config | {"quantization_config": form.settings}, tensors), plain
