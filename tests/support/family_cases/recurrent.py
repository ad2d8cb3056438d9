"""Mamba, and the families that mix it or a convolution with attention."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from . import Case, Config, Tensors, decoder, own_code, seeded, unfold

MAMBA = {"hidden_size": 64, "num_hidden_layers": 2, "state_size": 8}
MAMBA2: Config = {"mamba_n_heads": 8, "mamba_n_groups": 2, "mamba_d_state": 16, "mamba_chunk_size": 16}
EXPERTS = {"num_experts_per_tok": 2, "num_local_experts": 4}


def copied(tensors: Tensors, part: str, prefix: str) -> dict[str, tuple[int, ...]]:
    """The shapes of the tensors whose names hold `part`, with `prefix` in place of that and of what precedes it."""
    return {prefix + name.split(part)[1]: it.shape for name, it in tensors.items() if part in name}


def publish_mamba(config: Config, tensors: Tensors) -> None:
    config |= {"d_inner": 128, "d_model": 64, "n_layer": 2, "fused_add_norm": True, "rms_norm": True, "ssm_cfg": {}}
    config |= {"pad_vocab_size_multiple": 8}


def publish_granite(config: Config, tensors: Tensors) -> None:
    """llama.cpp's converter knows only these names for the kinds of layers."""
    config["layer_types"] = ["attention" if kind == "full_attention" else "mamba" for kind in config["layer_types"]]
    config |= {"normalization_function": "rmsnorm", "init_method": "mup"}


def granite(kinds: str, positions: str, **changes: object) -> Config:
    types = ["full_attention" if kind == "*" else "linear_attention" for kind in kinds]
    factors = {
        "attention_multiplier": 0.125,
        "embedding_multiplier": 3,
        "residual_multiplier": 0.5,
        "logits_scaling": 2,
    }
    layers = {"num_hidden_layers": len(kinds), "layer_types": types, "position_embedding_type": positions}
    return decoder("granitemoehybrid", **MAMBA2, **factors, **layers, tie_word_embeddings=True, **changes)


DENSE = {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 96}
SPARSE = EXPERTS | {"shared_intermediate_size": 48}

FALCON = MAMBA2 | {"mamba_d_ssm": 96, "head_dim": 32, "mamba_norm_before_gate": False, "mamba_use_mlp": True}
FALCON |= {"embedding_multiplier": 3.0, "lm_head_multiplier": 0.4, "key_multiplier": 0.6, "ssm_in_multiplier": 1.25}
FALCON |= {"attention_in_multiplier": 0.9, "attention_out_multiplier": 0.7, "ssm_out_multiplier": 0.8}
FALCON |= {"mlp_multipliers": [0.85, 0.55], "ssm_multipliers": [0.35, 1.5, 0.75, 2.0, 1.1], "mlp_expansion_factor": 8}


def nemotron(pattern: str, **changes: object) -> Config:
    sizes = {"head_dim": 32, "ssm_state_size": 16, "mamba_num_heads": 6, "mamba_head_dim": 32, "n_groups": 2}
    layers = {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern), "chunk_size": 16}
    return decoder("nemotron_h", **sizes, **layers, **changes)


def publish_nemotron(config: Config, tensors: Tensors) -> None:
    """The published dense models have the layers as a string, and no members for experts."""
    letters = {"linear_attention": "M", "full_attention": "*", "mlp": "-"}
    pattern = "".join(letters[kind] for kind in config.pop("layers_block_type"))
    config |= {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern), "rms_norm_eps": 1e-5}
    config |= {"attention_head_dim": config.pop("head_dim"), "time_step_limit": [0.0, float("inf")]}
    config["auto_map"] = {"AutoModelForCausalLM": "modeling_nemotron_h.NemotronHForCausalLM"}
    for name in [name for name in config if "expert" in name or name in ("n_group", "topk_group")]:
        del config[name]


def add_nemotron_head(config: Config, tensors: Tensors) -> None:
    """transformers has no prediction head, so this makes one with the shapes of the last two layers."""
    config |= {"num_nextn_predict_layers": 1}
    tensors |= seeded(copied(tensors, "layers.2.", "mtp.layers.0.") | copied(tensors, "layers.3.", "mtp.layers.1."))
    tensors |= seeded({"mtp.layers.{0.enorm,0.hnorm,1.final_layernorm}.weight": (64,)})
    tensors |= seeded({"mtp.layers.0.eh_proj.weight": (64, 128)})


