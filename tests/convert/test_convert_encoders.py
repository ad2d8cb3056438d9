"""Embedders, rerankers and T5 give transformers' outputs in current llama.cpp, and faulty ones are refused."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from support.checkpoints import save
from support.family_cases import record_of, seeded
from support.family_cases.encoders import CASES, NOMIC
from support.family_checks import PROMPT, digest_of, kept_results, read_gguf, tokens_of, write_recorded
from support.programs import Program
from support.tokenizer_files import write_json

SUPPORT = Path(__file__).parents[1] / "support"
ANSWER = list(range(40, 100, 2))  # what a decoder is given


@pytest.fixture(scope="module")
def run_encoder(current, tmp_path_factory):
    program, folder = tmp_path_factory.mktemp("encoder") / "run_encoder", current.prefix / "lib"
    libraries = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lllama"]
    Program(Path("cc"))(SUPPORT / "run_encoder.c", f"-I{current.prefix / 'include'}", *libraries, "-o", program)

    def run(model, text, answer=()):
        first, *rows = Program(program)(model, text, *answer, errors="replace").stdout.splitlines()
        return [int(word) for word in first.split()], np.array([row.split() for row in rows], float)

    return run


def ask_transformers(torch_python, jobs, folder):
    write_json(folder / "jobs.json", jobs)
    said = torch_python(
        "-m", "support.encoder_peers", folder / "jobs.json", env={"PYTHONPATH": str(SUPPORT.parent)}, timeout=1200
    )
    return json.loads(said.stdout)


def error_of(outputs, wanted):
    assert outputs.shape == np.shape(wanted)
    return float(np.abs(outputs - wanted).max() / max(np.ptp(wanted), 1))


def selected(request, fixture):
    items = [item for item in request.session.items if item.module is request.module and fixture in item.fixturenames]
    return [item.callspec.params["name"] for item in items]


# ---- Tiny models ----


@pytest.fixture(scope="module")
def tiny(request, torch_python, current, tmp_path_factory):
    """The checkpoint of each selected case, and transformers' outputs for it."""
    kept = kept_results(selected(request, "tiny"), torch_python, current)
    names = [name for name in kept if CASES[name].stands_in or not CASES[name].no_transformers]
    jobs = [{"name": name, "tokens": tokens_of(kept[name] / "model"), "answer": ANSWER} for name in names]
    outputs = dict(zip(names, ask_transformers(torch_python, jobs, tmp_path_factory.mktemp("tiny")), strict=True))
    return {name: (kept[name] / "model", outputs.get(name)) for name in kept}


def as_pooled(name, folder, states):
    """Does what the modules of sentence-transformers do, or else what NeoBERT's authors advise."""
    if not (folder / "modules.json").is_file():
        return states[:1] if name == "neobert" else states
    states = np.mean(states, 0, keepdims=True)
    for path in sorted(folder.glob("*_Dense/model.safetensors")):
        states = states @ load_file(path)["linear.weight"].T
    return states


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_outputs_are_right(tiny, ggufkit, run_encoder, tmp_path, name):
    folder, wanted = tiny[name]
    ggufkit("convert", folder, tmp_path / "ours.gguf", "F32", *CASES[name].options)
    tokens, outputs = run_encoder(tmp_path / "ours.gguf", PROMPT, ANSWER)
    assert tokens == tokens_of(folder)
    assert 0 < np.abs(outputs).max() < np.inf
    if wanted:
        error = error_of(outputs, as_pooled(name, folder, wanted))
        print(f"{name}: {error:.1e}")
        assert error < CASES[name].tolerance


# ---- Published models ----

SENTENCES = [["The cat sat on the mat."], ["A naïve café owner paid $12.50 for 3 ÉCLAIRS, didn't she?"]]
QUERY = "How many people live in Berlin?"
PAIRS = [
    [QUERY, "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers."],
    [QUERY, "Berlin is well known for its museums."],
    [QUERY, "Penguins cannot fly."],
]
TASKS = [["translate English to German: The house is wonderful."], ["translate English to French: Good morning!"]]
PUBLISHED = {
    "sentence-transformers/all-MiniLM-L6-v2": ("AutoModel", SENTENCES),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": ("AutoModel", [*SENTENCES, ["Привет, 世界!"]]),
    "FacebookAI/roberta-base": ("AutoModel", SENTENCES),
    "FacebookAI/xlm-roberta-base": ("AutoModel", [*SENTENCES, ["Привет, 世界!"]]),
    "cross-encoder/ms-marco-MiniLM-L6-v2": ("AutoModelForSequenceClassification", PAIRS),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": ("AutoModelForSequenceClassification", SENTENCES),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", TASKS),
    "google/flan-t5-small": ("AutoModelForSeq2SeqLM", TASKS),
}


@pytest.fixture(scope="module")
def published(request, torch_python, tmp_path_factory):
    """transformers' results for each selected model that can be had."""
    hub, names = pytest.importorskip("huggingface_hub"), []
    for name in selected(request, "published"):
        try:
            hub.hf_hub_download(name, "model.safetensors")
            names.append(name)
        except OSError:
            continue
    jobs = [{"name": name, "model_class": PUBLISHED[name][0], "texts": PUBLISHED[name][1]} for name in names]
    return dict(zip(names, ask_transformers(torch_python, jobs, tmp_path_factory.mktemp("published")), strict=True))


