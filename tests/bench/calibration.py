"""What size targets and calibration cost in time."""

import statistics

from .common import Bench, print_table
from .divergence import CONTEXT
from .files import MIB, MODEL, cost_of, generate, seconds_of
from .targets import MODELS


def time_target(bench: Bench) -> None:
    (model, imatrix), out = generate(bench.scratch, MODEL), bench.scratch / "out.gguf"
    command = [bench.ggufkit, "quantize", model, out, "--imatrix", imatrix, "--threads", bench.threads]
    requests: list[list[object]] = [["Q4_K_M"], ["--target-bpw", 5.5]]
    turns = [[cost_of(bench, out, *command, *request).seconds for request in requests] for _ in range(3)]
    plain, target = map(statistics.median, zip(*turns, strict=True))
    row = [f"{plain:.2f} s", f"{target:.2f} s", f"{target / plain:.1f}"]
    print_table(f"A size target on the generated model, {bench.threads} threads", ["Q4_K_M", "Target", "Ratio"], [row])
    bench.expect(target <= max(3 * plain, 5), "a target takes at most 3x a plain run, or 5 s")


def time_calibration(bench: Bench) -> None:
    model, text, out = MODELS["smollm2"], bench.texts / "calibration.txt", bench.scratch / "out.gguf"
    source, options = model.convert(bench), ["--chunks", model.chunks, "--threads", bench.threads]
    gather = ["-m", source, "-f", text, "-o", bench.scratch / "imatrix.gguf", *CONTEXT, "--no-ppl"]
    peer = seconds_of(bench.peer / "bin/llama-imatrix", *gather, *options)
    ours = cost_of(bench, out, bench.ggufkit, "quantize", source, out, "Q4_K_M", "--calibration", text, *options)
    row = [f"{peer:.0f} s", f"{ours.seconds:.0f} s", f"{ours.seconds / peer:.1f}", f"{ours.memory / MIB:.0f} MiB"]
    title = f"Calibrating and rounding {model.title}, {bench.threads} threads"
    print_table(title, ["llama-imatrix", "ggufkit", "Ratio", "Memory"], [row])
    bench.expect(ours.seconds <= 3 * peer, "calibrating and rounding take at most 3x llama-imatrix")


def measure_calibration(bench: Bench) -> None:
    time_target(bench)
    time_calibration(bench)
