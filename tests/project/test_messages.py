"""The libraries name an option by its id, and the command prints the option's flag in place of the id."""

import re
from pathlib import Path

import pytest

from support.models import Llama, make_model

ROOT = Path(__file__).parents[2]
TOKEN = re.compile(r"""/\*.*?\*/|'(?:\\.|[^'\\])'|"(?:\\.|[^"\\\n])*\"""", re.S)
# A recipe may hold the first, a warning advises the next two, and `place` prints the rest.
NAMES = "tensor-type yarn-beta-fast yarn-beta-slow swa-full no-op-offload no-mmproj-offload embeddings pooling"
LLAMA_CPP_ARGUMENTS = {f'"--{name}"' for name in NAMES.split()}


@pytest.fixture(scope="module")
def strings():
    """Every string in the libraries, with its file. The rules' remedies may name commands, and are left out."""
    paths = [path for top in ("libgguf", "quant", "backends") for path in (ROOT / top).rglob("*.[ch]")]
    return [
        (path.relative_to(ROOT).as_posix(), token)
        for path in paths
        if path.parent != ROOT / "libgguf/rules"
        for token in TOKEN.findall(path.read_text())
        if token.startswith('"')
    ]


def test_no_message_names_a_flag(strings):
    flags = [(name, text) for name, text in strings if re.search(r"(?<![\w-])--[a-z]", text)]
    assert [(name, text) for name, text in flags if text not in LLAMA_CPP_ARGUMENTS] == []


def test_the_command_has_a_spelling_for_every_id(strings):
    commands = "".join(path.read_text() for path in (ROOT / "tools").rglob("*.[ch]"))
    spelt = set(re.findall(r'\{"(\w+)", "', (ROOT / "tools/cli/print.c").read_text()))
    ids = {found for _, text in strings for found in re.findall(r"`(\w+)`", text)}
    assert "replace" in ids
    assert {name for name in ids - spelt if f'"--{name.replace("_", "-")}"' not in commands} == set()


@pytest.mark.parametrize("name", ["a`replace`.gguf", "a `replace` b.gguf", "`resume`"])
def test_a_users_text_is_not_respelt(ggufkit, tmp_path, name):
    assert f"{tmp_path / name}: " in ggufkit("inspect", tmp_path / name, status=2).stderr


def test_a_models_text_is_not_respelt(ggufkit, tmp_path):
    model, named = make_model(Llama(layers=1)).write(tmp_path / "in.gguf"), tmp_path / "named.gguf"
    ggufkit("edit", model, named, "--rename-tensor", "output_norm.weight=a `replace` b", "--no-check")
    assert "'a `replace` b'" in ggufkit("check", named, status=1).stdout
