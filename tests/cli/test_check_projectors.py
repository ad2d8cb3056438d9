"""`check` finds the faults of a projector, and with --base those of a pair. tests/oracle has libmtmd's verdicts."""

import copy

import pytest

from support.container import F16, Array, Gguf, Hole, Kind, Tensor
from support.families import VARIANTS, make_family
from support.projectors import blank, grow

WIDTH = 128  # the model's
NORM, OUTPUT, VISION = "v.blk.{}.ln1.weight", "mm.input_projection.weight", "clip.vision."


@pytest.fixture(scope="module")
def least(ggufkit, tmp_path_factory):
    hints = {OUTPUT: (WIDTH, 64), NORM.format(0): (64,), NORM.format(1): (64,)}
    return grow(ggufkit, tmp_path_factory.mktemp("least") / "mmproj.gguf", "vision", "gemma3", hints)


@pytest.fixture
def findings(ggufkit, tmp_path):
    def run(projector, *options):
        found = ggufkit.json("check", projector.write(tmp_path / "mmproj.gguf"), *options, status=None)["findings"]
        return [(it["rule"], it["tensor"] or it["key"]) for it in found if it["rule"] != "not-a-model"]

    return run


def changed(projector, *changes):
    """A change is a tensor, a key's name with its type and value, or the name of either to drop."""
    projector = copy.deepcopy(projector)
    for change in changes:
        name = change if isinstance(change, str) else change.name if isinstance(change, Tensor) else change[0]
        projector.tensors = [tensor for tensor in projector.tensors if tensor.name != name]
        projector.keys = [key for key in projector.keys if key.name != name]
        if isinstance(change, Tensor):
            projector.tensors.append(change)
        elif isinstance(change, tuple):
            projector.set(*change)
    return projector


def floats(*values):
    return Kind.ARRAY, Array(Kind.F32, values)


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (VISION + "patch_size", "missing-key"),
        (VISION + "projector_type", "missing-key"),
        ("clip.has_vision_encoder", "missing-key"),
        ((VISION + "block_count", Kind.I32, 2), "key-type"),
        ((VISION + "patch_size", Kind.U32, 0), "bad-hyperparameter"),
        ((VISION + "image_mean", *floats(0.5)), "array-length"),
        ((VISION + "image_std", *floats(1, 0, 1)), "bad-hyperparameter"),
        ((VISION + "feature_layer", Kind.ARRAY, Array(Kind.I32, [3])), "bad-hyperparameter"),
        ((VISION + "image_grid_pinpoints", Kind.ARRAY, Array(Kind.I32, [3])), "array-length"),
        ((VISION + "projector_type", Kind.STRING, "voxtral"), "bad-hyperparameter"),
        ((VISION + "projector_type", Kind.STRING, "gemma9"), "unknown-projector"),
        ("v.blk.1.attn_q.weight", "missing-tensor"),
        (NORM.format(0), "missing-tensor"),
        (NORM.format(1), "missing-tensor"),
        (blank("v.blk.0.ffn_down.weight", 32, 64), "tensor-shape"),
        (blank("v.position_embd.weight", 64, 16), "tensor-shape"),
        (Tensor(NORM.format(0), F16, (64,), Hole(128)), "tensor-type"),
        (Tensor(OUTPUT, 8, (WIDTH, 64), Hole(WIDTH * 2 * 34)), "tensor-type"),
        (blank("v.blk.2.attn_q.weight", 64, 64), "ignored-tensor"),
    ],
    ids=lambda it: str(getattr(it, "name", it))[:40],
)
def test_a_fault_is_named(least, findings, change, rule):
    name = change if isinstance(change, str) else change.name if isinstance(change, Tensor) else change[0]
    assert findings(changed(least, change)) == [(rule, name)]


def test_a_count_of_layers_may_be_huge(least, findings):
    found = findings(changed(least, (VISION + "block_count", Kind.U32, 2**31 - 1)))
    assert {name.split(".")[2] for _, name in found} == {"2"}


def test_the_files_of_other_programs_are_left_alone(findings):
    other = Gguf(tensors=[blank("text_model.embeddings.weight", 32, 2)]).set(
        "general.architecture", Kind.STRING, "clip"
    )
    assert findings(other) == []


def test_a_mix_leaves_alone_what_must_be_floats(ggufkit, least, tmp_path):
    ggufkit("quantize", least.write(tmp_path / "in.gguf"), tmp_path / "out.gguf", "Q8_0", "--no-check")
    ggufkit("check", tmp_path / "out.gguf")


def base_model(path, marker="<start_of_image>", deepstack=0):
    model = make_family(VARIANTS["llama"])
    tokens = model.get("tokenizer.ggml.tokens")
    tokens.items = [*tokens.items[:-1], marker]
    return model.set("llama.n_deepstack_layers", Kind.U32, deepstack).write(path)


def test_a_projector_fits_only_its_own_model(least, findings, tmp_path):
    base = base_model(tmp_path / "base.gguf")
    assert findings(least, "--base", base) == []
    assert findings(least, base, "--base", base) == []
    assert findings(changed(least, blank(OUTPUT, 96, 64)), "--base", base) == [("base-mismatch", "")]
    assert findings(least, "--base", base_model(base, "<img>")) == [("image-marker", VISION + "projector_type")]


@pytest.mark.parametrize(("n_taken", "expected"), [(0, [("base-mismatch", "")]), (1, [])])
def test_further_vectors_are_counted(ggufkit, findings, tmp_path, n_taken, expected):
    hints = {"mm.2.weight": (16, WIDTH), "v.deepstack.1.fc1.weight": (256, 16)}
    projector = grow(ggufkit, tmp_path / "least.gguf", "vision", "qwen3vl_merger", hints)
    assert findings(projector, "--base", base_model(tmp_path / "base.gguf", "<|vision_start|>", n_taken)) == expected


def test_base_is_refused_where_it_would_do_nothing(ggufkit, least, tmp_path):
    projector, model = least.write(tmp_path / "mmproj.gguf"), base_model(tmp_path / "model.gguf")
    other = base_model(tmp_path / "other.gguf")
    assert (
        "--base needs a model, and this is a projector" in ggufkit("check", model, "--base", projector, status=2).stderr
    )
    assert "and this is a model" in ggufkit("check", model, "--base", other, status=2).stderr
    assert "absent.gguf" in ggufkit("check", projector, "--base", tmp_path / "absent.gguf", status=2).stderr


def test_a_projector_in_shards_is_only_for_moving(ggufkit, least, tmp_path):
    whole = least.write(tmp_path / "whole.gguf")
    assert "are merged" in ggufkit("split", whole, tmp_path / "part.gguf", "--max-tensors", 10, "--no-check").stderr
    first = min(tmp_path.glob("part-*"))
    assert "reads only one file" in ggufkit("check", first, status=1).stdout
    ggufkit("merge", first, tmp_path / "merged.gguf")
    ggufkit("check", tmp_path / "merged.gguf")
