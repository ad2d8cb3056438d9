/* The architectures. The facts are llama.cpp's, from src/models/ at commit f5e6915. */
#include "libgguf/arch/arch.h"
#include "libgguf/base/checked.h"
#include "libgguf/container/keys.h"

#include <string.h>
#include <strings.h>

// clang-format off
#define ROWS(...) ((const gk_tensor_row[]){__VA_ARGS__, {0}})
#define PARTS(...) ((const gk_tensor_row *const[]){__VA_ARGS__, NULL})
#define KEY_ROWS(...) ((const gk_key_row[]){__VA_ARGS__, {0}})
#define KEYS(...) ((const gk_key_row *const[]){__VA_ARGS__, NULL})

#define VECTOR(name, a, flags) {name, {GK_DIM_##a}, flags}
#define MATRIX(name, a, b, flags) {name ".weight", {GK_DIM_##a, GK_DIM_##b}, flags}
#define STACK(name, a, b, c, flags) {name ".weight", {GK_DIM_##a, GK_DIM_##b, GK_DIM_##c}, flags}
#define BIAS(name, a, flags) VECTOR(name ".bias", a, flags)
#define NORM(name) VECTOR(name ".weight", WIDTH, 0)
#define BIASED_NORM(name) NORM(name), BIAS(name, WIDTH, 0)
#define OPTIONAL GK_ROW_OPTIONAL
#define DENSE GK_IF_DENSE
#define MOE GK_IF_EXPERTS

/* ---- Outside the layers ---- */

#define EMBEDDING MATRIX("token_embd", WIDTH, VOCAB, 0)
#define OUTPUT(flags) MATRIX("output", WIDTH, VOCAB, flags)
#define TIED_OUTPUT(flags) MATRIX("token_embd", WIDTH, VOCAB, GK_ROW_AS_OUTPUT | (flags))

static const gk_tensor_row ends[] = {EMBEDDING, NORM("output_norm"), {0}};
static const gk_tensor_row own_output[] = {OUTPUT(0), {0}};
static const gk_tensor_row tied_output[] = {TIED_OUTPUT(0), {0}};
static const gk_tensor_row any_output[] = {OUTPUT(OPTIONAL), TIED_OUTPUT(GK_IF_TIED), {0}};
static const gk_tensor_row short_output[] = {MATRIX("output", WIDTH, SOME_TOKENS, OPTIONAL), TIED_OUTPUT(GK_IF_TIED), {0}};
static const gk_tensor_row biased_output[] = {
    OUTPUT(OPTIONAL), BIAS("output", VOCAB, OPTIONAL), TIED_OUTPUT(GK_IF_TIED), {0},
};
static const gk_tensor_row phi_ends[] = {
    EMBEDDING, BIASED_NORM("output_norm"), OUTPUT(0), BIAS("output", VOCAB, 0), {0},
};
static const gk_tensor_row positions[] = {MATRIX("position_embd", WIDTH, CONTEXT, 0), {0}};
static const gk_tensor_row reranker[] = {MATRIX("cls.output", WIDTH, LABELS, OPTIONAL), {0}};
static const gk_tensor_row projection[] = {
    MATRIX("dense_2", WIDTH, WIDTH_OUT, OPTIONAL), BIAS("dense_2", WIDTH_OUT, OPTIONAL), {0},
};
static const gk_tensor_row sentence_layers[] = {
    MATRIX("dense_2", WIDTH, DENSE_2, GK_IF_WIDENED),
    MATRIX("dense_2", WIDTH, DENSE_2, GK_IF_UNWIDENED | OPTIONAL),
    MATRIX("dense_3", DENSE_3, WIDTH, OPTIONAL),
    {0},
};
static const gk_tensor_row bert_embeddings[] = {EMBEDDING, MATRIX("token_types", WIDTH, TOKEN_TYPES, OPTIONAL), {0}};
static const gk_tensor_row bert_classifier[] = {
    MATRIX("cls", WIDTH, WIDTH, OPTIONAL),         BIAS("cls", WIDTH, OPTIONAL),
    MATRIX("cls.output", WIDTH, LABELS, OPTIONAL), BIAS("cls.output", LABELS, OPTIONAL),
    {0},
};
static const gk_tensor_row embedding_norm[] = {
    VECTOR("token_embd_norm.weight", WIDTH, GK_ROW_LAYER_0), BIAS("token_embd_norm", WIDTH, GK_ROW_LAYER_0), {0},
};

