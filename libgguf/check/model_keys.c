/* Whether the keys that llama.cpp reads are there, with the types that it reads them as. */
#include "libgguf/arch/models/parts.h"
#include "libgguf/check/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    N_ROPE_SECTIONS = 4,
};

PREDICATE(lacks_rope_factor, !gk_outline_arch_value(at->outline, "rope.scaling.factor"))
PREDICATE(has_heads, at->sizes->n_heads > 0)

/* llama.cpp reads these in the same way for every architecture, so their types are checked in an unknown one too. */
static const gk_key_row core_keys[] = {
    NEEDS("block_count", U32),
    NEEDS("context_length", U32),
    NEEDS("embedding_length", U32),
    TAKES("attention.head_count", PER_LAYER),
    TAKES("attention.head_count_kv", PER_LAYER),
    TAKES("feed_forward_length", PER_LAYER),
    {"rope.scaling.type", GK_KIND_STRING, .choices = "none, linear, yarn, longrope"},
    {"classifier.activation", GK_KIND_STRING, .choices = "gelu, silu, tanh"},
    {"rope.section_order", GK_KIND_STRING, .choices = "tyxz, zyxt"},
    {0},
};

/* llama.cpp reads these for every architecture too, but a newer architecture may give them other types. */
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
    {"attention.key_length", GK_KIND_U32, .when = has_heads},
    {"attention.value_length", GK_KIND_U32, .when = has_heads},
    TAKES("attention.key_length_swa", U32),
    TAKES("attention.value_length_swa", U32),
    {"rope.dimension_count", GK_KIND_U32, .when = has_heads},
    TAKES("rope.dimension_count_swa", U32),
    TAKES("rope.freq_base", F32),
    TAKES("rope.scaling.alpha", F32),
    TAKES("rope.scaling.factor", F32),
    {"rope.scale_linear", GK_KIND_F32, .when = lacks_rope_factor},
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

/* For each kind of key, the types that llama.cpp accepts as a single value and as an array's items. */
static const struct {
    unsigned alone;
    unsigned items;
    const char *words;
} kinds[] = {
    [GK_KIND_U32] = {BIT(U32), 0, "u32"},
    [GK_KIND_I32] = {BIT(I32), 0, "i32"},
    [GK_KIND_F32] = {BIT(F32), 0, "f32"},
    [GK_KIND_BOOL] = {BIT(BOOL), 0, "bool"},
    [GK_KIND_STRING] = {BIT(STRING), 0, "string"},
    [GK_KIND_PER_LAYER] = {BIT(U32), INTEGERS, "u32, or an array of u32 or i32"},
    [GK_KIND_PER_MAIN_LAYER] = {BIT(U32), INTEGERS, "u32, or an array of u32, i32 or bool"},
    [GK_KIND_REALS] = {BIT(F32), BIT(F32), "f32, or an array of f32"},
    [GK_KIND_ANY_LIST] = {ANY, INTEGERS, "an array of u32, i32 or bool"},
    [GK_KIND_ANY_REALS] = {ANY, BIT(F32), "an array of f32"},
    [GK_KIND_LIST] = {0, INTEGERS, "an array of u32, i32 or bool"},
    [GK_KIND_U64S] = {0, BIT(U64), "an array of u64"},
    [GK_KIND_SECTIONS] = {BIT(I32), INTEGERS, "an array of i32"},
    [GK_KIND_PERIOD] = {BIT(U32), INTEGERS, "u32, or an array of bool"},
    [GK_KIND_LABELS] = {ANY, BIT(STRING), "an array of string"},
    [GK_KIND_STRINGS] = {0, BIT(STRING), "an array of string"},
    [GK_KIND_SCORES] = {0, BIT(F32) | BIT(I32), "an array of f32 or i32"},
    [GK_KIND_F32S] = {0, BIT(F32), "an array of f32"},
    [GK_KIND_I32S] = {0, BIT(I32), "an array of i32"},
    [GK_KIND_U32S] = {0, BIT(U32), "an array of u32"},
    [GK_KIND_INTEGERS] = {0, BIT(I32) | BIT(U32), "an array of i32"},
    [GK_KIND_BOOLS] = {0, BIT(BOOL), "an array of bool"},
    [GK_KIND_BYTES] = {0, BIT(U8) | BIT(I8), "an array of u8"},
};

static bool has_length(gk_model_check *check, const char *key, gk_key_kind kind, size_t count)
{
    const uint32_t n_layers = gk_hparam_or(check->outline, "block_count", 0);
    if (kind == GK_KIND_SECTIONS && count != N_ROPE_SECTIONS) {
        GK_REPORT_KEY(check, GK_RULE_ARRAY_LENGTH, key, "its length is %zu, and not %d", count, N_ROPE_SECTIONS);
        return false;
    }
    const bool is_per_layer = kind == GK_KIND_PER_LAYER || kind == GK_KIND_PER_MAIN_LAYER || kind == GK_KIND_REALS;
    const bool is_list = kind == GK_KIND_PERIOD || kind == GK_KIND_LIST || kind == GK_KIND_ANY_LIST;
    const uint32_t n_left_out = kind == GK_KIND_PER_MAIN_LAYER ? check->hparams.n_mtp_layers : 0;
    if ((is_per_layer && n_layers > 0 && count != n_layers - n_left_out) || (is_list && count > GK_MAX_LAYERS)) {
        GK_REPORT_KEY(check, GK_RULE_ARRAY_LENGTH, key, "its length is %zu, but block_count is %" PRIu32, count,
                      n_layers);
        return false;
    }
    return true;
}

