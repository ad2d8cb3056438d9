"""Models as headers alone. Their weights are zeros that take no room on disk."""

import math
import struct
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from support.container import BF16, F16, F32, NUMBER_CODES, Array, Gguf, Hole, Key, Kind, Tensor

Q4_0, Q8_0, I32, I64 = 2, 8, 26, 27
# Each type's name, and the weights and bytes in one of its blocks.
TYPES = {
    F32: ("F32", 1, 4),
    F16: ("F16", 1, 2),
    BF16: ("BF16", 1, 2),
    Q4_0: ("Q4_0", 32, 18),
    Q8_0: ("Q8_0", 32, 34),
    I32: ("I32", 1, 4),
    I64: ("I64", 1, 8),
}
START = 24  # the bytes before a header's keys
ALIGNMENT = 32
Shape = tuple[int, ...]


class FixedKey(Key):
    """A key that never changes, and so is packed once. Packing keys would otherwise take most of the time."""

    @cached_property
    def packed(self) -> bytes:
        return Gguf([self]).header()[START:]


def pack(model: Gguf) -> bytes:
    keys = (key if isinstance(key, FixedKey) else FixedKey(key.name, key.kind, key.value) for key in model.keys)
    start = b"GGUF" + struct.pack("<IQQ", 3, len(model.tensors), len(model.keys))
    return b"".join([start, *(key.packed for key in keys), Gguf([], model.tensors).header()[START:]])


def write(model: Gguf, path: Path) -> Path:
    with path.open("wb") as file:
        sizes = [file.write(pack(model)), *(tensor.data.nbytes for tensor in model.tensors)]
        file.truncate(sum(size + -size % ALIGNMENT for size in sizes))
    return path


def zeros(name: str, shape: Shape, type_id: int = F32) -> Tensor:
    _, weights, size = TYPES[type_id]
    return Tensor(name, type_id, shape, Hole(math.prod(shape) // weights * size))


def without_ones(shape: Shape) -> Shape:
    return without_ones(shape[:-1]) if len(shape) > 1 and shape[-1] == 1 else shape


def with_tensor(model: Gguf, name: str, new: Tensor | None) -> Gguf:
    """A copy in which `new` replaces a tensor, or is added. None drops the tensor."""
    return replace(model, tensors=[t for t in model.tensors if t.name != name] + ([new] if new else []))


def with_key(model: Gguf, name: str, kind: Kind | None = None, value: Any = None) -> Gguf:
    """A copy with a key set, or with no kind dropped."""
    others = [key for key in model.keys if key.name != name]
    return replace(model, keys=others if kind is None else [*others, FixedKey(name, kind, value)])


def architecture_of(model: Gguf) -> str:
    return str(model.get("general.architecture"))


def read_header(file: BinaryIO) -> Gguf:
    def number(code: str) -> Any:
        return struct.unpack("<" + code, file.read(struct.calcsize(code)))[0]

    def value(kind: Kind) -> Any:
        if kind == Kind.ARRAY:
            inner, count = Kind(number("I")), number("Q")
            if inner == Kind.STRING:
                return Array(inner, [value(inner) for _ in range(count)])
            code = f"<{count}{NUMBER_CODES[inner]}"
            return Array(inner, struct.unpack(code, file.read(struct.calcsize(code))))
        return file.read(number("Q")).decode() if kind == Kind.STRING else number(NUMBER_CODES[kind])

    file.read(8)  # the magic and the version
    n_tensors, n_keys, model = number("Q"), number("Q"), Gguf()
    for _ in range(n_keys):
        name, kind = value(Kind.STRING), Kind(number("I"))
        model.keys.append(FixedKey(name, kind, value(kind)))
    for _ in range(n_tensors):
        name, shape = value(Kind.STRING), tuple(number("Q") for _ in range(number("I")))
        model.tensors.append(zeros(name, shape, number("I")))
        number("Q")  # the offset
    return model
