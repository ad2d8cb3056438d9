/* A quick test of how a block's weights are spaced. It spares ordinary blocks the slow search of exact.h. */
#ifndef GK_QUANT_KERNELS_SEARCH_SPACING_H
#define GK_QUANT_KERNELS_SEARCH_SPACING_H

#include "quant/kernels/search/block.h"

/* No two of a group's levels would be closer than this. For the coarsest grids it is less than it could be, or there
 * would be too few bins to rule anything out. */
LANE_FN vf least_gap(grid g, extent e)
{
    if (has_offset(g))
        return (e.high - e.low) * (1.0f / g.highest);
    const float share = g.iq4 ? 11.0f / -IQ4_LOWEST : g.n_sizes || g.lowest > -8.0f ? 1.0f / 8 : 1.0f / -g.lowest;
    return lane_max(e.high, -e.low) * share;
}

LANE_FN vmask is_zero(vu word)
{
    return lane_less(lane_from_word(word), lane_splat(0.5f));
}

/* Whether a block may be on the grid, given b->extent. Two weights of such a group are either equal or a level apart.
 * So when they are sorted into bins of 0.4 of a level, which leaves room for storage's rounding, no two neighbouring
 * bins are both occupied. The bins are the 32 bits of a word, and weights beyond them are passed over. */
LANE_FN vmask may_be_on_grid(const lane_block *b, grid g)
{
    const bool by_magnitude = !has_offset(g) && !g.iq4;
    const int enough = has_offset(g) && g.highest > 15.0f ? 32 : 16; /* weights, to rule out nearly every block */
    vf largest = lane_zero();
    for (int group = 0; group < g.n_groups; group++)
        largest = lane_max(largest, lane_max(b->extent[group].high, -b->extent[group].low));
    vu crowded = lane_bit(lane_less(largest, lane_splat(0x1p-25f))); /* no scale tells these from zeros */

    /* A lone group gets a second look, with the bins moved by half their width. */
    for (int look = 0; look < (g.n_groups > 1 ? g.n_groups : 2) && (look == 0 || lane_any(is_zero(crowded))); look++) {
        const int group = look % g.n_groups;
        const extent e = b->extent[group];
        const vf gain = 2.5f * lane_inverse(least_gap(g, e));
        vf shift = lane_splat((by_magnitude ? 0.0f : 16.0f) + (look == group ? 0.0f : 0.5f));
        if (has_offset(g)) /* the middle bin is for zero, or for the weight nearest to it */
            shift = lane_fma(lane_max(e.low, lane_min(e.high, lane_zero())), -gain, shift);
        vu bins = lane_splat_word(by_magnitude && !g.n_sizes ? 1 : 0); /* zero is a level */
        for (int first = 0; first < g.group_size && (first < enough || lane_any(is_zero(crowded))); first += 16) {
            LANE_UNROLL
            for (int i = 0; i < 16; i++) {
                const vf x = b->x[group * g.group_size + first + i];
                bins |= lane_one_bit(lane_to_word(lane_fma(by_magnitude ? lane_abs(x) : x, gain, shift)));
            }
            crowded |= bins & bins >> 1 & (by_magnitude ? ~0U : ~1U); /* truncation doubles the width of bin 0 */
        }
    }
    return is_zero(crowded);
}

#endif
