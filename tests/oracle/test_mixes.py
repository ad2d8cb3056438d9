"""Each tensor gets the type, and the place in the file, that llama-quantize gives it."""

import math
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import gguf
import numpy as np
import pytest

from support.container import F16, F32, Array, Gguf, Hole, Key, Kind, Tensor
from support.models import Llama, make_imatrix, make_model, random_tensors
from support.outputs import ALL_MIXES, LARGE_ENDS, MIXES, NEED_IMATRIX, refuses, types_in

DENSE = Llama(layers=20, ffn=256)  # deep enough for a first sixteenth, and no multiple of eight
GROUPED = replace(DENSE, group=4)
LINE = re.compile(r"^\[ *\d+/ *\d+\] (\S+) +- \[.*\], type = +(\w+), size = .*?(?:\((\w+)\))?$", re.MULTILINE)


def blank(name, *shape, type_id=F16):
    return Tensor(name, type_id, shape, Hole(math.prod(shape) * (4 if type_id == F32 else 2)))


def outline(llama, architecture="llama", each_layer=(), without=(), **counts):
    """A model whose weights are holes: a dry run reads none, and checks no tensor against the architecture."""
    model = make_model(replace(llama, layers=1))
    model.set("llama.block_count", Kind.U32, llama.layers).set("general.architecture", Kind.STRING, architecture)
    model.set("llama.attention.layer_norm_epsilon", Kind.F32, 1e-5)
    for name, count in counts.items():
        model.set(f"llama.{name}", Kind.U32, count)
    model.keys = [Key(key.name.replace("llama.", f"{architecture}."), key.kind, key.value) for key in model.keys]
    model.tensors = [
        blank(name, *shape, type_id=F32 if len(shape) == 1 else F16)
        for name, shape in llama.shapes()
        if name.split(".")[-2] not in without
    ]
    model.tensors += [blank(f"blk.{i}.{name}", *shape) for i in range(llama.layers) for name, *shape in each_layer]
    return model


def fused(architecture, llama=DENSE):
    return outline(llama, architecture, [("attn_qkv.weight", 256, 768)], without=("attn_q", "attn_k", "attn_v"))


def shared_experts(architecture="qwen2moe", **counts):
    shared = [(f"ffn_{part}_shexp.weight", 256, 256) for part in ("up", "gate", "down")]
    extras = [*shared, ("ffn_gate_inp_shexp.weight", 256, 1), ("ffn_down_exps.bias", 256, 6)]
    return outline(replace(GROUPED, experts=6), architecture, extras, **counts)


def multi_token_prediction():
    model = shared_experts("glm4moe", nextn_predict_layers=1, expert_shared_count=1, expert_feed_forward_length=256)
    for name, *shape in ("eh_proj", 512, 256), ("embed_tokens", 256, 320), ("shared_head_head", 256, 320):
        model.tensors.append(blank(f"blk.{GROUPED.layers - 1}.nextn.{name}.weight", *shape))
    return model


def heads_by_layer(first_kv_heads):
    model = outline(DENSE, "deci")
    kv_heads = [first_kv_heads] + [2] * (DENSE.layers - 1)
    model.set("deci.attention.head_count", Kind.ARRAY, Array(Kind.I32, [4] * DENSE.layers))
    model.set("deci.attention.head_count_kv", Kind.ARRAY, Array(Kind.I32, kv_heads))
    model.tensors = [t for t in model.tensors if not re.match(r"blk\.[3-8]\.attn", t.name)]
    return model


def exclusions():
    """One tensor for each reason to keep a type, and near misses."""
    parts = ["attn_q_norm", "altup_router", "laurel_l", "ssm_conv1d", "ssm_conv1d_q", "shortconv.conv", "attn_rel_b"]
    parts += ["shortconv.in_proj", "attn_kv_b"]
    parts += [f"time_mix_{part}" for part in ("key", "first", "g1", "g2", "decay_w1", "decay_w2", "lerp_fused")]
    parts += [f"time_mix_{letter}{digit}" for letter in "wva" for digit in "012"]
    names = [f"{part}.weight" for part in parts] + ["ffn_up.bias"]
    model = outline(Llama(), each_layer=[(name, 256, 4) for name in names])
    others = ["position_embd", "token_types", "per_layer_model_proj", "per_layer_token_embd", "v.position_embd", "cls"]
    model.tensors += [blank(f"{name}.weight", 256, 4) for name in others]
    model.tensors += [blank("column.weight", 256, 1, 1), blank("stack_exps.weight", 256, 1, 2)]
    return model


