/* Llama, and the architectures that share its layers. */
#include "libgguf/arch/models/parts.h"

// clang-format off
DIM(ADAPTIVE, count_rows(at, "ffn_norm_ada_down.weight"), "the rows of ffn_norm_ada_down")
PREDICATE(has_adaptive_norm, gk_scope_tensor(at, "ffn_norm_ada_down.weight"))
PREDICATE(has_heads, D(HEADS) > 0)
PREDICATE(has_kv_heads, D(KV_HEADS) > 0)
PREDICATE(has_ffn, D(FFN) > 0)
PREDICATE(is_chunked, gk_hparam_or(at->outline, WINDOW, 1) > 0)
PREDICATE(loops_fit, gk_hparam_or(at->outline, "num_loops", 1) > 0 && D(LAYERS) * KEY("num_loops") <= GK_MAX_LAYERS)

#define LLAMA_ATTENTION NORM("attn_norm"), ATTENTION, OUTPUT_BIAS, NORM("ffn_norm")
static const gk_tensor_row llama_layer[] = {LLAMA_ATTENTION, ANY_ROPE, LLAMA_FFN, {0}};
static const gk_tensor_row square_layer[] = {SQUARE_LAYER, DENSE_FFN, {0}};

#define LLAMA \
    .quant = {.layers_of_70b = 80, .has_65b = true}, .keys = KEYS(RMS_KEYS, TAKES("vocab_size", U32)), ANY_ENDS, \
    .layer = llama_layer
#define XIELU(name) {"xielu." name, GK_KIND_REALS, .required = true, .whole = true}
#define FIRST_LLAMA .traits = ROTATED, .keys = KEYS(RMS_KEYS), UNTIED_ENDS, .layer = square_layer

