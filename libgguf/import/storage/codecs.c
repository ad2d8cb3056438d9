/* Reads the settings of a quantized checkpoint, and chooses the codec that reads each stored tensor. */
#include "libgguf/import/storage/packing.h"

#include <stdio.h>
#include <strings.h>

/* ---- The settings of each method. The tensors show which matrices are quantized, and llama.cpp rounds activations in
 * its own way, so nothing reads the members that speak of those. ---- */

static gk_status refuse(const char *key, const json_t *value, const char *cause, gk_error *err)
{
    char path[128];
    snprintf(path, sizeof path, GK_QUANTIZATION ".%s", key);
    return gk_config_refuse(path, value, cause, err);
}

/* Refuses a member unless it is missing, or is one of the names in any letter case. */
static gk_status expect(const char *key, const json_t *value, const char *const *names, gk_error *err)
{
    for (; json_is_string(value) && *names; names++) {
        if (strcasecmp(json_string_value(value), *names) == 0)
            return GK_OK;
    }
    return value && !json_is_null(value) ? refuse(key, value, "; " GK_ORIGINAL_ADVICE, err) : GK_OK;
}

static void add_block(gk_quantization *how, uint64_t columns, uint64_t rows)
{
    for (size_t i = 0; i < how->n_blocks; i++) {
        if (how->blocks[i][0] == columns && how->blocks[i][1] == rows)
            return;
    }
    if (how->n_blocks < GK_COUNT_OF(how->blocks))
        memcpy(how->blocks[how->n_blocks++], (uint64_t[]){columns, rows}, sizeof *how->blocks);
}

static gk_status add_pair(gk_quantization *how, const char *key, const json_t *pair, gk_error *err)
{
    const json_int_t rows = json_integer_value(json_array_get(pair, 0));
    const json_int_t columns = json_integer_value(json_array_get(pair, 1));
    if (json_array_size(pair) != 2 || rows < 1 || columns < 1)
        return refuse(key, pair, ", and must be two lengths", err);
    add_block(how, (uint64_t)columns, (uint64_t)rows);
    return GK_OK;
}

static gk_status add_group(gk_quantization *how, const json_t *size, gk_error *err)
{
    const json_int_t columns = size ? json_integer_value(size) : 128;
    if (columns < 1 && columns != -1)
        return refuse("group_size", size, ", and must be a length or -1", err);
    add_block(how, columns < 0 ? GK_WHOLE : (uint64_t)columns, 1);
    return GK_OK;
}

static gk_status read_floats(const gk_config *settings, gk_quantization *how, gk_error *err)
{
    const json_t *size = gk_config_get(settings, "weight_block_size");
    if (size)
        return add_pair(how, "weight_block_size", size, err);
    add_block(how, GK_WHOLE, GK_WHOLE);
    add_block(how, GK_WHOLE, 1);
    return GK_OK;
}

static gk_status read_mxfp8(const gk_config *settings, gk_quantization *how, gk_error *err)
{
    add_block(how, 32, 1);
    return read_floats(settings, how, err);
}

static gk_status read_modelopt(const gk_config *settings, gk_quantization *how, gk_error *err)
{
    how->has_any_block = true;
    return read_floats(settings, how, err);
}

static gk_status read_gptq(const gk_config *settings, gk_quantization *how, gk_error *err)
{
    const json_t *older = gk_config_get(settings, "checkpoint_format");
    const json_t *newer = gk_config_get(settings, "format");
    const json_t *format = older ? older : newer;
    GK_TRY(expect(older ? "checkpoint_format" : "format", format, GK_KEYS("gptq", "gptq_v2"), err));
    for (const char *const *key = GK_KEYS("is_marlin_format", "rotation", "adapter"); *key; key++) {
        const json_t *value = gk_config_get(settings, *key);
        GK_TRY(expect(*key, json_is_false(value) ? NULL : value, (const char *const[]){NULL}, err));
    }
    /* "dynamic" gives some matrices other settings, and only their tensors say which. */
    const char *pattern;
    json_t *own;
    json_t *dynamic = gk_config_get(settings, "dynamic");
    how->integers = GK_INTEGERS_GPTQ;
    how->zero_offset = !format || strcasecmp(json_string_value(format), "gptq") == 0;
    how->is_symmetric = !json_is_false(gk_config_get(settings, "sym"));
    how->is_reordered =
        json_is_true(gk_config_get(settings, "desc_act")) && !json_is_true(gk_config_get(settings, "static_groups"));
    json_object_foreach(dynamic, pattern, own)
    {
        how->is_symmetric &= !json_is_false(json_object_get(own, "sym"));
        how->is_reordered |= json_is_true(json_object_get(own, "desc_act"));
    }
    return add_group(how, gk_config_get(settings, "group_size"), err);
}