def projector():
    model = Gguf().set("general.architecture", Kind.STRING, "clip").set("clip.vision.block_count", Kind.U32, 9)
    parts = ["attn_q", "attn_k", "attn_v", "ffn_up", "ffn_down"]
    model.tensors = [blank(f"v.blk.{i}.{part}.weight", 256, 8) for i in range(9) for part in parts]
    model.tensors += [blank("mm.0.weight", 256, 8), blank("v.position_embd.weight", 256, 8)]
    model.tensors += [blank("v.patch_embd.weight", 16, 16, 3, 8)]
    return model


MODELS = {
    "dense": lambda: outline(DENSE),
    "grouped-query": lambda: outline(GROUPED),
    "tied": lambda: outline(replace(DENSE, tied=True, group=2)),
    "4-experts": lambda: outline(replace(DENSE, experts=4)),
    "2-experts": lambda: outline(replace(DENSE, experts=2)),
    "8-experts": lambda: outline(replace(GROUPED, experts=8)),
    "shared-experts": shared_experts,
    "multi-token-prediction": multi_token_prediction,
    "falcon": lambda: fused("falcon", replace(GROUPED, layers=34)),
    "fused-qkv": lambda: fused("gpt2", replace(DENSE, tied=True)),
    "llama-65b": lambda: outline(replace(DENSE, layers=80)),
    "llama-70b": lambda: outline(replace(GROUPED, layers=80)),
    "qwen2-80-layers": lambda: outline(replace(DENSE, layers=80), "qwen2"),
    "heads-by-layer": lambda: heads_by_layer(1),
    "no-heads-in-first-layer": lambda: heads_by_layer(0),
    "odd-rows": lambda: outline(replace(DENSE, width=576, ffn=1536, group=3)),
    "odd-rows-tied": lambda: outline(replace(DENSE, width=320, ffn=288, tied=True)),
    "exclusions": exclusions,
}


def ours(ggufkit, model, mix, *options):
    report = ggufkit.json("quantize", model, model.with_name("out.gguf"), mix, "--dry-run", "--no-check", *options)
    return [(tensor["name"], tensor["type"]) for tensor in report["tensors"]]


def ours_at_once(ggufkit, model, mixes, *options):
    args = [model, model.with_name("{type}.gguf"), ",".join(mixes), "--dry-run", "--no-check", *options]
    return [
        [(t["name"], t["type"]) for t in output["tensors"]] for output in ggufkit.json("quantize", *args)["outputs"]
    ]


def with_full_imatrix(source, folder):
    """The options for an importance matrix that covers every matrix, in the layers or not."""
    imatrix = make_imatrix(Gguf())
    for tensor in source.tensors:
        if len(tensor.shape) > 1:
            count = math.prod(tensor.shape[2:3])
            imatrix.tensors.append(Tensor.of(f"{tensor.name}.in_sum2", np.ones((count, tensor.shape[0]))))
            imatrix.tensors.append(Tensor.of(f"{tensor.name}.counts", np.ones((count, 1))))
    return ["--imatrix", imatrix.write(folder / "imatrix.gguf")]


def theirs(peer, model, mix, *options):
    log = peer("llama-quantize", "--dry-run", *options, model, mix).stderr
    types = [(name, (new or old).upper()) for name, old, new in LINE.findall(log)]
    assert types, log
    return types


@pytest.mark.parametrize("kind", MODELS)
def test_every_mix(ggufkit, drop_in, peer, tmp_path, kind):
    source = MODELS[kind]()
    model = source.write(tmp_path / "model.gguf")
    imatrix = with_full_imatrix(source, tmp_path)
    # llama-quantize has no fallback for Q1_0, and looks at the importance matrix in only a few mixes.
    mixes = [mix for mix in [*MIXES, "COPY"] if mix != "Q1_0" or "odd-rows" not in kind]
    mixes += ["Q2_0"] * peer.is_current
    unweighted = ["IQ3_XXS", "IQ4_XS", "IQ4_NL", "Q4_0", "Q5_0"]
    with ThreadPoolExecutor(4) as pool:  # it spends most of a dry run starting up
        expected = pool.map(lambda mix: theirs(peer, model, mix, *imatrix), mixes)
        expected_unweighted = pool.map(lambda mix: theirs(peer, model, mix), unweighted)
        for mix, found, wanted in zip(mixes, ours_at_once(ggufkit, model, mixes, *imatrix), expected, strict=True):
            assert found == wanted, mix
        for mix, wanted in zip(unweighted, expected_unweighted, strict=True):
            table = drop_in("--dry-run", "--no-check", model, mix).stdout.split("\n\n")[0]
            assert [tuple(line.split()[0:3:2]) for line in table.splitlines()[1:]] == wanted, mix


