"""`check --load`: libllama loads a model and runs a few tokens, and what goes wrong becomes a finding."""

import gzip
import json
import signal
from dataclasses import replace

import numpy as np
import pytest

from support.container import F16, F32, Gguf, Kind, Tensor, write_shards
from support.families import VARIANTS, make_family
from upstream.headers import write
from upstream.ours import MODELS

pytestmark = pytest.mark.usefixtures("peer")
NO_VULKAN = {"VK_DRIVER_FILES": "/nonexistent", "VK_ICD_FILENAMES": "/nonexistent"}  # drivers are slow to start


def findings(ggufkit, *paths, status, **options):
    report = ggufkit("check", *paths, "--load", "--json", status=status, env=NO_VULKAN, **options)
    assert report.stderr == ""
    return [(finding["rule"], finding["message"]) for finding in json.loads(report.stdout)["findings"]]


def test_sound_models_of_each_kind_pass(ggufkit, tmp_path):
    reranker = make_family(VARIANTS["bert-classifier"]).set("bert.pooling_type", Kind.U32, 4)
    paths = [make_family(VARIANTS[name]).write(tmp_path / f"{name}.gguf") for name in ("gpt2", "bert")]
    paths += [
        reranker.write(tmp_path / "reranker.gguf"),
        write_shards(make_family(VARIANTS["llama"]).split(2), tmp_path / "m")[1],
    ]
    assert findings(ggufkit, *paths, status=0) == []


@pytest.mark.parametrize(("name", "results"), [("llama", "logits"), ("bert", "numbers of the embedding")])
def test_a_nan_that_no_header_shows(ggufkit, tmp_path, name, results):
    model = make_family(VARIANTS[name])
    model.tensor("blk.1.ffn_down.weight").put((3, 5), np.nan)
    ggufkit("check", model.write(tmp_path / "m.gguf"))
    [(rule, message)] = findings(ggufkit, tmp_path / "m.gguf", status=1)
    assert rule == "load-nan"
    assert results in message


@pytest.mark.parametrize("children", [signal.SIG_DFL, signal.SIG_IGN])
def test_a_crash_is_a_finding_and_the_next_model_is_still_checked(ggufkit, tmp_path, children):
    model = make_family(VARIANTS["llama"])
    norm = model.tensor("output_norm.weight")
    crashing = replace(model, tensors=[Tensor.of(t.name, t.floats(), F16) if t is norm else t for t in model.tensors])
    newer = make_family(VARIANTS["llama"]).set("general.architecture", Kind.STRING, "from-the-future")
    for key in newer.keys:
        key.name = key.name.replace("llama.", "from-the-future.")
    paths = crashing.write(tmp_path / "a.gguf"), newer.write(tmp_path / "b.gguf")
    found = dict(
        findings(ggufkit, *paths, status=1, cwd=tmp_path, preexec_fn=lambda: signal.signal(signal.SIGCHLD, children))
    )
    assert found["load-crash"].startswith("libllama crashed while running a few tokens: binary-ops.cpp:")
    assert "unknown model architecture: 'from-the-future'" in found["load-refused"]
    assert sorted(tmp_path.iterdir()) == list(paths)  # no core


def test_what_libllama_cannot_be_given(ggufkit, tmp_path):
    projector = Gguf().set("general.architecture", Kind.STRING, "controlvector").write(tmp_path / "vector.gguf")
    assert "control vector" in dict(findings(ggufkit, projector, status=0))["not-run"]
    packed = tmp_path / "m.gguf.gz"
    packed.write_bytes(gzip.compress(make_family(VARIANTS["llama"]).pack(), 1))
    assert "unpack it first" in ggufkit("check", packed, "--load", status=2, env=NO_VULKAN).stderr
    env = {"GGUFKIT_LLAMA_MODULE": str(tmp_path / "none.so")}
    assert "needs the libllama module" in ggufkit("check", projector, "--load", status=2, env=env).stderr


@pytest.mark.full
def test_every_architecture_runs(ggufkit, tiny_models, tmp_path):
    """Ours include the embedders, T5 and the drafts, and get weights. The rest have zeros, which may give NaN."""
    rng, found = np.random.default_rng(0), {}
    for name, model in tiny_models.items():
        path = write(model, tmp_path / "m.gguf")
        if name in MODELS:
            filled = [
                Tensor.of(t.name, rng.uniform(0.01, 0.02, t.shape[::-1])) if t.type_id == F32 else t
                for t in model.tensors
            ]
            Gguf(model.keys, filled).write(path)
        rules = {rule for rule, _ in findings(ggufkit, path, status=None) if rule != "load-nan" or name in MODELS}
        found[name] = sorted(rule for rule in rules if rule.startswith(("load-", "not-run")))
    drafts = {name: ["not-run"] for name in MODELS if name.startswith(("dflash", "eagle3", "gemma4-assistant"))}
    assert {name: rules for name, rules in found.items() if rules} == drafts | {"plm": ["load-crash"]}
