/* What other families took over from DeepSeek: its router, its shared experts and its latent attention. */
#ifndef GK_LIBGGUF_IMPORT_FAMILIES_DEEPSEEK_H
#define GK_LIBGGUF_IMPORT_FAMILIES_DEEPSEEK_H

#include "libgguf/import/import.h"

extern const gk_tensor_map gk_latent_tensors[]; /* with the indexer of sparse attention */
extern const gk_key_map gk_router_keys[];       /* the experts' numbers and length, and how their weights are scaled */
extern const gk_key_map gk_routed_keys[];       /* those, "scoring_func", and the number of dense layers */
extern const gk_key_map gk_sigmoid_keys[];      /* in place of "scoring_func" */
extern const gk_key_map gk_stream_keys[];       /* hyper-connections */
extern const gk_key_map gk_latent_keys[];
extern const gk_key_map gk_indexer_keys[];

/* For write_keys(). The first writes the groups of experts, and the second also the lengths of latent heads. */
gk_status gk_write_expert_groups(gk_import *job, gk_error *err);
gk_status gk_write_latent_keys(gk_import *job, gk_error *err);

/* For write_keys() and needs(), where only some layers have an indexer. They include the latent heads and the bias. */
gk_status gk_write_indexed_keys(gk_import *job, gk_error *err);
bool gk_needs_indexer(const gk_import *job, const char *gguf_name);
gk_status gk_find_indexers(const gk_import *job, uint32_t n_layers, bool has_indexer[GK_MAX_LAYERS], gk_error *err);

gk_selector gk_select_latent_keys, gk_select_latent_values;

/* For a rope that pairs neighbours among the first `n_rotated` rows of a head, where llama.cpp's pairs their halves. */
gk_selection gk_separate_pairs(uint64_t head, uint64_t n_rotated);

/* Writes "swiglu_limit" for each layer's experts. */
gk_status gk_write_swiglu_limits(gk_import *job, gk_error *err);

/* Copies a list of such limits, if there is one. An item that is 0, null or missing means none. */
gk_status gk_write_limit_list(gk_import *job, const char *key, const char *suffix, gk_error *err);

/* For needs(): the bias with which a router chooses its experts. */
bool gk_needs_router_bias(const gk_import *job, const char *gguf_name);

// clang-format off
/* For `ignored_keys`: members for training, and those that repeat others. */
#define GK_ROUTED_IGNORED GK_PREDICTION_KEYS, "aux_loss_alpha", "seq_aux", "ep_size"
#define GK_LATENT_IGNORED GK_ROUTED_IGNORED, "head_dim", "qk_head_dim", "num_key_value_heads"

/* For `fixed`: the router of DeepSeek V3. */
#define GK_SIGMOID_ROUTER \
    GK_SILU GK_JSON(, "scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1)

/* The rows for the matrix that expands a latent vector, which llama.cpp takes in two parts. */
#define GK_LATENT_EXPANSION(name) \
    {.from = (name), .to = "attn_k_b", GK_STEPS(GK_RESHAPE, GK_SELECT_ROWS(gk_select_latent_keys), GK_TRANSPOSE)}, \
    {.from = (name), .to = "attn_v_b", GK_STEPS(GK_RESHAPE, GK_SELECT_ROWS(gk_select_latent_values))}

/* The rows for a gated network whose matrices are w1, w2 and w3. */
#define GK_NUMBERED_MATRICES(own, gguf) \
    {.from = own ".w1", .to = "ffn_gate" gguf}, {.from = own ".w2", .to = "ffn_down" gguf}, \
    {.from = own ".w3", .to = "ffn_up" gguf}

/* The rows for the three tensors that mix the streams of hyper-connections. */
#define GK_MIXER(own, gguf) \
    {.from = own "_fn", .to = gguf "_fn", .default_suffix = ".weight"}, \
    {.from = own "_base", .to = gguf "_base", .default_suffix = ".weight"}, \
    {.from = own "_scale", .to = gguf "_scale", .default_suffix = ".weight"}

#define GK_LATENT_TENSORS \
    GK_TENSOR_TABLES(gk_latent_tensors, gk_decoder_tensors, gk_expert_tensors, gk_prediction_tensors)
// clang-format on

#endif
