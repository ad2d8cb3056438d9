"""Calibrating on a GPU: build 9222's Vulkan backend, on Mesa's lavapipe, against the CPU.

The first run takes minutes, in which lavapipe compiles the shaders for products of matrices. Mesa then keeps them.
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from support.devices import LEAKS_ALLOWED
from support.families import VARIANTS, make_family
from support.measuring import random_text, tensors_in
from support.models import Llama, make_model
from support.outputs import refuses
from support.placement import find_lavapipe
from support.programs import Program

pytestmark = pytest.mark.usefixtures("peer")
ROOT = Path(__file__).parents[2]
SMALL = ["--context", 100, "--chunks", 3, "--threads", 1]
SHORT = ["--context", 8, "--chunks", 4, "--threads", 1]  # which takes only the small shaders for vectors
ON_GPU = ["--device", "Vulkan0"]
FFN = 288  # two bands of a covariance
full = pytest.mark.full


@pytest.fixture(scope="module")
def env(peer, packaged, tmp_path_factory):
    """The build's own module is for current llama.cpp under --full, which has no Vulkan backend here."""
    folder, libraries = tmp_path_factory.mktemp("gpu"), packaged.prefix / "lib"
    driver = find_lavapipe() or pytest.skip("no lavapipe: run ./dev setup")
    cc, flags = Program(Path("cc")), ["-shared", "-fPIC", "-isystem", packaged.prefix / "include"]
    base = f'-DGGML_BASE="{libraries}/libggml-base.so"'
    cc(*flags, base, ROOT / "tests/support/faulty_gpu.c", "-o", folder / "faulty.so")
    env = {"VK_DRIVER_FILES": str(driver), "VK_ICD_FILENAMES": str(driver), "LP_NUM_THREADS": "1", **LEAKS_ALLOWED}
    env["ASAN_OPTIONS"] += ":verify_asan_link_order=0"
    if peer.is_current:
        sources = [path for path in (ROOT / "backends/llama").glob("*.c") if path.name != "load.c"]
        flags += ["-O1", "-D_GNU_SOURCE", *(f"-I{ROOT / name}" for name in (".", "libgguf/include", "quant/include"))]
        links = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama", "-lggml", "-lggml-base", "-lm"]
        cc(*flags, *sources, *links, "-o", folder / "module.so")
        env["GGUFKIT_LLAMA_MODULE"] = str(folder / "module.so")
    return env | {"LD_PRELOAD": str(folder / "faulty.so")}


@pytest.fixture
def job(ggufkit, env, tmp_path):
    model, text, log = tmp_path / "in.gguf", random_text(tmp_path / "text.txt", 400), tmp_path / "log.txt"
    make_model(Llama(width=128, ffn=FFN, layers=2)).write(model)

    def run(*options, size=(*SMALL, "--covariance"), **more):
        out = tmp_path / "out.gguf"
        arguments = [model, text, out, "--force", *size, *options]
        report = ggufkit.json("calibrate", *arguments, env=env | {"GPU_LOG": str(log)} | more, timeout=1800)
        return report["calibrated_on"], tensors_in(out)

    def events():
        return [line.split() for line in log.read_text().splitlines()]

    return SimpleNamespace(model=model, text=text, run=run, events=events)


def assert_close(found, wanted, most=0.005):
    assert found.keys() == wanted.keys()
    for name, values in wanted.items():
        assert np.linalg.norm(found[name] - values.astype(float)) <= most * np.linalg.norm(values.astype(float)), name


@full
def test_it_agrees_with_the_cpu_and_holds_one_layer(job):
    used, wanted = job.run()
    assert used == {"backend": "cpu", "device": None, "fallback": None}  # auto does not pick it
    used, found = job.run(*ON_GPU, "--memory", "1M")
    assert (used["backend"], used["device"].split()[0], used["fallback"]) == ("vulkan", "llvmpipe", None)
    assert_close(found, wanted)

    held, uploads = {}, []
    for event, name, buffer in job.events():
        if event == "upload":
            held[buffer] = name.split(".")[1]
            uploads.append(name)
        held = {key: layer for key, layer in held.items() if (event, key) != ("free", buffer)}
        assert len(set(held.values())) <= 1
    assert len(uploads) == len(set(uploads)) == 2 * 7
    assert sum(name == "gk_band" for _, name, _ in job.events()) == 1 + 2 * (3 + 2) + 1  # a trial, layers, the output


