"""The rules for a model against its architecture, in `check` and in `quantize`.

test_model_oracle.py compares their verdicts with llama.cpp's on every architecture.
"""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support.container import F16, F32, Array, Gguf, Kind, Tensor, write_shards
from support.families import VARIANTS, make_family
from support.models import make_imatrix
from support.outputs import refuses
from support.popular import POPULAR
from support.templates import CHATML

ROOT = Path(__file__).parents[2]
TOKENS, SCORES, PRE = "tokenizer.ggml.tokens", "tokenizer.ggml.scores", "tokenizer.ggml.pre"
TYPES, MERGES, METHOD = "tokenizer.ggml.token_type", "tokenizer.ggml.merges", "tokenizer.ggml.model"
NAME, TEMPLATE, HADAMARD = "general.name", "tokenizer.chat_template", "prism.hadamard."
PATTERN = "gemma3.attention.sliding_window_pattern"
BOS, EOS = "tokenizer.ggml.bos_token_id", "tokenizer.ggml.eos_token_id"


def model_of(variant="llama", **changes):
    return make_family(replace(VARIANTS[variant], **changes))


def without(model, *prefixes):
    keys = [key for key in model.keys if not key.name.startswith(prefixes)]
    return Gguf(keys, [tensor for tensor in model.tensors if not tensor.name.startswith(prefixes)])


def plus(model, name, *shape, type_id=F32):
    model = without(model, name)
    model.tensors.append(Tensor.of(name, np.full(shape[::-1], 0.5), type_id))
    return model


def u32(variant, **values):
    """With the architecture's keys set. Two underscores stand for a dot."""
    model = model_of(variant)
    for name, value in values.items():
        model.set(f"{VARIANTS[variant].arch}.{name.replace('__', '.')}", Kind.U32, value)
    return model


def array(model, name, kind, items):
    return model.set(name, Kind.ARRAY, Array(kind, items))


def with_tokens(model, texts):
    tokens = dict(enumerate(model.get(TOKENS).items)) | texts
    return array(without(model, SCORES, "tokenizer.ggml.token_type"), TOKENS, Kind.STRING, list(tokens.values()))


def text(model, name, value):
    return model.set(name, Kind.STRING, value)


def with_markers(kind, template=CHATML):
    model = with_tokens(model_of("qwen2"), {300: "<|im_start|>", 301: "<|im_end|>", 302: "[]"})
    return text(array(model, TYPES, Kind.I32, [1] * 300 + [kind] * 2 + [1] * 18), TEMPLATE, template)


def rotated(variant="llama", tied=False, **changes):
    """With sound prism.hadamard keys, but for the changes. None drops a key."""
    keys = {"version": 1, "block_size": 64, "transform": "normalized-sylvester-walsh-hadamard"}
    keys |= {"axis": "input-last-dimension", "sign_mode": "explicit", "weight_names": ["blk.0.attn_q.weight"]}
    keys |= {"sign_widths": [128], "sign_values": [1, -1] * 64}
    model = model_of(variant, tied=tied)
    for name, value in (keys | changes).items():
        if isinstance(value, list):
            array(model, HADAMARD + name, Kind.STRING if "names" in name else Kind.I32, value)
        elif value is not None:
            model.set(HADAMARD + name, {bool: Kind.BOOL, int: Kind.U32, str: Kind.STRING}[type(value)], value)
    return model


def stranger(model, name="novel"):
    keys = [replace(key, name=key.name.replace("llama.", f"{name}.")) for key in model.keys]
    return Gguf(keys, model.tensors).set("general.architecture", Kind.STRING, name)


@pytest.fixture
def found(ggufkit, tmp_path):
    """Checks a model, and gives each finding's rule and its tensor or key, and then the messages."""

    def check(model):
        findings = ggufkit.json("check", model.write(tmp_path / "in.gguf"), status=None)["findings"]
        return [(f["rule"], f.get("tensor") or f.get("key")) for f in findings], " ".join(
            f["message"] for f in findings
        )

    return check