def test_mixes_that_need_an_imatrix_fail_while_planning(ggufkit, peer, tmp_path):
    model = outline(Llama()).write(tmp_path / "model.gguf")
    for mix in MIXES:
        assert ("will require an imatrix" in peer("llama-quantize", "--dry-run", model, mix).stderr) == (
            mix in NEED_IMATRIX
        )
        if mix in NEED_IMATRIX:
            refuses(ggufkit, tmp_path, [model, tmp_path / "out.gguf", mix, "--dry-run", "--no-check"], mix, "--imatrix")
        else:
            assert ours(ggufkit, model, mix)


@pytest.mark.parametrize(
    ("mix", "embedding", "fallback"), [("Q2_0", "Q4_K", "Q4_0"), ("NVFP4", "NVFP4", "IQ4_NL"), ("Q1_0", "Q1_0", "Q4_0")]
)
def test_mixes_and_fallbacks_that_the_peer_lacks(ggufkit, tmp_path, mix, embedding, fallback):
    types = dict(ours(ggufkit, outline(Llama(ffn=288)).write(tmp_path / "model.gguf"), mix))
    names = ["output", "token_embd", "blk.0.attn_v", "blk.0.ffn_down"]
    assert [types[f"{name}.weight"] for name in names] == ["Q6_K", embedding, mix, fallback]


@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize(
    "options",
    [
        "--pure",
        "--leave-output-tensor --output-tensor-type q8_0",
        "--prune-layers 0,7,19",
        "--override-kv llama.expert_count=int:8",
        "--output-tensor-type q8_0",
        "--token-embedding-type q5_1",
        "--output-tensor-type q8_0 --token-embedding-type f16",
        r"--tensor-type blk\.0\.attn_v=q8_0 --tensor-type blk\.1\.ffn_down=q2_k",  # shifts the later layers' types
        r"--tensor-type blk\.1[0-4]\.ffn=q3_k --tensor-type FFN_UP=bf16",
        "--tensor-type output.weight=q5_0",  # attn_output too
        "--tensor-type embd|^output=q4_1 --output-tensor-type q8_0",
    ],
)
def test_overrides(ggufkit, peer, tmp_path, options, tied):
    counts = {"expert_used_count": 2} if "expert_count" in options else {}  # llama-quantize cannot add that key
    model = outline(replace(DENSE, tied=tied), **counts).write(tmp_path / "model.gguf")
    assert ours(ggufkit, model, "Q4_K_M", *options.split()) == theirs(peer, model, "Q4_K_M", *options.split())


def test_rows_that_no_block_divides(ggufkit, peer, tmp_path):
    model = outline(replace(DENSE, ffn=200)).write(tmp_path / "model.gguf")
    for mix in "Q2_K", "Q3_K_L", "Q4_K_M", "Q6_K", "IQ4_XS":  # llama-quantize refuses the mixes with blocks of 32
        assert ours(ggufkit, model, mix) == theirs(peer, model, mix), mix


@pytest.mark.parametrize(
    ("mix", "options", "width", "expected"),
    [
        ("Q4_K_M", ["--pure"], 320, "Q5_0"),
        ("Q8_0", [], 200, "F16"),
        ("Q4_K_M", ["--token-embedding-type", "Q6_K"], 320, "Q8_0"),
        ("Q4_K_M", ["--pure", "--tensor-type", "embd=Q8_0"], 256, "Q8_0"),
        ("Q4_K_M", ["--pure", "--output-tensor-type", "Q8_0"], 256, "Q8_0"),
        ("F16", ["--tensor-type", "token(?=_embd)=Q5_K"], 256, "Q5_K"),
        ("BF16", ["--output-tensor-type", "Q5_K"], 320, "Q5_1"),
    ],
)
def test_requests_that_llama_quantize_ignores_or_aborts_on(ggufkit, tmp_path, mix, options, width, expected):
    model = outline(Llama(width=width, tied=True)).write(tmp_path / "model.gguf")
    assert dict(ours(ggufkit, model, mix, *options))["token_embd.weight"] == expected


