/* DeepSeek V4 and later, whose layers attend to a window and to compressed tokens. */
#include "libgguf/arch/models/latent.h"

/* Every layer caches only a window. */
static void adjust_windows(const gk_outline *outline, gk_hparams *hparams)
{
    hparams->window = gk_hparam_or(outline, WINDOW, 0);
    for (gk_layer_hparams *layer = hparams->layers; layer < hparams->layers + hparams->n_layers; layer++) {
        layer->kind = layer->kind == GK_LAYER_SKIPPED ? GK_LAYER_SKIPPED : GK_LAYER_SLIDING;
        layer->cache = GK_CACHE_WINDOW;
        layer->key_length = gk_hparam_or(outline, "attention.key_length_swa", layer->key_length);
    }
}

// clang-format off
KEY_DIM(QUERY_RANK, Q_RANK_KEY)
KEY_DIM(OUTPUT_GROUPS, "attention.output_group_count")
KEY_DIM(OUTPUT_RANK, "attention.output_lora_rank")
DIM(GROUP_INPUT, over(D(Q), D(OUTPUT_GROUPS)), "head_count * key_length / output_group_count")
DIM(GROUPS_OUTPUT, D(OUTPUT_GROUPS) * D(OUTPUT_RANK), "output_group_count * output_lora_rank")
DIM(RATIO, (uint32_t)LAYER_ITEM("attention.compress_ratios", 0), "the layer's compress_ratios")
DIM(COMPRESSED, (D(RATIO) == 4 ? 2 : 1) * D(HEAD), "key_length, which a ratio of 4 doubles")
DIM(INDEX_HEAD_2, 2 * D(INDEX_HEAD), "2 * the indexer's key_length")
DIM(USED, at->sizes->n_experts_used, "expert_used_count")
DIM(NGRAMS, times((either(KEY("ple.ngram_size"), 1) - 1) * KEY("ple.heads_per_ngram"), D(LAYER_INPUT)),
    "(ple.ngram_size - 1) * ple.heads_per_ngram * embedding_length_per_layer_input")
DIM(NGRAM_KV, plus(D(STREAMS_WIDTH), D(WIDTH)), "(hyper_connection.count + 1) * embedding_length")
PREDICATE(compresses, D(RATIO) > 0)
PREDICATE(pools, D(RATIO) > 1)
PREDICATE(has_indexer, D(RATIO) == 4)
PREDICATE(routes_by_hash, at->layer < KEY("hash_layer_count"))
PREDICATE(is_kv_source, gk_scope_is_listed(at, "attention.kv_source_layers"))
PREDICATE(is_index_source, gk_scope_is_listed(at, "attention.indexer.source_layers"))
PREDICATE(has_candidates, gk_scope_item(at, "attention.indexer.candidate_source_layer", 0, -1) >= 0)
PREDICATE(has_each_ratio, count_items(at, "attention.compress_ratios") >= at->hparams->n_layers)

const gk_tensor_row gk_deepseek4_layer[] = {
    NORM("attn_norm"), SINKS, WEIGHT("attn_q_a", {WIDTH, QUERY_RANK}), WEIGHT("attn_q_a_norm", {QUERY_RANK}),
    WEIGHT("attn_q_b", {QUERY_RANK, Q}), WEIGHT("attn_kv", {WIDTH, HEAD}), WEIGHT("attn_kv_a_norm", {HEAD}),
    WEIGHT("attn_output_a", {GROUP_INPUT, OUTPUT_RANK, OUTPUT_GROUPS}, ANY_SHAPE),
    WEIGHT("attn_output_b", {GROUPS_OUTPUT, WIDTH}), STREAM_MIXERS, NORM("ffn_norm"), COUNTED_FFNS,
    {0},
};

#define COMPRESSOR(stem, length, head) \
    WEIGHT(stem "_kv", {WIDTH, length}), WEIGHT(stem "_gate", {WIDTH, length}), WEIGHT(stem "_ape", {length, RATIO}), \
    WEIGHT(stem "_norm", {head})
#define INDEX_QUERIES WEIGHT("indexer.proj", {WIDTH, INDEX_HEADS}), WEIGHT("indexer.attn_q_b", {QUERY_RANK, INDEX_Q})
#define IMAGE_BIAS BIAS("exp_probs_b_vl", {EXPERTS}, OPTIONAL)
#define V4_KEYS \
    RMS_KEYS, NEEDS("hyper_connection.count", U32), DEEPSEEK4_KEYS, INDEXER_KEYS, NEEDS("hash_layer_count", U32), \
    NEEDS("attention.compress_rope_freq_base", F32), NEEDS("attention.compress_ratios", LIST), \
    MUST("attention.compress_ratios", has_each_ratio, "have an item for each layer")

const gk_arch gk_lineage_deepseek4[] = {
    {"deepseek4", .memory = &gk_memory_deepseek4, .traits = MOE | IDLE_MTP | GK_ARCH_UNEQUAL_HEADS,
     .adjust = adjust_windows, .keys = KEYS(V4_KEYS),
     .model = ROWS(ENDS, OWN_OUTPUT, STREAM_OUTPUT),
     .layer = ROWS(PART(gk_deepseek4_layer), IF(compresses, COMPRESSOR("attn_compressor", COMPRESSED, HEAD)),
                   IF(has_indexer, INDEX_QUERIES, COMPRESSOR("indexer_compressor", INDEX_HEAD_2, INDEX_HEAD)),
                   IF(routes_by_hash, WEIGHT("ffn_gate_tid2eid", {USED, VOCAB})), UNLESS(routes_by_hash, ROUTING_BIAS),
                   IMAGE_BIAS, MTP)},
    {"deepseek41", .memory = &gk_memory_deepseek41, .traits = MOE | GK_ARCH_UNEQUAL_HEADS, .adjust = adjust_windows,
     .keys = KEYS(V4_KEYS, NEEDS("attention.kv_source_layers", INTEGERS), NEEDS("attention.indexer.source_layers", INTEGERS),
                  TAKES("attention.indexer.candidate_source_layer", I32),
                  NEEDS_IF(has_candidates, "attention.indexer.candidate_top_k_blocks", U32),
                  NEEDS_IF(has_candidates, "attention.indexer.candidate_block_size", U32), NGRAM_KEYS,
                  NEEDS_IF(has_ngrams, "engram.pad_token_id", U32), NEEDS_IF(has_ngrams, "engram.token_map", INTEGERS)),
     .model = ROWS(ENDS, OWN_OUTPUT, IF(has_ngrams, NGRAM_EMBEDDING)),
     .layer = ROWS(PART(gk_deepseek4_layer),
                   IF(is_kv_source, WEIGHT("attn_compressor_kv", {WIDTH, HEAD}), WEIGHT("attn_compressor_norm", {HEAD}),
                      IF(pools, WEIGHT("attn_compressor_gate", {WIDTH, HEAD})), WEIGHT("indexer.attn_k", {HEAD, INDEX_HEAD}),
                      WEIGHT("indexer.k_norm", {INDEX_HEAD})),
                   IF(is_index_source, INDEX_QUERIES),
                   IF(reads_ngrams, WEIGHT("engram_kv", {NGRAMS, NGRAM_KV}), WEIGHT("engram_gate", {WIDTH, STREAMS})),
                   ROUTING_BIAS, IMAGE_BIAS)},
    {0},
};
