"""Trained models, quantized to every type, run in llama.cpp and open in gguf-py."""

import gguf
import numpy as np
import pytest

from support.outputs import MIXES, TOLERANCE, decode
from support.trained import CHECKPOINTS, trained_model, trained_path

pytestmark = pytest.mark.full


@pytest.fixture(scope="module", params=CHECKPOINTS)
def source(request):
    """The F16 file's path, and its tensors by name."""
    path = trained_model(request.param)
    if path is None:
        pytest.skip(f"needs {CHECKPOINTS[request.param]} converted to F16, at {trained_path(request.param)}")
    return path, {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("mix", MIXES)
def test_trained_model(ggufkit, peer, tmp_path, source, mix):
    path, originals = source
    out = tmp_path / "out.gguf"
    ggufkit("quantize", path, out, mix)

    tensors = gguf.GGUFReader(out).tensors
    assert {tensor.name for tensor in tensors} == originals.keys()
    for tensor in tensors:
        wanted = decode(originals[tensor.name])
        error = np.linalg.norm(decode(tensor) - wanted)
        assert error <= TOLERANCE[tensor.tensor_type.name] * np.linalg.norm(wanted), tensor.name

    flags = ["-ngl", 0, "-fit", "off", "-c", 256, "-n", 4, "--temp", 0, "-no-cnv", "--no-warmup", "--no-display-prompt"]
    text = peer("llama-completion", "-m", out, "--check-tensors", "-p", "1, 2, 3, 4, 5, 6, 7,", *flags).stdout
    # At two bits, models this small may lose count.
    assert text.strip().startswith("8") or (mix.startswith("Q2_K") and text.strip())
    out.unlink()
