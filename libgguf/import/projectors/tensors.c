/* Makes a projector's tensors from the stored ones, by its family's tables. */
#include "libgguf/import/projectors/projector.h"

#include "libgguf/base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct mapping {
    gk_import *job;
    gk_names positions; /* of the encoders' tensors in the store, by the names that the tables use */
    bool *is_used;      /* by position */
    gk_encoder encoder;
    gk_error *err;
} mapping;

/* The tensors of Gemma 4's embedder of images lie in one module or in two. */
static const char *short_name(const char *name)
{
    name = gk_without_prefixes(name);
    for (const char *const *prefix = GK_KEYS("vision_tower.", "vision_model.", "visual.", "vision_embedder.",
                                             "embed_vision.", "multimodal_embedder.");
         *prefix; prefix++)
        gk_skip_prefix(&name, *prefix);
    return name;
}

static bool is_of_encoder(const gk_stored *stored)
{
    return !stored->is_skipped && !stored->is_scales && !gk_is_buffer(stored->name) &&
           gk_is_encoder_tensor(gk_without_prefixes(stored->name));
}

gk_selection gk_select_by_colour(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)job, (void)step;
    const uint64_t *shape = t->tensor.shape;
    const uint64_t n_values = t->tensor.n_dims == 4 ? shape[0] * shape[1] * shape[2] : shape[0];
    return (gk_selection){.group = n_values, .runs = {{0, 1, {{n_values / 3, 3}, {3, 1}}}}};
}

static gk_status index_names(mapping *m)
{
    const gk_store *store = &m->job->store;
    for (size_t i = 0; i < store->n_tensors; i++) {
        const char *name = short_name(store->tensors[i].name);
        if (!is_of_encoder(&store->tensors[i]))
            continue;
        const size_t earlier = gk_names_find(&m->positions, name, strlen(name));
        if (earlier != GK_NOT_FOUND) {
            gk_fail(m->err, GK_ERR_FORMAT, "'%.200s' is the same weight by another name" GK_SKIP_HINT,
                    store->tensors[earlier].name);
            return gk_store_blame(store, &store->tensors[i], GK_ERR_FORMAT, m->err);
        }
        GK_TRY(gk_names_put(&m->positions, name, strlen(name), i, m->err));
    }
    return GK_OK;
}

static gk_status fail_shape(const mapping *m, const gk_stored *stored)
{
    gk_fail(m->err, GK_ERR_FORMAT,
            "its shape does not fit " GK_CONFIG_FILE " and the other tensors: they are of different models");
    return gk_store_blame(&m->job->store, stored, GK_ERR_FORMAT, m->err);
}

static void shape_by_formula(const mapping *m, const char *formula, uint64_t n_values, uint64_t shape[GK_MAX_DIMS])
{
    uint64_t *open = NULL;
    for (size_t i = 0; i < GK_MAX_DIMS; i++) {
        open = *formula == '*' ? &shape[i] : open;
        shape[i] = *formula && *formula != '*' ? gk_encoder_length(&m->encoder, formula) : 1;
        formula += strcspn(formula, " ");
        formula += *formula == ' ';
    }
    if (open)
        *open = gk_max(n_values / gk_max(gk_count_values(shape), 1), 1);
}

/* The tensor takes `n_values` of the stored one, from number `first`. */
static gk_status add(mapping *m, const gk_encoder_map *row, const char *name, gk_transform_part part, uint64_t n_values)
{
    const gk_stored *stored = part.stored;
    if (!stored->codec) {
        gk_fail(m->err, GK_ERR_UNSUPPORTED, "its type is %s, and " GK_ORIGINAL_ADVICE, stored->dtype);
        return gk_store_blame(&m->job->store, stored, GK_ERR_UNSUPPORTED, m->err);
    }
    gk_transform *t;
    GK_TRY(gk_transform_add(&m->job->transforms, name, 1, &t, m->err));
    t->parts[0] = part;
    if (row->steps)
        memcpy(t->steps, row->steps, sizeof t->steps);
    uint64_t *shape = t->tensor.shape, needed[GK_MAX_DIMS];
    memcpy(shape, stored->shape, sizeof t->tensor.shape);
    if (row->shape)
        shape_by_formula(m, row->shape, n_values, shape);
    if (n_values == 0 || gk_count_values(shape) > n_values)
        return fail_shape(m, stored);
    t->tensor.n_dims = shape[3] > 1 ? 4 : shape[2] > 1 ? 3 : shape[1] > 1 ? 2 : 1;
    t->tensor.shard = stored->file;
    t->tensor.offset = stored->offset;
    GK_TRY(gk_store_blame(&m->job->store, stored, gk_transform_chain(t, m->job, needed, m->err), m->err));
    return t->part_length == n_values ? GK_OK : fail_shape(m, stored);
}

static void number_name(char name[GK_NAME_BYTES], const char *pattern, uint64_t number)
{
    const int length = (int)strcspn(pattern, "#");
    if (pattern[length])
        snprintf(name, GK_NAME_BYTES, "%.*s%" PRIu64 "%s", length, pattern, number, pattern + length + 1);
    else
        snprintf(name, GK_NAME_BYTES, "%s", pattern);
}

