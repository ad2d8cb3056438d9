"""llama.cpp aborts on an input of its graph that no layer reads, so most hybrids need a layer of each kind."""

import re
from dataclasses import replace

import pytest

from support.container import Array, Gguf, Kind
from upstream.headers import architecture_of, with_key

pytestmark = pytest.mark.full
LAYER = re.compile(r"(?<=^blk\.)\d+")


def with_layers(model, suffix, item):
    arch = architecture_of(model)
    return with_key(model, f"{arch}.{suffix}", Kind.ARRAY, Array(Kind.U32, [item] * model.get(f"{arch}.block_count")))


def with_one_kind(judges, model, is_recurrent):
    """Some architectures list their recurrent layers, and others give those no KV heads. None if it does not load."""
    arch = architecture_of(model)
    for suffix in ["attention.head_count_kv"] + ["attention.head_count"] * (not is_recurrent):
        heads = model.get(f"{arch}.{suffix}")
        if isinstance(heads, Array) and 0 in heads.items:
            model = with_layers(model, suffix, 0 if is_recurrent else max(heads.items))
    model = with_layers(model, "attention.recurrent_layers", int(is_recurrent))
    layers = range(model.get(f"{arch}.block_count"))
    copies = [replace(tensor, name=LAYER.sub(str(i), tensor.name)) for tensor in model.tensors for i in layers]
    tensors = {tensor.name: tensor for tensor in [*copies, *model.tensors]}
    return judges.mended(Gguf(model.keys, list(tensors.values())))


@pytest.mark.parametrize("is_recurrent", [False, True])
def test_hybrids_with_one_kind_of_layer(judges, tiny_models, is_recurrent):
    changed = {
        name: with_one_kind(judges, model, is_recurrent)
        for name, model in tiny_models.items()
        if "minimax-01" in name or any(re.search(r"\.(ssm_|shortconv)", tensor.name) for tensor in model.tensors)
    }
    loading = {name: model for name, model in changed.items() if model}
    assert sum(bool(judges.refusal(model)) for model in loading.values()) > 15
    assert {name: said for name, model in loading.items() if (said := judges.disagreement(model))} == {}


@pytest.mark.parametrize(
    ("arch", "suffix"), [("dots1", "attention.head_count_kv"), ("granite_swa", "attention.rope_pattern")]
)
def test_other_keys_that_load_and_then_abort(judges, tiny_models, arch, suffix):
    model = next(model for model in tiny_models.values() if architecture_of(model) == arch)
    changed = with_layers(model, suffix, int(arch == "dots1"))
    assert not judges.refusal(model)
    assert judges.refusal(changed)
    assert f"{arch}.{suffix}" in [finding["key"] for finding in judges.findings(changed)]
