/* Encoders of MXFP4 and NVFP4. */
#ifndef GK_QUANT_KERNELS_FORMATS_FP4_ENCODE_H
#define GK_QUANT_KERNELS_FORMATS_FP4_ENCODE_H

#include "quant/kernels/formats/pack.h"
#include "quant/kernels/search/spacing.h"
#include "quant/kernels/search/tuning.h"

/* Two steps are worth trying: one puts the largest weight between 8 and 16, and the other between 4 and 8. The first
 * has room for any weights that lie on an MXFP4 grid already. */
LANE_FN void encode_mxfp4(lane_block *b)
{
    const grid g = {.n_groups = 1, .group_size = 32};
    set_costs(b, 32, tuned.mxfp4.weighted, tuned.mxfp4.plain);
    const vf peak = lane_abs(group_peak(b, g, 0));
    const vf fine = lane_max(power_of_two_in(peak), lane_splat(0x1p-123f)) * 0.125f;
    const vf coarse = lane_min(fine + fine, lane_splat(0x1p124f));
    vf errors[2];
    try_fp4_pair(b, g, 0, fine, coarse, 1.0f / fine, errors);
    const vf step = lane_select(lane_less(errors[1], errors[0]), coarse, fine);
    round_to_fp4(b, g, 0, step);
    put_field(b, MXFP4_SCALE, (lane_bits(step) >> 23) + 1U);
    gather_quads(b->codes, 32);
    put_planes(b, MXFP4_CODES, b->codes, 0, 32, 4, 16);
}

/* Returns the best of `best` and the steps of two scales, with its error as a negative saving. */
LANE_FN choice try_nvfp4_scales(const lane_block *b, grid g, int group, choice best, vf first, vf second)
{
    vf errors[2];
    try_fp4_pair(b, g, group, 0.5f * first, 0.5f * second, lane_splat(1.0f), errors);
    return keep_better(keep_better(best, 0.5f * first, -errors[0]), 0.5f * second, -errors[1]);
}

/* The nearest scale, other than zero, that puts a group's largest weight on the level with this code. */
LANE_FN vf nvfp4_scale_for(vf peak, int code)
{
    return lane_max(round_to_e4m3(peak * (2.0f / (float)fp4_levels[code])), lane_splat(0x1p-9f));
}

/* Tries consecutive scales, a quarter of them below the one that puts the largest weight on the highest level. In a
 * block that may be on the grid already, it also tries that weight on every level. */
LANE_FN void encode_nvfp4(lane_block *b)
{
    const grid g = {.n_groups = 4, .group_size = 16, .lowest = -12, .highest = 12};
    const int count = candidate_count(b, tuned.nvfp4.count);
    const int n_below = count / 4;
    set_costs(b, 64, tuned.nvfp4.weighted, tuned.nvfp4.plain);
    for (int group = 0; group < 4; group++)
        b->extent[group] = group_extent(b, g, group);
    const vmask on_grid = may_be_on_grid(b, g);
    const bool any_on_grid = lane_any(on_grid);
    for (int group = 0; group < 4; group++) {
        const vf peak = lane_abs(peak_in(b->extent[group]));
        const vf fitting = lane_from_word(e4m3_code(peak * (1.0f / 6)));
        const vu first =
            1U + lane_to_word(lane_clamp(fitting - (float)(1 + n_below), 0.0f, (float)(GK_E4M3_NAN - 1 - count)));
        choice best = {lane_zero(), lane_splat(-3e38f)};
        for (int k = 0; k < count; k += 2)
            best = try_nvfp4_scales(b, g, group, best, e4m3_value(first + (uint32_t)k),
                                    e4m3_value(first + (uint32_t)k + 1U));
        choice exact = best;
        for (int code = 7; any_on_grid && code > 0; code -= 2)
            exact = try_nvfp4_scales(b, g, group, exact, nvfp4_scale_for(peak, code),
                                     nvfp4_scale_for(peak, code > 1 ? code - 1 : 1));
        const vf best_step = lane_select(on_grid, exact.value, best.value);
        round_to_fp4(b, g, group, best_step);
        put_field(b, NVFP4_SCALES + group, e4m3_code(best_step + best_step));
    }
    gather_quads(b->codes, 64);
    put_planes(b, NVFP4_CODES, b->codes, 0, 64, 4, 8);
}

#endif
