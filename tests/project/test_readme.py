"""The README's first command, and the examples and the tutorial that must run after it."""

import os
import re
import urllib.request
from pathlib import Path

import pytest

from support.checkpoints import make_checkpoint
from support.programs import Program
from support.server import Reply, serve

ROOT = Path(__file__).parents[2]


def blocks_of(page):
    return re.findall(r"(?ms)^```sh\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"))


BLOCKS = blocks_of("README.md")
bash = Program(Path("bash"))

# Stand-ins for what ./dev calls. Meson's ends the run, and ./dev then prints what it was given.
TOOLS = {
    "dpkg-query": "echo installed",
    "micromamba": 'mkdir -p "$5/bin" "$5/include"; touch "$5/include/llama.h"; cp "$0" "$5/bin/llama-quantize"',
    "meson": 'echo meson "$@"; exit 1',
}


def test_the_demo_installs_llama_cpp_before_it_builds(tmp_path):
    for name, script in TOOLS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    folders = {"GGUFKIT_CACHE": str(tmp_path / "cache"), "GGUFKIT_BUILD": str(tmp_path / "build"), "GGUFKIT_PEER": ""}
    env = folders | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    result = bash("-c", BLOCKS[0].splitlines()[0], cwd=ROOT, env=env, status=2)
    assert f"-Dllama_prefix={tmp_path}/cache/peer" in result.stderr


@pytest.fixture(params=["mock", pytest.param("real", marks=pytest.mark.full)])
def hub(request, tmp_path):
    """The environment for the real hub, or for a mock that has a tiny checkpoint under every name."""
    if request.param == "real":
        checkpoint = re.search(r"hf://(\S+)", BLOCKS[1])[1]
        address = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
        try:
            urllib.request.urlopen(f"{address}/{checkpoint}/resolve/main/config.json", timeout=20).close()
        except OSError as error:
            pytest.skip(f"the hub does not answer: {error}")
        yield {}
        return
    folder = make_checkpoint(hidden_size=256, intermediate_size=256).write(tmp_path / "checkpoint")
    with serve(folder) as server:
        server.script = lambda asked: Reply(file=folder / asked.path.rpartition("/")[2])
        yield server.env()


def test_the_examples_run_as_written(ggufkit, peer, hub, tmp_path):
    folder = tmp_path / "build" / "demo"  # the demo leaves this folder, and the command beside it
    folder.mkdir(parents=True)
    (tmp_path / "build" / "tools").symlink_to(ggufkit.path.parent)
    bash("-ec", "".join(BLOCKS[1:]), cwd=tmp_path, env=hub, timeout=1800)
    peer.load(folder / "model-q4.gguf")


def test_the_tutorial_runs_as_written_and_gives_what_it_says(ggufkit, peer, hub, tmp_path):
    if not Path("/usr/share/common-licenses").is_dir():
        pytest.skip("the tutorial takes its texts from Debian's licences")
    env = hub | {"PATH": f"{ggufkit.path.parent}:{os.environ['PATH']}"}
    said = bash("-ec", "".join(blocks_of("docs/tutorial.md")), cwd=tmp_path, env=env, timeout=1800).stdout
    assert "model-q4.gguf: passed" in said
    assert (tmp_path / "model-best.gguf").stat().st_size <= (tmp_path / "model-q4.gguf").stat().st_size
    mix, target = map(float, re.findall(r"(?m)^KL divergence +(\S+)", said))
    assert min(mix, target) > 0
    if not hub:  # the mock's random weights say nothing about quality
        assert target < mix
        assert 0.01 < mix < 0.1
    peer.load(tmp_path / "model-best.gguf")
    assert "upload is ready to upload" in said