# fmt: off
ERRORS = [  # the rule, the tensor or key, words of the message, and a model with that one fault
    ("tensor-type", "output_norm.weight", "F32", lambda: plus(model_of(), "output_norm.weight", 128, type_id=F16)),
    ("misspelt-architecture", "general.architecture", "is 'llama'", lambda: stranger(model_of(), "lamma")),
    ("misspelt-architecture", "general.architecture", "is 'qwen3moe'", lambda: stranger(model_of(), "Qwen3_MoE")),
    ("misspelt-architecture", "general.architecture", "those of 'llama'",
     lambda: text(model_of(), "general.architecture", "llama3")),
    *(("misspelt-architecture", "general.architecture", "those of 'llama'",
       lambda name=name: text(model_of(), "general.architecture", name))
      for name in ("mistral", "mixtral", "smollm2", "Qwen2.5", "Qwen2")),
    ("tensor-type", "blk.1.ffn_up.scale", "needs F32", lambda: plus(model_of(), "blk.1.ffn_up.scale", 1, type_id=F16)),
    ("tensor-type", "token_types.weight", "needs F32",
     lambda: plus(model_of("bert"), "token_types.weight", 128, 2, type_id=F16)),
    ("missing-key", "general.architecture", "string", lambda: without(model_of(), "general.architecture")),
    ("missing-key", "llama.embedding_length", "u32", lambda: without(model_of(), "llama.embedding_length")),
    ("missing-key", "llama.feed_forward_length", "u32", lambda: without(model_of(), "llama.feed_forward_length")),
    ("missing-key", "qwen3moe.expert_count", "u32", lambda: without(model_of("qwen3moe"), "qwen3moe.expert_count")),
    ("missing-key", "tokenizer.ggml.merges", "array", lambda: without(model_of("gpt2"), "tokenizer.ggml.merges")),
    ("missing-key", TOKENS, "array", lambda: without(model_of(), TOKENS)),
    ("key-type", "llama.block_count", "u64, but llama.cpp needs u32",
     lambda: model_of().set("llama.block_count", Kind.U64, 2)),
    ("key-type", "llama.rope.freq_base", "f32", lambda: u32("llama", rope__freq_base=10000)),
    ("key-type", "llama.attention.head_count", "array of u8",
     lambda: array(model_of(), "llama.attention.head_count", Kind.U8, [4, 4])),
    ("key-type", "tokenizer.ggml.precompiled_charsmap", "u8",
     lambda: array(model_of().set("tokenizer.ggml.model", Kind.STRING, "t5"), "tokenizer.ggml.precompiled_charsmap",
                   Kind.U32, [1])),
    ("array-length", "llama.feed_forward_length", "is 3, but block_count is 2",
     lambda: array(model_of(), "llama.feed_forward_length", Kind.I32, [192] * 3)),
    ("array-length", "qwen2vl.rope.dimension_sections", "not 4",
     lambda: array(model_of("qwen2vl"), "qwen2vl.rope.dimension_sections", Kind.I32, [8, 4, 4])),
    ("array-length", SCORES, "320 tokens", lambda: array(model_of(), SCORES, Kind.F32, [0] * 319)),
    ("bad-hyperparameter", "llama.block_count", "at most 512", lambda: u32("llama", block_count=2**32 - 1)),
    ("bad-hyperparameter", "llama.attention.head_count", "is 0", lambda: u32("llama", attention__head_count=0)),
    ("bad-hyperparameter", "llama.attention.head_count_kv", "divide", lambda: model_of(kv_heads=3)),
    ("bad-hyperparameter", "llama.rope.dimension_count", "64", lambda: u32("llama", rope__dimension_count=32)),
    ("bad-hyperparameter", "llama.expert_used_count", "at most 4", lambda: u32("llama-experts", expert_used_count=5)),
    ("bad-hyperparameter", "deepseek2.expert_group_count", "4 groups", lambda: u32("deepseek2", expert_group_count=4)),
    ("bad-hyperparameter", "deepseek2.expert_group_used_count", "at most 2",
     lambda: u32("deepseek2", expert_group_count=3, expert_group_used_count=3)),
    ("bad-hyperparameter", "llama.rope.scaling.type", "yarn",
     lambda: model_of().set("llama.rope.scaling.type", Kind.STRING, "llama3")),
    ("missing-tensor", "blk.1.attn_sinks.weight", "gpt-oss", lambda: without(model_of("gpt-oss"), "blk.1.attn_sinks")),
    ("missing-tensor", "blk.2.attn_norm.weight", "layers 2 to 511", lambda: u32("llama", block_count=512)),
    ("missing-tensor", "blk.0.attn_norm.weight", "all of layer 0;", lambda: without(model_of(), "blk.0.")),
    ("extra-tensor", "output.weight", "gemma2", lambda: plus(model_of("gemma2"), "output.weight", 128, 320)),
    ("extra-tensor", "blk.2.ffn_norm.weight", "block_count is 2",
     lambda: plus(model_of(), "blk.2.ffn_norm.weight", 128)),
    ("tensor-shape", "blk.1.attn_k.weight", "[128, 256], but should be [128, 128], by head_count_kv * key_length",
     lambda: plus(model_of(), "blk.1.attn_k.weight", 128, 256)),
    ("tensor-shape", "output_norm.weight", "[128, 1, 1, 2], but should be [128]",
     lambda: plus(model_of(), "output_norm.weight", 128, 1, 1, 2)),
    ("vocabulary-size", "token_embd.weight", "320 tokens, but the vocabulary has 321",
     lambda: with_tokens(model_of(tied=True), {320: "<new>"})),
    ("vocabulary-size", "output.weight", "352 tokens", lambda: plus(model_of(), "output.weight", 128, 352)),
    ("model-name", NAME, "'<|endoftext|>'", lambda: model_of().set(NAME, Kind.STRING, "My PHI-3.5")),
    ("duplicate-token", TOKENS, "tokens 300 and 310 are both 'x' (repeats in all: 2)",
     lambda: with_tokens(model_of(), {300: "x", 310: "x", 315: "x\0y"})),
    ("bad-hyperparameter", PATTERN, "no layer", lambda: model_of("gemma3").set(PATTERN, Kind.U32, 1)),
    ("bad-hyperparameter", "gemma-embedding.attention.sliding_window_pattern", "every layer",
     lambda: u32("gemma-embedding", attention__sliding_window_pattern=0)),
    ("bad-hyperparameter", "llama.expert_count", "at most 1024", lambda: u32("llama-experts", expert_count=1025)),
    ("tokenizer-kind", METHOD, "as byte-level BPE", lambda: text(model_of("qwen2"), METHOD, "llama")),
]
EMBEDDING = ["token_embd.weight"]
NEW_ERRORS = [  # build 9222 does not look for these
    ("bad-hyperparameter", PATTERN, "no layer",
     lambda: array(model_of("gemma3", layers=6), PATTERN, Kind.BOOL, [0] * 6)),
    ("bad-hyperparameter", "phi2.rope.dimension_count", "is 0", lambda: u32("phi2", rope__dimension_count=0)),
    ("key-type", SCORES, "f64", lambda: array(model_of(), SCORES, Kind.F64, [0] * 320)),
    ("key-type", TYPES, "array of u32", lambda: array(model_of(), TYPES, Kind.U32, model_of().get(TYPES).items)),
    ("key-type", "tokenizer.ggml.suppress_tokens", "i32",
     lambda: array(model_of(), "tokenizer.ggml.suppress_tokens", Kind.U32, [1])),
    ("array-length", "tokenizer.ggml.precompiled_charsmap", "more than 12 bytes",
     lambda: array(text(model_of(), METHOD, "t5"), "tokenizer.ggml.precompiled_charsmap", Kind.U8, [8, 0, 0, 0, 0])),
    ("array-length", "general.tensor_extra.prec_a4", "1 names",
     lambda: array(array(model_of(), "general.tensor_extra.name", Kind.STRING, EMBEDDING),
                   "general.tensor_extra.prec_a4", Kind.BOOL, [0, 1])),
    ("tensor-type", "blk.0.attn_k.k_scale", "F32", lambda: plus(model_of(), "blk.0.attn_k.k_scale", 1, type_id=F16)),
    ("missing-tensor", "blk.1.ffn_norm_ada_up.weight", "mistral3",
     lambda: plus(model_of("mistral3"), "blk.1.ffn_norm_ada_down.weight", 128, 32)),
    ("bad-hyperparameter", "llama.expert_used_count", "5 in layer 1",
     lambda: array(model_of("llama-experts"), "llama.expert_used_count", Kind.I32, [2, 5])),
    *(("bad-hyperparameter", key, words, lambda key=key, value=value: text(model_of("qwen2"), key, value))
      for key, value, words in [
        ("qwen2.rope.section_order", "xyz", "tyxz, zyxt"),
        ("qwen2.rope.section_order", "zyxt", "no sections"),
        ("qwen2.classifier.activation", "relu", "gelu, silu, tanh"),
        ("tokenizer.ggml.metaspace.prepend_scheme", "always", "never, first"),
    ]),
    ("missing-key", HADAMARD + "axis", "string", lambda: rotated(axis=None)),
    *(("bad-hyperparameter", HADAMARD + key, words, lambda changes=changes: rotated(**changes))
      for key, words, changes in [
        ("version", "is 2", {"version": 2}),
        ("version", "this architecture", {"variant": "qwen2"}),
        ("block_size", "power of two", {"block_size": 48}),
        ("transform", "sylvester", {"transform": "fourier"}),
        ("sign_widths", "multiple", {"sign_widths": [96, 32]}),
        ("sign_values", "adds up to 128", {"sign_values": [1] * 127}),
        ("sign_values", "holds 2", {"sign_values": [2] * 128}),
        ("weight_names", "empty", {"weight_names": []}),
        ("weight_names", "not in the model", {"weight_names": ["blk.2.attn_q.weight"]}),
        ("weight_names", "can rotate", {"weight_names": EMBEDDING}),
        ("weight_names", "twice", {"weight_names": ["output.weight"] * 2}),
        ("weight_names", "not in sign_widths", {"weight_names": ["blk.0.ffn_down.weight"]}),
        ("weight_names", "whole blocks", {"block_size": 256, "sign_mode": "identity"}),
        ("tied_output", "must be true", {"tied": True, "inverse_weight_names": EMBEDDING}),
    ]),
]
MISREAD = [  # errors in a model that llama.cpp completes a plain prompt with
    ("tokenizer-kind", METHOD, "as SentencePiece",
     lambda: array(text(text(model_of(), METHOD, "gpt2"), PRE, "gpt-2"), MERGES, Kind.STRING, ["a b"])),
    ("tokenizer-kind", METHOD, "as WordPiece",
     lambda: with_tokens(text(model_of(), METHOD, "bert"), {n: f"##t{n}" for n in range(259, 320)})),
    ("array-length", MERGES, "empty", lambda: array(model_of("qwen2"), MERGES, Kind.STRING, [])),
    ("missing-key", HADAMARD + "version", "u32", lambda: rotated(version=None)),
    ("chat-template", TEMPLATE, "'if' is never closed", lambda: text(model_of(), TEMPLATE, "{% if x %}")),
    ("key-type", TEMPLATE, "string", lambda: array(model_of(), TEMPLATE, Kind.STRING, [CHATML])),
]
LOADS_ANYWAY = [
    ("special-token", EOS, "only 320 tokens", lambda: model_of().set(EOS, Kind.U32, 320)),
    ("missing-pre-tokenizer", PRE, "missing", lambda: without(model_of("qwen2"), PRE)),
    ("tokenizer-array", SCORES, "321", lambda: array(model_of(), SCORES, Kind.F32, [0] * 321)),
    ("named-template", TEMPLATE + ".rag", "line 1", lambda: text(model_of(), TEMPLATE + ".rag", "{{")),
    ("chat-marker", TYPES, "token 300, '<|im_start|>'", lambda: with_markers(1)),
    ("missing-bytes", TOKENS, "0x21, so llama.cpp drops", lambda: with_tokens(model_of("qwen2"), {0: "other"})),
    ("missing-bytes", TOKENS, "0x7A, so llama.cpp fails", lambda: with_tokens(model_of(), {3 + 0x7A: "other"})),
    ("stray-merge", MERGES, "merge 1, 'x y', does not join two texts into a token (such merges in all: 2)",
     lambda: array(model_of("qwen2"), MERGES, Kind.STRING, ["a b", "x y", "ab"])),
]
DEPENDS_ON_THE_BUILD = [
    ("sliding-pattern", PATTERN, "every layer", lambda: without(model_of("gemma3"), PATTERN)),
    ("unknown-tokenizer", PRE, "'novel'", lambda: model_of("qwen2").set(PRE, Kind.STRING, "novel")),
    ("unknown-tokenizer", "tokenizer.ggml.model", "'novel'",
     lambda: model_of().set("tokenizer.ggml.model", Kind.STRING, "novel")),
]
NOTES = [
    ("unknown-architecture", "general.architecture", "is 'qwen35moe'", lambda: stranger(model_of(), "qwen39moe")),
    ("unknown-architecture", "general.architecture", "'novel'", lambda: without(stranger(model_of()), "blk.1.ffn_up")),
    ("unknown-architecture", "general.architecture", "missing", lambda: plus(Gguf(), "unet.weight", 32, 2)),
    ("not-a-model", "", "vocabulary", lambda: Gguf(without(model_of(), "llama.").keys)),
    ("not-a-model", "", "projector",
     lambda: plus(Gguf().set("general.architecture", Kind.STRING, "clip"), "v.blk.0.attn_q.weight", 32, 32)),
    ("not-a-model", "", "adapter", lambda: plus(text(Gguf(), "general.type", "adapter"), "w.lora_down.weight", 32, 4)),
]
# fmt: on
ALL = ERRORS + NEW_ERRORS + MISREAD + LOADS_ANYWAY + DEPENDS_ON_THE_BUILD + NOTES


