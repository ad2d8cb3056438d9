"""--target-size and --target-bpw. Sizes are those of the files, and types are read back through gguf-py."""

import argparse
import math
import re
import shutil
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest

from support.checkpoints import make_checkpoint
from support.container import F16, Kind, Tensor
from support.models import Llama, make_imatrix, make_model
from support.outputs import assert_close, bytes_in, refuses, types_in, weights_in
from support.trained import trained_model, trained_path

SMALL = Llama(ffn=256, group=4)
TIED = replace(SMALL, tied=True)
MODELS = {
    "dense": SMALL,
    "tied": TIED,
    "experts": replace(SMALL, experts=5, layers=1),
    "short-rows": replace(SMALL, width=96, ffn=160, head_size=32, group=1),
    "f32": replace(SMALL, dtype="F32", layers=1),
}
GUIDED = {"IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS"}
EMBEDDING = "token_embd.weight"


class Job:
    def __init__(self, ggufkit, folder, model, imatrix=True):
        self.ggufkit, self.folder, self.model = ggufkit, folder, model
        self.source, self.out = model.write(folder / "model.gguf"), folder / "out.gguf"
        self.options = ["--imatrix", make_imatrix(model).write(folder / "imatrix.gguf")] if imatrix else []
        self.n_weights = sum(math.prod(tensor.shape) for tensor in model.tensors)

    def run(self, *options, **how):
        return self.ggufkit.json("quantize", self.source, self.out, *self.options, "--force", *options, **how)

    def refuses(self, options, *words):
        return refuses(
            self.ggufkit, self.folder, [self.source, self.folder / "no.gguf", *self.options, *options], *words
        )

    def smallest(self, *options):
        message = self.refuses(["--target-size", "1K", *options], self.source, "cannot be met").stderr
        size, bits = re.search(r"(\d+) bytes, or ([\d.]+) bits", message).groups()
        return int(size), bits


@pytest.fixture
def job(ggufkit, tmp_path):
    return Job(ggufkit, tmp_path, make_model(SMALL))


@pytest.mark.parametrize(
    ("kind", "bits"),
    [("dense", 2.4), ("dense", 4.7), ("dense", 11), ("tied", 3.3), ("experts", 3), ("short-rows", 6.3), ("f32", 7)],
)
def test_the_file_is_within_1_percent_below_its_target_and_runs(ggufkit, peer, tmp_path, kind, bits):
    job = Job(ggufkit, tmp_path, make_model(MODELS[kind]))
    report = job.run("--target-bpw", bits)
    assert 0.99 * bits <= 8 * job.out.stat().st_size / job.n_weights <= bits
    assert (report["bytes"], report["fallbacks"], report["warnings"]) == (job.out.stat().st_size, 0, [])
    assert_close(job.out, job.model)
    assert peer.runs(job.out)


def test_shards_count_with_their_headers_and_padding(job):
    options = ["--split-max-size", "60K", "--override-kv", "general.alignment=int:1024"]
    sizes = [Path(path).stat().st_size for path in job.run("--target-size", "600K", *options)["files"]]
    assert len(sizes) > 8
    assert 594_000 <= sum(sizes) <= 600_000


@pytest.mark.parametrize("options", [[], ["--split-max-tensors", 3], ["--tensor-type", "ffn_up=f16"]])
def test_the_smallest_size_that_a_refusal_gives_is_exact(job, options):
    size, bits = job.smallest(*options)
    job.refuses(["--target-size", size - 1, *options], size)
    assert sum(Path(path).stat().st_size for path in job.run("--target-size", size, *options)["files"]) == size
    assert job.run("--target-bpw", bits, "--dry-run", *options)["bytes"] >= size


def test_a_target_above_the_models_size_keeps_its_weights(job):
    assert "meets the target as it is" in job.run("--target-size", "1T")["warnings"][0]
    assert bytes_in(job.out) == bytes_in(job.source)
    assert gguf.GGUFReader(job.out).fields["general.file_type"].contents() == gguf.LlamaFileType.MOSTLY_F16


def test_a_target_that_the_types_cannot_come_near_is_reported(job):
    report = job.run("--target-size", job.source.stat().st_size - 1000, "--tensor-type", "blk=f16", "--dry-run")
    assert "under its target" in report["warnings"][0]


