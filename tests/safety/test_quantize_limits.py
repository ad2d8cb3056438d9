"""`quantize` under signals, and on inputs larger than the memory that it may use."""

import os
import pty
import resource
import signal
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pytest

from support.container import F16, F32, Gguf, Hole, Kind, Tensor
from support.models import Llama, Window, make_model
from support.outputs import contents

MIB = 1 << 20
POOL = memoryview(np.random.default_rng(0).uniform(0.5, 1, 1 << 18).astype("<f4").tobytes())
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc, prlimit or affinity mask")

# A child's peak starts from its parent's size, so a small parent stands between it and pytest.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def holes(path, *shapes):
    tensors = [Tensor(f"blk.{i}.w.weight", F16, shape, Hole(2 * int(np.prod(shape)))) for i, shape in enumerate(shapes)]
    return Gguf([], tensors).write(path)


@pytest.fixture
def peak_memory(ggufkit, tmp_path):
    if os.environ.get("GGUFKIT_SANITIZED"):
        pytest.skip("AddressSanitizer's own memory would be counted")

    def measure(model, *options, types="Q4_0"):
        command = [ggufkit.path, "quantize", model, tmp_path / "{type}.out", types, "--no-check", *map(str, options)]
        peak = int(subprocess.check_output([sys.executable, "-I", "-S", "-c", MEASURE, *command]))
        for output in tmp_path.glob("*.out"):
            output.unlink()
        return peak * (1 if sys.platform == "darwin" else 1024)

    return measure


def test_memory_is_flat_in_model_size_and_row_length(peak_memory, tmp_path):
    small = peak_memory(holes(tmp_path / "small.gguf", (4096, 2048)), "--threads", 2)
    large = peak_memory(holes(tmp_path / "large.gguf", (4096, 20480), (1 << 23, 2)), "--threads", 2)
    assert large < small + 4 * MIB < 64 * MIB


def test_memory_is_bounded_for_any_thread_count(peak_memory, tmp_path):
    assert peak_memory(holes(tmp_path / "model.gguf", (4096, 49152)), "--threads", 5000) <= 256 * MIB


def test_memory_is_flat_in_the_number_of_outputs(peak_memory, tmp_path):
    source = make_model(Llama(ffn=256, layers=1)).set("tokenizer.chat_template", Kind.STRING, bytes(8 * MIB))
    model = source.write(tmp_path / "model.gguf")
    types = "Q4_0,Q4_1,Q5_0,Q5_1,Q8_0,Q2_K,Q3_K,Q4_K,Q5_K,Q6_K,F16,F32"
    assert peak_memory(model, "--threads", 2, types=types) < peak_memory(model, "--threads", 2) + 24 * MIB


def test_imatrix_is_never_held_whole(peak_memory, tmp_path):
    row, experts = 16384, 4200
    imatrix = Gguf().set("general.type", Kind.STRING, "imatrix")
    imatrix.tensors.append(Tensor("blk.0.w.weight.in_sum2", F32, (row, experts), Window(POOL, 0, 4 * row * experts)))
    imatrix.tensors.append(Tensor.of("blk.0.w.weight.counts", np.ones((experts, 1))))
    path = imatrix.write(tmp_path / "imatrix.gguf")
    assert path.stat().st_size > 256 * MIB
    peak = peak_memory(holes(tmp_path / "model.gguf", (row, 1, experts)), "--imatrix", path, "--threads", 2)
    path.unlink()
    assert peak < 32 * MIB


class Running:
    """A run over an earlier output, held in mid-flight: its bar goes to a terminal that has been paused."""

    def __init__(self, ggufkit, folder, *options, **popen):
        self.out = folder / "outputs" / "out.gguf"
        self.out.parent.mkdir()
        self.out.write_bytes(b"an earlier output")
        self.before = contents(self.out.parent)
        model = make_model(Llama(width=1024, ffn=1024, layers=2)).write(folder / "model.gguf")
        self.screen, self.terminal = pty.openpty()
        self.process = subprocess.Popen(
            [ggufkit.path, "quantize", model, self.out, "Q4_K_M", "--force", *options],
            stderr=self.terminal,
            env=os.environ | {"GGUFKIT_CPU": "scalar", "TERM": "xterm"},  # slow, so that it lasts
            **popen,
        )
        self.shown = b""
        while b"left" not in self.shown:
            assert b"saving" not in self.shown, "it finished before it could be held"
            self.shown += os.read(self.screen, 4096)
        termios.tcflow(self.terminal, termios.TCOOFF)

    def end(self, number=None):
        if number:
            self.process.send_signal(number)
        termios.tcflow(self.terminal, termios.TCOON)
        status = self.process.wait(timeout=120)
        os.write(self.terminal, b"\0")
        while not self.shown.endswith(b"\0"):
            self.shown += os.read(self.screen, 4096)
        os.close(self.screen)
        os.close(self.terminal)
        return status


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_cancelling_leaves_nothing(ggufkit, tmp_path, number):
    run = Running(ggufkit, tmp_path, "--threads", "1", preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    assert run.end(number) == -number
    assert b"out.gguf: cancelled" in run.shown
    assert contents(run.out.parent) == run.before


def test_killing_leaves_nothing_that_passes_for_a_model(ggufkit, tmp_path):
    run = Running(ggufkit, tmp_path, "--threads", "1")
    assert run.end(signal.SIGKILL) == -signal.SIGKILL
    left = contents(run.out.parent)
    assert left.pop(run.out) == run.before[run.out]
    assert not [path for path, raw in left.items() if path.suffix == ".gguf" or raw.startswith(b"GGUF")]


def test_nohup_is_respected(ggufkit, tmp_path):
    run = Running(ggufkit, tmp_path, "--threads", "2", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    assert run.end(signal.SIGHUP) == 0
    assert run.out.read_bytes().startswith(b"GGUF")


@needs_linux
def test_default_thread_count_follows_the_affinity_mask(ggufkit, tmp_path):
    one_cpu = {min(os.sched_getaffinity(0))}
    run = Running(ggufkit, tmp_path, preexec_fn=lambda: os.sched_setaffinity(0, one_cpu))
    n_threads = len(list(Path(f"/proc/{run.process.pid}/task").iterdir()))
    run.end(signal.SIGKILL)
    assert n_threads == 2  # one worker, and the thread that draws the bar


@needs_linux
def test_running_out_of_room_in_mid_flight(ggufkit, tmp_path):
    run = Running(ggufkit, tmp_path, "--threads", "2")
    resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
    assert run.end() == 2
    assert b"out.gguf" in run.shown
    assert b"File too large" in run.shown
    assert contents(run.out.parent) == run.before
