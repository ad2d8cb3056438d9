/* Checks a LoRA adapter, alone or against its base model. The facts are llama.cpp's, from
 * src/llama-adapter.cpp at commit f5e6915. */
#include "libgguf/arch/products.h"
#include "libgguf/base/text.h"
#include "libgguf/check/model.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define ALPHA "adapter.lora.alpha"
#define EMBEDDING "token_embd.weight"

enum {
    NAME_BYTES = 64, /* llama.cpp loads no longer name, which another rule reports */
};

static bool is_lora_matrix(const gk_tensor *tensor)
{
    return gk_ends_with(tensor->name, ".lora_a") || gk_ends_with(tensor->name, ".lora_b");
}

bool gk_is_lora(const gk_outline *outline)
{
    const bool has_kind = gk_outline_value(outline, "adapter.type") != NULL;
    if (!has_kind && !gk_value_is(gk_outline_value(outline, "general.type"), "adapter"))
        return false;
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_outline_tensor(outline, i)); i++) {
        if (is_lora_matrix(tensor))
            return true;
    }
    /* A whole model, which has a tokenizer, may have kept the keys of an adapter that was merged into it. */
    return has_kind && !gk_outline_value(outline, GK_TOKENIZER_KEY("model"));
}

/* The rank is A's number of rows and B's row length. The embedding's A is transposed, so that a token picks a row. */
static void check_pair(gk_model_check *check, const gk_tensor *a, const gk_tensor *b)
{
    const uint64_t rank = a->shape[gk_ends_with(a->name, "token_embd.weight.lora_a") ? 0 : 1];
    if (rank != b->shape[0])
        GK_REPORT_TENSOR(check, GK_RULE_TENSOR_SHAPE, b, "its rank is %" PRIu64 ", but that of '%s' is %" PRIu64,
                         b->shape[0], a->name, rank);
    else if (a->shape[2] != b->shape[2])
        GK_REPORT_TENSOR(check, GK_RULE_TENSOR_SHAPE, b, "it is for %" PRIu64 " experts, but '%s' is for %" PRIu64,
                         b->shape[2], a->name, a->shape[2]);
}

static void check_matrix(gk_model_check *check, const gk_tensor *matrix)
{
    char name[NAME_BYTES];
    const size_t length = (size_t)snprintf(name, sizeof name, "%s", matrix->name);
    if (length >= sizeof name)
        return;
    const bool is_a = name[length - 1] == 'a';
    name[length - 1] = is_a ? 'b' : 'a';
    const gk_tensor *other = gk_outline_find_tensor(check->outline, name);
    if (!other)
        gk_report(check->findings, GK_RULE_MISSING_TENSOR,
                  (gk_where){.file = gk_at_source_tensor(check, matrix).file, .tensor = name},
                  "it is missing, and llama.cpp needs it to go with '%s'", matrix->name);
    else if (is_a)
        check_pair(check, matrix, other);
}

void gk_check_adapter(gk_model_check *check)
{
    gk_check_key_rows(check, &gk_arch_adapter, gk_arch_adapter.keys);
    const gk_value *value = gk_outline_value(check->outline, ALPHA);
    double alpha;
    if (gk_value_float(value, &alpha) && value->type == GK_VALUE_F32 && !isfinite(alpha))
        GK_REPORT_KEY(check, GK_RULE_BAD_HYPERPARAMETER, ALPHA, "it is %g, and must be a finite number", alpha);

    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_outline_tensor(check->outline, i)); i++) {
        if (is_lora_matrix(tensor))
            check_matrix(check, tensor);
        else if (gk_ends_with(tensor->name, "_norm.weight"))
            GK_REPORT_TENSOR(check, GK_RULE_IGNORED_TENSOR, tensor,
                             "llama.cpp ignores a norm in an adapter, and uses the base model's");
        else
            GK_REPORT_TENSOR(
                check, GK_RULE_EXTRA_TENSOR, tensor,
                "llama.cpp refuses an adapter with a tensor whose name does not end in .lora_a or .lora_b");
    }
}

