/* The notation of this folder, and the parts that several lineages share. The facts here and in the lineages are
 * llama.cpp's, from src/models/, src/llama-arch.cpp and src/llama-quant.cpp at commit f5e6915. */
#ifndef GK_LIBGGUF_ARCH_MODELS_PARTS_H
#define GK_LIBGGUF_ARCH_MODELS_PARTS_H

#include "libgguf/arch/models/dims.h"
#include "libgguf/arch/models/memory.h"
#include "libgguf/container/keys.h"

// clang-format off
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define KEYS(...) ((const gk_key_row[]){__VA_ARGS__, {0}})
#define ROWS(...) ((const gk_tensor_row[]){__VA_ARGS__, {0}})

/* A required key and an optional one; the same where a predicate is true; and a condition on a key's value. */
#define NEEDS(name, kind) {name, GK_KIND_##kind, .required = true}
#define TAKES(name, kind) {name, GK_KIND_##kind, .required = false}
#define NEEDS_IF(predicate, name, kind) {name, GK_KIND_##kind, .required = true, .when = (predicate)}
#define TAKES_IF(predicate, name, kind) {name, GK_KIND_##kind, .when = (predicate)}
#define MUST(name, predicate, words) {name, .holds = (predicate), .must = (words)}

/* A tensor has a shape in braces, and any other fields of its row may follow: BIAS("output", {VOCAB}, OPTIONAL). */
#define TENSOR(name, ...) {name, .shape = __VA_ARGS__}
#define WEIGHT(stem, ...) TENSOR(stem ".weight", __VA_ARGS__)
#define BIAS(stem, ...) TENSOR(stem ".bias", __VA_ARGS__)
#define LINEAR(stem, in, out) WEIGHT(stem, {in, out}), BIAS(stem, {out})
#define OPTIONAL .optional = true
#define ANY_SHAPE .any_shape = true
#define IN_LAYER_0 .in_layer_0 = true
#define ONLY_F32 .needs_f32 = true

/* IF() and UNLESS() put rows under a predicate. PREDICATE() defines one from an expression, as DIM() does. */
#define IF(predicate, ...) {.when = (predicate), .group = ROWS(__VA_ARGS__)}
#define UNLESS(predicate, ...) {.negated = true, .when = (predicate), .group = ROWS(__VA_ARGS__)}
#define OPTIONAL_IF(predicate, ...) {OPTIONAL, .when = (predicate), .group = ROWS(__VA_ARGS__)}
#define OPTIONAL_UNLESS(predicate, ...) {OPTIONAL, .negated = true, .when = (predicate), .group = ROWS(__VA_ARGS__)}
#define OPTIONALLY(...) {OPTIONAL, .group = ROWS(__VA_ARGS__)}
#define PART(rows) {.group = (rows)}
/* A second stack of layers, with the numbers from `first` (NULL means 0) to below `end`. */
#define STACK(prefix, first, end, ...) {.stack = (prefix), .shape = {first, end}, .group = ROWS(__VA_ARGS__)}
#define PREDICATE(name, condition) static inline bool name(const gk_scope *at) { return condition; }

PREDICATE(is_tied, !gk_scope_tensor(at, "output.weight"))
PREDICATE(is_first, at->layer == 0)
PREDICATE(is_mtp, at->layer >= (int64_t)D(LAYERS))
PREDICATE(is_recurrent, at->hparams->layers[at->layer].kind == GK_LAYER_RECURRENT)
PREDICATE(slides, at->hparams->layers[at->layer].kind == GK_LAYER_SLIDING)
PREDICATE(has_window, KEY("attention.sliding_window") > 0)
PREDICATE(has_experts, at->hparams->layers[at->layer].has_experts)
PREDICATE(has_router, gk_scope_tensor(at, "ffn_gate_inp.weight"))
PREDICATE(has_shared_count, KEY("expert_shared_count") > 0)
PREDICATE(has_shared_length, D(SHARED_FFN) > 0)
PREDICATE(has_fused_gate, gk_scope_tensor(at, "ffn_gate_up_exps.weight"))
PREDICATE(has_fused_qkv, gk_scope_tensor(at, "attn_qkv.weight"))
PREDICATE(has_fused_qkv_bias, has_fused_qkv(at) && gk_scope_tensor(at, "attn_qkv.bias"))
PREDICATE(lacks_recurrent_list, !gk_outline_arch_value(at->outline, "attention.recurrent_layers"))
PREDICATE(is_twice_as_wide, D(INNER) == D(WIDTH_2))
PREDICATE(has_longrope, gk_value_is(gk_outline_arch_value(at->outline, "rope.scaling.type"), "longrope"))
PREDICATE(has_four_streams, D(STREAMS) == 4)

