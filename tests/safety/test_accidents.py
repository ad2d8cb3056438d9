"""Ordinary mishaps. Each gives a right result, or an error that names the file and the cause and harms nothing.
`check` finds what `quantize` refuses. `edit`, `split` and `merge` copy a model whose faults are in its contents.

Those of importance matrices are in test_imatrix.py.
"""

import json
import os
import resource
import signal
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support.container import F16, Array, Gguf, Key, Kind, Tensor, write_shards
from support.models import Llama, make_imatrix, make_model
from support.outputs import assert_close, bytes_in, keys_in, refuses

GOOD = Llama(ffn=256)


def good(**changes):
    return make_model(replace(GOOD, **changes))


def put(name, index, value, **changes):
    model = good(**changes)
    model.tensor(name).put(index, value)
    return model


def altered(name, **fields):
    model = good()
    model.tensors = [replace(tensor, **fields) if tensor.name == name else tensor for tensor in model.tensors]
    return model


def extended(keys=(), tensors=()):
    model = good()
    return Gguf([*model.keys, *keys], [*model.tensors, *tensors])


def cut_at(marker):
    raw = good().pack()
    return raw[: raw.index(marker) + 3]


def zeros_from(share, raw):
    return raw[: int(len(raw) * share)].ljust(len(raw), b"\0")


def padded_both_ways():
    model = put("output.weight", slice(-16, None), 0)
    model.tensor("output.weight").put((..., slice(-40, None)), 0)
    return model


def with_added_tokens():
    model, larger = good(), good(vocab=GOOD.vocab + 2)
    return Gguf(larger.keys, model.tensors)


def with_cut_token():
    tokens = good().get("tokenizer.ggml.tokens").items
    return good().set("tokenizer.ggml.tokens", Kind.ARRAY, Array(Kind.STRING, [*tokens[:-1], b"w\xe2\x96"]))