/* ---- Attention ---- */

/* Q, K and V, in one tensor or in three, and the projection back. */
#define ATTENTION(q, k, v, qkv)                                                                            \
    MATRIX("attn_qkv", WIDTH, qkv, GK_IF_FUSED_QKV), BIAS("attn_qkv", qkv, GK_IF_FUSED_QKV | OPTIONAL),    \
    MATRIX("attn_q", WIDTH, q, GK_IF_SPLIT_QKV),                                                           \
    MATRIX("attn_k", WIDTH, k, GK_IF_SPLIT_QKV),                                                           \
    MATRIX("attn_v", WIDTH, v, GK_IF_SPLIT_QKV),                                                           \
    BIAS("attn_q", q, GK_IF_SPLIT_BIAS | OPTIONAL),                                                        \
    BIAS("attn_k", k, GK_IF_SPLIT_BIAS | OPTIONAL),                                                        \
    BIAS("attn_v", v, GK_IF_SPLIT_BIAS | OPTIONAL),                                                        \
    MATRIX("attn_output", q, WIDTH, 0)
#define FUSED_ATTENTION(qkv) \
    MATRIX("attn_qkv", WIDTH, qkv, 0), BIAS("attn_qkv", qkv, 0), MATRIX("attn_output", WIDTH, WIDTH, 0)
#define ROPE_FACTORS(a, flags)                                                \
    VECTOR("rope_factors_long.weight", a, GK_ROW_SHARED | OPTIONAL | (flags)), \
    VECTOR("rope_factors_short.weight", a, GK_ROW_SHARED | OPTIONAL | (flags))

static const gk_tensor_row attn_norm[] = {NORM("attn_norm"), {0}};
static const gk_tensor_row biased_attn_norm[] = {BIASED_NORM("attn_norm"), {0}};
static const gk_tensor_row post_attn_norm[] = {NORM("post_attention_norm"), {0}};
static const gk_tensor_row attention[] = {ATTENTION(Q, K, V, QKV), {0}};
static const gk_tensor_row square_attention[] = {ATTENTION(WIDTH, V, V, WIDTH_KV), {0}};
static const gk_tensor_row attn_bias[] = {BIAS("attn_output", WIDTH, 0), {0}};
static const gk_tensor_row any_attn_bias[] = {BIAS("attn_output", WIDTH, OPTIONAL), {0}};
static const gk_tensor_row head_norms[] = {
    VECTOR("attn_k_norm.weight", HEAD, 0), VECTOR("attn_q_norm.weight", HEAD, 0), {0},
};
static const gk_tensor_row llama_rope[] = {
    ROPE_FACTORS(HALF_ROPE, GK_IF_LONGROPE),
    VECTOR("rope_freqs.weight", HALF_ROPE, GK_ROW_SHARED | OPTIONAL | GK_IF_PLAIN_ROPE),
    {0},
};
static const gk_tensor_row latent_attention[] = {
    VECTOR("attn_q_a_norm.weight", Q_RANK, GK_IF_LOW_RANK_Q),
    VECTOR("attn_kv_a_norm.weight", KV_RANK, 0),
    MATRIX("attn_q_a", WIDTH, Q_RANK, GK_IF_LOW_RANK_Q),
    MATRIX("attn_q_b", Q_RANK, LATENT_Q, GK_IF_LOW_RANK_Q),
    MATRIX("attn_q", WIDTH, LATENT_Q, GK_IF_FULL_RANK_Q),
    MATRIX("attn_kv_a_mqa", WIDTH, LATENT_DOWN, 0),
    STACK("attn_k_b", UNROTATED, KV_RANK, HEADS, GK_IF_MLA),
    STACK("attn_v_b", KV_RANK, LATENT_V, HEADS, GK_IF_MLA),
    MATRIX("attn_kv_b", KV_RANK, LATENT_UP, GK_IF_NO_MLA),
    MATRIX("attn_output", LATENT_OUT, WIDTH, 0),
    {0},
};

