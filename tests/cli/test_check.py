"""`check` on the container: every rule, with llama.cpp as the judge of what ggml refuses."""

import os
import random
import struct
from dataclasses import replace

import pytest
from test_damaged import FILES, SHARD_FAULTS, start

from support.container import Array, Gguf, Hole, Key, Kind, Tensor, write_shards
from support.models import Llama, make_imatrix, make_model
from support.trained import CHECKPOINTS, trained_model

SMALL = Llama(width=64, ffn=64, layers=1)


def plain(*tensors):
    """An importance matrix in name, so that no rule for a model applies."""
    tensors = tensors or [Tensor(name, 0, (8, 2), Hole(64)) for name in ("one", "two", "three")]
    return Gguf(tensors=list(tensors)).set("general.type", Kind.STRING, "imatrix")


def found(ggufkit, *args, status):
    """The findings, but for the notes that say a file is no model."""
    findings = ggufkit.json("check", *args, status=status)["findings"]
    return [finding for finding in findings if finding["rule"] not in ("not-a-model", "unknown-architecture")]


def places(findings):
    return [(finding["rule"], finding["tensor"] or finding["key"]) for finding in findings]


def ggml_reads(peer, path):
    return peer("llama-gguf-hash", path, status=None).returncode == 0


def altered(**changes):
    model = plain()
    for name, fields in changes.items():
        vars(model.tensor(name)).update(fields)
    return model.pack()


def keyed(name, kind, value):
    return plain().set(name, kind, value).pack()


def cut_last(n_bytes):
    return plain(Tensor("one", 0, (5,), Hole(20))).pack()[:-n_bytes]


