"""The time and memory of whole runs, against llama-quantize's."""

import filecmp
import json
import os
import statistics
import time
from dataclasses import dataclass, replace
from pathlib import Path

from support.models import Llama, make_imatrix, make_model

from .common import Bench, print_table, run

MODEL = Llama(width=2048, ffn=5632, layers=8, vocab=32000, group=4)
MIB = 1 << 20
MEMORY_LIMIT = 256 * MIB
START_LIMIT = 0.05  # seconds

# What publishers offer.
MANY_MIXES = """IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ2_M Q2_K_S Q2_K IQ3_XXS IQ3_XS IQ3_S IQ3_M Q3_K_S Q3_K_M Q3_K_L
    IQ4_XS IQ4_NL Q4_0 Q4_1 Q4_K_S Q4_K_M Q5_K_S Q5_K_M Q6_K Q8_0"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    synced: float  # until the output is on the disk too
    memory: int


def cost_of(bench: Bench, output: Path, *command: object) -> Cost:
    """Runs a command that writes `output`, after earlier writes have drained."""
    report = bench.scratch / "memory.txt"
    os.sync()
    start = time.perf_counter()
    # GNU time, because a child forked from this process would report this process's peak.
    run("time", "--format=%M", f"--output={report}", *command)
    seconds = time.perf_counter() - start
    with output.open("rb") as file:
        os.fsync(file.fileno())
    synced = time.perf_counter() - start
    output.unlink()
    return Cost(seconds, synced, int(report.read_text()) * 1024)


def median(costs: list[Cost]) -> Cost:
    seconds, synced = (statistics.median(getattr(cost, name) for cost in costs) for name in ("seconds", "synced"))
    return Cost(seconds, synced, max(cost.memory for cost in costs))


def generate(folder: Path, llama: Llama) -> tuple[Path, Path]:
    model, paths = make_model(llama), (folder / "model.gguf", folder / "imatrix.gguf")
    model.write(paths[0])
    make_imatrix(model).write(paths[1])
    return paths


def seconds_of(*command: object, env: dict[str, str] | None = None) -> float:
    start = time.perf_counter()
    run(*command, env=env)
    return time.perf_counter() - start


def measure_files(bench: Bench) -> None:
    model, imatrix = generate(bench.scratch, MODEL)
    out = bench.scratch / "out.gguf"
    device = json.loads(run(bench.ggufkit, "quantize", model, out, "Q8_0", "--dry-run", "--json"))["device"]
    jobs = [  # the mix, its options, how often the peer runs, and the least speed-up
        ("Q4_K_M", ["--imatrix", imatrix], 1, 16 if device == "avx512" else 12),
        ("Q8_0", [], 5, 3),
    ]
    rows, verdicts = [], []
    for mix, options, peer_runs, target in jobs:
        our_command = [bench.ggufkit, "quantize", model, out, mix, *options, "--threads", bench.threads]
        peer_command = [bench.peer / "bin/llama-quantize", *options, model, out, mix, bench.threads]
        our_costs, peer_costs = [], []
        for turn in range(5):
            our_costs.append(cost_of(bench, out, *our_command))
            if turn < peer_runs:
                peer_costs.append(cost_of(bench, out, *peer_command))
        ours, peer = median(our_costs), median(peer_costs)
        ratio = peer.seconds / ours.seconds
        rows.append([mix, f"{ours.seconds:.2f} s", f"{peer.seconds:.2f} s", f"{ratio:.1f}x", f"{peer.synced:.2f} s"])
        rows[-1] += [f"{ours.memory / MIB:.0f} MiB", f"{peer.memory / MIB:.0f} MiB"]
        verdicts.append((ratio >= target, f"{mix} at least {target}x"))
    copy = median([cost_of(bench, out, "cp", "--reflink=never", model, out) for _ in range(3)])
    for mix in "IQ2_M", "IQ3_M":  # the peer's time for these is in `many`
        command = [bench.ggufkit, "quantize", model, out, mix, "--imatrix", imatrix, "--threads", bench.threads]
        ours = median([cost_of(bench, out, *command) for _ in range(5)])
        rows.append([mix, f"{ours.seconds:.2f} s", "", "", "", f"{ours.memory / MIB:.0f} MiB", ""])
        verdicts.append((ours.synced <= 2 * copy.synced, f"{mix} in at most twice the time of cp and a sync"))
    rows.append(["`cp` of the input", "", f"{copy.seconds:.2f} s", "", f"{copy.synced:.2f} s", "", ""])
    header = ["Job", "ggufkit", "Peer", "Speed-up", "Peer, with a sync", "ggufkit's memory", "Peer's memory"]
    print_table(f"Whole file: {model.stat().st_size / 1e6:.0f} MB, {device}, {bench.threads} threads", header, rows)
    for verdict in verdicts:
        bench.expect(*verdict)


def measure_start(bench: Bench) -> None:
    """Start-up is less than planning a large model, plus a whole run that encodes a few small tiles."""
    out = bench.scratch / "out.gguf"
    times: dict[str, list[float]] = {mix: [] for mix in ("IQ1_S", "IQ2_XS", "IQ3_S", "Q4_K_M")}
    small = Llama(ffn=256, layers=1, vocab=259)
    for llama, more in (MODEL, ["--dry-run"]), (small, ["--tensor-type", "^(?!blk.0.attn_q)=F16"]):
        model, imatrix = generate(bench.scratch, llama)
        os.sync()
        for mix, both in times.items():
            command = [bench.ggufkit, "quantize", model, out, mix, "--imatrix", imatrix, "--force", *more]
            both.append(statistics.median(seconds_of(*command) for _ in range(9)))
    out.unlink()
    rows = [[mix, *(f"{1000 * seconds:.0f} ms" for seconds in both)] for mix, both in times.items()]
    print_table("Start-up", ["Mix", "Planning the large model", "A whole run with one matrix"], rows)
    bench.expect(max(map(sum, times.values())) < START_LIMIT, "the two together under 50 ms")


def measure_many(bench: Bench) -> None:
    model, imatrix = generate(bench.scratch, MODEL)
    mixes, out = MANY_MIXES.split(), bench.scratch / "out.gguf"
    options = ["--imatrix", imatrix, "--threads", bench.threads, "--force"]
    together = seconds_of(bench.ggufkit, "quantize", model, bench.scratch / "{type}.gguf", ",".join(mixes), *options)
    apart, peer, same = 0.0, 0.0, True
    for mix in mixes:
        apart += seconds_of(bench.ggufkit, "quantize", model, out, mix, *options)
        same &= filecmp.cmp(out, bench.scratch / f"{mix}.gguf", shallow=False)
        peer += seconds_of(bench.peer / "bin/llama-quantize", "--imatrix", imatrix, model, out, mix, bench.threads)
        (bench.scratch / f"{mix}.gguf").unlink()
    out.unlink()
    runs = {"ggufkit, one run": together, "ggufkit, a run each": apart, "llama-quantize, a run each": peer}
    rows = [[name, f"{seconds:.1f} s", f"{peer / seconds:.1f}x"] for name, seconds in runs.items()]
    title = f"{len(mixes)} mixes: {model.stat().st_size / 1e6:.0f} MB, {bench.threads} threads"
    print_table(title, ["Way", "Time", "Speed-up"], rows)
    bench.expect(peer >= 80 * together, "one run at least 80x")
    bench.expect(same, "one run gives the bytes of separate runs")


def measure_memory(bench: Bench) -> None:
    # One expert of a few rows needs as much importance as one of thousands, so a small model can have a huge imatrix.
    cases = {
        "The large model": MODEL,
        "Ten times the size": replace(MODEL, layers=107),
        "A huge imatrix": replace(MODEL, ffn=8, layers=34, experts=512, vocab=320),
    }
    rows, peaks = [], []
    for name, llama in cases.items():
        model, imatrix = generate(bench.scratch, llama)
        out = bench.scratch / "out.gguf"
        command = [bench.ggufkit, "quantize", model, out, "Q4_K_M", "--imatrix", imatrix, "--threads", bench.threads]
        peaks.append(cost_of(bench, out, *command).memory)
        rows.append(
            [name, *(f"{size / MIB:.1f} MiB" for size in (model.stat().st_size, imatrix.stat().st_size, peaks[-1]))]
        )
    print_table("Peak resident memory: Q4_K_M with an imatrix", ["Case", "Model", "Imatrix", "Peak"], rows)
    bench.expect(max(peaks) <= MEMORY_LIMIT, "at most 256 MiB")
    bench.expect(max(peaks) - peaks[0] <= 4 * MIB, "the same in every case, within 4 MiB")
