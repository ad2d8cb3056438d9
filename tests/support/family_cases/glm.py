"""GLM 4 and 5, and Solar Open."""

from . import Case, Config, decoder
from .deepseek import ALONE, EXPERTS, INDEXER, LATENT, PUBLISHED, ROUTED, add_prediction_layer

SECTIONS = {"rope_type": "default", "rope_theta": 10000.0, "partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]}
ENCODER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}


def wrapper(model_type: str, **changes: object) -> Config:
    text = decoder(model_type + "_text", rope_parameters=SECTIONS) | changes
    return {"model_type": model_type, "text_config": text, "vision_config": ENCODER}


CASES = {
    "glm4": Case(decoder("glm4", head_dim=32)),
    "glm4v": Case(wrapper("glm4v"), model_class="AutoModelForImageTextToText", warns=ALONE),
    "glm_ocr": Case(
        wrapper(
            "glm_ocr",
            head_dim=32,
            rope_parameters=SECTIONS | {"partial_rotary_factor": 1.0, "mrope_section": [4, 6, 6]},
        ),
        model_class="AutoModelForImageTextToText",
        edit=add_prediction_layer,
        warns=ALONE,
    ),
    "glm4_moe": Case(
        decoder("glm4_moe", **ROUTED, head_dim=32, use_qk_norm=True, attention_bias=True), edit=add_prediction_layer
    ),
    "glm4v_moe": Case(wrapper("glm4v_moe", **ROUTED), model_class="AutoModelForImageTextToText", warns=ALONE),
    "solar_open": Case(
        decoder("solar_open", **EXPERTS, head_dim=32),
        members={"first_k_dense_replace": 0, "partial_rotary_factor": 1.0},
    ),
    "glm4_moe_lite": Case(
        decoder("glm4_moe_lite", **EXPERTS, **LATENT),
        members={"first_k_dense_replace": 1, "topk_method": "noaux_tc"},
        differs={"expert_gating_func": "Without it, llama.cpp knows only the published model, by its size."},
        edit=add_prediction_layer,
    ),
    "glm_moe_dsa": Case(
        decoder(
            "glm_moe_dsa",
            **ROUTED,
            **LATENT,
            **INDEXER,
            num_hidden_layers=3,
            index_topk_pattern="FSF",
            rms_norm_eps=1e-6,
        )
        | {"index_n_heads": 32},
        members=PUBLISHED | {"indexer_rope_interleave": True, "index_share_for_mtp_iteration": True},
        edit=add_prediction_layer,
    ),
}
