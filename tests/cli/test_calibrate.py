"""ggufkit calibrate, against llama-imatrix and NumPy. A build with llama.cpp at hand must have the module."""

import gzip
import math
import os
import re
import signal
import subprocess
from types import SimpleNamespace

import gguf
import numpy as np
import pytest

from support.checkpoints import make_checkpoint
from support.container import Array, Gguf, Kind, Tensor, write_shards
from support.families import VARIANTS, make_family
from support.measuring import random_text, tensors_in, tokens_of
from support.models import Llama, make_model
from support.outputs import bytes_in, contents, refuses
from support.trained import trained_model

pytestmark = pytest.mark.usefixtures("peer")
CONTEXT = 64
SMALL = ["--context", CONTEXT, "--threads", 1]
TINY = Llama(width=64, ffn=96)
SAME_INPUT = "ggufkit.calibration.same_input."


@pytest.fixture
def job(ggufkit, tmp_path):
    """A model, a text of five chunks and a part, and ways to run on them."""
    model, text, out = tmp_path / "in.gguf", random_text(tmp_path / "text.txt", 340), tmp_path / "out.gguf"
    make_model(TINY).write(model)

    def run(*options, **more):
        return ggufkit.json("calibrate", model, text, out, "--force", *options, **more)

    def refused(options, *words, **more):
        return refuses(ggufkit, tmp_path, [model, text, out, *options], *words, command="calibrate", **more)

    return SimpleNamespace(model=model, text=text, out=out, run=run, refused=refused)


def assert_agrees_with_peer(peer, model, text, ours, *options):
    """Every mean square within 1%. Returns the entries that only ours has."""
    theirs = ours.with_name("theirs.gguf")
    peer("llama-imatrix", "-m", model, "-f", text, "-o", theirs, "-t", 1, "-ngl", 0, "--no-ppl", *options)
    # Current llama-imatrix also stores statistics, which it works out again when it shows them.
    wanted = {name: values for name, values in tensors_in(theirs).items() if not name.endswith(".stats")}
    found = tensors_in(ours)
    assert len(wanted) > 8
    for name, values in wanted.items():
        if name.endswith(".counts"):  # llama-imatrix has one count for all the heads of a latent attention's weight
            assert np.all(found[name].ravel() == values.ravel()), name
        else:
            slack = 0.01 * abs(values).mean() if name.endswith(".in_sum") else 0  # such a sum may be near zero
            np.testing.assert_allclose(found[name].ravel(), values.ravel(), rtol=0.01, atol=slack, err_msg=name)
    return {name.removesuffix(".counts") for name in found.keys() - wanted.keys() if name.endswith(".counts")}


def square(triangle):
    length = math.isqrt(2 * len(triangle))
    matrix = np.zeros((length, length))
    matrix[np.tril_indices(length)] = triangle
    return matrix + np.tril(matrix, -1).T


def shared_inputs(path):
    fields = gguf.GGUFReader(path).fields
    return {key.removeprefix(SAME_INPUT): fields[key].contents() for key in fields if key.startswith(SAME_INPUT)}


# ---- The importance matrix ----

COMMON = ["llama", "llama-experts", "gpt2-tied", "deepseek2"]
RARE = [name for name, family in VARIANTS.items() if name not in COMMON and not family.embeds]


@pytest.mark.parametrize("variant", COMMON + [pytest.param(name, marks=pytest.mark.full) for name in RARE])
def test_it_agrees_with_llama_imatrix_and_adds_the_output(peer, job, variant):
    model = make_family(VARIANTS[variant])
    model.write(job.model)
    result = job.run(*SMALL, "--chunks", 3)
    assert (result["chunks"], result["context"], result["bytes"]) == (3, CONTEXT, job.out.stat().st_size)
    extra = assert_agrees_with_peer(peer, job.model, job.text, job.out, "-c", CONTEXT, "-b", CONTEXT, "--chunks", 3)
    is_tied = all(tensor.name != "output.weight" for tensor in model.tensors)
    assert extra == {"token_embd.weight" if is_tied else "output.weight"}


