"""`ggufkit diff`, against NumPy on the weights as gguf-py decodes them."""

import copy
import json
import math
import re
from pathlib import Path

import gguf
import numpy as np
import pytest

from support.container import BF16, F16, Array, Gguf, Hole, Kind, Tensor, write_shards
from support.models import Llama, make_model
from support.outputs import decode
from support.programs import Program

TYPE_IDS = {"i1": 24, "i2": 25, "i4": 26, "i8": 27, "f8": 28, "f4": 0, "f2": 1}
Q8_K = 15


@pytest.fixture
def diff(ggufkit, tmp_path):
    """Writes two models, and gives the JSON. The text form must end with the same status."""

    def run(a, b, *flags, status=1):
        paths = a.write(tmp_path / "a.gguf"), b.write(tmp_path / "b.gguf")
        text = ggufkit("diff", *paths, *flags, status=status).stdout
        assert not re.search("[\0-\t\v-\x1f]", text)
        result = ggufkit.json("diff", *paths, *flags, status=status)
        assert result["accepted"] == (status == 0)
        return {**result, "text": text}

    return run


def one(values, dtype="f4"):
    data = np.array(values, dtype)
    return Gguf([], [Tensor("w", TYPE_IDS[dtype], data.shape[::-1], data)])


def changes(entries):
    return {entry["name"]: entry["changes"] for entry in entries}


def assert_error(error, a, b):
    a, b = (np.asarray(x, np.float64).ravel() for x in (a, b))
    d = b - a
    assert (error["weights"], error["differing"], error["max"]) == (a.size, np.count_nonzero(d), np.abs(d).max())
    assert error.get("max_index") in (None, np.abs(d).argmax())
    norm = np.linalg.norm
    expected = [math.sqrt(np.mean(d * d)), norm(d) / norm(a), a @ b / norm(a) / norm(b)]
    assert [error["rms"], error["relative"], error["cosine"]] == pytest.approx(expected, rel=1e-11, abs=0)


# ---- Weights ----


@pytest.mark.parametrize(("first", "second"), [("BF16", "Q4_K_M"), ("Q8_0", "IQ4_XS"), ("Q2_K", "TQ2_0")])
def test_the_errors_are_numpys(ggufkit, tmp_path, first, second):
    source = make_model(Llama(layers=1, experts=3)).write(tmp_path / "in.gguf")
    paths = [tmp_path / f"{mix}.gguf" for mix in (first, second)]
    for path in paths:
        ggufkit("quantize", source, path, path.stem, "--effort", "fast")
    a, b = ({tensor.name: decode(tensor) for tensor in gguf.GGUFReader(path).tensors} for path in paths)
    result = ggufkit.json("diff", *paths, status=1)
    listed = [entry["name"] for entry in result["tensors"]]
    assert listed == [name for name in a if not np.array_equal(a[name], b[name])]
    assert len(listed) >= 8
    assert result["same_tensors"] == len(a) - len(listed)
    for entry in result["tensors"]:
        assert_error(entry["error"], a[entry["name"]], b[entry["name"]])
    assert_error(result["error"], *(np.concatenate([side[name].ravel() for name in listed]) for side in (a, b)))


def test_no_figure_depends_on_threads_shards_or_order(ggufkit, tmp_path):
    rng = np.random.default_rng(1)
    values = {f"t{i}": rng.standard_normal(shape) for i, shape in enumerate([(1001, 777), (3,), (5, 3, 2, 257)])}
    a, b = (Gguf([], [Tensor.of(name, v, type_id) for name, v in values.items()]) for type_id in (F16, BF16))
    paths = a.write(tmp_path / "a.gguf"), b.write(tmp_path / "b.gguf")
    result = ggufkit.json("diff", *paths, "--threads", 1, status=1)
    for entry, x, y in zip(result["tensors"], a.tensors, b.tensors, strict=True):
        assert_error(entry["error"], x.floats(), y.floats())
    b.tensors.reverse()
    shards = write_shards(a.split(2), tmp_path / "a")[1], write_shards(b.split(3), tmp_path / "b")[0]
    for threads in 2, 7:
        assert ggufkit.json("diff", *shards, "--threads", threads, status=1) == result


