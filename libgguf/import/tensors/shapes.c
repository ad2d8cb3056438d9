/* Checks the tensors against the names and shapes that llama.cpp asks for in the architecture. */
#include "libgguf/import/import.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DENSE "dense_2.weight"

typedef struct walk {
    gk_import *job;
    bool is_tied;
    gk_error *err;
} walk;

static gk_status fail_missing(gk_import *job, const char *gguf_name, size_t expert, gk_error *err)
{
    char name[256];
    gk_stored_name(job, gguf_name, expert, name, sizeof name);
    const bool is_output = strcmp(gguf_name, GK_OUTPUT_TENSOR) == 0;
    return GK_FOLDER_FAIL(job->folder, "", err, GK_ERR_FORMAT, "tensor '%s' is missing%s", name,
                          is_output ? " (`settings` tie_word_embeddings=true uses the embedding in its place)" : "");
}

/* Dimensions of length 1 do not change the order of the values. */
static bool is_same_but_for_ones(const uint64_t *a, const uint64_t *b)
{
    for (size_t i = 0, j = 0;; i++, j++) {
        while (i < GK_MAX_DIMS && a[i] == 1)
            i++;
        while (j < GK_MAX_DIMS && b[j] == 1)
            j++;
        if (i == GK_MAX_DIMS || j == GK_MAX_DIMS || a[i] != b[j])
            return i == GK_MAX_DIMS && j == GK_MAX_DIMS;
    }
}

static gk_status check_shape(gk_import *job, const char *gguf_name, const gk_stored *stored, const uint64_t *shape,
                             gk_error *err)
{
    if (is_same_but_for_ones(stored->shape, shape))
        return GK_OK;
    const uint64_t n_rows = stored->shape[1];
    const bool is_as_wide = stored->shape[0] == shape[0] && stored->n_dims == 2;
    const uint32_t head = job->hparams.layers[0].key_length;
    if (is_as_wide && strstr(gguf_name, "attn_q.weight") && n_rows == (uint64_t)head * job->hparams.layers[0].n_heads) {
        gk_fail(err, GK_ERR_UNSUPPORTED,
                "llama.cpp's %s cannot have a head_dim of %u, only hidden_size over num_attention_heads",
                job->family->info.architecture, head);
        return gk_store_blame(&job->store, stored, GK_ERR_UNSUPPORTED, err);
    }
    char cause[96] = "the two are of different models";
    if (gk_key_is_among(gguf_name, GK_KEYS("*_scale")))
        snprintf(cause, sizeof cause, "llama.cpp has one scale for a layer's cache" GK_SKIP_HINT);
    if (is_as_wide && strcmp(gguf_name, GK_EMBEDDING_TENSOR) == 0)
        snprintf(cause, sizeof cause, "if the embedding was resized, give `settings` vocab_size=%" PRIu64, n_rows);
    gk_fail(err, GK_ERR_FORMAT, "its shape is [%s], but " GK_CONFIG_FILE " gives [%s]: %s",
            gk_print_shape(stored->shape, GK_SHAPE_REVERSED).text, gk_print_shape(shape, GK_SHAPE_REVERSED).text,
            cause);
    return gk_store_blame(&job->store, stored, GK_ERR_FORMAT, err);
}

/* `shape` is that of all the parts together. */
static gk_status check_joined(gk_import *job, const gk_transform *t, const uint64_t *shape, gk_error *err)
{
    uint64_t n_values = 0;
    bool has_rows = true;
    for (size_t i = 0; i < t->n_parts; i++) {
        n_values += gk_part_length(t, i);
        has_rows &= t->is_reshaped || t->tensor.n_dims == 1 || t->parts[i].stored->shape[0] == shape[0];
    }
    if (has_rows && n_values == t->part_length)
        return GK_OK;
    const gk_stored *first = t->parts[0].stored;
    const gk_stored *last = t->parts[t->n_parts - 1].stored;
    gk_fail(err, GK_ERR_FORMAT, "its shape is [%s] and that of '%.200s' is [%s], but joined they must give [%s]",
            gk_print_shape(first->shape, GK_SHAPE_REVERSED).text, last->name,
            gk_print_shape(last->shape, GK_SHAPE_REVERSED).text, gk_print_shape(shape, GK_SHAPE_REVERSED).text);
    return gk_store_blame(&job->store, first, GK_ERR_FORMAT, err);
}

