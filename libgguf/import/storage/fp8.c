/* FP8 (E4M3) weights, with a factor for each matrix, or a scale for each row or block of it, or neither. */
#include "libgguf/import/storage/packing.h"

#include <stdlib.h>

static gk_status claim(gk_store *store, const gk_quantization *how, gk_stored *weights, gk_error *err)
{
    /* The scales of NVFP4 are FP8 too. */
    if (weights->type != GK_TYPE_F8_E4M3 || weights->n_bytes == 0 || gk_ends_with(weights->name, "_scale"))
        return GK_OK;
    /* Despite what the first name says, they all multiply. */
    gk_stored *scales = gk_packing_find(store, weights, "", GK_KEYS("_scale_inv", "_scale"));
    scales = scales ? scales : gk_packing_find(store, weights, ".weight", GK_KEYS(".scale"));
    if (!scales && how->is_given) /* without the settings, the weights were only cast to FP8 */
        return gk_fail(err, GK_ERR_FORMAT, "it is FP8, and its scales, '%.200s_scale_inv', are missing", weights->name);
    GK_TRY(gk_packing_start(store, weights, &gk_codec_fp8, NULL, err));
    gk_packing *p = weights->packing;
    if (scales && !gk_dtype_is(scales, GK_KEYS("F32", "F16", "BF16", "F8_E8M0", "U8")))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "its scales are %s, and must be floats or E8M0", scales->dtype);

    const bool has_powers = scales && scales->type == GK_NO_TYPE;
    if (scales && (has_powers || gk_count_stored(scales) > weights->shape[2])) {
        p->exact = has_powers ? GK_TYPE_BF16 : GK_NO_TYPE; /* a power of two adds no bits to a weight */
        return gk_packing_take_scales(weights, scales, how, err);
    }
    p->exact = GK_TYPE_F8_E4M3;
    gk_stored *input =
        gk_packing_find(store, weights, ".weight", GK_KEYS(".input_scale", ".activation_scale", "_activation_scale"));
    GK_TRY(gk_packing_take_factor(weights, input, false, &p->input_factor, err));
    return gk_packing_take_factor(weights, scales, false, &p->factor, err);
}

/* The codes go to the end of the buffer, where widening them from the start never overwrites unread ones. */
static gk_status read_codes(const gk_store *store, const gk_stored *weights, uint64_t first, size_t n, char *out,
                            gk_error *err)
{
    uint8_t all[UINT8_MAX + 1];
    float values[sizeof all];
    for (size_t i = 0; i < sizeof all; i++)
        all[i] = (uint8_t)i;
    store->widen(GK_TYPE_F8_E4M3, all, values, sizeof all);
    uint8_t *codes = (uint8_t *)out + n * (sizeof(float) - 1);
    GK_TRY(gk_store_read(store, weights, first, n, codes, err));
    for (size_t i = 0; i < n; i++)
        ((gk_unaligned_float *)out)[i] = values[codes[i]];
    return GK_OK;
}

static gk_status read_floats(const gk_store *store, const gk_stored *weights, uint64_t first, size_t n, char *out,
                             gk_error *err)
{
    GK_TRY(read_codes(store, weights, first, n, out, err));
    if (!weights->packing->scales)
        return gk_apply_factors(store, weights, first, n, out, err);
    const uint64_t length = weights->shape[0];
    const uint64_t block = weights->packing->block[0];
    const uint64_t first_row = first / length;
    float *scales;
    const gk_status status =
        gk_read_scales(store, weights, first_row, (first + n - 1) / length + 1 - first_row, &scales, err);
    for (size_t done = 0; status == GK_OK && done < n;) {
        const uint64_t row = gk_scale_row(weights, (first + done) / length) - gk_scale_row(weights, first_row);
        uint64_t column = (first + done) % length;
        const float *scale = scales + row * gk_count_blocks(weights, 0) + column / block;
        for (uint64_t run = block - column % block; column < length && done < n; column += run, run = block) {
            const float factor = *scale++;
            for (const size_t end = done + gk_min(n - done, gk_min(run, length - column)); done < end; done++)
                ((gk_unaligned_float *)out)[done] *= factor;
        }
    }
    free(scales);
    return status;
}

static gk_status read_fp8(const gk_store *store, const gk_stored *weights, uint64_t first, size_t n, gk_type type,
                          char *out, gk_error *err)
{
    if (type == GK_TYPE_F8_E4M3)
        return gk_store_read(store, weights, first, n, out, err);
    return (type == GK_TYPE_BF16 ? gk_read_as_bf16 : read_floats)(store, weights, first, n, out, err);
}

const gk_codec gk_codec_fp8 = {.claim = claim, .read = read_fp8};
