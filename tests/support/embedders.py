"""The files that make a checkpoint an embedding model, a reranker or a rotated model."""

from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from .checkpoints import make_checkpoint, save
from .tokenizer_files import write_json

IDENTITY = "torch.nn.modules.linear.Identity"
YES, NO = 300, 301


def write_modules(folder: Path, *modules: tuple[str, dict[str, Any] | None]) -> None:
    """Lists sentence-transformers' modules: the transformer, and then each class with its settings, if it has any."""
    listed = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.base.modules.transformer.Transformer"}]
    for i, (kind, settings) in enumerate(modules, 1):
        listed.append({"idx": i, "name": str(i), "path": f"{i}_{kind}", "type": f"sentence_transformers.models.{kind}"})
        if settings is not None:
            (folder / f"{i}_{kind}").mkdir(exist_ok=True)
            write_json(folder / f"{i}_{kind}" / "config.json", settings)
    write_json(folder / "modules.json", listed)


def add_answers(folder: Path) -> None:
    """Adds a reranker's two answers to a tokenizer of 300 tokens."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(["yes", "no"])
    assert (tokenizer.token_to_id("yes"), tokenizer.token_to_id("no")) == (YES, NO)
    tokenizer.save(str(folder / "tokenizer.json"))


def hadamard_manifest(names: list[str], block: int, signs: dict[str, list[int]] | None = None) -> dict[str, Any]:
    """What hadamard_packing.json holds for a model in which these tensors are rotated."""
    return {
        "schema_version": 2,
        "kind": "hadamard-weight-fold",
        "status": "requires-matching-runtime",
        "transform": {
            "name": "normalized-signed-sylvester-walsh-hadamard",
            "block_size": block,
            "sign_mode": "explicit" if signs else "identity",
        },
        "signs": signs,
        "tensors": [
            {"name": name, "axis": -1} | ({"role": "inverse-after-lookup"} if "embed" in name else {}) for name in names
        ],
    }


def write_examples(root: Path) -> None:
    """Two small checkpoints, `embedder` and `Qwen3-Reranker`, that between them have every kind of optional file."""
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    scaling = {"rope_type": "linear", "factor": 2, "novel": 1}
    folder = make_checkpoint("qwen3", "BF16", is_causal=False, novel=1, rope_scaling=scaling, **sizes).write(
        root / "embedder"
    )
    write_modules(folder, ("Pooling", {"pooling_mode": "mean"}), ("Dense", {"activation_function": IDENTITY}))
    save(folder / "2_Dense/model.safetensors", {"linear.weight": np.ones((8, 32), np.float32)})
    write_json(folder / "hadamard_packing.json", hadamard_manifest(["lm_head.weight"], 32, {"32": [1, -1] * 16}))
    add_answers(make_checkpoint("qwen3", "BF16", **sizes).write(root / "Qwen3-Reranker"))
