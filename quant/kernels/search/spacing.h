/* A quick test of how a block's weights are spaced. It spares ordinary blocks the slow search of exact.h. */
#ifndef GK_QUANT_KERNELS_SEARCH_SPACING_H
#define GK_QUANT_KERNELS_SEARCH_SPACING_H

#include "quant/kernels/search/block.h"

/* Returns a distance that no two levels of the group would be closer than, if the group were on the grid. For the
 * coarsest grids it understates the distance, since otherwise there would be too few bins to rule anything out. */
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

/* Tells whether a block may be on the grid, given b->extent. In such a block, two weights of a group are either equal
 * or at least a level apart. So when they are sorted into bins of 0.4 of a level, which leaves room for storage's
 * rounding, no two neighbouring bins are both occupied. The bins are the 32 bits of a word, and weights beyond them are
 * ignored. */
LANE_FN vmask may_be_on_grid(const lane_block *b, grid g)
{
    const bool by_magnitude = !has_offset(g) && !g.iq4;
    const int enough = has_offset(g) && g.highest > 15.0f ? 32 : 16; /* this many weights rule out nearly any block */
    vf largest = lane_zero();
    for (int group = 0; group < g.n_groups; group++)
        largest = lane_max(largest, lane_max(b->extent[group].high, -b->extent[group].low));
    vu ruled_out = lane_bit(lane_less(largest, lane_splat(0x1p-25f))); /* these round to zeros at any scale */

    /* A block of one group gets a second pass, with the bins moved by half their width. */
    for (int pass = 0; pass < (g.n_groups > 1 ? g.n_groups : 2) && (pass == 0 || lane_any(is_zero(ruled_out)));
         pass++) {
        const int group = pass % g.n_groups;
        const extent e = b->extent[group];
        const vf gain = 2.5f * lane_inverse(least_gap(g, e));
        vf shift = lane_splat((by_magnitude ? 0.0f : 16.0f) + (pass == group ? 0.0f : 0.5f));
        if (has_offset(g)) /* the middle bin is for zero, or for the weight nearest to it */
            shift = lane_fma(lane_max(e.low, lane_min(e.high, lane_zero())), -gain, shift);
        vu bins = lane_splat_word(by_magnitude && !g.n_sizes ? 1 : 0); /* zero is a level */
        for (int first = 0; first < g.group_size && (first < enough || lane_any(is_zero(ruled_out))); first += 16) {
            LANE_UNROLL
            for (int i = 0; i < 16; i++) {
                const vf x = b->x[group * g.group_size + first + i];
                bins |= lane_one_bit(lane_to_word(lane_fma(by_magnitude ? lane_abs(x) : x, gain, shift)));
            }
            ruled_out |= bins & bins >> 1 & (by_magnitude ? ~0U : ~1U); /* truncation doubles the width of bin 0 */
        }
    }
    return is_zero(ruled_out);
}

#endif
