"""Embedding models and rerankers keep their pooling, their attention and their heads, or are refused."""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf import PoolingType
from tokenizers import Tokenizer

from support.checkpoints import config_of, make_checkpoint, save, widen
from support.embedders import IDENTITY, NO, YES, add_answers, write_modules
from support.outputs import bytes_in
from support.refusals import Refusal
from support.server import Reply, serve
from support.tokenizer_files import TEXTS, write_json, write_tokenizer

MEAN = ("Pooling", {"word_embedding_dimension": 64, "pooling_mode_mean_tokens": True})
LAST = ("Pooling", {"embedding_dimension": 64, "pooling_mode": "lasttoken", "include_prompt": True})
FIRST = ("Pooling", {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False})
DENSE = ("Dense", {"in_features": 64, "out_features": 96, "bias": True, "activation_function": IDENTITY})
NORMALIZE = ("Normalize", None)
SCORE = ("LogitScore", {"true_token_id": YES, "false_token_id": NO})
LINEAR = {
    name: np.random.default_rng(1).standard_normal(shape, np.float32)
    for name, shape in (("linear.weight", (96, 64)), ("linear.bias", 96))
}


@pytest.fixture
def refused(ggufkit, tmp_path):
    return Refusal(ggufkit, tmp_path)


@pytest.fixture
def write(tmp_path):
    def make(*modules, kind="qwen3", name="model", **keys):
        folder = make_checkpoint(kind, **keys).write(tmp_path / name)
        add_answers(folder)
        if modules:
            write_modules(folder, *modules)
        for dense in folder.glob("*_Dense"):
            save(dense / "model.safetensors", LINEAR)
        return folder

    return make


@pytest.fixture
def keys_of(ggufkit, tmp_path):
    def convert(folder, *options):
        assert "warning" not in ggufkit("convert", folder, tmp_path / "out.gguf", "--force", *options).stderr
        ggufkit("check", tmp_path / "out.gguf")
        return {name: field.contents() for name, field in gguf.GGUFReader(tmp_path / "out.gguf").fields.items()}

    return convert


# ---- Pooling and causality ----


@pytest.mark.parametrize(
    ("kind", "modules", "wanted"),
    [
        ("qwen3", [], None),
        ("qwen3", [LAST, NORMALIZE], PoolingType.LAST),
        ("qwen3", [("Pooling", {"pooling_mode": ["lasttoken"], "include_prompt": False})], PoolingType.LAST),
        ("qwen2", [MEAN, ("Dropout", None), NORMALIZE], PoolingType.MEAN),
        ("llama", [FIRST], PoolingType.CLS),
        ("gemma2", [("Pooling", {"pooling_mode": "cls", "pooling_mode_max_tokens": True})], PoolingType.CLS),
        ("gpt2", [("Pooling", {})], PoolingType.MEAN),
    ],
)
def test_pooling_becomes_a_key(keys_of, write, kind, modules, wanted):
    assert keys_of(write(*modules, kind=kind)).get(f"{kind}.pooling_type") == wanted


def test_embedding_config_gives_the_pooling_too(keys_of, refused, write):
    folder = write()
    write_json(folder / "embedding_config.json", {"pooling": "last_token"})
    assert keys_of(folder)["qwen3.pooling_type"] == PoolingType.LAST
    write_json(folder / "embedding_config.json", {"pooling": "max"})
    refused(folder, "embedding_config.json", "'pooling'", "max")


@pytest.mark.parametrize(
    ("kind", "prefix"), [("qwen3", "qwen3"), ("qwen2", "qwen2"), ("llama", "llama"), ("mistral", "llama")]
)
def test_an_embedding_model_needs_no_output_matrix(keys_of, tmp_path, kind, prefix):
    checkpoint = make_checkpoint(kind, architectures=[f"{kind.title()}Model"])
    checkpoint.tensors = {n.removeprefix("model."): t for n, t in checkpoint.tensors.items() if "lm_head" not in n}
    write_modules(checkpoint.write(tmp_path / "model"), LAST)
    assert keys_of(tmp_path / "model")[f"{prefix}.pooling_type"] == PoolingType.LAST


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [({"is_causal": False}, False), ({"use_bidirectional_attention": True}, False), ({"is_causal": True}, None)],
)
def test_attention_that_is_not_causal_becomes_a_key(keys_of, write, keys, wanted):
    assert keys_of(write(kind="qwen2", **keys)).get("qwen2.attention.causal") is wanted


