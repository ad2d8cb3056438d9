"""Hadamard rotations and the scales of the KV cache, which llama.cpp applies as it runs."""

import re

import gguf
import numpy as np
import pytest

from support.checkpoints import make_checkpoint, store
from support.embedders import add_answers, hadamard_manifest
from support.outputs import bytes_in
from support.refusals import Refusal
from support.tokenizer_files import TEXTS, write_json

BLOCK = 32
SIGNS = {str(width): np.random.default_rng(width).choice([-1, 1], width).tolist() for width in (32, 64, 96, 128)}
MANIFEST = "hadamard_packing.json"
DOWN = "model.layers.1.mlp.down_proj.weight"


@pytest.fixture
def refused(ggufkit, tmp_path):
    return Refusal(ggufkit, tmp_path)


def write_rotated(checkpoint, folder, signs=None, pattern="_proj|lm_head|embed_tokens|experts"):
    """Replaces each matrix W by W D H, where D holds the signs and H has Sylvester's matrix in each block."""
    sylvester = np.ones((1, 1))
    while len(sylvester) < BLOCK:
        sylvester = np.kron([[1, 1], [1, -1]], sylvester) / np.sqrt(2)
    names = [name for name in checkpoint.tensors if re.search(pattern, name)]
    for name in names:
        matrix = checkpoint.tensors[name]
        signed = matrix * np.array(signs[str(matrix.shape[-1])] if signs else 1)
        checkpoint.tensors[name] = (signed.reshape(-1, BLOCK) @ sylvester).reshape(matrix.shape).astype(np.float32)
    manifest = hadamard_manifest(names, BLOCK, signs)
    if checkpoint.config.get("tie_word_embeddings"):
        manifest |= {"schema_version": 3, "tied_output": True}
    write_json(checkpoint.write(folder) / MANIFEST, manifest)
    return folder


def with_cache_scales(checkpoint, owners=("k_proj.", "v_proj."), dtype="F32", values=(0.25, 4.0)):
    for layer in range(2):
        for owner, name, value in zip(owners, ("k_scale", "v_scale"), values, strict=True):
            checkpoint.tensors[f"model.layers.{layer}.self_attn.{owner}{name}"] = store(np.float32([value]), dtype)
    return checkpoint


def hadamard_keys(path):
    fields = gguf.GGUFReader(path).fields
    return {name.removeprefix("prism.hadamard."): f.contents() for name, f in fields.items() if "hadamard" in name}


def test_a_manifest_becomes_keys(ggufkit, tmp_path):
    checkpoint = make_checkpoint("qwen3_moe", "F32", tie_word_embeddings=True).stack_experts()
    folder = write_rotated(checkpoint, tmp_path / "model", SIGNS, r"embed|1\.mlp\.experts\.gate_up")
    ggufkit("convert", folder, tmp_path / "out.gguf")
    assert hadamard_keys(tmp_path / "out.gguf") == {
        "version": 2,
        "tied_output": True,
        "block_size": BLOCK,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "sign_mode": "explicit",
        "sign_widths": [32, 64, 96, 128],
        "sign_values": [sign for signs in SIGNS.values() for sign in signs],
        "weight_names": ["blk.1.ffn_gate_exps.weight", "blk.1.ffn_up_exps.weight"],
        "inverse_weight_names": ["token_embd.weight"],
    }


def record(name, **more):
    return {"tensors": [{"name": name, "axis": -1, **more}]}


def transform(**changes):
    return {"transform": hadamard_manifest([], BLOCK, SIGNS)["transform"] | changes}


