/* DeepSeek up to V3.2, and the architectures that share its latent attention. */
#include "libgguf/arch/models/latent.h"

void gk_adjust_latent(const gk_outline *outline, gk_hparams *hparams)
{
    const gk_scope *at = &GK_MODEL_SCOPE(outline, hparams);
    gk_adjust_leading_layers(outline, hparams);
    hparams->has_latent_attention = true;
    hparams->is_mla = gk_has_mla_keys(outline);
    hparams->latent.q_rank = KEY(Q_RANK_KEY);
    hparams->latent.kv_rank = KEY("attention.kv_lora_rank");
    hparams->latent.key_length = hparams->is_mla ? KEY("attention.key_length_mla") : at->sizes->key_length;
    hparams->latent.value_length = hparams->is_mla ? KEY("attention.value_length_mla") : at->sizes->value_length;
}

/* The queries of the Lite models have full rank. llama.cpp knows those models by their numbers of layers and tokens. */
static bool is_full_size(const gk_scope *at)
{
    const uint32_t n_tokens = gk_hparam_or(at->outline, "vocab_size", at->hparams->n_tokens);
    return D(LAYERS) != 26 && D(LAYERS) != 27 && !(D(LAYERS) == 48 && n_tokens == 128256);
}

static void adjust_deepseek2(const gk_outline *outline, gk_hparams *hparams)
{
    gk_adjust_latent(outline, hparams);
    if (!is_full_size(&GK_MODEL_SCOPE(outline, hparams)))
        hparams->latent.q_rank = 0;
}

/* These architectures expand their keys and values before they cache them, whatever the model's keys say. */
static void adjust_expanded(const gk_outline *outline, gk_hparams *hparams)
{
    gk_adjust_latent(outline, hparams);
    hparams->is_mla = false;
    hparams->latent.key_length = hparams->layers[0].key_length;
    hparams->latent.value_length = hparams->layers[0].value_length;
}

// clang-format off
const gk_tensor_row gk_latent_attention[] = {
    IF(has_low_rank_queries, QUERY_NORM), KEY_NORM,
    IF(has_low_rank_queries, QUERY_FACTORS), UNLESS(has_low_rank_queries, FULL_QUERIES), KEY_PROJECTION,
    IF(is_mla, SPLIT_EXPANSION), UNLESS(is_mla, JOINT_EXPANSION), LATENT_OUTPUT,
    {0},
};
static const gk_tensor_row fusable_ffn[] = {
    DENSE_OR(ROUTER, ANY_ROUTING_BIAS, FUSABLE_EXPERTS(EXPERT_FFN, EXPERT_FFN_2), SHARED_EXPERT(COUNTED_FFN)),
    {0},
};

#define LATENT_LAYER NORM("attn_norm"), LATENT_ATTENTION, NORM("ffn_norm")
#define SPLIT_FFN DENSE_OR(COUNTED_FFNS, ANY_ROUTING_BIAS)
#define LATENT (MOE | WHOLE)
#define DEEPSEEK2 \
    .traits = LATENT | IDLE_MTP, .adjust = adjust_deepseek2, ANY_ENDS, .layer = ROWS(LATENT_LAYER, PART(fusable_ffn), MTP), \
    .keys = KEYS(SHARED_MOE_KEYS, TAKES("vocab_size", U32), NEEDS("attention.kv_lora_rank", U32), \
                 TAKES("attention.key_length_mla", U32), TAKES("attention.value_length_mla", U32), \
                 TAKES("attention.temperature_length", U32), TAKES(GATING, U32), TEMPERATURE_KEYS, \
                 NEEDS_IF(is_full_size, Q_RANK_KEY, U32))
#define SPARSE_KEYS SHARED_MOE_KEYS, TAKES(ROPE_SECTIONS, SECTIONS), NEEDS(Q_RANK_KEY, U32), MLA_KEYS, INDEXER_KEYS

