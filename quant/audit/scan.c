#include "quant/audit/scan.h"

#include "libgguf/base/checked.h"
#include "quant/kernels/formats.h"

#include <math.h>
#include <string.h>

enum {
    MAX_BLOCK_WEIGHTS = 256,
    MXFP4_LARGEST_SAFE_SCALE = 252, /* above it, the highest level overflows a float */
};

/* Adding 1 to a field of all ones carries into the sign. So this sets the sign of each weight that is not finite. */
static uint64_t carries(const uint8_t *bytes, size_t n_bytes, uint64_t masks)
{
    uint64_t weights = 0;
    memcpy(&weights, bytes, n_bytes);
    return ((weights & masks) + (masks & ~(masks << 1))) & ~masks & (masks << 1);
}

static size_t count_weights(const uint8_t *bytes, size_t n_weights, size_t size, uint64_t masks, size_t *first)
{
    for (size_t width = size; width < sizeof masks; width *= 2) /* repeats one weight's mask through 64 bits */
        masks |= masks << 8 * width;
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
    const gk_block_floats f = gk_floats_of(type);
    if (f.masks[0] && !gk_type_is_quantized(type))
        return count_weights(blocks, n_blocks, size, (uint64_t)f.masks[0] << 8 * f.offset, first);

    /* If a block's floats are finite, so are its weights, except in MXFP4. */
    size_t count = 0;
    for (size_t i = 0; f.masks[0] && i < n_blocks; i++) {
        const uint8_t *block = blocks + i * size;
        uint32_t word;
        memcpy(&word, block + f.offset, sizeof word);
        bool is_bad = type == GK_TYPE_MXFP4 && (word & f.masks[0]) > MXFP4_LARGEST_SAFE_SCALE && mxfp4_overflows(block);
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
