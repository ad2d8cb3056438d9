"""What `convert` writes, read through gguf-py and loaded in llama.cpp."""

import ctypes
import json
import math
import os
import re

import gguf
import numpy as np
import pytest

from support.checkpoints import CONFIGS, make_checkpoint, store, to_fp8, widen
from support.outputs import bytes_in, types_in
from support.tokenizer_files import write_json, write_tokenizer

ARCHITECTURES = {"mistral": "llama", "mixtral": "llama", "gemma3_text": "gemma3"}
WIDE = {"hidden_size": 256, "intermediate_size": 256, "n_embd": 256, "moe_intermediate_size": 256}


def architecture_of(kind):
    return ARCHITECTURES.get(kind, kind.replace("_", ""))


def expected_weights(checkpoint):
    """By gguf-py's table of names, and NumPy."""
    config, kind = checkpoint.config, checkpoint.config["model_type"]
    arch = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture_of(kind))
    names, wanted, experts = gguf.get_tensor_name_map(arch, 2), {}, {}
    for name, stored in checkpoint.tensors.items():
        values = widen(stored)
        if found := re.fullmatch(r"model.layers.(\d+).\w+.experts.(\d+).(\w+).weight", name):
            part = {"w1": "gate", "w2": "down", "w3": "up"}.get(found[3], found[3].removesuffix("_proj"))
            experts.setdefault(f"blk.{found[1]}.ffn_{part}_exps.weight", {})[int(found[2])] = values
            continue
        if re.search(r"\.attn\.bias$", name):
            continue
        if architecture_of(kind) == "llama" and re.search("[qk]_proj", name):
            head = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
            values = values.reshape(-1, 2, head // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        if "gemma" in kind and name.endswith("norm.weight"):
            values = values + 1
        if ".c_" in name:
            values = values.T
        wanted[names.get_name(name, try_suffixes=(".weight", ".bias"))] = values.squeeze()
    return wanted | {name: np.stack([each[i] for i in sorted(each)]) for name, each in experts.items()}


def assert_holds(path, wanted):
    tensors = gguf.GGUFReader(path).tensors
    assert sorted(tensor.name for tensor in tensors) == sorted(wanted)
    for tensor in tensors:
        np.testing.assert_array_equal(
            gguf.dequantize(tensor.data, tensor.tensor_type), wanted[tensor.name], tensor.name
        )


@pytest.fixture
def convert(ggufkit, tmp_path):
    def run(checkpoint, *options, shards=1):
        folder = checkpoint.write(tmp_path / "model", shards)
        ggufkit("convert", folder, tmp_path / "out.gguf", "--force", *options)
        return tmp_path / "out.gguf"

    return run


@pytest.fixture
def metadata(ggufkit, convert):
    return lambda checkpoint, *options: ggufkit.json("inspect", convert(checkpoint, *options))["metadata"]


@pytest.mark.parametrize("kind", CONFIGS)
def test_each_architecture_keeps_its_weights_and_loads(ggufkit, peer, convert, kind):
    checkpoint = make_checkpoint(kind)
    out = convert(checkpoint, shards=3)
    assert_holds(out, expected_weights(checkpoint))
    assert gguf.GGUFReader(out).fields["general.architecture"].contents() == architecture_of(kind)
    ggufkit("check", "--strict", out)
    peer.load(out)


@pytest.mark.parametrize(
    ("kind", "dtype"), [("llama", "BF16"), ("qwen3_moe", "F16"), ("gemma3_text", "BF16"), ("gpt2", "F16")]
)
def test_converting_straight_gives_the_bytes_of_converting_to_f32_and_quantizing(ggufkit, tmp_path, kind, dtype):
    folder = make_checkpoint(kind, dtype, **WIDE, num_experts=2).write(tmp_path / "model", shards=2)
    mixes = ["F32", "F16", "BF16", "Q8_0", "Q4_K_M", "IQ4_XS"]
    ggufkit("convert", folder, tmp_path / "straight-{type}.gguf", ",".join(mixes))
    ggufkit("quantize", tmp_path / "straight-F32.gguf", tmp_path / "{type}.gguf", ",".join(mixes))
    for mix in mixes:
        assert (tmp_path / f"straight-{mix}.gguf").read_bytes() == (tmp_path / f"{mix}.gguf").read_bytes(), mix


@pytest.mark.parametrize(("dtype", "file_type"), [("F32", 0), ("F16", 1), ("BF16", 32)])
def test_without_a_type_the_precision_is_kept(convert, dtype, file_type):
    checkpoint = make_checkpoint("mixtral", dtype, attention_bias=True)
    out = convert(checkpoint)
    assert_holds(out, expected_weights(checkpoint))
    assert gguf.GGUFReader(out).fields["general.file_type"].contents() == file_type
    for name, found in types_in(out).items():
        assert found == ("F32" if re.search("norm|bias|gate_inp", name) else dtype)


def test_matrices_of_mixed_precision_each_keep_theirs(convert):
    checkpoint = make_checkpoint("mixtral")
    for name in "lm_head.weight", "model.layers.1.block_sparse_moe.experts.3.w2.weight":
        checkpoint.tensors[name] = store(widen(checkpoint.tensors[name]) * 1.001, "F16")
    out = convert(checkpoint)
    assert_holds(out, expected_weights(checkpoint))
    types = [types_in(out)[f"{name}.weight"] for name in ("output", "token_embd", "blk.1.ffn_down_exps")]
    assert types == ["F16", "BF16", "F32"]


def test_stacked_experts_give_the_same_file(convert):
    apart = convert(make_checkpoint("qwen2_moe")).read_bytes()
    assert convert(make_checkpoint("qwen2_moe").stack_experts()).read_bytes() == apart


@pytest.mark.parametrize(
    ("kind", "block", "scale_type"),
    [("llama", [24, 40], "F32"), ("llama", None, "F16"), ("qwen3_moe", [16, 16], "BF16"), ("stacked", [24, 40], "F32")],
)
def test_fp8_is_multiplied_by_its_scales(convert, kind, block, scale_type):
    checkpoint = make_checkpoint("qwen3_moe").stack_experts() if kind == "stacked" else make_checkpoint(kind)
    plain = to_fp8(checkpoint, block, scale_type)
    assert bytes_in(convert(checkpoint, "F32")) == bytes_in(convert(plain, "F32"))
    if block:
        assert types_in(convert(checkpoint))["blk.0.attn_q.weight"] == "BF16"


@pytest.mark.parametrize(
    ("kind", "dtype", "sizes"),
    [
        ("llama", "BF16", {"hidden_size": 4800, "head_dim": 160, "num_attention_heads": 2, "num_hidden_layers": 1}),
        ("llama", "F16", {"hidden_size": 20000, "head_dim": 24, "num_attention_heads": 2, "num_hidden_layers": 1}),
        ("gpt2", "F32", {"n_embd": 1100, "n_layer": 1}),
    ],
    ids=["tiles within heads", "tiles within rows", "several stripes"],
)
def test_tiles_may_cut_a_transform_anywhere(convert, kind, dtype, sizes):
    checkpoint = make_checkpoint(kind, dtype, intermediate_size=8, **sizes)
    assert_holds(convert(checkpoint, "--threads", 7), expected_weights(checkpoint))


@pytest.mark.parametrize("kind", ["llama", "mixtral", "gemma2", "gpt2"])
def test_the_library_reads_any_range_of_bytes(ggufkit, tmp_path, kind):
    if os.environ.get("GGUFKIT_SANITIZED"):
        pytest.skip("Python cannot load a library that was built with AddressSanitizer")
    checkpoint = make_checkpoint(kind, attention_bias=kind == "llama")
    plain = to_fp8(checkpoint, [24, 40]) if kind == "llama" else checkpoint
    library, model = ctypes.CDLL(str(ggufkit.path.parents[1] / "libggufkit.so")), ctypes.c_void_p()
    library.gk_model_find_tensor.restype = ctypes.c_void_p
    assert library.gk_checkpoint_open(bytes(checkpoint.write(tmp_path)), None, ctypes.byref(model), None) == 0
    random = np.random.default_rng(0)
    for name, values in expected_weights(plain).items():
        tensor = ctypes.c_void_p(library.gk_model_find_tensor(model, name.encode()))
        is_wide = values.ndim == 1 or re.search("gate_inp|position", name) or (kind == "llama" and "blk" in name)
        whole = store(values, "F32" if is_wide else "BF16").tobytes()
        for start, end in np.sort(random.integers(0, len(whole) + 1, (20, 2))).tolist():
            buffer = ctypes.create_string_buffer(end - start)
            size = ctypes.c_size_t(end - start)
            assert library.gk_model_read(model, tensor, ctypes.c_uint64(start), buffer, size, None) == 0
            assert buffer.raw == whole[start:end], (name, start, end)
    library.gk_model_close(model)


def test_a_checkpoint_gives_its_text_model_and_refuses_the_other_components(ggufkit, tmp_path):
    if os.environ.get("GGUFKIT_SANITIZED"):
        pytest.skip("Python cannot load a library that was built with AddressSanitizer")
    library = ctypes.CDLL(str(ggufkit.path.parents[1] / "libggufkit.so"))
    library.gk_checkpoint_family.restype = ctypes.POINTER(ctypes.c_char_p * 3)
    library.gk_checkpoint_precision.restype = ctypes.c_char_p
    checkpoint, model, error = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.create_string_buffer(8192)
    assert library.gk_checkpoint_load(bytes(tmp_path), None, ctypes.byref(checkpoint), error) != 0
    assert not checkpoint
    assert b"config.json is missing" in error.raw

    folder = bytes(make_checkpoint("qwen2_moe").write(tmp_path))
    assert library.gk_checkpoint_load(folder, None, ctypes.byref(checkpoint), None) == 0
    assert list(library.gk_checkpoint_family(checkpoint).contents) == [
        b"qwen2_moe",
        b"Qwen2MoeForCausalLM",
        b"qwen2moe",
    ]
    for component, words in (1, b"not a projector"), (2, b"adapter_config.json"), (3, b"unknown component 3"):
        assert library.gk_checkpoint_model(checkpoint, component, ctypes.byref(model), error) != 0
        assert not model
        assert words in error.raw
    assert library.gk_checkpoint_model(checkpoint, 0, ctypes.byref(model), None) == 0
    library.gk_checkpoint_free(checkpoint)
    assert library.gk_checkpoint_precision(model) == b"BF16"
    library.gk_model_close(model)


def test_a_checkpoint_keeps_copies_of_its_folder_and_options(ggufkit, tmp_path):
    if os.environ.get("GGUFKIT_SANITIZED"):
        pytest.skip("Python cannot load a library that was built with AddressSanitizer")
    library = ctypes.CDLL(str(ggufkit.path.parents[1] / "libggufkit.so"))
    source = make_checkpoint()
    source.config["hidden_act"] = "relu"
    source.tensors["extra.weight"] = np.ones(2, np.float16)
    texts = bytes(source.write(tmp_path)), b"llama", b"default", b"hidden_act=silu", b"extra", b"modules.json"
    (tmp_path / "modules.json").write_text("damaged")
    strings = [ctypes.create_string_buffer(text) for text in texts]
    lists = [(ctypes.c_size_t * 2)(ctypes.addressof(string)) for string in strings[3:]]
    options = (ctypes.c_size_t * 9)()
    options[:6] = ctypes.sizeof(options), 0, *map(ctypes.addressof, strings[1:3] + lists[:2])
    options[8] = ctypes.addressof(lists[2])

    checkpoint, model, error = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.create_string_buffer(8192)
    assert library.gk_checkpoint_load(strings[0], options, ctypes.byref(checkpoint), error) == 0, error.raw
    for given in *strings, *lists, options:
        ctypes.memset(given, 0, ctypes.sizeof(given))
    assert library.gk_checkpoint_model(checkpoint, 0, ctypes.byref(model), error) == 0, error.raw
    library.gk_checkpoint_free(checkpoint)
    library.gk_model_close(model)


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_a_multimodal_gemma_gives_its_language_model(ggufkit, convert, tmp_path, prefix):
    checkpoint = make_checkpoint("gemma3_text")
    wanted = convert(checkpoint).read_bytes()
    checkpoint.config = {"architectures": ["Gemma3ForConditionalGeneration"], "text_config": checkpoint.config}
    checkpoint.tensors = {name.replace("model.", prefix): values for name, values in checkpoint.tensors.items()}
    checkpoint.tensors["vision_tower.patches.weight"] = np.ones((2, 1, 2, 2, 2), np.float16)
    result = ggufkit("convert", checkpoint.write(tmp_path / "model"), tmp_path / "text.gguf")
    assert "language model alone" in result.stderr
    assert (tmp_path / "text.gguf").read_bytes() == wanted


def test_old_and_new_spellings_of_rope_agree(convert):
    scaling = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 32}
    old = convert(make_checkpoint(rope_theta=500, rope_scaling={"type": "llama3", **scaling})).read_bytes()
    out = convert(make_checkpoint(rope_parameters={"rope_type": "llama3", "rope_theta": 500.0, **scaling}))
    assert out.read_bytes() == old
    both = make_checkpoint(rope_parameters={"rope_type": "default", "rope_theta": 500}, rope_scaling={"type": "llama3"})
    assert convert(both, *(f"--set-config=rope_scaling.{k}={v}" for k, v in scaling.items())).read_bytes() == old
    divisors = np.frombuffer(bytes_in(out)["rope_freqs.weight"], np.float32)
    assert (divisors[0], divisors[-1], len(divisors)) == (1, 8, 8)
    assert 1 < divisors[1] < divisors[2] < 8


