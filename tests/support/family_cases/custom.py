"""Classes with their own code. Where transformers lacks one but has another that computes the same, that stands in."""

import dataclasses

import numpy as np

from . import Case, Config, Tensors, decoder, own_code


def join_heads(tensors: Tensors, name: str, n_groups: int) -> None:
    for stem in [each.removesuffix("q_proj.weight") for each in tensors if each.endswith("q_proj.weight")]:
        parts = [tensors.pop(f"{stem}{part}_proj.weight").reshape(n_groups, -1, 64) for part in "qkv"]
        tensors[f"{stem}{name}.weight"] = np.concatenate(parts, axis=1).reshape(-1, 64)


def group_heads(config: Config, tensors: Tensors) -> None:
    join_heads(tensors, "wqkv", config["num_key_value_heads"])


def append_heads(config: Config, tensors: Tensors) -> None:
    join_heads(tensors, "query_key_value", 1)


INTERNLM2 = {
    "embed_tokens": "tok_embeddings", "lm_head": "output", "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm", "o_proj": "wo", "mlp": "feed_forward", "gate_proj": "w1", "up_proj": "w3",
    "down_proj": "w2", "self_attn": "attention",
}  # fmt: skip
BAILING = {
    "embed_tokens": "word_embeddings", "self_attn": "attention", "o_proj": "dense", "q_norm": "query_layernorm",
    "k_norm": "key_layernorm", "e_score_correction_bias": "expert_bias",
}  # fmt: skip
GRANITE = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 1.4 / 2**0.5,
    "logits_scaling": 4.0,
    "attention_multiplier": 0.25,
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32, "norm_topk_prob": True}
LAYER = "model.layers.{0,1}."
ATTENTION = {
    "model.norm.weight": [64],
    "lm_head.weight": [320, 64],
    LAYER + "{input,post_attention}_layernorm.weight": [64],
}
ORION = ATTENTION | {
    "model.embed_tokens.weight": [320, 64],
    "model.norm.bias": [64],
    LAYER + "{input,post_attention}_layernorm.bias": [64],
    LAYER + "self_attn.{q,o}_proj.weight": [64, 64],
    LAYER + "self_attn.{k,v}_proj.weight": [32, 64],
    LAYER + "mlp.{gate,up}_proj.weight": [96, 64],
    LAYER + "mlp.down_proj.weight": [64, 96],
}
LING = ATTENTION | {
    "model.word_embeddings.weight": [320, 64],
    LAYER + "attention.query_key_value.weight": [128, 64],
    LAYER + "attention.dense.weight": [64, 64],
    LAYER + "mlp.gate.weight": [4, 64],
    LAYER + "mlp.experts.{0,1,2,3}.{gate,up}_proj.weight": [32, 64],
    LAYER + "mlp.experts.{0,1,2,3}.down_proj.weight": [64, 32],
    LAYER + "mlp.shared_experts.{gate,up}_proj.weight": [64, 64],
    LAYER + "mlp.shared_experts.down_proj.weight": [64, 64],
}
ABSENT = "transformers lacks the class."

CASES = {
    "internlm2": dataclasses.replace(
        own_code("InternLM2ForCausalLM", "internlm2", decoder("llama"), bias=False), renames=INTERNLM2, edit=group_heads
    ),
    "minicpm3": Case(
        decoder(
            "minicpm3", num_key_value_heads=4, q_lora_rank=32, kv_lora_rank=32, qk_nope_head_dim=16, qk_rope_head_dim=8
        )
    ),
    "minicpm": own_code(
        "MiniCPMForCausalLM",
        "minicpm",
        decoder("granite", **GRANITE, tie_word_embeddings=True),
        **dict.fromkeys(GRANITE),
        scale_emb=3,
        scale_depth=1.4,
        dim_model_base=16,
    ),
    "nanbeige": own_code("NanbeigeForCausalLM", "nanbeige", decoder("llama")),
    "pangu": own_code(
        "PanguEmbeddedForCausalLM",
        "PanguEmbedded",
        decoder("llama", attention_bias=True),
        bias=True,
        auto_map={"AutoModelForCausalLM": "modeling_openpangu_dense.PanguEmbeddedForCausalLM"},
    ),
    "orion": Case(
        decoder("orion", architectures=["OrionForCausalLM"], rms_norm_eps=1e-5), shapes=ORION, no_transformers=ABSENT
    ),
    "bailing_moe": Case(
        decoder(
            "bailing_moe",
            architectures=["BailingMoeForCausalLM"],
            **EXPERTS,
            num_experts=4,
            num_shared_experts=2,
            first_k_dense_replace=0,
            rms_norm_eps=1e-6,
            norm_head=False,
        ),
        shapes=LING,
        differs={"expert_gating_func": "llama.cpp never reads it for this architecture"},
        no_transformers=ABSENT,
    ),
    "bailing_moe_v2": dataclasses.replace(
        own_code(
            "BailingMoeV2ForCausalLM",
            "bailing_moe",
            decoder(
                "glm4_moe",
                **EXPERTS,
                n_routed_experts=8,
                n_group=4,
                topk_group=2,
                use_qk_norm=True,
                routed_scaling_factor=2.5,
            ),
            auto_map={"AutoModelForCausalLM": "modeling_bailing_moe_v2.BailingMoeV2ForCausalLM"},
            n_routed_experts=None,
            n_shared_experts=None,
            num_experts=8,
            num_shared_experts=1,
            score_function="sigmoid",
            moe_shared_expert_intermediate_size=32,
            num_nextn_predict_layers=None,
            num_mtp_layers=None,
        ),
        renames=BAILING,
        edit=append_heads,
    ),
}