def cases(table):
    return pytest.mark.parametrize(("rule", "place", "words", "make"), table, ids=[f"{c[0]}-{c[1]}" for c in table])


def test_every_rule_has_a_case():
    rules = {case[0] for case in ALL} | {"ignored-tensor"}  # which test_check_adapters.py has
    rules.add("unchecked-layers")  # below
    rules |= {
        "unknown-projector",
        "image-marker",
        "base-mismatch",
        "unapplied-pair",
    }  # in the tests of --base and projectors
    assert rules == set(re.findall(r'RULE\(\w+, "(.+?)"', (ROOT / "libgguf/rules/model.h").read_text()))


def test_prediction_layers_are_checked_unless_the_architecture_is_unknown(found):
    unknown = stranger(u32("llama", nextn_predict_layers=1))
    assert [rule for rule, _ in found(unknown)[0]] == ["unknown-architecture", "unchecked-layers"]
    damaged = plus(u32("deepseek2", block_count=3, nextn_predict_layers=1), "blk.2.nextn.enorm.weight", 96)
    assert found(damaged)[0] == [("tensor-shape", "blk.2.nextn.enorm.weight")]


@cases(ALL)
def test_one_fault_gives_one_finding(found, rule, place, words, make):
    findings, messages = found(make())
    assert findings == [(rule, place)]
    assert words in messages


