"""The Python package gives what the command and gguf-py give."""

import gc
import importlib
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import pytest

from support.checkpoints import make_checkpoint
from support.container import Array, Kind, write_shards
from support.installed import ROOT
from support.measuring import random_text
from support.models import Llama, make_imatrix, make_model
from support.outputs import decode
from support.package import assemble_package
from support.programs import Program
from support.releases import uploaded
from support.server import Reply, serve

pytestmark = pytest.mark.skipif(bool(os.environ.get("GGUFKIT_SANITIZED")), reason="Python cannot load such a library")
SOURCE = make_model(Llama())


@pytest.fixture(scope="module")
def site(ggufkit, tmp_path_factory):
    return assemble_package(ggufkit.path.parents[1], tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="module")
def gk(site):
    sys.path.insert(0, str(site))
    return importlib.import_module("ggufkit")


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SOURCE.write(Path("model.gguf"))
    make_imatrix(SOURCE).write(Path("imatrix.gguf"))


@pytest.fixture
def python(site):
    """Runs code in a process of its own, which libllama may then take over."""
    return lambda code: Program(Path(sys.executable))("-c", code, env={"PYTHONPATH": str(site)}).stdout


def test_the_examples_run(ggufkit, python):
    python((ROOT / "tests/support/python_example.py").read_text())
    ggufkit("quantize", "model.gguf", "wanted.gguf", "Q4_K_M", "--imatrix", "imatrix.gguf")
    assert Path("out.gguf").read_bytes() == Path("wanted.gguf").read_bytes()
    Path("out.gguf").unlink()
    python("".join(re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/guides/python.md").read_text())))


def test_the_wheel_lists_every_module_and_pins_the_llama_cpp_that_the_tests_use():
    modules = {f"ggufkit/{path.name}" for path in ROOT.glob("python/ggufkit/*.py")}
    assert set(re.findall(r"'(ggufkit/\w+\.py)'", (ROOT / "python/meson.build").read_text())) == modules
    version = re.search(r"current_package=llama_cpp_python-(\S+)", (ROOT / "tools/dev/needs.sh").read_text())[1]
    assert f'python == {version}"' in (ROOT / "pyproject.toml").read_text()
    assert f"version = '{version}'" in (ROOT / "backends/llama/meson.build").read_text()


def test_keys_and_tensors_are_those_that_gguf_py_reads(ggufkit, gk):
    source = make_model(Llama(experts=2)).set("flag", Kind.BOOL, True).set("big", Kind.U64, 2**64 - 1)
    source.set("less", Kind.I8, -3).set("halves", Kind.ARRAY, Array(Kind.F64, [0.5])).write(Path("experts.gguf"))
    ggufkit("quantize", "experts.gguf", "out.gguf", "Q4_K_M")
    theirs = gguf.GGUFReader("out.gguf")
    with gk.open(Path("out.gguf")) as model:
        keys = {name: field.contents() for name, field in theirs.fields.items() if not name.startswith("GGUF.")}
        assert (list(model.metadata.items()), model.metadata["flag"] is True) == (list(keys.items()), True)
        for ours, tensor in zip(model.tensors.values(), theirs.tensors, strict=True):
            assert (ours.name, ours.type, ours.nbytes) == (tensor.name, tensor.tensor_type.name, tensor.n_bytes)
            assert ours.shape == decode(tensor).shape
            assert np.array_equal(ours.to_numpy(), decode(tensor))
            assert ours.to_blocks().tobytes() == tensor.data.tobytes()


def test_odd_values_lose_nothing(gk):
    nested = Array(Kind.ARRAY, [Array(Kind.I16, [-1, 2]), Array(Kind.STRING, ["é"]), Array(Kind.U8, [])])
    make_model(Llama()).set(b"a\0\xff", Kind.STRING, b"\0\xfe").set("b", Kind.ARRAY, nested).write(Path("odd.gguf"))
    metadata = gk.open("odd.gguf").metadata
    assert (metadata["a\0\udcff"], metadata["b"], metadata.get("c")) == ("\0\udcfe", [[-1, 2], ["é"], []], None)


def test_it_opens_a_shard_a_url_and_a_checkpoint(gk, tmp_path, monkeypatch):
    wanted = gk.open("model.gguf").tensors["output.weight"].to_numpy()
    checkpoint = make_checkpoint(dtype="F32")
    folder = checkpoint.write(tmp_path / "checkpoint")
    with serve(tmp_path) as server:
        for name, value in server.env().items():
            monkeypatch.setenv(name, value)
        for name in write_shards(SOURCE.split(3), tmp_path / "s")[1], f"{server.url}/model.gguf":
            with gk.open(name) as model:
                assert np.array_equal(model.tensors["output.weight"].to_numpy(), wanted)
        server.script = lambda asked: Reply(file=folder / asked.path.rpartition("/")[2])
        for name in folder, "hf://owner/name":
            with gk.open(name) as model:
                embedding = model.tensors["token_embd.weight"].to_numpy()
            assert np.array_equal(embedding, checkpoint.tensors["model.embed_tokens.weight"])


def test_a_model_lasts_while_it_is_used_and_is_refused_once_closed(gk):
    tensor = gk.open("model.gguf").tensors["output.weight"]
    gc.collect()
    with ThreadPoolExecutor(4) as pool:
        assert len({array.tobytes() for array in pool.map(lambda _: tensor.to_numpy(), range(8))}) == 1
    with gk.open("model.gguf") as model:
        pass
    for use in model.tensors["output.weight"].to_numpy, lambda: model.metadata["general.architecture"]:
        with pytest.raises(gk.Error, match="closed"):
            use()


@pytest.mark.parametrize("kind", ["Q4_K", "q8_0", "IQ2_XS", "BF16"])
def test_blocks_decode_as_in_gguf_py_whatever_the_layout_and_the_threads(gk, kind):
    rng = np.random.default_rng(0)
    weights, importance = rng.standard_normal((512, 700, 3)).T, rng.random(512)
    blocks = gk.encode(weights, kind, importance, effort="fast")
    assert np.array_equal(blocks[2, -1], gk.encode(weights[2, -1].tolist(), kind, importance, effort="fast"))
    decoded = gk.decode(blocks, kind, threads=3)
    assert np.array_equal(decoded, gguf.dequantize(blocks, gguf.GGMLQuantizationType[kind.upper()]))
    assert np.linalg.norm(decoded - weights) < 0.5 * np.linalg.norm(weights)


@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        ("open('absent.gguf')", "io", "absent.gguf: cannot open"),
        ("open('model.gguf\\0x')", "argument", "NUL"),
        ("check('absent.gguf')", "io", "absent.gguf"),
        ("encode(np.ones(100), 'Q4_K')", "argument", "multiple of 256"),
        ("encode(np.ones(32), 'Q9')", "argument", "not a tensor type"),
        ("encode(np.ones(32), 'Q4_0', np.ones(3))", "argument", "shape"),
        ("encode(np.full(32, np.nan), 'Q4_0')", "argument", "is nan"),
        ("decode(np.ones(18), 'Q4_0')", "argument", "uint8"),
        ("quantize('model.gguf', 'imatrix.gguf', 'Q8_0')", "exists", "imatrix.gguf"),
        ("quantize('model.gguf', 'out.gguf', 'IQ2_M')", "argument", "`imatrix`"),
        ("quantize('model.gguf', 'out.gguf', 'Q8_0', chunks=3)", "argument", "no effect"),
        ("quantize('model.gguf', 'out.gguf', target_bytes=5e5)", "argument", "`target_bytes`"),
        ("quantize('model.gguf', 'out.gguf', 'Q8_0', threads=-1)", "argument", "`threads`"),
    ],
)
def test_a_failure_raises_error(gk, code, kind, words):
    with pytest.raises(gk.Error, match=words) as failure:
        eval(code, vars(gk) | {"np": np})
    assert failure.value.kind == kind


