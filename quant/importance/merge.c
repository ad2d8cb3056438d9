/* Adds importance matrices together, as if one run had read all their texts. */
#include "quant/importance/merge.h"

#include "libgguf/arch/roles.h"
#include "libgguf/base/buffer.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/options.h"
#include "libgguf/base/text.h"
#include "libgguf/container/model.h"
#include "quant/importance/covariance.h"
#include "quant/importance/imatrix.h"

#include <ggufkit/measure.h>

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define DIFFERENT ", so the two are for different models"

enum {
    PIECE_VALUES = 1 << 12,
    NAME_BYTES = 320,
    OLD_CHUNK_TOKENS = 512, /* the older form counts chunks, and does not say how long they were */
};

typedef struct input {
    gk_imatrix *imatrix;
    gk_model *file;   /* NULL for the older form */
    int64_t n_layers; /* without those for multi-token prediction, which a run may leave out */
} input;

typedef struct merger {
    input *inputs;
    size_t n_inputs;
    gk_writer *writer;
    gk_calibration summary;
    const gk_transport *transport;
    bool drops_covariance;
} merger;

static const gk_value *value_in(const input *in, const char *key)
{
    return in->file ? gk_model_find_value(in->file, key) : NULL;
}

static const gk_tensor *tensor_in(const input *in, const char *name)
{
    return in->file ? gk_model_find_tensor(in->file, name) : NULL;
}

/* The entry to which a tensor of sums, counts or covariances belongs, or NULL. */
static const gk_imatrix_entry *entry_in(const input *in, const gk_tensor *tensor)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%.*s", (int)(strrchr(tensor->name, '.') - tensor->name), tensor->name);
    return gk_imatrix_find(in->imatrix, name);
}

/* ---- Telling models apart. Runs on one model differ in whether they count the output matrix, the layers for
 * prediction, and experts that the text seldom reached. ---- */

static int64_t count_layers(const gk_imatrix *imatrix)
{
    int64_t count = 0, first_predicting = INT64_MAX;
    for (size_t i = 0; i < imatrix->n_entries; i++) {
        const int64_t layer = gk_layer_of(imatrix->entries[i].name);
        count = layer < count ? count : layer + 1;
        if (layer >= 0 && layer < first_predicting && strstr(imatrix->entries[i].name, ".nextn."))
            first_predicting = layer;
    }
    return count < first_predicting ? count : first_predicting;
}

/* Finds an entry of `a` that `b` lacks, inside the layers or else outside them. */
static const char *find_unshared(const input *a, const input *b, bool is_in_layers)
{
    for (size_t i = 0; i < a->imatrix->n_entries; i++) {
        const char *name = a->imatrix->entries[i].name;
        const int64_t layer = gk_layer_of(name);
        if ((layer >= 0) == is_in_layers && layer < a->n_layers && !gk_is_experts(name) &&
            !gk_imatrix_find(b->imatrix, name))
            return name;
    }
    return NULL;
}

/* Weights of another training are about as far apart as they are large. A fine-tune's are much nearer. */
static bool has_other_weights(const input *a, const input *b)
{
    gk_string names[2];
    gk_array samples[2];
    for (size_t i = 0; i < 2; i++) {
        if (!gk_value_string(value_in(i ? b : a, GK_KEY_SAMPLE_TENSOR), &names[i]) ||
            !gk_value_array(value_in(i ? b : a, GK_KEY_SAMPLE_WEIGHTS), &samples[i]))
            return false;
    }
    double distance = 0, size = 0, x, y;
    for (gk_value item; gk_array_next(&samples[0], &item) && gk_value_float(&item, &x) &&
                        gk_array_next(&samples[1], &item) && gk_value_float(&item, &y);) {
        distance += (x - y) * (x - y);
        size += (x * x + y * y) / 2;
    }
    return gk_same_text(names[0], names[1]) && distance > size;
}

static gk_status check_same_model(const input *a, const input *b, gk_error *err)
{
    const char *path = a->imatrix->file.path, *other = b->imatrix->file.path;
    bool shares_an_entry = false;
    for (size_t i = 0; i < a->imatrix->n_entries; i++)
        shares_an_entry |= gk_imatrix_find(b->imatrix, a->imatrix->entries[i].name) != NULL;
    if (!shares_an_entry)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: it has no entry in common with %s" DIFFERENT, path, other);
    if (a->n_layers != b->n_layers)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: it has %" PRId64 " layer%s, and %s has %" PRId64 DIFFERENT, path,
                       GK_COUNTED(a->n_layers), other, b->n_layers);
    for (int is_in_layers = 0; is_in_layers < 2; is_in_layers++) {
        const char *ours = find_unshared(a, b, is_in_layers), *theirs = find_unshared(b, a, is_in_layers);
        if (ours && theirs)
            return gk_fail(err, GK_ERR_ARGUMENT, "%s: only it has '%s', and only %s has '%s'" DIFFERENT, path, ours,
                           other, theirs);
    }
    if (has_other_weights(a, b))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: it was made with other weights than %s" DIFFERENT, path, other);
    return GK_OK;
}

