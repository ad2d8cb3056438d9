"""What the cases of the large families do not show: refusals, warnings, prediction layers and packed experts."""

import copy
import json

import numpy as np
import pytest
from gguf import GGUFReader

from support.checkpoints import save
from support.family_cases import record_of
from support.family_checks import kept_results, model_keys, read_gguf, write_recorded


@pytest.fixture
def checkpoint(tmp_path):
    """Writes a case's checkpoint with other members, and without the tensors whose names hold `without`."""

    def write(name, without="no tensor", **members):
        record = copy.deepcopy(record_of(name))
        record["config"].get("text_config", record["config"]).update(members)
        record["shapes"] = {name: shape for name, shape in record["shapes"].items() if without not in name}
        return write_recorded(name, record, tmp_path / "model")

    return write


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.gguf"


@pytest.mark.parametrize(
    ("name", "members"),
    [
        ("deepseek_v3", {"n_group": 3}),
        ("deepseek_v3", {"n_group": 8}),
        ("deepseek_v3", {"rope_interleave": False}),
        ("deepseek_v2", {"norm_topk_prob": True}),
        ("deepseek_v4", {"compress_ratios": [0, 4, 64]}),
        ("deepseek_v4_floats", {"mlp_layer_types": ["moe", "hash_moe", "moe"]}),
        ("glm_moe_dsa", {"indexer_types": ["shared", "full", "full"]}),
        ("glm5_next", {"indexer_types": ["full", "full", "shared", "full"]}),
        ("glm5_next", {"index_kpool": 5}),
        ("glm5_next", {"hc_mult": 2}),
        ("gpt_oss", {"swiglu_limit": 5.0}),
        ("llama4_text", {"use_qk_norm": True}),
        ("llama4_text", {"no_rope_layers": [1, 0, 1, 0]}),
        ("llama4_text", {"moe_layers": [0, 2]}),
        ("llama4_text", {"attention_chunk_size": None}),
        ("gemma4_text", {"num_kv_shared_layers": 1}),
        ("gemma4_text", {"per_layer_config": {"1": {"head_dim": 32}, "3": {"head_dim": 64}}}),
        ("gemma4_text", {"per_layer_config": {"01": {"sliding_window": 4}}}),
        ("gemma4_text", {"use_bidirectional_attention": "all"}),
        ("gemma3n_text", {"num_kv_shared_layers": 10}),
        ("gemma3n_text", {"activation_sparsity_pattern": [0.5] * 25}),
        ("minimax_m2", {"attn_type_list": [0, 1]}),
        ("step3p5", {"rope_theta": [5e5, 1e4, 2e4]}),
        ("mimo_v2_flash", {"hybrid_layer_pattern": [0, 1]}),
        ("mimo_v2_flash", {"routed_scaling_factor": 2.5}),
    ],
    ids=lambda it: it if isinstance(it, str) else next(iter(it)),
)
def test_what_llama_cpp_would_compute_differently_is_refused(ggufkit, checkpoint, output, name, members):
    assert f"'{next(iter(members))}' is" in ggufkit("convert", checkpoint(name, **members), output, status=2).stderr
    assert not output.exists()


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("deepseek_v3_stacked", "mlp.gate.e_score_correction_bias"),
        ("glm4_moe", "self_attn.q_norm.weight"),
        ("glm_moe_dsa", "self_attn.indexer.wk.weight"),
        ("glm5_next", "self_attn.indexer.index_kpool_compress_ape"),
        ("glm5_next", "self_attn.dt_bias"),
        ("gemma4", "self_attn.v_proj.weight"),
        ("gemma4", "layer_scalar"),
        ("gemma4", "router.per_expert_scale"),
        ("gemma4", "router.scale"),
        ("gpt_oss", "mlp.experts.down_proj_bias"),
        ("step3p7", "self_attn.g_proj.weight"),
        ("step3p7", "moe.router_bias"),
        ("mimo_v2_flash", "self_attn.attention_sink_bias"),
    ],
)
def test_a_missing_tensor_is_named_even_if_llama_cpp_would_load_the_rest(ggufkit, checkpoint, output, name, tensor):
    assert f".{tensor}' is missing" in ggufkit("convert", checkpoint(name, without=tensor), output, status=2).stderr


def test_prediction_layers_that_the_user_leaves_out_are_not_counted(ggufkit, checkpoint, output):
    ggufkit("convert", checkpoint("glm4_moe"), output, "--skip-tensor", r"layers\.2\.")
    keys = model_keys(read_gguf(output)[0])
    assert keys["block_count"][1] == 2
    assert "nextn_predict_layers" not in keys


def test_an_ordinary_layer_past_the_last_is_not_taken_for_a_prediction_layer(ggufkit, checkpoint, output):
    folder = checkpoint("deepseek_v3", num_hidden_layers=1)
    assert "gives only 1 layer (" in ggufkit("convert", folder, output, status=2).stderr


def test_groups_that_llama_cpp_ranks_differently_are_warned_of(ggufkit, checkpoint, output):
    folder = checkpoint("deepseek_v2", n_group=4, topk_group=2, topk_method="group_limited_greedy")
    assert "by its best two" in ggufkit("convert", folder, output).stderr


def test_groups_that_the_router_does_not_use_are_left_out(ggufkit, checkpoint, output):
    ggufkit("convert", checkpoint("deepseek_v2", n_group=4, topk_group=2), output)
    assert model_keys(read_gguf(output)[0])["expert_group_count"][1] == 1


@pytest.mark.parametrize("index", [8, -1, 1 << 32])
def test_a_routing_table_may_name_only_experts_that_exist(ggufkit, checkpoint, output, index):
    folder = checkpoint("deepseek_v4_floats", without="tid2eid")
    table = np.zeros((320, 2), np.int64)
    table[300, 1] = index
    (folder / "model.safetensors").rename(folder / "a.safetensors")
    save(folder / "b.safetensors", {"layers.0.ffn.gate.tid2eid": table})
    files = {"head.weight": "a.safetensors", "layers.0.ffn.gate.tid2eid": "b.safetensors"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    assert "value 601 is not the number of one of the 8 experts" in ggufkit("convert", folder, output, status=2).stderr
    assert not output.exists()


@pytest.mark.full
@pytest.mark.parametrize("name", ["gpt_oss_mxfp4", "deepseek_v4"])
def test_packed_experts_keep_the_bytes_that_the_converter_gives_them(ggufkit, torch_python, current, output, name):
    made = kept_results([name], torch_python, current)[name]
    ggufkit("convert", made / "model", output)
    ours, theirs = (
        {t.name: t.data.tobytes() for t in GGUFReader(path).tensors if t.tensor_type.name in ("MXFP4", "I32")}
        for path in (output, made / "converter.gguf")
    )
    assert len(ours) >= 6
    assert ours == theirs