def test_findings_are_those_of_the_command(ggufkit, gk):
    Path("cut.gguf").write_bytes(SOURCE.pack()[:-100])
    Path("policy").write_text("version = 1\nrequired-keys = a\n")
    wanted = ggufkit.json("check", "cut.gguf", "--deep", "--policy", "policy", status=1)["findings"]
    found = gk.check("cut.gguf", deep=True, policy="policy")
    assert [{name: value or "" for name, value in vars(finding).items()} for finding in found] == wanted


def test_quantize_takes_the_options_of_the_command(ggufkit, gk):
    folder = make_checkpoint(hidden_size=256, intermediate_size=256).write(Path("checkpoint"))
    keys = {"a": 1, "b": True, "c": np.float64(0.5), "d": "e=f"}
    (made,) = gk.quantize(folder, "a.gguf", target_bits_per_weight=6, tensor_types={"_q": "Q4_0"}, key_overrides=keys)
    overrides = [f"--override-kv={text}" for text in ("a=int:1", "b=bool:true", "c=float:0.5", "d=str:e=f")]
    ggufkit("convert", folder, "b.gguf", "--target-bpw", 6, "--tensor-type", "_q=Q4_0", *overrides)
    assert (made.files[0].read_bytes(), made.bytes) == (Path("b.gguf").read_bytes(), Path("b.gguf").stat().st_size)
    assert gk.quantize(folder, "c.gguf")[0].type == "BF16"
    with pytest.warns(gk.ModelWarning, match="no effect"):
        gk.quantize("model.gguf", "d.gguf", "Q8_0", imatrix="imatrix.gguf")


