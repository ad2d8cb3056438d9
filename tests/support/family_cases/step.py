"""Step 3.5 and 3.7, MiMo V2 Flash and dots3-note."""

from . import Case, Config, Tensors, decoder, seeded
from .deepseek import ALONE, DEFAULT, INDEXER, LATENT, PUBLISHED, add_prediction_layer

EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32, "head_dim": 32, "num_hidden_layers": 3}
LAYERS = ["full_attention", "sliding_attention", "sliding_attention"]
STEP = {
    "num_attention_groups": 2,
    "moe_num_experts": 4,
    "moe_top_k": 2,
    "moe_layers_enum": "1,2",
    "share_expert_dim": 48,
    "moe_router_scaling_factor": 3.0,
    "moe_router_activation": "sigmoid",
    "norm_expert_weight": True,
    "sliding_window": 16,
    "layer_types": LAYERS,
    "attention_other_setting": {"num_attention_heads": 6, "num_attention_groups": 2, "head_dim": 32},
    "rope_theta": [500000.0, 10000.0, 10000.0],
    "partial_rotary_factors": [0.5, 1.0, 1.0],
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 2.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 32.0,
        "original_max_position_embeddings": 128,
    },
    "yarn_only_types": ["full_attention"],
    "swiglu_limits": [0, 0, 1.0],
    "swiglu_limits_shared": [0, 1.5, 0],
}
ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 56}
STEP3P7 = {"model_type": "step3p7", "text_config": decoder("step3p5", **EXPERTS, **STEP), "vision_config": ENCODER}
MIMO = decoder("mimo_v2_flash", **EXPERTS, n_routed_experts=4, v_head_dim=16, layer_types=LAYERS, sliding_window=17)
MIMO_PUBLISHED = {
    "hybrid_layer_pattern": [0, 1, 1],
    "moe_layer_freq": [0, 1, 1],
    "sliding_window": 16,
    "sliding_window_size": 16,
    "attention_chunk_size": 16,
    "layernorm_epsilon": 1e-5,
    "swa_head_dim": 32,
    "swa_v_head_dim": 16,
    "swa_num_attention_heads": 4,
    "swa_num_key_value_heads": 4,
    "add_swa_attention_sink_bias": True,
    "add_full_attention_sink_bias": False,
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
    "partial_rotary_factor": 0.334,
    "rope_theta": 5000000,
    "swa_rope_theta": 10000,
    **dict.fromkeys(["layer_types", "mlp_layer_types", "rope_parameters", "rms_norm_eps"]),
}


def as_published_step3p5(config: Config, tensors: Tensors) -> None:
    """The language model alone, with a prediction layer."""
    kept = {key: config["text_config"][key] for key in (*decoder(""), "vocab_size", "rms_norm_eps", *EXPERTS)}
    config.clear()
    config |= kept | STEP | {"model_type": "step3p5", "architectures": ["Step3p5ForCausalLM"]}
    del config["num_key_value_heads"], config["num_experts_per_tok"]
    config |= {key: [*value, value[1]] for key, value in STEP.items() if isinstance(value, list) and len(value) == 3}
    add_prediction_layer(config, tensors)
    for name in list(tensors):
        array = tensors.pop(name)
        if not name.startswith(("vision_model.", "vit_")) and "3.embed_tokens" not in name:
            tensors[
                name.replace("shared_head.head", "shared_head.output").replace("shared_h", "transformer.shared_h")
            ] = array


def add_mimo_prediction_layers(_: Config, tensors: Tensors) -> None:
    """They slide, as the last layer does, and are dense, as the first is."""
    parts = [name for name in tensors if ".2.self_attn." in name or ".0.mlp." in name]
    shapes = {name.split(".", 3)[3]: tensors[name].shape for name in parts} | {"eh_proj.weight": (64, 128)}
    shapes["{enorm,hnorm,input_layernorm,pre_mlp_layernorm,final_layernorm}.weight"] = (64,)
    tensors |= seeded({"model.mtp.layers.{0,1,2}." + name: shape for name, shape in shapes.items()})


SLIDING = {"num_attention_heads": 2, "num_key_value_heads": 2, "kv_lora_rank": 48, "qk_nope_head_dim": 24}
SLIDING |= {key: LATENT[key] for key in ("q_lora_rank", "qk_rope_head_dim", "v_head_dim")}
SLIDING |= {"head_dim": 24 + LATENT["qk_rope_head_dim"]}
DOTS_PUBLISHED = {"swa_" + key: size for key, size in SLIDING.items()} | {"layer_types": LAYERS, "rope_theta": 5e5}
DOTS_PUBLISHED |= {"swa_rope_theta": 1e3, "sliding_window_size": 17, "first_k_dense_replace": 1}
DOTS = decoder("dots3_note_text", **EXPERTS, **LATENT, **INDEXER, **DOTS_PUBLISHED, n_routed_experts=4)
DOTS |= {"shared_experts_intermediate_size": 32, "index_n_heads": 32}
DOTS_PUBLISHED |= PUBLISHED | {"model_type": "dots3_note", "apply_mla_qkv_lora_rescale": True}
DOTS_PUBLISHED |= dict.fromkeys(["per_layer_config", "rope_parameters", "sliding_window", "mlp_layer_types"])


def add_dots_prediction_layer(_: Config, tensors: Tensors) -> None:
    parts = [name for name in tensors if ".2.self_attn." in name or ".0.mlp." in name]
    shapes = {name.split(".", 3)[3]: tensors[name].shape for name in parts} | {"eh_proj.weight": (64, 128)}
    shapes["{enorm,hnorm,input_layernorm,post_attention_layernorm,shared_head.norm}.weight"] = (64,)
    tensors |= seeded({"model.layers.3." + name: shape for name, shape in shapes.items()})
    tensors |= seeded({"model.mtp.embed_tokens.weight": (320, 64)})


CASES = {
    "dots3_note": Case(
        DOTS,
        members=DOTS_PUBLISHED,
        edit=add_dots_prediction_layer,
        converter_reads_file=True,
        differs=dict.fromkeys(
            ["*.indexer.attn_*", "*.indexer.k_norm.*"], "The converter's indexer turns the wrong pairs."
        ),
    ),
    "dots3_note_saved": Case(
        DOTS, no_converter="The converter cannot read the members with which transformers saves this class."
    ),
    "step3p5": Case(
        STEP3P7,
        model_class="Step3p7ForConditionalGeneration",
        edit=as_published_step3p5,
        no_transformers="transformers lacks this class, so the language model of its Step 3.7 stands in.",
        stands_in=True,
        converter_reads_file=True,
        differs={"rope.dimension_count_swa": DEFAULT}
        | dict.fromkeys(["leading_dense_block_count", "moe_every_n_layers"], "llama.cpp goes by the tensors."),
    ),
    "step3p7": Case(
        STEP3P7,
        model_class="Step3p7ForConditionalGeneration",
        warns=ALONE,
        no_converter="The converter cannot read the members with which transformers saves this class.",
    ),
    "mimo_v2_flash": Case(
        MIMO,
        members=MIMO_PUBLISHED,
        edit=add_mimo_prediction_layers,
        differs={
            "rope.dimension_count_swa": DEFAULT,
            "attention.sliding_window": "transformers adds the token itself to sliding_window_size.",
            "attention.sliding_window_pattern": "We write the same list as booleans.",
        },
        converter_reads_file=True,
    ),
    "mimo_v2_flash_saved": Case(
        MIMO, no_converter="The converter cannot read the members with which transformers saves this class."
    ),
}