const gk_arch gk_lineage_llama[] = {
    {"llama", .traits = ROTATED | GK_ARCH_HADAMARD, LLAMA},
    {"llama-embed", .traits = ROTATED, LLAMA},
    {"mistral3", .traits = ROTATED,
     .keys = KEYS(RMS_KEYS, TEMPERATURE_KEYS, BETA_KEYS, TAKES("realtime_delay_tokens", U32)), ANY_ENDS,
     .layer = ROWS(LLAMA_ATTENTION,
                   IF(has_adaptive_norm, WEIGHT("ffn_norm_ada_down", {WIDTH, ADAPTIVE}),
                      WEIGHT("ffn_norm_ada_up", {ADAPTIVE, WIDTH})),
                   ANY_ROPE, LLAMA_FFN)},
    {"llama4", .traits = ROTATED | MOE, .sliding = {.period = 4, .window = 8192, .fixed = 8192},
     .adjust = gk_adjust_interleaved_experts,
     .keys = KEYS(MOE_KEYS, NEEDS("interleave_moe_layer_step", U32), TAKES(WINDOW, U32),
                  TAKES_IF(is_chunked, PATTERN, PERIOD), TAKES_IF(is_chunked, SLIDING_BASE, F32)),
     ANY_ENDS, .layer = ROWS(PLAIN_LAYER, ROPE_FREQUENCIES, DENSE_OR(EXPERT_FFNS, SHARED_EXPERT(EXPERT_FFN)))},
    {"deci", .traits = ROTATED | BY_LAYER, .quant.layers_of_70b = 80, .keys = KEYS(RMS_KEYS), ANY_ENDS,
     .layer = ROWS(IF(has_kv_heads, NORM("attn_norm"), ATTENTION),
                   UNLESS(has_kv_heads, IF(has_heads, NORM("attn_norm"), WEIGHT("attn_output", {WIDTH, WIDTH}))),
                   OUTPUT_BIAS, ANY_ROPE, IF(has_ffn, NORM("ffn_norm"), DENSE_FFN), FFN_BIASES)},
    {"baichuan", FIRST_LLAMA},
    {"internlm2", FIRST_LLAMA},
    {"xverse", FIRST_LLAMA},
    {"refact", .traits = GK_ARCH_NO_ROPE, .keys = KEYS(RMS_KEYS), ANY_ENDS, .layer = llama_layer},
    {"minicpm", .traits = ROTATED,
     .keys = KEYS(RMS_KEYS, TAKES("embedding_scale", F32), TAKES("residual_scale", F32), TAKES("logit_scale", F32)),
     ANY_ENDS, .layer = llama_layer},
    {"smollm3", .traits = ROTATED, .keys = KEYS(RMS_KEYS), ANY_ENDS, .layer = ROWS(PLAIN_LAYER, DENSE_FFN)},
    {"arcee", .traits = ROTATED, .keys = KEYS(RMS_KEYS), ANY_ENDS,
     .layer = ROWS(PLAIN_LAYER, ROPE_FREQUENCIES, UNGATED_FFN)},
    {"apertus", .traits = ROTATED, .keys = KEYS(RMS_KEYS, XIELU("alpha_n"), XIELU("alpha_p"), XIELU("beta"), XIELU("eps")),
     UNTIED_ENDS,
     .layer = ROWS(LLAMA_ATTENTION, ANY_ROPE, UNGATED_FFN, HEAD_NORMS,
                   OPTIONALLY(BIAS("attn_q_norm", {HEAD}), BIAS("attn_k_norm", {HEAD})))},
    {"pangu-embedded", .traits = ROTATED, .keys = KEYS(RMS_KEYS), ANY_ENDS,
     .layer = ROWS(PLAIN_LAYER, BIAS("attn_output", {WIDTH}), ANY_ROPE, DENSE_FFN)},
    {"nanbeige", .traits = ROTATED, .quant.loop_count = "num_loops",
     .keys = KEYS(RMS_KEYS, TAKES("num_loops", U32), TAKES("skip_loop_final_norm", BOOL),
                  MUST("num_loops", loops_fit, "be at least 1, and give at most 512 layers")),
     ANY_ENDS, .layer = ROWS(PLAIN_LAYER, ROPE_FREQUENCIES, DENSE_FFN)},
    {"llada", .traits = ROTATED | GK_ARCH_NO_KV, .keys = KEYS(RMS_KEYS), ANY_ENDS,
     .layer = ROWS(LLAMA_ATTENTION, ROPE_FREQUENCIES, DENSE_FFN, FFN_BIASES)},
    {"chameleon", .traits = WHOLE | ROTATED, .keys = KEYS(RMS_KEYS, TAKES("swin_norm", BOOL)), ANY_ENDS,
     .layer = ROWS(PART(square_layer), EACH_HEADS_NORMS,
                   OPTIONALLY(BIAS("attn_q_norm", {HEAD, HEADS}), BIAS("attn_k_norm", {HEAD, KV_HEADS})))},
    {"cogvlm", .traits = ROTATED, .keys = KEYS(RMS_KEYS), ANY_ENDS,
     .layer = ROWS(NORM("attn_norm"), UNBIASED_ATTENTION(Q_3, Q), WEIGHT("vis_attn_qkv", {WIDTH, Q_3}),
                   WEIGHT("vis_attn_output", {Q, WIDTH}), ROPE_FREQUENCIES, NORM("ffn_norm"), DENSE_FFN,
                   WEIGHT("vis_gate", {WIDTH, FFN}), WEIGHT("vis_down", {FFN, WIDTH}), WEIGHT("vis_up", {WIDTH, FFN}))},
    {"ernie4_5", .traits = ROTATED, .keys = KEYS(RMS_KEYS, TAKES(ROPE_SECTIONS, SECTIONS)), ANY_ENDS,
     .layer = ROWS(LLAMA_ATTENTION, DENSE_FFN)},
    {"paddleocr", .traits = ROTATED | GK_ARCH_MROPE, .keys = KEYS(RMS_KEYS, NEEDS(ROPE_SECTIONS, SECTIONS)), ANY_ENDS,
     .layer = ROWS(LLAMA_ATTENTION, DENSE_FFN)},
    {"ernie4_5-moe", .traits = ROTATED | MOE, .adjust = gk_adjust_leading_layers,
     .keys = KEYS(MOE_KEYS, TAKES(ROPE_SECTIONS, SECTIONS), TAKES(SHARED_LENGTH, U32), TAKES(LEADING, U32),
                  NEEDS("interleave_moe_layer_step", U32)),
     ANY_ENDS,
     .layer = ROWS(LLAMA_ATTENTION,
                   DENSE_OR(EXPERT_FFNS, ANY_ROUTING_BIAS, IF(has_shared_length, SHARED_EXPERT(SHARED_FFN))))},
    {0},
};
