"""Llama models with seeded random weights, and importance matrices for them.

llama.cpp loads and runs them. They show speed, memory and file handling, but nothing about quality.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .container import BF16, F16, F32, Array, Gguf, Key, Kind, Tensor, narrow

FLOAT_TYPES = {"F32": (F32, 0), "F16": (F16, 1), "BF16": (BF16, 32)}  # tensor type, general.file_type
POOL_LIMIT = 1 << 22  # a model of any size is cut from this many samples, so it is written at the disk's speed
CALIBRATION_TOKENS = 512


@dataclass(frozen=True)
class Llama:
    width: int = 256
    ffn: int = 512
    layers: int = 2
    vocab: int = 320  # at least 259, for the control and byte tokens
    group: int = 1  # query heads to each key and value head; more than 1 is grouped-query attention
    experts: int = 0
    tied: bool = False  # no output.weight
    dtype: str = "F16"
    head_size: int = 64
    seed: int = 0

    @property
    def kv_heads(self) -> int:
        return max(1, self.width // (self.head_size * self.group))

    @property
    def heads(self) -> int:
        return self.kv_heads * self.group

    def shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Each tensor's name and shape, row length first."""
        yield "token_embd.weight", (self.width, self.vocab)
        for layer in range(self.layers):
            for name, shape in self._layer_shapes():
                yield f"blk.{layer}.{name}.weight", shape
        yield "output_norm.weight", (self.width,)
        if not self.tied:
            yield "output.weight", (self.width, self.vocab)

    def _layer_shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        yield "attn_norm", (self.width,)
        for name, heads in ("attn_q", self.heads), ("attn_k", self.kv_heads), ("attn_v", self.kv_heads):
            yield name, (self.width, heads * self.head_size)
        yield "attn_output", (self.heads * self.head_size, self.width)
        yield "ffn_norm", (self.width,)
        if self.experts:
            yield "ffn_gate_inp", (self.width, self.experts)
        for name in "ffn_gate", "ffn_up", "ffn_down":
            matrix = (self.ffn, self.width) if name == "ffn_down" else (self.width, self.ffn)
            yield (f"{name}_exps", (*matrix, self.experts)) if self.experts else (name, matrix)


@dataclass
class Window:
    """`nbytes` of a pool of samples that is read round and round, from `start`."""

    pool: memoryview
    start: int
    nbytes: int

    def chunks(self) -> Iterator[memoryview | int]:
        start, left = self.start, self.nbytes
        while left:
            chunk = self.pool[start : start + left]
            yield chunk
            start, left = 0, left - len(chunk)


def sentencepiece_keys(vocab: int) -> list[Key]:
    normal, unknown, control, byte = 1, 2, 3, 6  # llama.cpp's token types
    tokens = [("<unk>", unknown), ("<s>", control), ("</s>", control)]
    tokens += [(f"<0x{value:02X}>", byte) for value in range(256)]
    tokens += [(f"\u2581t{number}", normal) for number in range(len(tokens), vocab)]
    return [
        Key("tokenizer.ggml.model", Kind.STRING, "llama"),
        Key("tokenizer.ggml.tokens", Kind.ARRAY, Array(Kind.STRING, [text for text, _ in tokens])),
        Key("tokenizer.ggml.scores", Kind.ARRAY, Array(Kind.F32, [-float(rank) for rank in range(len(tokens))])),
        Key("tokenizer.ggml.token_type", Kind.ARRAY, Array(Kind.I32, [kind for _, kind in tokens])),
        Key("tokenizer.ggml.bos_token_id", Kind.U32, 1),
        Key("tokenizer.ggml.eos_token_id", Kind.U32, 2),
    ]


