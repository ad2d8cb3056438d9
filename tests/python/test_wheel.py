"""The wheel and an install from git, each in a fresh environment outside the checkout."""

import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from support.installed import ROOT
from support.measuring import random_text
from support.models import Llama, make_imatrix, make_model
from support.programs import Program
from support.releases import assert_whole, uploaded

pytestmark = pytest.mark.full
LONG = 3600  # seconds, for a build
TOOLS = Path(sys.executable).parent
JOB = ["release", "model.gguf", "--types", "Q4_K_M,5bpw", "--imatrix", "imatrix.gguf"]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH")
    source = make_model(Llama())
    source.write(Path("model.gguf"))
    make_imatrix(source).write(Path("imatrix.gguf"))
    random_text(Path("text.txt"), 200)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    build = tmp_path_factory.mktemp("build")
    Program(ROOT / "dev")("wheel", env={"GGUFKIT_BUILD": str(build)}, timeout=LONG)
    (path,) = build.glob("wheel/*.whl")
    return path


def install(*requirement):
    Program(Path(sys.executable))("-m", "venv", "env")
    Program(Path("env/bin/pip"))("install", *requirement, timeout=LONG)
    return Program(Path("env/bin/python")), Program(Path("env/bin/ggufkit"))


def assert_works(python, command, ggufkit):
    python(shutil.copy(ROOT / "tests/support/python_example.py", "."))
    command(*JOB, "ours")
    ggufkit(*JOB, "wanted")
    assert assert_whole(Path("ours")) == uploaded(Path("wanted"))
    assert python("-m", "ggufkit", "--version").stdout == ggufkit("--version").stdout


def test_the_wheel_holds_its_libraries_and_runs_models_with_the_extra(ggufkit, wheel):
    assert ("abi3-manylinux" in wheel.name, "ggufkit/py.typed" in zipfile.ZipFile(wheel).namelist()) == (True, True)
    assert "manylinux" in Program(TOOLS / "auditwheel")("show", wheel).stdout
    python, command = install(wheel)
    assert_works(python, command, ggufkit)
    (library,) = Path("env").resolve().glob("lib/*/site-packages/ggufkit/libggufkit.so")
    (jansson,) = (line for line in Program(Path("ldd"))(library).stdout.splitlines() if "jansson" in line)
    assert "ggufkit.libs" in jansson

    running = ["release", "model.gguf", "run", "--types", "IQ2_M", "--eval", "text.txt", "--context", 32, "--chunks", 2]
    assert "ggufkit[llama]" in command(*running, status=2).stderr
    Program(Path("env/bin/pip"))("install", f"{wheel}[llama]", timeout=LONG)
    kld = command.json(*running)["files"][0]["kld"]
    arguments = "'model.gguf', 'run/model-IQ2_M.gguf', 'text.txt', context=32, chunks=2"
    code = f"import ggufkit; print(ggufkit.evaluate({arguments}).kld)"
    assert float(python("-c", code).stdout) == kld > 0

    (installed,) = library.parents[1].glob("llama_cpp_python-*.dist-info")
    installed.rename(installed.with_name("llama_cpp_python-9.9.9.dist-info"))
    assert "ggufkit[llama]" in command("check", "model.gguf", "--load", status=2).stderr


def test_uvx_runs_the_wheel(wheel, tmp_path):
    env = {"UV_CACHE_DIR": str(tmp_path / "cache"), "UV_PYTHON": sys.executable}
    assert "passed" in Program(TOOLS / "uvx")("--from", wheel, "ggufkit", "check", "model.gguf", env=env).stdout


def test_pip_installs_the_last_commit(ggufkit):
    if not (ROOT / ".git").exists():
        pytest.skip("the source is not a git checkout")
    assert_works(*install(f"git+file://{ROOT}"), ggufkit)
