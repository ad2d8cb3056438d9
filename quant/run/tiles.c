#include "quant/run/tiles.h"

#include "libgguf/base/checked.h"
#include "quant/kernels/decode.h"
#include "quant/kernels/formats.h"
#include "quant/kernels/formats/half.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define XXH_STATIC_LINKING_ONLY /* for a state on the stack, whose layout is fixed since 0.8 */
#include <xxhash.h>
#if HAVE_XXHASH_DISPATCH
#include <xxh_x86dispatch.h> /* the same hashes, with the processor's widest vectors */
#endif

enum {
    TILE_WEIGHTS = 1 << 18, /* 512 KiB of F16: enough to hide the system calls, and it stays in an L2 cache */
    COLUMN_MULTIPLE = 256,  /* every type's block divides it */
    BUFFER_ALIGNMENT = 64,
};

/* ---- Geometry ---- */

/* The shape of a tensor's largest tile. Very long rows are cut, so that no shape can raise the memory. */
static gk_tile_range largest_tile(const gk_tensor *tensor)
{
    const uint64_t all_rows = tensor->n_weights / tensor->shape[0];
    const uint64_t whole_rows = TILE_WEIGHTS / tensor->shape[0] / GK_TILE_ROW_MULTIPLE * GK_TILE_ROW_MULTIPLE;
    const uint64_t n_rows = gk_min(all_rows, gk_max(whole_rows, GK_TILE_ROW_MULTIPLE));
    const bool cut = tensor->shape[0] > TILE_WEIGHTS / n_rows;
    return (gk_tile_range){.n_rows = n_rows,
                           .n_columns =
                               cut ? TILE_WEIGHTS / n_rows / COLUMN_MULTIPLE * COLUMN_MULTIPLE : tensor->shape[0]};
}

static size_t times_in(uint64_t length, uint64_t step)
{
    return (length + step - 1) / step;
}

/* A batch is whole rows, or else a single tile. */
static gk_tile_range largest_batch(const gk_tensor *tensor, size_t most_tiles)
{
    const gk_tile_range tile = largest_tile(tensor);
    const uint64_t n_rows = most_tiles / times_in(tensor->shape[0], tile.n_columns) * tile.n_rows;
    if (n_rows == 0)
        return tile;
    return (gk_tile_range){.n_rows = gk_min(n_rows, tensor->n_weights / tensor->shape[0]),
                           .n_columns = tensor->shape[0]};
}

