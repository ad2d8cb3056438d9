"""`check --policy`."""

import pytest
from gguf import GGUFReader
from test_check import SMALL, altered, found, places, plain

from support.container import write_shards
from support.models import make_model


@pytest.fixture
def policy(tmp_path):
    def write(*lines):
        (tmp_path / "policy").write_text("\n".join(["version = 1", *lines]))
        return "--policy", tmp_path / "policy"

    return write


@pytest.fixture
def model(tmp_path):
    return make_model(SMALL).write(tmp_path / "model.gguf")


def test_sizes_to_the_byte(ggufkit, tmp_path, policy):
    paths = write_shards(make_model(SMALL).split(3), tmp_path / "model")
    sizes = [path.stat().st_size for path in paths]
    assert found(ggufkit, *paths, *policy(f"max-size = {sum(sizes)}", f"max-file-size = {max(sizes)}"), status=0) == []
    for line, path in (
        (f"max-size = {sum(sizes) - 1}", 0),
        (f"max-file-size = {max(sizes) - 1}", sizes.index(max(sizes))),
    ):
        findings = found(ggufkit, *paths, *policy(line), status=1)
        assert [(f["rule"], f["file"]) for f in findings] == [("policy-size", str(paths[path]))]


def test_bits_per_weight(ggufkit, model, policy):
    tensors = GGUFReader(model).tensors
    bpw = 8 * sum(tensor.n_bytes for tensor in tensors) / sum(tensor.n_elements for tensor in tensors)
    under, over = f"{bpw - 0.001:.4f}", f"{bpw + 0.001:.4f}"
    assert found(ggufkit, model, *policy(f"min-bpw = {under}", f"max-bpw = {over}"), status=0) == []
    for line in f"min-bpw = {over}", f"max-bpw = {under}":
        assert places(found(ggufkit, model, *policy(line), status=1)) == [("policy-bpw", "")]


def test_types_and_keys(ggufkit, model, policy):
    assert found(ggufkit, model, *policy("allowed-types = F16", "allowed-types = f32 q4_k"), status=0) == []
    keys = [f"general.k{number}" for number in range(9)]
    lines = "allowed-types = F16", f"required-keys = general.name, {', '.join(keys)}"
    norms = "blk.0.attn_norm.weight", "blk.0.ffn_norm.weight", "output_norm.weight"
    expected = [("policy-type", name) for name in norms] + [("policy-key", key) for key in keys]
    assert places(found(ggufkit, model, *policy(*lines), status=1)) == expected


def test_severities(ggufkit, tmp_path, policy):
    path = tmp_path / "model.gguf"
    path.write_bytes(altered(three={"shift": 64}) + bytes(99))

    def graded(*lines, status):
        return [(f["rule"], f["severity"]) for f in found(ggufkit, path, *policy(*lines), status=status)]

    assert graded(status=1) == [("gap", "error"), ("trailing-bytes", "warning")]
    assert graded("rule.gap = note", status=0) == [("gap", "note"), ("trailing-bytes", "warning")]
    assert graded("rule.gap = off", "rule.trailing-bytes = error", status=1) == [("trailing-bytes", "error")]
    assert graded("max-size = 1", "rule.policy-size = warning", "rule.gap = off", status=0)[1] == (
        "policy-size",
        "warning",
    )


def test_damage_that_a_policy_hides_is_not_passed_in_silence(ggufkit, tmp_path, policy):
    paths = write_shards(plain().split(2), tmp_path / "model")
    paths[1].unlink()
    assert "kept other rules from running" in ggufkit("check", paths[0], *policy("rule.shard-missing = off")).stderr


SPELLINGS = [
    "\ufeff# us\r\nVersion = 1\r\n\r\nMAX_SIZE = 1 kB # low\r\nallowed-types = q8_0; F32\r\nRule.Policy-Type = Note",
    'version = 1\nmax-size = "1KB"\nallowed-types = ["Q8_0", "F32"]\nrule.policy-type = "note"\n',
    "version: 1\n\tmax-size:\u00a01000\nallowed-types: [Q8_0, F32]\nrule.policy-type: \u201cnote\u201d\n",
]


@pytest.mark.parametrize("text", SPELLINGS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_policy_as_people_save_it(ggufkit, tmp_path, model, policy, text, encoding):
    options = policy("max-size = 1000", "allowed-types = Q8_0 F32", "rule.policy-type = note")
    expected = found(ggufkit, model, *options, status=1)
    options[1].write_bytes(text.encode(encoding))
    assert found(ggufkit, model, *options, status=1) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# nothing", "it is empty"),
        ("max-size = 1G", "line 1: a policy starts with 'version = 1'"),
        ("\nversion = 2", "line 2: this release reads version 1, not '2'"),
        *(
            (f"version = 1\nmax-bpw = 5\nrule.gap = off\n{line}", words)
            for line, words in [
                ("max-siez = 1G", "line 4: 'max-siez': there is no such setting"),
                ("rule.gaps = off", "line 4: 'rule.gaps': there is no such rule"),
                ("rule.order = fatal", "line 4: 'rule.order': 'fatal' is not error, warning, note or off"),
                ("rule.gap = note", "line 4: 'rule.gap': it is set twice"),
                ("max-bpw = 6", "line 4: 'max-bpw': it is set twice"),
                ("max-size = 4,5G", "line 4: 'max-size': '4,5G' is not a size"),
                ("max-size = 0", "line 4: 'max-size': '0' is not a size"),
                ("min-bpw = 4K", "line 4: 'min-bpw': '4K' is not a number"),
                ("min-bpw = 6", "min-bpw is above max-bpw"),
                ("allowed-types = F32, Q4_K_M", "line 4: 'allowed-types': 'Q4_K_M' is not a tensor type"),
                ("required-keys =", "line 4: 'required-keys': the list is empty"),
                ("[rules]", "line 4: '[rules]' is not NAME = VALUE"),
            ]
        ),
    ],
)
def test_a_wrong_policy(ggufkit, tmp_path, text, words):
    (tmp_path / "policy").write_text(text)
    result = ggufkit("check", "model.gguf", "--policy", "policy", status=2, cwd=tmp_path)
    assert result.stderr.startswith(f"ggufkit: error: policy: policy: {words}")
    assert result.stdout == ""


def test_a_rule_that_needs_deep_is_not_passed_over_in_silence(ggufkit, model, policy):
    options = policy("rule.zero-tensor = error")
    assert "zero-tensor, which only --deep" in ggufkit("check", model, *options).stderr
    assert ggufkit("check", model, *options, "--deep").stderr == ""
