"""`ggufkit place`, without llama.cpp. test_place_oracle.py compares its bytes with llama.cpp's."""

import itertools
import json
import resource
import shlex
import subprocess

import numpy as np
import pytest

from support.checkpoints import make_checkpoint
from support.container import F16, Array, Gguf, Hole, Kind, Tensor, write_shards
from support.families import Family, make_family
from support.models import Llama, make_model
from support.placement import gpus, uses_in
from support.popular import POPULAR, PROJECTORS
from support.server import Reply, serve

Q8_0, TQ2_0 = 8, 35
TWO = gpus("1G", "1G")


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    return make_family(Family("llama", layers=6)).write(tmp_path_factory.mktemp("place") / "dense.gguf")


@pytest.fixture(scope="module")
def experts(tmp_path_factory):
    return make_family(Family("qwen2moe", layers=6)).write(tmp_path_factory.mktemp("place") / "experts.gguf")


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("place"), ("llama_3_1_8b", "qwen3_5_35b_a3b", "deepseek_v3_2")
    return {name: POPULAR[name]().gguf().write(folder / f"{name}.gguf") for name in names}


def with_tensor(tmp_path, name):
    model = make_family(Family("llama"))
    model.tensors.append(Tensor.of(name, np.ones(128)))
    return model.write(tmp_path / "m.gguf")


def bare(tmp_path, *tensors, layers=1):
    model = Gguf(tensors=list(tensors)).set("general.architecture", Kind.STRING, "new")
    return model.set("new.block_count", Kind.U32, layers).write(tmp_path / "bare.gguf")


def entries(report, name):
    return [(row["class"], row["layer"], row["device"]) for row in report["tensors"] if row["name"] == name]


def rules(report):
    return [finding["rule"] for finding in report["findings"]]


def used(report):
    return [sum(use) for use in uses_in(report).values()]


# ---- Classes and devices ----


def test_the_report_has_every_tensor_in_file_order(ggufkit, dense):
    report = ggufkit.json("place", dense, *TWO, "-ngl", 3)
    assert [row["name"] for row in report["tensors"]] == [t["name"] for t in ggufkit.json("inspect", dense)["tensors"]]
    assert entries(report, "token_embd.weight") == [("input", -1, "CPU")]
    assert entries(report, "output_norm.weight") == [("output", -1, "Vulkan1")]
    assert entries(report, "blk.3.attn_q.weight") == [("repeating", 3, "CPU")]
    assert entries(report, "blk.4.attn_q.weight") == [("repeating", 4, "Vulkan0")]
    assert [(row["name"], row["kind"], row["kv_bytes"]) for row in report["devices"]] == [
        ("CPU", "cpu", 0),
        ("Vulkan0", "vulkan", 0),
        ("Vulkan1", "vulkan", 0),
    ]
    assert (report["schema"], report["findings"], report["caveats"]) == (1, [], [])


def test_a_tied_embedding_is_listed_again_only_if_it_is_copied(ggufkit, tmp_path):
    path = make_family(Family("gemma")).write(tmp_path / "m.gguf")
    assert entries(ggufkit.json("place", path), "token_embd.weight") == [("input", -1, "CPU")]
    report = ggufkit.json("place", path, *TWO, "-ngl", 1)
    assert entries(report, "token_embd.weight") == [("input", -1, "CPU"), ("output", -1, "Vulkan0")]
    assert [row["name"] for row in report["tensors"] if row["copy"]] == ["token_embd.weight"]


def test_the_default_shares_are_the_sizes(ggufkit, dense):
    assert ggufkit.json("place", dense, *gpus("1G", "6G"))["flags"] == ["-ngl", "7", "-ts", "1,6"]


@pytest.mark.parametrize(
    ("flags", "names"), [("", []), ("-ngl 0", []), ("-ngl 2", ["GPU0"]), ("-ts 1,1", ["GPU0", "GPU1"])]
)
def test_options_imply_gpus_if_none_is_given(ggufkit, dense, flags, names):
    report = ggufkit.json("place", dense, *flags.split())
    assert [device["name"] for device in report["devices"] if device["weight_bytes"]] == ["CPU", *names]


def test_long_spellings_mean_the_same(ggufkit, experts):
    short = "-ngl 5 -sm tensor -ts 1,2 -ncmoe 3 -ot attn_q=CPU -ot attn_k=CPU -c 900 -np 2 -ctk f32 -nkvo"
    long = (
        "--n-gpu-layers 5 --split-mode TENSOR --tensor-split=1,2 --n-cpu-moe 3 --override-tensor attn_q=CPU"
        " -ot attn_k=CPU --ctx-size 900 --parallel 2 --cache-type-k F32 --no-kv-offload"
    )
    assert ggufkit.json("place", experts, *TWO, *long.split()) == ggufkit.json("place", experts, *TWO, *short.split())


