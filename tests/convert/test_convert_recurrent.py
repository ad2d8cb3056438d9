"""What `convert` refuses in the families with recurrent layers, and how it treats their optional parts."""

import json

import numpy as np
import pytest

from support.checkpoints import save
from support.embedders import hadamard_manifest
from support.family_cases import record_of, seeded
from support.family_checks import read_gguf, run_prompt, write_recorded
from support.refusals import Refusal
from support.tokenizer_files import write_json


@pytest.fixture
def refused(ggufkit, tmp_path):
    return Refusal(ggufkit, tmp_path)


@pytest.fixture
def folder(tmp_path, name):
    return write_recorded(name, record_of(name), tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "key", "value", "words"),
    [
        ("qwen3_next", "linear_value_head_dim", 32, "equal linear_key_head_dim"),
        ("qwen3_next", "linear_num_value_heads", 5, "multiple"),
        ("qwen3_5_text", "layer_types", ["linear_attention"], "one item for each layer"),
        ("qwen3_5_text", "layer_types", ["sliding_attention"] * 4, "recurrent or have full attention"),
        ("qwen3_5_text", "output_gate_type", "sigmoid", "swish"),
        ("qwen4_exp_text", "output_gate_type", "silu", "sigmoid"),
        ("qwen4_exp_text", "indexer_head_dim", 4, "rope"),
        ("qwen4_exp_text", "ple_layer_ids", [4], "one recurrent layer"),
        ("qwen4_exp_text", "ple_layer_ids", [2], "layer_multipliers"),
        ("mamba", "intermediate_size", 192, "twice"),
        ("mamba2", "time_step_limit", [0.0, 0.1], "does not limit"),
        ("jamba", "attn_layer_offset", 3, "below the period"),
        ("bamba", "attn_layer_indices", [3], "from 0 to 2"),
        ("falcon_h1", "mamba_norm_before_gate", True, "gate first"),
        ("falcon_h1", "ssm_multipliers", [1, 1], "5 numbers"),
        ("nemotron_h", "hybrid_override_pattern", "M-*X", "only Mamba"),
        ("lfm2_moe", "routed_scaling_factor", 2, "as if it were 1"),
        ("lfm3", "layer_types", ["conv"] * 5, "sliding window"),
        ("minimax", "full_attn_alpha_factor", 2, "every residual"),
        ("kimi_linear", "linear_attn_config.num_heads", 2, "equal num_attention_heads"),
        ("ling3", "kda_lower_bound", 1, "below 0"),
    ],
)
def test_what_llama_cpp_cannot_compute_is_refused(refused, folder, key, value, words):
    refused(folder, "config.json", f"'{key}'", words, options=["--set-config", f"{key}={json.dumps(value)}"])


@pytest.mark.parametrize(
    ("name", "setting", "words"),
    [
        ("qwen3_next", "full_attention_interval=5", "no layer with attention"),
        ("qwen3_next", "full_attention_interval=1", "no layer that is recurrent"),
        ("nemotron_h", 'hybrid_override_pattern="*-*-"', "no layer that is recurrent"),
    ],
)
def test_a_hybrid_needs_both_kinds_of_layer(refused, folder, setting, words):
    refused(folder, "config.json", words, options=["--set-config", setting])


@pytest.mark.parametrize("name", ["qwen3_5_text"])
def test_the_matrices_of_a_quantized_checkpoint_are_not_joined(ggufkit, folder, tmp_path):
    for options, wanted in (
        ([], "attn_qkv_gate"),
        (["--set-config", "quantization_config.quant_method=fp8"], "attn_qkv"),
    ):
        ggufkit("convert", folder, tmp_path / "out.gguf", "--force", *options)
        assert f"blk.0.{wanted}.weight" in read_gguf(tmp_path / "out.gguf")[1]


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("qwen3_next", "layers.0.linear_attn.in_proj_qkvz.weight"),
        ("qwen3_next", "mtp.fc.weight"),
        ("qwen3_next", "mtp.norm.weight"),
        ("qwen3_5_text", "layers.0.linear_attn.in_proj_z.weight"),
        ("granite_hybrid", "layers.0.mamba.conv1d.bias"),
        ("mamba2", "layers.0.mixer.dt_bias"),
        ("falcon_h1", "layers.1.mamba.norm.weight"),
        ("nemotron_h_latent", "layers.3.mixer.fc2_latent_proj.weight"),
        ("kimi_k3", "layers.1.self_attn.g_proj.weight"),
    ],
)
def test_a_missing_tensor_is_named_even_if_llama_cpp_would_load_the_model(refused, folder, tensor):
    refused(folder, tensor.rpartition("self_attn.")[2], "is missing", options=["--skip-tensor", tensor])


@pytest.mark.parametrize("name", ["qwen3_5_text"])
def test_joined_tensors_must_add_up(refused, folder, name):
    shapes = record_of(name)["shapes"]
    gates = next(pattern for pattern in shapes if "in_proj_z" in pattern)
    save(folder / "model.safetensors", seeded({**shapes, gates: (95, 64)}))
    refused(folder, "in_proj_qkv", "in_proj_z", "[95, 64]", "[256, 64]")


@pytest.mark.parametrize("name", ["qwen3_next", "nemotron_h_latent"])
def test_prediction_layers_can_be_left_out(ggufkit, folder, tmp_path):
    ggufkit("convert", folder, tmp_path / "out.gguf", "--skip-tensor", r"^mtp\.")
    keys, tensors = read_gguf(tmp_path / "out.gguf")
    assert keys[keys["general.architecture"][1] + ".block_count"][1] == 4
    assert [name for name in [*keys, *tensors] if "nextn" in name or "blk.4." in name] == []


@pytest.mark.full
@pytest.mark.parametrize("name", ["qwen3_5_text"])
def test_a_rotated_delta_net_computes_the_same(ggufkit, current, folder, tmp_path, name):
    sylvester = np.ones((1, 1))
    while len(sylvester) < 32:
        sylvester = np.kron([[1, 1], [1, -1]], sylvester) / np.sqrt(2)
    tensors = seeded(record_of(name)["shapes"])
    save(folder / "model.safetensors", tensors)
    ggufkit("convert", folder, tmp_path / "plain.gguf", "F32")
    rotated = [it for it in tensors if it.endswith(("in_proj_qkv.weight", "in_proj_z.weight", "out_proj.weight"))]
    for it in rotated:
        tensors[it] = (tensors[it].reshape(-1, 32) @ sylvester).reshape(tensors[it].shape).astype(np.float32)
    save(folder / "model.safetensors", tensors)
    write_json(folder / "hadamard_packing.json", hadamard_manifest(rotated, 32, None))
    ggufkit("convert", folder, tmp_path / "rotated.gguf", "F32")
    wanted, found = (run_prompt(current, tmp_path / it)[1] for it in ("plain.gguf", "rotated.gguf"))
    assert np.abs(found - wanted).max() < 1e-4 * np.ptp(wanted)
