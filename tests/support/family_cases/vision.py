"""Checkpoints that have a projector. test_family_cases.py converts their language models, and test_projectors.py their
projectors."""

import json
from pathlib import Path
from typing import Any

from . import Case, Config, Tensors, decoder, gemma4, qwen_next, recurrent

ENCODER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2}
QWEN_ENCODER = {"depth": 4, "num_heads": 2, "hidden_size": 32, "intermediate_size": 64, "out_hidden_size": 64}
QWEN3_ENCODER = QWEN_ENCODER | {"patch_size": 4, "num_position_embeddings": 25, "deepstack_visual_indexes": [2, 0]}
SECTIONS = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e3, "mrope_section": [3, 3, 2]}}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
QWEN2 = SECTIONS | {"rms_norm_eps": 1e-6}  # as published; llama.cpp's qwen2vl takes it for 0
QWEN3 = SECTIONS | {"num_hidden_layers": 3}
QWEN3_MOE = decoder("qwen3_vl_moe_text", **QWEN3, **EXPERTS)
PIXTRAL = ENCODER | {"model_type": "pixtral", "image_size": 64, "patch_size": 4}
GEMMA4_ENCODER = ENCODER | {"patch_size": 4, "head_dim": 16, "num_key_value_heads": 2, "position_embedding_size": 64}
GEMMA4_AUDIO: Config = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "output_proj_dims": 96}
GEMMA4_AUDIO |= {"subsampling_conv_channels": [128, 4]}
QWEN3_5 = qwen_next.NET | {"rope_parameters": qwen_next.ROPE}
QWEN3_5_ENCODER = QWEN3_ENCODER | {"deepstack_visual_indexes": []}
MISTRAL = decoder("mistral", sliding_window=None, head_dim=16)


def write_processor(folder: Path, kind: str, **members: Any) -> None:
    colours = {"image_mean": [0.48, 0.45, 0.4], "image_std": [0.26, 0.3, 0.28]}
    settings = {"image_processor_type": kind + "ImageProcessor", **colours, **members}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings), encoding="utf-8")


def qwen2_files(folder: Path) -> None:
    write_processor(folder, "Qwen2VL")


def qwen3_files(folder: Path) -> None:
    write_processor(folder, "Qwen2VL", patch_size=4, size={"shortest_edge": 64, "longest_edge": 1 << 20})


def gemma3_files(folder: Path) -> None:
    write_processor(folder, "Gemma3", size={"height": 32, "width": 32}, image_seq_length=16)


def idefics3_files(folder: Path) -> None:
    write_processor(folder, "Idefics3", size={"longest_edge": 64}, max_image_size={"longest_edge": 32}, resample=1)


def gemma4_files(folder: Path) -> None:
    write_processor(folder, "Gemma4", patch_size=4, max_soft_tokens=70, image_mean=[0.0] * 3, image_std=[1.0] * 3)


def unified_files(folder: Path) -> None:
    write_processor(
        folder, "Gemma4Unified", patch_size=4, max_soft_tokens=70, image_mean=[0.0] * 3, image_std=[1.0] * 3
    )


def lfm2_files(folder: Path) -> None:
    write_processor(folder, "Lfm2Vl", resample=3)


def pixtral_files(folder: Path) -> None:
    write_processor(folder, "Pixtral", patch_size={"height": 4, "width": 4}, size={"longest_edge": 64})
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    token = {"id": len(tokenizer["model"]["vocab"]), "content": "[IMG_BREAK]"}
    tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | token)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer), encoding="utf-8")


def set_limits(model: Any) -> None:
    """These buffers start infinite or unset."""
    gemma4.temper(model)
    for name, value in model.named_buffers():
        if name.endswith(("put_min", "put_max", "std_bias", "std_scale")):
            value.uniform_(1.5, 2.5).mul_(-1 if name.endswith("min") else 1)


def transpose_experts(_: Config, tensors: Tensors) -> None:
    """As the published checkpoints have them."""
    tensors |= {name: array.transpose(0, 2, 1) for name, array in tensors.items() if ".experts." in name}


def wrapper(model_type: str, text: Config, vision: Config, members: Config | None = None, **more: Any) -> Case:
    config = {"model_type": model_type, "text_config": text, "vision_config": vision, **(members or {})}
    return Case(config, "AutoModelForImageTextToText", warns="--mmproj takes", **more)


