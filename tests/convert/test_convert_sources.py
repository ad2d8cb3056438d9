"""`convert` on checkpoints that are large, remote or real."""

import os
import re
import sys
from pathlib import Path

import pytest
from test_quantize_limits import MEASURE, MIB

from support.checkpoints import config_of, make_checkpoint, shapes_of, write_large
from support.programs import Program
from support.server import Reply, serve
from support.trained import CHECKPOINTS

# ---- Large ----

EXPERTS = config_of("qwen3_moe", hidden_size=2048, moe_intermediate_size=1024, num_experts=36, num_hidden_layers=1)
STACKS = {"gate_up_proj": (36, 2048, 2048), "down_proj": (36, 2048, 1024)}
GPT2 = config_of("gpt2", n_embd=2816, n_layer=1)


def stacked_shapes():
    yield from ((name, shape) for name, shape in shapes_of(EXPERTS) if ".experts." not in name)
    yield from ((f"model.layers.0.mlp.experts.{name}", shape) for name, shape in STACKS.items())


@pytest.mark.parametrize(
    ("config", "shapes", "dtype"),
    [(EXPERTS, stacked_shapes(), "BF16"), (EXPERTS, shapes_of(EXPERTS), "BF16"), (GPT2, shapes_of(GPT2), "F32")],
    ids=["stacked experts", "separate experts", "transposes"],
)
def test_memory_is_bounded_for_any_thread_count(ggufkit, tmp_path, config, shapes, dtype):
    if os.environ.get("GGUFKIT_SANITIZED"):
        pytest.skip("AddressSanitizer's own memory would be counted")
    folder = write_large(tmp_path / "model", config, shapes, dtype, sparse=True)
    assert (folder / "model.safetensors").stat().st_size > 360 * MIB
    command = [ggufkit.path, "convert", folder, tmp_path / "out.gguf", "Q1_0", "--no-check", "--threads", 5000]
    peak = int(Program(Path(sys.executable))("-I", "-S", "-c", MEASURE, *command, "--backend", "cpu").stdout)
    assert peak * (1 if sys.platform == "darwin" else 1024) <= 256 * MIB


# ---- Remote ----


@pytest.fixture
def hub(tmp_path):
    with serve(tmp_path) as server:
        yield server


@pytest.mark.parametrize("kind", ["mixtral", "gpt2"])
def test_a_remote_checkpoint_gives_the_same_file_from_few_requests(ggufkit, hub, tmp_path, kind):
    sizes = {"hidden_size": 512, "intermediate_size": 512, "num_local_experts": 4, "n_embd": 512}
    folder = make_checkpoint(kind, **sizes).write(tmp_path / "Tiny", shards=2)
    hub.script = lambda request: Reply(file=folder / request.path.rpartition("/")[2])
    ggufkit("convert", folder, tmp_path / "local.gguf")
    for source in "hf://owner/Tiny", f"{hub.url}/owner/Tiny/resolve/main/?key=secret":
        hub.log.clear()
        ggufkit("convert", source, tmp_path / "remote.gguf", "--force", env=hub.env())
        assert (tmp_path / "remote.gguf").read_bytes() == (tmp_path / "local.gguf").read_bytes()
        size = sum(path.stat().st_size for path in folder.iterdir())
        assert hub.sent < 1.2 * size
        assert len(hub.log) < 40 + size / (256 << 10)  # this server names no commit, so each file is asked twice


def test_a_remote_shard_that_is_missing_is_named_without_the_urls_secrets(ggufkit, hub, tmp_path):
    (make_checkpoint().write(tmp_path / "Tiny", shards=2) / "model-00002-of-00002.safetensors").unlink()
    error = ggufkit("convert", f"{hub.url}/Tiny?key=secret", tmp_path / "out.gguf", env=hub.env(), status=2).stderr
    assert "/Tiny/model-00002-of-00002.safetensors: shard 2 of 2: the file is missing" in error
    assert "secret" not in error


def test_a_server_that_forbids_what_it_lacks_is_asked_for_the_index(ggufkit, hub, tmp_path):
    folder = make_checkpoint().write(tmp_path / "Tiny", shards=2)
    ggufkit("convert", folder, tmp_path / "local.gguf")
    with serve(tmp_path) as bucket:
        bucket.script = lambda request: None if (tmp_path / request.path[1:]).exists() else Reply(403)
        command = ["convert", f"{bucket.url}/Tiny", tmp_path / "remote.gguf", "--force"]
        said = ggufkit(*command, env=hub.env()).stderr
        assert (tmp_path / "remote.gguf").read_bytes() == (tmp_path / "local.gguf").read_bytes()
        assert (said.count("warning"), "chat_template.jinja" in said, "safetensors" in said) == (1, True, False)
        for name in "model-00002-of-00002.safetensors", "config.json":
            (folder / name).unlink()
            assert f"{name}: HTTP 403" in ggufkit(*command, env=hub.env(), status=2).stderr