def test_rope_scaling_and_windows_become_keys(metadata):
    keys = metadata(make_checkpoint("qwen2", rope_scaling={"type": "yarn", "original_max_position_embeddings": 64}))
    assert [keys[f"qwen2.rope.scaling.{name}"] for name in ("type", "factor", "original_context_length")] == [
        "yarn",
        4,
        64,
    ]
    layers = ["sliding_attention", "full_attention"]
    keys = metadata(
        make_checkpoint(
            "gemma3_text", layer_types=layers, sliding_window_pattern=6, rope_scaling={"type": "linear", "factor": 8}
        )
    )
    names = ["rope.freq_base", "rope.freq_base_swa", "rope.scaling.factor", "attention.sliding_window_pattern"]
    assert [keys[f"gemma3.{name}"] for name in names] == [1e6, 1e4, 8, 2]


def test_a_window_that_llama_cpp_lacks_limits_the_context(ggufkit, tmp_path):
    for kind, warns in ("mistral", True), ("qwen2", False), ("gemma3_text", True):
        folder = make_checkpoint(kind, sliding_window=64, sliding_window_pattern=6).write(tmp_path / kind)
        assert ("past 64 tokens" in ggufkit("convert", folder, tmp_path / f"{kind}.gguf").stderr) == warns
        ggufkit("check", "--strict", tmp_path / f"{kind}.gguf")
        fields = gguf.GGUFReader(tmp_path / f"{kind}.gguf").fields
        assert [f.contents() for name, f in fields.items() if name.endswith(".context_length")] == [
            64 if warns else 256
        ]


