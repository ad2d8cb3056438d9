/* The notation of this folder, and the parts that several lineages share. The facts here and in the lineages are
 * llama.cpp's, from src/models/, src/llama-arch.cpp and src/llama-quant.cpp at commit f5e6915. */
#ifndef GK_LIBGGUF_ARCH_MODELS_PARTS_H
#define GK_LIBGGUF_ARCH_MODELS_PARTS_H

#include "libgguf/arch/models/dims.h"
#include "libgguf/container/keys.h"

// clang-format off
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define KEYS(...) ((const gk_key_row[]){__VA_ARGS__, {0}})
#define ROWS(...) ((const gk_tensor_row[]){__VA_ARGS__, {0}})

/* A required key, and an optional one. */
#define NEEDS(name, kind) {name, GK_KIND_##kind, .required = true}
#define TAKES(name, kind) {name, GK_KIND_##kind, .required = false}

/* A tensor has a shape in braces, and any other fields of its row may follow: BIAS("output", {VOCAB}, OPTIONAL). */
#define WEIGHT(stem, ...) {stem ".weight", .shape = __VA_ARGS__}
#define BIAS(stem, ...) {stem ".bias", .shape = __VA_ARGS__}
#define OPTIONAL .optional = true

/* IF() and UNLESS() put rows under a predicate. PREDICATE() defines one from an expression, as DIM() does. */
#define IF(predicate, ...) {.when = (predicate), .group = ROWS(__VA_ARGS__)}
#define UNLESS(predicate, ...) {.negated = true, .when = (predicate), .group = ROWS(__VA_ARGS__)}
#define PREDICATE(name, condition) static inline bool name(const gk_scope *at) { return condition; }

PREDICATE(is_tied, !gk_scope_tensor(at, "output.weight"))
PREDICATE(has_experts, at->hparams->layers[at->layer].has_experts)
PREDICATE(has_fused_qkv, gk_scope_tensor(at, "attn_qkv.weight"))
PREDICATE(has_fused_qkv_bias, has_fused_qkv(at) && gk_scope_tensor(at, "attn_qkv.bias"))

#define WHOLE GK_ARCH_NO_TENSOR_SPLIT
#define IDLE_MTP (GK_ARCH_SKIPS_MTP | GK_ARCH_UNCACHED_MTP)
#define INDEXER "indexer.attn_q_b", "indexer.attn_k", "indexer.proj"

#define RMS_KEYS NEEDS("attention.layer_norm_rms_epsilon", F32)
#define LAYER_NORM_KEYS NEEDS("attention.layer_norm_epsilon", F32)
#define PATTERN_KEYS TAKES("attention.sliding_window_pattern", PERIOD), TAKES("rope.freq_base_swa", F32)
#define TEMPERATURE_KEYS TAKES("attention.temperature_scale", F32), TAKES("rope.scaling.yarn_log_multiplier", F32)

#define NORM(stem) WEIGHT(stem, {WIDTH})
#define BIASED_NORM(stem) NORM(stem), BIAS(stem, {WIDTH})

/* ---- Outside the layers ---- */

#define EMBEDDING WEIGHT("token_embd", {WIDTH, VOCAB})
#define POSITIONS WEIGHT("position_embd", {WIDTH, CONTEXT})
#define ENDS EMBEDDING, NORM("output_norm")
#define OWN_OUTPUT WEIGHT("output", {WIDTH, VOCAB})
#define TIED_OUTPUT WEIGHT("token_embd", {WIDTH, VOCAB}, .as_output = true)
#define ANY_OUTPUT WEIGHT("output", {WIDTH, VOCAB}, OPTIONAL), IF(is_tied, TIED_OUTPUT)
#define BIASED_OUTPUT \
    WEIGHT("output", {WIDTH, VOCAB}, OPTIONAL), BIAS("output", {VOCAB}, OPTIONAL), IF(is_tied, TIED_OUTPUT)

/* ---- Attention ---- */

/* Q, K and V, in one tensor or in three, and then the output projection. */
#define ATTENTION_OF(q, k, v, qkv) \
    IF(has_fused_qkv, WEIGHT("attn_qkv", {WIDTH, qkv}), BIAS("attn_qkv", {qkv}, OPTIONAL)), \
    UNLESS(has_fused_qkv, WEIGHT("attn_q", {WIDTH, q}), WEIGHT("attn_k", {WIDTH, k}), WEIGHT("attn_v", {WIDTH, v})), \
    UNLESS(has_fused_qkv_bias, \
           BIAS("attn_q", {q}, OPTIONAL), BIAS("attn_k", {k}, OPTIONAL), BIAS("attn_v", {v}, OPTIONAL)), \
    WEIGHT("attn_output", {q, WIDTH})
#define ATTENTION ATTENTION_OF(Q, K, V, QKV)
#define SQUARE_ATTENTION ATTENTION_OF(WIDTH, V, V, WIDTH_KV)
#define FUSED_ATTENTION(qkv) \
    WEIGHT("attn_qkv", {WIDTH, qkv}), BIAS("attn_qkv", {qkv}), WEIGHT("attn_output", {WIDTH, WIDTH})
#define HEAD_NORMS WEIGHT("attn_k_norm", {HEAD}), WEIGHT("attn_q_norm", {HEAD})
#define ROPE_FACTORS(length) \
    WEIGHT("rope_factors_long", {length}, OPTIONAL, .shared = true), \
    WEIGHT("rope_factors_short", {length}, OPTIONAL, .shared = true)

/* ---- Feed-forward ---- */

#define GATED_FFN(suffix, length) \
    WEIGHT("ffn_gate" suffix, {WIDTH, length}), WEIGHT("ffn_down" suffix, {length, WIDTH}), \
    WEIGHT("ffn_up" suffix, {WIDTH, length})
#define BIASED_FFN \
    WEIGHT("ffn_down", {FFN, WIDTH}), BIAS("ffn_down", {WIDTH}), WEIGHT("ffn_up", {WIDTH, FFN}), BIAS("ffn_up", {FFN})
#define ROUTER WEIGHT("ffn_gate_inp", {WIDTH, EXPERTS})
#define ROUTED_FFN(length) \
    ROUTER, WEIGHT("ffn_gate_exps", {WIDTH, length, EXPERTS}), WEIGHT("ffn_down_exps", {length, WIDTH, EXPERTS}), \
    WEIGHT("ffn_up_exps", {WIDTH, length, EXPERTS})
// clang-format on

#endif