def publish_puzzle(config: Config, tensors: Tensors) -> None:
    """Gives the sizes layer by layer. One layer's experts are widened with zeros, which changes no logit."""
    experts = {"block_type": "moe", "num_experts_per_tok": config.pop("num_experts_per_tok")}
    first, last = (experts | {"moe_intermediate_size": length} for length in (config.pop("moe_intermediate_size"), 40))
    config["block_configs"] = [{"block_type": "mamba"}, first, {"block_type": "attention"}, last]
    config["architectures"] = ["NemotronHPuzzleForCausalLM"]
    for name in [name for name in tensors if "layers.3.mixer.experts." in name]:
        tensors[name] = np.pad(tensors[name], [(0, 8), (0, 0)] if "up_proj" in name else [(0, 0), (0, 8)])
    tensors |= seeded({"mtp.layers.0.eh_proj.weight": (64, 128)})


NEMOTRON_EXPERTS: Config = {
    "n_routed_experts": 4,
    "moe_intermediate_size": 32,
    "moe_shared_expert_intermediate_size": 48,
}
NEMOTRON_EXPERTS |= {"routed_scaling_factor": 2, "rope_theta": 10000, "partial_rotary_factor": 1, "norm_eps": 1e-5}

LFM2 = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]}
LFM3 = decoder("lfm3", num_hidden_layers=5, head_dim=32, sliding_window=16)
TOWER = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}


def publish_lfm2(config: Config, tensors: Tensors) -> None:
    config |= {"block_ff_dim": config.pop("intermediate_size"), "tie_embedding": config.pop("tie_word_embeddings")}
    config |= {"block_dim": 64, "conv_dim": 64, "conv_dim_out": 64, "num_heads": 4, "block_norm_eps": 1e-5}
    config |= {"block_mlp_init_scale": 1.0, "block_use_swiglu": True, "conv_use_xavier_init": True, "use_pos_enc": True}


MINIMAX = EXPERTS | {"num_hidden_layers": 3, "layer_types": ["linear_attention", "linear_attention", "full_attention"]}
MINIMAX |= {f"{part}_alpha_factor": 1.5 for part in ("full_attn", "linear_attn", "mlp")}
MINIMAX |= {"head_dim": 32, "block_size": 16}


def publish_minimax(config: Config, tensors: Tensors) -> None:
    """Gives the configuration that the authors' own code reads."""
    for ours, theirs in ("full_attn", "full_attention"), ("linear_attn", "linear_attention"), ("mlp", "mlp"):
        config |= {f"layernorm_{theirs}_{it}": config.pop(f"{ours}_{it}_factor") for it in ("alpha", "beta")}
    config["attn_type_list"] = [int(kind == "full_attention") for kind in config.pop("layer_types")]
    config |= {"rotary_dim": 32, "postnorm": True, "shared_intermediate_size": 0, "shared_moe_mode": "sigmoid"}
    for name in [name for name in tensors if name.endswith(("_decay", "slope_rate"))]:
        del tensors[name]


def write_minimax_index(folder: Path) -> None:
    """llama.cpp's converter needs an index for this family."""
    patterns = ["model.{embed_tokens,norm}", "lm_head", "model.layers.{0,1,2}.{input,post_attention}_layernorm"]
    patterns += ["model.layers.{0,1}.self_attn.{qkv_proj,out_proj,output_gate,norm}"]
    patterns += ["model.layers.2.self_attn.{q,k,v,o}_proj", "model.layers.{0,1,2}.block_sparse_moe.gate"]
    patterns += ["model.layers.{0,1,2}.block_sparse_moe.experts.{0,1,2,3}.w{1,2,3}"]
    files = {f"{name}.weight": "model.safetensors" for pattern in patterns for name in unfold(pattern)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}), encoding="utf-8")


def minimax(name: str) -> Case:
    return replace(
        own_code(
            f"MiniMax{name}ForCausalLM",
            "minimax_text_01" if name == "Text01" else "minimax_m1",
            decoder("minimax", **MINIMAX),
        ),
        files=write_minimax_index,
        edit=publish_minimax,
        converter_reads_file=True,
        differs={"attention.recurrent_layers": "The converter assumes that every eighth layer attends."},
    )


