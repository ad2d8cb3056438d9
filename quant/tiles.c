#include "quant/tiles.h"

#include "libgguf/checked.h"
#include "libgguf/types.h"
#include "quant/decode.h"
#include "quant/formats.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum {
    TILE_WEIGHTS = 1 << 18, /* 512 KiB of F16: enough to hide the system calls, and it stays in an L2 cache */
    COLUMN_MULTIPLE = 256,  /* every type's block divides it */
    BUFFER_ALIGNMENT = 64,
};

/* ---- Geometry ---- */

/* The shape of a tensor's largest tile. Very long rows are cut, so that no shape can raise the memory. */
static gk_place largest_tile(const gk_tensor *tensor)
{
    const uint64_t all_rows = tensor->n_weights / tensor->shape[0];
    const uint64_t whole_rows = TILE_WEIGHTS / tensor->shape[0] / GK_TILE_ROW_MULTIPLE * GK_TILE_ROW_MULTIPLE;
    const uint64_t n_rows = gk_min(all_rows, gk_max(whole_rows, GK_TILE_ROW_MULTIPLE));
    const bool cut = tensor->shape[0] > TILE_WEIGHTS / n_rows;
    return (gk_place){.n_rows = n_rows,
                      .n_columns = cut ? TILE_WEIGHTS / n_rows / COLUMN_MULTIPLE * COLUMN_MULTIPLE : tensor->shape[0]};
}

bool gk_place_next(const gk_plan *plan, gk_place *place)
{
    for (; place->step < plan->n_steps; *place = (gk_place){.step = place->step + 1}) {
        const gk_planned_tensor *planned = &plan->steps[place->step].tensor;
        const gk_tensor *tensor = planned->source;
        place->column += place->n_columns;
        if (place->column == tensor->shape[0]) {
            place->column = 0;
            place->row += place->n_rows;
        }
        if (place->row * tensor->shape[0] == tensor->n_weights)
            continue;

        /* A tile has one importance vector, so it ends with its expert. */
        const uint64_t span = planned->weighted ? tensor->shape[1] : tensor->n_weights / tensor->shape[0];
        const gk_place largest = largest_tile(tensor);
        place->n_rows = gk_min(largest.n_rows, span - place->row % span);
        place->n_columns = gk_min(largest.n_columns, tensor->shape[0] - place->column);
        return true;
    }
    return false;
}

/* Offsets in a worker's memory, which starts with the source. */
typedef struct buffers {
    size_t target, importance, end;
} buffers;

