/* Adds importance matrices together, as if one run had read all their texts. */
#include "libgguf/base/checked.h"
#include "libgguf/base/options.h"
#include "libgguf/base/text.h"
#include "libgguf/container/model.h"
#include "quant/importance/covariance.h"
#include "quant/importance/imatrix.h"

#include <ggufkit/measure.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    PIECE_VALUES = 1 << 12,
    NAME_BYTES = 320,
    OLD_CHUNK_TOKENS = 512, /* the older form counts chunks, and does not say how long they were */
};

typedef struct input {
    gk_imatrix *imatrix;
    gk_model *file; /* NULL for the older form */
} input;

typedef struct merger {
    input *inputs;
    size_t n_inputs;
    gk_writer *writer;
    gk_calibration summary;
} merger;

/* ---- Declaring ---- */

static bool all_have(const merger *m, const gk_tensor *tensor)
{
    for (const input *in = m->inputs; in < m->inputs + m->n_inputs; in++) {
        const gk_tensor *own = in->file ? gk_model_find_tensor(in->file, tensor->name) : NULL;
        if (!own || own->type != GK_TYPE_F32 || own->n_weights != tensor->n_weights)
            return false;
    }
    return true;
}

static gk_status declare_entry(merger *m, const input *first, const gk_imatrix_entry *entry, gk_error *err)
{
    uint64_t n_counts = 1;
    for (const input *in = m->inputs; in < m->inputs + m->n_inputs; in++) {
        const gk_imatrix_entry *own = gk_imatrix_find(in->imatrix, entry->name);
        if (own && in < first)
            return GK_OK;
        if (own &&
            (own->n_values != entry->n_values || (own->n_counts > 1 && n_counts > 1 && own->n_counts != n_counts)))
            return gk_fail(err, GK_ERR_ARGUMENT,
                           "%s: tensor '%s': its entry has another shape in %s, so the two are for "
                           "different models",
                           in->imatrix->file.path, entry->name, first->imatrix->file.path);
        n_counts = gk_max(n_counts, own ? own->n_counts : 1);
    }
    char name[NAME_BYTES];
    m->summary.n_tensors++;
    snprintf(name, sizeof name, "%s" GK_IMATRIX_SUMS_SUFFIX, entry->name);
    GK_TRY(
        gk_writer_add_tensor(m->writer, name, GK_TYPE_F32, 2, (uint64_t[]){entry->n_values / n_counts, n_counts}, err));
    snprintf(name, sizeof name, "%s" GK_IMATRIX_COUNTS_SUFFIX, entry->name);
    return gk_writer_add_tensor(m->writer, name, GK_TYPE_F32, 2, (uint64_t[]){1, n_counts}, err);
}

/* Plain sums and covariances are kept only if every file has them. */
static gk_status declare_extras(merger *m, gk_error *err)
{
    const gk_model *first = m->inputs->file;
    bool *has_covariance = &m->summary.has_covariance;
    *has_covariance = true;
    for (const input *in = m->inputs; in < m->inputs + m->n_inputs; in++) {
        const gk_value *version = in->file ? gk_model_find_value(in->file, GK_KEY_CALIBRATION_VERSION) : NULL;
        *has_covariance &= gk_value_uint_or(version, 0) == GK_CALIBRATION_VERSION;
    }
    const gk_tensor *tensor;
    for (size_t i = 0; first && (tensor = gk_model_tensor(first, i)); i++) {
        const bool is_covariance = *has_covariance && gk_ends_with(tensor->name, GK_COVARIANCE_SUFFIX);
        if (is_covariance && !all_have(m, tensor))
            return gk_fail(err, GK_ERR_ARGUMENT,
                           "%s: tensor '%s': another file lacks it, so they are for different models",
                           gk_model_shard_path(first, 0), tensor->name);
        if (is_covariance || (gk_ends_with(tensor->name, GK_IMATRIX_PLAIN_SUMS_SUFFIX) && all_have(m, tensor)))
            GK_TRY(gk_writer_add_tensor(m->writer, tensor->name, GK_TYPE_F32, tensor->n_dims, tensor->shape, err));
    }
    const gk_key *key;
    for (size_t i = 0; *has_covariance && (key = gk_model_key(first, i)); i++)
        GK_TRY(gk_starts_with(key->name, "ggufkit.calibration.") ? gk_writer_copy_key(m->writer, key, err) : GK_OK);
    return GK_OK;
}

