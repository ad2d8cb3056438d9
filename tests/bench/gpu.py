"""The speed of each type on a real GPU, with reading, transfers and writing."""

import json
from pathlib import Path

from support.devices import REAL_GPUS
from support.models import Llama

from .common import Bench, print_table, run
from .files import generate

MODEL = Llama(width=4096, ffn=14336, layers=16, vocab=32000, group=4)  # 3.8 G weights
TYPES = "Q8_0 Q4_0 Q2_K Q3_K_S Q4_K_S Q5_K_S Q6_K IQ4_XS IQ3_S IQ3_XXS IQ2_M IQ2_XS IQ2_XXS IQ1_M IQ1_S TQ2_0 NVFP4"
TARGET_ON_AN_H100 = 10e9  # weights a second, for Q4_K


def seconds_on(bench: Bench, backend: str, files: tuple[Path, Path], mix: str) -> float:
    """The command's own figure, which leaves out starting the driver."""
    out = bench.scratch / "out.gguf"
    options = ["--pure", "--imatrix", files[1], "--backend", backend, "--threads", bench.threads, "--json"]
    seconds = float(json.loads(run(bench.ggufkit, "quantize", files[0], out, mix, *options, env=REAL_GPUS))["seconds"])
    out.unlink()
    return seconds


def measure_gpu(bench: Bench) -> None:
    devices = {
        backend["name"]: device["description"]
        for backend in json.loads(run(bench.ggufkit, "backends", "--json", env=REAL_GPUS))["backends"]
        for device in reversed(backend["devices"])
        if backend["name"] != "cpu" and device["available"] and not device["software"]
    }
    if not devices:
        print("\nThis machine has no GPU, so none is measured.\n")
        return
    files = generate(bench.scratch, MODEL)
    n_weights = files[0].stat().st_size / 2
    backends = ["cpu", *devices]
    speeds = {mix: [n_weights / seconds_on(bench, name, files, mix) for name in backends] for mix in TYPES.split()}
    header = ["Mix, pure", *(f"{devices.get(name, name)} ({name}), G weights/s" for name in backends)]
    print_table("GPUs", header, ([mix, *(f"{speed / 1e9:.2f}" for speed in row)] for mix, row in speeds.items()))

    for column, name in enumerate(devices, start=1):
        # Q8_0 has no search and writes the most, so only the bus and the disk can hold it back.
        slow = [mix for mix, row in speeds.items() if row[column] < 0.9 * speeds["Q8_0"][column]]
        bench.expect(not slow, f"on {name}, no type is slower than Q8_0 (slower: {', '.join(slow) or 'none'})")
    if "H100" in devices.get("cuda", ""):
        bench.expect(speeds["Q4_K_S"][backends.index("cuda")] >= TARGET_ON_AN_H100, "Q4_K: 10 G weights/s on an H100")