@cases(ERRORS + NEW_ERRORS + MISREAD)
def test_what_llama_cpp_refuses_is_not_quantized(ggufkit, peer, tmp_path, rule, place, words, make):
    path = make().write(tmp_path / "in.gguf")
    ggufkit("check", path, status=1)
    refuses(ggufkit, tmp_path, [path, tmp_path / "out.gguf", "Q8_0"], path, place, words, "--no-check")
    ggufkit("quantize", path, tmp_path / "out.gguf", "Q8_0", "--no-check")
    case = (rule, place, words, make)
    if case in ERRORS or (case in NEW_ERRORS and peer.is_current):
        assert not peer.runs(tmp_path / "out.gguf")


@cases(LOADS_ANYWAY + DEPENDS_ON_THE_BUILD)
def test_the_rest_are_warnings_in_quantize(ggufkit, peer, tmp_path, rule, place, words, make):
    path = make().write(tmp_path / "in.gguf")
    ggufkit("check", path, status=int(rule == "special-token"))
    (warning,) = ggufkit.json("quantize", path, tmp_path / "out.gguf", "Q8_0")["warnings"]
    assert f"{path}: key '{place}'" in warning
    runs = peer.is_current if rule == "sliding-pattern" else rule != "unknown-tokenizer"
    assert peer.runs(tmp_path / "out.gguf") == runs


