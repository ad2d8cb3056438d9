/* Writes an architecture's own keys, and copies the model's sizes into them. */
#include "libgguf/container/keys.h"
#include "libgguf/container/writer.h"
#include "libgguf/import/import.h"

#include <stdio.h>

gk_status gk_metadata_set(gk_import *job, const char *suffix, gk_value_type type, const void *value, gk_error *err)
{
    char key[GK_ARCH_KEY_BYTES];
    snprintf(key, sizeof key, "%s.%s", job->family->info.architecture, suffix);
    return gk_writer_set(job->writer, key, type, value, err);
}

gk_status gk_metadata_set_count(gk_import *job, const char *suffix, uint32_t count, gk_error *err)
{
    return gk_metadata_set(job, suffix, GK_VALUE_U32, &count, err);
}

gk_status gk_metadata_set_real(gk_import *job, const char *suffix, double real, gk_error *err)
{
    return gk_metadata_set(job, suffix, GK_VALUE_F32, &(float){(float)real}, err);
}

bool gk_metadata_has(const gk_import *job, const char *suffix)
{
    return gk_outline_arch_value(&(gk_outline){.keys = job->writer}, suffix) != NULL;
}

uint32_t gk_metadata_count(const gk_import *job, const char *suffix)
{
    return gk_hparam_or(&(gk_outline){.keys = job->writer}, suffix, 0);
}

int64_t gk_metadata_token(const gk_import *job, const char *text)
{
    gk_array tokens = {0};
    gk_value_array(gk_writer_find_value(job->writer, "tokenizer.ggml.tokens"), &tokens);
    int64_t id = 0;
    for (gk_value token; gk_array_next(&tokens, &token); id++) {
        if (gk_value_is(&token, text))
            return id;
    }
    return -1;
}

double gk_head_length(const gk_import *job)
{
    return job->hparams.layers[0].key_length;
}

/* The limits are llama.cpp's. They also bound the memory that a configuration can make us allocate. */
static gk_status check_limit(const gk_import *job, const char *suffix, const char *what, uint32_t most, gk_error *err)
{
    const uint32_t count = gk_metadata_count(job, suffix);
    if (count <= most)
        return GK_OK;
    return gk_fail(err, GK_ERR_UNSUPPORTED, "it gives %u %s, and llama.cpp loads at most %u", count, what, most);
}

static gk_status write_unless_there(gk_import *job, const char *member, const char *suffix, uint32_t fallback,
                                    gk_error *err)
{
    uint32_t count;
    if (gk_metadata_has(job, suffix))
        return GK_OK;
    GK_TRY(gk_config_count(job->config, member, fallback, &count, err));
    return gk_metadata_set_count(job, suffix, count, err);
}

static gk_status write_heads(gk_import *job, uint32_t n_heads, gk_error *err)
{
    const uint32_t length = gk_metadata_count(job, "embedding_length") / n_heads;
    GK_TRY(write_unless_there(job, "num_key_value_heads", "attention.head_count_kv", n_heads, err));
    GK_TRY(write_unless_there(job, "head_dim", "attention.key_length", length, err));
    return write_unless_there(job, "head_dim", "attention.value_length", length, err);
}

/* Whether a row's member has the count that an earlier row wrote. */
static bool repeats_key(const gk_import *job, const gk_key_map *row)
{
    const json_t *value = json_object_get(job->config->members, row->from);
    return json_is_integer(value) && json_integer_value(value) == gk_metadata_count(job, row->to);
}

gk_status gk_metadata_sizes(gk_import *job, gk_error *err)
{
    for (const gk_key_map *const *table = job->family->keys; *table; table++) {
        for (const gk_key_map *row = *table; row->to; row++) {
            if (!gk_metadata_has(job, row->to))
                GK_TRY(gk_metadata_copy(job, row, err));
            else if (row->from && repeats_key(job, row))
                gk_config_get(job->config, row->from);
        }
    }
    if (job->family->write_keys)
        GK_TRY(job->family->write_keys(job, err));
    GK_TRY(check_limit(job, "block_count", "layers", GK_MAX_LAYERS, err));
    GK_TRY(check_limit(job, "expert_count", "experts", GK_MAX_EXPERTS, err));
    gk_hparams_of(&(gk_outline){.keys = job->writer}, &job->hparams);
    const uint32_t n_heads = job->hparams.layers[0].n_heads;
    if (n_heads > 0)
        GK_TRY(write_heads(job, n_heads, err));
    gk_hparams_of(&(gk_outline){.keys = job->writer}, &job->hparams);
    return GK_OK;
}
