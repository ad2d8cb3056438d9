/* The GPT models, and the other decoders whose norms have biases. */
#include "libgguf/arch/models/parts.h"

// clang-format off
static const gk_tensor_row gpt_layer[] = {
    BIASED_NORM("attn_norm"), FUSED_ATTENTION(WIDTH_KV), BIAS("attn_output", {WIDTH}), BIASED_NORM("ffn_norm"), BIASED_FFN,
    {0},
};
#define BIASED_LAYER(attention) \
    ROWS(BIASED_NORM("attn_norm"), attention, BIAS("attn_output", {WIDTH}), BIASED_NORM("ffn_norm"), BIASED_FFN)
#define ALIBI_KEYS LAYER_NORM_KEYS, TAKES("attention.max_alibi_bias", F32)

const gk_arch gk_lineage_gpt[] = {
    {"gpt2", .traits = GK_ARCH_NO_ROPE, .keys = KEYS(LAYER_NORM_KEYS),
     .model = ROWS(EMBEDDING, POSITIONS, BIASED_NORM("output_norm"), BIASED_OUTPUT), .layer = gpt_layer},
    {"gpt-oss", .traits = MOE, .sliding.period = 2, .keys = KEYS(MOE_KEYS, NEEDS(WINDOW, U32), PATTERN_KEYS), UNTIED_ENDS,
     .layer = ROWS(NORM("attn_norm"), NORM("post_attention_norm"), ATTENTION_OF(ROPE_Q, ROPE_KV, ROPE_KV, ROPE_QKV),
                   SINKS, EXPERT_FFNS, BIAS("attn_output", {WIDTH}),
                   BIAS("ffn_gate_inp", {EXPERTS}), BIAS("ffn_gate_exps", {EXPERT_FFN, EXPERTS}),
                   BIAS("ffn_down_exps", {WIDTH, EXPERTS}), BIAS("ffn_up_exps", {EXPERT_FFN, EXPERTS}))},
    {.name = "gptj"}, /* llama.cpp knows the name, and has no code to load it */
    {"gptneox", .keys = KEYS(LAYER_NORM_KEYS, NEEDS("use_parallel_residual", BOOL)), .model = ROWS(BIASED_ENDS, OWN_OUTPUT),
     .layer = gpt_layer},
    {"bloom", .traits = GK_ARCH_NO_ROPE, .keys = KEYS(LAYER_NORM_KEYS),
     .model = ROWS(BIASED_ENDS, EMBEDDING_NORM, ANY_OUTPUT), .layer = gpt_layer},
    {"starcoder", .traits = GK_ARCH_NO_ROPE, .keys = KEYS(LAYER_NORM_KEYS),
     .model = ROWS(BIASED_ENDS, POSITIONS, ANY_OUTPUT), .layer = gpt_layer},
    {"starcoder2", .traits = ROTATED, .keys = KEYS(LAYER_NORM_KEYS), .model = ROWS(BIASED_ENDS, ANY_OUTPUT),
     .layer = BIASED_LAYER(SQUARE_ATTENTION)},
    {"codeshell", .traits = ROTATED, .keys = KEYS(LAYER_NORM_KEYS),
     .model = ROWS(OPTIONALLY(EMBEDDING), BIASED_NORM("output_norm"), OWN_OUTPUT), .layer = BIASED_LAYER(SQUARE_ATTENTION)},
    {"jais", .traits = GK_ARCH_NO_ROPE, .keys = KEYS(ALIBI_KEYS), .model = ROWS(BIASED_ENDS, OWN_OUTPUT),
     .layer = ROWS(PART(gpt_layer), LINEAR("ffn_gate", WIDTH, FFN))},
    {"jais2", .traits = ROTATED, .quant.layers_of_70b = 68, .keys = KEYS(LAYER_NORM_KEYS),
     .model = ROWS(BIASED_ENDS, ANY_OUTPUT), .layer = BIASED_LAYER(ATTENTION)},
    {"falcon", .traits = ROTATED, .quant.falcon_mixes = true, .keys = KEYS(LAYER_NORM_KEYS),
     .model = ROWS(BIASED_ENDS, ANY_OUTPUT),
     .layer = ROWS(BIASED_NORM("attn_norm"), OPTIONALLY(BIASED_NORM("attn_norm_2")), UNBIASED_ATTENTION(WIDTH_KV, WIDTH),
                   UNGATED_FFN)},
    {"mpt", .traits = GK_ARCH_NO_ROPE | WHOLE, .keys = KEYS(ALIBI_KEYS, TAKES("attention.clamp_kqv", F32)),
     .model = ROWS(ENDS, OPTIONALLY(POSITIONS, BIAS("output_norm", {WIDTH})), ANY_OUTPUT),
     .layer = ROWS(NORM("attn_norm"), UNBIASED_ATTENTION(WIDTH_KV, WIDTH), NORM("ffn_norm"), UNGATED_FFN, UNGATED_BIASES,
                   OPTIONALLY(BIAS("attn_norm", {WIDTH}), BIAS("attn_qkv", {WIDTH_KV}), OUTPUT_BIAS, BIAS("ffn_norm", {WIDTH}),
                              BIASED_NORM("attn_q_norm"), BIASED_NORM("attn_k_norm"), TENSOR("ffn.act.scales", {FFN})))},
    {"nemotron", .keys = KEYS(LAYER_NORM_KEYS), .model = ROWS(BIASED_ENDS, OWN_OUTPUT),
     .layer = ROWS(BIASED_NORM("attn_norm"), ATTENTION, OUTPUT_BIAS, BIASED_NORM("ffn_norm"), UNGATED_FFN, UNGATED_BIASES)},
    {"orion", .traits = ROTATED, .keys = KEYS(LAYER_NORM_KEYS), .model = ROWS(BIASED_ENDS, OWN_OUTPUT),
     .layer = ROWS(BIASED_NORM("attn_norm"), SQUARE_ATTENTION, BIASED_NORM("ffn_norm"), DENSE_FFN)},
    {"stablelm", .keys = KEYS(LAYER_NORM_KEYS), .model = ROWS(BIASED_ENDS, OWN_OUTPUT),
     .layer = ROWS(BIASED_NORM("attn_norm"), SQUARE_ATTENTION, OPTIONALLY(EACH_HEADS_NORMS, BIASED_NORM("ffn_norm")),
                   DENSE_FFN)},
    {0},
};
