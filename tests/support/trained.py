"""Small trained models, for the tests and measurements that random weights cannot serve."""

import os
import subprocess
import sys
from pathlib import Path

CHECKPOINTS = {"gpt2": "openai-community/gpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
CONVERTER = Path(__file__).resolve().parents[3] / "shared" / "tools" / "hf_to_f16.py"


def trained_path(name: str) -> Path:
    """Where the F16 file of one of those is kept."""
    cache = Path(os.environ.get("GGUFKIT_CACHE") or Path.home() / ".cache" / "ggufkit")
    return cache / "models" / f"{name}-f16.gguf"


def trained_model(name: str) -> Path | None:
    """The cached file, made first if a converter lies beside the checkout. None if it cannot be had."""
    path = trained_path(name)
    if not path.is_file() and CONVERTER.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        if subprocess.run([sys.executable, CONVERTER, CHECKPOINTS[name], partial], check=False).returncode == 0:
            partial.rename(path)
        partial.unlink(missing_ok=True)
    return path if path.is_file() else None