def safetensors():
    header = json.dumps({"w": {"dtype": "F16", "shape": [4], "data_offsets": [0, 8]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(8)


REFUSED = {
    "cut-in-header": (lambda: cut_at(b"<0x80>"), "truncated"),
    "cut-in-table": (lambda: cut_at(b"blk.1.attn_q"), "truncated"),
    "cut-in-data": (lambda: good().pack()[:-200_000], "truncated", "blk.1.ffn_down.weight"),
    "no-bytes": (lambda: b"", "empty"),
    "lfs-pointer": (lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:5e5e\nsize 9\n", "Git LFS"),
    "web-page": (lambda: b"<!doctype html>\n<html><body>Sign in</body></html>\n", "HTML"),
    "zero-tail": (lambda: zeros_from(0.6, good().pack()), "ends in zeros", "--no-check"),
    "zero-last-norm": (lambda: zeros_from(0.99, good(tied=True).pack()), "ends in zeros"),
    "zeros-from-mid-row": (lambda: good().pack()[:-9000] + bytes(9000), "ends in zeros", "output.weight"),
    "checkpoint": (safetensors, "safetensors"),
    "old-format": (lambda: b"tjgg" + struct.pack("<8I", 3, 288, 256, 256, 4, 2, 64, 1) + bytes(64), "old GGML"),
    "other-byte-order": (lambda: replace(good(), byte_order=">").pack(), "big-endian"),
    "first-version": (lambda: replace(good(), version=1).pack(), "version 1"),
    "duplicate-key": (lambda: extended([Key("llama.block_count", Kind.U32, 2)]).pack(), "llama.block_count"),
    "duplicate-tensor": (lambda: extended(tensors=good().tensors[2:3]).pack(), "blk.0.attn_q.weight"),
    "overlap": (lambda: altered("blk.1.attn_k.weight", shift=-4096).pack(), "blk.1.attn_k.weight"),
    "unknown-type": (lambda: altered("blk.0.ffn_up.weight", type_id=137).pack(), "blk.0.ffn_up.weight", "137"),
    "nan-weight": (
        lambda: put("blk.1.ffn_up.weight", (100, 7), np.nan).pack(),
        *("blk.1.ffn_up.weight", "row 100, column 7", "NaN"),
    ),
    "inf-weight": (
        lambda: put("blk.0.ffn_down_exps.weight", (2, 3, 200), -np.inf, experts=4).pack(),
        *("blk.0.ffn_down_exps.weight", "row 3, column 200", "expert 2", "infinity"),
    ),
    "nan-in-copied-tensor": (lambda: put("output_norm.weight", 9, np.nan).pack(), "output_norm.weight", "column 9"),
    "missing-tensor": (
        lambda: Gguf(good().keys, [t for t in good().tensors if t.name != "blk.1.ffn_up.weight"]).pack(),
        *("blk.1.ffn_up.weight", "--no-check"),
    ),
    "added-tokens": (lambda: with_added_tokens().pack(), "token_embd.weight", "--no-check"),
}
ONLY_DEEP = {"zero-tail", "zero-last-norm", "zeros-from-mid-row", "nan-weight", "inf-weight", "nan-in-copied-tensor"}

ACCEPTED = {
    "version-2": lambda: replace(good(), version=2),
    "align-64": lambda: good().set("general.alignment", Kind.U32, 64),
    "align-4096": lambda: good().set("general.alignment", Kind.U32, 4096),
    "bad-utf8": with_cut_token,
    "zero-tensor": lambda: put("blk.0.ffn_down.weight", ..., 0),
    "zero-last-tensor": lambda: put("output.weight", ..., 0),
    "padded-vocabulary": lambda: put("output.weight", slice(-16, None), 0),
    "padded-rows-and-columns": padded_both_ways,
    "eos-out-of-range": lambda: good().set("tokenizer.ggml.eos_token_id", Kind.U32, 32000),
}
NOTICED = {  # what `check --deep` says of those: its exit status, and words of a finding
    "bad-utf8": (0, "warning", "tokenizer.ggml.tokens"),
    "zero-tensor": (0, "warning", "blk.0.ffn_down.weight"),
    "zero-last-tensor": (0, "warning", "output.weight"),
    "eos-out-of-range": (1, "error", "tokenizer.ggml.eos_token_id"),
}


def finds(ggufkit, args, status, *words):
    """`check` exits with `status`, and one finding has all of `words`. With no words, there is no finding."""
    findings = ggufkit.json("check", *args, status=status)["findings"]
    texts = [" ".join(map(str, finding.values())) for finding in findings]
    assert any(all(str(word) in text for word in words) for text in texts) if words else texts == [], texts


@pytest.fixture
def model(tmp_path):
    return good().write(tmp_path / "model.gguf")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.gguf"


@pytest.fixture
def works(ggufkit, peer, out):
    def check(path, source):
        result = ggufkit("quantize", path, out, "Q4_K_M")
        assert_close(out, source)
        kept = Gguf([key for key in source.keys if key.name != "general.file_type"])
        assert b"".join(raw for _, raw in keys_in(out)[:-2]) == kept.header()[24:]
        peer.load(out)
        return result

    return check


@pytest.mark.parametrize("name", REFUSED)
def test_damaged_input_spares_an_earlier_output(ggufkit, tmp_path, out, name):
    make, *words = REFUSED[name]
    (tmp_path / "in.gguf").write_bytes(make())
    out.write_bytes(b"an earlier output")
    refuses(ggufkit, tmp_path, ["in.gguf", out.name, "Q4_K_M", "--force"], "in.gguf", *words, cwd=tmp_path)

    path, words = tmp_path / "in.gguf", [word for word in words if word not in ("--no-check", "expert 2")]
    if name in ONLY_DEEP:
        finds(ggufkit, [path], 0)
    finds(ggufkit, [path, *["--deep"] * (name in ONLY_DEEP)], 1, "error", path, *words)


@pytest.mark.parametrize("name", ACCEPTED)
def test_unusual_input(ggufkit, works, tmp_path, name):
    source = ACCEPTED[name]()
    works(source.write(tmp_path / "in.gguf"), source)
    finds(ggufkit, [tmp_path / "in.gguf", "--deep"], *NOTICED.get(name, [0]))


def test_trailing_bytes(ggufkit, works, model):
    model.write_bytes(good().pack() + good().pack()[-5000:])
    works(model, good())
    finds(ggufkit, [model], 0, "warning", model, "5000")


@pytest.mark.parametrize(("change", "words"), [({"width": 320}, "Q4_K to Q5_0"), ({"ffn": 200}, "Q4_K to F16")])
def test_fallback_is_reported(ggufkit, works, tmp_path, change, words):
    result = works(good(**change).write(tmp_path / "in.gguf"), good(**change))
    assert f"fallback from {words}" in result.stderr
    assert "by fallback" in result.stdout
    finds(ggufkit, [tmp_path / "in.gguf"], 0)


def test_zeros_at_the_end_can_be_accepted(ggufkit, model, out):
    model.write_bytes(zeros_from(0.6, good().pack()))
    assert ggufkit("quantize", model, out, "Q4_0", "--no-check").stderr == ""
    put("output.weight", slice(-100, None), 0).write(model)  # whole rows, which might be padding
    assert "'output.weight': the file ends in zeros" in ggufkit("quantize", model, out, "Q4_0", "--force").stderr


def test_weight_too_large_for_f16(ggufkit, tmp_path, out):
    model = put("blk.1.ffn_down.weight", (5, 6), 1e5, dtype="BF16").write(tmp_path / "in.gguf")
    refuses(ggufkit, tmp_path, [model, out, "F16"], model, "blk.1.ffn_down.weight", "row 5, column 6", "too large")
    assert ggufkit("quantize", model, out, "Q8_0").stderr == ""
    finds(ggufkit, [model, "--deep"], 0)


def test_first_bad_weight_is_named_for_any_thread_count(ggufkit, tmp_path, out):
    weights = np.full((64, 40960), 0.01)
    weights[17, 40000] = np.inf  # the first by rows, though not in the first of the tiles that fail
    weights[18:, 3] = np.nan
    model = Gguf([], [Tensor.of("w.weight", weights, F16)]).write(tmp_path / "in.gguf")
    for threads in 1, 2, 7, 16:
        refuses(ggufkit, tmp_path, [model, out, "Q4_K_S", "--threads", threads], "row 17, column 40000")


def test_any_shard_opens_the_model_and_gives_the_same_file(ggufkit, works, tmp_path, model, out):
    second = write_shards(good().split(3), tmp_path / "set")[1]
    works(second, good())
    finds(ggufkit, [second], 0)
    ggufkit("quantize", model, tmp_path / "whole.gguf", "Q4_K_M")
    assert out.read_bytes() == (tmp_path / "whole.gguf").read_bytes()


@pytest.mark.parametrize("index", range(3))
def test_bad_shard_is_named(ggufkit, tmp_path, out, index):
    paths = write_shards(good().split(3), tmp_path / "set")
    bad, args = paths[index], [paths[index - 1], out, "Q4_K_M"]
    raw = bad.read_bytes()
    bad.unlink()
    refuses(ggufkit, tmp_path, args, bad.name)
    finds(ggufkit, args[:1], 1, bad.name, "missing")
    bad.write_bytes(raw[:-50_000])
    refuses(ggufkit, tmp_path, args, bad.name, "truncated")
    finds(ggufkit, args[:1], 1, bad.name, "truncated")
    bad.write_bytes(zeros_from(0.3, raw))
    refuses(ggufkit, tmp_path, args, bad.name, "ends in zeros")
    finds(ggufkit, [args[0], "--deep"], 1, bad.name, "ends in zeros")
    good(width=512).split(3)[index].write(bad)
    refuses(ggufkit, tmp_path, args, bad.name, "different models", "--no-check")
    finds(ggufkit, args[:1], 1, bad.name, "different models")
    ggufkit("quantize", *args, "--no-check")


def test_shards_of_an_irregular_model_are_not_taken_for_foreign(ggufkit, tmp_path, out):
    """A shard for each tensor, an FFN that grows with depth, and experts that work in a narrower space."""
    source = (
        good().set("general.architecture", Kind.STRING, "irregular").set("irregular.embedding_length", Kind.U32, 256)
    )
    source.set("irregular.block_count", Kind.U32, 2)
    source.tensors[10:19] = good(ffn=512).tensors[10:19]
    source.tensors += [Tensor.of(f"blk.{i}.ffn_up_exps.weight", np.ones((2, 64, 32)), F16) for i in range(2)]
    ggufkit("quantize", write_shards(source.split(len(source.tensors)), tmp_path / "set")[0], out, "Q8_0")
    assert_close(out, source)


def test_wrong_paths(ggufkit, tmp_path, model, out):
    refuses(ggufkit, tmp_path, [tmp_path / "absent.gguf", out, "Q4_K_M"], "absent.gguf", "No such file")
    assert "absent.gguf" in ggufkit("check", tmp_path / "absent.gguf", status=2).stderr
    refuses(ggufkit, tmp_path, [model, tmp_path / "absent" / "out.gguf", "Q4_K_M", "--dry-run"], "absent")
    out.write_bytes(b"an earlier output")
    refuses(ggufkit, tmp_path, [model, out, "Q4_K_M"], out, "exists", "--force")
    ggufkit("quantize", model, out, "Q4_K_M", "--force")
    assert_close(out, good())


@pytest.mark.parametrize("link", [os.symlink, os.link, None], ids=["symbolic-link", "hard-link", "same-path"])
def test_output_that_is_an_input(ggufkit, tmp_path, out, link):
    shards = write_shards(good().split(2), tmp_path / "set")
    imatrix = make_imatrix(good()).write(tmp_path / "imatrix.gguf")
    for victim in *shards, imatrix:
        out.unlink(missing_ok=True)
        if link:
            link(victim, out)
        args = [shards[0], out if link else victim, "Q4_K_M", "--force", "--imatrix", imatrix]
        refuses(ggufkit, tmp_path, args, args[1], "same file")


def size_limit(on_signal):
    def limit():
        signal.signal(signal.SIGXFSZ, on_signal)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    return limit


@pytest.mark.parametrize("on_signal", [signal.SIG_DFL, signal.SIG_IGN], ids=["size-limit", "full-disk"])
def test_no_room_for_the_output(ggufkit, tmp_path, model, out, on_signal):
    out.write_bytes(b"an earlier output")
    refuses(ggufkit, tmp_path, [model, out, "Q4_K_M", "--force"], out, "too large", preexec_fn=size_limit(on_signal))


def test_slips_on_the_command_line(ggufkit, tmp_path, model, out):
    refuses(ggufkit, tmp_path, [model, out, "Q4_K_M", "--tensor-type", "atn_v=Q8_0"], "atn_v", "matches no tensor")
    refuses(ggufkit, tmp_path, [model, out, "Q4_K_M", "--imatirx", "x"], "--imatirx")


def test_paths_with_spaces_and_accents_and_options_anywhere(ggufkit, tmp_path):
    folder = tmp_path / "mes modèles 模型"
    folder.mkdir()
    model, imatrix = good().write(folder / "é 1.gguf"), make_imatrix(good()).write(folder / "ü 2.gguf")
    ggufkit("quantize", "--imatrix", imatrix, model, folder / "ß 3.gguf", "Q4_K_M")
    report = ggufkit.json("quantize", model, folder / "ß 4.gguf", "q4_k_m", "--imatrix", imatrix)
    assert report["output"] == str(folder / "ß 4.gguf")
    assert any(tensor["weighted"] for tensor in report["tensors"])
    assert (folder / "ß 3.gguf").read_bytes() == (folder / "ß 4.gguf").read_bytes()
    finds(ggufkit, [model, folder / "ß 4.gguf"], 0)


# ---- edit, split and merge ----

REWRITES = {"edit": ["--set", "general.name=Mended"], "split": ["--max-tensors", 99], "merge": []}
by_command = pytest.mark.parametrize("command", REWRITES)
COPIED = {
    **{name: REFUSED[name][0] for name in (*sorted(ONLY_DEEP), "missing-tensor", "added-tokens")},
    **{name: lambda make=make: make().pack() for name, make in ACCEPTED.items()},
    "trailing-bytes": lambda: good().pack() + good().pack()[-5000:],
    "bf16-large": lambda: put("blk.1.ffn_down.weight", (5, 6), 1e5, dtype="BF16").pack(),
    "rows-320": lambda: good(width=320).pack(),
    "rows-200": lambda: good(ffn=200).pack(),
}


@pytest.fixture
def one_file(tmp_path):
    """An output's name that all three commands take as it is."""
    return tmp_path / "out-00001-of-00001.gguf"


@pytest.mark.parametrize("name", [name for name in REFUSED if name not in COPIED])
def test_rewriting_refuses_a_damaged_file(ggufkit, tmp_path, one_file, name):
    make, *words = REFUSED[name]
    (tmp_path / "in.gguf").write_bytes(make())
    one_file.write_bytes(b"an earlier output")
    for command, options in REWRITES.items():
        args = [tmp_path / "in.gguf", one_file, "--force", *options]
        refuses(ggufkit, tmp_path, args, "in.gguf", *words, command=command)
    refuses(ggufkit, tmp_path, [tmp_path / "in.gguf", "--in-place"], "in.gguf", *words, command="edit")


@pytest.mark.parametrize("name", COPIED)
def test_rewriting_copies_a_faulty_model(ggufkit, tmp_path, model, out, name):
    raw = COPIED[name]()
    model.write_bytes(raw)
    ggufkit("edit", model, out, *REWRITES["edit"])
    assert bytes_in(out) == bytes_in(model)
    shards = ggufkit.json("split", model, tmp_path / "set", "--max-tensors", 8)["files"]
    ggufkit("merge", shards[1], out, "--force")
    assert out.read_bytes() == (good().pack() if name == "trailing-bytes" else raw)


@by_command
def test_rewriting_opens_any_shard_and_names_a_bad_one(ggufkit, tmp_path, model, one_file, command):
    paths = write_shards(good().split(3), tmp_path / "set")
    ggufkit(command, paths[1], one_file, *REWRITES[command])
    assert bytes_in(one_file) == bytes_in(model)
    for index, bad in enumerate(paths):
        raw = bad.read_bytes()
        for damage, words in [
            (None, "missing"),
            (raw[:-50_000], "truncated"),
            (good(width=512).split(3)[index].pack(), "different models"),
        ]:
            bad.write_bytes(damage) if damage else bad.unlink()
            for more in [[], ["--delete-shards"]] if command == "merge" else [REWRITES[command]]:
                refuses(
                    ggufkit, tmp_path, [paths[index - 1], one_file, "--force", *more], bad.name, words, command=command
                )
        bad.write_bytes(raw)


def test_an_unfinished_shard_is_merged_but_not_deleted(ggufkit, tmp_path, out):
    paths = write_shards(good().split(3), tmp_path / "set")
    paths[1].write_bytes(zeros_from(0.3, paths[1].read_bytes()))
    refuses(ggufkit, tmp_path, [paths[0], out, "--delete-shards"], "ends in zeros", "--no-check", command="merge")
    assert "ends in zeros" in ggufkit("merge", paths[0], out).stderr


@pytest.mark.parametrize("words", ["edit", "split --max-tensors 99", "merge", "merge --delete-shards"])
def test_rewriting_with_wrong_paths_or_no_room(ggufkit, tmp_path, one_file, words):
    command, *options = words.split()
    first, second = write_shards(good().split(2), tmp_path / "set")

    def fails(args, *words, **more):
        refuses(ggufkit, tmp_path, [*args, *options], *words, command=command, **more)

    fails([tmp_path / "absent-00001-of-00002.gguf", one_file], "absent-", "No such file")
    fails([first, tmp_path / "absent" / "out.gguf"], "absent")
    for link in os.symlink, os.link:
        link(second, one_file)
        fails([first, one_file, "--force"], one_file, "same file")
        one_file.unlink()
    one_file.write_bytes(b"an earlier output")
    fails([first, one_file], one_file, "exists", "--force")
    for on_signal in signal.SIG_DFL, signal.SIG_IGN:
        fails([first, one_file, "--force"], one_file, "too large", preexec_fn=size_limit(on_signal))


def test_no_room_to_edit_in_place(ggufkit, tmp_path, model):
    args = [model, "--in-place", *REWRITES["edit"]]
    refuses(ggufkit, tmp_path, args, model, "too large", command="edit", preexec_fn=size_limit(signal.SIG_DFL))


def test_rewriting_paths_with_spaces_and_accents(ggufkit, tmp_path):
    folder = tmp_path / "mes modèles 模型"
    folder.mkdir()
    ggufkit("edit", good().write(folder / "é 1.gguf"), folder / "ü {type}.gguf")
    shards = ggufkit.json("split", "--max-tensors", 11, folder / "ü {type}.gguf", folder / "ß %d")["files"]
    assert Path(shards[1]) == folder / "ß %d-00002-of-00002.gguf"
    ggufkit("merge", shards[1], folder / "ø 4.gguf", "--delete-shards")
    assert (folder / "ø 4.gguf").read_bytes() == good().pack()
