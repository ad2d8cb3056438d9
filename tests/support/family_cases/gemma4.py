"""Gemma 3n and Gemma 4."""

from typing import Any

from . import Case, Config, Tensors, decoder, seeded
from .deepseek import ALONE, nest

SLIDING, FULL = "sliding_attention", "full_attention"
LAYERS = {"num_hidden_layers": 4, "layer_types": [SLIDING, FULL] * 2, "sliding_window": 16}
HEADS = {"head_dim": 16, "global_head_dim": 32, "final_logit_softcapping": 30.0, "vocab_size": 304}
SMALL = decoder("gemma4_text", **LAYERS, **HEADS, hidden_size_per_layer_input=8, vocab_size_per_layer_input=304)
LARGE = decoder("gemma4_text", **LAYERS, **HEADS, attention_k_eq_v=True, num_global_key_value_heads=1)
EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}
UNIFIED = LARGE | {"model_type": "gemma4_unified_text"}
NO_LAYER_INPUTS = {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}
DRAFTS = "It runs only beside the model that it drafts for, so its logits were not compared."
GEMMA3N = decoder("gemma3n_text", num_hidden_layers=25, num_kv_shared_layers=5, head_dim=16, sliding_window=16)
GEMMA3N |= {"hidden_size": 32, "intermediate_size": 32, "vocab_size_per_layer_input": 304}


def temper(model: Any) -> None:
    """llama.cpp takes GELU from a table of F16 values, and these models' unscaled attention would magnify the error."""
    for name, weights in model.named_parameters():
        weights *= 0.25 if "q_norm" in name else 1
    for name, value in model.named_buffers():
        if name.endswith("layer_scalar"):
            value.uniform_(0.7, 1.2)


def temper_3n(model: Any) -> None:
    """llama.cpp divides the activations' variance by N - 1, which matters only in so narrow a model."""
    for name, weights in model.named_parameters():
        weights *= 0.25 if "q_norm" in name or "post_" in name or "coefs" in name else 1
    for layer in model.model.layers[:10]:
        layer.mlp.std_multiplier *= (32 / 31) ** 0.5


def as_published_3n(config: Config, tensors: Tensors) -> None:
    """The published weights have keys and values for the layers that never use them."""
    last = {
        name: array.shape for name, array in tensors.items() if ".19.self_attn.k" in name or ".19.self_attn.v" in name
    }
    tensors |= seeded({name.replace(".19.", ".{20,21,22,23,24}."): shape for name, shape in last.items()})
    nest(config, tensors, "gemma3n", "Gemma3nForConditionalGeneration")


CASES = {
    "gemma3n_text": Case(
        GEMMA3N, adjust=temper_3n, differs={"blk.2?.attn_[kv]*": "Without them, llama.cpp refuses the model."}
    ),
    "gemma3n": Case(GEMMA3N, adjust=temper_3n, edit=as_published_3n, warns=ALONE),
    "gemma4_text": Case(SMALL | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}, adjust=temper),
    "gemma4_uncapped": Case(
        LARGE | {"hidden_size_per_layer_input": 0, "final_logit_softcapping": None},
        members={"per_layer_config": None, "global_head_dim": 32, "num_global_key_value_heads": 1},
        adjust=temper,
        differs={"final_logit_softcapping": "Without it, llama.cpp caps the logits at 30."},
    ),
    "gemma4": Case(
        {
            "model_type": "gemma4",
            "text_config": LARGE
            | EXPERTS
            | {"hidden_size_per_layer_input": 0, "use_bidirectional_attention": "vision"},
        },
        model_class="Gemma4ForConditionalGeneration",
        adjust=temper,
    ),
    "gemma4_unified_text": Case(
        UNIFIED, adjust=temper, model_class="Gemma4UnifiedForCausalLM", no_converter="The converter lacks this class."
    ),
    "gemma4_unified": Case(
        {"model_type": "gemma4_unified", "text_config": UNIFIED},
        adjust=temper,
        model_class="Gemma4UnifiedForConditionalGeneration",
    ),
    "gemma4_assistant": Case(
        {"model_type": "gemma4_assistant", "text_config": LARGE | NO_LAYER_INPUTS, "backbone_hidden_size": 96}
        | {"use_ordered_embeddings": True, "num_centroids": 16, "centroid_intermediate_top_k": 2},
        model_class="Gemma4AssistantForCausalLM",
        no_transformers=DRAFTS,
        runs_alone=False,
    ),
    "gemma4_unified_assistant": Case(
        {
            "model_type": "gemma4_unified_assistant",
            "text_config": UNIFIED | NO_LAYER_INPUTS,
            "backbone_hidden_size": 96,
        },
        model_class="Gemma4UnifiedAssistantForCausalLM",
        no_transformers=DRAFTS,
        runs_alone=False,
    ),
}