def test_the_outputs_input_and_special_tokens_agree_too(peer, job):
    job.text.write_text(job.text.read_text()[:50] + "</s>" * 20 + job.text.read_text() + "\n")
    plain, special = job.run(*SMALL), job.run(*SMALL, "--parse-special")
    assert (plain["chunks"], special["chunks"]) == (7, 6)
    options = ["-c", CONTEXT, "-b", CONTEXT, "--process-output", "--parse-special"]
    assert assert_agrees_with_peer(peer, job.model, job.text, job.out, *options) == set()


def test_a_chunk_longer_than_a_batch_keeps_its_context(peer, job):
    make_model(Llama(width=64, ffn=32)).set("llama.context_length", Kind.U32, 4096).write(job.model)
    random_text(job.text, 4400)
    job.run("--context", 2100, "--chunks", 1, "--threads", 1, "--covariance", "--memory", "200K")
    options = ["-c", 2100, "-b", 2100, "--chunks", 1, "--process-output"]
    assert assert_agrees_with_peer(peer, job.model, job.text, job.out, *options) == set()


@pytest.mark.full
def test_it_agrees_on_a_trained_model(ggufkit, peer, tmp_path):
    model = trained_model("smollm2") or pytest.skip("the trained model cannot be had")
    text = tmp_path / "text.txt"
    text.write_text(gguf.gguf_reader.__loader__.get_source("gguf.gguf_reader"))
    ggufkit("calibrate", model, text, tmp_path / "ours.gguf", "--chunks", 2, "--threads", 1)
    extra = assert_agrees_with_peer(peer, model, text, tmp_path / "ours.gguf", "-c", 512, "-b", 512, "--chunks", 2)
    assert extra == {"token_embd.weight"}


def test_llama_quantize_reads_it_and_weights_a_tied_embedding(peer, job, tmp_path):
    make_model(Llama(tied=True, layers=1, ffn=256)).write(job.model)
    job.run(*SMALL, "--covariance")
    results = []
    for options in [], ["--exclude-weights", "token_embd"]:
        peer("llama-quantize", "--imatrix", job.out, *options, job.model, tmp_path / "q.gguf", "Q4_K_M", 1)
        results.append(bytes_in(tmp_path / "q.gguf"))
    assert [name for name in results[0] if results[0][name] != results[1][name]] == ["token_embd.weight"]


def test_unreached_experts_are_reported(ggufkit, job):
    """Experts 0 to 2 tie in the router, and one of 3 and 4 always beats them, so some of the three are never used."""
    model = make_model(Llama(width=64, ffn=32, layers=1, experts=5))
    router = model.tensor("blk.0.ffn_gate_inp.weight")
    row = router.floats()[0]
    model.tensors[model.tensors.index(router)] = Tensor.of(router.name, np.outer([0, 0, 0, 1, -1], row))
    model.write(job.model)
    reported = job.run(*SMALL, "--covariance")["unreached"]

    found = tensors_in(job.out)
    names = [f"blk.0.ffn_{name}_exps.weight" for name in ("down", "gate", "up")]
    idle = np.flatnonzero(found[f"{names[0]}.counts"] == 0).tolist()
    assert idle
    assert set(idle) < {0, 1, 2}
    assert {entry["tensor"]: entry["experts"] for entry in reported} == dict.fromkeys(names, idle)
    assert not found[f"{names[0]}.in_cov"][idle].any()
    warnings = ggufkit("calibrate", job.model, job.text, job.out, "--force", *SMALL).stderr
    assert f"'{names[0]}': the text never reached {len(idle)} of 5 experts: {', '.join(map(str, idle))}\n" in warnings


# ---- Covariances ----


def normalized(rows, weights):
    return rows / np.sqrt(np.mean(rows**2, axis=1, keepdims=True) + 1e-5) * weights