REFUSED = {
    "gap": (altered(three={"shift": 64}) + bytes(64), ("gap", "three")),
    "gap-first": (plain(Tensor("one", 0, (8,), Hole(32), shift=32)).pack() + bytes(32), ("gap", "one")),
    "order": (altered(one={"shift": 64}, two={"shift": -64}), ("order", "two")),
    "overlap": (altered(two={"shift": -32}), ("overlap", "two"), ("gap", "three")),
    "unaligned": (altered(two={"shift": 4, "shape": (15,)}), ("offset", "two"), ("gap", "two")),
    "stray-empty": (altered(two={"shape": (0,), "data": Hole(0), "shift": 32}), ("offset", "two")),
    "cut": (cut_last(13), ("truncated", "one")),
    "row": (altered(two={"type_id": 2}), ("row-length", "two")),
    "huge": (altered(two={"shape": (2**32, 2**32)}), ("shape", "two")),
    "name": (altered(two={"name": "n" * 64}), ("long-name", "n" * 64)),
    "twice": (altered(two={"name": "one"}), ("duplicate-tensor", "one")),
    "key-twice": (Gguf([Key("k", Kind.U8, 1)] * 2).pack(), ("duplicate-key", "k")),
    "empty-key": (keyed("", Kind.U8, 1), ("empty-key", "")),
    "nested": (keyed("k", Kind.ARRAY, Array(Kind.ARRAY, [Array(Kind.U8, [1])])), ("nested-array", "k")),
    "align-24": (keyed("general.alignment", Kind.U32, 24), ("alignment", "general.alignment")),
    "align-i32": (keyed("general.alignment", Kind.I32, 32), ("alignment", "general.alignment")),
    "type-137": (altered(two={"type_id": 137}), ("unknown-type", "two")),
    **{f"type-{n}": (altered(two={"type_id": n}), ("removed-type", "two")) for n in (4, 5, 31, 32, 33, 36, 37, 38)},
    **{
        name: (FILES[name][0], (rule, ""))
        for rule, names in {
            "not-gguf": ["nothing", "pointer", "page", "checkpoint", "ggjt", "preallocated"],
            "version": ["first", "future"],
            "big-endian": ["swapped"],
            "truncated": ["cut-key", "cut-table"],
            "damaged-header": ["value-type", "long-string", "nine-dimensions"],
            "header-limit": ["deep"],
        }.items()
        for name in names
    },
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_ggml_refuses_is_an_error(ggufkit, peer, tmp_path, name):
    content, *expected = REFUSED[name]
    path = tmp_path / "model.gguf"
    path.write_bytes(content)
    findings = found(ggufkit, path, "--deep", status=1)
    assert places(findings) == expected
    assert {(finding["severity"], finding["file"]) for finding in findings} == {("error", str(path))}
    assert not ggml_reads(peer, path)


ACCEPTED = {
    "sound": (plain().pack(),),
    "version-2": (replace(plain(), version=2).pack(),),
    "align-4096": (keyed("general.alignment", Kind.U32, 4096),),
    "longest-name": (altered(two={"name": "n" * 63}),),
    "empty-tensor": (altered(two={"shape": (0,), "data": Hole(0)}),),
    "trailing": (plain().pack() + b"x", ("trailing-bytes", "")),
    "token": (keyed("k", Kind.ARRAY, Array(Kind.STRING, ["\u2581a", b"\xe2\x96"])), ("invalid-utf8", "k")),
    "string": (keyed("k", Kind.STRING, b"\xed\xa0\x80"), ("invalid-utf8", "k")),
    "key-name": (keyed(b"k\xff", Kind.U8, 1), ("invalid-utf8", "k\ufffd")),
    "tensor-name": (altered(two={"name": b"t\xc0\x80"}), ("invalid-utf8", "t\ufffd\ufffd")),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_what_ggml_reads_fails_only_if_strict(ggufkit, peer, tmp_path, name):
    content, *expected = ACCEPTED[name]
    path = tmp_path / "model.gguf"
    path.write_bytes(content)
    assert places(found(ggufkit, path, status=0)) == expected
    assert places(found(ggufkit, path, "--strict", status=1 if expected else 0)) == expected
    assert ggml_reads(peer, path)


def test_random_tables_get_ggmls_verdict(ggufkit, peer, tmp_path):
    rng = random.Random(4)
    paths = []
    for number in range(80):
        sizes = [rng.choice([0, 1, 8, 9, 16]) for _ in range(3)]
        shifts = [rng.choice([0] * 12 + [4, 32, 64] + [-32] * (sum(sizes[:i]) > 0)) for i in range(3)]
        model = plain(*(Tensor(f"t{i}", 0, (sizes[i],), Hole(4 * sizes[i]), shifts[i]) for i in range(3)))
        paths.append(tmp_path / f"{number}.gguf")
        paths[-1].write_bytes(model.pack() + bytes(128))
    verdicts = [model["result"] == "passed" for model in ggufkit.json("check", *paths, status=1)["models"]]
    assert verdicts == [ggml_reads(peer, path) for path in paths]
    assert 20 < sum(verdicts) < 60


@pytest.mark.parametrize("name", FILES)
def test_what_other_commands_refuse_is_a_finding_in_the_same_words(ggufkit, tmp_path, name):
    content, words = FILES[name]
    (tmp_path / "model.gguf").write_bytes(content)
    assert words in ggufkit("check", tmp_path / "model.gguf", "--deep", status=1).stdout


def test_a_count_past_a_limit(ggufkit, tmp_path):
    path = tmp_path / "model.gguf"
    for head in start(0, 2**16 + 1), start(2**18 + 1, 0), start(0, 1) + struct.pack("<Q", 2**27):
        path.write_bytes(head)
        os.truncate(path, 2**30)
        assert places(found(ggufkit, path, status=1)) == [("header-limit", "")]


def test_only_whole_readers_miss_the_last_padding(ggufkit, peer, tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(cut_last(12))
    assert places(found(ggufkit, path, status=0)) == [("missing-padding", "one")]
    assert not ggml_reads(peer, path)

    model = make_model(Llama(ffn=33, layers=1, vocab=321, width=66))
    path.write_bytes(model.pack()[: -(-model.tensors[-1].data.nbytes % 32)])
    assert places(found(ggufkit, path, status=0)) == [("missing-padding", "output.weight")]
    peer.load(path)


def test_a_small_alignment_is_an_error_where_llama_cpp_aborts(ggufkit, peer, tmp_path):
    rules = []
    for name in "n", "n" * 17:
        model = make_model(SMALL).set("general.alignment", Kind.U32, 16).set("general.name", Kind.STRING, name)
        path = model.write(tmp_path / "model.gguf")
        aborts = peer.load(path, status=None).returncode != 0
        rules += [finding["rule"] for finding in found(ggufkit, path, status=int(aborts))]
    assert sorted(rules) == ["small-alignment", "unmappable"]


@pytest.mark.parametrize(("type_id", "block", "size"), [(9, 32, 36), (15, 256, 292)])
def test_a_weight_of_an_activations_type(ggufkit, peer, tmp_path, type_id, block, size):
    model = make_model(Llama(layers=1))
    vars(model.tensor("blk.0.attn_q.weight")).update(type_id=type_id, data=Hole(256 * 256 // block * size))
    path = model.write(tmp_path / "model.gguf")
    assert places(found(ggufkit, path, status=1)) == [("activation-type", "blk.0.attn_q.weight")]
    assert peer.load(path, status=None).returncode != 0


@pytest.mark.parametrize(("type_id", "size"), [(42, 18), (43, 64)])
def test_a_type_newer_than_build_9222_is_a_note(ggufkit, peer, tmp_path, type_id, size):
    path = plain(Tensor("one", type_id, (64,), Hole(size))).write(tmp_path / "model.gguf")
    assert places(found(ggufkit, path, "--strict", status=0)) == [("recent-type", "one")]
    assert ggml_reads(peer, path) == peer.is_current


def test_a_tensor_with_no_rows_is_sound(ggufkit, peer, tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(altered(two={"shape": (8, 0), "data": Hole(0)}))
    assert found(ggufkit, path, "--deep", status=0) == []
    assert ggml_reads(peer, path) == peer.is_current


def test_every_bad_shard_is_reported_once_whichever_are_named(ggufkit, tmp_path):
    paths = write_shards(make_model(SMALL).split(5), tmp_path / "model")
    paths[0].write_bytes(FILES["pointer"][0])
    paths[1].unlink()
    os.truncate(paths[3], paths[3].stat().st_size - 40)
    paths[4].unlink()
    expected = [("not-gguf", 0), ("shard-missing", 1), ("truncated", 3), ("shard-missing", 4)]
    for named in [paths[0]], [paths[2]], [paths[3]], sorted(tmp_path.iterdir()):
        findings = found(ggufkit, *named, status=1)
        assert sorted((f["file"], f["rule"]) for f in findings) == [(str(paths[n]), rule) for rule, n in expected]


SHARD_RULES = {
    "number": "shard-name",
    "number-too-large": "shard-keys",
    "count": "shard-name",
    "total": "shard-mismatch",
    "no-total": "shard-keys",
    "unsharded": "shard-mismatch",
    "repeat": "duplicate-tensor",
}


@pytest.mark.parametrize("name", SHARD_FAULTS)
def test_a_shard_that_does_not_belong(ggufkit, tmp_path, name):
    shards = plain().split(3)
    SHARD_FAULTS[name][0](shards[1])
    paths = write_shards(shards, tmp_path / "model")
    assert [(f["rule"], f["file"]) for f in found(ggufkit, *paths, status=1)] == [(SHARD_RULES[name], str(paths[1]))]


def test_shards_that_lack_a_tensor_and_a_renamed_one(ggufkit, tmp_path):
    shards = plain().split(2)
    shards[1].tensors.pop()
    paths = write_shards(shards, tmp_path / "model")
    assert places(found(ggufkit, paths[1], status=1)) == [("shard-mismatch", "")]
    assert places(found(ggufkit, paths[0].rename(tmp_path / "model.gguf"), status=1)) == [("shard-name", "")]


@pytest.mark.parametrize("key", ["split.no", "split.count", "split.tensors.count"])
@pytest.mark.parametrize("number", [0, 1])
def test_the_types_of_split_keys_matter_where_llama_cpp_reads_them(ggufkit, peer, tmp_path, key, number):
    shards = make_model(SMALL).split(2)
    shards[number].set(key, Kind.U32, shards[number].get(key))
    paths = write_shards(shards, tmp_path / "model")
    refused = peer.load(paths[0], status=None).returncode != 0
    assert (("shard-keys", key) in places(found(ggufkit, paths[0], status=int(refused)))) == refused


def test_a_shard_of_a_wider_model_of_any_architecture(ggufkit, tmp_path):
    ours, theirs = (
        make_model(replace(SMALL, width=width, layers=2))
        .set("general.architecture", Kind.STRING, "novel")
        .set("novel.embedding_length", Kind.U32, width)
        .split(3)
        for width in (64, 128)
    )
    paths = write_shards([ours[0], theirs[1], ours[2]], tmp_path / "model")
    assert [(f["rule"], f["file"]) for f in found(ggufkit, paths[0], status=1)] == [("shard-foreign", str(paths[1]))]


def test_a_file_that_cannot_be_read_does_not_stop_the_others(ggufkit, tmp_path):
    (tmp_path / "bad.gguf").write_bytes(cut_last(13))
    plain().write(tmp_path / "good.gguf")
    os.mkfifo(tmp_path / "pipe")
    names = ["absent", "bad.gguf", ".", "pipe", "good.gguf", "./good.gguf"]
    models = ggufkit.json("check", *names, status=2, cwd=tmp_path)["models"]
    assert [model["file"] for model in models] == names[:-1]
    assert [model["result"] for model in models] == ["unchecked", "failed", "unchecked", "unchecked", "passed"]
    result = ggufkit("check", *names, status=2, cwd=tmp_path)
    assert "absent: cannot open: No such file" in result.stderr
    assert "bad.gguf: failed, 1 error" in result.stdout
    assert "good.gguf: passed" in result.stdout


def test_files_that_only_look_like_shards_are_each_checked(ggufkit, tmp_path):
    paths = write_shards([plain(), plain().set("", Kind.U8, 1)], tmp_path / "model")
    assert [model["result"] for model in ggufkit.json("check", *paths, status=1)["models"]] == ["passed", "failed"]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "needs a FILE"),
        (["x", "--format", "yaml"], "'yaml' is not text, json, sarif or junit"),
        (["x", "--format", "sarif", "--json"], "contradicts"),
        (["x", "--threads", "0"], "--threads"),
        (["x", "--list-rules"], "takes no FILE"),
        (["--list-rules", "--format", "junit"], "text or json"),
    ],
)
def test_a_wrong_command_line(ggufkit, args, words):
    result = ggufkit("check", *args, status=2)
    assert words in result.stderr
    assert words in result.stdout if "--json" in args else result.stdout == ""


def test_what_llama_cpp_writes_is_sound(ggufkit, peer, tmp_path):
    model = make_model(Llama(layers=1, experts=2))
    source, imatrix = model.write(tmp_path / "f16.gguf"), make_imatrix(model).write(tmp_path / "imatrix.gguf")
    for mix in "Q4_K_M", "Q2_K", "Q5_1", "MXFP4_MOE", "TQ1_0", "BF16":
        peer("llama-quantize", "--imatrix", imatrix, source, tmp_path / f"{mix}.gguf", mix, 1)
    peer("llama-gguf-split", "--split-max-tensors", 5, "--no-tensor-first-split", source, tmp_path / "part")
    peer("llama-gguf-split", "--merge", min(tmp_path.glob("part-*")), tmp_path / "merged.gguf")
    (tmp_path / "text").write_text("some words " * 20)
    flags = ["-f", tmp_path / "text", "-c", 32, "--chunks", 1, "-t", 1, "-ngl", 0]
    peer("llama-imatrix", "-m", source, "-o", tmp_path / "measured.gguf", *flags)
    assert found(ggufkit, *tmp_path.glob("*.gguf"), "--deep", "--strict", status=0) == []


@pytest.mark.full
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_trained_model_is_sound(ggufkit, peer, tmp_path, name):
    path = trained_model(name) or pytest.skip("the trained model cannot be had")
    peer("llama-quantize", path, tmp_path / "out.gguf", "Q4_K_M")
    assert found(ggufkit, path, tmp_path / "out.gguf", "--deep", "--strict", status=0) == []
