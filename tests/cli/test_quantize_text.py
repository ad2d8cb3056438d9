"""quantize --calibration TEXT: what happens before the plan. The rounding itself has tests of its own."""

import gzip
import re
import signal
from types import SimpleNamespace

import gguf
import pytest

from support.measuring import random_text
from support.models import Llama, make_model
from support.outputs import bytes_in, contents, refuses

pytestmark = pytest.mark.usefixtures("peer")
SMALL = ["--context", 64, "--threads", 1]


@pytest.fixture
def job(tmp_path):
    model = make_model(Llama(ffn=256, layers=1)).write(tmp_path / "in.gguf")
    text, out = random_text(tmp_path / "text.txt", 400), tmp_path / "out.gguf"
    return SimpleNamespace(model=model, text=text, out=out, args=[model, out, "Q4_0", "--calibration", text])


def test_a_text_gives_what_its_calibration_file_gives(ggufkit, job, tmp_path):
    """IQ2_XXS needs importance, which the trial plan must not miss."""
    options = [*SMALL, "--chunks", 5, "--parse-special"]
    direct = ["quantize", job.model, job.out, "IQ2_XXS", "--calibration", job.text, *options, "--memory", "1M"]
    planned = ggufkit.json(*direct, "--dry-run")
    assert sorted(tmp_path.iterdir()) == [job.model, job.text]
    assert "passes over the text" in ggufkit(*direct).stderr
    assert sorted(tmp_path.iterdir()) == [job.model, job.out, job.text]
    assert planned["bytes"] == job.out.stat().st_size
    fields = gguf.GGUFReader(job.out).fields
    recorded = [fields[f"quantize.imatrix.{key}"].contents() for key in ("file", "dataset", "chunks_count")]
    assert recorded == ["text.txt", "text.txt", 5]

    saved, second = tmp_path / "saved.gguf", tmp_path / "second.gguf"
    ggufkit("calibrate", job.model, job.text, saved, "--covariance", *options)
    ggufkit("quantize", job.model, second, "IQ2_XXS", "--calibration", saved, "--threads", 1)
    assert bytes_in(second) == bytes_in(job.out)
    refuses(ggufkit, tmp_path, [job.model, second, "Q4_0", "--calibration", saved, "--chunks", 2], "--chunks", "text")


@pytest.mark.parametrize("tied", [False, True])
def test_the_smallest_size_that_the_trial_gives_can_be_met(ggufkit, job, tmp_path, tied):
    make_model(Llama(ffn=256, layers=1, tied=tied)).write(job.model)
    args = [job.model, job.out, "--calibration", job.text, *SMALL, "--target-size"]
    size = int(re.search(r"(\d+) bytes", refuses(ggufkit, tmp_path, [*args, 1], "cannot be met").stderr)[1])
    assert 0.99 * size <= ggufkit.json("quantize", *args, size, "--dry-run")["bytes"] <= size


def test_the_model_is_not_run_for_nothing(ggufkit, job, tmp_path):
    no_module = {"GGUFKIT_LLAMA_MODULE": str(tmp_path / "none.so")}
    assert "no effect" in ggufkit("quantize", job.model, job.out, "BF16", *job.args[3:], env=no_module).stderr
    assert job.out.is_file()


def test_a_saved_calibration_serves_another_precision_but_not_another_model(ggufkit, job, tmp_path):
    saved, coarse = tmp_path / "saved.gguf", tmp_path / "coarse.gguf"
    ggufkit("quantize", job.model, coarse, "Q2_K")
    ggufkit("calibrate", coarse, job.text, saved, "--covariance", *SMALL)
    args = [*job.args[:4], saved, "--dry-run"]
    assert ggufkit.json("quantize", *args)["warnings"] == []
    make_model(Llama(ffn=256, layers=1, seed=5)).write(job.model)
    for option in "--calibration", "--imatrix":
        args[3] = option
        refuses(ggufkit, tmp_path, args, saved, "another model", "--no-check")
        ggufkit("quantize", *args, "--no-check")


