"""DeepSeek, and the models that llama.cpp runs in the same way."""

from typing import Any

import numpy as np

from . import Case, Config, Tensors, decoder, seeded

EXPERTS = {
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "n_shared_experts": 1,
    "moe_intermediate_size": 32,
    "routed_scaling_factor": 1.5,
}
ROUTED = EXPERTS | {"first_k_dense_replace": 1, "n_group": 4, "topk_group": 2}
LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 24,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 12,
}
INDEXER = {"index_n_heads": 16, "index_head_dim": 64, "index_topk": 48}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64, "rope_theta": 10000.0}
EQUAL_MSCALES = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "beta_fast": 32.0, "beta_slow": 1.0}
V3 = decoder("deepseek_v3", **ROUTED, **LATENT, rope_parameters=EQUAL_MSCALES)

# What published configurations have beyond those that transformers writes.
PUBLISHED = {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1, "ep_size": 1}
OWN_CODE = {"auto_map": {"AutoModelForCausalLM": "modeling_deepseek.DeepseekV3ForCausalLM"}, "seq_aux": True}
DEFAULT = "We write the value that llama.cpp takes for a missing key."
ALONE = "language model alone"


def add_prediction_layer(config: Config, tensors: Tensors) -> None:
    """Adds one, like the last layer but with weights of its own. transformers saves none."""
    config = config.get("text_config", config)
    config["num_nextn_predict_layers"] = 1
    count, width, n_tokens = (config[key] for key in ("num_hidden_layers", "hidden_size", "vocab_size"))
    last, new = f"layers.{count - 1}.", f"layers.{count}."
    shapes = {name.replace(last, new): a.shape for name, a in tensors.items() if last in name}
    prefix = next(name for name in shapes if "input_layernorm" in name).removesuffix("input_layernorm.weight")
    shapes[prefix + "eh_proj.weight"] = (width, 2 * width)
    shapes[prefix + "{enorm,hnorm,shared_head.norm}.weight"] = (width,)
    shapes[prefix + "{embed_tokens,shared_head.head}.weight"] = (n_tokens, width)
    tensors |= seeded(shapes)


def nest(config: Config, tensors: Tensors, model_type: str, class_name: str) -> None:
    """Makes a language model the text part of a checkpoint whose encoder transformers cannot build here."""
    text = {key: config.pop(key) for key in list(config)}
    config |= {"model_type": model_type, "architectures": [class_name], "text_config": text, "vision_config": {}}
    text.pop("architectures")
    for name in list(tensors):
        tensors["language_model." + name] = tensors.pop(name)
    tensors["vision_tower.norm.weight"] = np.ones(8, np.float32)


def as_kimi_vl(config: Config, tensors: Tensors) -> None:
    del config["model_type"]
    nest(config, tensors, "kimi_vl", "KimiVLForConditionalGeneration")


def as_first_deepseek(config: Config, tensors: Tensors) -> None:
    """Qwen2-MoE computes the same once the gate of its shared expert is a constant half and it has no biases."""
    for name in list(tensors):
        array = tensors.pop(name)
        if "shared_expert_gate" not in name:
            is_halved = "shared_expert.down_proj" in name
            tensors[name.replace("shared_expert.", "shared_experts.")] = array / 2 if is_halved else array
    kept = {key: config[key] for key in (*decoder(""), "vocab_size", "rms_norm_eps", "num_experts_per_tok")}
    config.clear()
    config |= kept | {"model_type": "deepseek", "architectures": ["DeepseekForCausalLM"], "moe_intermediate_size": 32}
    config |= {"n_routed_experts": 8, "n_shared_experts": 2, "first_k_dense_replace": 1, "scoring_func": "softmax"}


def open_shared_experts_by_half(model: Any) -> None:
    model.model.layers[1].mlp.shared_expert_gate.weight.zero_()


def fill_routing_tables(model: Any) -> None:
    for name, table in model.named_buffers():
        if name.endswith("tid2eid"):
            table.random_(0, 4)
            table[:, 1] += 4  # so that a token's two experts differ


def round_experts_to_fp4(model: Any) -> None:
    """Gives the experts values that MXFP4 holds with a scale of 1/16."""
    fill_routing_tables(model)
    for name, weights in model.named_parameters():
        if ".experts." in name:
            weights.copy_((weights * 16).round().clamp(-4, 4) / 16)