#define WHOLE GK_ARCH_NO_TENSOR_SPLIT
#define ROTATED GK_ARCH_WHOLE_ROPE
#define MOE GK_ARCH_EXPERTS
#define BY_LAYER GK_ARCH_LAYER_SIZES
#define HYBRID (GK_ARCH_STATE | BY_LAYER)
#define IDLE_MTP GK_ARCH_SKIPS_MTP
#define INDEXER "indexer.attn_q_b", "indexer.attn_k", "indexer.proj"

/* Hooks. The first leading_dense_block_count layers have no experts; or only the last of each
 * interleave_moe_layer_step has them. */
void gk_adjust_leading_layers(const gk_outline *outline, gk_hparams *hparams);
void gk_adjust_interleaved_experts(const gk_outline *outline, gk_hparams *hparams);

/* Marks the layers that attention.recurrent_layers lists, or else all but the last of each full_attention_interval. */
void gk_mark_recurrent_layers(const gk_outline *outline, gk_hparams *hparams, uint32_t default_interval);

/* ---- Keys ---- */

#define WINDOW "attention.sliding_window"
#define PATTERN "attention.sliding_window_pattern"
#define ROPE_PATTERN "attention.rope_pattern"
#define SLIDING_BASE "rope.freq_base_swa"
#define ROPE_SECTIONS "rope.dimension_sections"
#define FINAL_CAP "final_logit_softcapping"
#define EXPERT_LENGTH "expert_feed_forward_length"
#define SHARED_LENGTH "expert_shared_feed_forward_length"
#define SHARED_COUNT "expert_shared_count"
#define LEADING "leading_dense_block_count"
#define GATING "expert_gating_func"
#define ROUTING_SCALE "expert_weights_scale"
#define ROUTING_NORM "expert_weights_norm"
#define INDEXER_TYPES "attention.indexer.types"
#define RMS_EPSILON "attention.layer_norm_rms_epsilon"
#define EPSILON "attention.layer_norm_epsilon"

#define RMS_KEYS NEEDS(RMS_EPSILON, F32)
#define LAYER_NORM_KEYS NEEDS(EPSILON, F32)
#define PATTERN_KEYS TAKES(PATTERN, PERIOD), TAKES(SLIDING_BASE, F32)
#define ANY_WINDOW_KEYS TAKES(WINDOW, U32), TAKES_IF(has_window, PATTERN, PERIOD), TAKES_IF(has_window, SLIDING_BASE, F32)
#define LISTED_WINDOW_KEYS NEEDS(WINDOW, U32), NEEDS(PATTERN, LIST)
#define LOG_MULTIPLIER_KEYS TAKES("rope.scaling.yarn_log_multiplier", F32)
#define TEMPERATURE_KEYS TAKES("attention.temperature_scale", F32), LOG_MULTIPLIER_KEYS
#define BETA_KEYS TAKES("rope.scaling.yarn_beta_fast", F32), TAKES("rope.scaling.yarn_beta_slow", F32)
#define MOE_KEYS RMS_KEYS, NEEDS(EXPERT_LENGTH, PER_LAYER)
#define ANY_MOE_KEYS RMS_KEYS, TAKES(EXPERT_LENGTH, PER_LAYER)
#define ROUTING_KEYS TAKES(ROUTING_SCALE, F32), TAKES(ROUTING_NORM, BOOL)
#define SHARED_MOE_KEYS MOE_KEYS, TAKES(LEADING, U32), NEEDS(SHARED_COUNT, U32), ROUTING_KEYS
#define CLAMP_KEYS TAKES("swiglu_clamp_exp", REALS), TAKES("swiglu_clamp_shexp", REALS)
#define INDEXER_KEYS \
    NEEDS("attention.indexer.head_count", U32), NEEDS("attention.indexer.key_length", U32), \
    NEEDS("attention.indexer.top_k", U32)
