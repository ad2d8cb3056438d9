"""inspect on sound files, against gguf-py and against what the files were made from."""

import math
import os
import re
import resource
import unicodedata

import gguf
import numpy as np
import pytest

from support.container import Array, Gguf, Hole, Key, Kind, Tensor, write_shards
from support.models import Llama, make_model

EXTREMES = {
    Kind.U8: [0, 2**8 - 1],
    Kind.I8: [-(2**7), 2**7 - 1],
    Kind.U16: [0, 2**16 - 1],
    Kind.I16: [-(2**15), 2**15 - 1],
    Kind.U32: [0, 2**32 - 1],
    Kind.I32: [-(2**31), 2**31 - 1],
    Kind.U64: [0, 2**64 - 1],
    Kind.I64: [-(2**63), 2**63 - 1],
    Kind.F32: [float(np.float32(1e-5)), 2.0**127],
    Kind.F64: [0.1, 5e-324],
    Kind.BOOL: [False, True],
    Kind.STRING: ["", 'caf\u00e9 "\\ \U0001f600'],
}
HOSTILE = "a\0\a\b\r\n\x1b[2J\x7f\x85\x9b\u061c\u200f\u2028\u202e\u2066z"


@pytest.fixture
def inspect(ggufkit, tmp_path):
    """The JSON for a model in memory, which is left at tmp_path/model.gguf."""
    return lambda model: ggufkit.json("inspect", model.write(tmp_path / "model.gguf"))


def described(document):
    return [(t["name"], t["type"], t["shape"], t["offset"], t["bytes"]) for t in document["tensors"]]


def described_by_gguf_py(reader):
    return [(t.name, t.tensor_type.name, t.shape.tolist(), t.data_offset, t.n_bytes) for t in reader.tensors]


@pytest.mark.parametrize(("version", "alignment"), [(3, None), (2, None), (3, 8), (3, 64), (3, 4096)])
def test_a_model_reads_as_in_gguf_py(inspect, tmp_path, version, alignment):
    model = make_model(Llama(experts=2, ffn=33))
    model.version = version
    if alignment:
        model.set("general.alignment", Kind.U32, alignment)
    document = inspect(model)
    reader = gguf.GGUFReader(tmp_path / "model.gguf")

    assert (document["schema"], document["version"], document["alignment"]) == (1, version, reader.alignment)
    fields = [(name, field.contents()) for name, field in reader.fields.items() if not name.startswith("GGUF.")]
    assert list(document["metadata"].items()) == fields
    assert described(document) == described_by_gguf_py(reader)
    assert document["parameters"] == sum(t.n_elements for t in reader.tensors)


