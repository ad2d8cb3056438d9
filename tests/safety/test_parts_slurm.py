"""The examples for Slurm, under a real Slurm."""

import shlex
import tempfile
from pathlib import Path

import pytest

from support import slurm as support
from support.models import Llama, make_imatrix, make_model
from support.outputs import contents
from support.releases import assert_whole, uploaded

SCRIPT = Path(__file__).parents[2] / "docs/examples" / "quantize.sbatch"


@pytest.fixture
def slurm():
    if not all(path.is_file() for path in support.PROGRAMS):
        pytest.skip("Slurm is not installed: run ./dev test --full")
    if not support.address():
        pytest.skip("this machine's name has no loopback address, so Slurm would listen on the network")
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:
        Path(folder).chmod(0o755)  # munged insists
        with support.cluster(Path(folder)) as running:
            yield running


@pytest.mark.full
def test_four_parts_with_one_killed_and_requeued_give_the_bytes_of_one_run(ggufkit, interrupter, slurm, tmp_path):
    source = make_model(Llama(width=512, ffn=2048, layers=4))
    model, imatrix = source.write(tmp_path / "in.gguf"), make_imatrix(source).write(tmp_path / "imatrix.gguf")
    request = ["Q4_K_M", "--imatrix", imatrix]
    ggufkit("quantize", model, tmp_path / "single.gguf", *request)
    out = tmp_path / "shared" / "out.gguf"
    out.parent.mkdir()

    # The first try of part 2 gets SIGKILL among its writes.
    command, steps = tmp_path / "ggufkit", tmp_path / "steps"
    doom = shlex.join(f"{name}={value}" for name, value in interrupter.env(at=12, action="kill", log=steps).items())
    command.write_text(
        f'#!/bin/sh\n[ "$SLURM_ARRAY_TASK_ID.${{SLURM_RESTART_COUNT:-0}}" = 2.0 ] && export {doom}\n'
        f'exec {shlex.quote(str(ggufkit.path))} "$@"\n'
    )
    command.chmod(0o755)
    options = ["--parsable", "--array=1-4", "--cpus-per-task=1", f"--chdir={tmp_path}", "--output=%a.log"]
    job = slurm("sbatch", *options, f"--export=ALL,GGUFKIT={command}", SCRIPT, 4, model, out, *request)

    assert slurm.outcome(job) == {1: "COMPLETED", 2: "FAILED", 3: "COMPLETED", 4: "COMPLETED"}
    assert [line.split()[0] for line in steps.read_text().splitlines()[-4:]] == ["write"] * 4
    assert not out.exists()

    slurm("scontrol", "requeue", f"{job}_2")
    assert slurm.outcome(job) == dict.fromkeys([1, 2, 3, 4], "COMPLETED")
    assert "Verified every part, and published" in (tmp_path / "2.log").read_text()
    assert contents(out.parent) == {out: (tmp_path / "single.gguf").read_bytes()}


@pytest.mark.full
def test_three_tasks_give_the_release_of_one_run(ggufkit, slurm, tmp_path):
    source = make_model(Llama())
    request = [source.write(tmp_path / "in.gguf"), "--imatrix", make_imatrix(source).write(tmp_path / "imatrix.gguf")]
    ggufkit("release", *request, tmp_path / "single")
    options = ["--parsable", "--array=1-3", "--cpus-per-task=1", f"--chdir={tmp_path}"]
    script = SCRIPT.with_name("release.sbatch")
    job = slurm("sbatch", *options, f"--export=ALL,GGUFKIT={ggufkit.path}", script, 3, *request, tmp_path / "shared")
    assert slurm.outcome(job) == dict.fromkeys([1, 2, 3], "COMPLETED")
    assert assert_whole(tmp_path / "shared") == uploaded(tmp_path / "single")
