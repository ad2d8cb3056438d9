"""`layout FILE`: extents, views, cuts, and their rules."""

import math
import re
import resource
from itertools import pairwise

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFReader

from support.container import Gguf, Hole, Kind, Tensor, write_shards
from support.families import Family, make_family
from support.models import Llama, make_model


def hollow(name, type_name, *shape):
    kind = GGMLQuantizationType[type_name]
    weights, n_bytes = GGML_QUANT_SIZES[kind]
    return Tensor(name, kind, shape, Hole(math.prod(shape) // weights * n_bytes))


def retyped(model, pattern, type_name):
    model.tensors = [hollow(t.name, type_name, *t.shape) if re.search(pattern, t.name) else t for t in model.tensors]
    return model


def by_name(document):
    return {tensor["name"]: tensor for tensor in document["tensors"]}


def found(document):
    return [(finding["rule"], finding["tensor"]) for finding in document["findings"]]


@pytest.fixture
def layout(ggufkit, tmp_path):
    return lambda model, *args, **options: ggufkit.json("layout", model.write(tmp_path / "m.gguf"), *args, **options)


def odd_sizes():
    return Gguf(
        tensors=[
            hollow("vector", "F32", 3),
            hollow("matrix", "F16", 5, 7),
            hollow("blocks", "Q4_K", 768, 3, 3),
            hollow("four", "Q8_0", 32, 1, 5, 3),
        ]
    )


# ---- Extents ----


@pytest.mark.parametrize("alignment", [32, 4096])
def test_extents_and_strides_agree_with_gguf_py(layout, tmp_path, alignment):
    got = layout(odd_sizes().set("general.alignment", Kind.U32, alignment))
    reader = GGUFReader(tmp_path / "m.gguf")
    assert (got["contiguous"], got["findings"], got["views"]) == (True, [], [])
    assert (got["files"][0]["data_offset"], got["files"][0]["alignment"]) == (reader.data_offset, alignment)
    starts = [*(tensor.data_offset for tensor in reader.tensors), (tmp_path / "m.gguf").stat().st_size]
    for ours, theirs, (start, end) in zip(got["tensors"], reader.tensors, pairwise(starts), strict=True):
        assert (ours["name"], ours["shape"]) == (theirs.name, theirs.shape.tolist())
        assert (ours["offset"], ours["bytes"], ours["padding"]) == (start, theirs.n_bytes, end - start - theirs.n_bytes)
        assert ours["strides"] == [GGML_QUANT_SIZES[theirs.tensor_type][1], *theirs.data.strides[-2::-1]]
        assert ours["padding"] > 0


@pytest.mark.parametrize(("shift", "rule"), [(32, "gap"), (-32, "overlap")])
def test_a_gap_or_an_overlap_fails_and_the_tensors_are_still_listed(ggufkit, tmp_path, shift, rule):
    model = odd_sizes()
    sound = ggufkit.json("layout", model.write(tmp_path / "sound.gguf"))["tensors"]
    model.tensor("four").shift = shift
    path = tmp_path / "m.gguf"
    path.write_bytes(model.pack() + bytes(32) if shift > 0 else model.pack()[:shift])
    got = ggufkit.json("layout", path, status=1)
    assert (got["contiguous"], found(got)) == (False, [(rule, "four")])
    assert [b["offset"] - a["offset"] for a, b in zip(sound, got["tensors"], strict=True)] == [0, 0, 0, shift]
    text = ggufkit("layout", path, status=1).stdout
    assert all(words in text for words in ("\nvector ", "\nfour ", "Contiguous  no", f"[{rule}]"))


def test_a_cut_file_is_a_finding_and_an_unreadable_one_an_error(ggufkit, tmp_path):
    path = tmp_path / "m.gguf"
    assert "m.gguf" in ggufkit("layout", path, status=2).stderr
    path.write_bytes(odd_sizes().pack()[:-100])
    assert found(ggufkit.json("layout", path, status=1)) == [("truncated", "four")]
    path.write_bytes(odd_sizes().pack()[:40])
    assert "truncated" in ggufkit("layout", path, status=2).stderr


def test_any_shard_gives_the_whole_model(ggufkit, tmp_path):
    model = make_family(Family("phi3"))
    whole = ggufkit.json("layout", model.write(tmp_path / "m.gguf"))
    shards = write_shards(model.split(3), tmp_path / "m")
    got = ggufkit.json("layout", shards[1])
    assert (got["contiguous"], got["views"], found(got)) == (True, whole["views"], found(whole))
    offsets = [(i, tensor.data_offset) for i, shard in enumerate(shards) for tensor in GGUFReader(shard).tensors]
    assert [(tensor["file"], tensor["offset"]) for tensor in got["tensors"]] == offsets
    assert "Shard" in ggufkit("layout", shards[2]).stdout


def test_strange_tensors_are_listed_as_text(ggufkit, layout, tmp_path):
    strange = [
        Tensor(b'blk.0.\x1b[2J"\t\xff', 137, (8,), Hole(32)),
        hollow("scalar", "F32"),
        hollow("none", "F32", 0, 2),
    ]
    got = layout(Gguf(tensors=strange))
    assert [(tensor["type"], tensor["strides"]) for tensor in got["tensors"]] == [
        ("unknown(137)", None),
        ("F32", []),
        ("F32", [4, 0]),
    ]
    assert got["tensors"][0]["name"] == 'blk.0.\x1b[2J"\t\ufffd'
    assert r'blk.0.\x1b[2J"\t\xff' in ggufkit("layout", tmp_path / "m.gguf").stdout
    assert layout(Gguf())["tensors"] == []


# ---- Views ----


def test_the_top_k_view_is_strided_only_at_many_tokens(layout):
    got = layout(make_family(Family("qwen3moe", experts=8)), "--tokens", 7)
    views = [view for view in got["views"] if view["name"] == "top-k"]
    assert [view["tensor"] for view in views] == ["blk.0.ffn_gate_inp.weight", "blk.1.ffn_gate_inp.weight"]
    one, many = views[0]["one_token"], views[0]["many_tokens"]
    assert (one["contiguous"], many["contiguous"], many["shape"], many["strides"]) == (True, False, [7, 2], [8, 1])
    assert (many["accepts"]["split-transfer"], many["accepts"]["contiguous-op"]) == (True, False)
    assert found(got) == [("prefill-view", "blk.0.ffn_gate_inp.weight"), ("prefill-view", "blk.0.ffn_down_exps.weight")]
    assert got["findings"][0]["message"] == "contiguous at one token but strided at 7: top-k (in 2 layers)"

    all_used = layout(make_family(Family("qwen3moe", experts=2)))
    assert ("prefill-view", "blk.0.ffn_gate_inp.weight") not in found(all_used)


def test_an_expert_is_a_contiguous_slice_of_whole_blocks(layout, tmp_path):
    got = layout(retyped(make_family(Family("qwen3moe", experts=5)), "_exps", "Q5_1"))
    stored = {tensor.name: tensor for tensor in GGUFReader(tmp_path / "m.gguf").tensors}
    slices = [view for view in got["views"] if view["of"] == "weight"]
    assert len(slices) == 6
    for view in slices:
        at, data = view["many_tokens"], stored[view["tensor"]].data
        assert (view["type"], at["contiguous"], at) == ("Q5_1", True, view["one_token"])
        assert at["offset"] // 32 * 24 == data[-1].ctypes.data - data.ctypes.data


def test_each_view_can_be_tried_again_as_a_shape(ggufkit, layout):
    views = layout(make_family(Family("deepseek2", fused=True)))["views"] + layout(make_family(Family("phi3")))["views"]
    assert len(views) > 20
    for view in views:
        at = dict(view["many_tokens"])
        args = ["--shape", at.pop("base"), "--view", view["view"], "--type", view["type"]]
        assert at.items() <= ggufkit.json("layout", *args, *["--mirrored"] * view["mirrored"]).items()


def test_a_gate_beside_each_query_head(layout):
    model = make_family(Family("qwen3", layers=1))
    model.tensors[model.tensors.index(model.tensor("blk.0.attn_q.weight"))] = hollow(
        "blk.0.attn_q.weight", "F16", 128, 512
    )
    got = [
        (view["name"], *map(view["one_token"].get, ("shape", "strides", "offset"))) for view in layout(model)["views"]
    ]
    assert got == [("q", [1, 4, 64], [512, 128, 1], 0), ("q-gate", [1, 4, 64], [512, 128, 1], 64)]


@pytest.mark.parametrize(
    ("arch", "key", "value", "tensor", "words"),
    [
        ("gpt2", "attention.head_count_kv", 4, "blk.0.attn_qkv.weight", "256 rows, but the heads"),
        ("qwen3moe", "expert_used_count", 7, "blk.0.ffn_gate_inp.weight", "uses 7 of its 6"),
        ("deepseek2", "rope.dimension_count", 4000, "blk.0.attn_q_b.weight", "where q-nope ends"),
        ("deepseek2", "attention.head_count", 0, "blk.0.attn_q_b.weight", "0 equal heads"),
        ("gpt2", "block_count", 4_000_000_000, "", "gpt2.block_count"),
    ],
)
def test_what_cannot_be_worked_out_is_said(layout, arch, key, value, tensor, words):
    got = layout(make_family(Family(arch)).set(f"{arch}.{key}", Kind.U32, value))
    assert words in got["findings"][found(got).index(("layout-unknown", tensor))]["message"]
    assert tensor not in [view["tensor"] for view in got["views"]]


@pytest.mark.parametrize("value", [0, 1, 2**32 - 1])
def test_no_key_can_break_it(layout, value):
    for family in Family("phi3"), Family("deepseek2", legacy=True, fused=True), Family("gpt-oss"):
        model = retyped(make_family(family), "", "F16")
        for key in (key for key in model.keys if key.kind == Kind.U32 and key.name.startswith(family.arch)):
            kept, key.value = key.value, value
            assert len(layout(model, "--devices", 16)["tensors"]) == len(model.tensors)
            key.value = kept


# ---- Cuts ----


def test_cuts_fall_on_heads_and_on_the_blocks_of_the_next_weight(layout):
    model = retyped(make_model(Llama(width=768, ffn=1280, group=2)), "ffn_down|attn_output", "Q4_K")
    got = layout(model)
    splits = {name: tensor["split"] for name, tensor in by_name(got).items() if tensor["split"]}
    assert (got["findings"], len(splits)) == ([], 2 * 7 + 1)
    assert all(split["on_blocks"] and split["on_heads"] and split["sound"] for split in splits.values())
    assert splits["blk.0.attn_k.weight"]["parts"] == [{"length": 384, "unit": 128, "head": 64, "rounds": 1}]
    assert (splits["blk.0.ffn_up.weight"]["axis"], splits["blk.0.ffn_down.weight"]["axis"]) == (1, 0)
    assert [splits[f"blk.{layer}.ffn_up.weight"]["slices"] for layer in (0, 1)] == [[512, 768], [768, 512]]
    for shares in "4,1", "0.8/0.2", "8, 2":
        assert by_name(layout(model, "-ts", shares))["blk.0.ffn_up.weight"]["split"]["slices"] == [1024, 256]
    assert layout(model, "-ts", "0,0,0") == layout(model, "--devices", 3)


def split_findings(document):
    return [(rule, tensor) for rule, tensor in found(document) if rule.startswith("split-")]


def test_an_idle_device_is_reported_if_the_devices_were_given(layout):
    model = make_family(Family("llama", kv_heads=1, ffn=256))
    guessed = layout(model)
    assert (guessed["findings"], by_name(guessed)["blk.0.attn_q.weight"]["split"]["sound"]) == ([], False)
    assert split_findings(layout(model, "--devices", 2)) == [("split-idle", "blk.0.attn_output.weight")]
    assert layout(model, "--devices", 1)["findings"] == []


def test_experts_beside_a_dense_ffn_can_be_cut_inside_a_block(layout):
    model = make_family(Family("llama", layers=1))
    model.tensors.append(hollow("blk.0.ffn_down_exps.weight", "Q4_K", 768, 128, 4))
    got = layout(model)
    assert split_findings(got) == [("split-block", "blk.0.ffn_down_exps.weight")]
    assert not by_name(got)["blk.0.ffn_down_exps.weight"]["split"]["on_blocks"]
    assert split_findings(layout(model, "-ts", "2,1")) == []


def test_values_of_another_length_than_keys_keep_their_heads_whole(layout):
    model = make_family(Family("llama", layers=1, kv_heads=4)).set("llama.attention.value_length", Kind.U32, 96)
    model.tensors = [tensor for tensor in model.tensors if not re.search("attn_v|attn_output", tensor.name)]
    model.tensors += [
        hollow("blk.0.attn_v.weight", "F16", 128, 384),
        hollow("blk.0.attn_output.weight", "F16", 384, 128),
        hollow("blk.0.attn_gate.weight", "F16", 128, 384),  # which llama.cpp cuts as if its heads were the keys'
    ]
    got = layout(model, "-ts", "1,2")
    assert by_name(got)["blk.0.attn_v.weight"]["split"]["slices"] == [96, 288]
    assert ("split-head", "blk.0.attn_gate.weight") in split_findings(got)
    assert [name for name, t in by_name(got).items() if t["split"] and not t["split"]["on_heads"]] == [
        "blk.0.attn_gate.weight"
    ]


@pytest.mark.parametrize(
    ("family", "key", "expected"),
    [
        (Family("llama", fused=True), None, []),
        (Family("phi3", ffn=256), None, []),
        (Family("llama", fused=True), "attention.key_length", [("split-aborts", "blk.0.attn_qkv.weight")]),
        (Family("phi3", ffn=256), "feed_forward_length", [("split-fused", "blk.0.ffn_up.weight")]),
        (Family("deepseek2"), None, [("split-unsupported", "")]),
    ],
)
def test_models_that_a_tensor_split_does_not_suit(layout, family, key, expected):
    model = make_family(family)
    assert split_findings(layout(model.set(f"{family.arch}.{key}", Kind.U32, 32) if key else model)) == expected


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("--tokens 1", "from 2 to"),
        ("--devices 17", "from 1 to 16"),
        ("-ts 1,x", "not '1,x'"),
        ("-ts 1,", "not '1,'"),
        ("-ts " + ",".join("1" * 17), "up to 16"),
        ("-ts 1,-1", "-ts takes"),
        ("-ts nan,1", "-ts takes"),
        ("-ts 1,1 --devices 3", "2 shares, but --devices is 3"),
        ("--mirrored", "does not go with a FILE"),
    ],
)
def test_a_wrong_option_is_named(ggufkit, tmp_path, args, words):
    result = ggufkit("layout", odd_sizes().write(tmp_path / "m.gguf"), *args.split(), status=2)
    assert words in result.stderr
    assert result.stdout == ""


