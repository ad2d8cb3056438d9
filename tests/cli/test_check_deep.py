"""`check --deep`: values that are not finite, and zeros."""

import ctypes
import math
import os

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, quants
from gguf import GGMLQuantizationType as Type
from test_check import found, places, plain

from support.container import BF16, F16, F32, Hole, Tensor, write_shards
from support.models import Llama, make_model
from support.programs import Program

DECODED_BY_GGML = """Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S
    IQ3_XXS IQ3_S TQ1_0 TQ2_0 Q1_0 MXFP4"""


def message_of(ggufkit, tmp_path, tensor, *options):
    path = plain(tensor).write(tmp_path / "model.gguf")
    (finding,) = (f for f in found(ggufkit, path, "--deep", *options, status=1) if f["rule"] == "non-finite")
    assert (finding["tensor"], finding["severity"]) == (tensor.name, "error")
    return finding["message"]


@pytest.mark.parametrize("name", DECODED_BY_GGML.split())
def test_random_blocks_are_non_finite_where_ggml_decodes_them_so(ggufkit, peer, tmp_path, name):
    block, size = GGML_QUANT_SIZES[Type[name]]
    n_blocks = 300_000 // size  # more than one thread takes at a time
    blocks = np.random.default_rng(1).integers(0, 256, (n_blocks, size), np.uint8)
    weights = np.empty((n_blocks, block), np.float32)
    library = ctypes.CDLL(str(next((peer.prefix / "lib").glob("libggml-base.so*"))))
    decode = library[f"dequantize_row_{name.lower().replace('_k', '_K')}"]
    decode(blocks.ctypes, weights.ctypes, ctypes.c_int64(weights.size))
    (bad,) = np.nonzero(~np.isfinite(weights).all(axis=1))
    message = message_of(ggufkit, tmp_path, Tensor("t", Type[name], (block, n_blocks), blocks))
    assert message == f"NaN or infinity in {len(bad)} of its {n_blocks} blocks, first at row {bad[0]}, column 0"


@pytest.mark.parametrize(
    ("type_id", "block", "size", "at", "largest", "bad"),
    [
        (Type.Q8_1, 32, 36, 2, b"\xff\x7b", b"\0\xfc"),
        (Type.Q8_K, 256, 292, 0, b"\0\0\0\x7f", b"\0\0\x80\x7f"),
        (Type.MXFP4, 32, 17, 0, b"\xfe", b"\xff"),
        (Type.NVFP4, 64, 36, 0, b"\x7e", b"\x7f"),
        (Type.NVFP4, 64, 36, 3, b"\x7e", b"\x7f"),
        (42, 64, 18, 0, b"\xff\xfb", b"\x01\x7c"),
        (43, 1, 1, 0, b"\xfe", b"\xff"),
    ],
)
def test_scales_that_ggml_does_not_decode_to_nan(ggufkit, tmp_path, type_id, block, size, at, largest, bad):
    blocks = np.zeros((3, size), np.uint8)
    blocks[:, at : at + len(bad)] = [list(largest), list(largest), list(bad)]
    message = message_of(ggufkit, tmp_path, Tensor("t", type_id, (block * 3,), blocks))
    assert "in 1 of its 3 " in message
    assert message.endswith(f"column {2 * block}")


@pytest.mark.parametrize(("type_id", "code"), [(F16, "<f2"), (BF16, "<u2"), (F32, "<f4"), (Type.F64, "<f8")])
def test_random_floats_are_non_finite_where_numpy_says(ggufkit, tmp_path, type_id, code):
    shape = (3, 331, 333)
    data = np.frombuffer(np.random.default_rng(2).bytes(math.prod(shape) * np.dtype(code).itemsize), code)
    tensor = Tensor("t", type_id, shape[::-1], data)
    bad = np.argwhere(~np.isfinite(tensor.floats() if type_id == BF16 else data.reshape(shape)))
    place = "matrix {}, row {}, column {}".format(*bad[0])
    for threads in 1, 5:
        message = message_of(ggufkit, tmp_path, tensor, "--threads", threads)
        assert message == f"NaN or infinity in {len(bad)} of its {data.size} weights, first at {place}"


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_one_bad_value_at_either_end_of_a_piece(ggufkit, tmp_path, value):
    columns = [0, 2**17 - 1, 2**17, 2**17 + 6]
    tensors = [Tensor.of(str(column), np.full(2**17 + 7, 65504), F16) for column in columns]
    for tensor, column in zip(tensors, columns, strict=True):
        tensor.put(column, value)
    path = plain(*tensors).write(tmp_path / "model.gguf")
    assert found(ggufkit, path, status=0) == []
    assert [int(finding["message"].split()[-1]) for finding in found(ggufkit, path, "--deep", status=1)] == columns


