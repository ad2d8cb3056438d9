/* Encoders of the small float types, which round to even. */
#ifndef GK_QUANT_KERNELS_FORMATS_FLOAT_ENCODE_H
#define GK_QUANT_KERNELS_FORMATS_FLOAT_ENCODE_H

#include "quant/kernels/search/fp4.h"

LANE_FN vu to_bf16(vf x)
{
    return (lane_bits(x) + 0x7fffU + (lane_bits(x) >> 16 & 1U)) >> 16;
}

LANE_FN vu to_e4m3(vf x)
{
    return e4m3_code(round_to_e4m3(lane_abs(x))) | (lane_bits(x) >> 24 & 0x80U);
}

#endif
