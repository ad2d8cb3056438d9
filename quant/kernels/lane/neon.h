/* The lane dialect on AArch64's NEON. It uses only ARMv8.0 instructions, which every such processor has. */
#ifndef GK_QUANT_KERNELS_LANE_NEON_H
#define GK_QUANT_KERNELS_LANE_NEON_H

#include <arm_neon.h>

#define LANES 4

#include "quant/kernels/lane/vector.h"

/* Two of vector.h's operations compile badly here, and these take their place. */
#define lane_less neon_less
#define lane_load_shorts neon_load_shorts

/* Clang 14 turns x < 0 ? x : 0 into FMINNM, which gives -0 for -0. The empty asm hides where the mask came from. */
LANE_FN vmask neon_less(vf a, vf b)
{
    vmask mask = a < b;
    __asm__("" : "+w"(mask));
    return mask;
}

/* GCC 12 widens a generic vector one element at a time. */
LANE_FN vu neon_load_shorts(const uint8_t *bytes)
{
    return (vu)vmovl_u16(vreinterpret_u16_u8(vld1_u8(bytes)));
}

LANE_FN vf lane_fma(vf a, vf b, vf c)
{
    return (vf)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

/* FMIN and FMAX would put -0 below +0. In the dialect a tie gives b, and so does a NaN. */
LANE_FN vf lane_min(vf a, vf b)
{
    return lane_select(lane_less(a, b), a, b);
}

LANE_FN vf lane_max(vf a, vf b)
{
    return lane_select(lane_less(b, a), a, b);
}

LANE_FN vu lane_min_signed(vu a, vu b)
{
    return (vu)vminq_s32((int32x4_t)a, (int32x4_t)b);
}

LANE_FN bool lane_any(vmask mask)
{
    return vmaxvq_u32((uint32x4_t)mask) != 0;
}

LANE_FN vu lane_one_bit(vu u)
{
    return (vu)(u < 32U) & 1U << (u & 31U);
}

LANE_FN vu lane_max_word(vu a, vu b)
{
    return (vu)vmaxq_u32((uint32x4_t)a, (uint32x4_t)b);
}

/* This compares bits, as element_clamp() does, so that a NaN saturates. */
LANE_FN vf lane_clamp(vf x, float low, float high)
{
    const vu below = lane_min_signed(lane_bits(x), lane_bits(lane_splat(high)));
    return (vf)vminq_u32((uint32x4_t)below, (uint32x4_t)(lane_bits(lane_splat(low)) | 0x80000000U));
}

LANE_FN vf lane_round(vf x)
{
    return (vf)vrndnq_f32((float32x4_t)x);
}

LANE_FN uint16x4_t neon_narrow(vf x)
{
    return vreinterpret_u16_f16(vcvt_f16_f32((float32x4_t)x));
}

LANE_FN vf neon_widen(uint16x4_t halves)
{
    return (vf)vcvt_f32_f16(vreinterpret_f16_u16(halves));
}

LANE_FN vu lane_to_half(vf x)
{
    return (vu)vmovl_u16(neon_narrow(x));
}

LANE_FN vf lane_from_half(vu u)
{
    return neon_widen(vmovn_u32((uint32x4_t)u));
}

LANE_FN vu lane_lookup(const uint8_t table[16], vu u)
{
    /* The three upper bytes of each word are 0, and so fetch the table's first byte. */
    return (vu)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)u);
}

LANE_FN vf lane_load_halves(const uint8_t *bytes)
{
    return neon_widen(vreinterpret_u16_u8(vld1_u8(bytes)));
}

LANE_FN void lane_store_halves(uint8_t *bytes, vf x)
{
    vst1_u8(bytes, vreinterpret_u8_u16(neon_narrow(x)));
}

LANE_FN void lane_load_columns(vf out[4], const float *rows, size_t stride)
{
    /* Transposes each 2 x 2 square of the four rows, and then the squares. */
    const float32x4x2_t ab = vtrnq_f32(vld1q_f32(rows), vld1q_f32(rows + stride));
    const float32x4x2_t cd = vtrnq_f32(vld1q_f32(rows + 2 * stride), vld1q_f32(rows + 3 * stride));
    out[0] = (vf)vzip1q_f64((float64x2_t)ab.val[0], (float64x2_t)cd.val[0]);
    out[1] = (vf)vzip1q_f64((float64x2_t)ab.val[1], (float64x2_t)cd.val[1]);
    out[2] = (vf)vzip2q_f64((float64x2_t)ab.val[0], (float64x2_t)cd.val[0]);
    out[3] = (vf)vzip2q_f64((float64x2_t)ab.val[1], (float64x2_t)cd.val[1]);
}

#endif