def test_layout_is_no_difference(ggufkit, tmp_path):
    model = make_model(Llama(layers=1))
    model.tensor("token_embd.weight").put((3, 7), math.nan)
    path = model.write(tmp_path / "a.gguf")
    model.keys.reverse()
    model.tensors.reverse()
    model.tensors[0].shape += (1,)
    shards = write_shards(model.split(3), tmp_path / "b")
    assert ggufkit("diff", path, shards[1]).stdout.startswith("The models are the same.")
    result = ggufkit.json("diff", shards[2], path)
    assert (result["same"], result["metadata"], result["tensors"], result["error"]) == (True, [], [], None)
    assert (result["same_keys"], result["same_tensors"]) == (len(model.keys), len(model.tensors))


@pytest.mark.parametrize("at", [0, 16383, 1 << 18, 600_000])
def test_one_changed_weight_is_found_and_placed(diff, at):
    a = np.random.default_rng(2).standard_normal(600_001).astype("f4")
    b = a.copy()
    b[at] = np.nextafter(b[at], np.float32(9))
    (entry,) = diff(one(a), one(b))["tensors"]
    assert entry["changes"] == ["values", "bytes"]
    assert entry["error"]["max_index"] == at
    assert_error(entry["error"], a, b)


def test_more_tensors_than_one_batch(diff):
    a, b = (Gguf([], [Tensor.of(f"t{i}", np.array([1.0, i * k])) for i in range(4200)]) for k in (1, 2))
    assert [entry["error"]["max"] for entry in diff(a, b)["tensors"]] == list(range(1, 4200))


@pytest.mark.parametrize("length", [4, 600])
@pytest.mark.parametrize(("x", "y"), [(1, math.nan), (math.nan, 1), (1, math.inf), (math.inf, -math.inf)])
def test_a_weight_that_is_not_finite_is_never_within_tolerance(diff, length, x, y):
    a, b = np.ones((2, length))
    a[2], b[2] = x, y
    result = diff(one(a), one(b, "f2"), "--tolerance", 1e30)
    error = result["tensors"][0]["error"]
    assert [error[name] for name in ("rms", "relative", "max", "cosine")] == ["Infinity"] * 3 + ["NaN"]
    assert (error["max_index"], error["differing"]) == (2, 1)
    assert (error["nonfinite_a"], error["nonfinite_b"]) == (not math.isfinite(x), not math.isfinite(y))
    assert "not finite" in result["text"]


def test_the_same_nan_or_infinity_in_both_is_left_out(diff):
    odd = [math.nan, math.inf, -math.inf]
    error = diff(one([*odd, 3, 4]), one([*odd, 3, 5], "f2"))["error"]
    assert (error["differing"], error["nonfinite_a"], error["nonfinite_b"]) == (1, 3, 3)
    assert [error["rms"], error["relative"]] == pytest.approx([math.sqrt(0.5), 0.2])


def test_zeros(diff):
    error = diff(one([0, 0]), one([0, 2]))["error"]
    assert (error["relative"], error["max"], error["cosine"]) == ("Infinity", 2, "NaN")
    error = diff(one([0, 2]), one([0, 0]))["error"]
    assert (error["relative"], error["cosine"]) == (1, "NaN")
    result = diff(one([0.0]), one([-0.0]))
    assert changes(result["tensors"]) == {"w": ["bytes"]}
    assert "equal values in other bytes" in result["text"]
    assert (result["error"]["relative"], result["error"]["cosine"]) == (0, 1)
    diff(one([0.0]), one([-0.0]), "--tolerance", 0, status=0)


@pytest.mark.parametrize(("first", "second"), [("i1", "i2"), ("i4", "i8"), ("f8", "f2"), ("f4", "i4"), ("i2", "i2")])
def test_integers_and_f64_are_compared_by_value(diff, first, second):
    a, b = np.random.default_rng(3).integers(-128, 128, (2, 20_000))
    assert_error(diff(one(a, first), one(b, second))["tensors"][0]["error"], a, b)


def test_wide_numbers_lose_nothing(diff):
    error = diff(one([2**62 + 1, -(2**63)], "i8"), one([2**62, -(2**63)], "i8"))["error"]
    assert (error["differing"], error["max"]) == (1, 1)
    for scale in 2.0**1000, 2.0**-1000:
        error = diff(one([3 * scale, 4 * scale], "f8"), one([3 * scale, 5 * scale], "f8"))["error"]
        assert [error["relative"], error["cosine"]] == pytest.approx([0.2, 29 / 5 / math.sqrt(34)])
    diff(one([1e300, 1e-300], "f8"), one([1e300, 0], "f8"), "--tolerance", 0)


