/* Checks a LoRA adapter, as far as is possible without its base model. The facts are llama.cpp's, from
 * src/llama-adapter.cpp at commit f5e6915. */
#include "libgguf/base/text.h"
#include "libgguf/check/model.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define ALPHA "adapter.lora.alpha"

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