def test_an_embedding_model_with_its_own_code_must_say_whether_it_is_causal(ggufkit, refused, write, tmp_path):
    folder = write(MEAN, auto_map={"AutoModel": "modeling_qwen.Qwen2Model"})
    refused(folder, "auto_map", "is_causal=false")
    ggufkit("convert", folder, tmp_path / "out.gguf", "--set-config=is_causal=false")


# ---- The other modules ----


def test_a_dense_module_becomes_tensors(keys_of, write, tmp_path):
    assert keys_of(write(MEAN, DENSE, NORMALIZE), "F32")["qwen3.embedding_length_out"] == 96
    written = bytes_in(tmp_path / "out.gguf")
    assert [written[name.replace("linear", "dense_2")] for name in LINEAR] == [t.tobytes() for t in LINEAR.values()]


def changed(module, **settings):
    return module[0], module[1] | settings


@pytest.mark.parametrize(
    ("kind", "modules", "words"),
    [
        ("qwen3", [changed(LAST, pooling_mode="weightedmean")], ["1_Pooling/config.json", "weightedmean"]),
        ("qwen3", [changed(LAST, pooling_mode=["mean", "cls"])], ["pooling_mode"]),
        ("qwen3", [changed(MEAN, pooling_mode_lasttoken=True)], ["pooling_mode_lasttoken", "just one way"]),
        ("qwen3", [("Pooling", {"pooling_mode_max_tokens": True})], ["pooling_mode_max_tokens"]),
        ("qwen3", [changed(MEAN, include_prompt=False)], ["include_prompt"]),
        ("qwen3", [changed(MEAN, novel=2)], ["'novel'"]),
        ("qwen2", [MEAN, DENSE], ["2_Dense", "qwen2 cannot"]),
        ("qwen3", [MEAN, changed(DENSE, activation_function="torch.nn.modules.activation.Tanh")], ["Tanh"]),
        ("qwen3", [MEAN, changed(DENSE, use_residual=True)], ["use_residual"]),
        ("qwen3", [MEAN, changed(DENSE, module_input_name="token_embeddings")], ["token_embeddings"]),
        ("qwen3", [MEAN, DENSE, DENSE], ["Dense' after Dense"]),
        ("qwen3", [MEAN, NORMALIZE, DENSE], ["Dense' after Normalize"]),
        ("qwen3", [NORMALIZE, MEAN], ["Normalize' after Transformer"]),
        ("qwen3", [MEAN, ("LayerNorm", {})], ["modules.json", "LayerNorm"]),
        ("qwen3", [("LogitScore", {"true_token_id": YES})], ["false_token_id"]),
        ("qwen3", [SCORE], ["LogitScore", "only Qwen3-Reranker"]),
        ("llama", [SCORE], ["LogitScore", "only Qwen3-Reranker"]),
    ],
)
def test_a_module_that_llama_cpp_cannot_run_is_named(keys_of, refused, write, kind, modules, words):
    folder = write(*modules, kind=kind)
    refused(folder, *words, "--skip-file modules.json")
    assert f"{kind}.pooling_type" not in keys_of(folder, "--skip-file=modules.json")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("sentence_transformers.models.Pooling", "custom.Pooling", "custom.Pooling"),
        ('"1_Pooling"', '"../model/1_Pooling"', "no folder inside"),
        ('"1_Pooling"', '"absent"', "absent/config.json"),
        ('"1_Pooling"', "1", "lacks its 'type' or its 'path'"),
        ('"path": ""', '"path": "0_Transformer"', "0_Transformer"),
        ("]", "", "modules.json"),
    ],
)
def test_a_bad_list_of_modules_is_named(refused, write, old, new, cause):
    path = write(MEAN) / "modules.json"
    path.write_text(path.read_text().replace(old, new))
    refused(path.parent, cause)


def test_a_dense_module_needs_its_weights(refused, write):
    folder = write(MEAN, DENSE)
    (folder / "2_Dense/model.safetensors").unlink()
    refused(folder, "2_Dense/model.safetensors", "missing", "pickle")


