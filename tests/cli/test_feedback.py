"""Error feedback, from calibration files that NumPy wrote. The loss is that of the outputs, decoded by gguf-py."""

from dataclasses import replace

import numpy as np
import pytest

from support.calibration import make_calibration, make_covariance, make_covariances
from support.container import BF16, F16, Kind, Tensor
from support.models import Llama, make_imatrix, make_model
from support.outputs import bytes_in, refuses, types_in, weights_in

SMALL = Llama(layers=1, group=4)
DOWN, QUERY, VALUE = (f"blk.0.{role}.weight" for role in ("ffn_down", "attn_q", "attn_v"))
TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
TYPES += ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]


class Job:
    def __init__(self, ggufkit, folder, llama=SMALL):
        self.ggufkit, self.folder, self.model = ggufkit, folder, make_model(llama)
        self.covariances = make_covariances(self.model)
        self.source, self.file = folder / "model.gguf", folder / "calibration.gguf"
        self.fed, self.plain = folder / "fed.gguf", folder / "plain.gguf"
        self.save()

    def save(self, **how):
        self.model.write(self.source)
        make_calibration(self.covariances, **how).write(self.file)

    def run(self, *options, **how):
        args = ["quantize", self.source, self.fed, *options, "--calibration", self.file, "--force"]
        return self.ggufkit.json(*args, **how)

    def run_both(self, *options):
        """With feedback, and with the same file as a plain importance matrix."""
        self.ggufkit("quantize", self.source, self.plain, *options, "--imatrix", self.file, "--force")
        return self.run(*options)

    def refuses(self, *words, options=(), **how):
        args = [self.source, self.fed, "Q4_0", "--calibration", self.file, *options]
        refuses(self.ggufkit, self.folder, args, *words, **how)

    def losses(self, path, name):
        """For each expert."""
        errors = weights_in(path, name) - self.model.tensor(name).floats()
        errors = errors.reshape(-1, *errors.shape[-2:])
        return np.array([np.sum(e @ h * e) for e, h in zip(errors, self.covariances[name], strict=True)])

    def ratios(self, name):
        return self.losses(self.fed, name) / self.losses(self.plain, name)


@pytest.fixture
def job(ggufkit, tmp_path):
    return Job(ggufkit, tmp_path)


def only(kind, pattern="ffn_down|attn_v"):
    return ["F16", "--tensor-type", f"{pattern}={kind}"]


@pytest.mark.parametrize("kind", TYPES)
def test_it_lowers_the_error_of_a_matrixs_outputs(job, kind):
    report = job.run_both(*only(kind))
    assert report["warnings"] == []
    assert [tensor["name"] for tensor in report["tensors"] if tensor["feedback"]] == [VALUE, DOWN]
    assert types_in(job.fed) == types_in(job.plain)
    limit = 0.75 if kind.startswith("IQ1") else 0.5
    assert job.ratios(DOWN) < limit
    assert job.ratios(VALUE) < limit  # it has the query's covariance


def test_it_does_better_than_the_published_method(job):
    """GPTQ (arXiv 2210.17323) with the same damping, and each Q4_0 scale from the largest corrected weight."""
    original, covariance = job.model.tensor(DOWN).floats().astype(float), job.covariances[DOWN][0]
    damped = covariance + np.diag(0.3 * covariance.diagonal() + 0.2 * np.exp(np.log(covariance.diagonal()).mean()))
    upper, weights = np.linalg.cholesky(np.linalg.inv(damped)).T, original.copy()
    for column in range(weights.shape[1]):
        if column % 32 == 0:
            block = weights[:, column : column + 32]
            step = block[np.arange(len(block)), abs(block).argmax(axis=1)] / -8
        error = weights[:, column] - step * np.clip(np.rint(weights[:, column] / step), -8, 7)
        weights[:, column:] -= np.outer(error / upper[column, column], upper[column, column:])
    job.run(*only("Q4_0"))
    assert job.losses(job.fed, DOWN) < np.sum((weights - original) @ covariance * (weights - original))