@cases(NOTES)
def test_notes_stop_nothing(ggufkit, tmp_path, rule, place, words, make):
    path = make().write(tmp_path / "in.gguf")
    ggufkit("check", path, "--strict")
    warnings = ggufkit.json("quantize", path, tmp_path / "out.gguf", "Q8_0")["warnings"]
    assert [warning for warning in warnings if not re.search("no weight matrix|is unknown", warning)] == []


@pytest.mark.parametrize(
    "make",
    [
        lambda: array(model_of(), "llama.attention.head_count_kv", Kind.I32, [2, 2]),
        lambda: plus(model_of(), "output_norm.weight", 128, 1, 1),
        lambda: plus(plus(model_of(), "blk.0.attn_q.scale", 1), "blk.0.attn_q.input_scale", 1),
        lambda: with_tokens(model_of(), {300: "", 301: "", 302: "\0"}),
        lambda: model_of().set("tokenizer.ggml.padding_token_id", Kind.U32, 2**32 - 1),
    ],
    ids=["per-layer", "trailing-ones", "scales", "empty-tokens", "no-padding-token"],
)
def test_unusual_and_sound(found, peer, tmp_path, make):
    assert found(make())[0] == []
    assert peer.runs(tmp_path / "in.gguf")


def separate_biases():
    model = without(model_of("llama-fused"), "blk.0.attn_qkv.bias")
    return plus(plus(plus(model, "blk.0.attn_q.bias", 256), "blk.0.attn_k.bias", 128), "blk.0.attn_v.bias", 128)


