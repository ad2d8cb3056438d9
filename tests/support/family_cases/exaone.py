"""EXAONE, Hunyuan and ERNIE."""

import dataclasses

import numpy as np

from . import LLAMA3, Case, Config, Tensors, decoder


def add_exaone_prediction(config: Config, tensors: Tensors) -> None:
    tensors["mtp.norm.weight"] = np.ones(64, np.float32)


def add_ernie_prediction(config: Config, tensors: Tensors) -> None:
    tensors["model.mtp_emb_norm.0.weight"] = np.ones(64, np.float32)


EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
EXAONE_MOE = Case(
    decoder("exaone_moe", **EXPERTS, num_hidden_layers=4, sliding_window=16, n_group=2, topk_group=1),
    members={"scoring_func": "sigmoid"},
)
NARROW = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
# The converter takes only the published models' rope.
HUNYUAN = {
    "hidden_size": 128,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 128,
    "max_position_embeddings": 262144,
    "rope_parameters": {"rope_type": "dynamic", "alpha": 1000.0, "factor": 1.0, "rope_theta": 10000.0},
}
ERNIE_EXPERTS = {"moe_num_experts": 4, "moe_k": 2, "moe_intermediate_size": 32, "intermediate_size": 128}

CASES = {
    "exaone": Case(
        decoder("exaone", rope_parameters=LLAMA3),
        members={
            "architectures": ["ExaoneForCausalLM"],
            "hidden_act": None,
            "activation_function": "silu",
            "num_hidden_layers": None,
            "num_layers": 2,
        },
        converter_reads_file=True,
    ),
    "exaone4": Case(
        decoder("exaone4", sliding_window=None, layer_types=["full_attention"] * 2, rope_parameters=LLAMA3)
    ),
    "exaone4-sliding": Case(decoder("exaone4", **NARROW, num_hidden_layers=64, sliding_window=16)),
    "exaone_moe": EXAONE_MOE,
    "exaone_moe-published": dataclasses.replace(
        EXAONE_MOE,
        members={"scoring_func": "sigmoid", "architectures": ["ExaoneMoEForCausalLM"]},
        edit=add_exaone_prediction,
        warns="prediction layers",
    ),
    "hunyuan_v1_dense": Case(decoder("hunyuan_v1_dense", **HUNYUAN, tie_word_embeddings=True)),
    "hunyuan_v1_moe": Case(
        decoder("hunyuan_v1_moe", **HUNYUAN, num_experts=4, moe_topk=[2, 2]),
        members={"moe_intermediate_size": [96, 96], "num_shared_expert": [1, 1]},
    ),
    "hy_v3": Case(decoder("hy_v3", **EXPERTS, head_dim=32)),
    "ernie4_5": Case(decoder("ernie4_5", head_dim=32)),
    "ernie4_5-underscore": Case(decoder("ernie4_5", head_dim=32), members={"architectures": ["Ernie4_5_ForCausalLM"]}),
    "ernie4_5_moe": Case(
        decoder("ernie4_5_moe", **ERNIE_EXPERTS), edit=add_ernie_prediction, warns="prediction layers"
    ),
}