@pytest.mark.parametrize("kind", ["Q4_0", "Q5_1", "Q4_K", "Q6_K"])
def test_weights_trained_on_a_grid_and_stored_as_bf16_stay_on_it(job, kind):
    shape = job.model.tensor(DOWN).floats().shape
    rng = np.random.default_rng(0)
    levels = np.clip(np.rint(rng.normal(0, 2.3, shape)), -7, 7)
    trained = (levels * rng.uniform(0.002, 0.01, (shape[0], 1)).astype(np.float16)).astype(np.float32)
    job.model.tensors[job.model.tensors.index(job.model.tensor(DOWN))] = Tensor.of(DOWN, trained, BF16)
    job.save()
    assert [tensor["name"] for tensor in job.run(*only(kind))["tensors"] if tensor["feedback"]] == [VALUE, DOWN]
    assert np.linalg.norm(weights_in(job.fed, DOWN) - trained) < 2**-8 * np.linalg.norm(trained)


def test_inputs_with_nothing_in_common_lose_nothing(job):
    job.covariances[DOWN][0] = np.diag(job.covariances[DOWN][0].diagonal())
    job.save()
    for kind in "Q4_K", "IQ4_XS", "IQ3_XXS":
        assert job.run_both(*only(kind))["warnings"] == []
        assert job.ratios(DOWN) < 1.03


@pytest.mark.parametrize("effort", ["fast", "best"])
def test_rows_that_fill_no_span_and_no_panel(ggufkit, tmp_path, effort):
    job = Job(ggufkit, tmp_path, Llama(width=160, ffn=352, layers=1, head_size=32))
    job.run_both("Q4_K_M", "--effort", effort)
    assert all(job.ratios(name) < 0.6 for name in job.covariances)


def test_each_expert_has_its_own_covariance_or_falls_back(ggufkit, peer, tmp_path):
    job, name = Job(ggufkit, tmp_path, replace(SMALL, ffn=256, experts=5)), "blk.0.ffn_down_exps.weight"
    experts = job.covariances[name]
    experts[1] = 0 * experts[1]
    experts[2] = make_covariance(256, 0, rank=2)
    experts[3] = 2 * np.diag(experts[3].diagonal()) - 9 * (experts[3] - np.diag(experts[3].diagonal()))  # no covariance
    job.save()
    *_, unreached, singular = job.run_both("Q4_K_S")["warnings"]
    assert f"never reached them: 1, starting with expert 1 of '{name}'" in unreached
    assert "singular" in singular
    assert f"2, starting with expert 2 of '{name}'" in singular
    fed, plain = weights_in(job.fed, name), weights_in(job.plain, name)
    assert np.array_equal(fed[1:4], plain[1:4])
    assert all(job.losses(job.fed, name)[[0, 4]] < 0.5 * job.losses(job.plain, name)[[0, 4]])
    assert peer.runs(job.fed)


def test_too_few_inputs_fall_back(job):
    job.save(inputs=100)
    report = job.run_both(*only("Q4_0"))
    assert f"quarter of their row's length: 1, starting with '{DOWN}'" in report["warnings"][0]
    assert [tensor["name"] for tensor in report["tensors"] if tensor["feedback"]] == [VALUE]
    assert bytes_in(job.fed)[DOWN] == bytes_in(job.plain)[DOWN]
    assert job.ratios(VALUE) < 0.9


def test_a_column_that_calibration_never_used_keeps_its_weights(job):
    covariance = job.covariances[DOWN][0]
    covariance[:40] = covariance[:, :40] = 0
    job.save()
    assert job.run(*only("Q5_K"))["warnings"] == []
    wanted = job.model.tensor(DOWN).floats()[:, :40]
    assert np.linalg.norm(weights_in(job.fed, DOWN)[:, :40] - wanted) < 0.15 * np.linalg.norm(wanted)