def types_of(ggufkit, tmp_path, architecture, names, *request):
    """The types that a request gives to these F16 matrices of a two-layer model."""
    source = outline(Llama(), architecture)
    source.tensors += [blank(f"{name}.weight", 256, 8) for name in names]
    types = dict(ours(ggufkit, source.write(tmp_path / "model.gguf"), *request))
    return {name: types[f"{name}.weight"] for name in names}


INDEXER = "blk.0.indexer.attn_q_b blk.0.indexer.attn_k blk.0.indexer.proj"
INKLING = "blk.0.attn_k_conv blk.0.attn_q_clip output_res_query blk.0.attn_rel_bias blk.0.loop_msg_query"
KEPT = {
    "glm5-next": f"{INDEXER} blk.0.hc_attn_fn blk.0.indexer_compressor_gate blk.0.indexer_compressor_ape blk.0.ssm_f_a "
    "blk.0.ssm_f_b blk.0.ssm_g_a blk.0.ssm_g_b blk.0.ssm_beta blk.0.attn_kv_a_mqa blk.0.attn_k_b blk.0.attn_v_b",
    "inkling2": INKLING,
    "inkling2_loop": INKLING,
    "kimi-k31": INDEXER,
    "limite": "blk.0.attn_gate blk.0.attn_ve_gate blk.0.mudd_up",
    "metis16": "depth_mem_key cont_hidden stream_embd blk.0.attn_pass_lora_up blk.0.ffn_exp_embd blk.0.hc_ffn_mix",
    "vllm-decision2": "decision.key",
    "xing4_0": "blk.0.hc_ffn_fn",
    "zaya1": "blk.0.ffn_router_fc1 blk.0.cca_conv_grp",
}


@pytest.mark.parametrize("architecture", KEPT)
def test_tensors_that_one_architecture_keeps(ggufkit, tmp_path, architecture):
    names = KEPT[architecture].split()
    for request in ["Q4_K_M"], ["Q8_0", "--pure"], ["F32"], ["Q4_0", "--tensor-type", ".=q4_1"]:
        assert types_of(ggufkit, tmp_path, architecture, names, *request) == dict.fromkeys(names, "F16"), request
    assert types_of(ggufkit, tmp_path, "llama", names, "Q8_0") == dict.fromkeys(names, "Q8_0")


def test_tensors_that_every_architecture_keeps(ggufkit, tmp_path):
    kept = ["blk.0.engram_gate", "blk.0.indexer.k_proj", "blk.0.indexer.q_proj", "v.conv2d_spatial", "a.blk.0.conv_dw"]
    kept += ["a.conv1d.0", "a.gen.wav.quant.in", "a.rvq.codebook", "mm.a.code_embd", "blk.0.ple_norm_key"]
    near_misses = ["blk.0.engram_kv", "mm.a.conv1d.0", "blk.0.ple_key", "blk.0.cont_hidden", "blk.0.decision.key"]
    expected = dict.fromkeys(kept, "F16") | dict.fromkeys(near_misses, "Q8_0")
    for architecture in "llama", "metis16", "vllm-decision2", "clip":
        assert types_of(ggufkit, tmp_path, architecture, expected, "Q8_0") == expected


PROMOTED = {
    "glm5-next": ["blk.0.attn_q_a", "blk.0.attn_q_b", "blk.1.nextn.eh_proj"],
    "muse-spark": ["blk.0.ffn_latent_up", "blk.0.ffn_latent_down", "blk.0.attn_gate"],
}


@pytest.mark.parametrize("architecture", PROMOTED)
@pytest.mark.parametrize(
    ("request_", "expected"),
    [("Q2_K", "Q8_0"), ("BF16", "BF16"), ("Q2_K --pure", "Q2_K"), ("Q2_K --tensor-type blk=q4_0", "Q4_0")],
)
def test_tensors_that_get_at_least_q8_0(ggufkit, tmp_path, architecture, request_, expected):
    names = PROMOTED[architecture]
    assert types_of(ggufkit, tmp_path, architecture, names, *request_.split()) == dict.fromkeys(names, expected)
    assert set(types_of(ggufkit, tmp_path, "llama", names, "Q2_K").values()) == {"Q2_K"}


