/* Finding the scales of weights that lie on a grid already: constant blocks, weights from quantization-aware training,
 * and weights that were decoded from a quantized type. They may have been rounded to F16 or BF16 since.
 *
 * The ordinary fits miss such scales, because they try only steps that spread a group over nearly all of the levels.
 * This search tries the largest weight on every level. That is slow, so spacing.h first rules out ordinary blocks. */
#ifndef GK_QUANT_KERNELS_SEARCH_EXACT_H
#define GK_QUANT_KERNELS_SEARCH_EXACT_H

#include "quant/kernels/search/spacing.h"

/* How far storage may have moved a weight: a little over BF16's relative rounding, and F16's among its subnormals. */
#define STORAGE_RELATIVE 0x1.08p-8f
#define STORAGE_ABSOLUTE 0x1p-25f

/* The error of a fit that was not found. */
#define NO_FIT 3e38f

/* The least weight of a K type's group is tried on this many levels, starting with the lowest possible one. */
#define BOTTOM_LEVELS 4

/* ---- One group ---- */

/* A step and an offset that give a group's weights to within storage's rounding. */
typedef struct exact_fit {
    vf step, offset;
    vf error;        /* squared and summed, or NO_FIT */
    vf mean_level;   /* or 0 if the type has no offset */
    vf spread;       /* the sum of the levels' squared distances from mean_level */
    vf spare_levels; /* above the largest weight */
} exact_fit;

LANE_FN exact_fit no_fit(void)
{
    return (exact_fit){lane_zero(), lane_zero(), lane_splat(NO_FIT), lane_zero(), lane_zero(), lane_zero()};
}

LANE_FN exact_fit select_fit(vmask mask, exact_fit a, exact_fit b)
{
    return (exact_fit){lane_select(mask, a.step, b.step),     lane_select(mask, a.offset, b.offset),
                       lane_select(mask, a.error, b.error),   lane_select(mask, a.mean_level, b.mean_level),
                       lane_select(mask, a.spread, b.spread), lane_select(mask, a.spare_levels, b.spare_levels)};
}

/* A group's largest weight can be on this many levels. top_level() lists them, from the one that gives the coarsest
 * step to the one that gives the finest. */
LANE_FN int top_level_count(grid g)
{
    return g.n_sizes ? g.n_sizes : g.iq4 ? 16 : (int)(has_offset(g) ? g.highest : -g.lowest);
}

LANE_FN float top_level(grid g, int k)
{
    if (g.n_sizes)
        return g.sizes->unit * (g.sizes->lowest + (float)g.sizes->above_lowest[k]);
    if (g.iq4) /* whose levels alternate in sign as they grow */
        return (float)(iq4_levels[k % 2 ? 7 - k / 2 : 8 + k / 2] + IQ4_LOWEST);
    return (float)(has_offset(g) ? k + 1 : -k - 1);
}

LANE_FN vf level_or_size_near(grid g, vf t)
{
    if (!g.n_sizes)
        return level_near(g, t);
    vf size = lane_splat(top_level(g, 0));
    for (int k = 1; k < g.n_sizes; k++) {
        const vmask above = lane_less(lane_splat(0.5f * (top_level(g, k - 1) + top_level(g, k))), lane_abs(t));
        size = lane_select(above, lane_splat(top_level(g, k)), size);
    }
    return lane_flip(size, t);
}

/* Puts `base` on level 0 and `base + reach` on level `top`, and refines that fit by least squares. It sums the
 * residuals, since sums of the weights would have too few digits to tell an exact step from a very good one. */
