"""`edit --in-place`: whatever happens, the file is the old model or the new one."""

import os
import stat

import pytest

from support.container import Kind, write_shards
from support.interruptions import restore
from support.models import Llama, make_model
from support.outputs import contents, refuses

EDITS = {  # by the method that each gets
    "patch": ("tokenizer.ggml.eos_token_id", Kind.U32, 7),
    "replace": ("general.name", Kind.STRING, "A name so long that all of the model's data has to move"),
}
by_method = pytest.mark.parametrize("method", EDITS)


def small():
    return make_model(Llama(width=64, ffn=32, layers=1, vocab=300))


def change(method):
    return ["--in-place", "--set", f"{EDITS[method][0]}={EDITS[method][2]}"]


def edited(method):
    return small().set(*EDITS[method]).pack()


def identities(paths):
    return [(path.stat().st_ino, path.stat().st_mtime_ns) for path in paths]


@pytest.fixture
def model(tmp_path):
    return small().write(tmp_path / "model.gguf")


@by_method
@pytest.mark.parametrize("action", ["kill", "full", "interrupt"])
def test_interrupted_at_every_step(ggufkit, interrupter, tmp_path, model, method, action):
    before, outcomes = contents(tmp_path), set()
    steps = interrupter.steps("edit", model, *change(method))
    assert contents(tmp_path) == {model: edited(method)}
    for step in range(1, len(steps) + 1):
        restore(tmp_path, before)
        model.chmod(0o640 if method == "patch" else 0o440)
        mode = model.stat().st_mode
        result = interrupter.at(step, action, "edit", model, *change(method))
        outcomes.add(model.read_bytes())
        assert model.stat().st_mode == mode
        assert result.returncode != 0 or model.read_bytes() == edited(method)
        assert list(tmp_path.glob("*" if action != "kill" else "*.gguf")) == [model]
    assert outcomes <= {before[model], edited(method)}
    assert len(outcomes) == 2 or (method, action) == ("patch", "interrupt")


def test_what_a_power_cut_could_find(interrupter, model):
    """A patch is one write. A replacement is on the disk before it has the name."""
    assert [call for call, _ in interrupter.steps("edit", model, *change("patch"))] == ["write", "sync"]
    old = model.stat().st_ino
    steps = interrupter.steps("edit", model, *change("replace"))
    assert [call for call, inode in steps if inode == old] == ["unlink"]
    calls = [call for call, inode in steps if inode == model.stat().st_ino and call != "chmod"]
    assert calls[-4:] == ["sync", "write", "sync", "rename"]
    assert steps[-1] == ("sync", model.parent.stat().st_ino)


def test_changes_in_two_sectors_are_no_patch(ggufkit, model):
    report = ggufkit.json("edit", model, *change("patch"), "--set", "llama.context_length=1024")
    assert report["method"] == "replace"
    assert model.read_bytes() == small().set(*EDITS["patch"]).set("llama.context_length", Kind.U32, 1024).pack()


def test_nothing_is_written_for_no_change_or_a_dry_run(ggufkit, interrupter, model):
    assert interrupter.steps("edit", model, "--in-place", "--set", "general.name=Random Llama") == []
    for method in EDITS:
        assert interrupter.steps("edit", model, *change(method), "--dry-run") == []
        assert ggufkit.json("edit", model, *change(method), "--dry-run")["method"] == method


@by_method
def test_a_symbolic_link_stays_and_its_target_changes(ggufkit, tmp_path, model, method):
    link = tmp_path / "links" / "link.gguf"
    link.parent.mkdir()
    link.symlink_to("../model.gguf")
    ggufkit("edit", link, *change(method))
    assert link.is_symlink()
    assert model.read_bytes() == edited(method)


@by_method
def test_another_hard_link_keeps_the_old_model(ggufkit, tmp_path, model, method):
    os.link(model, tmp_path / "backup.gguf")
    assert "hard links keep the old model" in ggufkit("edit", model, *change(method)).stderr
    assert contents(tmp_path) == {model: edited(method), tmp_path / "backup.gguf": small().pack()}


def test_the_owner_and_the_permissions_stay(ggufkit, model):
    model.chmod(0o604)
    if os.geteuid() == 0:
        os.chown(model, 1234, 5678)
    before = model.stat()
    ggufkit("edit", model, *change("replace"))
    after = model.stat()
    assert (stat.S_IMODE(after.st_mode), after.st_uid, after.st_gid) == (0o604, before.st_uid, before.st_gid)


def test_extended_attributes_stay(ggufkit, model):
    try:
        os.setxattr(model, "user.origin", b"here")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    ggufkit("edit", model, *change("replace"))
    assert os.getxattr(model, "user.origin") == b"here"


def test_two_edits_at_once_lose_neither_silently(ggufkit, interrupter, tmp_path, model):
    with interrupter.paused(3, "edit", model, *change("replace")):
        refuses(ggufkit, tmp_path, [model, *change("patch")], "another run", command="edit")
    assert model.read_bytes() == edited("replace")


def test_keys_of_a_set_change_its_first_shard_alone(ggufkit, peer, tmp_path, model):
    report = ggufkit.json("split", model, tmp_path / "set", "--max-tensors", 5, "--metadata-shard")
    first, *rest = (tmp_path / name for name in report["files"])
    before = identities(rest)
    ggufkit("edit", rest[-1], *change("replace"))
    assert identities(rest) == before
    assert first.stat().st_size < 10_000
    ggufkit("merge", first, tmp_path / "merged.gguf")
    assert (tmp_path / "merged.gguf").read_bytes() == edited("replace")
    peer.load(first)


def test_one_shard_may_change_but_not_two(ggufkit, tmp_path):
    paths = write_shards(small().split(3), tmp_path / "set")
    for changes in ["--drop-tensor", "output.weight"], ["--align", 64]:
        refuses(ggufkit, tmp_path, [paths[0], "--in-place", *changes], "shards 1 and 2", "--keep-split", command="edit")
    before, last = identities(paths[:2]), small().split(3)[2]
    ggufkit("edit", paths[0], "--in-place", "--rename-tensor", "output.weight=head", "--no-check")
    last.tensor("output.weight").name = "head"
    assert (identities(paths[:2]), paths[2].read_bytes()) == (before, last.pack())
