"""Choosing backends and devices, and what happens when a driver fails."""

import json
import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from support.container import Gguf, Kind
from support.devices import LEAKS_ALLOWED, double_folder, read_report
from support.models import Llama, make_model, random_tensors
from support.outputs import refuses

CUDA_OUT_OF_MEMORY, CUDA_LAUNCH_FAILED = 2, 719
VULKAN_OUT_OF_MEMORY, VULKAN_DEVICE_LOST = -2, -4
NO_GPU = {"VK_DRIVER_FILES": "/none", "VK_ICD_FILENAMES": "/none"}


class Job:
    """Two small tensors, and the CPU's result."""

    def __init__(self, ggufkit, folder, shapes=((256, 9), (64, 3)), types="Q4_0"):
        tensors = random_tensors([(f"t{i}.weight", shape) for i, shape in enumerate(shapes)], "F16", seed=2)
        model = Gguf(tensors=tensors).set("general.architecture", Kind.STRING, "loose")
        self.folder, self.report = folder / "outputs", folder / "report.txt"
        self.folder.mkdir()
        self.out = self.folder / "out.gguf"
        self.args = [model.write(folder / "model.gguf"), self.out, types, "--pure"]
        ggufkit("quantize", *self.args, "--backend", "cpu")
        self.expected = self.take()

    def take(self):
        raw = self.out.read_bytes()
        self.out.unlink()
        return raw

    def run(self, device, *options):
        """Returns the command's JSON, and the double's report."""
        result = device.with_env(FAKE_REPORT=self.report).json(*self.args, *options)
        assert self.take() == self.expected
        report = {name: int(value) for name, value in read_report(self.report).items()}
        assert report.get("left", 0) == 0
        return result, report

    def refuses(self, device, options, *words):
        args = [*self.args, "--backend", device.backend, *options]
        return refuses(device.ggufkit, self.folder, args, *words, env=device.env)


@pytest.fixture
def job(ggufkit, tmp_path):
    return Job(ggufkit, tmp_path)


def listing(ggufkit, env):
    document = ggufkit.json("backends", env=env)
    return document["auto"], {backend["name"]: backend for backend in document["backends"]}


# ---- Listing and choosing ----


def test_missing_backends_say_why(ggufkit, job):
    auto, backends = listing(ggufkit, NO_GPU)
    assert (auto, [(name, entry["available"]) for name, entry in backends.items()]) == (
        "cpu",
        [("cpu", True), ("cuda", False), ("vulkan", False)],
    )
    text = ggufkit("backends", env=NO_GPU).stdout
    for name in "cuda", "vulkan":
        assert re.search("driver|loader|not in this build", backends[name]["reason"])
        assert backends[name]["reason"] in text
        refuses(ggufkit, job.folder, [*job.args, "--backend", name], name, backends[name]["reason"], env=NO_GPU)


def test_devices_are_listed_with_their_limits(ggufkit, fake_cuda, lavapipe):
    env = {**lavapipe.env, **fake_cuda.env, "FAKE_CUDA_DEVICES": "2", "FAKE_CUDA_WRONG": "gk_encode_q4_0"}
    auto, backends = listing(ggufkit, env)
    first, second = backends["cuda"]["devices"]
    assert (auto, first["name"], first["memory"], first["available"]) == ("cuda", "CUDA0", 1 << 30, True)
    assert not second["available"]
    assert "CUDA1 (Fake B) is refused" in second["reason"]
    (software,) = backends["vulkan"]["devices"]
    assert (software["software"], software["available"], software["max_buffer"]) == (True, True, 128 << 20)


LONG = [(256, 64)] * 24  # by the double's clock, on which the CPU takes a second for each of these tensors


def on_its_clock(fake_cuda, launch_seconds=0, **env):
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    double = Path(fake_cuda.env["LD_LIBRARY_PATH"]) / "libcuda.so.1"
    timed = fake_cuda.with_env(LD_PRELOAD=double, ASAN_OPTIONS=sanitizer, FAKE_CUDA_CLOCK=launch_seconds, **env)
    return replace(timed, backend="auto")


def test_auto_starts_no_driver_for_a_short_run(fake_cuda, tmp_path):
    job = Job(fake_cuda.ggufkit, tmp_path, LONG[:3])
    result, report = job.run(on_its_clock(fake_cuda), "--threads", 1)
    assert (result["backend"], result["warnings"], report["calls"]) == ("cpu", [], 0)


def test_auto_shares_a_long_run_between_a_quick_gpu_and_the_cpu(fake_cuda, tmp_path):
    job = Job(fake_cuda.ggufkit, tmp_path, LONG)
    result, report = job.run(on_its_clock(fake_cuda, FAKE_CUDA_DELAY=200_000), "--threads", 1)
    assert (result["backend"], result["device"]) == ("cuda", "CUDA0 (Fake A)")
    n_trials = 4
    assert 0 < report["launches0"] - n_trials < len(LONG)


