#include "libgguf/import/storage/packing.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Claiming ---- */

static int stem_length(const gk_stored *weights, const char *cut)
{
    return (int)gk_min(strlen(weights->name) - (gk_ends_with(weights->name, cut) ? strlen(cut) : 0), 256);
}

gk_stored *gk_packing_find(const gk_store *store, const gk_stored *weights, const char *cut,
                           const char *const *suffixes)
{
    gk_stored *found = NULL;
    for (; !found && *suffixes; suffixes++) {
        char name[320];
        snprintf(name, sizeof name, "%.*s%s", stem_length(weights, cut), weights->name, *suffixes);
        found = gk_store_find(store, name);
    }
    return found;
}

gk_status gk_packing_start(gk_store *store, gk_stored *weights, const gk_codec *codec, const char *cut, gk_error *err)
{
    if (!(weights->packing = malloc(sizeof *weights->packing)))
        return gk_fail_memory(err);
    *weights->packing = (gk_packing){.exact = GK_NO_TYPE};
    weights->codec = codec;
    weights->has_weights = true;
    if (!cut)
        return GK_OK;
    if (gk_packing_find(store, weights, cut, GK_KEYS(".weight")))
        return gk_fail(err, GK_ERR_FORMAT, "the checkpoint also has the same matrix as plain '.weight'");
    char *name = gk_aprintf("%.*s.weight", stem_length(weights, cut), weights->name);
    if (!name)
        return gk_fail_memory(err);
    weights->packing->stored_name = weights->name;
    weights->name = name;
    return gk_names_put(&store->index, name, strlen(name), (size_t)(weights - store->tensors), err);
}

/* ModelOpt follows each dimension of its scales with one of length 1. */
static uint64_t scales_across(const gk_stored *scales)
{
    return scales->shape[scales->n_dims == 4 && scales->shape[0] == 1];
}

/* Sets the weights' block, and says whether the scales then have the right shape. */
static bool try_block(const gk_stored *weights, const gk_stored *scales, const uint64_t block[2])
{
    for (size_t dim = 0; dim < 2; dim++)
        weights->packing->block[dim] = gk_min(block[dim], weights->shape[dim]);
    const uint64_t across = gk_count_blocks(weights, 0);
    return gk_count_stored(scales) == across * gk_count_blocks(weights, 1) * weights->shape[2] * weights->shape[3] &&
           (across == 1 ? scales->n_dims < weights->n_dims || scales_across(scales) == 1
                        : scales_across(scales) == across);
}

static bool try_tiling(const gk_stored *weights, const gk_stored *scales)
{
    const uint64_t across = scales_across(scales);
    const uint64_t down = across ? gk_count_stored(scales) / across / weights->shape[2] : 0;
    return down > 0 && weights->shape[0] % across == 0 && weights->shape[1] % down == 0 &&
           try_block(weights, scales, (uint64_t[]){weights->shape[0] / across, weights->shape[1] / down});
}

gk_status gk_packing_take_scales(gk_stored *weights, gk_stored *scales, const gk_quantization *how, gk_error *err)
{
    gk_packing *p = weights->packing;
    p->scales = scales;
    scales->is_scales = scales->has_weights = true;
    uint64_t found[2] = {0};
    for (size_t i = 0; i < how->n_blocks; i++) {
        if (!try_block(weights, scales, how->blocks[i]))
            continue;
        if (found[0] && memcmp(found, p->block, sizeof found) != 0)
            return gk_fail(err, GK_ERR_UNSUPPORTED,
                           "its scales fit two of the sizes of block in '" GK_QUANTIZATION "'");
        memcpy(found, p->block, sizeof found);
    }
    if (found[0] ? try_block(weights, scales, found) : how->has_any_block && try_tiling(weights, scales))
        return GK_OK;
    try_block(weights, scales, how->n_blocks ? how->blocks[0] : (uint64_t[]){GK_WHOLE, GK_WHOLE});
    return gk_fail(err, GK_ERR_FORMAT,
                   "by '" GK_QUANTIZATION "' each matrix has %" PRIu64 " by %" PRIu64 " scales, and '%.200s' does not",
                   gk_count_blocks(weights, 1), gk_count_blocks(weights, 0), scales->name);
}

