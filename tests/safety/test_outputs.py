"""Several types in one run, outputs in shards, pruned layers and overridden keys."""

import resource
from dataclasses import replace

import gguf
import numpy as np
import pytest

from support.container import Array, Kind, write_shards
from support.models import Llama, make_imatrix, make_model
from support.outputs import ALL_MIXES, bytes_in, contents, keys_in, refuses, types_in

SMALL = Llama(ffn=256)


@pytest.fixture
def folder(tmp_path):
    """Where the outputs go."""
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def values_in(path):
    return {name: field.contents() for name, field in gguf.GGUFReader(path).fields.items()}


# ---- Several types ----


def test_every_mix_in_one_run_equals_separate_runs(ggufkit, tmp_path, folder):
    source = make_model(Llama(ffn=96, experts=2, layers=1))
    model = source.write(tmp_path / "model.gguf")
    imatrix = ["--imatrix", make_imatrix(source).write(tmp_path / "imatrix.gguf"), "--exclude-weights", "attn_k"]
    report = ggufkit.json("quantize", model, folder / "m-{type}.gguf", ",".join(ALL_MIXES).lower(), *imatrix)
    assert [output["type"] for output in report["outputs"]] == ALL_MIXES
    assert report["bytes"] == sum(path.stat().st_size for path in folder.iterdir())

    for output in report["outputs"]:
        path = folder / f"m-{output['type']}.gguf"
        together = path.read_bytes()
        alone = ggufkit.json("quantize", model, path, output["type"], *imatrix, "--force")
        assert path.read_bytes() == together, output["type"]
        assert output.items() <= alone.items()


def test_table_of_several_outputs(ggufkit, tmp_path, folder):
    model = make_model(Llama(ffn=288)).write(tmp_path / "model.gguf")
    result = ggufkit("quantize", model, folder / "{type}-{type}.gguf", "Q4_K, Q8_0")
    rows = [line.split() for line in result.stdout.splitlines()[1:3]]
    assert [(row[0], *row[-2:]) for row in rows] == [
        ("Q4_K_M", "2", str(folder / "Q4_K_M-Q4_K_M.gguf")),
        ("Q8_0", "0", str(folder / "Q8_0-Q8_0.gguf")),
    ]
    assert "Q4_K_M: fallback from" in result.stderr


def test_one_bad_output_stops_them_all(ggufkit, tmp_path, folder):
    source = make_model(replace(SMALL, dtype="F32"))
    source.tensor("blk.1.ffn_up.weight").put((5, 5), 1e5)
    args = [source.write(tmp_path / "model.gguf"), folder / "{type}.gguf"]
    refuses(ggufkit, tmp_path, [*args, "Q8_0,F16,Q4_0"], "blk.1.ffn_up.weight", "F16")
    refuses(ggufkit, tmp_path, [*args, "Q8_0,IQ2_M"], "IQ2_M", "--imatrix")
    (folder / "Q4_0.gguf").write_text("an earlier output")
    refuses(ggufkit, tmp_path, [*args, "Q8_0,Q4_0"], "Q4_0.gguf", "--force")


# ---- Shards ----


@pytest.mark.parametrize("alignment", [32, 256])
def test_keep_split_gives_the_inputs_shards(ggufkit, peer, tmp_path, folder, alignment):
    shards = make_model(SMALL).split(3)
    for shard in shards:
        shard.set("general.alignment", Kind.U32, alignment)
    inputs = write_shards(shards, tmp_path / "model")
    report = ggufkit.json("quantize", inputs[1], folder / "m.gguf", "Q4_K_S", "--keep-split")
    outputs = sorted(folder.iterdir())
    assert [path.name for path in outputs] == [f"m-0000{n}-of-00003.gguf" for n in (1, 2, 3)]
    assert (report["files"], report["bytes"]) == ([*map(str, outputs)], sum(path.stat().st_size for path in outputs))
    placed = [(n, t.name, t.data_offset) for n, path in enumerate(outputs) for t in gguf.GGUFReader(path).tensors]
    assert [(tensor["file"], tensor["name"], tensor["offset"]) for tensor in report["tensors"]] == placed
    assert [list(types_in(path)) for path in outputs] == [list(types_in(path)) for path in inputs]
    peer.load(outputs[0])

    ggufkit("quantize", inputs[0], tmp_path / "whole.gguf", "Q4_K_S")
    assert {name: raw for path in outputs for name, raw in bytes_in(path).items()} == bytes_in(tmp_path / "whole.gguf")


