#include "quant/measure/record.h"

#include "libgguf/container/container.h"
#include "libgguf/container/writer.h"
#include "libgguf/io/files.h"
#include "quant/importance/covariance.h"
#include "quant/importance/imatrix.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    NAME_BYTES = 128, /* ggml allows a tensor's name 63 */
};

/* ---- Laying out. Input i has the tensors 2 i and 2 i + 1, and the covariances follow them all. ---- */

typedef struct label {
    char text[NAME_BYTES];
} label;

static label joined(const char *first, const char *second)
{
    label name;
    snprintf(name.text, sizeof name.text, "%s%s", first, second);
    return name;
}

static gk_status add_tensor(gk_recorder *record, const gk_tensor *weight, const char *suffix, uint64_t length,
                            gk_error *err)
{
    const uint64_t shape[] = {length, weight->shape[2]};
    return gk_writer_add_tensor(record->writer, joined(weight->name, suffix).text, GK_TYPE_F32, 2, shape, err);
}

static gk_status declare_covariances(gk_recorder *record, gk_error *err)
{
    const gk_input *items = record->inputs->items;
    GK_TRY(gk_writer_set_u32(record->writer, GK_KEY_CALIBRATION_VERSION, GK_CALIBRATION_VERSION, err));
    if (record->inputs->count > 0)
        GK_TRY(gk_sample_write(record->writer, record->inputs->model, items[0].weight, err));
    for (size_t i = 0; i < record->inputs->count; i++) {
        const gk_tensor *weight = items[i].weight;
        if (items[i].owner == i)
            GK_TRY(add_tensor(record, weight, GK_COVARIANCE_SUFFIX, gk_triangle(weight->shape[0]), err));
        else
            GK_TRY(gk_writer_set_string(record->writer, joined(GK_KEY_SAME_INPUT_PREFIX, weight->name).text,
                                        items[items[i].owner].weight->name, err));
    }
    return GK_OK;
}

static gk_status declare(gk_recorder *record, const gk_session *session, gk_error *err)
{
    const char *dataset = gk_path_base(session->text_path); /* quantized models repeat it, so it has no folder */
    const gk_list datasets = {GK_VALUE_STRING, 1, &(gk_string){dataset, strlen(dataset)}};
    GK_TRY(gk_writer_set_string(record->writer, "general.type", "imatrix", err));
    GK_TRY(gk_writer_set(record->writer, "imatrix.datasets", GK_VALUE_ARRAY, &datasets, err));
    GK_TRY(gk_writer_set_u32(record->writer, "imatrix.chunk_count", (uint32_t)session->n_chunks, err));
    GK_TRY(gk_writer_set_u32(record->writer, "imatrix.chunk_size", (uint32_t)session->options.chunk_tokens, err));
    for (size_t i = 0; i < record->inputs->count; i++) {
        const gk_tensor *weight = record->inputs->items[i].weight;
        GK_TRY(add_tensor(record, weight, GK_IMATRIX_SUMS_SUFFIX, weight->shape[0], err));
        GK_TRY(add_tensor(record, weight, GK_IMATRIX_COUNTS_SUFFIX, 1, err));
    }
    return record->has_covariance ? declare_covariances(record, err) : GK_OK;
}

/* ---- Writing ---- */

static gk_status check_scratch(const gk_recorder *record, int code, gk_error *err)
{
    return code ? gk_fail_system(err, code, GK_SCRATCH_NAME ": cannot write its %" PRIu64 " bytes",
                                 record->target->scratch_folder, record->bytes)
                : GK_OK;
}

gk_status gk_record_open(gk_recorder *record, const gk_session *session, gk_error *err)
{
    const gk_record_target *target = record->target;
    GK_TRY(gk_writer_new(&record->writer, err));
    GK_TRY(declare(record, session, err));
    GK_TRY(gk_writer_layout(record->writer, &record->bytes, err));
    if (target->path)
        return gk_writer_open(record->writer, target->path, &target->options, err);

    const gk_string header = gk_writer_header(record->writer);
    int code = gk_passes_size_limit(record->bytes) ? EFBIG : posix_fallocate(target->scratch, 0, (off_t)record->bytes);
    return check_scratch(record, code ? code : gk_write_at(target->scratch, 0, header.data, header.length), err);
}

static gk_status put_row(gk_recorder *record, size_t index, uint64_t row, const float *values, gk_error *err)
{
    const gk_tensor *tensor = gk_writer_tensor(record->writer, index);
    const size_t n_bytes = tensor->shape[0] * sizeof *values;
    if (record->target->path)
        return gk_writer_write(record->writer, index, row * n_bytes, values, n_bytes, err);
    return check_scratch(record, gk_write_at(record->target->scratch, tensor->offset + row * n_bytes, values, n_bytes),
                         err);
}

static gk_status put_sums(gk_recorder *record, size_t owner, uint64_t matrix, const float *sums, float count,
                          gk_error *err)
{
    for (size_t i = owner; i < record->inputs->count; i++) {
        if (record->inputs->items[i].owner == owner) {
            GK_TRY(put_row(record, 2 * i, matrix, sums, err));
            GK_TRY(put_row(record, 2 * i + 1, matrix, &count, err));
        }
    }
    return GK_OK;
}

gk_status gk_record_put(gk_recorder *record, size_t owner, uint64_t matrix, gk_input_sums *input, gk_error *err)
{
    float *sums = malloc(input->length * sizeof *sums);
    if (!sums)
        return gk_fail_memory(err);
    for (size_t i = 0; i < input->length; i++)
        sums[i] = (float)input->squares[i];
    const gk_status status = put_sums(record, owner, matrix, sums, (float)input->count, err);
    free(sums);
    if (status != GK_OK || !record->has_covariance)
        return status;

    size_t index = 2 * record->inputs->count;
    for (size_t i = 0; i < owner; i++)
        index += record->inputs->items[i].owner == i;
    return put_row(record, index, matrix, gk_input_sums_triangle(input), err);
}

gk_status gk_record_finish(gk_recorder *record, gk_error *err)
{
    if (record->target->path)
        return gk_writer_finish(record->writer, err);
    return check_scratch(record, gk_write_at(record->target->scratch, 0, GK_MAGIC, GK_MAGIC_BYTES), err);
}