UNREAD = "llama.cpp does not read it for this model."
NO_EXPERTS = {"expert_*": UNREAD}
NO_MAMBA = {"ssm.*": UNREAD, "attention.head_count_kv": "The converter repeats the count for each layer."}
NO_ROPE = {"rope.*": UNREAD}

CASES = {
    "mamba": Case({"model_type": "mamba", **MAMBA}, edit=publish_mamba),
    "falcon_mamba": Case({"model_type": "falcon_mamba", **MAMBA, "tie_word_embeddings": False}),
    "mamba2": Case({"model_type": "mamba2", **MAMBA, "num_heads": 8, "head_dim": 16, "n_groups": 2, "chunk_size": 16}),
    "jamba": Case(decoder("jamba", num_hidden_layers=4, attn_layer_period=3, attn_layer_offset=1, num_experts=4)),
    "jamba_dense": Case(
        decoder("jamba", attn_layer_period=2, attn_layer_offset=1, num_experts=1, num_experts_per_tok=1)
    ),
    "bamba": Case(
        decoder("bamba", **MAMBA2, num_hidden_layers=3, attn_layer_indices=[1], attn_rotary_emb=8),
        differs={
            "blk.1.attn_[qk].weight": "The converter interleaves whole heads, though rope turns only half of each."
        },
    ),
    "granite_hybrid": Case(granite("M*M", "nope", **SPARSE), edit=publish_granite),
    "granite_hybrid_dense": Case(granite("M*M", "nope", **DENSE), edit=publish_granite, differs=NO_EXPERTS),
    "granite_hybrid_rope": Case(
        granite("*M", "rope", **SPARSE),
        original_format=False,
        no_converter="llama.cpp's converter does not read the names that transformers 5 gives these layers.",
    ),
    "granite_hybrid_attention": Case(
        granite("**", "rope", **DENSE), edit=publish_granite, differs=NO_EXPERTS | NO_MAMBA
    ),
    "granite_hybrid_attention_experts": Case(granite("**", "rope", **SPARSE), edit=publish_granite, differs=NO_MAMBA),
    "falcon_h1": Case(decoder("falcon_h1", **FALCON, mamba_rms_norm=True)),
    "falcon_h1_tied": Case(
        decoder("falcon_h1", **FALCON, tie_word_embeddings=True),
        differs={"output_norm.weight": "The converter gives a tied output the embedding's multiplier."},
    ),
    "nemotron_h": Case(nemotron("M-*-"), edit=publish_nemotron, converter_reads_file=True, differs=NO_ROPE),
    "nemotron_h_moe": Case(nemotron("ME*E", **NEMOTRON_EXPERTS), differs=NO_ROPE),
    "nemotron_h_latent": Case(
        nemotron("ME*E", **NEMOTRON_EXPERTS, moe_latent_size=32), edit=add_nemotron_head, differs=NO_ROPE
    ),
    "nemotron_h_puzzle": Case(
        nemotron("ME*E", **NEMOTRON_EXPERTS, moe_latent_size=32),
        edit=publish_puzzle,
        converter_reads_file=True,
        differs=NO_ROPE,
        warns="prediction layers",
        no_transformers="transformers lacks the class, so its `nemotron_h` stood in for the logits.",
        stands_in=True,
    ),
    "lfm2": Case(decoder("lfm2", **LFM2, block_multiple_of=32, block_ffn_dim_multiplier=1.6), edit=publish_lfm2),
    "lfm2_trunk": Case(decoder("lfm2", **LFM2), members={"architectures": ["Lfm2Model"]}, renames={r"^model\.": ""}),
    "lfm2_moe": Case(
        decoder("lfm2_moe", **LFM2, num_dense_layers=1, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32)
    ),
    "lfm3": Case(LFM3),
    "lfm3_vl": Case(
        {"model_type": "lfm3_vl", "text_config": LFM3, "vision_config": TOWER, "projector_hidden_size": 16},
        "AutoModelForImageTextToText",
        warns="language model alone",
    ),
    "minimax": Case(decoder("minimax", **MINIMAX), no_converter="llama.cpp's converter lacks this class."),
    "minimax_text_01": minimax("Text01"),
    "minimax_m1": minimax("M1"),
}
