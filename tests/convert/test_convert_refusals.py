"""Checkpoints that `convert` must refuse, and the options that get past a refusal."""

import json
import math
import struct

import numpy as np
import pytest

from support.checkpoints import INDEX, make_checkpoint, save, store, widen
from support.refusals import Refusal
from support.tokenizer_files import write_json

FIRST, SECOND = (f"model-0000{i}-of-00002.safetensors" for i in (1, 2))
UP = "model.layers.1.mlp.up_proj.weight"
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
PAGE = b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>\n"


@pytest.fixture
def refused(ggufkit, tmp_path):
    return Refusal(ggufkit, tmp_path)


@pytest.fixture
def folder(tmp_path):
    return make_checkpoint().write(tmp_path / "model", shards=2)


# ---- Files ----


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        (SECOND, lambda data: data[:-100], ["truncated", "model.norm.weight"]),
        (SECOND, lambda data: data[:100], ["truncated"]),
        (SECOND, lambda data: data[:5], ["truncated"]),
        (SECOND, lambda data: b"", ["empty"]),
        (SECOND, lambda data: data + data[-64:], ["64 bytes follow"]),
        (SECOND, lambda data: bytes(len(data)), ["zeros"]),
        (SECOND, lambda data: data[: len(data) // 2].ljust(len(data), b"\0"), ["ends in zeros"]),
        (SECOND, lambda data: LFS, ["Git LFS"]),
        (SECOND, lambda data: PAGE, ["HTML"]),
        (SECOND, lambda data: b"PK\3\4" + bytes(60), ["pickle", "save_pretrained"]),
        (SECOND, lambda data: b"GGUF\3\0\0\0" + bytes(60), ["quantize"]),
        ("config.json", lambda data: LFS, ["Git LFS"]),
        ("config.json", lambda data: PAGE, ["HTML"]),
        ("config.json", lambda data: data[:50], ["truncated"]),
        (INDEX, lambda data: PAGE, ["HTML"]),
        (INDEX, lambda data: b"{}", ["weight_map"]),
    ],
)
def test_a_damaged_file_is_named(refused, folder, name, damage, words):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    refused(folder, name, *words)


def test_zeros_at_the_end_are_seen_through_gemmas_norms(refused, tmp_path):
    path = make_checkpoint("gemma2").write(tmp_path / "model") / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-50000] + bytes(50000))
    refused(path.parent, "ends in zeros", "--no-check")


@pytest.mark.parametrize("name", [SECOND, INDEX, "config.json"])
def test_a_missing_file_is_named(refused, folder, name):
    (folder / name).unlink()
    refused(folder, name, "missing")


def test_a_shard_of_another_checkpoint_is_named(refused, folder, tmp_path):
    wider = make_checkpoint(hidden_size=128).write(tmp_path / "wider", shards=2)
    (wider / SECOND).replace(folder / SECOND)
    refused(folder, SECOND, "128]", "different models")
    gpt2 = make_checkpoint("gpt2").write(tmp_path / "gpt2", shards=2)
    (gpt2 / SECOND).replace(folder / SECOND)
    refused(folder, SECOND, "lacks tensor", "different checkpoints")
    (folder / SECOND).write_bytes((folder / FIRST).read_bytes())
    refused(folder, SECOND, FIRST, "has it too")


@pytest.mark.parametrize("target", ["../outside.safetensors", "a/../../outside.safetensors", "..\\outside", "absolute"])
def test_an_index_may_not_point_outside_its_folder(refused, folder, tmp_path, target):
    outside = (folder / SECOND).rename(tmp_path / "outside.safetensors")
    (folder / "a").mkdir()
    spelt = json.dumps(str(outside) if target == "absolute" else target)
    (folder / INDEX).write_text((folder / INDEX).read_text().replace(f'"{SECOND}"', spelt))
    refused(folder, INDEX, "outside the checkpoint's folder")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shape": [2**62, 2**62]}, "too large"),
        ({"shape": [-1]}, "no list of lengths"),
        ({"shape": [97, 64]}, "bytes for 6208 values"),
        ({"data_offsets": [1, 12289]}, "overlaps"),
        ({"data_offsets": [2**63 - 12289, 2**63 - 1]}, "gap"),
        ({"data_offsets": [8, 0]}, "data_offsets"),
        ({"dtype": "I16"}, "its type is I16"),
    ],
)
def test_a_damaged_table_is_named(refused, folder, change, cause):
    data = (folder / SECOND).read_bytes()
    end = 8 + struct.unpack_from("<Q", data)[0]
    table = json.loads(data[8:end])
    table[UP] |= change
    header = json.dumps(table).encode()
    (folder / SECOND).write_bytes(struct.pack("<Q", len(header)) + header + data[end:])
    refused(folder, SECOND, cause)


