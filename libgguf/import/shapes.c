/* Holds the tensors to what llama.cpp asks of the architecture, and settles how each is made. */
#include "libgguf/arch/arch.h"
#include "libgguf/arch/roles.h"
#include "libgguf/base/checked.h"
#include "libgguf/container/container.h"
#include "libgguf/import/checkpoint.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EMBEDDING "token_embd.weight"
#define OUTPUT "output.weight"
#define DENSE "dense_2.weight"

typedef struct judge {
    gk_checkpoint *c;
    bool is_tied;
    gk_error *err;
} judge;

static gk_status fail_missing(const gk_checkpoint *c, const char *gguf_name, size_t expert, gk_error *err)
{
    char name[256];
    gk_stored_name(c, gguf_name, expert, name, sizeof name);
    const bool is_output = strcmp(gguf_name, OUTPUT) == 0;
    gk_fail(err, GK_ERR_FORMAT, "tensor '%s' is missing%s", name,
            is_output ? " (`settings` tie_word_embeddings=true uses the embedding in its place)" : "");
    return gk_folder_blame(&c->folder, "", GK_ERR_FORMAT, err);
}

typedef struct shape_text {
    char text[96];
} shape_text;

/* In the checkpoint's order, which is the reverse of ggml's. */
static shape_text print_shape(const uint64_t shape[GK_MAX_DIMS])
{
    shape_text out = {""};
    size_t n_dims = GK_MAX_DIMS;
    while (n_dims > 1 && shape[n_dims - 1] == 1)
        n_dims--;
    for (size_t at = 0; n_dims-- > 0; at = strlen(out.text))
        snprintf(out.text + at, sizeof out.text - at, "%" PRIu64 "%s", shape[n_dims], n_dims ? ", " : "");
    return out;
}

static gk_status check_shape(const gk_checkpoint *c, const char *gguf_name, const gk_stored *stored,
                             const uint64_t *shape, gk_error *err)
{
    if (memcmp(stored->shape, shape, sizeof stored->shape) == 0)
        return GK_OK;
    const uint64_t n_rows = stored->shape[1];
    const bool is_as_wide = stored->shape[0] == shape[0] && stored->n_dims == 2;
    const uint32_t head = c->hparams.layers[0].key_length;
    if (is_as_wide && strstr(gguf_name, "attn_q.weight") && n_rows == (uint64_t)head * c->hparams.layers[0].n_heads) {
        gk_fail(err, GK_ERR_UNSUPPORTED,
                "llama.cpp's %s cannot have a head_dim of %u, only hidden_size over num_attention_heads",
                c->family->info.architecture, head);
        return gk_store_blame(&c->store, stored, GK_ERR_UNSUPPORTED, err);
    }
    char cause[96] = "the two are of different models";
    if (gk_key_is_among(gguf_name, GK_KEYS("*_scale")))
        snprintf(cause, sizeof cause, "llama.cpp has one scale for a layer's cache" GK_SKIP_HINT);
    if (is_as_wide && strcmp(gguf_name, EMBEDDING) == 0)
        snprintf(cause, sizeof cause, "if the embedding was resized, give `settings` vocab_size=%" PRIu64, n_rows);
    gk_fail(err, GK_ERR_FORMAT, "its shape is [%s], but " GK_CONFIG_FILE " gives [%s]: %s",
            print_shape(stored->shape).text, print_shape(shape).text, cause);
    return gk_store_blame(&c->store, stored, GK_ERR_FORMAT, err);
}

static gk_status locate_parts(const gk_checkpoint *c, gk_transform *t, gk_error *err)
{
    const unsigned flags = t->row->flags;
    const uint64_t *shape = t->tensor.shape;
    const uint64_t n_halves = flags & (GK_NAME_FIRST_HALF | GK_NAME_SECOND_HALF) ? 2 : 1;
    t->transposed = (flags & GK_NAME_TRANSPOSED) && t->tensor.n_dims > 1;
    const uint64_t stored_shape[GK_MAX_DIMS] = {shape[t->transposed], shape[!t->transposed] * n_halves,
                                                flags & GK_NAME_STACKED ? shape[2] : 1, 1};
    for (size_t i = 0; i < t->n_parts; i++) {
        gk_part *part = &t->parts[i];
        if (!part->stored)
            return fail_missing(c, t->tensor.name, i, err);
        GK_TRY(check_shape(c, t->tensor.name, part->stored, stored_shape, err));
        if (flags & GK_NAME_STACKED)
            part->first = (i * n_halves + ((flags & GK_NAME_SECOND_HALF) != 0)) * shape[0] * shape[1];
    }
    t->tensor.shard = t->parts[0].stored->file;
    t->tensor.offset = t->parts[0].stored->offset;
    return GK_OK;
}

