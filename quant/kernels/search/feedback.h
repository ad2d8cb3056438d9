/* Rounding a fitted block with error feedback, a group at a time, in the order of b->feedback. A weight's turn is its
 * place in that order.
 *
 * Feedback changes which levels the weights get, so the best fit without it may not be the best with it. Each group
 * therefore tries several steps and offsets near the fit, with feedback, and keeps the pair with the least loss. These
 * functions are compiled once and not for each type, since calibration takes far longer than they do. */
#ifndef GK_QUANT_KERNELS_SEARCH_FEEDBACK_H
#define GK_QUANT_KERNELS_SEARCH_FEEDBACK_H

#include "quant/kernels/search/affine.h"
#include "quant/kernels/search/codebook.h"
#include "quant/kernels/search/scaled.h"

#define FEEDBACK_FN static __attribute__((noinline, unused))
#define MAX_GROUP_WEIGHTS 32

/* On GPT-2 these trials take 1 to 3% off the loss, and four times as many would take off a further 1%. */
#define GRID_TRIALS 8
#define GRID_SWEEP 3.0f /* levels */
#define GRID_SLIDE 0.5f /* steps */
#define POINT_TRIALS 3

/* A group's weights, in the order of their turns. Rounding a weight replaces it with its error. */
typedef struct group_in_turn {
    vf x[MAX_GROUP_WEIGHTS];
    int first, size; /* turns */
} group_in_turn;

LANE_FN int column_of(const lane_block *b, const group_in_turn *group, int turn)
{
    return b->feedback->columns[group->first + turn];
}

LANE_FN group_in_turn copy_from_block(const lane_block *b, int first, int size)
{
    group_in_turn group = {.first = first, .size = size};
    for (int turn = 0; turn < size; turn++)
        group.x[turn] = b->x[column_of(b, &group, turn)];
    return group;
}

/* Records that a weight was rounded to `value`, and corrects the later weights of its group for the error. Returns
 * `loss` plus the cost of that error. */
LANE_FN vf apply_error(const lane_block *b, group_in_turn *group, int turn, vf value, vf loss)
{
    const float *carry = b->feedback->carry + (size_t)(group->first + turn) * b->feedback->stride + group->first;
    const vf error = group->x[turn] - value;
    group->x[turn] = error;
    for (int later = turn + 1; later < group->size; later++)
        group->x[later] = lane_fma(-error, lane_splat(carry[later]), group->x[later]);
    return lane_fma(b->cost[column_of(b, group, turn)] * error, error, loss);
}

/* Corrects the block's later groups for the errors of a rounded group. */
FEEDBACK_FN void correct_later_groups(lane_block *b, const group_in_turn *group, int n_weights)
{
    const gk_feedback *f = b->feedback;
    for (int later = group->first + group->size; later < n_weights; later += 8) {
        vf sums[8];
        LANE_UNROLL
        for (int k = 0; k < 8; k++)
            sums[k] = lane_zero();
        for (int turn = 0; turn < group->size; turn++) {
            const float *carry = f->carry + (size_t)(group->first + turn) * f->stride + later;
            LANE_UNROLL
            for (int k = 0; k < 8; k++)
                sums[k] = lane_fma(group->x[turn], lane_splat(carry[k]), sums[k]);
        }
        LANE_UNROLL
        for (int k = 0; k < 8; k++)
            b->x[f->columns[later + k]] -= sums[k];
    }
}

/* ---- Grids ---- */

/* Rounds a group, and returns the loss. */
FEEDBACK_FN vf round_in_turn(lane_block *b, const grid *g, group_in_turn *group, affine_fit fit)
{
    const vf gain = lane_inverse(fit.step);
    vf loss = lane_zero();
    for (int turn = 0; turn < group->size; turn++) {
        const vu code = code_of(*g, (group->x[turn] - fit.offset) * gain);
        const vf level = g->iq4 ? iq4_level(code) : lane_from_word(code) + g->lowest;
        b->codes[column_of(b, group, turn)] = code;
        loss = apply_error(b, group, turn, lane_fma(level, fit.step, fit.offset), loss);
    }
    return loss;
}