def test_any_shard_places_the_whole_model(ggufkit, dense, tmp_path):
    shards = write_shards(make_family(Family("llama", layers=6)).split(3), tmp_path / "m")
    assert ggufkit.json("place", shards[1], *TWO, "-c", 0) == ggufkit.json("place", dense, *TWO, "-c", 512)


def test_idle_prediction_layers_are_not_loaded(ggufkit, tmp_path):
    model = make_family(Family("llama", layers=3)).set("general.architecture", Kind.STRING, "glm4")
    for key in model.keys:
        key.name = key.name.replace("llama.", "glm4.")
    report = ggufkit.json("place", model.set("glm4.nextn_predict_layers", Kind.U32, 1).write(tmp_path / "m"), "-c", 256)
    assert entries(report, "blk.2.attn_q.weight") == [("repeating", 2, "none")]
    assert report["devices"][0]["kv_bytes"] == 2 * 2 * 256 * 128 * 2  # layers, K and V, cells, a row, F16


# ---- The context's memory. The figures are current llama.cpp's, from tests/support/measure_memory.cpp. ----


@pytest.mark.parametrize(
    ("name", "flags", "kv_bytes", "state_bytes", "compute_mib"),
    [
        ("llama_3_1_8b", "-c 8192", 1 << 30, 0, 299),
        ("llama_3_1_8b", "-c 8192 -fa off", 1 << 30, 0, 580),
        ("llama_3_1_8b", "--server", 16 << 30, 0, 254),
        ("qwen3_5_35b_a3b", "-c 8192 --server", 160 << 20, 4 * 65_863_680, 84),
        ("deepseek_v3_2", "-c 131072", 11_261_509_632, 0, 790),
    ],
)
def test_the_memory_of_real_models(ggufkit, real, name, flags, kv_bytes, state_bytes, compute_mib):
    (cpu,) = ggufkit.json("place", real[name], *flags.split())["devices"]
    assert (cpu["kv_bytes"], cpu["state_bytes"]) == (kv_bytes, state_bytes)
    assert 0.95 * compute_mib < cpu["compute_bytes"] / (1 << 20) < 1.3 * compute_mib


def test_a_list_of_sliding_layers_beats_the_period(ggufkit, tmp_path):
    model = make_family(Family("gemma3", layers=6))
    model.set("gemma3.attention.sliding_window_pattern", Kind.ARRAY, Array(Kind.BOOL, [True, False] * 3))
    (cpu,) = ggufkit.json("place", model.write(tmp_path / "m.gguf"), "-c", 8192)["devices"]
    assert cpu["kv_buffers"] == [3 * 2 * cells * 128 * 2 for cells in (8192, 768)]


def test_a_projector_goes_to_the_first_gpu_whatever_is_offloaded(ggufkit, real, tmp_path):
    dense = real["llama_3_1_8b"]
    projector = PROJECTORS["gemma_3_projector"]()
    size, path = sum(tensor.data.nbytes for tensor in projector.tensors), projector.write(tmp_path / "mmproj.gguf")
    before = uses_in(ggufkit.json("place", dense, *TWO, "-ngl", 0))
    for flags, holder in ([], "Vulkan0"), (["--no-mmproj-offload"], "CPU"):
        after = uses_in(ggufkit.json("place", dense, *gpus("2G", "2G"), "-ngl", 0, "--mmproj", path, *flags))
        assert {name for name in after if after[name] != before[name]} == {holder}
        assert (after[holder].weights - before[holder].weights, after[holder].compute > 100 << 20) == (size, True)
    assert "no projector" in ggufkit("place", dense, "--mmproj", dense, status=2).stderr


def test_a_projector_is_no_expert_and_must_suit_the_model(ggufkit, real, dense, tmp_path):
    projector = PROJECTORS["gemma_3_projector"]().write(tmp_path / "mmproj.gguf")
    flags = ggufkit("place", real["llama_3_1_8b"], "--device", "CUDA0=4GiB", "--fit", "-mm", projector).stdout.split()
    assert "-ncmoe" not in flags
    assert 0 < int(flags[flags.index("-ngl") + 1]) < 33
    report = ggufkit.json("place", dense, "-mm", projector, status=1)
    assert [finding["rule"] for finding in report["findings"]] == ["base-mismatch"]


@pytest.mark.parametrize(
    ("kind", "words"), [("mmproj", "a projector"), ("adapter", "an adapter"), ("imatrix", "an importance matrix")]
)
def test_what_goes_with_a_model_is_not_placed_as_one(ggufkit, dense, tmp_path, kind, words):
    path = Gguf(tensors=[Tensor.of("x", np.ones(8))]).set("general.type", Kind.STRING, kind).write(tmp_path / "m.gguf")
    assert f"{words}, and no model" in ggufkit("place", path, status=2).stderr
    assert "projector" in ggufkit("place", dense, "-mm", path, status=2).stderr


