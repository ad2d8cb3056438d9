"""A calibration that is killed goes on from its last finished layer, and gives the bytes of an unbroken run."""

import random
import signal
from types import SimpleNamespace

import pytest

from support.measuring import random_text
from support.models import Llama, make_model
from support.outputs import contents

pytestmark = pytest.mark.usefixtures("peer")
SMALL = ["--context", 32, "--chunks", 3, "--threads", 1]
KINDS = ["calibrate", "mix", "target", "file"]


def make_job(ggufkit, tmp_path, kind):
    """Its arguments write to a folder of their own."""
    model, text, folder = tmp_path / "in.gguf", random_text(tmp_path / "text.txt", 200), tmp_path / "work"
    make_model(Llama(width=64, ffn=96, layers=4, head_size=32)).write(model)
    folder.mkdir()
    if kind == "calibrate":
        args = ["calibrate", model, text, folder / "out.gguf", "--covariance", *SMALL]
    elif kind == "file":
        ggufkit("calibrate", model, text, tmp_path / "saved.gguf", "--covariance", *SMALL)
        args = ["quantize", model, folder / "out.gguf", "Q4_0", "--calibration", tmp_path / "saved.gguf", *SMALL[-2:]]
    else:
        types = ["{type}.gguf", "Q4_0,Q5_1"] if kind == "mix" else ["out.gguf", "--target-bpw", 10]
        args = ["quantize", model, folder / types[0], *types[1:], "--calibration", text, *SMALL]
    return SimpleNamespace(args=[*args, "--resume"], folder=folder, text=text)


def clear(folder):
    for path in folder.iterdir():
        path.unlink()


def run_whole(interrupter, job):
    """Returns the number of its steps, and its files."""
    n_steps = len(interrupter.steps(*job.args))
    files = contents(job.folder)
    clear(job.folder)
    return n_steps, files


def kill_at(ggufkit, interrupter, job, step):
    """The journal is saved by the clock, so this run may have fewer steps. Then an earlier one is tried."""
    while not (status := ggufkit(*job.args, status=None, env=interrupter.env(at=step, action="kill")).returncode):
        clear(job.folder)
        step -= 4
        assert step > 0
    assert status == -signal.SIGKILL


@pytest.mark.parametrize("n_kills", [3, pytest.param(40, marks=pytest.mark.full)])
@pytest.mark.parametrize("kind", KINDS)
def test_kills_change_no_byte(ggufkit, interrupter, tmp_path, kind, n_kills):
    job = make_job(ggufkit, tmp_path, kind)
    n_steps, expected = run_whole(interrupter, job)
    for step in random.Random(kind).sample(range(1, n_steps + 1), n_kills):
        kill_at(ggufkit, interrupter, job, step)
        ggufkit(*job.args, "--force")
        assert contents(job.folder) == expected, step
        clear(job.folder)


def stopped_late(ggufkit, interrupter, job):
    """Kills a run in its last layer, and returns the steps and the files of a whole one."""
    n_steps, expected = run_whole(interrupter, job)
    kill_at(ggufkit, interrupter, job, n_steps * 17 // 20)
    return n_steps, expected


@pytest.mark.parametrize("kind", ["calibrate", "mix"])
def test_finished_layers_are_not_done_again(ggufkit, interrupter, tmp_path, kind):
    job = make_job(ggufkit, tmp_path, kind)
    n_steps, expected = stopped_late(ggufkit, interrupter, job)
    assert "--resume" in ggufkit(*job.args[:-1], status=2).stderr
    assert len(interrupter.steps(*job.args)) < 0.6 * n_steps
    assert contents(job.folder) == expected


def test_the_resumed_share_counts_the_rounded_layers(ggufkit, interrupter, tmp_path):
    job = make_job(ggufkit, tmp_path, "mix")
    stopped_late(ggufkit, interrupter, job)
    assert 0.5 < ggufkit.json(*job.args)["resumed"] < 1


@pytest.mark.parametrize("pattern", ["*-layer?", "*-partial"])
@pytest.mark.parametrize("kind", ["calibrate", "mix"])
def test_damaged_work_is_done_again(ggufkit, interrupter, tmp_path, kind, pattern):
    job = make_job(ggufkit, tmp_path, kind)
    _, expected = stopped_late(ggufkit, interrupter, job)
    paths = list(job.folder.glob(pattern))
    assert paths
    for path in paths:
        raw = bytearray(path.read_bytes())
        middle = len(raw) // 2
        raw[middle : middle + 64] = b"\x11" * 64
        path.write_bytes(raw)
    ggufkit(*job.args)
    assert contents(job.folder) == expected


@pytest.mark.parametrize("kind", ["calibrate", "mix"])
def test_another_text_is_refused_and_loses_nothing(ggufkit, interrupter, tmp_path, kind):
    job = make_job(ggufkit, tmp_path, kind)
    stopped_late(ggufkit, interrupter, job)
    before = contents(job.folder)
    job.text.write_text(job.text.read_text()[7:])
    assert "cannot resume" in ggufkit(*job.args, status=2).stderr
    assert contents(job.folder) == before
    ggufkit(*job.args[:-1], "--force")
    assert {path.suffix for path in job.folder.iterdir()} == {".gguf"}