@pytest.mark.parametrize(
    ("name", "usual", "change"),
    [
        ("sentence_bert_config.json", {"max_seq_length": 512, "do_lower_case": False}, {"do_lower_case": True}),
        ("sentence_bert_config.json", {"config_args": {}}, {"config_args": {"is_causal": False}}),
        ("config_sentence_transformers.json", {"__version__": {}, "prompts": {"query": "Q: "}}, {"truncate_dim": 8}),
    ],
)
def test_the_settings_of_sentence_transformers_are_judged(keys_of, refused, write, name, usual, change):
    folder = write(MEAN)
    write_json(folder / name, usual)
    keys_of(folder)
    write_json(folder / name, usual | change)
    refused(folder, *change, f"--skip-file {name}")
    assert keys_of(folder, "--skip-file", name)["qwen3.pooling_type"] == PoolingType.MEAN


def test_a_default_prompt_is_a_warning(ggufkit, write, tmp_path):
    folder = write(MEAN)
    write_json(folder / "config_sentence_transformers.json", {"default_prompt_name": "q", "prompts": {"q": "Ask: "}})
    assert "'Ask: '" in ggufkit("convert", folder, tmp_path / "out.gguf").stderr


# ---- Rerankers ----


@pytest.mark.parametrize("sign", ["folder", "origin", "card", "template"])
@pytest.mark.parametrize("is_tied", [False, True])
def test_qwen3_reranker_gets_its_head_and_its_prompt(keys_of, write, tmp_path, sign, is_tied):
    marks = {"folder": {"name": "qwen3-reranker-tiny"}, "origin": {"_name_or_path": "Qwen/Qwen3-Reranker-4B"}}
    folder = write(*[SCORE] * (sign == "template"), tie_word_embeddings=is_tied, **marks.get(sign, {}))
    (folder / "README.md").write_bytes(b"caf\xe9\n# Qwen3-Reranker-4B\n" if sign == "card" else b"# Tiny")
    if sign == "template":
        question = "Judge whether the Document meets the requirements based on the Query and the Instruct provided."
        (folder / "chat_template.jinja").write_text(question)
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tools.jinja").write_text("{{ tools }}")
    keys = keys_of(folder, "F32")
    assert (keys["qwen3.pooling_type"], keys["qwen3.classifier.output_labels"]) == (PoolingType.RANK, ["yes", "no"])
    assert keys["tokenizer.chat_templates"] == ["tools", "rerank"]
    assert "<Query>: {query}\n<Document>: {document}" in keys["tokenizer.chat_template.rerank"]
    output = make_checkpoint("qwen3").tensors["model.embed_tokens.weight" if is_tied else "lm_head.weight"]
    assert bytes_in(tmp_path / "out.gguf")["cls.output.weight"] == widen(output[[YES, NO]]).tobytes()


def test_a_reranker_must_score_by_yes_and_no(refused, write):
    folder = write(changed(SCORE, false_token_id=7), name="Qwen3-Reranker")
    refused(folder, "LogitScore", "'no'")
    write_tokenizer(folder, "llama-bpe", 264)
    refused(folder, "lacks 'yes'")


def test_pooling_wins_over_a_card_that_mentions_the_reranker(keys_of, write):
    folder = write(LAST)
    (folder / "README.md").write_text("## Qwen3-Reranker goes well with this")
    assert keys_of(folder)["qwen3.pooling_type"] == PoolingType.LAST


# ---- Remote ----


@pytest.mark.parametrize("modules", [[MEAN, DENSE, NORMALIZE], []], ids=["embedder", "reranker"])
def test_a_remote_checkpoint_gives_the_same_file(ggufkit, write, tmp_path, modules):
    folder = write(*modules, name="Tiny")
    (folder / "README.md").write_text("# Qwen3-Reranker")
    ggufkit("convert", folder, tmp_path / "local.gguf")
    with serve(tmp_path) as hub:
        hub.script = lambda request: Reply(file=folder / request.path.partition("/resolve/")[2].partition("/")[2])
        for source in "hf://owner/Tiny", f"{hub.url}/owner/Tiny/resolve/main":
            hub.log.clear()
            ggufkit("convert", source, tmp_path / "remote.gguf", "--force", env=hub.env())
            assert (tmp_path / "remote.gguf").read_bytes() == (tmp_path / "local.gguf").read_bytes()
            names = {request.path.rpartition("/")[2] for request in hub.log if "/resolve/" in request.path}
            absent = [name for name in names if not list(folder.rglob(name))]
            assert len(absent) <= 12, absent
        write_json(folder / "adapter_config.json", {})
        said = ggufkit("convert", "hf://owner/Tiny", tmp_path / "x.gguf", env=hub.env(), status=2).stderr
        assert "adapter_config.json: the folder holds an adapter" in said


# ---- In llama.cpp, against transformers ----

