/* The dialect's rounding operations on one value. Vector instructions must give the same results. */
#ifndef GK_QUANT_KERNELS_LANE_ELEMENT_H
#define GK_QUANT_KERNELS_LANE_ELEMENT_H

#include "quant/kernels/formats/half.h"

#include <math.h>

static inline float element_fma(float a, float b, float c)
{
#ifndef FP_FAST_FMAF
    /* Without the instruction, fmaf is a slow call. The product is exact in a double, and rounding the sum twice
     * goes wrong only if it lands halfway between two floats, or among the subnormal ones. */
    const double sum = (double)a * (double)b + (double)c;
    uint64_t bits;
    memcpy(&bits, &sum, sizeof bits);
    if ((bits & 0x1fffffffU) != 0x10000000U && (fabs(sum) >= 0x1p-126 || sum == 0.0))
        return (float)sum;
#endif
    return fmaf(a, b, c);
}

static inline float element_clamp(float x, float low, float high)
{
    /* Floats of one sign order as their bits do. Vector units have more ports for integer minima. */
    const int32_t below = (int32_t)gk_float_bits(x) < (int32_t)gk_float_bits(high) ? (int32_t)gk_float_bits(x)
                                                                                   : (int32_t)gk_float_bits(high);
    const uint32_t floor_bits = gk_float_bits(low) | 0x80000000U;
    return gk_float_from_bits((uint32_t)below < floor_bits ? (uint32_t)below : floor_bits);
}

static inline float element_round(float x)
{
    return copysignf((x + 0x1.8p23f) - 0x1.8p23f, x);
}

static inline uint32_t element_load_short(const uint8_t *bytes)
{
    return (uint32_t)bytes[0] | (uint32_t)bytes[1] << 8;
}

static inline void element_store_short(uint8_t *bytes, uint32_t value)
{
    bytes[0] = (uint8_t)value;
    bytes[1] = (uint8_t)(value >> 8);
}

#endif