CASES = {
    "qwen2_vl": wrapper(
        "qwen2_vl",
        decoder("qwen2_vl_text", **QWEN2),
        {"depth": 3, "num_heads": 2, "embed_dim": 32, "hidden_size": 64},
        files=qwen2_files,
    ),
    "qwen2_5_vl": wrapper(
        "qwen2_5_vl",
        decoder("qwen2_5_vl_text", **QWEN2),
        QWEN_ENCODER | {"fullatt_block_indexes": [1, 3]},
        {"tie_word_embeddings": True},
        files=qwen2_files,
    ),
    "qwen3_vl": wrapper("qwen3_vl", decoder("qwen3_vl_text", **QWEN3, head_dim=16), QWEN3_ENCODER, files=qwen3_files),
    "qwen3_vl_moe": wrapper("qwen3_vl_moe", QWEN3_MOE, QWEN3_ENCODER, files=qwen3_files, edit=transpose_experts),
    "qwen3_vl_moe-resaved": wrapper(
        "qwen3_vl_moe",
        QWEN3_MOE,
        QWEN3_ENCODER,
        files=qwen3_files,
        no_converter="The converter cannot read the experts as transformers 5 saves them.",
    ),
    **{
        f"{kind}-vision": wrapper(
            kind,
            decoder(f"{kind}_text", **QWEN3_5, **more),
            QWEN3_5_ENCODER,
            files=qwen3_files,
            converter_options=qwen_next.NO_MTP,
        )
        for kind, more in {"qwen3_5": {}, "qwen3_5_moe": qwen_next.EXPERTS}.items()
    },
    "lfm2_vl": wrapper(
        "lfm2_vl",
        decoder("lfm2", **recurrent.LFM2, architectures=["Lfm2ForCausalLM"]),
        ENCODER | {"model_type": "siglip2_vision_model", "num_patches": 64, "vision_use_head": False},
        {"projector_hidden_size": 96},
        files=lfm2_files,
        renames={"vision_tower.": "vision_tower.vision_model."},
    ),
    "gemma4-vision": wrapper(
        "gemma4",
        gemma4.SMALL,
        GEMMA4_ENCODER | {"use_clipped_linears": True, "standardize": True},
        {"audio_config": GEMMA4_AUDIO},
        files=gemma4_files,
        adjust=set_limits,
        tolerance=3e-3,
    ),
    "gemma4-narrow-heads": wrapper(
        "gemma4",
        gemma4.SMALL,
        GEMMA4_ENCODER | {"head_dim": 8, "num_attention_heads": 8},
        files=gemma4_files,
        adjust=set_limits,
    ),
    "gemma4_unified-vision": wrapper(
        "gemma4_unified",
        gemma4.UNIFIED,
        {"patch_size": 4, "mm_embed_dim": 32, "output_proj_dims": 32, "mm_posemb_size": 24},
        {"audio_config": {}},
        files=unified_files,
        adjust=gemma4.temper,
    ),
    "gemma3-vision": wrapper(
        "gemma3",
        decoder("gemma3_text", head_dim=16, query_pre_attn_scalar=16, sliding_window=16, sliding_window_pattern=2),
        ENCODER | {"image_size": 32, "patch_size": 4},
        {"mm_tokens_per_image": 16},
        files=gemma3_files,
        renames={"^vision_tower.": "vision_tower.vision_model."},
        differs=dict.fromkeys(["token_embd.weight", "vocab_size"], "The converter drops the rows that have no token.")
        | {"attention.sliding_window_pattern": "The converter leaves it to llama.cpp's default."},
    ),
    **{
        kind: wrapper(
            kind,
            decoder("llama", architectures=["VLlama3ForCausalLM"]),
            ENCODER | {"image_size": 32, "patch_size": 4},
            files=idefics3_files,
        )
        for kind in ("idefics3", "smolvlm")
    },
    "pixtral": wrapper(
        "llava",
        MISTRAL,
        PIXTRAL | {"hidden_act": "silu"},
        {"vision_feature_layer": -1, "vision_feature_select_strategy": "full"},
        files=pixtral_files,
    ),
    "mistral3-vision": wrapper(
        "mistral3",
        MISTRAL,
        PIXTRAL,
        files=pixtral_files,
        differs={"general.architecture": "The converter calls it mistral3, which computes the same."},
    ),
}

# For each case whose projector is tested, the height and width of a picture that neither peer resizes.
PICTURES = {
    "qwen2_vl": (84, 112),
    "qwen2_5_vl": (168, 252),
    "qwen3_vl": (32, 56),
    "qwen3_vl_moe": (32, 56),
    "qwen3_5-vision": (32, 56),
    "qwen3_5_moe-vision": (32, 56),
    "lfm2_vl": (256, 320),
    "gemma4-vision": (84, 120),
    "gemma4-narrow-heads": (84, 120),
    "gemma4_unified-vision": (84, 120),
    "gemma3-vision": (32, 32),
    "idefics3": (64, 64),
    "smolvlm": (32, 64),
    "pixtral": (24, 40),
    "mistral3-vision": (24, 40),
}
ROW_END = {"v.token_embd.img_break": "The converter omits it, and llama.cpp then refuses the file."}
PROJECTOR_DIFFERS = {
    "qwen2_vl": {"vision.feed_forward_length": "The converter writes the output's length, and nothing reads it."},
    "gemma3-vision": {"mm.input_projection.weight": "The converter rounds it to F16."},
    "gemma4-narrow-heads": dict.fromkeys(
        ["vision.attention.head_dim", "vision.attention.head_count_kv"], "The converter assumes the usual heads."
    ),
    "pixtral": ROW_END,
    "mistral3-vision": ROW_END,
}
