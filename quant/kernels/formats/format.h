/* What every format file uses. The formats themselves are ggml's (MIT licence), and all are little-endian.
 *
 * For each of its types, a format file holds the byte offsets of a block's fields and <TYPE>_BYTES, the tuning of the
 * search, the row <name>_format, and decode_<name>() and encode_<name>(), which handle one block. In the layouts, `d`
 * and `dmin` are half-precision floats. */
#ifndef GK_QUANT_KERNELS_FORMATS_FORMAT_H
#define GK_QUANT_KERNELS_FORMATS_FORMAT_H

#include "quant/kernels/formats.h"
#include "quant/kernels/formats/list.h"
#include "quant/kernels/formats/pack.h"
#include "quant/kernels/search/rounding.h"

/* formats.c defines gk_decode_<name>(), which calls decode_<name>() for each block. */
#define DECLARE_DECODER(TYPE, name, n_weights)                                                                         \
    void gk_decode_##name(const void *blocks, float *weights, size_t n_blocks);
GK_BLOCK_FORMATS(DECLARE_DECODER)

/* ---- For tuning ----
 *
 * The counts and sweeps minimise importance-weighted error on rows sampled from GPT-2, and were confirmed on
 * SmolLM2-135M. Going from 10 or 12 candidates to 16 or 20 takes a further 1 to 2% off that error, in 50% more time.
 * The emphases were chosen by KL divergence, which weighted error does not predict. */

#define USUAL_EMPHASIS .weighted = {.linear = 0.3f}, .plain = {.linear = 0.6f}

/* With few levels, a fit clips large weights hard unless their errors cost more. */
#define LOW_BIT_EMPHASIS .weighted = {.linear = 0.7f}, .plain = {.linear = 0.6f}

/* ---- For rows ---- */

/* A type's floor is four of its smallest steps, which in a block type are those of its scale. */
#define HALF_FLOOR (4 * 0x1p-24f)
#define E4M3_FLOOR (4 * 0x1p-9f)

#define USUAL_TRAITS .floor = HALF_FLOOR, .uses_importance = true, .takes_feedback = true

/* Values for `floats`. If a half ends the block, the word that holds it must start two bytes earlier. */
/* clang-format off */
#define HALF_AT(offset) {offset, {0x7c00}}
#define LAST_HALF_AT(offset) {(offset) - 2, {0x7c000000}}
#define TWO_HALVES_AT(offset) {offset, {0x7c00, 0x7c000000}}
/* clang-format on */

#endif
