/* Chooses the codec that reads each stored tensor. */
#include "libgguf/import/storage/store.h"

static const gk_codec *const codecs[] = {&gk_codec_fp8, &gk_codec_floats, NULL};

static bool names_codec(const json_t *settings, const gk_codec *codec)
{
    return codec->method && gk_json_is(json_object_get(settings, "quant_method"), codec->method);
}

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

gk_status gk_codecs_check_config(const gk_config *config, gk_error *err)
{
    json_t *settings = gk_config_get(config, GK_QUANTIZATION);
    const gk_codec *const *codec = codecs;
    while (*codec && !names_codec(settings, *codec))
        codec++;
    if (settings && !*codec)
        return fail_quantized(GK_QUANTIZATION, settings, err);
    for (const char *const *key = GK_KEYS("quantization", "compression_config"); *key; key++) {
        if (json_object_size(gk_config_get(config, *key)) > 0)
            return fail_quantized(*key, gk_config_get(config, *key), err);
    }
    gk_config inner = {0};
    gk_status status = gk_config_add(&inner, settings, err);
    if (status == GK_OK && *codec)
        status = (*codec)->check_settings(&inner, err);
    if (status == GK_OK)
        status = gk_config_note_inner(config, GK_QUANTIZATION, settings, &inner, err);
    gk_config_free(&inner);
    return status;
}

gk_status gk_codecs_assign(gk_store *store, const gk_config *config, gk_error *err)
{
    const json_t *settings = gk_config_get(config, GK_QUANTIZATION);
    for (gk_stored *tensor = store->tensors; tensor < store->tensors + store->n_tensors; tensor++) {
        for (const gk_codec *const *codec = codecs; *codec && !tensor->codec; codec++) {
            const json_t *own = names_codec(settings, *codec) ? settings : NULL;
            GK_TRY(gk_store_blame(store, tensor, (*codec)->claim(store, own, tensor, err), err));
        }
    }
    return GK_OK;
}
