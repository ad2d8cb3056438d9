"""What llama.cpp would compute differently is refused, and other spellings of a configuration give the same model."""

import pytest

from support.family_cases import record_of
from support.family_checks import digest_of, read_gguf, write_recorded
from support.refusals import Refusal

SLIDING, FULL = "sliding_attention", "full_attention"
ROPES = {FULL: {"rope_theta": 500.0}, SLIDING: {"rope_theta": 50.0}}


@pytest.fixture
def write(tmp_path):
    """A case's checkpoint with other members, of which `...` removes one, and without the tensors that hold `drop`."""

    def run(name, members, drop="?"):
        record = record_of(name)
        config = {key: value for key, value in (record["config"] | members).items() if value is not ...}
        shapes = {key: shape for key, shape in record["shapes"].items() if drop not in key}
        return write_recorded(name, {"config": config, "shapes": shapes}, tmp_path / "model")

    return run


@pytest.mark.parametrize(
    ("name", "members", "word"),
    [
        ("smollm3", {"no_rope_layers": [1, 0, 1, 1, 1]}, "every fourth layer"),
        ("smollm3", {"no_rope_layers": ..., "no_rope_layer_interval": 2}, "'no_rope_layer_interval'"),
        ("granite", {"logits_scaling": 0}, "'logits_scaling'"),
        ("granite_swa", {"layer_rope_theta": [0, 10000, 500]}, "0 or 'rope_theta'"),
        ("granite_swa", {"layer_types": [FULL] * 3}, "needs a sliding layer"),
        ("granite_swa", {"layer_types": [FULL, SLIDING]}, "one item for each layer"),
        ("granite_swa", {"layer_types": [FULL, SLIDING, "linear_attention"]}, "linear_attention"),
        ("granite_swa", {"layer_rope_theta": [0, 0, 0]}, "a layer with rope"),
        ("dots1", {"num_key_value_heads": 1}, "one for each head"),
        ("olmo3", {"rope_parameters": ROPES}, "one base"),
        ("olmo3", {"is_causal": False}, "only limits earlier tokens"),
        ("olmoe", {"clip_qkv": 8}, "'clip_qkv'"),
        ("cohere", {"tie_word_embeddings": False}, "'tie_word_embeddings'"),
        ("cohere2_moe", {"expert_selection_fn": "top"}, 'one of "softmax" "sigmoid"'),
        ("cohere2_moe", {"norm_topk_prob": 2}, "true or false"),
        ("cohere2_moe", {"num_shared_experts": 2**30}, "too large"),
        ("cohere2_moe", {"num_shared_experts": -1}, "'num_shared_experts'"),
        ("exaone4", {"sliding_window": 16}, "64 layers"),
        ("exaone_moe", {"mlp_layer_types": ["dense", "sparse", "dense", "sparse"]}, "'mlp_layer_types'"),
        ("hunyuan_v1_moe", {"moe_topk": [2, 1]}, "'moe_topk'"),
        ("hunyuan_v1_dense", {"use_cla": True}, "'use_cla'"),
        ("hunyuan_v1_dense", {"rope_parameters": {"rope_type": "dynamic", "alpha": 1e38}}, "'alpha'"),
        ("ernie4_5", {"use_bias": True}, "'use_bias'"),
        ("ernie4_5_moe", {"moe_layer_interval": 2}, "'moe_layer_interval'"),
        ("afmoe", {"mup_enabled": ...}, "'mup_enabled'"),
        ("afmoe", {"layer_types": [SLIDING, FULL] * 2}, "every fourth layer"),
        ("flint", {"mlp_only_layers": [1]}, "come first"),
        ("beam", {"rope_parameters": ROPES}, "null"),
        ("laguna", {"num_attention_heads_per_layer": [4, 6]}, "one item for each layer"),
        ("laguna", {"moe_router_logit_softcapping": 30}, "'moe_router_logit_softcapping'"),
        ("falcon", {"alibi": True}, "'alibi'"),
        ("falcon", {"parallel_attn": False}, "'parallel_attn'"),
        ("mpt", {"attn_config": {"softmax_scale": 1.0}}, "'attn_config.softmax_scale'"),
        ("mpt", {"attn_config": 1}, "must be an object"),
        ("minicpm3", {"scale_emb": 8}, "'scale_emb'"),
        ("internlm2", {"novel": 1}, "never reads 'novel'"),
    ],
)
def test_a_configuration_that_llama_cpp_cannot_follow_is_refused(ggufkit, write, tmp_path, name, members, word):
    Refusal(ggufkit, tmp_path)(write(name, members), "config.json", word)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [("apertus", "act_fn.alpha_p"), ("stablelm", "post_attention_layernorm")],
)
def test_a_tensor_that_llama_cpp_would_not_miss_is_needed(ggufkit, write, tmp_path, name, tensor):
    Refusal(ggufkit, tmp_path)(write(name, {}, drop=tensor), tensor, "missing")


@pytest.mark.parametrize(
    ("name", "members"),
    [
        ("smollm3", {"no_rope_layers": ..., "layer_types": ..., "rope_parameters": ..., "tie_word_embeddings": ...}),
        ("granite_swa", {"layer_types": ...}),
        (
            "cohere2",
            {"layer_types": ..., "sliding_window_pattern": 4, "order_of_interleaved_layers": "local_attn_first"},
        ),
        ("exaone_moe", {"mlp_layer_types": ..., "sliding_window_pattern": "LLLG"}),
        ("hunyuan_v1_moe", {"moe_topk": 2, "head_dim": ..., "attention_head_dim": 128, "routed_scaling_factor": 1.0}),
        ("bloom", {"hidden_size": ..., "n_embed": 96, "n_head": ..., "num_attention_heads": 6}),
        ("dbrx", {"rope_parameters": ...}),
    ],
)
def test_another_spelling_gives_the_same_model(ggufkit, write, tmp_path, name, members):
    assert "warning" not in ggufkit("convert", write(name, members), tmp_path / "out.gguf").stderr
    assert digest_of(tmp_path / "out.gguf") == record_of(name)["digest"]


def test_rope_scaling_replaces_the_whole_of_a_default(ggufkit, write, tmp_path):
    members = {
        "rope_parameters": ...,
        "rope_scaling": {"type": "yarn", "factor": 2, "original_max_position_embeddings": 128},
    }
    ggufkit("convert", write("ministral3", members), tmp_path / "out.gguf")
    assert read_gguf(tmp_path / "out.gguf")[0]["mistral3.attention.temperature_scale"] == ("F32", 0)