@pytest.mark.parametrize(
    ("kind", "change", "words"),
    [
        ("qwen2", {}, ["rotated", "qwen2 cannot undo"]),
        ("llama", {"schema_version": 4}, ["schema_version"]),
        ("llama", {"schema_version": 3, "tied_output": True}, ["tied_output", "is not"]),
        ("llama", {"kind": "other"}, ["'kind'"]),
        ("llama", transform(name="other"), ["'name'"]),
        ("llama", transform(sign_mode="random"), ["sign_mode"]),
        ("llama", transform(block_size=24), ["block_size", "power of 2"]),
        ("llama", transform(block_size=64), [DOWN, "whole blocks"]),
        ("llama", {"signs": {"64": SIGNS["64"]}}, [DOWN, "no list"]),
        ("llama", {"signs": {"96": [2] * 96}}, ["signs.96"]),
        ("llama", {"signs": {"96": [1] * 64}}, ["signs.96"]),
        ("llama", {"tensors": []}, ["no matrix"]),
        ("llama", record("absent.weight"), ["absent.weight"]),
        ("llama", record(DOWN, axis=0), [DOWN, "'axis'"]),
        ("llama", record(DOWN, role="inverse-after-lookup"), [DOWN, "'role'"]),
        ("llama", record("model.embed_tokens.weight"), ["embed_tokens", "'role'"]),
        ("llama", record("model.norm.weight"), ["model.norm.weight", "cannot undo"]),
        ("qwen3_moe", record("model.layers.0.mlp.gate.weight"), ["mlp.gate.weight", "cannot undo"]),
        ("qwen3_moe", record("model.layers.0.mlp.experts.3.up_proj.weight"), ["experts.3.up_proj", "all experts"]),
    ],
)
def test_a_rotation_that_llama_cpp_cannot_undo_is_named(refused, tmp_path, kind, change, words):
    folder = make_checkpoint(kind).write(tmp_path / "model")
    write_json(folder / MANIFEST, hadamard_manifest([DOWN], BLOCK, SIGNS) | change)
    refused(folder, MANIFEST, *words)


def test_a_reranker_cannot_have_a_rotated_output(refused, tmp_path):
    folder = write_rotated(make_checkpoint("qwen3", "F32"), tmp_path / "Qwen3-Reranker")
    add_answers(folder)
    refused(folder, "rerank", "rotated")


@pytest.mark.parametrize(
    ("kind", "owners", "dtype"),
    [("llama", ("k_proj.", "v_proj."), "BF16"), ("gemma2", ("", ""), "F32"), ("phi3", ("qkv_proj.",) * 2, "F16")],
)
def test_the_scales_of_the_cache_are_kept(ggufkit, tmp_path, kind, owners, dtype):
    folder = with_cache_scales(make_checkpoint(kind), owners, dtype).write(tmp_path / "model")
    ggufkit("convert", folder, tmp_path / "out.gguf", "Q8_0")
    written = bytes_in(tmp_path / "out.gguf")
    assert written["blk.1.attn_k.k_scale"] + written["blk.1.attn_v.v_scale"] == np.float32([0.25, 4]).tobytes()


@pytest.mark.parametrize(("value", "cause"), [([0], "divides"), ([np.inf], "divides"), ([1, 2], "one scale")])
def test_a_scale_that_llama_cpp_cannot_use_is_named(refused, tmp_path, value, cause):
    checkpoint = with_cache_scales(make_checkpoint())
    checkpoint.tensors["model.layers.0.self_attn.k_proj.k_scale"] = np.float32(value)
    refused(checkpoint.write(tmp_path / "model"), "k_proj.k_scale", cause)


# ---- In current llama.cpp ----


@pytest.fixture
def logits_of(ggufkit, current, tmp_path):
    def run(folder):
        ggufkit("convert", folder, tmp_path / "out.gguf", "--force")
        exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-ngl", 0, "-fit", "off", "-c", 256, "-t", 1]
        current("llama-results", "-m", tmp_path / "out.gguf", "-o", tmp_path / "results.gguf", "-p", TEXTS[0], *exact)
        return np.frombuffer(bytes_in(tmp_path / "results.gguf")["logits"], np.float32)

    return run


@pytest.mark.full
@pytest.mark.parametrize(
    ("kind", "signs", "is_tied"),
    [("llama", None, False), ("mixtral", SIGNS, False), ("qwen3", SIGNS, True), ("qwen3_moe", None, True)],
)
def test_a_rotated_model_computes_what_the_original_does(logits_of, tmp_path, kind, signs, is_tied):
    checkpoint = make_checkpoint(kind, "F32", tie_word_embeddings=is_tied)
    wanted = logits_of(checkpoint.write(tmp_path / "plain"))
    folder = write_rotated(checkpoint, tmp_path / "rotated", signs)
    assert np.abs(logits_of(folder) - wanted).max() < 1e-3 * np.ptp(wanted)
    (folder / MANIFEST).unlink()
    assert np.abs(logits_of(folder) - wanted).max() > 0.1 * np.ptp(wanted)


@pytest.mark.full
def test_the_scales_of_the_cache_leave_an_exact_cache_unchanged(logits_of, tmp_path):
    wanted = logits_of(make_checkpoint("qwen3", "F32").write(tmp_path / "plain"))
    found = logits_of(with_cache_scales(make_checkpoint("qwen3", "F32")).write(tmp_path / "scaled"))
    assert np.abs(found - wanted).max() < 1e-3 * np.ptp(wanted)
