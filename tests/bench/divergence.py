"""KL divergence of a quantized model from its source, as llama-perplexity measures it."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .common import run

CONTEXT = ["-c", "512", "-b", "512"]

# Several runs at once are quicker than one run on several threads.
ONE_THREAD = {"MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def cached(path: Path, make: Callable[[Path], object]) -> Path:
    """Makes `path` unless it exists. An interrupted run leaves nothing under that name."""
    if not path.exists():
        partial = path.with_name(f"partial-{os.getpid()}-{path.name}")
        make(partial)
        partial.rename(path)
    return path


@dataclass(frozen=True)
class Divergence:
    mean: float
    chunks: np.ndarray

    @staticmethod
    def parse(report: str) -> "Divergence":
        mean = re.search(r"^Mean    KLD:\s+(\S+)", report, re.MULTILINE)
        if mean is None:
            raise SystemExit(f"llama-perplexity printed no divergence:\n{report[-2000:]}")
        # The third figure with an error in each row is the mean over the chunks so far.
        rows = re.findall(r"^\s*\d+(?:\s+\S+ ±\s+\S+){2}\s+(\S+) ±", report, re.MULTILINE)
        totals = np.array(rows, float) * np.arange(1, len(rows) + 1)
        return Divergence(float(mean[1]), np.diff(totals, prepend=0.0))

    def ratio_error(self, other: "Divergence") -> float:
        """The standard error of self.mean / other.mean, by resampling the chunks that both were scored on."""
        picks = np.random.default_rng(0).integers(len(self.chunks), size=(2000, len(self.chunks)))
        return float(np.std(self.chunks[picks].sum(axis=1) / other.chunks[picks].sum(axis=1)))


class Judge:
    """Scores quantizations of one model. Slow results are kept in `store`, named by the digests of their inputs."""

    def __init__(self, peer: Path, model: Path, text: Path, chunks: int, store: Path) -> None:
        store.mkdir(parents=True, exist_ok=True)
        self.tools, self.model, self.store = peer / "bin", model, store
        self.options = [*CONTEXT, "-t", "1"]
        self.model_digest = digest(model)
        self.key = f"{self.model_digest}-{digest(text)}-{chunks}"
        self.logits = cached(
            store / f"{self.key}.kld",
            lambda out: self.perplexity(model, out, "-f", text, "--chunks", chunks),
        )

    def perplexity(self, model: Path, logits: Path, *more: object) -> str:
        return run(
            self.tools / "llama-perplexity",
            "-m",
            model,
            *self.options,
            "--kl-divergence-base",
            logits,
            *more,
            env=ONE_THREAD,
        )

    def imatrix(self, text: Path, chunks: int) -> Path:
        command = [self.tools / "llama-imatrix", "-m", self.model, "-f", text, *self.options, "--no-ppl"]
        return cached(
            self.store / f"{self.model_digest}-{digest(text)}-{chunks}-imatrix.gguf",
            lambda out: run(*command, "--chunks", chunks, "-o", out, env=ONE_THREAD),
        )

    def score(self, label: str, make: Callable[[], Path]) -> Divergence:
        """The divergence of the file that `make` returns, which `label` must identify."""

        def measure(out: Path) -> None:
            file, report = make(), ""
            for _ in range(5):  # it may exit before its log is written out
                if "Same top p:" not in report:
                    report = self.perplexity(file, self.logits, "--kl-divergence")
            Divergence.parse(report)
            out.write_text(report, encoding="utf-8")

        return Divergence.parse(cached(self.store / f"{self.key}-{label}.txt", measure).read_text(encoding="utf-8"))

    def score_file(self, path: Path) -> Divergence:
        return self.score(digest(path), lambda: path)

    def score_peer(self, mix: str, imatrix: Path | None, scratch: Path) -> Divergence:
        file = scratch / f"peer-{mix}.gguf"

        def quantize() -> Path:
            run(self.tools / "llama-quantize", *(["--imatrix", imatrix] if imatrix else []), self.model, file, mix)
            return file

        divergence = self.score(f"peer-{mix}-{digest(imatrix) if imatrix else 'plain'}", quantize)
        file.unlink(missing_ok=True)
        return divergence
