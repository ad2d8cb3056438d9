"""The families with Kimi's delta attention."""

from . import Case, Config, Shapes, Tensors, decoder, seeded
from .recurrent import UNREAD, copied

LATENT: Config = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 24,
}
LATENT |= {"num_hidden_layers": 3, "moe_intermediate_size": 32, "first_k_dense_replace": 1, "num_experts": 8}
DELTA = {"full_attn_layers": [2], "kda_layers": [1, 3], "head_dim": 16, "num_heads": 4, "short_conv_kernel_size": 4}
KIMI = LATENT | {"linear_attn_config": DELTA, "num_experts_per_token": 2, "num_shared_experts": 1}
KIMI |= {"moe_router_activation_func": "sigmoid", "mla_use_nope": True, "use_grouped_topk": True, "moe_layer_freq": 1}
KIMI |= {"moe_renormalize": True, "num_expert_group": 1, "topk_group": 1, "routed_scaling_factor": 2.5}


def publish_kimi(config: Config, tensors: Tensors) -> None:
    """Gives the configuration that the authors' own code reads."""
    kept = {name: config[name] for name in ("architectures", "vocab_size", "rms_norm_eps")}
    config.clear()
    config |= decoder("kimi_linear", **KIMI, **kept, head_dim=72, rope_theta=1e4, num_nextn_predict_layers=0)
    config["model_max_length"] = config.pop("max_position_embeddings")
    for name in [name for name in tensors if "layers.0.block_sparse_moe." in name]:
        tensors[name.replace("block_sparse_moe", "mlp")] = tensors.pop(name)


K3 = KIMI | {"hidden_act": "situ", "activation_situ_beta": 4.0, "activation_situ_linear_beta": 25.0, "q_lora_rank": 48}
K3 |= {"attn_res_block_size": 2, "routed_expert_hidden_size": 40, "latent_moe_use_norm": True, "rms_norm_eps": 1e-5}
K3 |= {
    "mla_use_output_gate": True,
    "linear_attn_config": DELTA | {"gate_lower_bound": -5.0, "use_full_rank_gate": True},
}
K3_LAYERS = {
    "{0,1,2}.{input_layernorm,post_attention_layernorm,self_attention_res_norm,mlp_res_norm}.weight": (64,),
    "{0,1,2}.{self_attention,mlp}_res_proj.weight": (1, 64),
    "{0,2}.self_attn.{q,k,v,g,o}_proj.weight": (64, 64),
    "{0,2}.self_attn.{q,k,v}_conv1d.weight": (64, 1, 4),
    "{0,2}.self_attn.f_a_proj.weight": (16, 64),
    "{0,2}.self_attn.f_b_proj.weight": (64, 16),
    "{0,2}.self_attn.b_proj.weight": (4, 64),
    "{0,2}.self_attn.{A_log,o_norm.weight}": (16,),
    "{0,2}.self_attn.dt_bias": (64,),
    "1.self_attn.q_a_proj.weight": (48, 64),
    "1.self_attn.q_a_layernorm.weight": (48,),
    "1.self_attn.q_b_proj.weight": (96, 48),
    "1.self_attn.kv_a_proj_with_mqa.weight": (40, 64),
    "1.self_attn.kv_a_layernorm.weight": (32,),
    "1.self_attn.kv_b_proj.weight": (160, 32),
    "{1.self_attn.g,0.mlp.gate,0.mlp.up}_proj.weight": (96, 64),
    "{1.self_attn.o,0.mlp.down}_proj.weight": (64, 96),
    "{1,2}.block_sparse_moe.gate.weight": (8, 64),
    "{1,2}.block_sparse_moe.gate.e_score_correction_bias": (8,),
    "{1,2}.block_sparse_moe.experts.{0,1,2,3,4,5,6,7}.{w1,w3}.weight": (32, 40),
    "{1,2}.block_sparse_moe.experts.{0,1,2,3,4,5,6,7}.w2.weight": (40, 32),
    "{1,2}.block_sparse_moe.shared_experts.{gate,up}_proj.weight": (32, 64),
    "{1,2}.block_sparse_moe.shared_experts.down_proj.weight": (64, 32),
    "{1,2}.block_sparse_moe.routed_expert_down_proj.weight": (40, 64),
    "{1,2}.block_sparse_moe.routed_expert_up_proj.weight": (64, 40),
    "{1,2}.block_sparse_moe.routed_expert_norm.weight": (40,),
}
K3_SHAPES = {f"language_model.model.layers.{name}": shape for name, shape in K3_LAYERS.items()} | {
    "language_model.{model.embed_tokens,lm_head}.weight": (320, 64),
    "language_model.model.{norm,output_attn_res_norm}.weight": (64,),
    "language_model.model.output_attn_res_proj.weight": (1, 64),
    "{vision_tower,mm_projector}.norm.weight": (8,),
}
INDEXER = {"dsa_layers": [2], "index_topk": 32, "index_head_dim": 16, "index_num_heads": 2, "index_rope_dim": 0}
INDEXER_SHAPES = {
    "language_model.model.layers.1.self_attn.indexer.wq_b.weight": (32, 48),
    "language_model.model.layers.1.self_attn.indexer.wk.weight": (16, 64),
    "language_model.model.layers.1.self_attn.indexer.k_norm.{weight,bias}": (16,),
    "language_model.model.layers.1.self_attn.indexer.weights_proj.weight": (2, 64),
}