LANE_FN exact_fit try_top_level(const lane_block *b, grid g, int group, vf base, vf reach, float top)
{
    const vf step = reach / top;
    const vf gain = lane_inverse(step);
    const vf end = lane_max(lane_abs(base), lane_abs(base + reach));
    moments m = {lane_zero(), lane_zero(), lane_zero()};
    vf sum = lane_zero();
    vf squares = lane_zero();
    vf worst = lane_zero(); /* the largest residual, minus what storage's rounding can explain */
    const vf allowed = lane_splat(2 * STORAGE_ABSOLUTE);
    for (int first = 0; first < g.group_size && lane_any(lane_less(worst, allowed)); first += 4) {
        for (int i = first; i < first + 4; i++) {
            const vf x = b->x[group * g.group_size + i];
            const vf level = level_or_size_near(g, (x - base) * gain);
            const vf left = lane_fma(-level, step, x - base);
            m = add_moments(m, lane_splat(1.0f), left, level);
            sum += left;
            squares = lane_fma(left, left, squares);
            const vf size = lane_abs(x) + (has_offset(g) ? end : lane_abs(x));
            worst = lane_max(worst, lane_fma(size, lane_splat(-STORAGE_RELATIVE), lane_abs(left)));
        }
    }
    /* The offset is free to move only if some weight is on level 0. Elsewhere it stays at `base`. */
    const vmask has_level_0 = lane_less(m.q, lane_splat(top * (float)g.group_size));
    const vf per_weight =
        has_offset(g) ? lane_select(has_level_0, lane_splat(1.0f / (float)g.group_size), lane_zero()) : lane_zero();
    const vf mean_level = m.q * per_weight;
    const vf spread = lane_fma(-mean_level, m.q, m.qq);
    const vf covariance = lane_fma(-mean_level, sum, m.qx);
    const vf change = covariance * lane_inverse(spread);
    const vf error = lane_abs(squares - sum * sum * per_weight - change * covariance);
    return (exact_fit){.step = step + change,
                       .offset = base + (sum * per_weight - change * mean_level),
                       .error = lane_select(lane_less(worst, allowed), error, lane_splat(NO_FIT)),
                       .mean_level = mean_level,
                       .spread = spread,
                       .spare_levels = lane_splat(g.highest - top)};
}

/* Returns how much another step adds to a fit's error, if the offset is fitted again for that step. */
LANE_FN vf error_of_step(exact_fit fit, vf step)
{
    return fit.spread * (fit.step - step) * (fit.step - step);
}

/* The best offset under another step, with the least weight on level `bottom`. */
LANE_FN vf offset_under(exact_fit fit, vf step, vf bottom)
{
    return lane_fma(-bottom, step, lane_fma(fit.step - step, fit.mean_level, fit.offset));
}

/* Rounds a fit for a type with one group, which stores its step and offset in half precision. */
LANE_FN exact_fit round_to_halves(exact_fit fit, grid g, float top)
{
    const vf step = to_half_precision(fit.step);
    choice best = {lane_zero(), lane_splat(has_offset(g) ? -NO_FIT : 0.0f)};
    for (int bottom = 0; has_offset(g) && bottom <= (int)(g.highest - top); bottom++) {
        const vf ideal = offset_under(fit, step, lane_splat((float)bottom));
        const vf offset = to_half_precision(ideal);
        best = keep_better(best, offset, (offset - ideal) * (ideal - offset));
    }
    const vf error = fit.error + error_of_step(fit, step) - (float)g.group_size * best.saving;
    return (exact_fit){step, best.value, error, fit.mean_level, fit.spread, fit.spare_levels};
}

/* Tries the largest weight on every level. A finer step must be clearly better to win, since every multiple of the
 * right level fits as well as that level does. */
LANE_FN exact_fit fit_group_exactly(const lane_block *b, grid g, int group)
{
    const extent e = group_extent(b, g, group);
    /* In a constant group, the step supplies what the offset cannot: a positive value, or the digits that a
     * half-precision float lacks. */
    const vf constant = g.n_groups > 1 ? lane_min(e.low, lane_zero()) : to_half_precision(e.low);
    const vf base = has_offset(g) ? lane_select(lane_less(e.low, e.high), e.low, constant) : lane_zero();
    const vf reach = has_offset(g) ? e.high - base : g.n_sizes ? lane_abs(peak_in(e)) : peak_in(e);
    const vf noise = 1e-12f * reach * reach + 1e-30f;
    exact_fit best = no_fit();
    for (int k = 0; k < top_level_count(g); k++) {
        exact_fit fit = try_top_level(b, g, group, base, reach, top_level(g, k));
        if (lane_any(lane_less(fit.error, lane_splat(NO_FIT)))) {
            if (g.n_groups == 1)
                fit = round_to_halves(fit, g, top_level(g, k));
            best = select_fit(lane_less(fit.error + noise, 0.75f * best.error), fit, best);
        }
    }
    return best;
}

