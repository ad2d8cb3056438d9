#include "quant/audit/scan.h"

#include "libgguf/base/checked.h"
#include "libgguf/container/types.h"
#include "quant/kernels/formats.h"
#include "quant/kernels/formats/layouts.h"

#include <math.h>
#include <string.h>

enum {
    MAX_BLOCK_WEIGHTS = 256,
    MXFP4_LARGEST_SAFE_SCALE = 252, /* above it, the highest level overflows a float */
};

/* A float is NaN or infinite when all the bits of a mask are set: its exponent or, in E4M3, all but its sign. */
#define HALF 0x7c00U
#define SINGLE 0x7f800000U
#define E4M3 0x7fU

/* A block's floats lie within one 32-bit word. Their finite values give finite weights, but for MXFP4's. */
typedef struct floats {
    uint32_t word; /* where that is, in bytes */
    uint32_t masks[4];
} floats;

#define AFTER_CODES(offset)                                                                                            \
    {                                                                                                                  \
        (offset) - 2,                                                                                                  \
        {                                                                                                              \
            HALF << 16                                                                                                 \
        }                                                                                                              \
    } /* a word that starts at the scale would pass the block */
#define PAIR(offset)                                                                                                   \
    {                                                                                                                  \
        offset,                                                                                                        \
        {                                                                                                              \
            HALF, HALF << 16                                                                                           \
        }                                                                                                              \
    }

/* clang-format off */
static const floats block_floats[GK_TYPE_ID_LIMIT] = {
    [GK_TYPE_Q4_0] = {Q4_0_D, {HALF}},          [GK_TYPE_Q4_1] = PAIR(Q4_1_D),
    [GK_TYPE_Q5_0] = {Q5_0_D, {HALF}},          [GK_TYPE_Q5_1] = PAIR(Q5_1_D),
    [GK_TYPE_Q8_0] = {Q8_0_D, {HALF}},          [GK_TYPE_Q8_1] = PAIR(0),
    [GK_TYPE_Q2_K] = PAIR(Q2_K_D),              [GK_TYPE_Q3_K] = AFTER_CODES(Q3_K_D),
    [GK_TYPE_Q4_K] = PAIR(Q4_K_D),              [GK_TYPE_Q5_K] = PAIR(Q4_K_D),
    [GK_TYPE_Q6_K] = AFTER_CODES(Q6_K_D),       [GK_TYPE_Q8_K] = {0, {SINGLE}},
    [GK_TYPE_IQ4_NL] = {Q4_0_D, {HALF}},        [GK_TYPE_IQ4_XS] = {IQ4_XS_D, {HALF}},
    [GK_TYPE_IQ1_S] = {CODEBOOK_D, {HALF}},     [GK_TYPE_IQ1_M] = {IQ1_M_SCALES + 4, {0x7000c000}}, /* d is scattered */
    [GK_TYPE_IQ2_XXS] = {CODEBOOK_D, {HALF}},   [GK_TYPE_IQ2_XS] = {CODEBOOK_D, {HALF}},
    [GK_TYPE_IQ2_S] = {CODEBOOK_D, {HALF}},     [GK_TYPE_IQ3_XXS] = {CODEBOOK_D, {HALF}},
    [GK_TYPE_IQ3_S] = {CODEBOOK_D, {HALF}},     [GK_TYPE_Q2_0] = {Q2_0_D, {HALF}},
    [GK_TYPE_TQ1_0] = AFTER_CODES(TQ1_0_D),     [GK_TYPE_TQ2_0] = AFTER_CODES(TQ2_0_D),
    [GK_TYPE_Q1_0] = {Q1_0_D, {HALF}},          [GK_TYPE_MXFP4] = {MXFP4_SCALE, {0xff}},
    [GK_TYPE_NVFP4] = {NVFP4_SCALES, {E4M3, E4M3 << 8, E4M3 << 16, E4M3 << 24}},
};