/* Without a list, GLM 5.2 has an indexer in its first two layers and then in every fourth. It has a longer context
 * than the versions before it, which have one in each layer. */
PREDICATE(has_glm_indexer,
          !is_mtp(at) && LAYER_ITEM(INDEXER_TYPES, D(CONTEXT) < 1048576 || at->layer < 2 || at->layer % 4 == 2))

/* ---- dots3note, whose sliding layers have latent sizes of their own ---- */

#define BY_WINDOW(key) (slides(at) || is_mtp(at) ? KEY(key "_swa") : KEY(key))
DIM(OWN_RANK, BY_WINDOW("attention.kv_lora_rank"), "the layer's kv_lora_rank")
DIM(OWN_K, BY_WINDOW("attention.key_length_mla"), "the layer's key_length_mla")
DIM(OWN_V, BY_WINDOW("attention.value_length_mla"), "the layer's value_length_mla")
DIM(OWN_Q, D(HEADS) * D(OWN_K), "head_count * the layer's key_length_mla")
DIM(OWN_OUT, D(HEADS) * D(OWN_V), "head_count * the layer's value_length_mla")
DIM(OWN_DOWN, D(OWN_RANK) + D(ROPE), "the layer's kv_lora_rank + rope.dimension_count")
DIM(OWN_UNROTATED, D(OWN_K) - gk_min(D(ROPE), D(OWN_K)), "the layer's key_length_mla - rope.dimension_count")
PREDICATE(has_listed_indexer, !is_mtp(at) && LAYER_ITEM(INDEXER_TYPES, 0))
PREDICATE(has_main_experts, has_experts(at) && !is_mtp(at))

static const gk_tensor_row dots_layer[] = {
    NORM("attn_norm"), WEIGHT("attn_q_a_norm", {Q_RANK}), WEIGHT("attn_kv_a_norm", {OWN_RANK}), WEIGHT("attn_k_norm", {ROPE}),
    WEIGHT("attn_q_a", {WIDTH, Q_RANK}), WEIGHT("attn_q_b", {Q_RANK, OWN_Q}), WEIGHT("attn_kv_a_mqa", {WIDTH, OWN_DOWN}),
    WEIGHT("attn_k_b", {OWN_UNROTATED, OWN_RANK, HEADS}), WEIGHT("attn_v_b", {OWN_RANK, OWN_V, HEADS}),
    WEIGHT("attn_output", {OWN_OUT, WIDTH}), GATE(HEADS), NORM("ffn_norm"), IF(has_listed_indexer, LATENT_INDEXER),
    UNLESS(has_main_experts, DENSE_FFN), IF(has_main_experts, COUNTED_FFNS, ROUTING_BIAS),
    IF(is_mtp, MTP_INPUTS, WEIGHT("nextn.embed_tokens", {WIDTH, VOCAB}), NORM("nextn.shared_head_norm")),
    {0},
};

/* ---- Mistral Large 4, where some layers are not rotated and some read another's cache ---- */

DIM(LAYER_ROPE, LAYER_ITEM(ROPE_PATTERN, 1) ? D(ROPE) : 0, NULL)
DIM(LAYER_DOWN, D(KV_RANK) + D(LAYER_ROPE), "kv_lora_rank + the layer's rotated length")
DIM(LAYER_UNROTATED, D(LATENT_K) - gk_min(D(LAYER_ROPE), D(LATENT_K)), "key_length_mla - the layer's rotated length")
PREDICATE(has_own_cache, LAYER_ITEM("attention.kv_source_map", at->layer) == at->layer)

static void adjust_shared_caches(const gk_outline *outline, gk_hparams *hparams)
{
    gk_adjust_latent(outline, hparams);
    for (gk_scope at = GK_MODEL_SCOPE(outline, hparams); ++at.layer < hparams->n_layers;) {
        if (!has_own_cache(&at))
            hparams->layers[at.layer].cache = GK_CACHE_NONE;
    }
}

