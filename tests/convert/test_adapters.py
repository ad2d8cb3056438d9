"""Converting a LoRA from PEFT, and merging adapters with --lora. NumPy gives the expected weights."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from test_quantize_limits import MEASURE, MIB

from support.adapters import PREFIX, make_adapter
from support.checkpoints import config_of, make_checkpoint, save, shapes_of, widen, write_large
from support.family_checks import read_gguf
from support.measuring import random_text
from support.outputs import bytes_in, types_in
from support.programs import Program
from support.quantized import FORMATS, make_quantized
from support.refusals import Refusal
from support.server import Reply, serve
from support.tokenizer_files import write_json

Q = PREFIX + "model.layers.0.self_attn.q_proj"


@pytest.fixture
def write(ggufkit, tmp_path):
    """Runs convert or quantize, on files or on what is still to be saved, and returns the output."""

    def fresh():
        return tmp_path / f"{len(list(tmp_path.iterdir()))}"

    def run(command, source, *options):
        words = [it.write(fresh()) if hasattr(it, "tensors") else it for it in (source, *options)]
        out = fresh().with_suffix(".gguf")
        run.said = ggufkit(command, words[0], out, *words[1:]).stderr
        return out

    return run


@pytest.fixture
def refused(ggufkit, tmp_path):
    return Refusal(ggufkit, tmp_path)


def assert_close(path, other):
    found, wanted = read_gguf(path)[1], read_gguf(other)[1]
    assert sorted(found) == sorted(wanted)
    for name, values in found.items():
        np.testing.assert_allclose(values, wanted[name], rtol=2e-6, atol=3e-7, err_msg=name)


def weights_of(path):
    return {name: values.tobytes() for name, values in read_gguf(path)[1].items()}


PATTERNS = {"rank_pattern": {"v_proj": 2, r"experts\.1\..*": 7}, "alpha_pattern": {"1.self_attn.q_proj": 20}}
CASES = {
    "interleaved rows": ("llama", {}, {}),
    "patterns": ("llama", {}, PATTERNS),
    "rslora": ("llama", {}, PATTERNS | {"use_rslora": True}),
    "no alpha": ("llama", {}, PATTERNS | {"lora_alpha": 0}),
    "embeddings": ("llama", {}, {"targets": "embed_tokens|lm_head"}),
    "some experts": ("qwen2_moe", {"num_experts": 3}, PATTERNS | {"targets": r"experts\.[12]|gate$"}),
    "transposed": ("gpt2", {}, {}),
    "scaled": ("gemma2", {"query_pre_attn_scalar": 8}, {}),
    "fused": ("phi3", {}, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_every_route_gives_the_merged_model(ggufkit, write, tmp_path, name):
    kind, changes, settings = CASES[name]
    base = make_checkpoint(kind, **changes)
    adapter = make_adapter(base, base_model_name_or_path=str(base.write(tmp_path / "base")), **settings)
    direct = write("convert", base, "F32", "--lora", adapter)
    assert_close(direct, write("convert", adapter.merged(base), "F32"))

    plain, converted = write("convert", base, "F32"), write("convert", adapter)
    ggufkit("check", converted, "--base", plain, "--strict")
    assert weights_of(write("convert", adapter, "--base", plain)) == weights_of(converted)
    assert weights_of(write("convert", base, "F32", "--lora", converted)) == weights_of(direct)
    for source in adapter, converted:
        assert weights_of(write("quantize", plain, "F32", "--lora", source)) == weights_of(direct)


def test_adapters_add_up_with_their_scales(write, tmp_path):
    base = make_checkpoint()
    first, second = make_adapter(base).replace(base, "model.norm.weight"), make_adapter(base, "q_proj|lm_head", 5, r=9)
    options = ["--lora", f"{first.write(tmp_path / 'a:b')}:0.25", "--lora", f"{second.write(tmp_path / 'c')}:-2"]
    wanted = second.merged(first.merged(base, 0.25), -2)
    assert_close(write("convert", base, "F32", *options), write("convert", wanted, "F32"))


@pytest.mark.full
def test_the_bytes_depend_on_no_thread_count_or_tile(write):
    sizes = {"hidden_size": 17408, "head_dim": 24, "num_attention_heads": 2, "intermediate_size": 8, "vocab_size": 300}
    base = make_checkpoint(num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    adapter = make_adapter(base, r=7)
    whole = write("convert", base, "F32", "--lora", adapter, "--threads", 1)
    assert_close(whole, write("convert", adapter.merged(base), "F32"))
    at_once = write("convert", base, "Q8_0", "--lora", adapter, "--threads", 5)
    later = write("quantize", whole, "Q8_0")
    assert at_once.read_bytes()[-(1 << 22) :] == later.read_bytes()[-(1 << 22) :]


@pytest.mark.parametrize("cpu", ["scalar", None])
def test_the_sums_are_in_the_order_of_the_rank(write, monkeypatch, cpu):
    """That order, and no fused multiply-add, give the same bytes on every processor."""
    if cpu:
        monkeypatch.setenv("GGUFKIT_CPU", cpu)
    base = make_checkpoint(num_hidden_layers=1, intermediate_size=70)
    adapter = make_adapter(base, "down_proj", r=7, lora_alpha=21)
    a, b = adapter.tensors.values()
    sums = sum(np.outer(b[:, k], a[k]) for k in range(7))
    wanted = widen(base.tensors["model.layers.0.mlp.down_proj.weight"]) + np.float32(3) * sums
    assert weights_of(write("convert", base, "F32", "--lora", adapter))["blk.0.ffn_down.weight"] == wanted.tobytes()


def test_whole_tensors_replace_the_bases(write, refused, tmp_path):
    base = make_checkpoint("gemma2")  # whose norms gain 1
    adapter = make_adapter(base).replace(base, "model.norm.weight")
    assert_close(write("convert", base, "F32", "--lora", adapter), write("convert", adapter.merged(base), "F32"))
    folder, source = adapter.write(tmp_path / "adapter"), base.write(tmp_path / "base")
    refused(folder, "model.norm.weight", "whole tensor", "--lora merges it", options=["--base", source])
    refused(source, "replaces the same tensor", options=["--lora", folder, "--lora", folder])


def test_a_saved_copy_of_the_embedding_is_what_peft_starts_from(write):
    base = make_checkpoint()
    adapter = make_adapter(base, "embed_tokens")
    copy = widen(base.tensors["model.embed_tokens.weight"]) * 2
    adapter.tensors[PREFIX + "model.embed_tokens.base_layer.weight"] = copy
    merged = write("convert", base, "F32", "--lora", adapter)
    assert sorted(read_gguf(write("convert", adapter, "--base", base))[1]) == [
        f"token_embd.weight.lora_{x}" for x in "ab"
    ]
    assert "base_layer.weight' is left out" in write.said
    base.tensors["model.embed_tokens.weight"] = copy
    assert_close(merged, write("convert", adapter.merged(base), "F32"))


@pytest.mark.parametrize("target", ["embed_tokens", "lm_head"])
def test_tied_matrices_come_apart(write, refused, tmp_path, target):
    tied, apart = make_checkpoint(tie_word_embeddings=True), make_checkpoint()
    apart.tensors |= tied.tensors | {"lm_head.weight": tied.tensors["model.embed_tokens.weight"]}
    adapter = make_adapter(apart, target)
    merged = write("convert", tied, "F32", "--lora", adapter)
    assert "the output becomes a tensor of its own" in write.said
    assert_close(merged, write("convert", adapter.merged(apart), "F32"))
    folder = adapter.write(tmp_path / "adapter")
    refused(folder, "its output too", "--lora", options=["--base", tied.write(tmp_path / "tied")])
    refused(make_checkpoint("gemma2").write(tmp_path / "gemma"), "cannot run", options=["--lora", folder])


def test_merged_matrices_keep_their_floats_and_are_not_requantized_unasked(ggufkit, write, tmp_path):
    base = make_checkpoint()
    adapter = make_adapter(base, "q_proj").write(tmp_path / "adapter")
    names = ["blk.0.attn_q.weight", "blk.0.attn_k.weight"]
    for source, wanted in ("BF16", ["BF16", "BF16"]), ("Q8_0", ["F16", "Q8_0"]):
        plain = write("convert", base, source)
        assert [types_in(write("quantize", plain, "COPY", "--lora", adapter))[name] for name in names] == wanted
    said = ggufkit("quantize", plain, tmp_path / "out.gguf", "Q8_0", "--lora", adapter, status=2).stderr
    assert "already quantized to Q8_0" in said


def test_a_matrix_with_a_factor_gets_the_product_divided_by_it(write):
    quantized, plain = make_quantized(FORMATS["nvfp4-modelopt"], "mixtral", num_local_experts=2)
    adapter = make_adapter(plain)
    tensors = read_gguf(write("quantize", write("convert", quantized), "F32", "--allow-requantize", "--lora", adapter))[
        1
    ]
    wanted = read_gguf(write("convert", adapter.merged(plain), "F32"))[1]
    for stem in "blk.0.attn_q", "blk.0.ffn_down_exps":
        found = (tensors[f"{stem}.weight"].T * tensors[f"{stem}.scale"]).T
        np.testing.assert_allclose(found, wanted[f"{stem}.weight"], atol=1e-6)


def test_an_adapter_takes_a_type_and_keeps_its_origins(write, tmp_path):
    base = make_checkpoint()
    settings = {"r": 32, "lora_alpha": 16, "alora_invocation_tokens": [5, 7], "base_model_name_or_path": "acme/tiny"}
    folder = make_adapter(base, **settings).write(tmp_path / "chat-lora")
    (folder / "README.md").write_text("---\nlicense: mit\n---\n")
    for kind in "F16", "Q8_0":
        assert set(types_in(write("convert", folder, kind, "--base", base)).values()) == {kind}
    keys = {name: value for name, (_, value) in read_gguf(write("convert", folder, "--base", base))[0].items()}
    assert (keys["adapter.lora.alpha"], keys["adapter.alora.invocation_tokens"]) == (16, [5, 7])
    assert (keys["general.name"], keys["general.license"]) == ("chat-lora", "mit")
    assert keys["general.base_model.0.repo_url"].endswith("/acme/tiny")


def test_the_base_is_found_on_the_hub_or_beside_the_adapter(ggufkit, write, refused, tmp_path):
    base = make_checkpoint(quantization_config={"quant_method": "bitsandbytes"})  # only its configuration is read
    folder = make_adapter(base, base_model_name_or_path="acme/base").write(tmp_path / "lora")
    wanted = weights_of(write("convert", folder, "--base", base.write(tmp_path / "base")))
    with serve(tmp_path) as hub:
        hub.script = lambda request: Reply(file=tmp_path / request.path.split("/")[2] / request.path.split("/")[-1])
        ggufkit("convert", "hf://acme/lora", tmp_path / "remote.gguf", env=hub.env())
        assert weights_of(tmp_path / "remote.gguf") == wanted
        assert {request.path.split("/")[-1] for request in hub.log if "/base/" in request.path} == {
            "main",
            "config.json",
        }
        plain = write("convert", make_checkpoint(), "F32")
        ggufkit("quantize", plain, tmp_path / "merged.gguf", "F32", "--lora", "hf://acme/lora:1", env=hub.env())
        assert weights_of(tmp_path / "merged.gguf") == weights_of(write("quantize", plain, "F32", "--lora", folder))

    make_adapter(base, base_model_name_or_path="/gone/base").write(folder)
    refused(folder, "/gone/base", "--base")
    refused(folder, "same file as the input", options=["--base", tmp_path / "base", "--force"], out="base/config.json")
    (tmp_path / "base/config.json").rename(folder / "config.json")
    assert weights_of(write("convert", folder)) == wanted


def test_a_step_that_needs_the_configuration_is_not_guessed(ggufkit, write, tmp_path):
    base = make_checkpoint("gemma2", query_pre_attn_scalar=8)
    plain, folder = write("convert", base, "F32"), make_adapter(base).write(tmp_path / "adapter")
    assert "--base names" in ggufkit("quantize", plain, tmp_path / "out.gguf", "F32", "--lora", folder, status=2).stderr
    merged = write("quantize", plain, "F32", "--lora", folder, "--base", base)
    assert weights_of(merged) == weights_of(write("convert", base, "F32", "--lora", folder))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"init_lora_weights": "pissa"}, "changes the base's weights"),
        ({"lora_bias": True}, "lora_bias"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
        ({"trainable_token_indices": [0]}, "trainable_token_indices"),
        ({"r": 8}, "its rank is 4"),
        ({"lora_alpha": "big"}, "lora_alpha"),
        ({"rank_pattern": {"(": 1}}, "rank_pattern"),
        ({"alora_invocation_tokens": [5]}, "cannot be merged"),
    ],
)
def test_what_is_no_plain_lora_is_refused(refused, tmp_path, settings, words):
    base = make_checkpoint()
    adapter = make_adapter(base)
    adapter.config |= settings
    refused(base.write(tmp_path / "base"), words, options=["--lora", adapter.write(tmp_path / "adapter")])


@pytest.mark.parametrize(
    ("name", "shape", "words"),
    [
        (f"{Q}.lora_B.weight", None, "other half"),
        (f"{Q}.lora_A.weight", None, "not half of a pair"),
        (f"{Q}.lora_B.weight", (48, 4), "another model"),
        (f"{Q}.lora_magnitude_vector", (64,), "not half of a pair"),
        (PREFIX + "lm_head.weight", (330, 64), "merge_and_unload"),
        (PREFIX + "model.layers.0.novel.weight", (4,), "unknown tensor"),
    ],
)
def test_a_tensor_that_does_not_fit_is_refused(refused, tmp_path, name, shape, words):
    base = make_checkpoint()
    adapter = make_adapter(base)
    adapter.tensors.pop(name, None)
    adapter.tensors |= {name: np.ones(shape, np.float32)} if shape else {}
    refused(base.write(tmp_path / "base"), words, options=["--lora", adapter.write(tmp_path / "adapter")])


def tokenizer_of(path):
    return {name[10:]: value for name, (_, value) in read_gguf(path)[0].items() if name.startswith("tokenizer.")}


def test_a_merged_model_gets_the_adapters_template_and_tokens(ggufkit, write, refused, tmp_path):
    base = make_checkpoint()
    source, folder = base.write(tmp_path / "base"), make_adapter(base).write(tmp_path / "adapter")
    (source / "additional_chat_templates").mkdir()
    (source / "additional_chat_templates/tool_use.jinja").write_text("{{ tools }}")
    plain = write("convert", source)
    before = tokenizer_of(plain)
    for path in source.glob("*token*"):
        shutil.copy(path, folder)
    assert tokenizer_of(write("convert", source, "--lora", folder))["ggml.tokens"] == before["ggml.tokens"]
    assert "warning" not in write.said

    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}<|done|>")
    added = {"319": {"content": "<|done|>", "special": True}}
    write_json(folder / "tokenizer_config.json", {"eos_token": "<|done|>", "added_tokens_decoder": added})
    for command, model in ("convert", source), ("quantize", plain):
        merged = write(command, model, "F32", "--lora", folder)
        after = tokenizer_of(merged)
        assert "warning" not in write.said
        assert [name for name in after if name.startswith("chat")] == ["chat_template"]
        assert after["chat_template"].endswith("<|done|>")
        assert (after["ggml.eos_token_id"], after["ggml.eot_token_id"]) == (319, before["ggml.eos_token_id"])
        assert list(after["ggml.tokens"]) == [*before["ggml.tokens"][:319], "<|done|>"]
        assert list(after["ggml.token_type"]) == [*before["ggml.token_type"][:319], 3]
        ggufkit("check", merged)

    write("convert", folder, "--base", source)
    assert "chat template and special tokens are not carried" in write.said
    other = shutil.copytree(folder, tmp_path / "other")
    write("convert", source, "--lora", folder, "--lora", other)
    (other / "chat_template.jinja").write_text("{{ messages }}")
    refused(source, "changes them otherwise", options=["--lora", folder, "--lora", other])
    write_json(other / "tokenizer_config.json", {"eos_token": "<|far|>", "added_tokens_decoder": {"320": "<|far|>"}})
    refused(source, "resize the embedding", options=["--lora", other])


def test_wrong_files_and_options_are_refused(write, refused, tmp_path):
    base = make_checkpoint()
    source, folder = base.write(tmp_path / "base"), make_adapter(base).write(tmp_path / "adapter")
    plain, converted = write("convert", base), write("convert", folder, "--base", source)
    refused(source, "no LoRA adapter", options=["--lora", plain])
    refused(source, "give its folder", options=["--lora", folder / "adapter_model.safetensors"])
    refused(source, "finite", options=["--lora", f"{folder}:nan"])
    refused(source, "--base has no effect", options=["--lora", folder, "--base", source])
    refused(source, "whole model", "leave out --base", options=["--base", source])
    refused(source, "whole model", options=["--lora", source])
    for name in f"{folder}:0,5", f"{converted}:half", f"{folder}:", "absent:0,5":
        refused(source, "such as 0.5", options=["--lora", name])
    refused(source, "same file as the input", options=["--lora", converted, "--force"], out=converted.name)
    refused(make_checkpoint("qwen2").write(tmp_path / "qwen"), "'llama'", "'qwen2'", options=["--lora", converted])
    refused(make_checkpoint(hidden_size=32).write(tmp_path / "narrow"), "another model", options=["--lora", converted])
    (folder / "adapter_model.safetensors").rename(folder / "adapter_model.bin")
    refused(source, "pickle", options=["--lora", folder])


@pytest.mark.full
def test_calibration_runs_the_merged_model(write, tmp_path):
    base = make_checkpoint()
    plain, adapter = write("convert", base, "F32"), make_adapter(base)
    options = ["--calibration", random_text(tmp_path / "text.txt", 600), "--context", 64, "--threads", 1]
    at_once = write("quantize", plain, "Q4_0", "--lora", adapter, *options)
    later = write("quantize", write("quantize", plain, "F32", "--lora", adapter), "Q4_0", *options)
    assert bytes_in(at_once) == bytes_in(later)


def test_parts_know_the_adapter(ggufkit, write, tmp_path):
    base = make_checkpoint()
    plain, adapter = write("convert", base), make_adapter(base, "layers.1.mlp.up_proj")
    folder, other = (
        adapter.write(tmp_path / "adapter"),
        make_adapter(base, "layers.1.mlp.up_proj", 2).write(tmp_path / "b"),
    )
    wanted = write("quantize", plain, "Q8_0", "--lora", folder).read_bytes()
    command = ["quantize", plain, tmp_path / "out.gguf", "Q8_0"]
    changed = [["--lora", other], ["--lora", f"{folder}:0.5"], []]

    ggufkit(*command, "--lora", folder, "--part", "1/2")
    for options in changed:
        assert "another input" in ggufkit(*command, *options, "--part", "2/2", status=2).stderr
    ggufkit(*command, "--lora", folder, "--part", "2/2")
    assert (tmp_path / "out.gguf").read_bytes() == wanted


@pytest.mark.full
def test_merging_takes_bounded_memory(ggufkit, tmp_path):
    if os.environ.get("GGUFKIT_SANITIZED"):
        pytest.skip("AddressSanitizer's own memory would be counted")
    config = config_of("llama", hidden_size=4096, intermediate_size=14336, num_hidden_layers=1)
    source = write_large(tmp_path / "model", config, shapes_of(config), "BF16", sparse=True)
    folder = make_adapter(make_checkpoint(), r=16).write(tmp_path / "adapter")
    tensors = {}
    for name, shape in shapes_of(config):
        if name.endswith("_proj.weight"):
            halves = {"A": np.ones((16, shape[1]), np.float32), "B": np.ones((shape[0], 16), np.float32)}
            tensors |= {f"{PREFIX}{name[:-6]}lora_{half}.weight": values for half, values in halves.items()}
    save(folder / "adapter_model.safetensors", tensors)
    command = [ggufkit.path, "convert", source, tmp_path / "out.gguf", "Q1_0", "--no-check", "--lora", folder]
    peak = int(Program(Path(sys.executable))("-I", "-S", "-c", MEASURE, *command, "--threads", 8).stdout)
    assert peak * (1 if sys.platform == "darwin" else 1024) <= 64 * MIB