@pytest.mark.full
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_models_give_transformers_answers(published, ggufkit, run_encoder, tmp_path, name):
    if name not in published:
        pytest.skip(f"{name} cannot be had")
    model, scores = tmp_path / "model.gguf", []
    env = {key: value for key, value in os.environ.items() if key.startswith("HF_")}
    print(ggufkit("convert", f"hf://{name}", model, env=env).stderr)
    ggufkit("check", "--strict", "--deep", model)
    for texts, wanted in zip(PUBLISHED[name][1], published[name], strict=True):
        tokens, outputs = run_encoder(model, "[SEP]".join(texts), wanted.get("answer", ()))
        assert tokens == wanted["tokens"]
        pools = name.startswith("sentence-transformers/")
        error = error_of(outputs, np.mean(wanted["outputs"], 0, keepdims=True) if pools else wanted["outputs"])
        print(f"{name}: {error:.1e}", wanted.get("said", ""), *[outputs, wanted.get("typed")] * ("typed" in wanted))
        assert error < 3e-3
        assert "answer" not in wanted or outputs.argmax(1)[:-1].tolist() == wanted["answer"]
        scores.append([outputs[0, 0], wanted.get("typed", outputs)[0][0]])
    assert len({tuple(np.argsort(column)) for column in np.transpose(scores)}) == 1
    model.unlink()


# ---- Faults ----


@pytest.fixture
def altered(ggufkit, tmp_path):
    def convert(name, *flags, without=None, status=2, **changes):
        record = record_of(name)
        folder = write_recorded(name, record | {"config": record["config"] | changes}, tmp_path / "model")
        if without:
            save(folder / "model.safetensors", {n: a for n, a in seeded(record["shapes"]).items() if without not in n})
        return ggufkit("convert", folder, tmp_path / "out.gguf", *flags, status=status).stderr

    return convert


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("bert", "encoder.layer.1.attention.self.value.bias"),
        ("bert", "embeddings.token_type_embeddings.weight"),
        ("bert_classifier", "pooler.dense"),
        ("bert_classifier", "classifier"),
        ("modernbert_classifier", "head.norm.weight"),
        ("t5", "decoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"),
        ("t5_gated", "encoder.block.2.layer.1.DenseReluDense.wi_0.weight"),
        ("umt5", "encoder.block.1.layer.0.SelfAttention.relative_attention_bias.weight"),
    ],
)
def test_a_tensor_that_llama_cpp_would_do_without_is_needed(altered, name, lost):
    message = altered(name, without=lost)
    assert f"'{lost}" in message
    assert "is missing" in message


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("bert", {"hidden_act": "relu"}),
        ("bert", {"position_embedding_type": "relative_key"}),
        ("bert", {"is_decoder": True}),
        ("bert_classifier", {"id2label": {"0": "a"}}),
        ("roberta", {"pad_token_id": 256}),
        ("modernbert", {"hidden_activation": "relu"}),
        ("nomic_bert", {"prenorm": True}),
        ("t5", {"dense_act_fn": "silu"}),
        ("t5", {"relative_attention_max_distance": 64}),
    ],
)
def test_a_setting_that_llama_cpp_lacks_is_refused(altered, name, changes):
    assert f"'{next(iter(changes))}'" in altered(name, **changes)


def test_nomics_own_names_are_enough(ggufkit, tmp_path):
    record = record_of("nomic_bert")
    folder = write_recorded("nomic_bert", record | {"config": NOMIC}, tmp_path / "model")
    assert "warning" not in ggufkit("convert", folder, tmp_path / "out.gguf").stderr
    assert digest_of(tmp_path / "out.gguf") == record["digest"]


def test_nomics_biases_after_the_experts_are_not_dropped_unasked(altered):
    assert "--skip-tensor 'experts.bias'" in altered("nomic_bert_moe")


def test_robertas_token_types_of_zeros_are_no_damage(ggufkit, tmp_path):
    record = record_of("roberta")
    folder = write_recorded("roberta", record, tmp_path / "model")
    zeros = {"embeddings.token_type_embeddings.weight": np.zeros((1, 64), np.float32)}
    save(folder / "model.safetensors", seeded(record["shapes"]) | zeros)
    assert "warning" not in ggufkit("convert", folder, tmp_path / "out.gguf").stderr
    assert "zero" not in ggufkit("check", "--deep", tmp_path / "out.gguf").stdout


def test_a_classifier_without_its_head_is_an_embedder(altered, tmp_path):
    altered("bert_classifier", "--skip-tensor", "^classifier", status=0)
    keys, tensors = read_gguf(tmp_path / "out.gguf")
    assert "bert.pooling_type" not in keys
    assert not [name for name in tensors if name.startswith("cls")]


def test_a_causal_gemma_embedder_stays_gemma3(altered, tmp_path):
    altered("embedding_gemma", "--skip-file", "modules.json", use_bidirectional_attention=False, status=0)
    assert read_gguf(tmp_path / "out.gguf")[0]["general.architecture"][1] == "gemma3"
