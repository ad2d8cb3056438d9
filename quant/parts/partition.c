/* The estimates are whole numbers from a table, since no two machines may disagree on them. */
#include "quant/parts/partition.h"

#include "libgguf/base/checked.h"
#include "libgguf/container/container.h"
#include "quant/kernels/decode.h"
#include "quant/kernels/formats.h"
#include "quant/run/tiles.h"

#include <stdlib.h>

enum {
    LARGEST_PAGE = 64 << 10, /* of Arm and POWER */
    WEIGHTS_PER_COST = 256,  /* a cost is the nanoseconds for this many weights, which is whole blocks of any type */
    BYTES_PER_NANOSECOND = 4,
    UNSEARCHED_SPEED = 2000, /* for a type whose row gives no speed */
};

static uint64_t encoding_cost(gk_type type, gk_effort effort)
{
    static const uint64_t percent[] = {[GK_EFFORT_DEFAULT] = 100, [GK_EFFORT_FAST] = 70, [GK_EFFORT_BEST] = 200};
    const uint64_t at_one_million = UINT64_C(1000) * WEIGHTS_PER_COST;
    const uint32_t speed = gk_format_of(type)->speed;
    return speed ? at_one_million * percent[effort] / 100 / speed : at_one_million / UNSEARCHED_SPEED;
}

/* A tile is read once, encoded once for each type that it gets, and written to every output. */
static uint64_t cost_of(const gk_plan *plan, size_t step)
{
    const gk_type source_type = plan->steps[step].source->type;
    uint64_t n_bytes = gk_bytes_of(source_type, WEIGHTS_PER_COST);
    uint64_t cost = 0;
    for (size_t i = 0; i < plan->n_outputs; i++) {
        const gk_type type = plan->outputs[i].tensors[step].type;
        n_bytes += gk_bytes_of(type, WEIGHTS_PER_COST);
        cost += type != source_type && gk_is_first_of_its_type(plan, i, step) ? encoding_cost(type, plan->effort) : 0;
    }
    return cost + n_bytes / BYTES_PER_NANOSECOND;
}

gk_status gk_shares_cut(const gk_plan *plan, gk_share_start **cuts, gk_error *err)
{
    const uint64_t n_parts = plan->n_parts;
    if (!(*cuts = calloc(n_parts + 1, sizeof **cuts)))
        return gk_fail_memory(err);
    uint64_t total = 0;
    for (size_t i = 0; i < plan->n_steps; i++)
        total += plan->steps[i].source->n_weights * cost_of(plan, i);

    gk_share_start here = {0};
    uint64_t spent = 0;
    uint64_t next = 1;
    for (gk_tile_range tile = {0}; gk_tile_range_next(plan, &tile, 1);) {
        const uint64_t n_weights = (uint64_t)tile.n_rows * tile.n_columns;
        const uint64_t cost = n_weights * cost_of(plan, tile.step);
        here.step = tile.step;
        here.row = tile.row;
        while (tile.column == 0 && next < n_parts && spent + cost / 2 >= total / n_parts * next)
            (*cuts)[next++] = here;
        spent += cost;
        here.n_tiles++;
        here.n_weights += n_weights;
    }
    here.step = plan->n_steps;
    here.row = 0;
    while (next <= n_parts)
        (*cuts)[next++] = here;
    return GK_OK;
}

static uint64_t offset_of(const gk_plan *plan, const gk_share_start *cut, size_t file)
{
    const gk_span span = gk_plan_tensors_of(plan, file);
    if (cut->step >= span.end)
        return plan->file_bytes[file];
    if (cut->step < span.first)
        return GK_MAGIC_BYTES;
    const gk_planned_tensor *tensor = &gk_plan_output_of(plan, file)->tensors[cut->step];
    return tensor->offset + gk_bytes_of(tensor->type, cut->row * tensor->source->shape[0]);
}

gk_stretch gk_share_stretch(const gk_plan *plan, const gk_share_start *cuts, uint32_t part, size_t file)
{
    const uint64_t first = part == 1 ? GK_MAGIC_BYTES : offset_of(plan, &cuts[part - 1], file);
    const uint64_t end = offset_of(plan, &cuts[part], file);
    const uint64_t next_page = (first + LARGEST_PAGE - 1) / LARGEST_PAGE * LARGEST_PAGE;
    const uint64_t inner_first = gk_min(next_page, end);
    return (gk_stretch){first, end, inner_first, gk_max(end / LARGEST_PAGE * LARGEST_PAGE, inner_first)};
}