def adaptive():
    model = plus(model_of("mistral3"), "blk.1.ffn_norm_ada_down.weight", 128, 32)
    return plus(model, "blk.1.ffn_norm_ada_up.weight", 32, 128)


NEWLY_SOUND = {
    "cache-scales": lambda: plus(plus(model_of(), "blk.1.attn_k.k_scale", 1), "blk.1.attn_v.v_scale", 1),
    "fused-expert-scales": lambda: plus(model_of("deepseek2-fused"), "blk.1.ffn_gate_up_exps.scale", 6),
    "1024-experts": lambda: model_of(experts=1024, width=32, ffn=32, layers=1),
    "experts-used-by-layer": lambda: array(model_of("qwen3moe"), "qwen3moe.expert_used_count", Kind.I32, [2, 2]),
    "expert-length-by-layer": lambda: array(
        model_of("gpt-oss"), "gpt-oss.expert_feed_forward_length", Kind.U32, [96] * 2
    ),
    "projection": lambda: plus(plus(model_of("qwen3"), "dense_2.weight", 128, 128), "dense_2.bias", 128),
    "output-bias": lambda: plus(model_of("gpt2"), "output.bias", 320),
    "adaptive-norm": adaptive,
    "short-output": lambda: plus(model_of("qwen3vl"), "output.weight", 128, 288),
    "separate-biases": separate_biases,
    "whole-scores": lambda: array(model_of(), SCORES, Kind.I32, [0] * 320),
    "pre-tokenizer": lambda: text(model_of("qwen2"), PRE, "glm5"),
    "section-order": lambda: text(model_of("qwen2vl"), "qwen2vl.rope.section_order", "zyxt"),
    "listed-sliding": lambda: array(model_of("gemma3"), PATTERN, Kind.BOOL, [1, 0]),
    "rotated": rotated,
    "rotated-and-tied": lambda: rotated(tied=True, version=2, tied_output=True, inverse_weight_names=EMBEDDING),
    "control-markers": lambda: with_markers(3),
    "user-defined-markers": lambda: with_markers(4),
    "mended-or-merged-markers": lambda: with_markers(1, "<|im_end|> [] <|absent|>"),
}


