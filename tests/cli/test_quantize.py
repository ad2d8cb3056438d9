"""What `quantize` writes and prints when all is well."""

import os
import pty
import subprocess
from contextlib import suppress

import gguf
import numpy as np
import pytest

from support.container import BF16, F16, F32, Array, Gguf, Key, Kind, Tensor
from support.models import Llama, make_imatrix, make_model
from support.outputs import MIXES, assert_close, bytes_in, contents, keys_in, refuses, types_in, weights_in

SMALL = Llama(ffn=256)


@pytest.fixture
def model(tmp_path):
    return make_model(SMALL).write(tmp_path / "model.gguf")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.gguf"


def of_tensors(type_id=F16, **shapes):
    """A file of no known architecture. Shapes have the row last."""
    rng = np.random.default_rng(0)
    tensors = [Tensor.of(f"blk.0.{name}.weight", rng.normal(0, 0.02, shape), type_id) for name, shape in shapes.items()]
    return Gguf([], tensors).set("general.architecture", Kind.STRING, "test")


@pytest.mark.parametrize("mix", [*MIXES, "NVFP4"])
def test_output_runs_in_llama_cpp_and_is_close_to_its_source(ggufkit, peer, tmp_path, out, mix):
    source = make_model(Llama(ffn=256, experts=4, group=4))
    imatrix = make_imatrix(source).write(tmp_path / "imatrix.gguf")
    ggufkit("quantize", source.write(tmp_path / "model.gguf"), out, mix, "--imatrix", imatrix)
    assert_close(out, source)
    file_type = gguf.LlamaFileType["ALL_F32" if mix == "F32" else f"MOSTLY_{mix}"]
    assert gguf.GGUFReader(out).fields["general.file_type"].contents() == file_type
    peer.load(out)