def k3(version: str, shapes: Shapes, **changes: object) -> Case:
    config: Config = {"model_type": f"kimi_{version.lower()}", "text_config": decoder("kimi_linear", **K3, **changes)}
    config |= {"architectures": [f"Kimi{version}ForConditionalGeneration"], "vision_config": {}}
    return Case(config, shapes=shapes, no_transformers="transformers lacks this family.", warns="language model alone")


LING = LATENT | {"head_dim": 16, "layer_group_size": 3, "num_experts_per_tok": 2, "n_group": 2, "topk_group": 1}
LING |= {"expert_swiglu_limit_list": [0, 0, 0.5], "share_expert_swiglu_limit_list": [0, 0.5, 1]}


def publish_ling(config: Config, tensors: Tensors) -> None:
    """Gives the configuration that the authors' own code reads, and a prediction layer, which transformers lacks."""
    names = ["vocab_size", "rms_norm_eps", "short_conv_kernel_size", "kda_safe_gate", "kda_lower_bound", "rope_theta"]
    kept = {name: config[name] for name in [*names, "routed_scaling_factor"]}
    config.clear()
    config |= decoder("bailing_hybrid", **LING, **kept, architectures=["BailingMoeV3ForCausalLM"])
    config |= {"no_kda_lora": True, "gated_attention_proj_granularity_type": "head_wise", "score_function": "sigmoid"}
    config |= {
        "moe_shared_expert_intermediate_size": 32,
        "num_nextn_predict_layers": 1,
        "use_qk_norm": True,
        "norm_topk_prob": True,
    }
    config |= {"partial_rotary_factor": 0.5, "rotary_dim": 8, "rope_interleave": True, "num_shared_experts": 1}
    tensors |= seeded(copied(tensors, "layers.2.", "model.layers.3.") | {"model.layers.3.eh_proj.weight": (64, 128)})
    tensors |= seeded({"model.layers.3.{enorm,hnorm,final_layernorm}.weight": (64,)})


LATENT_KEYS = {
    "attention.q_lora_rank": "It is 0, as llama.cpp assumes.",
    "attention.value_length": "It is the latent vector's length, where the converter copies `head_dim`.",
}
NEW_NAMES = "llama.cpp's converter does not read the configuration that transformers saves."

CASES = {
    "kimi_linear": Case(
        decoder("kimi_linear", **KIMI),
        edit=publish_kimi,
        converter_reads_file=True,
        differs=LATENT_KEYS | {"expert_weights_norm": UNREAD},
    ),
    "kimi_linear_saved": Case(decoder("kimi_linear", **KIMI), no_converter=NEW_NAMES),
    "kimi_k3": k3("K3", K3_SHAPES),
    "kimi_k31": k3("K31", K3_SHAPES | INDEXER_SHAPES, dsa_config=INDEXER),
    "ling3": Case(decoder("bailing_hybrid", **LING), edit=publish_ling, converter_reads_file=True, differs=LATENT_KEYS),
    "ling3_saved": Case(decoder("bailing_hybrid", **LING, q_lora_rank=48), no_converter=NEW_NAMES),
}
