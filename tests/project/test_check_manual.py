"""Each rule is described and has a test, and the manual's CI recipe works."""

import os
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from gguf import GGUFReader

from support.container import Kind
from support.models import Llama, make_model
from support.programs import Program

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def rules(ggufkit):
    return ggufkit.json("check", "--list-rules")["rules"]


def test_every_rule_has_an_id_of_its_own_a_cause_and_a_remedy(ggufkit, rules):
    assert len({rule["rule"] for rule in rules}) == len(rules)
    listing = ggufkit("check", "--list-rules").stdout
    for rule in rules:
        assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", rule["rule"])
        assert (rule["cause"][-1], rule["remedy"][-1]) == (".", ".")
        assert "{rule} ({severity})\n    {cause}\n    {remedy}\n".format(**rule) in listing


def test_every_rule_is_named_by_a_test(rules):
    text = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*") if path.suffix in (".py", ".c"))
    named = set(re.findall(r"""(?<=["'\[])[a-z0-9-]+(?=["'\]])""", text))
    named |= {name.lower().replace("_", "-") for name in re.findall(r"GK_RULE_(\w+)", text)}
    assert [rule["rule"] for rule in rules if rule["rule"] not in named] == []


def first_block(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/guides/check.md").read_text(), re.DOTALL)[1]


@pytest.mark.parametrize("fault", [None, "truncated", "non-finite", "policy-key", "policy-bpw", "check"])
def test_the_ci_recipe_fails_a_build_on_a_broken_model(ggufkit, tmp_path, fault):
    model = make_model(Llama(layers=1))
    if fault != "policy-key":
        model.set("general.license", Kind.STRING, "mit")
    (tmp_path / "models").mkdir()
    (tmp_path / "models.policy").write_text(first_block("ini"))
    path = tmp_path / "models" / "model.gguf"
    if fault != "check":  # no model was made at all
        ggufkit("quantize", model.write(tmp_path / "f16.gguf"), path, "F16" if fault == "policy-bpw" else "Q4_K_M")
    if fault == "truncated":
        os.truncate(path, path.stat().st_size - 1000)
    if fault == "non-finite":
        GGUFReader(path, "r+").tensors[0].data.fill(0xFF)

    env = {"PATH": f"{ggufkit.path.parent}:{os.environ['PATH']}"}
    status = {None: 0, "check": 2}.get(fault, 1)
    Program(Path("sh"))("-ec", first_block("sh"), env=env, cwd=tmp_path, status=status)
    report = ElementTree.parse(tmp_path / "models.xml")
    failed = [case.get("name") for tag in ("failure", "error") for case in report.findall(f".//testcase[{tag}]")]
    assert fault in failed if fault else not failed
