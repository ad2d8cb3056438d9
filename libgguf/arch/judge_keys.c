/* Whether the keys that llama.cpp reads are there, with the types that it reads them as. */
#include "libgguf/arch/judge.h"
#include "libgguf/keys.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    N_ROPE_SECTIONS = 4,
};

/* Every architecture of llama.cpp's reads these alike, so they hold for a stranger that has them. */
static const gk_key_row core_keys[] = {
    {"block_count", GK_KIND_U32, true},
    {"context_length", GK_KIND_U32, true},
    {"embedding_length", GK_KIND_U32, true},
    {"attention.head_count", GK_KIND_PER_LAYER, true},
    {"attention.head_count_kv", GK_KIND_PER_LAYER, false},
    {"feed_forward_length", GK_KIND_PER_LAYER, false},
    {0},
};

/* So does it these, but a newer architecture may give them other forms. */
static const gk_key_row common_keys[] = {
    {"embedding_length_out", GK_KIND_U32, false},
    {"pooling_type", GK_KIND_U32, false},
    {"expert_count", GK_KIND_U32, false},
    {"expert_used_count", GK_KIND_U32, false},
    {"expert_group_count", GK_KIND_U32, false},
    {"expert_group_used_count", GK_KIND_U32, false},
    {"attention.causal", GK_KIND_BOOL, false},
    {"attention.key_length", GK_KIND_U32, false},
    {"attention.value_length", GK_KIND_U32, false},
    {"attention.key_length_swa", GK_KIND_U32, false},
    {"attention.value_length_swa", GK_KIND_U32, false},
    {"rope.dimension_count", GK_KIND_U32, false},
    {"rope.dimension_count_swa", GK_KIND_U32, false},
    {"rope.freq_base", GK_KIND_F32, false},
    {"rope.scaling.type", GK_KIND_STRING, false},
    {"rope.scaling.factor", GK_KIND_F32, false},
    {"rope.scaling.attn_factor", GK_KIND_F32, false},
    {"rope.scaling.finetuned", GK_KIND_BOOL, false},
    {"rope.scaling.original_context_length", GK_KIND_U32, false},
    {"classifier.output_labels", GK_KIND_LABELS, false},
    {0},
};

#define BIT(type) (1U << GK_VALUE_##type)
#define INTEGERS (BIT(U32) | BIT(I32) | BIT(BOOL))
#define ANY (~0U)

/* The types that llama.cpp lets pass, alone and as an array's items. */
static const struct {
    unsigned alone;
    unsigned items;
    const char *words;
} kinds[] = {
    [GK_KIND_U32] = {BIT(U32), 0, "u32"},
    [GK_KIND_F32] = {BIT(F32), 0, "f32"},
    [GK_KIND_BOOL] = {BIT(BOOL), 0, "bool"},
    [GK_KIND_STRING] = {BIT(STRING), 0, "string"},
    [GK_KIND_PER_LAYER] = {BIT(U32), INTEGERS, "u32, or an array of u32 or i32"},
    [GK_KIND_SECTIONS] = {BIT(I32), INTEGERS, "an array of i32"},
    [GK_KIND_PERIOD] = {BIT(U32), ANY, "u32"},
    [GK_KIND_LABELS] = {ANY, BIT(STRING), "an array of string"},
    [GK_KIND_STRINGS] = {0, BIT(STRING), "an array of string"},
    [GK_KIND_NUMBERS] = {0, ~BIT(STRING), "an array of numbers"},
    [GK_KIND_BYTES] = {0, BIT(U8) | BIT(I8), "an array of u8"},
};

static bool has_length(gk_judge *judge, const char *key, gk_key_kind kind, size_t count)
{
    const uint32_t n_layers = gk_hparam_or(judge->outline, "block_count", 0);
    if (kind == GK_KIND_SECTIONS && count != N_ROPE_SECTIONS) {
        gk_report(judge->findings, GK_RULE_ARRAY_LENGTH, gk_judge_at_key(judge, key), "its length is %zu, and not %d",
                  count, N_ROPE_SECTIONS);
        return false;
    }
    if (kind == GK_KIND_PER_LAYER && n_layers > 0 && count != n_layers) {
        gk_report(judge->findings, GK_RULE_ARRAY_LENGTH, gk_judge_at_key(judge, key),
                  "its length is %zu, but block_count is %" PRIu32, count, n_layers);
        return false;
    }
    return true;
}

const gk_value *gk_judge_key(gk_judge *judge, const char *key, gk_key_kind kind, bool required)
{
    const gk_value *value = gk_outline_value(judge->outline, key);
    if (!value) {
        if (required)
            gk_report(judge->findings, GK_RULE_MISSING_KEY, gk_judge_at_key(judge, key),
                      "it is missing; llama.cpp needs it, as %s", kinds[kind].words);
        return NULL;
    }
    gk_array array = {0};
    const bool is_array = gk_value_array(value, &array);
    const gk_value_type type = is_array ? array.type : value->type;
    if (!((is_array ? kinds[kind].items : kinds[kind].alone) & (1U << type))) {
        gk_report(judge->findings, GK_RULE_KEY_TYPE, gk_judge_at_key(judge, key),
                  "its type is %s%s, but llama.cpp needs %s", is_array ? "an array of " : "", gk_value_type_name(type),
                  kinds[kind].words);
        return NULL;
    }
    return !is_array || has_length(judge, key, kind, array.count) ? value : NULL;
}

const gk_value *gk_judge_arch_key(gk_judge *judge, const char *suffix, gk_key_kind kind, bool required)
{
    char key[GK_ARCH_KEY_BYTES];
    if (!gk_arch_key(gk_outline_value(judge->outline, GK_KEY_ARCHITECTURE), suffix, key))
        return NULL;
    const gk_value *value = gk_judge_key(judge, key, kind, required);
    if (!value && (kind == GK_KIND_U32 || kind == GK_KIND_PER_LAYER)) {
        const gk_value *wrong = gk_outline_value(judge->outline, key);
        uint64_t number; /* an integer of another type still says what was meant */
        judge->sizes_unsure |= wrong ? !gk_value_uint(wrong, &number) : required;
    }
    return value;
}

static void judge_rows(gk_judge *judge, const gk_key_row *row, bool may_require)
{
    for (; row->name; row++)
        gk_judge_arch_key(judge, row->name, row->kind, row->required && may_require);
}

void gk_judge_keys(gk_judge *judge)
{
    const gk_arch *arch = judge->hparams.arch;
    gk_judge_key(judge, "general.name", GK_KIND_STRING, false);
    gk_judge_key(judge, "general.file_type", GK_KIND_U32, false);
    judge_rows(judge, core_keys, gk_arch_is_known(arch));
    if (!gk_arch_is_known(arch))
        return;
    judge_rows(judge, common_keys, true);
    for (const gk_key_row *const *rows = arch->keys; *rows; rows++)
        judge_rows(judge, *rows, true);
    if ((arch->traits & GK_ARCH_LATENT) && !gk_is_lite(judge->outline, &judge->hparams))
        gk_judge_arch_key(judge, "attention.q_lora_rank", GK_KIND_U32, true);
}