QUERY, DOCUMENT = "hello world", "one two"
ORACLES = {f"{kind}-both-ways": config_of(kind, is_causal=False) for kind in ("llama", "qwen2", "qwen3", "gpt2")}
ORACLES |= {kind: config_of(kind) for kind in ("qwen3", "mistral", "gemma2", "gemma3_text", "phi3", "qwen3_moe")}


@pytest.fixture(scope="module")
def computed(ggufkit, torch_python, tmp_path_factory):
    """Checkpoints that transformers made, each with its logits and its last hidden states."""
    root, jobs = tmp_path_factory.mktemp("embedders"), []
    reranker = make_checkpoint("qwen3").write(root / "Qwen3-Reranker")
    add_answers(reranker)
    ggufkit("convert", reranker, root / "first.gguf")
    prompt = gguf.GGUFReader(root / "first.gguf").fields["tokenizer.chat_template.rerank"].contents()
    for name, config in (ORACLES | {reranker.name: config_of("qwen3", max_position_embeddings=512)}).items():
        shutil.rmtree(root / name, ignore_errors=True)
        write_tokenizer(root / name, "llama-bpe", 300)
        add_answers(root / name)
        text = prompt.format(query=QUERY, document=DOCUMENT) if name == reranker.name else TEXTS[0]
        tokens = Tokenizer.from_file(str(root / name / "tokenizer.json")).encode(text).ids
        ids = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
        jobs.append({"folder": str(root / name), "config": config | ids, "tokens": tokens, "stacked": False})
    write_json(root / "jobs.json", jobs)
    torch_python(
        "-I", Path(__file__).parents[1] / "support/under_torch.py", root / "jobs.json", env={"HF_HUB_OFFLINE": "1"}
    )
    return root


@pytest.fixture
def embed(ggufkit, current, tmp_path):
    def run(folder, text, *flags, options=()):
        ggufkit("convert", folder, tmp_path / "out.gguf", "F32", "--force", *options)
        flags += ("-ctk", "f32", "-ctv", "f32", "-fa", "off", "-ngl", 0, "-fit", "off", "-c", 512, "-t", 1)
        command = "llama-embedding", "-m", tmp_path / "out.gguf", "-p", text, *flags
        outputs = (current(*command).stdout for _ in range(20))  # it may exit before its logger has printed everything
        return next(output for output in outputs if output.rstrip().endswith(("]]", "[no]")))

    return run


def distance(printed, wanted):
    """From a vector of length 1, as sentence-transformers' Normalize gives and llama.cpp's programs do by default."""
    (found,) = json.loads(printed)
    return np.linalg.norm(found - wanted / np.linalg.norm(wanted))


@pytest.mark.full
@pytest.mark.parametrize("name", ORACLES)
def test_embeddings_match_transformers(computed, embed, tmp_path, name):
    folder = shutil.copytree(computed / name, tmp_path / "model")
    hidden = np.fromfile(folder / "hidden.f32", np.float32).reshape(-1, 64)
    arguments = folder, TEXTS[0], "--embd-output-format", "array"
    for module, wanted in (LAST, hidden[-1]), (FIRST, hidden[0]), (MEAN, hidden.mean(0)):
        write_modules(folder, module, NORMALIZE)
        assert distance(embed(*arguments), wanted) < 2e-3
    if "both-ways" in name:
        assert distance(embed(*arguments, options=["--set-config=is_causal=true"]), wanted) > 0.05
    if ORACLES[name]["model_type"] == "qwen3":
        write_modules(folder, MEAN, DENSE, NORMALIZE)
        save(folder / "2_Dense/model.safetensors", LINEAR)
        assert distance(embed(*arguments), LINEAR["linear.weight"] @ wanted + LINEAR["linear.bias"]) < 2e-3


@pytest.mark.full
def test_a_rerankers_score_matches_transformers(computed, embed, current, tmp_path):
    logits = np.fromfile(computed / "Qwen3-Reranker/logits.f32", np.float32).reshape(-1, 320)[-1]
    printed = embed(computed / "Qwen3-Reranker", f"{QUERY}\t{DOCUMENT}", "--embd-normalize", -1)
    (score,) = (line.split()[-2] for line in printed.splitlines() if line.endswith("[yes]"))
    assert float(score) == pytest.approx(1 / (1 + np.exp(logits[NO] - logits[YES])), abs=1e-3)
    assert current.runs(tmp_path / "out.gguf")  # it can still write text