/* Two texts never give the same sums, so the start of each entry tells a copy. */
static gk_status check_other_text(const input *a, const input *b, gk_error *err)
{
    for (const gk_imatrix_entry *own = a->imatrix->entries; own < a->imatrix->entries + a->imatrix->n_entries; own++) {
        const gk_imatrix_entry *other = gk_imatrix_find(b->imatrix, own->name);
        if (!other || other->n_values != own->n_values)
            return GK_OK;
        uint8_t sums[2][PIECE_VALUES];
        const size_t n_bytes = gk_min(own->n_values * sizeof(float), sizeof *sums);
        gk_status status = gk_source_read(&a->imatrix->file, own->sums_offset, sums[0], n_bytes, err);
        GK_TRY(gk_fail_in(err, status, "%s", a->imatrix->file.path));
        status = gk_source_read(&b->imatrix->file, other->sums_offset, sums[1], n_bytes, err);
        GK_TRY(gk_fail_in(err, status, "%s", b->imatrix->file.path));
        if (memcmp(sums[0], sums[1], n_bytes) != 0)
            return GK_OK;
    }
    return gk_fail(err, GK_ERR_ARGUMENT, "%s: it has the same sums as %s, so its text would count twice",
                   a->imatrix->file.path, b->imatrix->file.path);
}

/* ---- Declaring ---- */