#define MAMBA_KEYS \
    NEEDS("ssm.conv_kernel", U32), NEEDS("ssm.inner_size", U32), NEEDS("ssm.state_size", U32), \
    NEEDS("ssm.time_step_rank", U32)
#define SSM_KEYS MAMBA_KEYS, NEEDS("ssm.group_count", U32)
#define TWICE_AS_WIDE MUST("ssm.inner_size", is_twice_as_wide, "be twice embedding_length")
#define INTERVAL_KEYS \
    TAKES("attention.recurrent_layers", PER_LAYER), TAKES_IF(lacks_recurrent_list, "full_attention_interval", U32)
#define STREAM_KEYS \
    NEEDS("hyper_connection.count", U32), NEEDS("hyper_connection.sinkhorn_iterations", U32), \
    NEEDS("hyper_connection.epsilon", F32)

/* The largest parts are stored once, in parts.c. */
extern const gk_tensor_row gk_any_output[], gk_attention[], gk_square_attention[], gk_wide_attention[], gk_rope[],
    gk_dense_ffn[], gk_llama_ffn[], gk_routed_ffn[], gk_counted_ffn[], gk_mtp[], gk_stream_mixers[], gk_mamba2[],
    gk_decision_layer[];

#define NORM(stem) WEIGHT(stem, {WIDTH})
#define BIASED_NORM(stem) NORM(stem), BIAS(stem, {WIDTH})
#define POST_NORMS NORM("post_attention_norm"), NORM("post_ffw_norm")

/* ---- Outside the layers ---- */

#define EMBEDDING WEIGHT("token_embd", {WIDTH, VOCAB})
#define EMBEDDING_NORM WEIGHT("token_embd_norm", {WIDTH}, IN_LAYER_0), BIAS("token_embd_norm", {WIDTH}, IN_LAYER_0)
#define POSITIONS WEIGHT("position_embd", {WIDTH, CONTEXT})
#define ENDS EMBEDDING, NORM("output_norm")
#define BIASED_ENDS EMBEDDING, BIASED_NORM("output_norm")
#define OWN_OUTPUT WEIGHT("output", {WIDTH, VOCAB})
#define TIED_OUTPUT WEIGHT("token_embd", {WIDTH, VOCAB}, .as_output = true)
#define ANY_OUTPUT PART(gk_any_output)
#define BIASED_OUTPUT \
    WEIGHT("output", {WIDTH, VOCAB}, OPTIONAL), BIAS("output", {VOCAB}, OPTIONAL), IF(is_tied, TIED_OUTPUT)
#define SENTENCE_HEAD OPTIONALLY(LINEAR("dense_2", WIDTH, WIDTH_OUT))

/* The usual `model` of an entry: with an output matrix that is optional, required or never there. */
extern const gk_tensor_row gk_any_ends[], gk_untied_ends[], gk_tied_ends[];
#define ANY_ENDS .model = gk_any_ends
#define UNTIED_ENDS .model = gk_untied_ends
#define TIED_ENDS .model = gk_tied_ends

/* ---- Attention ---- */

/* Q, K and V, in one tensor or in three. */
#define QKV_OF(q, k, v, qkv) \
    IF(has_fused_qkv, WEIGHT("attn_qkv", {WIDTH, qkv}), BIAS("attn_qkv", {qkv}, OPTIONAL)), \
    UNLESS(has_fused_qkv, WEIGHT("attn_q", {WIDTH, q}), WEIGHT("attn_k", {WIDTH, k}), WEIGHT("attn_v", {WIDTH, v})), \
    UNLESS(has_fused_qkv_bias, \
           BIAS("attn_q", {q}, OPTIONAL), BIAS("attn_k", {k}, OPTIONAL), BIAS("attn_v", {v}, OPTIONAL))
/* The same where the loader would take one tensor, and the graph then crash. */
#define SPLIT_QKV_OF(q, k, v) \
    WEIGHT("attn_q", {WIDTH, q}), WEIGHT("attn_k", {WIDTH, k}), WEIGHT("attn_v", {WIDTH, v}), \
    OPTIONALLY(BIAS("attn_q", {q}), BIAS("attn_k", {k}), BIAS("attn_v", {v}))
