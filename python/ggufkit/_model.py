"""Reading a model's keys and tensors."""

import math
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ._blocks import PIECE_WEIGHTS, floats_of
from ._library import Error, Job, Name, ffi, items_of, lib, text_of

# By the numbers of the file format.
DTYPES = {0: "u1", 1: "i1", 2: "<u2", 3: "<i2", 4: "<u4", 5: "<i4", 6: "<f4", 7: "?", 10: "<u8", 11: "<i8", 12: "<f8"}


def string_of(data: Any, length: int) -> str:
    return bytes(ffi.buffer(data, length)).decode(errors="surrogateescape")


def strings_of(stored: bytes, count: int) -> list[str]:
    """Walks a vocabulary here, where a call into the library for each token would take several times as long."""
    strings, end = [], 0
    for _ in range(count):
        start = end + 8
        end = start + int.from_bytes(stored[end:start], "little")
        strings.append(stored[start:end].decode("utf-8", "surrogateescape"))
    return strings


def value_of(value: Any) -> Any:
    if value.type == lib.GK_VALUE_STRING:
        lib.gk_value_string(value, string := ffi.new("gk_string *"))
        return string_of(string.data, string.length)
    if value.type != lib.GK_VALUE_ARRAY:
        return np.frombuffer(ffi.buffer(value.bytes, value.n_bytes), DTYPES[value.type]).item()
    lib.gk_value_array(value, array := ffi.new("gk_array *"))
    if array.type in DTYPES:
        return np.frombuffer(ffi.buffer(array.bytes, array.n_bytes), DTYPES[array.type]).tolist()
    if array.type == lib.GK_VALUE_STRING:
        return strings_of(ffi.buffer(array.bytes, array.n_bytes)[:], array.count)
    item = ffi.new("gk_value *")
    return [value_of(item) for _ in range(array.count) if lib.gk_array_next(array, item)]


class Handle:
    """An open model, which is not closed while any thread reads it."""

    def __init__(self, name: Name) -> None:
        self.job = Job()
        self._free = weakref.finalize(self, self.job.close)
        self._pointer = self.job.open(name, types="")
        self._lock = threading.Lock()
        self._n_readers = 0
        self._is_closed = False

    @contextmanager
    def held(self) -> Iterator[Any]:
        with self._lock:
            if self._is_closed:
                raise Error("the model is closed")
            self._n_readers += 1
        try:
            yield self._pointer
        finally:
            with self._lock:
                self._n_readers -= 1
                if self._is_closed and not self._n_readers:
                    self._free()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if not self._n_readers:
                self._free()


class Metadata(Mapping[str, Any]):
    """A value is decoded when it is asked for, so a vocabulary costs nothing until then."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        with handle.held() as model:
            self._keys = {string_of(key.name, key.name_length): key for key in items_of(lib.gk_model_key, model)}

    def __getitem__(self, name: str) -> Any:
        with self._handle.held():
            return value_of(ffi.addressof(self._keys[name], "value"))

    def __contains__(self, name: object) -> bool:
        return name in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...]
    nbytes: int
    _handle: Handle = field(repr=False, compare=False)
    _pointer: Any = field(repr=False, compare=False)

    def to_numpy(self) -> NDArray[np.float32]:
        """Reads the weights, and decodes them."""
        weights = np.empty(self.shape, np.float32)
        rows = weights.reshape(math.prod(self.shape[:-1]), math.prod(self.shape[-1:]))
        step = max(PIECE_WEIGHTS // max(rows.shape[1], 1), 1)
        with self._handle.held() as model:
            for first in range(0, len(rows) if rows.size else 0, step):
                piece = rows[first : first + step]
                self._handle.job.call(lib.gk_decode_rows, model, self._pointer, first, len(piece), floats_of(piece))
        return weights

    def to_blocks(self) -> NDArray[np.uint8]:
        """Reads the stored bytes, a row of them for each row of weights."""
        stored, step = np.empty(self.nbytes, np.uint8), 16 * PIECE_WEIGHTS
        with self._handle.held() as model:
            for first in range(0, self.nbytes, step):
                piece = ffi.from_buffer(stored[first : first + step])
                self._handle.job.call(lib.gk_model_read, model, self._pointer, first, piece, len(piece))
        return stored.reshape(*self.shape[:-1], self.nbytes // max(math.prod(self.shape[:-1]), 1))


def tensor_of(handle: Handle, tensor: Any) -> Tensor:
    shape, name = lib.gk_tensor_shape(tensor), lib.gk_type_name(tensor.type)
    lengths = tuple(shape.lengths[0 : shape.n_dims])[::-1]
    kind = text_of(name) if name else f"unknown({tensor.type})"
    return Tensor(text_of(tensor.name), kind, lengths, tensor.n_bytes, handle, tensor)


class Model:
    """A model's keys and tensors, in the order of its files. Threads may share it."""

    def __init__(self, name: Name) -> None:
        self._handle = Handle(name)
        with self._handle.held() as model:
            tensors = [tensor_of(self._handle, tensor) for tensor in items_of(lib.gk_model_tensor, model)]
        self.metadata: Mapping[str, Any] = Metadata(self._handle)
        self.tensors: Mapping[str, Tensor] = MappingProxyType({tensor.name: tensor for tensor in tensors})

    def close(self) -> None:
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open(name: Name) -> Model:
    """Reads the header of a GGUF, any of its shards, a URL, an hf:// name or a checkpoint."""
    return Model(name)