@pytest.mark.parametrize("name", NEWLY_SOUND)
def test_what_current_llama_cpp_runs_is_sound(found, peer, tmp_path, name):
    assert found(NEWLY_SOUND[name]())[0] == []
    if peer.is_current:
        assert peer.runs(tmp_path / "in.gguf")


@pytest.mark.full
def test_no_false_alarm_on_llama_cpps_vocabularies(ggufkit, current):
    paths = sorted((current.source / "models").glob("ggml-vocab-*.gguf"))
    findings = ggufkit.json("check", *paths)["findings"]
    assert len(paths) > 15
    assert {finding["rule"] for finding in findings} == {"not-a-model", "missing-pre-tokenizer"}


def test_model_with_no_tokenizer(found):
    model = without(model_of(), "tokenizer.").set("tokenizer.ggml.model", Kind.STRING, "none")
    assert found(model)[0] == []
    assert found(without(model, "llama.vocab_size"))[0] == [("missing-key", "llama.vocab_size")]


def test_importance_matrix_gets_a_note(found):
    assert found(make_imatrix(model_of()))[0] == [("not-a-model", "")]


def test_general_rules_hold_for_an_unknown_architecture(found):
    model = with_tokens(model_of(), {320: "<new>"}).set(BOS, Kind.U32, 999).set("llama.block_count", Kind.I32, 2)
    assert found(stranger(model))[0][1:] == [
        ("key-type", "novel.block_count"),
        ("special-token", BOS),
        ("vocabulary-size", "token_embd.weight"),
    ]
    padded = stranger(plus(model_of(), "token_embd.weight", 128, 384))
    assert found(padded)[0] == [("unknown-architecture", "general.architecture")]


def test_largest_hyperparameters_do_not_wrap(found):
    sizes = ["embedding_length", "feed_forward_length", "rope__dimension_count"]
    sizes += [f"attention__{name}" for name in ("head_count", "head_count_kv", "key_length", "value_length")]
    findings, messages = found(u32("llama-fused", **dict.fromkeys(sizes, 2**32 - 2)))
    assert {rule for rule, _ in findings} == {"tensor-shape"}
    assert str(2**64 - 1) in messages


def test_wrong_shape_names_its_shard_and_its_name_before_pruning(ggufkit, tmp_path):
    paths = write_shards(plus(model_of(layers=3), "blk.2.ffn_up.weight", 128, 64).split(3), tmp_path / "set")
    (finding,) = ggufkit.json("check", paths[0], status=1)["findings"]
    assert (finding["file"], finding["tensor"]) == (str(paths[2]), "blk.2.ffn_up.weight")
    args = [paths[0], tmp_path / "out.gguf", "Q8_0", "--prune-layers"]
    refuses(ggufkit, tmp_path, [*args, 0], paths[2], "blk.2.ffn_up.weight", "after --prune-layers")
    ggufkit("quantize", *args, 2)


def test_override_can_mend_a_key_or_break_it(ggufkit, peer, tmp_path):
    out, key = tmp_path / "out.gguf", "llama.attention.head_count_kv"
    path = without(model_of(), key).set("general.file_type", Kind.I32, 1).write(tmp_path / "in.gguf")
    refuses(ggufkit, tmp_path, [path, out, "Q8_0", "--dry-run"], "head_count_kv", "and 3 more")
    refuses(ggufkit, tmp_path, [path, out, "Q8_0", "--override-kv", f"{key}=int:3"], "after --override-kv", key)
    ggufkit("quantize", path, out, "Q8_0", "--override-kv", f"{key}=int:2")
    assert peer.runs(out)