# ---- Other inputs ----


@pytest.mark.parametrize(("mix", "flags"), [([], "-c 512"), (["Q4_K_M"], "-c 512"), (["q8_0"], "-c 512 -sm tensor")])
def test_a_checkpoint_is_placed_as_its_conversion_is(ggufkit, tmp_path, mix, flags):
    folder = make_checkpoint(hidden_size=256, intermediate_size=512).write(tmp_path / "Tiny")
    ggufkit("convert", folder, tmp_path / "m.gguf", *mix, "--effort", "fast")
    converted = ggufkit.json("place", tmp_path / "m.gguf", *TWO, *flags.split())["devices"]
    assert ggufkit.json("place", folder, *mix, *TWO, *flags.split())["devices"] == converted


def test_a_checkpoint_on_the_hub_is_placed_without_its_weights(ggufkit, tmp_path):
    folder = make_checkpoint(hidden_size=512, intermediate_size=4096).write(tmp_path / "Tiny")
    with serve(tmp_path) as hub:
        hub.script = lambda request: Reply(file=folder / request.path.rpartition("/")[2])
        remote = ggufkit.json("place", "hf://owner/Tiny", "Q4_K_M", "-c", 512, env=hub.env())
        assert hub.sent < (folder / "model.safetensors").stat().st_size / 10
        assert ggufkit.json("place", "hf://owner/Tiny", env=hub.env()) == ggufkit.json("place", folder)
    assert remote == ggufkit.json("place", folder, "Q4_K_M", "-c", 512)


def test_a_checkpoint_is_read_with_the_options_of_convert(ggufkit, tmp_path):
    folder = make_checkpoint().write(tmp_path / "Tiny")
    report = ggufkit.json("place", folder, "-c", 0, "--set-config", "max_position_embeddings=777")
    assert report["flags"][-2:] == ["-c", "777"]


def test_a_model_is_placed_as_its_quantization_is(ggufkit, dense, tmp_path):
    ggufkit("quantize", dense, tmp_path / "m.gguf", "Q5_0", "--effort", "fast")
    assert ggufkit.json("place", dense, "Q5_0")["devices"] == ggufkit.json("place", tmp_path / "m.gguf")["devices"]


def test_a_pasted_command_line(ggufkit, dense):
    line = f"./bin/llama-server --port 8080 -m {dense} --api-key secret -fa --jinja --fit on --temp -1 -ncffn 2 -np -1"
    result = ggufkit("place", *TWO, "--json", *line.split(), "--device", "Vulkan1", "-lm", "mlock")
    flags = "-dev Vulkan1 -ngl 7 -ncffn 2 -c 512 -np 4 -fa on -kvu -lm mlock"
    assert result.stdout == ggufkit("place", dense, *TWO, "--json", "--server", *flags.split()).stdout
    assert json.loads(result.stdout)["flags"] == flags.split()
    assert result.stderr.endswith(": --port --api-key --jinja -fit --temp\n")


@pytest.mark.parametrize(
    "words",
    [
        "llama-server -m {} --ctx_size 4096 --api_key secret",
        "llama-server --model={} --ctx-size=4096 --api-key=secret",
        "CUDA_VISIBLE_DEVICES=0 LLAMA_API_KEY=secret ./llama-server -m {} -c 4096",
        "-- env HF_TOKEN=secret nohup ./llama-server -m {} -c 4096",
        "'./llama-server -m {} -c 4096'",
        '\'HIP_VISIBLE_DEVICES=1 /opt/llama-server \\\r\n  -m "{}" --alias "a b" \\\n  -c 4096\n\'',
    ],
)
def test_a_command_line_may_be_pasted_in_any_form(ggufkit, dense, words):
    start = ["place", "--json", "--device", "CUDA0=1G"]
    result = ggufkit(*start, *shlex.split(words.format(dense)))
    assert result.stdout == ggufkit(*start, dense, "--server", "-c", 4096).stdout
    assert "secret" not in result.stderr


def test_pooling_decides_whether_embeddings_need_logits(ggufkit, real):
    def placed(*words):
        report = ggufkit.json("place", "llama-server", "-m", real["llama_3_1_8b"], "-c", 512, *words)
        return report["flags"][-2:], report["devices"][0]["compute_bytes"]

    mean, none = (placed("--embedding", "--pooling", how) for how in ("mean", "none"))
    assert mean[0] == ["--pooling", "mean"]
    assert mean[1] < none[1] == placed("--embedding")[1]
    assert placed("--rerank") == placed("--reranking", "--pooling", "rank") == (["--pooling", "rank"], mean[1])


