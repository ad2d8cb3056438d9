"""Encoding and decoding arrays, with no file."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._library import Error, Job, c_text, call, ffi, lib

PIECE_WEIGHTS = 1 << 20  # Ctrl-C takes effect between pieces


def in_pieces(n_rows: int, row_length: int, threads: int | None, work: Callable[[slice], object]) -> None:
    step = max(PIECE_WEIGHTS // max(row_length, 1) // 16, 1) * 16
    pieces = [slice(first, min(first + step, n_rows)) for first in range(0, n_rows, step)]
    if len(pieces) == 1:
        work(pieces[0])
        return
    with ThreadPoolExecutor(threads or len(os.sched_getaffinity(0))) as pool:
        list(pool.map(work, pieces))


def floats_of(array: NDArray[np.float32]) -> Any:
    return ffi.from_buffer("float[]", array)


def find_type(name: str) -> int:
    kind = ffi.new("gk_type *")
    if not lib.gk_type_from_name(c_text(name), kind):
        raise Error(f"{name!r} is not a tensor type, such as Q4_K or F16")
    return int(kind[0])


def count_blocks(array: NDArray[Any], block: int, unit: str, type: str) -> int:
    if array.ndim == 0 or array.shape[-1] % block or not array.shape[-1]:
        raise Error(f"{type} needs rows of a multiple of {block} {unit}, and the shape is {array.shape}")
    return int(array.shape[-1] // block)


def encode(
    weights: ArrayLike,
    type: str,
    importance: ArrayLike | None = None,
    *,
    effort: str = "default",
    threads: int | None = None,
) -> NDArray[np.uint8]:
    """Encodes each row to a row of blocks. `importance` says how much an error in each column matters."""
    kind, weights = find_type(type), np.ascontiguousarray(weights, np.float32)
    n_blocks = count_blocks(weights, lib.gk_type_block_weights(kind), "weights", type)
    blocks = np.empty((*weights.shape[:-1], n_blocks * lib.gk_type_block_bytes(kind)), np.uint8)
    rows, targets = weights.reshape(-1, weights.shape[-1]), blocks.reshape(-1, blocks.shape[-1])
    columns = None if importance is None else np.ascontiguousarray(importance, np.float32)
    if columns is not None and columns.shape != weights.shape[-1:]:
        raise Error(f"`importance` needs the shape {weights.shape[-1:]}, and has {columns.shape}")
    level = getattr(lib, f"GK_EFFORT_{effort.upper()}", None)
    if level is None:
        raise Error(f"`effort` is fast, default or best, not {effort!r}")
    with Job() as job:
        backend = job.backend("cpu")
        importance_values = None if columns is None else floats_of(columns)
        options = job.options("gk_encode_options", type=kind, effort=level, importance=importance_values)

        def encode_piece(piece: slice) -> None:
            source, target = floats_of(rows[piece]), ffi.from_buffer(targets[piece])
            try:
                call(lib.gk_encode_rows, backend, source, *rows[piece].shape, options, target)
            except Error as error:
                raise Error(f"counting from row {piece.start}: {error}", error.kind) if piece.start else error from None

        in_pieces(len(rows), rows.shape[1], threads, encode_piece)
    return blocks


def decode(blocks: NDArray[np.uint8], type: str, *, threads: int | None = None) -> NDArray[np.float32]:
    """Decodes each row of blocks, to the values that ggml gives."""
    kind, blocks = find_type(type), np.ascontiguousarray(blocks)
    if blocks.dtype != np.uint8:
        raise Error(f"blocks are uint8, not {blocks.dtype}")
    n_blocks = count_blocks(blocks, lib.gk_type_block_bytes(kind), "bytes", type)
    weights = np.empty((*blocks.shape[:-1], n_blocks * lib.gk_type_block_weights(kind)), np.float32)
    rows, targets = blocks.reshape(-1, blocks.shape[-1]), weights.reshape(-1, weights.shape[-1])

    def decode_piece(piece: slice) -> None:
        call(lib.gk_decode_blocks, kind, ffi.from_buffer(rows[piece]), rows[piece].nbytes, floats_of(targets[piece]))

    in_pieces(len(rows), targets.shape[1], threads, decode_piece)
    return weights