def test_a_type_without_a_decoder_is_compared_as_bytes(diff):
    a, b = (Gguf([], [Tensor("w", Q8_K, (256,), np.full(292, byte, np.uint8))]) for byte in (1, 2))
    diff(a, a, status=0)
    for other, change in (b, "bytes"), (one(np.ones(256)), "type"):
        (entry,) = diff(a, other, "--tolerance", 9)["tensors"]
        assert (entry["changes"], entry["error"]) == ([change], None)


def test_an_unknown_type_is_never_called_the_same(ggufkit, diff, tmp_path):
    model = one([1, 2])
    model.tensors[0].type_id = 137
    assert changes(diff(model, model, status=2)["tensors"]) == {"w": ["unread"]}
    error = ggufkit("diff", tmp_path / "a.gguf", tmp_path / "b.gguf", status=2).stderr
    assert "a.gguf" in error
    assert "'w'" in error
    assert "137" in error
    diff(model, model, "--headers-only", status=0)
    assert changes(diff(model, one([1, 2]))["tensors"]) == {"w": ["type"]}


def test_memory_does_not_grow_with_the_models(ggufkit, tmp_path):
    n = 24 << 20
    a, b = (Gguf([], [Tensor("w", t, (n,), Hole(2 * n))]).write(tmp_path / f"{t}.gguf") for t in (F16, BF16))
    command = [ggufkit.path, "diff", a, b, "--threads", 2, "--tolerance", 0]
    Program(Path("time"))("--format=%M", f"--output={tmp_path / 'peak'}", *command)
    assert int((tmp_path / "peak").read_text()) < 40 << 10


# ---- Headers ----


def test_tensor_lists(diff):
    def model(**shapes):
        return Gguf([], [Tensor.of(name, np.ones(shape)) for name, shape in shapes.items()])

    a, b = model(same=4, gone=2, turned=(2, 3), cast=4), model(turned=(3, 2), same=4, **{"new\x1b": (5, 1)})
    b.tensors.append(Tensor.of("cast", np.ones(4), F16))
    for flags in [], ["--headers-only"]:
        result = diff(a, b, *flags)
        expected = {"gone": ["removed"], "turned": ["shape"], "cast": ["type"], "new\x1b": ["added"]}
        assert changes(result["tensors"]) == expected
        assert [entry["error"] is not None for entry in result["tensors"]] == [False, False, not flags, False]
        assert [result["tensors"][0][side] for side in "ab"] == [{"type": "F32", "shape": [2]}, None]
        for line in r"- gone +F32 +only in A, 2", r"~ turned +F32 +shape 3 x 2 -> 2 x 3", r"\+ new\\x1b .* B, 1 x 5":
            assert re.search(f"(?m)^{line}$", result["text"])


def test_headers_only_reads_no_weights(diff):
    assert diff(one([1]), one([2]), "--headers-only", status=0)["text"].startswith("The headers are the same.")


@pytest.mark.parametrize(
    ("a", "b", "expected", "words"),
    [
        ((Kind.U32, 5), (Kind.U32, 6), ["values"], "u32 5 -> u32 6"),
        ((Kind.U32, 5), (Kind.I32, 5), ["type"], "u32 5 -> i32 5"),
        ((Kind.U64, 2**64 - 1), (Kind.I64, -1), ["type", "values"], "u64 18446744073709551615 -> i64 -1"),
        ((Kind.F32, 0.1), (Kind.F64, 0.1), ["type", "values"], "f32 0.1 -> f64 0.1"),
        ((Kind.F32, math.nan), (Kind.F64, math.nan), ["type"], "nan"),
        ((Kind.BOOL, True), (Kind.U8, 1), ["type", "values"], "bool true -> u8 1"),
        ((Kind.STRING, b"a\0b"), (Kind.STRING, b"a\0\xff"), ["values"], r'"a\x00b" -> string "a\x00\xff"'),
        ((Kind.STRING, "é" * 99 + "x"), (Kind.STRING, "é" * 99), ["values"], 'byte 198\n      A  ..."ééééééx"'),
        ((Kind.U8, 1), (Kind.ARRAY, Array(Kind.U8, [1])), ["type", "values"], "u8 1 -> u8[] [1]"),
        ((Kind.ARRAY, Array(Kind.U8, [1])), (Kind.ARRAY, Array(Kind.I64, [1])), ["type"], "u8[] -> i64[], none of 1"),
        ((Kind.ARRAY, Array(Kind.U8, [])), (Kind.ARRAY, Array(Kind.U8, [1])), ["shape"], "0 -> 1 items"),
        (
            (Kind.ARRAY, Array(Kind.ARRAY, [Array(Kind.U8, [1, 2])])),
            (Kind.ARRAY, Array(Kind.ARRAY, [Array(Kind.U8, [1, 3])])),
            ["values"],
            "[0]  [1, 2] -> [1, 3]",
        ),
    ],
)
def test_a_changed_key(diff, a, b, expected, words):
    result = diff(Gguf().set("k", *a), Gguf().set("k", *b))
    assert changes(result["metadata"]) == {"k": expected}
    assert words in result["text"]
    diff(Gguf().set("k", *a), Gguf().set("k", *a), status=0)


