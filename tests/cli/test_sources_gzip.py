"""Models compressed with gzip. Python's gzip makes them, and the same command on the plain file is the standard."""

import gzip
import io
import random
import struct
import tarfile

import numpy as np
import pytest

from support.container import F32, Gguf, Hole, Tensor, write_shards
from support.models import Llama, make_imatrix, make_model, pack_dat
from support.server import serve

MODEL = make_model(Llama())
RAW = MODEL.pack()
PACKED = gzip.compress(RAW, 1, mtime=0)


def members(raw, size):
    """As bgzip writes them: many members, and an empty one at the end."""
    return b"".join(gzip.compress(raw[at : at + size], 1) for at in range(0, len(raw), size)) + gzip.compress(b"")


def saved(path, raw):
    path.write_bytes(raw)
    return path


def flipped(raw, at):
    return raw[:at] + bytes([raw[at] ^ 1]) + raw[at:][1:]


@pytest.mark.parametrize(
    "command",
    [["inspect"], ["check", "--deep"], ["layout"], ["place", "--device", "A=1G"], ["hash", "--sha256"]],
    ids=lambda command: command[0],
)
def test_a_command_says_what_it_says_of_the_plain_file(ggufkit, tmp_path, command):
    path = saved(tmp_path / "model.gguf", RAW)
    expected = ggufkit.json(*command, path)
    assert ggufkit.json(*command, saved(path, PACKED)) == expected  # so the name plays no part


@pytest.mark.parametrize(
    "pack",
    [lambda: PACKED, lambda: members(RAW, 65280), lambda: members(RAW, 1 << 18), lambda: PACKED + bytes(5000)],
    ids=["one", "bgzip", "members-end-with-chunks", "padded"],
)
def test_quantize_gives_the_same_bytes(ggufkit, tmp_path, pack):
    ggufkit("quantize", saved(tmp_path / "in.gguf", RAW), tmp_path / "a.gguf", "Q8_0")
    ggufkit("quantize", saved(tmp_path / "in.gguf.gz", pack()), tmp_path / "b.gguf", "Q8_0", "--threads", 5)
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()


