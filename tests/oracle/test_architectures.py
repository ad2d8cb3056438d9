"""Every architecture of current llama.cpp gets llama-quantize's types, and runs.

The models are those that llama.cpp's test-llama-archs writes: tiny, with random weights and every optional tensor.
"""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from test_mixes import blank, ours, outline, projector, theirs

from support.container import Kind
from support.measuring import random_text, tensors_in
from support.models import Llama

pytestmark = pytest.mark.full
MIXES = ["Q4_K_M", "Q8_0", "MXFP4_MOE", "Q2_K"]


@pytest.fixture(scope="module")
def models(current, tmp_path_factory):
    folder = tmp_path_factory.mktemp("architectures")
    current("test-llama-archs", "--seed", 1, "-o", folder)
    paths = sorted(folder.glob("*.gguf"))
    assert len(paths) == 150
    yield paths
    shutil.rmtree(folder)  # 1.3 GB


def faults_of(models, find_fault):
    with ThreadPoolExecutor(2) as pool:
        return {model.stem: fault for model, fault in zip(models, pool.map(find_fault, models), strict=True) if fault}


def runs(current, model):
    """Whether llama.cpp gets finite logits from it."""
    results = model.with_suffix(".results")
    flags = ["-m", model, "-p", "one two three", "-o", results, "-c", 256, "-t", 1, "-fit", "off"]
    done = current("llama-results", *flags, status=None, env={"GGML_NO_BACKTRACE": "1"})
    return done.returncode == 0 and np.isfinite(tensors_in(results)["logits"]).all()


def test_a_layer_at_a_time_gathers_what_llama_imatrix_does(ggufkit, current, models, tmp_path):
    text = random_text(tmp_path / "text.txt", 400)

    def differences(model):
        ours, theirs = tmp_path / f"ours-{model.name}", tmp_path / f"theirs-{model.name}"
        flags = ["-c", 32, "-b", 32, "--chunks", 2, "-t", 1, "--no-ppl", "-fit", "off", "--no-repack"]
        peer = current("llama-imatrix", "-m", model, "-f", text, "-o", theirs, *flags, status=None)
        done = ggufkit("calibrate", model, text, ours, "--context", 32, "--chunks", 2, "--threads", 1, status=None)
        if peer.returncode != 0 or done.returncode != 0:
            return peer.returncode == 0 and "does not predict the next token" not in done.stderr and done.stderr
        found, wanted = tensors_in(ours), tensors_in(theirs)
        compared.append(model)
        return [
            name
            for name in found.keys() & wanted.keys()
            if name.endswith(".in_sum2") and not np.allclose(found[name].ravel(), wanted[name].ravel(), rtol=0.01)
        ]

    compared = []
    assert faults_of(models, differences) == {}
    assert len(compared) >= 140


def test_types_are_those_of_llama_quantize(ggufkit, current, models, tmp_path):
    def differences(model):
        report = ggufkit.json("quantize", model, tmp_path / "{type}.gguf", ",".join(MIXES), "--dry-run")
        assert not [warning for warning in report["warnings"] if "unknown" in warning]
        found = {(o["type"], t["name"], t["type"]) for o in report["outputs"] for t in o["tensors"]}
        expected = {(mix, *tensor) for mix in MIXES for tensor in theirs(current, model, mix)}
        assert len(found) == len(expected)
        return {(name, kind) for _, name, kind in found - expected}

    # llama-quantize quantizes these three, and llama.cpp then aborts.
    kept = {(f"blk.0.ple_norm_{part}.weight", "F32") for part in ("conv", "key", "query")}
    assert faults_of(models, differences) == {"qwen4exp-moe": kept}


def test_every_q4_k_m_runs(ggufkit, current, models, tmp_path):
    def fails(model):
        out = tmp_path / model.name
        ggufkit("quantize", model, out, "Q4_K_M", "--threads", 1)
        result = not runs(current, out)
        out.unlink()
        return result

    assert faults_of(models, fails) == {}


def test_every_architectures_name_is_known(ggufkit, current, tmp_path):
    names = re.findall(r'\{ *LLM_ARCH_\w+, *"([\w-]+)"', (current.source / "src/llama-arch.cpp").read_text())
    assert len(names) > 150
    source = outline(Llama(layers=1), each_layer=[("gadget.weight", 256, 8)])
    for name in names:
        model = source.set("general.architecture", Kind.STRING, name).write(tmp_path / "model.gguf")
        assert dict(ours(ggufkit, model, "Q8_0"))["blk.0.gadget.weight"] == "Q8_0", name


@pytest.mark.parametrize(("architecture", "counts"), [("llama", {}), ("nanbeige", {"num_loops": 3})])
def test_every_tensors_name(ggufkit, current, tmp_path, architecture, counts):
    """Those of projectors too. llama-quantize does not ask whether the architecture has a use for them."""
    stems = re.findall(r'\{ *LLM_TENSOR_\w+, *"([^"]+)"', (current.source / "src/llama-arch.cpp").read_text())
    stems += re.findall(r'MODEL_TENSOR\.\w+: +"([^"]+)"', (current.source / "gguf-py/gguf/constants.py").read_text())
    stems = {re.sub(r"%d|\{\w+\}", "1", stem) for stem in stems}
    assert len(stems) > 500
    source = outline(Llama(layers=8), architecture, **counts)
    names = {f"{stem}.weight" for stem in stems if not re.search(r"ple_norm_|^mm\.input_projection", stem)} - {
        t.name for t in source.tensors
    }
    source.tensors += [blank(name, 256, 4) for name in sorted(names)]
    model = source.write(tmp_path / "model.gguf")
    for mix in MIXES:
        assert ours(ggufkit, model, mix) == theirs(current, model, mix), mix


def test_a_projector(ggufkit, current, tmp_path):
    model = projector().write(tmp_path / "mmproj.gguf")
    for mix in "Q3_K_M", "Q4_K_S", "Q4_K_M", "Q5_K_M", "Q8_0":
        assert ours(ggufkit, model, mix) == theirs(current, model, mix), mix
