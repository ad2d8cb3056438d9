/* The lane dialect, in which every encoder is written once.
 *
 * Code in the dialect reads as scalar arithmetic and runs LANES copies at once. It has no branch on data and no
 * operation across lanes, and every operation below is exactly rounded, so all targets give the same bytes.
 * Compile with -ffp-contract=off and one of -DLANE_SCALAR, _AVX2, _AVX512, _NEON, _GENERIC or _GPU.
 *
 *   vf, vu    a float and an unsigned 32-bit word in each lane, with C's arithmetic and bit operators
 *   vmask     the result of lane_less(a, b), for lane_select(mask, if_true, if_false)
 *
 *   lane_splat(f), lane_splat_word(u)   the same value in every lane
 *   lane_fma(a, b, c)                   a * b + c, rounded once
 *   lane_min(a, b), lane_max(a, b)      a < b ? a : b, and a > b ? a : b
 *   lane_clamp(x, low, high)            needs low <= 0 <= high; a negative x clamped at 0 gives -0
 *   lane_round(x)                       to the nearest whole number, ties to even; needs |x| < 2^22
 *   lane_to_word(x), lane_from_word(u)  whole numbers to and from two's complement; lane_to_word truncates
 *   lane_bits(x), lane_from_bits(u)     reinterpretation
 *   lane_to_half(x), lane_from_half(u)  IEEE half precision, in the low 16 bits of a word
 *   lane_lookup(table, u)               table[u] from 16 bytes, of which the first must be 0
 *   lane_level(table, lowest, u)        lowest + table[u] from the same, as a float
 *   lane_gather(table, u)               table[u] from any number of 16-bit values; slow
 *   lane_one_bit(u)                     1 << u, or 0 if u is 32 or more
 *   lane_max_word(a, b)                 the larger of two words
 *   lane_min_signed(a, b)               the lesser of two words, as two's complement
 *
 * lane_any(mask) says whether any lane's mask is set. It may only skip work that would change no lane's result.
 *
 * Only the tile loop, which is specific to CPUs, touches memory that is not laid out by lane:
 *
 *   lane_load_halves(p), lane_store_halves(p, x), lane_load_shorts(p), lane_store_shorts(p, u)
 *                                       LANES consecutive 16-bit values, at any alignment
 *   lane_load_columns(out, p, stride)   out[c] holds p[lane * stride + c], for four columns c
 */
#ifndef GK_QUANT_KERNELS_LANE_LANE_H
#define GK_QUANT_KERNELS_LANE_LANE_H

/* In a build with vector instructions, inlining lets a format's constants specialise the shared searches, and unrolling
 * removes the loops over fields and bit planes. In the other builds, and under ASan, both would gain nothing and take
 * minutes to compile. */
#if defined(LANE_GENERIC)
#define LANE_FN static __attribute__((noinline, unused))
#define LANE_UNROLL
#elif defined(LANE_GPU)
#define LANE_FN static inline
#define LANE_UNROLL _Pragma("unroll")
#elif defined(LANE_SCALAR) || defined(__SANITIZE_ADDRESS__)
#define LANE_FN static inline
#define LANE_UNROLL
#else
#define LANE_FN static inline __attribute__((always_inline))
#define LANE_UNROLL _Pragma("GCC unroll 16")
#endif

/* For a loop whose unrolled form would run out of registers. */
#define LANE_KEEP_LOOP _Pragma("GCC unroll 1")

#if defined(LANE_SCALAR) || defined(LANE_GPU)
#include "quant/kernels/lane/scalar.h"
#elif defined(LANE_AVX2) || defined(LANE_AVX512)
#include "quant/kernels/lane/x86.h"
#elif defined(LANE_NEON)
#include "quant/kernels/lane/neon.h"
#elif defined(LANE_GENERIC)
#include "quant/kernels/lane/generic.h"
#else
#error "define a lane target"
#endif

LANE_FN vf lane_zero(void)
{
    return lane_splat(0.0f);
}

LANE_FN vf lane_abs(vf x)
{
    return lane_from_bits(lane_bits(x) & 0x7fffffffU);
}

#ifndef LANE_AVX512
LANE_FN vf lane_level(const uint8_t table[16], int lowest, vu u)
{
    return lane_from_word(lane_lookup(table, u) + (uint32_t)lowest);
}
#endif

/* x, negated in the lanes where `sign` is negative. */
LANE_FN vf lane_flip(vf x, vf sign)
{
    return lane_from_bits(lane_bits(x) ^ (lane_bits(sign) & 0x80000000U));
}

/* 1 where the mask is set, and 0 elsewhere. */
LANE_FN vu lane_bit(vmask mask)
{
    return lane_bits(lane_select(mask, lane_from_bits(lane_splat_word(1)), lane_zero()));
}

LANE_FN vu lane_select_word(vmask mask, vu if_true, vu if_false)
{
    return lane_bits(lane_select(mask, lane_from_bits(if_true), lane_from_bits(if_false)));
}

/* 1 / x, or 0 where x is so small that no half-precision scale could stand for it. */
LANE_FN vf lane_inverse(vf x)
{
    const vmask usable = lane_less(lane_splat(1e-15f), lane_abs(x));
    return lane_select(usable, 1.0f / lane_select(usable, x, lane_splat(1.0f)), lane_zero());
}

#endif