def test_what_is_no_checkpoint_gets_advice(refused, folder):
    refused(folder / FIRST, "give the checkpoint's folder")
    refused("owner/name", "hf://owner/name")
    (folder / INDEX).unlink()
    (folder / "pytorch_model.bin").write_bytes(b"PK\3\4")
    refused(folder, "pytorch_model.bin", "pickle", "save_pretrained")
    refused(folder / "pytorch_model.bin", "pickle", "save_pretrained")
    (folder / "config.json").rename(folder / "adapter_config.json")
    refused(folder, "adapter", "merge")


def test_an_adapter_beside_the_weights_is_named(ggufkit, refused, folder, tmp_path):
    write_json(folder / "adapter_config.json", {"peft_type": "LORA"})
    save(folder / "adapter_model.safetensors", {"lora": np.ones(4, np.float32)})
    refused(folder, "adapter_config.json", "merge", "--skip-file adapter_config.json")
    said = ggufkit("convert", folder, tmp_path / "out.gguf", "--skip-file", "adapter_config.json").stderr
    assert "without the weights in adapter_model.safetensors," in said
    (folder / INDEX).unlink()
    refused(folder, "adapter_model.safetensors: tensor 'lora'", out="other.gguf")  # it is taken for an adapter


@pytest.mark.parametrize("name", [SECOND, INDEX, "config.json", "tokenizer.json", "README.md"])
def test_no_file_of_the_checkpoint_is_replaced(refused, folder, tmp_path, name):
    (folder / "README.md").write_text("A model.")
    (tmp_path / "link.gguf").symlink_to(folder / name)
    for out in f"model/{name}", "link.gguf":
        refused(folder, "same file as the input", options=["--force"], out=out)


def test_an_earlier_output_in_the_folder_may_be_replaced(ggufkit, refused, folder):
    ggufkit("convert", folder, folder / "model.bin")
    refused(folder, "exists", "--force", out="model/model.bin")
    ggufkit("convert", folder, folder / "model.bin", "--force")


# ---- The configuration ----


@pytest.mark.parametrize(
    ("kind", "change", "words", "override"),
    [
        ("llama", {"architectures": ["NewForCausalLM"]}, ["NewForCausalLM"], "--architecture=Llama"),
        ("llama", {"model_type": "new"}, ["'new'"], "--architecture=LlamaForCausalLM"),
        ("llama", {"rope_scaling": {"type": "wavy"}}, ["wavy"], "--set-config=rope_scaling.rope_type=default"),
        ("qwen2", {"rope_parameters": {"rope_type": "llama3"}}, ["llama3"], "--set-config=rope_parameters=null"),
        ("llama", {"rope_scaling": {"type": "linear"}}, ["'factor' is missing"], "--set-config=rope_scaling.factor=2"),
        ("llama", {"rope_scaling": {"type": "yarn", "beta_fast": 8}}, ["beta_fast"], "--set-config=rope_scaling={}"),
        ("llama", {"rope_scaling": {"factor": 2}}, ["no 'rope_type'"], "--set-config=rope_scaling.rope_type=linear"),
        ("phi3", {"rope_scaling": {"type": "su", "long_factor": [1]}}, ["8 numbers"], "--set-config=rope_scaling={}"),
        ("llama", {"quantization_config": {"quant_method": "hqq"}}, ["hqq"], "--set-config=quantization_config=null"),
        ("llama", {"hidden_act": "relu"}, ["hidden_act", "relu", "silu"], "--set-config=hidden_act=silu"),
        ("llama", {"rms_norm_eps": math.nan}, ["rms_norm_eps"], "--set-config=rms_norm_eps=1e-5"),
        ("llama", {"rope_theta": math.nan}, ["rope_theta", "NaN"], "--set-config=rope_theta=1e4"),
        ("qwen3_moe", {"norm_topk_prob": None}, ["norm_topk_prob"], "--set-config=norm_topk_prob=true"),
        ("llama", {"rope_theta": math.inf}, ["rope_theta"], "--set-config=rope_theta=1e4"),
        ("llama", {"num_attention_heads": 0}, ["num_attention_heads"], "--set-config=num_attention_heads=4"),
        ("llama", {"hidden_size": "64"}, ["hidden_size"], "--set-config=hidden_size=64"),
        ("llama", {"partial_rotary_factor": 0.5}, ["whole heads"], "--set-config=partial_rotary_factor=1"),
        ("gemma2", {"partial_rotary_factor": 0.5}, ["Gemma turns whole"], "--set-config=partial_rotary_factor=1"),
        ("gpt2", {"scale_attn_weights": False}, ["as if it were true"], "--set-config=scale_attn_weights=true"),
        ("qwen2_moe", {"mlp_only_layers": [0]}, ["as if it were []"], "--set-config=mlp_only_layers=[]"),
        ("qwen3_moe", {"norm_topk_prob": False}, ["norm_topk_prob"], "--set-config=norm_topk_prob=true"),
        ("gemma2", {"attn_logit_softcapping": None}, ["always caps"], "--set-config=attn_logit_softcapping=10000"),
        ("llama", {"architectures": ["NovelLlamaModel"]}, ["give --architecture llama"], "--architecture=llama"),
        ("llama", {"vocab_size": 300}, ["resized", "vocab_size=320"], "--set-config=vocab_size=320"),
        ("gemma2", {"layer_types": ["full_attention", "x"]}, ["layer_types"], "--set-config=layer_types=null"),
    ],
)
def test_what_is_unknown_is_named_with_its_override(ggufkit, refused, tmp_path, kind, change, words, override):
    checkpoint = make_checkpoint(kind)
    checkpoint.config |= change
    folder = checkpoint.write(tmp_path / "model")
    refused(folder, "config.json", override.split("=")[0], *words)
    ggufkit("convert", folder, tmp_path / "out.gguf", override)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"num_hidden_layers": 2**31 - 1}, ["layers", "512"]),
        ({"num_hidden_layers": 3}, ["model.layers.2.input_layernorm.weight", "missing"]),
        ({"num_hidden_layers": 1}, ["model.layers.1.", "only 1 layer ("]),
        ({"num_local_experts": 2**31 - 1}, ["experts", "1024"]),
        ({"num_local_experts": 11}, ["experts.11.", "only 11 experts"]),
        ({"vocab_size": 2**31 - 1}, ["embed_tokens", "[320, 64]", "[2147483647, 64]"]),
        ({"head_dim": 2**30}, ["rope", "1073741824"]),
    ],
)
def test_a_configuration_is_held_to_the_tensors(refused, tmp_path, change, words):
    checkpoint = make_checkpoint("mixtral")
    checkpoint.config |= change
    refused(checkpoint.write(tmp_path / "model"), *words)