def test_covariances_are_numpys(job):
    """With attention silenced, the experts' inputs can be worked out too. Rows of 576 span three bands."""
    model = make_model(Llama(width=576, ffn=32, layers=1, experts=3, dtype="F32"))
    model.tensor("blk.0.attn_output.weight").put(..., 0)
    model.write(job.model)
    random_text(job.text, 600)
    job.run(*SMALL, "--covariance")
    found, same = tensors_in(job.out), shared_inputs(job.out)

    def weights(name):
        return model.tensor(f"{name}.weight").floats().astype(np.float64)

    def check(name, expert, rows, emphasis):
        name = f"blk.0.{name}.weight"
        wanted = rows.T * emphasis @ rows
        assert found[f"{name}.counts"][expert] == len(rows) > 256
        covariance = square(found[f"{same.get(name, name)}.in_cov"][expert])
        np.testing.assert_allclose(covariance, wanted, atol=1e-4 * wanted.max(), err_msg=name)
        np.testing.assert_allclose(found[f"{name}.in_sum2"][expert], np.sum(rows**2, axis=0), rtol=1e-4, err_msg=name)

    embedded = weights("token_embd")[tokens_of(job.text, CONTEXT).ravel()]
    emphasis = np.where(np.arange(len(embedded)) % CONTEXT, 1, 1 + CONTEXT // 8)  # on each chunk's first token
    for name in "attn_q", "attn_k", "attn_v":
        check(name, 0, normalized(embedded, weights("blk.0.attn_norm")), emphasis)
    inputs = normalized(embedded, weights("blk.0.ffn_norm"))
    passed_over = np.argmin(inputs @ weights("blk.0.ffn_gate_inp").T, axis=1)
    for expert in range(3):
        rows, theirs = inputs[passed_over != expert], emphasis[passed_over != expert]
        gate, up = (rows @ weights(f"blk.0.ffn_{name}_exps")[expert].T for name in ("gate", "up"))
        check("ffn_gate_exps", expert, rows, theirs)
        check("ffn_up_exps", expert, rows, theirs)
        check("ffn_down_exps", expert, gate / (1 + np.exp(-gate)) * up, theirs)
    assert len(same) == 3  # two of Q, K and V, and one of gate and up
    assert not any(f"{name}.in_cov" in found for name in same)
    assert gguf.GGUFReader(job.out).fields["ggufkit.calibration.version"].contents() == 1


@pytest.mark.parametrize("experts", [0, 3])
def test_groups_and_threads_change_no_byte(job, experts):
    make_model(Llama(width=64, ffn=288, experts=experts, tied=True)).write(job.model)
    options = ["--context", 32, "--chunks", 2, "--covariance"]
    error = job.refused([*options, "--memory", "1K"], "ffn_down").stderr
    least = int(re.search(r"--memory (\d+) or more", error)[1])
    job.refused([*options, "--memory", least - 1], least)

    assert job.run(*options, "--threads", 1)["groups"] == 1
    whole = job.out.read_bytes()
    counts = []
    for memory, threads in (least, 1), (least + 100_000, 2):
        counts.append(job.run(*options, "--memory", memory, "--threads", threads)["groups"])
        assert job.out.read_bytes() == whole
    assert counts[0] >= counts[1] > 1


# ---- Merging ----


def test_merging_two_halves_gives_the_whole(ggufkit, job, tmp_path):
    whole, halves = job.text.read_text(), [tmp_path / "first.gguf", tmp_path / "second.gguf"]
    make_model(Llama(width=64, ffn=96, experts=3)).write(job.model)
    options = [*SMALL, "--covariance"]
    job.run(*options, "--chunks", 2)
    first = tensors_in(job.out)
    job.out.rename(halves[0])
    job.text.write_text(whole[::-1])
    job.run(*options, "--chunks", 3)
    second = tensors_in(job.out)
    job.out.rename(halves[1])
    report = ggufkit.json("calibrate", "--merge", job.out, *halves)
    assert (report["chunks"], report["covariance"]) == (5, True)
    merged = tensors_in(job.out)
    assert merged.keys() == first.keys()
    assert all(np.array_equal(merged[name], first[name] + second[name]) for name in first)
    ggufkit("quantize", job.model, tmp_path / "q.gguf", "Q4_0", "--calibration", job.out)


def test_merging_agrees_with_llama_imatrix_and_takes_its_older_form(ggufkit, peer, job, tmp_path):
    flags = ["-m", job.model, "-t", 1, "-ngl", 0, "--no-ppl", "-c", CONTEXT]
    ours, old, theirs = (tmp_path / name for name in ("ours.gguf", "old.dat", "theirs.gguf"))
    job.run(*SMALL, "--chunks", 2, "--covariance")
    peer("llama-imatrix", *flags, "-f", job.text, "-o", theirs)
    assert not ggufkit.json("calibrate", "--merge", ours, job.out, theirs)["covariance"]
    peer("llama-imatrix", *flags, "--in-file", theirs, "-o", old, "--output-format", "dat")
    name = "blk.0.ffn_down.weight.in_sum2"
    assert np.array_equal(tensors_in(ours)[name], tensors_in(job.out)[name] + tensors_in(theirs)[name])

    def mean(path):
        return (tensors_in(path)[name] / tensors_in(path)[name.replace("in_sum2", "counts")]).ravel()

    ggufkit("calibrate", "--merge", ours, theirs, old, "--force")
    np.testing.assert_allclose(mean(ours), mean(theirs), rtol=1e-5)
    ggufkit("quantize", job.model, tmp_path / "q.gguf", "Q4_0", "--imatrix", ours)


def test_what_cannot_be_merged_is_refused(ggufkit, job, tmp_path):
    def refused(args, *words):
        refuses(ggufkit, tmp_path, ["--merge", *args], *words, command="calibrate")

    other, merged = tmp_path / "other.gguf", tmp_path / "merged.gguf"
    job.run(*SMALL)
    job.out.rename(other)
    make_model(Llama(width=64, ffn=128)).write(job.model)
    job.run(*SMALL)
    refused([merged, job.out, other], "ffn_down", "different models")
    (tmp_path / "copy.gguf").write_bytes(other.read_bytes())
    refused([merged, other, other], "count twice")
    refused([merged, other, tmp_path / "copy.gguf"], "count twice")
    refused([merged, job.out, job.model], "this is a model")
    refused([job.out, job.out, other, "--force"], "same file")
    refused([merged, job.out, "--chunks", 2], "--chunks")


def test_a_merged_file_describes_all_its_texts(ggufkit, job, tmp_path):
    parts = [tmp_path / f"{name}.gguf" for name in "abc"]
    for part, context, chunks in zip(parts, (64, 32, 32), (1, 2, 3), strict=True):
        text = random_text(part.with_suffix(".txt"), 200)
        ggufkit("calibrate", job.model, text, part, "--context", context, "--chunks", chunks, "--threads", 1)
    layers = [Tensor.of(name, values) for name, values in tensors_in(parts[2]).items() if name.startswith("blk.")]
    keys = Gguf(tensors=layers).set("imatrix.datasets", Kind.ARRAY, Array(Kind.STRING, ["/home/me/c.txt"]))
    keys.set("imatrix.chunk_count", Kind.U32, 3).set("imatrix.chunk_size", Kind.U32, 32).write(tmp_path / "layers.gguf")
    ggufkit("calibrate", "--merge", tmp_path / "ab.gguf", *parts[:2])
    ggufkit("calibrate", "--merge", job.out, tmp_path / "layers.gguf", tmp_path / "ab.gguf")
    fields = gguf.GGUFReader(job.out).fields
    found = [fields[f"imatrix.{key}"].contents() for key in ("datasets", "chunk_count", "chunk_size")]
    merged, both = tensors_in(job.out), tensors_in(tmp_path / "ab.gguf")
    assert found == [["c.txt", "a.txt", "b.txt"], 7, 32]
    assert merged["blk.0.ffn_up.weight.counts"].ravel() == [7 * 32]
    assert merged.keys() == both.keys()
    assert np.array_equal(merged["output.weight.in_sum"], both["output.weight.in_sum"])


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"layers": 1}, "it has 1 layer, and"), ({"tied": True}, "token_embd.weight"), ({}, "other weights")],
)
def test_another_model_of_the_same_width_is_not_merged(ggufkit, job, tmp_path, changes, words):
    job.run(*SMALL, "--chunks", 1, "--covariance")
    first = job.out.rename(tmp_path / "first.gguf")
    model = make_model(Llama(width=64, ffn=96, **changes))
    model.tensors = [Tensor.of(it.name, -it.floats()) if not changes else it for it in model.tensors]
    model.write(job.model)
    job.run(*SMALL, "--chunks", 1, "--covariance")
    arguments = ["--merge", tmp_path / "merged.gguf", first, job.out]
    refuses(ggufkit, tmp_path, arguments, words, "different models", command="calibrate")


