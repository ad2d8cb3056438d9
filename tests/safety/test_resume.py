"""Runs that are killed, and continued with --resume. tests/unit/test_resume.c counts the work that is redone."""

import os
import random
import resource
import shutil
import signal
import struct
import subprocess
import sys
import time

import numpy as np
import pytest

from support.container import Gguf, Kind, Tensor, write_shards
from support.models import Llama, make_imatrix, make_model
from support.outputs import contents, refuses

MODEL = Llama(width=512, ffn=1024, layers=4)
SLOW = {"GGUFKIT_CPU": "scalar"}  # so that a run lasts; it gives the same bytes
FORMAT_AT, TILES_AT, SLOT = 16, 72, 4096  # places in the journal
FIRST_TILE_AT = 20_000  # in the output


class Job:
    def __init__(self, ggufkit, folder, types="Q4_K_M", shards=1):
        self.ggufkit, self.folder, self.source = ggufkit, folder, make_model(MODEL)
        self.outputs, self.imatrix = folder / "outputs", make_imatrix(self.source).write(folder / "imatrix.gguf")
        self.outputs.mkdir()
        self.model = self.source.write(folder / "model.gguf")
        self.args = [self.model, self.outputs / "{type}.gguf", types, "--imatrix", self.imatrix]
        if shards > 1:
            self.args[0] = write_shards(self.source.split(shards), folder / "model")[0]
            self.args.append("--keep-split")

    def unbroken(self, *options):
        """What a run gives in one go."""
        folder = self.folder / "unbroken"
        folder.mkdir()
        self.ggufkit("quantize", self.args[0], folder / "{type}.gguf", *self.args[2:], *options)
        return {self.outputs / path.name: raw for path, raw in contents(folder).items()}

    def start(self, *options, threads=1):
        command = [self.ggufkit.path, "quantize", *self.args, *options, "--threads", str(threads)]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=os.environ | SLOW, **pipes)

    def journal(self):
        return next(self.outputs.glob("*.ggufkit-journal"), None)

    def tiles_saved(self):
        raw = self.journal().read_bytes() if self.journal() else b""
        return max(
            (struct.unpack_from("<Q", raw, at)[0] for at in (TILES_AT, SLOT + TILES_AT) if at < len(raw)), default=0
        )

    def freeze(self, process):
        """Stops the process, and returns, once its journal has some progress. It runs in short bursts until then."""
        while True:
            process.send_signal(signal.SIGSTOP)
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]), "it finished before it could be held"
            if self.tiles_saved():
                return process
            time.sleep(0.1)  # the clock runs on, so a save falls due after little work
            process.send_signal(signal.SIGCONT)
            time.sleep(0.004)

    def kill(self, *options):
        with self.freeze(self.start(*options)) as process:
            process.kill()

    def resume(self, *options):
        return self.ggufkit.json("quantize", *self.args, "--resume", *options)

    def refuses(self, options, *words):
        refuses(self.ggufkit, self.outputs, [*self.args, *options], *words)


@pytest.fixture
def job(ggufkit, tmp_path):
    return Job(ggufkit, tmp_path)


