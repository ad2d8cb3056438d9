"""The keys of a tiny model for each architecture that test-llama-archs leaves out. The loader supplies the tensors."""

from typing import Any

from support.container import Array, Gguf, Key, Kind

from .headers import FixedKey, zeros

# llama.cpp names these, and loads neither as a model.
UNLOADABLE = ("clip", "gptj")

Keys = dict[str, Any]  # a name that starts with a dot follows the architecture's, and "tokens" counts the vocabulary
USUAL: Keys = {
    "tokens": 160,
    ".context_length": 288,
    ".embedding_length": 128,
    ".block_count": 2,
    ".feed_forward_length": 224,
    ".attention.head_count": 4,
    ".attention.layer_norm_epsilon": 1e-5,
    ".attention.layer_norm_rms_epsilon": 1e-5,
}
GROUPED: Keys = {".attention.head_count_kv": 2}
WIDE: Keys = GROUPED | {".attention.key_length": 96, ".attention.value_length": 96}
ENCODER: Keys = {".attention.causal": False, "tokenizer.ggml.token_type_count": 3}
EXPERTS: Keys = {".expert_count": 5, ".expert_used_count": 2, ".expert_feed_forward_length": 160}
WINDOW: Keys = {".attention.sliding_window": 32}
PATTERN: Keys = WINDOW | {".attention.sliding_window_pattern": [True, False]}
T5: Keys = WIDE | {".attention.head_count_kv": 4, ".attention.relative_buckets_count": 6}
RWKV: Keys = {".attention.head_count": 0, ".wkv.head_size": 64}
RWKV6: Keys = RWKV | {".time_mix_extra_dim": 32, ".time_decay_extra_dim": 96}
RWKV7: Keys = RWKV | {
    ".attention.decay_lora_rank": 32,
    ".attention.iclr_lora_rank": 96,
    ".attention.value_residual_mix_lora_rank": 160,
    ".attention.gate_lora_rank": 192,
}
DRAFT: Keys = WIDE | {".target_layers": [1, 2, 3]}

