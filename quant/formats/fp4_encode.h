/* Encoders of MXFP4 and NVFP4. */
#ifndef GK_QUANT_FORMATS_FP4_ENCODE_H
#define GK_QUANT_FORMATS_FP4_ENCODE_H

#include "quant/formats/pack.h"
#include "quant/search/tuning.h"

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

/* Tries consecutive scales, a quarter of them below the one that puts the largest weight on the highest level. */
LANE_FN void encode_nvfp4(lane_block *b)
{
    const grid g = {.n_groups = 4, .group_size = 16};
    const int count = candidate_count(b, tuned.nvfp4.count);
    const int n_below = count / 4;
    set_costs(b, 64, tuned.nvfp4.weighted, tuned.nvfp4.plain);
    for (int group = 0; group < 4; group++) {
        const vf fitting = lane_from_word(e4m3_code(lane_abs(group_peak(b, g, group)) * (1.0f / 6)));
        const vu first =
            1U + lane_to_word(lane_clamp(fitting - (float)(1 + n_below), 0.0f, (float)(GK_E4M3_NAN - 1 - count)));
        vf best_step = lane_zero();
        vf best_error = lane_splat(3e38f);
        for (int k = 0; k < count; k += 2) {
            const vf steps[2] = {0.5f * e4m3_value(first + (uint32_t)k), 0.5f * e4m3_value(first + (uint32_t)k + 1U)};
            vf errors[2];
            try_fp4_pair(b, g, group, steps[0], steps[1], lane_splat(1.0f), errors);
            for (int i = 0; i < 2; i++) {
                best_step = lane_select(lane_less(errors[i], best_error), steps[i], best_step);
                best_error = lane_min(errors[i], best_error);
            }
        }
        round_to_fp4(b, g, group, best_step);
        put_field(b, NVFP4_SCALES + group, e4m3_code(best_step + best_step));
    }
    gather_quads(b->codes, 64);
    put_planes(b, NVFP4_CODES, b->codes, 0, 64, 4, 8);
}

#endif
