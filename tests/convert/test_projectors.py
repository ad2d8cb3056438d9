"""`convert --mmproj` gives what llama.cpp's converter does, and libmtmd then computes what transformers does."""

import json
import os
import re

import gguf
import numpy as np
import pytest

from support.container import F16, Array, Gguf, Kind, Tensor
from support.family_cases import record_of
from support.family_cases.vision import PICTURES, PROJECTOR_DIFFERS
from support.family_checks import digest_of, is_same, kept_results, model_keys, read_gguf, write_recorded
from support.outputs import types_in
from support.projectors import SOUND, noise, peers_results, running_mtmd
from support.refusals import Refusal

DIGESTS = {  # of the recorded checkpoints' projectors
    "qwen2_vl": "5a6b489775c93bc3",
    "qwen2_5_vl": "f1756a959a775a7e",
    "qwen3_vl": "6478cf25725b0e35",
    "qwen3_vl_moe": "6478cf25725b0e35",
    "qwen3_5-vision": "be4656d54ab2a65f",
    "qwen3_5_moe-vision": "be4656d54ab2a65f",
    "lfm2_vl": "9094a8f80bafd3a0",
    "gemma4-vision": "1736155ee946bed7",
    "gemma4-narrow-heads": "694042f8041e571e",
    "gemma4_unified-vision": "d812c07e41adda98",
    "gemma3-vision": "596c20f3f589f061",
    "idefics3": "36799fc21b4c440c",
    "smolvlm": "36799fc21b4c440c",
    "pixtral": "d303cacd5d2532e9",
    "mistral3-vision": "19c745b0a4cdf002",
}


@pytest.fixture(scope="module")
def results(request, torch_python, current):
    """For the cases that were selected, the checkpoint and the folder with the peers' results."""
    selected = [item for item in request.session.items if item.module is request.module and "made" in item.fixturenames]
    kept = kept_results({item.callspec.params["name"] for item in selected}, torch_python, current)
    jobs = {name: (folder / "model", noise(*PICTURES[name])) for name, folder in kept.items()}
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


@pytest.mark.parametrize("name", PICTURES)
def test_the_projectors_digest_is_pinned(ggufkit, convert, tmp_path, name):
    path = convert(write_recorded(name, record_of(name), tmp_path / "model"))
    assert [finding["rule"] for finding in ggufkit.json("check", path, "--deep")["findings"]] == ["not-a-model"]
    assert digest_of(path) == DIGESTS[name]


@pytest.mark.full
@pytest.mark.parametrize("name", PICTURES)
def test_the_projector_is_the_converters(made, convert, name):
    files = convert(made[0], "F32"), made[1] / "converter.gguf"
    ours, theirs = ({**model_keys(keys), **tensors} for keys, tensors in map(read_gguf, files))
    different = {it for it in {*ours, *theirs} if not is_same(ours.get(it), theirs.get(it))}
    assert different == PROJECTOR_DIFFERS.get(name, {}).keys()


def error_of(found, wanted):
    assert not isinstance(found, str), found
    assert found.shape == wanted.shape
    return float(np.abs(found - wanted).max() / np.ptp(wanted))


@pytest.mark.full
@pytest.mark.parametrize("name", PICTURES)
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


def damaged(path):
    """Copies in which a tensor outside the later layers is dropped, is cut short, or has another type."""
    keys, tensors = read_gguf(path)
    projector = Gguf(tensors=[Tensor.of(name, np.atleast_1d(values)) for name, values in tensors.items()])
    for name, (kind, value) in keys.items():
        projector.set(name, *((Kind.ARRAY, Array(Kind[kind[:-2]], value)) if "[" in kind else (Kind[kind], value)))
    for tensor in projector.tensors:
        if re.search(r"blk\.[1-9]", tensor.name):
            continue
        others, values = [other for other in projector.tensors if other is not tensor], tensor.floats()
        yield f"no {tensor.name}", Gguf(projector.keys, others)
        yield f"F16 {tensor.name}", Gguf(projector.keys, [*others, Tensor.of(tensor.name, values, F16)])
        for axis in (axis for axis, length in enumerate(values.shape) if length > 2):
            shorter = Tensor.of(tensor.name, np.delete(values, 0, axis))
            yield f"axis {axis} {tensor.name}", Gguf(projector.keys, [*others, shorter])


