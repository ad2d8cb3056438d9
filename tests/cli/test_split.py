"""`split`, `merge`, and the shards that `quantize` writes."""

import random
import resource
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support.container import Gguf, Kind, Tensor, write_shards
from support.interruptions import restore
from support.models import Llama, make_model
from support.outputs import bytes_in, contents, keys_in, refuses

SMALL = Llama(width=64, ffn=33, vocab=300)


def small(**changes):
    return make_model(replace(SMALL, **changes))


@pytest.fixture
def model(tmp_path):
    return small().write(tmp_path / "model.gguf")


@pytest.fixture
def split(ggufkit, tmp_path):
    def run(model, *options, prefix="set"):
        report = ggufkit.json("split", model, tmp_path / prefix, *options)
        paths = [Path(name) for name in report["files"]]
        assert sorted(tmp_path.glob(f"{prefix}-*")) == paths
        assert [shard["bytes"] for shard in report["shards"]] == [path.stat().st_size for path in paths]
        return paths, report

    return run


@pytest.fixture
def merge(ggufkit, tmp_path):
    def run(shard):
        ggufkit("merge", shard, tmp_path / "merged.gguf", "--force")
        return (tmp_path / "merged.gguf").read_bytes()

    return run


def test_names_and_keys_are_llama_cpps(split, model):
    paths, _ = split(model, "--max-tensors", 7)
    assert [path.name for path in paths] == [f"set-0000{n}-of-00003.gguf" for n in (1, 2, 3)]
    assert [path.read_bytes() for path in paths] == [shard.pack() for shard in small().split(3)]


@pytest.mark.parametrize("first", [[], ["--metadata-shard"]], ids=["plain", "metadata-shard"])
@pytest.mark.parametrize("limit", [["--max-tensors", 4], ["--max-size", "60K"], ["--max-size", "1G"]], ids=str)
def test_llama_cpp_loads_and_merges_ours(peer, split, merge, tmp_path, model, limit, first):
    paths, report = split(model, *limit, *first)
    assert (report["shards"][0]["tensors"] == 0) == bool(first)
    assert merge(paths[-1]) == model.read_bytes()
    peer.load(paths[0])
    peer("llama-gguf-split", "--merge", paths[0], tmp_path / "theirs.gguf")
    assert list(bytes_in(tmp_path / "theirs.gguf").items()) == list(bytes_in(model).items())
    assert [key for key in keys_in(tmp_path / "theirs.gguf") if not key[0].startswith("split.")] == keys_in(model)


@pytest.mark.parametrize("first", [[], ["--no-tensor-first-split"]], ids=["plain", "metadata-shard"])
def test_we_merge_and_copy_llama_cpps(ggufkit, peer, merge, tmp_path, model, first):
    peer("llama-gguf-split", "--split-max-tensors", 6, *first, model, tmp_path / "theirs")
    paths = sorted(tmp_path.glob("theirs-*"))
    assert len(paths) == 4 + len(first)
    assert merge(paths[1]) == model.read_bytes()
    copies = [tmp_path / path.name.replace("theirs", "ours") for path in paths]
    ggufkit("edit", paths[0], copies[0])
    assert [path.read_bytes() for path in copies] == [path.read_bytes() for path in paths]


@pytest.mark.parametrize("alignment", [64, 4096])
def test_each_shard_has_the_alignment(peer, split, merge, tmp_path, alignment):
    model = small().set("general.alignment", Kind.U32, alignment).write(tmp_path / "model.gguf")
    paths, _ = split(model, "--max-tensors", 8)
    assert {name: raw for path in paths for name, raw in bytes_in(path).items()} == bytes_in(model)
    assert merge(paths[0]) == model.read_bytes()
    peer.load(paths[0])


