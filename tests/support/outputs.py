"""Reading what `quantize` wrote, through gguf-py, and checking what it left behind."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from .container import Gguf
from .programs import Program, Result

# fmt: off
MIXES = [  # those that llama.cpp 9222 makes too
    "Q1_0", "IQ1_S", "IQ1_M", "TQ1_0", "TQ2_0", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M", "Q2_K_S", "Q2_K", "IQ3_XXS",
    "IQ3_XS", "IQ3_S", "IQ3_M", "Q3_K_S", "Q3_K_M", "Q3_K_L", "MXFP4_MOE", "IQ4_XS", "IQ4_NL", "Q4_0", "Q4_1",
    "Q4_K_S", "Q4_K_M", "Q5_0", "Q5_1", "Q5_K_S", "Q5_K_M", "Q6_K", "Q8_0", "F16", "BF16", "F32",
]
ALL_MIXES = [*MIXES, "Q2_0", "NVFP4", "F8_E4M3", "COPY"]
LARGE_ENDS = {"Q2_K_L": "Q2_K", "Q3_K_XL": "Q3_K_L", "Q4_K_L": "Q4_K_M", "Q5_K_L": "Q5_K_M", "Q6_K_L": "Q6_K"}
NEED_IMATRIX = {"IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M", "Q2_K_S", "IQ3_XXS", "IQ3_XS"}
# The RMS error allowed, as a share of the weights' RMS: about half as much again as a sound encoder's.
TOLERANCE = {
    "Q2_K": 0.5, "Q3_K": 0.27, "Q4_K": 0.13, "IQ4_XS": 0.14, "IQ4_NL": 0.14, "Q4_0": 0.16, "Q4_1": 0.14,
    "Q5_0": 0.08, "Q5_1": 0.07, "Q5_K": 0.07, "Q6_K": 0.035, "Q8_0": 0.01, "BF16": 0.004, "F16": 0.0005, "F32": 0,
    "Q1_0": 0.8, "IQ1_S": 0.75, "IQ1_M": 0.7, "TQ1_0": 0.9, "TQ2_0": 0.9, "IQ2_XXS": 0.55, "IQ2_XS": 0.5, "IQ2_S": 0.45,
    "IQ3_XXS": 0.33, "IQ3_S": 0.27, "MXFP4": 0.18, "NVFP4": 0.15,
}
# fmt: on


def types_in(path: Path) -> dict[str, str]:
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}


def bytes_in(path: Path) -> dict[str, bytes]:
    return {tensor.name: tensor.data.tobytes() for tensor in gguf.GGUFReader(path).tensors}


def keys_in(path: Path) -> list[tuple[str, bytes]]:
    """Each key with its encoding, in the file's order."""
    fields = gguf.GGUFReader(path).fields.values()
    return [(f.name, b"".join(part.tobytes() for part in f.parts)) for f in fields if not f.name.startswith("GGUF.")]


def decode(tensor: gguf.ReaderTensor) -> NDArray[np.float32]:
    if tensor.tensor_type.name == "Q1_0":  # gguf-py cannot: each block is an F16 scale and 128 signs
        blocks = tensor.data.reshape(-1, 18)
        signs = 2.0 * np.unpackbits(blocks[:, 2:], axis=1, bitorder="little") - 1
        return np.asarray(blocks[:, :2].copy().view("<f2") * signs, np.float32).reshape(tensor.shape[::-1])
    weights: NDArray[np.float32] = gguf.dequantize(tensor.data, tensor.tensor_type)
    return weights


def weights_in(path: Path, name: str) -> NDArray[np.float32]:
    return decode(next(tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name == name))


def assert_close(path: Path, source: Gguf) -> None:
    """Every matrix, and every expert on its own, is finite and as near its source as its type allows."""
    tensors = gguf.GGUFReader(path).tensors
    assert sorted(tensor.name for tensor in tensors) == sorted(str(tensor.name) for tensor in source.tensors)
    for tensor in tensors:
        original = source.tensor(tensor.name)
        assert tuple(tensor.shape) == original.shape
        wanted = original.floats().astype(np.float64).reshape(-1, np.prod(original.shape[:2]))
        error = np.linalg.norm(decode(tensor).reshape(wanted.shape) - wanted, axis=1)
        assert np.all(error <= TOLERANCE[tensor.tensor_type.name] * np.linalg.norm(wanted, axis=1)), tensor.name


def contents(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refuses(
    ggufkit: Program, folder: Path, args: list[Any], *words: object, command: str = "quantize", **options: Any
) -> Result:
    """The command exits 2 with all of `words` in its error, and leaves `folder` as it was."""
    before = contents(folder)
    result = ggufkit(command, *args, status=2, **options)
    message = result.stderr.splitlines()[-1]
    assert [word for word in words if str(word) not in message] == [], result.stderr
    if "--json" in args:
        assert json.loads(result.stdout)["error"]["message"] in result.stderr
    else:
        assert result.stdout == ""
    assert contents(folder) == before
    return result
