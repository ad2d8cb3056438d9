"""The model card and the sampling settings become keys, as they do in llama.cpp's converter."""

import json
import re
import sys
from pathlib import Path

import pytest

from support.checkpoints import make_checkpoint
from support.programs import Program
from support.tokenizer_files import write_json

CARD = """---
license: [apache-2.0, mit]
license_name: Acme licence
license_link: https://example.com/LICENSE
model_creator: &maker Acme
organization: *maker
language:
- en
- no
tags: [chat, "größe"]
pipeline_tag: text-generation
base_model:
- mistralai/Mistral-7B-v0.1
- https://huggingface.co/meta-llama/llama-3.2-1b_chat
- https://example.com/model
- name: Own
  doi: 10.1/x
datasets: HuggingFaceH4/ultrachat_200k
model-index:
- results: [{task: {type: x}, metrics: [{value: 1}]}]
---
# A model

---
license: not this
"""
KEYS = {
    "author": "Acme",
    "organization": "Acme",
    "license": "apache-2.0,mit",
    "license.name": "Acme licence",
    "license.link": "https://example.com/LICENSE",
    "base_model.count": 4,
    "base_model.0.name": "Mistral 7B v0.1",
    "base_model.0.version": "v0.1",
    "base_model.0.organization": "Mistralai",
    "base_model.0.repo_url": "https://huggingface.co/mistralai/Mistral-7B-v0.1",
    "base_model.1.name": "Llama 3.2 1b_chat",
    "base_model.1.organization": "Meta Llama",
    "base_model.1.repo_url": "https://huggingface.co/meta-llama/llama-3.2-1b_chat",
    "base_model.2.repo_url": "https://example.com/model",
    "base_model.3.name": "Own",
    "base_model.3.doi": "10.1/x",
    "dataset.count": 1,
    "dataset.0.name": "Ultrachat_200K",
    "dataset.0.organization": "HuggingFaceH4",
    "dataset.0.repo_url": "https://huggingface.co/datasets/HuggingFaceH4/ultrachat_200k",
    "tags": ["chat", "größe", "text-generation"],
    "languages": ["en", "no"],
}
SAMPLING = {"sequence": "top_k;temperature", "top_k": 20, "top_p": 0.75, "min_p": 0.125, "xtc_probability": 0.5}
SAMPLING |= {"xtc_threshold": 0.25, "penalty_last_n": -1, "mirostat": 2, "mirostat_tau": 4.0, "mirostat_eta": 0.5}
GENERATION = SAMPLING | {"temperature": 0.5, "repetition_penalty": 1.25}
OWN = re.compile(r"general\.(architecture|type|name|size_label|file_type|quantization_version)$")


@pytest.fixture
def folder(tmp_path):
    return make_checkpoint(num_hidden_layers=1).write(tmp_path / "model")


@pytest.fixture
def convert(ggufkit, folder):
    def run(card, *options):
        (folder / "README.md").write_bytes(card)
        run.out = folder.parent / "out.gguf"
        run.said = ggufkit("convert", folder, run.out, "--force", *options).stderr
        keys = ggufkit.json("inspect", run.out)["metadata"]
        return {n[8:]: value for n, value in keys.items() if n.startswith("general.") and not OWN.match(n)}

    return run


@pytest.mark.parametrize(
    "card",
    [
        CARD.encode(),
        CARD.replace("\n", "\r\n").encode("utf-8-sig"),
        CARD.encode("utf-16"),
        CARD.replace("- en\n- no", "\t- en\n\t- no").encode() + b"caf\xe9",
        CARD.replace("\n", "\r").encode(),
        CARD.replace("---\n# A", "...\n# A").encode(),
        b" \n\n<!-- a\n---\n-->\n<!-- b -->\n" + CARD.encode(),
        CARD.replace("license: [", "License: [").replace("base_model", "BASE_MODEL").encode(),
        CARD.replace("language:\n- en\n- no", "spoken: &all [en, no]\nlanguage: *all").encode(),
    ],
    ids=["plain", "windows", "utf-16", "tabs and Latin-1", "CR", "dots", "comments", "capitals", "alias"],
)
def test_the_card_becomes_keys(convert, card):
    assert convert(card) == KEYS
    assert "warning" not in convert.said


