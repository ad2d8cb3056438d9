/* Writes the keys that give a model's sizes. */
#include "libgguf/arch/arch.h"
#include "libgguf/import/checkpoint.h"

#include <stdio.h>

static gk_status copy_setting(gk_checkpoint *c, const gk_setting_row *row, gk_error *err)
{
    const bool by_alias =
        row->alias && !gk_config_get(&c->config, row->config) && gk_config_get(&c->config, row->alias);
    const char *key = by_alias ? row->alias : row->config;
    if (row->alias && json_equal(gk_config_get(&c->config, key), json_object_get(c->config.members, row->alias)))
        gk_config_get(&c->config, row->alias); /* it only repeats the value */
    if (row->kind == GK_SETTING_COUNT) {
        uint32_t count;
        GK_TRY(gk_config_count(&c->config, key, GK_REQUIRED_NUMBER, &count, err));
        return gk_import_set_count(c, row->gguf, count, err);
    }
    if (row->kind == GK_SETTING_OPTIONAL_REAL && !gk_config_get(&c->config, key))
        return GK_OK;
    if (row->kind == GK_SETTING_CAP && !gk_config_get(&c->config, key))
        return gk_config_refuse(key, json_null(),
                                ", but llama.cpp always caps; a cap such as 10000 comes close to none", err);
    double real;
    GK_TRY(gk_config_real(&c->config, key, GK_REQUIRED_NUMBER, &real, err));
    return gk_import_set_real(c, row->gguf, real, err);
}

/* These are llama.cpp's, and they also bound what a configuration can have us allocate. */
static gk_status check_limit(const gk_outline *outline, const char *suffix, const char *what, uint32_t most,
                             gk_error *err)
{
    const uint32_t count = gk_hparam_or(outline, suffix, 0);
    if (count <= most)
        return GK_OK;
    return gk_fail(err, GK_ERR_UNSUPPORTED, "it gives %u %s, and llama.cpp loads at most %u", count, what, most);
}

/* What has a default that depends on the other sizes. */
static gk_status derive_sizes(gk_checkpoint *c, const gk_outline *outline, gk_error *err)
{
    const uint32_t width = gk_hparam_or(outline, "embedding_length", 0);
    const uint32_t n_heads = gk_hparam_or(outline, "attention.head_count", 1);
    uint32_t count;
    if (!gk_outline_arch_value(outline, "feed_forward_length")) {
        GK_TRY(gk_config_count(&c->config, "n_inner", 4 * width, &count, err));
        GK_TRY(gk_import_set_count(c, "feed_forward_length", count, err));
    }
    GK_TRY(gk_config_count(&c->config, "num_key_value_heads", n_heads, &count, err));
    GK_TRY(gk_import_set_count(c, "attention.head_count_kv", count, err));
    GK_TRY(gk_config_count(&c->config, "head_dim", width / n_heads, &count, err));
    GK_TRY(gk_import_set_count(c, "attention.key_length", count, err));
    return gk_import_set_count(c, "attention.value_length", count, err);
}

gk_status gk_import_hparams(gk_checkpoint *c, gk_error *err)
{
    for (const gk_setting_row *const *rows = c->family->settings; *rows; rows++) {
        for (const gk_setting_row *row = *rows; row->gguf; row++)
            GK_TRY(copy_setting(c, row, err));
    }
    const gk_outline outline = {.keys = c->header};
    GK_TRY(check_limit(&outline, "block_count", "layers", GK_MAX_LAYERS, err));
    GK_TRY(check_limit(&outline, "expert_count", "experts", GK_MAX_EXPERTS, err));
    GK_TRY(derive_sizes(c, &outline, err));
    gk_hparams_of(&outline, &c->hparams);
    return GK_OK;
}