def test_added_and_removed_keys(diff):
    a, b = (Gguf().set("k", Kind.U8, 1).set(name, Kind.STRING, "x") for name in (b"k\0a", b"k\0b"))
    removed, added = diff(a, b, "--ignore-key", "k")["metadata"]
    side = {"type": "string", "value": "x"}
    assert removed == {"name": "k\0a", "changes": ["removed"], "accepted": False, "a": side, "b": None}
    assert added == {"name": "k\0b", "changes": ["added"], "accepted": False, "a": None, "b": side}


def test_a_long_array_says_where_and_how_many(diff):
    tokens = [f"t{i}" for i in range(5000)]
    other = [*("new" if i % 100 == 7 else token for i, token in enumerate(tokens)), "added"]
    result = diff(*(Gguf().set("tokens", Kind.ARRAY, Array(Kind.STRING, items)) for items in (tokens, other)))
    (entry,) = result["metadata"]
    assert (entry["changes"], entry["differing"], entry["first"], entry["last"]) == (["shape", "values"], 50, 7, 4907)
    assert (entry["a"]["count"], entry["b"]["count"]) == (5000, 5001)
    assert entry["items"] == [{"index": i, "a": f"t{i}", "b": "new"} for i in range(7, 800, 100)]
    assert "5,000 -> 5,001 items, 50 of the first 5,000 items differ, from [7] to [4907]" in result["text"]
    assert len(result["text"]) < 600


# ---- Options ----


def test_what_a_tolerance_and_ignored_keys_accept(diff):
    a, b = one([3, 4]).set("general.file_type", Kind.U32, 0), one([3, 5], "f2").set("general.file_type", Kind.U32, 1)
    diff(a, b, "--tolerance", 0.21)
    diff(a, b, "--ignore-key", "general.*")
    diff(a, b, "--tolerance", "19%", "--ignore-key", "general.*")
    result = diff(a, b, "--tolerance", "21%", "--ignore-key", "other", "--ignore-key", "general.*", status=0)
    assert not result["same"]
    assert result["metadata"][0]["accepted"]
    assert result["tensors"][0]["accepted"]
    turned = copy.deepcopy(a)
    turned.tensors[0].shape = (1, 2)
    diff(a, turned, "--tolerance", 9)


def test_mistakes_are_reported(ggufkit, tmp_path):
    path = one(np.ones(64)).write(tmp_path / "a.gguf")
    assert "'nothing.*' matches no key" in ggufkit("diff", path, path, "--ignore-key", "nothing.*").stderr
    for text in "-1", "nan", "inf", "", "0,5", "1%%":
        assert "--tolerance" in ggufkit("diff", path, path, "--tolerance", text, status=2).stderr
    assert "--headers-only" in ggufkit("diff", path, path, "--tolerance", 1, "--headers-only", status=2).stderr
    (tmp_path / "cut.gguf").write_bytes(path.read_bytes()[:-40])
    for name, words in ("cut.gguf", "truncated"), ("none.gguf", "cannot open"):
        result = ggufkit("diff", path, tmp_path / name, "--json", status=2)
        assert name in result.stderr
        assert words in result.stderr
        assert json.loads(result.stdout).keys() == {"schema", "error"}
