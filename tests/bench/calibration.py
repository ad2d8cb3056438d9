"""What size targets and calibration cost in time."""

import json
import statistics
from pathlib import Path

from .common import Bench, print_table, run
from .divergence import CONTEXT
from .files import MIB, MODEL, Cost, cost_of, generate, seconds_of
from .quality import Trial
from .targets import MODELS

CHUNKS = 16  # few, so that the rounding, whose time does not grow with them, is a large share
GROUPS = 4
TARGET = ["--target-bpw", 5.5]


def time_target(bench: Bench, title: str, model: Path, imatrix: Path) -> list[str]:
    out = bench.scratch / "out.gguf"
    command = [bench.ggufkit, "quantize", model, out, "--imatrix", imatrix, "--threads", bench.threads]
    turns = [[cost_of(bench, out, *command, *request).seconds for request in (["Q4_K_M"], TARGET)] for _ in range(3)]
    plain, target = map(statistics.median, zip(*turns, strict=True))
    bench.expect(target <= max(3 * plain, 5), f"{title}: a target takes at most 3x a plain run, or 5 s")
    return [title, f"{plain:.2f} s", f"{target:.2f} s", f"{target / plain:.1f}"]


def memory_for_groups(bench: Bench, model: Path, text: Path) -> int:
    """A cap under which the covariances take GROUPS passes."""
    out = bench.scratch / "probe.gguf"
    command = [bench.ggufkit, "calibrate", model, text, out, "--covariance", "--chunks", 1, "--context", 8, "--json"]
    memory = json.loads(run(*command, "--force"))["bytes"] // 2
    for _ in range(20):
        groups = json.loads(run(*command, "--force", "--memory", memory))["groups"]
        if groups == GROUPS:
            return int(memory)
        memory = memory * 11 // 10 if groups > GROUPS else memory * 7 // 8
    raise SystemExit(f"found no --memory that gives {model} {GROUPS} groups")


def time_calibration(bench: Bench, title: str, model: Path) -> list[str]:
    text, out, imatrix = bench.texts / "calibration.txt", bench.scratch / "out.gguf", bench.scratch / "peer.gguf"
    tools, threads = bench.peer / "bin", bench.threads
    gather = ["-m", model, "-f", text, "-o", imatrix, *CONTEXT, "--chunks", CHUNKS, "--no-ppl", "-t", threads]
    peer = seconds_of(tools / "llama-imatrix", *gather)
    peer += cost_of(bench, out, tools / "llama-quantize", "--imatrix", imatrix, model, out, "Q4_K_M", threads).seconds

    def ours(*options: object) -> Cost:
        command = [bench.ggufkit, "quantize", model, out, *TARGET, "--calibration", text, "--chunks", CHUNKS]
        return cost_of(bench, out, *command, "--threads", threads, *options)

    costs = ours(), ours("--memory", memory_for_groups(bench, model, text))
    bench.expect(costs[0].seconds <= 3 * peer, f"{title}: calibration takes at most 3x llama.cpp's two tools")
    cells = ([f"{cost.seconds:.0f} s", f"{cost.seconds / peer:.1f}", f"{cost.memory / MIB:.0f} MiB"] for cost in costs)
    return [title, f"{peer:.0f} s", *(cell for three in cells for cell in three)]


def measure_calibration(bench: Bench) -> None:
    trials = {MODELS[name]: Trial.of(bench, name) for name in ("smollm2", "gpt2")}
    rows = [time_target(bench, title, trial.judge.model, trial.imatrix) for title, trial in trials.items()]
    rows.append(time_target(bench, "The generated 984 MB", *generate(bench.scratch, MODEL)))
    print_table(f"A size target, {bench.threads} threads", ["Model", "Q4_K_M", "Target", "Ratio"], rows)

    rows = [time_calibration(bench, title, trial.judge.model) for title, trial in trials.items()]
    header = ["Model", "llama.cpp", "ggufkit", "Ratio", "Memory", f"In {GROUPS} groups", "Ratio", "Memory"]
    print_table(f"Calibration on {CHUNKS} chunks, {bench.threads} threads", header, rows)