@full
@pytest.mark.parametrize("variant", ["llama-experts", "gpt2-tied", "deepseek2", "gpt-oss", "gemma3"])
def test_other_architectures_agree(job, variant):
    make_family(VARIANTS[variant]).write(job.model)
    (used, found), (_, wanted) = job.run(*ON_GPU, size=SHORT), job.run(size=SHORT)
    assert (used["backend"], used["fallback"]) == ("vulkan", None)
    assert_close(found, wanted)
    uploads = {name for event, name, _ in job.events() if event == "upload"}
    assert {f"{name}.counts" for name in uploads} >= {name for name in wanted if "_exps.weight.counts" in name}


@full
def test_experts_agree_in_large_batches(job):
    make_model(Llama(width=128, ffn=FFN, layers=1, experts=4)).write(job.model)
    (used, found), (_, wanted) = job.run(*ON_GPU), job.run()
    assert (used["backend"], used["fallback"]) == ("vulkan", None)
    assert_close(found, wanted)


@full
@pytest.mark.parametrize("kind", ["BF16", "Q8_0"])
def test_other_types_of_weight_agree(ggufkit, job, kind):
    ggufkit("quantize", job.model.rename(job.model.with_name("source.gguf")), job.model, kind)
    (used, found), (_, wanted) = job.run(*ON_GPU, size=SHORT), job.run(size=SHORT)
    assert used["fallback"] is None
    assert_close(found, wanted, 0.02)


@full
def test_inputs_too_large_for_f16(job):
    model = make_model(Llama(width=128, ffn=FFN, layers=1, dtype="F32"))
    model.tensor("blk.0.ffn_norm.weight").put(slice(None), 3000)
    model.write(job.model)
    (used, found), (_, wanted) = job.run(*ON_GPU), job.run()
    assert wanted["blk.0.ffn_down.weight.in_sum2"].max() > 300 * 65504.0**2
    assert not str(used["fallback"]).startswith("a covariance")
    assert_close(found, wanted)


@full
@pytest.mark.parametrize(
    ("fault", "subject"),
    [
        (f"gk_product {FFN} 7 1000", "blk.0.ffn_gate.weight"),
        (f"gk_product {FFN} 7 nan", "blk.0.ffn_gate.weight"),
        (f"gk_band {FFN} 7 1000", "a covariance"),
        (f"gk_band {FFN} 256 1.05", "a covariance"),  # on the diagonal
    ],
)
def test_a_wrong_value_sends_the_work_to_the_cpu(job, fault, subject):
    (used, found), (_, wanted) = job.run(*ON_GPU, GPU_FAULT=fault), job.run()
    assert used["fallback"] == f"{subject}: the GPU's result differs from the CPU's"
    assert_close(found, wanted)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--backend", "cuda"], "cannot calibrate on cuda: libllama finds no such device"),
        (["--backend", "metal"], "unknown backend 'metal'"),
        (["--backend", "cpu", "--device", "0"], "--device is for GPUs"),
        (["--backend", "cuda", "--device", "Vulkan0"], "names no device"),
        (["--device", "0,1"], "one GPU"),
        pytest.param(["--device", "Vulkan7"], "no such device", marks=full),
        pytest.param(ON_GPU, "fails a trial against the CPU", marks=full),
    ],
)
def test_a_device_that_cannot_be_had_is_refused(ggufkit, env, job, tmp_path, options, words):
    arguments, faulty = [job.model, job.text, tmp_path / "out", *SMALL, *options], {"GPU_FAULT": "gk_band 64 0 2"}
    refuses(ggufkit, tmp_path, arguments, words, command="calibrate", env=env | faulty)


def test_quantize_says_where_it_calibrated(ggufkit, job, tmp_path):
    arguments = ["quantize", job.model, tmp_path / "out.gguf", "Q4_0", "--force", "--backend", "cpu"]
    assert ggufkit.json(*arguments)["calibrated_on"] is None
    assert ", calibrated on cpu" in ggufkit(*arguments, "--calibration", job.text, *SMALL).stdout


@full
@pytest.mark.usefixtures("lavapipe")
def test_quantize_calibrates_on_its_gpu_within_max_buffer(ggufkit, env, job, tmp_path):
    arguments = ["quantize", job.model, tmp_path / "out.gguf", "Q4_0", "--force", "--calibration", job.text, *SMALL]
    used = ggufkit.json(*arguments, *ON_GPU, env=env)["calibrated_on"]
    assert (used["backend"], used["fallback"]) == ("vulkan", None)
    small = ggufkit(*arguments, *ON_GPU, "--max-buffer", "128K", env=env)
    assert "some of the calibration ran on the CPU: a covariance: it does not fit" in small.stderr
    hidden = ggufkit(*arguments, "--backend", "vulkan", env=env)  # ggml passes over a software device
    assert "the calibration ran on the CPU: vulkan: libllama finds no such device" in hidden.stderr