# ---- Large models ----


def test_eighty_layers_fold_into_a_page(ggufkit, tmp_path):
    model = retyped(make_family(Family("llama", layers=80, width=256, ffn=512, experts=4, fused=True)), "", "F16")
    path = retyped(model, r"blk\.(\d|\d[05])\.ffn_down", "Q8_0").write(tmp_path / "m.gguf")
    lines = ggufkit("layout", path).stdout.splitlines()
    assert len(lines) < 60
    downs = [line.split() for line in lines if line.startswith("blk.*.ffn_down_exps.weight")]
    assert [(row[1], *row[-2:]) for row in downs[:2]] == [
        ("Q8_0", "0-10,15,20,...", "(24)"),
        ("F16", "11-14,16-19,21-24,...", "(56)"),
    ]
    assert next(line for line in lines if line.startswith("blk.*.attn_norm.weight")).endswith("  0-79")

    rows = [line.split() for line in ggufkit("layout", path, "--all").stdout.splitlines()]
    offsets = {row[0]: int(row[-1]) for row in rows if row[1:2] in (["F16"], ["Q8_0"])}
    assert offsets == {tensor.name: tensor.data_offset for tensor in GGUFReader(path).tensors}


def test_the_weights_are_never_read(ggufkit, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))

    path = Gguf(tensors=[hollow("huge", "F32", 2**19, 2**19)]).write(tmp_path / "m.gguf")
    assert ggufkit.json("layout", path, preexec_fn=limit)["tensors"][0]["bytes"] == 2**40


@pytest.mark.full
@pytest.mark.parametrize("options", [[], ["--json"], ["--all"]])
def test_time_is_short_and_linear_in_the_tensors(ggufkit, tmp_path, options):
    def seconds(path):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        ggufkit("layout", path, *options)
        return np.subtract(resource.getrusage(resource.RUSAGE_CHILDREN)[:2], before[:2]).sum()

    model = retyped(make_family(Family("qwen3moe", layers=200, vocab=150_000, fused=True)), "", "F16")
    assert len(model.tensors) >= 2000
    small = model.write(tmp_path / "small.gguf")
    model.tensors += [hollow(f"{t.name}.{i}", "F16", 32) for t in list(model.tensors) for i in range(9)]
    large = model.write(tmp_path / "large.gguf")
    first, tenfold = (min(seconds(path) for _ in range(5)) for path in (small, large))
    assert first < 0.05
    assert tenfold < 12 * first