def pack_experts(config: Config, tensors: Tensors) -> None:
    """The published form, which is the only one that the converter reads."""
    for name in [name for name in tensors if ".experts." in name]:
        levels = np.rint(tensors[name] * 16).astype(int)
        codes = (np.array([0, 2, 4, 5, 6])[abs(levels)] | (levels < 0) << 3).astype(np.uint8)
        tensors[name] = (codes[:, ::2] | codes[:, 1::2] << 4).view(np.int8)
        tensors[name.replace(".weight", ".scale")] = np.full((len(codes), codes.shape[1] // 32), 123, np.uint8)
    tensors["mtp.0.enorm.weight"] = np.ones(64, np.float32)


def add_equal_streams(config: Config, tensors: Tensors) -> None:
    """Each layer reads the streams' mean and adds the same to each, so they stay equal to DeepSeek V3's one."""
    add_prediction_layer(config, tensors)
    stems = [f"model.layers.{layer}.{part}_hc.hc" for layer in (0, 1) for part in ("attn", "ffn")]
    for stem in stems:
        tensors |= seeded({stem + "_fn": (24, 256)})
        tensors[stem + "_scale"] = np.array([0, 0, 0.1], np.float32)
        tensors[stem + "_base"] = np.array([-np.log(3)] * 4 + [0] * 20, np.float32)


V4 = {key: value for key, value in decoder("deepseek_v4").items() if key != "intermediate_size"} | EXPERTS | INDEXER
V4 |= {"num_hidden_layers": 3, "num_key_value_heads": 1, "head_dim": 32, "qk_rope_head_dim": 16, "q_lora_rank": 24}
V4 |= {"o_groups": 2, "o_lora_rank": 16, "compress_ratios": [0, 4, 128], "num_hash_layers": 1, "sliding_window": 32}
V4 |= {"index_topk": 16, "swiglu_limit": 1.5, "rope_parameters": YARN}
V4_PUBLISHED = {
    "compress_ratios": [0, 4, 128, 0],
    "num_hash_layers": 1,
    "rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 64},
    "expert_dtype": "fp4",
    **dict.fromkeys(["layer_types", "mlp_layer_types", "rope_parameters", "compress_rates", "partial_rotary_factor"]),
}
MISTRAL4 = decoder("mistral4", **EXPERTS, **LATENT, rope_parameters=EQUAL_MSCALES | {"llama_4_scaling_beta": 0.5})
LARGE4 = decoder("mistral_large4_text", **EXPERTS, **LATENT, **INDEXER, num_hidden_layers=4, index_topk_pattern="FFSF")
LARGE4 |= {"no_rope_layers": [1, 0, 1, 1], "kv_source_layers": [0, 1, 0, 3], "q_lora_rank": None}
LARGE4 |= {"rope_parameters": YARN | {"attention_factor": 1.0}}
PIXTRAL = {"model_type": "pixtral", "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
KIMI_ENCODER = {"num_attention_heads": 2, "num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16}
KIMI_K25: Config = {"model_type": "kimi_k25", "text_config": V3 | PUBLISHED, "vision_config": KIMI_ENCODER}
KIMI_K25 |= {"projection_hidden_size": 16, "tie_word_embeddings": False}
HY4 = decoder("hy_v4", **EXPERTS, **LATENT, **INDEXER, num_hidden_layers=3, swiglu_limit=1.5, rms_norm_eps=1e-6)
HY4 |= {"index_n_heads": 32}
HY4_PUBLISHED = dict.fromkeys(["use_mla", "use_dsa", "gated_mla", "enable_ihc", "enable_lm_head_fp32"], True) | {
    "gating_type": "elementwise",
    "layer_types": ["deepseek_sparse_attention"] * 3,
}
HY4_NAMES = {r"hc_pre\.(hc_\w+)": r"\1.hc_pre", r"head\.hc_pre": "head", r"(mlp.*)linear_gate": r"\1gate_proj"}
XING = {"architectures": ["Xing4_0ForCausalLM"], "model_type": "xing4_0", "hc_mult": 4, "hc_sinkhorn_iters": 20}
XING |= {"auto_map": {"AutoModelForCausalLM": "modeling_xing4_0.Xing4_0ForCausalLM"}, "hc_eps": 1e-6}
XING |= {"mhc_h_res_clamp_min": -30, "mhc_h_res_clamp_max": 30}

CASES = {
    "deepseek": Case(
        decoder("qwen2_moe", num_experts=8, num_experts_per_tok=2, moe_intermediate_size=32, mlp_only_layers=[0])
        | {"shared_expert_intermediate_size": 64, "qkv_bias": False},
        adjust=open_shared_experts_by_half,
        edit=as_first_deepseek,
        no_transformers="transformers lacks this class, so its Qwen2-MoE stands in, with weights that make it equal.",
        stands_in=True,
        differs={"expert_weights_norm": DEFAULT},
    ),
    "deepseek_v2": Case(
        decoder("deepseek_v2", **ROUTED, **LATENT)
        | {"n_shared_experts": 2, "n_group": 1, "topk_group": 1, "q_lora_rank": None}
        | {"rope_parameters": YARN | {"mscale": 0.707, "mscale_all_dim": 0.707}},
        members={"scoring_func": "softmax", "aux_loss_alpha": 0.001},
        differs={"expert_weights_norm": DEFAULT, "attention.q_lora_rank": "Without it, only the Lite models load."},
    ),
    "deepseek_v3": Case(V3, members=PUBLISHED | OWN_CODE, edit=add_prediction_layer, warns="prediction layers"),
    "deepseek_v3_stacked": Case(
        V3 | {"topk_group": 4, "rope_parameters": YARN | {"mscale": 1.5, "mscale_all_dim": 0.5}},
        original_format=False,
        no_converter="The converter cannot read stacked experts here.",
    ),
    "kimi_k2": Case(
        V3 | {"n_group": 1, "topk_group": 1, "rope_parameters": EQUAL_MSCALES | {"beta_fast": 1.0}},
        members=PUBLISHED | OWN_CODE | {"model_type": "kimi_k2"},
        warns="run it with --yarn-beta-fast 1",
        llama_options=("--yarn-beta-fast", "1"),
    ),
    "kimi_k25": Case(
        KIMI_K25,
        model_class="Kimi_K25ForConditionalGeneration",
        members={"architectures": ["KimiK25ForConditionalGeneration"]},
        renames={r"model\.blocks": "model.layers"},
        warns=ALONE,
    ),
    "kimi_k25_saved": Case(
        KIMI_K25,
        model_class="Kimi_K25ForConditionalGeneration",
        warns=ALONE,
        no_converter="The converter cannot read the names with which transformers saves this class.",
    ),
    "kimi_vl": Case(
        V3 | PUBLISHED,
        edit=as_kimi_vl,
        warns=ALONE,
        no_transformers="transformers lacks this class, so its DeepSeek V3 stands in for the language model.",
        stands_in=True,
    ),
    "deepseek_v32": Case(V3 | INDEXER | {"model_type": "deepseek_v32"}, members=PUBLISHED, edit=add_prediction_layer),
    "deepseek_v4": Case(
        V4,
        adjust=round_experts_to_fp4,
        edit=pack_experts,
        members=V4_PUBLISHED,
        renames={r"^model\.": "", "embed_tokens": "embed", r"hc_head\.hc": "hc_head", r"attn\.norm": "attn.kv_norm"},
        warns="prediction",
    ),
    "deepseek_v4_floats": Case(
        V4, adjust=fill_routing_tables, no_converter="The converter reads only the published MXFP4 experts."
    ),
    "youtu": Case(
        decoder("youtu", **LATENT, rope_parameters=YARN),
        differs=dict.fromkeys(
            ["*.attn_factor", "*.yarn_log_multiplier"], "Without mscale, the converter's scores are too large."
        ),
    ),
    "hy_v4": Case(
        HY4, members=HY4_PUBLISHED, renames=HY4_NAMES, differs={"swiglu_clamp_exp": "One number serves every layer."}
    ),
    "hy_v4_saved": Case(HY4, no_converter="The converter cannot read the names with which transformers saves this."),
    "xing4_0": Case(
        V3 | {"n_group": 1, "topk_group": 1},
        members=PUBLISHED | XING,
        edit=add_equal_streams,
        converter_reads_file=True,
        no_transformers="transformers lacks this class, so its DeepSeek V3 stands in, with the four streams equal.",
        stands_in=True,
    ),
    "mistral4": Case(
        {"model_type": "mistral3", "text_config": MISTRAL4, "vision_config": PIXTRAL, "tie_word_embeddings": False},
        model_class="Mistral3ForConditionalGeneration",
        differs={"expert_gating_func": DEFAULT, "attention.temperature_*": "The converter drops llama_4_scaling_beta."},
        warns=ALONE,
    ),
    "mistral4_text": Case(
        MISTRAL4 | {"rope_parameters": YARN | {"mscale": 0.5, "mscale_all_dim": 0.8, "llama_4_scaling_beta": 0.1}},
        model_class="Mistral4ForCausalLM",
        no_converter="The converter reads this model only inside Mistral3ForConditionalGeneration.",
    ),
    "mistral_large4": Case(
        {"model_type": "mistral_large4", "text_config": LARGE4, "vision_config": PIXTRAL | {"num_attention_heads": 2}},
        model_class="MistralLarge4ForConditionalGeneration",
        warns=ALONE,
        no_converter="The converter reads this model only in Mistral's own format.",
    ),
}
