"""The files that make a checkpoint an embedding model, a reranker or a rotated model."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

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