# A name is the architecture's, and then any "+" and the variant.
MODELS: dict[str, Keys] = {
    "apertus": WIDE | {f"xielu.{name}": [0.5, 0.5] for name in ("alpha_n", "alpha_p", "beta", "eps")},
    "arwkv7": RWKV7 | {".token_shift_count": 1},
    "bert": ENCODER,
    "bert+reranker": ENCODER | {".pooling_type": 4, ".classifier.output_labels": ["no", "maybe", "yes"]},
    "bitnet": GROUPED,
    "chameleon": GROUPED | {"tokens": 8224, ".embedding_length": 64},  # its graph forbids 8,192 tokens of images
    "clef": WIDE
    | {
        ".rope.dimension_sections": [16, 16, 16, 0],
        ".full_attention_interval": 2,
        ".ssm.conv_kernel": 4,
        ".ssm.state_size": 32,
        ".ssm.group_count": 3,
        ".ssm.time_step_rank": 6,
        ".ssm.inner_size": 192,
        ".decision.routing_block_count": 1,
        ".decision.block_count": 1,
        ".decision.head_count": 2,
    },
    "deepseek2-ocr": EXPERTS | {".leading_dense_block_count": 1, ".expert_shared_count": 2},
    "dflash": DRAFT,
    "dflash+lilicorr": DRAFT
    | {f"lilicorr.{name}": 64 for name in ("hidden_size", "factor_dim", "mlp_hidden_size")}
    | {f"lilicorr.{name}": 2 for name in ("candidate_topk", "num_heads", "num_layers")}
    | {"lilicorr.vector_eps": 1e-5, "lilicorr.logit_scale": 1.0, ".block_size": 4},
    "dflash+markov": DRAFT | PATTERN,
    "dflash+selector": DRAFT
    | {".selector_rank": 32, ".selector_top_k": 2, ".block_size": 4, ".conv_kernel_size": 3, ".conv_group_size": 16},
    "eagle3": DRAFT | {".block_count": 1, ".target_hidden_size": 192},
    "eurobert": ENCODER,
    "gemma-embedding": WIDE | PATTERN,
    "gemma-embedding2": WIDE | PATTERN | {".embedding_length_per_layer_input": 32},
    "gemma3n": GROUPED | WINDOW | {".block_count": 22, ".embedding_length": 64, ".feed_forward_length": 96},
    "gemma4-assistant": WIDE
    | PATTERN
    | {".attention.key_length_swa": 64, ".attention.value_length_swa": 64}
    | {".attention.sliding_window_pattern": [False, True]}
    | {".embedding_length_out": 192, ".nextn_predict_layers": 2},
    "graniteswitch": GROUPED
    | {".logit_scale": 1.0, ".adapters.count": 2, ".adapters.lora_rank": 32}
    | {".adapters.token_ids_activate": [5, 6], ".adapters.token_ids_substitute": [7, 8]},
    "inkling2_loop": GROUPED
    | EXPERTS
    | WINDOW
    | {".block_count": 3, ".attention.sliding_window_pattern": [True, False, True], ".attn_res.block_size": 1}
    | {".attention.relative_length": 4, ".attention.relative_extent": 16, ".attention.log_scale_floor": 4}
    | {".attention.qk_clip": 0.25, ".attention.relative_clip": 0.1, ".attention.log_scale_alpha": 0.1}
    | {".activation.situ_beta": 0.2, ".activation.situ_linear_beta": 0.3, ".shortconv.l_cache": 4}
    | {".vocab_size": 192, ".vocab_size_unpadded": 160, ".expert_shared_count": 1}
    | {".loop.start": 1, ".loop.end": 2, ".loop.count": 2, ".loop.gate_rank": 8},
    "jina-bert-v2": ENCODER,
    "jina-bert-v3": ENCODER,
    "kokoro": {},
    "llama-embed": WIDE,
    "modern-bert": ENCODER | PATTERN,
    "neo-bert": ENCODER,
    "nomic-bert": ENCODER,
    "nomic-bert-moe": ENCODER | EXPERTS | {".moe_every_n_layers": 2},
    "plm": {".attention.kv_lora_rank": 160, ".rope.dimension_count": 32}
    | {".attention.key_length": 96, ".attention.value_length": 64},
    "rwkv6": RWKV6,
    "rwkv6qwen2": RWKV6 | {".attention.head_count_kv": 1, ".token_shift_count": 1},
    "rwkv7": RWKV7,
    "sensenova_u1": WIDE | {".rope.freq_base_spatial": 1e4},
    "step35": WIDE | EXPERTS | PATTERN | {".expert_shared_feed_forward_length": 192},
    "t5": T5 | {".block_count": 3, ".decoder_block_count": 2, ".decoder_start_token_id": 1},
    "t5encoder": T5,
    "tiny-voca": {},
    "vllm-decision2": WIDE,
    "wavtokenizer-dec": {".block_count": 6, ".features_length": 96, ".attention.causal": False}
    | {".attention.group_norm_epsilon": 1e-5, ".attention.group_norm_groups": 8}
    | {".posnet.embedding_length": 64, ".posnet.block_count": 6}
    | {".convnext.embedding_length": 64, ".convnext.block_count": 2},
}

# The loader takes a size from each of these tensors, or only loads it if the file has it.
SEEDS = {
    "clef": [zeros("decision.proj_memory.weight", (128, 64)), zeros("dec.blk.0.ffn_up.weight", (64, 96))],
    "dflash+markov": [zeros("markov_w1.weight", (32, 160))],
    "dflash+selector": [zeros("selector_hidden.weight", (128, 32))],
    "eagle3": [zeros("token_embd.weight", (128, 192))],
    "vllm-decision2": [zeros("decision.key.weight", (128, 96))],
}
# The loader takes these, and the graph cannot run with them.
UNWANTED = {"rwkv6qwen2": "time_mix_first"}
KINDS = {bool: Kind.BOOL, int: Kind.U32, float: Kind.F32, str: Kind.STRING}


def _key(name: str, value: Any) -> Key:
    if isinstance(value, list):
        kind = KINDS[type(value[0])]
        return FixedKey(name, Kind.ARRAY, Array(Kind.I32 if kind == Kind.U32 else kind, value))
    return FixedKey(name, KINDS[type(value)], value)


def start_of(name: str) -> Gguf:
    """A model of MODELS, with only the tensors of SEEDS."""
    architecture, keys = name.partition("+")[0], USUAL | MODELS[name]
    keys["tokenizer.ggml.tokens"] = [f"tok_{number}" for number in range(keys.pop("tokens"))]
    keys = {"general.architecture": architecture, "tokenizer.ggml.model": "test"} | keys
    made = [_key(architecture + key if key[0] == "." else key, value) for key, value in keys.items()]
    return Gguf(made, list(SEEDS.get(name, [])))