@pytest.mark.parametrize(
    ("command", "page"),
    [("convert", ""), ("convert", "/tree/main"), ("inspect", "?library=x"), ("inspect", "/blob/main/m.gguf")],
)
def test_the_address_of_a_page_on_the_hub_gets_advice(ggufkit, hub, tmp_path, command, page):
    hub.script = lambda request: Reply(404) if request.path.endswith(".json") else Reply(200, b"<!doctype html><html>")
    out = [tmp_path / "out.gguf"] if command == "convert" else []
    said = ggufkit(command, f"{hub.url}/owner/Tiny{page}", *out, env=hub.env(), status=2).stderr
    assert "give hf://owner/Tiny," in said
    assert "/resolve/" in said


# ---- Cached ----

COMMIT = "1" * 40


@pytest.fixture
def snapshot(tmp_path):
    repository = tmp_path / "hf-home/hub/models--owner--Tiny"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(COMMIT)
    return make_checkpoint().write(repository / "snapshots" / COMMIT, shards=2)


def test_offline_only_a_note_proves_that_a_file_does_not_exist(ggufkit, hub, snapshot, tmp_path):
    def convert(status=0):
        env = hub.env(HF_HUB_OFFLINE="1")
        return ggufkit("convert", "hf://owner/Tiny", tmp_path / "out.gguf", "--force", env=env, status=status).stderr

    settings = (snapshot / "tokenizer_config.json").rename(tmp_path / "settings")
    (warning,) = (line for line in convert().splitlines() if "looked for" in line)
    assert "tokenizer_config.json" in warning
    assert "HF_HUB_OFFLINE" in warning
    assert "safetensors" not in warning

    settings.rename(snapshot / "tokenizer_config.json")
    notes = snapshot.parent.parent / ".no_exist" / COMMIT
    notes.mkdir(parents=True)
    for name in re.findall(r"\w+\.(?:json|jinja|md)", warning):
        (notes / name).touch()
    assert "looked for" not in convert()

    for name in "model-00002-of-00002.safetensors", "config.json":
        (snapshot / name).unlink()
        assert f"{name}: it is not in the cache" in convert(status=2)
    assert not hub.log


def test_the_cache_stands_in_for_a_hub_that_is_down(ggufkit, hub, snapshot, tmp_path):
    for name, code, status in ("Other", 503, 2), ("Tiny", 401, 2), ("Tiny", 503, 0):
        hub.script = lambda request, code=code: Reply(code, headers={"Retry-After": "0"})
        said = ggufkit("convert", f"hf://owner/{name}", tmp_path / "out.gguf", env=hub.env(), status=status).stderr
        assert (f"HTTP {code}" in said, "may be out of date" in said) == (True, status == 0)


# ---- Real ----


@pytest.fixture
def from_the_hub(ggufkit, tmp_path):
    def convert(name, mix):
        source = f"hf://{CHECKPOINTS[name]}"
        no_cache = {"HF_HUB_CACHE": str(tmp_path / "empty")}
        probe = ggufkit("inspect", f"{source}/model.safetensors", env=no_cache, status=2)
        if "it is a safetensors checkpoint" not in probe.stderr:
            pytest.skip(f"Hugging Face's hub is out of reach: {probe.stderr}")
        ggufkit("convert", source, tmp_path / "out.gguf", mix)
        ggufkit("check", "--deep", "--strict", tmp_path / "out.gguf")
        return ["-m", tmp_path / "out.gguf", "-ngl", 0, "-fit", "off", "-c", 256, "-t", 1, "--temp", 0, "--no-warmup"]

    return convert


@pytest.mark.full
def test_smollm2_answers_a_question(from_the_hub, peer):
    chat = ["-p", "What is the capital of France?", "-n", 16, "-cnv", "-st", "--jinja"]
    assert re.search(r"assistant\s.*Paris", peer("llama-completion", *from_the_hub("smollm2", "Q4_K_M"), *chat).stdout)


@pytest.mark.full
def test_gpt2_counts_on(from_the_hub, peer):
    prompt = ["-p", "one, two, three, four,", "-n", 4, "-no-cnv"]
    assert "five, six" in peer("llama-completion", *from_the_hub("gpt2", "Q8_0"), *prompt).stdout
