/* Encoders of Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0. */
#ifndef GK_QUANT_KERNELS_FORMATS_LEGACY_ENCODE_H
#define GK_QUANT_KERNELS_FORMATS_LEGACY_ENCODE_H

#include "quant/kernels/formats/pack.h"
#include "quant/kernels/search/exact.h"
#include "quant/kernels/search/rounding.h"
#include "quant/kernels/search/tuning.h"

LANE_FN void put_nibbles(lane_block *b, int byte)
{
    gather_quads(b->codes, 32);
    put_planes(b, byte, b->codes, 0, 32, 4, 16);
}

LANE_FN void put_five_bit_codes(lane_block *b, int high_byte, int byte)
{
    put_word(b, high_byte, consecutive_fields(b->codes, 4, 32, 1));
    put_nibbles(b, byte);
}

LANE_FN void encode_q4_0(lane_block *b)
{
    const grid g = {.n_groups = 1, .group_size = 32, .lowest = -8, .highest = 7};
    fit_scaled(b, g, tuned.q4_0);
    prefer_exact_fit(b, g);
    round_scaled(b, g, tuned.q4_0);
    put_half(b, Q4_0_D, b->d);
    put_nibbles(b, Q4_0_CODES);
}

LANE_FN void encode_q5_0(lane_block *b)
{
    const grid g = {.n_groups = 1, .group_size = 32, .lowest = -16, .highest = 15};
    fit_scaled(b, g, tuned.q5_0);
    prefer_exact_fit(b, g);
    round_scaled(b, g, tuned.q5_0);
    put_half(b, Q5_0_D, b->d);
    put_five_bit_codes(b, Q5_0_HIGH, Q5_0_CODES);
}

LANE_FN void encode_q4_1(lane_block *b)
{
    const grid g = {.n_groups = 1, .group_size = 32, .highest = 15};
    fit_affine(b, g, tuned.q4_1);
    prefer_exact_fit(b, g);
    round_affine(b, g, tuned.q4_1);
    put_half(b, Q4_1_D, b->d);
    put_half(b, Q4_1_OFFSET, b->offset[0]);
    put_nibbles(b, Q4_1_CODES);
}

LANE_FN void encode_q5_1(lane_block *b)
{
    const grid g = {.n_groups = 1, .group_size = 32, .highest = 31};
    fit_affine(b, g, tuned.q5_1);
    prefer_exact_fit(b, g);
    round_affine(b, g, tuned.q5_1);
    put_half(b, Q5_1_D, b->d);
    put_half(b, Q5_1_OFFSET, b->offset[0]);
    put_five_bit_codes(b, Q5_1_HIGH, Q5_1_CODES);
}

/* Gives ggml's bytes: no search, codes from the step before it is rounded to half precision, and ties away from zero.
 */
LANE_FN void round_q8_0(lane_block *b, grid g)
{
    const vf step = lane_abs(group_peak(b, g, 0)) / g.highest;
    const vmask invertible = lane_less(lane_splat(0x1p-128f), step);
    const vf gain = lane_select(invertible, 1.0f / lane_select(invertible, step, lane_splat(1.0f)), lane_zero());
    for (int i = 0; i < 32; i++) {
        const vf t = b->x[i] * gain;
        /* Adding 0.5 itself would carry the float just below 0.5 up to 1. */
        b->codes[i] = lane_to_word(t + lane_flip(lane_splat(0x1.fffffep-2f), t)) & 0xffU;
    }
    b->d = step;
}

LANE_FN void search_q8_0(lane_block *b, grid g)
{
    fit_scaled(b, g, tuned.q8_0);
    round_scaled(b, g, tuned.q8_0);
    for (int i = 0; i < 32; i++)
        b->codes[i] = (b->codes[i] - 127U) & 0xffU;
}

LANE_FN void encode_q8_0(lane_block *b)
{
    const grid g = {.n_groups = 1, .group_size = 32, .lowest = -127, .highest = 127};
    WITH_FEEDBACK_OR(b, search_q8_0(b, g), round_q8_0(b, g));
    put_half(b, Q8_0_D, b->d);
    LANE_UNROLL
    for (int i = 0; i < 32; i += 4)
        put_word(b, Q8_0_CODES + i, quad(b->codes, i));
}

#endif
