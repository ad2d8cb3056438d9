/* The decoders, and the readers that they share. */
#ifndef GK_QUANT_KERNELS_FORMATS_DECODE_H
#define GK_QUANT_KERNELS_FORMATS_DECODE_H

#include "quant/kernels/formats/half.h"
#include "quant/kernels/formats/layouts.h"
#include "quant/kernels/formats/list.h"

#include <stddef.h>

/* Each decodes one block. */
#define DECLARE_DECODER(TYPE, name, n_weights, limit, ...) void gk_decode_##name(const uint8_t *block, float *weights);
GK_BLOCK_FORMATS(DECLARE_DECODER)
#undef DECLARE_DECODER

static inline float read_half(const uint8_t *bytes)
{
    return gk_float_from_half((uint32_t)bytes[0] | (uint32_t)bytes[1] << 8);
}

/* Reads `count` fields of `bits` bits, stored in planes of `run` bytes, into codes[] from bit `shift` up.
 * A shift of 0 starts the codes afresh. */
static inline void read_planes(uint8_t *codes, int shift, const uint8_t *bytes, int count, int bits, int run)
{
    const int planes = 8 / bits;
    for (int plane = 0; plane < count / run; plane++) {
        for (int i = 0; i < run; i++) {
            const int field = bytes[plane / planes * run + i] >> (plane % planes * bits) & ((1 << bits) - 1);
            codes[plane * run + i] = (uint8_t)((shift ? codes[plane * run + i] : 0) | field << shift);
        }
    }
}

#endif
