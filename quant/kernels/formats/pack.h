/* Reading a block's fields from its bytes, and packing a lane's fields into the 32-bit words of its block.
 *
 * Many types store small fields in planes. A run of bytes takes the first fields in its lowest bits, as many more in
 * the bits above those, and so on until it is full. The next run of bytes then does the same. */
#ifndef GK_QUANT_KERNELS_FORMATS_PACK_H
#define GK_QUANT_KERNELS_FORMATS_PACK_H

#include "quant/kernels/search/block.h"

/* ---- Reading ---- */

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

/* ---- Packing, into words that start as zeros ---- */

/* Stores up to 16 bits at an even offset, or up to 8 bits at any offset. */
LANE_FN void put_field(lane_block *b, int byte, vu field)
{
    b->words[byte / 4] |= field << (8 * (byte % 4));
}

LANE_FN void put_half(lane_block *b, int byte, vf value)
{
    put_field(b, byte, lane_to_half(value));
}

LANE_FN void put_word(lane_block *b, int byte, vu word)
{
    put_field(b, byte, word);
    if (byte % 4 != 0)
        b->words[byte / 4 + 1] |= word >> (32 - 8 * (byte % 4));
}

/* Joins four fields, each under 256, into a word. */
LANE_FN vu quad(const vu *fields, int first)
{
    return fields[first] | fields[first + 1] << 8 | fields[first + 2] << 16 | fields[first + 3] << 24;
}

/* Joins the fields in fours, in place, so that put_planes() moves four with each operation. */
LANE_FN void gather_quads(vu *fields, int count)
{
    for (int i = 0; i < count / 4; i++)
        fields[i] = quad(fields, 4 * i);
}

/* Stores `bits` bits of each of `count` gathered fields, from bit `shift` up, in planes of `run` bytes. */
LANE_FN void put_planes(lane_block *b, int byte, const vu *quads, int shift, int count, int bits, int run)
{
    const int planes = 8 / bits;
    const int run_words = run / 4;
    const uint32_t mask = ((1U << bits) - 1U) * 0x01010101U;
    LANE_UNROLL
    for (int i = 0; i < count * bits / 32; i++) {
        const int first = i / run_words * run_words * planes + i % run_words;
        vu word = lane_splat_word(0);
        LANE_UNROLL
        for (int plane = 0; plane < planes; plane++)
            word |= (quads[first + plane * run_words] >> shift & mask) << (plane * bits);
        put_word(b, byte + 4 * i, word);
    }
}

/* Joins `bits` bits of each of `count` fields, from bit `shift` up, one after another. They must fit in a word. The
 * fields are not gathered. */
LANE_FN vu consecutive_fields(const vu *fields, int shift, int count, int bits)
{
    vu word = lane_splat_word(0);
    LANE_UNROLL
    for (int i = 0; i < count; i++)
        word |= (fields[i] >> shift & ((1U << bits) - 1U)) << (i * bits);
    return word;
}

/* Stores consecutive fields that fill whole words. */
LANE_FN void put_fields(lane_block *b, int byte, const vu *fields, int shift, int count, int bits)
{
    LANE_UNROLL
    for (int i = 0; i < count * bits / 32; i++)
        put_word(b, byte + 4 * i, consecutive_fields(fields + i * (32 / bits), shift, 32 / bits, bits));
}

/* Turns whole numbers into fields of one byte each, with `bias` added. */
LANE_FN void to_fields(vu *fields, const vf *values, int count, uint32_t bias)
{
    for (int i = 0; i < count; i++)
        fields[i] = (lane_to_word(values[i]) + bias) & 0xffU;
}

#endif