gk_status gk_tensor_give_shape(gk_import *job, gk_transform *t, const uint64_t *shape, gk_error *err)
{
    memcpy(t->tensor.shape, shape, sizeof t->tensor.shape);
    t->tensor.n_dims = shape[3] > 1 ? 4 : shape[2] > 1 ? 3 : shape[1] > 1 ? 2 : 1;
    if (t->values)
        return GK_OK;
    for (size_t i = 0; i < t->n_parts; i++) {
        if (!t->parts[i].stored)
            return fail_missing(job, t->tensor.name, i, err);
    }
    const gk_stored *first = t->parts[0].stored;
    t->tensor.shard = first->file;
    t->tensor.offset = first->offset;
    uint64_t stored_shape[GK_MAX_DIMS];
    GK_TRY(gk_store_blame(&job->store, first, gk_transform_chain(t, job, stored_shape, err), err));
    if (t->is_joined)
        return check_joined(job, t, stored_shape, err);
    for (size_t i = 0; i < t->n_parts; i++) {
        if (!t->is_reshaped || gk_count_values(t->parts[i].stored->shape) != t->part_length)
            GK_TRY(check_shape(job, t->tensor.name, t->parts[i].stored, stored_shape, err));
    }
    return GK_OK;
}

/* Whether a tensor that is not there is the gate of experts that are. */
static bool lacks_gate(const gk_transforms *all, const gk_wanted *wanted)
{
    char up[64];
    snprintf(up, sizeof up, "blk.%" PRId64 ".ffn_up_exps.weight", wanted->layer);
    return strstr(wanted->name, "ffn_gate_exps.weight") && gk_transform_find(all, up);
}

static gk_status visit(void *context, const gk_wanted *wanted)
{
    const walk *w = context;
    gk_transforms *all = &w->job->transforms;
    const bool is_output = strcmp(wanted->name, GK_OUTPUT_TENSOR) == 0;
    gk_transform *t = gk_transform_find(all, wanted->name);
    if (!t && is_output && w->is_tied && !wanted->optional) { /* llama.cpp cannot tie it, so it gets a copy */
        GK_TRY(gk_transform_add(all, GK_OUTPUT_TENSOR, 1, &t, w->err));
        const gk_transform *embedding = gk_transform_find(all, GK_EMBEDDING_TENSOR);
        t->parts[0] = embedding->parts[0];
        memcpy(t->steps, embedding->steps, sizeof t->steps);
    }
    const gk_stored *stored = t && t->n_parts == 1 ? t->parts[0].stored : NULL;
    if (stored && stored->n_dims == 1 && wanted->row->any_shape) /* as a vector it is safe from llama-quantize too */
        return gk_tensor_give_shape(w->job, t, (uint64_t[GK_MAX_DIMS]){gk_count_values(wanted->shape), 1, 1, 1},
                                    w->err);
    if (t) {
        GK_TRY(gk_tensor_give_shape(w->job, t, wanted->shape, w->err));
        if (wanted->row->needs_f32)
            t->tensor.type = GK_TYPE_F32;
        return GK_OK;
    }

    /* llama.cpp would load the model without these, and compute something else. */
    const bool is_needed = (is_output && !w->is_tied) || lacks_gate(all, wanted) ||
                           strstr(wanted->name, ".nextn.eh_proj.weight") ||
                           (w->job->family->needs && w->job->family->needs(w->job, wanted->name));
    return wanted->optional && !is_needed ? GK_OK : fail_missing(w->job, wanted->name, 0, w->err);
}

static uint32_t count_rows(const gk_transform *matrix)
{
    return (uint32_t)gk_min(gk_max(matrix->parts[0].stored->shape[1], 1), INT32_MAX);
}