#define ATTENTION_OF(q, k, v, qkv) QKV_OF(q, k, v, qkv), WEIGHT("attn_output", {q, WIDTH})
#define ATTENTION PART(gk_attention)
#define SQUARE_ATTENTION PART(gk_square_attention) /* the queries are as wide as the model */
#define WIDE_ATTENTION PART(gk_wide_attention)     /* the values have a length of their own */
#define SPLIT_ATTENTION(out) \
    WEIGHT("attn_q", {WIDTH, Q}), WEIGHT("attn_k", {WIDTH, K}), WEIGHT("attn_v", {WIDTH, V}), \
    WEIGHT("attn_output", {out, WIDTH})
#define FUSED_ATTENTION(qkv) LINEAR("attn_qkv", WIDTH, qkv), WEIGHT("attn_output", {WIDTH, WIDTH})
#define UNBIASED_ATTENTION(qkv, out) WEIGHT("attn_qkv", {WIDTH, qkv}), WEIGHT("attn_output", {out, WIDTH})
#define OUTPUT_BIAS BIAS("attn_output", {WIDTH}, OPTIONAL)
#define SINKS WEIGHT("attn_sinks", {HEADS})
#define GATE(length) WEIGHT("attn_gate", {WIDTH, length})
#define HEAD_NORMS WEIGHT("attn_k_norm", {HEAD}), WEIGHT("attn_q_norm", {HEAD})
#define EACH_HEADS_NORMS WEIGHT("attn_q_norm", {HEAD, HEADS}), WEIGHT("attn_k_norm", {HEAD, KV_HEADS})
#define ROPE_FACTORS(length) \
    WEIGHT("rope_factors_long", {length}, OPTIONAL, .shared = true), \
    WEIGHT("rope_factors_short", {length}, OPTIONAL, .shared = true)
#define ROPE_FREQUENCIES WEIGHT("rope_freqs", {HALF_ROPE}, OPTIONAL, .shared = true)
#define FULL_LAYERS_FREQUENCIES UNLESS(slides, WEIGHT("rope_freqs", {HALF_HEAD}, .shared = true))
#define ANY_ROPE PART(gk_rope) /* the factors with LongRoPE, and otherwise the frequencies */

/* All of a layer up to its feed-forward block. */
#define PLAIN_LAYER NORM("attn_norm"), ATTENTION, NORM("ffn_norm")
#define SQUARE_LAYER NORM("attn_norm"), SQUARE_ATTENTION, NORM("ffn_norm")
#define NORMED_LAYER NORM("attn_norm"), ATTENTION, HEAD_NORMS, NORM("ffn_norm")

/* ---- Feed-forward ---- */

#define GATED_OF(suffix, width, length) \
    WEIGHT("ffn_gate" suffix, {width, length}), WEIGHT("ffn_down" suffix, {length, width}), \
    WEIGHT("ffn_up" suffix, {width, length})
#define GATED_FFN(suffix, length) GATED_OF(suffix, WIDTH, length)
#define DENSE_FFN PART(gk_dense_ffn)
#define UNGATED_FFN WEIGHT("ffn_down", {FFN, WIDTH}), WEIGHT("ffn_up", {WIDTH, FFN})
#define FUSED_FFN WEIGHT("ffn_down", {FFN, WIDTH}), WEIGHT("ffn_up", {WIDTH, FFN_2})
#define BIASED_FFN LINEAR("ffn_down", FFN, WIDTH), LINEAR("ffn_up", WIDTH, FFN)
#define UNGATED_BIASES BIAS("ffn_down", {WIDTH}, OPTIONAL), BIAS("ffn_up", {FFN}, OPTIONAL)
#define FFN_BIASES BIAS("ffn_gate", {FFN}, OPTIONAL), UNGATED_BIASES
#define LLAMA_FFN PART(gk_llama_ffn) /* dense, or with experts of the dense length */

