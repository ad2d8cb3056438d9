"""`place` against llama.cpp: each device's buffers, and each weight's buffer, offset and size, to the byte.

With --full the oracle is current llama.cpp. By default it is build 9222, and only cases on which the two agree run.
"""

import functools
import itertools
import os
import random
import shlex
from dataclasses import replace

import pytest

from support.families import VARIANTS, Family, make_family
from support.placement import Oracle, gpus, predicted

WIDE = {"width": 256, "ffn": 768, "expert_ffn": 512, "heads": 12, "kv_heads": 6, "vocab": 515}
MODELS = {  # a family, and what to quantize it to
    "dense": (Family("llama", layers=5, vocab=515), None),
    "tied": (Family("llama", layers=4, tied=True, extras=True, vocab=515), None),
    "experts": (Family("qwen2moe", layers=4), None),
    "quantized": (Family("llama", layers=4, **WIDE), "Q4_K_M"),
    "quantized-experts": (Family("qwen3moe", layers=3, experts=3, **WIDE), "Q3_K_M"),
    "sliding": (Family("gemma3", layers=7, tied=True, window=300), None),
    "sliding-experts": (Family("gpt-oss", layers=5, window=100), None),
    "latent": (Family("deepseek2", layers=4), None),
    "ternary": (Family("llama", layers=3, **WIDE), "TQ2_0"),
}
SPLITS = [  # the number of GPUs, and how they share
    (1, ""),
    (2, "-ts 1,1"),
    (2, "-ts 0.3/0.7"),
    (3, "-ts 2,0,1"),
    (2, "-sm none -mg 1"),
    (2, "-sm tensor"),
    (3, "-sm tensor -ts 3,1,2"),
]
LAYERS = ["-ngl 0", "-ngl 1", "-ngl 3", "-ngl 4", "-ngl 99"]
OVERRIDES = [
    "",
    "-ncmoe 2",
    r"-ot blk\.[12]\.ffn_.*=Vulkan0,token_embd=Vulkan0 -cmoe",
    "-ncmoe 3 -ot ffn_up=Vulkan0",
    r"-ot blk\.0\.ffn_up=Vulkan0 -ncffn 3 -ot ffn_gate=Vulkan0",
]
CACHES = [
    "-c 300",
    "-c 0 -nkvo",
    "-c 2100 -np 3 -ub 128 -ctk f32",
    "-c 3000 -np 2 -b 200",
    "-c 1500 --swa-full -ctk bf16 -ctv bf16",
    "-c 600 -ctk f8_e4m3 -ctv f8_e4m3",
    "-c 1100 -ctk q8_0 -ctv q4_0",
]
NEWER = ("tensor", "ternary", "q8_0", "f8_e4m3", "-ncffn")  # build 9222 treats cases with these words otherwise
MAX_BUFFERS = [0, 70_000, 300_000]


def make_grid():
    """Every model, split and -ngl, each with an override, a cache and a buffer size drawn at random."""
    rng = random.Random(4)
    for name, (n_gpus, split), layers in itertools.product(MODELS, SPLITS, LAYERS):
        if "tensor" in split and name == "latent":
            continue
        # Under -sm none and -sm tensor, llama.cpp has no backend for Vulkan0 by itself.
        override = rng.choice(OVERRIDES[:2] if "none" in split or "tensor" in split else OVERRIDES)
        cache = rng.choice([CACHES[i] for i in (0, 1, 3, 4)] if name == "latent" else CACHES)
        yield name, n_gpus, " ".join(filter(None, [split, layers, override, cache])), rng.choice(MAX_BUFFERS)


def sampled(cases, count):
    """A seeded sample runs by default, and the rest with --full."""
    cases = list(cases)
    chosen = random.Random(5).sample(
        [i for i, case in enumerate(cases) if not any(word in str(case) for word in NEWER)], count
    )
    return [pytest.param(*case, marks=() if i in chosen else pytest.mark.full) for i, case in enumerate(cases)]


def oracle_of(peer, folder):
    lack = pytest.fail if os.environ.get("CI") else pytest.skip
    return Oracle.build(peer, folder) or lack("Mesa's lavapipe is not installed: run ./dev setup")


@pytest.fixture(scope="module")
def oracle(peer, tmp_path_factory):
    return oracle_of(peer, tmp_path_factory.mktemp("oracle"))