static gk_status declare_keys(merger *m, gk_error *err)
{
    gk_string *datasets = calloc(m->n_inputs, sizeof *datasets);
    if (!datasets)
        return gk_fail_memory(err);
    for (size_t i = 0; i < m->n_inputs; i++) {
        datasets[i] = gk_text_of(m->inputs[i].imatrix->dataset);
        m->summary.n_chunks += m->inputs[i].imatrix->n_chunks;
    }
    const gk_list list = {GK_VALUE_STRING, m->n_inputs, datasets};
    gk_status status = gk_writer_set_string(m->writer, "general.type", "imatrix", err);
    if (status == GK_OK)
        status = gk_writer_set(m->writer, "imatrix.datasets", GK_VALUE_ARRAY, &list, err);
    free(datasets);
    GK_TRY(status);
    const gk_value *length = m->inputs->file ? gk_model_find_value(m->inputs->file, "imatrix.chunk_size") : NULL;
    m->summary.chunk_tokens = gk_value_uint_or(length, OLD_CHUNK_TOKENS);
    GK_TRY(gk_writer_set_u32(m->writer, "imatrix.chunk_count", (uint32_t)gk_min(m->summary.n_chunks, UINT32_MAX), err));
    return gk_writer_set_u32(m->writer, "imatrix.chunk_size", (uint32_t)m->summary.chunk_tokens, err);
}

/* ---- Adding ---- */

/* Reads what one file adds to `n` values of a tensor of the output, from number `first`. */
static gk_status read_share(const input *in, const gk_tensor *tensor, uint64_t first, size_t n, float *values,
                            gk_error *err)
{
    const bool is_counts = gk_ends_with(tensor->name, GK_IMATRIX_COUNTS_SUFFIX);
    if (!is_counts && !gk_ends_with(tensor->name, GK_IMATRIX_SUMS_SUFFIX))
        return gk_model_read(in->file, gk_model_find_tensor(in->file, tensor->name), first * sizeof *values, values,
                             n * sizeof *values, err);
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%.*s", (int)(strrchr(tensor->name, '.') - tensor->name), tensor->name);
    const gk_imatrix_entry *entry = gk_imatrix_find(in->imatrix, name);
    const gk_source *file = &in->imatrix->file;
    memset(values, 0, n * sizeof *values);
    gk_status status = GK_OK;
    if (entry && !is_counts)
        status = gk_source_read(file, entry->sums_offset + first * sizeof *values, values, n * sizeof *values, err);
    for (size_t i = 0; entry && is_counts && i < n && status == GK_OK; i++) {
        const uint64_t at = entry->counts_offset + (entry->n_counts > 1 ? first + i : 0) * sizeof *values;
        values[i] = entry->divisor;
        status = in->file ? gk_source_read(file, at, &values[i], sizeof *values, err) : GK_OK;
    }
    for (size_t i = 0; !in->file && i < n; i++)
        values[i] *= OLD_CHUNK_TOKENS;
    return gk_fail_in(err, status, "%s", file->path);
}