static const gk_tensor_row mistral_layer[] = {
    WEIGHT("rope_freqs", {HALF_ROPE}, .shared = true), NORM("attn_norm"), FULL_QUERIES,
    IF(has_own_cache, WEIGHT("attn_kv_a_mqa", {WIDTH, LAYER_DOWN}), WEIGHT("attn_kv_a_norm", {KV_RANK})),
    WEIGHT("attn_k_b", {LAYER_UNROTATED, KV_RANK, HEADS}), WEIGHT("attn_v_b", {KV_RANK, LATENT_V, HEADS}), LATENT_OUTPUT,
    WEIGHT("attn_ssmax", {HEADS}), BIAS("attn_ssmax", {HEADS}),
    IF(has_own_indexer, BIASED_NORM("indexer.q_norm"), INDEXER_OF(WIDTH), WEIGHT("indexer.ssmax", {INDEX_HEADS}),
       BIAS("indexer.ssmax", {INDEX_HEADS})),
    NORM("ffn_norm"), DENSE_OR(COUNTED_FFNS),
    {0},
};

DIM(STREAMS_2, 2 * D(STREAMS), "2 * hyper_connection.count")
PREDICATE(is_sparse, KEY("attention.indexer.top_k") > 0)
#define HUNYUAN_MIXER(stem) \
    WEIGHT(stem "_fn", {STREAMS_WIDTH, STREAMS_2}), WEIGHT(stem "_base", {STREAMS_2}), WEIGHT(stem "_scale", {TWO})

