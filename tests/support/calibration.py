"""Calibration files of version 1, from covariances that a test chooses."""

import numpy as np
from numpy.typing import NDArray

from .container import Array, Gguf, Kind, Tensor

Matrix = NDArray[np.float64]
INPUTS = 100_000
SHARERS = {"attn_k": "attn_q", "attn_v": "attn_q", "ffn_up": "ffn_gate"}


def make_covariance(length: int, seed: int, rank: int | None = None) -> Matrix:
    """Like a trained model's, it has a few strong directions and columns of unequal size."""
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(length, rank or 2 * length)) * np.arange(1, (rank or 2 * length) + 1) ** -0.7
    mixing *= rng.lognormal(sigma=0.3, size=(length, 1))
    return mixing @ mixing.T


def make_covariances(model: Gguf) -> dict[str, list[Matrix]]:
    """For each matrix in the layers, one for each expert. Matrices with one input share the same list."""
    found: dict[str, list[Matrix]] = {}
    for tensor in model.tensors:
        name = str(tensor.name)
        if name.startswith("blk.") and len(tensor.shape) > 1 and "gate_inp" not in name:
            owner = next((name.replace(part, first) for part, first in SHARERS.items() if part in name), name)
            experts = range((*tensor.shape, 1)[2])
            found[name] = found.get(owner) or [make_covariance(tensor.shape[0], 10 * len(found) + e) for e in experts]
    return found


def make_calibration(covariances: dict[str, list[Matrix]], inputs: int = INPUTS) -> Gguf:
    """An expert whose covariance is zero counts as unreached."""
    file = Gguf().set("general.type", Kind.STRING, "imatrix").set("ggufkit.calibration.version", Kind.U32, 1)
    file.set("imatrix.datasets", Kind.ARRAY, Array(Kind.STRING, ["random.txt"]))
    file.set("imatrix.chunk_count", Kind.U32, 1).set("imatrix.chunk_size", Kind.U32, inputs)
    owners: dict[int, str] = {}
    for name, matrices in covariances.items():
        sums = inputs * np.array(matrices)
        file.tensors.append(Tensor.of(f"{name}.in_sum2", sums.diagonal(axis1=1, axis2=2)))
        file.tensors.append(Tensor.of(f"{name}.counts", np.array([[inputs * matrix.any()] for matrix in matrices])))
        owner = owners.setdefault(id(matrices), name)
        if owner == name:
            file.tensors.append(Tensor.of(f"{name}.in_cov", sums[:, *np.tril_indices(sums.shape[1])]))
        else:
            file.set(f"ggufkit.calibration.same_input.{name}", Kind.STRING, owner)
    return file