@pytest.mark.full
@pytest.mark.parametrize("name", ["qwen2_5_vl", "qwen3_vl", "gemma3-vision", "gemma4-vision", "mistral3-vision"])
def test_check_fails_what_libmtmd_cannot_encode(ggufkit, made, convert, mtmd, tmp_path, name):
    checkpoint, folder = made
    model, sound, picture = tmp_path / "model.gguf", convert(checkpoint, "F32"), np.load(folder / "picture.npy")
    ggufkit("convert", checkpoint, model, "F32")
    paths = {what: it.write(tmp_path / f"{i}.gguf") for i, (what, it) in enumerate(damaged(sound))}
    wrong = []
    for (what, path), result in zip(
        paths.items(), ggufkit.json("check", *paths.values(), "--base", model, status=1)["models"], strict=True
    ):
        media = SOUND if re.search(r" (mm\.)?a\.", what) else picture
        found = mtmd.encode(path, model, media)
        if result["result"] == "passed":
            wrong += [what] * isinstance(found, str)
        elif not isinstance(found, str):  # then it must compute something else
            wrong += [what] * np.array_equal(found, mtmd.encode(sound, model, media))
    print(f"{name}: {len(paths)} files, wrong on {wrong}")
    assert set(wrong) <= {"axis 1 a.input_projection.weight"}  # the schema leaves that length open


# ---- A trained model ----

SMOLVLM, QUESTION = "HuggingFaceTB/SmolVLM-256M-Instruct", "What shape is this, and what color is it?"