def test_the_file_type_names_the_commonest_type(job):
    report = job.run("--target-bpw", 5, "--tensor-type", "ffn=q5_k")
    assert report["type"] == "Q5_K_M"
    assert gguf.GGUFReader(job.out).fields["general.file_type"].contents() == gguf.LlamaFileType.MOSTLY_Q5_K_M


def test_a_dense_model_is_not_named_for_the_mix_of_experts(job):
    assert job.run("--target-bpw", 5, "--tensor-type", "blk=mxfp4", "--dry-run")["type"] == "IQ4_NL"


def test_a_type_is_not_taken_for_the_output(job):
    refuses(job.ggufkit, job.folder, [job.source, "Q4_K_M", "--target-bpw", 4], "OUT must come before it")


def test_pins_hold(job):
    recipe = job.folder / "recipe.txt"
    recipe.write_text("blk.1.ffn_up=q4_1\n")
    pins = ["--tensor-type", "0.attn_q=q8_0", "--recipe", recipe, "--token-embedding-type", "q5_0"]
    wanted = {"blk.0.attn_q.weight": "Q8_0", "blk.1.ffn_up.weight": "Q4_1", EMBEDDING: "Q5_0"}
    for option, kind in (["--leave-output-tensor"], "F16"), (["--output-tensor-type", "q2_k"], "Q2_K"):
        job.run("--target-size", "600K", *pins, *option)
        assert types_in(job.out).items() >= (wanted | {"output.weight": kind}).items()
        assert 594_000 <= job.out.stat().st_size <= 600_000


def test_types_that_need_importance_go_only_where_there_is_some(job):
    job.run("--target-size", job.smallest("--exclude-weights", "ffn_up")[0], "--exclude-weights", "ffn_up")
    for name, kind in types_in(job.out).items():
        assert (kind in GUIDED) == (name != EMBEDDING and not re.search("ffn_up|norm", name)), name

    job.options = []
    job.refuses(["--target-bpw", 2], "--imatrix")
    job.run("--target-bpw", 3)
    assert not GUIDED & set(types_in(job.out).values())
    assert 2.97 <= 8 * job.out.stat().st_size / job.n_weights <= 3


def test_a_quantized_model_changes_only_if_that_is_allowed(job):
    job.run("Q8_0")
    job.source = job.out.rename(job.folder / "q8.gguf")
    job.refuses(["--target-bpw", 5], "cannot be met", "--allow-requantize")
    assert 4.95 <= 8 * job.run("--target-bpw", 5, "--allow-requantize")["bytes"] / job.n_weights <= 5


def test_bits_go_where_they_do_good(ggufkit, tmp_path):
    """The two gates are alike, but for one holding only values that the smallest types can store exactly."""
    model = make_model(replace(SMALL, layers=4))
    easy, hard = model.tensor("blk.1.ffn_gate.weight"), model.tensor("blk.2.ffn_gate.weight")
    model.tensors[model.tensors.index(easy)] = Tensor.of(easy.name, np.sign(easy.floats()) / 64, F16)
    report = Job(ggufkit, tmp_path, model).run("--target-bpw", 5, "--dry-run")
    sizes = {tensor["name"]: tensor["bytes"] for tensor in report["tensors"]}
    assert sizes[easy.name] < 0.7 * sizes[hard.name]
    assert sizes["blk.1.attn_v.weight"] > sizes["blk.1.attn_k.weight"]


@pytest.mark.parametrize("clue", ["output_norm.weight", "blk.1.ffn_up.weight.in_sum2"])
def test_the_large_inputs_of_a_tied_output_are_foreseen(ggufkit, tmp_path, clue):
    """They show in the last norm's weight, or in the last layer's importance."""
    model, columns = make_model(TIED), slice(5, None, 64)
    imatrix = make_imatrix(model)
    holder = model if clue in [tensor.name for tensor in model.tensors] else imatrix
    values = holder.tensor(clue).floats().copy()
    values[..., columns] = 30 if holder is model else 1000 * values.mean()
    holder.tensors[holder.tensors.index(holder.tensor(clue))] = Tensor.of(clue, values)
    job = Job(ggufkit, tmp_path, model)
    imatrix.write(job.options[1])

    errors = []
    for request in ["Q4_K_M"], ["--target-bpw", 5]:
        job.run(*request, "--token-embedding-type", "q4_0")
        errors.append(np.mean((weights_in(job.out, EMBEDDING) - model.tensor(EMBEDDING).floats())[:, columns] ** 2))
    assert errors[1] < 0.3 * errors[0]


