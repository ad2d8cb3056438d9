/* Latent attention and its indexer, for the lineages that have them. */
#ifndef GK_LIBGGUF_ARCH_MODELS_LATENT_H
#define GK_LIBGGUF_ARCH_MODELS_LATENT_H

#include "libgguf/arch/models/parts.h"

/* Reads the latent sizes, and does what gk_adjust_leading_layers() does. */
void gk_adjust_latent(const gk_outline *outline, gk_hparams *hparams);

// clang-format off
DIM(Q_RANK, at->hparams->latent.q_rank, "q_lora_rank")
DIM(KV_RANK, at->hparams->latent.kv_rank, "kv_lora_rank")
DIM(LATENT_K, at->hparams->latent.key_length, "key_length_mla")
DIM(LATENT_V, at->hparams->latent.value_length, "value_length_mla")
DIM(UNROTATED, D(LATENT_K) - gk_min(D(ROPE), D(LATENT_K)), "key_length_mla - rope.dimension_count")
DIM(LATENT_Q, D(HEADS) * D(LATENT_K), "head_count * the key's length")
DIM(LATENT_OUT, D(HEADS) * D(LATENT_V), "head_count * the value's length")
DIM(LATENT_DOWN, D(KV_RANK) + D(ROPE), "kv_lora_rank + rope.dimension_count")
DIM(LATENT_UP, times(D(HEADS), D(UNROTATED) + D(LATENT_V)), "head_count * the unrotated key's and value's lengths")
PREDICATE(has_low_rank_queries, D(Q_RANK) > 0)
PREDICATE(is_mla, at->hparams->is_mla)
PREDICATE(has_own_indexer, is_mtp(at) || LAYER_ITEM(INDEXER_TYPES, 1))

#define MLA_KEYS \
    NEEDS("attention.kv_lora_rank", U32), NEEDS("attention.key_length_mla", U32), NEEDS("attention.value_length_mla", U32)
#define Q_RANK_KEY "attention.q_lora_rank"

#define QUERY_NORM WEIGHT("attn_q_a_norm", {Q_RANK})
#define QUERY_FACTORS WEIGHT("attn_q_a", {WIDTH, Q_RANK}), WEIGHT("attn_q_b", {Q_RANK, LATENT_Q})
#define LOW_RANK_QUERIES QUERY_NORM, QUERY_FACTORS
#define FULL_QUERIES WEIGHT("attn_q", {WIDTH, LATENT_Q})
#define KEY_NORM WEIGHT("attn_kv_a_norm", {KV_RANK})
#define KEY_PROJECTION WEIGHT("attn_kv_a_mqa", {WIDTH, LATENT_DOWN})
#define LATENT_KEYS KEY_NORM, KEY_PROJECTION
#define SPLIT_EXPANSION WEIGHT("attn_k_b", {UNROTATED, KV_RANK, HEADS}), WEIGHT("attn_v_b", {KV_RANK, LATENT_V, HEADS})
#define JOINT_EXPANSION WEIGHT("attn_kv_b", {KV_RANK, LATENT_UP})
#define LATENT_OUTPUT WEIGHT("attn_output", {LATENT_OUT, WIDTH})

extern const gk_tensor_row gk_latent_attention[];
#define LATENT_ATTENTION PART(gk_latent_attention)
#define INDEXER_OF(input) \
    WEIGHT("indexer.k_norm", {INDEX_HEAD}), BIAS("indexer.k_norm", {INDEX_HEAD}), WEIGHT("indexer.proj", {WIDTH, INDEX_HEADS}), \
    WEIGHT("indexer.attn_k", {WIDTH, INDEX_HEAD}), WEIGHT("indexer.attn_q_b", {input, INDEX_Q})
#define LATENT_INDEXER INDEXER_OF(Q_RANK)

/* ---- DeepSeek V4's attention, which has one head of keys that are its values too ---- */

extern const gk_tensor_row gk_deepseek4_layer[]; /* all but the compressors, the indexer and the routing's bias */
#define DEEPSEEK4_KEYS \
    NEEDS_IF(has_streams, Q_RANK_KEY, U32), NEEDS_IF(has_streams, WINDOW, U32), \
    NEEDS_IF(has_streams, EXPERT_LENGTH, PER_LAYER), NEEDS_IF(has_streams, SHARED_COUNT, U32), \
    NEEDS_IF(has_streams, ROUTING_SCALE, F32), NEEDS_IF(has_streams, ROUTING_NORM, BOOL), NEEDS_IF(has_streams, GATING, U32), \
    NEEDS_IF(has_streams, "swiglu_clamp_exp", REALS), TAKES_IF(has_streams, "swiglu_clamp_shexp", REALS), \
    NEEDS_IF(has_streams, "attention.output_group_count", U32), NEEDS_IF(has_streams, "attention.output_lora_rank", U32), \
    NEEDS_IF(has_streams, "hyper_connection.sinkhorn_iterations", U32), NEEDS_IF(has_streams, "hyper_connection.epsilon", F32), \
    MUST("attention.head_count_kv", has_one_head_of_keys, "be 1"), \
    MUST(GATING, gates_by_softplus, "be 4, for the square root of softplus")
PREDICATE(has_streams, D(STREAMS) > 0)
PREDICATE(has_one_head_of_keys, !has_streams(at) || D(KV_HEADS) == 1)
PREDICATE(gates_by_softplus, !has_streams(at) || KEY(GATING) == 4)
// clang-format on

#endif