@pytest.mark.parametrize(
    ("devices", "picked", "names"),
    [([], "CUDA1,CUDA0", ["CUDA1", "CUDA0"]), (TWO, "Vulkan1", ["Vulkan1"]), (TWO, "none", []), ([], "none", [])],
)
def test_dev_picks_the_gpus(ggufkit, dense, devices, picked, names):
    report = ggufkit.json("place", dense, *devices, "-dev", picked, "-ngl", 99)
    assert ([device["name"] for device in report["devices"][1:]], report["flags"][:2]) == (names, ["-dev", picked])


# ---- Kinds of device, and buffers ----


@pytest.mark.parametrize(
    ("device", "kind", "size"),
    [
        ("CUDA0=1G", "cuda", 1280 + 128),  # 816, and 13 more blocks to make 96 weights 512, rounded up
        ("ROCm1=1G", "cuda", 1280 + 128),
        ("big=1GiB:CUDA", "cuda", 1280 + 128),
        ("Vulkan0=1G", "vulkan", 816 + 16),
        ("CUDA0=1G:generic", "generic", 832 + 32),
        ("card=1G", "generic", 832 + 32),
    ],
)
def test_a_kind_aligns_and_pads(ggufkit, tmp_path, device, kind, size):
    matrix = Tensor("blk.0.attn_q.weight", Q8_0, (96, 8), Hole(24 * 34))
    path = bare(tmp_path, matrix, Tensor.of("blk.0.attn_norm.weight", np.ones(3)))
    gpu = ggufkit.json("place", path, "--device", device)["devices"][1]
    assert (gpu["kind"], gpu["weight_bytes"]) == (kind, size)


@pytest.mark.parametrize(("device", "holder"), [("CUDA0", "CPU"), ("SYCL0", "CPU"), ("Vulkan0", "Vulkan0")])
def test_ternary_weights_stay_on_the_cpu_unless_the_gpu_takes_them(ggufkit, tmp_path, device, holder):
    path = bare(tmp_path, Tensor("blk.0.attn_q.weight", TQ2_0, (256, 8), Hole(8 * 66)))
    assert ggufkit.json("place", path, f"--device={device}=1G")["tensors"][0]["device"] == holder


def test_cuda_needs_room_to_widen_a_quantized_cache(ggufkit, real):
    flags = [real["llama_3_1_8b"], "--server", "-ctk", "q8_0", "-ctv", "q8_0", "-dev"]
    cuda, vulkan = (uses_in(ggufkit.json("place", *flags, name))[name].compute for name in ("CUDA0", "Vulkan0"))
    assert 400 << 20 < cuda - vulkan <= 512 << 20  # one layer's K and V as F16


