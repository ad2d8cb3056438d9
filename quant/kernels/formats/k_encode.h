/* Encoders of Q2_K to Q6_K. */
#ifndef GK_QUANT_KERNELS_FORMATS_K_ENCODE_H
#define GK_QUANT_KERNELS_FORMATS_K_ENCODE_H

#include "quant/kernels/formats/pack.h"
#include "quant/kernels/search/exact.h"
#include "quant/kernels/search/rounding.h"
#include "quant/kernels/search/tuning.h"

/* Gathers the groups' scales, and then their mins if `with_mins`, for put_planes(). */
LANE_FN void gather_scales(vu *quads, const lane_block *b, grid g, uint32_t bias, bool with_mins)
{
    to_fields(quads, b->scale, g.n_groups, bias);
    if (with_mins)
        to_fields(quads + g.n_groups, b->min, g.n_groups, 0);
    gather_quads(quads, with_mins ? 2 * g.n_groups : g.n_groups);
}

LANE_FN void encode_q2_k(lane_block *b)
{
    const grid g = {.n_groups = 16, .group_size = 16, .highest = 3, .max_scale = 15};
    fit_affine(b, g, tuned.q2_k);
    prefer_exact_fit(b, g);
    round_affine(b, g, tuned.q2_k);
    vu scales[32];
    gather_scales(scales, b, g, 0, true);
    gather_quads(b->codes, 256);
    put_planes(b, Q2_K_SCALES, scales, 0, 32, 4, 16);
    put_planes(b, Q2_K_CODES, b->codes, 0, 256, 2, 32);
    put_half(b, Q2_K_D, b->d);
    put_half(b, Q2_K_DMIN, b->dmin);
}

LANE_FN void encode_q3_k(lane_block *b)
{
    const grid g = {.n_groups = 16, .group_size = 16, .lowest = -4, .highest = 3, .max_scale = 31};
    fit_scaled(b, g, tuned.q3_k);
    prefer_exact_fit(b, g);
    round_scaled(b, g, tuned.q3_k);
    vu scales[16];
    gather_scales(scales, b, g, 32, false);
    gather_quads(b->codes, 256);
    put_planes(b, Q3_K_HIGH, b->codes, 2, 256, 1, 32);
    put_planes(b, Q3_K_CODES, b->codes, 0, 256, 2, 32);
    put_planes(b, Q3_K_SCALES, scales, 0, 16, 4, 8);
    put_planes(b, Q3_K_SCALES_HIGH, scales, 4, 16, 2, 4);
    put_half(b, Q3_K_D, b->d);
}

/* All of Q4_K or Q5_K but the stores of the codes, which it leaves gathered. k.c describes the 12 bytes of scales. */
LANE_FN void encode_six_bit_groups(lane_block *b, float highest, affine_search search)
{
    const grid g = {.n_groups = 8, .group_size = 32, .highest = highest, .max_scale = 63};
    fit_affine(b, g, search);
    prefer_exact_fit(b, g);
    round_affine(b, g, search);
    vu quads[16]; /* scales 0 to 3, scales 4 to 7, then the mins likewise */
    gather_scales(quads, b, g, 0, true);
    gather_quads(b->codes, 256);
    put_half(b, Q4_K_D, b->d);
    put_half(b, Q4_K_DMIN, b->dmin);
    put_word(b, Q4_K_SCALES, quads[0] | (quads[1] & 0x30303030U) << 2);
    put_word(b, Q4_K_SCALES + 4, quads[2] | (quads[3] & 0x30303030U) << 2);
    put_word(b, Q4_K_SCALES + 8, (quads[1] & 0x0f0f0f0fU) | (quads[3] & 0x0f0f0f0fU) << 4);
}

LANE_FN void encode_q4_k(lane_block *b)
{
    encode_six_bit_groups(b, 15, tuned.q4_k);
    put_planes(b, Q4_K_CODES, b->codes, 0, 256, 4, 32);
}

LANE_FN void encode_q5_k(lane_block *b)
{
    encode_six_bit_groups(b, 31, tuned.q5_k);
    put_planes(b, Q5_K_HIGH, b->codes, 4, 256, 1, 32);
    put_planes(b, Q5_K_CODES, b->codes, 0, 256, 4, 32);
}

LANE_FN void encode_q6_k(lane_block *b)
{
    const grid g = {.n_groups = 16, .group_size = 16, .lowest = -32, .highest = 31, .max_scale = 127};
    fit_scaled(b, g, tuned.q6_k);
    prefer_exact_fit(b, g);
    round_scaled(b, g, tuned.q6_k);
    vu scales[16];
    gather_scales(scales, b, g, 0, false);
    gather_quads(b->codes, 256);
    put_planes(b, Q6_K_CODES, b->codes, 0, 256, 4, 64);
    put_planes(b, Q6_K_HIGH, b->codes, 4, 256, 2, 32);
    put_planes(b, Q6_K_SCALES, scales, 0, 16, 8, 16);
    put_half(b, Q6_K_D, b->d);
}

#endif
