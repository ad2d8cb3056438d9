/* Ties FP8 weights to their scales. */
#include "libgguf/checked.h"
#include "libgguf/documents/json.h"
#include "libgguf/import/checkpoint.h"
#include "libgguf/import/config.h"

#include <inttypes.h>
#include <stdio.h>

/* After the weight's name. Despite what the first says, both multiply. */
static const char *const suffixes[] = {"_scale_inv", "_scale"};

typedef struct block {
    uint64_t rows, columns; /* 0 where one scale serves a whole matrix */
} block;

static gk_status read_block(const json_t *quantization, block *out, gk_error *err)
{
    const json_t *method = gk_config_get(quantization, "quant_method");
    if (!gk_json_is(method, "fp8"))
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "unknown quantization_config '%.100s': only fp8 can be read, so start from the original model "
                       "(--set-config quantization_config=null, if the weights are plain floats after all)",
                       json_is_string(method) ? json_string_value(method) : "");
    const json_t *size = gk_config_get(quantization, "weight_block_size");
    const json_int_t rows = json_integer_value(json_array_get(size, 0));
    const json_int_t columns = json_integer_value(json_array_get(size, 1));
    if (size && (json_array_size(size) != 2 || rows < 1 || columns < 1))
        return gk_config_refuse("quantization_config.weight_block_size", size, ", and must be two lengths", err);
    *out = (block){(uint64_t)rows, (uint64_t)columns};
    return GK_OK;
}

static gk_status tie(const gk_store *store, gk_stored *weights, block size, bool is_declared, gk_error *err)
{
    gk_stored *scales = NULL;
    char name[320];
    for (size_t i = GK_COUNT_OF(suffixes); !scales && i-- > 0;) {
        snprintf(name, sizeof name, "%.256s%s", weights->name, suffixes[i]);
        scales = gk_store_find(store, name);
    }
    if (!scales && !is_declared) /* it was only cast */
        return GK_OK;
    if (!scales)
        return gk_fail(err, GK_ERR_FORMAT, "it is FP8, and its scales, '%s', are missing", name);
    if (scales->type == GK_NO_TYPE || scales->type == GK_TYPE_F8_E4M3)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "its scales are %s, and must be F32, F16 or BF16", scales->dtype);

    weights->block_columns = gk_min(size.columns ? size.columns : UINT64_MAX, weights->shape[0]);
    weights->block_rows = gk_min(size.rows ? size.rows : UINT64_MAX, weights->shape[1]);
    const uint64_t across = (weights->shape[0] - 1) / weights->block_columns + 1;
    const uint64_t down = (weights->shape[1] - 1) / weights->block_rows + 1;
    const uint64_t n_scales = scales->n_bytes / gk_type_block_bytes(scales->type);
    if (n_scales != across * down * weights->shape[2] || (across * down > 1 && scales->shape[0] != across))
        return gk_fail(err, GK_ERR_FORMAT,
                       "by 'weight_block_size' each matrix has %" PRIu64 " by %" PRIu64 " scales, and '%s' does not",
                       down, across, name);
    weights->scales = scales;
    scales->is_scales = true;
    return GK_OK;
}

gk_status gk_import_scales(gk_checkpoint *c, gk_error *err)
{
    const json_t *quantization = gk_config_get(c->config, "quantization_config");
    block size = {0};
    if (quantization)
        GK_TRY(gk_folder_blame(&c->folder, GK_CONFIG_FILE, read_block(quantization, &size, err), err));
    for (gk_stored *tensor = c->store.tensors; tensor < c->store.tensors + c->store.n_tensors; tensor++) {
        if (tensor->type == GK_TYPE_F8_E4M3 && tensor->n_bytes > 0)
            GK_TRY(gk_store_blame(&c->store, tensor, tie(&c->store, tensor, size, quantization != NULL, err), err));
    }
    return GK_OK;
}
