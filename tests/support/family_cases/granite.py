"""Granite, apart from its hybrids."""

from . import Case, decoder

SCALES = {"attention_multiplier": 0.125, "embedding_multiplier": 3.0, "residual_multiplier": 0.5, "logits_scaling": 4.0}
EXPERTS = SCALES | {"num_local_experts": 4, "num_experts_per_tok": 2}
SLIDING = {"num_hidden_layers": 3, "sliding_window": 16}

CASES = {
    "granite": Case(decoder("granite", **SCALES, attention_bias=True, mlp_bias=True)),
    "granitemoe": Case(decoder("granitemoe", **EXPERTS, tie_word_embeddings=True)),
    "granitemoeshared": Case(decoder("granitemoeshared", **EXPERTS, shared_intermediate_size=32)),
    "granite_swa": Case(
        decoder("granite_swa", **SCALES, **SLIDING, layer_rope_theta=[0, 10000.0, 10000.0]),
        differs={"attention.rope_pattern": "the converter overlooks layer_rope_theta"},
    ),
    "granitemoe_swa": Case(decoder("granitemoe_swa", **EXPERTS, **SLIDING, shared_intermediate_size=32)),
}
