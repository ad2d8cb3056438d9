"""Qwen2 and Qwen3."""

from . import Case, decoder

EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}

CASES = {
    "qwen2": Case(decoder("qwen2")),
    "qwen2_moe": Case(decoder("qwen2_moe", **EXPERTS, shared_expert_intermediate_size=128)),
    "qwen3": Case(decoder("qwen3", head_dim=32)),
    "qwen3_moe": Case(decoder("qwen3_moe", **EXPERTS, head_dim=32, norm_topk_prob=True)),
}
