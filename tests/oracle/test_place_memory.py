"""`place` against what current llama.cpp sizes: the context's memory, the compute buffers and the flags that start."""

import re
import shlex

import pytest

from support.container import Array, Kind
from support.families import Family, make_family
from support.placement import Oracle, Sizer, gpus, predicted, uses_in
from support.popular import POPULAR, PROJECTORS
from upstream.headers import architecture_of, write
from upstream.judges import ONLY_LOADED, Upstream, judges_of
from upstream.tiny import our_models, their_models

pytestmark = pytest.mark.full
MIB = 1 << 20
CONTEXTS = [1024, 8192, 65536]


@pytest.fixture(scope="module")
def sizer(current, tmp_path_factory):
    return Sizer.build(current, tmp_path_factory.mktemp("sizer"))


@pytest.fixture(scope="module")
def upstream(current):
    return Upstream(current.source, current.prefix / "build", current.prefix.parent)


@pytest.fixture(scope="module")
def tiny(upstream, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    paths = [write(model, folder / f"{name}.gguf") for name, model in their_models(upstream).items()]
    assert len(paths) == 150
    return paths


@pytest.fixture(scope="module")
def popular(tmp_path_factory):
    folder = tmp_path_factory.mktemp("popular")
    return {name: make().gguf().write(folder / f"{name}.gguf") for name, make in POPULAR.items()}


@pytest.fixture(scope="module")
def compare(ggufkit, sizer):
    """Gives llama.cpp's figures and ours, for each model and device."""

    def compare(models, flags, n_gpus=0):
        models, pairs = list(models), {}
        for model, theirs in zip(models, sizer(models, flags.split(), n_gpus), strict=True):
            assert theirs, f"llama.cpp does not start on {model.name}"
            ours = uses_in(ggufkit.json("place", *gpus(*["1T"] * n_gpus), *flags.split(), "-m", model))
            pairs |= {f"{model.stem} {name}": (use, ours[name]) for name, use in theirs.items()}
        return pairs

    return compare


def inexact(pairs, field):
    sizes = {name: [getattr(use, field) for use in pair] for name, pair in pairs.items()}
    return {name: (theirs, ours) for name, (theirs, ours) in sizes.items() if theirs != ours}


def misjudged(pairs, least=0.95, most=1.3):
    sizes = {name: (theirs.compute / MIB, ours.compute / MIB) for name, (theirs, ours) in pairs.items()}
    return {
        name: (theirs, ours)
        for name, (theirs, ours) in sizes.items()
        if not least * theirs <= ours <= most * theirs + 8
    }


# ---- Every architecture ----


@pytest.mark.parametrize("context", CONTEXTS)
def test_the_150_architectures(compare, tiny, context):
    pairs = compare(tiny, f"-c {context} -fa on")
    assert inexact(pairs, "weights") == inexact(pairs, "context") == {}
    assert len(misjudged(pairs)) <= 10, misjudged(pairs)


@pytest.mark.parametrize(
    ("flags", "n_gpus"), [("llama-server -c 5000 -ub 256 -ts 1,1", 2), ("-c 9000 -np 2 -fa off -ngl 2 -ncmoe 1", 1)]
)
def test_each_devices_share_of_them(compare, tiny, flags, n_gpus):
    pairs = compare(tiny, flags, n_gpus)
    assert inexact(pairs, "weights") == inexact(pairs, "context") == {}


def test_a_tensor_split_of_them(ggufkit, current, tiny, tmp_path):
    """Only a real load shows each GPU's part."""
    oracle, flags, totals = Oracle.build(current, tmp_path), ["-sm", "tensor", "-ts", "2,1", "-c", 512], {}
    for path in tiny:
        report = ggufkit.json("place", path, *gpus("1T", "1T"), *flags, status=None)
        if not any(finding["severity"] == "error" for finding in report["findings"]):
            oracle.run(path, flags, 2, status=None)  # a model that makes no text fails, but only after it is loaded
            both = oracle.record(), predicted(report)
            totals[path.stem] = [{name: device.total for name, device in devices.items()} for devices in both]
    assert len(totals) > 100
    theirs, ours = totals.pop("glm5-next-moe")  # llama.cpp cuts its biases, which real models lack, within a head
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert {name: (theirs, ours) for name, (theirs, ours) in totals.items() if theirs != ours} == {}


def test_the_architectures_that_llama_cpp_has_no_tiny_model_of(ggufkit, compare, upstream, tmp_path):
    with judges_of(ggufkit, upstream) as judges:
        models = {
            name: model for name, model in our_models(judges).items() if architecture_of(model) not in ONLY_LOADED
        }
    pairs = compare(
        [write(model, tmp_path / f"{name}.gguf") for name, model in models.items()], "-c 4096 -ngl 2 -ts 1,1", 2
    )
    assert inexact(pairs, "weights") == inexact(pairs, "context") == {}


def test_lists_of_layers_beat_periods(compare, tmp_path):
    gemma = make_family(Family("gemma3", layers=6))
    gemma.set("gemma3.attention.sliding_window_pattern", Kind.ARRAY, Array(Kind.BOOL, [True, False] * 3))
    qwen = POPULAR["qwen3_5_35b_a3b"]().set("attention.", recurrent_layers=[int(i % 4 != 3) for i in range(40)])
    paths = (
        gemma.write(tmp_path / "gemma.gguf"),
        qwen.set(full_attention_interval=2).gguf().write(tmp_path / "qwen.gguf"),
    )
    assert inexact(compare(paths, "-c 8192"), "context") == {}


# ---- Real sizes ----


def able(popular, flags):
    """With a quantized V cache, the graph of Phi-4 has more nodes than llama.cpp allows for, and it aborts."""
    return [path for name, path in popular.items() if name != "phi_4" or "-ctv" not in flags]


@pytest.mark.parametrize(
    ("flags", "n_gpus"),
    [
        *((f"-c {context} -fa on", 0) for context in (2048, 32768, 131072)),
        ("-c 32768 -fa off", 0),
        ("-c 16384 -ctk q8_0 -ctv q8_0", 0),
        ("llama-server -c 131072 -ub 2048", 0),
        ("-c 32768", 1),
        ("llama-server -c 32768", 1),
        ("llama-server -c 32768 -ncmoe 10", 1),
        ("-c 32768 -ts 1,1", 2),
        ("llama-server -c 32768 -ts 1,1", 2),
    ],
)
def test_popular_models(compare, popular, flags, n_gpus):
    pairs = compare(able(popular, flags), f"{flags} --no-repack", n_gpus)
    assert inexact(pairs, "weights") == inexact(pairs, "context") == misjudged(pairs) == {}


@pytest.mark.parametrize(
    "flags", ["-c 4096 -ngl 10", "-c 131072 -ngl 10", "-c 32768 -ngl 0", "-c 65536 -cmoe -ub 2048"]
)
def test_a_gpu_that_copies_from_the_cpu_is_seldom_short(compare, popular, flags):
    """Those copies leave gaps in its buffer, which only the real allocator could predict."""
    pairs = compare(popular.values(), f"llama-server {flags}", 1)
    assert inexact(pairs, "context") == misjudged(pairs, least=0.9, most=3.5) == {}


@pytest.mark.parametrize("flags", ["-fa on", "-fa off", "--no-mmproj-offload"])
@pytest.mark.parametrize("name", PROJECTORS)
def test_projectors(ggufkit, sizer, popular, tmp_path, name, flags):
    model, extra = (
        popular["llama_3_1_8b"],
        ["--mmproj", PROJECTORS[name]().write(tmp_path / "mmproj.gguf"), *flags.split()],
    )
    device = "CPU" if "offload" in flags else "Vulkan0"
    without, beside = (uses_in(ggufkit.json("place", model, *gpus("1T"), *more))[device] for more in ([], extra))
    compute = sizer([model], extra, 1)[0][device].weights - (beside.weights - without.weights)
    assert 0.95 * compute <= beside.compute <= 1.3 * compute + 8 * MIB


# ---- Flags ----


@pytest.mark.parametrize("sizes", [["6GiB"], ["24GiB"], ["12GiB", "8GiB"]])
@pytest.mark.parametrize("flags", ["-c 32768", "llama-server -c 65536 -ub 2048 -ctk q8_0 -ctv q8_0 -fitt 512"])
def test_a_fit_starts_and_stays_within_the_gpus(ggufkit, sizer, popular, sizes, flags):
    for path in able(popular, flags):
        report = ggufkit.json("place", *gpus(*sizes), "--fit", *flags.split(), "-m", path)
        (theirs,) = sizer([path], ["llama-server", *report["flags"]], len(sizes))
        assert theirs, shlex.join(report["flags"])
        for gpu in report["devices"][1:]:
            assert sum(theirs.get(gpu["name"], ())) <= gpu["size"] - gpu["margin"] / 2, path.name


@pytest.mark.parametrize(
    "flags",
    [
        "-sm row",
        "-sm tensor",
        "-sm tensor -fa off",
        "-sm tensor -ctk q8_0",
        "-ctk q8_0",
        "-ctv q8_0 -fa off",
        "-ctk f8_e4m3 -ctv f8_e4m3",
    ],
)
def test_flags_are_refused_just_where_llama_cpp_refuses_them(ggufkit, sizer, tiny, flags):
    words = ["-c", 512, *flags.split()]
    refused = {path.stem for path, theirs in zip(tiny, sizer(tiny, words, 2), strict=True) if not theirs}
    assert refused
    assert {p.stem for p in tiny if ggufkit("place", p, *gpus("1T", "1T"), *words, status=None).returncode} == refused


def test_every_option_of_the_server_is_read_passed_over_or_refused(ggufkit, current, popular):
    source = (current.source / "common/arg.cpp").read_text().split("add_opt(common_arg(")[1:]
    plain, n_idle = ggufkit.json("place", "llama-server", "-m", popular["lfm2_1_2b"]), 0
    for text in (
        text for text in source if not re.search(r"set_examples\((?![^)]*(SERVER|mmproj))|set_excludes", text)
    ):
        handler = re.search(r"\[[&=]?\]\(common_params &[^)]*\)", text)
        values = ["1"] * (handler[0].count(",") - ("bool" in handler[0]) if handler else 0)
        for name in re.findall(r'"(-[\w.-]+)"', text[: handler.start() if handler else 0].split("},\n", 1)[0]):
            result = ggufkit("place", "llama-server", name, *values, "-m", popular["lfm2_1_2b"], status=None)
            assert "unknown option" not in result.stderr
            if "change no figure" in result.stderr:  # a wrong count of values would leave one over, or take -m
                assert ggufkit.json("place", "llama-server", name, *values, "-m", popular["lfm2_1_2b"]) == plain, name
                n_idle += 1
    assert n_idle > 150