/* ---- The scales that groups share ---- */

/* Fits each group that may be on the grid, and returns whether all of a block's are. */
LANE_FN vmask fit_groups_exactly(const lane_block *b, grid g, vmask possible, exact_fit *fits)
{
    fits[0] = no_fit();
    vf worst = lane_select(possible, lane_zero(), lane_splat(NO_FIT));
    for (int group = 0; group < g.n_groups && lane_any(lane_less(worst, lane_splat(NO_FIT))); group++) {
        fits[group] = fit_group_exactly(b, g, group);
        worst = lane_max(worst, fits[group].error);
    }
    return lane_less(worst, lane_splat(NO_FIT));
}

/* The lowest scale that the format stores. Signed scales reach one further below zero than above it. */
LANE_FN float lowest_scale(grid g)
{
    return has_offset(g) || g.n_sizes ? 0.0f : -g.max_scale - 1.0f;
}

/* The scales of the codebook types are odd. */
LANE_FN vf scale_near(grid g, vf t)
{
    t = lane_clamp(t, lowest_scale(g), g.max_scale);
    return g.n_sizes ? 2.0f * lane_round(0.5f * t - 0.5f) + 1.0f : lane_round(t);
}

/* Tells whether `unit` is worth trying as d or dmin, where the largest scale or min would be `top`. Half of that unit
 * does at least as well, unless twice `top` is too large to store, or the unit is subnormal and halving it would lose a
 * digit. */
LANE_FN vmask is_worth_trying(grid g, vf unit, int top)
{
    return lane_less(lane_abs(unit), lane_splat(g.n_sizes || (float)(2 * top) > g.max_scale ? NO_FIT : 0x1p-13f));
}

/* The d under which whole scales come nearest to the groups' steps. The largest step may have any scale. */
LANE_FN vf shared_d(grid g, const exact_fit *fits)
{
    vf largest = lane_zero();
    for (int group = 0; group < g.n_groups; group++)
        largest = lane_select(lane_less(lane_abs(largest), lane_abs(fits[group].step)), fits[group].step, largest);
    const bool is_signed = lowest_scale(g) < 0.0f;
    choice best = {lane_zero(), lane_splat(-NO_FIT)};
    for (int top = (int)(is_signed ? -lowest_scale(g) : g.max_scale); top > 0; top -= g.n_sizes ? 2 : 1) {
        const vf d = to_half_precision(largest / (float)(is_signed ? -top : top));
        if (lane_any(is_worth_trying(g, d, top))) {
            const vf per_d = lane_inverse(d);
            vf error = lane_select(is_worth_trying(g, d, top), lane_splat(1e-30f), lane_splat(NO_FIT));
            for (int group = 0; group < g.n_groups; group++)
                error += error_of_step(fits[group], d * scale_near(g, fits[group].step * per_d));
            best = keep_better(best, d, -error);
        }
    }
    return best.value;
}

/* Lists a group's depths. A depth is how far below zero the offset would be, with the least weight on one of the lowest
 * levels that it can be on. No offset is positive. */
LANE_FN void list_depths(vf *depths, exact_fit fit, grid g, vf step)
{
    const vf above_zero = lane_fma(fit.offset, lane_inverse(fit.step), lane_splat(0.4f));
    const vf lowest = lane_round(lane_clamp(above_zero, 0.0f, g.highest));
    for (int k = 0; k < BOTTOM_LEVELS; k++)
        depths[k] = -offset_under(fit, step, lane_min(lowest + (float)k, fit.spare_levels));
}

/* Returns the min that comes nearest to one of a group's depths. Its saving is minus its squared error. */
LANE_FN choice best_min(grid g, const vf *depths, vf dmin, vf per_dmin)
{
    choice best = {lane_zero(), lane_splat(-NO_FIT)};
    LANE_UNROLL
    for (int k = 0; k < BOTTOM_LEVELS; k++) {
        const vf min = scale_near(g, depths[k] * per_dmin);
        const vf miss = lane_fma(-min, dmin, depths[k]);
        best = keep_better(best, min, lane_fma(-miss, miss, lane_splat(-1e-30f)));
    }
    return best;
}

