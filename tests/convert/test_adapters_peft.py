"""Adapters that PEFT made, judged by its own merging, by llama.cpp's converter, and by llama.cpp."""

from pathlib import Path

import numpy as np
import pytest

from support.family_cases import all_cases
from support.family_checks import PROMPT, read_gguf, tokens_of, write_small_files
from support.tokenizer_files import write_json

pytestmark = pytest.mark.full

PATTERNS = {"rank_pattern": {"v_proj": 2, r"layers\.1\.mlp\..*": 6}, "alpha_pattern": {"1.self_attn.q_proj": 20}}
EMBEDDINGS = {"target_modules": ["embed_tokens", "lm_head"]}
FAMILIES = "llama mixtral qwen2_moe qwen3_next qwen3_5 jamba falcon_h1 deepseek_v3 gemma4 gpt_oss llama4_text"
# For each job: a case of family_cases, and PEFT's settings.
JOBS = {name: (name, {}) for name in FAMILIES.split()} | {
    "rslora": ("llama", {"use_rslora": True, **PATTERNS}),
    "patterns": ("llama", PATTERNS),
    "embeddings": ("llama", EMBEDDINGS),
    "half-joined": ("qwen3_5_text", {"without": ["in_proj_qkv", "in_proj_a"]}),
    "outside-latent": ("deepseek_v3", {"without": ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj"]}),
    "gemma4-but-down": ("gemma4", {"without": ["experts.down_proj"]}),
    "saved": ("llama", {"modules_to_save": ["embed_tokens", "lm_head", "input_layernorm"]}),
}
CONVERTED = ["llama", "embeddings"]  # the converter ignores the other settings, and cannot read a stack of experts
REFUSED = {"saved": "whole tensor", "deepseek_v3": "cannot apply", "gemma4": "cannot apply"}  # as a GGUF adapter


@pytest.fixture(scope="module")
def made(torch_python, current, tmp_path_factory):
    root, jobs = tmp_path_factory.mktemp("peft"), []
    for name, (case, settings) in JOBS.items():
        for which in "base", "merged":
            write_small_files(all_cases()[case], root / name / which / "model")
        job = {"case": case, "settings": settings, "folder": str(root / name), "converts": name in CONVERTED}
        jobs.append(job | {"tokens": tokens_of(root / name / "base/model")})
    write_json(root / "jobs.json", jobs)
    env = {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(Path(__file__).parents[1])}
    torch_python("-m", "support.adapter_peers", root / "jobs.json", current.source, env=env, timeout=3600)
    return root


@pytest.fixture
def folder(ggufkit, made, name):
    assert not (made / name / "error.txt").is_file(), (made / name / "error.txt").read_text()
    ggufkit("convert", made / name / "base/model", made / name / "base.gguf", "F32", "--force")
    return made / name


def assert_close(ours, theirs):
    (_, found), (_, wanted) = read_gguf(ours), read_gguf(theirs)
    assert sorted(found) == sorted(wanted)
    for name, values in found.items():
        np.testing.assert_allclose(values, wanted[name], rtol=2e-6, atol=2e-7, err_msg=name)


def error_of(current, folder, model, *options):
    """llama.cpp's largest error, as a share of the range of the logits of PEFT's merged model."""
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-ngl", 0, "-fit", "off", "-c", 256, "-t", 1]
    current("llama-results", "-m", model, "-o", folder / "results.gguf", "-p", PROMPT, *exact, *options)
    wanted = np.fromfile(folder / "merged/logits.f32", np.float32)
    return np.abs(read_gguf(folder / "results.gguf")[1]["logits"].ravel() - wanted).max() / np.ptp(wanted)


@pytest.mark.parametrize("name", JOBS)
def test_merging_equals_pefts(ggufkit, folder):
    ggufkit("convert", folder / "merged/model", folder / "theirs.gguf", "F32")
    ggufkit("convert", folder / "base/model", folder / "ours.gguf", "F32", "--lora", folder / "adapter")
    assert_close(folder / "ours.gguf", folder / "theirs.gguf")
    options = ["--lora", folder / "adapter", "--base", folder / "base/model"]
    ggufkit("quantize", folder / "base.gguf", folder / "later.gguf", "F32", *options)
    assert_close(folder / "later.gguf", folder / "theirs.gguf")


@pytest.mark.parametrize("name", JOBS)
def test_llama_cpp_computes_what_peft_does(ggufkit, current, folder, name):
    convert = ["convert", folder / "adapter", folder / "adapter.gguf", "--base", folder / "base/model"]
    if name in REFUSED:
        assert REFUSED[name] in ggufkit(*convert, status=2).stderr
        return
    ggufkit(*convert)
    ggufkit("check", folder / "adapter.gguf", "--base", folder / "base.gguf", "--strict")
    tolerance = 2 * all_cases()[JOBS[name][0]].tolerance
    assert error_of(current, folder, folder / "base.gguf") > 5 * tolerance
    assert error_of(current, folder, folder / "base.gguf", "--lora", folder / "adapter.gguf") < tolerance


@pytest.mark.parametrize("name", CONVERTED)
def test_the_adapter_equals_the_converters(ggufkit, folder):
    ggufkit("convert", folder / "adapter", folder / "same.gguf", "--base", folder / "base/model")
    (our_keys, ours), (their_keys, theirs) = read_gguf(folder / "same.gguf"), read_gguf(folder / "converter.gguf")
    assert {name: values.tolist() for name, values in ours.items()} == {n: it.tolist() for n, it in theirs.items()}
    for key in "general.architecture", "general.type", "adapter.type", "adapter.lora.alpha":
        assert our_keys[key] == their_keys[key]
