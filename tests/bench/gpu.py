"""Real GPUs, and many cores. These need no llama.cpp, and their targets assume that `--scratch` is in memory."""

import filecmp
import json
from dataclasses import replace
from pathlib import Path

from support.devices import REAL_GPUS
from support.models import Llama

from .common import Bench, print_table, run
from .files import MANY_MIXES, generate, seconds_of

MODEL = Llama(width=4096, ffn=14336, layers=32, vocab=128256, group=4)  # 8 G weights
KERNELS_ON_AN_H100 = {"Q4_K": 60e9, "IQ2_XS": 5e9}  # weights a second
MIX_SECONDS, ALL_MIXES_SECONDS = 5, 40


def real_gpus(bench: Bench) -> dict[str, str]:
    return {
        backend["name"]: device["description"]
        for backend in json.loads(run(bench.ggufkit, "backends", "--json", env=REAL_GPUS))["backends"]
        for device in reversed(backend["devices"])
        if backend["name"] != "cpu" and device["available"] and not device["software"]
    }


def time_kernels(bench: Bench, devices: dict[str, str]) -> None:
    program = bench.build / "tests/bench/bench_devices"
    speeds = {
        name: {row["type"]: row["speed"] for row in map(json.loads, run(program, name, env=REAL_GPUS).splitlines())}
        for name in ("cpu", *devices)
    }
    rows = ([kind, *(f"{column[kind] / 1e9:.2f}" for column in speeds.values())] for kind in speeds["cpu"])
    print_table("Kernels, G weights a second", ["Type", *(f"{name} {devices.get(name, '')}" for name in speeds)], rows)
    for kind, target in KERNELS_ON_AN_H100.items() if "H100" in devices.get("cuda", "") else ():
        bench.expect(speeds["cuda"][kind] >= target, f"{kind}: {target / 1e9:.0f} G weights a second on an H100")


def time_mixes(bench: Bench, devices: dict[str, str]) -> None:
    """Each time includes starting the driver."""
    model, imatrix = generate(bench.scratch, MODEL)
    backends = ["cpu", "auto", *devices]

    def seconds_on(backend: str, out: Path, mixes: str) -> float:
        options = ["--imatrix", imatrix, "--backend", backend, "--force"]
        return seconds_of(bench.ggufkit, "quantize", model, out, mixes, *options, env=REAL_GPUS)

    outs = {backend: bench.scratch / f"{backend}.gguf" for backend in backends}
    times, differing = {}, []
    for mix in "Q8_0", "Q4_K_M", "IQ4_XS", "IQ3_M", "IQ2_M", "IQ1_M":
        times[mix] = {backend: seconds_on(backend, out, mix) for backend, out in outs.items()}
        differing += [mix for name in {"auto", "cuda"} & {*outs} if not filecmp.cmp(outs[name], outs["cpu"], False)]
        for out in outs.values():
            out.unlink()
    rows = [[mix, *(f"{seconds:.1f} s" for seconds in row.values())] for mix, row in times.items()]
    print_table("Whole files of 8 G weights", ["Mix", *backends], rows)
    bench.expect(not differing, f"CUDA gives the CPU's bytes (differing: {', '.join(differing) or 'none'})")
    bench.expect(all(row["auto"] <= 1.1 * row["cpu"] for row in times.values()), "auto is as quick as the CPU, to 10%")
    if "H100" in devices.get("cuda", ""):
        bench.expect(max(row["auto"] for row in times.values()) <= MIX_SECONDS, f"each mix in {MIX_SECONDS} s")
        together = seconds_on("auto", bench.scratch / "{type}.gguf", ",".join(MANY_MIXES.split()))
        bench.expect(together <= ALL_MIXES_SECONDS, f"25 mixes in {ALL_MIXES_SECONDS} s (they took {together:.1f} s)")
        for mix in MANY_MIXES.split():
            (bench.scratch / f"{mix}.gguf").unlink()


def measure_gpu(bench: Bench) -> None:
    if devices := real_gpus(bench):
        time_kernels(bench, devices)
        time_mixes(bench, devices)
    else:
        print("\nThis machine has no GPU, so none is measured.\n")


def measure_cores(bench: Bench) -> None:
    model, imatrix = generate(bench.scratch, replace(MODEL, layers=2, vocab=32000))
    out = bench.scratch / "out.gguf"
    command = [bench.ggufkit, "quantize", model, out, "IQ3_M", "--imatrix", imatrix, "--backend", "cpu", "--force"]
    counts = sorted({min(2**power, bench.threads) for power in range(9)})
    times = {count: min(seconds_of(*command, "--threads", count) for _ in range(2)) for count in counts}
    copy = seconds_of("cp", "--reflink=never", model, out) + seconds_of("sync", out)
    rows = [[str(count), f"{seconds:.2f} s", f"{times[1] / seconds:.1f}x"] for count, seconds in times.items()]
    print_table(
        f"IQ3_M of {model.stat().st_size / 1e6:.0f} MB, copied in {copy:.2f} s", ["Threads", "Time", "Gain"], rows
    )
    if 16 in times:
        bench.expect(times[16] <= max(times[1] / 12, copy), "16 cores give 12x one, or the speed of a copy")