@pytest.mark.parametrize("seed", range(20))
def test_shards_are_as_full_as_the_limit_allows(split, merge, tmp_path, seed):
    rng = random.Random(seed)
    source = Gguf(version=rng.choice([2, 3])).set("note", Kind.STRING, "x" * rng.randrange(900))
    if seed % 2:
        source.set("general.alignment", Kind.U32, rng.choice([8, 24, 32, 256]))
    for i in range(rng.randrange(40)):
        source.tensors.append(Tensor.of("t" * rng.randrange(40) + str(i), np.full(rng.randrange(200), i + 1.0)))
    limit = rng.randrange(300, 3000)
    paths, report = split(source.write(tmp_path / "model.gguf"), "--max-size", limit)
    assert merge(rng.choice(paths)) == source.pack()

    start, alignment = 0, source.get("general.alignment", 32)
    for number, shard in enumerate(report["shards"]):
        end = start + shard["tensors"]
        if shard["bytes"] > limit:
            assert shard["tensors"] == (number > 0)
            assert any("stands alone" in warning for warning in report["warnings"])
        fuller = Gguf(source.keys if number == 0 else [], source.tensors[start : end + 1]).split(1)[0]
        if alignment != 32:
            fuller.set("general.alignment", Kind.U32, alignment)
        assert end == len(source.tensors) or len(fuller.pack()) > limit
        start = end


def test_the_limit_is_exact_and_a_large_tensor_is_named(ggufkit, split, tmp_path, model):
    size = split(model, "--max-size", "1G", prefix="one")[0][0].stat().st_size
    assert len(split(model, "--max-size", size, prefix="fits")[0]) == 1
    assert len(split(model, "--max-size", size - 1, prefix="over")[0]) == 2
    result = ggufkit("split", model, tmp_path / "dry", "--max-size", "20K", "--dry-run")
    assert "'token_embd.weight' cannot be cut, so it stands alone" in result.stderr
    assert list(tmp_path.glob("dry*")) == []


def test_more_shards_than_may_be_open_at_first(ggufkit, tmp_path, merge):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    source = Gguf([], [Tensor.of(f"t{i}", np.full(3, i + 1.0)) for i in range(50)])
    ggufkit("split", source.write(tmp_path / "model.gguf"), tmp_path / "set", "--max-tensors", 1, preexec_fn=limit)
    assert merge(tmp_path / "set-00050-of-00050.gguf") == source.pack()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "needs --max-size"),
        (["--max-size", "1G", "--max-tensors", 3], "not both"),
        (["--max-size", "0"], "more than 0"),
        (["--max-size", "big"], "--max-size"),
        (["--max-tensors", 0], "--max-tensors"),
    ],
)
def test_slips_are_refused(ggufkit, tmp_path, model, options, words):
    refuses(ggufkit, tmp_path, [model, tmp_path / "set", *options], words, command="split")


def test_an_earlier_set_is_refused_or_removed(ggufkit, split, tmp_path, model):
    others, _ = split(model, "--max-tensors", 7, prefix="set2")
    old, _ = split(model, "--max-tensors", 5)
    old[0].unlink()
    for count in 5, 7:
        refuses(ggufkit, tmp_path, [model, tmp_path / "set", "--max-tensors", count], "--force", command="split")
    refuses(ggufkit, tmp_path, [model, tmp_path / "set", "Q8_0", "--split-max-tensors", 7], "earlier set")
    new, _ = split(model, "--max-tensors", 7, "--force")
    assert len(new) == 3
    assert all(path.exists() for path in others)
    refuses(ggufkit, tmp_path, [new[0], tmp_path / "set", "--max-tensors", 5, "--force"], "input", command="split")