def test_replacing_a_set_of_shards(ggufkit, tmp_path, folder):
    inputs = write_shards(make_model(SMALL).split(3), tmp_path / "model")
    args = [inputs[0], folder / "m-00001-of-00003.gguf", "--keep-split"]
    ggufkit("quantize", *args, "Q4_0")
    expected = contents(folder)
    ggufkit("quantize", *args, "Q8_0", "--force")
    (folder / "m-00001-of-00003.gguf").unlink()
    refuses(ggufkit, tmp_path, [*args, "Q4_0"], "m-00002-of-00003.gguf", "--force")
    ggufkit("quantize", *args, "Q4_0", "--force")
    assert contents(folder) == expected
    refuses(ggufkit, tmp_path, [inputs[0], tmp_path / "model.gguf", "Q4_0", "--keep-split", "--force"], "same file")


def test_more_files_than_the_soft_limit_allows(ggufkit, tmp_path, folder):
    inputs = write_shards(make_model(SMALL).split(20), tmp_path / "model")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    args = [inputs[0], folder / "{type}", "Q4_0,Q8_0,F16", "--keep-split"]
    ggufkit("quantize", *args, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, hard)))
    assert len(list(folder.iterdir())) == 60


# ---- Pruning ----


def test_pruning_equals_quantizing_the_pruned_model(ggufkit, peer, tmp_path, folder):
    """Layers 0 and 2 of four go. The importance matrix is the whole model's."""

    def drop_and_renumber(tensors):
        kept = [tensor for tensor in tensors if not tensor.name.startswith(("blk.0.", "blk.2."))]
        return [replace(t, name=t.name.replace("blk.1.", "blk.0.").replace("blk.3.", "blk.1.")) for t in kept]

    def quantize(source, imatrix, name, *options):
        args = [source.write(tmp_path / "model.gguf"), folder / name, "Q4_K_S", "--pure"]
        ggufkit("quantize", *args, "--imatrix", imatrix.write(tmp_path / "imatrix.gguf"), *options)
        return bytes_in(folder / name)

    source = make_model(replace(SMALL, layers=4))
    source.set("llama.feed_forward_length", Kind.ARRAY, Array(Kind.I32, [256] * 4))
    source.set("llama.labels", Kind.ARRAY, Array(Kind.STRING, ["a", "bb", "ccc", "dddd"]))
    unrelated = {"llama.rope.dimension_sections": [1, 2, 3, 4], "general.tags": [1, 2, 3, 4], "llama.three": [1, 2, 3]}
    for name, items in unrelated.items():
        source.set(name, Kind.ARRAY, Array(Kind.I32, items))
    imatrix = make_imatrix(source)
    pruned = quantize(source, imatrix, "pruned.gguf", "--prune-layers", "2,2", "--prune-layers", "0")
    source.tensors, imatrix.tensors = drop_and_renumber(source.tensors), drop_and_renumber(imatrix.tensors)
    source.set("llama.block_count", Kind.U32, 2).set("llama.feed_forward_length", Kind.U32, 256)
    assert pruned == quantize(source, imatrix, "by-hand.gguf")

    shortened = {"llama.block_count": 2, "llama.feed_forward_length": [256, 256], "llama.labels": ["bb", "dddd"]}
    assert (shortened | unrelated).items() <= values_in(folder / "pruned.gguf").items()
    peer.load(folder / "pruned.gguf")


def test_pruning_drops_a_shard_that_it_empties(ggufkit, peer, tmp_path, folder):
    source = make_model(replace(SMALL, layers=3))
    shards = source.split(3)
    shards[0].tensors, shards[1].tensors, shards[2].tensors = np.split(np.array(source.tensors), [10, 19])
    inputs = write_shards(shards, tmp_path / "model")
    ggufkit("quantize", inputs[0], folder / "m", "COPY", "--keep-split", "--prune-layers", 1)
    assert sorted(path.name for path in folder.iterdir()) == ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"]
    peer.load(folder / "m-00001-of-00002.gguf")


