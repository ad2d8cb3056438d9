/* Small floats in plain C: IEEE half precision, with the results of x86's F16C instructions, and E4M3. */
#ifndef GK_QUANT_KERNELS_FORMATS_HALF_H
#define GK_QUANT_KERNELS_FORMATS_HALF_H

#include <stdint.h>
#include <string.h>

#define GK_HALF_MAX 65504.0f

static inline uint32_t gk_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float gk_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float gk_float_from_half(uint32_t half)
{
    const uint32_t sign = (half & 0x8000U) << 16;
    const uint32_t magnitude = half & 0x7fffU;
    uint32_t bits = (magnitude << 13) + ((127U - 15U) << 23);
    if (magnitude < 0x0400U) /* subnormal */
        bits = gk_float_bits((float)magnitude * 0x1p-24f);
    else if (magnitude >= 0x7c00U) /* infinity, or a NaN, which comes out quiet */
        bits |= magnitude > 0x7c00U ? 0x7fc00000U : 0x7f800000U;
    return gk_float_from_bits(sign | bits);
}

/* Rounds to nearest, ties to even, and overflows to infinity. */
static inline uint32_t gk_half_from_float(float value)
{
    const uint32_t sign = (gk_float_bits(value) >> 16) & 0x8000U;
    const uint32_t magnitude = gk_float_bits(value) & 0x7fffffffU;
    if (magnitude > 0x7f800000U)
        return sign | 0x7e00U | ((magnitude >> 13) & 0x3ffU);
    if (magnitude >= gk_float_bits(0x1p16f))
        return sign | 0x7c00U;
    if (magnitude < gk_float_bits(0x1p-14f)) /* floats just above 0.5 are spaced as subnormal halves are */
        return sign | (gk_float_bits(gk_float_from_bits(magnitude) + 0.5f) - gk_float_bits(0.5f));
    const uint32_t rounded = magnitude + 0xfffU + ((magnitude >> 13) & 1U);
    return sign | ((rounded - ((127U - 15U) << 23)) >> 13);
}

/* E4M3 has no infinity, and one NaN of each sign. Its seven low bits, shifted up by seven, form a half-precision float
 * that is 256 times smaller. */
#define GK_E4M3_MAX 448.0f
#define GK_E4M3_NAN 0x7fU
#define GK_E4M3_PER_HALF 256.0f

static inline float gk_float_from_e4m3(uint32_t byte)
{
    if ((byte & 0x7fU) == GK_E4M3_NAN)
        return gk_float_from_bits(0x7fc00000U);
    return gk_float_from_half((byte & 0x80U) << 8 | (byte & 0x7fU) << 7) * GK_E4M3_PER_HALF;
}

#endif