@pytest.mark.parametrize(
    ("key", "settings", "method"),
    [
        ("quantization", {"group_size": 64, "bits": 4}, "MLX"),
        ("quantization_config", {"group_size": 64, "bits": 4}, "MLX"),
        ("quantization_config", {"group_size": 64, "bits": 4, "quant_method": "hqq"}, "hqq"),
        ("quantization_config", {"load_in_8bit": True}, "bitsandbytes"),
        ("compression_config", {"quant_method": "compressed-tensors"}, "compressed-tensors"),
    ],
)
def test_a_quantized_checkpoint_is_named_before_its_files_are_sought(refused, tmp_path, key, settings, method):
    folder = make_checkpoint(**{key: settings}).write(tmp_path / "model")
    (folder / "model.safetensors").rename(folder / "gptq_model-4bit.safetensors")
    refused(folder, f"'{key}'", f"quantized already, by {method}", "original model")


@pytest.mark.parametrize(
    ("keys", "nearest"),
    [
        (
            {"architectures": ["Qwen9MoeForCausalLM"], "model_type": "qwen9_moe"},
            "Qwen2MoeForCausalLM, Qwen3MoeForCausalLM",
        ),
        ({"architectures": ["MixtrelModel"], "model_type": "new"}, "MixtralForCausalLM"),
        ({"model_type": "lama"}, "LlamaForCausalLM"),
    ],
)
def test_an_unknown_class_is_refused_with_the_nearest_known_ones(refused, tmp_path, keys, nearest):
    checkpoint = make_checkpoint()
    checkpoint.config |= keys
    refused(checkpoint.write(tmp_path / "model"), f"the nearest known ones are {nearest}", "--architecture")


def test_an_unknown_pre_tokenizer_is_named_with_its_override(ggufkit, refused, folder, tmp_path):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["pre_tokenizer"]["pretokenizers"][0]["pattern"] = {"Regex": "x+y"}
    write_json(folder / "tokenizer.json", tokenizer)
    refused(folder, "x+y", "--pre-tokenizer")
    ggufkit("convert", folder, tmp_path / "out.gguf", "--pre-tokenizer", "qwen2")
    assert ggufkit.json("inspect", tmp_path / "out.gguf")["metadata"]["tokenizer.ggml.pre"] == "qwen2"


@pytest.mark.parametrize(
    "option",
    [
        "--architecture=new",
        "--set-config=word",
        "--set-config=a={",
        "--skip-tensor=nothing",
        "--skip-tensor=(",
        "--skip-file=config.json",
    ],
)
def test_a_bad_option_is_named(refused, folder, option):
    refused(folder, *option.split("=", 1), options=[option])