static gk_status declare_entry(merger *m, const input *first, const gk_imatrix_entry *entry, gk_error *err)
{
    uint64_t n_counts = 1;
    for (const input *in = m->inputs; in < m->inputs + m->n_inputs; in++) {
        const gk_imatrix_entry *own = gk_imatrix_find(in->imatrix, entry->name);
        if (own && in < first)
            return GK_OK;
        if (own &&
            (own->n_values != entry->n_values || (own->n_counts > 1 && n_counts > 1 && own->n_counts != n_counts)))
            return gk_fail(err, GK_ERR_ARGUMENT, "%s: tensor '%s': its entry has another shape in %s" DIFFERENT,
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

/* An entry keeps its plain sums or its covariance only if every file that has the entry has those too. */
static gk_status declare_extra(merger *m, const input *first, const gk_tensor *tensor, gk_error *err)
{
    const bool is_covariance = m->summary.has_covariance && gk_ends_with(tensor->name, GK_COVARIANCE_SUFFIX);
    if ((!is_covariance && !gk_ends_with(tensor->name, GK_IMATRIX_PLAIN_SUMS_SUFFIX)) || !entry_in(first, tensor))
        return GK_OK;
    for (const input *in = m->inputs; in < m->inputs + m->n_inputs; in++) {
        const gk_tensor *own = tensor_in(in, tensor->name);
        const bool fits = own && own->type == GK_TYPE_F32 && own->n_weights == tensor->n_weights;
        if (!entry_in(in, tensor) || (fits && in >= first))
            continue;
        if (is_covariance && !fits)
            return gk_fail(err, GK_ERR_ARGUMENT, "%s: tensor '%s': %s has none like it" DIFFERENT,
                           first->imatrix->file.path, tensor->name, in->imatrix->file.path);
        return GK_OK;
    }
    return gk_writer_add_tensor(m->writer, tensor->name, GK_TYPE_F32, tensor->n_dims, tensor->shape, err);
}

static gk_status declare_extras(merger *m, gk_error *err)
{
    const input *end = m->inputs + m->n_inputs;
    m->summary.has_covariance = !m->drops_covariance;
    for (const input *in = m->inputs; in < end; in++)
        m->summary.has_covariance &=
            gk_value_uint_or(value_in(in, GK_KEY_CALIBRATION_VERSION), 0) == GK_CALIBRATION_VERSION;
    for (const input *in = m->inputs; in < end; in++) {
        const gk_tensor *tensor;
        for (size_t i = 0; in->file && (tensor = gk_model_tensor(in->file, i)); i++)
            GK_TRY(declare_extra(m, in, tensor, err));
    }
    for (const input *in = end; in-- > m->inputs;) { /* so that the first file's values stay */
        const gk_key *key;
        for (size_t i = 0; in->file && (key = gk_model_key(in->file, i)); i++) {
            if ((m->summary.has_covariance && gk_starts_with(key->name, "ggufkit.calibration.")) ||
                strcmp(key->name, GK_KEY_SAMPLE_TENSOR) == 0 || strcmp(key->name, GK_KEY_SAMPLE_WEIGHTS) == 0 ||
                (strcmp(key->name, "imatrix.n_layer_nextn") == 0 && gk_value_uint_or(&key->value, 0) > 0))
                GK_TRY(gk_writer_copy_key(m->writer, key, err));
        }
    }
    return GK_OK;
}

/* Adds a gk_string for each of a file's datasets, without its folder. */
static void list_datasets(const input *in, gk_buffer *names)
{
    gk_array all = {0};
    gk_string name = gk_text_of(in->imatrix->dataset);
    if (!gk_value_array(value_in(in, "imatrix.datasets"), &all) && name.length > 0)
        gk_put_bytes(names, &name, sizeof name);
    for (gk_value item; gk_array_next(&all, &item) && gk_value_string(&item, &name);) {
        name = gk_last_part(name);
        gk_put_bytes(names, &name, sizeof name);
    }
}

/* A file has one length for its chunks, so all the tokens are counted in chunks of the shortest. */
static void count_chunks(merger *m)
{
    double n_tokens = 0;
    m->summary.chunk_tokens = UINT32_MAX;
    for (const input *in = m->inputs; in < m->inputs + m->n_inputs; in++) {
        const uint64_t stated = gk_value_uint_or(value_in(in, "imatrix.chunk_size"), 0);
        const uint64_t length = stated ? stated : OLD_CHUNK_TOKENS;
        n_tokens += (double)length * in->imatrix->n_chunks;
        m->summary.chunk_tokens = gk_min(m->summary.chunk_tokens, length);
    }
    m->summary.n_chunks = (uint64_t)fmin(round(n_tokens / (double)m->summary.chunk_tokens), UINT32_MAX);
}

static gk_status declare_keys(merger *m, gk_error *err)
{
    GK_TRY(gk_writer_set_string(m->writer, "general.type", "imatrix", err));
    gk_buffer names = {0};
    for (size_t i = 0; i < m->n_inputs; i++)
        list_datasets(&m->inputs[i], &names);
    const gk_list list = {GK_VALUE_STRING, names.size / sizeof(gk_string), names.bytes};
    gk_status status = gk_buffer_check(&names, err);
    if (status == GK_OK)
        status = gk_writer_set(m->writer, "imatrix.datasets", GK_VALUE_ARRAY, &list, err);
    free(names.bytes);
    GK_TRY(status);
    count_chunks(m);
    GK_TRY(gk_writer_set_u32(m->writer, "imatrix.chunk_count", (uint32_t)m->summary.n_chunks, err));
    return gk_writer_set_u32(m->writer, "imatrix.chunk_size", (uint32_t)m->summary.chunk_tokens, err);
}

/* ---- Adding ---- */

/* Reads what one file adds to `n` values of a tensor of the output, from number `first`. */
static gk_status read_share(const input *in, const gk_tensor *tensor, uint64_t first, size_t n, float *values,
                            gk_error *err)
{
    const bool is_counts = gk_ends_with(tensor->name, GK_IMATRIX_COUNTS_SUFFIX);
    const gk_imatrix_entry *entry = entry_in(in, tensor);
    if (entry && !is_counts && !gk_ends_with(tensor->name, GK_IMATRIX_SUMS_SUFFIX))
        return gk_model_read(in->file, tensor_in(in, tensor->name), first * sizeof *values, values, n * sizeof *values,
                             err);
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
    GK_TRY(gk_imatrix_open(paths[index], m->transport, NULL, &in->imatrix, err));
    if (in->imatrix->entries->n_counts > 0)
        GK_TRY(gk_model_open_with(paths[index], m->transport, &in->file, err));
    in->n_layers = count_layers(in->imatrix);
    for (const input *earlier = m->inputs; earlier < in; earlier++) {
        GK_TRY(check_same_model(in, earlier, err));
        GK_TRY(check_other_text(in, earlier, err));
    }
    return GK_OK;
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

static void close_merger(merger *m)
{
    for (size_t i = 0; m->inputs && i < m->n_inputs; i++) {
        gk_imatrix_close(m->inputs[i].imatrix);
        gk_model_close(m->inputs[i].file);
    }
    gk_writer_free(m->writer);
}

gk_status gk_imatrix_copy(const char *path, const gk_transport *transport, const char *output, gk_error *err)
{
    merger m = {.inputs = &(input){0}, .n_inputs = 1, .transport = transport, .drops_covariance = true};
    const gk_status status = merge(&m, (const char *const[]){path, NULL}, output, true, err);
    close_merger(&m);
    return status;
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
    close_merger(&m);
    free(m.inputs);
    if (out && summary && status == GK_OK)
        *(*out = summary) = m.summary;
    else
        free(summary);
    return status;
}