def test_a_release_is_that_of_the_command_with_one_rising_progress(ggufkit, python):
    shares = python(
        "import ggufkit\n"
        "ggufkit.release('model.gguf', 'a', 'Q4_0,5bpw', imatrix='imatrix.gguf', progress=lambda s, x: print(s, x))"
    ).split()
    ggufkit("release", "model.gguf", "b", "--types", "Q4_0,5bpw", "--imatrix", "imatrix.gguf")
    assert uploaded(Path("a")) == uploaded(Path("b"))
    fractions = list(map(float, shares[1::2]))
    assert (fractions, fractions[0], fractions[-1], "Encoding" in shares) == (sorted(fractions), 0, 1, True)


def test_calibrating_and_evaluating_give_what_the_command_does(ggufkit, peer, python):
    random_text(Path("text.txt"), 200)
    kld = python(
        "import ggufkit\n"
        "how = dict(context=32, chunks=3, threads=1)\n"
        "ggufkit.calibrate('model.gguf', 'text.txt', 'a.gguf', **how)\n"
        "ggufkit.quantize('model.gguf', 'q.gguf', 'Q4_0', calibration='text.txt', **how)\n"
        "print(ggufkit.evaluate('model.gguf', 'q.gguf', 'text.txt', **how).kld)"
    )
    options = ["--context", 32, "--chunks", 3, "--threads", 1]
    ggufkit("calibrate", "model.gguf", "text.txt", "b.gguf", *options)
    assert Path("a.gguf").read_bytes() == Path("b.gguf").read_bytes()
    assert float(kld) == ggufkit.json("eval", "model.gguf", "q.gguf", "text.txt", *options)["kld"] > 0


def test_an_exception_in_a_callback_stops_the_work(gk):
    with pytest.raises(ZeroDivisionError):
        gk.quantize("model.gguf", "out.gguf", "Q4_0", progress=lambda stage, fraction: 1 / 0)
    assert list(Path().glob("out*")) == []


def test_python_runs_during_a_call_and_ctrl_c_ends_it(gk, tmp_path, monkeypatch, site):
    """The server is a thread of the caller's, so it can answer only if the GIL is free."""
    with serve(tmp_path) as server:
        for name, value in server.env().items():
            monkeypatch.setenv(name, value)
        assert gk.quantize(f"{server.url}/model.gguf", "whole.gguf", "Q8_0")[0].bytes > 0

        server.script = lambda request: Reply(drop_after=10, stall=True)
        code = f"import ggufkit; ggufkit.quantize('{server.url}/model.gguf', 'out.gguf', 'Q8_0')"
        with subprocess.Popen([sys.executable, "-c", code], cwd=site, stderr=subprocess.PIPE, text=True) as process:
            assert server.stalled.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20)[1].endswith("KeyboardInterrupt\n")
