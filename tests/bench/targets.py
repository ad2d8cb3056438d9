"""KL divergence under size targets and error feedback, over that of llama-quantize's file of the same size."""

import argparse
import inspect
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .common import Bench, geometric_mean, print_table, run
from .divergence import CALIBRATION_CHUNKS, Divergence, Judge, cached, digest
from .plot import Panel, draw
from .quality import Comparison, Trial

MODELS = {"smollm2": "SmolLM2-135M", "gpt2": "GPT-2", "gpt2-medium": "GPT-2 Medium"}
LOW, HIGH = ["IQ3_XXS", "Q2_K", "Q3_K_M"], ["IQ4_XS", "Q4_K_M"]
MIXES = [*LOW, *HIGH, "Q5_K_M"]
PINS = {"token_embd.weight": "--token-embedding-type", "output.weight": "--output-tensor-type"}


@dataclass(frozen=True)
class Way:
    name: str
    feedback: bool
    target: bool
    pinned: bool = False  # the embedding and the output keep llama-quantize's types

    @property
    def mixes(self) -> list[str]:
        return [*LOW, *HIGH] if self.feedback else MIXES[1:]


TARGET, FEEDBACK, BOTH = Way("Target", False, True), Way("Feedback", True, False), Way("Both", True, True)
WAYS = [TARGET, FEEDBACK, BOTH, Way("Target, pinned", False, True, True), Way("Both, pinned", True, True, True)]


@dataclass(frozen=True)
class Score:
    size: int
    types: dict[str, str]
    texts: dict[str, Divergence]