/* ---- Against its base ---- */

static gk_status find_tie(void *is_tied, const gk_wanted *wanted)
{
    *(bool *)is_tied |= wanted->duplicate && wanted->layer < 0 && strcmp(wanted->name, EMBEDDING) == 0;
    return GK_OK;
}

static bool is_stored_rotated(const gk_outline *base, const char *name)
{
    gk_array names;
    gk_value item;
    bool found = false;
    if (gk_value_array(gk_outline_value(base, "prism.hadamard.inverse_weight_names"), &names)) {
        while (!found && gk_array_next(&names, &item))
            found = gk_value_is(&item, name);
    }
    return found;
}

/* llama.cpp finds a pair by its matrix's name, which the output of a tied model shares with the embedding. */
static void check_embedding(gk_model_check *check, const gk_model_check *base, const gk_tensor *a)
{
    bool is_tied = false;
    gk_arch_walk(base->outline, &base->hparams, find_tie, &is_tied);
    if (is_stored_rotated(base->outline, EMBEDDING))
        GK_REPORT_TENSOR(check, GK_RULE_BASE_MISMATCH, a,
                         "the model's embedding is stored rotated, and takes no adapter");
    else if (is_tied)
        GK_REPORT_TENSOR(check, GK_RULE_BASE_MISMATCH, a,
                         "the model's embedding is its output too, and llama.cpp aborts on an adapter for it");
}

static void check_target(gk_model_check *check, const gk_model_check *base, const gk_tensor *a)
{
    char name[NAME_BYTES];
    const size_t length = (size_t)snprintf(name, sizeof name, "%s", a->name);
    if (length >= sizeof name)
        return;
    name[length - 1] = 'b';
    const gk_tensor *b = gk_outline_find_tensor(check->outline, name);
    name[length - strlen(".lora_a")] = '\0';
    const gk_tensor *target = gk_outline_find_tensor(base->outline, name);
    if (!target)
        GK_REPORT_TENSOR(check, GK_RULE_BASE_MISMATCH, a, "the model has no '%s'", name);
    if (!target || !b)
        return;
    const bool is_embedding = gk_ends_with(name, EMBEDDING);
    const uint64_t columns = is_embedding ? b->shape[1] : a->shape[0];
    const uint64_t rows = is_embedding ? a->shape[1] : b->shape[1];
    if (columns != target->shape[0] || rows != target->shape[1] || a->shape[2] != target->shape[2])
        GK_REPORT_TENSOR(check, GK_RULE_BASE_MISMATCH, a,
                         "its pair is for the shape [%" PRIu64 ", %" PRIu64 ", %" PRIu64
                         "], and the model's '%s' has [%" PRIu64 ", %" PRIu64 ", %" PRIu64 "]",
                         columns, rows, a->shape[2], name, target->shape[0], target->shape[1], target->shape[2]);
    else if (is_embedding)
        check_embedding(check, base, a);
    else if (gk_is_used_bare(base->outline, name))
        GK_REPORT_TENSOR(check, GK_RULE_UNAPPLIED_PAIR, a, "llama.cpp cannot apply an adapter to '%s' in such a model",
                         name);
}

void gk_check_adapter_base(gk_model_check *check, const gk_model_check *base)
{
    gk_string ours = {"", 0};
    gk_string its = {"", 0};
    gk_value_string(gk_outline_value(check->outline, GK_KEY_ARCHITECTURE), &ours);
    gk_value_string(gk_outline_value(base->outline, GK_KEY_ARCHITECTURE), &its);
    if (!gk_same_text(ours, its)) {
        GK_REPORT_KEY(check, GK_RULE_BASE_MISMATCH, GK_KEY_ARCHITECTURE, "it is '%.*s', and the model's is '%.*s'",
                      GK_SHOWN(ours), GK_SHOWN(its));
        return;
    }
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_outline_tensor(check->outline, i)); i++) {
        if (gk_ends_with(tensor->name, ".lora_a"))
            check_target(check, base, tensor);
    }
}