/* Sets the offsets of a K type's groups, and returns the dmin that they share. The deepest group may have any min. */
LANE_FN vf share_offsets(vf *offsets, grid g, const exact_fit *fits, const vf *steps)
{
    vf depths[MAX_BLOCK_GROUPS][BOTTOM_LEVELS];
    for (int group = 0; group < g.n_groups; group++)
        list_depths(depths[group], fits[group], g, steps[group]);
    choice best = {lane_zero(), lane_splat(-NO_FIT)};
    for (int k = 0; k < BOTTOM_LEVELS; k++) {
        vf deepest = lane_zero();
        for (int group = 0; group < g.n_groups; group++)
            deepest = lane_max(depths[group][k], deepest);
        for (int top = (int)g.max_scale; top > 0; top--) {
            const vf dmin = to_half_precision(deepest / (float)top);
            if (lane_any(is_worth_trying(g, dmin, top))) {
                const vf per_dmin = lane_inverse(dmin);
                vf saving = lane_select(is_worth_trying(g, dmin, top), lane_zero(), lane_splat(-NO_FIT));
                for (int group = 0; group < g.n_groups; group++)
                    saving += best_min(g, depths[group], dmin, per_dmin).saving;
                best = keep_better(best, dmin, saving);
            }
        }
    }
    for (int group = 0; group < g.n_groups; group++)
        offsets[group] = -best.value * best_min(g, depths[group], best.value, lane_inverse(best.value)).value;
    return best.value;
}

/* ---- A block ---- */

/* Returns a block's squared error under these steps and offsets. It ignores importance, so that weights on the grid are
 * recovered however little they matter. */
LANE_FN vf rounding_error(const lane_block *b, grid g, const vf *steps, const vf *offsets)
{
    vf error = lane_splat(1e-30f);
    for (int group = 0; group < g.n_groups; group++) {
        const vf gain = lane_inverse(steps[group]);
        for (int i = group * g.group_size; i < (group + 1) * g.group_size; i++) {
            const vf above = b->x[i] - offsets[group];
            const vf miss = lane_fma(-level_near(g, above * gain), steps[group], above);
            error = lane_fma(miss, miss, error);
        }
    }
    return error;
}

/* Stores the groups' fits as nearly as the format can, in the lanes where that is no worse than the ordinary fit. */
LANE_FN void store_exact_fits(lane_block *b, grid g, vmask found, const exact_fit *fits)
{
    vf steps[MAX_BLOCK_GROUPS];
    vf offsets[MAX_BLOCK_GROUPS];
    const vf d = g.n_groups > 1 ? shared_d(g, fits) : fits[0].step;
    for (int group = 0; group < g.n_groups; group++) {
        steps[group] = g.n_groups > 1 ? d * scale_near(g, fits[group].step * lane_inverse(d)) : d;
        offsets[group] = has_offset(g) ? fits[group].offset : lane_zero();
    }
    const bool has_mins = has_offset(g) && g.n_groups > 1;
    const vf dmin = has_mins ? share_offsets(offsets, g, fits, steps) : lane_zero();

    const vf error = lane_select(found, rounding_error(b, g, steps, offsets), lane_splat(NO_FIT));
    b->on_grid = lane_less(error, 1.001f * rounding_error(b, g, b->step, b->offset));
    b->d = lane_select(b->on_grid, d, b->d);
    if (has_mins)
        b->dmin = lane_select(b->on_grid, dmin, b->dmin);
    for (int group = 0; group < g.n_groups; group++) {
        b->step[group] = lane_select(b->on_grid, steps[group], b->step[group]);
        b->offset[group] = lane_select(b->on_grid, offsets[group], b->offset[group]);
        if (g.n_groups > 1)
            set_scale_and_min(b, g, group);
    }
}

/* Follows the ordinary fit of a type with no codebook, and replaces it in blocks that are on a grid. */
LANE_FN void prefer_exact_fit(lane_block *b, grid g)
{
    b->on_grid = may_be_on_grid(b, g);
    if (!lane_any(b->on_grid))
        return;
    exact_fit fits[MAX_BLOCK_GROUPS];
    b->on_grid = fit_groups_exactly(b, g, b->on_grid, fits);
    if (lane_any(b->on_grid))
        store_exact_fits(b, g, b->on_grid, fits);
}

#endif