/* The embedding says how many tokens there are. */
static gk_status count_tokens(gk_import *job, gk_error *err)
{
    const gk_transform *embedding = gk_transform_find(&job->transforms, GK_EMBEDDING_TENSOR);
    if (!embedding)
        return fail_missing(job, GK_EMBEDDING_TENSOR, 0, err);
    const gk_status status =
        gk_config_count(job->config, "vocab_size", count_rows(embedding), &job->hparams.n_tokens, err);
    GK_TRY(gk_folder_blame(job->folder, GK_CONFIG_FILE, status, err));
    return gk_metadata_set_count(job, "vocab_size", job->hparams.n_tokens, err);
}

/* The linear layer after pooling, if there is one, says how long an embedding is. */
static gk_status count_outputs(gk_import *job, gk_error *err)
{
    const gk_transform *dense = gk_transform_find(&job->transforms, DENSE);
    if (!dense)
        return gk_transform_find(&job->transforms, "dense_2.bias") ? fail_missing(job, DENSE, 0, err) : GK_OK;
    if (gk_transform_find(&job->transforms, "dense_3.weight")) /* which gives the width back */
        return GK_OK;
    return gk_metadata_set_count(job, "embedding_length_out", count_rows(dense), err);
}

gk_status gk_import_outline(const gk_import *job, gk_outline *out, gk_error *err)
{
    gk_tensor *tensors = calloc(job->transforms.count + 1, sizeof *tensors);
    *out = (gk_outline){.keys = job->writer, .tensors = tensors, .n_tensors = job->transforms.count};
    if (!tensors)
        return gk_fail_memory(err);
    for (size_t i = 0; i < job->transforms.count; i++) {
        tensors[i] = job->transforms.items[i].tensor;
        GK_TRY(gk_names_put(&out->positions, tensors[i].name, strlen(tensors[i].name), i, err));
    }
    return GK_OK;
}

void gk_import_outline_free(gk_outline *outline)
{
    gk_names_free(&outline->positions);
    free((gk_tensor *)outline->tensors);
}

static gk_status walk_tensors(gk_import *job, bool is_tied, gk_error *err)
{
    gk_outline outline;
    gk_status status = gk_import_outline(job, &outline, err);
    if (status == GK_OK)
        status = gk_arch_walk(&outline, &job->hparams, visit, &(walk){job, is_tied, err});
    gk_import_outline_free(&outline);
    return status;
}

/* Refuses what llama.cpp did not ask for, except an output that can only be the embedding again. */
static gk_status refuse_unwanted(gk_import *job, gk_error *err)
{
    for (const gk_transform *t = job->transforms.items; t < job->transforms.items + job->transforms.count; t++) {
        if (t->tensor.n_dims > 0 || strcmp(t->tensor.name, GK_OUTPUT_TENSOR) == 0)
            continue;
        gk_fail(err, GK_ERR_UNSUPPORTED, "llama.cpp's %s has no use for it" GK_SKIP_HINT,
                job->family->info.architecture);
        return gk_store_blame(&job->store, gk_transform_any_stored(t), GK_ERR_UNSUPPORTED, err);
    }
    return GK_OK;
}

gk_status gk_tensors_check(gk_import *job, gk_error *err)
{
    GK_TRY(count_tokens(job, err));
    GK_TRY(count_outputs(job, err));
    job->hparams.rope_length = gk_metadata_count(job, "rope.dimension_count");
    /* An embedding model is often saved without its output matrix, which it never uses. */
    const bool is_embedder = job->pooling != GK_POOLING_NONE && job->pooling != GK_POOLING_RANK;
    GK_TRY(walk_tensors(job, json_is_true(gk_config_get(job->config, "tie_word_embeddings")) || is_embedder, err));
    return refuse_unwanted(job, err);
}

gk_status gk_tensors_finish(gk_import *job, gk_error *err)
{
    gk_transforms *all = &job->transforms;
    gk_transform *t = gk_transform_find(all, GK_OUTPUT_TENSOR);
    if (t && t->tensor.n_dims == 0) {
        gk_folder_warn(job->folder, "", "'%.200s' is left out, since llama.cpp's %s uses the embedding in its place",
                       t->parts[0].stored->name, job->family->info.architecture);
        free((char *)t->tensor.name);
        free(t->parts);
        *t = all->items[--all->count];
    }
    return gk_transforms_order(all, err);
}
