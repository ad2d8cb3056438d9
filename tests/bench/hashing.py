"""The time and memory of `hash`, against llama-gguf-hash's."""

import os
import statistics
import time

from support.models import make_model

from .common import Bench, print_table, run
from .files import MIB, MODEL

JOBS = [  # a name, the option, how often the peer runs, and the least speed-up
    ("XXH64", "--xxh64", 5, 3),
    ("SHA-1", "--sha1", 1, None),
    ("SHA-256", "--sha256", 3, 3),
    ("All three", "--all", 1, None),
]


def measure_hash(bench: Bench) -> None:
    """Both tools print each tensor's digest and the model's, of a file that is in the page cache."""
    model, report = make_model(MODEL).write(bench.scratch / "model.gguf"), bench.scratch / "memory.txt"
    os.sync()

    def measure(runs: int, *command: object) -> tuple[float, float, list[str]]:
        """The median seconds, the peak MiB, and the lines that both tools have."""
        times = []
        for _ in range(runs):
            start = time.perf_counter()
            lines = run("time", "--format=%M", f"--output={report}", *command).splitlines()
            times.append(time.perf_counter() - start)
        peak = int(report.read_text()) * 1024 / MIB
        return statistics.median(times), peak, [line for line in lines if not line.startswith("meta")]

    rows, verdicts, same = [], [], True
    for name, option, peer_runs, target in JOBS:
        ours, our_peak, our_lines = measure(5, bench.ggufkit, "hash", model, option, "--threads", bench.threads)
        peer, peer_peak, peer_lines = measure(peer_runs, bench.peer / "bin/llama-gguf-hash", option, model)
        same &= our_lines == peer_lines
        rows.append([name, f"{ours:.2f} s", f"{peer:.2f} s", f"{peer / ours:.1f}x"])
        rows[-1] += [f"{our_peak:.0f} MiB", f"{peer_peak:.0f} MiB"]
        if target:
            verdicts.append((peer / ours >= target, f"{name} at least {target}x"))
    header = ["Digest", "ggufkit", "Peer", "Speed-up", "ggufkit's memory", "Peer's memory"]
    print_table(f"Hashing: {model.stat().st_size / 1e6:.0f} MB, {bench.threads} threads", header, rows)
    for verdict in (same, "the digests are llama-gguf-hash's"), *verdicts:
        bench.expect(*verdict)
