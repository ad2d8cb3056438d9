/* Whether the keys that llama.cpp reads are there, with the types that it reads them as. */
#include "libgguf/arch/models/parts.h"
#include "libgguf/check/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    N_ROPE_SECTIONS = 4,
};

/* Every architecture of llama.cpp's reads these alike, so they hold for a stranger that has them. */
static const gk_key_row core_keys[] = {
    NEEDS("block_count", U32),
    NEEDS("context_length", U32),
    NEEDS("embedding_length", U32),
    NEEDS("attention.head_count", PER_LAYER),
    TAKES("attention.head_count_kv", PER_LAYER),
    TAKES("feed_forward_length", PER_LAYER),
    {"rope.scaling.type", GK_KIND_STRING, .choices = "none, linear, yarn, longrope"},
    {"classifier.activation", GK_KIND_STRING, .choices = "gelu, silu, tanh"},
    {"rope.section_order", GK_KIND_STRING, .choices = "tyxz, zyxt"},
    {0},
};

/* So does it these, but a newer architecture may give them other forms. */
static const gk_key_row common_keys[] = {
    TAKES("embedding_length_out", U32),
    TAKES("pooling_type", U32),
    TAKES("classifier.pooling_type", U32),
    TAKES("classifier_free_guidance", BOOL),
    TAKES("nextn_predict_layers", U32),
    TAKES("expert_count", U32),
    TAKES("expert_used_count", PER_LAYER),
    TAKES("expert_group_count", U32),
    TAKES("expert_group_used_count", U32),
    TAKES("attention.causal", BOOL),
    TAKES("attention.key_length", U32),
    TAKES("attention.value_length", U32),
    TAKES("attention.key_length_swa", U32),
    TAKES("attention.value_length_swa", U32),
    TAKES("rope.dimension_count", U32),
    TAKES("rope.dimension_count_swa", U32),
    TAKES("rope.freq_base", F32),
    TAKES("rope.scaling.alpha", F32),
    TAKES("rope.scaling.factor", F32),
    TAKES("rope.scaling.attn_factor", F32),
    TAKES("rope.scaling.finetuned", BOOL),
    TAKES("rope.scaling.original_context_length", U32),
    TAKES("classifier.output_labels", LABELS),
    TAKES("decision.labels", LABELS),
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

/* Checks a key, and records whether its fault leaves the tensors' shapes unknown. */
static void judge_sizing_key(gk_judge *judge, const char *key, gk_key_kind kind, bool required)
{
    if (!gk_judge_key(judge, key, kind, required) && (kind == GK_KIND_U32 || kind == GK_KIND_PER_LAYER)) {
        const gk_value *wrong = gk_outline_value(judge->outline, key);
        uint64_t number; /* an integer of another type still says what was meant */
        judge->sizes_unsure |= wrong ? !gk_value_uint(wrong, &number) : required;
    }
}

void gk_judge_arch_key(gk_judge *judge, const char *suffix, gk_key_kind kind, bool required)
{
    char key[GK_ARCH_KEY_BYTES];
    if (gk_judge_at_arch_key(judge, suffix, key).key)
        judge_sizing_key(judge, key, kind, required);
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

static void judge_section_order(gk_judge *judge)
{
    const gk_arch *arch = judge->hparams.arch;
    char key[GK_ARCH_KEY_BYTES];
    if (arch->layer && !(arch->traits & GK_ARCH_MROPE) &&
        gk_value_is(gk_outline_arch_value(judge->outline, "rope.section_order"), "zyxt"))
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

void gk_judge_key_rows(gk_judge *judge, const gk_arch *arch, const gk_key_row *rows)
{
    const gk_scope at = {judge->outline, &judge->hparams, -1, judge->hparams.layers};
    for (const gk_key_row *row = rows; row->name; row++) {
        char buffer[GK_ARCH_KEY_BYTES];
        const char *key = arch->companion ? row->name : gk_judge_at_arch_key(judge, row->name, buffer).key;
        const bool required = row->required && arch->keys; /* an unknown architecture may do without any key */
        if (!key || (row->when && !row->when(&at)))
            continue;
        if (row->choices)
            gk_judge_choice(judge, key, row->choices, required);
        else
            judge_sizing_key(judge, key, row->kind, required);
    }
}

void gk_judge_keys(gk_judge *judge)
{
    const gk_arch *arch = judge->hparams.arch;
    gk_judge_key(judge, "general.name", GK_KIND_STRING, false);
    gk_judge_key(judge, "general.file_type", GK_KIND_U32, false);
    gk_judge_key_rows(judge, arch, core_keys);
    judge_section_order(judge);
    judge_precisions(judge);
    if (arch->keys) {
        gk_judge_key_rows(judge, arch, common_keys);
        gk_judge_key_rows(judge, arch, arch->keys);
    }
}
