"""A tiny model of each architecture."""

import shutil
import tempfile
from pathlib import Path

from support.container import Gguf
from support.programs import Program

from .headers import pack, read_header
from .judges import Upstream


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


def _read(path: Path) -> Gguf:
    with path.open("rb") as file:
        return read_header(file)
