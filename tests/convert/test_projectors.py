"""`convert --mmproj` gives what llama.cpp's converter does, and libmtmd then computes what transformers does."""

import numpy as np
import pytest

from support.family_cases import record_of
from support.family_cases.vision import CASES
from support.family_checks import digest_of, is_same, kept_results, model_keys, read_gguf, write_recorded
from support.projectors import SOUND, noise, peers_results, running_mtmd

PROJECTORS = {  # the digest of the recorded checkpoint's projector, and a size of picture that neither peer changes
    "qwen2_vl": ("5a6b489775c93bc3", 84, 112),
    "qwen2_5_vl": ("f1756a959a775a7e", 168, 252),
    "qwen3_vl": ("6478cf25725b0e35", 32, 56),
    "qwen3_vl_moe": ("6478cf25725b0e35", 32, 56),
    "qwen3_5-vision": ("be4656d54ab2a65f", 32, 56),
    "qwen3_5_moe-vision": ("be4656d54ab2a65f", 32, 56),
    "lfm2_vl": ("79d33f1ca2a61531", 256, 320),
    "gemma4-vision": ("1736155ee946bed7", 84, 120),
    "gemma4-narrow-heads": ("694042f8041e571e", 84, 120),
    "gemma4_unified-vision": ("d812c07e41adda98", 84, 120),
    "gemma3-vision": ("596c20f3f589f061", 32, 32),
    "idefics3": ("36799fc21b4c440c", 64, 64),
    "smolvlm": ("36799fc21b4c440c", 32, 64),
    "pixtral": ("d303cacd5d2532e9", 24, 40),
    "mistral3-vision": ("19c745b0a4cdf002", 24, 40),
}
DIFFERS = {
    "qwen2_vl": {"vision.feed_forward_length"},  # the converter writes the output's length, and nothing reads it
    "gemma3-vision": {"mm.input_projection.weight"},  # the converter rounds it to F16
    "gemma4-narrow-heads": {"vision.attention.head_dim", "vision.attention.head_count_kv"},  # the converter omits them
    "pixtral": {"v.token_embd.img_break"},  # the converter omits it, and llama.cpp then refuses the file
    "mistral3-vision": {"v.token_embd.img_break"},
}


@pytest.fixture(scope="module")
def results(request, torch_python, current):
    """For the cases that were selected, the checkpoint and the folder with the peers' results."""
    selected = [item for item in request.session.items if item.module is request.module and "made" in item.fixturenames]
    kept = kept_results({item.callspec.params["name"] for item in selected}, torch_python, current)
    jobs = {name: (folder / "model", noise(*PROJECTORS[name][1:])) for name, folder in kept.items()}
    return {name: (jobs[name][0], folder) for name, folder in peers_results(jobs, torch_python, current).items()}


@pytest.fixture
def made(results, name):
    if (results[name][1] / "error.txt").is_file():
        pytest.fail((results[name][1] / "error.txt").read_text(), pytrace=False)
    return results[name]


@pytest.fixture(scope="module")
def mtmd(current, tmp_path_factory):
    with running_mtmd(current, tmp_path_factory.mktemp("mtmd")) as running:
        yield running


@pytest.fixture
def convert(ggufkit, tmp_path):
    def run(folder, *words):
        path = tmp_path / f"mmproj-{len(list(tmp_path.iterdir()))}.gguf"
        assert "warning" not in ggufkit("convert", folder, path, *words, "--mmproj").stderr
        return path

    return run


def test_every_case_is_here():
    assert PROJECTORS.keys() == CASES.keys() - {"qwen3_vl_moe-resaved"}


@pytest.mark.parametrize("name", PROJECTORS)
def test_the_projectors_digest_is_pinned(ggufkit, convert, tmp_path, name):
    path = convert(write_recorded(name, record_of(name), tmp_path / "model"))
    assert [finding["rule"] for finding in ggufkit.json("check", path, "--deep")["findings"]] == ["not-a-model"]
    assert digest_of(path) == PROJECTORS[name][0]


@pytest.mark.full
@pytest.mark.parametrize("name", PROJECTORS)
def test_the_projector_is_the_converters(made, convert, name):
    files = convert(made[0], "F32"), made[1] / "converter.gguf"
    ours, theirs = ({**model_keys(keys), **tensors} for keys, tensors in map(read_gguf, files))
    different = {it for it in {*ours, *theirs} if not is_same(ours.get(it), theirs.get(it))}
    assert different == DIFFERS.get(name, set())


def error_of(found, wanted):
    assert not isinstance(found, str), found
    assert found.shape == wanted.shape
    return float(np.abs(found - wanted).max() / np.ptp(wanted))


@pytest.mark.full
@pytest.mark.parametrize("name", PROJECTORS)
def test_embeddings_are_transformers(ggufkit, made, convert, mtmd, tmp_path, name):
    checkpoint, folder = made
    model = tmp_path / "model.gguf"
    ggufkit("convert", checkpoint, model, "F32")
    media = {"picture": np.load(folder / "picture.npy"), "sound": SOUND}
    for mix, tolerance in ("F32", 2e-3), ("BF16", 3e-2), ("Q8_0", 5e-2):
        projector = convert(checkpoint, mix)
        ggufkit("check", projector, "--base", model)
        for path in sorted(folder.glob("*.f32")):
            error = error_of(mtmd.encode(projector, model, media[path.stem]), np.fromfile(path, np.float32))
            print(f"{name} {path.stem} {mix}: {error:.1e}")
            assert error < tolerance


@pytest.mark.full
@pytest.mark.parametrize("name", ["idefics3"])
def test_place_counts_a_checkpoints_projector_as_its_file(ggufkit, made, convert, name):
    folder = made[0]
    alone, direct, converted = (
        ggufkit.json("place", folder, *more)["devices"]
        for more in ([], ["--mmproj", folder], ["--mmproj", convert(folder)])
    )
    assert alone != direct == converted