def test_a_bad_request_fails_before_the_model_is_run(ggufkit, job, tmp_path):
    def refused(args, *words, **more):
        refuses(ggufkit, tmp_path, args, *words, env={"GGUFKIT_LLAMA_MODULE": str(tmp_path / "none.so")}, **more)

    refused(job.args, "libllama module")  # so each of the rest came first
    refused([*job.args, "--tensor-type", "nothing=Q8_0"], "nothing")
    refused([*job.args, "--include-weights", "nothing"], "nothing")
    refused([*job.args, "--backend", "abacus"], "abacus")
    refused([*job.args, "--part", "1/2"], "--part")
    refused([*job.args, "--dry-run", "--save-recipe", job.text, "--force"], "same file")
    refused([job.model, job.text, *job.args[2:], "--force"], "same file")
    refused([job.model, tmp_path / "absent" / "out.gguf", *job.args[2:]], "absent", "cannot create")
    job.out.write_text("precious")
    refused(job.args, "--force")


def test_a_model_that_libllama_cannot_open_is_run_from_a_copy_of_each_layer(ggufkit, job, tmp_path):
    make_model(Llama(ffn=256, layers=3)).write(job.model)
    packed, second = tmp_path / "in.gguf.gz", tmp_path / "second.gguf"
    packed.write_bytes(gzip.compress(job.model.read_bytes(), 1))
    ggufkit("quantize", *job.args, *SMALL)
    ggufkit("quantize", packed, second, *job.args[2:], *SMALL)
    assert second.read_bytes() == job.out.read_bytes()


def test_a_list_of_types_gives_what_each_gives_alone(ggufkit, job, tmp_path):
    """MXFP4 takes importance but no feedback, so it too must wait for its layer."""
    options = ["--calibration", job.text, *SMALL, "--tensor-type", "attn_v=MXFP4"]
    saved = tmp_path / "saved.gguf"
    ggufkit("calibrate", job.model, job.text, saved, "--covariance", *SMALL)
    ggufkit("quantize", job.model, tmp_path / "{type}.gguf", "Q4_K_M,IQ3_XXS", *options)
    for mix in "Q4_K_M", "IQ3_XXS":
        ggufkit("quantize", job.model, job.out, mix, "--calibration", saved, *options[-4:], "--force")
        assert bytes_in(tmp_path / f"{mix}.gguf") == bytes_in(job.out)


def test_a_target_chooses_from_a_text_as_from_its_file(ggufkit, job, tmp_path):
    make_model(Llama(ffn=256, layers=2)).write(job.model)
    saved, second = tmp_path / "saved.gguf", tmp_path / "second.gguf"
    ggufkit("calibrate", job.model, job.text, saved, "--covariance", *SMALL)
    ggufkit("quantize", job.model, job.out, "--target-bpw", 4, "--calibration", job.text, *SMALL)
    ggufkit("quantize", job.model, second, "--target-bpw", 4, "--calibration", saved, "--threads", 1)
    assert bytes_in(second) == bytes_in(job.out)


@pytest.mark.parametrize("option", [["--chunks", 2], ["--context", 64], ["--parse-special"], ["--memory", "1G"]])
def test_a_texts_options_need_a_text(ggufkit, job, tmp_path, option):
    refuses(ggufkit, tmp_path, [*job.args[:3], *option], option[0], "--calibration")


def test_no_scratch_file_outlives_a_failure_or_a_signal(ggufkit, interrupter, job, tmp_path):
    refuses(ggufkit, tmp_path, job.args, "too short")
    before = contents(tmp_path)
    args = ["quantize", *job.args, *SMALL, "--imatrix", tmp_path / "imatrix.gguf"]
    ggufkit("calibrate", job.model, job.text, args[-1], *SMALL)  # with it, the first writes are the calibration's
    for action, number in ("kill", signal.SIGKILL), ("interrupt", signal.SIGTERM):
        assert interrupter.at(3, action, *args).returncode == -number
        assert contents(tmp_path).keys() == {*before, args[-1]}


def test_the_cpu_does_the_error_feedback_for_a_gpu(ggufkit, fake_cuda, job, tmp_path):
    saved = tmp_path / "saved.gguf"
    ggufkit("calibrate", job.model, job.text, saved, "--covariance", *SMALL)
    args = [*job.args[:4], saved, "--threads", 1, "--force"]
    ggufkit("quantize", *args, "--backend", "cpu")
    expected = job.out.read_bytes()
    for backend, used in ("cuda", "cuda"), ("auto", "cpu"):
        report = ggufkit.json("quantize", *args, "--backend", backend, env=fake_cuda.env)
        assert {tensor["feedback"] for tensor in report["tensors"] if tensor["type"] != "F32"} == {True, False}
        assert (report["backend"], job.out.read_bytes()) == (used, expected)
        assert any("runs on the CPU" in warning for warning in report["warnings"]) == (backend == "cuda")
