"""The README's first command, and the examples that must run after it."""

import os
import re
import urllib.request
from pathlib import Path

import pytest

from support.programs import Program

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"(?ms)^```sh\n(.*?)^```", (ROOT / "README.md").read_text(encoding="utf-8"))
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


@pytest.mark.full
def test_the_examples_run_as_written(ggufkit, peer, tmp_path):
    checkpoint = re.search(r"hf://(\S+)", BLOCKS[1])[1]
    hub = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
    try:
        urllib.request.urlopen(f"{hub}/{checkpoint}/resolve/main/config.json", timeout=20).close()
    except OSError as error:
        pytest.skip(f"the hub does not answer: {error}")
    folder = tmp_path / "build" / "demo"  # the demo leaves this folder, and the command beside it
    folder.mkdir(parents=True)
    (tmp_path / "build" / "tools").symlink_to(ggufkit.path.parent)
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    bash("-ec", BLOCKS[1], cwd=tmp_path, timeout=1800)
    for name in "model", "model-IQ3_M", "best":
        peer.load(folder / f"{name}.gguf")