def on_grid(mix, shape):
    """Weights as quantization-aware training leaves them. Not every block reaches the ends of its grid."""
    rng = np.random.default_rng(0)
    block = 256 if mix.startswith("TQ") else 32
    levels = {"Q4_0": np.arange(-8, 8), "MXFP4": np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()}
    codes = rng.choice(levels.get(mix, [-1, 0, 1]), (np.prod(shape) // block, block))
    if mix in levels:
        codes[::3] = np.clip(codes[::3], -3, 4)
    scales = rng.uniform(0.001, 0.01, (len(codes), 1)).astype(np.float16)
    scales = 2.0 ** np.round(np.log2(scales)) if mix == "MXFP4" else scales
    return (codes * scales.astype(np.float32)).astype(np.float32).reshape(shape)


@pytest.mark.parametrize("effort", ["fast", "default", "best"])
@pytest.mark.parametrize("grid", ["Q4_0", "TQ1_0", "TQ2_0", "MXFP4"])
def test_weights_on_the_grid_come_back_exactly(ggufkit, tmp_path, out, grid, effort):
    weights = on_grid(grid, (24, 512))
    source = Gguf([], [Tensor.of("blk.0.ffn_up.weight", weights)])
    args = [source.write(tmp_path / "model.gguf"), out, "COPY", "--tensor-type", f"up={grid}", "--effort", effort]
    for options in [], ["--imatrix", make_imatrix(source).write(tmp_path / "imatrix.gguf")]:
        ggufkit("quantize", *args, "--force", "--no-check", *options)
        assert types_in(out) == {"blk.0.ffn_up.weight": grid}
        assert np.array_equal(weights_in(out, "blk.0.ffn_up.weight"), weights)


def test_effort_changes_the_weights_and_nothing_else(ggufkit, model, out):
    files = {}
    for options in [], ["--effort", "default"], ["--effort", "FAST"], ["--effort", "best"]:
        ggufkit("quantize", model, out, "Q4_K_S", "--force", *options)
        assert_close(out, make_model(SMALL))
        files[out.read_bytes()] = keys_in(out)
    assert len(files) == 3
    assert all(keys == keys_in(out) for keys in files.values())


def test_no_fallback_refuses_rows_that_do_not_fit(ggufkit, tmp_path, model, out):
    odd = make_model(Llama(ffn=288)).write(tmp_path / "odd.gguf")
    refuses(ggufkit, tmp_path, [odd, out, "Q4_K_S", "--no-fallback"], odd, "blk.0.ffn_down.weight", "288", "Q5_0")
    assert ggufkit.json("quantize", model, out, "Q4_K_S", "--no-fallback")["fallbacks"] == 0


def test_f16_overflow_names_its_largest_value(ggufkit, tmp_path, out):
    source = of_tensors(F32, matrix=(4, 32))
    source.tensors[0].put((1, 2), 70000)
    refuses(ggufkit, tmp_path, [source.write(tmp_path / "model.gguf"), out, "F16"], "70000", "65504")


@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
@pytest.mark.parametrize("mix", ["Q8_0", "F16", "BF16", "F32"])
def test_exact_types_give_llama_quantizes_very_file(ggufkit, peer, tmp_path, out, dtype, mix):
    model = make_model(Llama(ffn=256, dtype=dtype)).write(tmp_path / "model.gguf")
    ggufkit("quantize", model, out, mix)
    peer("llama-quantize", model, tmp_path / "peer.gguf", mix, 1)
    assert out.read_bytes() == (tmp_path / "peer.gguf").read_bytes()


def test_header_is_llama_quantizes(ggufkit, peer, tmp_path, out):
    source = make_model(Llama(ffn=256, layers=1))
    source.keys.insert(2, Key("general.quantization_version", Kind.U32, 1))
    source.keys.insert(3, Key("quantize.imatrix.file", Kind.STRING, "stale"))
    model = source.write(tmp_path / "model.gguf")
    make_imatrix(source).write(tmp_path / "imatrix.gguf")
    for mix in MIXES:
        if mix.startswith(("IQ1", "IQ2", "IQ3")):  # llama-quantize takes seconds to start on each
            continue
        report = ggufkit.json("quantize", model, out, mix, "--imatrix", tmp_path / "imatrix.gguf", "--force")
        peer("llama-quantize", "--imatrix", "imatrix.gguf", model, "peer.gguf", mix, 1, cwd=tmp_path)
        ours, theirs, header = out.read_bytes(), (tmp_path / "peer.gguf").read_bytes(), report["tensors"][0]["offset"]
        assert (ours[:header], len(ours)) == (theirs[:header], len(theirs)), mix


def test_metadata_is_carried_byte_for_byte(ggufkit, tmp_path, out):
    source = make_model(SMALL)
    for kind in Kind:
        if kind not in (Kind.STRING, Kind.ARRAY):
            source.set(f"odd.{kind.name}", kind, 1).set(f"odd.{kind.name}s", Kind.ARRAY, Array(kind, [0, 1, 1]))
    source.set("odd.bytes", Kind.STRING, b"a\0\xff\x1b").set("odd.nan", Kind.F32, float("nan"))
    model = source.write(tmp_path / "model.gguf")
    ggufkit("quantize", model, out, "Q5_K_S")
    keys = keys_in(out)
    assert keys[:-2] == [key for key in keys_in(model) if key[0] != "general.file_type"]
    fields = gguf.GGUFReader(out).fields
    assert [(name, fields[name].contents()) for name, _ in keys[-2:]] == [
        ("general.quantization_version", 2),
        ("general.file_type", gguf.LlamaFileType.MOSTLY_Q5_K_S),
    ]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m: m.set("nested", Kind.ARRAY, Array(Kind.ARRAY, [Array(Kind.U8, [1])])), ["nested"]),
        (lambda m: m.tensors.append(Tensor.of("n" * 64, np.ones(4))), ["n" * 64]),
    ],
    ids=["nested-array", "long-name"],
)
def test_never_writes_what_llama_cpp_cannot_read(ggufkit, tmp_path, out, change, words):
    source = make_model(SMALL)
    change(source)
    model = source.write(tmp_path / "model.gguf")
    refuses(ggufkit, tmp_path, [model, out, "Q4_0"], model, *words)


@pytest.mark.parametrize("mix", ["Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_M", "IQ4_XS", "Q4_0", "Q5_1", "Q8_0", "BF16"])
def test_bytes_depend_on_neither_threads_nor_instruction_set(ggufkit, tmp_path, out, mix):
    source = of_tensors(tall=(1100, 256), experts=(3, 21, 512), long=(17, 16384 + 512), narrow=(50, 96))
    args = ["quantize", source.write(tmp_path / "model.gguf"), out, mix, "--force"]
    args += ["--imatrix", make_imatrix(source).write(tmp_path / "imatrix.gguf")]
    ggufkit(*args, "--threads", 1)
    assert_close(out, source)
    expected = out.read_bytes()
    for threads, cpu in (2, "scalar"), (3, "avx2"), (64, "avx512"):
        ggufkit(*args, "--threads", threads, env={"GGUFKIT_CPU": cpu})
        assert out.read_bytes() == expected, (threads, cpu)


@pytest.mark.parametrize("shape", [(35, 16384 + 256), (2, 3, 262144 + 32), (2, 2, 5, 64), (70000, 32)], ids=str)
def test_tiles_of_every_shape_land_in_place(ggufkit, tmp_path, out, shape):
    source = of_tensors(F32, matrix=shape, vector=(300001,), odd=(9, 7))
    ggufkit("quantize", source.write(tmp_path / "model.gguf"), out, "Q8_0", "--threads", 3)
    matrix, vector, odd = (tensor.floats() for tensor in source.tensors)
    assert bytes_in(out) == {
        "blk.0.matrix.weight": gguf.quantize(matrix, gguf.GGMLQuantizationType.Q8_0).tobytes(),
        "blk.0.vector.weight": vector.tobytes(),
        "blk.0.odd.weight": odd.astype("<f2").tobytes(),
    }


