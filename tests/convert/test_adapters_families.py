"""In every family, an adapter for each matrix of the layers merges to what NumPy's sums convert to."""

import re

import numpy as np
import pytest

from support.adapters import make_adapter
from support.checkpoints import Checkpoint, save
from support.family_cases import all_cases, record_of, seeded
from support.family_checks import read_gguf, write_recorded

pytestmark = pytest.mark.full

OTHERS = re.compile(r"vis|audio|mtp|norm|emb|conv|relative|projector|connector|merger|res_proj")


def is_linear(config, name, array):
    """Prediction layers follow the last."""
    text = config.get("text_config", config)
    layer = re.search(r"\.(\d+)\.", f".{name}")
    is_trained = layer and int(layer[1]) < min(text.get("num_hidden_layers", 2), 4)
    return is_trained and array.ndim == 2 and name.endswith(".weight") and not OTHERS.search(name)


@pytest.mark.parametrize("name", all_cases())
def test_an_adapter_merges_by_every_route(ggufkit, tmp_path, name):
    record, options = record_of(name), all_cases()[name].options
    base = Checkpoint(record["config"], seeded(record["shapes"]))
    if "quantization_config" in base.config or any(array.dtype != np.float32 for array in base.tensors.values()):
        pytest.skip("NumPy does not add to quantized weights")
    modules = [re.escape(it[:-7]) for it, array in base.tensors.items() if is_linear(base.config, it, array)]
    adapter = make_adapter(base, f"^({'|'.join(modules)})$")
    folder = adapter.write(tmp_path / "adapter")
    for which, checkpoint in ("base", base), ("merged", adapter.merged(base)):
        save(write_recorded(name, record, tmp_path / which / "model") / "model.safetensors", checkpoint.tensors)
        ggufkit("convert", tmp_path / which / "model", tmp_path / f"{which}.gguf", "F32", *options)
    wanted = read_gguf(tmp_path / "merged.gguf")[1]

    source, later = tmp_path / "base/model", ["quantize", tmp_path / "base.gguf", tmp_path / "later.gguf", "F32"]
    ggufkit("convert", source, tmp_path / "direct.gguf", "F32", "--lora", folder, *options)
    said = ggufkit(*later, "--lora", folder, status=None).stderr
    if "--base names" in said:  # the keys do not say how the matrices were rearranged
        ggufkit(*later, "--lora", folder, "--base", source)
    for path in tmp_path / "direct.gguf", tmp_path / "later.gguf":
        assert path.is_file(), said
        for tensor, values in read_gguf(path)[1].items():
            np.testing.assert_allclose(values, wanted[tensor], rtol=1e-5, atol=2e-6, err_msg=tensor)

    if name == "jina_bert_v2":  # only its tensors show that its gate is fused
        source = tmp_path / "base.gguf"
    options = [] if any(option.startswith("--skip-tensor") for option in options) else options
    said = ggufkit("convert", folder, tmp_path / "adapter.gguf", "--base", source, *options, status=None).stderr
    if "cannot apply an adapter" not in said:
        assert "error" not in said
        ggufkit("check", tmp_path / "adapter.gguf", "--base", tmp_path / "base.gguf", "--strict")