@pytest.mark.parametrize(
    ("architecture", "name", "expected"),
    [("glm5-next", "ssm_f_a", {"F16"}), ("glm5-next", "attn_q_a", {"Q8_0", "F16"}), ("next-week", "gadget", {"F16"})],
)
def test_a_target_keeps_and_promotes_them_too(ggufkit, tmp_path, architecture, name, expected):
    source = make_model(Llama(layers=1))
    source.tensors += random_tensors([(f"blk.0.{name}.weight", (256, 256))], "F16", 1)

    def chosen(architecture):
        model = source.set("general.architecture", Kind.STRING, architecture).write(tmp_path / "model.gguf")
        return dict(ours(ggufkit, model, "--target-bpw=4.5"))[f"blk.0.{name}.weight"]

    assert chosen(architecture) in expected
    assert chosen("llama") not in expected


def test_a_fused_gate_counts_among_the_values(ggufkit, tmp_path):
    source = outline(Llama(layers=8), "qwen35")
    for layer in 0, 1, 2, 4, 5, 6:
        source.tensor(f"blk.{layer}.attn_v.weight").name = f"blk.{layer}.attn_qkv_gate.weight"
    types = ours(ggufkit, source.write(tmp_path / "model.gguf"), "Q4_K_M")
    favoured = [name.removesuffix(".weight") for name, kind in types if "attn" in name and kind == "Q6_K"]
    assert favoured == ["blk.0.attn_qkv_gate", "blk.3.attn_v", "blk.6.attn_qkv_gate", "blk.7.attn_v"]


def test_only_experts_get_mxfp4(ggufkit, tmp_path):
    stacks = {"attn_k_b": "Q8_0", "attn_output_a": "Q8_0", "ffn_up_exps": "MXFP4", "ffn_up_chexps": "MXFP4"}
    source = outline(Llama(), "deepseek2", [(f"{name}.weight", 256, 8, 4) for name in stacks])
    types = dict(ours(ggufkit, source.write(tmp_path / "model.gguf"), "MXFP4_MOE"))
    assert {name: types[f"blk.0.{name}.weight"] for name in stacks} == stacks


@pytest.mark.parametrize(
    ("architecture", "counts", "favoured"),
    [
        ("llama", {}, [0, 3, 6, 7]),
        ("nanbeige", {"num_loops": 2}, [0, 1, 4, 7]),
        ("inkling2_loop", {"loop.start": 2, "loop.end": 6, "loop.count": 3}, [0, 1, 4, 7]),
        ("graniteswitch", {"block_count": 7}, [0, 3, 6, 7]),
    ],
)
def test_layers_that_run_again_count_again(ggufkit, tmp_path, architecture, counts, favoured):
    model = outline(Llama(layers=8), architecture, **counts).write(tmp_path / "model.gguf")
    types = dict(ours(ggufkit, model, "Q4_K_M"))
    assert [layer for layer in range(8) if types[f"blk.{layer}.ffn_down.weight"] == "Q6_K"] == favoured


def test_a_pattern_beats_the_embeddings_type_for_the_per_layer_table(ggufkit, tmp_path):
    source = outline(Llama())
    source.tensors.append(blank("per_layer_token_embd.weight", 256, 8))
    model = source.write(tmp_path / "model.gguf")
    for pattern, expected in ("embd=q5_0", "Q5_0"), ("attn_q=q5_0", "Q8_0"):
        types = dict(ours(ggufkit, model, "Q4_K_M", "--token-embedding-type", "q8_0", "--tensor-type", pattern))
        assert (types["token_embd.weight"], types["per_layer_token_embd.weight"]) == ("Q8_0", expected)


