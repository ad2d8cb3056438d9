#include "quant/importance/imatrix.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/base/paths.h"
#include "libgguf/container/keys.h"
#include "libgguf/io/gzip.h"
#include "quant/importance/covariance.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_NAME_BYTES = 255,   /* ggml allows 63 */
    MAX_ENTRIES = 1 << 20,  /* the largest models have a few thousand; text read as a count gives more */
    CHECK_VALUES = 1 << 12, /* read at a time */
};

/* ---- Both forms ---- */

static gk_status read_at(const gk_imatrix *imatrix, uint64_t offset, void *buffer, size_t n_bytes, gk_error *err)
{
    if (!gk_range_fits(offset, n_bytes, imatrix->file.size))
        return gk_fail(err, GK_ERR_FORMAT, "%s: the importance matrix is truncated", imatrix->file.path);
    return gk_fail_in(err, gk_source_read(&imatrix->file, offset, buffer, n_bytes, err), "%s", imatrix->file.path);
}

/* Quantized models repeat a label, so it has no folder. A long one is cut between characters. */
static void set_label(char *label, gk_string path)
{
    const gk_string name = gk_last_part(path);
    const char *text = name.data;
    size_t length = name.length;
    if (length > GK_IMATRIX_LABEL_BYTES) {
        length = GK_IMATRIX_LABEL_BYTES;
        while (length > 0 && (text[length] & 0xc0) == 0x80)
            length--;
    }
    memcpy(label, text, length);
    label[length] = '\0';
}

static gk_status reserve_entries(gk_imatrix *imatrix, size_t count, gk_error *err)
{
    imatrix->entries = calloc(count + 1, sizeof *imatrix->entries);
    return imatrix->entries ? GK_OK : gk_fail_memory(err);
}

static gk_status add_entry(gk_imatrix *imatrix, const char *name, size_t length, gk_imatrix_entry entry, gk_error *err)
{
    entry.name = strndup(name, length);
    if (!entry.name)
        return gk_fail_memory(err);
    imatrix->entries[imatrix->n_entries++] = entry;
    return GK_OK;
}

/* ---- The GGUF form ---- */

static gk_status index_gguf_entry(gk_imatrix *imatrix, const gk_model *file, const gk_tensor *sums, gk_error *err)
{
    const size_t full_length = strlen(sums->name);
    if (full_length <= strlen(GK_IMATRIX_SUMS_SUFFIX) || full_length > MAX_NAME_BYTES)
        return GK_OK;
    const int length = (int)(full_length - strlen(GK_IMATRIX_SUMS_SUFFIX));
    if (strcmp(sums->name + length, GK_IMATRIX_SUMS_SUFFIX) != 0)
        return GK_OK;

    char counts_name[MAX_NAME_BYTES + 1];
    snprintf(counts_name, sizeof counts_name, "%.*s" GK_IMATRIX_COUNTS_SUFFIX, length, sums->name);
    const gk_tensor *counts = gk_model_find_tensor(file, counts_name);
    const char *fault = NULL;
    if (!counts)
        fault = "its sums have no counts";
    else if (sums->type != GK_TYPE_F32 || counts->type != GK_TYPE_F32)
        fault = "its sums and counts are not F32";
    else if (counts->n_weights == 0 || sums->n_weights % counts->n_weights != 0)
        fault = "its counts do not divide its sums evenly";
    if (fault)
        return gk_fail(err, GK_ERR_FORMAT, "%s: tensor '%.*s': %s", imatrix->file.path, length, sums->name, fault);

    const gk_imatrix_entry entry = {.n_values = sums->n_weights,
                                    .sums_offset = sums->offset,
                                    .n_counts = counts->n_weights,
                                    .counts_offset = counts->offset};
    return add_entry(imatrix, sums->name, (size_t)length, entry, err);
}

