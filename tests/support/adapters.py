"""Adapters as PEFT saves them, with seeded random weights, and their merging by NumPy."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .checkpoints import Checkpoint, save, widen
from .tokenizer_files import write_json

PREFIX = "base_model.model."
LINEAR = r"(_proj|\.w\d|\.c_\w+|gate)$"


@dataclass
class Adapter:
    config: dict[str, Any]
    tensors: dict[str, NDArray[Any]]
    changes: dict[str, NDArray[np.float64]]  # what it adds to each of the base's tensors

    def write(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / "adapter_config.json", self.config)
        save(folder / "adapter_model.safetensors", self.tensors)
        return folder

    def replace(self, base: Checkpoint, name: str) -> "Adapter":
        """Trains a whole tensor, as modules_to_save does."""
        values = np.random.default_rng(2).standard_normal(base.tensors[name].shape, np.float32) / 8
        self.tensors[PREFIX + name], self.changes[name] = values, values - widen(base.tensors[name]).astype(np.float64)
        return self

    def merged(self, base: Checkpoint, scale: float = 1) -> Checkpoint:
        tensors = {name: widen(array) + scale * self.changes.get(name, 0) for name, array in base.tensors.items()}
        return Checkpoint(base.config, {name: array.astype(np.float32) for name, array in tensors.items()})


def make_adapter(base: Checkpoint, targets: str = LINEAR, seed: int = 1, **settings: Any) -> Adapter:
    """It has a pair for each module whose name `targets` matches."""
    config: dict[str, Any] = {
        "peft_type": "LORA",
        "r": 4,
        "lora_alpha": 6,
        "bias": "none",
        "use_dora": False,
    } | settings
    random, adapter = np.random.default_rng(seed), Adapter(config, {}, {})
    for name, weights in base.tensors.items():
        module = name.removesuffix(".weight")
        if module == name or not re.search(targets, module):
            continue
        rank, alpha = (
            next(
                (n for key, n in config.get(table, {}).items() if re.match(rf"(.*\.)?({key})$", module)), config[usual]
            )
            for table, usual in [("rank_pattern", "r"), ("alpha_pattern", "lora_alpha")]
        )
        is_embedding = module.endswith("embed_tokens")
        is_flipped = is_embedding or base.config.get("model_type") == "gpt2"
        outputs, inputs = weights.shape[::-1] if is_flipped else weights.shape
        a, b = (random.standard_normal(shape, np.float32) / 8 for shape in [(rank, inputs), (outputs, rank)])
        stem = PREFIX + module + (".lora_embedding_{}" if is_embedding else ".lora_{}.weight")
        adapter.tensors |= {stem.format("A"): a, stem.format("B"): b}
        change = b.astype(np.float64) @ a * alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
        adapter.changes[name] = change.T if is_flipped else change
    return adapter
