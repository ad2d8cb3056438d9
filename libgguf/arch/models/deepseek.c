/* DeepSeek, and the architectures that share its layers. */
#include "libgguf/arch/models/parts.h"

static void adjust_leading_layers(const gk_outline *outline, gk_hparams *hparams)
{
    const uint32_t n_dense = gk_hparam_or(outline, "leading_dense_block_count", 0);
    for (uint32_t i = 0; i < gk_min(n_dense, hparams->n_layers); i++)
        hparams->layers[i].has_experts = false;
}

/* The queries of the Lite models have full rank. llama.cpp knows those models by their numbers of layers and tokens. */
static bool is_full_size(const gk_scope *at)
{
    const uint32_t n_layers = at->hparams->n_layers;
    const uint32_t n_tokens = gk_hparam_or(at->outline, "vocab_size", at->hparams->n_tokens);
    return n_layers != 26 && n_layers != 27 && !(n_layers == 48 && n_tokens == 128256);
}

static void adjust_latent(const gk_outline *outline, gk_hparams *hparams)
{
    const gk_scope *at = &GK_MODEL_SCOPE(outline, hparams);
    adjust_leading_layers(outline, hparams);
    hparams->has_latent_attention = true;
    hparams->is_mla = gk_has_mla_keys(outline);
    hparams->latent.q_rank = is_full_size(at) ? KEY("attention.q_lora_rank") : 0;
    hparams->latent.kv_rank = KEY("attention.kv_lora_rank");
    hparams->latent.key_length = hparams->is_mla ? KEY("attention.key_length_mla") : at->sizes->key_length;
    hparams->latent.value_length = hparams->is_mla ? KEY("attention.value_length_mla") : at->sizes->value_length;
}

// clang-format off
DIM(Q_RANK, at->hparams->latent.q_rank, "q_lora_rank")
DIM(KV_RANK, at->hparams->latent.kv_rank, "kv_lora_rank")
DIM(LATENT_K, at->hparams->latent.key_length, "key_length_mla")
DIM(LATENT_V, at->hparams->latent.value_length, "value_length_mla")
DIM(UNROTATED, D(LATENT_K) - gk_min(D(ROPE), D(LATENT_K)), "key_length_mla - rope.dimension_count")
DIM(LATENT_Q, D(HEADS) * D(LATENT_K), "head_count * the key's length")
DIM(LATENT_OUT, D(HEADS) * D(LATENT_V), "head_count * the value's length")
DIM(LATENT_DOWN, D(KV_RANK) + D(ROPE), "kv_lora_rank + rope.dimension_count")
DIM(LATENT_UP, times(D(HEADS), D(UNROTATED) + D(LATENT_V)), "head_count * the unrotated key's and value's lengths")
DIM(EXPERT_FFN_2, 2 * D(EXPERT_FFN), "2 * expert_feed_forward_length")
DIM(SHARED_FFN, D(EXPERT_FFN) * KEY("expert_shared_count"), "expert_shared_count * expert_feed_forward_length")
PREDICATE(has_low_rank_queries, D(Q_RANK) > 0)
PREDICATE(is_mla, at->hparams->is_mla)
PREDICATE(has_fused_gate, gk_scope_tensor(at, "ffn_gate_up_exps.weight"))

static const gk_tensor_row latent_layer[] = {
    NORM("attn_norm"),
    IF(has_low_rank_queries, WEIGHT("attn_q_a_norm", {Q_RANK})),
    WEIGHT("attn_kv_a_norm", {KV_RANK}),
    IF(has_low_rank_queries, WEIGHT("attn_q_a", {WIDTH, Q_RANK}), WEIGHT("attn_q_b", {Q_RANK, LATENT_Q})),
    UNLESS(has_low_rank_queries, WEIGHT("attn_q", {WIDTH, LATENT_Q})),
    WEIGHT("attn_kv_a_mqa", {WIDTH, LATENT_DOWN}),
    IF(is_mla, WEIGHT("attn_k_b", {UNROTATED, KV_RANK, HEADS}), WEIGHT("attn_v_b", {KV_RANK, LATENT_V, HEADS})),
    UNLESS(is_mla, WEIGHT("attn_kv_b", {KV_RANK, LATENT_UP})),
    WEIGHT("attn_output", {LATENT_OUT, WIDTH}),
    NORM("ffn_norm"),
    UNLESS(has_experts, GATED_FFN("", FFN)),
    IF(has_experts, ROUTER, BIAS("exp_probs_b", {EXPERTS}, OPTIONAL),
       WEIGHT("ffn_down_exps", {EXPERT_FFN, WIDTH, EXPERTS}),
       IF(has_fused_gate, WEIGHT("ffn_gate_up_exps", {WIDTH, EXPERT_FFN_2, EXPERTS})),
       UNLESS(has_fused_gate, WEIGHT("ffn_gate_exps", {WIDTH, EXPERT_FFN, EXPERTS}),
              WEIGHT("ffn_up_exps", {WIDTH, EXPERT_FFN, EXPERTS})),
       GATED_FFN("_shexp", SHARED_FFN)),
    {0},
};

#define EXPERT_KEYS \
    NEEDS("expert_feed_forward_length", PER_LAYER), TAKES("leading_dense_block_count", U32), \
    NEEDS("expert_shared_count", U32), TAKES("expert_weights_scale", F32)
#define DEEPSEEK2 \
    .traits = GK_ARCH_EXPERTS | WHOLE, .adjust = adjust_latent, \
    .model = ROWS(ENDS, ANY_OUTPUT), .layer = latent_layer, \
    .keys = KEYS(RMS_KEYS, TAKES("vocab_size", U32), EXPERT_KEYS, NEEDS("attention.kv_lora_rank", U32), \
                 TAKES("attention.key_length_mla", U32), TAKES("attention.value_length_mla", U32), \
                 TAKES("attention.temperature_length", U32), TAKES("expert_weights_norm", BOOL), \
                 TAKES("expert_gating_func", U32), TEMPERATURE_KEYS, \
                 {"attention.q_lora_rank", GK_KIND_U32, .required = true, .when = is_full_size})

const gk_arch gk_lineage_deepseek[] = {
    {"deepseek", .traits = GK_ARCH_WHOLE_ROPE | GK_ARCH_EXPERTS, .adjust = adjust_leading_layers,
     .keys = KEYS(RMS_KEYS, EXPERT_KEYS), .model = ROWS(ENDS, ANY_OUTPUT),
     .layer = ROWS(NORM("attn_norm"), SQUARE_ATTENTION, NORM("ffn_norm"), UNLESS(has_experts, GATED_FFN("", FFN)),
                   IF(has_experts, ROUTED_FFN(EXPERT_FFN), GATED_FFN("_shexp", SHARED_FFN)))},
    {"deepseek2", DEEPSEEK2},
    {"mistral4", DEEPSEEK2},
    {"deepseek32", .traits = IDLE_MTP | WHOLE},
    {.name = "deepseek2-ocr"}, {.name = "deepseek4"}, {.name = "deepseek41"},
    {0},
};