static gk_status read_awq(const gk_config *settings, gk_quantization *how, gk_error *err)
{
    for (const char *const *key = GK_KEYS("version", "format", "checkpoint_format"); *key; key++)
        GK_TRY(expect(*key, gk_config_get(settings, *key), GK_KEYS("gemm"), err));
    const json_t *backend = gk_config_get(settings, "backend");
    if (gk_json_is(backend, "llm-awq")) /* which packs in another order */
        return refuse("backend", backend, "; " GK_ORIGINAL_ADVICE, err);
    how->integers = GK_INTEGERS_AWQ;
    return add_group(how, gk_config_get(settings, "group_size"), err);
}

/* A rotation that is not wholly folded into the weights must be applied as the model runs. */
static gk_status check_rotations(json_t *config, gk_error *err)
{
    const char *name;
    json_t *group;
    json_t *groups = json_object_get(config, "config_groups");
    json_object_foreach(groups, name, group)
    {
        const json_t *places = json_object_get(group, "apply");
        for (size_t i = 0; i < json_array_size(places); i++)
            GK_TRY(expect("transform_config...location", json_object_get(json_array_get(places, i), "location"),
                          GK_KEYS("weight_input", "weight_output"), err));
    }
    return GK_OK;
}

static gk_status read_scheme(const json_t *weights, gk_quantization *how, size_t *n_integers, gk_error *err)
{
    const json_t *strategy = json_object_get(weights, "strategy");
    const json_t *group = json_object_get(weights, "group_size");
    if (gk_json_is(strategy, "block"))
        GK_TRY(add_pair(how, "config_groups...block_structure", json_object_get(weights, "block_structure"), err));
    else if (json_is_integer(group) && !gk_json_is(strategy, "channel"))
        GK_TRY(add_group(how, group, err));
    else
        add_block(how, GK_WHOLE, gk_json_is(strategy, "channel") ? 1 : GK_WHOLE);
    if (gk_json_is(json_object_get(weights, "type"), "float"))
        return GK_OK;
    const unsigned bits = (unsigned)json_integer_value(json_object_get(weights, "num_bits"));
    const bool is_symmetric = !json_is_false(json_object_get(weights, "symmetric"));
    const bool is_first = (*n_integers)++ == 0;
    how->integers = GK_INTEGERS_PACKED;
    how->bits = is_first || how->bits == bits ? bits : 0;
    how->is_symmetric = is_symmetric && (is_first || how->is_symmetric);
    how->needs_zero_points = !is_symmetric && (is_first || how->needs_zero_points);
    how->is_reordered = true; /* it saves the columns' groups only if they are */
    return GK_OK;
}

static gk_status read_compressed_tensors(const gk_config *settings, gk_quantization *how, gk_error *err)
{
    static const char *const formats[] = {
        "dense",           "int-quantized",   "float-quantized",      "naive-quantized",      "pack-quantized",
        "mixed-precision", "mxfp8-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized", NULL};
    GK_TRY(expect("format", gk_config_get(settings, "format"), formats, err));
    GK_TRY(expect("sparsity_config.format", json_object_get(gk_config_get(settings, "sparsity_config"), "format"),
                  GK_KEYS("dense"), err));
    GK_TRY(check_rotations(gk_config_get(settings, "transform_config"), err));
    const char *name;
    json_t *group;
    json_t *groups = gk_config_get(settings, "config_groups");
    size_t n_integers = 0;
    json_object_foreach(groups, name, group)
    {
        GK_TRY(expect("config_groups...format", json_object_get(group, "format"), formats, err));
        if (json_is_object(json_object_get(group, "weights")))
            GK_TRY(read_scheme(json_object_get(group, "weights"), how, &n_integers, err));
    }
    return GK_OK;
}

