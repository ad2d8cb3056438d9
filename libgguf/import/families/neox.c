/* Models that keep Q, K and V in one tensor, and have layer norms: GPT-NeoX, Falcon, BLOOM, MPT and DBRX. */
#include "libgguf/import/import.h"

/* Falcon's first architecture has one KV head, or as many as it has heads. */
static gk_status write_falcon_heads(gk_import *job, gk_error *err)
{
    uint32_t count;
    GK_TRY(gk_config_count(job->config, "num_kv_heads", gk_metadata_count(job, "attention.head_count"), &count, err));
    if (json_is_true(gk_config_get(job->config, "multi_query")) &&
        !json_is_true(gk_config_get(job->config, "new_decoder_architecture")))
        count = 1;
    gk_config_get(job->config, "new_decoder_architecture");
    return gk_metadata_set_count(job, "attention.head_count_kv", count, err);
}

static gk_status write_mpt_length(gk_import *job, gk_error *err)
{
    double ratio;
    GK_TRY(gk_config_real(job->config, "expansion_ratio", 4, &ratio, err));
    const double length = ratio * gk_metadata_count(job, "embedding_length");
    return gk_metadata_set_count(job, "feed_forward_length", (uint32_t)(length < INT32_MAX ? length : INT32_MAX), err);
}

// clang-format off
#define UNGROUPED .steps = GK_STEPS(GK_SELECT_ROWS(gk_select_ungrouped))
#define NEOX "gpt_neox.layers.{layer}."
static const gk_tensor_map neox[] = {
    {.from = "gpt_neox.embed_in", .to = "token_embd"},
    {.from = "gpt_neox.final_layer_norm", .to = "output_norm"},
    {.from = "embed_out", .to = "output"},
    {.from = "lm_head", .to = "output"},
    {.from = NEOX "input_layernorm", .to = "attn_norm"},
    {.from = NEOX "attention.query_key_value", .to = "attn_qkv", UNGROUPED},
    {.from = NEOX "attention.dense", .to = "attn_output"},
    {.from = NEOX "post_attention_layernorm", .to = "ffn_norm"},
    {.from = NEOX "mlp.dense_h_to_4h", .to = "ffn_up"},
    {.from = NEOX "mlp.dense_4h_to_h", .to = "ffn_down"},
    {0},
};

/* Falcon has these names too, and in its larger models a norm for each of the two parallel blocks. */
static const gk_tensor_map bloom[] = {
    {.from = "word_embeddings", .to = "token_embd"},
    {.from = "word_embeddings_layernorm", .to = "token_embd_norm"},
    {.from = "ln_f", .to = "output_norm"},
    {.from = "lm_head", .to = "output"},
    {.from = "h.{layer}.input_layernorm", .to = "attn_norm"},
    {.from = "h.{layer}.ln_mlp", .to = "attn_norm"},
    {.from = "h.{layer}.ln_attn", .to = "attn_norm_2"},
    {.from = "h.{layer}.self_attention.query_key_value", .to = "attn_qkv", UNGROUPED},
    {.from = "h.{layer}.self_attention.dense", .to = "attn_output"},
    {.from = "h.{layer}.post_attention_layernorm", .to = "ffn_norm"},
    {.from = "h.{layer}.mlp.dense_h_to_4h", .to = "ffn_up"},
    {.from = "h.{layer}.mlp.dense_4h_to_h", .to = "ffn_down"},
    {0},
};

/* Each of DBRX's three tensors of experts holds their rows one after another. */
#define BLOCK "blocks.{layer}."
static const gk_tensor_map mpt[] = {
    {.from = "wte", .to = "token_embd"},
    {.from = "norm_f", .to = "output_norm"},
    {.from = "lm_head", .to = "output"},
    {.from = BLOCK "norm_1", .to = "attn_norm"},
    {.from = BLOCK "attn.Wqkv", .to = "attn_qkv"},
    {.from = BLOCK "attn.out_proj", .to = "attn_output"},
    {.from = BLOCK "norm_2", .to = "ffn_norm"},
    {.from = BLOCK "ffn.up_proj", .to = "ffn_up"},
    {.from = BLOCK "ffn.down_proj", .to = "ffn_down"},
    {.from = BLOCK "norm_attn_norm.norm_1", .to = "attn_norm"},
    {.from = BLOCK "norm_attn_norm.attn.Wqkv", .to = "attn_qkv"},
    {.from = BLOCK "norm_attn_norm.attn.out_proj", .to = "attn_output"},
    {.from = BLOCK "norm_attn_norm.norm_2", .to = "attn_output_norm"},
    {.from = BLOCK "ffn.router.layer", .to = "ffn_gate_inp"},
    {.from = BLOCK "ffn.experts.mlp.w1", .to = "ffn_gate_exps", GK_STEPS(GK_RESHAPE), ".weight"},
    {.from = BLOCK "ffn.experts.mlp.v1", .to = "ffn_up_exps", GK_STEPS(GK_RESHAPE), ".weight"},
    {.from = BLOCK "ffn.experts.mlp.w2", .to = "ffn_down_exps", GK_STEPS(GK_RESHAPE, GK_TRANSPOSE), ".weight"},
    {0},
};

#define EPSILON {.from = "layer_norm_epsilon", .to = "attention.layer_norm_epsilon", .kind = GK_COPY_REAL}
static const gk_key_map neox_keys[] = {
    {.from = "use_parallel_residual", .to = "use_parallel_residual", .kind = GK_COPY_BOOL},
    {0},
};

static const gk_key_map bloom_keys[] = {
    EPSILON,
    {.from = "ffn_hidden_size", .to = "feed_forward_length", .is_optional = true},
    {.from = "hidden_size", .to = "feed_forward_length", .factor = 4},
    {0},
};

