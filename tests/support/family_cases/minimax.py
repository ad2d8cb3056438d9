"""MiniMax M2 and M3."""

from typing import Any

from . import Case, Config, Tensors, decoder
from .deepseek import ALONE

EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 32, "rotary_dim": 16}
M2_PUBLISHED = {
    "auto_map": {"AutoModelForCausalLM": "modeling_minimax_m2.MiniMaxM2ForCausalLM"},
    "attn_type_list": [1, 1],
    "scoring_func": "sigmoid",
    "qk_norm_type": "per_layer",
    "use_qk_norm": True,
    "use_routing_bias": True,
    "shared_intermediate_size": 0,
    "use_mtp": True,
    "num_mtp_modules": 3,
    "mtp_transformer_layers": 1,
    "rope_parameters": None,
    "partial_rotary_factor": None,
    "rope_theta": 5000000,
}
SPARSE = {
    "use_sparse_attention": True,
    "sparse_index_dim": 32,
    "sparse_num_index_heads": 2,
    "sparse_topk_blocks": 4,
    "sparse_block_size": 16,
    "sparse_disable_index_value": [0, 1],
    "sparse_score_type": "max",
    "sparse_init_block": 0,
    "sparse_local_block": 1,
    "sparse_attention_freq": [0, 1],
}
M3_PUBLISHED = {"sparse_attention_config": SPARSE, "moe_layer_freq": [0, 1], "n_shared_experts": 1}
M3_PUBLISHED |= {"scoring_func": "sigmoid", "partial_rotary_factor": 0.5, "qk_norm_type": "per_head"}
M3 = decoder("minimax_m3_vl_text", **EXPERTS, **M3_PUBLISHED, dense_intermediate_size=128, shared_intermediate_size=96)
ENCODER = {"hidden_size": 24, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def soften_attention(model: Any) -> None:
    """Flash attention rounds to F16, which would change the choice between experts whose scores are close."""
    for name, weights in model.named_parameters():
        weights -= 0.7 if name.endswith("self_attn.q_norm.weight") else 0


def as_published_m3(config: Config, tensors: Tensors) -> None:
    text = config["text_config"]
    for key in [key for key in text if key.startswith("index_") or key.endswith("layer_types")]:
        del text[key]
    text |= M3_PUBLISHED | {"hidden_act": "swigluoai"}


CASES = {
    "minimax_m2": Case(decoder("minimax_m2", **EXPERTS), members=M2_PUBLISHED),
    "minimax_m3": Case(
        {"model_type": "minimax_m3_vl", "text_config": M3, "vision_config": ENCODER, "projector_hidden_size": 16},
        adjust=soften_attention,
        llama_options=("-fa", "on"),
        model_class="MiniMaxM3SparseForConditionalGeneration",
        edit=as_published_m3,
        warns=ALONE,
    ),
    "minimax_m3_text": Case(
        M3 | {"sparse_attention_config": SPARSE | {"sparse_topk_blocks": 16}},
        model_class="MiniMaxM3VLForCausalLM",
        members={"architectures": ["MiniMaxM3SparseForCausalLM"]},
        no_converter="The converter cannot read the members and the names with which transformers saves this class.",
    ),
}
