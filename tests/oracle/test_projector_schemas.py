"""For every type of projector, `check` needs the keys and tensors that libmtmd does."""

import re
from pathlib import Path

import pytest

from support.container import Gguf, Key, Kind
from support.projectors import grow, running_mtmd

pytestmark = pytest.mark.full

ROOT = Path(__file__).parents[2]
FILES = {"vision": "vision.c", "audio": "audio.c", "gen.audio": "speech.c"}
TYPES = {
    name: modality
    for modality, file in FILES.items()
    for name in re.findall(r'(?m)^    \{"([^"]+)",', (ROOT / "libgguf/arch/projectors" / file).read_text())
}

# What `check` leaves open, and llama.cpp does not.
WHISPER = {"a.position_embd.weight": (64, 1500), "mm.a.mlp.1.weight": (128, 16), "a.conv1d.?.weight": (3, 1, 1)}
UNSTACKED = WHISPER | {"mm.a.mlp.1.weight": (64, 16)}
CONV2D = {"a.conv2d.?.weight": (3, 3, 1, 16), "a.conv_out.weight": (16, 64)}
MELS = {"a.mel_filters": (257, 8), "a.window": (400,)}
HINTS = {
    "mlp": {"mm.0.weight": (64, 16)},
    "ldpv2": {"mm.model.mlp.0.weight": (64, 16), "mm.model.peg.0.weight": (3, 3, 1, 16)},
    "resampler": {"resampler.kv.weight": (64, 128), "resampler.query": (128, 96)},
    "mimovl": {"wa_pattern_mode": [-1, -1], "v.*.attn_qkv.weight": (64, 192), "v.*.attn_out.weight": (64, 64)},
    "internvl": {"clip.vision.projector.scale_factor": 2},
    "llama4": {"clip.vision.projector.scale_factor": 2},
    "granite4_vision": {"clip.vision.feature_layer": [0, 1]},
    "ultravox": WHISPER | {"mm.a.norm_pre.weight": (128,)},
    "qwen2a": {key: shape for key, shape in WHISPER.items() if key[0] == "a"},
    "higgs_audio": UNSTACKED | {"a.downsample.conv.weight": (3, 1, 64)},
    "voxtral": WHISPER,
    "voxtral_rt": {key: shape for key, shape in WHISPER.items() if "position" not in key},
    "musicflamingo": UNSTACKED,
    "meralion": UNSTACKED | {"mm.a.mlp.0.weight": (128, 16), "mm.a.norm_pre.*": (128,)},
    "glma": WHISPER,
    "qwen3a": CONV2D | {"mm.a.mlp.1.weight": (64, 16)},
    "dots3note_a": CONV2D,
    "gemma4a": {"a.input_projection.weight": (32, 64), "mm.a.input_projection.weight": (64, 16)},
    "parakeet": MELS,
    "nemotron_transcribe": MELS,
    "muse-spark-audio": {"num_mel_bins": 1},
    "vibevoice_asr": {"num_mel_bins": 1, "a.cnx.*.conv.1.weight": (2, 1), "a.cnx.*.conv.*.weight": (3, 1)},
    "fish_s2_spkenc": {"block_count": 12},
    "kokoro": {"a.gen.text_embd.weight": (16, 16)},
}

# The schemas of these leave many shapes open, so the test cannot give them a graph.
ONLY_LOADED = {name for name, modality in TYPES.items() if modality == "gen.audio" or name.endswith("_spkenc")}
ONLY_LOADED |= {"ldp", "adapter", "gemma3nv", "deepseekocr", "deepseekocr2", "yasa2", "granite4_vision", "mimo_audio"}
ONLY_LOADED |= {"lfm2a", "d1omni_a", "lfm3a", "parakeet", "nemotron_transcribe", "granite_speech", "muse-spark-audio"}
ONLY_LOADED |= {"vibevoice_asr", "moshi"}
# Once the loader has found the tensors of these, it compares their shapes in ways that the schemas do not.
ONLY_FOUND = {"voxcpm2_spkenc", "zonos3_gen", "yue2_gen", "voxcpm2_gen", "minimax_music3_gen", "tiny_voca"}
# llama.cpp may load a file without these, and then crash on its first input or compute without them.
NEEDED_LATER = re.compile(r"no [av]\.(position_embd|blk\.1\.(attn_[qkv]|ln[12]))\.")


@pytest.fixture(scope="module")
def mtmd(current, tmp_path_factory):
    with running_mtmd(current, tmp_path_factory.mktemp("mtmd")) as running:
        yield running


@pytest.fixture(scope="module")
def header(current):
    return (current.source / "tools/mtmd/mtmd-impl.h").read_text()


def test_the_types_are_llama_cpps(header):
    names = set(re.findall(r'\{\s*PROJECTOR_TYPE_\w+,\s*"([^"]+)"', header))
    assert set(TYPES) == names - {"qwen2.5o", "gemma3na"}  # the first stands for two others, and the second never loads


def mutants(model, keys):
    for tensor in {re.sub(r"(?<=blk|res)\.\d+", "", it.name): it for it in model.tensors}.values():  # of one layer
        yield f"no {tensor.name}", Gguf(model.keys, [other for other in model.tensors if other is not tensor])
    for key in model.keys[1:]:
        yield f"no {key.name}", Gguf([other for other in model.keys if other is not key], model.tensors)
    for name in keys:
        others = [key for key in model.keys if key.name != name]
        yield f"f64 {name}", Gguf([*others, Key(name, Kind.F64, 1.0)], model.tensors)


@pytest.mark.parametrize("name", TYPES)
def test_verdicts_are_libmtmds(ggufkit, mtmd, header, tmp_path, name):
    modality, job = TYPES[name], "load" if name in ONLY_LOADED else "build"
    model = grow(ggufkit, tmp_path / "least.gguf", modality, name, HINTS.get(name))
    sound = mtmd.ask(job, tmp_path / "least.gguf")
    assert "unexpected" in sound if name in ONLY_FOUND else sound is None

    keys = {key.replace("%s", modality) for key in re.findall(r'#define KEY_\w+\s+"(clip\.[^"]+)"', header)}
    paths = {
        what: mutant.write(tmp_path / f"{i}.gguf") for i, (what, mutant) in enumerate(mutants(model, sorted(keys)))
    }
    results = ggufkit.json("check", *paths.values(), status=1)["models"]
    wrong = {
        what: result["result"]
        for (what, path), result in zip(paths.items(), results, strict=True)
        if (result["result"] == "passed" or not (name in ONLY_FOUND or NEEDED_LATER.match(what)))
        and (result["result"] == "passed") != (mtmd.ask(job, path) == sound)
    }
    print(f"{name}: {len(paths)} files, wrong on {wrong}")
    for path in paths.values():
        path.unlink()
    assert wrong == (
        {"no a.gen.text_embd.weight": "passed"} if name == "kokoro" else {}
    )  # it takes any tensors, but not none
