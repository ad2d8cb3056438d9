/* Fitting the codebook types. A candidate is a step for one group, under which points.h finds the best points. */
#ifndef GK_QUANT_KERNELS_SEARCH_CODEBOOK_H
#define GK_QUANT_KERNELS_SEARCH_CODEBOOK_H

#include "quant/kernels/search/exact.h"
#include "quant/kernels/search/points.h"

#define MAX_CODEBOOK_CANDIDATES 16

/* How many values of d are tried, and their relative range. They are scored from the moments, with no pass over the
 * weights. */
#define D_CANDIDATES 8
#define D_SWEEP 0.25f

typedef struct codebook_search {
    int count;       /* candidate steps for each group */
    float reach;     /* on which level the middle candidate puts a typical large weight */
    float sweep;     /* the range of u, where reaches go by the nearly geometric (1 + u) / (1 - u); under 1.5 */
    float top_scale; /* the scale of the block's largest step, under the middle candidate for d */
    emphasis weighted, plain;
} codebook_search;

/* Returns the moments of a group's best points under `step`. For IQ1 it rounds with no shift, and then shifts toward
 * what is left over, which takes half the time of trying both shifts. */
LANE_FN step_moments try_step(const lane_block *b, const codebook_work *w, codebook book, int group, vf step)
{
    vu points[8];
    if (!book.shift_span) {
        const moments m = round_span(b, w, book, group * book.group_size, step, 0.0f, points);
        return (step_moments){m.qq, m.qx};
    }
    step_moments total = {lane_zero(), lane_zero()};
    for (int first = group * book.group_size; first < (group + 1) * book.group_size; first += book.shift_span) {
        const moments m = round_span(b, w, book, first, step, 0.0f, points);
        const point_sums sums = span_sums(w, book, first);
        total = add_shifted(total, m, sums, lane_flip(lane_splat(IQ1_SHIFT), lane_fma(-step, m.q, sums.y)));
    }
    return total;
}

typedef struct tried_step {
    step_moments moments;
    vf step; /* the best for those levels */
} tried_step;

/* The best scale for a group, where a scale of 1 is a step of `unit`. */
LANE_FN choice best_scale(codebook book, const tried_step *tried, int count, vf unit)
{
    const vf gain = 0.5f * lane_inverse(unit);
    choice best = {lane_splat(1.0f), lane_splat(-3e38f)};
    for (int k = 0; k < count; k++) {
        const vf field = lane_round(
            lane_clamp(lane_fma(tried[k].step, gain, lane_splat(-0.5f)), 0.0f, 0.5f * (book.max_scale - 1.0f)));
        const vf scale = lane_fma(field, lane_splat(2.0f), lane_splat(1.0f));
        best = keep_better(best, scale, saving_of(tried[k].moments, scale * unit));
    }
    return best;
}

/* Returns the step that puts a group's largest weight on the highest level. That suits a group with an outlier: no
 * level is zero, so a larger step would inflate all the other weights. */
LANE_FN vf outlier_step(const lane_block *b, codebook book, int group)
{
    return lane_abs(peak_in(b->extent[group])) * (1.0f / highest_level(book.levels));
}

/* IQ1's levels, once shifted, have the magnitudes 1/8, 7/8 and 9/8. */
static const codebook_levels iq1_sizes = {8, 3, 2, IQ1_SHIFT, 1, {0, 6, 8}};

/* Returns the grid of the magnitudes that a codebook's weights can have, whatever points they form. */
LANE_FN grid grid_of(codebook book)
{
    return (grid){.n_groups = MAX_BLOCK_WEIGHTS / book.group_size,
                  .group_size = book.group_size,
                  .max_scale = book.max_scale,
                  .n_sizes = book.levels->n_levels,
                  .sizes = book.shift_span ? &iq1_sizes : book.levels};
}

/* Sets b->on_grid for the blocks that the type can hold exactly, fills in their `scales`, and returns their d. Weights
 * that have the codebook's magnitudes may still not form its points, so this also searches for the points, with equal
 * costs for all weights. */
LANE_FN vf find_exact_scales(lane_block *b, codebook_work *w, codebook book, vf *scales)
{
    const grid g = grid_of(book);
    for (int group = 0; group < g.n_groups; group++) {
        b->extent[group] = group_extent(b, g, group);
        scales[group] = lane_zero();
    }
    exact_fit fits[MAX_BLOCK_GROUPS];
    b->on_grid = fit_groups_exactly(b, g, may_be_on_grid(b, g), fits);
    if (!lane_any(b->on_grid))
        return lane_zero();

    vf energy = lane_zero();
    for (int i = 0; i < MAX_BLOCK_WEIGHTS; i++) {
        b->cost[i] = lane_splat(1.0f);
        energy = lane_fma(b->x[i], b->x[i], energy);
    }
    const vf d = shared_d(g, fits);
    vf saving = lane_zero();
    for (int group = 0; group < g.n_groups; group++) {
        scales[group] = scale_near(g, fits[group].step * lane_inverse(d));
        const vf step = d * book.levels->unit * scales[group];
        prepare_group(b, w, book, group);
        saving += saving_of(try_step(b, w, book, group, step), step);
    }
    const vf rounding = energy * (STORAGE_RELATIVE * STORAGE_RELATIVE * 2);
    b->on_grid = lane_less(energy - rounding, lane_select(b->on_grid, saving, lane_splat(-NO_FIT)));
    return d;
}

/* A block that is on the grid ignores its importance. Otherwise the search for a point would overlook the least
 * important weights. */
