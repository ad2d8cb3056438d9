"""Other processors, emulated by QEMU, pick the right kernel and write the native command's bytes."""

import ctypes
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from support.container import BF16, F16, F32, Kind, Tensor
from support.models import Llama, make_imatrix, make_model
from support.programs import Program

pytestmark = pytest.mark.skipif(
    "GGUFKIT_ARM" not in os.environ, reason="needs QEMU and an AArch64 build: run ./dev test --cross"
)

ARM = ["qemu-aarch64", "-cpu", "cortex-a72", "-L", "/usr/aarch64-linux-gnu", os.environ.get("GGUFKIT_ARM")]
NEHALEM = ["qemu-x86_64", "-cpu", "Nehalem", os.environ.get("GGUFKIT")]
HASWELL = ["qemu-x86_64", "-cpu", "Haswell", os.environ.get("GGUFKIT")]


@pytest.fixture(scope="module")
def types():
    """All that `quantize` offers, from the table that its help prints."""
    mix_name = ctypes.CDLL(str(Path(os.environ["GGUFKIT_BUILD"]) / "libggufkit.so")).gk_mix_name
    mix_name.argtypes, mix_name.restype = [ctypes.c_size_t], ctypes.c_char_p
    names = [name.decode() for name in itertools.takewhile(bool, map(mix_name, itertools.count()))]
    assert "Q4_K_M" in names
    return names


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A model and its imatrix. Emulation is slow, so it has three matrices of a few rows, one of each float type."""
    rng = np.random.default_rng(0)
    ordinary = 0.02 * rng.standard_t(8, (11, 256))
    zeros = np.copysign(0.0, ordinary[0])
    # Where instruction sets are apt to part: signs of zeros, ties, and very small or large scales.
    awkward = np.stack(
        [
            zeros,
            np.where(ordinary[1] > 0, ordinary[1], -0.0),
            np.where(ordinary[2] < 0, ordinary[2], zeros),
            rng.integers(-16, 17, 256) / 32,
            ordinary[3] * 1e-4,
            ordinary[4] * 1e-38,
            ordinary[5] * (448 / abs(ordinary[5]).max()),  # the most that F8_E4M3 takes
        ]
    )
    model = make_model(Llama(layers=1)).set("general.architecture", Kind.STRING, "loose")
    model.set("loose.block_count", Kind.U32, 1)
    model.tensors = [
        Tensor.of("blk.0.attn_q.weight", ordinary[6:], F16),
        Tensor.of("blk.0.attn_k.weight", ordinary[:4], BF16),
        Tensor.of("blk.0.ffn_up.weight", awkward, F32),
    ]
    folder = tmp_path_factory.mktemp("cross")
    return model.write(folder / "model.gguf"), make_imatrix(model).write(folder / "imatrix.gguf")


def differing(ggufkit, command, device, jobs, folder, cap=""):
    """Runs each job natively and under `command`, which must pick `device`, and names those whose bytes differ.

    `jobs` maps a name to the input, the type and the options.
    """
    assert jobs

    def differs(name):
        source, *request = jobs[name]
        native, emulated = folder / f"{name}-native.gguf", folder / f"{name}-emulated.gguf"
        ggufkit("quantize", source, native, *request)
        args = [*command[1:], "quantize", source, emulated, *request]
        assert Program(Path(command[0])).json(*args, env={"GGUFKIT_CPU": cap})["device"] == device
        return native.read_bytes() != emulated.read_bytes()

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(itertools.compress(jobs, pool.map(differs, jobs)))


def weighted_jobs(types, inputs, *options):
    model, imatrix = inputs
    return {name: [model, name, "--pure", "--imatrix", imatrix, *options] for name in types}


def plain_jobs(ggufkit, types, model, *options):
    """For the types that can be made with no imatrix."""
    jobs = {}
    for name in types:
        plan = ggufkit("quantize", model, model.with_name("unwritten.gguf"), name, "--pure", "--dry-run", status=None)
        if plan.returncode == 0:
            jobs[name] = [model, name, "--pure", *options]
        else:
            assert "imatrix" in plan.stderr
    return jobs


@pytest.mark.parametrize("effort", ["fast", "default", "best"])
@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "imatrix"])
def test_neon_encodes_every_type_alike(ggufkit, types, inputs, tmp_path, weighted, effort):
    options = [] if effort == "default" else ["--effort", effort]
    jobs = weighted_jobs(types, inputs, *options) if weighted else plain_jobs(ggufkit, types, inputs[0], *options)
    assert differing(ggufkit, ARM, "neon", jobs, tmp_path) == []


def test_arm_decodes_every_type_alike(ggufkit, types, inputs, tmp_path):
    jobs = {}
    for name, (model, *request) in weighted_jobs(types, inputs).items():
        quantized = tmp_path / f"{name}.gguf"
        ggufkit("quantize", model, quantized, *request)
        jobs[name] = [quantized, "F32", "--allow-requantize"]
    assert differing(ggufkit, ARM, "neon", jobs, tmp_path) == []


@pytest.mark.parametrize(("command", "device"), [(NEHALEM, "scalar"), (HASWELL, "avx2")], ids=["Nehalem", "Haswell"])
def test_older_x86_encodes_every_type_alike(ggufkit, types, inputs, tmp_path, command, device):
    assert differing(ggufkit, command, device, weighted_jobs(types, inputs), tmp_path) == []


@pytest.mark.parametrize(
    ("command", "cap", "device"),
    [
        pytest.param(ARM, "scalar", "scalar", id="arm-scalar"),
        pytest.param(ARM, "neon", "neon", id="arm-neon"),
        pytest.param(ARM, "avx2", "neon", id="arm-avx2"),
        pytest.param(ARM, "avx512", "neon", id="arm-avx512"),
        pytest.param(NEHALEM, "avx2", "scalar", id="Nehalem-avx2"),
        pytest.param(HASWELL, "avx512", "avx2", id="Haswell-avx512"),
        pytest.param(HASWELL, "neon", "scalar", id="Haswell-neon"),
    ],
)
def test_a_cap_picks_the_best_kernel_within_it(ggufkit, inputs, tmp_path, command, cap, device):
    assert differing(ggufkit, command, device, weighted_jobs(["Q4_K_M"], inputs), tmp_path, cap) == []