@pytest.fixture(scope="module")
def model(ggufkit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    @functools.cache
    def make(name):
        family, mix = MODELS[name]
        path = make_family(family).write(folder / f"{name}.gguf")
        if not mix:
            return path
        ggufkit("quantize", path, folder / f"{name}-{mix}.gguf", mix, "--effort", "fast")
        return folder / f"{name}-{mix}.gguf"

    return make


def assert_agrees(ggufkit, oracle, path, n_gpus, flags, max_buffer=0):
    options = [*gpus(*["1G"] * n_gpus), *flags.split()]
    report = ggufkit.json("place", path, *options, *(["--max-buffer", max_buffer] if max_buffer else []))
    ours = predicted(report)
    if max_buffer:  # llama.cpp cannot be told to limit the CPU's buffers
        ours["CPU"] = predicted(ggufkit.json("place", path, *options)).get("CPU")
    theirs = oracle.allocations(path, flags.split(), n_gpus, max_buffer)
    assert theirs
    assert {name: device for name, device in ours.items() if device} == theirs


@pytest.mark.parametrize(("name", "n_gpus", "flags", "max_buffer"), sampled(make_grid(), 24))
def test_grid(ggufkit, oracle, model, name, n_gpus, flags, max_buffer):
    assert_agrees(ggufkit, oracle, model(name), n_gpus, flags, max_buffer)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("tied", "-ngl 3 -ts 1,2 -c 256"),
        pytest.param("ternary", "-ngl 99 -ts 1,1 -c 256", marks=pytest.mark.full),
        ("latent", "-ngl 99 -ts 1,1 -ncmoe 2 -c 700"),
        pytest.param("sliding", "-ngl 99 -sm tensor -ts 3,1 -c 4000 -np 2", marks=pytest.mark.full),
        ("sliding", "-ngl 0 -c 3000 -np 3 -kvu -ub 100"),
        pytest.param("quantized", "-ngl 99 -sm tensor -ts 3,2 -c 256", marks=pytest.mark.full),
    ],
)
def test_what_the_sample_must_not_miss(ggufkit, oracle, model, name, flags):
    assert_agrees(ggufkit, oracle, model(name), 2, flags, 200_000)


UNCUT = ("deepseek2", "mistral4")
FAMILIES = [
    (variant, flags)
    for variant in VARIANTS
    for flags in ("-ngl 4 -ts 1,1 -c 1000 -ub 64", "-ngl 99 -sm tensor -ts 1,2 -c 300")
    if "tensor" not in flags or not variant.startswith(UNCUT)
]


@pytest.mark.parametrize(("variant", "flags"), sampled(FAMILIES, 6))
def test_every_family(ggufkit, oracle, tmp_path, variant, flags):
    family = replace(VARIANTS[variant], layers=max(VARIANTS[variant].layers, 4))
    assert_agrees(ggufkit, oracle, make_family(family).write(tmp_path / "m.gguf"), 2, flags, 100_000)


@pytest.mark.full
@pytest.mark.parametrize(("experts", "cpu_moe", "aborts"), [(4, 1, True), (4, 0, False), (2, 1, False)])
def test_an_older_build_aborts_just_where_the_router_note_says(ggufkit, packaged, tmp_path, experts, cpu_moe, aborts):
    oracle = oracle_of(packaged, tmp_path)
    path = make_family(Family("llama", experts=experts)).write(tmp_path / "m.gguf")
    flags = ["-ngl", 99, "-sm", "tensor", "-c", 256, "-ncmoe", cpu_moe]
    assert bool(ggufkit.json("place", path, *gpus("1G", "1G"), *flags)["findings"]) == aborts
    result = oracle.run(path, [*flags, "-n", 1, "-p", "a b c"], 2, status=None)
    assert (result.returncode != 0) == aborts
    assert ("ggml_is_contiguous" in result.stderr) == aborts


FITS = [
    (name, sizes, flags)
    for name in MODELS
    for sizes in ([900_000], [3_000_000], [1_500_000, 700_000], [600_000, 2_500_000, 1_200_000])
    for flags in ("", "-c 256 -sm tensor", r"-c 700 -np 2 -ot blk\.(0|1)\.attn_q=CPU")
    if "tensor" not in flags or name != "latent"
]


@pytest.mark.parametrize(("name", "sizes", "flags"), sampled(FITS, 6))
def test_llama_cpp_stays_within_the_devices_of_a_fit(ggufkit, oracle, model, name, sizes, flags):
    command = ["place", model(name), *gpus(*sizes), *flags.split(), "--fit", "--margin", 10_000, "-ub", 8]
    report, fitted = ggufkit.json(*command), shlex.split(ggufkit(*command).stdout)
    theirs = oracle.allocations(model(name), fitted, len(sizes))
    assert theirs == predicted(report)
    for number, size in enumerate(sizes):
        assert f"Vulkan{number}" not in theirs or theirs[f"Vulkan{number}"].total <= size - 10_000