static const struct {
    const char *const *names;
    gk_status (*read)(const gk_config *settings, gk_quantization *how, gk_error *err);
    const char *const *ignored;
} methods[] = {
    {GK_KEYS("fp8", "fbgemm_fp8", "mxfp4"), read_floats,
     GK_KEYS("fmt", "scale_fmt", "activation_*", "ignored_layers", "dequantize", "*_per_tensor", "*_dtype",
             "mxfp4_block_size")},
    {GK_KEYS("mxfp8"), read_mxfp8, GK_KEYS("fmt", "scale_fmt", "activation_*", "ignored_layers")},
    {GK_KEYS("modelopt*"), read_modelopt,
     GK_KEYS("quant_algo", "kv_cache_*", "config_groups", "quantized_layers", "ignore", "exclude_modules", "producer",
             "group_size")},
    {GK_KEYS("gptq"), read_gptq,
     GK_KEYS("bits", "damp_*", "true_sequential", "act_group_aware", "static_groups", "meta", "lm_head", "pack_*",
             "method", "backend", "model_*", "module_name_*", "block_name_*", "dataset", "tokenizer", "batch_size",
             "pad_token_id", "max_input_length", "cache_block_outputs", "*exllama*", "use_cuda_fp16")},
    {GK_KEYS("awq"), read_awq,
     GK_KEYS("bits", "zero_point", "sym", "desc_act", "meta", "lm_head", "pack_*", "method", "*fuse*", "exllama_*")},
    {GK_KEYS("compressed-tensors"), read_compressed_tensors,
     GK_KEYS("ignore", "quantization_status", "global_compression_ratio", "version")},
};

static gk_status fail_quantized(const char *key, const json_t *settings, gk_error *err)
{
    const char *method = json_string_value(json_object_get(settings, "quant_method"));
    if (!method && (json_object_get(settings, "load_in_8bit") || json_object_get(settings, "load_in_4bit")))
        method = "bitsandbytes";
    if (!method && json_object_get(settings, "bits") && json_object_get(settings, "group_size"))
        method = "MLX"; /* which does not name itself */
    return gk_fail(err, GK_ERR_UNSUPPORTED,
                   "'%s' says that the checkpoint is quantized already, by %.100s; " GK_ORIGINAL_ADVICE
                   " (`settings` %s=null, if the weights are plain floats after all)",
                   key, method ? method : "a method that it does not name", key);
}

/* Reads GK_QUANTIZATION through `inner`, which must be empty. ModelOpt may leave it out, or leave its name out. */
static gk_status read_settings(json_t *settings, gk_config *inner, gk_quantization *how, gk_error *err)
{
    *how = (gk_quantization){.is_given = settings != NULL};
    GK_TRY(gk_config_add(inner, settings, err));
    const char *method = json_string_value(gk_config_get(inner, "quant_method"));
    if (!method && (!settings || json_object_get(settings, "quant_algo")))
        method = "modelopt";
    for (size_t i = 0; method && i < GK_COUNT_OF(methods); i++) {
        if (!gk_key_is_among(method, methods[i].names))
            continue;
        gk_config_ignore(inner, methods[i].ignored);
        gk_config_ignore(inner, GK_KEYS("modules_*", "kv_cache_scheme"));
        GK_TRY(methods[i].read(inner, how, err));
        how->has_any_block &= how->is_given;
        return GK_OK;
    }
    return fail_quantized(GK_QUANTIZATION, settings, err);
}

gk_status gk_codecs_check_config(const gk_config *config, gk_error *err)
{
    for (const char *const *key = GK_KEYS("quantization", "compression_config"); *key; key++) {
        if (json_object_size(gk_config_get(config, *key)) > 0)
            return fail_quantized(*key, gk_config_get(config, *key), err);
    }
    json_t *settings = gk_config_get(config, GK_QUANTIZATION);
    gk_config inner = {0};
    gk_status status = read_settings(settings, &inner, &(gk_quantization){0}, err);
    if (status == GK_OK)
        status = gk_config_note_inner(config, GK_QUANTIZATION, settings, &inner, err);
    gk_config_free(&inner);
    return status;
}

/* ---- The codecs ---- */

gk_status gk_codecs_assign(gk_store *store, const gk_config *config, gk_error *err)
{
    static const gk_codec *const codecs[] = {&gk_codec_fp4, &gk_codec_integers, &gk_codec_fp8, &gk_codec_floats};
    gk_quantization how;
    gk_config inner = {0};
    const gk_status status = read_settings(gk_config_get(config, GK_QUANTIZATION), &inner, &how, err);
    gk_config_free(&inner);
    GK_TRY(status);
    for (size_t i = 0; i < GK_COUNT_OF(codecs); i++) {
        for (gk_stored *tensor = store->tensors; tensor < store->tensors + store->n_tensors; tensor++) {
            if (!tensor->codec && !tensor->is_scales)
                GK_TRY(gk_store_blame(store, tensor, codecs[i]->claim(store, &how, tensor, err), err));
        }
    }
    return GK_OK;
}
