/* The lane dialect as plain C, with one lane. */
#ifndef GK_QUANT_KERNELS_LANE_SCALAR_H
#define GK_QUANT_KERNELS_LANE_SCALAR_H

#include "quant/kernels/lane/element.h"

#include <stdbool.h>

#define LANES 1

typedef float vf;
typedef uint32_t vu;
typedef bool vmask;

LANE_FN vf lane_splat(float x)
{
    return x;
}

LANE_FN vu lane_splat_word(uint32_t u)
{
    return u;
}

LANE_FN vmask lane_less(vf a, vf b)
{
    unsigned less = a < b;
#if defined(__clang__) && defined(__aarch64__)
    __asm__("" : "+r"(less)); /* or a select on it becomes FMINNM, which orders -0 below 0 */
#endif
    return less;
}

LANE_FN vf lane_select(vmask mask, vf if_true, vf if_false)
{
    return mask ? if_true : if_false;
}

LANE_FN vf lane_fma(vf a, vf b, vf c)
{
    return element_fma(a, b, c);
}

LANE_FN vf lane_min(vf a, vf b)
{
    return lane_less(a, b) ? a : b;
}

LANE_FN vf lane_max(vf a, vf b)
{
    return lane_less(b, a) ? a : b;
}

LANE_FN vf lane_clamp(vf x, float low, float high)
{
    return element_clamp(x, low, high);
}

LANE_FN vf lane_round(vf x)
{
    return element_round(x);
}

LANE_FN vu lane_to_word(vf x)
{
    return (uint32_t)(int32_t)x;
}

LANE_FN vf lane_from_word(vu u)
{
    return (float)(int32_t)u;
}

LANE_FN vu lane_bits(vf x)
{
    return gk_float_bits(x);
}

LANE_FN vf lane_from_bits(vu u)
{
    return gk_float_from_bits(u);
}

LANE_FN vu lane_to_half(vf x)
{
    return gk_half_from_float(x);
}

LANE_FN vf lane_from_half(vu u)
{
    return gk_float_from_half(u);
}

LANE_FN vu lane_lookup(const uint8_t table[16], vu u)
{
    return table[u];
}

LANE_FN vu lane_one_bit(vu u)
{
    return (uint32_t)(u < 32U) << (u & 31U);
}

LANE_FN vu lane_max_word(vu a, vu b)
{
    return a > b ? a : b;
}

LANE_FN vf lane_load_halves(const uint8_t *bytes)
{
    return gk_float_from_half(element_load_short(bytes));
}

LANE_FN void lane_store_halves(uint8_t *bytes, vf x)
{
    element_store_short(bytes, gk_half_from_float(x));
}

LANE_FN vu lane_load_shorts(const uint8_t *bytes)
{
    return element_load_short(bytes);
}

LANE_FN void lane_store_shorts(uint8_t *bytes, vu u)
{
    element_store_short(bytes, u);
}

LANE_FN void lane_load_columns(vf out[4], const float *rows, size_t stride)
{
    (void)stride;
    memcpy(out, rows, 4 * sizeof *out);
}

LANE_FN vu lane_min_signed(vu a, vu b)
{
    return (int32_t)a < (int32_t)b ? a : b;
}

LANE_FN vu lane_gather(const uint16_t *table, vu u)
{
    return table[u];
}

LANE_FN bool lane_any(vmask mask)
{
    return mask;
}

#endif
