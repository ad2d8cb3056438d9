"""Uses the installed package as the manual's first example does, in a folder with model.gguf and imatrix.gguf."""

import numpy as np

import ggufkit

with ggufkit.open("model.gguf") as model:
    assert model.metadata["general.architecture"] == "llama"
    tensor = model.tensors["token_embd.weight"]
    assert (tensor.name, tensor.type, tensor.shape, tensor.nbytes) == ("token_embd.weight", "F16", (320, 256), 163840)
    weights = tensor.to_numpy()
blocks = ggufkit.encode(weights, "Q4_K", importance=None)
assert (weights.dtype.name, blocks.dtype.name, blocks.shape) == ("float32", "uint8", (320, 144))
assert np.linalg.norm(ggufkit.decode(blocks, "Q4_K") - weights) < 0.1 * np.linalg.norm(weights)
ggufkit.quantize("model.gguf", "out.gguf", "Q4_K_M", imatrix="imatrix.gguf")
assert [f for f in ggufkit.check("out.gguf") if f.severity == "error"] == []
