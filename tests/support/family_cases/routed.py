"""Models with Qwen3's attention and routed experts."""

from . import USUAL_PATTERN, YARN, Case, decoder

EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "head_dim": 32}
SLIDING = EXPERTS | {"num_hidden_layers": 4, "sliding_window": 16}
LAYERS = {"layer_types": ["full_attention", "sliding_attention", "sliding_attention", "full_attention"]}
SHARED = SLIDING | LAYERS | {"shared_expert_intermediate_size": 64}
LOCAL = {"rope_type": "default", "rope_theta": 50.0}
GROUPS = {"n_group": 4, "topk_group": 2}
LAGUNA = {"full_attention": YARN | {"partial_rotary_factor": 0.5, "beta_fast": 4.0}, "sliding_attention": LOCAL}

CASES = {
    "dots1": Case(
        decoder(
            "dots1",
            **GROUPS,
            num_key_value_heads=4,
            n_routed_experts=8,
            num_experts_per_tok=2,
            n_shared_experts=2,
            moe_intermediate_size=32,
            first_k_dense_replace=1,
            routed_scaling_factor=2.5,
            norm_topk_prob=True,
        ),
        members={"scoring_func": "sigmoid"},
    ),
    "afmoe": Case(
        decoder("afmoe", **SLIDING, mup_enabled=True, route_scale=2.5),
        members={"score_func": "sigmoid", "route_norm": True},
        differs=USUAL_PATTERN,
    ),
    "mellum": Case(
        decoder("mellum", **SLIDING, **LAYERS, rope_parameters={"full_attention": YARN, "sliding_attention": LOCAL})
    ),
    "flint": Case(
        decoder("flint", **SHARED, mlp_only_layers=[0]),
        members={"no_rope_layer_indices": [0, 3], "router_score_function": "sigmoid"},
    ),
    "kolibri1": Case(decoder("kolibri1", **SHARED)),
    "laguna": Case(
        decoder(
            "laguna",
            **SHARED,
            num_attention_heads_per_layer=[4, 6, 6, 4],
            rope_parameters=LAGUNA,
            moe_routed_scaling_factor=2.5,
        ),
        differs=USUAL_PATTERN,
    ),
    "beam": Case(
        decoder(
            "beam",
            **SLIDING,
            **LAYERS,
            **GROUPS,
            mlp_layer_types=["dense"] + ["sparse"] * 3,
            final_logit_softcapping=3.0,
            rope_parameters={"full_attention": None, "sliding_attention": LOCAL},
        ),
        differs={"rope.freq_base": "only the sliding layers have rope, and their base has another key"},
    ),
}
