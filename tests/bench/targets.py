"""KL divergence under size targets and error feedback, over that of llama-quantize's file of the same size."""

import argparse
import inspect
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .common import Bench, geometric_mean, print_table, run
from .divergence import Divergence, Judge, cached, digest
from .plot import Panel, draw
from .quality import Comparison

GOALS = {"IQ2_M": 0.45, "IQ3_XXS": 0.45, "IQ4_XS": 0.55, "Q4_K_M": 0.55}  # with feedback
IMATRIX, FEEDBACK, PINNED = WAYS = "Imatrix", "Feedback", "Pinned"
TEXT_CHUNKS = 4  # of code and of chat
AUTO_CHUNKS = 16


@dataclass(frozen=True)
class Model:
    title: str
    repository: str
    chunks: int  # to calibrate on
    mixes: tuple[str, ...] = tuple(GOALS)

    def convert(self, bench: Bench) -> Path:
        path = bench.cache / "models" / f"{self.title}-bf16.gguf"
        path.parent.mkdir(exist_ok=True)
        if not path.exists():
            run(bench.ggufkit, "convert", f"hf://{self.repository}", path, "BF16")
        return path


MODELS = {
    "smollm2": Model("SmolLM2-1.7B", "HuggingFaceTB/SmolLM2-1.7B-Instruct", 64),
    "granite": Model("Granite-3.1-1B-A400M", "ibm-granite/granite-3.1-1b-a400m-instruct", 32),
    "smollm3": Model("SmolLM3-3B", "HuggingFaceTB/SmolLM3-3B", 32, ("IQ4_XS",)),
}


class Contest:
    """Every way at every size, on one model. The calibrations and llama-quantize's files are cached."""

    def __init__(self, bench: Bench, model: Model) -> None:
        self.bench, self.model, self.source = bench, model, model.convert(bench)
        self.judge = self.judge_on(bench.texts / "evaluation.txt", bench.chunks)
        self.text = bench.texts / "calibration.txt"
        self.key = f"{self.judge.model_digest}-{digest(self.text)}-{model.chunks}"
        self.imatrix = self.judge.imatrix(self.text, model.chunks)
        calibration = self.calibrate("calibration", self.source, self.text, "--covariance", "--chunks", model.chunks)
        self.options: dict[str, list[object]] = {
            IMATRIX: ["--imatrix", self.imatrix],
            FEEDBACK: ["--calibration", calibration],
        }

    def judge_on(self, text: Path, chunks: int) -> Judge:
        return Judge(self.bench.peer, self.source, text, chunks, self.bench.cache / "quality")

    def stored(self, label: str) -> Path:
        return self.judge.store / f"{self.key}-{label}.gguf"

    def calibrate(self, label: str, source: Path, text: object, *options: object) -> Path:
        command = [self.bench.ggufkit, "calibrate", source, text]
        return cached(self.stored(label), lambda out: run(*command, out, *options, "--threads", self.bench.threads))

    def peer_file(self, mix: str) -> Path:
        command = [self.bench.peer / "bin/llama-quantize", "--imatrix", self.imatrix, self.source]
        return cached(self.stored(f"peer-{mix}"), lambda out: run(*command, out, mix, 1))

    def our_file(self, mix: str, label: str, *options: object) -> Path:
        file, size = self.bench.scratch / f"{label} {mix}.gguf", self.peer_file(mix).stat().st_size
        run(self.bench.ggufkit, "quantize", self.source, file, "--target-size", size, *options, "--threads", 1)
        self.bench.expect(0.99 * size <= file.stat().st_size <= size, f"{file.stem}: within 1% under the peer's size")
        return file

    def score(self, way: str, mix: str) -> Divergence:
        tensors = json.loads(run(self.bench.ggufkit, "inspect", self.peer_file(mix), "--json"))["tensors"]
        embedding = next(tensor["type"] for tensor in tensors if tensor["name"] == "token_embd.weight")
        options = self.options.get(way) or [*self.options[FEEDBACK], "--token-embedding-type", embedding]
        file = self.our_file(mix, way, *options)
        divergence = self.judge.score_file(file)
        file.unlink()
        print(self.model.title, file.stem, f"{divergence.mean:.4f}", file=sys.stderr, flush=True)
        return divergence