def test_every_type_that_gguf_py_writes(ggufkit, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "types.gguf", "none")
    for kind, (_, block_bytes) in gguf.GGML_QUANT_SIZES.items():
        if kind.name != "Q8_1":  # gguf-py has 40 bytes for its block, and ggml 36
            writer.add_tensor(kind.name, np.zeros((3, 2 * block_bytes), np.uint8), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    document = ggufkit.json("inspect", tmp_path / "types.gguf")
    assert len(document["types"]) > 30
    assert described(document) == described_by_gguf_py(gguf.GGUFReader(tmp_path / "types.gguf"))


@pytest.mark.parametrize("kind", EXTREMES, ids=lambda kind: kind.name)
def test_every_value_type_alone_in_arrays_and_nested(inspect, kind):
    low, high = values = EXTREMES[kind]
    model = Gguf().set("low", kind, low).set("high", kind, high).set("array", Kind.ARRAY, Array(kind, values))
    model.set("nested", Kind.ARRAY, Array(Kind.ARRAY, [Array(kind, []), Array(Kind.ARRAY, [Array(kind, values)])]))
    document = inspect(model)
    assert repr(document["metadata"]) == repr({"low": low, "high": high, "array": values, "nested": [[], [values]]})
    name = kind.name.lower()
    assert list(document["metadata_types"].values()) == [name, name, f"{name}[]", "array[]"]


def test_floats_that_json_lacks_are_strings(inspect):
    model = Gguf().set("k", Kind.ARRAY, Array(Kind.F32, [math.nan, math.inf, -math.inf]))
    assert inspect(model)["metadata"]["k"] == ["NaN", "Infinity", "-Infinity"]


def test_bad_utf8_is_replaced_in_json_and_escaped_in_text(ggufkit, inspect, tmp_path):
    model = Gguf([Key(b"k\xff", Kind.STRING, b"w\xe2\x96")], [Tensor(b"t\xc0", 0, (1,), Hole(4))])
    document = inspect(model)
    assert document["metadata"] == {"k\ufffd": "w\ufffd\ufffd"}
    assert document["tensors"][0]["name"] == "t\ufffd"
    assert re.search(r'^k\\xff +string +"w\\xe2\\x96"$', ggufkit("inspect", tmp_path / "model.gguf").stdout, re.M)


@pytest.mark.parametrize("options", [[], ["--whole"], ["--json"]], ids=str)
def test_controls_never_reach_the_terminal(ggufkit, tmp_path, options):
    name = HOSTILE.replace("\0", "")
    model = Gguf(tensors=[Tensor(name, 0, (1,), Hole(4))]).set(HOSTILE, Kind.ARRAY, Array(Kind.STRING, [HOSTILE]))
    for key in "general.name", "general.architecture", "tokenizer.ggml.model", "tokenizer.ggml.pre":
        model.set(key, Kind.STRING, HOSTILE)
    with (tmp_path / "out").open("w") as out:  # not a pipe, from which Python would translate "\r"
        ggufkit("inspect", model.write(tmp_path / name), *options, stdout=out)
    text = (tmp_path / "out").read_bytes().decode()
    assert {c for c in text if unicodedata.category(c) in ("Cc", "Cf", "Zl", "Zp")} == {"\n"}
    assert not re.search(r"\n(\\x1b|\\u001B)", text)


def test_json_keeps_controls_and_nul(inspect):
    assert inspect(Gguf().set(HOSTILE, Kind.STRING, HOSTILE))["metadata"] == {HOSTILE: HOSTILE}


def test_the_summary_and_tables(ggufkit, tmp_path):
    model = make_model(Llama(group=4, experts=4, layers=1))
    text = ggufkit("inspect", model.write(tmp_path / "mod\u00e8le 1.gguf")).stdout
    rows = [re.split(r"  +", line) for line in text.splitlines()]
    weights = sum(math.prod(tensor.shape) for tensor in model.tensors)
    for row in (
        ["File", str(tmp_path / "mod\u00e8le 1.gguf")],
        ["Architecture", "llama"],
        ["KV heads", "1"],
        ["Experts", "4"],
        ["Tokenizer", "llama, 320 tokens"],
        ["Parameters", f"{weights:,} in 13 tensors"],
        ["Bits per weight", "16.02"],
        ["F32", "4", "1,792", "7.00 KiB", "32.00"],
        ["llama.attention.layer_norm_rms_epsilon", "f32", "1e-05"],
        ["tokenizer.ggml.token_type", "i32[]", "[2, 3, 3, 6, 6, 6, ...] (320 items)"],
    ):
        assert row in rows
    assert ["blk.0.ffn_up_exps.weight", "F16", "256 x 512 x 4", "1.00 MiB"] in [row[:4] for row in rows]


def test_a_large_vocabulary_is_shortened_only_in_plain_text(ggufkit, inspect, tmp_path):
    tokens = [f"token{i}" for i in range(150_000)]
    model = Gguf().set("tokens", Kind.ARRAY, Array(Kind.STRING, tokens)).set("long", Kind.STRING, "\u00e9" * 5000)
    assert inspect(model)["metadata"]["tokens"] == tokens
    short = ggufkit("inspect", tmp_path / "model.gguf").stdout
    assert len(short) < 1000
    assert "(150,000 items)" in short
    assert '\u00e9"... (10,000 bytes)' in short
    whole = ggufkit("inspect", tmp_path / "model.gguf", "--whole").stdout
    assert '"token149999"]' in whole
    assert "\u00e9" * 5000 in whole


def test_an_unknown_type_is_listed(ggufkit, inspect, tmp_path):
    model = Gguf(tensors=[Tensor("new", 137, (64, 2), Hole(96)), Tensor("scalar", 0, (), Hole(4))])
    new, scalar = inspect(model)["tensors"]
    assert (new["type"], new["type_id"], new["shape"], new["bytes"]) == ("unknown(137)", 137, [64, 2], 96)
    assert (scalar["shape"], scalar["bytes"]) == ([], 4)
    assert re.search(r"^new +unknown\(137\) +64 x 2", ggufkit("inspect", tmp_path / "model.gguf").stdout, re.M)


def test_offsets_past_4_gib(inspect):
    large = 5 * 2**30
    model = Gguf(tensors=[Tensor("large", 1, (2**20, 2560), Hole(large)), Tensor.of("after", np.ones(8))])
    first, second = inspect(model)["tensors"]
    assert first["bytes"] == second["offset"] - first["offset"] == large


def test_legal_oddities_open(ggufkit, tmp_path):
    """Data out of order with a gap in it, an alignment that ggml lacks, and no padding or extra bytes at the end."""
    model = Gguf(tensors=[Tensor("a", 0, (1,), Hole(48), shift=48), Tensor("b", 0, (1,), Hole(4), shift=-48)])
    raw = model.set("general.alignment", Kind.U32, 24).pack()
    for content in raw[:-20], raw + b"trailing":
        (tmp_path / "odd.gguf").write_bytes(content)
        a, b = ggufkit.json("inspect", tmp_path / "odd.gguf")["tensors"]
        assert (b["offset"] % 24, a["offset"] - b["offset"]) == (0, 48)


def test_any_shard_opens_the_whole_model(ggufkit, tmp_path):
    model = make_model(Llama())
    paths = write_shards(model.split(3), tmp_path / "model")
    document = ggufkit.json("inspect", paths[0])
    assert [ggufkit.json("inspect", path) for path in paths[1:]] == [document] * 2
    assert document["files"] == [{"path": str(path), "bytes": path.stat().st_size} for path in paths]
    for tensor, found in zip(model.tensors, document["tensors"], strict=True):
        data = paths[found["file"]].read_bytes()[found["offset"] :][: found["bytes"]]
        assert (found["name"], data) == (tensor.name, b"".join(tensor.chunks()))


def test_more_shards_than_descriptors(ggufkit, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))

    model = Gguf(tensors=[Tensor(f"t{i}", 0, (1,), Hole(4)) for i in range(200)])
    paths = write_shards(model.split(300), tmp_path / "model")  # so some hold no tensor
    assert len(ggufkit.json("inspect", paths[-1], preexec_fn=limit)["tensors"]) == 200


def test_shards_that_are_links_are_found_by_their_own_names(ggufkit, tmp_path):
    """As in the Hugging Face cache, where each points to a file named by its hash."""
    paths = write_shards(make_model(Llama()).split(2), tmp_path / "model")
    for number, path in enumerate(paths):
        os.symlink(path.rename(tmp_path / f"blob{number}"), path)
    assert len(ggufkit.json("inspect", paths[1])["files"]) == 2


def test_llama_gguf_split_and_merge(ggufkit, peer, tmp_path):
    whole = make_model(Llama()).write(tmp_path / "whole.gguf")
    peer("llama-gguf-split", "--split-max-tensors", 11, "--no-tensor-first-split", whole, tmp_path / "part")
    shards = sorted(tmp_path.glob("part-*"))
    peer("llama-gguf-split", "--merge", shards[0], tmp_path / "merged.gguf")
    names = [tensor["name"] for tensor in ggufkit.json("inspect", whole)["tensors"]]
    for path, n_files in (shards[-1], 3), (tmp_path / "merged.gguf", 1):
        document = ggufkit.json("inspect", path)
        assert (len(document["files"]), [tensor["name"] for tensor in document["tensors"]]) == (n_files, names)
