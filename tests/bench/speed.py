"""Speed and memory against llama.cpp: the encoders alone, and whole files."""

import json
import os
import statistics
import time
from dataclasses import dataclass, replace
from pathlib import Path

from support.models import Llama, make_imatrix, make_model

from .common import Bench, geometric_mean, print_table, run

MODEL = Llama(width=2048, ffn=5632, layers=8, vocab=32000, group=4)
MEMORY_LIMIT = 256 << 20
MIB = 1 << 20


@dataclass(frozen=True)
class Targets:
    """The least speed-ups."""

    k_types: float
    mean: float
    q4_k_m: float
    any_type: float = 3
    q8_0: float = 3


TARGETS = {"avx2": Targets(k_types=20, mean=12, q4_k_m=12), "avx512": Targets(k_types=30, mean=18, q4_k_m=16)}


def measure_encoders(bench: Bench) -> None:
    for device, targets in TARGETS.items():
        lines = run(bench.build / "tests/bench/bench_encoders", env={"GGUFKIT_CPU": device}).splitlines()
        results = [json.loads(line) for line in lines]
        if results[0]["device"] != device:
            print(f"\nThis processor has no {device}, so that build is not measured.")
            continue
        ratios = {result["type"]: result["ours"] / result["peer"] for result in results}
        mean = geometric_mean(ratios.values())
        rows = [
            [
                r["type"],
                f"{r['ours'] / 1e6:.0f}",
                f"{r['peer'] / 1e6:.1f}",
                f"{ratios[r['type']]:.1f}x",
                f"{r['error']:.3f}",
            ]
            for r in results
        ]
        header = ["Type", "ggufkit, M weights/s", "libggml, M weights/s", "Speed-up", "Squared error, of libggml's"]
        print_table(f"Encoders: {device}, one thread", header, [*rows, ["Geometric mean", "", "", f"{mean:.1f}x", ""]])
        slowest_k = min(ratios[name] for name in ("Q2_K", "Q4_K", "Q5_K"))
        bench.expect(slowest_k >= targets.k_types, f"Q2_K, Q4_K and Q5_K at least {targets.k_types}x")
        bench.expect(mean >= targets.mean, f"geometric mean at least {targets.mean}x")
        bench.expect(min(ratios.values()) >= targets.any_type, f"every type at least {targets.any_type}x")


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


def compare_files(bench: Bench, folder: Path, title: str, device: str) -> None:
    model, imatrix = generate(folder, MODEL)
    out, targets = folder / "out.gguf", TARGETS.get(device, TARGETS["avx2"])
    rows, verdicts = [], []
    for mix, options, rounds, target in (
        ("Q4_K_M", ["--imatrix", imatrix], 1, targets.q4_k_m),
        ("Q8_0", [], 5, targets.q8_0),
    ):
        our_command = [bench.ggufkit, "quantize", model, out, mix, *options, "--threads", bench.threads]
        peer_command = [bench.peer / "bin/llama-quantize", *options, model, out, mix, bench.threads]
        our_costs, peer_costs = [], []
        for turn in range(5):
            our_costs.append(cost_of(bench, out, *our_command))
            if turn < rounds:
                peer_costs.append(cost_of(bench, out, *peer_command))
        ours, peer = median(our_costs), median(peer_costs)
        ratio = peer.seconds / ours.seconds
        rows.append([mix, f"{ours.seconds:.2f} s", f"{peer.seconds:.2f} s", f"{ratio:.1f}x", f"{peer.synced:.2f} s"])
        rows[-1] += [f"{ours.memory / MIB:.0f} MiB", f"{peer.memory / MIB:.0f} MiB"]
        verdicts.append((ratio >= target, f"{mix} {title} at least {target}x"))
    copy = median([cost_of(bench, out, "cp", "--reflink=never", model, out) for _ in range(3)])
    rows.append(["`cp` of the input", "", f"{copy.seconds:.2f} s", "", f"{copy.synced:.2f} s", "", ""])
    header = ["Job", "ggufkit", "Peer", "Speed-up", "Peer, with a sync", "ggufkit's memory", "Peer's memory"]
    print_table(
        f"Whole file {title}: {model.stat().st_size / 1e6:.0f} MB, {device}, {bench.threads} threads", header, rows
    )
    for verdict in verdicts:
        bench.expect(*verdict)
    model.unlink()


def measure_files(bench: Bench) -> None:
    tiny, _ = generate(bench.scratch, Llama())
    device = json.loads(run(bench.ggufkit, "quantize", tiny, bench.scratch / "none", "Q8_0", "--dry-run", "--json"))[
        "device"
    ]
    compare_files(bench, bench.scratch, "on the disk", device)


def measure_memory(bench: Bench) -> None:
    # One expert of a few rows needs as much importance as one of thousands, so a small model can have a huge imatrix.
    cases = {
        "The model above": MODEL,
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
