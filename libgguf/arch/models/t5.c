/* T5, with its decoder or without. */
#include "libgguf/arch/models/parts.h"

// clang-format off
KEY_DIM(BUCKETS, "attention.relative_buckets_count")
DIM(DECODER_LAYERS, gk_hparam_or(at->outline, "decoder_block_count", (uint32_t)D(LAYERS)), NULL)

#define T5_ATTENTION(stem) \
    NORM(stem "_norm"), WEIGHT(stem "_q", {WIDTH, K}), \
    WEIGHT(stem "_k", {WIDTH, K}), WEIGHT(stem "_v", {WIDTH, V}), WEIGHT(stem "_o", {V, WIDTH})
#define T5_KEYS RMS_KEYS, NEEDS("attention.relative_buckets_count", U32)
#define ENCODER .stack = "enc.blk", .layer = layer

static const gk_tensor_row layer[] = {
    T5_ATTENTION("attn"), OPTIONAL_UNLESS(is_first, WEIGHT("attn_rel_b", {HEADS, BUCKETS})),
    NORM("ffn_norm"), WEIGHT("ffn_gate", {WIDTH, FFN}, OPTIONAL), UNGATED_FFN,
    {0},
};

const gk_arch gk_lineage_t5[] = {
    {"t5", .memory = &gk_memory_t5, .traits = GK_ARCH_NO_ROPE | WHOLE,
     .keys = KEYS(T5_KEYS, TAKES("decoder_start_token_id", U32), TAKES("decoder_block_count", U32)),
     .model = ROWS(EMBEDDING, NORM("enc.output_norm"), NORM("dec.output_norm"), ANY_OUTPUT,
                   STACK("dec.blk", NULL, DECODER_LAYERS, PART(layer), T5_ATTENTION("cross_attn"),
                         WEIGHT("cross_attn_rel_b", {HEADS, BUCKETS}, OPTIONAL))),
     ENCODER},
    {"t5encoder", .memory = &gk_memory_no_flash, .traits = WHOLE | GK_ARCH_NO_ROPE, .keys = KEYS(T5_KEYS),
     .model = ROWS(EMBEDDING, NORM("enc.output_norm"), ANY_OUTPUT), ENCODER},
    {0},
};