/* ---- Feed-forward ---- */

#define GATED(suffix, a, flags)                 \
    MATRIX("ffn_gate" suffix, WIDTH, a, flags), \
    MATRIX("ffn_down" suffix, a, WIDTH, flags), \
    MATRIX("ffn_up" suffix, WIDTH, a, flags)
#define ROUTER MATRIX("ffn_gate_inp", WIDTH, EXPERTS, MOE)
#define EXPERTS_IN(name, a, flags) STACK(name "_exps", WIDTH, a, EXPERTS, MOE | (flags))
#define EXPERTS_DOWN(a) STACK("ffn_down_exps", a, WIDTH, EXPERTS, MOE)
#define EXPERTS_BIAS(name, a) {name "_exps.bias", {GK_DIM_##a, GK_DIM_EXPERTS}, 0}
#define ROUTED(a, gate_flags) ROUTER, EXPERTS_IN("ffn_gate", a, gate_flags), EXPERTS_DOWN(a), EXPERTS_IN("ffn_up", a, 0)

static const gk_tensor_row ffn_norm[] = {NORM("ffn_norm"), {0}};
static const gk_tensor_row biased_ffn_norm[] = {BIASED_NORM("ffn_norm"), {0}};
static const gk_tensor_row adaptive_ffn_norm[] = {
    NORM("ffn_norm"),
    MATRIX("ffn_norm_ada_down", WIDTH, ADAPTIVE, GK_IF_ADAPTIVE),
    MATRIX("ffn_norm_ada_up", ADAPTIVE, WIDTH, GK_IF_ADAPTIVE),
    {0},
};
static const gk_tensor_row gated_ffn[] = {GATED("", FFN, 0), {0}};
static const gk_tensor_row leading_ffn[] = {GATED("", FFN, DENSE), {0}};
static const gk_tensor_row experts[] = {ROUTED(EXPERT_FFN, 0), {0}};
static const gk_tensor_row shared_experts[] = {GATED("_shexp", SHARED_EXPERTS, MOE), {0}};
static const gk_tensor_row llama_ffn[] = {
    BIAS("ffn_gate", FFN, DENSE | OPTIONAL), BIAS("ffn_down", WIDTH, DENSE | OPTIONAL),
    BIAS("ffn_up", FFN, DENSE | OPTIONAL),   ROUTED(FFN, OPTIONAL),
    {0},
};
static const gk_tensor_row gemma_ffn[] = {
    MATRIX("ffn_gate", WIDTH, FFN, 0), MATRIX("ffn_up", WIDTH, FFN, 0), MATRIX("ffn_down", FFN, WIDTH, 0), {0},
};
static const gk_tensor_row post_ffn_norm[] = {NORM("post_ffw_norm"), {0}};
static const gk_tensor_row biased_ffn[] = {
    MATRIX("ffn_down", FFN, WIDTH, 0), BIAS("ffn_down", WIDTH, 0),
    MATRIX("ffn_up", WIDTH, FFN, 0),   BIAS("ffn_up", FFN, 0),
    {0},
};
static const gk_tensor_row deepseek2_experts[] = {
    ROUTER,
    BIAS("exp_probs_b", EXPERTS, MOE | OPTIONAL),
    EXPERTS_DOWN(EXPERT_FFN),
    EXPERTS_IN("ffn_gate_up", EXPERT_FFN_2, GK_IF_FUSED_GATE),
    EXPERTS_IN("ffn_gate", EXPERT_FFN, GK_IF_SPLIT_GATE),
    EXPERTS_IN("ffn_up", EXPERT_FFN, GK_IF_SPLIT_GATE),
    {0},
};
static const gk_tensor_row bert_attn_norm[] = {BIASED_NORM("attn_output_norm"), {0}};
static const gk_tensor_row bert_layer_norm[] = {BIASED_NORM("layer_output_norm"), {0}};
#define BERT_FFN(flags)                                                                     \
    MATRIX("ffn_up", WIDTH, FFN, flags),   BIAS("ffn_up", FFN, OPTIONAL | (flags)),         \
    MATRIX("ffn_down", FFN, WIDTH, flags), BIAS("ffn_down", WIDTH, OPTIONAL | (flags))

