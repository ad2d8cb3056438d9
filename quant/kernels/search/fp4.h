/* Rounding to the small floats: FP4, whose levels are in levels.h, and E4M3. */
#ifndef GK_QUANT_KERNELS_SEARCH_FP4_H
#define GK_QUANT_KERNELS_SEARCH_FP4_H

#include "quant/kernels/search/block.h"

typedef struct fp4_search {
    int count; /* candidates: an even number */
    emphasis weighted, plain;
} fp4_search;

LANE_FN vf power_of_two_in(vf size)
{
    return lane_from_bits(lane_bits(size) & 0x7f800000U);
}

/* Rounds a magnitude, with ties to even, to a float format that has `bits` bits of mantissa and is evenly spaced below
 * `smallest_normal`. Adding a large enough power of two pushes the other bits out of the float. */
LANE_FN vf round_to_small_float(vf size, int bits, float smallest_normal, float largest)
{
    size = lane_clamp(size, 0.0f, largest);
    const vu exponent = lane_max_word(lane_bits(power_of_two_in(size)), lane_bits(lane_splat(smallest_normal)));
    const vf large = lane_from_bits(exponent + ((uint32_t)(23 - bits) << 23));
    return (size + large) - large;
}

LANE_FN vf round_to_e4m3(vf size)
{
    return round_to_small_float(size, 3, 0x1p-6f, GK_E4M3_MAX);
}

/* Returns the E4M3 code of a magnitude or, if it has none, of a value just below it. */
LANE_FN vu e4m3_code(vf size)
{
    return lane_to_half(size * (1.0f / GK_E4M3_PER_HALF)) >> 7;
}

LANE_FN vf e4m3_value(vu code)
{
    return lane_from_half(code << 7) * GK_E4M3_PER_HALF;
}

LANE_FN vf fp4_level(vf size)
{
    return round_to_small_float(size, 1, 2.0f, 12.0f);
}

/* The errors of a group under two steps, with lengths multiplied by `unit` to keep their squares in range. */
LANE_FN void try_fp4_pair(const lane_block *b, grid g, int group, vf first, vf second, vf unit, vf errors[2])
{
    const vf gains[2] = {1.0f / first, 1.0f / second};
    vf sums[2] = {lane_zero(), lane_zero()};
    LANE_KEEP_LOOP
    for (int i = group * g.group_size; i < (group + 1) * g.group_size; i++) {
        LANE_UNROLL
        for (int k = 0; k < 2; k++) {
            const vf t = lane_abs(b->x[i]) * gains[k];
            const vf miss = t - fp4_level(t);
            sums[k] = lane_fma(b->cost[i] * miss, miss, sums[k]);
        }
    }
    errors[0] = sums[0] * (first * unit) * (first * unit);
    errors[1] = sums[1] * (second * unit) * (second * unit);
}

LANE_FN void round_to_fp4(lane_block *b, grid g, int group, vf step)
{
    static const uint8_t code_of_level[16] = {[1] = 1, [2] = 2, [3] = 3, [4] = 4, [6] = 5, [8] = 6, [12] = 7};
    const vf gain = 1.0f / step;
    for (int first = group * g.group_size; first < (group + 1) * g.group_size; first += 4) {
        LANE_UNROLL
        for (int i = 0; i < 4; i++) {
            const vf x = b->x[first + i];
            const vu level = lane_to_word(fp4_level(lane_abs(x) * gain));
            b->codes[first + i] = lane_lookup(code_of_level, level) | lane_bits(x) >> 31 << 3;
        }
    }
}

#endif
