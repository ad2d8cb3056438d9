"""The GitHub Action and the pre-commit hooks, run here as their services would run them."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from support.installed import ROOT
from support.models import Llama, make_model
from support.programs import Program

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
SOUND = make_model(Llama(layers=1)).pack()


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    (tmp_path / "work/deep down").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    Path("deep down/-a; b.gguf").write_bytes(SOUND)


@pytest.fixture
def action(ggufkit, tmp_path):
    def run(status=0, folders=f"{ggufkit.path.parent}:", **given):
        inputs = {name: about["default"] for name, about in ACTION["inputs"].items()} | given
        (step,) = ACTION["runs"]["steps"]
        env = {name: re.sub(r"\$\{\{ inputs\.(\w+) }}", lambda m: inputs[m[1]], v) for name, v in step["env"].items()}
        env |= {"GITHUB_ACTION_PATH": str(ROOT), "RUNNER_TEMP": str(tmp_path), "PATH": folders + os.environ["PATH"]}
        return Program(Path("bash"))("-eo", "pipefail", "-c", step["run"], env=env, status=status, timeout=1800)

    return run


def test_the_action_fails_on_a_broken_model_and_still_writes_sarif(action):
    assert "deep down/-a; b.gguf: passed" in action().stdout
    Path("::error::.GGUF").write_bytes(SOUND[:-9])
    first, *_, last = action(1, sarif="new/out.sarif").stdout.splitlines()
    assert last == first.replace("stop-commands::", "") + "::"
    assert json.loads(Path("new/out.sarif").read_text())["runs"][0]["results"][0]["ruleId"] == "truncated"
    action(files="\r\n  deep down/*.gguf\r\n", deep="False")


def test_the_action_passes_its_options_and_fails_if_nothing_matches(action):
    Path("my policy").write_text("version = 1\nmax-bpw = 8\n")
    action(1, policy="my policy")
    assert "none/*.gguf" in action(2, files="**/*.gguf\nnone/*.gguf").stderr
    assert "true or false" in action(2, strict="yes").stderr


@pytest.mark.full
def test_the_action_builds_ggufkit_if_it_is_not_there(action):
    assert shutil.which("ggufkit") is None
    assert "passed" in action(folders="").stdout


@pytest.mark.full
def test_actionlint_accepts_the_workflow_in_the_manual():
    path = Path(os.environ["GGUFKIT_CACHE"]) / "consumers/bin/actionlint"
    if not path.is_file():
        pytest.skip("actionlint is not in the cache: install micromamba and run ./dev test --full")
    steps = re.search(r"(?s)```yaml\n(- uses: .*?)```", (ROOT / "docs/guides/check.md").read_text())[1]
    Program(Path("git"))("init")
    Path(".github/workflows").mkdir(parents=True)
    shutil.copy(ROOT / "action.yml", ".")
    for text, status in (steps, 0), (steps.replace("policy:", "polcy:"), 1):
        job = {"runs-on": "ubuntu-latest", "steps": yaml.safe_load(text.replace("OWNER/ggufkit@COMMIT", "./"))}
        Path(".github/workflows/check.yml").write_text(json.dumps({"on": "push", "jobs": {"check": job}}))
        Program(path)(status=status)


@pytest.mark.full
@pytest.mark.parametrize("hook", ["ggufkit-check", "ggufkit-check-system"])
def test_pre_commit_refuses_a_broken_model(ggufkit, tmp_path, hook):
    if not (ROOT / ".git").exists():
        pytest.skip("the source is not a git checkout")
    git, pre_commit = Program(Path("git")), Program(Path(sys.executable).with_name("pre-commit"))
    commit = git("-C", ROOT, "rev-parse", "HEAD").stdout.strip()
    config = {"repos": [{"repo": str(ROOT), "rev": commit, "hooks": [{"id": hook}]}]}
    Path(".pre-commit-config.yaml").write_text(json.dumps(config))
    env = {"PRE_COMMIT_HOME": str(tmp_path / "home"), "PYTHONPATH": ""}
    env |= {"PATH": f"{ggufkit.path.parent}:{os.environ['PATH']}"} if hook.endswith("system") else {}
    git("init")
    git("add", ".")
    assert "Passed" in pre_commit("run", env=env, timeout=3600).stdout
    Path("cut.GGUF").write_bytes(SOUND[:-9])
    git("add", ".")
    assert "[truncated]" in pre_commit("run", env=env, status=1).stdout
