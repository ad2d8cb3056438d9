"""GLM 4 and 5, and Solar Open."""

from . import Case, Config, Tensors, decoder, seeded
from .deepseek import ALONE, DEFAULT, EXPERTS, INDEXER, LATENT, PUBLISHED, ROUTED, add_prediction_layer

SECTIONS = {"rope_type": "default", "rope_theta": 10000.0, "partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]}
ENCODER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}


def wrapper(model_type: str, **changes: object) -> Config:
    text = decoder(model_type + "_text", rope_parameters=SECTIONS) | changes
    return {"model_type": model_type, "text_config": text, "vision_config": ENCODER}


DELTA = {"num_heads": 4, "head_dim": 16, "short_conv_kernel_size": 4, "gate_lower_bound": -4.0}
NEXT: Config = {**EXPERTS, **LATENT, **INDEXER}
NEXT |= {"qk_rope_head_dim": 0, "index_n_heads": 32, "index_kpool": 2, "swiglu_limit": 1.5}
NEXT |= {"num_hidden_layers": 4, "layer_types": ["linear_attention"] * 2 + ["deepseek_sparse_attention"] * 2}
NEXT |= {"indexer_types": ["full"] * 3 + ["shared"], "mlp_layer_types": ["dense"] + ["sparse"] * 3}
NEXT |= {"linear_attn_config": DELTA | {"kda_layers": [0, 1], "full_attn_layers": [2, 3]}, "first_k_dense_replace": 1}
NEXT |= {"mla_use_nope": True, "mhc": True, "index_kpool_compress": True, "indexer_rope_interleave": True}


def add_plain_prediction_layer(config: Config, tensors: Tensors) -> None:
    """It has an indexer, and one residual stream."""
    config["text_config"]["num_nextn_predict_layers"] = 1
    shapes = {name.replace(".2.", ".4.", 1): it.shape for name, it in tensors.items() if "layers.2." in name}
    stem = "model.language_model.layers.4."
    shapes |= {stem + "eh_proj.weight": (64, 128), stem + "{enorm,hnorm,shared_head.norm}.weight": (64,)}
    tensors |= seeded({name: shape for name, shape in shapes.items() if ".hc_" not in name})


CASES = {
    "glm4": Case(decoder("glm4", head_dim=32)),
    "glm4v": Case(wrapper("glm4v"), model_class="AutoModelForImageTextToText", warns=ALONE),
    "glm46v": Case(
        wrapper("glm4v") | {"model_type": "glm46v", "vision_config": ENCODER | {"model_type": "glm4v_vision"}},
        model_class="AutoModelForImageTextToText",
        warns=ALONE,
        no_converter="The converter lacks this class.",
    ),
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
    "glm5_next": Case(
        {
            "model_type": "glm5_next",
            "text_config": decoder("glm5_next_text", **NEXT),
            "vision_config": ENCODER | {"projection_intermediate_size": 16},
        },
        model_class="AutoModelForImageTextToText",
        edit=add_plain_prediction_layer,
        differs={"expert_gating_func": DEFAULT},
        warns=ALONE,
    ),
}
