/* Tensors that are missing, left over or of the wrong shape. */
#include "libgguf/arch/roles.h"
#include "libgguf/check/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SHAPE_BYTES = GK_MAX_DIMS * sizeof "18446744073709551615, ",
};

typedef struct tally {
    gk_judge *judge;
    uint32_t n_main;                 /* the layers before those for multi-token prediction */
    bool *used;                      /* by a tensor's index */
    bool has_tensors[GK_MAX_LAYERS]; /* by layer */
    int64_t quiet_until;             /* layers before this one have been reported as missing whole */
} tally;

static const char *shape_text(const uint64_t shape[GK_MAX_DIMS], char text[SHAPE_BYTES])
{
    size_t n_dims = GK_MAX_DIMS, length = 0;
    while (n_dims > 1 && shape[n_dims - 1] == 1)
        n_dims--;
    for (size_t i = 0; i < n_dims; i++)
        length += (size_t)snprintf(text + length, SHAPE_BYTES - length, "%s%" PRIu64, i ? ", " : "", shape[i]);
    return text;
}

static void report_vocabulary(gk_judge *judge, const gk_tensor *tensor, uint64_t n_rows)
{
    gk_report(judge->findings, GK_RULE_VOCABULARY_SIZE, gk_judge_at_tensor(judge, tensor),
              "it is made for %" PRIu64 " tokens, but the vocabulary has %" PRIu32, n_rows, judge->hparams.n_tokens);
}

static void judge_shape(gk_judge *judge, const gk_wanted *wanted)
{
    const gk_tensor *tensor = wanted->tensor;
    size_t axis = 0;
    while (axis < GK_MAX_DIMS && tensor->shape[axis] == wanted->shape[axis])
        axis++;
    if (axis == GK_MAX_DIMS || judge->sizes_unsure)
        return;
    const gk_length *length = &wanted->lengths[axis];
    char is[SHAPE_BYTES], ought[SHAPE_BYTES];
    if (length->counts_tokens)
        report_vocabulary(judge, tensor, tensor->shape[axis]);
    else if (length->key && !gk_outline_arch_value(judge->outline, length->key))
        gk_judge_arch_key(judge, length->key, GK_KIND_U32, true);
    else
        gk_report(judge->findings, GK_RULE_TENSOR_SHAPE, gk_judge_at_tensor(judge, tensor),
                  "its shape is [%s], but should be [%s]%s%s", shape_text(tensor->shape, is),
                  shape_text(wanted->shape, ought), length->meaning ? ", by " : "",
                  length->meaning ? length->meaning : "");
}

/* ggml's operations on single elements take no second operand of another type than the first, which is F32. */
static void judge_type(gk_judge *judge, const gk_wanted *wanted)
{
    const gk_tensor *tensor = wanted->tensor;
    const gk_op op = gk_use_of(tensor->name, tensor->n_weights > tensor->shape[0] ? 2 : 1).op;
    const bool needs_f32 =
        op == GK_OP_MUL || op == GK_OP_ADD || op == GK_OP_ADD_ID || op == GK_OP_SCALE || op == GK_OP_ROPE;
    if (tensor->type == GK_TYPE_F32 || !gk_type_name(tensor->type))
        return;
    if (wanted->row->needs_f32)
        gk_report(judge->findings, GK_RULE_TENSOR_TYPE, gk_judge_at_tensor(judge, tensor),
                  "its type is %s, but llama.cpp loads only F32", gk_type_name(tensor->type));
    else if (needs_f32)
        gk_report(judge->findings, GK_RULE_TENSOR_TYPE, gk_judge_at_tensor(judge, tensor),
                  "its type is %s, but the operation that reads it, %s, needs F32", gk_type_name(tensor->type),
                  gk_op_name(op));
}