const gk_arch gk_lineage_deepseek[] = {
    {"deepseek", .traits = ROTATED | MOE, .adjust = gk_adjust_leading_layers,
     .keys = KEYS(MOE_KEYS, TAKES(LEADING, U32), NEEDS(SHARED_COUNT, U32), TAKES(ROUTING_SCALE, F32)), ANY_ENDS,
     .layer = ROWS(SQUARE_LAYER, DENSE_OR(COUNTED_FFNS))},
    {"deepseek2", DEEPSEEK2},
    {"mistral4", DEEPSEEK2},
    {"deepseek2-ocr", .traits = MOE, .adjust = gk_adjust_leading_layers, .keys = KEYS(SHARED_MOE_KEYS, TAKES(GATING, U32)),
     ANY_ENDS,
     .layer = ROWS(ATTENTION_OF(WIDTH, WIDTH, WIDTH, WIDTH_3), NORM("ffn_norm"), NORM("attn_norm"), PART(fusable_ffn))},
    {"deepseek32", .memory = &gk_memory_deepseek32, .traits = LATENT | IDLE_MTP, .adjust = gk_adjust_latent,
     .keys = KEYS(SPARSE_KEYS, NEEDS(GATING, U32), LOG_MULTIPLIER_KEYS), ANY_ENDS,
     .layer = ROWS(LATENT_LAYER, LATENT_INDEXER, SPLIT_FFN, MTP)},
    {"glm-dsa", .memory = &gk_memory_glm_dsa, .traits = LATENT | IDLE_MTP, .adjust = gk_adjust_latent,
     .keys = KEYS(SPARSE_KEYS, TAKES(GATING, U32), TAKES(INDEXER_TYPES, PER_MAIN_LAYER)), ANY_ENDS,
     .layer = ROWS(LATENT_LAYER, OPTIONAL_UNLESS(has_glm_indexer, LATENT_INDEXER), SPLIT_FFN, MTP)},
    {"dots3note", .memory = &gk_memory_dots3note, .traits = LATENT | IDLE_MTP | BY_LAYER, .adjust = gk_adjust_latent,
     .keys = KEYS(MOE_KEYS, NEEDS(SHARED_COUNT, U32), NEEDS(LEADING, U32), ROUTING_KEYS, NEEDS(GATING, U32),
                  NEEDS(Q_RANK_KEY, U32), MLA_KEYS, NEEDS("attention.kv_lora_rank_swa", U32),
                  NEEDS("attention.key_length_mla_swa", U32), NEEDS("attention.value_length_mla_swa", U32),
                  LISTED_WINDOW_KEYS, NEEDS(SLIDING_BASE, F32), INDEXER_KEYS, NEEDS(INDEXER_TYPES, LIST)),
     ANY_ENDS, .layer = dots_layer},
    {"hy_v4", .memory = &gk_memory_hy_v4, .traits = LATENT, .adjust = gk_adjust_latent,
     .keys = KEYS(SHARED_MOE_KEYS, NEEDS(Q_RANK_KEY, U32), MLA_KEYS, NEEDS(GATING, U32), TAKES("swiglu_clamp_exp", REALS),
                  NEEDS("hyper_connection.count", U32), NEEDS("hyper_connection.epsilon", F32),
                  NEEDS("hyper_connection.magnitude", F32), TAKES("attention.indexer.top_k", U32),
                  NEEDS_IF(is_sparse, "attention.indexer.head_count", U32), NEEDS_IF(is_sparse, "attention.indexer.key_length", U32),
                  NEEDS_IF(is_sparse, INDEXER_TYPES, PER_MAIN_LAYER)),
     .model = ROWS(ENDS, OWN_OUTPUT, STREAM_OUTPUT),
     .layer = ROWS(LATENT_LAYER, SINKS, GATE(LATENT_OUT), IF(is_sparse, IF(has_own_indexer, LATENT_INDEXER)),
                   HUNYUAN_MIXER("hc_attn"), HUNYUAN_MIXER("hc_ffn"), SPLIT_FFN)},
    {"mistral-large4", .memory = &gk_memory_mistral_large4, .traits = LATENT, .adjust = adjust_shared_caches,
     .keys = KEYS(SHARED_MOE_KEYS, LAYER_NORM_KEYS, NEEDS(GATING, U32), TAKES(Q_RANK_KEY, U32), MLA_KEYS, INDEXER_KEYS,
                  TAKES(INDEXER_TYPES, PER_MAIN_LAYER), TAKES(ROPE_PATTERN, PER_MAIN_LAYER),
                  TAKES("attention.kv_source_map", PER_MAIN_LAYER), TAKES(FINAL_CAP, F32), LOG_MULTIPLIER_KEYS),
     UNTIED_ENDS, .layer = mistral_layer},
    {"xing4_0", .traits = LATENT | IDLE_MTP, .quant.kept = NAMES("hc_"), .adjust = gk_adjust_latent,
     .keys = KEYS(SHARED_MOE_KEYS, TAKES("vocab_size", U32), NEEDS(Q_RANK_KEY, U32), MLA_KEYS, TAKES(GATING, U32),
                  STREAM_KEYS, LOG_MULTIPLIER_KEYS, MUST("hyper_connection.count", has_four_streams, "be 4")),
     ANY_ENDS, .layer = ROWS(LATENT_LAYER, UNLESS(is_mtp, STREAM_MIXERS), PART(fusable_ffn), MTP)},
    {"minicpm3", .traits = WHOLE, .adjust = adjust_expanded,
     .keys = KEYS(RMS_KEYS, NEEDS(Q_RANK_KEY, U32), NEEDS("attention.kv_lora_rank", U32)), ANY_ENDS,
     .layer = ROWS(LATENT_LAYER, DENSE_FFN, ROPE_FACTORS(HALF_ROPE))},
    {"plm", .adjust = adjust_expanded, .keys = KEYS(RMS_KEYS, NEEDS("attention.kv_lora_rank", U32)), TIED_ENDS,
     .layer = ROWS(NORM("attn_norm"), FULL_QUERIES, LATENT_KEYS, JOINT_EXPANSION, LATENT_OUTPUT, NORM("ffn_norm"), UNGATED_FFN)},
    {0},
};