def test_a_saved_recipe_and_the_model_itself_give_the_same_file_again(ggufkit, tmp_path):
    job, recipe = Job(ggufkit, tmp_path, make_model(TIED)), tmp_path / "recipe.txt"
    mix = job.run("--target-bpw", 3.5, "--dry-run", "--save-recipe", recipe)["type"]
    job.run("--target-bpw", 3.5)
    first = job.out.rename(tmp_path / "first.gguf")
    for source in recipe, first:
        job.run(mix, "--recipe", source)
        assert job.out.read_bytes() == first.read_bytes()


def test_the_choice_is_the_same_for_any_threads_and_instruction_set(ggufkit, tmp_path):
    job = Job(ggufkit, tmp_path, make_model(replace(TIED, layers=1)))
    runs = [(1, {}), (5, {}), (2, {"GGUFKIT_CPU": "scalar"})]
    plans = [job.run("--target-bpw", 3.7, "--dry-run", "--threads", n, env=env)["tensors"] for n, env in runs]
    assert plans[0] == plans[1] == plans[2]


def test_a_target_replaces_a_type(job):
    report = job.run("Q8_0", "--target-size", "500K", "--dry-run")
    assert report["bytes"] <= 500_000
    assert "'Q8_0' has no effect" in report["warnings"][0]


def test_convert_takes_a_target(ggufkit, tmp_path):
    folder = make_checkpoint(hidden_size=256, intermediate_size=256).write(tmp_path / "checkpoint")
    report = ggufkit.json("convert", folder, tmp_path / "out.gguf", "--target-size", "600K")
    assert 594_000 <= (tmp_path / "out.gguf").stat().st_size <= 600_000
    assert report["warnings"] == []


def test_odd_weights_and_keys(ggufkit, tmp_path):
    model = make_model(SMALL).set("llama.logit_scale", Kind.F32, math.nan)
    zeros = model.tensor("blk.0.attn_k.weight")
    model.tensors[model.tensors.index(zeros)] = Tensor.of(zeros.name, 0 * zeros.floats(), F16)
    job = Job(ggufkit, tmp_path, model)
    assert 495_000 <= job.run("--target-size", "500K")["bytes"] <= 500_000

    model.tensor("blk.1.attn_k.weight").put((3, 7), math.inf)
    model.write(job.source)
    job.refuses(["--target-size", "500K"], "blk.1.attn_k.weight", "row 3, column 7", "not finite")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "TYPE or a target"),
        *((["--target-bpw", text], "above 0") for text in ("0", "-4", "nan", "inf", "4,5", "4.5.", "")),
        (["--target-size", "big"], "4.5GB"),
        (["--target-size", "0"], "smallest size"),
        (["--target-size", "1M", "--target-bpw", "4"], "not both"),
        (["--target-size", "1M", "--pure"], "--pure"),
        (["--target-size", "1M", "Q4_KM"], "not a type"),
    ],
)
def test_bad_requests(job, options, words):
    job.refuses(options, words)


@pytest.mark.full
@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_a_trained_model_diverges_less_than_llama_quantizes_of_the_same_size(ggufkit, peer, tmp_path, name):
    source = trained_model(name) or pytest.skip(f"needs {name} converted to F16, at {trained_path(name)}")
    imatrix, logits, theirs, ours = (tmp_path / file for file in ("imatrix.gguf", "logits", "theirs.gguf", "ours.gguf"))
    sizes = ["-c", 512, "-b", 512, "--chunks", 2, "-ngl", 0]
    peer("llama-imatrix", "-m", source, "-f", argparse.__file__, "-o", imatrix, *sizes)
    peer("llama-perplexity", "-m", source, "-f", shutil.__file__, "--kl-divergence-base", logits, *sizes)
    peer("llama-quantize", "--imatrix", imatrix, source, theirs, "Q4_K_M")
    ggufkit("quantize", source, ours, "--imatrix", imatrix, "--target-size", theirs.stat().st_size)

    def divergence(model):
        text = peer.comparison(model, "--kl-divergence-base", logits, *sizes)
        return float(re.search(r"Mean    KLD: +([\d.]+)", text)[1])

    assert ours.stat().st_size <= theirs.stat().st_size
    assert divergence(ours) < 0.7 * divergence(theirs)