def test_the_output_passes_the_manuals_policy(ggufkit, convert, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/guides/check.md").read_text(encoding="utf-8")
    policy = tmp_path / "models.policy"
    policy.write_text(re.search(r"```ini\n(.*?)```", manual, re.DOTALL)[1])
    convert(CARD.encode(), "Q4_0")
    ggufkit("check", convert.out, "--policy", policy)
    assert convert(CARD.encode(), "Q4_0", "--skip-file", "README.md") == {}
    assert "general.license" in ggufkit("check", convert.out, "--policy", policy, status=1).stdout


def test_a_path_in_the_card_is_not_published(convert):
    keys = convert(b"---\nbase_model: /home/kim/runs/tuned\ndatasets: [./data/chats.jsonl]\nlicense: ~\n---\n")
    assert keys == {
        "base_model.count": 1,
        "base_model.0.name": "Tuned",
        "dataset.count": 1,
        "dataset.0.name": "Chats.Jsonl",
    }


@pytest.mark.parametrize("card", [b"", b"# Title\n", b"---\n---\n", b"# Caf\xe9 noir\n"])
def test_a_card_without_front_matter_gives_nothing(convert, card):
    assert (convert(card), "warning" in convert.said) == ({}, False)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"license: mit\ntags: a: b", "line 3"),
        (b"- a", "no keys"),
        (b"a: " + b"[" * 100, "too deeply"),
        (b"license: mit\n\nauthor: Jos\xe9", "line 4.*save the file as UTF-8"),
        (b"license: mit\n\nauthor: \x01", "line 4.*control characters"),
        (b"license: *mine", "line 2.*no anchor"),
    ],
)
def test_a_faulty_card_gets_a_warning(convert, text, words):
    assert convert(b"---\n" + text + b"\n---\n") == {}
    assert re.search(f"README.md: .*{words}.*without its licence", convert.said)


def test_a_fence_that_is_not_closed_gets_a_warning(convert):
    assert convert(b"\n---\nlicense: mit\n# Title\n") == {}
    assert "no line of '---' ends the YAML that starts at line 3" in convert.said


def test_the_cards_name_may_be_in_any_case(ggufkit, folder, tmp_path):
    (folder / "readme.md").write_text("---\nlicense: mit\n---\n")
    ggufkit("convert", folder, tmp_path / "out.gguf")
    assert ggufkit.json("inspect", tmp_path / "out.gguf")["metadata"]["general.license"] == "mit"


def test_every_sampling_setting_is_kept(convert, folder):
    write_json(folder / "generation_config.json", GENERATION)
    wanted = SAMPLING | {"temp": 0.5, "penalty_repeat": 1.25}
    assert convert(b"") == {f"sampling.{name}": value for name, value in wanted.items()}
    write_json(folder / "generation_config.json", {"top_k": 2.5, "top_p": None})
    assert convert(b"") == {}
    assert "without 'top_k'" in convert.said


PEER = """
import json, sys, gguf
from pathlib import Path
writer = gguf.GGUFWriter(None, "llama")
gguf.Metadata.load(model_path=Path(sys.argv[1])).set_gguf_meta_model(writer)
print(json.dumps({name: found.value for name, found in writer.kv_data[0].items()}))
"""


@pytest.mark.full
def test_the_keys_are_the_converters(convert, current, folder):
    """Its link to a dataset lacks "datasets/", and leads nowhere. It also guesses a base name from the folder's."""
    write_json(folder / "generation_config.json", GENERATION)
    ours = convert(CARD.encode())
    said = Program(Path(sys.executable))("-c", PEER, folder, env={"PYTHONPATH": str(current.source / "gguf-py")})
    theirs = {name[8:]: value for name, value in json.loads(said.stdout).items() if not OWN.match(name)}
    ours["dataset.0.repo_url"] = ours["dataset.0.repo_url"].replace("datasets/", "")
    theirs.pop("basename", None)
    assert ours == theirs