@pytest.mark.parametrize("key", ["rope_thetta", "rope_scaling.facter", "torch_dtype", "n_positions", "novel.x"])
def test_a_setting_that_is_never_read_is_refused(refused, folder, key):
    refused(folder, f"never reads '{key}'", options=[f"--set-config={key}=5"])


@pytest.mark.parametrize("kind", ["qwen2", "qwen2_moe"])
def test_a_head_size_that_llama_cpp_cannot_have_is_named(refused, tmp_path, kind):
    refused(make_checkpoint(kind, head_dim=32).write(tmp_path / "model"), "cannot have a head_dim of 32")


@pytest.mark.parametrize("out", ["Q8_0", "q4_k", "BF16,Q8_0"])
def test_a_type_is_not_taken_for_the_output(ggufkit, folder, tmp_path, out):
    assert "is a type" in ggufkit("convert", folder, out, cwd=tmp_path, status=2).stderr
    assert not (tmp_path / out).exists()
    ggufkit("convert", folder, f"./{out}", cwd=tmp_path)


# ---- Tensors ----


@pytest.mark.parametrize("name", ["score.weight", "model.layers.0.self_attn.q_norm.weight", "norm.weight"])
def test_an_unknown_tensor_is_named_and_can_be_skipped(ggufkit, refused, tmp_path, name):
    checkpoint = make_checkpoint()
    checkpoint.tensors |= {name: np.ones(16, np.float16), "model.rotary_emb.inv_freq": np.ones(8, np.float32)}
    folder = checkpoint.write(tmp_path / "model")
    refused(folder, f"'{name}'", "--skip-tensor")
    ggufkit("convert", folder, tmp_path / "out.gguf", "--skip-tensor", f"^{name}")


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("qweight", "GPTQ or AWQ"),
        ("biases", "MLX"),
        ("weight.absmax", "bitsandbytes"),
        ("weight_packed", "compressed-tensors"),
        ("lora_A.default.weight", "merge_and_unload"),
        ("base_layer.weight", "merge_and_unload"),
    ],
)
def test_a_tensors_name_shows_the_real_cause(refused, tmp_path, ending, cause):
    checkpoint = make_checkpoint()
    checkpoint.tensors["lm_head.weight"] = np.ones((320, 8), np.int32)  # this fault would be met first
    checkpoint.tensors[UP.replace("weight", ending)] = np.ones(8, np.float16)
    refused(checkpoint.write(tmp_path / "model"), ending, cause)


def test_a_model_may_have_1024_experts(ggufkit, tmp_path):
    sizes = {"num_hidden_layers": 1, "intermediate_size": 2}
    ggufkit(
        "convert", make_checkpoint("mixtral", num_local_experts=1024, **sizes).write(tmp_path), tmp_path / "out.gguf"
    )
    assert ggufkit.json("inspect", tmp_path / "out.gguf")["metadata"]["llama.expert_count"] == 1024


@pytest.mark.parametrize("name", ["lm_head.weight", "model.layers.1.block_sparse_moe.experts.10.w3.weight"])
def test_a_missing_tensor_is_named(refused, tmp_path, name):
    checkpoint = make_checkpoint("mixtral")
    del checkpoint.tensors[name]
    refused(checkpoint.write(tmp_path / "model"), name, "missing")


def test_fp8_needs_scales_of_the_right_shape(refused, tmp_path):
    checkpoint = make_checkpoint(quantization_config={"quant_method": "fp8", "weight_block_size": [32, 32]})
    checkpoint.tensors[UP] = np.ones((96, 64), np.uint8)
    refused(checkpoint.write(tmp_path / "model"), f"{UP}_scale_inv", "missing")
    checkpoint.tensors[f"{UP}_scale_inv"] = np.ones((2, 3), np.float32)
    refused(checkpoint.write(tmp_path / "model"), UP, "3 by 2 scales")
    refused(tmp_path / "model", UP, "1 by 1 scales", options=["--set-config=quantization_config=null"])


@pytest.mark.parametrize(("value", "cause"), [(math.nan, "NaN"), (1e5, "too large for F16")])
def test_a_weight_that_cannot_be_stored_is_named(refused, tmp_path, value, cause):
    checkpoint = make_checkpoint()
    weights = widen(checkpoint.tensors[UP])
    weights[3, 7] = value
    checkpoint.tensors[UP] = store(weights, "BF16")
    refused(checkpoint.write(tmp_path / "model", 2), SECOND, "blk.1.ffn_up.weight", cause, options=["F16"])
