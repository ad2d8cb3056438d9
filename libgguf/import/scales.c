/* Checkpoints that are quantized already: ties FP8 weights to their scales, and refuses the other kinds. */
#include "libgguf/base/checked.h"
#include "libgguf/documents/json.h"
#include "libgguf/import/checkpoint.h"

#include <inttypes.h>
#include <stdio.h>

#define QUANTIZATION "quantization_config"

/* After the weight's name. Despite what the first says, both multiply. */
static const char *const suffixes[] = {"_scale_inv", "_scale"};

static gk_status fail_quantized(const char *key, const json_t *settings, gk_error *err)
{
    const char *method = json_string_value(json_object_get(settings, "quant_method"));
    if (!method && (json_object_get(settings, "load_in_8bit") || json_object_get(settings, "load_in_4bit")))
        method = "bitsandbytes";
    if (!method && json_object_get(settings, "bits") && json_object_get(settings, "group_size"))
        method = "MLX"; /* the one that does not name itself */
    return gk_fail(err, GK_ERR_UNSUPPORTED,
                   "'%s' says that the checkpoint is quantized already, by %.100s; " GK_ORIGINAL_ADVICE
                   " (`settings` %s=null, if the weights are plain floats after all)",
                   key, method ? method : "a method that it does not name", key);
}

static gk_status read_fp8(gk_checkpoint *c, const gk_config *fp8, gk_error *err)
{
    const json_t *size = gk_config_get(fp8, "weight_block_size");
    const json_int_t rows = json_integer_value(json_array_get(size, 0));
    const json_int_t columns = json_integer_value(json_array_get(size, 1));
    if (size && (json_array_size(size) != 2 || rows < 1 || columns < 1))
        return gk_config_refuse(QUANTIZATION ".weight_block_size", size, ", and must be two lengths", err);
    c->is_fp8 = true;
    c->block_rows = (uint64_t)rows;
    c->block_columns = (uint64_t)columns;
    /* The tensors show which weights are FP8, and llama.cpp does not round the activations to it. */
    gk_config_dismiss(fp8, GK_KEYS("quant_method", "fmt", "scale_fmt", "activation_scheme", "kv_cache_scheme",
                                   "modules_to_*", "ignored_layers", "dequantize", "*_per_tensor"));
    return gk_config_note_inner(&c->config, QUANTIZATION, fp8->members, fp8, err);
}

gk_status gk_import_quantization(gk_checkpoint *c, gk_error *err)
{
    json_t *settings = gk_config_get(&c->config, QUANTIZATION);
    if (settings && !gk_json_is(json_object_get(settings, "quant_method"), "fp8"))
        return fail_quantized(QUANTIZATION, settings, err);
    for (const char *const *key = GK_KEYS("quantization", "compression_config"); *key; key++) {
        if (json_object_size(gk_config_get(&c->config, *key)) > 0)
            return fail_quantized(*key, gk_config_get(&c->config, *key), err);
    }
    gk_config fp8 = {0};
    gk_status status = gk_config_add(&fp8, settings, err);
    if (status == GK_OK && settings)
        status = read_fp8(c, &fp8, err);
    gk_config_free(&fp8);
    return status;
}

static gk_status tie(const gk_checkpoint *c, gk_stored *weights, gk_error *err)
{
    gk_stored *scales = NULL;
    char name[320];
    for (size_t i = GK_COUNT_OF(suffixes); !scales && i-- > 0;) {
        snprintf(name, sizeof name, "%.256s%s", weights->name, suffixes[i]);
        scales = gk_store_find(&c->store, name);
    }
    if (!scales && !c->is_fp8) /* it was only cast */
        return GK_OK;
    if (!scales)
        return gk_fail(err, GK_ERR_FORMAT, "it is FP8, and its scales, '%s', are missing", name);
    if (scales->type == GK_NO_TYPE || scales->type == GK_TYPE_F8_E4M3)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "its scales are %s, and must be F32, F16 or BF16", scales->dtype);

    weights->block_columns = gk_min(c->block_columns ? c->block_columns : UINT64_MAX, weights->shape[0]);
    weights->block_rows = gk_min(c->block_rows ? c->block_rows : UINT64_MAX, weights->shape[1]);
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
    for (gk_stored *tensor = c->store.tensors; tensor < c->store.tensors + c->store.n_tensors; tensor++) {
        if (tensor->type == GK_TYPE_F8_E4M3 && tensor->n_bytes > 0)
            GK_TRY(gk_store_blame(&c->store, tensor, tie(c, tensor, err), err));
    }
    return GK_OK;
}