@pytest.mark.parametrize("kind", ["Q4_1", "Q8_0", "Q2_K", "Q6_K", "IQ4_XS", "IQ1_M", "IQ2_XXS"])
def test_extreme_weights_stay_finite_and_zeros_stay_zero(job, kind):
    weights = job.model.tensor(VALUE).floats().copy()
    weights[0], weights[1], weights[2, ::7] = 0, 6e-8, 65504
    weights[3] = 65504 * np.sign(weights[3])
    job.model.tensors[job.model.tensors.index(job.model.tensor(VALUE))] = Tensor.of(VALUE, weights, F16)
    job.save()
    job.run(*only(kind, "attn_v"))
    found = weights_in(job.fed, VALUE)
    assert np.isfinite(found).all()
    assert not found[0].any()


def test_a_weight_that_is_not_finite_is_named(job):
    job.model.tensor(DOWN).put((3, 7), np.nan)
    job.save()
    job.refuses(DOWN, "row 3, column 7")


def test_several_outputs_shards_and_the_scalar_build_give_the_same_bytes(job):
    mixes = ["Q3_K_M", "IQ3_XXS"]
    options = ["--calibration", job.file, "--threads", 1, "--include-weights", "attn_", "--split-max-tensors", 7]
    job.ggufkit(
        "quantize", job.source, job.folder / "{type}.gguf", ",".join(mixes), *options, env={"GGUFKIT_CPU": "scalar"}
    )
    for mix in mixes:
        job.run(mix, *options[2:6])
        shards = [bytes_in(path) for path in job.folder.glob(f"{mix}-*.gguf")]
        assert len(shards) == 2
        assert shards[0] | shards[1] == bytes_in(job.fed)


def test_what_gets_none(job):
    assert "no tensor of F16 gets error feedback" in job.run_both(*only("MXFP4"))["warnings"][0]
    assert bytes_in(job.fed) == bytes_in(job.plain)
    job.run_both(*only("Q4_0"), "--exclude-weights", "attn_v")
    assert bytes_in(job.fed)[VALUE] == bytes_in(job.plain)[VALUE]
    assert job.ratios(DOWN) < 0.5


def test_a_size_target_gives_fewer_bits_to_the_matrix_that_feedback_helps_more(ggufkit, tmp_path):
    job = Job(ggufkit, tmp_path, replace(SMALL, layers=4))
    helped, unhelped = "blk.1.ffn_down.weight", "blk.2.ffn_down.weight"  # the table favours the first
    job.covariances[unhelped] = [np.diag(job.covariances[helped][0].diagonal())]
    job.save()
    reports = [job.run("--target-bpw", bits, "--dry-run")["tensors"] for bits in (3, 3.5, 4, 4.5, 5)]
    sizes = [{tensor["name"]: tensor["bytes"] for tensor in report} for report in reports]
    ratios = [each[helped] / each[unhelped] for each in sizes]
    assert min(ratios) < 0.9
    assert max(ratios) <= 1


def test_files_that_cannot_serve_are_refused(job):
    def refused(file, *words):
        file.write(job.file)
        job.refuses(job.file, *words)

    def without(name):
        file = make_calibration(job.covariances)
        file.tensors.remove(file.tensor(name))
        return file

    refused(make_imatrix(job.model), "no covariances", "--imatrix")
    refused(job.model, "this is a model")
    refused(make_calibration(job.covariances).set("ggufkit.calibration.version", Kind.U32, 2), "version 2", "newer")
    refused(make_calibration(job.covariances | {DOWN: [np.eye(256)]}), DOWN, "another model")
    refused(without(f"{QUERY}.in_cov"), "incomplete")
    refused(without(f"{DOWN}.counts"), DOWN, "incomplete")
    job.covariances[DOWN][0][9, 2] = np.inf
    refused(make_calibration(job.covariances), DOWN, "not finite")


def test_requests_that_cannot_be_met_are_refused(job):
    job.refuses("OpenBLAS", env={"GGUFKIT_BLAS": str(job.folder / "none.so")})
    job.refuses("--part", options=["--part", "1/2"])
    refuses(job.ggufkit, job.folder, [job.source, job.file, "Q4_0", "--calibration", job.file, "--force"], "same file")
