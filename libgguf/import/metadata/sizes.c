/* Writes an architecture's own keys, and copies the model's sizes into them. */
#include "libgguf/arch/arch.h"
#include "libgguf/container/keys.h"
#include "libgguf/import/metadata/metadata.h"

#include <stdio.h>

gk_status gk_metadata_set(gk_metadata *m, const char *suffix, gk_value_type type, const void *value, gk_error *err)
{
    char key[GK_ARCH_KEY_BYTES];
    snprintf(key, sizeof key, "%s.%s", m->family->info.architecture, suffix);
    return gk_writer_set(m->writer, key, type, value, err);
}

gk_status gk_metadata_set_count(gk_metadata *m, const char *suffix, uint32_t count, gk_error *err)
{
    return gk_metadata_set(m, suffix, GK_VALUE_U32, &count, err);
}

gk_status gk_metadata_set_real(gk_metadata *m, const char *suffix, double real, gk_error *err)
{
    return gk_metadata_set(m, suffix, GK_VALUE_F32, &(float){(float)real}, err);
}

uint32_t gk_metadata_count(const gk_metadata *m, const char *suffix)
{
    return gk_hparam_or(&(gk_outline){.keys = m->writer}, suffix, 0);
}

double gk_head_length(const gk_metadata *m)
{
    return m->hparams.layers[0].key_length;
}

gk_status gk_metadata_copy(gk_metadata *m, const gk_key_map *row, gk_error *err)
{
    const bool by_alias = row->alias && !gk_config_get(m->config, row->from) && gk_config_get(m->config, row->alias);
    const char *key = by_alias ? row->alias : row->from;
    if (row->alias && json_equal(gk_config_get(m->config, key), json_object_get(m->config->members, row->alias)))
        gk_config_get(m->config, row->alias); /* the alias only repeats the value */
    if (row->kind == GK_COPY_COUNT) {
        uint32_t count;
        GK_TRY(gk_config_count(m->config, key, GK_REQUIRED_NUMBER, &count, err));
        return gk_metadata_set_count(m, row->to, count, err);
    }
    if (row->kind == GK_COPY_OPTIONAL_REAL && !gk_config_get(m->config, key))
        return GK_OK;
    double real;
    GK_TRY(gk_config_real(m->config, key, GK_REQUIRED_NUMBER, &real, err));
    return gk_metadata_set_real(m, row->to, real, err);
}

/* The limits are llama.cpp's. They also bound the memory that a configuration can make us allocate. */
static gk_status check_limit(const gk_metadata *m, const char *suffix, const char *what, uint32_t most, gk_error *err)
{
    const uint32_t count = gk_metadata_count(m, suffix);
    if (count <= most)
        return GK_OK;
    return gk_fail(err, GK_ERR_UNSUPPORTED, "it gives %u %s, and llama.cpp loads at most %u", count, what, most);
}

static gk_status write_heads(gk_metadata *m, uint32_t n_heads, gk_error *err)
{
    uint32_t count;
    GK_TRY(gk_config_count(m->config, "num_key_value_heads", n_heads, &count, err));
    GK_TRY(gk_metadata_set_count(m, "attention.head_count_kv", count, err));
    GK_TRY(gk_config_count(m->config, "head_dim", gk_metadata_count(m, "embedding_length") / n_heads, &count, err));
    GK_TRY(gk_metadata_set_count(m, "attention.key_length", count, err));
    return gk_metadata_set_count(m, "attention.value_length", count, err);
}

gk_status gk_metadata_sizes(gk_metadata *m, gk_error *err)
{
    for (const gk_key_map *const *table = m->family->keys; *table; table++) {
        for (const gk_key_map *row = *table; row->from; row++)
            GK_TRY(gk_metadata_copy(m, row, err));
    }
    if (m->family->write_keys)
        GK_TRY(m->family->write_keys(m, err));
    GK_TRY(check_limit(m, "block_count", "layers", GK_MAX_LAYERS, err));
    GK_TRY(check_limit(m, "expert_count", "experts", GK_MAX_EXPERTS, err));
    const uint32_t n_heads = gk_metadata_count(m, "attention.head_count");
    if (n_heads > 0)
        GK_TRY(write_heads(m, n_heads, err));
    gk_hparams_of(&(gk_outline){.keys = m->writer}, &m->hparams);
    return GK_OK;
}
