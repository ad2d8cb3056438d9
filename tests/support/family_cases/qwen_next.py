"""Qwen3-Next, and Qwen3.5 and its successors."""

from . import Case, Config, Tensors, decoder, seeded
from .recurrent import copied

NET = {
    "num_hidden_layers": 4,
    "head_dim": 32,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
}
EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 48,
}
ROPE = {"rope_type": "default", "rope_theta": 1e7, "mrope_section": [2, 1, 1], "mrope_interleaved": True}
# The members of the published configurations that transformers does not know.
PUBLISHED = {"attn_output_gate": True, "mamba_ssm_dtype": "float32", "mtp_num_hidden_layers": 1, "mlp_only_layers": []}
PUBLISHED |= {"mtp_use_dedicated_embeddings": False, "output_gate_type": "swish", "rope_parameters": ROPE}
UNEVEN = ["linear_attention", "full_attention", "linear_attention", "linear_attention"]
TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}
TOWER |= {"patch_size": 2, "num_position_embeddings": 4}


def add_prediction_layer(config: Config, tensors: Tensors) -> None:
    """transformers has no prediction layer, so this makes one with the shapes of the last layer."""
    last = copied(tensors, "layers.3.", "mtp.layers.0.")
    ends = {"mtp.{norm,pre_fc_norm_embedding,pre_fc_norm_hidden}.weight": (64,), "mtp.fc.weight": (64, 128)}
    tensors |= seeded(last | ends)


def publish_next(config: Config, tensors: Tensors) -> None:
    del config["layer_types"]
    config |= {"full_attention_interval": 4, "use_sliding_window": False}
    config |= {name: config["rope_parameters"][name] for name in ("rope_theta", "partial_rotary_factor")}
    del config["rope_parameters"]
    add_prediction_layer(config, tensors)


def wrapped(model_type: str, **changes: object) -> Config:
    text = decoder(f"{model_type}_text", **NET, **PUBLISHED, **changes)
    return {"model_type": model_type, "text_config": text, "vision_config": TOWER}


# With few heads, many of the indexer's scores are 0, and the two programs break such ties differently.
FLASH = NET | EXPERTS | {"hc_count": 2, "hc_lowrank": 16, "output_gate_type": "sigmoid"}
FLASH |= {"indexer_n_heads": 24, "indexer_kv_heads": 1, "indexer_head_dim": 16, "indexer_compress_ratio": 4}
FLASH |= {"indexer_budget": 32, "rope_parameters": ROPE | {"partial_rotary_factor": 0.25}}
NGRAMS = {"ple_layer_ids": [2], "heads_per_ngram": 2, "ngram_vocab_size_base": 50, "split_ngram_parts": 4}


def publish_flash(config: Config, tensors: Tensors) -> None:
    """llama.cpp's converter knows only the published name for the layers that attend."""
    text = config.get("text_config", config)
    text["layer_types"] = [kind.replace("indexed", "full") for kind in text["layer_types"]]
    if "text_config" in config:
        shapes = {"mtp.fc_{embedding,hidden}.weight": (64, 64), "mtp.pre_fc_norm_embedding.weight": (64,)}
        shapes["mtp.pre_fc_norm_hidden.weight"] = (128,)
        tensors |= seeded(shapes | copied(tensors, "layers.3.", "mtp.layers.0."))
        tensors |= seeded(copied(tensors, "model.hyper_connection_mixer.", "mtp.hyper_connection_mixer."))


NO_MTP = ["--no-mtp"]
WRAPPER = "AutoModelForImageTextToText"

CASES = {
    "qwen3_next": Case(decoder("qwen3_next", **NET, **EXPERTS), edit=publish_next),
    "qwen3_next_stacked": Case(
        decoder("qwen3_next", **NET, **EXPERTS, layer_types=UNEVEN), original_format=False, converter_options=NO_MTP
    ),
    "qwen3_5": Case(wrapped("qwen3_5"), WRAPPER, edit=add_prediction_layer, warns="language model alone"),
    "qwen3_5_text": Case(
        decoder("qwen3_5_text", **NET, **PUBLISHED, layer_types=UNEVEN, tie_word_embeddings=True),
        converter_options=NO_MTP,
    ),
    "qwen3_5_trunk": Case(
        decoder("qwen3_5_text", **NET, **PUBLISHED, tie_word_embeddings=True),
        members={"architectures": ["Qwen3_5TextModel"]},
        renames={r"^model\.(language_model\.)?": ""},
    ),
    "qwen3_5_moe": Case(
        wrapped("qwen3_5_moe", **EXPERTS),
        WRAPPER,
        original_format=False,
        edit=add_prediction_layer,
        warns="language model alone",
    ),
    "qwen3_5_moe_text": Case(decoder("qwen3_5_moe_text", **NET, **PUBLISHED, **EXPERTS), converter_options=NO_MTP),
    "qwen4_exp": Case(
        {
            "model_type": "qwen4_exp",
            "text_config": decoder("qwen4_exp_text", **FLASH, **NGRAMS),
            "vision_config": TOWER,
        },
        WRAPPER,
        edit=publish_flash,
        converter_reads_file=True,
        warns="language model alone",
    ),
    "qwen4_exp_text": Case(
        decoder("qwen4_exp_text", **FLASH), edit=publish_flash, converter_reads_file=True, converter_options=NO_MTP
    ),
}
