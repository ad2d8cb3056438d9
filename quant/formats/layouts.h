/* Where each field of a block lies, in bytes. The formats are ggml's (MIT licence), and all are little-endian.
 *
 * A weight is worth d * scale * (code - bias), or d * scale * code + offset for the types that have an offset.
 * `d` and `dmin` are half-precision floats, and types of 32 weights have no `scale`. */
#ifndef GK_QUANT_FORMATS_LAYOUTS_H
#define GK_QUANT_FORMATS_LAYOUTS_H

#include <stdint.h>

/* Byte j of CODES holds the low four bits of weights j and j + 16. Bit j of HIGH is the fifth bit of weight j. */
enum {
    Q4_0_D = 0,
    Q4_0_CODES = 2,
    Q4_0_BYTES = 18
};
enum {
    Q4_1_D = 0,
    Q4_1_OFFSET = 2,
    Q4_1_CODES = 4,
    Q4_1_BYTES = 20
};
enum {
    Q5_0_D = 0,
    Q5_0_HIGH = 2,
    Q5_0_CODES = 6,
    Q5_0_BYTES = 22
};
enum {
    Q5_1_D = 0,
    Q5_1_OFFSET = 2,
    Q5_1_HIGH = 4,
    Q5_1_CODES = 8,
    Q5_1_BYTES = 24
};
enum {
    Q8_0_D = 0,
    Q8_0_CODES = 2,
    Q8_0_BYTES = 34
};

/* K types hold 256 weights, and their offset is -dmin * min. Their codes are stored in planes: a run of bytes
 * takes the first weights in its lowest bits, as many more in the bits above, and so on until it is full. */
enum {
    Q2_K_SCALES = 0,
    Q2_K_CODES = 16,
    Q2_K_D = 80,
    Q2_K_DMIN = 82,
    Q2_K_BYTES = 84
};
enum {
    Q3_K_HIGH = 0,
    Q3_K_CODES = 32,
    Q3_K_SCALES = 96,
    Q3_K_SCALES_HIGH = 104,
    Q3_K_D = 108,
    Q3_K_BYTES = 110
};
enum {
    Q4_K_D = 0,
    Q4_K_DMIN = 2,
    Q4_K_SCALES = 4,
    Q4_K_CODES = 16,
    Q4_K_BYTES = 144
};
enum {
    Q5_K_HIGH = 16,
    Q5_K_CODES = 48,
    Q5_K_BYTES = 176
}; /* starts as Q4_K does */
enum {
    Q6_K_CODES = 0,
    Q6_K_HIGH = 128,
    Q6_K_SCALES = 192,
    Q6_K_D = 208,
    Q6_K_BYTES = 210
};

/* An IQ4 code picks one of 16 levels. IQ4_NL is laid out as Q4_0 is. */
enum {
    IQ4_NL_BYTES = Q4_0_BYTES
};
enum {
    IQ4_XS_D = 0,
    IQ4_XS_SCALES_HIGH = 2,
    IQ4_XS_SCALES = 4,
    IQ4_XS_CODES = 8,
    IQ4_XS_BYTES = 136
};

/* The levels, from -127 to 113, counted up from the lowest. */
enum {
    IQ4_LOWEST = -127,
    IQ4_HIGHEST = 113
};
static const uint8_t iq4_levels[16] = {0, 23, 44, 62, 78, 92, 105, 117, 128, 140, 152, 165, 180, 196, 216, 240};

#endif