def test_auto_leaves_a_slow_gpu(fake_cuda, tmp_path):
    job = Job(fake_cuda.ggufkit, tmp_path, LONG)
    result, report = job.run(on_its_clock(fake_cuda, launch_seconds=20), "--threads", 1)
    assert (result["backend"], result["warnings"], report["launches0"]) == ("cpu", [], 4)


def test_the_cpu_and_a_gpu_share_rows_that_are_cut_into_tiles(fake_cuda, tmp_path):
    job = Job(fake_cuda.ggufkit, tmp_path, [(16640, 20)] * 4, "Q8_0")
    assert job.run(on_its_clock(fake_cuda), "--threads", 2)[0]["backend"] == "cuda"


def test_auto_never_takes_a_software_device(ggufkit, lavapipe):
    assert listing(ggufkit, lavapipe.env)[0] == "cpu"


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"FAKE_CUDA_WRONG": "gk_encode_q4_0"}, "CUDA0 (Fake A) is refused"),
        ({"FAKE_CUDA_VERSION": "11040"}, "driver is for CUDA 11.4"),
        ({"FAKE_CUDA_OLD_PTX": "1"}, "update the driver, or build with -Dnvcc_architectures=121"),
        ({"FAKE_CUDA_MEMORY": "100000"}, "100000 bytes of its memory are free"),
    ],
)
def test_a_gpu_that_does_not_work_is_an_error_if_named_and_a_warning_if_not(ggufkit, fake_cuda, tmp_path, env, words):
    job, device = Job(ggufkit, tmp_path, LONG), fake_cuda.with_env(**env)
    job.refuses(device, [], words)
    job.refuses(device, ["--device", "0"], words)
    result = ggufkit("quantize", *job.args, "--threads", 1, env=on_its_clock(device).env)
    assert "on cpu" in result.stdout
    assert words in result.stderr
    assert job.take() == job.expected


@pytest.mark.parametrize(
    ("env", "words"),
    [({"FAKE_CUDA_WRONG": "gk_encode_q6_k"}, "known blocks of Q6_K"), ({"FAKE_CUDA_MEMORY": "600000"}, "are free")],
)
def test_auto_leaves_a_gpu_that_cannot_do_this_run(ggufkit, fake_cuda, tmp_path, env, words):
    job, device = Job(ggufkit, tmp_path, LONG, "Q6_K"), fake_cuda.with_env(**env)
    job.refuses(device, ["--threads", 4], words)
    result = ggufkit.json("quantize", *job.args, "--threads", 4, env=on_its_clock(device).env)
    assert (result["backend"], job.take()) == ("cpu", job.expected)
    assert [warning for warning in result["warnings"] if words in warning and "using the CPU" in warning]


def test_auto_goes_on_to_the_next_gpu(ggufkit, fake_cuda, tmp_path):
    first_module = 15  # cuModuleLoadData(), after the queries about both devices
    device = fake_cuda.with_env(FAKE_CUDA_DEVICES=2, FAKE_FAIL_AT=first_module, FAKE_FAIL_WITH=CUDA_OUT_OF_MEMORY)
    result = on_its_clock(device).json(*Job(ggufkit, tmp_path, LONG).args, "--threads", 1)
    assert (result["device"], result["warnings"]) == ("CUDA1 (Fake B)", [])


def test_the_cpu_is_a_device_too(ggufkit, fake_cuda, job):
    assert ggufkit.json("quantize", *job.args, "--device", "cpu", env=fake_cuda.env)["backend"] == "cpu"
    assert "no effect" in ggufkit("quantize", *job.args, "--force", "--max-buffer", "1M", env=NO_GPU).stderr


def test_each_type_is_tried_on_each_device(ggufkit, fake_cuda, tmp_path):
    job = Job(ggufkit, tmp_path, types="Q6_K")
    device = fake_cuda.with_env(FAKE_CUDA_DEVICES=2, FAKE_CUDA_WRONG="gk_encode_q6_k")
    job.refuses(device, ["--device", "all"], "CUDA1 (Fake B) is refused", "Q6_K")
    job.run(device, "--device", "cuda0")


@pytest.mark.parametrize(
    ("devices", "used"), [("all", {0, 1, 2}), ("2", {2}), ("CUDA2, cuda0", {0, 2}), ("1,1", {1}), (None, {0})]
)
def test_work_is_shared_among_the_chosen_devices(ggufkit, fake_cuda, tmp_path, devices, used):
    job = Job(ggufkit, tmp_path, [(256, 64)] * 24)
    options = ["--device", devices] if devices else []
    result, report = job.run(fake_cuda.with_env(FAKE_CUDA_DEVICES=3), "--threads", 1, *options)
    assert {int(number) for number in re.findall(r"CUDA(\d)", result["device"])} == used
    n_trials = 3
    assert {number for number in range(3) if report[f"launches{number}"]} == used
    assert sum(report[f"launches{number}"] - n_trials for number in used) == 24
    assert sum(report[f"launches{number}"] > n_trials for number in used) >= min(2, len(used))