def test_empty_tensors_and_files_without_any(ggufkit, tmp_path, out):
    source = of_tensors(empty=(4, 0), full=(4, 32))
    report = ggufkit.json("quantize", source.write(tmp_path / "model.gguf"), out, "Q8_0")
    assert [tensor["bytes"] for tensor in report["tensors"]] == [0, 4 * 34]
    report = ggufkit.json("quantize", of_tensors().write(tmp_path / "model.gguf"), out, "Q8_0", "--force")
    assert report["bytes"] == out.stat().st_size
    assert "no weight matrix" in report["warnings"][0]


@pytest.mark.parametrize("mix", ["Q2_K", "Q3_K_S", "Q4_K_S", "Q5_K_S", "Q6_K", "IQ4_XS", "IQ4_NL", "Q4_1", "Q8_0"])
def test_extreme_blocks_stay_finite_and_saturation_is_reported(ggufkit, tmp_path, out, mix):
    source = of_tensors(BF16, calm=(4, 256), huge=(4, 256))
    for row, value in enumerate([0, 0.5, 1e-38]):
        source.tensors[0].put(row, value)
    source.tensors[1].put((2, 7), -3e38)
    result = ggufkit("quantize", source.write(tmp_path / "model.gguf"), out, mix)
    calm = weights_in(out, "blk.0.calm.weight")
    assert np.allclose(calm[:3], [[0], [0.5], [0]], atol=0.005)
    assert np.isfinite(weights_in(out, "blk.0.huge.weight")).all()
    (warning,) = result.stderr.splitlines()
    assert "blk.0.huge.weight" in warning
    assert "saturate" in warning


@pytest.mark.parametrize(("mix", "lost"), [("NVFP4", True), ("F8_E4M3", True), ("Q8_0", False)])
def test_weights_too_small_for_a_type_are_reported(ggufkit, tmp_path, out, mix, lost):
    source = of_tensors(BF16, usual=(4, 256), tiny=(4, 256), zero=(4, 256))
    for row in range(4):
        source.tensors[1].put(row, 1e-4)
        source.tensors[2].put(row, 0)
    report = ggufkit.json("quantize", source.write(tmp_path / "model.gguf"), out, mix, "--no-check")
    named = [warning.split("'")[1] for warning in report["warnings"] if "little but zeros" in warning]
    assert named == (["blk.0.tiny.weight"] if lost else [])


@pytest.mark.parametrize(
    ("args", "names"),
    [
        (["Q2_0"], "Q2_0"),
        (["F8_E4M3"], "F8_E4M3"),
        (["Q8_0,Q2_0", "--tensor-type", "attn_k=f8_e4m3"], "Q2_0 or F8_E4M3"),
    ],
)
def test_types_that_old_llama_cpp_lacks_get_one_warning(ggufkit, tmp_path, model, args, names):
    report = ggufkit.json("quantize", model, tmp_path / "{type}.gguf", *args, "--dry-run")
    assert report["warnings"] == [f"llama.cpp build 9222 and older cannot load a model that holds {names}"]


def test_requantizing_needs_consent(ggufkit, tmp_path, model, out):
    first = tmp_path / "q8.gguf"
    ggufkit("quantize", model, first, "Q8_0")
    refuses(ggufkit, tmp_path, [first, out, "Q4_0"], first, "output.weight", "Q8_0", "--allow-requantize")
    ggufkit("quantize", first, out, "Q8_0")  # copying is not requantizing
    assert out.read_bytes() == first.read_bytes()
    ggufkit("quantize", first, out, "Q4_K_M", "--allow-requantize", "--force")
    assert_close(out, make_model(SMALL))


def test_type_without_a_decoder_is_copied_or_refused(ggufkit, tmp_path, out):
    source = of_tensors(matrix=(4, 32))
    source.tensors.append(Tensor("doubles.bias", 28, (8,), np.arange(8.0)))
    ggufkit("quantize", source.write(tmp_path / "model.gguf"), out, "Q8_0")
    assert bytes_in(out)["doubles.bias"] == np.arange(8.0).tobytes()
    source.tensors.append(Tensor("doubles.weight", 28, (32, 2), np.arange(64.0)))
    model = source.write(tmp_path / "model.gguf")
    refuses(ggufkit, tmp_path, [model, out, "Q8_0", "--force"], model, "doubles.weight", "F64")


