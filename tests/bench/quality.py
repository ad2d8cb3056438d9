"""KL divergence of ggufkit's files over that of llama-quantize's, on trained models."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from support.trained import trained_model, trained_path

from .common import Bench, geometric_mean, print_table, run
from .divergence import Divergence, Judge

MODELS = ["gpt2", "smollm2"]

# A mix for each type with a search. The Q8_0, F16 and BF16 files are llama-quantize's, byte for byte.
MIXES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_M", "Q6_K", "IQ4_NL", "IQ4_XS"]
LOW_BIT_MIXES = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_M", "IQ3_XXS", "IQ3_S"]  # IQ2_M is of type IQ2_S
EFFORTS = ["fast", "default", "best"]
WORST_RATIO = 1.03
CALIBRATION_CHUNKS = 64


@dataclass(frozen=True)
class Comparison:
    ours: Divergence
    other: Divergence

    @property
    def ratio(self) -> float:
        return self.ours.mean / self.other.mean

    @property
    def error(self) -> float:
        return self.ours.ratio_error(self.other)

    def __str__(self) -> str:
        return f"{self.ratio:.2f} ± {self.error:.2f}"

    def cells(self) -> list[str]:
        return [f"{self.ours.mean:.4f}", f"{self.other.mean:.4f}", f"{self.ratio:.3f} ± {self.error:.3f}"]


@dataclass(frozen=True)
class Trial:
    """One trained model, and the importance matrix that both quantizers get."""

    bench: Bench
    judge: Judge
    imatrix: Path

    @staticmethod
    def of(bench: Bench, name: str) -> "Trial":
        texts = bench.texts
        calibration, evaluation = texts / "calibration.txt", texts / "evaluation.txt"
        if not (calibration.is_file() and evaluation.is_file()):
            raise SystemExit(f"{texts} must hold calibration.txt and evaluation.txt: name another folder with --texts")
        model = trained_model(name)
        if model is None:
            raise SystemExit(f"no trained model at {trained_path(name)}: put an F16 conversion there")
        judge = Judge(bench.peer, model, evaluation, bench.chunks, bench.cache / "quality")
        return Trial(bench, judge, judge.imatrix(calibration, CALIBRATION_CHUNKS))

    def quantize(self, mix: str, weighted: bool, effort: str) -> Path:
        file = self.bench.scratch / f"{mix}.gguf"
        options = ["--effort", effort, "--threads", self.bench.threads, *(["--imatrix", self.imatrix] * weighted)]
        run(self.bench.ggufkit, "quantize", self.judge.model, file, mix, *options)
        return file

    def score(self, mix: str, weighted: bool, effort: str) -> Divergence:
        file = self.quantize(mix, weighted, effort)
        divergence = self.judge.score_file(file)
        file.unlink()
        print(f"{self.judge.model.name} {mix} {effort}: {divergence.mean:.4f}", file=sys.stderr, flush=True)
        return divergence

    def ours(self, mixes: list[str], weighted: bool, effort: str = "default") -> list[Divergence]:
        with ThreadPoolExecutor(self.bench.threads) as pool:
            return list(pool.map(lambda mix: self.score(mix, weighted, effort), mixes))

    def against_peer(self, mixes: list[str], weighted: bool) -> list[Comparison]:
        imatrix = self.imatrix if weighted else None
        with ThreadPoolExecutor(self.bench.threads) as pool:
            peers = list(pool.map(lambda mix: self.judge.score_peer(mix, imatrix, self.bench.scratch), mixes))
        return list(map(Comparison, self.ours(mixes, weighted), peers))

    def seconds(self, mix: str, effort: str) -> float:
        start = time.perf_counter()
        self.quantize(mix, True, effort).unlink()
        return time.perf_counter() - start


def report(bench: Bench, title: str, mixes: list[str], modes: dict[str, list[Comparison]], target: float) -> None:
    means = {mode: geometric_mean(result.ratio for result in results) for mode, results in modes.items()}
    rows = [[mix, *(cell for results in modes.values() for cell in results[i].cells())] for i, mix in enumerate(mixes)]
    rows.append(["Geometric mean", *(cell for mean in means.values() for cell in ("", "", f"{mean:.3f}"))])
    header = ["Mix", *(cell for mode in modes for cell in (f"ggufkit, {mode}", "llama-quantize", "Ratio"))]
    print_table(f"KL divergence: {title}", header, rows)
    for mode, results in modes.items():
        bench.expect(means[mode] <= target, f"{title}, {mode}: geometric mean at most {target:.2f}")
        worst = max(result.ratio - result.error for result in results)
        bench.expect(worst <= WORST_RATIO, f"{title}, {mode}: no mix over {WORST_RATIO} beyond its error")


def measure_quality(bench: Bench) -> None:
    for name in MODELS:
        trial = Trial.of(bench, name)
        modes = {"with an imatrix": trial.against_peer(MIXES, True), "without": trial.against_peer(MIXES, False)}
        report(bench, name, MIXES, modes, target=1.0)


def measure_low_bit(bench: Bench) -> None:
    """On GPT-2 alone, since most of SmolLM2's rows fit no codebook type."""
    results = Trial.of(bench, "gpt2").against_peer(LOW_BIT_MIXES, True)
    report(bench, "gpt2, codebook types", LOW_BIT_MIXES, {"with an imatrix": results}, target=0.97)


def measure_efforts(bench: Bench) -> None:
    trial, mixes = Trial.of(bench, "gpt2"), [*LOW_BIT_MIXES, "Q2_K", "Q4_K_M"]
    scores = {effort: trial.ours(mixes, True, effort) for effort in EFFORTS}
    best = list(map(Comparison, scores["best"], scores["default"]))
    rows = [
        [mix, *(f"{trial.seconds(mix, e):.1f} s, {scores[e][i].mean:.4f}" for e in EFFORTS), best[i].cells()[-1]]
        for i, mix in enumerate(mixes)
    ]
    rows.append(["Geometric mean", *(f"{geometric_mean(s.mean for s in scores[e]):.4f}" for e in EFFORTS), ""])
    print_table(f"Time and KL divergence: gpt2, {bench.threads} threads", ["Mix", *EFFORTS, "best / default"], rows)
    worse = [mix for mix, result in zip(mixes, best, strict=True) if result.ratio - result.error > 1]
    bench.expect(not worse, f"best is no worse than the default beyond its error {' '.join(worse)}".strip())