static const gk_key_map mpt_keys[] = {
    EPSILON,
    {.from = "attn_config.clip_qkv", .to = "attention.clamp_kqv", .kind = GK_COPY_REAL, .is_optional = true},
    {.from = "attn_config.alibi_bias_max", .to = "attention.max_alibi_bias", .kind = GK_COPY_REAL},
    {0},
};

static const gk_key_map dbrx_keys[] = {
    {.to = "attention.layer_norm_epsilon", .kind = GK_COPY_REAL, .constant = "1e-5"},
    {.from = "attn_config.clip_qkv", .to = "attention.clamp_kqv", .kind = GK_COPY_REAL, .is_optional = true},
    {.to = "attention.clamp_kqv", .kind = GK_COPY_ANY_REAL, .constant = "0"},
    {.from = "ffn_config.ffn_hidden_size", .to = "feed_forward_length"},
    {.from = "ffn_config.moe_num_experts", .to = "expert_count"},
    {.from = "ffn_config.moe_top_k", .to = "expert_used_count"},
    {0},
};

#define MOSAIC GK_JSON("d_model": "hidden_size", "n_heads": "num_attention_heads", "n_layers": "num_hidden_layers", \
                       "max_seq_len": "max_position_embeddings")

const gk_family gk_neox_families[] = {
    {.info = {"gpt_neox", "GPTNeoXForCausalLM", "gptneox"}, .fixed = GK_GELU("hidden_act"),
     .defaults = GK_JSON("max_position_embeddings": 2048, "layer_norm_eps": 1e-5, "use_parallel_residual": true,
                         "partial_rotary_factor": 0.25),
     .spellings = GK_JSON("rotary_pct": "partial_rotary_factor", "rotary_emb_base": "rope_theta"),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_layer_norm_keys, neox_keys), .tensors = GK_TENSOR_TABLES(neox)},
    {.info = {"falcon", "FalconForCausalLM", "falcon"}, .adopted_code = "modeling_falcon.",
     .defaults = GK_JSON("max_position_embeddings": 2048, "layer_norm_epsilon": 1e-5, "multi_query": true,
                         "tie_word_embeddings": true),
     .fixed = GK_GELU("activation") GK_JSON(, "parallel_attn": true, "bias": false,
                                            "apply_residual_connection_post_layernorm": false),
     .ignored_keys = GK_KEYS("num_ln_in_parallel_attn", "ff_factor", "num_key_value_heads"),
     .keys = GK_KEY_TABLES(gk_size_keys, bloom_keys), .tensors = GK_TENSOR_TABLES(bloom),
     .write_keys = write_falcon_heads},
    /* BLOOM's ALiBi has no longest context, and it was trained on 2,048 tokens. */
    {.info = {"bloom", "BloomForCausalLM", "bloom"}, .other_classes = GK_KEYS("BloomModel"),
     .defaults = GK_JSON("max_position_embeddings": 2048, "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true),
     .spellings = GK_JSON("n_embed": "hidden_size", "seq_length": "max_position_embeddings"),
     .fixed = GK_JSON("apply_residual_connection_post_layernorm": false),
     .ignored_keys = GK_KEYS("slow_but_exact", "attention_softmax_in_fp32", "*_fusion", "skip_bias_add*",
                             "offset_alibi"),
     .keys = GK_KEY_TABLES(gk_size_keys, bloom_keys), .tensors = GK_TENSOR_TABLES(bloom)},
    {.info = {"mpt", "MptForCausalLM", "mpt"}, .adopted_code = "modeling_mpt.", .sections = GK_KEYS("attn_config"),
     .defaults = GK_JSON("max_position_embeddings": 2048, "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true,
                         "attn_config.alibi_bias_max": 8),
     .spellings = MOSAIC,
     .fixed = GK_JSON("attn_config.alibi": true, "attn_config.attn_type": "multihead_attention",
                      "attn_config.softmax_scale": null, "attn_config.qk_ln": false, "attn_config.prefix_lm": false,
                      "norm_type": ["low_precision_layernorm", "layernorm"]),
     .ignored_keys = GK_KEYS("attn_config.attn_impl", "attn_config.attn_uses_sequence_id", "init_*",
                             "learned_pos_emb", "no_bias", "embedding_fraction", "tokenizer_name", "verbose"),
     .keys = GK_KEY_TABLES(gk_size_keys, mpt_keys), .tensors = GK_TENSOR_TABLES(mpt), .write_keys = write_mpt_length},
    {.info = {"dbrx", "DbrxForCausalLM", "dbrx"}, .adopted_code = "modeling_dbrx.",
     .sections = GK_KEYS("attn_config", "ffn_config"),
     .defaults = GK_JSON("max_position_embeddings": 2048, "num_key_value_heads": 1, "ffn_config.moe_top_k": 1),
     .spellings = MOSAIC GK_JSON(, "attn_config.kv_n_heads": "num_key_value_heads",
                                 "attn_config.rope_theta": "rope_theta"),
     .fixed = GK_JSON("ffn_config.ffn_act_fn": {"name": "silu"}, "ffn_config.moe_normalize_expert_weights": 1,
                      "ffn_config.uniform_expert_assignment": false),
     .ignored_keys = GK_KEYS("ffn_config.hidden_size", "ffn_config.moe_jitter_eps", "ffn_config.moe_loss_weight"),
     .keys = GK_KEY_TABLES(gk_size_keys, dbrx_keys), .tensors = GK_TENSOR_TABLES(mpt)},
    {0},
};
// clang-format on
