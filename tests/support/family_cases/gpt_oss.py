"""gpt-oss, with experts as floats and as MXFP4."""

from typing import Any

import numpy as np

from . import Case, Config, Tensors, decoder
from .deepseek import YARN

MODEL = decoder("gpt_oss", head_dim=32, num_local_experts=4, num_experts_per_tok=2, sliding_window=16)
PUBLISHED = {"experts_per_token": 2, "initial_context_length": 64}


def round_experts(model: Any) -> None:
    """Gives the experts values that MXFP4 holds with a scale of 1/16."""
    for name, weights in model.named_parameters():
        if name.endswith("_proj"):
            weights.copy_((weights * 16).round().clamp(-4, 4) / 16)


def pack_blocks(config: Config, tensors: Tensors) -> None:
    config["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}
    for name in [name for name in tensors if name.endswith("_proj")]:
        levels = np.rint(tensors.pop(name).swapaxes(1, 2) * 16).astype(int)
        levels = levels.reshape(*levels.shape[:2], -1, 32)
        codes = (np.array([0, 2, 4, 5, 6])[abs(levels)] | (levels < 0) << 3).astype(np.uint8)
        tensors[name + "_blocks"] = codes[..., ::2] | codes[..., 1::2] << 4
        tensors[name + "_scales"] = np.full(codes.shape[:3], 123, np.uint8)


CASES = {
    "gpt_oss": Case(MODEL | {"rope_parameters": YARN | {"truncate": True}}, members=PUBLISHED),
    "gpt_oss_mxfp4": Case(MODEL | {"rope_parameters": YARN}, adjust=round_experts, edit=pack_blocks),
    "gpt_oss_untruncated": Case(MODEL, warns="rounds the ends", tolerance=1e-2),
}
