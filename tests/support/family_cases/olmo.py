"""OLMo, and Cohere's models."""

from . import USUAL_PATTERN, YARN, Case, decoder

SLIDING = {"num_hidden_layers": 4, "sliding_window": 16}
ROPES = {"full_attention": YARN, "sliding_attention": {"rope_type": "default", "rope_theta": YARN["rope_theta"]}}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
SHARED = {"num_shared_experts": 2, "prefix_dense_intermediate_size": 128}
OLMO = decoder("olmo", clip_qkv=1.0)
NARROW = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}

CASES = {
    "olmo": Case(OLMO),
    "olmo-capitals": Case(OLMO, members={"architectures": ["OLMoForCausalLM"]}),
    "olmo2": Case(decoder("olmo2")),
    "olmo3": Case(decoder("olmo3", **SLIDING, rope_parameters=ROPES)),
    "olmoe": Case(decoder("olmoe", **EXPERTS, num_key_value_heads=4)),
    "cohere": Case(decoder("cohere")),
    "cohere-plus": Case(decoder("cohere", **NARROW, num_hidden_layers=64, use_qk_norm=True)),
    "cohere2": Case(decoder("cohere2", **SLIDING), members={"rotary_pct": 1.0}, differs=USUAL_PATTERN),
    "cohere2_moe": Case(
        decoder(
            "cohere2_moe",
            **EXPERTS,
            **SLIDING,
            head_dim=32,
            first_k_dense_replace=1,
            **SHARED,
            expert_selection_fn="sigmoid",
            norm_topk_prob=False,
            rms_norm_eps=1e-6,
        )
    ),
    "cohere2_moe-softmax": Case(
        decoder("cohere2_moe", **EXPERTS, **SLIDING, head_dim=32, norm_topk_prob=False, **SHARED),
        differs={"expert_weights_norm": "the converter overlooks that softmax is taken over the chosen experts"},
    ),
}