LANE_FN void set_codebook_costs(lane_block *b, codebook_search search)
{
    set_costs(b, MAX_BLOCK_WEIGHTS, search.weighted, search.plain);
    if (!lane_any(b->on_grid))
        return;
    for (int i = 0; i < MAX_BLOCK_WEIGHTS; i++)
        b->cost[i] = lane_select(b->on_grid, lane_splat(1.0f), b->cost[i]);
}

LANE_FN void fit_codebook(lane_block *b, codebook_work *w, codebook book, codebook_search search)
{
    const int n_groups = MAX_BLOCK_WEIGHTS / book.group_size;
    const int wanted = candidate_count(b, search.count);
    const int count = wanted < MAX_CODEBOOK_CANDIDATES ? wanted : MAX_CODEBOOK_CANDIDATES;
    const int unswept = book.shift_span ? 0 : 1; /* IQ1's sweep reaches its highest level anyway */
    vf exact_scales[MAX_BLOCK_GROUPS];
    const vf exact_d = find_exact_scales(b, w, book, exact_scales);
    set_codebook_costs(b, search);

    tried_step tried[MAX_BLOCK_GROUPS][MAX_CODEBOOK_CANDIDATES];
    vf largest = lane_zero();
    for (int group = 0; group < n_groups; group++) {
        const vf typical = prepare_group(b, w, book, group);
        choice best = {lane_zero(), lane_zero()};
        for (int k = 0; k < count; k++) {
            const float u = sweep_offset(b, search.sweep, k - unswept, count - unswept, search.count - unswept);
            const vf guess = k < unswept ? outlier_step(b, book, group)
                                         : typical * (1.0f / (search.reach * (1.0f + u) / (1.0f - u)));
            const step_moments m = try_step(b, w, book, group, guess);
            const vf step = lane_max(m.qx / m.qq, lane_zero());
            tried[group][k] = (tried_step){m, step};
            if (k < search.count) /* so that a greater effort tries the usual values of d */
                best = keep_better(best, step, step * m.qx);
        }
        largest = lane_max(largest, best.value);
    }

    choice best = {lane_zero(), lane_zero()};
    for (int k = 0; k < D_CANDIDATES; k++) {
        const float top = search.top_scale * (1.0f + D_SWEEP * sweep_position(k, D_CANDIDATES));
        const vf d = to_block_scale(largest * (1.0f / (top * book.levels->unit)));
        vf saving = lane_zero();
        for (int group = 0; group < n_groups; group++)
            saving += best_scale(book, tried[group], count, d * book.levels->unit).saving;
        best = keep_better(best, d, saving);
    }
    b->d = lane_select(b->on_grid, exact_d, best.value);
    for (int group = 0; group < n_groups; group++) {
        const vf scale = best_scale(book, tried[group], count, b->d * book.levels->unit).value;
        b->scale[group] = lane_select(b->on_grid, exact_scales[group], scale);
        b->step[group] = b->d * book.levels->unit * b->scale[group];
    }
}

/* Rounds a span of IQ1 under both shifts, and keeps the better. */
LANE_FN step_moments round_shifted_span(lane_block *b, const codebook_work *w, codebook book, int first, vf step,
                                        vu *points)
{
    const step_moments none = {lane_zero(), lane_zero()};
    const point_sums sums = span_sums(w, book, first);
    vu lowered[4];
    const step_moments up =
        add_shifted(none, round_span(b, w, book, first, step, IQ1_SHIFT, points), sums, lane_splat(IQ1_SHIFT));
    const step_moments down =
        add_shifted(none, round_span(b, w, book, first, step, -IQ1_SHIFT, lowered), sums, lane_splat(-IQ1_SHIFT));
    const vmask lower = lane_less(saving_of(up, step), saving_of(down, step));
    for (int p = 0; p < book.shift_span / 8; p++)
        points[p] = lane_select_word(lower, lowered[p], points[p]);
    b->signs[first / book.shift_span] = lane_bit(lower);
    return (step_moments){lane_select(lower, down.qq, up.qq), lane_select(lower, down.qx, up.qx)};
}

/* Finds each point under the fitted steps, and then fits d again to those points. ggml enlarges d to undo
 * the shrinkage of least squares. Under this search that raises KL divergence, on GPT-2 and on SmolLM2. */
LANE_FN void round_to_points(lane_block *b, const codebook_work *w, codebook book)
{
    const codebook_levels *levels = book.levels;
    step_moments total = {lane_zero(), lane_zero()};
    for (int first = 0; first < MAX_BLOCK_WEIGHTS; first += span_of(book)) {
        const int group = first / book.group_size;
        vu *points = b->codes + first / levels->point_weights;
        step_moments m;
        if (book.shift_span) {
            m = round_shifted_span(b, w, book, first, b->step[group], points);
        } else {
            const moments all = round_span(b, w, book, first, b->step[group], 0.0f, points);
            m = (step_moments){all.qq, all.qx};
        }
        const vf unit = b->scale[group] * levels->unit;
        total = (step_moments){lane_fma(unit * unit, m.qq, total.qq), lane_fma(unit, m.qx, total.qx)};
    }
    b->d = to_half_precision(lane_max(total.qx / total.qq, lane_zero()));
}

/* Turns the points' levels into their indices in the codebook. */
LANE_FN void index_points(lane_block *b, codebook book)
{
    const codebook_levels *levels = book.levels;
    for (int p = 0; p < MAX_BLOCK_WEIGHTS / levels->point_weights; p++) {
        vu number = lane_splat_word(0);
        LANE_UNROLL
        for (int i = levels->point_weights - 1; i >= 0; i--)
            number = number * (uint32_t)levels->n_levels + level_field(levels, b->codes[p], i);
        b->codes[p] = lane_gather(book.index, number);
    }
}

#endif