/* A matrix keeps its 16 bits unless its values change. What no mix quantizes is F32, as llama.cpp needs. */
static gk_type type_of(const gk_transform *t)
{
    const gk_role role = gk_role_of(t->tensor.name);
    const gk_type stored = t->parts[0].stored->type;
    bool keeps = t->tensor.n_dims > 1 && role != GK_ROLE_DELICATE && t->factor == 1 && stored != GK_TYPE_F8_E4M3;
    for (size_t i = 1; i < t->n_parts; i++)
        keeps &= t->parts[i].stored->type == stored;
    return keeps ? stored : GK_TYPE_F32;
}

static gk_status settle(const gk_checkpoint *c, gk_transform *t, const uint64_t *shape, gk_error *err)
{
    const unsigned traits = c->family->traits;
    memcpy(t->tensor.shape, shape, sizeof t->tensor.shape);
    t->tensor.n_dims = shape[2] > 1 ? 3 : shape[1] > 1 ? 2 : 1;
    if (t->values)
        return GK_OK;
    GK_TRY(locate_parts(c, t, err));
    if ((traits & GK_FAMILY_PAIRED_ROPE) && (t->row->flags & GK_NAME_ROTATED))
        t->head_rows = c->hparams.layers[0].key_length;
    if ((traits & GK_FAMILY_SHIFTED_NORMS) && gk_role_of(t->tensor.name) == GK_ROLE_NORM)
        t->shift = 1;
    if (t->row->flags & GK_NAME_SCALES_QUERY)
        t->factor = (float)c->query_factor;
    t->tensor.type = type_of(t);
    return GK_OK;
}

/* For an architecture that llama.cpp cannot tie. */
static gk_status copy_embedding(gk_checkpoint *c, gk_transform **output, gk_error *err)
{
    GK_TRY(gk_transform_add(c, OUTPUT, output, err));
    const gk_transform *embedding = gk_transform_find(c, EMBEDDING);
    if (!((*output)->parts = malloc(sizeof(gk_part))))
        return gk_fail_memory(err);
    (*output)->parts[0] = embedding->parts[0];
    (*output)->n_parts = 1;
    (*output)->row = embedding->row;
    return GK_OK;
}

static gk_status visit(void *context, const gk_wanted *wanted)
{
    const judge *j = context;
    const bool is_output = strcmp(wanted->name, OUTPUT) == 0;
    gk_transform *transform = gk_transform_find(j->c, wanted->name);
    if (!transform && is_output && j->is_tied && !wanted->optional)
        GK_TRY(copy_embedding(j->c, &transform, j->err));
    if (transform)
        return settle(j->c, transform, wanted->shape, j->err);

    /* llama.cpp would do without these two, and compute something else. */
    const bool is_needed = (is_output && !j->is_tied) || strstr(wanted->name, "ffn_gate_exps.weight");
    return wanted->optional && !is_needed ? GK_OK : fail_missing(j->c, wanted->name, 0, j->err);
}

static uint32_t count_rows(const gk_transform *matrix)
{
    return (uint32_t)gk_min(gk_max(matrix->parts[0].stored->shape[1], 1), INT32_MAX);
}

/* The embedding says how many tokens there are. */
static gk_status count_tokens(gk_checkpoint *c, gk_error *err)
{
    const gk_transform *embedding = gk_transform_find(c, EMBEDDING);
    if (!embedding)
        return fail_missing(c, EMBEDDING, 0, err);
    const gk_status status =
        gk_config_count(&c->config, "vocab_size", count_rows(embedding), &c->hparams.n_tokens, err);
    GK_TRY(gk_folder_blame(&c->folder, GK_CONFIG_FILE, status, err));
    return gk_import_set_count(c, "vocab_size", c->hparams.n_tokens, err);
}

