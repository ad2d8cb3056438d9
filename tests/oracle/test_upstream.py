"""ggufkit against current llama.cpp on every architecture: `./dev upstream`, and `check` on damaged files."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from support.programs import Program
from upstream import differences
from upstream.damage import disagreements, spare_tensors
from upstream.ours import MODELS

pytestmark = pytest.mark.full
EACH = 70  # damaged files of each model: ten of each kind
LEAST_AGREEMENT = 0.99


def command(*args):
    """Returns the differences. The count at the end shows that the command got through them all."""
    result = Program(Path(sys.executable))("-m", "upstream", *args, status=None, timeout=3600)
    lines = result.stdout.splitlines()
    assert (result.returncode, result.stderr) == (1 if lines else 0, f"{len(lines)} differences\n")
    return lines


@pytest.mark.usefixtures("tiny_models")
@pytest.mark.parametrize("part", ["tables", "kept", "keys", "tensors", "sizes"])
def test_nothing_differs(part):
    assert command("--part", part) == []


@pytest.mark.usefixtures("tiny_models")
def test_a_newer_tree_shows_its_differences(upstream, tmp_path):
    for name in "include", "ggml/include":
        shutil.copytree(upstream.tree / name, tmp_path / name)
    (tmp_path / "src").mkdir()
    arch, vocab = upstream.text("src/llama-arch.cpp"), upstream.text("src/llama-vocab.cpp")
    arch += '{ LLM_ARCH_NOVEL, "novel" }, { LLM_TENSOR_GADGET, "gadget" },'
    arch += "{LLM_TENSOR_GADGET, {LLM_TENSOR_LAYER_INPUT, GGML_OP_GET_ROWS}},"
    (tmp_path / "src/llama-arch.cpp").write_text(arch.replace('"gptj"', '"novel"'))
    (tmp_path / "src/llama-vocab.cpp").write_text(vocab.replace('== "smollm"', '== "smollm9"'))
    assert [line.partition(", and")[0] for line in command("--tree", tmp_path, "--part", "tables", "bert")] == [
        "architecture gptj: only ggufkit has it",
        "architecture novel: only llama.cpp has it",
        "architecture novel: it has no tiny model, so add its keys to tests/upstream/ours.py",
        "pre-tokenizer smollm: only ggufkit has it",
        "pre-tokenizer smollm9: only llama.cpp has it",
        "tensor gadget.weight: llama.cpp loads it as [('input', 'get_rows')]",
    ]


def test_a_key_a_tensor_and_a_kept_rule_that_differ_are_found(ggufkit, upstream, judges, tiny_models, tmp_path):
    """A script stands in for a ggufkit that lags: it overlooks two faults, and it quantizes no embedding."""
    script = tmp_path / "lagging"
    script.write_text(f"""#!{sys.executable} -S
import json, subprocess, sys
report = json.loads(subprocess.run(["{ggufkit.path}", *sys.argv[1:]], capture_output=True).stdout)
places = {{"llama.context_length", "output_norm.weight"}}
report["findings"] = [f for f in report.get("findings", []) if not places & {{f["key"], f["tensor"]}}]
report["tensors"] = [t for t in report.get("tensors", []) if t["name"] != "token_embd.weight"]
print(json.dumps(report))
""")
    script.chmod(0o755)
    lagging, model = replace(judges, ggufkit=Program(script)), tiny_models["llama-dense"]
    found = [*differences.keys(lagging, model), *differences.tensors(lagging, model)]
    assert [line.partition(": MISSED")[0] for line in found] == [
        "retype llama.context_length",
        "drop llama.context_length",
        "drop output_norm.weight",
        "retype output_norm.weight to F16",
    ]
    assert list(differences.kept(upstream, lagging, model)) == ["token_embd.weight: only ggufkit keeps its type"]


@pytest.mark.parametrize(("whose", "least_models", "least_files"), [("theirs", 150, 10_000), ("ours", 35, 2_000)])
def test_check_agrees_with_the_loader_on_damaged_files(judges, tiny_models, whose, least_models, least_files):
    models = {name: model for name, model in tiny_models.items() if (name in MODELS) == (whose == "ours")}
    assert len(models) >= least_models
    assert {name: (judges.refusal(m), judges.findings(m)) for name, m in models.items()} == dict.fromkeys(
        models, ("", [])
    )

    spares, n_files = spare_tensors(tiny_models.values()), EACH * len(models)
    found = [
        f"{name}: {line}" for name, model in models.items() for line in disagreements(judges, model, spares, EACH, 0)
    ]
    print(*found, f"{len(found)} of {n_files} files differ", sep="\n")
    assert n_files >= least_files
    assert len(found) <= (1 - LEAST_AGREEMENT) * n_files
