"""Holes of zeros, as an unfinished download leaves them, and the zeros that sound models have."""

import gzip
import random

import gguf
import numpy as np
import pytest

from support.checkpoints import make_checkpoint
from support.container import Gguf, Kind, Tensor, write_shards
from support.measuring import random_text
from support.models import Llama, make_model
from support.outputs import refuses

MODEL = Llama(width=512, ffn=1536, layers=2)  # a matrix of the FFN takes three tiles
UP = "blk.0.ffn_up.weight"
PAGE = 4096
TILE_BYTES = 512 << 10


def blank(path, start, length):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(length))
    return path


def offset_of(path, name):
    return next(int(tensor.data_offset) for tensor in gguf.GGUFReader(path).tensors if tensor.name == name)


def rules_of(ggufkit, path, status):
    report = ggufkit.json("check", path, "--deep", status=status)
    return {finding["rule"] for finding in report["findings"]}


@pytest.fixture
def model(tmp_path):
    return make_model(MODEL).write(tmp_path / "model.gguf")


@pytest.mark.parametrize("seed", range(12))
def test_a_hole_anywhere_is_refused(ggufkit, tmp_path, model, seed):
    rng = random.Random(seed)
    length = PAGE << rng.choice([0, 0, 1, 4, 8, 9])
    blank(model, rng.randrange(4, (model.stat().st_size - length) // PAGE - 1) * PAGE, length)
    refuses(ggufkit, tmp_path, [model, tmp_path / "out.gguf", "Q8_0"], model, "tensor '", "hole of zeros", "--no-check")
    assert "zero-hole" in rules_of(ggufkit, model, 1)
    assert ggufkit("quantize", model, tmp_path / "out.gguf", "Q8_0", "--no-check").stderr == ""


@pytest.mark.parametrize("before_the_cut", [8, 100, 2000, PAGE - 8])
def test_a_hole_across_two_tiles(ggufkit, tmp_path, model, before_the_cut):
    blank(model, offset_of(model, UP) + TILE_BYTES - before_the_cut, PAGE)
    refuses(ggufkit, tmp_path, [model, tmp_path / "out.gguf", "Q8_0"], UP, "hole of zeros")


def test_every_command_that_takes_weights_refuses_it(ggufkit, peer, tmp_path, model):
    hole = offset_of(model, UP) + 300
    packed = tmp_path / "model.gguf.gz"
    packed.write_bytes(gzip.compress(blank(model, hole, 16 * PAGE).read_bytes(), 1))
    shards = write_shards(make_model(MODEL).split(2), tmp_path / "set")
    blank(shards[1], 100 * PAGE, 16 * PAGE)
    out, text = tmp_path / "out.gguf", random_text(tmp_path / "text.txt", 80)
    for command, *args in (
        ["quantize", packed, out, "COPY"],
        ["quantize", model, out, "Q4_0", "--resume"],
        ["calibrate", model, text, out, "--context", 32],
        ["eval", model, model, text, "--context", 32],
        ["merge", shards[0], out, "--delete-shards"],
    ):
        refuses(ggufkit, tmp_path, args, "hole of zeros", command=command)
    parts = [ggufkit("quantize", model, out, "Q8_0", "--part", f"{k}/3", status=None) for k in (1, 2, 3)]
    assert (sum("hole of zeros" in part.stderr for part in parts), out.exists()) == (1, False)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["llama", "gpt2", "mixtral"])
def test_a_hole_in_a_checkpoint(ggufkit, tmp_path, kind, seed):
    """Conversion permutes, transposes and stacks weights, so a hole shows only in the file itself."""
    folder = make_checkpoint(kind).write(tmp_path / "checkpoint")
    weights = folder / "model.safetensors"
    blank(weights, random.Random(seed).randrange(4, weights.stat().st_size // PAGE - 8) * PAGE, 4 * PAGE)
    refuses(ggufkit, tmp_path, [folder, tmp_path / "out.gguf"], weights, "zeros", command="convert")


def test_two_whole_matrices_together_are_a_hole(ggufkit, tmp_path):
    source = make_model(MODEL)
    first = next(i for i, tensor in enumerate(source.tensors) if tensor.name == "blk.0.attn_q.weight")
    for tensor in source.tensors[first : first + 2]:
        tensor.put(slice(None), 0)
    refuses(ggufkit, tmp_path, [source.write(tmp_path / "in.gguf"), tmp_path / "out.gguf", "Q8_0"], "hole of zeros")


def prune_blocks(weights):
    kept = np.random.default_rng(0).random((len(weights) // 16, 3)) < 0.4
    kept[~kept.any(axis=1), 1] = True  # so many whole rows of zeros would get a warning
    return weights * np.kron(kept, np.ones((16, weights.shape[1] // 3)))


def drop_rows(weights):
    return weights * (np.random.default_rng(0).random((len(weights), 1)) > 0.3)


SOUND = {
    "padding rows": lambda w: np.vstack([w[:-8], np.zeros_like(w[-8:])]),
    "padding columns": lambda w: w * (np.arange(w.shape[1]) < 1000),
    "padding of both": lambda w: w * (np.arange(w.shape[1]) < 3000) * (np.arange(len(w)) < len(w) - 3)[:, None],
    "unused neurons": drop_rows,
    "pruned blocks": prune_blocks,
    "pruned weights": lambda w: drop_rows(w * (np.abs(w) > 1.7 * w.std())),
    "a triangle": np.tril,
}


@pytest.mark.parametrize("shape", SOUND)
def test_zeros_that_models_have_are_no_hole(ggufkit, tmp_path, shape):
    source = make_model(Llama(ffn=7680, layers=1))  # so that a third of a row is longer than a page
    tensor = source.tensor("blk.0.ffn_down.weight")
    tensor.put(slice(None), SOUND[shape](tensor.floats()) + 0.0)  # which makes -0 into 0
    path = source.write(tmp_path / "model.gguf")
    assert ggufkit("quantize", path, tmp_path / "out.gguf", "Q8_0").stderr == ""
    assert rules_of(ggufkit, path, 0) == set()


def test_a_lone_matrix_of_zeros_and_many_rows_are_named(ggufkit, tmp_path):
    source = make_model(Llama(experts=4))
    source.tensor("blk.0.attn_output.weight").put(slice(None), 0)
    source.tensor("blk.1.attn_q.weight").put(slice(100, 140), 0)
    source.tensor("blk.1.ffn_gate_exps.weight").put(3, 0)
    path = source.write(tmp_path / "model.gguf")
    lone, rows, expert = ggufkit.json("quantize", path, tmp_path / "out.gguf", "Q8_0")["warnings"]
    assert "'blk.0.attn_output.weight': all its weights are zero" in lone
    assert "'blk.1.attn_q.weight': many of its rows" in rows
    assert "'blk.1.ffn_gate_exps.weight': many of its rows" in expert
    assert rules_of(ggufkit, path, 0) == {"zero-tensor", "zero-rows", "zero-expert"}


def test_a_lone_matrix_of_zeros_in_a_checkpoint_is_named(ggufkit, tmp_path):
    checkpoint = make_checkpoint()
    checkpoint.tensors["model.layers.0.mlp.up_proj.weight"][:] = 0
    result = ggufkit("convert", checkpoint.write(tmp_path / "checkpoint"), tmp_path / "out.gguf")
    assert f"'{UP}': all its weights are zero" in result.stderr


@pytest.mark.parametrize("pages", [32, 380])
def test_whole_rows_that_follow_the_pages_of_the_file(ggufkit, tmp_path, pages):
    path = make_model(MODEL).set("general.alignment", Kind.U32, PAGE).write(tmp_path / "model.gguf")
    blank(path, offset_of(path, UP) + 4 * PAGE, pages * PAGE)  # 384 pages are the whole matrix
    refuses(ggufkit, tmp_path, [path, tmp_path / "out.gguf", "Q8_0"], UP, "hole of zeros")


@pytest.mark.parametrize(("name", "shape"), [("blocks.0.in_proj", (256, 512)), ("conv.weight", (64, 256, 3, 3))])
def test_a_hole_in_a_file_for_another_runtime(ggufkit, tmp_path, name, shape):
    weights = np.random.default_rng(0).standard_normal(shape)
    path = Gguf(tensors=[Tensor.of(name, weights)]).write(tmp_path / "model.gguf")
    assert "zero-hole" in rules_of(ggufkit, blank(path, 10 * PAGE, 4 * PAGE), 1)


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_copy_warns_of_a_hole(ggufkit, tmp_path, model, is_packed):
    blank(model, offset_of(model, UP) + 300, PAGE)
    source = tmp_path / "model.gguf.gz" if is_packed else model
    source.write_bytes(gzip.compress(model.read_bytes(), 1) if is_packed else model.read_bytes())
    for command, *options in ["edit"], ["merge"], ["split", "--max-tensors", 9]:
        assert f"'{UP}': the file has a hole" in ggufkit(command, source, tmp_path / command, *options).stderr


def test_an_expert_that_was_never_trained_is_no_hole(ggufkit, tmp_path):
    checkpoint = make_checkpoint("qwen3_moe")
    for part in "gate", "up", "down":
        checkpoint.tensors[f"model.layers.0.mlp.experts.3.{part}_proj.weight"][:] = 0
    result = ggufkit("convert", checkpoint.write(tmp_path / "checkpoint"), tmp_path / "out.gguf")
    assert "ffn_up_exps.weight': many of its rows" in result.stderr
