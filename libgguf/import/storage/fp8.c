/* FP8 weights with a scale for each matrix, or for each block of a matrix. */
#include "libgguf/import/storage/store.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define BLOCK_SIZE "weight_block_size"

/* The scales' name is the weight's with one of these after it. Despite what the first says, both multiply. */
static const char *const suffixes[] = {"_scale_inv", "_scale"};

static gk_status check_settings(const gk_config *settings, gk_error *err)
{
    const json_t *size = gk_config_get(settings, BLOCK_SIZE);
    if (size && (json_array_size(size) != 2 || json_integer_value(json_array_get(size, 0)) < 1 ||
                 json_integer_value(json_array_get(size, 1)) < 1))
        return gk_config_refuse(GK_QUANTIZATION "." BLOCK_SIZE, size, ", and must be two lengths", err);
    /* The tensors show which weights are FP8, and llama.cpp does not round the activations to it. */
    gk_config_ignore(settings, GK_KEYS("quant_method", "fmt", "scale_fmt", "activation_scheme", "kv_cache_scheme",
                                       "modules_to_*", "ignored_layers", "dequantize", "*_per_tensor"));
    return GK_OK;
}

/* The number of blocks along dimension 0 or 1 of a matrix. */
static uint64_t n_blocks(const gk_stored *weights, size_t dim)
{
    return (weights->shape[dim] - 1) / weights->block[dim] + 1;
}

static gk_status claim(const gk_store *store, const json_t *settings, gk_stored *weights, gk_error *err)
{
    if (weights->type != GK_TYPE_F8_E4M3 || weights->n_bytes == 0)
        return GK_OK;
    gk_stored *scales = NULL;
    char name[320];
    for (size_t i = GK_COUNT_OF(suffixes); !scales && i-- > 0;) {
        snprintf(name, sizeof name, "%.256s%s", weights->name, suffixes[i]);
        scales = gk_store_find(store, name);
    }
    if (!scales) /* without the settings, the weights were only cast to FP8 */
        return settings ? gk_fail(err, GK_ERR_FORMAT, "it is FP8, and its scales, '%s', are missing", name) : GK_OK;
    if (scales->type == GK_NO_TYPE || scales->type == GK_TYPE_F8_E4M3)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "its scales are %s, and must be F32, F16 or BF16", scales->dtype);

    for (size_t dim = 0; dim < 2; dim++) {
        const json_int_t length = json_integer_value(json_array_get(json_object_get(settings, BLOCK_SIZE), 1 - dim));
        weights->block[dim] = gk_min(length ? (uint64_t)length : UINT64_MAX, weights->shape[dim]);
    }
    const uint64_t across = n_blocks(weights, 0);
    const uint64_t down = n_blocks(weights, 1);
    const uint64_t n_scales = scales->n_bytes / gk_type_block_bytes(scales->type);
    if (n_scales != across * down * weights->shape[2] || (across * down > 1 && scales->shape[0] != across))
        return gk_fail(err, GK_ERR_FORMAT,
                       "by '" BLOCK_SIZE "' each matrix has %" PRIu64 " by %" PRIu64 " scales, and '%s' does not", down,
                       across, name);
    weights->codec = &gk_codec_fp8;
    weights->scales = scales;
    scales->is_scales = true;
    return GK_OK;
}

/* The number of the first scale of the row that holds a weight. */
static uint64_t first_scale(const gk_stored *weights, uint64_t weight)
{
    const uint64_t row = weight / weights->shape[0];
    const uint64_t n_rows = weights->shape[1];
    return (row / n_rows * n_blocks(weights, 1) + row % n_rows / weights->block[1]) * n_blocks(weights, 0);
}

static gk_status read_scaled(const gk_store *store, const gk_stored *weights, uint64_t first, size_t n, gk_type type,
                             char *out, gk_error *err)
{
    GK_TRY(gk_codec_floats.read(store, weights, first, n, type, out, err));
    const uint64_t start = first_scale(weights, first);
    const size_t n_scales = first_scale(weights, first + n - 1) + n_blocks(weights, 0) - start;
    float *scales = malloc(n_scales * sizeof *scales);
    if (!scales)
        return gk_fail_memory(err);
    const gk_status status = gk_codec_floats.read(store, weights->scales, start, n_scales, type, (char *)scales, err);
    const uint64_t block = weights->block[0];
    for (size_t done = 0; status == GK_OK && done < n;) {
        const uint64_t column = (first + done) % weights->shape[0];
        const float scale = scales[first_scale(weights, first + done) + column / block - start];
        const size_t end = done + gk_min(n - done, gk_min(block - column % block, weights->shape[0] - column));
        for (; done < end; done++)
            ((gk_unaligned_float *)out)[done] *= scale;
    }
    free(scales);
    return status;
}

const gk_codec gk_codec_fp8 = {.method = "fp8", .check_settings = check_settings, .claim = claim, .read = read_scaled};
