"""KL divergence of ggufkit's files over that of llama-quantize's, on trained models."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from support.trained import trained_model, trained_path

from .common import Bench, geometric_mean, print_table, run
from .divergence import Judge

MODELS = ["gpt2", "smollm2"]

# A mix for each type with a search. The Q8_0, F16 and BF16 files are llama-quantize's, byte for byte.
MIXES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_M", "Q6_K", "IQ4_NL", "IQ4_XS"]
WORST_RATIO = 1.03


@dataclass(frozen=True)
class Comparison:
    ours: float
    peer: float
    error: float  # of the ratio

    @property
    def ratio(self) -> float:
        return self.ours / self.peer

    def cells(self) -> list[str]:
        return [f"{self.ours:.4f}", f"{self.peer:.4f}", f"{self.ratio:.3f} ± {self.error:.3f}"]


def compare(bench: Bench, judge: Judge, imatrix: Path | None, mix: str) -> Comparison:
    file = bench.scratch / f"{mix}.gguf"
    run(bench.ggufkit, "quantize", judge.model, file, mix, *(["--imatrix", imatrix] if imatrix else []))
    ours = judge.score_file(file)
    peer = judge.score_peer(mix, imatrix, file)
    file.unlink()
    print(f"{judge.model.name} {mix}: {ours.mean / peer.mean:.3f}", file=sys.stderr, flush=True)
    return Comparison(ours.mean, peer.mean, ours.ratio_error(peer))


def measure_quality(bench: Bench, texts: Path, chunks: int, models: list[str], mixes: list[str]) -> None:
    calibration, evaluation = texts / "calibration.txt", texts / "evaluation.txt"
    if not (calibration.is_file() and evaluation.is_file()):
        raise SystemExit(f"{texts} must hold calibration.txt and evaluation.txt: name another folder with --texts")
    for name in models:
        model = trained_model(name)
        if model is None:
            raise SystemExit(f"no trained model at {trained_path(name)}: put an F16 conversion there")
        judge = Judge(bench.peer, model, evaluation, chunks, bench.cache / "quality")
        with ThreadPoolExecutor(bench.threads) as pool:
            modes = {
                mode: list(pool.map(partial(compare, bench, judge, imatrix), mixes))
                for mode, imatrix in [("with an imatrix", judge.imatrix(calibration)), ("without", None)]
            }
        means = {mode: geometric_mean(result.ratio for result in results) for mode, results in modes.items()}
        rows = [[mix, *a.cells(), *b.cells()] for mix, a, b in zip(mixes, *modes.values(), strict=True)]
        rows.append(["Geometric mean", *(cell for mean in means.values() for cell in ("", "", f"{mean:.3f}"))])
        header = ["Mix", *(cell for mode in modes for cell in (f"ggufkit, {mode}", "llama-quantize", "Ratio"))]
        print_table(f"KL divergence: {name}, {chunks} chunks", header, rows)
        for mode, results in modes.items():
            bench.expect(means[mode] <= 1, f"{name}, {mode}: geometric mean at most 1.00")
            worst = max(result.ratio - result.error for result in results)
            bench.expect(worst <= WORST_RATIO, f"{name}, {mode}: no mix over {WORST_RATIO} beyond its error")
