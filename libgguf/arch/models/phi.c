/* Phi. */
#include "libgguf/arch/models/parts.h"

// clang-format off
DIM(FFN_2, 2 * D(FFN), "2 * feed_forward_length", .key = "feed_forward_length")
DIM(HALF_HEAD, over(D(WIDTH), D(HEADS)) / 2, "embedding_length / head_count / 2")

#define BIASED_ENDS EMBEDDING, BIASED_NORM("output_norm"), OWN_OUTPUT, BIAS("output", {VOCAB})
#define BIASED_ATTENTION BIASED_NORM("attn_norm"), SQUARE_ATTENTION, BIAS("attn_output", {WIDTH})

const gk_arch gk_lineage_phi[] = {
    {"phi2", .keys = KEYS(LAYER_NORM_KEYS), .model = ROWS(BIASED_ENDS), .layer = ROWS(BIASED_ATTENTION, BIASED_FFN)},
    {"phi3", .keys = KEYS(RMS_KEYS, TAKES("attention.sliding_window", U32)), .model = ROWS(ENDS, ANY_OUTPUT),
     .layer = ROWS(NORM("attn_norm"), SQUARE_ATTENTION, NORM("ffn_norm"), WEIGHT("ffn_down", {FFN, WIDTH}),
                   WEIGHT("ffn_up", {WIDTH, FFN_2}), ROPE_FACTORS(HALF_ROPE))},
    {"phimoe", .traits = GK_ARCH_EXPERTS, .keys = KEYS(RMS_KEYS), .model = ROWS(BIASED_ENDS),
     .layer = ROWS(BIASED_ATTENTION, BIASED_NORM("ffn_norm"), ROUTED_FFN(FFN), ROPE_FACTORS(HALF_HEAD))},
    {0},
};
