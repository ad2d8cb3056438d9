"""Tiny configurations of the families that `convert` reads. Each module here is a lineage, with a dictionary CASES.

PyTorch's Python imports this package too, so it may use only NumPy and the standard library. The JSON file beside a
module records what transformers saved for each case, and the digest of its conversion.
"""

import importlib
import itertools
import json
import pkgutil
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Config = dict[str, Any]
Tensors = dict[str, NDArray[Any]]
Shapes = Mapping[str, Sequence[Any]]  # a name may hold lists such as {0,1}, and a shape may end with NumPy's type

TOKENS = {"vocab_size": 320, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}

SCALED = {"rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 32}
YARN = SCALED | {"rope_type": "yarn"}
LLAMA3 = SCALED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
USUAL_PATTERN = {"attention.sliding_window_pattern": "the converter takes every fourth layer for a full one"}


@dataclass(frozen=True)
class Case:
    config: Config  # for AutoConfig.for_model(), with "model_type"; TOKENS is added, also to any "text_config"
    model_class: str = "AutoModelForCausalLM"  # or any other class of transformers
    original_format: bool = True  # if False, tensors are saved as transformers holds them, such as experts stacked
    tokenizer: str = "llama-bpe"  # one of tokenizer_files.KINDS, or "" if `files` writes it

    # Hooks, in their order. A kept result is made again when a hook's own source changes.
    files: Callable[[Path], None] | None = None  # adds files to the folder, once the tokenizer is there
    adjust: Callable[[Any], None] | None = None  # changes the PyTorch model, once its weights are random
    edit: Callable[[Config, Tensors], None] | None = None  # changes what was saved, once the logits are recorded

    # These change what was saved too, before `edit`, so that it is spelt as published checkpoints are.
    members: Config = field(default_factory=dict)  # of config.json, from which None removes one
    renames: Mapping[str, str] = field(default_factory=dict)  # for re.sub(), on the tensors' names

    # Patterns of the tensors and keys (without "ARCHITECTURE.") in which we differ from the converter, and why.
    differs: Mapping[str, str] = field(default_factory=dict)
    compares_vocabulary: bool = False  # the converter's own vocabulary step runs, and tokenizer.* is compared too
    converter_reads_file: bool = False  # for a converter that needs members which transformers 5 respells
    converter_options: Sequence[str] = ()
    options: Sequence[str] = ()  # for ggufkit convert
    warns: str = ""  # a part of what ggufkit must warn of; otherwise it must not warn
    tolerance: float = 1e-3  # of the logits' range
    llama_options: Sequence[str] = ()  # without which llama.cpp computes something else

    # Why a peer cannot judge. The reference page prints these, so each is a whole sentence.
    no_converter: str = ""
    no_transformers: str = ""  # llama.cpp then only has to give finite logits
    stands_in: bool = False  # with no_transformers: `config` names a class that computes the same, to compare with
    runs_alone: bool = True  # if False, with no_transformers: it is a draft model, so there are no logits at all
    shapes: Shapes | None = None  # with no_transformers: `config` is the whole file, and these are the tensors
    outputs_test: str = ""  # for a model without logits, the test file that compares its outputs with transformers'

    def settings(self) -> Config:
        if "text_config" in self.config:
            return self.config | {"text_config": TOKENS | self.config["text_config"]}
        return TOKENS | self.config


def decoder(model_type: str, **changes: Any) -> Config:
    """The usual sizes under their usual names."""
    return {"model_type": model_type, **SIZES, **changes}


def own_code(name: str, model_type: str, like: Config, /, **members: Any) -> Case:
    """A class that transformers lacks, whose checkpoint is made by one that computes the same."""
    code = {"AutoModelForCausalLM": f"modeling_{model_type}.{name}"}
    members = {"architectures": [name], "model_type": model_type, "auto_map": code, **members}
    why = f"transformers lacks the class, so its `{like['model_type']}` stood in for the logits."
    return Case(like, members=members, no_transformers=why, stands_in=True)


@cache
def lineages() -> dict[str, dict[str, Case]]:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return {name: importlib.import_module(f"{__name__}.{name}").CASES for name in names}


@cache
def all_cases() -> dict[str, Case]:
    cases = {name: case for lineage in lineages().values() for name, case in lineage.items()}
    assert len(cases) == sum(map(len, lineages().values())), "two lineages have a case of the same name"
    return cases


# ---- Tensors' names and shapes ----


def fold(tensors: Tensors) -> Shapes:
    """The shapes, with one name for the tensors that differ only in the numbers of their layers and experts."""
    groups: dict[tuple[str, tuple[Any, ...]], list[list[str]]] = defaultdict(list)
    for name, array in sorted(tensors.items()):
        shape = array.shape if array.dtype == np.float32 else (*array.shape, array.dtype.name)
        groups[re.sub(r"(?<=\.)\d+(?=\.)", "{}", name), shape].append(re.findall(r"(?<=\.)\d+(?=\.)", name))
    shapes = {}
    for (template, shape), places in groups.items():
        axes = [sorted(set(axis), key=int) for axis in zip(*places, strict=True)]
        is_grid = len(list(itertools.product(*axes))) == len(places)
        for numbers in [["{" + ",".join(axis) + "}" for axis in axes]] if is_grid else places:
            shapes[template.format(*numbers)] = list(shape)
    return shapes


def unfold(pattern: str) -> Iterator[str]:
    parts = [part.split(",") if i % 2 else [part] for i, part in enumerate(re.split("[{}]", pattern))]
    return map("".join, itertools.product(*parts))


def seeded(shapes: Shapes) -> Tensors:
    """Random tensors, each of which depends only on its name and shape."""
    tensors: Tensors = {}
    for pattern, shape in shapes.items():
        sizes, kind = (shape[:-1], shape[-1]) if shape and isinstance(shape[-1], str) else (shape, "float32")
        for name in unfold(pattern):
            values = np.asarray(np.random.default_rng(zlib.crc32(name.encode())).random(tuple(sizes), np.float32))
            least = name.endswith("_sizes")  # a size cannot be 0
            tensors[name] = np.asarray((values - 0.5) / 2 if "float" in kind else values * 2 + least, kind)
    return tensors


# ---- The records ----


def record_path(name: str) -> Path:
    return next(Path(__file__).with_name(f"{file}.json") for file, cases in lineages().items() if name in cases)


@cache
def _records(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_text(encoding="utf-8"))) if path.is_file() else {}


def record_of(name: str) -> dict[str, Any]:
    """Has "digest", "config" and "shapes"."""
    records = _records(record_path(name))
    assert name in records, f"run GGUFKIT_WRITE_DIGESTS=1 ./dev test --full -n0 -k 'test_family_cases and {name}'"
    return dict(records[name])


def write_record(name: str, record: dict[str, Any]) -> None:
    path = record_path(name)
    records = _records(path)
    records[name] = record
    kept = sorted(records.keys() & lineages()[path.stem].keys())
    lines = [f'"{each}":{json.dumps(records[each], separators=(",", ":"))}' for each in kept]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