def test_tied_outputs_follow_what_llama_cpp_loads(convert):
    assert "output.weight" not in types_in(convert(make_checkpoint(tie_word_embeddings=True)))
    data = bytes_in(convert(make_checkpoint("qwen2_moe", tie_word_embeddings=True)))
    assert data["output.weight"] == data["token_embd.weight"]
    gemma = make_checkpoint("gemma2")
    gemma.tensors["lm_head.weight"] = gemma.tensors["model.embed_tokens.weight"]
    assert "output.weight" not in types_in(convert(gemma))


def test_a_snapshot_in_hugging_faces_cache_is_named_for_its_model(ggufkit, tmp_path):
    blobs = make_checkpoint().write(tmp_path / "models--owner--Tiny-Chat" / "blobs", shards=2)
    write_json(blobs / "generation_config.json", {"temperature": 0.5, "top_k": 20})
    snapshot = blobs.parent / "snapshots" / "0123abcd"
    snapshot.mkdir(parents=True)
    for number, file in enumerate(sorted(blobs.iterdir())):
        (snapshot / file.name).symlink_to(f"../../blobs/{file.rename(blobs / str(number)).name}")
    ggufkit("convert", ".", tmp_path / "out.gguf", cwd=snapshot)
    keys = ggufkit.json("inspect", tmp_path / "out.gguf")["metadata"]
    names = ["name", "type", "size_label", "sampling.temp", "sampling.top_k"]
    assert [keys[f"general.{name}"] for name in names] == ["Tiny-Chat", "model", "103K", 0.5, 20]