static gk_status index_gguf(gk_imatrix *imatrix, const gk_model *file, gk_error *err)
{
    GK_TRY(reserve_entries(imatrix, gk_model_tensor_count(file), err));
    for (size_t i = 0; i < gk_model_tensor_count(file); i++)
        GK_TRY(index_gguf_entry(imatrix, file, gk_model_tensor(file, i), err));
    if (imatrix->n_entries == 0)
        return gk_fail(err, GK_ERR_FORMAT, "%s: %s", imatrix->file.path,
                       gk_value_is(gk_model_find_value(file, "general.type"), "imatrix")
                           ? "the importance matrix has no entries"
                           : "this is a model, not an importance matrix");
    if (gk_model_shard_count(file) > 1)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s: an importance matrix must be one file", imatrix->file.path);

    const uint64_t n_chunks = gk_value_uint_or(gk_model_find_value(file, "imatrix.chunk_count"), 0);
    imatrix->n_chunks = (uint32_t)gk_min(n_chunks, UINT32_MAX);
    gk_array datasets;
    gk_value first;
    gk_string name;
    if (gk_value_array(gk_model_find_value(file, "imatrix.datasets"), &datasets) && gk_array_next(&datasets, &first) &&
        gk_value_string(&first, &name))
        set_label(imatrix->dataset, name);
    return GK_OK;
}

/* ---- The older form: no magic, and every integer an i32 ---- */

/* Name length, name, number of calls, number of values, values. Moves *at past them. */
static gk_status index_dat_entry(gk_imatrix *imatrix, uint64_t *at, gk_error *err)
{
    int32_t length = 0;
    GK_TRY(read_at(imatrix, *at, &length, sizeof length, err));
    if (length < 1 || length > MAX_NAME_BYTES)
        return gk_fail(err, GK_ERR_FORMAT, "%s: entry %zu is damaged: its name has %" PRId32 " bytes",
                       imatrix->file.path, imatrix->n_entries + 1, length);
    char name[MAX_NAME_BYTES + 1] = {0};
    struct {
        int32_t n_calls, n_values;
    } head = {0};
    *at += sizeof length;
    GK_TRY(read_at(imatrix, *at, name, (size_t)length, err));
    *at += (uint64_t)length;
    GK_TRY(read_at(imatrix, *at, &head, sizeof head, err));
    *at += sizeof head;

    if (head.n_values < 1)
        return gk_fail(err, GK_ERR_FORMAT, "%s: tensor '%s': its entry is damaged: it has %" PRId32 " values",
                       imatrix->file.path, name, head.n_values);
    const gk_imatrix_entry entry = {
        .n_values = (uint64_t)head.n_values, .sums_offset = *at, .divisor = head.n_calls > 0 ? (float)head.n_calls : 1};
    *at += entry.n_values * sizeof(float);
    if (*at > imatrix->file.size)
        return gk_fail(err, GK_ERR_FORMAT, "%s: tensor '%s': the importance matrix is truncated", imatrix->file.path,
                       name);
    return add_entry(imatrix, name, (size_t)length, entry, err);
}

/* Number of chunks, name length, the dataset's name. The oldest files have no tail. */
static gk_status read_dat_tail(gk_imatrix *imatrix, uint64_t at, gk_error *err)
{
    struct {
        int32_t n_chunks;
        uint32_t length;
    } tail = {0};
    GK_TRY(read_at(imatrix, at, &tail, sizeof tail, err));
    at += sizeof tail;
    if (!gk_range_fits(at, tail.length, imatrix->file.size))
        return gk_fail(err, GK_ERR_FORMAT, "%s: the importance matrix is truncated", imatrix->file.path);
    char path[4096]; /* a longer one is no path, and is left out */
    const size_t length = tail.length <= sizeof path ? tail.length : 0;
    GK_TRY(read_at(imatrix, at, path, length, err));
    set_label(imatrix->dataset, (gk_string){path, length});
    imatrix->n_chunks = tail.n_chunks > 0 ? (uint32_t)tail.n_chunks : 0;
    return GK_OK;
}