def test_pruning_is_judged_on_its_result(ggufkit, peer, tmp_path):
    """Without its one dense layer, the model starts with experts."""
    path, out = model_of("deepseek2", layers=3).write(tmp_path / "in.gguf"), tmp_path / "out.gguf"
    args = [path, out, "Q8_0", "--prune-layers", 0]
    as_before = ["--override-kv", "deepseek2.leading_dense_block_count=int:1"]
    refuses(ggufkit, tmp_path, [*args, *as_before], "after --prune-layers", "blk.0.ffn_gate.weight", "missing")
    ggufkit("quantize", *args)
    assert peer.runs(out)


def test_under_the_name_llama_quantize(drop_in, tmp_path):
    out = tmp_path / "out.gguf"
    broken = without(model_of(), "blk.1.ffn_up").write(tmp_path / "broken.gguf")
    assert "--no-check" in drop_in(broken, out, "Q8_0", status=1).stderr
    assert "blk.1.ffn_up.weight" in drop_in("--dry-run", broken, out, "Q8_0").stderr
    assert not out.exists()
    drop_in("--no-check", broken, out, "Q8_0")
    assert "new.weight" in drop_in(plus(model_of(), "new.weight", 4).write(tmp_path / "newer.gguf"), out, "Q8_0").stderr


def phi3_tokens(*lacking):
    model = with_tokens(model_of(), {300: "<|endoftext|>"})
    return with_tokens(model, {model.get(TOKENS).items.index(text): "other" for text in lacking})


@pytest.mark.parametrize(
    ("name", "make", "loads"),
    [
        ("Phi-3", phi3_tokens, True),
        *(("delphi3", lambda text=text: phi3_tokens(text), False) for text in ("<unk>", "<s>", "</s>")),
        *((name, model_of, True) for name in ("Phi 3", "phi_3", "x\0phi3", "modern-bert")),
        ("phi3", lambda: model_of("qwen2"), False),
        ("phi3", lambda: model_of("qwen2").set(PRE, Kind.STRING, "jina-v2-code"), True),
        ("phi3", lambda: model_of("nomic-bert-moe"), True),
    ],
)
def test_a_name_is_judged_as_llama_cpp_takes_it(found, peer, tmp_path, name, make, loads):
    assert found(make().set(NAME, Kind.STRING, name))[0] == ([] if loads else [("model-name", NAME)])
    assert peer.runs(tmp_path / "in.gguf") == loads


@pytest.mark.parametrize("override", [f"{EOS}=int:99999", "general.type=str:adapter"])
def test_a_fault_that_an_override_adds_is_refused(ggufkit, drop_in, tmp_path, override):
    path, out = model_of().set(BOS, Kind.U32, 999).write(tmp_path / "in.gguf"), tmp_path / "out.gguf"
    args = ["--override-kv", override, path, out, "Q8_0"]
    refuses(ggufkit, tmp_path, args, "after --override-kv", "--no-check")
    ggufkit("quantize", *args, "--no-check")
    assert "warning" in drop_in(*args).stderr
    (old,) = ggufkit.json("quantize", "--override-kv", f"{EOS}=int:5", path, out, "Q8_0", "--force")["warnings"]
    assert f"{path}: key '{BOS}'" in old


@pytest.mark.parametrize(("interval", "words"), [(1, "no layer is recurrent"), (500, "no layer has attention")])
def test_a_hybrid_needs_both_kinds_of_layer(found, interval, words):
    model = POPULAR["qwen3_5_35b_a3b"]().gguf()
    assert "no layer" not in found(model)[1]
    assert words in found(model.set("qwen35moe.full_attention_interval", Kind.U32, interval))[1]
