"""Converted models compute in llama.cpp what their checkpoints compute in transformers."""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from tokenizers import Tokenizer

from support.checkpoints import CONFIGS, config_of
from support.tokenizer_files import TEXTS, write_json, write_tokenizer

pytestmark = pytest.mark.full

TOLERANCE = 1e-3  # of the logits' range
PROMPT = TEXTS[0] + " " + TEXTS[5]  # longer than every sliding window and original context here


def rope(kind, theta=500.0, **more):
    return {"rope_type": kind, "rope_theta": theta, **more}


ORIGINAL = {"original_max_position_embeddings": 32}
LLAMA3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL)
YARN = rope("yarn", factor=8.0, **ORIGINAL)
LINEAR = rope("linear", factor=4.0)


def longrope(pairs, **more):
    factors = {"long_factor": [1.5 + i for i in range(pairs)], "short_factor": [1 + i / 8 for i in range(pairs)]}
    return rope("longrope", **factors, **more)


GEMMA3 = config_of(
    "gemma3_text",
    num_hidden_layers=6,
    sliding_window_pattern=6,
    rope_parameters={"full_attention": LINEAR, "sliding_attention": rope("default", 50.0)},
)
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
CASES = {kind: config_of(kind) for kind in CONFIGS} | {
    "llama-biased-tied": config_of("llama", attention_bias=True, mlp_bias=True, tie_word_embeddings=True),
    "llama-llama3": config_of("llama", rope_parameters=LLAMA3),
    "llama-linear": config_of("llama", rope_parameters=LINEAR),
    "llama-yarn": config_of("llama", rope_parameters=YARN),
    "llama-yarn-mscale": config_of("llama", rope_parameters=YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}),
    "llama-longrope": config_of("llama", rope_parameters=longrope(8, **ORIGINAL)),
    "llama-dynamic": config_of("llama", rope_parameters=rope("dynamic", factor=4.0)),
    "mixtral-stacked": config_of("mixtral"),
    "qwen2-yarn": config_of("qwen2", rope_parameters=YARN | {"attention_factor": 1.5}),
    "qwen2_moe-tied-stacked": config_of("qwen2_moe", tie_word_embeddings=True),
    "qwen3_moe-stacked": config_of("qwen3_moe"),
    "gemma2-scalar": config_of("gemma2", query_pre_attn_scalar=8, attn_logit_softcapping=5.0),
    "gemma2-full": config_of("gemma2", layer_types=["full_attention"] * 2),
    "gemma3-linear": GEMMA3,
    "gemma3-scalar": GEMMA3 | {"query_pre_attn_scalar": 256, "sliding_window_pattern": 3},
    "gemma3-all-sliding": GEMMA3 | {"num_hidden_layers": 2, "sliding_window": 250},
    "gemma3-full": config_of("gemma3_text", layer_types=["full_attention"] * 2, final_logit_softcapping=3.0),
    "gemma3-multimodal": {
        "model_type": "gemma3",
        "text_config": GEMMA3,
        "vision_config": VISION | {"image_size": 28, "patch_size": 14},
        "mm_tokens_per_image": 4,
    },
    "phi3-longrope": config_of("phi3", rope_parameters=longrope(8), **ORIGINAL),
    "phi3-longrope-short": config_of(
        "phi3", rope_parameters=longrope(8), max_position_embeddings=1024, original_max_position_embeddings=256
    ),
    "phi3-partial-longrope": config_of("phi3", rope_parameters=longrope(6, partial_rotary_factor=0.75), **ORIGINAL),
}
SCALED = ["llama-llama3", "llama-linear", "llama-yarn", "qwen2-yarn", "gemma3-linear", "phi3-longrope"]


@pytest.fixture(scope="module")
def checkpoints(torch_python, tmp_path_factory):
    root, jobs = tmp_path_factory.mktemp("checkpoints"), []
    for name, config in CASES.items():
        write_tokenizer(root / name, "llama-bpe", 300)
        tokens = Tokenizer.from_file(str(root / name / "tokenizer.json")).encode(PROMPT).ids
        assert 64 < len(tokens) < 256
        ids = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
        jobs.append({"folder": str(root / name), "config": config | ids, "tokens": tokens, "stacked": "stack" in name})
    write_json(root / "jobs.json", jobs)
    script = Path(__file__).parents[1] / "support" / "under_torch.py"
    torch_python("-I", script, root / "jobs.json", env={"HF_HUB_OFFLINE": "1"})
    return root


@pytest.fixture
def error_of(ggufkit, peer, tmp_path):
    """The largest difference in any logit of any position, as a share of their range."""

    def measure(folder, *options, spoil=None):
        model, results = tmp_path / "model.gguf", tmp_path / "results.gguf"
        ggufkit("convert", folder, model, "F32", *options)
        if spoil:
            spoil(model)
        exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-ngl", 0, "-fit", "off", "-c", 256, "-t", 1]
        peer("llama-results", "-m", model, "-o", results, "-p", PROMPT, *exact)
        found = {tensor.name: tensor.data for tensor in gguf.GGUFReader(results).tensors}
        assert list(found["tokens"]) == Tokenizer.from_file(str(folder / "tokenizer.json")).encode(PROMPT).ids
        wanted = np.fromfile(folder / "logits.f32", np.float32).reshape(found["logits"].shape)
        error = np.abs(found["logits"] - wanted).max() / np.ptp(wanted)
        print(f"{folder.name}: {error:.1e}")
        return error

    return measure


@pytest.mark.parametrize("name", CASES)
def test_logits_match_transformers(checkpoints, error_of, name):
    assert (b"experts.gate_up_proj" in b"".join(map(Path.read_bytes, (checkpoints / name).glob("model*")))) == (
        "stack" in name
    )
    assert error_of(checkpoints / name) < TOLERANCE


@pytest.mark.parametrize("name", [*SCALED, "phi3-partial-longrope"])
def test_logits_match_with_the_older_spelling_of_rope(checkpoints, error_of, tmp_path, name):
    folder = shutil.copytree(checkpoints / name, tmp_path / name)
    config = json.loads((folder / "config.json").read_text())
    scaling = config.pop("rope_parameters")
    if "sliding_attention" in scaling:
        config["rope_local_base_freq"] = scaling["sliding_attention"]["rope_theta"]
        scaling = scaling["full_attention"]
        del config["layer_types"]
    config |= {key: scaling.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in scaling}
    scaling["type"] = scaling.pop("rope_type").replace("longrope", "su")
    write_json(folder / "config.json", config | {"rope_scaling": scaling})
    assert error_of(folder) < TOLERANCE


@pytest.mark.parametrize("name", SCALED)
def test_dropping_the_rope_scaling_fails(checkpoints, error_of, name):
    member = "rope_parameters.full_attention" if "gemma" in name else "rope_parameters"
    assert error_of(checkpoints / name, "--set-config", f"{member}.rope_type=default") > 10 * TOLERANCE


@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_dropping_the_permutation_fails(checkpoints, error_of, name):
    def restore_the_stored_order(model):
        for tensor in gguf.GGUFReader(model, "r+").tensors:
            if tensor.name.endswith(("attn_q.weight", "attn_k.weight")):
                tensor.data[:] = tensor.data.reshape(-1, 8, 2, 64).swapaxes(1, 2).reshape(tensor.data.shape)

    assert error_of(checkpoints / name, spoil=restore_the_stored_order) > 10 * TOLERANCE
