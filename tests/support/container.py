"""A GGUF packer that shares nothing with libgguf and checks nothing, so it also writes damaged files."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

F32, F16, BF16 = 0, 1, 30  # tensor type ids


class Kind(IntEnum):
    U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64 = range(13)


NUMBER_CODES = dict(zip(Kind, "BbHhIif?--Qqd", strict=True))


@dataclass
class Array:
    kind: Kind
    items: Sequence[Any]


@dataclass
class Key:
    name: str | bytes
    kind: Kind
    value: Any  # a number, a bool, str, bytes or an Array


class Stream(Protocol):
    """Tensor data too large to hold. A chunk that is an int is a hole of that many zeros."""

    @property
    def nbytes(self) -> int: ...

    def chunks(self) -> Iterator[memoryview | int]: ...


@dataclass
class Hole:
    """Zeros that take no room on disk."""

    nbytes: int

    def chunks(self) -> Iterator[memoryview | int]:
        yield self.nbytes


@dataclass
class Tensor:
    name: str | bytes
    type_id: int
    shape: tuple[int, ...]  # row length first
    data: NDArray[Any] | Stream
    shift: int = 0  # added to the offset in the table; the data stays where it was

    @classmethod
    def of(cls, name: str, values: NDArray[Any], type_id: int = F32) -> Self:
        """A tensor of a float type, from an array whose last axis is the row."""
        return cls(name, type_id, values.shape[::-1], narrow(values, type_id))

    def chunks(self) -> Iterator[memoryview | int]:
        return iter([memoryview(self.data.tobytes())]) if isinstance(self.data, np.ndarray) else self.data.chunks()

    def floats(self) -> NDArray[np.float32]:
        """A copy of the weights of an F32, F16 or BF16 tensor. The last axis is the row."""
        raw = b"".join(bytes(chunk) for chunk in self.chunks())
        if self.type_id == BF16:
            raw = (np.frombuffer(raw, "<u2").astype("<u4") << 16).tobytes()
        return np.frombuffer(raw, "<f2" if self.type_id == F16 else "<f4").astype(np.float32).reshape(self.shape[::-1])

    def put(self, index: Any, value: float) -> None:
        """Does `weights[index] = value`, with the row as the last axis."""
        weights = self.floats()
        weights[index] = value
        self.data = narrow(weights, self.type_id)


def narrow(values: NDArray[Any], type_id: int) -> NDArray[Any]:
    """Floats as F32, F16 or BF16 stores them. BF16 is cut short, not rounded."""
    if type_id == BF16:
        return values.astype("<f4", order="C").view("<u2")[..., 1::2].copy()
    return values.astype({F32: "<f4", F16: "<f2"}[type_id])


@dataclass
class Gguf:
    keys: list[Key] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    version: int = 3
    byte_order: str = "<"  # of the header only

    def get(self, name: str, default: Any = None) -> Any:
        return next((key.value for key in self.keys if key.name == name), default)

    def set(self, name: str, kind: Kind, value: Any) -> Self:
        """Changes a key where it stands, or adds it. To get a duplicate, append to `keys`."""
        at = next((i for i, key in enumerate(self.keys) if key.name == name), len(self.keys))
        self.keys[at : at + 1] = [Key(name, kind, value)]
        return self

    def tensor(self, name: str) -> Tensor:
        return next(tensor for tensor in self.tensors if tensor.name == name)

    def header(self) -> bytes:
        """Everything before the data, without the padding."""
        parts = [b"GGUF", self._numbers("I", self.version), self._counts(len(self.tensors), len(self.keys))]
        for key in self.keys:
            parts += [
                self._value(Kind.STRING, key.name),
                self._numbers("I", key.kind),
                self._value(key.kind, key.value),
            ]
        offset = 0
        for tensor in self.tensors:
            parts += [self._value(Kind.STRING, tensor.name), self._numbers("I", len(tensor.shape))]
            parts += [self._counts(*tensor.shape), self._numbers("IQ", tensor.type_id, offset + tensor.shift)]
            offset += tensor.data.nbytes + self._padding(tensor.data.nbytes)
        return b"".join(parts)

    def pack(self) -> bytes:
        return b"".join(bytes(chunk) for chunk in self._chunks())

    def write(self, path: Path) -> Path:
        """Streams the file to `path`, and returns that."""
        with path.open("wb") as file:
            for chunk in self._chunks():
                if isinstance(chunk, int):
                    file.seek(chunk, 1)
                else:
                    file.write(chunk)
            file.truncate()
        return path

    def split(self, count: int) -> list["Gguf"]:
        """Shards as llama-gguf-split makes them, which share this file's tensors."""
        total = len(self.tensors)
        shards = [Gguf([], self.tensors[i * total // count : (i + 1) * total // count]) for i in range(count)]
        shards[0].keys += self.keys
        for number, shard in enumerate(shards):
            shard.set("split.no", Kind.U16, number).set("split.count", Kind.U16, count)
            shard.set("split.tensors.count", Kind.I32, total)
        return shards

    def _chunks(self) -> Iterator[memoryview | int]:
        header = self.header()
        yield memoryview(header)
        yield self._padding(len(header))
        for tensor in self.tensors:
            yield from tensor.chunks()
            yield self._padding(tensor.data.nbytes)

    def _padding(self, size: int) -> int:
        return -size % int(self.get("general.alignment") or 32)

    def _numbers(self, codes: str, *numbers: Any) -> bytes:
        return struct.pack(self.byte_order + codes, *numbers)

    def _counts(self, *counts: int) -> bytes:
        return self._numbers(("I" if self.version == 1 else "Q") * len(counts), *counts)

    def _value(self, kind: Kind, value: Any) -> bytes:
        if kind == Kind.ARRAY:
            items = b"".join(self._value(value.kind, item) for item in value.items)
            return self._numbers("I", value.kind) + self._counts(len(value.items)) + items
        if kind == Kind.STRING:
            raw: bytes = value.encode() if isinstance(value, str) else value
            return self._counts(len(raw)) + raw
        return self._numbers(NUMBER_CODES[kind], value)


def write_shards(shards: Sequence[Gguf], prefix: Path) -> list[Path]:
    """Writes PREFIX-00001-of-0000N.gguf and the rest."""
    return [shard.write(Path(f"{prefix}-{n:05}-of-{len(shards):05}.gguf")) for n, shard in enumerate(shards, 1)]