@pytest.mark.parametrize(("types", "shards"), [("Q4_K_M", 1), ("Q4_K_S,Q8_0,Q5_K_M", 3)])
def test_killed_at_random_points(ggufkit, tmp_path, types, shards):
    job = Job(ggufkit, tmp_path, types, shards)
    expected = job.unbroken()
    rng = random.Random(0)
    for attempt in range(8):
        with job.start("--resume", threads=rng.randint(1, 4)) as process:
            time.sleep(rng.uniform(0, 0.05 * attempt))
            process.send_signal(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
            assert process.wait() <= 0, process.stderr.read()
        left = contents(job.outputs)
        for path, raw in left.items():
            if path.suffix == ".gguf" or raw.startswith(b"GGUF"):
                assert raw == expected[path.parent / path.name.removesuffix(".ggufkit-partial")]
        if left == expected:
            return
    job.resume()
    assert contents(job.outputs) == expected


def test_run_that_was_not_started_with_resume(job):
    job.kill()
    assert not [path for path, raw in contents(job.outputs).items() if path.suffix == ".gguf" or raw[:4] == b"GGUF"]
    report = job.resume()
    assert (0 < report["resumed"] < 1, report["warnings"]) == (True, [])
    assert contents(job.outputs) == job.unbroken()


def test_the_work_is_of_one_adapter_at_one_scale(job):
    def write_adapter(value):
        name = "blk.0.attn_q.weight"
        columns, rows = job.source.tensor(name).shape
        halves = {"a": np.full((2, columns), 0.1), "b": np.full((rows, 2), value)}
        adapter = Gguf(tensors=[Tensor.of(f"{name}.lora_{half}", values) for half, values in halves.items()])
        for key, text in {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"}.items():
            adapter.set(key, Kind.STRING, text)
        return adapter.write(job.folder / "adapter.gguf")

    job.kill("--lora", write_adapter(0.1))
    job.refuses(["--resume"], "another input")
    job.refuses(["--resume", "--lora", f"{write_adapter(0.1)}:2"], "another input")
    job.refuses(["--resume", "--lora", write_adapter(0.2)], "another input")
    assert job.resume("--lora", write_adapter(0.1))["resumed"] > 0
    assert contents(job.outputs) == job.unbroken("--lora", write_adapter(0.1))


def test_with_nothing_to_resume_it_starts_afresh(job):
    assert job.resume()["resumed"] == 0
    assert contents(job.outputs) == job.unbroken()
    job.refuses(["--resume"], "exists")


def test_without_resume_only_force_discards_the_work(ggufkit, job):
    job.kill("--resume", "--pure")
    job.refuses([], "--resume continues it, --force discards it")
    job.refuses(["--resume"], "--force in place of --resume")
    report = ggufkit.json("quantize", *job.args, "--force")
    assert (report["resumed"], "--resume was not given" in report["warnings"][0]) == (0, True)
    assert contents(job.outputs) == job.unbroken()


def test_a_signal_keeps_the_work_and_an_earlier_output(job):
    earlier = job.outputs / "Q4_K_M.gguf"
    earlier.write_text("an earlier output")
    with job.freeze(job.start("--resume", "--force")) as process:
        process.terminate()
        process.send_signal(signal.SIGCONT)
        assert "--resume --force continues it" in process.stderr.read()
    assert (process.returncode, earlier.read_text()) == (-signal.SIGTERM, "an earlier output")
    job.refuses([], "exists", "--resume --force continues it")
    job.refuses(["--resume"], "--force")
    assert job.resume("--force")["resumed"] > 0
    assert contents(job.outputs) == job.unbroken()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's prlimit")
def test_running_out_of_room_keeps_the_work(job):
    with job.freeze(job.start("--resume")) as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        process.send_signal(signal.SIGCONT)
        assert "File too large; its work is kept" in process.stderr.read()
    assert job.resume()["resumed"] > 0
    assert contents(job.outputs) == job.unbroken()


def test_a_bad_weight_removes_the_work(job):
    job.source.tensor("blk.3.ffn_up.weight").put((1, 1), float("nan"))
    job.source.write(job.model)
    job.refuses(["--resume"], "NaN")


def test_changed_options_imatrix_or_input_are_refused(job):
    job.kill("--resume")
    for options in ["--effort", "fast"], ["--pure"], ["--exclude-weights", "attn"], ["--override-kv", "a=int:1"]:
        job.refuses(["--resume", *options], "cannot resume", "options")

    make_imatrix(job.source, seed=1).write(job.imatrix)
    job.refuses(["--resume"], "cannot resume", "importance matrix")
    make_imatrix(job.source).write(job.imatrix)

    make_model(MODEL).set("general.name", Kind.STRING, "Random Alpaca").write(job.model)
    job.refuses(["--resume"], "cannot resume", "another input")
    times = job.source.write(job.model).stat()
    changed = make_model(MODEL)
    changed.tensor("output.weight").put((3, 3), 0.25)  # in the first tile
    os.utime(changed.write(job.model), ns=(times.st_atime_ns, times.st_mtime_ns))
    job.refuses(["--resume"], "cannot resume", job.model, "has changed")

    job.source.write(job.model)
    assert job.resume("--tensor-type", "embd=q4_k")["resumed"] > 0  # the same types, asked for in other words
    assert contents(job.outputs) == job.unbroken()


def test_input_that_changed_only_where_no_work_was_done(job):
    job.kill("--resume")
    job.source.tensor("blk.3.ffn_up.weight").put((3, 3), 0.25)
    job.source.write(job.model)
    report = job.resume()
    assert (report["resumed"] > 0, "may have been changed" in report["warnings"][0]) == (True, True)
    assert contents(job.outputs) == job.unbroken()


def test_work_may_move_to_another_folder(ggufkit, job, tmp_path):
    job.kill("--resume")
    moved = shutil.copytree(job.outputs, tmp_path / "moved")
    report = ggufkit.json("quantize", job.model, moved / "{type}.gguf", *job.args[2:], "--resume")
    assert report["resumed"] > 0
    assert list(contents(moved).values()) == list(job.unbroken().values())


def test_journal_of_a_later_format_is_refused(job):
    job.kill("--resume")
    raw = bytearray(job.journal().read_bytes())
    raw[FORMAT_AT] = raw[SLOT + FORMAT_AT] = 3
    job.journal().write_bytes(raw)
    job.refuses(["--resume"], "another release")


def spoil(path, *places):
    raw = bytearray(path.read_bytes())
    for place in places:
        raw[place] ^= 1
    path.write_bytes(raw)


DAMAGE = {
    "journal-empty": lambda journal, partial: os.truncate(journal, 0),
    "journal-gone": lambda journal, partial: journal.unlink(),
    "both-records": lambda journal, partial: spoil(journal, TILES_AT, SLOT + TILES_AT),
    "partial-gone": lambda journal, partial: partial.unlink(),
    "partial-cut": lambda journal, partial: os.truncate(partial, 100000),
    "partial-weight": lambda journal, partial: spoil(partial, FIRST_TILE_AT),
    "partial-of-another-run": lambda journal, partial: spoil(partial, 1),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_work_is_redone(job, damage):
    job.kill("--resume")
    DAMAGE[damage](job.journal(), next(job.outputs.glob("*.ggufkit-partial")))
    if damage in ("partial-gone", "partial-cut", "partial-weight"):
        report, words = job.resume(), "damaged"
    else:
        job.refuses(["--resume"], "no journal", "--force")
        report, words = job.resume("--force"), "no journal"
    assert (report["resumed"], words in report["warnings"][0]) == (0, True)
    assert contents(job.outputs) == job.unbroken()


def test_a_damaged_header_is_mended(job):
    job.kill("--resume")
    spoil(next(job.outputs.glob("*.ggufkit-partial")), 100)
    assert job.resume()["resumed"] > 0
    assert contents(job.outputs) == job.unbroken()


def test_damage_in_any_output_is_found(ggufkit, tmp_path):
    """The two mixes give the first tensor the same type, so its tiles were encoded once."""
    job = Job(ggufkit, tmp_path, "Q4_K_M,Q5_K_M")
    job.kill("--resume")
    spoil(job.outputs / "Q5_K_M.gguf.ggufkit-partial", FIRST_TILE_AT)
    assert job.resume()["resumed"] == 0
    assert contents(job.outputs) == job.unbroken()


@pytest.mark.parametrize("slot", [0, SLOT])
def test_torn_record_leaves_the_other(job, slot):
    job.kill("--resume")
    spoil(job.journal(), slot + TILES_AT)
    assert job.resume()["warnings"] == []
    assert contents(job.outputs) == job.unbroken()


def test_two_runs_at_once(ggufkit, tmp_path):
    job = Job(ggufkit, tmp_path, "Q4_K_M,Q8_0")
    with job.freeze(job.start("--resume")) as process:
        try:
            job.refuses(["--resume"], "another run")
            job.refuses(["--force"], "another run")
            refuses(ggufkit, job.outputs, [*job.args[:2], "Q8_0"], "Q8_0.gguf", "another run")
        finally:
            process.kill()
    assert job.resume()["resumed"] > 0
    assert contents(job.outputs) == job.unbroken()


def test_another_list_of_types_leaves_the_work_alone(ggufkit, tmp_path):
    job = Job(ggufkit, tmp_path, "Q4_K_M,Q8_0")
    job.kill("--resume")
    for types, *options in ["Q8_0,Q4_K_M", "--resume"], ["Q8_0", "--resume"], ["Q8_0"]:
        refuses(ggufkit, job.outputs, [*job.args[:2], types, *job.args[3:], *options], "Q8_0.gguf", "no journal")
    assert job.resume()["resumed"] > 0
    assert contents(job.outputs) == job.unbroken()


def test_leftovers_without_progress_are_replaced(ggufkit, job):
    (job.outputs / "Q4_K_M.gguf.ggufkit-journal").touch()
    (job.outputs / "Q4_K_M.gguf.ggufkit-partial").write_bytes(bytes(100))
    assert "starting afresh" in ggufkit.json("quantize", *job.args)["warnings"][0]
    assert contents(job.outputs) == job.unbroken()


def test_inspect_knows_a_partial_file(ggufkit, job):
    job.kill("--resume")
    assert "unfinished run" in ggufkit("inspect", *job.outputs.glob("*.ggufkit-partial"), status=2).stderr
