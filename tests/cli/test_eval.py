"""ggufkit eval, against llama-perplexity."""

import math
import re
from types import SimpleNamespace
from xml.etree import ElementTree

import gguf
import pytest

from support.container import Array, Kind, Tensor
from support.families import VARIANTS, make_family
from support.measuring import random_text
from support.models import Llama, make_model
from support.outputs import refuses
from support.trained import trained_model

pytestmark = pytest.mark.usefixtures("peer")
SMALL = ["--context", 64, "--threads", 1]
TINY = Llama(width=64, ffn=96)
PEER_LINES = {
    "kld": r"Mean    KLD",
    "top1_agreement": r"Same top p",
    "perplexity": r"Mean PPL\(Q\) *",
    "base_perplexity": r"Mean PPL\(base\) *",
}


def opinionated():
    """Larger logits than random weights give, so that rounding changes the predictions."""
    model = make_model(TINY).set("llama.context_length", Kind.U32, 2048)
    norm = model.tensor("output_norm.weight")
    model.tensors[model.tensors.index(norm)] = Tensor.of(norm.name, 8 * norm.floats())
    return model


@pytest.fixture(scope="module")
def pair(ggufkit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    base, quantized = opinionated().write(folder / "base.gguf"), folder / "quantized.gguf"
    ggufkit("quantize", base, quantized, "Q4_0")
    text = random_text(folder / "text.txt", 2500)
    return SimpleNamespace(base=base, quantized=quantized, text=text, args=[base, quantized, text])


def assert_agrees_with_peer(ggufkit, peer, folder, base, quantized, text, context, chunks):
    ours = ggufkit.json("eval", base, quantized, text, "--context", context, "--chunks", chunks, "--threads", 1)
    options = ["-c", context, "-b", min(context, 512), "-t", 1, "-ngl", 0, "--kl-divergence-base", folder / "logits"]
    peer("llama-perplexity", "-m", base, "-f", text, "--chunks", chunks, *options)
    report = peer.comparison(quantized, *options)
    assert ours["scored_tokens"] == chunks * (context // 2 - 1)
    assert ours["kld"] > 0.005
    assert ours["kld_99"] == pytest.approx(float(re.search(r"99.0%   KLD: *(\S+)", report)[1]), rel=0.02)
    assert ours["top1_agreement"] < 1
    for field, label in PEER_LINES.items():
        unit = 100 if field == "top1_agreement" else 1
        value, error = (float(number) / unit for number in re.search(label + r": *(\S+) ± *(\S+)", report).groups())
        print(field, ours[field], ours[f"{field}_error"], "llama-perplexity:", value, error)
        assert ours[field] == pytest.approx(value, abs=0.1 * error), field
        assert ours[f"{field}_error"] == pytest.approx(error, rel=0.02), field


@pytest.mark.parametrize(("context", "chunks"), [(64, 6), (1200, 1)])
def test_it_agrees_with_llama_perplexity(ggufkit, peer, pair, tmp_path, context, chunks):
    assert_agrees_with_peer(ggufkit, peer, tmp_path, *pair.args, context, chunks)


@pytest.mark.full
def test_it_agrees_on_a_trained_model(ggufkit, peer, tmp_path):
    base = trained_model("gpt2") or pytest.skip("the trained model cannot be had")
    text = tmp_path / "text.txt"
    text.write_text(gguf.gguf_reader.__loader__.get_source("gguf.gguf_reader"))
    ggufkit("quantize", base, tmp_path / "q.gguf", "Q4_K_M")
    assert_agrees_with_peer(ggufkit, peer, tmp_path, base, tmp_path / "q.gguf", text, 512, 2)


def test_a_model_does_not_stray_from_itself(ggufkit, pair):
    result = ggufkit.json("eval", pair.base, pair.base, pair.text, *SMALL, "--max-kld", 0, "--min-top1", 1)
    assert (result["kld"], result["kld_error"], result["top1_agreement"], result["passed"]) == (0, 0, 1, True)
    assert (result["perplexity"], result["chunks"]) == (result["base_perplexity"], 2504 // 64)


def test_thresholds_set_the_exit_status(ggufkit, pair):
    args = ["eval", *pair.args, *SMALL, "--chunks", 4]
    plain = ggufkit.json(*args)
    kld, top1 = plain["kld"], plain["top1_agreement"]
    passed = ggufkit(*args, "--max-kld", kld * 1.01, "--min-top1", top1 * 0.99)
    assert (passed.stderr, f"{kld:.6f}" in passed.stdout, f"{top1:.2%}" in passed.stdout) == ("", True, True)
    assert "--max-kld" in ggufkit(*args, "--max-kld", kld * 0.99, status=1).stderr
    failed = {"passed": False}
    assert ggufkit.json(*args, "--min-top1", top1 * 1.01, status=1) == plain | failed | {
        "files": [plain["files"][0] | failed]
    }


def test_several_files_give_what_each_gives_alone_and_a_plot(ggufkit, pair, tmp_path):
    fine, plot = tmp_path / "<fine> & \x1b.gguf", tmp_path / "plot.svg"
    ggufkit("quantize", pair.base, fine, "Q8_0")
    options = [pair.text, *SMALL, "--chunks", 3]
    alone = [ggufkit.json("eval", pair.base, path, *options)["files"][0] for path in (pair.quantized, fine)]
    args = ["eval", pair.base, pair.quantized, fine, *options, "--plot", plot]
    assert ggufkit.json(*args)["files"] == alone
    assert [file["bytes"] for file in alone] == [pair.quantized.stat().st_size, fine.stat().st_size]

    drawn = ElementTree.parse(plot)
    coarse_dot, fine_dot = ([float(dot.get(axis)) for axis in ("cx", "cy")] for dot in drawn.findall("{*}circle"))
    assert fine_dot[0] > coarse_dot[0]
    assert fine_dot[1] > coarse_dot[1]
    assert r"<fine> & \x1b.gguf" in [label.text for label in drawn.findall("{*}text")]
    assert "--force" in ggufkit(*args, status=2).stderr
    assert "same file" in ggufkit(*args[:-1], fine, "--force", status=2).stderr
    failed = ggufkit(*args, "--force", "--max-kld", alone[1]["kld"] * 2, status=1)
    assert "quantized.gguf" in failed.stderr
    assert "fine" not in failed.stderr
    assert "\x1b" not in failed.stdout


@pytest.mark.parametrize("options", [["--min-top1", 90], ["--max-kld", "nan"], ["--max-kld", "1x"], ["--chunks", 0]])
def test_bad_options_are_refused(ggufkit, pair, tmp_path, options):
    refuses(ggufkit, tmp_path, [*pair.args, *options], options[0], command="eval")


def test_what_cannot_be_compared_is_refused(ggufkit, pair, tmp_path):
    def refused(model, *words, context=64, text=pair.text):
        args = [pair.base, model.write(tmp_path / "other.gguf"), text, "--context", context, "--threads", 1]
        refuses(ggufkit, tmp_path, args, *words, command="eval")

    refused(make_model(Llama(width=64, ffn=96, vocab=300)), "other.gguf", "vocabulary", "base.gguf")
    tokens = [token.replace("t300", "u300") for token in opinionated().get("tokenizer.ggml.tokens").items]
    refused(opinionated().set("tokenizer.ggml.tokens", Kind.ARRAY, Array(Kind.STRING, tokens)), "vocabulary")
    refused(make_model(TINY), "other.gguf", "--context", 512, context=1024)
    refused(opinionated(), "short.txt", "too short", text=random_text(tmp_path / "short.txt", 20))
    refused(make_family(VARIANTS["llama-embed"]), "other.gguf", "does not predict")
    damaged = opinionated()
    damaged.tensor("output.weight").put((5, 5), math.nan)
    refused(damaged, "other.gguf", "not finite")
