/* Models whose checkpoints bring their own code. transformers lacks most of them, so the facts are those of llama.cpp's
 * converter. */
#include "libgguf/import/import.h"

#include <math.h>

/* MiniCPM scales by its depth, and by its width over that of the model on which it was tuned. */
static gk_status write_minicpm_scales(gk_import *job, gk_error *err)
{
    double depth;
    double base_width;
    GK_TRY(gk_config_real(job->config, "scale_depth", GK_REQUIRED_NUMBER, &depth, err));
    GK_TRY(gk_config_real(job->config, "dim_model_base", GK_REQUIRED_NUMBER, &base_width, err));
    GK_TRY(gk_metadata_set_real(job, "residual_scale", depth / sqrt(gk_metadata_count(job, "block_count")), err));
    return gk_metadata_set_real(job, "logit_scale", gk_metadata_count(job, "embedding_length") / base_width, err);
}

/* Each of MiniCPM3's keys has a part without rope, and then one with it. */
static gk_status write_minicpm3_heads(gk_import *job, gk_error *err)
{
    const uint32_t usual = gk_metadata_count(job, "embedding_length") / gk_metadata_count(job, "attention.head_count");
    uint32_t length;
    GK_TRY(gk_config_count(job->config, "v_head_dim", usual, &length, err));
    GK_TRY(gk_metadata_set_count(job, "attention.value_length", length, err));
    GK_TRY(gk_config_count(job->config, "qk_nope_head_dim", GK_REQUIRED_NUMBER, &length, err));
    return gk_metadata_set_count(job, "attention.key_length", length + gk_metadata_count(job, "rope.dimension_count"),
                                 err);
}

/* Takes Q, K or V from a tensor that has all of each in turn. */
static gk_selection select_joined(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)t;
    const gk_layer_hparams *layer = job->hparams.layers;
    const uint64_t q = (uint64_t)layer->n_heads * layer->key_length;
    const uint64_t kv = (uint64_t)layer->n_kv_heads * layer->key_length;
    const gk_run runs[] = {{.length = q}, {.first = q, .length = kv}, {.first = q + kv, .length = kv}};
    return (gk_selection){.group = q + 2 * kv, .runs = {runs[step->slice]}};
}

/* The same, from a tensor that has each KV head's queries, key and value together. */
static gk_selection select_grouped(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    const gk_selection all = gk_select_ungrouped(job, t, step);
    return (gk_selection){.group = all.group, .runs = {all.runs[step->slice]}};
}

// clang-format off
#define LAYER "layers.{layer}."
#define PART(function, i) {.kind = GK_STEP_SELECT_ROWS, .selector = (function), .slice = (i)}
#define SPLIT(name, function) \
    {.from = LAYER name, .to = "attn_q", .steps = GK_STEPS(PART(function, 0), GK_INTERLEAVE_ROWS(gk_head_length))}, \
    {.from = LAYER name, .to = "attn_k", .steps = GK_STEPS(PART(function, 1), GK_INTERLEAVE_ROWS(gk_head_length))}, \
    {.from = LAYER name, .to = "attn_v", .steps = GK_STEPS(PART(function, 2))}

static const gk_tensor_map internlm2[] = {
    {.from = "tok_embeddings", .to = "token_embd"},
    {.from = "norm", .to = "output_norm"},
    {.from = "output", .to = "output"},
    {.from = LAYER "attention_norm", .to = "attn_norm"},
    SPLIT("attention.wqkv", select_grouped),
    {.from = LAYER "attention.wo", .to = "attn_output"},
    {.from = LAYER "ffn_norm", .to = "ffn_norm"},
    {.from = LAYER "feed_forward.w1", .to = "ffn_gate"},
    {.from = LAYER "feed_forward.w3", .to = "ffn_up"},
    {.from = LAYER "feed_forward.w2", .to = "ffn_down"},
    {0},
};

static const gk_tensor_map bailing1[] = {SPLIT("attention.query_key_value", select_joined), {0}};

static const gk_tensor_map bailing[] = {
    {.from = "word_embeddings", .to = "token_embd"},
    {.from = LAYER "attention.query_key_value", .to = "attn_qkv"},
    {.from = LAYER "attention.query_layernorm", .to = "attn_q_norm"},
    {.from = LAYER "attention.key_layernorm", .to = "attn_k_norm"},
    {.from = LAYER "attention.dense", .to = "attn_output"},
    {.from = LAYER "mlp.gate.expert_bias", .to = "exp_probs_b", .default_suffix = ".bias"},
    {0},
};

static const gk_key_map minicpm[] = {{.from = "scale_emb", .to = "embedding_scale", .kind = GK_COPY_REAL}, {0}};

static const gk_tensor_map minicpm3[] = {
    {.from = LAYER "self_attn.q_a_proj", .to = "attn_q_a"},
    {.from = LAYER "self_attn.q_a_layernorm", .to = "attn_q_a_norm"},
    {.from = LAYER "self_attn.q_b_proj", .to = "attn_q_b"},
    {.from = LAYER "self_attn.kv_a_proj_with_mqa", .to = "attn_kv_a_mqa"},
    {.from = LAYER "self_attn.kv_a_layernorm", .to = "attn_kv_a_norm"},
    {.from = LAYER "self_attn.kv_b_proj", .to = "attn_kv_b"},
    {0},
};

static const gk_key_map minicpm3_keys[] = {
    {.from = "q_lora_rank", .to = "attention.q_lora_rank"},
    {.from = "kv_lora_rank", .to = "attention.kv_lora_rank"},
    {.from = "qk_rope_head_dim", .to = "rope.dimension_count"},
    {0},
};

