/* The GPT models. */
#include "libgguf/arch/models/parts.h"

// clang-format off
DIM(ROPE_Q, D(HEADS) * D(ROPE), "head_count * the rotated length")
DIM(ROPE_KV, D(KV_HEADS) * D(ROPE), "head_count_kv * the rotated length")
DIM(ROPE_QKV, plus(D(ROPE_Q), times(2, D(ROPE_KV))), "the lengths of Q, K and V together")

const gk_arch gk_lineage_gpt[] = {
    {"gpt2", .traits = GK_ARCH_NO_ROPE, .keys = KEYS(LAYER_NORM_KEYS),
     .model = ROWS(EMBEDDING, POSITIONS, BIASED_NORM("output_norm"), BIASED_OUTPUT),
     .layer = ROWS(BIASED_NORM("attn_norm"), FUSED_ATTENTION(WIDTH_KV), BIAS("attn_output", {WIDTH}),
                   BIASED_NORM("ffn_norm"), BIASED_FFN)},
    {"gpt-oss", .traits = GK_ARCH_EXPERTS, .sliding.period = 2,
     .keys = KEYS(RMS_KEYS, NEEDS("expert_feed_forward_length", PER_LAYER), NEEDS("attention.sliding_window", U32),
                  PATTERN_KEYS),
     .model = ROWS(ENDS, OWN_OUTPUT),
     .layer = ROWS(NORM("attn_norm"), NORM("post_attention_norm"), ATTENTION_OF(ROPE_Q, ROPE_KV, ROPE_KV, ROPE_QKV),
                   WEIGHT("attn_sinks", {HEADS}), ROUTED_FFN(EXPERT_FFN), BIAS("attn_output", {WIDTH}),
                   BIAS("ffn_gate_inp", {EXPERTS}), BIAS("ffn_gate_exps", {EXPERT_FFN, EXPERTS}),
                   BIAS("ffn_down_exps", {WIDTH, EXPERTS}), BIAS("ffn_up_exps", {EXPERT_FFN, EXPERTS}))},
    {.name = "gptj"}, {.name = "gptneox"},
    {0},
};