def compare_ways(contest: Contest) -> Panel:
    bench, title, mixes = contest.bench, contest.model.title, contest.model.mixes
    pairs = [(way, mix) for way in WAYS for mix in mixes]
    with ThreadPoolExecutor(bench.threads) as pool:
        peer = dict(
            zip(mixes, pool.map(lambda mix: contest.judge.score_file(contest.peer_file(mix)), mixes), strict=True)
        )
        scores = pool.map(lambda pair: Comparison(contest.score(*pair), peer[pair[1]]), pairs)
        ours = dict(zip(pairs, scores, strict=True))
    sizes = {mix: contest.peer_file(mix).stat().st_size / 1e6 for mix in mixes}
    rows = [[mix, f"{sizes[mix]:.0f}", f"{peer[mix].mean:.4f}", *(str(ours[w, mix]) for w in WAYS)] for mix in mixes]
    print_table(title, ["Size of", "MB", "llama-quantize", *WAYS], rows)

    for mix in mixes:
        bench.expect(ours[FEEDBACK, mix].ratio <= GOALS[mix], f"{title}: at most {GOALS[mix]} at the size of {mix}")
    ratios = [ours[IMATRIX, mix].ratio for mix in mixes]
    bench.expect(max(ratios) <= 1 and geometric_mean(ratios) <= 0.8, f"{title}: an imatrix averages 0.8, none over 1")
    lines = {"llama-quantize --imatrix": [(sizes[mix], peer[mix].mean) for mix in mixes]}
    for label, way in ("ggufkit --imatrix", IMATRIX), ("ggufkit --calibration", FEEDBACK):
        lines[label] = [(sizes[mix], ours[way, mix].ours.mean) for mix in mixes]
    return Panel(title, lines)


def compare_auto(contest: Contest) -> None:
    """llama-perplexity reads chat markers as plain text, so `eval` scores the chats."""
    bench, code = contest.bench, contest.bench.scratch / "code.txt"
    code.write_text(inspect.getsource(argparse), encoding="utf-8")
    auto = contest.calibrate("auto", contest.source, "auto", "--covariance", "--chunks", AUTO_CHUNKS)
    files = contest.our_file("Q4_K_M", "auto", "--calibration", auto), contest.peer_file("Q4_K_M")
    judges = {"Prose": contest.judge, "Code": contest.judge_on(code, TEXT_CHUNKS)}
    found = {name: [judge.score_file(file).mean for file in files] for name, judge in judges.items()}
    chats = [Path(__file__).with_name("chat.txt"), "--parse-special", "--chunks", TEXT_CHUNKS, "--json"]
    found["Chat"] = [
        file["kld"] for file in json.loads(run(bench.ggufkit, "eval", contest.source, *files, *chats))["files"]
    ]
    rows = [[name, f"{theirs:.4f}", f"{ours / theirs:.2f}"] for name, (ours, theirs) in found.items()]
    print_table(f"{contest.model.title} with `auto`, at the size of Q4_K_M", ["Text", "llama-quantize", "Ratio"], rows)
    bench.expect(all(ours <= 0.7 * theirs for ours, theirs in found.values()), "`auto` is at most 0.7 on each text")


def measure_targets(bench: Bench) -> None:
    contests = {name: Contest(bench, MODELS[name]) for name in bench.models}
    panels = [compare_ways(contest) for contest in contests.values()]
    if "smollm2" in contests:
        compare_auto(contests["smollm2"])
    plot = bench.build / "divergence.svg"
    plot.write_text(draw(panels[:2], "File size, MB", "KL divergence from BF16"), encoding="utf-8")
    print(f"\nThe plot is {plot}")