/* Returns variant k of `count` of a fit, as the format can store it. A variant is stretched about the middle of the
 * grid, and shifted. */
LANE_FN affine_fit variant_of(const lane_block *b, const grid *g, affine_fit fit, int k, int count)
{
    const float n_levels = g->iq4 ? 16.0f : g->highest - g->lowest + 1.0f;
    vf step = fit.step * (1.0f + GRID_SWEEP * sweep_position(k, count) / n_levels);
    if (g->n_groups > 1)
        step = b->d *
               lane_round(lane_clamp(step * lane_inverse(b->d), has_offset(*g) ? 0.0f : -g->max_scale, g->max_scale));
    else
        step = to_half_precision(step);
    if (!has_offset(*g))
        return (affine_fit){.step = step, .offset = lane_zero()};
    const vf offset = fit.offset + (fit.step - step) * (0.5f * g->highest) + step * (GRID_SLIDE * golden_fraction(k));
    if (g->n_groups == 1)
        return (affine_fit){.step = step, .offset = to_half_precision(offset)};
    return (affine_fit){
        .step = step, .offset = b->dmin * lane_round(lane_clamp(offset * lane_inverse(b->dmin), -g->max_scale, 0.0f))};
}

/* Rounds the group whose turns start at `first`, under the best of `fit` and its variants. */
FEEDBACK_FN void round_group_with_feedback(lane_block *b, const grid *g, int first, affine_fit fit)
{
    const group_in_turn start = copy_from_block(b, first, g->group_size);
    const int count = (int)(b->effort.count * GRID_TRIALS);
    affine_fit best = {fit.step, fit.offset, lane_splat(3e38f)};
    for (int k = -1; k < count; k++) {
        group_in_turn group = start;
        affine_fit variant = k < 0 ? fit : variant_of(b, g, fit, k, count);
        variant.error = round_in_turn(b, g, &group, variant);
        best = better_fit(best, variant);
    }
    group_in_turn group = start;
    round_in_turn(b, g, &group, best);
    correct_later_groups(b, &group, g->n_groups * g->group_size);

    const int number = column_of(b, &group, 0) / g->group_size;
    b->step[number] = best.step;
    b->offset[number] = best.offset;
    if (g->n_groups == 1)
        b->d = best.step;
    else
        set_scale_and_min(b, *g, number);
}

/* This function and the next fit every group but the first again, since feedback has changed its weights by then. A
 * block that is on a grid keeps its fit. */
FEEDBACK_FN void round_scaled_with_feedback(lane_block *b, grid g, scaled_search search)
{
    scaled_sweep sweep;
    plan_scaled_sweep(&sweep, b, g, search);
    for (int first = 0; first < g.n_groups * g.group_size; first += g.group_size) {
        const int group = b->feedback->columns[first] / g.group_size;
        vf step = b->step[group];
        if (first)
            step = lane_select(b->on_grid, step, fit_step(b, g, &sweep, group, group_peak(b, g, group)));
        round_group_with_feedback(b, &g, first, (affine_fit){.step = step, .offset = lane_zero()});
    }
}

FEEDBACK_FN void round_affine_with_feedback(lane_block *b, grid g, affine_search search)
{
    affine_sweep sweep;
    plan_affine_sweep(&sweep, b, g, search);
    for (int first = 0; first < g.n_groups * g.group_size; first += g.group_size) {
        const int group = b->feedback->columns[first] / g.group_size;
        affine_fit fit = {.step = b->step[group], .offset = b->offset[group]};
        if (first) {
            const affine_fit again = fit_affine_group(b, g, &sweep, group, extent_from_zero(b, g, group));
            fit.step = lane_select(b->on_grid, fit.step, again.step);
            fit.offset = lane_select(b->on_grid, fit.offset, again.offset);
        }
        round_group_with_feedback(b, &g, first, fit);
    }
}

/* ---- Codebooks ---- */