@pytest.mark.full
def test_smolvlm_describes_a_picture(ggufkit, current, torch_python, mtmd, tmp_path):
    hub = pytest.importorskip("huggingface_hub", reason="huggingface_hub is not installed")
    try:
        checkpoint = hub.snapshot_download(SMOLVLM, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    except OSError:
        pytest.skip(f"{SMOLVLM} cannot be had")
    is_inside = np.hypot(*np.mgrid[-256:256, -512:512]) < 160
    picture = np.where(is_inside[..., None], [220, 20, 20], 255).astype(np.uint8)
    (tmp_path / "circle.ppm").write_bytes(b"P6 1024 512 255\n" + picture.tobytes())
    folder = peers_results({"smolvlm-256m": (checkpoint, picture)}, torch_python, current, QUESTION)["smolvlm-256m"]
    assert (folder / "done").is_file(), (folder / "error.txt").read_text()

    model, whole, projector = (tmp_path / f"{name}.gguf" for name in ("model", "whole", "smaller"))
    env = {key: value for key, value in os.environ.items() if key.startswith("HF_")}
    assert "--mmproj takes" in ggufkit("convert", f"hf://{SMOLVLM}", model, env=env).stderr
    assert "warning" not in ggufkit("convert", f"hf://{SMOLVLM}", whole, "--mmproj", env=env).stderr
    ggufkit("check", "--strict", "--deep", model, whole, "--base", model)

    # Its own size makes 17 tiles of any picture, which takes minutes. transformers was given this size too.
    size = "image_processor.size.longest_edge=1024"
    ggufkit("convert", f"hf://{SMOLVLM}", projector, "F32", "--mmproj", "--set-config", size, env=env)
    error = error_of(mtmd.encode(projector, model, picture), np.fromfile(folder / "picture.f32", np.float32))
    flags = [
        "--image",
        tmp_path / "circle.ppm",
        "-p",
        QUESTION,
        "-n",
        16,
        "--temp",
        0,
        "-t",
        1,
        "-c",
        512,
        "--no-warmup",
    ]
    said = current("llama-mtmd-cli", "-m", model, "--mmproj", projector, *flags).stdout.strip()
    print(f"embeddings: {error:.1e}; said: {said}")
    assert error < 2e-3
    assert said == json.loads((folder / "answer.json").read_text()).strip()
    assert "circle" in said
    for path in model, whole, projector:
        path.unlink()


# ---- Spellings, settings and refusals ----


def recorded(name, folder, renames=None, **shapes):
    record = record_of(name)
    for old, new in (renames or {}).items():
        record["shapes"] = {key.replace(old, new): shape for key, shape in record["shapes"].items()}
    record["shapes"] = {key: shape for key, shape in (record["shapes"] | shapes).items() if shape is not None}
    return write_recorded(name, record, folder / "model")


@pytest.mark.parametrize(
    ("name", "renames"),
    [
        ("gemma3-vision", {"vision_tower.vision_model.": "model.vision_tower."}),
        ("qwen2_5_vl", {"visual.": "model.visual."}),
        (
            "gemma4_unified-vision",
            {"embed_vision.": "embed_vision.multimodal_embedder.", "vision_embedder.": "embed_vision."},
        ),
    ],
)
def test_other_spellings_of_names_are_read(convert, tmp_path, name, renames):
    assert all(any(old in key for key in record_of(name)["shapes"]) for old in renames)
    usual, other = convert(recorded(name, tmp_path / "usual")), convert(recorded(name, tmp_path / "other", renames))
    assert read_gguf(other)[1].keys() == read_gguf(usual)[1].keys()


def test_qwens_first_layout_has_no_text_config(ggufkit, convert, tmp_path):
    folder = recorded("qwen2_5_vl", tmp_path)
    config = json.loads((folder / "config.json").read_text())
    text = config.pop("text_config")
    rope = text.pop("rope_parameters")
    text |= {
        "rope_theta": rope["rope_theta"],
        "rope_scaling": {"type": "mrope", "mrope_section": rope["mrope_section"]},
    }
    config["vision_config"] |= {"in_chans": 3, "spatial_patch_size": 14}
    (folder / "config.json").write_text(json.dumps(text | config | {"vision_token_id": 7}))
    assert digest_of(convert(folder)) == DIGESTS["qwen2_5_vl"]
    assert ggufkit("convert", folder, tmp_path / "model.gguf").stderr.count("warning") == 1
    assert digest_of(tmp_path / "model.gguf") == record_of("qwen2_5_vl")["digest"]


def test_text_config_may_omit_what_its_class_assumes(ggufkit, tmp_path):
    folder = recorded("smolvlm", tmp_path)
    config = json.loads((folder / "config.json").read_text())
    del config["text_config"]["num_attention_heads"]
    config["text_config"] |= {"head_dim": 2, "num_key_value_heads": 16}
    (folder / "config.json").write_text(json.dumps(config))
    ggufkit("convert", folder, tmp_path / "model.gguf")
    assert read_gguf(tmp_path / "model.gguf")[0]["llama.attention.head_count"][1] == 32


def test_the_processor_may_be_in_either_file(convert, tmp_path):
    folder = recorded("idefics3", tmp_path)
    wanted, old = convert(folder).read_bytes(), folder / "preprocessor_config.json"
    (folder / "processor_config.json").write_text('{"image_processor": ' + old.read_text() + "}")
    old.unlink()
    assert convert(folder).read_bytes() == wanted


def test_a_setting_changes_one_member(ggufkit, convert, tmp_path):
    folder, options = recorded("qwen3_vl", tmp_path), ["--set-config", "vision_config.hidden_act=gelu"]
    assert digest_of(convert(folder, *options)) == DIGESTS["qwen3_vl"]
    ggufkit("convert", folder, tmp_path / "model.gguf", *options)
    assert digest_of(tmp_path / "model.gguf") == record_of("qwen3_vl")["digest"]
    keys = read_gguf(convert(folder, "--set-config", "image_processor.image_std=0.25"))[0]
    assert keys["clip.vision.image_std"][1] == [0.25] * 3


def test_a_list_of_types_gives_what_each_does_alone(ggufkit, convert, tmp_path):
    folder = recorded("gemma4-vision", tmp_path)
    ggufkit("convert", folder, tmp_path / "{type}.gguf", "F16,Q8_0", "--mmproj")
    for mix in "F16", "Q8_0":
        assert (tmp_path / f"{mix}.gguf").read_bytes() == convert(folder, mix).read_bytes()


@pytest.mark.parametrize(
    ("name", "setting", "words"),
    [
        ("qwen2_5_vl", "vision_config.window_size=56", "as if it were 112"),
        ("qwen2_5_vl", "vision_config.fullatt_block_indexes=[0,3]", "evenly spaced"),
        ("qwen2_5_vl", "vision_config.intermediate_size=32", "would exchange them"),
        ("qwen3_vl", "vision_config.deepstack_visual_indexes=[2,2]", "different layers"),
        ("qwen3_vl", "vision_config.hidden_size=16", "of different models"),
        ("qwen3_vl", "vision_config.depth=3", "visual.blocks.3"),
        ("qwen3_vl", "hidden_size=96", "the language model's have 96"),
        ("qwen3_vl", "rope_theta=3", "would change nothing"),
        ("gemma3-vision", "mm_tokens_per_image=9", "whose side divides"),
        ("gemma3-vision", "image_processor.do_rescale=false", "preprocessor_config.json"),
        ("gemma3-vision", "image_processor.image_std=[1,0,1]", "three numbers above 0"),
        ("gemma3-vision", "vision_config=null", "no 'vision_config'"),
        ("pixtral", "vision_config.model_type=clip_vision_model", "pixtral"),
        ("pixtral", "vision_feature_layer=-2", "as if it were -1"),
        ("lfm2_vl", "image_processor.resample=0", "filters"),
        ("gemma4-vision", "audio_config.attention_chunk_size=6", "as if it were 12"),
    ],
)
def test_what_llama_cpp_would_compute_wrongly_is_refused(ggufkit, tmp_path, name, setting, words):
    Refusal(ggufkit, tmp_path)(recorded(name, tmp_path), words, options=["--mmproj", "--set-config", setting])


def test_a_projector_must_be_whole(ggufkit, tmp_path):
    refused, bias = Refusal(ggufkit, tmp_path), "model.vision_model.post_layernorm.bias"
    refused(
        recorded("smolvlm", tmp_path / "a", **{bias: None}), "post_layernorm.bias' is missing", options=["--mmproj"]
    )
    folder = recorded("smolvlm", tmp_path / "b", **{"model.connector.gate.weight": [4]})
    refused(folder, "connector.gate.weight", "--skip-tensor", options=["--mmproj"])
    options = ["--mmproj", "--skip-tensor", "gate\\.weight"]
    refused(folder, "in shards", options=[*options, "--split-max-tensors", "9"])
    refused(folder, "--lora", options=[*options, "--lora", "adapter"])
    (folder / "preprocessor_config.json").unlink()
    refused(folder, "preprocessor_config.json is missing", options=options)


def test_the_summary_describes_the_projector_alone(ggufkit, tmp_path):
    folder = write_recorded("idefics3", record_of("idefics3"), tmp_path / "model")
    report = ggufkit.json("convert", folder, tmp_path / "f32.gguf", "F32", "--mmproj")
    assert report["input_bytes"] <= (tmp_path / "f32.gguf").stat().st_size
    assert "alone" in ggufkit("place", folder).stderr
    assert "alone" not in ggufkit("place", folder, "--mmproj", folder).stderr


def test_a_target_names_the_type_that_most_weights_have(ggufkit, tmp_path):
    matrices = [Tensor.of(f"v.blk.{i}.ffn_up.weight", np.random.default_rng(i).normal(size=(64, 256))) for i in (0, 1)]
    vectors = [Tensor.of(f"v.blk.{i}.{name}.bias", np.ones(64)) for i in (0, 1) for name in ("ln1", "ln2")]
    source = Gguf(tensors=matrices + vectors).set("general.architecture", Kind.STRING, "clip")
    out = tmp_path / "out.gguf"
    ggufkit("quantize", source.write(tmp_path / "in.gguf"), out, "--target-bpw", 9, "--no-check", "--threads", 1)
    assert set(types_in(out).values()) == {"Q8_0", "F32"}
    assert gguf.GGUFReader(out).fields["general.file_type"].contents() == 7
