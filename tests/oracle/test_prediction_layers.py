"""Calibration covers a layer for multi-token prediction, as `llama-imatrix --nextn` does."""

import gguf
import numpy as np
import pytest

from support.container import Kind
from support.families import Family, make_family
from support.measuring import random_text, tensors_in
from support.models import random_tensors

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("current")]


def predicting(own_head=False):
    """Its third layer is the prediction layer."""
    family = Family("deepseek2", layers=3, context=4096)
    width, model = family.width, make_family(family).set("deepseek2.nextn_predict_layers", Kind.U32, 1)
    shapes = {"eh_proj": (2 * width, width), "enorm": (width,), "hnorm": (width,)}
    shapes |= {"shared_head_head": (width, family.vocab)} if own_head else {}
    model.tensors += random_tensors([(f"blk.2.nextn.{name}.weight", s) for name, s in shapes.items()], "F16", 1)
    return model


@pytest.mark.parametrize(("context", "chunks", "own_head"), [(64, 3, False), (64, 3, True), (2100, 1, False)])
def test_it_agrees_with_llama_imatrix(ggufkit, current, tmp_path, context, chunks, own_head):
    model, text = predicting(own_head=own_head).write(tmp_path / "in.gguf"), random_text(tmp_path / "text.txt", 4400)
    ours, theirs = tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    ggufkit("calibrate", model, text, ours, "--context", context, "--chunks", chunks, "--threads", 1)
    flags = ["-c", context, "-b", context, "--chunks", chunks, "-t", 1, "--no-ppl", "--process-output", "--nextn"]
    current("llama-imatrix", "-m", model, "-f", text, "-o", theirs, *flags)

    found = tensors_in(ours)
    wanted = {name: values for name, values in tensors_in(theirs).items() if not name.endswith(".stats")}
    assert found.keys() == wanted.keys()
    assert found["blk.2.nextn.eh_proj.weight.counts"].item() == chunks * (context - 1)
    assert ("blk.2.nextn.shared_head_head.weight.counts" in found) == own_head
    for name in wanted:
        if name.endswith(".in_sum2"):
            np.testing.assert_allclose(found[name].ravel(), wanted[name].ravel(), rtol=0.01, err_msg=name)
    assert gguf.GGUFReader(ours).fields["imatrix.n_layer_nextn"].contents() == 1


def test_the_layer_gets_error_feedback(ggufkit, tmp_path):
    model, text = predicting().write(tmp_path / "in.gguf"), random_text(tmp_path / "text.txt", 1100)
    report = ggufkit.json("quantize", model, tmp_path / "out.gguf", "Q4_0", "--calibration", text, "--threads", 1)
    assert {t["name"]: t["feedback"] for t in report["tensors"]}["blk.2.attn_output.weight"]


def test_a_file_without_the_layers_tensors(ggufkit, tmp_path):
    model, text = predicting(), random_text(tmp_path / "text.txt", 200)
    model.tensors = [tensor for tensor in model.tensors if not tensor.name.startswith("blk.2.")]
    ggufkit("calibrate", model.write(tmp_path / "in.gguf"), text, tmp_path / "out.gguf", "--context", 64)
    assert {name[:6] for name in tensors_in(tmp_path / "out.gguf") if name.startswith("blk.")} == {"blk.0.", "blk.1."}


def add_prediction_layer(source, path):
    """It is a copy of the last layer. Returns the start of its tensors' names."""
    reader = gguf.GGUFReader(source)
    arch = reader.fields["general.architecture"].contents()
    count, width = (reader.fields[f"{arch}.{name}"].contents() for name in ("block_count", "embedding_length"))
    writer = gguf.GGUFWriter(path, arch)
    for name, field in reader.fields.items():
        value = field.contents()
        value = [*value, value[-1]] if isinstance(value, list) and len(value) == count else value
        if (
            not name.startswith(("GGUF.", "general.architecture"))
            and not name.endswith("_predict_layers")
            and value != []
        ):
            writer.add_key_value(name, count + 1 if name == f"{arch}.block_count" else value, *field.types[:2])
    writer.add_uint32(f"{arch}.nextn_predict_layers", 1)
    last, added = f"blk.{count - 1}.", f"blk.{count}."
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
        if (
            tensor.name.startswith(last)
            and not tensor.name.endswith("scale")
            and (arch != "glm4" or tensor.name.endswith("weight"))
        ):
            writer.add_tensor(tensor.name.replace(last, added), tensor.data)
    # Without a head of the layer's own, llama-imatrix gives qwen3next's experts no tokens.
    head = next(tensor.data.shape for tensor in reader.tensors if tensor.name == "token_embd.weight")
    shapes = {"eh_proj": (width, 2 * width), "shared_head_head": head, "enorm": width, "hnorm": width}
    for name, shape in (shapes | {"shared_head_norm": width}).items():
        writer.add_tensor(f"{added}nextn.{name}.weight", np.random.default_rng(0).normal(0, 0.1, shape).astype("f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return added


WITH_GRAPHS = ["qwen35", "qwen35moe", "qwen3next", "glm4moe", "deepseek32", "glm-dsa", "cohere2moe", "hy_v3"]
WITHOUT_GRAPHS = ["glm4", "mimo2"]  # libllama aborts on this form of mimo2's layer


@pytest.mark.parametrize("arch", WITH_GRAPHS + WITHOUT_GRAPHS)
def test_other_architectures(ggufkit, current, tmp_path, arch):
    current("test-llama-archs", "--seed", 1, "-a", arch, "-o", tmp_path)
    model, text = tmp_path / "in.gguf", random_text(tmp_path / "text.txt", 400)
    layer = add_prediction_layer(max(tmp_path.glob(f"{arch}-[dm]*.gguf")), model)
    ours, theirs = tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    done = ggufkit("calibrate", model, text, ours, "--context", 32, "--chunks", 2, "--threads", 1, "--no-check")
    assert ("multi-token prediction" in done.stderr) == (arch in WITHOUT_GRAPHS)
    flags = ["-c", 32, "-b", 32, "--chunks", 2, "-t", 1, "--no-ppl", "-fit", "off", "--no-repack"]
    current("llama-imatrix", "-m", model, "-f", text, "-o", theirs, *flags, *["--nextn"] * (arch in WITH_GRAPHS))
    found, wanted = tensors_in(ours), tensors_in(theirs)
    assert (f"{layer}nextn.eh_proj.weight.in_sum2" in found) == (arch in WITH_GRAPHS)
    for name in wanted:
        if name.endswith(".in_sum2"):
            np.testing.assert_allclose(found[name].ravel(), wanted[name].ravel(), rtol=0.01, err_msg=name)
