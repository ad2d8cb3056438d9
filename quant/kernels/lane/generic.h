/* The lane dialect at AVX-512's width with no intrinsic, so that any CPU can test the 16-lane build. */
#ifndef GK_QUANT_KERNELS_LANE_GENERIC_H
#define GK_QUANT_KERNELS_LANE_GENERIC_H

#define LANES 16

#include "quant/kernels/lane/element.h"
#include "quant/kernels/lane/vector.h"

#define EACH_LANE(type, expression)                                                                                    \
    type result = {0};                                                                                                 \
    for (int i = 0; i < LANES; i++)                                                                                    \
        result[i] = (expression);                                                                                      \
    return result

LANE_FN vf lane_fma(vf a, vf b, vf c)
{
    EACH_LANE(vf, element_fma(a[i], b[i], c[i]));
}

LANE_FN vf lane_min(vf a, vf b)
{
    return lane_select(a < b, a, b);
}

LANE_FN vf lane_max(vf a, vf b)
{
    return lane_select(a > b, a, b);
}

LANE_FN vf lane_clamp(vf x, float low, float high)
{
    EACH_LANE(vf, element_clamp(x[i], low, high));
}

LANE_FN vf lane_round(vf x)
{
    EACH_LANE(vf, element_round(x[i]));
}

LANE_FN vu lane_to_half(vf x)
{
    EACH_LANE(vu, gk_half_from_float(x[i]));
}

LANE_FN vf lane_from_half(vu u)
{
    EACH_LANE(vf, gk_float_from_half(u[i]));
}

LANE_FN vu lane_lookup(const uint8_t table[16], vu u)
{
    EACH_LANE(vu, table[u[i]]);
}

LANE_FN bool lane_any(vmask mask)
{
    int32_t any = 0;
    for (int i = 0; i < LANES; i++)
        any |= mask[i];
    return any != 0;
}

LANE_FN vu lane_one_bit(vu u)
{
    return (vu)(u < 32U) & 1U << (u & 31U);
}

LANE_FN vu lane_max_word(vu a, vu b)
{
    EACH_LANE(vu, a[i] > b[i] ? a[i] : b[i]);
}

LANE_FN vf lane_load_halves(const uint8_t *bytes)
{
    return lane_from_half(lane_load_shorts(bytes));
}

LANE_FN void lane_store_halves(uint8_t *bytes, vf x)
{
    lane_store_shorts(bytes, lane_to_half(x));
}

LANE_FN void lane_load_columns(vf out[4], const float *rows, size_t stride)
{
    for (size_t c = 0; c < 4; c++)
        for (size_t lane = 0; lane < LANES; lane++)
            out[c][lane] = rows[lane * stride + c];
}

LANE_FN vu lane_min_signed(vu a, vu b)
{
    return (vu)lane_select((vmask)a < (vmask)b, (vf)a, (vf)b);
}

#endif