#define ROUTER WEIGHT("ffn_gate_inp", {WIDTH, EXPERTS})
#define ROUTING_BIAS BIAS("exp_probs_b", {EXPERTS})
#define ANY_ROUTING_BIAS BIAS("exp_probs_b", {EXPERTS}, OPTIONAL)
#define EXPERTS_OF(width, length) \
    WEIGHT("ffn_gate_exps", {width, length, EXPERTS}), WEIGHT("ffn_down_exps", {length, width, EXPERTS}), \
    WEIGHT("ffn_up_exps", {width, length, EXPERTS})
#define ROUTED_FFN(length) ROUTER, EXPERTS_OF(WIDTH, length)
#define EXPERT_FFNS PART(gk_routed_ffn) /* ROUTED_FFN(EXPERT_FFN) */
#define COUNTED_FFNS PART(gk_counted_ffn) /* the same, and as many shared experts as the model counts */
/* The gate and up projections may be one tensor. */
#define FUSABLE_EXPERTS(length, twice) \
    WEIGHT("ffn_down_exps", {length, WIDTH, EXPERTS}), \
    IF(has_fused_gate, WEIGHT("ffn_gate_up_exps", {WIDTH, twice, EXPERTS})), \
    UNLESS(has_fused_gate, WEIGHT("ffn_gate_exps", {WIDTH, length, EXPERTS}), \
           WEIGHT("ffn_up_exps", {WIDTH, length, EXPERTS}))
#define SHARED_EXPERT(length) GATED_FFN("_shexp", length)
#define EXPERT_PROJECTIONS WEIGHT("ffn_latent_down", {WIDTH, EXPERT_WIDTH}), WEIGHT("ffn_latent_up", {EXPERT_WIDTH, WIDTH})
/* The rows of a layer with experts. Any other layer gets a dense block. */
#define DENSE_OR(...) UNLESS(has_experts, DENSE_FFN), IF(has_experts, __VA_ARGS__)

/* ---- Others ---- */

#define MTP_INPUTS WEIGHT("nextn.eh_proj", {WIDTH_2, WIDTH}), NORM("nextn.enorm"), NORM("nextn.hnorm")
#define MTP {.when = is_mtp, .group = gk_mtp} /* those, and optionally an embedding and a head of the layer's own */
#define STREAM_MIXERS PART(gk_stream_mixers)
#define STREAM_OUTPUT \
    WEIGHT("output_hc_fn", {STREAMS_WIDTH, STREAMS}), WEIGHT("output_hc_base", {STREAMS}), WEIGHT("output_hc_scale", {ONE})
#define HEAD_INDEXER \
    WEIGHT("indexer.q_proj", {WIDTH, INDEX_Q}), WEIGHT("indexer.k_proj", {WIDTH, INDEX_HEAD}), \
    WEIGHT("indexer.q_norm", {INDEX_HEAD}), WEIGHT("indexer.k_norm", {INDEX_HEAD})
#define MAMBA2 PART(gk_mamba2)

/* Some layers may read a table of hashed n-grams, which has at least the rows that its heads reach. */
gk_length gk_ngram_rows(const gk_scope *at);
PREDICATE(has_ngrams, count_items(at, "ple.layers") > 0)
PREDICATE(reads_ngrams, gk_scope_is_listed(at, "ple.layers"))
#define NGRAM_EMBEDDING WEIGHT("per_layer_token_embd", {LAYER_INPUT, gk_ngram_rows})
#define NGRAM_KEYS \
    TAKES("ple.layers", ANY_LIST), NEEDS_IF(has_ngrams, "ple.ngram_size", U32), NEEDS_IF(has_ngrams, "ple.heads_per_ngram", U32), \
    NEEDS_IF(has_ngrams, "embedding_length_per_layer_input", U32), NEEDS_IF(has_ngrams, "ple.layer_multipliers", U64S), \
    NEEDS_IF(has_ngrams, "ple.head_offsets", U64S), NEEDS_IF(has_ngrams, "ple.head_vocab_sizes", U64S)

/* The last layers of an encoder may be a head that makes decisions. */
PREDICATE(makes_decisions, KEY("decision.block_count") > 0)
PREDICATE(is_decision_layer, (uint64_t)at->layer + KEY("decision.block_count") >= D(LAYERS))
#define DECISION_LAYER {.when = is_decision_layer, .group = gk_decision_layer}
// clang-format on

#endif