class Contest:
    """Every way at every size, on one model."""

    def __init__(self, bench: Bench, name: str) -> None:
        self.bench, self.name, self.trial = bench, name, Trial.of(bench, name)
        judge, text, code = self.trial.judge, bench.texts / "calibration.txt", bench.scratch / "code.txt"
        code.write_text(inspect.getsource(argparse), encoding="utf-8")
        self.judges = {"prose": judge, "code": Judge(bench.peer, judge.model, code, bench.chunks // 2, judge.store)}
        options = ["--covariance", "--chunks", CALIBRATION_CHUNKS, "--threads", bench.threads]
        self.calibration = cached(
            judge.store / f"{judge.model_digest}-{digest(text)}-calibration.gguf",
            lambda out: run(bench.ggufkit, "calibrate", judge.model, text, out, *options),
        )
        pairs = [(way, mix) for way in WAYS for mix in way.mixes]
        with ThreadPoolExecutor(bench.threads) as pool:
            self.peer = dict(zip(MIXES, pool.map(self.score_peer, MIXES), strict=True))
            self.ours = dict(zip(pairs, pool.map(lambda pair: self.score_ours(*pair), pairs), strict=True))

    def score(self, file: Path) -> Score:
        texts = {text: judge.score_file(file) for text, judge in self.judges.items()}
        tensors = json.loads(run(self.bench.ggufkit, "inspect", file, "--json"))["tensors"]
        score = Score(file.stat().st_size, {tensor["name"]: tensor["type"] for tensor in tensors}, texts)
        file.unlink()
        print(self.name, file.stem, *(f"{found.mean:.4f}" for found in texts.values()), file=sys.stderr, flush=True)
        return score

    def score_peer(self, mix: str) -> Score:
        file = self.bench.scratch / f"llama-quantize {mix}.gguf"
        command = [self.bench.peer / "bin/llama-quantize", "--imatrix", self.trial.imatrix]
        run(*command, self.trial.judge.model, file, mix, 1)
        return self.score(file)

    def score_ours(self, way: Way, mix: str) -> Score:
        file, peer = self.bench.scratch / f"{way.name} {mix}.gguf", self.peer[mix]
        options: list[object] = ["--target-size", peer.size] if way.target else [mix]
        options += ["--calibration", self.calibration] if way.feedback else ["--imatrix", self.trial.imatrix]
        for tensor, option in PINS.items():
            options += [option, peer.types[tensor]] if way.pinned and tensor in peer.types else []
        run(self.bench.ggufkit, "quantize", self.trial.judge.model, file, *options, "--threads", 1)
        return self.score(file)

    def compare(self, way: Way, mix: str, text: str = "prose") -> Comparison:
        return Comparison(self.ours[way, mix].texts[text], self.peer[mix].texts[text])

    def mean(self, way: Way, text: str = "prose") -> float:
        return geometric_mean(self.compare(way, mix, text).ratio for mix in way.mixes)


def tabulate(contest: Contest, text: str) -> None:
    def cell(way: Way, mix: str) -> str:
        if mix not in way.mixes:
            return ""
        result = contest.compare(way, mix, text)
        return f"{result.ratio:.2f} ± {result.error:.2f}"

    rows = [
        [mix, f"{peer.size / 1e6:.1f}", f"{peer.texts[text].mean:.4f}", *(cell(way, mix) for way in WAYS)]
        for mix, peer in contest.peer.items()
    ]
    rows.append(["Geometric mean", "", "", *(f"{contest.mean(way, text):.2f}" for way in WAYS)])
    print_table(f"{MODELS[contest.name]}, {text}", ["Size of", "MB", "llama-quantize", *(w.name for w in WAYS)], rows)


def judge_targets(contest: Contest) -> None:
    """The pinned ways are reported, and held only to their sizes."""

    def expect(met: bool, target: str) -> None:
        contest.bench.expect(met, f"{MODELS[contest.name]}: {target}")

    def within(mixes: list[str], limit: float) -> None:
        met = all(contest.compare(BOTH, mix).ratio <= limit for mix in mixes)
        expect(met, f"both, at most {limit} at the sizes of {', '.join(mixes)}")

    expect(contest.mean(TARGET) <= 0.85, "a target, at most 0.85")
    expect(contest.mean(FEEDBACK) <= 0.85, "feedback, at most 0.85")
    within(HIGH, 0.7)
    if contest.name != "smollm2":  # its rows fit no type that small
        within(LOW, 0.6)
    for text in contest.judges:
        results = {f"{way.name} {mix}": contest.compare(way, mix, text) for way, mix in contest.ours if not way.pinned}
        worse = [label for label, result in results.items() if result.ratio - result.error > 1]
        expect(not worse, f"nothing over 1 on {text} beyond its error {'; '.join(worse)}".strip())
    pairs = [(way, score, contest.peer[mix]) for (way, mix), score in contest.ours.items()]
    expect(all(ours.size <= peer.size for _, ours, peer in pairs), "no file larger than llama-quantize's")
    expect(all(ours.size >= 0.99 * peer.size for _, ours, peer in pairs), "no file more than 1% smaller")
    expect(all(way.target or ours.types == peer.types for way, ours, peer in pairs), "feedback changes no type")


def panel_of(contest: Contest) -> Panel:
    def line(scores: list[Score]) -> list[tuple[float, float]]:
        return sorted((score.size / 1e6, score.texts["prose"].mean) for score in scores)

    lines = {"llama-quantize --imatrix": line(list(contest.peer.values()))}
    for label, way in ("ggufkit --imatrix --target-size", TARGET), ("ggufkit --calibration --target-size", BOTH):
        lines[label] = line([contest.ours[way, mix] for mix in way.mixes])
    return Panel(MODELS[contest.name], lines)


def measure_targets(bench: Bench) -> None:
    panels = []
    for name in bench.models:
        contest = Contest(bench, name)
        for text in contest.judges:
            tabulate(contest, text)
        judge_targets(contest)
        panels.append(panel_of(contest))
    plot = bench.build / "divergence.svg"
    plot.write_text(draw(panels, "File size, MB", "KL divergence from F16"), encoding="utf-8")
    print(f"\nThe plot is {plot}")