def test_zeros_in_any_spelling_but_not_in_biases(ggufkit, tmp_path):
    zeros = np.zeros((64, 256), np.float32)
    nearly = zeros.copy()
    nearly[0, 0] = nearly[-1, -1] = 1
    tensors = [Tensor.of("minus.weight", -zeros, F16), Tensor("integers.weight", Type.I32, (8,), Hole(32))]
    for kind in Type.Q4_0, Type.Q5_1, Type.TQ2_0, Type.MXFP4:
        tensors.append(Tensor(f"{kind.name}.weight", kind, (256, 64), quants.quantize(zeros, kind)))
        tensors.append(Tensor(f"nearly.{kind.name}.weight", kind, (256, 64), quants.quantize(nearly, kind)))
    tensors.append(Tensor.of("attn_q.bias", zeros[0]))
    path = plain(*tensors).write(tmp_path / "model.gguf")
    expected = [("zero-tensor", f"{name}.weight") for name in ("minus", "integers", "Q4_0", "Q5_1", "TQ2_0", "MXFP4")]
    findings = places(found(ggufkit, path, "--deep", status=0))
    assert [finding for finding in findings if finding[0] != "zero-rows"] == expected
    ggufkit("check", path, "--deep", "--strict", status=1)


def test_experts_of_zeros(ggufkit, tmp_path):
    model = make_model(Llama(layers=1, experts=5, ffn=288))
    model.tensor("blk.0.ffn_up_exps.weight").put([1, 4], 0)
    model.tensor("blk.0.ffn_gate_exps.weight").put((2, slice(0, -1)), 0)
    findings = {f["rule"]: f for f in found(ggufkit, model.write(tmp_path / "model.gguf"), "--deep", status=0)}
    assert sorted(places(findings.values())) == [
        ("zero-expert", "blk.0.ffn_up_exps.weight"),
        ("zero-rows", "blk.0.ffn_gate_exps.weight"),
    ]
    assert findings["zero-expert"]["message"] == "only zeros in 2 of its 5 matrices, first in matrix 1"


def test_each_shard_that_ends_in_zeros(ggufkit, tmp_path):
    paths = write_shards(make_model(Llama()).split(3), tmp_path / "model")
    for path in paths[::2]:
        size = path.stat().st_size
        os.truncate(path, size * 6 // 10)
        os.truncate(path, size)
    assert found(ggufkit, paths[1], status=0) == []
    findings = found(ggufkit, paths[1], "--deep", status=1)
    assert [f["file"] for f in findings if f["rule"] == "zero-tail"] == [str(path) for path in paths[::2]]


@pytest.mark.parametrize(("n_rows", "expected"), [(10, []), (100, [("zero-rows", "output.weight")])])
def test_rows_that_pad_a_vocabulary(ggufkit, tmp_path, n_rows, expected):
    model = make_model(Llama(layers=1))
    model.tensor("output.weight").put(slice(-n_rows, None), 0)
    assert places(found(ggufkit, model.write(tmp_path / "model.gguf"), "--deep", status=0)) == expected


@pytest.mark.skipif(bool(os.environ.get("GGUFKIT_SANITIZED")), reason="the sanitizers reserve terabytes of addresses")
def test_a_tensor_larger_than_memory(ggufkit, tmp_path):
    path = plain(Tensor("t.weight", F16, (2**28,), Hole(2**29)), Tensor.of("end", np.ones(8))).write(tmp_path / "m")
    script = 'ulimit -v 100000 && exec "$@"'
    result = Program("sh")("-c", script, "sh", ggufkit.path, "check", path, "--deep", "--threads", 4)
    assert "[zero-tensor]" in result.stdout
