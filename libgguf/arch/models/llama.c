/* Llama, and the architectures that share its layers. */
#include "libgguf/arch/models/parts.h"

// clang-format off
DIM(ADAPTIVE, count_rows(at, "ffn_norm_ada_down.weight"), "the rows of ffn_norm_ada_down")
PREDICATE(has_adaptive_norm, gk_scope_tensor(at, "ffn_norm_ada_down.weight"))
PREDICATE(has_longrope, gk_value_is(gk_outline_arch_value(at->outline, "rope.scaling.type"), "longrope"))

#define LLAMA_ATTENTION NORM("attn_norm"), ATTENTION, BIAS("attn_output", {WIDTH}, OPTIONAL)
#define LLAMA_ROPE \
    IF(has_longrope, ROPE_FACTORS(HALF_ROPE)), \
    UNLESS(has_longrope, WEIGHT("rope_freqs", {HALF_ROPE}, OPTIONAL, .shared = true))
#define LLAMA_FFN \
    UNLESS(has_experts, GATED_FFN("", FFN), BIAS("ffn_gate", {FFN}, OPTIONAL), BIAS("ffn_down", {WIDTH}, OPTIONAL), \
           BIAS("ffn_up", {FFN}, OPTIONAL)), \
    IF(has_experts, ROUTER, WEIGHT("ffn_gate_exps", {WIDTH, FFN, EXPERTS}, OPTIONAL), \
       WEIGHT("ffn_down_exps", {FFN, WIDTH, EXPERTS}), WEIGHT("ffn_up_exps", {WIDTH, FFN, EXPERTS}))
#define LLAMA \
    .quant = {.layers_of_70b = 80, .has_65b = true}, .keys = KEYS(RMS_KEYS, TAKES("vocab_size", U32)), \
    .model = ROWS(ENDS, ANY_OUTPUT), .layer = ROWS(LLAMA_ATTENTION, NORM("ffn_norm"), LLAMA_ROPE, LLAMA_FFN)

const gk_arch gk_lineage_llama[] = {
    {"llama", .traits = GK_ARCH_WHOLE_ROPE | GK_ARCH_HADAMARD, LLAMA},
    {"llama-embed", .traits = GK_ARCH_WHOLE_ROPE, LLAMA},
    {"mistral3", .traits = GK_ARCH_WHOLE_ROPE,
     .keys = KEYS(RMS_KEYS, TEMPERATURE_KEYS, TAKES("rope.scaling.yarn_beta_fast", F32),
                  TAKES("rope.scaling.yarn_beta_slow", F32), TAKES("realtime_delay_tokens", U32)),
     .model = ROWS(ENDS, ANY_OUTPUT),
     .layer = ROWS(LLAMA_ATTENTION, NORM("ffn_norm"),
                   IF(has_adaptive_norm, WEIGHT("ffn_norm_ada_down", {WIDTH, ADAPTIVE}),
                      WEIGHT("ffn_norm_ada_up", {ADAPTIVE, WIDTH})),
                   LLAMA_ROPE, LLAMA_FFN)},
    {"llama4", .sliding = {.period = 4, .window = 8192, .fixed = 8192}},
    {"deci", .quant.layers_of_70b = 80},
    {0},
};
