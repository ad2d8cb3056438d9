"""Trained models, quantized to every type, run in llama.cpp and open in gguf-py."""

import gguf
import numpy as np
import pytest

from support.container import Gguf, Kind, Tensor
from support.outputs import TOLERANCE, decode
from support.trained import trained_model, trained_path

pytestmark = pytest.mark.full

# A mix for each type. Under the first, these small models can still count.
SOUND = [
    "F16",
    "BF16",
    "Q8_0",
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q3_K_M",
    "Q4_K_M",
    "Q5_K_M",
    "Q6_K",
    "IQ4_NL",
    "IQ4_XS",
]
COARSE = [
    "IQ1_S",
    "IQ1_M",
    "IQ2_XXS",
    "IQ2_XS",
    "IQ2_M",
    "IQ3_XXS",
    "IQ3_S",
    "TQ1_0",
    "TQ2_0",
    "Q1_0",
    "MXFP4_MOE",
    "NVFP4",
]
ROWS = 64  # compared at each end of a tensor, since gguf-py decodes slowly


@pytest.fixture(scope="module")
def source(request, tmp_path_factory):
    """The F16 file's path, its tensors by name, and an imatrix in which all columns count alike."""
    path = trained_model(request.param)
    if path is None:
        pytest.skip(f"needs {request.param} converted to F16, at {trained_path(request.param)}")
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    imatrix = Gguf().set("general.type", Kind.STRING, "imatrix")
    for name, tensor in tensors.items():
        if name.startswith("blk.") and tensor.data.ndim == 2:
            imatrix.tensors.append(Tensor.of(f"{name}.in_sum2", np.ones((1, tensor.data.shape[1]))))
            imatrix.tensors.append(Tensor.of(f"{name}.counts", np.ones((1, 1))))
    return path, tensors, imatrix.write(tmp_path_factory.mktemp("trained") / "imatrix.gguf")


def ends_of(tensor):
    if tensor.data.ndim == 1:
        return tensor.data
    rows = np.concatenate([tensor.data[:ROWS], tensor.data[-ROWS:]])
    return decode(tensor._replace(data=rows, shape=np.array([tensor.shape[0], len(rows)], int)))


@pytest.mark.parametrize(
    ("source", "mix"),
    # Most of SmolLM2's rows fit no block of 256, so the coarse mixes would only give it their fallbacks.
    [*(("gpt2", mix) for mix in [*SOUND, "Q2_K", *COARSE]), *(("smollm2", mix) for mix in [*SOUND, "Q2_K"])],
    indirect=["source"],
    scope="module",
)
def test_trained_model(ggufkit, peer, tmp_path, source, mix):
    path, originals, imatrix = source
    out = tmp_path / "out.gguf"
    ggufkit("quantize", path, out, mix, *["--imatrix", imatrix] * (mix in COARSE), *["--pure"] * (mix == "MXFP4_MOE"))

    tensors = gguf.GGUFReader(out).tensors
    assert {tensor.name for tensor in tensors} == originals.keys()
    for tensor in tensors:
        wanted = ends_of(originals[tensor.name])
        error = np.linalg.norm(ends_of(tensor) - wanted)
        assert error <= TOLERANCE[tensor.tensor_type.name] * np.linalg.norm(wanted), tensor.name

    flags = ["-ngl", 0, "-fit", "off", "-c", 256, "-n", 4, "--temp", 0, "-no-cnv", "--no-warmup", "--no-display-prompt"]
    flags += ["-t", 1, "--ignore-eos", "--check-tensors"]
    text = peer("llama-completion", "-m", out, "-p", "1, 2, 3, 4, 5, 6, 7,", *flags).stdout
    assert text.strip().startswith("8") if mix in SOUND else text
    out.unlink()
