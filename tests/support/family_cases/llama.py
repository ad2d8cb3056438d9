"""Llama, and the families that differ little from it."""

from . import Case, decoder

CASES = {
    "llama": Case(decoder("llama")),
    "mistral": Case(decoder("mistral", head_dim=32, sliding_window=None)),
    "mixtral": Case(decoder("mixtral", num_local_experts=4, num_experts_per_tok=2)),
}
