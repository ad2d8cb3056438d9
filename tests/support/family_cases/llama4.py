"""Llama 4."""

from . import Case, decoder
from .deepseek import ALONE

TEXT = decoder("llama4_text", num_hidden_layers=4, head_dim=32, intermediate_size=32, intermediate_size_mlp=96)
SCALING = {"rope_type": "llama3", "factor": 16.0, "low_freq_factor": 1.0, "high_freq_factor": 1.0}
SCOUT = TEXT | {"num_local_experts": 4, "rope_parameters": SCALING | {"original_max_position_embeddings": 64}}
MAVERICK = TEXT | {
    "num_local_experts": 128,
    "intermediate_size": 8,
    "interleave_moe_layer_step": 2,
    "use_qk_norm": False,
}
ENCODER = {
    "hidden_size": 16,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 28,
}
ENCODER |= {"vision_output_dim": 16, "projector_input_dim": 16, "projector_output_dim": 16}

UNREAD = {"attention.rope_pattern": "llama.cpp does not read it for this architecture."}

CASES = {
    "llama4_text": Case(
        MAVERICK, members={"attn_temperature_tuning": True, "for_llm_compressor": False}, differs=UNREAD
    ),
    "llama4": Case(
        {"model_type": "llama4", "text_config": SCOUT, "vision_config": ENCODER},
        model_class="Llama4ForConditionalGeneration",
        warns=ALONE,
        differs=UNREAD,
    ),
}