def test_unknown_architecture_keeps_tensors_with_no_known_role(ggufkit, drop_in, tmp_path):
    names = ["blk.0.gadget", "blk.0.hc_ffn_up", "blk.0.new.attn_k", "stream_table"]
    for request in ["Q4_K_M"], ["Q8_0", "--pure"], ["BF16"]:
        assert types_of(ggufkit, tmp_path, "next-week", names, *request) == dict.fromkeys(names, "F16")
    named = types_of(ggufkit, tmp_path, "next-week", names, "Q4_0", "--tensor-type", "gadget=q8_0")
    assert named == dict.fromkeys(names, "F16") | {"blk.0.gadget": "Q8_0"}

    args = [tmp_path / "model.gguf", tmp_path / "out.gguf"]
    (warning,) = ggufkit.json("quantize", *args, "Q8_0", "--dry-run", "--no-check")["warnings"]
    assert all(words in warning for words in ("'next-week' is unknown", "keep their type", "4, starting with"))
    assert warning in drop_in("--dry-run", "--no-check", *args, "Q8_0").stderr
    assert ggufkit.json("quantize", *args, "COPY", "--dry-run", "--no-check")["warnings"] == []


def test_a_model_for_another_runtime_is_quantized(ggufkit, tmp_path):
    source = Gguf().set("general.architecture", Kind.STRING, "flux")
    source.tensors = random_tensors([("double_blocks.0.img_mlp.0.weight", (256, 8))], "F16", 0)
    report = ggufkit.json("quantize", source.write(tmp_path / "model.gguf"), tmp_path / "out.gguf", "Q4_K_M")
    assert ([tensor["type"] for tensor in report["tensors"]], report["warnings"]) == (["Q4_K"], [])


@pytest.mark.parametrize("request_", ["Q4_K_M", "--target-bpw=30"])
def test_an_adapter_keeps_its_file_type(ggufkit, tmp_path, request_):
    source = Gguf().set("general.architecture", Kind.STRING, "llama").set("general.type", Kind.STRING, "adapter")
    source.set("adapter.type", Kind.STRING, "lora").set("adapter.lora.alpha", Kind.F32, 8)
    source.set("general.file_type", Kind.U32, 32)
    pair = [("blk.0.attn_q.weight.lora_a", (256, 32)), ("blk.0.attn_q.weight.lora_b", (32, 256))]
    source.tensors = random_tensors(pair, "BF16", 0)
    out = tmp_path / "out.gguf"
    assert "no weight matrix" in ggufkit("quantize", source.write(tmp_path / "in.gguf"), out, request_).stderr
    assert set(types_in(out).values()) == {"BF16"}
    assert gguf.GGUFReader(out).fields["general.file_type"].contents() == 32


def test_unknown_architecture_goes_by_the_general_rules(ggufkit, tmp_path):
    known = outline(GROUPED).write(tmp_path / "known.gguf")
    unknown = outline(GROUPED, "next-week").write(tmp_path / "unknown.gguf")
    imatrix = with_full_imatrix(outline(GROUPED), tmp_path)
    assert ours_at_once(ggufkit, unknown, ALL_MIXES, *imatrix) == ours_at_once(ggufkit, known, ALL_MIXES, *imatrix)


def test_a_projector_has_no_count_of_layers(ggufkit, tmp_path):
    """So every layer's down projection is favoured. The values are counted, as in a language model."""
    types = dict(ours(ggufkit, projector().write(tmp_path / "mmproj.gguf"), "Q4_K_M"))
    assert [types.pop(name) for name in ("v.position_embd.weight", "v.patch_embd.weight")] == ["F16", "F16"]
    favoured = {f"v.blk.{i}.ffn_down.weight" for i in range(9)} | {f"v.blk.{i}.attn_v.weight" for i in (0, 3, 6, 7, 8)}
    assert types == {name: "Q6_K" if name in favoured else "Q4_K" for name in types}


def test_integer_tables_keep_their_type(ggufkit, tmp_path):
    source = outline(Llama())
    source.tensors.append(Tensor("blk.0.routes.weight", 26, (256, 2), np.arange(512, dtype="<i4")))
    assert dict(ours(ggufkit, source.write(tmp_path / "model.gguf"), "Q4_0"))["blk.0.routes.weight"] == "I32"


def test_names_aliases_and_letter_case(ggufkit, tmp_path):
    model = make_model(Llama()).write(tmp_path / "model.gguf")
    for typed, mix in {"q3_k": "Q3_K_M", "Q4_K": "Q4_K_M", "q5_K": "Q5_K_M", "iq4_xs": "IQ4_XS"}.items():
        assert ggufkit.json("quantize", model, tmp_path / "out.gguf", typed, "--dry-run")["type"] == mix
    listed = ggufkit("quantize", "--help").stdout.split("mix):")[1].split("Example")[0]
    assert sorted(listed.split()) == sorted([*ALL_MIXES, *LARGE_ENDS])