@pytest.mark.parametrize(("key", "layer"), [("leading_dense_block_count", 0), ("nextn_predict_layers", 1)])
def test_pruning_lowers_a_key_that_counts_the_layer(ggufkit, tmp_path, folder, key, layer):
    """The model is no real one of its kind, so it is not checked."""
    model = make_model(SMALL).set(f"llama.{key}", Kind.U32, 1).write(tmp_path / "model.gguf")

    def count_after(*options):
        ggufkit("quantize", model, folder / "m.gguf", "COPY", "--force", "--no-check", "--prune-layers", *options)
        return gguf.GGUFReader(folder / "m.gguf").fields[f"llama.{key}"].contents()

    assert (count_after(layer), count_after(1 - layer)) == (0, 1)
    assert count_after(layer, "--override-kv", f"llama.{key}=int:1") == 1


# ---- Keys ----


def test_copy_keeps_every_tensor_and_the_file_type(ggufkit, tmp_path, folder):
    ggufkit("quantize", make_model(SMALL).write(tmp_path / "model.gguf"), folder / "q.gguf", "Q3_K_M")
    ggufkit("quantize", folder / "q.gguf", folder / "copy.gguf", "copy")
    assert (folder / "copy.gguf").read_bytes() == (folder / "q.gguf").read_bytes()


def test_key_overrides(ggufkit, tmp_path, folder):
    model = make_model(SMALL).write(tmp_path / "model.gguf")
    edits = ["a=int:1", "a=int:4294967295", "b=float:1e-5", "c=bool:false", "general.name=str:x=é:" + "y" * 200]
    edits += ["llama.context_length=str:long"]
    options = ["--no-check", *(f"--override-kv={edit}" for edit in edits)]
    report = ggufkit.json("quantize", model, folder / "m.gguf", "COPY", *options)
    expected = make_model(SMALL).set("a", Kind.U32, 2**32 - 1).set("b", Kind.F32, 1e-5).set("c", Kind.BOOL, False)
    expected.set("general.name", Kind.STRING, "x=é:" + "y" * 200).set("llama.context_length", Kind.STRING, "long")
    expected.set("general.quantization_version", Kind.U32, 2)
    assert dict(keys_in(folder / "m.gguf")) == dict(keys_in(expected.write(tmp_path / "expected.gguf")))
    (warning,) = report["warnings"]
    assert "'llama.context_length' changes from u32 to string" in warning


def test_small_alignment_warns_and_can_be_mended(ggufkit, tmp_path, folder):
    model = make_model(SMALL).set("general.alignment", Kind.U32, 8).write(tmp_path / "model.gguf")
    args = ["quantize", model, folder / "m.gguf", "Q8_0"]
    assert "general.alignment" in ggufkit.json(*args, "--dry-run")["warnings"][0]
    report = ggufkit.json(*args, "--override-kv", "general.alignment=int:64")
    assert report["warnings"] == []
    assert all(tensor.data_offset % 64 == 0 for tensor in gguf.GGUFReader(folder / "m.gguf").tensors)


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("--prune-layers", "2", "no layer 2"),
        ("--prune-layers", "0,1", "none of its layers"),
        *(("--prune-layers", value, "layer numbers") for value in ("", "0,", "0-1", "-1", "9" * 30)),
        ("--override-kv", "key", "KEY=TYPE:VALUE"),
        ("--override-kv", "=int:1", "KEY=TYPE:VALUE"),
        ("--override-kv", "key=5", "int:"),
        *(("--override-kv", f"key=int:{value}", "whole number") for value in ("", "-1", "1.5", 2**32)),
        *(("--override-kv", f"key=float:{value}", "finite") for value in ("1,5", "1e99", "nan")),
        ("--override-kv", "key=bool:1", "true or false"),
        ("--override-kv", "split.count=int:2", "split keys"),
        ("--override-kv", "general.alignment=int:24", "power of two"),
    ],
)
def test_bad_requests(ggufkit, tmp_path, folder, option, value, words):
    model = make_model(SMALL).write(tmp_path / "model.gguf")
    refuses(ggufkit, tmp_path, [model, folder / "m.gguf", "COPY", f"{option}={value}"], words)
