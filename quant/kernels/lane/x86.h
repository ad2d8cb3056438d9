/* The lane dialect on AVX2 (with FMA and F16C) and on AVX-512 (F and BW). */
#ifndef GK_QUANT_KERNELS_LANE_X86_H
#define GK_QUANT_KERNELS_LANE_X86_H

#include <immintrin.h>

#ifdef LANE_AVX512
#define LANES 16
#define X86(name) _mm512_##name
typedef __m512i x86_words;
typedef __m256i x86_halves;
#else
#define LANES 8
#define X86(name) _mm256_##name
typedef __m256i x86_words;
typedef __m128i x86_halves;
#endif

#include "quant/kernels/lane/vector.h"

#define X86_NEAREST (_MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)

LANE_FN vf x86_load_quarters(const float *first, size_t stride)
{
    /* Four floats into each 128-bit part of the vector, from addresses `stride` apart. */
#ifdef LANE_AVX512
    __m512 all = _mm512_castps128_ps512(_mm_loadu_ps(first));
    all = _mm512_insertf32x4(all, _mm_loadu_ps(first + stride), 1);
    all = _mm512_insertf32x4(all, _mm_loadu_ps(first + 2 * stride), 2);
    return _mm512_insertf32x4(all, _mm_loadu_ps(first + 3 * stride), 3);
#else
    return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(first)), _mm_loadu_ps(first + stride), 1);
#endif
}

LANE_FN vf lane_fma(vf a, vf b, vf c)
{
    return X86(fmadd_ps)(a, b, c);
}

LANE_FN vf lane_min(vf a, vf b)
{
    return X86(min_ps)(a, b);
}

LANE_FN vf lane_max(vf a, vf b)
{
    return X86(max_ps)(a, b);
}

LANE_FN vf lane_clamp(vf x, float low, float high)
{
    const x86_words below = X86(min_epi32)((x86_words)x, (x86_words)lane_splat(high));
    return (vf)X86(min_epu32)(below, (x86_words)(lane_bits(lane_splat(low)) | 0x80000000U));
}

LANE_FN vf lane_round(vf x)
{
#ifdef LANE_AVX512
    return _mm512_roundscale_ps(x, X86_NEAREST);
#else
    return _mm256_round_ps(x, X86_NEAREST);
#endif
}

LANE_FN vu lane_to_half(vf x)
{
    return __builtin_convertvector((vshort)X86(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT), vu);
}

LANE_FN vf lane_from_half(vu u)
{
    return X86(cvtph_ps)((x86_halves) __builtin_convertvector(u, vshort));
}

LANE_FN vu lane_lookup(const uint8_t table[16], vu u)
{
    /* The three upper bytes of each word are 0, and so fetch the table's first byte. */
    const __m128i bytes = _mm_loadu_si128((const __m128i *)table);
#ifdef LANE_AVX512
    return (vu)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(bytes), (x86_words)u);
#else
    return (vu)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytes), (x86_words)u);
#endif
}

#ifdef LANE_AVX512
LANE_FN vf lane_level(const uint8_t table[16], int lowest, vu u)
{
    const vu words = {table[0], table[1], table[2],  table[3],  table[4],  table[5],  table[6],  table[7],
                      table[8], table[9], table[10], table[11], table[12], table[13], table[14], table[15]};
    return _mm512_permutexvar_ps((x86_words)u, lane_from_word(words + (uint32_t)lowest));
}
#endif

LANE_FN bool lane_any(vmask mask)
{
#ifdef LANE_AVX512
    return _mm512_movepi32_mask((x86_words)mask) != 0;
#else
    return _mm256_movemask_ps((vf)mask) != 0;
#endif
}

LANE_FN vu lane_one_bit(vu u)
{
    return (vu)X86(sllv_epi32)((x86_words)lane_splat_word(1), (x86_words)u);
}

LANE_FN vu lane_max_word(vu a, vu b)
{
    return (vu)X86(max_epu32)((x86_words)a, (x86_words)b);
}

LANE_FN vf lane_load_halves(const uint8_t *bytes)
{
    x86_halves halves;
    memcpy(&halves, bytes, sizeof halves);
    return X86(cvtph_ps)(halves);
}

LANE_FN void lane_store_halves(uint8_t *bytes, vf x)
{
    const x86_halves halves = X86(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT);
    memcpy(bytes, &halves, sizeof halves);
}

LANE_FN void lane_load_columns(vf out[4], const float *rows, size_t stride)
{
    /* Each 128-bit part gets four rows, and transposes them without crossing to another part. */
    const vf a = x86_load_quarters(rows, 4 * stride);
    const vf b = x86_load_quarters(rows + stride, 4 * stride);
    const vf c = x86_load_quarters(rows + 2 * stride, 4 * stride);
    const vf d = x86_load_quarters(rows + 3 * stride, 4 * stride);
    const vf ab_low = X86(unpacklo_ps)(a, b);
    const vf ab_high = X86(unpackhi_ps)(a, b);
    const vf cd_low = X86(unpacklo_ps)(c, d);
    const vf cd_high = X86(unpackhi_ps)(c, d);
    out[0] = X86(shuffle_ps)(ab_low, cd_low, 0x44);
    out[1] = X86(shuffle_ps)(ab_low, cd_low, 0xee);
    out[2] = X86(shuffle_ps)(ab_high, cd_high, 0x44);
    out[3] = X86(shuffle_ps)(ab_high, cd_high, 0xee);
}

LANE_FN vu lane_min_signed(vu a, vu b)
{
    return (vu)X86(min_epi32)((x86_words)a, (x86_words)b);
}

#endif
