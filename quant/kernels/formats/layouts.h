/* Where each field of a block lies, in bytes. The formats are ggml's (MIT licence), and all are little-endian.
 *
 * A weight is worth d * scale * (code - bias), or d * scale * code + offset for the types that have an offset.
 * `d` and `dmin` are half-precision floats, and types of 32 weights have no `scale`. */
#ifndef GK_QUANT_KERNELS_FORMATS_LAYOUTS_H
#define GK_QUANT_KERNELS_FORMATS_LAYOUTS_H

#include <stdint.h>

/* clang-format off */

/* Byte j of CODES holds the low four bits of weights j and j + 16. Bit j of HIGH is the fifth bit of weight j. */
enum { Q4_0_D = 0, Q4_0_CODES = 2, Q4_0_BYTES = 18 };
enum { Q4_1_D = 0, Q4_1_OFFSET = 2, Q4_1_CODES = 4, Q4_1_BYTES = 20 };
enum { Q5_0_D = 0, Q5_0_HIGH = 2, Q5_0_CODES = 6, Q5_0_BYTES = 22 };
enum { Q5_1_D = 0, Q5_1_OFFSET = 2, Q5_1_HIGH = 4, Q5_1_CODES = 8, Q5_1_BYTES = 24 };
enum { Q8_0_D = 0, Q8_0_CODES = 2, Q8_0_BYTES = 34 };

/* K types hold 256 weights, and their offset is -dmin * min. Their codes are stored in planes: a run of bytes
 * takes the first weights in its lowest bits, as many more in the bits above, and so on until it is full. */
enum { Q2_K_SCALES = 0, Q2_K_CODES = 16, Q2_K_D = 80, Q2_K_DMIN = 82, Q2_K_BYTES = 84 };
enum { Q3_K_HIGH = 0, Q3_K_CODES = 32, Q3_K_SCALES = 96, Q3_K_SCALES_HIGH = 104, Q3_K_D = 108, Q3_K_BYTES = 110 };
enum { Q4_K_D = 0, Q4_K_DMIN = 2, Q4_K_SCALES = 4, Q4_K_CODES = 16, Q4_K_BYTES = 144 };
enum { Q5_K_HIGH = 16, Q5_K_CODES = 48, Q5_K_BYTES = 176 }; /* starts as Q4_K does */
enum { Q6_K_CODES = 0, Q6_K_HIGH = 128, Q6_K_SCALES = 192, Q6_K_D = 208, Q6_K_BYTES = 210 };

/* An IQ4 code picks one of 16 levels. IQ4_NL is laid out as Q4_0 is. */
enum { IQ4_NL_BYTES = Q4_0_BYTES };
enum { IQ4_XS_D = 0, IQ4_XS_SCALES_HIGH = 2, IQ4_XS_SCALES = 4, IQ4_XS_CODES = 8, IQ4_XS_BYTES = 136 };

/* The levels, from -127 to 113, counted up from the lowest. */
enum { IQ4_LOWEST = -127, IQ4_HIGHEST = 113 };
static const uint8_t iq4_levels[16] = {0, 23, 44, 62, 78, 92, 105, 117, 128, 140, 152, 165, 180, 196, 216, 240};

/* Codebook types hold 256 weights. An index picks a point: the levels of eight weights, or of four for IQ3. Its low
 * byte is in INDEX and the rest in HIGH. A scale field k gives a step of d * (2k + 1) * UNIT. IQ2 and IQ3 store signs
 * apart, in eights. Where only seven are stored, the eighth makes the number of negatives even. IQ1 has signed levels
 * instead, and moves them all by 1/8, down if a sign bit is set. */
enum { IQ2_XXS_GROUPS = 2, IQ2_XXS_BYTES = 66 };                   /* a group: four indices, then a sign word */
enum { IQ2_XS_POINTS = 2, IQ2_XS_SCALES = 66, IQ2_XS_BYTES = 74 }; /* a point: 9 bits of index, then 7 signs */
enum { IQ2_S_INDEX = 2, IQ2_S_SIGNS = 34, IQ2_S_HIGH = 66, IQ2_S_SCALES = 74, IQ2_S_BYTES = 82 };
enum { IQ3_XXS_INDEX = 2, IQ3_XXS_SIGNS = 66, IQ3_XXS_BYTES = 98 }; /* a sign word: 4 times 7 signs, then a scale */
enum { IQ3_S_INDEX = 2, IQ3_S_HIGH = 66, IQ3_S_SIGNS = 74, IQ3_S_SCALES = 106, IQ3_S_BYTES = 110 };
enum { IQ1_S_INDEX = 2, IQ1_S_GROUPS = 34, IQ1_S_BYTES = 50 }; /* a group: 4 times 3 high bits, a scale, a sign */
/* HIGH has three bits and a sign for each point. Each 16 bits of SCALES hold four scales, then four bits of d. */
enum { IQ1_M_INDEX = 0, IQ1_M_HIGH = 32, IQ1_M_SCALES = 48, IQ1_M_BYTES = 56 };
enum { CODEBOOK_D = 0 }; /* but for IQ1_M */

typedef struct codebook_levels {
    int point_weights, n_levels, level_bits;
    float unit;
    float lowest;
    uint8_t above_lowest[16];
} codebook_levels;

static const codebook_levels iq1_levels     = {8, 3, 2, 1.0f,   -1, {0, 1, 2}};
static const codebook_levels iq2_levels     = {8, 3, 2, 0.125f, 8,  {0, 17, 35}};
static const codebook_levels iq3_xxs_levels = {4, 8, 3, 0.25f,  4,  {0, 8, 16, 24, 32, 40, 48, 58}};
static const codebook_levels iq3_s_levels   = {4, 8, 3, 1.0f,   1,  {0, 2, 4, 6, 8, 10, 12, 14}};
#define IQ1_SHIFT 0.125f

/* In these a weight is d * (code - 1), or for Q1_0, d if its bit is set and -d if not. TQ1_0 has five base-3 digits
 * in a byte, as a fraction of 256 that is rounded up, in planes of 32, 16 and 4 bytes; the last hold only four. */
enum { TQ1_0_CODES = 0, TQ1_0_D = 52, TQ1_0_BYTES = 54 };
enum { TQ2_0_CODES = 0, TQ2_0_D = 64, TQ2_0_BYTES = 66 };
enum { Q2_0_D = 0, Q2_0_CODES = 2, Q2_0_BYTES = 18 };
enum { Q1_0_D = 0, Q1_0_CODES = 2, Q1_0_BYTES = 18 };

static const struct {
    int byte, first_weight, run, digits;
} tq1_0_planes[3] = {{0, 0, 32, 5}, {32, 160, 16, 5}, {48, 240, 4, 4}};

/* An FP4 code is a sign bit over one of eight levels. MXFP4's step is 2^(scale - 128). NVFP4 has four groups of 16,
 * and the step of each is half of an E4M3 float. */
enum { MXFP4_SCALE = 0, MXFP4_CODES = 1, MXFP4_BYTES = 17 };
enum { NVFP4_SCALES = 0, NVFP4_CODES = 4, NVFP4_BYTES = 36 };
static const uint8_t fp4_levels[8] = {0, 1, 2, 3, 4, 6, 8, 12};

/* clang-format on */

#endif
