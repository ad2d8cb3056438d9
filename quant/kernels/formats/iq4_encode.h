/* Encoders of IQ4_NL and IQ4_XS. */
#ifndef GK_QUANT_KERNELS_FORMATS_IQ4_ENCODE_H
#define GK_QUANT_KERNELS_FORMATS_IQ4_ENCODE_H

#include "quant/kernels/formats/pack.h"
#include "quant/kernels/search/exact.h"
#include "quant/kernels/search/rounding.h"
#include "quant/kernels/search/tuning.h"

LANE_FN void encode_iq4_codes(lane_block *b, int n_groups, scaled_search search, int byte)
{
    const grid g = {.n_groups = n_groups,
                    .group_size = 32,
                    .lowest = IQ4_LOWEST,
                    .highest = IQ4_HIGHEST,
                    .iq4 = true,
                    .max_scale = n_groups > 1 ? 31 : 0};
    fit_scaled(b, g, search);
    prefer_exact_fit(b, g);
    round_scaled(b, g, search);
    gather_quads(b->codes, 32 * n_groups);
    put_planes(b, byte, b->codes, 0, 32 * n_groups, 4, 16);
}

LANE_FN void encode_iq4_nl(lane_block *b)
{
    encode_iq4_codes(b, 1, tuned.iq4_nl, Q4_0_CODES);
    put_half(b, Q4_0_D, b->d);
}

LANE_FN void encode_iq4_xs(lane_block *b)
{
    encode_iq4_codes(b, 8, tuned.iq4_xs, IQ4_XS_CODES);
    vu scales[8];
    to_fields(scales, b->scale, 8, 32);
    put_half(b, IQ4_XS_D, b->d);
    put_field(b, IQ4_XS_SCALES_HIGH, consecutive_fields(scales, 4, 8, 2));
    put_word(b, IQ4_XS_SCALES, consecutive_fields(scales, 0, 8, 4));
}

#endif
