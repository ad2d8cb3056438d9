"""calibrate --sensitivity, against the divergence that llama-perplexity finds after a matrix is disturbed."""

import gzip
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from support.container import F16, F32, Tensor
from support.measuring import random_text, tensors_in
from support.models import Llama, make_imatrix, make_model
from support.outputs import bytes_in, refuses

pytestmark = pytest.mark.usefixtures("peer")
SHAPE = Llama(width=128, ffn=256, layers=3)
RUN = ["--context", 64, "--threads", 1]
QUIET, LOUD = "blk.1.ffn_up.weight", "blk.0.ffn_up.weight"


def scale(model, name, factor):
    tensor = model.tensor(name)
    model.tensors[model.tensors.index(tensor)] = Tensor.of(name, tensor.floats() * factor, F16)


def sensitivities(path):
    found = {name: values for name, values in tensors_in(path).items() if name.endswith(".sensitivity")}
    return {name.removesuffix(".sensitivity"): total / count for name, (total, count) in found.items() if count}


@pytest.fixture
def job(ggufkit, tmp_path):
    """A model whose second layer adds next to nothing through its FFN, although its matrices look like the others."""
    model = make_model(SHAPE)
    scale(model, "blk.1.ffn_down.weight", 0.05)
    for layer in range(SHAPE.layers):  # so that a token's position hardly matters
        scale(model, f"blk.{layer}.attn_output.weight", 0.05)
    scale(model, "output.weight", 8)
    path, text = model.write(tmp_path / "in.gguf"), random_text(tmp_path / "text.txt", 340)

    def calibrate(name, *options):
        ggufkit("calibrate", path, text, tmp_path / name, *RUN, *options)
        return tmp_path / name

    return SimpleNamespace(model=model, path=path, text=text, calibrate=calibrate)


def test_it_predicts_the_divergence_that_an_error_causes(peer, job, tmp_path):
    measured = sensitivities(job.calibrate("imatrix.gguf", "--sensitivity"))
    assert len(measured) == 7 * SHAPE.layers
    assert measured[QUIET] < 0.02 * measured[LOUD]

    options = ["-c", 64, "-t", 1, "-ngl", 0, "--kl-divergence-base", tmp_path / "base.kld"]
    peer("llama-perplexity", "-m", job.path, "-f", job.text, *options)
    for name in LOUD, "blk.2.ffn_down.weight":
        tensor, share = job.model.tensor(name), 0.04
        weights = tensor.floats()
        noise = np.random.default_rng(0).normal(0, np.sqrt(share) * weights.std(), weights.shape)
        tensors = [Tensor.of(name, weights + noise, F16) if each is tensor else each for each in job.model.tensors]
        noisy = replace(job.model, tensors=tensors).write(tmp_path / "noisy.gguf")
        report = peer.comparison(noisy, *options)
        assert float(re.search(r"Mean    KLD:\s+(\S+)", report)[1]) == pytest.approx(share * measured[name], rel=0.2)


def test_an_experts_small_error_does_not_count_the_tokens_that_it_reroutes(ggufkit, tmp_path):
    """Halving an error quarters the divergence, unless tokens change their experts."""
    text, found = random_text(tmp_path / "text.txt", 140), []
    for factor in 0.1, 0.05:
        model = make_model(replace(SHAPE, experts=8))
        scale(model, "blk.0.ffn_down_exps.weight", factor)
        scale(model, "output.weight", 8)
        out = tmp_path / f"{factor}.gguf"
        ggufkit("calibrate", model.write(tmp_path / "in.gguf"), text, out, "--sensitivity", *RUN)
        found.append(sensitivities(out)["blk.0.ffn_up_exps.weight"])
    assert found[0] / found[1] == pytest.approx(4, rel=0.2)


def test_it_changes_no_sum_and_llama_quantize_reads_the_file(peer, job, tmp_path):
    plain, measured = job.calibrate("plain.gguf"), job.calibrate("measured.gguf", "--sensitivity")
    sums = tensors_in(measured)
    assert all(np.array_equal(values, sums[name]) for name, values in tensors_in(plain).items())
    peer("llama-quantize", "--imatrix", measured, job.path, tmp_path / "out.gguf", "Q4_0", 1)


