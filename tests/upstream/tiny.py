"""A tiny model of each architecture."""

import shutil
import tempfile
from pathlib import Path

from support.container import Gguf
from support.programs import Program

from .headers import pack, read_header
from .judges import Judges, Upstream, refusal_in
from .ours import MODELS, UNWANTED, start_of


def their_models(upstream: Upstream) -> dict[str, Gguf]:
    """The models that llama.cpp's test-llama-archs writes, which have every optional tensor."""
    folder = upstream.folder() / "headers"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:  # they take 1.3 GB
            Program(upstream.programs / "test-llama-archs")("--seed", 1, "-o", scratch, errors="replace")
            headers = Path(scratch, "headers")
            headers.mkdir()
            for path in Path(scratch).glob("*.gguf"):
                (headers / path.stem).write_bytes(pack(_read(path)))
            if not folder.exists():  # another process may have been quicker
                shutil.move(headers, folder)
    return {path.name: _read(path) for path in sorted(folder.iterdir())}


def our_models(judges: Judges) -> dict[str, Gguf]:
    """Models of the other architectures. Their keys are ours, and their tensors' names and shapes are the loader's."""
    models = {}
    for name in MODELS:
        start = start_of(name)
        tensors = {tensor.name: tensor for tensor in [*start.tensors, *judges.made(start)]}
        model = judges.mended(Gguf(start.keys, list(tensors.values())))
        assert model, f"ours.py: {name}: {refusal_in(judges.ask('make', start))}"
        models[name] = Gguf(model.keys, [t for t in model.tensors if UNWANTED.get(name, "?") not in str(t.name)])
    return models


def _read(path: Path) -> Gguf:
    with path.open("rb") as file:
        return read_header(file)