static size_t padded(size_t n_bytes)
{
    return (n_bytes + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
}

static buffers buffers_for(const gk_planned_tensor *tensor, const gk_place *place)
{
    const size_t n_weights = place->n_rows * place->n_columns;
    const bool copied = tensor->type == tensor->source->type;
    buffers at;
    at.target = padded(gk_bytes_of(tensor->source->type, n_weights));
    at.importance = at.target + (copied ? 0 : padded(gk_bytes_of(tensor->type, n_weights)));
    at.end = at.importance + (tensor->weighted ? place->n_columns * sizeof(float) : 0);
    return at;
}

size_t gk_tile_memory(const gk_plan *plan)
{
    size_t n_bytes = BUFFER_ALIGNMENT;
    for (size_t i = 0; i < plan->n_steps; i++) {
        const gk_planned_tensor *tensor = &plan->steps[i].tensor;
        if (tensor->source->n_weights > 0) {
            const gk_place largest = largest_tile(tensor->source);
            n_bytes = gk_max(n_bytes, buffers_for(tensor, &largest).end);
        }
    }
    return n_bytes;
}

/* A tile in a file: one run of bytes if its rows are whole, or else one for each row. */
typedef struct runs {
    size_t count, n_bytes;
    uint64_t first, stride;
} runs;

static runs runs_of(const gk_place *place, gk_type type, uint64_t row_length)
{
    const size_t count = place->n_columns == row_length ? 1 : place->n_rows;
    return (runs){.count = count,
                  .n_bytes = gk_bytes_of(type, place->n_rows / count * place->n_columns),
                  .first = gk_bytes_of(type, place->row * row_length + place->column),
                  .stride = gk_bytes_of(type, row_length)};
}

/* ---- Weights that cannot be stored ---- */

/* A block type saturates instead of overflowing, which deserves only a warning. */
static float largest_allowed(const gk_planned_tensor *tensor)
{
    const bool can_overflow = tensor->type != tensor->source->type && !gk_type_is_quantized(tensor->type);
    return can_overflow ? gk_format_of(tensor->type)->limit : FLT_MAX;
}

static gk_status fail_weight(const gk_planned_tensor *tensor, uint64_t index, float weight, gk_error *err)
{
    const uint64_t *shape = tensor->source->shape;
    const uint64_t row = index / shape[0];
    char expert[48] = "";
    if (tensor->source->n_weights > shape[0] * shape[1])
        snprintf(expert, sizeof expert, " of expert %" PRIu64, row / shape[1]);
    char where[112];
    snprintf(where, sizeof where, "row %" PRIu64 ", column %" PRIu64 "%s", row % shape[1], index % shape[0], expert);

    if (!isfinite(weight))
        return gk_fail(err, GK_ERR_FORMAT, "the weight at %s is not finite (%s)", where,
                       isnan(weight) ? "NaN" : "infinity");
    return gk_fail(err, GK_ERR_ARGUMENT, "the weight at %s is %g, too large for %s, whose limit is %g", where,
                   (double)weight, gk_type_name(tensor->type), (double)largest_allowed(tensor));
}

/* Searches the whole of the tile's rows, so that the answer does not depend on how they were cut. */
static gk_status find_bad_weight(const gk_plan *plan, const gk_place *place, gk_error *err)
{
    const gk_planned_tensor *tensor = &plan->steps[place->step].tensor;
    const gk_tensor *source = tensor->source;
    const float limit = largest_allowed(tensor);
    const uint64_t end = (place->row + place->n_rows) * source->shape[0];
    float weights[16 * COLUMN_MULTIPLE];
    for (uint64_t first = place->row * source->shape[0]; first < end; first += GK_COUNT_OF(weights)) {
        const size_t n = gk_min(GK_COUNT_OF(weights), end - first);
        GK_TRY(gk_decode_weights(plan->model, source, first, n, weights, err));
        for (size_t i = 0; i < n; i++) {
            if (!(fabsf(weights[i]) <= limit))
                return gk_fail_in_tensor(err, fail_weight(tensor, first + i, weights[i], err), plan->model, source);
        }
    }
    return gk_fail_in_tensor(err, gk_fail(err, GK_ERR_IO, "it changed while it was being read"), plan->model, source);
}

/* ---- One tile ---- */

gk_status gk_tile_run(const gk_plan *plan, const gk_place *place, const gk_backend *backend, gk_writer *writer,
                      void *memory, float *peak, gk_error *err)
{
    const gk_step *step = &plan->steps[place->step];
    const gk_tensor *source = step->tensor.source;
    const uint64_t row_length = source->shape[0];
    const buffers at = buffers_for(&step->tensor, place);
    char *const input = memory;
    char *const output = step->tensor.type == source->type ? input : input + at.target;

    const runs in = runs_of(place, source->type, row_length);
    for (size_t i = 0; i < in.count; i++)
        GK_TRY(gk_model_read(plan->model, source, in.first + i * in.stride, input + i * in.n_bytes, in.n_bytes, err));

    gk_tile tile = {.source_type = source->type,
                    .target_type = step->tensor.type,
                    .source = input,
                    .target = output == input ? NULL : output,
                    .n_rows = place->n_rows,
                    .row_length = place->n_columns};
    const uint64_t expert = place->row / source->shape[1] % source->shape[2];
    if (step->tensor.weighted && step->reached[expert]) {
        float *importance = (float *)memory + at.importance / sizeof(float);
        GK_TRY(gk_imatrix_read(plan->imatrix, step->importance, expert * row_length + place->column, place->n_columns,
                               importance, err));
        tile.importance = importance;
    }

    *peak = 0;
    if (gk_format_of(source->type)) {
        const gk_status status = backend->encode(backend, &tile, peak, err);
        if (status != GK_OK)
            return gk_fail_in_tensor(err, status, plan->model, source);
        if (!(*peak <= largest_allowed(&step->tensor)))
            return find_bad_weight(plan, place, err);
    }

    const runs out = runs_of(place, step->tensor.type, row_length);
    for (size_t i = 0; i < out.count; i++)
        GK_TRY(gk_writer_write(writer, place->step, out.first + i * out.stride, output + i * out.n_bytes, out.n_bytes,
                               err));
    return GK_OK;
}