@pytest.mark.parametrize("devices", ["1", "CUDA7", "Vulkan0", "", "0,", "-1", "0x0", "9" * 30])
def test_an_unknown_device_is_refused(fake_cuda, job, devices):
    job.refuses(fake_cuda, [f"--device={devices}"], "there is no device", "the last is CUDA0")


def test_a_devices_name_picks_its_backend(ggufkit, lavapipe, job):
    assert ggufkit.json("quantize", *job.args, "--device", "vulkan0", env=lavapipe.env)["backend"] == "vulkan"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--backend", "cpu", "--device", "0"], "are for GPUs"),
        (["--backend", "cpu", "--max-buffer", "1M"], "are for GPUs"),
        (["--max-buffer", "1000"], "at least 1024"),
        (["--max-buffer", "0"], "at least 1024"),
    ],
)
def test_options_that_cannot_apply_are_refused(ggufkit, job, options, words):
    refuses(ggufkit, job.folder, [*job.args, *options], words)


def test_only_the_commands_that_encode_load_a_driver(ggufkit, fake_cuda, job):
    env = fake_cuda.with_env(FAKE_REPORT=job.report).env
    ggufkit("inspect", job.args[0], env=env)
    ggufkit("quantize", *job.args, "--backend", "cpu", env=env)
    assert not job.report.exists()
    needed = subprocess.run(["ldd", ggufkit.path], capture_output=True, text=True, check=True).stdout
    assert not re.search("libcuda|libvulkan", needed)


# ---- Buffers and transfers ----


def test_a_tensor_larger_than_the_device_streams_through(ggufkit, fake_cuda, tmp_path):
    job = Job(ggufkit, tmp_path, [(1024, 1201)], "Q8_0")
    memory = 1_000_000
    assert len(job.expected) > memory
    _, report = job.run(fake_cuda.with_env(FAKE_CUDA_MEMORY=memory), "--threads", 2)
    assert report["allocated"] <= memory / 2


def test_buffers_keep_to_their_limit(ggufkit, fake_cuda, tmp_path):
    job = Job(ggufkit, tmp_path, [(1024, 201)], "Q8_0")
    assert job.run(fake_cuda)[1]["largest"] > 1_000_000
    assert job.run(fake_cuda, "--max-buffer", "200K")[1]["largest"] <= 200_000


def test_weights_cross_once_and_in_sixteen_bits(fake_cuda, tmp_path):
    def uploaded(rows):
        model = Gguf(tensors=random_tensors([("t.weight", (256, rows))], "F16", seed=3)).write(tmp_path / "in.gguf")
        args = [model, tmp_path / "{type}.gguf", "Q4_0,Q8_0,BF16", "--pure", "--force", "--no-check"]
        fake_cuda.with_env(FAKE_REPORT=tmp_path / "report").quantize(*args)
        return int(read_report(tmp_path / "report")["uploaded"])

    assert uploaded(300) - uploaded(100) == 200 * 256 * 2


def test_several_streams_work_at_once(ggufkit, fake_cuda, tmp_path):
    _, report = Job(ggufkit, tmp_path, [(256, 256)] * 9).run(fake_cuda.with_env(FAKE_CUDA_DELAY=100_000))
    assert report["busy"] >= 3


# ---- Failures ----


def fail_each_call(job, device, codes, may_pass):
    """Fails every call of a run in turn. Yields the double's reports."""
    device = device.with_env(FAKE_REPORT=job.report)
    n_calls = job.run(device, "--threads", 1)[1]["calls"]
    for number in range(1, n_calls + 1):
        faulty = device.with_env(FAKE_FAIL_AT=number, FAKE_FAIL_WITH=codes[number % len(codes)])
        result = faulty.quantize(*job.args, "--threads", 1, status=None)
        report = read_report(job.report)
        assert "Validation" not in result.stdout
        if result.returncode == 0:
            assert report["failed"] in may_pass
            assert job.take() == job.expected
        else:
            assert result.returncode == 2, result.stderr
            assert re.fullmatch(r"ggufkit: error: .*cannot .*\((CUDA|Vulkan) error -?\d+\)\n", result.stderr)
        assert list(job.folder.iterdir()) == []
        yield report