/* Copies `count` corrected weights of a group back to the block, where the searches read them. */
LANE_FN void copy_to_block(lane_block *b, const group_in_turn *group, int first_turn, int count)
{
    for (int turn = first_turn; turn < first_turn + count; turn++)
        b->x[column_of(b, group, turn)] = group->x[turn];
}

/* Picks the shift of the IQ1 span that starts at a turn. */
LANE_FN vf choose_shift(lane_block *b, codebook_work *w, codebook book, const group_in_turn *group, int turn, vf step)
{
    const int first = column_of(b, group, turn) / book.shift_span * book.shift_span;
    for (int i = turn; i < turn + book.shift_span; i++)
        w->y[column_of(b, group, i)] = group->x[i];
    for (int at = first; at < first + book.shift_span; at += 8)
        sum_point(b, w, 8, at, lane_zero());
    vu points[4];
    round_shifted_span(b, w, book, first, step, points);
    return lane_flip(lane_splat(IQ1_SHIFT), lane_from_bits(b->signs[first / book.shift_span] << 31));
}

/* Sets y for the point that starts at a turn. If the number of negative signs must be even, all eight signs are chosen
 * together. */
LANE_FN void prepare_point(lane_block *b, codebook_work *w, codebook book, const group_in_turn *group, int turn,
                           vf offset)
{
    const int run = column_of(b, group, turn) / 8 * 8;
    copy_to_block(b, group, turn, 8 - turn % 8);
    for (int i = run; book.shift_span && i < run + 8; i++)
        w->y[i] = b->x[i] - offset;
    if (book.even_signs && turn % 8 != 0)
        strip_signs(b, w, run);
    else if (!book.shift_span)
        choose_signs(b, w, book, run);
}

/* Rounds a group, and returns the loss. */
FEEDBACK_FN vf round_points_in_turn(lane_block *b, codebook_work *w, codebook book, group_in_turn *group, vf step)
{
    const int n = book.levels->point_weights;
    vf loss = lane_zero();
    vf shift = lane_zero();
    for (int first = 0; first < group->size; first += n) {
        if (book.shift_span && first % book.shift_span == 0)
            shift = choose_shift(b, w, book, group, first, step);
        prepare_point(b, w, book, group, first, step * shift);
        const int at = column_of(b, group, first) / n * n;
        sum_point(b, w, n, at, lane_zero());
        const vu point = b->codes[at / n] = nearest_point(b, w, book, at, step, 0.0f);
        for (int turn = first; turn < first + n; turn++) {
            const int column = column_of(b, group, turn);
            const vf size = step * (level_in(book.levels, point, column - at) + shift);
            const vu sign = book.shift_span ? lane_splat_word(0) : b->signs[column / 8] >> column % 8 << 31;
            loss = apply_error(b, group, turn, lane_flip(size, lane_from_bits(sign)), loss);
        }
    }
    return loss;
}

/* Each group tries its fitted scale and that scale's neighbours: one above, one below, two above, and so on. */
FEEDBACK_FN void round_points_with_feedback(lane_block *b, codebook_work *w, codebook book)
{
    const int count = (int)(b->effort.count * POINT_TRIALS);
    const vf unit = b->d * book.levels->unit;
    for (int first = 0; first < MAX_BLOCK_WEIGHTS; first += book.group_size) {
        const group_in_turn start = copy_from_block(b, first, book.group_size);
        const int number = column_of(b, &start, 0) / book.group_size;
        choice best = {b->scale[number], lane_splat(-3e38f)};
        for (int k = 0; k < count; k++) {
            const vf above_least = b->scale[number] + (float)(k % 2 ? k : -k - 1);
            const vf scale = lane_clamp(above_least, 0.0f, book.max_scale - 1.0f) + 1.0f;
            group_in_turn group = start;
            best = keep_better(best, scale, -round_points_in_turn(b, w, book, &group, unit * scale));
        }
        group_in_turn group = start;
        b->scale[number] = best.value;
        round_points_in_turn(b, w, book, &group, unit * best.value);
        correct_later_groups(b, &group, MAX_BLOCK_WEIGHTS);
    }
}

#endif
