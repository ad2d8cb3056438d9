/* Finds tensors that are missing, are extra, or have the wrong shape or type. */
#include "libgguf/arch/models/dims.h"
#include "libgguf/arch/roles.h"
#include "libgguf/base/text.h"
#include "libgguf/check/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct tensor_check {
    gk_model_check *check;
    bool *used;                      /* by a tensor's index */
    bool has_tensors[GK_MAX_LAYERS]; /* by layer */
    int64_t reported_until;          /* the empty layers before this one need no further finding */
} tensor_check;

static void report_vocabulary(gk_model_check *check, const gk_tensor *tensor, uint64_t n_rows)
{
    GK_REPORT_TENSOR(check, GK_RULE_VOCABULARY_SIZE, tensor,
                     "it is made for %" PRIu64 " tokens, but the vocabulary has %" PRIu32, n_rows,
                     check->hparams.n_tokens);
}

static void check_shape(gk_model_check *check, const gk_wanted *wanted)
{
    const gk_tensor *tensor = wanted->tensor;
    size_t axis = 0;
    while (axis < GK_MAX_DIMS && tensor->shape[axis] == wanted->shape[axis])
        axis++;
    uint64_t n_weights = 1;
    for (size_t i = 0; i < GK_MAX_DIMS; i++)
        n_weights = times(n_weights, wanted->shape[i]);
    if (axis == GK_MAX_DIMS || check->shapes_unknown || (wanted->row->any_shape && n_weights == tensor->n_weights))
        return;
    const gk_length *length = &wanted->lengths[axis];
    if (length->counts_tokens)
        report_vocabulary(check, tensor, tensor->shape[axis]);
    else if (length->key && !gk_outline_arch_value(check->outline, length->key))
        gk_check_arch_key(check, length->key, GK_KIND_U32, true);
    else
        GK_REPORT_TENSOR(check, GK_RULE_TENSOR_SHAPE, tensor, "its shape is [%s], but should be [%s]%s%s",
                         gk_print_shape(tensor->shape, GK_SHAPE_PLAIN).text,
                         gk_print_shape(wanted->shape, GK_SHAPE_PLAIN).text, length->meaning ? ", by " : "",
                         length->meaning ? length->meaning : "");
}

static void report_missing(tensor_check *t, const gk_wanted *wanted)
{
    const gk_hparams *hparams = &t->check->hparams;
    const gk_where where = {.file = gk_model_shard_path(t->check->outline->model, 0), .tensor = wanted->name};
    const int64_t layer = gk_layer_of(wanted->name);
    if (layer < 0 || t->has_tensors[layer]) {
        gk_report(t->check->findings, GK_RULE_MISSING_TENSOR, where, "it is missing, and architecture '%s' needs it",
                  hparams->arch->name);
    } else if (layer >= t->reported_until) {
        for (t->reported_until = layer + 1;
             t->reported_until < hparams->n_layers && !t->has_tensors[t->reported_until];)
            t->reported_until++;
        char layers[64];
        if (t->reported_until == layer + 1)
            snprintf(layers, sizeof layers, "layer %" PRId64, layer);
        else
            snprintf(layers, sizeof layers, "layers %" PRId64 " to %" PRId64, layer, t->reported_until - 1);
        gk_report(t->check->findings, GK_RULE_MISSING_TENSOR, where,
                  "it is missing, with all of %s; block_count is %" PRIu32, layers, hparams->n_layers);
    }
}

static gk_status visit(void *context, const gk_wanted *wanted)
{
    tensor_check *t = context;
    if (wanted->duplicate)
        return GK_OK;
    if (wanted->tensor) {
        t->used[wanted->tensor->index] = true;
        check_shape(t->check, wanted);
        gk_check_type(t->check, wanted);
    } else if (!wanted->optional) {
        report_missing(t, wanted);
    }
    return GK_OK;
}

static void report_extra(const tensor_check *t, const gk_tensor *tensor)
{
    const gk_hparams *hparams = &t->check->hparams;
    if (gk_layer_of(tensor->name) >= hparams->n_layers)
        GK_REPORT_TENSOR(t->check, GK_RULE_EXTRA_TENSOR, tensor, "it is past the last layer; block_count is %" PRIu32,
                         hparams->n_layers);
    else
        GK_REPORT_TENSOR(t->check, GK_RULE_EXTRA_TENSOR, tensor,
                         "architecture '%s' has no use for it, with these hyperparameters", hparams->arch->name);
}

static gk_status check_against_schema(gk_model_check *check, gk_error *err)
{
    const gk_hparams *hparams = &check->hparams;
    const uint32_t n_main = hparams->n_layers - hparams->n_mtp_layers;
    tensor_check t = {.check = check, .used = calloc(gk_model_tensor_count(check->outline->model) + 1, sizeof *t.used)};
    if (!t.used)
        return gk_fail_memory(err);
    const gk_tensor *tensor;
    bool has_main = false;
    for (size_t i = 0; (tensor = gk_outline_tensor(check->outline, i)); i++) {
        const int64_t layer = gk_layer_of(tensor->name);
        if (layer >= 0 && layer < GK_MAX_LAYERS)
            t.has_tensors[layer] = true;
        has_main |= layer >= 0 && layer < n_main;
    }
    if (hparams->n_mtp_layers > 0 && !has_main) /* the file holds only those layers, for speculative decoding */
        t.reported_until = n_main;

    const gk_status status = gk_arch_walk(check->outline, hparams, visit, &t);
    for (size_t i = 0; (tensor = gk_outline_tensor(check->outline, i)); i++) {
        if (!t.used[tensor->index])
            report_extra(&t, tensor);
    }
    free(t.used);
    return status;
}

gk_status gk_check_tensors(gk_model_check *check, gk_error *err)
{
    if (check->shapes_unknown)
        return GK_OK;
    if (check->hparams.arch->layer)
        return check_against_schema(check, err);
    const gk_tensor *embedding = gk_outline_find_tensor(check->outline, "token_embd.weight");
    if (embedding && embedding->shape[1] < check->hparams.n_tokens) /* some architectures pad it */
        report_vocabulary(check, embedding, embedding->shape[1]);
    return GK_OK;
}