# ---- A text that the model writes ----


def test_auto_is_repeatable_and_serves_a_checkpoint(ggufkit, tmp_path):
    checkpoint, model = make_checkpoint().write(tmp_path / "checkpoint"), tmp_path / "model.gguf"
    ggufkit("convert", checkpoint, model)
    options = ["--context", 128, "--chunks", 3, "--threads", 1]
    saved, direct, second = (tmp_path / f"{name}.gguf" for name in ("saved", "direct", "second"))
    assert ggufkit.json("calibrate", model, "auto", saved, "--covariance", *options)["chunks"] == 3
    ggufkit("quantize", model, second, "Q4_0", "--calibration", saved, "--threads", 1)
    report = ggufkit.json("convert", checkpoint, direct, "Q4_0", "--calibration", "auto", *options)
    assert any(tensor["feedback"] for tensor in report["tensors"])
    assert bytes_in(direct) == bytes_in(second)
    (tmp_path / "auto").write_text("a text")
    refuses(ggufkit, tmp_path, [model, "auto", tmp_path / "out.gguf"], "./auto", command="calibrate", cwd=tmp_path)


# ---- Inputs ----


def test_texts_and_shards_in_any_form_give_the_same(ggufkit, job, tmp_path):
    lines = "caf\u00e9 \u4e16\n" * 12
    job.text.write_text(lines, encoding="utf-8")
    job.run(*SMALL)
    wanted = bytes_in(job.out)
    for encoding in "utf-8-sig", "utf-16":
        job.text.write_bytes(lines.replace("\n", "\r\n").encode(encoding))
        job.run(*SMALL)
        assert bytes_in(job.out) == wanted
    shards = write_shards(make_model(TINY).split(3), tmp_path / "shard")
    ggufkit("calibrate", shards[1], "/dev/stdin", job.out, "--force", *SMALL, input=lines, stdin=None)
    assert bytes_in(job.out) == wanted


