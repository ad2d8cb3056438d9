/* Whether the keys that llama.cpp reads are there, with the types that it reads them as. */
#include "libgguf/check/model.h"
#include "libgguf/container/keys.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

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
    {"classifier.pooling_type", GK_KIND_U32, false},
    {"classifier_free_guidance", GK_KIND_BOOL, false},
    {"nextn_predict_layers", GK_KIND_U32, false},
    {"expert_count", GK_KIND_U32, false},
    {"expert_used_count", GK_KIND_PER_LAYER, false},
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
    {"rope.scaling.alpha", GK_KIND_F32, false},
    {"rope.scaling.factor", GK_KIND_F32, false},
    {"rope.scaling.attn_factor", GK_KIND_F32, false},
    {"rope.scaling.finetuned", GK_KIND_BOOL, false},
    {"rope.scaling.original_context_length", GK_KIND_U32, false},
    {"classifier.output_labels", GK_KIND_LABELS, false},
    {"decision.labels", GK_KIND_LABELS, false},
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
    [GK_KIND_PERIOD] = {BIT(U32), INTEGERS, "u32, or an array of bool"},
    [GK_KIND_LABELS] = {ANY, BIT(STRING), "an array of string"},
    [GK_KIND_STRINGS] = {0, BIT(STRING), "an array of string"},
    [GK_KIND_SCORES] = {0, BIT(F32) | BIT(I32), "an array of f32 or i32"},
    [GK_KIND_I32S] = {0, BIT(I32), "an array of i32"},
    [GK_KIND_U32S] = {0, BIT(U32), "an array of u32"},
    [GK_KIND_INTEGERS] = {0, BIT(I32) | BIT(U32), "an array of i32"},
    [GK_KIND_BOOLS] = {0, BIT(BOOL), "an array of bool"},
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
    if ((kind == GK_KIND_PER_LAYER && n_layers > 0 && count != n_layers) ||
        (kind == GK_KIND_PERIOD && count > GK_MAX_LAYERS)) {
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

static bool is_listed(gk_string word, const char *list)
{
    for (const char *end; *list; list = end + strspn(end, ", ")) {
        end = list + strcspn(list, ",");
        if ((size_t)(end - list) == word.length && memcmp(list, word.data, word.length) == 0)
            return true;
    }
    return false;
}

const gk_value *gk_judge_choice(gk_judge *judge, const char *key, const char *choices, bool required)
{
    const gk_value *value = gk_judge_key(judge, key, GK_KIND_STRING, required);
    gk_string word;
    if (!gk_value_string(value, &word) || is_listed(word, choices))
        return value;
    gk_report(judge->findings, GK_RULE_BAD_HYPERPARAMETER, gk_judge_at_key(judge, key),
              "it is '%.*s', and llama.cpp takes only: %s", GK_SHOWN(word), choices);
    return NULL;
}

static const gk_value *judge_arch_choice(gk_judge *judge, const char *suffix, const char *choices)
{
    char key[GK_ARCH_KEY_BYTES];
    return gk_judge_at_arch_key(judge, suffix, key).key ? gk_judge_choice(judge, key, choices, false) : NULL;
}

/* llama.cpp reads these for every architecture. */
static void judge_choices(gk_judge *judge)
{
    const gk_arch *arch = judge->hparams.arch;
    char key[GK_ARCH_KEY_BYTES];
    judge_arch_choice(judge, "rope.scaling.type", "none, linear, yarn, longrope");
    judge_arch_choice(judge, "classifier.activation", "gelu, silu, tanh");
    if (gk_value_is(judge_arch_choice(judge, "rope.section_order", "tyxz, zyxt"), "zyxt") && gk_arch_is_known(arch) &&
        !(arch->traits & GK_ARCH_MROPE))
        gk_report(judge->findings, GK_RULE_BAD_HYPERPARAMETER, gk_judge_at_arch_key(judge, "rope.section_order", key),
                  "it is 'zyxt', but the rope of architecture '%s' has no sections", arch->name);
}

/* A list of tensors, and for each whether its activations may have four bits. */
static void judge_precisions(gk_judge *judge)
{
    static const char flags_key[] = "general.tensor_extra.prec_a4";
    gk_array names, flags;
    if (gk_value_array(gk_judge_key(judge, "general.tensor_extra.name", GK_KIND_LABELS, false), &names) &&
        gk_value_array(gk_judge_key(judge, flags_key, GK_KIND_BOOLS, true), &flags) && flags.count != names.count)
        gk_report(judge->findings, GK_RULE_ARRAY_LENGTH, gk_judge_at_key(judge, flags_key),
                  "its length is %zu, but general.tensor_extra.name has %zu names", flags.count, names.count);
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
    judge_choices(judge);
    judge_precisions(judge);
    if (!gk_arch_is_known(arch))
        return;
    judge_rows(judge, common_keys, true);
    for (const gk_key_row *const *rows = arch->keys; *rows; rows++)
        judge_rows(judge, *rows, true);
    if ((arch->traits & GK_ARCH_LATENT) && !gk_is_lite(judge->outline, &judge->hparams))
        gk_judge_arch_key(judge, "attention.q_lora_rank", GK_KIND_U32, true);
}
