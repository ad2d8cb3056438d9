"""A file that cannot be opened gets an error that names it, the place and the cause."""

import gzip
import json
import os
import struct

import pytest

from support.container import Array, Gguf, Hole, Key, Kind, Tensor, write_shards


def sound(**fields):
    tensors = [Tensor(name, 0, (8, 2), Hole(64)) for name in ("one", "two", "three")]
    return Gguf([Key("words", Kind.ARRAY, Array(Kind.STRING, ["alpha" * 20, "beta"]))], tensors, **fields)


def with_tensor(**fields):
    model = sound()
    vars(model.tensor("two")).update(fields)
    return model.pack()


def with_key(name, kind, value):
    model = sound()
    model.keys.append(Key(name, kind, value))
    return model.header() + bytes(256)


def start(n_tensors, n_keys):
    return b"GGUF" + struct.pack("<IQQ", 3, n_tensors, n_keys)


def raw_key(layout, *numbers):
    return start(0, 1) + struct.pack(f"<Q1s{layout}", 1, b"k", *numbers)


def nested(depth):
    return Array(Kind.ARRAY, [nested(depth - 1)]) if depth > 1 else Array(Kind.U8, [])


def cut_before(marker):
    raw = sound().pack()
    return raw[: raw.index(marker)]


FILES = {
    "nothing": (b"", "empty"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"),
    "page": (b"\xef\xbb\xbf\r\n<!DOCTYPE html><html>", "HTML"),
    "reply": (b'{"error": "Invalid credentials"}', "JSON"),
    "checkpoint": (struct.pack("<Q", ord("<")) + b"{}".ljust(ord("<")), "safetensors"),
    "archive": (b"PK\3\4" + bytes(30), "PyTorch"),
    "compressed": (gzip.compress(gzip.compress(sound().pack(), mtime=0), mtime=0), "gzip"),
    "ggjt": (b"tjgg" + bytes(64), "old GGML format"),
    "preallocated": (bytes(4096), "starts with zeros"),
    "noise": (b"<\0\1\2" * 9, "not a GGUF file: it does not start with 'GGUF'"),
    "swapped": (sound(byte_order=">").pack(), "big-endian"),
    "first": (sound(version=1).pack(), "version 1"),
    "future": (sound(version=4).pack(), "version 4"),
    "cut-key": (cut_before(b"beta"), "key 'words': truncated"),
    "cut-table": (cut_before(b"three"), "tensor number 3: truncated"),
    "cut-data": (sound().pack()[:-65], "tensor 'two': truncated"),
    "key-twice": (with_key("words", Kind.U8, 1), "key 'words': duplicate"),
    "value-type": (raw_key("IQ", 13, 0), "key 'k': 13 is not a value type"),
    "item-type": (raw_key("IIQ", Kind.ARRAY, 99, 0), "key 'k': 99 is not a value type"),
    "long-string": (raw_key("IQ", Kind.STRING, 2**64 - 1), "key 'k': damaged"),
    "wrapping-array": (raw_key("IIQ", Kind.ARRAY, Kind.U64, 2**61), "key 'k': damaged"),
    "many-keys": (start(0, 2**63), "damaged"),
    "deep": (with_key("k", Kind.ARRAY, nested(17)), "key 'k': arrays are nested past the limit of 16"),
    "align-0": (with_key("general.alignment", Kind.U32, 0), "key 'general.alignment': 0 is neither"),
    "align-12": (with_key("general.alignment", Kind.U32, 12), "key 'general.alignment': 12 is neither"),
    "align-u64": (with_key("general.alignment", Kind.U64, 32), "must be u32"),
    "tensor-twice": (with_tensor(name="one"), "tensor 'one': duplicate"),
    "nul-in-name": (with_tensor(name="t\0o"), "NUL"),
    "backwards": (with_tensor(shift=-32), "tensor 'two': misplaced: its data overlaps that of tensor 'one'"),
    "unaligned": (with_tensor(shift=4), "tensor 'two': misplaced: its offset, 68,"),
    "wrapping-offset": (with_tensor(shift=2**64 - 96), "tensor 'two': misplaced"),
    "nine-dimensions": (with_tensor(shape=(1,) * 9), "tensor 'two': it has 9 dimensions"),
    "wrapping-shape": (with_tensor(shape=(2**32, 2**32)), "tensor 'two': its shape is too large"),
    "part-of-a-block": (with_tensor(type_id=2), "tensor 'two': its row length, 8, is no multiple of Q4_0's"),
}


def assert_refused(ggufkit, path, words, at_fault=None):
    result = ggufkit("inspect", path, "--json", status=2, timeout=20)
    place = f"ggufkit: error: {at_fault or path}: "
    assert result.stderr.startswith(place)
    assert words in result.stderr.removeprefix(place)
    assert result.stderr == f"ggufkit: error: {json.loads(result.stdout)['error']['message']}\n"


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_or_foreign_file(ggufkit, tmp_path, name):
    content, words = FILES[name]
    (tmp_path / "model.gguf").write_bytes(content)
    assert_refused(ggufkit, tmp_path / "model.gguf", words)


@pytest.mark.parametrize(
    ("head", "words"),
    [
        (start(0, 2**16 + 1), "keys is past the limit"),
        (start(2**18 + 1, 0), "tensors is past the limit"),
        (raw_key("IQ", Kind.STRING, 2**27), "past the limit of 128 MiB"),
    ],
    ids=["keys", "tensors", "header"],
)
def test_a_large_file_past_a_limit(ggufkit, tmp_path, head, words):
    (tmp_path / "model.gguf").write_bytes(head)
    os.truncate(tmp_path / "model.gguf", 2**30)
    assert_refused(ggufkit, tmp_path / "model.gguf", words)


def test_what_is_no_file(ggufkit, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert_refused(ggufkit, tmp_path / "fifo", "pipe")
    assert_refused(ggufkit, tmp_path, "directory")
    assert_refused(ggufkit, tmp_path / "absent", "No such file")


SHARD_FAULTS = {
    "number": (lambda shard: shard.set("split.no", Kind.U16, 2), "shard 3 of 3"),
    "number-too-large": (lambda shard: shard.set("split.no", Kind.U16, 3), "key 'split.no'"),
    "count": (lambda shard: shard.set("split.count", Kind.U16, 4), "shard 2 of 4"),
    "total": (lambda shard: shard.set("split.tensors.count", Kind.I32, 9), "of another model"),
    "no-total": (lambda shard: shard.keys.pop(), "key 'split.tensors.count' is missing"),
    "unsharded": (lambda shard: shard.keys.clear(), "shard 1 of 1"),
    "repeat": (lambda shard: shard.tensors.append(sound().tensor("one")), "'one': duplicate: shard 1 has it too"),
}


@pytest.mark.parametrize("name", SHARD_FAULTS)
def test_a_shard_that_does_not_belong(ggufkit, tmp_path, name):
    damage, words = SHARD_FAULTS[name]
    shards = sound().split(3)
    damage(shards[1])
    paths = write_shards(shards, tmp_path / "model")
    assert_refused(ggufkit, paths[2], words, at_fault=paths[1])


@pytest.mark.parametrize("number", range(3))
def test_a_cut_and_a_missing_shard(ggufkit, tmp_path, number):
    paths = write_shards(sound().split(3), tmp_path / "model")
    os.truncate(paths[number], paths[number].stat().st_size - 1)
    assert_refused(ggufkit, paths[number - 1], "truncated", at_fault=paths[number])
    paths[number].unlink()
    assert_refused(ggufkit, paths[number - 1], f"shard {number + 1} of 3: the file is missing", at_fault=paths[number])


def test_shards_that_lack_a_tensor(ggufkit, tmp_path):
    shards = sound().split(2)
    shards[1].tensors.pop()
    paths = write_shards(shards, tmp_path / "model")
    assert_refused(ggufkit, paths[0], "is 3, but the shards hold 2 tensors")


def test_a_renamed_shard(ggufkit, tmp_path):
    path = sound().split(3)[1].write(tmp_path / "model.gguf")
    assert_refused(ggufkit, path, "must end in '-00002-of-00003.gguf'")