def test_a_limit_on_chunks_reads_only_the_start_of_a_text(job):
    """The first text is short enough to be tokenized whole. One of the other two is cut inside a character."""
    start = job.text.read_text()
    job.run(*SMALL, "--chunks", 2)
    whole = bytes_in(job.out)
    for padding in "", "x":
        job.text.write_text(start + padding + "\u00e9" * 2_000_000, encoding="utf-8")
        job.run(*SMALL, "--chunks", 2)
        assert bytes_in(job.out) == whole


def test_the_default_context_is_no_longer_than_the_trained_one(ggufkit, job):
    make_model(TINY).set("llama.context_length", Kind.U32, 100).write(job.model)
    result = ggufkit("calibrate", job.model, job.text, job.out, "--threads", 1, "--covariance")
    assert (result.stderr, "3 chunks of 100 tokens" in result.stdout, "1 group" in result.stdout) == ("", True, True)
    job.refused(["--context", 101, "--force"], "--context", 100, "in.gguf")


@pytest.mark.parametrize(
    ("text", "words"),
    [(b"", ["too short"]), (b"a" * 59, ["too short", 64, 63]), (b"\0\0\1\2", ["not text"]), (b"GGUF", ["GGUF"])],
)
def test_bad_texts_are_refused(job, text, words):
    job.text.write_bytes(text)
    job.refused(SMALL, "text.txt", *words)


