"""`check` finds an error in a LoRA adapter exactly where llama.cpp fails to run it."""

import numpy as np
import pytest

from support.container import F16, Array, Gguf, Kind, Tensor
from support.families import VARIANTS, make_family

Q, EMBEDDING = "blk.0.attn_q.weight", "token_embd.weight"
ALPHA, TOKENS = "adapter.lora.alpha", "adapter.alora.invocation_tokens"
KEYS = {
    "general.architecture": (Kind.STRING, "llama"),
    "general.type": (Kind.STRING, "adapter"),
    "adapter.type": (Kind.STRING, "lora"),
    ALPHA: (Kind.F32, 8.0),
}
SHAPES = {
    f"{Q}.lora_a": (128, 4),
    f"{Q}.lora_b": (4, 256),
    f"{EMBEDDING}.lora_a": (8, 320),
    f"{EMBEDDING}.lora_b": (8, 128),
}

CASES = {  # keys and shapes to change, with None to drop one, and then the findings
    "sound": ({}, {}),
    "no-alpha": ({ALPHA: None}, {}),
    "norm": ({}, {"output_norm.weight": (128,)}, ("ignored-tensor", "output_norm.weight")),
    "stray": ({}, {"rope_freqs.weight": (32,)}, ("extra-tensor", "rope_freqs.weight")),
    "no-a": ({}, {f"{Q}.lora_a": None}, ("missing-tensor", f"{Q}.lora_a")),
    "no-b": ({}, {f"{Q}.lora_b": None}, ("missing-tensor", f"{Q}.lora_b")),
    "ranks": ({}, {f"{Q}.lora_b": (8, 256)}, ("tensor-shape", f"{Q}.lora_b")),
    "embedding-ranks": ({}, {f"{EMBEDDING}.lora_b": (4, 128)}, ("tensor-shape", f"{EMBEDDING}.lora_b")),
    "experts": ({}, {f"{Q}.lora_b": (4, 256, 2)}, ("tensor-shape", f"{Q}.lora_b")),
    "kind": ({"adapter.type": (Kind.STRING, "dora")}, {}, ("bad-hyperparameter", "adapter.type")),
    **{f"no-{key}": ({key: None}, {}, ("missing-key", key)) for key in KEYS if key != ALPHA},
    "whole-alpha": ({ALPHA: (Kind.U32, 8)}, {}, ("key-type", ALPHA)),
    "invocation": ({TOKENS: (Kind.ARRAY, Array(Kind.I32, [5]))}, {}, ("key-type", TOKENS)),
}


def write_adapter(path, keys, shapes):
    tensors = [Tensor.of(name, np.full(shape[::-1], 0.01), F16) for name, shape in (SHAPES | shapes).items() if shape]
    adapter = Gguf(tensors=tensors)
    for name, value in (KEYS | keys).items():
        if value:
            adapter.set(name, *value)
    return adapter.write(path)


@pytest.mark.parametrize("name", CASES)
def test_verdict_is_llama_cpps(ggufkit, peer, tmp_path, name):
    keys, shapes, *expected = CASES[name]
    path, is_sound = write_adapter(tmp_path / "adapter.gguf", keys, shapes), name in ("sound", "no-alpha", "norm")
    findings = ggufkit.json("check", path, "--strict", status=int(not is_sound))["findings"]
    assert [(f["rule"], f["tensor"] or f["key"]) for f in findings if f["rule"] != "not-a-model"] == expected

    base = make_family(VARIANTS["llama"]).write(tmp_path / "base.gguf")
    flags = ["-m", base, "--lora", path, "-fit", "off", "-c", 256, "-t", 1, "-p", "a a", "-n", 2, "-no-cnv"]
    assert (peer("llama-completion", *flags, status=None, env={"GGML_NO_BACKTRACE": "1"}).returncode == 0) == is_sound


def test_alpha_must_be_finite(ggufkit, tmp_path):
    path = write_adapter(tmp_path / "adapter.gguf", {ALPHA: (Kind.F32, float("nan"))}, {})
    assert f"key '{ALPHA}': it is nan" in ggufkit("check", path, status=1).stdout


OUTPUT = {"output.weight.lora_a": (128, 4), "output.weight.lora_b": (4, 320)}
NO_EMBEDDING = {f"{EMBEDDING}.lora_a": None, f"{EMBEDDING}.lora_b": None}
PAIRS = {  # whether the base is tied, keys and shapes to change, and where the mismatch is
    "sound": (False, {}, OUTPUT, None),
    "architecture": (False, {"general.architecture": (Kind.STRING, "qwen2")}, {}, "general.architecture"),
    "layer": (False, {}, {"blk.9.attn_q.weight.lora_a": (128, 4), "blk.9.attn_q.weight.lora_b": (4, 256)}, "blk.9"),
    "columns": (False, {}, {f"{Q}.lora_a": (64, 4)}, Q),
    "rows": (False, {}, {f"{Q}.lora_b": (4, 128)}, Q),
    "experts": (False, {}, {f"{Q}.lora_a": (128, 4, 3), f"{Q}.lora_b": (4, 256, 3)}, Q),
    "tokens": (False, {}, {f"{EMBEDDING}.lora_a": (8, 300)}, EMBEDDING),
    "tied": (True, {}, NO_EMBEDDING, None),
    "tied-embedding": (True, {}, {}, EMBEDDING),
    "tied-output": (True, {}, NO_EMBEDDING | OUTPUT, "output.weight"),
}


@pytest.mark.parametrize("name", PAIRS)
def test_verdict_with_a_base_is_llama_cpps(ggufkit, peer, tmp_path, name):
    is_tied, keys, shapes, where = PAIRS[name]
    model = make_family(VARIANTS["llama"])
    model.tensors = [tensor for tensor in model.tensors if not is_tied or tensor.name != "output.weight"]
    base, path = model.write(tmp_path / "base.gguf"), write_adapter(tmp_path / "adapter.gguf", keys, shapes)
    findings = ggufkit.json("check", path, "--base", base, "--strict", status=int(bool(where)))["findings"]
    found = [(f["rule"], (f["tensor"] or f["key"])[: len(where)]) for f in findings if f["rule"] != "not-a-model"]
    assert found == [("base-mismatch", where)] * bool(where)

    flags = ["-m", base, "--lora", path, "-fit", "off", "-c", 256, "-t", 1, "-p", "a a", "-n", 2, "-no-cnv"]
    assert (peer("llama-completion", *flags, status=None, env={"GGML_NO_BACKTRACE": "1"}).returncode != 0) == bool(
        where
    )


def test_a_pair_that_llama_cpp_would_not_apply_gets_a_warning(ggufkit, tmp_path):
    model, name = make_family(VARIANTS["deepseek2"]), "blk.0.attn_kv_a_mqa.weight"
    columns, rows = model.tensor(name).shape
    shapes = dict.fromkeys(SHAPES) | {f"{name}.lora_a": (columns, 4), f"{name}.lora_b": (4, rows)}
    path = write_adapter(tmp_path / "adapter.gguf", {"general.architecture": (Kind.STRING, "deepseek2")}, shapes)
    findings = ggufkit.json("check", path, "--base", model.write(tmp_path / "base.gguf"))["findings"]
    assert [f["rule"] for f in findings if f["severity"] != "note"] == ["unapplied-pair"]
