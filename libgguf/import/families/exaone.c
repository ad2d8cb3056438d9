/* EXAONE 3 and 4, and K-EXAONE, which has experts. */
#include "libgguf/import/import.h"

#include <string.h>

/* If there is a window, only the sliding layers have rope. llama.cpp does that in a model of 64 layers, and no other.
 */
static gk_status check_window(gk_import *job, gk_error *err)
{
    bool slides[GK_MAX_LAYERS];
    GK_TRY(gk_sliding_layers(job, slides, err));
    const bool has_window = gk_config_get(job->config, "sliding_window") != NULL;
    if (job->hparams.n_layers == 64 ? memchr(slides, true, sizeof slides) != NULL : !has_window)
        return GK_OK;
    return gk_config_refuse("sliding_window", gk_config_get_or_null(job->config, "sliding_window"),
                            ", but llama.cpp's exaone4 has sliding layers if, and only if, it has 64 layers", err);
}

// clang-format off
#define BLOCK "h.{layer}."
static const gk_tensor_map exaone3[] = {
    {.from = "wte", .to = "token_embd"},
    {.from = "ln_f", .to = "output_norm"},
    {.from = "lm_head", .to = "output"},
    {.from = BLOCK "ln_1", .to = "attn_norm"},
    {.from = BLOCK "attn.attention.q_proj", .to = "attn_q"},
    {.from = BLOCK "attn.attention.k_proj", .to = "attn_k"},
    {.from = BLOCK "attn.attention.v_proj", .to = "attn_v"},
    {.from = BLOCK "attn.attention.out_proj", .to = "attn_output"},
    {.from = BLOCK "ln_2", .to = "ffn_norm"},
    {.from = BLOCK "mlp.c_fc_0", .to = "ffn_gate"},
    {.from = BLOCK "mlp.c_fc_1", .to = "ffn_up"},
    {.from = BLOCK "mlp.c_proj", .to = "ffn_down"},
    {0},
};

#define SCALINGS .rope_scalings = GK_ROPE_SCALINGS(GK_LLAMA3_SCALINGS)
#define DEFAULTS GK_JSON("max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "sliding_window": 4096)

const gk_family gk_exaone_families[] = {
    {.info = {"exaone", "ExaoneForCausalLM", "exaone"}, SCALINGS, .adopted_code = "modeling_exaone.",
     .defaults = GK_JSON("max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "num_key_value_heads": 8,
                         "rope_theta": 5e5),
     .fixed = GK_SILU GK_JSON(, "activation_function": "silu"),
     .spellings = GK_JSON("num_layers": "num_hidden_layers", "layer_norm_epsilon": "rms_norm_eps"),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys), .tensors = GK_TENSOR_TABLES(exaone3)},
    {.info = {"exaone4", "Exaone4ForCausalLM", "exaone4"}, SCALINGS, .defaults = DEFAULTS, .fixed = GK_SILU,
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys), .write_stored_keys = check_window,
     .tensors = GK_TENSOR_TABLES(gk_post_norms, gk_decoder_tensors),
     .sliding_list = {.is_written = true, .period = 4}},
    {.info = {"exaone_moe", "ExaoneMoeForCausalLM", "exaone-moe"}, SCALINGS,
     .defaults = DEFAULTS GK_JSON(, "first_k_dense_replace": 1, "num_experts_per_tok": 8, "num_shared_experts": 1,
                                  "norm_topk_prob": true, "routed_scaling_factor": 2.5),
     .fixed = GK_SILU GK_JSON(, "scoring_func": "sigmoid"),
     .ignored_keys = GK_KEYS(GK_PREDICTION_KEYS, "mtp_*", "is_moe_layer", "sliding_windows"),
     .keys = GK_KEY_TABLES(gk_size_keys, gk_decoder_keys, gk_expert_keys, gk_sigmoid_router_keys,
                           gk_shared_expert_keys),
     .tensors = GK_TENSOR_TABLES(gk_decoder_tensors, gk_expert_tensors),
     .write_stored_keys = gk_drop_prediction_layers,
     .sliding_list = {.is_written = true, .is_needed = true, .period = 4}},
    {0},
};
// clang-format on