static const gk_key_map nanbeige[] = {
    {.from = "num_loops", .to = "num_loops"},
    {.from = "skip_loop_final_norm", .to = "skip_loop_final_norm", .kind = GK_COPY_BOOL},
    {0},
};

/* llama.cpp multiplies the second version's shared length by the number of shared experts. */
static const gk_key_map bailing_keys[] = {
    {.from = "moe_intermediate_size", .to = "expert_feed_forward_length"},
    {.from = "num_shared_experts", .to = "expert_shared_count"},
    {.from = "moe_shared_expert_intermediate_size", .to = "expert_shared_feed_forward_length", .is_optional = true},
    {.from = "score_function", .to = "expert_gating_func", .choices = GK_GATING_FUNCTIONS},
    {0},
};

#define FOREIGN(code) .is_foreign = true, .adopted_code = (code)
#define KEYS gk_size_keys, gk_decoder_keys
#define LLAMA .keys = GK_KEY_TABLES(KEYS), .fixed = GK_SILU
#define INTERLEAVED .tensors = GK_TENSOR_TABLES(gk_interleaved_heads, gk_decoder_tensors)
#define BAILING_KEYS .keys = GK_KEY_TABLES(KEYS, gk_expert_keys, bailing_keys, gk_sigmoid_router_keys)
#define BAILING GK_SILU GK_JSON(, "norm_head": false, "norm_softmax": false, "use_bias": false, "use_qkv_bias": false)

const gk_family gk_own_code_families[] = {
    {.info = {"internlm2", "InternLM2ForCausalLM", "internlm2"}, FOREIGN("modeling_internlm2."), LLAMA,
     .ignored_keys = GK_KEYS("bias"), .tensors = GK_TENSOR_TABLES(internlm2)},
    {.info = {"minicpm", "MiniCPMForCausalLM", "minicpm"}, FOREIGN("modeling_minicpm."), INTERLEAVED,
     .defaults = GK_JSON("tie_word_embeddings": true), .fixed = GK_SILU, .ignored_keys = GK_KEYS("mup_denominator"),
     .keys = GK_KEY_TABLES(KEYS, minicpm), .write_keys = write_minicpm_scales,
     .rope_scalings = GK_ROPE_SCALINGS(GK_ALL_SCALINGS)},
    {.info = {"minicpm3", "MiniCPM3ForCausalLM", "minicpm3"}, .adopted_code = "modeling_minicpm.MiniCPM3",
     .defaults = GK_JSON("max_position_embeddings": 32768, "rms_norm_eps": 1e-5, "tie_word_embeddings": true),
     .fixed = GK_SILU GK_JSON(, "scale_emb": 12, "scale_depth": 1.4, "dim_model_base": 256),
     .ignored_keys = GK_KEYS("head_dim", "qk_head_dim"),
     .rope_scalings = GK_ROPE_SCALINGS({"longrope", gk_rope_longrope}),
     .keys = GK_KEY_TABLES(KEYS, minicpm3_keys), .write_keys = write_minicpm3_heads,
     .tensors = GK_TENSOR_TABLES(minicpm3, gk_decoder_tensors)},
    {.info = {"orion", "OrionForCausalLM", "orion"}, FOREIGN("modeling_orion."), .fixed = GK_SILU,
     .spellings = GK_JSON("rms_norm_eps": "layer_norm_eps", "max_sequence_length": "max_position_embeddings"),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_layer_norm_keys), .tensors = GK_TENSOR_TABLES(gk_decoder_tensors)},
    {.info = {"nanbeige", "NanbeigeForCausalLM", "nanbeige"}, FOREIGN("modeling_nanbeige."), INTERLEAVED,
     .defaults = GK_JSON("num_loops": 1, "skip_loop_final_norm": false), .fixed = GK_SILU,
     .ignored_keys = GK_KEYS("loop_loss_weights"), .keys = GK_KEY_TABLES(KEYS, nanbeige)},
    {.info = {"PanguEmbedded", "PanguEmbeddedForCausalLM", "pangu-embedded"}, FOREIGN("modeling_openpangu_dense."),
     LLAMA, .ignored_keys = GK_KEYS("bias"), .tensors = GK_TENSOR_TABLES(gk_decoder_tensors)},
    {.info = {"bailing_moe", "BailingMoeForCausalLM", "bailingmoe"}, FOREIGN("modeling_bailing_moe."),
     .defaults = GK_JSON("first_k_dense_replace": 0, "routed_scaling_factor": 1, "score_function": "softmax"),
     .fixed = BAILING GK_JSON(, "first_k_dense_replace": 0, "score_function": "softmax"), BAILING_KEYS,
     .tensors = GK_TENSOR_TABLES(bailing1, bailing, gk_decoder_tensors, gk_expert_tensors)},
    {.info = {"bailing_moe_v2", "BailingMoeV2ForCausalLM", "bailingmoe2"}, FOREIGN("modeling_bailing_moe_v2."),
     .defaults = GK_JSON("partial_rotary_factor": 0.5, "score_function": "sigmoid"),
     .fixed = BAILING GK_JSON(, "use_qk_norm": true, "use_rmsnorm": true), BAILING_KEYS,
     .ignored_keys = GK_KEYS("moe_router_enable_expert_bias", "router_dtype", "mtp_loss_scaling_factor",
                             GK_PREDICTION_KEYS),
     .write_stored_keys = gk_drop_prediction_layers,
     .tensors = GK_TENSOR_TABLES(bailing, gk_decoder_tensors, gk_expert_tensors)},
    {0},
};
// clang-format on
