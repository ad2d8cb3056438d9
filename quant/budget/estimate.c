/* Estimates the importance of the output matrix. That matrix reads the last norm's result: a vector of mean square 1,
 * times a weight, plus a bias. The last layer hardly changes which elements of the vector are large, so the importance
 * matrix's entries for that layer show them. */
#include "quant/budget/budget.h"

#include "libgguf/base/checked.h"
#include "quant/kernels/decode.h"
#include "quant/kernels/formats.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The share of the vector that is taken to be spread evenly, whatever the last layer shows. */
#define EVEN_SHARE 0.15f

/* Matrices that read a layer's norm, the nearest to the output first. */
static const struct {
    const char *norm, *reader;
} witnesses[] = {
    {"ffn_norm", "ffn_up.weight"},
    {"ffn_norm", "ffn_gate_inp.weight"},
    {"attn_norm", "attn_q.weight"},
    {"attn_norm", "attn_qkv.weight"},
};

/* Each has a value for each column. */
typedef struct norm {
    float *weight, *bias;
} norm;

const gk_tensor *gk_logits_matrix(const gk_model *model)
{
    return gk_model_find_tensor(model, gk_is_tied(model) ? "token_embd.weight" : "output.weight");
}

static const gk_tensor *find_vector(const gk_model *model, const char *stem, const char *suffix, uint64_t length)
{
    char name[96];
    snprintf(name, sizeof name, "%s.%s", stem, suffix);
    const gk_tensor *tensor = gk_model_find_tensor(model, name);
    return tensor && tensor->n_weights == length && gk_format_of(tensor->type) ? tensor : NULL;
}

static gk_status read_norm(const gk_model *model, const char *stem, size_t n, norm out, bool *found, gk_error *err)
{
    const gk_tensor *weight = find_vector(model, stem, "weight", n);
    const gk_tensor *bias = find_vector(model, stem, "bias", n);
    *found = weight != NULL;
    memset(out.bias, 0, n * sizeof *out.bias);
    if (weight)
        GK_TRY(gk_decode_weights(model, weight, 0, n, out.weight, err));
    return bias ? gk_decode_weights(model, bias, 0, n, out.bias, err) : GK_OK;
}

/* Turns the mean squares of a norm's outputs into those of the vector that it scales, whose mean is at most 1. */
static void undo_norm(norm used, size_t n, float *squares)
{
    double sum = 0;
    for (size_t i = 0; i < n; i++) {
        const float square = squares[i] / (used.weight[i] * used.weight[i] + used.bias[i] * used.bias[i]);
        squares[i] = isfinite(square) ? fminf(square, (float)n) : 1; /* a weight of zero hides it */
        sum += squares[i];
    }
    const float gain = sum > (double)n ? (float)((double)n / sum) : 1;
    for (size_t i = 0; i < n; i++)
        squares[i] = EVEN_SHARE + (1 - EVEN_SHARE) * gain * squares[i];
}

static gk_status find_squares(const gk_plan *plan, size_t n, norm scratch, float *squares, gk_error *err)
{
    int64_t last = -1;
    for (size_t i = 0; i < plan->n_steps; i++) {
        const int64_t layer = gk_layer_of(plan->steps[i].source->name);
        last =
            layer > last && plan->imatrix && gk_imatrix_find(plan->imatrix, plan->steps[i].source->name) ? layer : last;
    }
    for (size_t i = 0; i < GK_COUNT_OF(witnesses) && last >= 0; i++) {
        const gk_tensor *reader = gk_find_in_layer(plan->model, last, witnesses[i].reader);
        const gk_imatrix_entry *entry = reader ? gk_imatrix_find(plan->imatrix, reader->name) : NULL;
        if (!entry || entry->n_values != n)
            continue;
        char stem[64];
        bool found;
        snprintf(stem, sizeof stem, "blk.%lld.%s", (long long)last, witnesses[i].norm);
        GK_TRY(read_norm(plan->model, stem, n, scratch, &found, err));
        if (!found)
            continue;
        GK_TRY(gk_imatrix_read(plan->imatrix, entry, 0, n, squares, err));
        undo_norm(scratch, n, squares);
        return GK_OK;
    }
    for (size_t i = 0; i < n; i++)
        squares[i] = 1;
    return GK_OK;
}

static gk_status estimate(const gk_plan *plan, size_t n, norm last, float *values, bool *found, gk_error *err)
{
    GK_TRY(find_squares(plan, n, last, values, err));
    GK_TRY(read_norm(plan->model, "output_norm", n, last, found, err));
    bool any_positive = false;
    for (size_t i = 0; i < n && *found; i++) {
        values[i] = values[i] * last.weight[i] * last.weight[i] + last.bias[i] * last.bias[i];
        any_positive |= values[i] > 0;
        *found = isfinite(values[i]); /* the run reports a norm that is not finite */
    }
    *found &= any_positive;
    return GK_OK;
}

gk_status gk_plan_estimate_importance(gk_plan *plan, gk_error *err)
{
    const gk_tensor *matrix = gk_logits_matrix(plan->model);
    const size_t n = matrix ? matrix->shape[0] : 0;
    if (n == 0 || matrix->shape[2] > 1 || !find_vector(plan->model, "output_norm", "weight", n))
        return GK_OK;
    float *memory = calloc(n, 3 * sizeof *memory);
    if (!memory)
        return gk_fail_memory(err);
    bool found = false;
    const gk_status status = estimate(plan, n, (norm){memory + n, memory + 2 * n}, memory, &found, err);
    if (status == GK_OK && found)
        plan->estimate = (gk_imatrix_entry){.n_values = n, .values = memory};
    else
        free(memory);
    return status;
}