static gk_status read_reciprocals(const gk_store *store, const gk_stored *tensor, uint64_t first, size_t n,
                                  gk_type type, char *out, gk_error *err)
{
    GK_TRY(gk_codec_floats.read(store, tensor, first, n, type, out, err));
    for (gk_unaligned_float *value = (gk_unaligned_float *)out; n-- > 0; value++)
        *value = 1 / *value;
    return GK_OK;
}

gk_status gk_packing_take_factor(const gk_stored *weights, gk_stored *factor, bool is_divisor, const gk_stored **slot,
                                 gk_error *err)
{
    static const gk_codec reciprocals = {.read = read_reciprocals};
    if (!factor)
        return GK_OK;
    if (factor->type == GK_NO_TYPE || (gk_count_stored(factor) != 1 && gk_count_stored(factor) != weights->shape[2]))
        return gk_fail(err, GK_ERR_FORMAT, "'%.200s' must be one float, or one for each expert", factor->name);
    factor->codec = is_divisor ? &reciprocals : &gk_codec_floats;
    factor->is_scales = true;
    *slot = factor;
    return GK_OK;
}

/* ---- Reading ---- */

float gk_from_e8m0(uint8_t byte)
{
    const uint32_t bits = byte == 0 ? 0x00400000U : (uint32_t)byte << 23;
    float value;
    memcpy(&value, &bits, sizeof value);
    return byte == UINT8_MAX ? NAN : value;
}

gk_status gk_read_scales(const gk_store *store, const gk_stored *weights, uint64_t row, size_t n_rows, float **scales,
                         gk_error *err)
{
    const gk_stored *stored = weights->packing->scales;
    const uint64_t first = gk_scale_row(weights, row) * gk_count_blocks(weights, 0);
    const size_t n = (gk_scale_row(weights, row + n_rows - 1) + 1) * gk_count_blocks(weights, 0) - first;
    if (!(*scales = malloc(n * sizeof **scales)))
        return gk_fail_memory(err);
    if (stored->type != GK_NO_TYPE)
        return gk_codec_floats.read(store, stored, first, n, GK_TYPE_F32, (char *)*scales, err);
    const uint8_t *bytes = (const uint8_t *)*scales;
    GK_TRY(gk_store_read(store, stored, first, n, *scales, err));
    for (size_t i = n; i-- > 0;)
        (*scales)[i] = gk_from_e8m0(bytes[i]);
    return GK_OK;
}

gk_status gk_apply_factors(const gk_store *store, const gk_stored *weights, uint64_t first, size_t n, char *values,
                           gk_error *err)
{
    const gk_stored *stored = weights->packing->factor;
    const uint64_t length = weights->shape[0] * weights->shape[1];
    for (size_t done = 0; stored && done < n;) {
        float factor;
        GK_TRY(stored->codec->read(store, stored, (first + done) / length % gk_count_stored(stored), 1, GK_TYPE_F32,
                                   (char *)&factor, err));
        for (const size_t end = done + gk_min(n - done, length - (first + done) % length); done < end; done++)
            ((gk_unaligned_float *)values)[done] *= factor;
    }
    return GK_OK;
}

gk_status gk_read_as_bf16(const gk_store *store, const gk_stored *weights, uint64_t first, size_t n, char *out,
                          gk_error *err)
{
    const size_t most = gk_min(n, 1 << 18);
    uint32_t *floats = malloc(most * sizeof *floats);
    gk_status status = floats ? GK_OK : gk_fail_memory(err);
    for (size_t done = 0; floats && status == GK_OK && done < n; done += most) {
        const size_t count = gk_min(most, n - done);
        status = weights->codec->read(store, weights, first + done, count, GK_TYPE_F32, (char *)floats, err);
        for (size_t i = 0; status == GK_OK && i < count; i++) {
            const bool is_nan = (floats[i] & 0x7fffffffU) > 0x7f800000U;
            const uint16_t rounded = is_nan ? 0x7fc0 : (uint16_t)((floats[i] + 0x7fffU + (floats[i] >> 16 & 1)) >> 16);
            memcpy(out + (done + i) * sizeof rounded, &rounded, sizeof rounded);
        }
    }
    free(floats);
    return status;
}
