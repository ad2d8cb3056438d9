"""`merge --delete-shards`: it needs little room, loses nothing, and finishes when it is run again."""

import os
import resource
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from support.container import Gguf, Kind, Tensor, write_shards
from support.interruptions import restore
from support.outputs import contents, refuses

SHARD_BYTES = 80_000


def source(seed=0):
    rng = np.random.default_rng(seed)
    tensors = [Tensor.of(f"t{i}", rng.normal(size=SHARD_BYTES // 8 - 1)) for i in range(6)]
    return Gguf([], tensors).set("general.name", Kind.STRING, "Three shards")


def flipped(raw, at):
    return raw[:at] + bytes([raw[at] ^ 1]) + raw[at + 1 :]


def room_used(folder):
    return 512 * sum({facts.st_ino: facts.st_blocks for facts in map(os.stat, folder.iterdir())}.values())


@dataclass
class Job:
    shards: list[Path]
    out: Path

    @property
    def args(self):
        return ["merge", self.shards[0], self.out, "--delete-shards"]

    def beside(self, suffix):
        return self.out.with_name(f"{self.out.name}.ggufkit-{suffix}")


@pytest.fixture
def job(tmp_path):
    return Job(write_shards(source().split(3), tmp_path / "set"), tmp_path / "out.gguf")


@pytest.fixture
def steps(interrupter, tmp_path, job):
    """Those of a whole run, which is then undone."""
    before = contents(tmp_path)
    found = interrupter.steps(*job.args)
    restore(tmp_path, before)
    return [call for call, _ in found]


@pytest.fixture
def stopped(interrupter, job, steps):
    """A job that was killed just after it deleted the first shard."""
    interrupter.at(steps.index("unlink") + 2, "kill", *job.args)
    assert [path.exists() for path in job.shards] == [False, True, True]
    return job


def test_only_the_output_is_left(ggufkit, tmp_path, job):
    before = contents(tmp_path)
    assert ggufkit.json(*job.args, "--dry-run")["bytes"] == len(source().pack())
    assert contents(tmp_path) == before
    assert ggufkit.json(*job.args)["deleted_shards"] == 3
    assert contents(tmp_path) == {job.out: source().pack()}


@pytest.mark.parametrize(("action", "replaces"), [("kill", 0), ("kill", 1), ("full", 0), ("interrupt", 0)])
def test_interrupted_at_every_step_and_then_again(ggufkit, interrupter, tmp_path, job, action, replaces):
    args, wanted = [*job.args, *["--force"] * replaces], source().pack()
    if replaces:
        job.out.write_bytes(b"old")
    before = contents(tmp_path)
    for step in range(1, len(interrupter.steps(*args)) + 1):
        restore(tmp_path, before)
        result = interrupter.at(step, action, *args)
        assert room_used(tmp_path) < 4.5 * SHARD_BYTES
        assert contents(tmp_path).get(job.out) in (before.get(job.out), wanted)
        if action == "full" and result.returncode != 0:
            assert "No space left" in result.stderr
            assert contents(tmp_path) == before or "nothing is lost" in result.stderr
        if contents(tmp_path) != {job.out: wanted}:
            ggufkit(*args, status=None, env=interrupter.env(at=1 + step % 5, action="kill"))
        if contents(tmp_path) != {job.out: wanted}:
            ggufkit(*args)
        assert contents(tmp_path) == {job.out: wanted}, step


def test_a_shard_goes_only_when_its_data_and_its_mark_are_synced(interrupter, job):
    shards = [path.stat().st_ino for path in job.shards]
    steps = interrupter.steps(*job.args)
    out, ledger = job.out.stat().st_ino, steps[-1][1]
    for shard in shards:
        at = steps.index(("unlink", shard))
        assert steps[at - 5 : at - 1] == [("copy", out), ("sync", out), ("write", ledger), ("sync", ledger)]
    assert ("sync", job.out.parent.stat().st_ino) in steps[: steps.index(("unlink", shards[0]))]


def test_a_deleted_shard_is_not_held_open_and_a_second_run_is_kept_out(ggufkit, interrupter, tmp_path, job, steps):
    with interrupter.paused(steps.index("unlink") + 2, *job.args) as pid:
        assert not [path for path in Path(f"/proc/{pid}/fd").iterdir() if "set-" in os.readlink(path)]
        refuses(ggufkit, tmp_path, [*job.args[1:], "--force"], "another run", command="merge")
    assert contents(tmp_path) == {job.out: source().pack()}


def test_a_lack_of_room_is_found_before_anything_goes(ggufkit, interrupter, tmp_path, job):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2 * SHARD_BYTES, 2 * SHARD_BYTES))

    refuses(ggufkit, tmp_path, job.args[1:], "too large", command="merge", preexec_fn=limit)
    refuses(ggufkit, tmp_path, job.args[1:], "No space", command="merge", env=interrupter.env(free=SHARD_BYTES // 2))
    enough = interrupter.env(free=SHARD_BYTES + 8192)
    os.link(job.shards[0], tmp_path / "link")
    refuses(ggufkit, tmp_path, job.args[1:], "No space", command="merge", env=enough)
    (tmp_path / "link").unlink()
    ggufkit(*job.args, env=enough)


def test_only_a_link_to_a_shard_is_deleted(ggufkit, tmp_path, job):
    job.shards[1].symlink_to(job.shards[1].rename(tmp_path / "blob"))
    assert "frees no room" in ggufkit(*job.args).stderr
    assert contents(tmp_path) == {job.out: source().pack(), tmp_path / "blob": source().split(3)[1].pack()}


def test_no_other_command_discards_the_only_copy(ggufkit, tmp_path, stopped):
    refuses(ggufkit, tmp_path, [stopped.shards[1], stopped.out, "--force"], "--delete-shards", command="merge")
    other = write_shards(source(1).split(3), tmp_path / "other")
    refuses(ggufkit, tmp_path, [other[0], *stopped.args[2:], "--force"], "not the shard", command="merge")
    shorter = write_shards(source().split(2), tmp_path / "other")
    refuses(ggufkit, tmp_path, [shorter[0], *stopped.args[2:], "--force"], "another set", command="merge")
    ggufkit("quantize", other[0], stopped.out, "COPY", "--force")
    refuses(ggufkit, tmp_path, stopped.args[1:], "exists", command="merge")
    assert ggufkit.json(*stopped.args, "--force")["resumed_shards"] == 1
    assert stopped.out.read_bytes() == source().pack()


def test_it_goes_on_in_a_folder_that_was_copied(ggufkit, tmp_path_factory, tmp_path, stopped):
    folder = tmp_path_factory.mktemp("elsewhere")
    restore(folder, {folder / path.name: raw for path, raw in contents(tmp_path).items()})
    ggufkit("merge", stopped.shards[2].name, "out.gguf", "--delete-shards", cwd=folder)
    assert contents(folder) == {folder / "out.gguf": source().pack()}


def test_nothing_more_goes_if_anything_is_amiss(ggufkit, tmp_path, stopped):
    before, ledger, partial = contents(tmp_path), stopped.beside("merge"), stopped.beside("merging")
    for path, raw, words in [
        (stopped.shards[2], None, "No such file"),
        (stopped.shards[2], source(1).split(3)[2].pack(), "not the shard"),
        (partial, None, "missing or damaged"),
        (partial, before[partial][:-9], "missing or damaged"),
        (partial, flipped(before[partial], 1000), "missing or damaged"),
        (stopped.shards[1], flipped(before[stopped.shards[1]], 1000), "not the shard"),  # where there is no sample
        (ledger, before[ledger][:-1], "damaged"),
        (ledger, before[ledger][:200] + b"\xff" + before[ledger][201:], "damaged"),
        (ledger, before[ledger][:16] + b"\3" + before[ledger][17:], "later release"),
    ]:
        restore(tmp_path, before)
        path.write_bytes(raw) if raw else path.unlink()
        result = ggufkit(*stopped.args, "--force", status=2)
        assert (path.name in result.stderr, words in result.stderr) == (True, True), result.stderr
        assert not stopped.out.exists()
        assert [shard.exists() for shard in stopped.shards[1:]] == [True, (path, raw) != (stopped.shards[2], None)]