@pytest.mark.parametrize("action", ["kill", "full"])
def test_old_and_new_shards_never_open_together(ggufkit, interrupter, tmp_path, action):
    old, new = (make_model(replace(SMALL, layers=1, seed=seed)) for seed in (1, 2))
    paths = write_shards(old.split(2), tmp_path / "set")
    args = ["split", new.write(tmp_path / "model.gguf"), tmp_path / "set", "--max-tensors", 6, "--force"]
    before, seen = contents(tmp_path), set()
    for step in range(1, len(interrupter.steps(*args)) + 1):
        restore(tmp_path, before)
        interrupter.at(step, action, *args)
        if paths[0].exists():
            seen.add(tuple(path.read_bytes() for path in paths))
    assert seen == {tuple(shard.pack() for shard in model.split(2)) for model in (old, new)}


@pytest.mark.parametrize(("copy", "calls"), [("whole", {"copy"}), ("short", {"copy", "write"}), ("absent", {"write"})])
def test_with_and_without_copy_file_range(interrupter, tmp_path, copy, calls):
    """One tensor takes several steps either way, and the last shards are not held open."""
    sizes = [2_500_000, *range(1, 20)]
    source = Gguf([], [Tensor.of(f"t{n}", np.arange(1, n + 1)) for n in sizes])
    shards = write_shards(source.split(len(sizes)), tmp_path / "set")
    steps = [call for call, _ in interrupter.steps("merge", shards[0], tmp_path / "out.gguf", copy=copy)]
    assert (tmp_path / "out.gguf").read_bytes() == source.pack()
    assert set(steps[steps.index("write") + 1 : steps.index("sync")]) == calls


def test_quantize_writes_shards_of_each_type(ggufkit, peer, merge, tmp_path):
    model = make_model(Llama(ffn=256)).write(tmp_path / "model.gguf")
    options = ["--split-max-size", "300K", "--metadata-shard"]
    outputs = ggufkit.json("quantize", model, tmp_path / "{type}.gguf", "Q8_0,Q4_K_M", *options)["outputs"]
    assert len(outputs[0]["files"]) > len(outputs[1]["files"]) > 2
    for output in outputs:
        paths = [Path(name) for name in output["files"]]
        assert max(path.stat().st_size for path in paths) <= 300_000
        assert bytes_in(paths[0]) == {}
        ggufkit("quantize", model, tmp_path / "whole.gguf", output["type"], "--force")
        assert merge(paths[0]) == (tmp_path / "whole.gguf").read_bytes()
        peer.load(paths[0])
    refuses(ggufkit, tmp_path, [model, tmp_path / "x", "Q8_0", "--keep-split", *options], "--keep-split")


def test_quantize_resumes_sets_of_different_lengths(ggufkit, interrupter, tmp_path, model):
    args = ["quantize", model, tmp_path / "{type}", "F32,Q8_0", "--split-max-size", "100K", "--resume", "--threads", 1]
    before = contents(tmp_path)
    steps, wanted = interrupter.steps(*args), contents(tmp_path)
    for step in [i for i, (call, _) in enumerate(steps, 1) if call == "link"]:
        restore(tmp_path, before)
        interrupter.at(step, "kill", *args)
        ggufkit(*args)
        assert contents(tmp_path) == wanted


def test_odd_output_names(ggufkit, drop_in, tmp_path, model):
    shard = write_shards(small().split(2), tmp_path / "set")[0]
    for name, words in ("-", "standard output"), ("x.gguf.GZ", "compressed"), ("m-00001-of-00003.gguf", "shard's name"):
        for command, *rest in ["edit"], ["merge"], ["merge", "--delete-shards"], ["quantize", "Q8_0"]:
            refuses(ggufkit, tmp_path, [shard, name, *rest], name, words, command=command, cwd=tmp_path)
    for prefix in f"{tmp_path}/", ".":
        refuses(ggufkit, tmp_path, [model, prefix, "--max-tensors", 9], "folder", command="split", cwd=tmp_path)
    refuses(ggufkit, tmp_path, [model, f"{tmp_path}/", "Q8_0", "--metadata-shard"], "folder")
    assert "says that it is compressed" in drop_in(model, tmp_path / "x.gz", "Q8_0").stderr