def _keys(llama: Llama) -> list[Key]:
    sizes = {
        "context_length": 512,
        "embedding_length": llama.width,
        "block_count": llama.layers,
        "feed_forward_length": llama.ffn,
        "attention.head_count": llama.heads,
        "attention.head_count_kv": llama.kv_heads,
        "attention.key_length": llama.head_size,
        "attention.value_length": llama.head_size,
        "rope.dimension_count": llama.head_size,
    }
    if llama.experts:
        sizes |= {"expert_count": llama.experts, "expert_used_count": min(2, llama.experts)}

    return [
        Key("general.architecture", Kind.STRING, "llama"),
        Key("general.name", Kind.STRING, "Random Llama"),
        Key("general.file_type", Kind.U32, FLOAT_TYPES[llama.dtype][1]),
        *(Key(f"llama.{name}", Kind.U32, size) for name, size in sizes.items()),
        Key("llama.attention.layer_norm_rms_epsilon", Kind.F32, 1e-5),
        *sentencepiece_keys(llama.vocab),
    ]


def random_tensors(shapes: Sequence[tuple[str, tuple[int, ...]]], dtype: str, seed: int) -> list[Tensor]:
    """Vectors, routers and the like are F32, as a converter leaves them. Matrices take no memory until `Tensor.put`."""
    rng = np.random.default_rng(seed)
    type_id = FLOAT_TYPES[dtype][0]
    # Student's t has the heavy tails of trained weights. An odd length keeps blocks from repeating.
    n_samples = min(POOL_LIMIT, sum(math.prod(shape) for _, shape in shapes)) | 1
    samples = narrow(0.02 * rng.standard_t(8, n_samples), type_id)
    pool = memoryview(samples.tobytes())

    tensors, start = [], 0
    for name, shape in shapes:
        if len(shape) == 1:
            tensors.append(Tensor.of(name, rng.normal(1, 0.05, shape)))
        elif any(part in name for part in ("ffn_gate_inp", ".bias", "position_embd", "token_types")):
            tensors.append(Tensor.of(name, rng.normal(0, 0.02, shape[::-1])))
        else:
            window = Window(pool, start, math.prod(shape) * samples.itemsize)
            tensors.append(Tensor(name, type_id, shape, window))
            start = (start + window.nbytes) % len(pool)
    return tensors


def make_model(llama: Llama) -> Gguf:
    return Gguf(_keys(llama), random_tensors(list(llama.shapes()), llama.dtype, llama.seed))


def make_imatrix(model: Gguf, seed: int = 0) -> Gguf:
    """An importance matrix in GGUF form. Like llama-imatrix's, it covers the matrices under `blk.`."""
    rng = np.random.default_rng([seed, 1])
    imatrix = Gguf().set("general.type", Kind.STRING, "imatrix")
    imatrix.set("imatrix.datasets", Kind.ARRAY, Array(Kind.STRING, ["random.txt"]))
    imatrix.set("imatrix.chunk_count", Kind.U32, 1).set("imatrix.chunk_size", Kind.U32, CALIBRATION_TOKENS)
    for tensor in model.tensors:
        name = str(tensor.name)
        if name.startswith("blk.") and name.endswith(".weight") and len(tensor.shape) > 1:
            # Each expert sees a share of the tokens, so a reader must divide by the right count.
            n_matrices = math.prod(tensor.shape[2:])
            counts = CALIBRATION_TOKENS // (1 + np.arange(n_matrices)[:, None] % 4)
            sums = counts * rng.lognormal(size=(n_matrices, tensor.shape[0]))
            imatrix.tensors += [Tensor.of(f"{name}.in_sum2", sums), Tensor.of(f"{name}.counts", counts)]
    return imatrix


def pack_dat(imatrix: Gguf, calls: int = 2, tail: bool = True) -> bytes:
    """The same importance in the older form. The oldest files have no tail. A `calls` of 2**n loses no bits."""

    def counted(text: str) -> bytes:
        return struct.pack("<i", len(text.encode())) + text.encode()

    entries = []
    for tensor in imatrix.tensors:
        name, _, suffix = str(tensor.name).rpartition(".")
        if suffix == "in_sum2":
            counts = imatrix.tensor(f"{name}.counts").floats()
            means = np.where(counts > 0, tensor.floats() / np.maximum(counts, 1), 1)
            values = narrow(means * max(calls, 1), F32)
            entries.append(counted(name) + struct.pack("<ii", calls, values.size) + values.tobytes())
    ending = struct.pack("<i", imatrix.get("imatrix.chunk_count")) + counted(imatrix.get("imatrix.datasets").items[0])
    return struct.pack("<i", len(entries)) + b"".join(entries) + (ending if tail else b"")
