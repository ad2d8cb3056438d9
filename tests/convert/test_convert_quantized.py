"""Quantized checkpoints keep their values: exactly in the type that holds them, and as floats in any other."""

import copy
import itertools
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy

from support.checkpoints import save, store, widen
from support.container import NUMBER_CODES, Kind
from support.family_cases import record_of, seeded
from support.family_checks import run_prompt, write_recorded
from support.quantized import FORMATS, Format, Integers, integers, make_quantized, saved_as
from support.refusals import Refusal
from support.tokenizer_files import write_json

UP = "model.layers.0.mlp.up_proj."
TYPE_NAMES = {kind.value: kind.name for kind in gguf.GGMLQuantizationType}


def read(path):
    """The keys, and each tensor's type and values by gguf-py's decoders. Its reader is slow, and lacks F8_E4M3."""
    raw, at = path.read_bytes(), 8

    def numbers(codes):
        nonlocal at
        at += struct.calcsize("<" + codes)
        return struct.unpack_from("<" + codes, raw, at - struct.calcsize("<" + codes))

    def value(kind):
        if kind == Kind.ARRAY:
            item, count = numbers("IQ")
            return [value(item) for _ in range(count)]
        return numbers(f"{numbers('Q')[0]}s")[0].decode() if kind == Kind.STRING else numbers(NUMBER_CODES[kind])[0]

    n_tensors, n_keys = numbers("QQ")
    keys = {value(Kind.STRING): value(numbers("I")[0]) for _ in range(n_keys)}
    table = [(value(Kind.STRING), numbers(f"{numbers('I')[0]}Q"), *numbers("IQ")) for _ in range(n_tensors)]
    types, values = {}, {}
    for name, shape, kind, offset in table:
        types[name] = TYPE_NAMES.get(kind, "F8_E4M3")
        weights, size = gguf.GGML_QUANT_SIZES.get(kind, (1, 1))
        stored = np.frombuffer(raw, np.uint8, int(np.prod(shape)) // weights * size, at + -at % 32 + offset)
        found = widen(stored) if types[name] == "F8_E4M3" else gguf.dequantize(stored, gguf.GGMLQuantizationType(kind))
        values[name] = found.reshape(shape[::-1])
    return keys, types, values


def weights_in(path):
    """What llama.cpp multiplies by."""
    values = read(path)[2]
    scales = {name: values.get(name.replace(".weight", ".scale"), np.float32(1)) for name in values}
    scales |= {name: np.float32(1) for name in values if "gate_inp" in name}  # Gemma 4's is for the router's input
    return {
        name: (found.T * scales[name]).T if name.endswith(".weight") else found
        for name, found in values.items()
        if not name.endswith("scale")
    }


def assert_same(found, wanted):
    assert sorted(found) == sorted(wanted)
    for name, values in found.items():
        np.testing.assert_array_equal(values, wanted[name], name)


@pytest.fixture
def convert(ggufkit, tmp_path):
    def run(checkpoint, *options):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        run.said = ggufkit("convert", checkpoint.write(folder / "model"), folder / "out.gguf", *options).stderr
        return folder / "out.gguf"

    return run


@pytest.fixture
def refused(ggufkit, tmp_path):
    return Refusal(ggufkit, tmp_path)


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_keeps_its_values(convert, name):
    """Mixtral interleaves the rows of Q and K, and stacks its experts."""
    form = FORMATS[name]
    checkpoint, plain = make_quantized(form, "mixtral", num_local_experts=3)
    wanted = weights_in(convert(plain, "F32"))
    decoded = convert(checkpoint, "F32")
    assert_same(read(decoded)[2], wanted)
    assert "warning" not in convert.said

    kept = convert(checkpoint)
    types = read(kept)[1]
    assert {types[f"blk.0.{it}.weight"] for it in ["attn_q", "attn_v", "ffn_down_exps"]} == {form.exact or "BF16"}
    if form.exact:
        assert_same(weights_in(kept), wanted)


@pytest.mark.full
@pytest.mark.parametrize("name", ["awq", "gptq-3", "packed-5-zeros", "nvfp4-modelopt", "fp8-powers"])
def test_tiles_may_cut_a_quantized_matrix_anywhere(convert, name):
    sizes = {"hidden_size": 8512, "head_dim": 32, "num_attention_heads": 2, "intermediate_size": 64, "vocab_size": 300}
    checkpoint, plain = make_quantized(FORMATS[name], tie_word_embeddings=True, **sizes)
    assert_same(weights_in(convert(checkpoint, "--threads", 3)), weights_in(convert(plain, "F32")))


def test_stacked_experts_are_sliced_as_blocks(convert):
    checkpoint, plain = make_quantized(FORMATS["mxfp4-deepseek"], "qwen3_moe", num_experts=3)
    for part in "weight", "scale":
        gate, up, down = (
            np.stack([checkpoint.tensors.pop(f"model.layers.0.mlp.experts.{i}.{it}_proj.{part}") for i in range(3)])
            for it in ("gate", "up", "down")
        )
        suffix = "_scale" * (part == "scale")
        checkpoint.tensors[f"model.layers.0.mlp.experts.gate_up_proj{suffix}"] = saved_as(
            np.hstack([gate, up]), "uint8"
        )
        checkpoint.tensors[f"model.layers.0.mlp.experts.down_proj{suffix}"] = saved_as(down, "uint8")
    kept = convert(checkpoint)
    assert read(kept)[1]["blk.0.ffn_up_exps.weight"] == "MXFP4"
    assert_same(weights_in(kept), weights_in(convert(plain, "F32")))


def test_a_trained_factor_for_each_expert_joins_that_of_nvfp4(ggufkit, tmp_path):
    record, random = copy.deepcopy(record_of("gemma4")), np.random.default_rng(0)
    record["config"]["text_config"]["moe_intermediate_size"] = 64
    tensors = seeded(record["shapes"])
    for name in [name for name in tensors if name.endswith("experts.down_proj")]:
        n_experts, width, _ = tensors.pop(name).shape
        del tensors[name.replace("down", "gate_up")]
        for expert, part in itertools.product(range(n_experts), ["gate", "up", "down"]):
            stem = name.replace("down_proj", f"{expert}.{part}_proj.")
            stored, _ = FORMATS["nvfp4-modelopt"].write(random, 64, width)
            tensors |= {stem + suffix: array for suffix, array in stored.items()}
    folder = write_recorded("gemma4", record, tmp_path / "model")
    save(folder / "model.safetensors", tensors)
    for kind in "COPY", "F32":
        ggufkit("convert", folder, tmp_path / f"{kind}.gguf", kind)
    name = "blk.0.ffn_down_exps.weight"
    assert read(tmp_path / "COPY.gguf")[1][name] == "NVFP4"
    np.testing.assert_allclose(*(weights_in(tmp_path / f"{kind}.gguf")[name] for kind in ["COPY", "F32"]), rtol=3e-7)


def test_a_type_decodes_the_matrices_unless_it_holds_them(convert):
    checkpoint, plain = make_quantized(FORMATS["nvfp4-modelopt"])
    assert_same(read(convert(checkpoint, "Q8_0"))[2], read(convert(plain, "Q8_0"))[2])
    convert(checkpoint, "Q8_0")
    assert "rounded again; without a type they become NVFP4" in convert.said
    name = "blk.0.ffn_up.weight"
    np.testing.assert_array_equal(weights_in(convert(checkpoint, "nvfp4"))[name], plain.tensors[UP + "weight"])
    assert "rounded again" not in convert.said


@pytest.mark.parametrize(("name", "file_type"), [("awq", 8), ("mxfp4-compressed", 38), ("fp8-tensor", 42)])
def test_the_file_type_names_the_repacked_type(convert, name, file_type):
    assert read(convert(make_quantized(FORMATS[name])[0]))[0]["general.file_type"] == file_type


def test_nvfp4_that_was_not_made_for_narrow_activations_says_so(ggufkit, convert):
    assert "general.tensor_extra.name" not in read(convert(make_quantized(FORMATS["nvfp4-compressed"])[0]))[0]
    keys = read(convert(make_quantized(FORMATS["nvfp4-weights-only"])[0]))[0]
    assert (len(keys["general.tensor_extra.name"]), keys["general.tensor_extra.prec_a4"]) == (7, [False] * 7)

    out = convert(make_quantized(Format(FORMATS["nvfp4-modelopt"].write, None, "NVFP4"))[0])
    layers = {"model.layers.0.mlp.up_proj": {"quant_algo": "W4A16_NVFP4"}}
    write_json(out.parent / "model/hf_quant_config.json", {"quantization": {"quantized_layers": layers}})
    ggufkit("convert", out.parent / "model", out, "--force")
    assert read(out)[0]["general.tensor_extra.name"] == ["blk.0.ffn_up.weight"]


def test_a_matrix_that_its_type_cannot_hold_is_decoded(convert):
    checkpoint, plain = make_quantized(FORMATS["packed-4"])
    checkpoint.tensors[UP + "weight_scale"][5, 1] = store(np.array([1.2345e-7]), "BF16")[0]
    types = read(convert(checkpoint))[1]
    assert (types["blk.0.ffn_up.weight"], types["blk.0.ffn_gate.weight"]) == ("BF16", "Q4_0")

    for lie in {"sym": True}, {"desc_act": False}:
        form = integers(None, None, "gptq", is_symmetric="sym" not in lie, is_reordered="desc_act" in lie)
        checkpoint, plain = make_quantized(form)
        checkpoint.config["quantization_config"] |= lie
        assert_same(weights_in(convert(checkpoint, "COPY")), weights_in(convert(plain, "F32")))

    checkpoint, plain = make_quantized(FORMATS["gptq-4"], "gemma2", query_pre_attn_scalar=8)  # which scales Q
    assert_same(weights_in(convert(checkpoint, "COPY")), weights_in(convert(plain, "F32")))


def test_compressed_tensors_may_mix_its_widths(convert):
    narrow, wide = Integers("pack-quantized"), Integers("pack-quantized", 8, 64, False)
    settings = narrow.settings()
    settings["config_groups"]["group_1"] = wide.settings()["config_groups"]["group_0"]
    form = Format(lambda random, rows, columns: (narrow if rows > 64 else wide)(random, rows, columns), settings, None)
    checkpoint, plain = make_quantized(form)
    assert_same(weights_in(convert(checkpoint, "COPY")), weights_in(convert(plain, "F32")))


@pytest.mark.parametrize(
    ("name", "part", "value", "words"),
    [
        ("awq", "qzeros", None, "zero points"),
        ("gptq-4", "scales", None, "scales are missing"),
        ("gptq-4", "qzeros", np.zeros((2, 1), np.int32), "qzeros' does not have the type and the shape"),
        ("gptq-reordered", "g_idx", None, "'g_idx' is missing"),
        ("gptq-reordered", "g_idx", np.full(64, 2, np.int32), "group without scales"),
        ("packed-4-zeros", "weight_zero_point", None, "zero points are missing"),
        ("packed-4", "weight_scale", np.ones((128, 4), np.float16), "128 by 2 scales"),
        ("nvfp4-modelopt", "weight_scale_2", None, "second scale"),
        ("nvfp4-modelopt", "weight_scale", np.full((128, 4), 0x7F, np.uint8), "NaN"),
        ("mxfp4-compressed", "weight_scale", saved_as(np.full((128, 2), 255), "uint8"), "NaN"),
        ("mxfp4-compressed", "weight", np.ones((128, 64), np.float32), "same matrix"),
    ],
)
def test_a_matrix_that_lacks_a_part_is_refused(refused, tmp_path, name, part, value, words):
    checkpoint = make_quantized(FORMATS[name])[0]
    checkpoint.tensors[UP + part] = value
    checkpoint.tensors = {name: array for name, array in checkpoint.tensors.items() if array is not None}
    refused(checkpoint.write(tmp_path / "model"), UP, words)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("awq", {"version": "gemv"}, 'version\' is "gemv"'),
        ("gptq-4", {"checkpoint_format": "marlin"}, "marlin"),
        ("gptq-4", {"rotation": "hadamard"}, "rotation"),
        ("packed-4", {"format": "marlin-24"}, "marlin-24"),
        ("packed-4", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparsity_config"),
        ("packed-4", {"transform_config": {"config_groups": {"u": {"apply": [{"location": "input"}]}}}}, "transform"),
        ("packed-4", {"quant_method": "hqq"}, "by hqq"),
    ],
)
def test_a_layout_that_cannot_be_read_is_refused(refused, tmp_path, name, change, words):
    checkpoint = make_quantized(FORMATS[name])[0]
    checkpoint.config["quantization_config"] = checkpoint.config["quantization_config"] | change
    refused(checkpoint.write(tmp_path / "model"), words, "original model")