def test_dry_run_is_exact_and_writes_nothing(ggufkit, tmp_path, out):
    source = make_model(Llama(width=320, ffn=200)).set("general.alignment", Kind.U32, 128)
    args = ["quantize", source.write(tmp_path / "model.gguf"), out, "Q4_K_M"]
    args += ["--imatrix", make_imatrix(source).write(tmp_path / "imatrix.gguf")]
    before = contents(tmp_path)
    planned, text = ggufkit.json(*args, "--dry-run"), ggufkit(*args, "--dry-run").stdout
    assert contents(tmp_path) == before

    done = ggufkit.json(*args)
    assert done | {"dry_run": True, "seconds": 0} == planned
    assert (done["schema"], done["backend"], done["bytes"]) == (1, "cpu", out.stat().st_size)
    assert done["fallbacks"] == sum(tensor["fallback_from"] is not None for tensor in done["tensors"]) == 16
    written = [(t.name, t.tensor_type.name, t.data_offset, t.n_bytes) for t in gguf.GGUFReader(out).tensors]
    assert [(t["name"], t["type"], t["offset"], t["bytes"]) for t in done["tensors"]] == written
    assert f"{done['bytes']:,} bytes" in text
    assert all(name in text for name, *_ in written)


def test_summary_gives_sizes_and_bits_per_weight(ggufkit, model, out):
    result = ggufkit("quantize", model, out, "Q4_0", "--pure")
    tensors = gguf.GGUFReader(out).tensors
    bits = 8 * sum(t.n_bytes for t in tensors) / sum(t.n_elements for t in tensors)
    assert f"{bits:.2f} bits per weight, Q4_0" in result.stdout
    assert f"{out.stat().st_size / 1024:.2f} KiB" in result.stdout
    assert result.stderr == ""  # no bar in a pipe


@pytest.mark.parametrize("no_color", ["", "1"])
def test_progress_bar_on_a_terminal(ggufkit, model, out, no_color):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    subprocess.run([ggufkit.path, "quantize", model, out, "Q4_0"], stderr=theirs, env=env, timeout=60, check=True)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # Linux ends a terminal's text with EIO
        while chunk := terminal.read(4096):
            shown += chunk
    assert b"  0%" in shown
    assert b"100%" in shown
    assert shown.endswith(b"\r\x1b[K")
    assert (b"\x1b[32m" in shown) == (not no_color)


def test_names_from_the_model_are_escaped(ggufkit, tmp_path, out):
    model = of_tensors(**{"\x1b[2J\x07": (4, 40)}).write(tmp_path / "model.gguf")
    result = ggufkit("quantize", model, out, "Q4_0", "--dry-run")
    for text in result.stdout, result.stderr:
        assert r"\x1b[2J" in text
        assert not set(text) & set("\x1b\x07")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["Q4_K_X"], ["Q4_K_X", "--help"]),
        (["Q4_0", "--tensor-type", "attn_v"], ["attn_v", "REGEX=TYPE"]),
        (["Q4_0", "--tensor-type", "attn_(=Q8_0"], ["attn_(", "parenthesis"]),
        (["Q4_0", "--tensor-type", "attn_v=Q4_K_M"], ["Q4_K_M", "not a tensor type"]),
        (["Q4_0", "--tensor-type", "attn_norm=F16"], ["attn_norm", "keep their type"]),
        (["Q4_0", "--output-tensor-type", "I32"], ["--output-tensor-type", "I32"]),
        (["Q4_0,"], ["''", "not a type"]),
        (["Q4_K,q4_k_m"], ["Q4_K_M", "twice"]),
        (["Q4_0,Q8_0"], ["out.gguf", "{type}"]),
        (["Q4_0", "--effort", "most"], ["--effort", "most"]),
        (["Q4_0", "--save-recipe", "recipe.txt"], ["--dry-run"]),
        (["Q4_0", "--threads", "0"], ["--threads"]),
        (["Q4_0", "--backend", "abacus"], ["abacus"]),
    ],
    ids=str,
)
def test_bad_requests(ggufkit, tmp_path, model, out, args, words):
    refuses(ggufkit, tmp_path, [model, out, *args], *words)


def test_override_that_changes_nothing_is_reported(ggufkit, tmp_path, model, out):
    result = ggufkit("quantize", model, out, "Q4_0", "--tensor-type", "attn=Q8_0", "--tensor-type", "attn_v=Q5_0")
    assert types_in(out)["blk.0.attn_v.weight"] == "Q8_0"
    assert "'attn_v=Q5_0' has no effect" in result.stderr
    headless = of_tensors(matrix=(4, 32)).write(tmp_path / "headless.gguf")
    args = [headless, out, "Q4_0", "--force", "--output-tensor-type", "Q8_0"]
    refuses(ggufkit, tmp_path, args, "--output-tensor-type", "no tensor")
