"""Trained language models convert from the hub, pass every check, and answer in llama.cpp as in transformers."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.family_checks import run_prompt
from support.tokenizer_files import write_json

pytestmark = pytest.mark.full

# llama-results does not pad its buffer, so with Granite's odd vocabulary the number of tokens must be a multiple of 4.
TEXT = "In 1969, Neil Armstrong's crew flew 384,400 km.\n\ndef area(r):\n    return 3.14 * r**2 + 1"
QUESTION = "What is the capital of France?"
LENGTH = 8  # tokens of the reply


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


@pytest.mark.parametrize(
    ("name", "dtype", "system"),
    [
        pytest.param("ibm-granite/granite-3.1-1b-a400m-instruct", "float32", "Answer briefly.", id="granite"),
        pytest.param("HuggingFaceTB/SmolLM3-3B", "bfloat16", "/no_think Answer briefly.", id="smollm3"),  # 6 GB
    ],
)
def test_a_trained_model_gives_the_answers_of_transformers(
    ggufkit, current, torch_python, tmp_path, name, dtype, system
):
    model = tmp_path / "model.gguf"
    try:
        assert "warning" not in ggufkit("convert", f"hf://{name}", model, timeout=1800).stderr
        ggufkit("check", model, "--strict", "--deep")

        chat = [{"role": "system", "content": system}, {"role": "user", "content": QUESTION}]
        write_json(tmp_path / "job.json", {"model": name, "dtype": dtype, "text": TEXT, "chat": chat, "length": LENGTH})
        torch_python("-I", Path(__file__).parents[1] / "support" / "answers.py", tmp_path / "job.json", timeout=1800)
        wanted = json.loads((tmp_path / "answer.json").read_text())

        tokens, logits = run_prompt(current, model, TEXT)
        flags = ["-c", 512, "-t", 1, "-n", LENGTH, "--temp", 0, "--jinja", "-st", "--no-display-prompt", "--no-warmup"]
        reply = current("llama-completion", "-m", model, "-fit", "off", "-sys", system, "-p", QUESTION, *flags).stdout
    finally:
        model.unlink(missing_ok=True)
    assert tokens == wanted["tokens"]
    ours, theirs = map(log_softmax, (logits, np.fromfile(tmp_path / "logits.f32", np.float32).reshape(logits.shape)))
    divergence = (np.exp(theirs) * (theirs - ours)).sum(axis=1).mean()
    print(f"{name}: KL divergence {divergence:.1e} over {len(tokens)} tokens; {wanted['reply']!r}, {reply!r}")
    assert divergence < 2e-3
    assert "Paris" in wanted["reply"]
    assert reply.replace("[end of text]", "").strip() == wanted["reply"].strip()