bool gk_tile_range_next(const gk_plan *plan, gk_tile_range *range, size_t most_tiles)
{
    for (; range->step < plan->n_steps; *range = (gk_tile_range){.step = range->step + 1}) {
        const gk_step *step = &plan->steps[range->step];
        const gk_tensor *tensor = step->source;
        range->column += range->n_columns;
        if (range->column == tensor->shape[0]) {
            range->column = 0;
            range->row += range->n_rows;
        }
        if (range->row * tensor->shape[0] == tensor->n_weights)
            continue;

        /* A tile has one importance vector, so it ends with its expert. */
        const uint64_t span = step->importance ? tensor->shape[1] : tensor->n_weights / tensor->shape[0];
        const gk_tile_range tile = largest_tile(tensor);
        const gk_tile_range largest = range->column == 0 ? largest_batch(tensor, most_tiles) : tile;
        range->n_rows = gk_min(largest.n_rows, span - range->row % span);
        range->n_columns = gk_min(largest.n_columns, tensor->shape[0] - range->column);
        range->n_tiles = times_in(range->n_rows, tile.n_rows) * times_in(range->n_columns, tile.n_columns);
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

/* All of the outputs' types use the same target buffer, one after another. */
static buffers buffers_for(const gk_plan *plan, size_t step, const gk_tile_range *range)
{
    const gk_type source_type = plan->steps[step].source->type;
    const size_t n_weights = range->n_rows * range->n_columns;
    size_t target_bytes = 0;
    for (size_t i = 0; i < plan->n_outputs; i++) {
        const gk_type type = plan->outputs[i].tensors[step].type;
        target_bytes = gk_max(target_bytes, type == source_type ? 0 : gk_bytes_of(type, n_weights));
    }
    buffers at;
    at.target = padded(gk_bytes_of(source_type, n_weights));
    at.importance = at.target + padded(target_bytes);
    at.end = at.importance + (plan->steps[step].importance ? range->n_columns * sizeof(float) : 0);
    return at;
}

size_t gk_tile_memory(const gk_plan *plan, size_t most_tiles)
{
    size_t n_bytes = BUFFER_ALIGNMENT;
    for (size_t i = 0; i < plan->n_steps; i++) {
        if (plan->steps[i].source->n_weights > 0) {
            const gk_tile_range largest = largest_batch(plan->steps[i].source, most_tiles);
            n_bytes = gk_max(n_bytes, buffers_for(plan, i, &largest).end);
        }
    }
    return n_bytes;
}

/* A tile in a file: one run of bytes if its rows are whole, or else one for each row. */
typedef struct runs {
    size_t count, n_bytes;
    uint64_t first, stride;
} runs;

static runs runs_of(const gk_tile_range *range, gk_type type, uint64_t row_length)
{
    const size_t count = range->n_columns == row_length ? 1 : range->n_rows;
    return (runs){.count = count,
                  .n_bytes = gk_bytes_of(type, range->n_rows / count * range->n_columns),
                  .first = gk_bytes_of(type, range->row * row_length + range->column),
                  .stride = gk_bytes_of(type, row_length)};
}

/* ---- Weights that cannot be stored ---- */

/* A block type saturates instead of overflowing, which deserves only a warning. */
static float largest_allowed(const gk_planned_tensor *tensor)
{
    const bool can_overflow = tensor->type != tensor->source->type && !gk_type_is_quantized(tensor->type);
    return can_overflow ? gk_type_describe(tensor->type)->limit : FLT_MAX;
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
    /* F16 also takes what rounds down to its largest value, but that value is the figure that people know. */
    const double largest_value = tensor->type == GK_TYPE_F16 ? GK_HALF_MAX : largest_allowed(tensor);
    return gk_fail(err, GK_ERR_ARGUMENT, "the weight at %s is %g, too large for %s, whose limit is %g", where,
                   (double)weight, gk_type_name(tensor->type), largest_value);
}

/* Searches the whole of the tile's rows, so that the answer does not depend on how they were cut. */
static gk_status find_bad_weight(const gk_plan *plan, const gk_planned_tensor *tensor, const gk_tile_range *range,
                                 gk_error *err)
{
    const gk_tensor *source = tensor->source;
    const float limit = largest_allowed(tensor);
    const uint64_t end = (range->row + range->n_rows) * source->shape[0];
    float weights[16 * COLUMN_MULTIPLE];
    for (uint64_t first = range->row * source->shape[0]; first < end; first += GK_COUNT_OF(weights)) {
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

static uint64_t hash_runs(const char *memory, runs in, uint64_t seed)
{
    if (in.count == 1)
        return XXH3_64bits_withSeed(memory + in.first, in.n_bytes, seed);
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_64bits_reset_withSeed(&state, seed);
    for (size_t i = 0; i < in.count; i++)
        XXH3_64bits_update(&state, memory + in.first + i * in.stride, in.n_bytes);
    return XXH3_64bits_digest(&state);
}

static uint64_t hash_tiles(const gk_tensor *source, gk_type type, const gk_tile_range *batch, const char *memory,
                           uint64_t number)
{
    const gk_tile_range largest = largest_tile(source);
    uint64_t sum = 0;
    for (gk_tile_range tile = {0}; tile.row < batch->n_rows; tile.row += largest.n_rows) {
        tile.n_rows = gk_min(largest.n_rows, batch->n_rows - tile.row);
        for (tile.column = 0; tile.column < batch->n_columns; tile.column += largest.n_columns) {
            tile.n_columns = gk_min(largest.n_columns, batch->n_columns - tile.column);
            sum += hash_runs(memory, runs_of(&tile, type, batch->n_columns), number++);
        }
    }
    return sum;
}

gk_status gk_tile_read(const gk_plan *plan, const gk_tile_range *range, void *memory, uint64_t first_tile,
                       uint64_t *digest, gk_error *err)
{
    gk_step *step = &plan->steps[range->step];
    const gk_tensor *source = step->source;
    const runs in = runs_of(range, source->type, source->shape[0]);
    gk_zeros zeros = {0};
    for (size_t i = 0; i < in.count; i++)
        GK_TRY(gk_model_read_checked(plan->model, source, in.first + i * in.stride, (char *)memory + i * in.n_bytes,
                                     in.n_bytes, plan->flags & GK_PLAN_NO_CHECK ? NULL : &zeros, err));
    GK_TRY(gk_refuse_hole(&zeros, err));
    if (zeros.has_zero_rows)
        step->has_zero_rows = true;

    *digest = hash_tiles(source, source->type, range, memory, first_tile);
    /* An estimate of importance comes from other tensors, so a change to those changes this one's blocks too. */
    if (step->importance == &plan->estimate && range->row == 0 && range->column == 0)
        *digest += XXH3_64bits(plan->estimate.values, plan->estimate.n_values * sizeof(float));
    return GK_OK;
}

/* Each output's digest has its own odd multiplier, so that swapping two files changes the sum. */
static uint64_t multiplier_of(size_t output)
{
    return 2 * output + 1;
}

gk_status gk_tile_read_back(const gk_plan *plan, const gk_source *files, const gk_tile_range *range, void *memory,
                            uint64_t first_tile, uint64_t *digest, gk_error *err)
{
    const gk_tensor *source = plan->steps[range->step].source;
    *digest = 0;
    for (size_t output = 0; output < plan->n_outputs; output++) {
        const gk_planned_tensor *tensor = &plan->outputs[output].tensors[range->step];
        const gk_source *file = &files[plan->outputs[output].first_file + tensor->file];
        const runs out = runs_of(range, tensor->type, source->shape[0]);
        if (gk_is_deferred(&plan->steps[range->step], tensor))
            continue;
        for (size_t i = 0; i < out.count; i++)
            GK_TRY(gk_fail_in(err,
                              gk_source_read(file, tensor->offset + out.first + i * out.stride,
                                             (char *)memory + i * out.n_bytes, out.n_bytes, err),
                              "%s", file->path));
        *digest += multiplier_of(output) * hash_tiles(source, tensor->type, range, memory, first_tile);
    }
    return GK_OK;
}

bool gk_is_first_of_its_type(const gk_plan *plan, size_t output, size_t step)
{
    for (size_t i = 0; i < output; i++) {
        if (plan->outputs[i].tensors[step].type == plan->outputs[output].tensors[step].type)
            return false;
    }
    return true;
}

gk_status gk_tile_deliver(const gk_partial_files *partials, const gk_tile_range *range, gk_type type, const void *bytes,
                          gk_error *err)
{
    const gk_plan *plan = partials->plan;
    const runs out = runs_of(range, type, plan->steps[range->step].source->shape[0]);
    for (size_t output = 0; output < plan->n_outputs; output++) {
        const gk_planned_tensor *tensor = &plan->outputs[output].tensors[range->step];
        gk_sink *sink = partials->sinks[plan->outputs[output].first_file + tensor->file];
        for (size_t i = 0; i < out.count && tensor->type == type; i++)
            GK_TRY(gk_sink_write(sink, tensor->offset + out.first + i * out.stride,
                                 (const char *)bytes + i * out.n_bytes, out.n_bytes, err));
    }
    return GK_OK;
}

static gk_status read_encoded(const gk_encoded *from, const gk_tile_range *range, char *target, gk_error *err)
{
    const runs in = runs_of(range, from->tensor->type, from->tensor->shape[0]);
    for (size_t i = 0; i < in.count; i++)
        GK_TRY(gk_model_read(from->model, from->tensor, in.first + i * in.stride, target + i * in.n_bytes, in.n_bytes,
                             err));
    return GK_OK;
}

gk_status gk_tile_write(const gk_partial_files *partials, const gk_tile_range *range, gk_queue *queue,
                        uint64_t first_tile, float *peak, uint64_t *digest, gk_error *err)
{
    void *memory = queue->memory;
    const gk_plan *plan = partials->plan;
    const gk_step *step = &plan->steps[range->step];
    const gk_tensor *source = step->source;
    const buffers at = buffers_for(plan, range->step, range);

    float *importance = NULL;
    const uint64_t expert = range->row / source->shape[1] % source->shape[2];
    if (step->importance && step->reached[expert]) {
        importance = (float *)memory + at.importance / sizeof(float);
        GK_TRY(gk_imatrix_read(plan->imatrix, step->importance, expert * source->shape[0] + range->column,
                               range->n_columns, importance, err));
    }

    *peak = 0;
    *digest = 0;
    queue->source_is_same = false;
    for (size_t output = 0; output < plan->n_outputs; output++) {
        if (!gk_is_first_of_its_type(plan, output, range->step))
            continue;
        const gk_planned_tensor *tensor = &plan->outputs[output].tensors[range->step];
        const bool is_deferred = gk_is_deferred(step, tensor);
        const gk_encoded *encoded = gk_encoded_of(&plan->outputs[output], range->step);
        char *bytes = (char *)memory + (tensor->type == source->type ? 0 : at.target);
        const gk_tile tile = {.source_type = source->type,
                              .target_type = tensor->type,
                              .source = memory,
                              .target = tensor->type == source->type || is_deferred || encoded ? NULL : bytes,
                              .n_rows = range->n_rows,
                              .row_length = range->n_columns,
                              .importance = tensor->weighted ? importance : NULL,
                              .effort = plan->effort};
        const gk_status status = gk_format_of(source->type) ? queue->encode(queue, &tile, peak, err) : GK_OK;
        queue->source_is_same = true;
        if (status != GK_OK)
            return gk_fail_in_tensor(err, status, plan->model, source);
        if (!(*peak <= largest_allowed(tensor)))
            return find_bad_weight(plan, tensor, range, err);
        if (is_deferred)
            continue;
        GK_TRY(encoded ? read_encoded(encoded, range, bytes, err) : GK_OK);
        GK_TRY(gk_tile_deliver(partials, range, tensor->type, bytes, err));
        const uint64_t hash = hash_tiles(source, tensor->type, range, bytes, first_tile);
        for (size_t i = output; i < plan->n_outputs; i++)
            *digest += plan->outputs[i].tensors[range->step].type == tensor->type ? multiplier_of(i) * hash : 0;
    }
    return GK_OK;
}
