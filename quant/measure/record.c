#include "quant/measure/record.h"

#include "libgguf/io/files.h"
#include "quant/importance/covariance.h"
#include "quant/importance/imatrix.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    NAME_BYTES = 128, /* ggml allows a tensor's name 63 */
};

/* ---- Laying out. Each input has three tensors, and the covariances follow them all. ---- */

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
    GK_TRY(gk_sample_write(record->writer, record->inputs->model, items[record->first].weight, err));
    for (size_t i = record->first; i < record->end; i++) {
        const gk_tensor *weight = items[i].weight;
        if (items[i].owner == i)
            GK_TRY(add_tensor(record, weight, GK_COVARIANCE_SUFFIX, gk_triangle(weight->shape[0]), err));
        else
            GK_TRY(gk_writer_set_string(record->writer, joined(GK_KEY_SAME_INPUT_PREFIX, weight->name).text,
                                        items[items[i].owner].weight->name, err));
    }
    return GK_OK;
}

gk_status gk_record_declare(gk_recorder *record, const gk_session *session, gk_error *err)
{
    GK_TRY(gk_writer_new(&record->writer, err));
    const char *dataset = gk_path_base(session->text_path); /* quantized models repeat it, so it has no folder */
    const gk_list datasets = {GK_VALUE_STRING, 1, &(gk_string){dataset, strlen(dataset)}};
    GK_TRY(gk_writer_set_string(record->writer, "general.type", "imatrix", err));
    GK_TRY(gk_writer_set(record->writer, "imatrix.datasets", GK_VALUE_ARRAY, &datasets, err));
    GK_TRY(gk_writer_set_u32(record->writer, "imatrix.chunk_count", (uint32_t)session->n_chunks, err));
    GK_TRY(gk_writer_set_u32(record->writer, "imatrix.chunk_size", (uint32_t)session->options.chunk_tokens, err));
    for (size_t i = record->first; i < record->end; i++) {
        const gk_tensor *weight = record->inputs->items[i].weight;
        if (gk_starts_prediction(weight))
            GK_TRY(gk_writer_set_u32(record->writer, "imatrix.n_layer_nextn", 1, err));
        GK_TRY(add_tensor(record, weight, GK_IMATRIX_SUMS_SUFFIX, weight->shape[0], err));
        GK_TRY(add_tensor(record, weight, GK_IMATRIX_COUNTS_SUFFIX, 1, err));
        GK_TRY(add_tensor(record, weight, GK_IMATRIX_PLAIN_SUMS_SUFFIX, weight->shape[0], err));
    }
    GK_TRY(record->has_covariance ? declare_covariances(record, err) : GK_OK);
    return gk_writer_layout(record->writer, &record->bytes, err);
}

gk_recorded gk_record_tensors(const gk_recorder *record, size_t input)
{
    const gk_input *items = record->inputs->items;
    const size_t sums = 3 * (input - record->first);
    size_t covariance = 3 * (record->end - record->first);
    for (size_t i = record->first; i < input; i++)
        covariance += items[i].owner == i;
    const bool has_covariance = record->has_covariance && items[input].owner == input;
    return (gk_recorded){gk_writer_tensor(record->writer, sums), gk_writer_tensor(record->writer, sums + 1),
                         gk_writer_tensor(record->writer, sums + 2),
                         has_covariance ? gk_writer_tensor(record->writer, covariance) : NULL};
}

/* ---- Writing ---- */

static gk_status put_row(gk_recorder *record, const gk_tensor *tensor, uint64_t row, const float *values, gk_error *err)
{
    const size_t n_bytes = tensor->shape[0] * sizeof *values;
    const uint64_t offset = tensor->offset + row * n_bytes;
    return record->sink ? gk_sink_write(record->sink, offset, values, n_bytes, err)
                        : gk_scratch_write(record->scratch, offset, values, n_bytes, err);
}

static gk_status put_sums(gk_recorder *record, size_t owner, uint64_t matrix, const float *sums, float count,
                          gk_error *err)
{
    for (size_t i = owner; i < record->end; i++) {
        if (record->inputs->items[i].owner == owner) {
            const gk_recorded tensors = gk_record_tensors(record, i);
            GK_TRY(put_row(record, tensors.sums, matrix, sums, err));
            GK_TRY(put_row(record, tensors.counts, matrix, &count, err));
            GK_TRY(put_row(record, tensors.plain_sums, matrix, sums + tensors.sums->shape[0], err));
        }
    }
    return GK_OK;
}

gk_status gk_record_put(gk_recorder *record, size_t owner, uint64_t matrix, gk_input_sums *input, gk_error *err)
{
    float *sums = malloc(2 * input->length * sizeof *sums);
    if (!sums)
        return gk_fail_memory(err);
    for (size_t i = 0; i < 2 * input->length; i++) /* the values follow the squares */
        sums[i] = (float)input->squares[i];
    const gk_status status = put_sums(record, owner, matrix, sums, (float)input->count, err);
    free(sums);
    GK_TRY(status);
    const gk_tensor *covariance = gk_record_tensors(record, owner).covariance;
    return covariance ? put_row(record, covariance, matrix, gk_input_sums_triangle(input), err) : GK_OK;
}