static gk_status write_tensor(const merger *m, size_t index, gk_error *err)
{
    const gk_tensor *tensor = gk_writer_tensor(m->writer, index);
    for (uint64_t first = 0; first < tensor->n_weights; first += PIECE_VALUES) {
        const size_t n = gk_min(PIECE_VALUES, tensor->n_weights - first);
        float sums[PIECE_VALUES] = {0}, values[PIECE_VALUES];
        for (const input *in = m->inputs; in < m->inputs + m->n_inputs; in++) {
            GK_TRY(read_share(in, tensor, first, n, values, err));
            bool is_finite = true;
            for (size_t i = 0; i < n; i++)
                is_finite &= isfinite(sums[i] += values[i]) != 0;
            if (!is_finite)
                return gk_fail(err, GK_ERR_FORMAT, "%s: tensor '%s': adding it gives a value that is not finite",
                               in->imatrix->file.path, tensor->name);
        }
        GK_TRY(gk_writer_write(m->writer, index, first * sizeof *sums, sums, n * sizeof *sums, err));
    }
    return GK_OK;
}

/* ---- The whole ---- */

static gk_status open_input(merger *m, const char *const *paths, size_t index, gk_error *err)
{
    input *in = &m->inputs[index];
    GK_TRY(gk_imatrix_open(paths[index], NULL, &in->imatrix, err));
    bool shares_an_entry = index == 0;
    for (size_t i = 0; i < in->imatrix->n_entries; i++)
        shares_an_entry |= gk_imatrix_find(m->inputs->imatrix, in->imatrix->entries[i].name) != NULL;
    if (!shares_an_entry)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s: it has no entry in common with %s, so the two are for different models", paths[index],
                       paths[0]);
    return in->imatrix->entries->n_counts > 0 ? gk_model_open(paths[index], &in->file, err) : GK_OK;
}

static gk_status merge(merger *m, const char *const *paths, const char *output, bool replaces, gk_error *err)
{
    const gk_output_options options = {sizeof options, replaces, NULL, paths};
    GK_TRY(gk_output_check(output, &options, err));
    for (size_t i = 0; i < m->n_inputs; i++)
        GK_TRY(open_input(m, paths, i, err));
    GK_TRY(gk_writer_new(&m->writer, err));
    GK_TRY(declare_keys(m, err));
    for (const input *in = m->inputs; in < m->inputs + m->n_inputs; in++)
        for (size_t i = 0; i < in->imatrix->n_entries; i++)
            GK_TRY(declare_entry(m, in, &in->imatrix->entries[i], err));
    GK_TRY(declare_extras(m, err));
    GK_TRY(gk_writer_layout(m->writer, &m->summary.bytes, err));
    GK_TRY(gk_writer_open(m->writer, output, &options, err));
    for (size_t i = 0; gk_writer_tensor(m->writer, i); i++)
        GK_TRY(write_tensor(m, i, err));
    for (size_t i = 0; i < m->n_inputs; i++)
        GK_TRY(gk_fail_in(err, gk_source_check_file(&m->inputs[i].imatrix->file, false, err), "%s", paths[i]));
    return gk_writer_finish(m->writer, err);
}

gk_status gk_merge_calibrations(const char *const *paths, const char *output, const gk_measure_options *options,
                                gk_calibration **out, gk_error *err)
{
    if (out)
        *out = NULL;
    gk_measure_options ours;
    GK_TRY(gk_copy_options(&ours, sizeof ours, options, err));
    merger m = {0};
    while (paths[m.n_inputs])
        m.n_inputs++;
    if (m.n_inputs == 0)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: there is nothing to merge", output);
    gk_calibration *summary = malloc(sizeof *summary);
    m.inputs = calloc(m.n_inputs, sizeof *m.inputs);
    const gk_status status =
        summary && m.inputs ? merge(&m, paths, output, ours.flags & GK_MEASURE_REPLACE, err) : gk_fail_memory(err);
    for (size_t i = 0; m.inputs && i < m.n_inputs; i++) {
        gk_imatrix_close(m.inputs[i].imatrix);
        gk_model_close(m.inputs[i].file);
    }
    free(m.inputs);
    gk_writer_free(m.writer);
    if (out && summary && status == GK_OK)
        *(*out = summary) = m.summary;
    else
        free(summary);
    return status;
}