/* ---- Keys ---- */

#define NEEDS(name, kind) {name, GK_KIND_##kind, true}
#define TAKES(name, kind) {name, GK_KIND_##kind, false}

static const gk_key_row rms_keys[] = {NEEDS("attention.layer_norm_rms_epsilon", F32), {0}};
static const gk_key_row layer_norm_keys[] = {NEEDS("attention.layer_norm_epsilon", F32), {0}};
static const gk_key_row vocab_size_keys[] = {TAKES("vocab_size", U32), {0}};
static const gk_key_row section_keys[] = {NEEDS("rope.dimension_sections", SECTIONS), {0}};
static const gk_key_row deepstack_keys[] = {TAKES("n_deepstack_layers", U32), {0}};
static const gk_key_row any_expert_keys[] = {TAKES("expert_feed_forward_length", PER_LAYER), {0}};
static const gk_key_row expert_keys[] = {NEEDS("expert_feed_forward_length", PER_LAYER), {0}};
static const gk_key_row any_window_keys[] = {TAKES("attention.sliding_window", U32), {0}};
static const gk_key_row window_keys[] = {NEEDS("attention.sliding_window", U32), {0}};
static const gk_key_row pattern_keys[] = {
    TAKES("attention.sliding_window_pattern", PERIOD), TAKES("rope.freq_base_swa", F32), {0},
};
static const gk_key_row softcap_keys[] = {TAKES("final_logit_softcapping", F32), {0}};
static const gk_key_row temperature_keys[] = {
    TAKES("attention.temperature_scale", F32), TAKES("rope.scaling.yarn_log_multiplier", F32), {0},
};
static const gk_key_row deepseek_keys[] = {
    TAKES("leading_dense_block_count", U32), NEEDS("expert_shared_count", U32), TAKES("expert_weights_scale", F32), {0},
};
static const gk_key_row latent_keys[] = {
    NEEDS("attention.kv_lora_rank", U32),     TAKES("attention.key_length_mla", U32),
    TAKES("attention.value_length_mla", U32), TAKES("attention.temperature_length", U32),
    TAKES("expert_weights_norm", BOOL),       TAKES("expert_gating_func", U32),
    {0},
};
static const gk_key_row nomic_keys[] = {TAKES("moe_every_n_layers", U32), {0}};

/* ---- Whole architectures ---- */

#define LLAMA(norm)                   \
    .model = PARTS(ends, any_output), \
    .layer = PARTS(attn_norm, attention, any_attn_bias, norm, llama_rope, leading_ffn, llama_ffn)
#define QWEN_EXPERTS (GK_ARCH_WHOLE_ROPE | GK_ARCH_EXPERTS | GK_ARCH_DIVIDES_FFN)
#define QWEN2 .model = PARTS(ends, biased_output), .layer = PARTS(attn_norm, square_attention, ffn_norm, gated_ffn)
#define QWEN3(...) \
    .model = PARTS(ends, __VA_ARGS__), .layer = PARTS(attn_norm, attention, head_norms, ffn_norm, gated_ffn)
#define QWEN3_MOE .model = PARTS(ends, any_output), .layer = PARTS(attn_norm, attention, head_norms, ffn_norm, experts)
#define GEMMA3                                         \
    .model = PARTS(ends, any_output, sentence_layers), \
    .layer = PARTS(attn_norm, attention, post_attn_norm, head_norms, ffn_norm, gemma_ffn, post_ffn_norm)
#define DEEPSEEK2                                                                                         \
    .traits = GK_ARCH_EXPERTS | GK_ARCH_DENSE_FIRST | GK_ARCH_LATENT | GK_ARCH_NO_TENSOR_SPLIT,           \
    .keys = KEYS(rms_keys, vocab_size_keys, expert_keys, deepseek_keys, latent_keys, temperature_keys),   \
    .model = PARTS(ends, any_output),                                                                     \
    .layer = PARTS(attn_norm, latent_attention, ffn_norm, leading_ffn, deepseek2_experts, shared_experts)
