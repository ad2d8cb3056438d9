/* Encoders of the IQ1, IQ2 and IQ3 types. */
#ifndef GK_QUANT_KERNELS_FORMATS_CODEBOOK_ENCODE_H
#define GK_QUANT_KERNELS_FORMATS_CODEBOOK_ENCODE_H

#include "quant/kernels/formats/codebook_search.h"
#include "quant/kernels/formats/pack.h"
#include "quant/kernels/search/rounding.h"
#include "quant/kernels/search/tuning.h"

#define BOOK(name, its_levels) .levels = &(its_levels), .cheapest = name##_cheapest, .index = name##_index

/* Leaves the indices in b->codes, and the scale fields in `scales`. */
LANE_FN void encode_points(lane_block *b, codebook book, codebook_search search, vu *scales)
{
    codebook_work work;
    fit_codebook(b, &work, book, search);
    round_codebook(b, &work, book);
    index_points(b, book);
    for (int group = 0; group < 256 / book.group_size; group++)
        scales[group] = lane_to_word(b->scale[group]) >> 1;
}

LANE_FN vu sign_word(const lane_block *b, int group, vu scale)
{
    return consecutive_fields(b->signs + 4 * group, 0, 4, 7) | scale << 28;
}

LANE_FN void encode_iq2_xxs(lane_block *b)
{
    const codebook book = {BOOK(iq2_xxs, iq2_levels), .group_size = 32, .max_scale = 31, .even_signs = true};
    vu scales[8];
    encode_points(b, book, tuned.iq2_xxs, scales);
    put_half(b, CODEBOOK_D, b->d);
    for (int group = 0; group < 8; group++) {
        put_word(b, IQ2_XXS_GROUPS + 8 * group, quad(b->codes, 4 * group));
        put_word(b, IQ2_XXS_GROUPS + 8 * group + 4, sign_word(b, group, scales[group]));
    }
}

LANE_FN void encode_iq2_xs(lane_block *b)
{
    const codebook book = {BOOK(iq2_xs, iq2_levels), .group_size = 16, .max_scale = 31, .even_signs = true};
    vu scales[16];
    encode_points(b, book, tuned.iq2_xs, scales);
    put_half(b, CODEBOOK_D, b->d);
    for (int p = 0; p < 32; p++)
        put_field(b, IQ2_XS_POINTS + 2 * p, b->codes[p] | (b->signs[p] & 0x7fU) << 9);
    put_fields(b, IQ2_XS_SCALES, scales, 0, 16, 4);
}

LANE_FN void encode_iq2_s(lane_block *b)
{
    const codebook book = {BOOK(iq2_s, iq2_levels), .group_size = 16, .max_scale = 31};
    vu scales[16];
    encode_points(b, book, tuned.iq2_s, scales);
    put_half(b, CODEBOOK_D, b->d);
    put_fields(b, IQ2_S_INDEX, b->codes, 0, 32, 8);
    put_fields(b, IQ2_S_SIGNS, b->signs, 0, 32, 8);
    put_fields(b, IQ2_S_HIGH, b->codes, 8, 32, 2);
    put_fields(b, IQ2_S_SCALES, scales, 0, 16, 4);
}

LANE_FN void encode_iq3_xxs(lane_block *b)
{
    const codebook book = {BOOK(iq3_xxs, iq3_xxs_levels), .group_size = 32, .max_scale = 31, .even_signs = true};
    vu scales[8];
    encode_points(b, book, tuned.iq3_xxs, scales);
    put_half(b, CODEBOOK_D, b->d);
    put_fields(b, IQ3_XXS_INDEX, b->codes, 0, 64, 8);
    for (int group = 0; group < 8; group++)
        put_word(b, IQ3_XXS_SIGNS + 4 * group, sign_word(b, group, scales[group]));
}

LANE_FN void encode_iq3_s(lane_block *b)
{
    const codebook book = {BOOK(iq3_s, iq3_s_levels), .group_size = 32, .max_scale = 31};
    vu scales[8];
    encode_points(b, book, tuned.iq3_s, scales);
    put_half(b, CODEBOOK_D, b->d);
    put_fields(b, IQ3_S_INDEX, b->codes, 0, 64, 8);
    put_fields(b, IQ3_S_HIGH, b->codes, 8, 64, 1);
    put_fields(b, IQ3_S_SIGNS, b->signs, 0, 32, 8);
    put_fields(b, IQ3_S_SCALES, scales, 0, 8, 4);
}

LANE_FN void encode_iq1_s(lane_block *b)
{
    const codebook book = {BOOK(iq1, iq1_levels), .group_size = 32, .max_scale = 15, .shift_span = 32};
    vu scales[8];
    encode_points(b, book, tuned.iq1_s, scales);
    put_half(b, CODEBOOK_D, b->d);
    put_fields(b, IQ1_S_INDEX, b->codes, 0, 32, 8);
    for (int group = 0; group < 8; group++) {
        const vu high = consecutive_fields(b->codes + 4 * group, 8, 4, 3);
        put_field(b, IQ1_S_GROUPS + 2 * group, high | scales[group] << 12 | b->signs[group] << 15);
    }
}

LANE_FN void encode_iq1_m(lane_block *b)
{
    const codebook book = {BOOK(iq1, iq1_levels), .group_size = 16, .max_scale = 15, .shift_span = 8};
    vu scales[16];
    encode_points(b, book, tuned.iq1_m, scales);
    for (int p = 0; p < 32; p++)
        b->codes[p] |= b->signs[p] << 11;
    put_fields(b, IQ1_M_INDEX, b->codes, 0, 32, 8);
    put_fields(b, IQ1_M_HIGH, b->codes, 8, 32, 4);
    const vu half = lane_to_half(b->d);
    for (int i = 0; i < 4; i++)
        put_field(b, IQ1_M_SCALES + 2 * i, consecutive_fields(scales + 4 * i, 0, 4, 3) | (half >> 4 * i & 15U) << 12);
}

#endif
