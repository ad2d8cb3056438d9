"""`layout FILE` against what current llama.cpp does with a model of each architecture: its views and its cuts."""

import math
import re

import numpy as np
import pytest

from support.container import F32, Gguf
from support.families import VARIANTS, Family, make_family
from upstream.headers import Q8_0, architecture_of, write, zeros
from upstream.judges import ONLY_LOADED, refusal_in

pytestmark = pytest.mark.full
TOKENS = 5


def essence(shape, strides, offset):
    """A view without its dimensions of size 1, and with those that lie end to end as one."""
    dims = []
    for size, stride in zip(shape, strides, strict=True):
        if dims and dims[-1][1] == size * stride:
            dims[-1] = (dims[-1][0] * size, stride)
        elif size != 1:
            dims.append((size, stride))
    return tuple(dims), offset


def is_strided(dims):
    return 1 + sum((size - 1) * stride for size, stride in dims) > math.prod(size for size, _ in dims) > 0


def view_faults(ggufkit, judges, path):
    document = ggufkit.json("layout", path, "--tokens", TOKENS)
    noted = {re.sub(r"blk\.\d+\.", "", f["tensor"]) for f in document["findings"] if f["rule"] == "layout-unknown"}
    for member, n_tokens in ("one_token", 1), ("many_tokens", TOKENS):
        graph, answer = set(), judges.ask(f"views:{n_tokens}", path)
        if n_tokens == 1 and refusal_in(answer):  # a model that makes decisions needs a longer prompt
            continue
        for line in answer["view"]:
            weight, *numbers = line.rsplit(maxsplit=9)
            numbers = list(map(int, numbers))
            graph.add((weight, *essence(numbers[:4], numbers[4:8], numbers[8])))
        ours = {
            (view["tensor"], *essence(*map(view[member].get, ("shape", "strides", "offset"))))
            for view in document["views"]
            if view["of"] == "output"
        }
        yield from (f"listed {weight}" for weight, *_ in ours - graph)
        described = {weight for weight, *_ in ours}  # the graph may go on to view a view
        for weight, dims, _ in graph:
            if is_strided(dims) and weight not in described and re.sub(r"blk\.\d+\.", "", weight) not in noted:
                yield f"missed {weight}"


def test_the_views_are_those_of_the_graph(ggufkit, judges, tiny_models, tmp_path):
    paths = [make_family(family).write(tmp_path / f"family-{name}") for name, family in VARIANTS.items()]
    paths += [write(m, tmp_path / name) for name, m in tiny_models.items() if architecture_of(m) not in ONLY_LOADED]
    faults = {
        path.name: sorted({re.sub(r"blk\.\d+\.|\.weight", "", fault) for fault in view_faults(ggufkit, judges, path)})
        for path in paths
    }
    assert {name: found for name, found in faults.items() if found} == {
        # The result is not a layer's, or the weight is a view of one.
        "inkling2-moe": ["missed  (transposed) (cont)", "missed output"],
        "inkling2_loop": ["missed  (transposed) (cont)", "missed output"],
        # These feed its convolution, on which layout has a note.
        "zaya1-moe": ["missed attn_q", "missed attn_v", "missed cca_conv_grp (view)"],
        # llama.cpp loads its experts, and never runs them.
        "refact-moe": ["listed ffn_down_exps", "listed ffn_gate_inp"],
    }


def with_blocks(model):
    """Quantized, since a cut keeps blocks whole."""
    wide = re.compile(r"(ffn_down(_exps|_shexp)?|attn_output(_b)?|ssm_out)\.weight")
    types = [
        Q8_0 if wide.search(t.name) and t.shape[0] % 32 == 0 and t.type_id == F32 else t.type_id for t in model.tensors
    ]
    return Gguf(model.keys, [zeros(t.name, t.shape, type_id) for t, type_id in zip(model.tensors, types, strict=True)])


def cut_faults(ggufkit, judges, model, shares):
    refusal = refusal_in(judges.recall(f"split:{shares}", model))
    theirs = judges.ask(f"cut:{shares}", model)
    document = ggufkit.json("layout", judges.path, "-ts", shares)
    rules = {finding["rule"] for finding in document["findings"]}
    is_refused, is_run = "not implemented for architecture" in refusal, architecture_of(model) not in ONLY_LOADED
    if is_run and bool(refusal) != bool(rules & {"split-unsupported", "split-aborts"}):
        yield f"the verdict: {refusal}"
    elif "split-unsupported" not in rules:
        if is_refused:
            yield refusal
        cuts = {name: list(map(int, numbers)) for name, *numbers in map(str.split, theirs["cut"])}
        ours = {t["name"]: [t["split"]["axis"], *t["split"]["slices"]] for t in document["tensors"] if t["split"]}
        if not refusal_in(theirs) and "split-aborts" not in rules:
            yield from (
                f"{name}: {ours.get(name)}, not {cuts.get(name)}"
                for name in {*cuts, *ours}
                if cuts.get(name) != ours.get(name)
            )


@pytest.mark.parametrize(("shares", "change"), [("1,1", lambda model: model), ("3,1,2", with_blocks)])
def test_the_cuts_are_the_loaders(ggufkit, judges, tiny_models, shares, change):
    faults = {name: sorted(cut_faults(ggufkit, judges, change(model), shares)) for name, model in tiny_models.items()}
    assert {name: found[:3] for name, found in faults.items() if found} == {}


@pytest.mark.parametrize(
    ("family", "devices", "rule"),
    [
        (Family("llama", ffn=256), 2, None),
        (Family("llama", fused=True, ffn=256), 2, None),
        (Family("llama", experts=4, heads=6, kv_heads=3, ffn=384), 3, None),
        (Family("gpt2", kv_heads=4, width=256, ffn=256), 2, None),
        (Family("phi3", ffn=256), 2, None),
        (Family("llama", kv_heads=1), 2, "split-idle"),
        (Family("llama"), 3, "split-idle"),
        (Family("deepseek2"), 2, "split-unsupported"),
    ],
)
def test_a_tensor_split_gives_the_same_logits_unless_it_is_refused(ggufkit, judges, tmp_path, family, devices, rule):
    path = make_family(family).write(tmp_path / "model.gguf")
    findings = ggufkit.json("layout", path, "--devices", devices)["findings"]
    assert next((f["rule"] for f in findings if f["rule"].startswith("split-")), None) == rule

    whole, split = (
        np.array(judges.ask(verb, path)["logit"], float) for verb in ("logits:3", "split:1" + ",1" * (devices - 1))
    )
    works = split.size > 0 and np.linalg.norm(split - whole) < 0.01 * np.linalg.norm(whole)
    assert works == (rule != "split-unsupported")