static gk_status index_dat(gk_imatrix *imatrix, size_t n_entries, gk_error *err)
{
    GK_TRY(reserve_entries(imatrix, gk_min(n_entries, imatrix->file.size), err));
    uint64_t at = sizeof(int32_t);
    for (size_t i = 0; i < n_entries; i++)
        GK_TRY(index_dat_entry(imatrix, &at, err));
    return at < imatrix->file.size ? read_dat_tail(imatrix, at, err) : GK_OK;
}

/* ---- Opening ---- */

static gk_status open_file(gk_imatrix *imatrix, const char *name, const gk_transport *transport, gk_error *err)
{
    GK_TRY(gk_source_open(&imatrix->file, name, transport, err));
    set_label(imatrix->file_name, (gk_string){imatrix->file.path, strlen(imatrix->file.path)});
    GK_TRY(gk_gzip_unpack(&imatrix->file, err));
    return gk_gzip_measure(&imatrix->file, 0, 0, err);
}

static gk_status index_file(gk_imatrix *imatrix, const char *name, const gk_transport *transport, const gk_model *model,
                            gk_error *err)
{
    gk_status status = open_file(imatrix, name, transport, err);
    if (status != GK_OK) {
        char *shown = gk_name_shown(name);
        gk_fail_in(err, status, "importance matrix: %s", shown ? shown : "");
        free(shown);
        return status;
    }

    struct {
        uint32_t n_entries, name_length;
    } start = {0};
    if (imatrix->file.size >= sizeof start)
        GK_TRY(read_at(imatrix, 0, &start, sizeof start, err));
    if (start.n_entries >= 1 && start.n_entries <= MAX_ENTRIES && start.name_length >= 1 &&
        start.name_length <= MAX_NAME_BYTES)
        return index_dat(imatrix, start.n_entries, err);

    /* For any other file, the GGUF reader gives the best message. */
    gk_model *file;
    GK_TRY(gk_fail_in(err, gk_model_open_with(imatrix->file.name, transport, &file, err), "importance matrix"));
    status = index_gguf(imatrix, file, err);
    if (status == GK_OK && model)
        status = gk_sample_compare(file, model, err);
    gk_model_close(file);
    return status;
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const gk_imatrix_entry *)a)->name, ((const gk_imatrix_entry *)b)->name);
}

static gk_status check_entries(gk_imatrix *imatrix, gk_error *err)
{
    qsort(imatrix->entries, imatrix->n_entries, sizeof *imatrix->entries, compare_entries);
    for (size_t i = 0; i < imatrix->n_entries; i++) {
        const gk_imatrix_entry *entry = &imatrix->entries[i];
        if (i > 0 && compare_entries(entry - 1, entry) == 0)
            return gk_fail(err, GK_ERR_FORMAT, "%s: tensor '%s': it has two entries", imatrix->file.path, entry->name);
        float values[CHECK_VALUES];
        for (uint64_t first = 0; first < entry->n_values; first += CHECK_VALUES)
            GK_TRY(gk_imatrix_read(imatrix, entry, first, gk_min(CHECK_VALUES, entry->n_values - first), values, err));
    }
    return GK_OK;
}

gk_status gk_imatrix_open(const char *path, const gk_transport *transport, const gk_model *model, gk_imatrix **out,
                          gk_error *err)
{
    *out = NULL;
    gk_imatrix *imatrix = calloc(1, sizeof *imatrix);
    if (!imatrix)
        return gk_fail_memory(err);
    gk_status status = index_file(imatrix, path, transport, model, err);
    if (status == GK_OK)
        status = check_entries(imatrix, err);
    if (status == GK_OK)
        *out = imatrix;
    else
        gk_imatrix_close(imatrix);
    return status;
}