static gk_status apply_row(mapping *m, const gk_encoder_map *row)
{
    const gk_store *store = &m->job->store;
    if (!row->to) {
        for (size_t i = 0; i < store->n_tensors; i++)
            m->is_used[i] |= gk_key_is_among(short_name(store->tensors[i].name), GK_KEYS(row->from));
        return GK_OK;
    }
    if (row->when && !json_is_true(gk_config_get(m->job->config, row->when)))
        return GK_OK;
    const json_t *layers = row->layers ? gk_config_get(m->job->config, row->layers) : NULL;
    const uint64_t count = row->layers              ? json_array_size(layers)
                           : strchr(row->from, '#') ? gk_encoder_length(&m->encoder, "L")
                                                    : 1;
    for (uint64_t i = 0; i < count; i++) {
        char from[GK_NAME_BYTES], to[GK_NAME_BYTES];
        number_name(from, row->from, i);
        number_name(to, row->to, layers ? (uint64_t)json_integer_value(json_array_get(layers, i)) : i);
        const size_t position = gk_names_find(&m->positions, from, strlen(from));
        if (position == GK_NOT_FOUND)
            return GK_FOLDER_FAIL(m->job->folder, "", m->err, GK_ERR_FORMAT, "the projector's tensor '%s' is missing",
                                  from);
        const gk_stored *stored = &store->tensors[position];
        m->is_used[position] = true;
        GK_TRY(add(m, row, to, (gk_transform_part){stored, 0}, gk_count_values(stored->shape)));
    }
    return GK_OK;
}

static gk_status add_row_end(mapping *m, int64_t token)
{
    const gk_stored *embedding = gk_find_stored(m->job, GK_TEXT_EMBEDDING);
    const uint64_t width = embedding->shape[0];
    return add(m, &(gk_encoder_map){.shape = "J"}, "v.token_embd.img_break",
               (gk_transform_part){embedding, (uint64_t)token * width}, width);
}

static gk_status apply_tables(mapping *m, const gk_projector_family *family, int64_t row_end)
{
    const gk_outline keys = {.keys = m->job->writer};
    for (gk_modality modality = 0; modality < GK_COUNT_OF(family->encoders); modality++) {
        if (!gk_encoder_of(&keys, modality, &m->encoder))
            continue;
        for (const gk_encoder_map *const *table = family->encoders[modality].tensors; *table; table++) {
            for (const gk_encoder_map *row = *table; row->from; row++)
                GK_TRY(apply_row(m, row));
        }
        if (row_end >= 0)
            GK_TRY(add_row_end(m, row_end));
    }
    const gk_store *store = &m->job->store;
    for (size_t i = 0; i < store->n_tensors; i++) {
        if (!is_of_encoder(&store->tensors[i]) || m->is_used[i])
            continue;
        gk_fail(m->err, GK_ERR_UNSUPPORTED,
                "unknown tensor for the projector of %s, as " GK_CONFIG_FILE " describes it" GK_SKIP_HINT,
                m->job->family->info.model_type);
        return gk_store_blame(store, &store->tensors[i], GK_ERR_UNSUPPORTED, m->err);
    }
    return GK_OK;
}

/* ---- Against what llama.cpp needs. The plan's own check finds anything that is left. ---- */

static gk_status check_shape(void *context, const gk_encoder_wanted *wanted)
{
    const mapping *m = context;
    if (!wanted->tensor || wanted->has_shape)
        return GK_OK;
    return fail_shape(m, gk_transform_find(&m->job->transforms, wanted->name)->parts[0].stored);
}

static gk_status check_encoders(mapping *m, const gk_outline *outline)
{
    for (gk_modality modality = 0; modality < GK_MODALITY_COUNT; modality++) {
        if (!gk_encoder_of(outline, modality, &m->encoder))
            continue;
        GK_TRY(gk_encoder_walk(&m->encoder, check_shape, m));
        const uint64_t given = gk_encoder_length(&m->encoder, "O"), taken = gk_encoder_length(&m->encoder, "J");
        if (given != taken)
            return GK_FOLDER_FAIL(m->job->folder, "", m->err, GK_ERR_FORMAT,
                                  "the projector's embeddings have %" PRIu64
                                  " values, but the language model's have %" PRIu64,
                                  given, taken);
    }
    return GK_OK;
}

gk_status gk_projector_tensors(gk_import *job, const gk_projector_family *family, int64_t row_end, gk_error *err)
{
    mapping m = {.job = job, .is_used = calloc(job->store.n_tensors + 1, sizeof *m.is_used), .err = err};
    gk_outline outline = {0};
    gk_status status = m.is_used ? index_names(&m) : gk_fail_memory(err);
    if (status == GK_OK)
        status = apply_tables(&m, family, row_end);
    if (status == GK_OK)
        status = gk_import_outline(job, &outline, err);
    if (status == GK_OK)
        status = check_encoders(&m, &outline);
    gk_import_outline_free(&outline);
    gk_names_free(&m.positions);
    free(m.is_used);
    return status;
}
