/* The patterns by which a step selects rows or columns. */
#include "libgguf/base/checked.h"
#include "libgguf/import/tensors/transform.h"

static uint64_t times(const gk_repeat *repeat)
{
    return gk_max(repeat->count, 1);
}

/* Gives the number of items in a run, unless any of them lies outside the group. */
static bool measure(const gk_run *run, uint64_t group, uint64_t *n_items)
{
    uint64_t end = *n_items = run->length;
    for (const gk_repeat *r = run->repeats; r < run->repeats + GK_COUNT_OF(run->repeats); r++) {
        uint64_t reach;
        if (!gk_mul(*n_items, times(r), n_items) || !gk_mul(times(r) - 1, r->stride, &reach) ||
            !gk_add(end, reach, &end))
            return false;
    }
    return run->length == 0 || run->first == GK_ZEROS || (end <= group && run->first <= group - end);
}

bool gk_selection_measure(gk_selection *s)
{
    s->n_selected = 0;
    for (const gk_run *run = s->runs; run < s->runs + GK_COUNT_OF(s->runs); run++) {
        uint64_t n_items;
        if (!measure(run, s->group, &n_items) || !gk_add(s->n_selected, n_items, &s->n_selected))
            return false;
    }
    return s->n_selected > 0;
}

uint64_t gk_selection_origin(const gk_selection *s, uint64_t item, uint64_t *n_items)
{
    const gk_run *run = s->runs;
    uint64_t rest = item % s->n_selected;
    for (uint64_t n; rest >= (n = run->length * times(&run->repeats[0]) * times(&run->repeats[1])); run++)
        rest -= n;
    const uint64_t turn = rest / run->length;
    const uint64_t within = rest % run->length;
    *n_items = run->length - within;
    if (run->first == GK_ZEROS)
        return GK_ZEROS;
    return item / s->n_selected * s->group + run->first + within +
           turn % times(&run->repeats[0]) * run->repeats[0].stride +
           turn / times(&run->repeats[0]) * run->repeats[1].stride;
}

/* ---- Selectors that many families share ---- */

gk_selection gk_select_slice(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)job, (void)t;
    const uint64_t n_rows = step->number > 0 ? (uint64_t)step->number : step->shape.n_rows;
    return (gk_selection){.group = n_rows * step->n_slices,
                          .runs = {{.first = n_rows * step->slice, .length = n_rows}}};
}

gk_selection gk_select_interleaved(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)job, (void)t;
    const uint64_t group = (uint64_t)step->number;
    return (gk_selection){.group = group, .runs = {{0, group % 2 == 0, {{2, group / 2}, {group / 2, 1}}}}};
}

gk_selection gk_select_padded(const gk_import *job, const gk_transform *t, const gk_transform_step *step)
{
    (void)job;
    const uint64_t n_stored = gk_min(t->parts[0].stored->shape[t->tensor.n_dims > 1], step->shape.n_rows);
    return (gk_selection){.group = n_stored,
                          .runs = {{.length = n_stored}, {.first = GK_ZEROS, .length = step->shape.n_rows - n_stored}}};
}