const gk_value *gk_check_key(gk_model_check *check, const char *key, gk_key_kind kind, bool required)
{
    const gk_value *value = gk_outline_value(check->outline, key);
    if (!value) {
        if (required)
            GK_REPORT_KEY(check, GK_RULE_MISSING_KEY, key, "it is missing; llama.cpp needs it, as %s",
                          kinds[kind].words);
        return NULL;
    }
    gk_array array = {0};
    const bool is_array = gk_value_array(value, &array);
    const gk_value_type type = is_array ? array.type : value->type;
    if (!((is_array ? kinds[kind].items : kinds[kind].alone) & (1U << type))) {
        GK_REPORT_KEY(check, GK_RULE_KEY_TYPE, key, "its type is %s%s, but llama.cpp needs %s",
                      is_array ? "an array of " : "", gk_value_type_name(type), kinds[kind].words);
        return NULL;
    }
    return !is_array || has_length(check, key, kind, array.count) ? value : NULL;
}

/* Checks a key, and records whether its fault leaves the tensors' shapes unknown. */
static void check_sizing_key(gk_model_check *check, const char *key, gk_key_kind kind, bool required)
{
    if (!gk_check_key(check, key, kind, required) &&
        (kind == GK_KIND_U32 || kind == GK_KIND_PER_LAYER || kind == GK_KIND_LIST)) {
        const gk_value *wrong = gk_outline_value(check->outline, key);
        uint64_t number; /* an integer of the wrong type still gives the size */
        check->shapes_unknown |= wrong ? !gk_value_uint(wrong, &number) : required;
    }
}

void gk_check_arch_key(gk_model_check *check, const char *suffix, gk_key_kind kind, bool required)
{
    const char *key = GK_ARCH_KEY(check, suffix);
    if (key)
        check_sizing_key(check, key, kind, required);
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

const gk_value *gk_check_choice(gk_model_check *check, const char *key, const char *choices, bool required)
{
    const gk_value *value = gk_check_key(check, key, GK_KIND_STRING, required);
    gk_string word;
    if (!gk_value_string(value, &word) || is_listed(word, choices))
        return value;
    GK_REPORT_KEY(check, GK_RULE_BAD_HYPERPARAMETER, key, "it is '%.*s', and llama.cpp takes only: %s", GK_SHOWN(word),
                  choices);
    return NULL;
}

static void check_section_order(gk_model_check *check)
{
    const gk_arch *arch = check->hparams.arch;
    if (arch->layer && !(arch->traits & GK_ARCH_MROPE) &&
        gk_value_is(gk_outline_arch_value(check->outline, "rope.section_order"), "zyxt"))
        GK_REPORT_KEY(check, GK_RULE_BAD_HYPERPARAMETER, GK_ARCH_KEY(check, "rope.section_order"),
                      "it is 'zyxt', but the rope of architecture '%s' has no sections", arch->name);
}

/* One key lists tensors, and another says for each of them whether its activations may have four bits. */
static void check_precisions(gk_model_check *check)
{
    static const char flags_key[] = "general.tensor_extra.prec_a4";
    gk_array names, flags;
    if (gk_value_array(gk_check_key(check, "general.tensor_extra.name", GK_KIND_LABELS, false), &names) &&
        gk_value_array(gk_check_key(check, flags_key, GK_KIND_BOOLS, true), &flags) && flags.count != names.count)
        GK_REPORT_KEY(check, GK_RULE_ARRAY_LENGTH, flags_key,
                      "its length is %zu, but general.tensor_extra.name has %zu names", flags.count, names.count);
}

void gk_check_key_rows(gk_model_check *check, const gk_arch *arch, const gk_key_row *rows)
{
    const gk_scope at = GK_MODEL_SCOPE(check->outline, &check->hparams);
    for (const gk_key_row *row = rows; row->name; row++) {
        const char *key = arch->companion || row->whole ? row->name : GK_ARCH_KEY(check, row->name);
        const bool required = row->required && arch->keys; /* no key is required of an unknown architecture */
        if (!key || (row->when && !row->when(&at)))
            continue;
        if (row->holds) {
            if (!check->shapes_unknown && !row->holds(&at))
                GK_REPORT_KEY(check, GK_RULE_BAD_HYPERPARAMETER, key, "it must %s", row->must);
        } else if (row->choices)
            gk_check_choice(check, key, row->choices, required);
        else
            check_sizing_key(check, key, row->kind, required);
    }
}

void gk_check_keys(gk_model_check *check)
{
    const gk_arch *arch = check->hparams.arch;
    gk_check_key(check, "general.name", GK_KIND_STRING, false);
    gk_check_key(check, "general.file_type", GK_KIND_U32, false);
    gk_check_key_rows(check, arch, core_keys);
    check_section_order(check);
    check_precisions(check);
    if (arch->keys) {
        gk_check_key_rows(check, arch, common_keys);
        gk_check_key_rows(check, arch, arch->keys);
    }
}
