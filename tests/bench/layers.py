"""How the memory, the disk and the time of calibrating grow with a model's layers."""

import contextlib
import re
import resource
import subprocess
import time
from dataclasses import dataclass, replace
from pathlib import Path

from support.measuring import random_text
from support.models import Llama, make_model

from .common import Bench, print_table
from .files import MIB

SHALLOW = Llama(width=1024, ffn=4096, layers=4, group=4)
CHUNKS, CONTEXT = 5, 256
CAP = 900 * MIB  # the limit also counts what OpenBLAS and libllama only reserve, which is about 600 MiB


@dataclass
class Peaks:
    seconds: float = 0
    memory: int = 0  # that is no mapped file
    disk: int = 0  # of all that it has open in the folder, with the output


def disk_held(pid: int, folder: Path) -> int:
    links = [link for link in Path(f"/proc/{pid}/fd").iterdir() if link.readlink().is_relative_to(folder)]
    return sum({link.stat().st_ino: link.stat().st_blocks * 512 for link in links}.values())


def calibrate(bench: Bench, shape: Llama, cap: int = resource.RLIM_INFINITY) -> tuple[Peaks, int, int]:
    """Returns the peaks, and the sizes of the model and of its output."""
    model, folder = make_model(shape).write(bench.scratch / "layers.gguf"), bench.scratch / "layers"
    text, out = random_text(bench.scratch / "text.txt", CHUNKS * CONTEXT), folder / "out.gguf"
    folder.mkdir(exist_ok=True)
    options = ["--calibration", text, "--context", CONTEXT, "--threads", bench.threads, "--force"]
    command = [str(word) for word in (bench.ggufkit, "quantize", model, out, "Q4_K_M", *options)]
    peaks, started = Peaks(), time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (cap, cap))
        while process.poll() is None:
            with contextlib.suppress(OSError):  # it has closed a file, or ended
                private = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text("utf-8"))
                peaks.memory = max(peaks.memory, 1024 * int(private[1]) if private else 0)
                peaks.disk = max(peaks.disk, disk_held(process.pid, folder))
            time.sleep(0.01)
    peaks.seconds = time.monotonic() - started
    if process.returncode != 0:
        raise SystemExit(f"{' '.join(command)} exited {process.returncode}")
    sizes = model.stat().st_size, out.stat().st_size
    model.unlink()
    out.unlink()
    return peaks, *sizes


def measure_layers(bench: Bench) -> None:
    covariances = 2 * (3 * SHALLOW.width**2 + SHALLOW.ffn**2)
    activations = 8 * CHUNKS * CONTEXT * SHALLOW.width
    runs = {layers: calibrate(bench, replace(SHALLOW, layers=layers)) for layers in (4, 16)}
    runs[96] = calibrate(bench, replace(SHALLOW, layers=96), CAP)
    rows = [
        [
            str(layers),
            f"{size / MIB:.0f} MiB",
            f"{p.seconds:.1f} s",
            f"{p.memory / MIB:.0f} MiB",
            f"{(p.disk - out) / MIB:.0f} MiB",
        ]
        for layers, (p, size, out) in runs.items()
    ]
    print_table("Calibrating generated models", ["Layers", "Model", "Time", "Memory", "Temporary disk"], rows)
    shallow, (deep, _, output) = runs[4][0], runs[16]
    bench.expect(deep.memory <= 1.2 * shallow.memory, "four times the layers take at most 1.2x the memory")
    bench.expect(deep.seconds <= 4.4 * shallow.seconds, "four times the layers take at most 4.4x the time")
    bench.expect(deep.disk <= output + 1.1 * (covariances + activations), "the disk holds the output and one layer")
    bench.expect(runs[96][1] >= 3 * CAP, "a model of three times the limit on private memory calibrates")