static void report_missing(tally *t, const gk_wanted *wanted)
{
    const gk_hparams *hparams = &t->judge->hparams;
    const gk_where where = {.file = gk_model_shard_path(t->judge->outline->model, 0), .tensor = wanted->name};
    const int64_t layer = gk_layer_of(wanted->name);
    if (layer < 0 || t->has_tensors[layer]) {
        gk_report(t->judge->findings, GK_RULE_MISSING_TENSOR, where, "it is missing, and architecture '%s' needs it",
                  hparams->arch->name);
    } else if (layer >= t->quiet_until) {
        for (t->quiet_until = layer; t->quiet_until < t->n_main && !t->has_tensors[t->quiet_until];)
            t->quiet_until++;
        char layers[64];
        if (t->quiet_until == layer + 1)
            snprintf(layers, sizeof layers, "layer %" PRId64, layer);
        else
            snprintf(layers, sizeof layers, "layers %" PRId64 " to %" PRId64, layer, t->quiet_until - 1);
        gk_report(t->judge->findings, GK_RULE_MISSING_TENSOR, where,
                  "it is missing, with all of %s; block_count is %" PRIu32, layers, hparams->n_layers);
    }
}

static gk_status visit(void *context, const gk_wanted *wanted)
{
    tally *t = context;
    if (wanted->duplicate || wanted->layer >= t->n_main)
        return GK_OK;
    if (wanted->tensor) {
        t->used[wanted->tensor->index] = true;
        judge_shape(t->judge, wanted);
        judge_type(t->judge, wanted);
    } else if (!wanted->optional) {
        report_missing(t, wanted);
    }
    return GK_OK;
}

/* Some converters count the multi-token-prediction layers in block_count, and some put them after it. */
static bool is_mtp(const tally *t, int64_t layer)
{
    const gk_hparams *hparams = &t->judge->hparams;
    return layer >= t->n_main && layer < hparams->n_layers + hparams->n_mtp_layers;
}

static void report_extra(const tally *t, const gk_tensor *tensor)
{
    const gk_hparams *hparams = &t->judge->hparams;
    const gk_where where = gk_judge_at_tensor(t->judge, tensor);
    if (gk_layer_of(tensor->name) >= hparams->n_layers)
        gk_report(t->judge->findings, GK_RULE_EXTRA_TENSOR, where, "it is past the last layer; block_count is %" PRIu32,
                  hparams->n_layers);
    else
        gk_report(t->judge->findings, GK_RULE_EXTRA_TENSOR, where,
                  "architecture '%s' has no use for it, with these hyperparameters", hparams->arch->name);
}

static gk_status judge_known(gk_judge *judge, gk_error *err)
{
    const gk_hparams *hparams = &judge->hparams;
    tally t = {.judge = judge,
               .n_main = hparams->n_layers - hparams->n_mtp_layers,
               .used = calloc(gk_model_tensor_count(judge->outline->model) + 1, sizeof *t.used)};
    if (!t.used)
        return gk_fail_memory(err);
    const gk_tensor *tensor;
    bool has_main = false;
    for (size_t i = 0; (tensor = gk_outline_tensor(judge->outline, i)); i++) {
        const int64_t layer = gk_layer_of(tensor->name);
        if (layer >= 0 && layer < t.n_main)
            has_main = t.has_tensors[layer] = true;
    }
    if (hparams->n_mtp_layers > 0 && !has_main) /* a file of those layers alone, to draft for the whole model */
        t.quiet_until = t.n_main;

    const gk_status status = gk_arch_walk(judge->outline, hparams, visit, &t);
    for (size_t i = 0; (tensor = gk_outline_tensor(judge->outline, i)); i++) {
        if (!t.used[tensor->index] && !is_mtp(&t, gk_layer_of(tensor->name)))
            report_extra(&t, tensor);
    }
    free(t.used);
    return status;
}

gk_status gk_judge_tensors(gk_judge *judge, gk_error *err)
{
    if (judge->sizes_unsure)
        return GK_OK;
    if (judge->hparams.arch->layer)
        return judge_known(judge, err);
    const gk_tensor *embedding = gk_outline_find_tensor(judge->outline, "token_embd.weight");
    if (embedding && embedding->shape[1] < judge->hparams.n_tokens) /* some architectures pad it */
        report_vocabulary(judge, embedding, embedding->shape[1]);
    return GK_OK;
}
