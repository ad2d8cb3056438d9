/* Phi. */
#include "libgguf/arch/models/parts.h"

// clang-format off
DIM(HALF_EVEN_HEAD, over(D(WIDTH), D(HEADS)) / 2, "embedding_length / head_count / 2")

#define PHI_ENDS .model = ROWS(BIASED_ENDS, OWN_OUTPUT, BIAS("output", {VOCAB}))
#define BIASED_ATTENTION BIASED_NORM("attn_norm"), SQUARE_ATTENTION, BIAS("attn_output", {WIDTH})

const gk_arch gk_lineage_phi[] = {
    {"phi2", .keys = KEYS(LAYER_NORM_KEYS), PHI_ENDS, .layer = ROWS(BIASED_ATTENTION, BIASED_FFN)},
    {"phi3", .keys = KEYS(RMS_KEYS, TAKES(WINDOW, U32)), ANY_ENDS,
     .layer = ROWS(SQUARE_LAYER, FUSED_FFN, ROPE_FACTORS(HALF_ROPE))},
    {"phimoe", .traits = MOE, .keys = KEYS(RMS_KEYS), PHI_ENDS,
     .layer = ROWS(BIASED_ATTENTION, BIASED_NORM("ffn_norm"), ROUTED_FFN(FFN), ROPE_FACTORS(HALF_EVEN_HEAD))},
    {0},
};