#define BERT (GK_ARCH_NO_KV | GK_ARCH_TOKEN_TYPES)
#define BERT_LAYER(...) PARTS(square_attention, any_attn_bias, bert_attn_norm, ROWS(__VA_ARGS__), bert_layer_norm)

#define WHOLE GK_ARCH_NO_TENSOR_SPLIT
#define RECURRENT (GK_ARCH_STATE | GK_ARCH_NO_KV)
#define IDLE_MTP (GK_ARCH_SKIPS_MTP | GK_ARCH_UNCACHED_MTP)

static const gk_arch architectures[] = {
    {"llama", .traits = GK_ARCH_WHOLE_ROPE, .keys = KEYS(rms_keys, vocab_size_keys), LLAMA(ffn_norm)},
    {"llama-embed", .traits = GK_ARCH_WHOLE_ROPE, .keys = KEYS(rms_keys, vocab_size_keys), LLAMA(ffn_norm)},
    {"mistral3", .traits = GK_ARCH_WHOLE_ROPE, LLAMA(adaptive_ffn_norm),
     .keys = KEYS(rms_keys, temperature_keys,
                  KEY_ROWS(TAKES("rope.scaling.yarn_beta_fast", F32), TAKES("rope.scaling.yarn_beta_slow", F32),
                           TAKES("realtime_delay_tokens", U32)))},

    {"qwen", .keys = KEYS(rms_keys), .model = PARTS(ends, own_output),
     .layer = PARTS(attn_norm, ROWS(FUSED_ATTENTION(WIDTH_3)), ffn_norm, ROWS(GATED("", HALF_FFN, 0)))},
    {"qwen2", .traits = GK_ARCH_WHOLE_ROPE, .keys = KEYS(rms_keys), QWEN2},
    {"qwen2vl", .traits = GK_ARCH_WHOLE_ROPE | GK_ARCH_MROPE, .keys = KEYS(section_keys), QWEN2},
    {"qwen2moe", .traits = QWEN_EXPERTS,
     .keys = KEYS(rms_keys, any_expert_keys, KEY_ROWS(TAKES("expert_shared_feed_forward_length", U32))),
     .model = PARTS(ends, own_output),
     .layer = PARTS(attn_norm, square_attention, ffn_norm, experts,
                    ROWS(VECTOR("ffn_gate_inp_shexp.weight", WIDTH, 0), GATED("_shexp", SHARED_FFN, 0)))},
    {"qwen3", .traits = GK_ARCH_WHOLE_ROPE, .keys = KEYS(rms_keys), QWEN3(any_output, reranker, projection)},
    {"qwen3vl", .traits = GK_ARCH_WHOLE_ROPE | GK_ARCH_MROPE, .keys = KEYS(rms_keys, section_keys, deepstack_keys),
     QWEN3(short_output, reranker)},
    {"qwen3moe", .traits = QWEN_EXPERTS, .keys = KEYS(rms_keys, any_expert_keys), QWEN3_MOE},
    {"qwen3vlmoe", .traits = QWEN_EXPERTS | GK_ARCH_MROPE,
     .keys = KEYS(rms_keys, any_expert_keys, section_keys, deepstack_keys), QWEN3_MOE},

    {"gemma", .keys = KEYS(rms_keys), .model = PARTS(ends, tied_output),
     .layer = PARTS(attn_norm, attention, ffn_norm, gemma_ffn)},
    {"gemma2", .sliding = {.period = 2, .window = 4096},
     .keys = KEYS(rms_keys, any_window_keys, pattern_keys, softcap_keys,
                  KEY_ROWS(TAKES("attn_logit_softcapping", F32))),
     .model = PARTS(ends, tied_output),
     .layer = PARTS(attn_norm, attention, post_attn_norm, ffn_norm, gemma_ffn, post_ffn_norm)},
    {"gemma3", .sliding = {.period = 6}, .keys = KEYS(rms_keys, any_window_keys, pattern_keys, softcap_keys), GEMMA3},
    {"gemma-embedding", .traits = GK_ARCH_NO_KV, .sliding = {.period = 6}, GEMMA3,
     .keys = KEYS(rms_keys, window_keys, pattern_keys,
                  KEY_ROWS(TAKES("dense_2_feat_in", U32), TAKES("dense_2_feat_out", U32),
                           TAKES("dense_3_feat_in", U32), TAKES("dense_3_feat_out", U32)))},

    {"phi2", .keys = KEYS(layer_norm_keys), .model = PARTS(phi_ends),
     .layer = PARTS(biased_attn_norm, square_attention, attn_bias, biased_ffn)},
    {"phi3", .keys = KEYS(rms_keys, any_window_keys), .model = PARTS(ends, any_output),
     .layer = PARTS(attn_norm, square_attention, ffn_norm,
                    ROWS(MATRIX("ffn_down", FFN, WIDTH, 0), MATRIX("ffn_up", WIDTH, FFN_2, 0),
                         ROPE_FACTORS(HALF_ROPE, 0)))},
    {"phimoe", .traits = GK_ARCH_EXPERTS, .keys = KEYS(rms_keys), .model = PARTS(phi_ends),
     .layer = PARTS(biased_attn_norm, square_attention, attn_bias, biased_ffn_norm,
                    ROWS(ROUTED(FFN, 0), ROPE_FACTORS(HALF_HEAD, 0)))},

    {"deepseek", .traits = GK_ARCH_WHOLE_ROPE | GK_ARCH_EXPERTS | GK_ARCH_DENSE_FIRST,
     .keys = KEYS(rms_keys, expert_keys, deepseek_keys), .model = PARTS(ends, any_output),
     .layer = PARTS(attn_norm, square_attention, ffn_norm, leading_ffn, experts, shared_experts)},
    {"deepseek2", DEEPSEEK2},
    {"mistral4", DEEPSEEK2},

    {"gpt-oss", .traits = GK_ARCH_EXPERTS, .sliding = {.period = 2},
     .keys = KEYS(rms_keys, expert_keys, window_keys, pattern_keys),
     .model = PARTS(ends, own_output),
     .layer = PARTS(attn_norm, post_attn_norm,
                    ROWS(ATTENTION(ROPE_Q, ROPE_KV, ROPE_KV, ROPE_QKV), VECTOR("attn_sinks.weight", HEADS, 0)),
                    experts, attn_bias,
                    ROWS(BIAS("ffn_gate_inp", EXPERTS, 0), EXPERTS_BIAS("ffn_gate", EXPERT_FFN),
                         EXPERTS_BIAS("ffn_down", WIDTH), EXPERTS_BIAS("ffn_up", EXPERT_FFN)))},

    {"gpt2", .traits = GK_ARCH_NO_ROPE, .keys = KEYS(layer_norm_keys),
     .model = PARTS(ROWS(EMBEDDING), positions, ROWS(BIASED_NORM("output_norm")), biased_output),
     .layer = PARTS(biased_attn_norm, ROWS(FUSED_ATTENTION(WIDTH_KV)), attn_bias, biased_ffn_norm, biased_ffn)},

    {"bert", .traits = BERT | GK_ARCH_NO_ROPE, .keys = KEYS(layer_norm_keys),
     .model = PARTS(bert_embeddings, positions, bert_classifier, embedding_norm), .layer = BERT_LAYER(BERT_FFN(0))},
    {"jina-bert-v3", .traits = BERT, .keys = KEYS(layer_norm_keys),
     .model = PARTS(bert_embeddings, embedding_norm), .layer = BERT_LAYER(BERT_FFN(0))},
    {"nomic-bert", .traits = BERT, .keys = KEYS(layer_norm_keys),
     .model = PARTS(bert_embeddings, embedding_norm),
     .layer = BERT_LAYER(BERT_FFN(0), MATRIX("ffn_gate", WIDTH, FFN, 0))},
    {"nomic-bert-moe", .traits = BERT | GK_ARCH_ALTERNATES, .keys = KEYS(layer_norm_keys, nomic_keys),
     .model = PARTS(bert_embeddings, embedding_norm),
     .layer = BERT_LAYER(EXPERTS_IN("ffn_up", FFN, 0), EXPERTS_DOWN(FFN), ROUTER, BERT_FFN(DENSE))},

    /* Of these, only what shapes the KV cache and the split over devices is known. */
    {"afmoe", .sliding = {.period = 4}},
    {"arwkv7", .traits = RECURRENT},
    {"bailingmoe2", .traits = IDLE_MTP},
    {"bitnet", .traits = WHOLE},
    {"cohere2", .sliding = {.period = 4}},
    {"deepseek32", .traits = IDLE_MTP | WHOLE},
    {"dream", .traits = GK_ARCH_NO_KV},
    {"eurobert", .traits = GK_ARCH_NO_KV},
    {"exaone-moe", .traits = GK_ARCH_SKIPS_MTP, .sliding = {.period = 4, .window = 128}},
    {"exaone4", .sliding = {.period = 4}},
    {"falcon-h1", .traits = GK_ARCH_STATE | WHOLE},
    {"gemma3n", .traits = WHOLE, .sliding = {.period = 5}, .n_cached_layers = 20},
    {"glm-dsa", .traits = IDLE_MTP | WHOLE},
    {"glm4", .traits = IDLE_MTP},
    {"glm4moe", .traits = IDLE_MTP},
    {"granitehybrid", .traits = GK_ARCH_STATE | WHOLE},
    {"grok", .traits = WHOLE},
    {"jamba", .traits = GK_ARCH_STATE | WHOLE},
    {"jina-bert-v2", .traits = GK_ARCH_NO_KV},
    {"kimi-linear", .traits = GK_ARCH_STATE | WHOLE},
    {"lfm2", .traits = GK_ARCH_STATE | WHOLE},
    {"lfm2moe", .traits = GK_ARCH_STATE | WHOLE},
    {"llada", .traits = GK_ARCH_NO_KV},
    {"llada-moe", .traits = GK_ARCH_NO_KV},
    {"llama4", .sliding = {.period = 4, .window = 8192, .fixed = 8192}},
    {"mamba", .traits = RECURRENT | WHOLE},
    {"mamba2", .traits = RECURRENT | WHOLE},
    {"mimo2", .traits = IDLE_MTP},
    {"minicpm3", .traits = WHOLE},
    {"minimax-m2", .traits = WHOLE},
    {"modern-bert", .traits = GK_ARCH_NO_KV},
    {"mpt", .traits = WHOLE},
    {"nemotron_h", .traits = GK_ARCH_STATE | WHOLE},
    {"nemotron_h_moe", .traits = GK_ARCH_STATE | WHOLE},
    {"neo-bert", .traits = GK_ARCH_NO_KV},
    {"olmo2", .traits = WHOLE, .sliding = {.period = 4}},
    {"olmoe", .traits = WHOLE},
    {"plamo2", .traits = GK_ARCH_STATE | WHOLE},
    {"plamo3", .sliding = {.period = 8}},
    {"qwen35", .traits = GK_ARCH_STATE | GK_ARCH_INTERVAL | GK_ARCH_UNCACHED_MTP},
    {"qwen35moe", .traits = GK_ARCH_STATE | GK_ARCH_INTERVAL | GK_ARCH_UNCACHED_MTP},
    {"qwen3next", .traits = GK_ARCH_STATE | GK_ARCH_INTERVAL},
    {"rnd1", .traits = GK_ARCH_NO_KV},
    {"rwkv6", .traits = RECURRENT},
    {"rwkv6qwen2", .traits = RECURRENT},
    {"rwkv7", .traits = RECURRENT},
    {"smallthinker", .sliding = {.period = 4, .fixed = 4096, .full_first = true}},
    {"t5", .traits = WHOLE},
    {"wavtokenizer-dec", .traits = GK_ARCH_NO_KV},
};
// clang-format on

const gk_arch *gk_arch_find(const gk_value *name)
{
    static const gk_arch stranger;
    for (size_t i = 0; i < GK_COUNT_OF(architectures); i++) {
        if (gk_value_is(name, architectures[i].name))
            return &architectures[i];
    }
    return &stranger;
}

const gk_arch *gk_arch_find_in_any_case(gk_string name)
{
    for (const gk_arch *arch = architectures; arch < architectures + GK_COUNT_OF(architectures); arch++) {
        if (strlen(arch->name) == name.length && strncasecmp(arch->name, name.data, name.length) == 0)
            return arch;
    }
    return NULL;
}