@pytest.mark.parametrize(
    ("folder", "tokenizer", "name"),
    [("Phi3-phi-3", "qwen2", "Phi 3-phi 3"), ("tuned", "prepend", "tuned (Phi-3)"), ("Phi-3-x", "prepend", "Phi-3-x")],
)
def test_the_name_says_phi3_just_when_the_tokenizer_is_its(ggufkit, tmp_path, folder, tokenizer, name):
    write_tokenizer(make_checkpoint("phi3", vocab_size=400).write(tmp_path / folder), tokenizer, 400)
    ggufkit("convert", tmp_path / folder, tmp_path / "out.gguf")
    assert ggufkit.json("inspect", tmp_path / "out.gguf")["metadata"]["general.name"] == name


def test_the_options_of_quantize_apply(ggufkit, tmp_path):
    folder, out = make_checkpoint().write(tmp_path / "a modèl", shards=20), tmp_path / "out.gguf"
    options = ["Q8_0", "--tensor-type", "ffn_up=Q4_0", "--prune-layers", 0, "--override-kv", "general.name=str:Mine"]
    planned = ggufkit.json("convert", folder, out, *options, "--dry-run")
    assert not out.exists()
    ggufkit("convert", folder, out, *options)
    assert planned["bytes"] == out.stat().st_size
    assert types_in(out)["blk.0.ffn_up.weight"] == "Q4_0"
    keys = ggufkit.json("inspect", out)["metadata"]
    assert (keys["general.name"], keys["llama.block_count"]) == ("Mine", 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_python_and_windows_save_it(ggufkit, convert, tmp_path, encoding):
    wanted = convert(make_checkpoint(), shards=2).read_bytes()
    for path in (tmp_path / "model").glob("*.json"):
        document = json.loads(path.read_text()) | (
            {"loss": math.nan, "limit": -math.inf} if "conf" in path.name else {}
        )
        path.write_text(json.dumps(document, indent=1), encoding=encoding, newline="\r\n")
    ggufkit("convert", tmp_path / "model", tmp_path / "again.gguf")
    assert (tmp_path / "again.gguf").read_bytes() == wanted


# ---- Other spellings of the same checkpoint ----


def converted(ggufkit, checkpoint, folder, *options):
    ggufkit("convert", checkpoint.write(folder / "model"), folder / "out.gguf", "--force", *options)
    return folder / "out.gguf"


@pytest.mark.parametrize(
    ("kind", "config", "setting", "key"),
    [
        ("llama", {"rope_parameters": {"rope_theta": 9}}, "rope_theta", "llama.rope.freq_base"),
        ("llama", {"rope_scaling": {"rope_theta": 9}}, "rope_parameters.rope_theta", "llama.rope.freq_base"),
        ("llama", {"text_config": {"rope_parameters": {"rope_theta": 9}}}, "rope_theta", "llama.rope.freq_base"),
        (
            "gemma3_text",
            {"rope_parameters": {"full_attention": {"rope_theta": 9}, "sliding_attention": {"rope_theta": 9}}},
            "rope_local_base_freq",
            "gemma3.rope.freq_base_swa",
        ),
    ],
)
def test_a_setting_wins_over_another_spelling(ggufkit, tmp_path, kind, config, setting, key):
    out = converted(ggufkit, make_checkpoint(kind, **config), tmp_path, f"--set-config={setting}=5")
    assert ggufkit.json("inspect", out)["metadata"][key] == 5


@pytest.mark.parametrize("kind", ["llama", "qwen2_moe", "gemma2"])
@pytest.mark.parametrize(
    ("old", "new"),
    [("model.embed_tokens", "lm_head"), ("model.", "_orig_mod.model."), ("model.", "base_model.model.model.")],
)
def test_other_names_give_the_same_tensors(ggufkit, tmp_path, kind, old, new):
    checkpoint = make_checkpoint(kind, tie_word_embeddings=True)
    usual = converted(ggufkit, checkpoint, tmp_path / "usual")
    checkpoint.tensors = {name.replace(old, new): array for name, array in checkpoint.tensors.items()}
    assert bytes_of_tensors(converted(ggufkit, checkpoint, tmp_path / "other")) == bytes_of_tensors(usual)


def bytes_of_tensors(*paths):
    return {tensor.name: tensor.data.tobytes() for path in paths for tensor in gguf.GGUFReader(path).tensors}


def test_shards_are_written_directly(ggufkit, tmp_path):
    whole = converted(ggufkit, make_checkpoint(), tmp_path, "Q8_0")
    ggufkit("convert", tmp_path / "model", tmp_path / "part.gguf", "Q8_0", "--split-max-size", "50K")
    shards = sorted(tmp_path.glob("part-*-of-*.gguf"))
    assert len(shards) > 1
    assert bytes_of_tensors(*shards) == bytes_of_tensors(whole)
    ggufkit("check", "--deep", shards[0])


def test_a_missing_tokenizer_config_is_a_warning(ggufkit, tmp_path):
    folder = make_checkpoint().write(tmp_path / "model")
    (folder / "tokenizer_config.json").unlink()
    assert "tokenizer_config.json: the file is missing" in ggufkit("convert", folder, tmp_path / "out.gguf").stderr