gk_status gk_imatrix_of_ones(const gk_model *model, gk_has_entry *has_entry, const void *context, const char *text_path,
                             gk_imatrix **out, gk_error *err)
{
    gk_imatrix *imatrix = *out = calloc(1, sizeof *imatrix);
    if (!imatrix)
        return gk_fail_memory(err);
    GK_TRY(reserve_entries(imatrix, gk_model_tensor_count(model), err));
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_model_tensor(model, i)); i++) {
        const gk_imatrix_entry entry = {.n_values = tensor->shape[0] * tensor->shape[2], .is_ones = true};
        if (has_entry(context, tensor))
            GK_TRY(add_entry(imatrix, tensor->name, strlen(tensor->name), entry, err));
    }
    qsort(imatrix->entries, imatrix->n_entries, sizeof *imatrix->entries, compare_entries);
    imatrix->n_chunks = 1;
    set_label(imatrix->dataset, (gk_string){text_path, strlen(text_path)});
    set_label(imatrix->file_name, (gk_string){text_path, strlen(text_path)});
    if (!(imatrix->file.path = strdup(text_path)))
        return gk_fail_memory(err);
    return imatrix->n_entries ? GK_OK
                              : gk_fail(err, GK_ERR_ARGUMENT, "%s: it has no weight matrix to calibrate",
                                        gk_model_shard_path(model, 0));
}

void gk_imatrix_close(gk_imatrix *imatrix)
{
    if (!imatrix)
        return;
    for (size_t i = 0; i < imatrix->n_entries; i++)
        free(imatrix->entries[i].name);
    gk_source_close(&imatrix->file);
    free(imatrix->entries);
    free(imatrix);
}

/* ---- Values ---- */

static int compare_name(const void *name, const void *entry)
{
    return strcmp(name, ((const gk_imatrix_entry *)entry)->name);
}

const gk_imatrix_entry *gk_imatrix_find(const gk_imatrix *imatrix, const char *tensor_name)
{
    return bsearch(tensor_name, imatrix->entries, imatrix->n_entries, sizeof *imatrix->entries, compare_name);
}

static bool is_sound(float value)
{
    return value >= 0 && value <= FLT_MAX;
}

static gk_status fail_value(const gk_imatrix *imatrix, const gk_imatrix_entry *entry, const char *what, uint64_t index,
                            float value, gk_error *err)
{
    const char *fault = value > FLT_MAX ? "not finite (infinity)" : value < 0 ? "negative" : "not finite (NaN)";
    return gk_fail(err, GK_ERR_FORMAT, "%s: tensor '%s': importance %s %" PRIu64 " is %s", imatrix->file.path,
                   entry->name, what, index, fault);
}

gk_status gk_imatrix_read(const gk_imatrix *imatrix, const gk_imatrix_entry *entry, uint64_t first, size_t n,
                          float *values, gk_error *err)
{
    if (entry->values || entry->is_ones) {
        for (size_t i = 0; i < n; i++)
            values[i] = entry->values ? entry->values[first + i] : 1;
        return GK_OK;
    }
    GK_TRY(read_at(imatrix, entry->sums_offset + first * sizeof(float), values, n * sizeof(float), err));
    const uint64_t share = entry->n_values / gk_max(entry->n_counts, 1);
    for (size_t i = 0; i < n;) {
        const uint64_t which = (first + i) / share;
        float count = entry->divisor;
        if (entry->n_counts > 0)
            GK_TRY(read_at(imatrix, entry->counts_offset + which * sizeof count, &count, sizeof count, err));
        if (!is_sound(count))
            return fail_value(imatrix, entry, "count", which, count, err);

        for (const size_t end = gk_min(n, (which + 1) * share - first); i < end; i++) {
            const float mean = count > 0 ? values[i] / count : values[i];
            if (!is_sound(mean))
                return fail_value(imatrix, entry, "value", first + i, mean, err);
            values[i] = count > 0 ? mean : 0;
        }
    }
    return GK_OK;
}
