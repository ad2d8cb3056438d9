"""Llama, and the dense families that differ little from it."""

import dataclasses
from typing import Any

from . import LLAMA3, YARN, Case, decoder, own_code


def perturb_activations(model: Any) -> None:
    for i, layer in enumerate(model.model.layers):
        layer.mlp.act_fn.beta += i / 8


MINISTRAL = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.5}
STABLELM = Case(
    decoder("stablelm", use_qkv_bias=True),
    differs={"use_parallel_residual": "llama.cpp goes by the number of norms, and never reads it"},
)
PHI3 = {"attention.sliding_window": "llama.cpp turns the window off in this architecture"}

CASES = {
    "llama": Case(decoder("llama")),
    "llama-capitals": Case(decoder("llama"), members={"architectures": ["LLaMAForCausalLM"]}),
    "iquest": Case(decoder("iquestcoder", head_dim=32), members={"architectures": ["IQuestCoderForCausalLM"]}),
    "internlm3": Case(decoder("internlm3", head_dim=32), members={"architectures": ["InternLM3ForCausalLM"]}),
    "ministral": Case(
        decoder("ministral", head_dim=32, sliding_window=200),
        no_converter="The converter lacks the class.",
        warns="has no sliding window, and past 200 tokens",
    ),
    "mistral": Case(decoder("mistral", head_dim=32, sliding_window=None)),
    "mixtral": Case(decoder("mixtral", num_local_experts=4, num_experts_per_tok=2)),
    "ministral3": Case(decoder("ministral3", head_dim=32, rope_parameters=MINISTRAL)),
    "ministral3-ramp": Case(
        decoder("ministral3", head_dim=32, rope_parameters=MINISTRAL | {"beta_fast": 4.0, "mscale": 2.0}),
        differs={"rope.scaling.attn_factor": "the converter takes mscale for 1"},
    ),
    "smollm3": Case(
        decoder("smollm3", num_hidden_layers=5),
        differs={"attention.rope_pattern": "llama.cpp never reads it for this architecture"},
    ),
    "arcee": Case(decoder("arcee", rope_parameters=YARN)),
    "apertus": Case(decoder("apertus", rope_parameters=LLAMA3), adjust=perturb_activations),
    "seed_oss": Case(decoder("seed_oss", head_dim=32)),
    "nemotron": Case(
        decoder("nemotron", mlp_bias=True),
        differs={"attention.layer_norm_rms_epsilon": "llama.cpp never reads it for this architecture"},
    ),
    "glm": Case(
        decoder("glm", head_dim=16),
        differs={
            "*context_length": "the converter takes the width for the context's length",
            "attention.layer_norm_rms_epsilon": "the converter overlooks rms_norm_eps",
        },
    ),
    "jais2": Case(decoder("jais2")),
    "stablelm": STABLELM,
    "stablelm-parallel": dataclasses.replace(STABLELM, config=decoder("stablelm", use_parallel_residual=True)),
    "stablelm-epoch": dataclasses.replace(
        own_code(
            "StableLMEpochForCausalLM",
            "stablelm_epoch",
            decoder("stablelm"),
            rope_parameters=None,
            partial_rotary_factor=None,
            layer_norm_eps=None,
            rope_pct=0.25,
            norm_eps=1e-5,
        ),
        differs=STABLELM.differs,
    ),
    "gemma": Case(decoder("gemma", head_dim=32)),
    "gemma2": Case(decoder("gemma2", head_dim=32, query_pre_attn_scalar=32, sliding_window=16)),
    "gemma3_text": Case(
        decoder(
            "gemma3_text", head_dim=32, query_pre_attn_scalar=32, sliding_window=16, num_hidden_layers=6, vocab_size=304
        )
    ),
    "phi": Case(decoder("phi", num_key_value_heads=4, intermediate_size=256)),
    "phi3": Case(decoder("phi3", original_max_position_embeddings=256), differs=PHI3),
    "phi3-phi4-mini": Case(
        decoder(
            "phi3",
            tie_word_embeddings=True,
            original_max_position_embeddings=32,
            sliding_window=256,
            rope_parameters={
                "rope_type": "longrope",
                "partial_rotary_factor": 0.75,
                "rope_theta": 1e4,
                "long_factor": [1.5, 2.0, 3.0, 4.0, 5.0, 6.0],
                "short_factor": [1.0] * 6,
            },
        ),
        differs=PHI3 | {"rope.scaling.type": "llama.cpp's phi3 goes by the tensors of factors alone"},
    ),
}