# ---- Judged by other programs ----

JUDGED = [name for name, form in FORMATS.items() if form.judge]


@pytest.fixture(scope="module")
def judged(torch_python, current, tmp_path_factory):
    root, jobs = tmp_path_factory.mktemp("judged"), []
    for name in JUDGED:
        checkpoint = make_quantized(FORMATS[name], architectures=["LlamaForCausalLM"], rms_norm_eps=1e-6)[0]
        kind = "auto" if FORMATS[name].exact == "F8_E4M3" else "f32"
        jobs.append(
            {"folder": str(checkpoint.write(root / name / "model")), "judge": FORMATS[name].judge, "type": kind}
        )
    write_json(root / "jobs.json", jobs)
    env = {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(Path(__file__).parents[1])}
    torch_python("-m", "support.quantized_peers", root / "jobs.json", current.source, env=env, timeout=1800)
    return root


@pytest.mark.full
@pytest.mark.parametrize("name", JUDGED)
def test_other_programs_read_the_same_values(ggufkit, convert, judged, name):
    form, folder = FORMATS[name], judged / name
    ggufkit("convert", folder / "model", folder / "ours.gguf", "COPY")
    if form.judge == "converter":
        theirs = folder / "converter.gguf"
        assert sorted(read(folder / "ours.gguf")[1]) == sorted(read(theirs)[1])
    else:
        plain = make_quantized(form)[1]
        decoded = safetensors.numpy.load_file(folder / "decoded.safetensors")
        assert len(decoded) == 7
        plain.tensors |= decoded
        theirs = convert(plain, "F32")
    assert_same(weights_in(folder / "ours.gguf"), weights_in(theirs))


@pytest.mark.full
@pytest.mark.parametrize("kind", ["llama", "qwen2_moe"])
@pytest.mark.parametrize("name", ["fp8-tensor", "nvfp4-weights-only", "mxfp4-compressed", "awq", "gptq-4", "bytes"])
def test_llama_cpp_computes_with_the_repacked_matrices(convert, current, kind, name):
    """It rounds the activations for such a matrix, to 8 bits. Every expert is used, so that this changes no choice."""
    experts = {"num_experts": 2, "moe_intermediate_size": 64} if kind == "qwen2_moe" else {}
    checkpoint, plain = make_quantized(FORMATS[name], kind, **experts)
    found, wanted = (run_prompt(current, it)[1] for it in (convert(checkpoint), convert(plain, "F32")))
    assert np.abs(found - wanted).max() < 0.03 * np.ptp(wanted)
