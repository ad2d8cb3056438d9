"""The model rules against llama.cpp: `check` finds an error exactly where llama.cpp fails to load or run a model."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest

from support.container import F16, F32, Array, Gguf, Kind, Tensor
from support.families import VARIANTS, make_family

SAMPLE = 2  # mutations of each variant in a default run
# The mutations that build 9222 takes otherwise than current llama.cpp, which the rules follow.
NEWER = re.compile(
    r"set .*rope.dimension_count 0|"
    r"wrap .*expert_(used_count|feed_forward_length)|add .*(_scale|up_exps.scale|attn_.\.bias|output\.bias)"
)
OTHER_KINDS = {Kind.U32: Kind.I32, Kind.I32: Kind.U32, Kind.F32: Kind.F64, Kind.BOOL: Kind.U8}


def findings_in(ggufkit, path):
    return ggufkit.json("check", path, status=None)["findings"]


def ones(name, shape, type_id):
    return Tensor.of(name, np.full(shape[::-1], 0.01), type_id)


@pytest.fixture(scope="module")
def spare_shapes():
    """Every tensor that some variant has in its first two layers or outside them, and some that none has."""
    shapes = {"blk.1.ffn_up.scale": (1,), "blk.1.attn_q.input_scale": (1,), "blk.1.ffn_up_exps.scale": (6,)}
    shapes |= {"blk.1.attn_k.k_scale": (1,), "blk.1.ffn_gate_up_exps.scale": (6,)}
    shapes |= {"blk.30.attn_norm.weight": (128,), "stray.weight": (4,)}
    for family in VARIANTS.values():
        for tensor in make_family(replace(family, layers=2)).tensors:
            shapes.setdefault(tensor.name, tensor.shape)
    return shapes


def mutations(model, spare_shapes):
    """Each as its description, and a function that makes the model."""

    def with_tensor(name, shape, type_id=F32):
        others = [tensor for tensor in model.tensors if tensor.name != name]
        return lambda: Gguf(model.keys, [*others, ones(name, shape, type_id)] if shape else others)

    def with_key(name, *value):
        changed = Gguf([key for key in model.keys if key.name != name], model.tensors)
        return lambda: changed.set(name, *value) if value else changed

    shapes = {tensor.name: tensor.shape for tensor in model.tensors}
    for name, shape in shapes.items():
        if not name.startswith("blk.") or name.startswith(("blk.1.", "blk.0.ffn")):
            yield f"drop {name}", with_tensor(name, None)
            # A classifier is read only under rank pooling, which these runs do not ask for.
            if (len(shape) == 1 or name.endswith(".bias")) and not name.startswith("cls"):
                yield f"halve {name}", with_tensor(name, shape, F16)
            for axis in range(len(shape)):
                yield f"widen {name} {axis}", with_tensor(name, (*shape[:axis], shape[axis] + 32, *shape[axis + 1 :]))
    for name, shape in spare_shapes.items():
        if name not in shapes and not name.startswith("blk.0."):
            yield f"add {name}", with_tensor(name, shape)
    for key in model.keys:
        yield f"drop {key.name}", with_key(key.name)
        if key.kind in OTHER_KINDS:
            yield f"retype {key.name}", with_key(key.name, OTHER_KINDS[key.kind], key.value)
            yield f"wrap {key.name}", with_key(key.name, Kind.ARRAY, Array(key.kind, [key.value] * 2))
        else:
            yield f"retype {key.name}", with_key(key.name, Kind.U32, 1)
        if key.name.endswith("_epsilon"):
            yield f"spoil {key.name}", with_key(key.name, Kind.F32, float("nan"))
        if key.name == "general.architecture":
            yield "capitalise the architecture", with_key(key.name, Kind.STRING, key.value.upper())
        if key.kind == Kind.U32 and not key.name.startswith("general.") and not key.name.endswith("_id"):
            for value in {0, key.value + 1, key.value * 2, key.value // 2} - {key.value}:
                yield f"set {key.name} {value}", with_key(key.name, Kind.U32, value)


def disagreements(ggufkit, peer, path, family, chosen):
    fatal = set() if peer.is_current else {"sliding-pattern"}  # which is only a warning
    for what, make in chosen:
        make().write(path)
        errors = [f["rule"] for f in findings_in(ggufkit, path) if f["severity"] == "error" or f["rule"] in fatal]
        if peer.runs(path, family.embeds) == bool(errors):
            yield f"{what}: {'a false ' + errors[0] if errors else 'missed'}"


@pytest.mark.parametrize("name", VARIANTS)
def test_sound_model_and_a_sample_of_mutations(ggufkit, peer, spare_shapes, tmp_path, name):
    family, path = VARIANTS[name], tmp_path / "model.gguf"
    model = make_family(family)
    assert findings_in(ggufkit, model.write(path)) == []
    assert peer.runs(path, family.embeds)
    comparable = [pair for pair in mutations(model, spare_shapes) if peer.is_current or not NEWER.match(pair[0])]
    chosen = random.Random(name).sample(comparable, SAMPLE)
    assert list(disagreements(ggufkit, peer, path, family, chosen)) == []


@pytest.mark.parametrize(
    ("what", "rule"),
    [
        ("halve blk.1.attn_norm.weight", "tensor-type"),
        ("spoil llama.attention.layer_norm_rms_epsilon", "bad-hyperparameter"),
        ("capitalise the architecture", "bad-hyperparameter"),
    ],
)
def test_slips_of_a_converter(ggufkit, peer, spare_shapes, tmp_path, what, rule):
    path = dict(mutations(make_family(VARIANTS["llama"]), spare_shapes))[what]().write(tmp_path / "model.gguf")
    assert [finding["rule"] for finding in findings_in(ggufkit, path)] == [rule]
    assert not peer.runs(path, False)
    ggufkit("quantize", path, tmp_path / "out.gguf", "Q8_0", status=2)


@pytest.mark.full
@pytest.mark.parametrize("name", VARIANTS)
def test_every_mutation(ggufkit, current, spare_shapes, tmp_path, name):
    family = VARIANTS[name]
    chosen = mutations(make_family(family), spare_shapes)
    assert list(disagreements(ggufkit, current, tmp_path / "model.gguf", family, chosen)) == []