def test_an_oversized_tensor_stands_alone(ggufkit, tmp_path):
    sizes = [64, 64, 64, 1024, 32, 96, 0]
    path = bare(tmp_path, *(Tensor.of(f"blk.0.t{i}.weight", np.ones(size // 4)) for i, size in enumerate(sizes)))
    assert ggufkit.json("place", path, "--max-buffer", 128)["devices"][0]["buffers"] == [128, 64, 1024, 128]


def test_vulkan_buffers_stop_at_a_gibibyte(ggufkit, tmp_path):
    path = bare(tmp_path, *(Tensor(f"blk.0.t{i}.weight", F16, (1 << 14, 1 << 14), Hole(1 << 29)) for i in range(3)))
    assert ggufkit.json("place", path, *gpus("8G"))["devices"][1]["buffers"] == [1 << 30, 1 << 29]
    assert ggufkit.json("place", path, *gpus("8G", prefix="CUDA"))["devices"][1]["buffers"] == [3 << 29]


def test_a_row_split_cuts_matrices_on_sycl(ggufkit, tmp_path):
    shapes = {"ffn_up": (64, 640), "attn_k": (64, 64), "ffn_norm": (64,)}
    path = bare(tmp_path, *(Tensor.of(f"blk.0.{name}.weight", np.ones(shape[::-1])) for name, shape in shapes.items()))
    report = ggufkit.json("place", path, *gpus("1G", "1G", prefix="SYCL"), "-sm", "row")
    assert [row["device"] for row in report["tensors"]] == ["split", "SYCL0", "SYCL0"]
    assert [device["buffers"] for device in report["devices"]] == [[], [65 * 256, 256 * 256], [384 * 256]]
    assert "estimate" in report["caveats"][-1]


# ---- Findings ----


def test_a_device_overflows_by_one_byte(ggufkit, dense):
    need = used(ggufkit.json("place", dense, *gpus("1G"), "-c", 256))
    assert not ggufkit.json("place", dense, *gpus(need[1]), f"--device=cpu={need[0]}", "-c", 256)["findings"]
    report = ggufkit.json("place", dense, *gpus(need[1] - 1), f"--device=cpu={need[0] - 1}", "-c", 256, status=1)
    assert rules(report) == ["device-overflow"] * 2
    assert [finding["message"].split(":")[0] for finding in report["findings"]] == [
        "CPU is 1 bytes short",
        "Vulkan0 is 1 bytes short",
    ]


@pytest.mark.parametrize(
    ("family", "flags", "words"),
    [
        (Family("deepseek2"), [], "architecture"),
        (Family("llama"), ["-c", 256, "-fa", "off"], "flash attention"),
    ],
)
def test_a_tensor_split_that_llama_cpp_refuses(ggufkit, tmp_path, family, flags, words):
    path = make_family(family).write(tmp_path / "m.gguf")
    assert not ggufkit.json("place", path, *TWO, *flags)["findings"]
    (finding,) = ggufkit.json("place", path, *TWO, *flags, "-sm", "tensor", status=1)["findings"]
    assert finding["rule"] == "tensor-split-refused"
    assert words in finding["message"]


@pytest.mark.parametrize(
    ("family", "flags", "words"),
    [
        (Family("llama"), "-dev CUDA0 -sm row", "needs SYCL"),
        (Family("llama"), "-c 256 -ctv q8_0 -fa off", "needs flash attention"),
        (Family("deepseek2"), "-c 256 -ctk f32", "must equal -ctk"),
        (Family("deepseek2"), "-c 256 -ctk f8_e4m3 -ctv f8_e4m3", "cannot read"),
    ],
)
def test_flags_that_llama_cpp_refuses(ggufkit, tmp_path, family, flags, words):
    path = make_family(family).write(tmp_path / "m.gguf")
    (finding,) = ggufkit.json("place", path, *flags.split(), status=1)["findings"]
    assert (finding["rule"], words in finding["message"]) == ("flags-refused", True)
    assert ggufkit("place", path, "--device=CUDA0=1G", "--fit", *flags.split(), status=1).stdout == ""


@pytest.mark.parametrize(
    ("name", "role", "noted"),
    [
        ("hrm.z_l_init", None, False),
        ("hrm.z_l_init", "input", True),
        ("value_embd.weight", None, False),
        ("hrm.z_l_init", "repeating:0", False),
        ("hrm.z_l_init", "input:get_rows", False),
        ("state.start.weight", None, False),
        ("state.start.weight", "input:add", True),
        ("state.start.weight", "INPUT::MUL_MAT", True),
        ("state.start.weight", "repeating:0:add", False),
        ("token_embd_norm.weight", None, False),
        ("token_embd_norm.weight", "input", True),
    ],
)
def test_the_input_note_follows_class_and_operation(ggufkit, tmp_path, name, role, noted):
    options = ["--role", f"{name.removesuffix('.weight')}={role}"] if role else []
    report = ggufkit.json("place", with_tensor(tmp_path, name), *TWO, *options)
    found = [(finding["rule"], finding["severity"], finding["tensor"]) for finding in report["findings"]]
    assert found == [("input-feeds-compute", "note", name)] * noted
    if role and role.startswith("repeating"):
        assert entries(report, name) == [("repeating", 0, "Vulkan0")]


@pytest.mark.parametrize(
    ("flags", "noted"),
    [
        ("-sm tensor -ncmoe 1", True),
        ("-sm tensor -ot blk.5.ffn_down_exps=CPU", True),
        ("-sm tensor", False),
        ("-sm layer -ncmoe 1", False),
        ("-sm tensor -ncmoe 2 -ngl 5", False),  # those layers are on the CPU with their routers
        ("-sm tensor -ot shexp=CPU", False),
        ("-sm tensor -ot up_shexp=CPU --role ffn_up_shexp=repeating:mul_mat_id", True),
        ("-sm tensor -ot up_exps=CPU --role ffn_up_exps=repeating:mul_mat", False),
    ],
)
def test_the_router_note_follows_the_operation(ggufkit, experts, flags, noted):
    assert rules(ggufkit.json("place", experts, *TWO, *flags.split())) == ["router-view-crosses-devices"] * noted


def test_no_router_note_if_every_expert_is_used(ggufkit, tmp_path):
    path = make_family(Family("llama", experts=2)).write(tmp_path / "m.gguf")
    assert not ggufkit.json("place", path, *TWO, "-sm", "tensor", "-cmoe")["findings"]


# ---- Fitting ----


def fit(ggufkit, path, sizes, *options):
    """With a small micro-batch, whose compute buffers are in proportion to these models."""
    words = ggufkit("place", path, *gpus(*sizes), "--fit", "--margin", 0, "-ub", 8, *options).stdout.split()
    assert not ggufkit.json("place", path, *gpus(*sizes), *words)["findings"]
    return dict(zip(words[::2], words[1::2], strict=True))


def any_shares_fit(ggufkit, path, sizes, n_slots, *flags):
    shares = [counts for counts in itertools.product(range(n_slots + 1), repeat=len(sizes)) if sum(counts) == n_slots]
    options = [*gpus(*sizes), "-c", 512, "-ub", 8, "-ngl", n_slots, *flags]
    return any(
        ggufkit("place", path, *options, "-ts", ",".join(map(str, counts)), status=None).returncode == 0
        for counts in shares
    )


@pytest.mark.parametrize("sizes", [[50_000], [2_000_000], [1_300_000, 800_000], [700_000, 1_300_000]])
def test_no_more_layers_fit_than_a_fit_gives(ggufkit, dense, sizes):
    flags = fit(ggufkit, dense, sizes)
    assert flags["-c"] == "512"
    assert "-ncmoe" not in flags
    assert not any_shares_fit(ggufkit, dense, sizes, int(flags["-ngl"]) + 1)


@pytest.mark.parametrize("sizes", [[4_000_000], [1_500_000, 3_000_000]])
def test_a_fit_moves_as_few_experts_as_it_can_and_no_layer(ggufkit, experts, sizes):
    flags = fit(ggufkit, experts, sizes)
    assert flags["-ngl"] == "7"
    assert 0 < int(flags["-ncmoe"]) < 6
    assert not any_shares_fit(ggufkit, experts, sizes, 7, "-ncmoe", int(flags["-ncmoe"]) - 1)


def test_a_fit_drops_layers_once_the_experts_are_gone(ggufkit, experts):
    flags = fit(ggufkit, experts, [1_500_000])
    assert flags["-ncmoe"] == "6"
    assert not any_shares_fit(ggufkit, experts, [1_500_000], int(flags["-ngl"]) + 1, "-cmoe")


def test_a_fit_keeps_what_is_given(ggufkit, experts):
    sizes = [1_500_000, 3_000_000]
    assert "-ncmoe" not in fit(ggufkit, experts, sizes, "-ncmoe", 0)
    assert "-ncmoe" not in fit(ggufkit, experts, sizes, "-sm", "tensor")
    assert fit(ggufkit, experts, sizes, "-ngl", 3)["-ngl"] == "3"
    assert fit(ggufkit, experts, sizes, "-ts", "1,1")["-ts"] == "1,1"
    assert fit(ggufkit, experts, sizes, "-ngl", "auto") == fit(ggufkit, experts, sizes)


def test_a_fit_with_room_to_spare_uses_every_gpu(ggufkit, dense):
    assert fit(ggufkit, dense, ["1G", "1G"]) == {"-ngl": "7", "-ts": "4,3", "-c": "512", "-ub": "8"}


def test_a_fit_pins_the_sequences_of_a_model_with_a_window_or_a_state(ggufkit, real, tmp_path):
    path = make_family(Family("gemma2")).write(tmp_path / "m.gguf")
    assert fit(ggufkit, path, ["1G"])["-np"] == "1"
    assert fit(ggufkit, real["qwen3_5_35b_a3b"], ["24G"])["-np"] == "1"
    assert fit(ggufkit, path, ["1G"], "-np", 2)["-np"] == "2"


def test_the_margin(ggufkit, dense):
    report = ggufkit.json("place", dense, *gpus(1_600_000, "24GiB"), "--fit", "-sm", "none", "-ub", 8)
    assert [device["margin"] for device in report["devices"]] == [0, 200_000, 1 << 30]
    assert 0 < used(report)[1] <= 1_400_000
    report = ggufkit.json("place", dense, *gpus(1_600_000), "--fit", "--margin", "2M")
    assert (used(report)[1], report["flags"][:2]) == (0, ["-dev", "none"])  # or it would still compute prompts
    for targets, margins in ("3", [3 << 20] * 2), ("3,5", [3 << 20, 5 << 20]):
        report = ggufkit.json("place", dense, *TWO, "--fit", "-fitt", targets)
        assert [device["margin"] for device in report["devices"][1:]] == margins


def test_a_fit_leaves_room_for_a_larger_micro_batch(ggufkit, real):
    fits = [ggufkit.json("place", real["llama_3_1_8b"], *gpus("5GiB"), "--fit", "-ub", size) for size in (256, 2048)]
    assert int(fits[0]["flags"][1]) > int(fits[1]["flags"][1]) > 0


@pytest.mark.parametrize("options", [["--device", "CPU=1K"], ["-ngl", 7], ["-ot", "ffn=Vulkan0"]])
def test_no_flags_if_nothing_fits(ggufkit, dense, options):
    result = ggufkit("place", dense, *gpus(100_000), "--fit", *options, status=1)
    assert result.stdout == ""
    assert "device-overflow" in result.stderr


def test_the_flags_survive_a_shell(ggufkit, dense):
    pattern = r"""attn_(q|k)\.|'$(echo no)' "`x`";*=CPU"""
    line = ggufkit("place", dense, *TWO, "--fit", "-ot", pattern).stdout
    echoed = subprocess.run(["sh", "-c", f"printf '%s\\n' {line}"], capture_output=True, text=True, check=True).stdout
    assert echoed.splitlines() == shlex.split(line) == ["-ngl", "7", "-ts", "4,3", "-ot", pattern, "-c", "512"]


# ---- Text, caveats and bad input ----


def test_the_text(ggufkit, experts):
    text = ggufkit("place", experts, *TWO, "-ngl", 6, "-ncmoe", 2).stdout
    assert [" ".join(line.split()) for line in text.splitlines()[1:7]] == [
        "Input CPU",
        "Layer 0 CPU",
        "Layer 1 CPU, Vulkan0",
        "Layers 2-3 Vulkan0",
        "Layers 4-5 Vulkan1",
        "Output Vulkan1",
    ]
    assert "Not counted: the KV cache" in text


def test_names_stay_text(ggufkit, tmp_path):
    path = with_tensor(tmp_path, b"a\x1b[2J\xff")
    assert r"a\x1b[2J\xff" in ggufkit("place", path, "--tensors").stdout
    assert ggufkit.json("place", path)["tensors"][-1]["name"] == "a\x1b[2J\ufffd"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-ncmoe 2", "no experts"),
        ("-sm none -ts 1,1", "-ts has no effect"),
        ("-ts 1,1,1", "more shares"),
        ("-mg 1", "-mg has no effect"),
        ("-ot ffn=CPU,ffn_up=Vulkan0", "another comes first"),
        ("-ctk q8_0", "without -c"),
        ("--margin 1G", "without --fit"),
        ("-fitt 512", "without --fit"),
        ("-ot ffn=CPU -ncffn 2", "-ncffn has no effect"),
        ("--no-mmproj-offload", "without --mmproj"),
    ],
)
def test_an_option_with_no_effect_is_reported(ggufkit, dense, flags, words):
    assert words in ggufkit("place", dense, *TWO, *flags.split()).stderr


def test_what_is_guessed_is_reported(ggufkit, tmp_path):
    path = Gguf(tensors=[Tensor.of(name, np.ones(8)) for name in ("enc.blk.2.x", "x")]).write(tmp_path / "m.gguf")
    report = ggufkit.json("place", path, *TWO, "-c", 256)
    assert [(row["class"], row["layer"]) for row in report["tensors"]] == [("repeating", 2), ("output", -1)]
    for words, caveat in zip(["file order", "--role", "how many layers", "no KV"], report["caveats"], strict=True):
        assert words in caveat


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--device CUDA0", "NAME=SIZE"),
        ("--device CUDA0=lots", "a size such as"),
        ("--device CUDA0=0", "a size such as"),
        ("--device A=1G:tpu", "the kind must be"),
        ("--device A=1G --device a=2G", "given before"),
        (f"--device {'A' * 64}=1G", "at most 63"),
        (" ".join(gpus(*["1G"] * 17)), "at most 16 GPUs"),
        ("--fit", "needs a GPU"),
        ("--device A=1G --fit --tensors", "only flags"),
        ("--device A=1G -sm none -mg 1", "from 0 to 0"),
        ("--max-buffer 0", "above 0"),
        ("-sm diagonal", "none, layer, row or tensor"),
        ("-fa maybe", "on, off or auto"),
        ("-lm slowly", "-lm takes"),
        ("-fitt lots", "-fitt takes"),
        ("-fitt 1 --margin 1", "only one"),
        ("-dev A,,B", "different GPUs"),
        ("-dev A,a", "different GPUs"),
        ("--device A=1G -dev B", "no size for B"),
        ("Q4_0,Q8_0", "only one type"),
        ("Q9", "Q9"),
        ("--architecture llama", "no checkpoint"),
        ("--draught", "unknown option"),
        ("llama-server -md draft.gguf", "cannot count what '-md'"),
        ("llama-server -hf owner/name", "hf://OWNER"),
        ("LLAMA_ARG_CTX_SIZE=8 llama-server", "the option that it stands for"),
        ("--device A=1G --device B=1G CUDA_VISIBLE_DEVICES=0 llama-server", "1 GPU, but --device gives 2"),
        ("--pooling max", "--pooling takes"),
        ("-ts 1,,2", "-ts takes"),
        ("-ts 1,-2", "-ts takes"),
        ("-ts nan", "-ts takes"),
        ("-ngl many", "-ngl takes"),
        ("-ngl 1 --n-gpu-layers 2", "more than once"),
        ("-ncmoe 1 -cmoe", "only one"),
        ("-c 256 -ctk q4_k", "-ctk takes"),
        ("-c 256 -np 257", "at most 256"),
        ("-ot attn", "REGEX=DEVICE"),
        ("-ot attn=CUDA0", "neither CPU"),
        ("-ot (=CPU", "bad pattern"),
        ("-ot ATTN=CPU", "matches no tensor"),
        ("--role output", "NAME=CLASS"),
        ("--role absent=input", "matches no tensor"),
        ("--role output=sideways", "the class must be"),
        ("--role output=input:0", "only a repeating"),
        ("--role output=repeating:6", "6 layers"),
        ("--role output=repeating:99999999999999999999", "6 layers"),
        ("--role output=input:juggle", "not an operation"),
    ],
)
def test_a_bad_request(ggufkit, dense, flags, words):
    result = ggufkit("place", dense, *flags.split(), status=2)
    assert words in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("keys", "flags", "words"),
    [
        ({"block_count": 4_000_000_000}, "", "4000000000 layers"),
        ({"context_length": 0}, "-c 0", "no context_length"),
        ({"attention.key_length": 48}, "-c 256 -ctk q8_0", "no whole blocks"),
        ({"attention.key_length": 1 << 31, "attention.head_count_kv": 1 << 31}, "-c 256", "'cache_k_l0'"),
        ({"attention.key_length": 1 << 31, "attention.head_count_kv": 1 << 22}, "-c 256", "'cache_k_l0'"),
    ],
)
def test_keys_that_cannot_be_placed(ggufkit, tmp_path, keys, flags, words):
    model = make_family(Family("llama"))
    for name, value in keys.items():
        model.set(f"llama.{name}", Kind.U32, value)
    message = ggufkit("place", model.write(tmp_path / "m.gguf"), *flags.split(), status=2).stderr
    assert words in message
    assert "m.gguf" in message


