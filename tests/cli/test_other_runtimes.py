"""Files that are not for llama.cpp, such as diffusion models, are not held to its limits on names and dimensions."""

import numpy as np
import pytest
from gguf import GGUFReader

from support.container import F16, Gguf, Kind, Tensor, write_shards
from support.families import VARIANTS, make_family
from support.outputs import refuses

LONG = "model.diffusion_model.output_blocks.10.1.transformer_blocks.1.attn2.to_k.weight"
SHAPES = {"patch.weight": [32, 2, 3, 4, 5], LONG: [64, 8], "eight.weight": [32, 1, 2, 1, 2, 1, 3, 1]}


def tensors_of(shapes):
    rng = np.random.default_rng(0)
    return [Tensor.of(name, rng.normal(size=shape[::-1]), F16) for name, shape in shapes.items()]


def shapes_in(path):
    return {tensor.name: tensor.shape.tolist() for tensor in GGUFReader(path).tensors}


@pytest.fixture(params=["named", "no-keys"])
def video(request, tmp_path):
    model = Gguf(tensors=tensors_of(SHAPES))
    if request.param == "named":
        model.set("general.architecture", Kind.STRING, "wan").set("wan.block_count", Kind.U64, 2)
    return model.write(tmp_path / "video.gguf")


def test_inspect_check_and_layout(ggufkit, video):
    assert {tensor["name"]: tensor["shape"] for tensor in ggufkit.json("inspect", video)["tensors"]} == SHAPES
    assert "32 x 2 x 3 x 4 x 5" in ggufkit("inspect", video).stdout
    findings = ggufkit.json("check", video, "--deep", "--strict")["findings"]
    assert [finding["rule"] for finding in findings] == ["unknown-architecture"]
    for tensor in ggufkit.json("layout", video)["tensors"]:
        assert tensor["shape"] == SHAPES[tensor["name"]]
        assert tensor["strides"] == (2 * np.cumprod([1, *tensor["shape"][:-1]])).tolist()


def test_quantize_diff_and_report(ggufkit, video, tmp_path):
    out = tmp_path / "out.gguf"
    ggufkit("quantize", video, out, "Q8_0")
    assert shapes_in(out) == SHAPES
    assert {tensor.name: tensor.tensor_type.name for tensor in GGUFReader(out).tensors}[LONG] == "Q8_0"
    ggufkit("check", out, "--deep", "--strict")
    assert LONG in ggufkit("diff", video, out, status=1).stdout
    ggufkit("report", out, tmp_path / "report.html")
    assert "32 x 2 x 3 x 4 x 5" in (tmp_path / "report.html").read_text()


def test_split_merge_and_edit(ggufkit, video, tmp_path):
    assert ggufkit.json("split", video, tmp_path / "set", "--max-tensors", 1)["warnings"] == []
    first = tmp_path / "set-00001-of-00003.gguf"
    ggufkit("check", first, "--strict")
    ggufkit("merge", first, tmp_path / "merged.gguf")
    assert (tmp_path / "merged.gguf").read_bytes() == video.read_bytes()
    ggufkit("edit", video, tmp_path / "edited.gguf", "--rename-tensor", f"patch.weight={LONG}2")
    assert shapes_in(tmp_path / "edited.gguf")[f"{LONG}2"] == SHAPES["patch.weight"]


def test_later_dimensions_count_in_hash_and_diff(ggufkit, tmp_path):
    shapes = [[2, 2, 2, 6], [2, 2, 2, 6, 1], [2, 2, 2, 2, 3], [2, 2, 2, 3, 2]]
    paths = [Gguf(tensors=tensors_of({"t": shape})).write(tmp_path / f"{n}.gguf") for n, shape in enumerate(shapes)]
    digests = [ggufkit("hash", path).stdout.replace(str(path), "").replace(path.name, "") for path in paths]
    assert [digests.index(digest) for digest in digests] == [0, 0, 2, 3]
    ggufkit("diff", paths[0], paths[1])
    assert "2 x 2 x 2 x 2 x 3 -> 2 x 2 x 2 x 3 x 2" in ggufkit("diff", paths[2], paths[3], status=1).stdout


@pytest.mark.parametrize("empty", range(5))
def test_an_empty_dimension_passes_through_every_command(ggufkit, tmp_path, empty):
    shapes = {"blk.0.ffn_up.weight": [0 if n == empty else 32 for n in range(max(empty + 1, 2))], LONG: [64, 8]}
    path, out = Gguf(tensors=tensors_of(shapes)).write(tmp_path / "in.gguf"), tmp_path / "out.gguf"
    for number, options in enumerate([["Q8_0"], ["--target-size", "1MB"]]):
        ggufkit("quantize", path, out, *options, *["--force"] * number)
        assert {tensor["name"]: tensor["shape"] for tensor in ggufkit.json("inspect", out)["tensors"]} == shapes
    for command in ["check", "--deep"], ["layout"], ["hash"], ["diff", out], ["report", tmp_path / "report.html"]:
        assert ggufkit(command[0], path, *command[1:], status=None).returncode == (command[0] == "diff")


@pytest.mark.parametrize("lengths", [(2**32, 2**32), (0, 2**63), (2**63, 2)])
def test_later_dimensions_cannot_wrap(ggufkit, tmp_path, lengths):
    (tensor,) = tensors_of({"t": [2]})
    tensor.shape = (2, 1, 1, *lengths)
    assert "too large" in ggufkit("inspect", Gguf(tensors=[tensor]).write(tmp_path / "in.gguf"), status=2).stderr


@pytest.mark.parametrize(("name", "rule"), [("patch.weight", "many-dimensions"), (LONG, "long-name")])
def test_a_model_for_llama_cpp_is_held_to_its_limits(ggufkit, peer, tmp_path, name, rule):
    """Its tokenizer says what it is for, though its architecture is unknown and the tensor is in a later shard."""
    model = make_family(VARIANTS["llama"]).set("general.architecture", Kind.STRING, "novel")
    model.set("novel.block_count", Kind.U32, 2)
    model.tensors += tensors_of({name: SHAPES[name]})
    first, last = write_shards(model.split(2), tmp_path / "set")
    findings = ggufkit.json("check", first, status=1)["findings"]
    assert [(f["rule"], f["file"], f["tensor"]) for f in findings if f["severity"] == "error"] == [
        (rule, str(last), name)
    ]
    assert peer("llama-gguf-hash", last, status=None).returncode != 0
    refuses(ggufkit, tmp_path, [first, tmp_path / "out.gguf", "Q8_0", "--no-check"], name, "llama.cpp cannot load")
