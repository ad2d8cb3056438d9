/* Gemma, and the embedders made from it. */
#include "libgguf/arch/models/parts.h"

// clang-format off
DIM(DENSE_2, KEY("dense_2_feat_out"), "dense_2_feat_out")
DIM(DENSE_3, KEY("dense_3_feat_in"), "dense_3_feat_in")
PREDICATE(is_widened, gk_scope_tensor(at, "dense_3.weight") && D(DENSE_3) != D(WIDTH))

#define WINDOW_KEYS TAKES("attention.sliding_window", U32), PATTERN_KEYS, TAKES("final_logit_softcapping", F32)
#define GEMMA_FFN \
    NORM("ffn_norm"), WEIGHT("ffn_gate", {WIDTH, FFN}), WEIGHT("ffn_up", {WIDTH, FFN}), WEIGHT("ffn_down", {FFN, WIDTH})
#define GEMMA3 \
    .model = ROWS(ENDS, ANY_OUTPUT, IF(is_widened, WEIGHT("dense_2", {WIDTH, DENSE_2})), \
                  UNLESS(is_widened, WEIGHT("dense_2", {WIDTH, DENSE_2}, OPTIONAL)), \
                  WEIGHT("dense_3", {DENSE_3, WIDTH}, OPTIONAL)), \
    .layer = ROWS(NORM("attn_norm"), ATTENTION, NORM("post_attention_norm"), HEAD_NORMS, GEMMA_FFN, \
                  NORM("post_ffw_norm"))

const gk_arch gk_lineage_gemma[] = {
    {"gemma", .keys = KEYS(RMS_KEYS), .model = ROWS(ENDS, TIED_OUTPUT),
     .layer = ROWS(NORM("attn_norm"), ATTENTION, GEMMA_FFN)},
    {"gemma2", .sliding = {.period = 2, .window = 4096},
     .keys = KEYS(RMS_KEYS, WINDOW_KEYS, TAKES("attn_logit_softcapping", F32)), .model = ROWS(ENDS, TIED_OUTPUT),
     .layer = ROWS(NORM("attn_norm"), ATTENTION, NORM("post_attention_norm"), GEMMA_FFN, NORM("post_ffw_norm"))},
    {"gemma3", .sliding.period = 6, .keys = KEYS(RMS_KEYS, WINDOW_KEYS), GEMMA3},
    {"gemma-embedding", .traits = GK_ARCH_NO_KV, .sliding.period = 6, GEMMA3,
     .keys = KEYS(RMS_KEYS, NEEDS("attention.sliding_window", U32), PATTERN_KEYS, TAKES("dense_2_feat_in", U32),
                  TAKES("dense_2_feat_out", U32), TAKES("dense_3_feat_in", U32), TAKES("dense_3_feat_out", U32))},
    {"gemma3n", .traits = WHOLE, .sliding.period = 5, .n_cached_layers = 20},
    {.name = "gemma-embedding2"}, {.name = "gemma4"}, {.name = "gemma4-assistant"},
    {0},
};