def without_byte_tokens():
    model = make_model(TINY)
    tokens = [token.replace("<0x41>", "<a>") for token in model.get("tokenizer.ggml.tokens").items]
    return model.set("tokenizer.ggml.tokens", Kind.ARRAY, Array(Kind.STRING, tokens))


def without(name):
    model = make_model(TINY)
    model.tensors.remove(model.tensor(name))
    return model


def with_nan():
    model = make_model(TINY)
    model.tensor("blk.1.ffn_up.weight").put((3, 7), math.nan)
    return model


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (with_nan, [], ["'blk.1.ffn_down.weight'", "not finite"]),
        (with_nan, ["--covariance"], ["'blk.1.ffn_down.weight'", "not finite"]),
        (lambda: without("blk.1.attn_norm.weight"), [], ["attn_norm", "--no-check"]),
        (lambda: without("blk.1.attn_norm.weight"), ["--no-check"], ["libllama says", "attn_norm"]),
        (lambda: make_family(VARIANTS["bert"]), [], ["encoder"]),
        (lambda: make_family(VARIANTS["gemma-embedding"]), [], ["encoder"]),
        (without_byte_tokens, ["--no-check"], ["cannot spell U+0041"]),
    ],
)
def test_models_that_cannot_run_are_refused_in_one_line(job, make, options, words):
    make().write(job.model)
    assert len(job.refused([*SMALL, *options], "in.gguf", *words).stderr.splitlines()) == 1


def test_bad_requests_are_refused(ggufkit, job, tmp_path):
    job.refused(["--memory", "1G"], "--covariance")
    job.refused(["--context", 7], "--context")
    job.refused(["--covariance"], "OpenBLAS", env={"GGUFKIT_BLAS": str(tmp_path / "none.so")})
    for output in job.text, job.model:
        refuses(ggufkit, tmp_path, [job.model, job.text, output, "--force"], "same file", command="calibrate")
    job.model.write_bytes(gzip.compress(job.model.read_bytes(), 1))
    job.refused(SMALL, "unpack it first")
    job.out.write_text("precious")
    job.refused(SMALL, "--force")


def test_a_terminal_shows_progress(ggufkit, job):
    screen, terminal = os.openpty()
    command = map(str, [ggufkit.path, "calibrate", job.model, job.text, job.out, *SMALL])
    subprocess.run(
        [*command], stdout=subprocess.DEVNULL, stderr=terminal, env={**os.environ, "TERM": "xterm"}, check=True
    )
    os.set_blocking(screen, False)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert re.findall(r"Calibrating .*? (\d+)%", shown)[0] == "0"


def test_an_interrupted_run_leaves_nothing(interrupter, job, tmp_path):
    before = contents(tmp_path)
    args = ["calibrate", job.model, job.text, job.out, *SMALL, "--covariance"]
    assert interrupter.at(2, "interrupt", *args).returncode == -signal.SIGTERM
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("env", "count"), [({}, "300"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "passive"}, "0")]
)
def test_openmp_spins_only_briefly_unless_the_user_chooses(ggufkit, peer, tmp_path, env, count):
    model, text = make_model(Llama(layers=1)).write(tmp_path / "in.gguf"), random_text(tmp_path / "text.txt", 40)
    env = env | {"OMP_DISPLAY_ENV": "verbose"}
    said = ggufkit("calibrate", model, text, tmp_path / "out.gguf", "--context", 32, env=env).stderr
    if "GOMP_SPINCOUNT" not in said:
        pytest.skip("this llama.cpp does not use GNU's OpenMP")
    assert f"GOMP_SPINCOUNT = '{count}'" in said
