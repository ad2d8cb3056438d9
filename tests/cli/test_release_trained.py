"""Whole releases of trained models from the hub, as llama.cpp and Ollama use them."""

import json
import os
import re
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

from support.programs import Program
from support.releases import assert_whole, card_rows

pytestmark = pytest.mark.full
TEXT = Path("/usr/share/common-licenses/GPL-3")
CHUNKS = 1


def ask_ollama(folder, question):
    """Makes a model as the card says, on a server of its own."""
    path = Path(os.environ["GGUFKIT_CACHE"]) / "consumers/bin/ollama"
    if not path.is_file():
        pytest.skip("Ollama is not in the cache: install micromamba and run ./dev test --full")
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    env = {"OLLAMA_HOST": host, "HOME": str(folder.parent), "OLLAMA_NO_CLOUD": "1"}
    (folder / "Modelfile").write_text(re.search(r"echo '(FROM .*?)'", (folder / "README.md").read_text())[1])
    with subprocess.Popen(
        [path, "serve"], env=os.environ | env, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
    ) as server:
        try:
            while Program(path)("list", env=env, status=None).returncode and server.poll() is None:
                time.sleep(0.2)
            Program(path)("create", "my-model", env=env, cwd=folder)
            options = {"temperature": 0, "num_predict": 12, "num_ctx": 512}
            body = {"model": "my-model", "prompt": question, "raw": True, "stream": False, "options": options}
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"http://{host}/api/generate", json.dumps(body).encode(), timeout=300) as reply:
                return json.load(reply)["response"]
        finally:
            server.terminate()


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolVLM-256M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"])
def test_one_command_makes_a_release_that_others_run(ggufkit, current, tmp_path, name):
    if not TEXT.is_file():
        pytest.skip("the text is one of Debian's licences")
    folder = tmp_path / "release"
    request = ["release", f"hf://{name}", folder, "--eval", TEXT, "--chunks", CHUNKS]
    report = ggufkit.json(*request, timeout=3600)
    print(f"{name}: {report['seconds']:.0f} s, forecast {report['estimated_seconds']:.0f} s; {report['warnings']}")
    files, rows = assert_whole(folder), card_rows(folder)
    assert (len(rows), bool(report["projector"])) == (25, "VLM" in name)
    started = time.monotonic()
    assert all(file["reused"] for file in ggufkit.json(*request)["files"])
    print(f"A second run took {time.monotonic() - started:.1f} s.\n{(folder / 'README.md').read_text()}")

    models = {file["type"]: folder / file["file"] for file in report["files"]}
    for model in models.values():
        current.load(model)
    if report["projector"]:
        ggufkit("check", folder / report["projector"], "--base", models["Q4_K_M"], "--strict")
    ggufkit("convert", f"hf://{name}", tmp_path / "source.gguf", timeout=1800)
    options = ["-c", 512, "-b", 512, "--kl-divergence-base", tmp_path / "logits"]
    current("llama-perplexity", "-m", tmp_path / "source.gguf", "-f", TEXT, "--chunks", CHUNKS, *options)
    for kind in "IQ2_M", "Q4_K_M", "Q6_K_L":
        theirs = float(re.search(r"Mean +KLD: +(\S+)", current.comparison(models[kind], *options))[1])
        print(f"{kind}: the card has {rows[kind]['KL divergence']}, and llama-perplexity gives {theirs}")
        assert float(rows[kind]["KL divergence"].split()[0]) == pytest.approx(theirs, rel=0.02)
    assert assert_whole(folder) == files
    assert "Paris" in ask_ollama(folder, "The capital of Germany is Berlin. The capital of France is")