/* For a float type, the masks of all the weights in 64 bits. Each ends just under its weight's sign. */
static const uint64_t weight_masks[GK_TYPE_ID_LIMIT] = {
    [GK_TYPE_F64] = UINT64_C(0x7ff0000000000000),  [GK_TYPE_F32] = UINT64_C(0x7f8000007f800000),
    [GK_TYPE_F16] = UINT64_C(0x7c007c007c007c00),  [GK_TYPE_BF16] = UINT64_C(0x7f807f807f807f80),
    [GK_TYPE_F8_E4M3] = UINT64_C(0x7f7f7f7f7f7f7f7f),
};
/* clang-format on */

/* Adding 1 to a field of all ones carries into the sign. So this sets the sign of each weight that is not finite. */
static uint64_t carries(const uint8_t *bytes, size_t n_bytes, uint64_t masks)
{
    uint64_t weights = 0;
    memcpy(&weights, bytes, n_bytes);
    return ((weights & masks) + (masks & ~(masks << 1))) & ~masks & (masks << 1);
}

static size_t count_weights(const uint8_t *bytes, size_t n_weights, size_t size, uint64_t masks, size_t *first)
{
    const size_t n_bytes = n_weights * size;
    const size_t n_words = n_bytes / sizeof masks;
    uint64_t any = carries(bytes + n_words * sizeof masks, n_bytes % sizeof masks, masks);
    for (size_t i = 0; i < n_words; i++) /* no branch, so that the compiler uses vectors */
        any |= carries(bytes + i * sizeof masks, sizeof masks, masks);

    size_t count = 0;
    for (size_t i = 0; any && i < n_weights; i++)
        if (carries(bytes + i * size, size, masks) && count++ == 0)
            *first = i;
    return count;
}

static bool mxfp4_overflows(const uint8_t *block)
{
    float weights[MAX_BLOCK_WEIGHTS];
    gk_format_of(GK_TYPE_MXFP4)->decode(block, weights, 1);
    for (size_t i = 0; i < gk_type_block_weights(GK_TYPE_MXFP4); i++)
        if (!isfinite(weights[i]))
            return true;
    return false;
}

size_t gk_count_non_finite(gk_type type, const uint8_t *blocks, size_t n_blocks, size_t *first)
{
    const size_t size = gk_type_block_bytes(type);
    if (weight_masks[type])
        return count_weights(blocks, n_blocks, size, weight_masks[type], first);

    const floats f = block_floats[type];
    size_t count = 0;
    for (size_t i = 0; f.masks[0] && i < n_blocks; i++) {
        const uint8_t *block = blocks + i * size;
        uint32_t word;
        memcpy(&word, block + f.word, sizeof word);
        bool is_bad = type == GK_TYPE_MXFP4 && block[MXFP4_SCALE] > MXFP4_LARGEST_SAFE_SCALE && mxfp4_overflows(block);
        for (size_t j = 0; j < GK_COUNT_OF(f.masks) && f.masks[j]; j++)
            is_bad |= (word & f.masks[j]) == f.masks[j];
        if (is_bad && count++ == 0)
            *first = i;
    }
    return count;
}

bool gk_all_zero(gk_type type, const uint8_t *blocks, size_t n_blocks)
{
    const size_t size = gk_type_block_bytes(type);
    const size_t block_weights = gk_type_block_weights(type);
    const gk_format *format = gk_format_of(type);
    if (n_blocks == 0 || (blocks[0] == 0 && memcmp(blocks, blocks + 1, n_blocks * size - 1) == 0))
        return true; /* in every type, zero bytes are zero weights */
    if (!format)
        return false;

    const size_t step = MAX_BLOCK_WEIGHTS / block_weights;
    for (size_t done = 0; done < n_blocks; done += step) {
        float weights[MAX_BLOCK_WEIGHTS];
        const size_t n = gk_min(step, n_blocks - done);
        format->decode(blocks + done * size, weights, n);
        for (size_t i = 0; i < n * block_weights; i++)
            if (weights[i] != 0)
                return false;
    }
    return true;
}
