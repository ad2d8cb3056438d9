/* The hooks and the rows that parts.h declares. */
#include "libgguf/arch/models/parts.h"

static int64_t number_or(const gk_value *value, int64_t fallback)
{
    int64_t number;
    bool truth;
    if (gk_value_bool(value, &truth))
        return truth;
    return gk_value_int(value, &number) ? number : fallback;
}

int64_t gk_scope_item(const gk_scope *at, const char *suffix, uint64_t index, int64_t fallback)
{
    const gk_value *value = gk_outline_arch_value(at->outline, suffix);
    gk_array rest;
    if (!gk_value_array(value, &rest))
        return number_or(value, fallback);
    gk_value item;
    for (uint64_t i = 0; gk_array_next(&rest, &item); i++) {
        if (i == index)
            return number_or(&item, fallback);
    }
    return fallback;
}

bool gk_scope_is_listed(const gk_scope *at, const char *suffix)
{
    gk_array rest = {0};
    gk_value item;
    gk_value_array(gk_outline_arch_value(at->outline, suffix), &rest);
    for (size_t i = 0; i < GK_MAX_LAYERS && gk_array_next(&rest, &item); i++) {
        if (number_or(&item, -1) == at->layer)
            return true;
    }
    return false;
}

gk_length gk_ngram_rows(const gk_scope *at)
{
    uint64_t n_rows = count_rows(at, "per_layer_token_embd.weight");
    gk_array offsets = {0}, sizes = {0};
    gk_value_array(gk_outline_arch_value(at->outline, "ple.head_offsets"), &offsets);
    gk_value_array(gk_outline_arch_value(at->outline, "ple.head_vocab_sizes"), &sizes);
    for (gk_value offset, size; gk_array_next(&offsets, &offset) && gk_array_next(&sizes, &size);)
        n_rows = gk_max(n_rows, plus(gk_value_uint_or(&offset, 0), gk_value_uint_or(&size, 0)));
    return (gk_length){n_rows, .meaning = "ple.head_offsets and ple.head_vocab_sizes"};
}

void gk_adjust_leading_layers(const gk_outline *outline, gk_hparams *hparams)
{
    const uint32_t n_dense = gk_hparam_or(outline, LEADING, 0);
    for (uint32_t i = 0; i < gk_min(n_dense, hparams->n_layers); i++)
        hparams->layers[i].has_experts = false;
}

void gk_adjust_interleaved_experts(const gk_outline *outline, gk_hparams *hparams)
{
    const uint32_t step = gk_hparam_or(outline, "interleave_moe_layer_step", 0);
    for (uint32_t i = 0; i < hparams->n_layers; i++)
        hparams->layers[i].has_experts = step > 0 && (i + 1) % step == 0;
}

void gk_mark_recurrent_layers(const gk_outline *outline, gk_hparams *hparams, uint32_t default_interval)
{
    const gk_scope *at = &GK_MODEL_SCOPE(outline, hparams);
    const uint32_t interval = gk_hparam_or(outline, "full_attention_interval", default_interval);
    for (uint32_t i = 0; i < D(LAYERS); i++) {
        if (gk_scope_item(at, "attention.recurrent_layers", i, interval == 0 || (i + 1) % interval != 0)) {
            hparams->layers[i].kind = GK_LAYER_RECURRENT;
            hparams->layers[i].cache = GK_CACHE_NONE;
        } else {
            hparams->layers[i].kind = GK_LAYER_ATTENTION;
        }
    }
}

// clang-format off
DIM(CONVOLVED, plus(D(INNER), times(2 * D(GROUPS), D(STATE))), "inner_size + 2 * group_count * state_size")
DIM(PROJECTED, plus(D(CONVOLVED), D(INNER) + D(STEPS)), "2 * inner_size + 2 * group_count * state_size + time_step_rank")
DIM(GROUP, over(D(INNER), D(GROUPS)), "inner_size / group_count")
PREDICATE(has_attention_too, at->sizes->n_kv_heads > 0 && !(at->hparams->arch->traits & GK_ARCH_NO_KV))

const gk_tensor_row gk_any_output[] = {WEIGHT("output", {WIDTH, VOCAB}, OPTIONAL), IF(is_tied, TIED_OUTPUT), {0}};
const gk_tensor_row gk_any_ends[] = {ENDS, ANY_OUTPUT, {0}};
const gk_tensor_row gk_untied_ends[] = {ENDS, OWN_OUTPUT, {0}};
const gk_tensor_row gk_tied_ends[] = {ENDS, TIED_OUTPUT, {0}};

const gk_tensor_row gk_attention[] = {ATTENTION_OF(Q, K, V, QKV), {0}};
const gk_tensor_row gk_square_attention[] = {ATTENTION_OF(WIDTH, V, V, WIDTH_KV), {0}};
const gk_tensor_row gk_wide_attention[] = {QKV_OF(Q, K, V, QKV), WEIGHT("attn_output", {OUT, WIDTH}), {0}};
const gk_tensor_row gk_rope[] = {IF(has_longrope, ROPE_FACTORS(HALF_ROPE)), UNLESS(has_longrope, ROPE_FREQUENCIES), {0}};

const gk_tensor_row gk_dense_ffn[] = {GATED_FFN("", FFN), {0}};
const gk_tensor_row gk_routed_ffn[] = {ROUTED_FFN(EXPERT_FFN), {0}};
const gk_tensor_row gk_counted_ffn[] = {EXPERT_FFNS, SHARED_EXPERT(COUNTED_FFN), {0}};
const gk_tensor_row gk_llama_ffn[] = {
    UNLESS(has_experts, DENSE_FFN, FFN_BIASES),
    IF(has_experts, ROUTER, WEIGHT("ffn_gate_exps", {WIDTH, FFN, EXPERTS}, OPTIONAL),
       WEIGHT("ffn_down_exps", {FFN, WIDTH, EXPERTS}), WEIGHT("ffn_up_exps", {WIDTH, FFN, EXPERTS})),
    {0},
};

const gk_tensor_row gk_mtp[] = {
    MTP_INPUTS,
    OPTIONALLY(WEIGHT("nextn.embed_tokens", {WIDTH, VOCAB}), WEIGHT("nextn.shared_head_head", {WIDTH, VOCAB}),
               NORM("nextn.shared_head_norm")),
    {0},
};

#define MIXER(stem) \
    WEIGHT(stem "_fn", {STREAMS_WIDTH, STREAMS_MIX}), WEIGHT(stem "_base", {STREAMS_MIX}), WEIGHT(stem "_scale", {THREE})
const gk_tensor_row gk_stream_mixers[] = {MIXER("hc_attn"), MIXER("hc_ffn"), {0}};

const gk_tensor_row gk_mamba2[] = {
    WEIGHT("ssm_in", {WIDTH, PROJECTED}), WEIGHT("ssm_conv1d", {KERNEL, CONVOLVED}),
    BIAS("ssm_conv1d", {CONVOLVED}), BIAS("ssm_dt", {STEPS}), TENSOR("ssm_a", {ONE, STEPS}),
    TENSOR("ssm_d", {ONE, STEPS}), OPTIONAL_IF(has_attention_too, WEIGHT("ssm_norm", {GROUP, GROUPS})),
    WEIGHT("ssm_out", {INNER, WIDTH}),
    {0},
};

const gk_tensor_row gk_decision_layer[] = {
    BIASED_NORM("attn_norm"), FUSED_ATTENTION(WIDTH_3), BIAS("attn_output", {WIDTH}), BIASED_NORM("ffn_norm"), BIASED_FFN,
    {0},
};