/* The linear layer after pooling, if there is one, says how long an embedding is. */
static gk_status count_outputs(gk_checkpoint *c, gk_error *err)
{
    const gk_transform *dense = gk_transform_find(c, DENSE);
    if (!dense)
        return gk_transform_find(c, "dense_2.bias") ? fail_missing(c, DENSE, 0, err) : GK_OK;
    return gk_import_set_count(c, "embedding_length_out", count_rows(dense), err);
}

static gk_status walk(gk_checkpoint *c, bool is_tied, gk_error *err)
{
    gk_tensor *tensors = calloc(c->n_transforms, sizeof *tensors);
    if (!tensors)
        return gk_fail_memory(err);
    gk_outline outline = {.keys = c->header, .tensors = tensors, .n_tensors = c->n_transforms};
    gk_status status = GK_OK;
    for (size_t i = 0; status == GK_OK && i < c->n_transforms; i++) {
        tensors[i] = c->transforms[i].tensor;
        status = gk_names_put(&outline.positions, tensors[i].name, strlen(tensors[i].name), i, err);
    }
    if (status == GK_OK)
        status = gk_arch_walk(&outline, &c->hparams, visit, &(judge){c, is_tied, err});
    gk_names_free(&outline.positions);
    free(tensors);
    return status;
}

/* Refuses what llama.cpp did not ask for, except an output that can only be the embedding again. */
static gk_status refuse_unwanted(const gk_checkpoint *c, gk_error *err)
{
    for (const gk_transform *t = c->transforms; t < c->transforms + c->n_transforms; t++) {
        if (t->tensor.n_dims > 0 || strcmp(t->tensor.name, OUTPUT) == 0)
            continue;
        const gk_part *part = t->parts;
        while (!part->stored)
            part++;
        gk_fail(err, GK_ERR_UNSUPPORTED, "llama.cpp's %s has no use for it" GK_SKIP_HINT, c->family->info.architecture);
        return gk_store_blame(&c->store, part->stored, GK_ERR_UNSUPPORTED, err);
    }
    return GK_OK;
}

static void drop_unwanted_output(gk_checkpoint *c)
{
    gk_transform *t = gk_transform_find(c, OUTPUT);
    if (!t || t->tensor.n_dims > 0)
        return;
    gk_import_warn(c, "'%.200s' is left out, since llama.cpp's %s uses the embedding in its place",
                   t->parts[0].stored->name, c->family->info.architecture);
    free((char *)t->tensor.name);
    free(t->parts);
    *t = c->transforms[--c->n_transforms];
}

/* The order of the files, so that the check for a download that ends in zeros sees their ends. What would not be
 * zeros even then goes first. */
static int compare_places(const void *a, const void *b)
{
    const gk_transform *x = a;
    const gk_transform *y = b;
    const uint64_t x_offset = x->shift != 0 ? 0 : x->tensor.offset;
    const uint64_t y_offset = y->shift != 0 ? 0 : y->tensor.offset;
    if (x->tensor.shard != y->tensor.shard)
        return x->tensor.shard < y->tensor.shard ? -1 : 1;
    if (x_offset != y_offset)
        return x_offset < y_offset ? -1 : 1;
    return strcmp(x->tensor.name, y->tensor.name);
}

gk_status gk_import_shapes(gk_checkpoint *c, gk_error *err)
{
    GK_TRY(count_tokens(c, err));
    GK_TRY(count_outputs(c, err));
    c->hparams.rope_length = gk_hparam_or(&(gk_outline){.keys = c->header}, "rope.dimension_count", 0);
    /* An embedding model is often saved without its output matrix, which it never uses. */
    const bool is_embedder = c->pooling != GK_POOLING_NONE && c->pooling != GK_POOLING_RANK;
    GK_TRY(walk(c, json_is_true(gk_config_get(&c->config, "tie_word_embeddings")) || is_embedder, err));
    return refuse_unwanted(c, err);
}

gk_status gk_import_order(gk_checkpoint *c, gk_error *err)
{
    drop_unwanted_output(c);
    gk_names_free(&c->positions);
    qsort(c->transforms, c->n_transforms, sizeof *c->transforms, compare_places);
    for (size_t i = 0; i < c->n_transforms; i++) {
        c->transforms[i].tensor.index = i;
        GK_TRY(gk_tensor_measure(&c->transforms[i].tensor, err));
    }
    return GK_OK;
}