def test_any_failure_of_cuda_leaves_no_output(fake_cuda, job):
    tidying = {"cuMemFree_v2", "cuMemFreeHost", "cuStreamDestroy_v2", "cuModuleUnload", "cuDevicePrimaryCtxRelease_v2"}
    tidying |= {"cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuEventRecord", "cuEventSynchronize", "cuEventDestroy_v2"}
    # Without its context nothing can be freed, so the double's own memory would count as a leak.
    device = fake_cuda.with_env(**LEAKS_ALLOWED)
    failed = set()
    for code in CUDA_OUT_OF_MEMORY, CUDA_LAUNCH_FAILED:
        for report in fail_each_call(job, device, [code], tidying):
            assert report["left"] == "0" or report["failed"] == "cuCtxPushCurrent_v2"
            failed.add(report["failed"])
    assert len(failed) == 28  # every call but cuGetErrorString


def loader_path():
    table = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True, check=True).stdout
    return Path(re.search(r"libvulkan\.so\.1 .*=> (.*)", table)[1])


@pytest.fixture
def faulty_vulkan(ggufkit, lavapipe):
    return lavapipe.with_env(LD_LIBRARY_PATH=double_folder(ggufkit, "vulkan"), FAKE_VULKAN_LOADER=loader_path())


@pytest.mark.full
def test_any_failure_of_vulkan_leaves_no_output(faulty_vulkan, job):
    reports = fail_each_call(job, faulty_vulkan, [VULKAN_OUT_OF_MEMORY, VULKAN_DEVICE_LOST], may_pass=set())
    assert len({report["failed"] for report in reports}) == 24


def test_a_lost_vulkan_device_leaves_no_output(faulty_vulkan, job):
    last = job.run(faulty_vulkan, "--threads", 1)[1]["calls"]
    lost = faulty_vulkan.with_env(FAKE_FAIL_AT=last, FAKE_FAIL_WITH=VULKAN_DEVICE_LOST)
    job.refuses(lost, ["--threads", 1], "t1.weight", "Vulkan0 (llvmpipe", "the device was lost")


# ---- Vulkan's extensions ----


def test_a_driver_that_is_layered_on_another_api_is_found(lavapipe, job, tmp_path):
    """The loader hides a driver whose manifest says so, as MoltenVK's does, unless it is asked for such drivers."""
    manifest = json.loads(Path(lavapipe.env["VK_DRIVER_FILES"]).read_text())
    manifest["file_format_version"], manifest["ICD"]["is_portability_driver"] = "1.0.1", True
    path = tmp_path / "layered.json"
    path.write_text(json.dumps(manifest))
    assert lavapipe.with_env(VK_DRIVER_FILES=path, VK_ICD_FILENAMES=path).json(*job.args)["backend"] == "vulkan"
    assert job.take() == job.expected


def test_a_device_with_a_subset_of_vulkan_is_opened_as_one(faulty_vulkan, job):
    job.run(faulty_vulkan.with_env(FAKE_VULKAN_SUBSET=1))


def test_a_busy_vulkan_device_is_asked_only_for_its_budget(faulty_vulkan, job):
    job.run(faulty_vulkan.with_env(FAKE_VULKAN_FREE=1_000_000), "--threads", 1)
    job.refuses(faulty_vulkan.with_env(FAKE_VULKAN_FREE=100_000), [], "100000 bytes of its memory are free")
    job.refuses(faulty_vulkan.with_env(FAKE_VULKAN_FREE=-5), [], " 0 bytes of its memory are free")


# ---- Resuming ----


def test_the_cpu_resumes_what_a_lost_gpu_began(ggufkit, fake_cuda, tmp_path):
    """Rows this long are cut into tiles, which the GPU takes several at a time."""
    job = Job(ggufkit, tmp_path, [(16640, 20), *[(256, 200)] * 12])
    options = ["--threads", 1, "--resume"]
    n_calls = job.run(fake_cuda, *options)[1]["calls"]
    lost = fake_cuda.with_env(FAKE_FAIL_AT=n_calls - 30, FAKE_FAIL_WITH=CUDA_LAUNCH_FAILED, FAKE_CUDA_DELAY=50_000)
    assert "--resume continues it" in lost.quantize(*job.args, *options, status=2).stderr
    assert not job.out.exists()
    os.utime(job.args[0])  # so that its tiles are hashed again
    assert ggufkit.json("quantize", *job.args, "--resume", "--backend", "cpu")["resumed"] > 0.3
    assert job.take() == job.expected


def test_vulkan_refuses_to_resume(lavapipe, tmp_path):
    model = make_model(Llama()).write(tmp_path / "in.gguf")
    args = [model, tmp_path / "out.gguf", "Q4_0", "--resume", "--backend", "vulkan"]
    refuses(lavapipe.ggufkit, tmp_path, args, "--resume", "vulkan does not promise", env=lavapipe.env)
