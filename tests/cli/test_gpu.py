"""One suite for every GPU backend and device. The CPU's bytes are the reference."""

import json
import math
import os

import pytest

from support.container import Gguf, Kind
from support.models import Llama, make_imatrix, make_model, random_tensors
from support.outputs import ALL_MIXES, contents, refuses
from support.programs import Program
from support.trained import trained_model, trained_path

# Rows that are no multiple of any group of threads, experts, and rows that only the small blocks fit.
SHAPES = [
    ("blk.0.attn_q.weight", (512, 5)),
    ("blk.0.ffn_up_exps.weight", (256, 3, 3)),
    ("blk.0.attn_k.weight", (96, 7)),
    ("blk.0.attn_v.weight", (7, 5)),
    ("blk.0.attn_norm.weight", (512,)),
]


def loose_tensors(folder, shapes=SHAPES, dtype="F16"):
    model = Gguf(tensors=random_tensors(shapes, dtype, seed=1)).set("general.architecture", Kind.STRING, "loose")
    return model.write(folder / "model.gguf"), make_imatrix(model).write(folder / "imatrix.gguf")


def assert_as_on_the_cpu(device, folder, model, types, *options, on_device=()):
    """The validation layers print to stdout, where anything but the JSON fails to parse."""
    outputs = {}
    for name in "cpu", "gpu":
        (folder / name).mkdir()
        args = [model, folder / name / "{type}.gguf", types, *options]
        if name == "cpu":
            device.ggufkit("quantize", *args, "--backend", "cpu")
        else:
            result = device.json(*args, *on_device)
        outputs[name] = {path.name: raw for path, raw in contents(folder / name).items()}
    assert result["backend"] == device.backend
    assert len(outputs["cpu"]) == len(types.split(","))
    assert [name for name, raw in outputs["cpu"].items() if outputs["gpu"][name] != raw] == []
    return result


def test_every_type_gives_the_cpus_bytes(device, tmp_path):
    if os.environ.get("GGUFKIT_SANITIZED") and "VK_DRIVER_FILES" in device.env:
        pytest.skip("compiling every shader is slow, and no sanitizer sees into them")
    model, imatrix = loose_tensors(tmp_path, dtype="BF16")
    result = assert_as_on_the_cpu(device, tmp_path, model, ",".join(ALL_MIXES), "--pure", "--imatrix", imatrix)
    assert len({tensor["type"] for output in result["outputs"] for tensor in output["tensors"]}) == 29


@pytest.mark.full
def test_the_kernel_suite_passes(device):
    """Its blocks have every magnitude, at every effort."""
    if device.backend == "vulkan" and "VK_DRIVER_FILES" not in device.env:
        pytest.skip("a real Vulkan device may drop the subnormal floats that this suite holds")
    suite = Program(device.ggufkit.path.parents[1] / "tests" / "kernels" / "test_kernels")
    result = suite(device.backend, env=device.env)
    assert "[       OK ] bytes_equal_the_scalar_builds" in result.stdout
    assert "Validation" not in result.stdout


@pytest.mark.parametrize("dtype", ["F16", "F32"])
@pytest.mark.parametrize("limit", ["1KiB", "5000"])
def test_tensors_stream_through_tiny_buffers(device, tmp_path, limit, dtype):
    model, imatrix = loose_tensors(tmp_path, dtype=dtype)
    options = ["--pure", "--imatrix", imatrix]
    assert_as_on_the_cpu(device, tmp_path, model, "Q4_0,Q8_0,BF16", *options, on_device=["--max-buffer", limit])


def test_long_rows_and_many_tiles(device, tmp_path):
    model, _ = loose_tensors(tmp_path, [("a.weight", (16416, 35)), ("b.weight", (300000 // 32 * 32, 2))])
    assert_as_on_the_cpu(device, tmp_path, model, "Q8_0", "--pure", on_device=["--threads", 2])


def test_a_quantized_source_is_decoded_on_the_way(device, ggufkit, tmp_path):
    model, imatrix = loose_tensors(tmp_path)
    ggufkit("quantize", model, tmp_path / "q8.gguf", "Q8_0", "--pure", "--backend", "cpu")
    options = ["--pure", "--allow-requantize", "--imatrix", imatrix, "--effort", "best"]
    assert_as_on_the_cpu(device, tmp_path, tmp_path / "q8.gguf", "Q4_0,F16", *options, on_device=["--max-buffer", 4096])


@pytest.mark.parametrize("weight", [math.nan, -math.inf])
def test_a_bad_weight_is_found(device, tmp_path, weight):
    model = make_model(Llama(layers=1))
    model.tensor("blk.0.ffn_up.weight").put((511, 255), weight)
    args = [model.write(tmp_path / "in.gguf"), tmp_path / "out.gguf", "Q8_0", "--backend", device.backend]
    refuses(device.ggufkit, tmp_path, args, "blk.0.ffn_up.weight", "row 511, column 255", env=device.env)


@pytest.mark.full
def test_gpt2_gives_the_cpus_bytes_and_loads(device, peer, tmp_path):
    if "LD_LIBRARY_PATH" in device.env:
        pytest.skip("the double of the CUDA driver is too slow for a trained model")
    model = trained_model("gpt2") or pytest.skip(f"there is no {trained_path('gpt2')}")
    assert_as_on_the_cpu(device, tmp_path, model, "Q4_K_M")
    peer.load(tmp_path / "gpu" / "Q4_K_M.gguf")


@pytest.mark.full
def test_the_benchmark_of_kernels_runs(ggufkit, fake_cuda):
    program = Program(ggufkit.path.parents[1] / "tests/bench/bench_devices")
    rows = [json.loads(line) for line in program("cuda", "small", env=fake_cuda.env).stdout.splitlines()]
    assert {"Q4_K", "IQ2_XS"} <= {row["type"] for row in rows if row["speed"] > 0}