@pytest.mark.parametrize("source", ["imatrix", "calibration", "text"])
def test_a_target_takes_bits_from_the_matrix_that_matters_little(ggufkit, job, tmp_path, source):
    def sizes(*options):
        report = ggufkit.json("quantize", job.path, tmp_path / "out.gguf", "--target-bpw", 6.5, "--dry-run", *options)
        return {tensor["name"]: tensor["bytes"] for tensor in report["tensors"]}

    if source == "text":
        unmeasured = ["--calibration", job.text, *RUN]
        measured = [*unmeasured, "--effort", "best"]
    else:
        unmeasured = [f"--{source}", job.calibrate("plain.gguf", "--covariance")]
        measured = [f"--{source}", job.calibrate("measured.gguf", "--covariance", "--sensitivity")]
    before, after = sizes(*unmeasured), sizes(*measured)
    assert after[QUIET] < min(before[QUIET], after[LOUD])


def test_a_model_that_is_run_from_a_copy_gets_the_same_bytes(ggufkit, job, tmp_path):
    """A compressed model is run from a copy, as a checkpoint is."""
    packed = tmp_path / "in.gguf.gz"
    packed.write_bytes(gzip.compress(job.path.read_bytes(), 1))
    options = ["--target-bpw", 6.5, "--calibration", job.text, "--effort", "best", *RUN]
    ggufkit("quantize", job.path, tmp_path / "a.gguf", *options)
    ggufkit("quantize", packed, tmp_path / "b.gguf", *options)
    assert bytes_in(tmp_path / "a.gguf") == bytes_in(tmp_path / "b.gguf")


def test_merging_averages_the_files_that_have_one(ggufkit, job, tmp_path):
    first = job.calibrate("first.gguf", "--sensitivity")
    second = job.calibrate("second.gguf", "--sensitivity", "--chunks", 2)
    ggufkit("calibrate", "--merge", tmp_path / "all.gguf", job.calibrate("plain.gguf", "--chunks", 3), first, second)
    mean = (sensitivities(first)[LOUD] + sensitivities(second)[LOUD]) / 2
    assert sensitivities(tmp_path / "all.gguf")[LOUD] == pytest.approx(mean)


def test_another_models_file_is_refused(ggufkit, job, tmp_path):
    ours, theirs, merged = job.calibrate("ours.gguf", "--sensitivity"), tmp_path / "theirs.gguf", tmp_path / "all.gguf"
    other = make_model(replace(SHAPE, seed=5)).write(tmp_path / "other.gguf")
    ggufkit("calibrate", other, job.text, theirs, "--sensitivity", *RUN)
    assert "other weights" in ggufkit("calibrate", "--merge", merged, ours, theirs, status=2).stderr
    ggufkit("calibrate", "--merge", merged, job.calibrate("plain.gguf", "--chunks", 3), ours)
    for path in ours, merged:
        args = [other, tmp_path / "out.gguf", "Q4_0", "--imatrix", path]
        refuses(ggufkit, tmp_path, args, path, "for another model")
        ggufkit("quantize", *args, "--no-check", "--dry-run")


def test_the_best_effort_says_when_a_file_has_none(ggufkit, job, tmp_path):
    args = ["quantize", job.path, tmp_path / "out.gguf", "--target-bpw", 6.5, "--effort", "best", "--dry-run"]
    for options, warns in ([], True), (["--sensitivity"], False):
        saved = job.calibrate(f"{warns}.gguf", "--covariance", *options)
        assert ("no measured sensitivities" in ggufkit(*args, "--calibration", saved).stderr) == warns


def test_a_tensor_that_is_left_out_loses_its_sensitivity_too(ggufkit, job, tmp_path):
    args = [job.path, tmp_path / "out.gguf", "--target-bpw", 6.5, "--dry-run", "--exclude-weights", "blk."]
    files = job.calibrate("plain.gguf", "--covariance"), job.calibrate("measured.gguf", "--covariance", "--sensitivity")
    plain, measured = (ggufkit.json("quantize", *args, "--calibration", file)["tensors"] for file in files)
    assert plain == measured


@pytest.mark.parametrize("values", [[-1, 1], [np.nan, 1], [1, 1, 1]])
def test_a_damaged_one_is_refused(ggufkit, job, tmp_path, values):
    imatrix = make_imatrix(job.model)
    imatrix.tensors.append(Tensor.of(f"{LOUD}.sensitivity", np.array(values, np.float32), F32))
    path = imatrix.write(tmp_path / "imatrix.gguf")
    refuses(ggufkit, tmp_path, [job.path, tmp_path / "out.gguf", "Q4_0", "--imatrix", path], path, LOUD, "sensitivity")