@pytest.mark.parametrize("size", [1 << 18, (1 << 18) + 32, 1 << 20])
def test_a_file_may_end_where_a_chunk_does(ggufkit, tmp_path, size):
    raw = Gguf([], [Tensor.of("t", np.arange((size - 64) // 4))]).pack()
    assert len(raw) == size
    ggufkit("diff", saved(tmp_path / "a.gguf", raw), saved(tmp_path / "b.gguf.gz", gzip.compress(raw, 1)))


@pytest.mark.full
def test_reading_in_another_order_takes_few_passes(ggufkit, tmp_path):
    """The file is larger than what is kept in memory. A server counts the compressed bytes that are read."""
    rng = np.random.default_rng(0)
    tensors = [Tensor.of(f"t{n}", np.tile(rng.random(1024), 256) + n) for n in range(80)]
    packed = saved(tmp_path / "b.gguf.gz", gzip.compress(Gguf([], tensors).pack(), 0))
    random.Random(0).shuffle(tensors)
    with serve(tmp_path) as server:
        ggufkit("diff", Gguf([], tensors).write(tmp_path / "a.gguf"), f"{server.url}/b.gguf.gz", env=server.env())
    assert server.sent < 5 * packed.stat().st_size


def test_the_header_alone_is_inflated(ggufkit, tmp_path):
    """Damage further on shows that it was not reached, and the size is right all the same."""
    path = saved(tmp_path / "model.gguf.gz", flipped(PACKED, len(PACKED) // 2))
    assert f"({len(RAW):,} bytes)" in ggufkit("inspect", path).stdout
    ggufkit("check", path)
    [finding] = ggufkit.json("check", path, "--deep", status=1)["findings"]
    assert finding["rule"] == "damaged-gzip"


def test_the_size_of_a_file_past_4_gib_is_right(ggufkit, tmp_path):
    """Only the start of it is real, and so the weights cannot be read."""
    model = Gguf([], [Tensor("t", F32, (1 << 10, (1 << 20) + 1), Hole((4 << 30) + 4096))])
    size = 96 + model.tensors[0].data.nbytes
    start = gzip.compress(model.header().ljust(5 << 20, b"\0"), 0)
    path = saved(tmp_path / "big.gguf.gz", start[:-4] + struct.pack("<I", size % 2**32))
    assert f"({size:,} bytes)" in ggufkit("inspect", path).stdout
    assert "incorrect length check" in ggufkit("hash", path, status=2).stderr


def tarred():
    with tarfile.open(fileobj=(raw := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("model.gguf"))
    return raw.getvalue()


DAMAGED = {
    "crc": (lambda: flipped(PACKED, len(PACKED) - 6), "incorrect data check", "damaged-gzip"),
    "length": (lambda: flipped(PACKED, len(PACKED) - 2), "incorrect length check", "damaged-gzip"),
    "data": (lambda: flipped(PACKED, len(PACKED) // 2), "the gzip data is corrupt", "damaged-gzip"),
    "cut": (lambda: PACKED[:-1000], "truncated: the file ends after", "damaged-gzip"),
    "cut-trailer": (lambda: PACKED[:-1], "inside its gzip data", "damaged-gzip"),
    "cut-early": (lambda: PACKED[:40], "inside its gzip data", "damaged-gzip"),
    "garbage": (lambda: PACKED + b"<html>", "other bytes follow", "damaged-gzip"),
    "twice": (lambda: PACKED + PACKED, "that its last member states", "damaged-gzip"),
    "bomb": (lambda: PACKED + gzip.compress(bytes(1 << 20)) * 4096, "past the model's end", "damaged-gzip"),
    "cut-model": (lambda: gzip.compress(RAW[:-1000], 1), f"has {len(RAW) - 1000} of its {len(RAW)}", "truncated"),
    "cut-header": (lambda: gzip.compress(RAW[:1000]), "ends after 1000 bytes, inside its header", "truncated"),
    "empty": (lambda: gzip.compress(b""), "empty", "not-gguf"),
    "pointer": (lambda: gzip.compress(b"version https://git-lfs.github.com/spec/v1\n"), "Git LFS", "not-gguf"),
    "tar": (tarred, "tar archive", "not-gguf"),
    "zstd": (lambda: b"\x28\xb5\x2f\xfd" + bytes(9), "Zstandard", "not-gguf"),
    "xz": (lambda: b"\xfd7zXZ\0" + bytes(9), "xz", "not-gguf"),
    "bzip2": (lambda: b"BZh9" + bytes(9), "bzip2", "not-gguf"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_damage_is_named_and_nothing_is_written(ggufkit, tmp_path, name):
    make, words, rule = DAMAGED[name]
    path = saved(tmp_path / "in.gz", make())
    error = ggufkit("quantize", path, tmp_path / "out.gguf", "Q8_0", "--no-check", status=2).stderr
    assert words in error
    assert str(path) in error
    assert list(tmp_path.iterdir()) == [path]
    assert rule in [finding["rule"] for finding in ggufkit.json("check", path, "--deep", status=1)["findings"]]


def test_shards_may_be_compressed(ggufkit, tmp_path):
    plain = write_shards(MODEL.split(3), tmp_path / "m")
    packed = [saved(path.with_suffix(".gguf.gz"), gzip.compress(path.read_bytes(), 1)) for path in plain]
    ggufkit("diff", plain[0], packed[1])
    packed[2].unlink()
    assert "00003.gguf.gz: shard 3 of 3: the file is missing" in ggufkit("inspect", packed[0], status=2).stderr


@pytest.mark.parametrize("pack", [Gguf.pack, pack_dat])
def test_an_imatrix_and_a_donor_may_be_compressed(ggufkit, tmp_path, pack):
    model, outputs = saved(tmp_path / "in.gguf", RAW), [tmp_path / "a.gguf", tmp_path / "b.gguf"]
    ggufkit("quantize", model, tmp_path / "donor.gguf", "Q5_0")
    inputs = {"--imatrix": pack(make_imatrix(MODEL)), "--recipe": (tmp_path / "donor.gguf").read_bytes()}
    for output, change in zip(outputs, [bytes, gzip.compress], strict=True):
        options = [f"{option}={saved(tmp_path / option[2:], change(raw))}" for option, raw in inputs.items()]
        ggufkit("quantize", model, output, "Q8_0", *options)
    assert outputs[0].read_bytes() == outputs[1].read_bytes()


def test_the_output_may_not_be_the_compressed_input(ggufkit, tmp_path):
    path = saved(tmp_path / "model.gguf", PACKED)
    assert "same file as the input" in ggufkit("quantize", path, path, "Q8_0", "--force", status=2).stderr
    assert path.read_bytes() == PACKED