@pytest.mark.parametrize("value", [0, 1, 3, 0xFFFFFFFF])
def test_no_value_of_a_key_crashes_it(ggufkit, tmp_path, value):
    model = make_family(Family("gpt-oss", vocab=260))
    for key in model.keys:
        if key.kind == Kind.U32 and key.name.startswith("gpt-oss."):
            key.value, kept = value, key.value
            path = model.write(tmp_path / "m.gguf")
            key.value = kept
            for flags in ["--fit"], ["-sm", "tensor", "-cmoe", "-c", 0]:
                assert ggufkit("place", path, *gpus("300K", "1M"), *flags, status=None).returncode in (0, 1, 2)


def test_the_time_is_linear_in_the_tensors(ggufkit, tmp_path):
    def seconds(layers):
        model = make_model(Llama(width=64, ffn=64, layers=layers, experts=4))
        for tensor in model.tensors:
            tensor.data = Hole(tensor.data.nbytes)
        path = model.write(tmp_path / "m.gguf")
        start = resource.getrusage(resource.RUSAGE_CHILDREN)
        ggufkit("place", path, *gpus(layers * 90_000, layers * 120_000), "--fit", "--json")
        end = resource.getrusage(resource.RUSAGE_CHILDREN)
        return end.ru_utime + end.ru_stime - start.ru_utime - start.ru_stime

    assert seconds(2000) < 30 * seconds(200)  # a quadratic step would make it 100


def test_a_role_tries_a_tensor_that_the_file_lacks(ggufkit, dense):
    report = ggufkit.json("place", dense, *TWO, "--role", "hrm.z_l_init=input:add")
    assert [(row["rule"], row["tensor"]) for row in report["findings"]] == [("input-feeds-compute", "hrm.z_l_init")]
    assert "the file lacks" in report["caveats"][0]
    assert rules(ggufkit.json("place", dense, *TWO, "--role", "hrm.z_l_init=repeating:0:add")) == []


@pytest.mark.parametrize(
    ("names", "flags"),
    [(["CUDA1"], "-dev CUDA1 "), (["CUDA1", "CUDA0"], "-dev CUDA1,CUDA0 "), (["CUDA0", "CUDA1"], ""), (["big"], "")],
)
def test_a_fit_names_its_devices_unless_they_are_the_first(ggufkit, dense, names, flags):
    devices = [f"--device={name}=1G" for name in names]
    assert ggufkit("place", dense, *devices, "--fit").stdout.startswith(f"{flags}-ngl ")
