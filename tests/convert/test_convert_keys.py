"""No key of config.json passes `convert` in silence, unless it is read or known to be harmless."""

import pytest

from support.checkpoints import CONFIGS, make_checkpoint
from support.refusals import Refusal

SAVED = {
    "_name_or_path": "/home/alice/runs/best",
    "attention_bias": False,
    "attention_dropout": 0.0,
    "bos_token_id": 1,
    "initializer_range": 0.02,
    "torch_dtype": "bfloat16",
    "transformers_version": "4.51.3",
    "unsloth_fixed": True,
    "unsloth_version": "2025.3.19",
    "use_cache": True,
}
QWEN = {"max_window_layers": 28, "sliding_window": 16, "use_sliding_window": False, "rope_scaling": None}
ROUTER = {"output_router_logits": False, "router_aux_loss_coef": 0.001}
GEMMA = {"cache_implementation": "hybrid", "hidden_activation": "gelu_pytorch_tanh"}
# What published checkpoints of each family have besides their sizes.
# fmt: off
PUBLISHED = {
    "llama": {"is_llama_config": True, "rope_interleaved": False, "mlp_bias": False, "pretraining_tp": 1,
              "transformers.js_config": {"kv_cache_dtype": {"fp16": "float16"}}},
    "mistral": {"hidden_act": "silu"},
    "mixtral": ROUTER | {"router_jitter_noise": 0.0},
    "qwen2": QWEN | {"use_mrope": False, "layer_types": ["full_attention"] * 2},
    "qwen2_moe": QWEN | ROUTER | {"decoder_sparse_step": 1, "qkv_bias": True},
    "qwen3": QWEN | {"quantization_config": {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic"}},
    "qwen3_moe": QWEN | ROUTER | {"mlp_only_layers": [], "shared_expert_intermediate_size": 0, "use_qk_norm": True},
    "gemma2": GEMMA | {"hidden_act": "gelu_pytorch_tanh", "sliding_window_size": 16},
    "gemma3_text": GEMMA | {"_sliding_window_pattern": 2, "use_bidirectional_attention": False,
                            "attn_logit_softcapping": None, "boi_token_index": 9, "mm_tokens_per_image": 256,
                            "vision_config": {"patch_size": 14},
                            "layer_types": ["sliding_attention", "full_attention"]},
    "phi3": {"auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}, "embd_pdrop": 0.0,
             "full_attn_mod": 1, "interpolate_factor": 1, "lm_head_bias": False},
    "gpt2": {"_num_labels": 1, "id2label": {"0": "LABEL_0"}, "n_ctx": 256, "summary_type": "cls_index",
             "task_specific_params": {"text-generation": {"do_sample": True}}, "add_cross_attention": False,
             "pruned_heads": {}, "repetition_penalty": 1.0, "hidden_size": 64},
}
# fmt: on
GRANITE = {"attention_multiplier": 0.015625, "embedding_multiplier": 12.0, "residual_multiplier": 0.22}
GRANITE |= {"logits_scaling": 6.0}


@pytest.fixture
def refused(ggufkit, tmp_path):
    return Refusal(ggufkit, tmp_path)


@pytest.fixture
def write(tmp_path):
    return lambda kind="llama", **keys: make_checkpoint(kind, **keys).write(tmp_path / "model")


@pytest.mark.parametrize("kind", CONFIGS)
def test_the_usual_keys_pass_in_silence_and_no_path_is_kept(ggufkit, write, tmp_path, kind):
    folder = write(kind, **SAVED, **PUBLISHED[kind])
    for options in [], ["--architecture", kind]:
        assert "warning" not in ggufkit("convert", folder, tmp_path / "out.gguf", "--force", *options).stderr
    written = (tmp_path / "out.gguf").read_bytes()
    assert b"alice" not in written
    assert tmp_path.name.encode() not in written


def test_granite_is_not_converted_as_llama(ggufkit, refused, write, tmp_path):
    folder = write(architectures=["GraniteForCausalLM"], **GRANITE)
    refused(folder, "config.json", *GRANITE, "KEY=null", options=["--architecture=llama"])
    ggufkit(
        "convert", folder, tmp_path / "out.gguf", "--architecture=llama", *(f"--set-config={k}=null" for k in GRANITE)
    )


@pytest.mark.parametrize(
    ("kind", "keys", "path"),
    [
        ("llama", {"logit_scale": 0.5}, "logit_scale"),
        ("llama", {"no_rope_layers": [1, 0]}, "no_rope_layers"),
        ("llama", {"use_qk_norm": True}, "use_qk_norm"),
        ("llama", {"layer_types": ["full_attention", "linear_attention"]}, "layer_types"),
        ("llama", {"per_layer_config": {"1": {"rms_norm_eps": 1}}}, "per_layer_config"),
        ("llama", {"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ("llama", {"text_config": {"clip_qkv": 8}}, "clip_qkv"),
        ("llama", {"is_causal": "no"}, "is_causal"),
        ("mistral", {"rope_parameters": {"llama_4_scaling_beta": 0.1}}, "rope_parameters.llama_4_scaling_beta"),
        ("qwen3", {"final_logit_softcapping": 30}, "final_logit_softcapping"),
        ("gemma2", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3_text", {"is_causal": False}, "is_causal"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
    ],
)
def test_a_key_that_changes_the_computation_is_refused(ggufkit, refused, write, tmp_path, kind, keys, path):
    refused(write(kind, **keys), "config.json", f"'{path}'", "--set-config")
    ggufkit("convert", tmp_path / "model", tmp_path / "out.gguf", f"--set-config={path}=null")


def test_a_multiplier_of_one_changes_nothing(ggufkit, write, tmp_path):
    folder = write(embedding_multiplier=1.0, logits_scaling=1, clip_qkv=None)
    assert "warning" not in ggufkit("convert", folder, tmp_path / "out.gguf", "--architecture=llama").stderr


@pytest.mark.parametrize(
    ("kind", "keys", "path"),
    [
        ("llama", {"novel": False}, "novel"),
        ("llama", {"a.novel": 2}, "a.novel"),
        ("llama", {"n_embd": 32}, "n_embd"),
        ("llama", {"text_config": {"novel": 2}}, "novel"),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2, "novel": 2}}, "rope_scaling.novel"),
        ("llama", {"rope_scaling": {}, "rope_parameters": {"novel": 2}}, "rope_parameters.novel"),
        ("llama", {"quantization_config": {"quant_method": "fp8", "novel": 2}}, "quantization_config.novel"),
        ("gemma3_text", {"rope_parameters": {"full_attention": {}, "novel": {}}}, "rope_parameters.novel"),
        ("gemma3_text", {"rope_parameters": {"sliding_attention": {"x": 2}}}, "rope_parameters.sliding_attention.x"),
        ("gpt2", {"rope_theta": 500}, "rope_theta"),
    ],
)
def test_an_unknown_key_is_a_warning_and_under_architecture_an_error(
    ggufkit, refused, write, tmp_path, kind, keys, path
):
    folder, out = write(kind, **keys), tmp_path / "out.gguf"
    refused(folder, "config.json", f"never reads '{path}'", "KEY=null", options=["--architecture", kind])
    assert f"without '{path}' of config.json" in ggufkit("convert", folder, out).stderr
    said = ggufkit("convert", folder, out, "--force", "--architecture", kind, f"--set-config={path}=null").stderr
    assert "warning" not in said


OWN_CODE = {"auto_map": {"AutoModelForCausalLM": "modeling_novel.NovelForCausalLM"}}


@pytest.mark.parametrize("keys", [OWN_CODE, {"architectures": ["LlamaForCausalLM"], "model_type": "novel"}])
def test_an_unknown_key_is_an_error_where_other_code_may_read_it(refused, write, keys):
    refused(write(novel=2, **keys), "never reads 'novel'")


def test_a_checkpoints_own_code_is_a_warning(ggufkit, write, tmp_path):
    assert "'auto_map' names" in ggufkit("convert", write(**OWN_CODE), tmp_path / "out.gguf").stderr


def test_a_long_list_of_keys_keeps_its_remedy(refused, write):
    folder = write(**{f"novel_{i}" * 20: 2 for i in range(1000)})
    refused(folder, "and more", "KEY=null", options=["--architecture=llama"])


def test_only_a_key_that_is_there_can_be_left_out(refused, write):
    refused(write(novel=2), "never reads 'novle'", options=["--set-config=novle=null"])


def test_lists_and_arguments_that_change_nothing(ggufkit, tmp_path):
    idle = {"no_rope_layers": [1, 1], "config_args": {"trust_remote_code": True}}
    assert ggufkit("convert", make_checkpoint(**idle).write(tmp_path / "a"), tmp_path / "a.gguf").stderr == ""
    folder = make_checkpoint(no_rope_layers=[1, 0]).write(tmp_path / "b")
    assert "no_rope_layers" in ggufkit("convert", folder, tmp_path / "b.gguf", status=2).stderr
