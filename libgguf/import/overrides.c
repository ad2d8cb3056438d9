#include "libgguf/import/overrides.h"

#include "libgguf/checked.h"
#include "libgguf/documents/load.h"
#include "libgguf/text.h"

#include <stdio.h>
#include <string.h>

#define ORIGINAL_CONTEXT "original_max_position_embeddings"

enum {
    MAX_KEY_BYTES = 256
};

/* Where a configuration has both, the rival is read and the key is not. A dot at the end stands for every member. */
static const struct {
    const char *key, *rival;
} rivals[] = {
    {"rope_theta", "rope_parameters.rope_theta"},
    {"rope_theta", "rope_parameters.full_attention.rope_theta"},
    {"rope_theta", "rope_scaling.rope_theta"},
    {"rope_local_base_freq", "rope_parameters.sliding_attention.rope_theta"},
    {"partial_rotary_factor", "rope_parameters.partial_rotary_factor"},
    {"partial_rotary_factor", "rope_parameters.full_attention.partial_rotary_factor"},
    {"partial_rotary_factor", "rope_scaling.partial_rotary_factor"},
    {"rope_parameters.", "rope_scaling."},
    {"rope_parameters.full_attention.", "rope_scaling."},
    {"rope_parameters.rope_type", "rope_scaling.type"},
    {"rope_parameters.type", "rope_parameters.rope_type"},
    {"rope_scaling.type", "rope_scaling.rope_type"},
    {"rope_parameters." ORIGINAL_CONTEXT, ORIGINAL_CONTEXT},
    {"rope_scaling." ORIGINAL_CONTEXT, ORIGINAL_CONTEXT},
    {"sliding_window_pattern", "layer_types"},
    {"model_type", "architectures"},
    {"n_layer", "num_hidden_layers"},
    {"n_positions", "max_position_embeddings"},
    {"n_embd", "hidden_size"},
    {"n_head", "num_attention_heads"},
    {"num_experts", "num_local_experts"},
};

/* The keys that are read besides those in a family's row, each with a space on either side. */
static const char common_keys[] =
    " architectures model_type text_config vocab_size tie_word_embeddings num_key_value_heads head_dim n_inner"
    " sliding_window use_sliding_window sliding_window_pattern layer_types query_pre_attn_scalar"
    " rope_theta rope_local_base_freq rope_scaling rope_parameters rope_parameters.full_attention"
    " rope_parameters.sliding_attention partial_rotary_factor " ORIGINAL_CONTEXT
    " quantization_config quantization_config.quant_method quantization_config.weight_block_size"
    " bos_token_id eos_token_id unk_token_id sep_token_id pad_token_id mask_token_id eot_token_id eom_token_id ";
static const char rope_keys[] =
    " rope_type type rope_theta factor partial_rotary_factor " ORIGINAL_CONTEXT " attention_factor beta_fast beta_slow"
    " truncate mscale mscale_all_dim low_freq_factor high_freq_factor long_factor short_factor ";
static const char *const rope_objects[] = {"rope_scaling.", "rope_parameters.full_attention.",
                                           "rope_parameters.sliding_attention.", "rope_parameters."};

/* Moves *text past `start`, if it starts so. */
static bool take(const char **text, const char *start)
{
    const bool found = strncmp(*text, start, strlen(start)) == 0;
    *text += found ? strlen(start) : 0;
    return found;
}

/* The language model's members are one set, whether they are at the top or in text_config. */
static void key_of(const char *setting, char key[MAX_KEY_BYTES])
{
    take(&setting, "text_config.");
    snprintf(key, MAX_KEY_BYTES, "%.*s", (int)strcspn(setting, "="), setting);
}

/* ---- Applying ---- */

/* `path` has dots between the names of nested objects, which are made if need be. */
static bool set_member(json_t *object, const char *path, size_t length, const json_t *value)
{
    const char *dot = memchr(path, '.', length);
    if (!dot)
        return json_object_setn_new(object, path, length, json_deep_copy(value)) == 0;
    const size_t first = (size_t)(dot - path);
    if (!json_is_object(json_object_getn(object, path, first)) &&
        json_object_setn_new(object, path, first, json_object()) != 0)
        return false;
    return set_member(json_object_getn(object, path, first), dot + 1, length - first - 1, value);
}

static void remove_member(json_t *object, const char *path)
{
    for (const char *dot; (dot = strchr(path, '.')); path = dot + 1)
        object = json_object_getn(object, path, (size_t)(dot - path));
    json_object_del(object, path);
}

static void remove_rivals(json_t *object, const char *key)
{
    for (size_t i = 0; i < GK_COUNT_OF(rivals); i++) {
        const char *rest = key;
        if (!take(&rest, rivals[i].key))
            continue;
        const bool is_stem = rest[-1] == '.';
        char path[MAX_KEY_BYTES + 64];
        snprintf(path, sizeof path, "%s%s", rivals[i].rival, rest);
        if (is_stem || !*rest)
            remove_member(object, path);
    }
}

static bool is_path(const char *path, size_t length)
{
    return length > 0 && length < MAX_KEY_BYTES && path[0] != '.' && path[length - 1] != '.' &&
           !memmem(path, length, "..", 2) && gk_is_utf8(path, length);
}

/* JSON, or else a bare word. */
static gk_status parse_value(const char *text, json_t **value, gk_error *err)
{
    gk_error cause;
    const gk_status status = gk_json_load((gk_string){text, strlen(text)}, 0, NULL, value, &cause);
    if (status == GK_ERR_FORMAT && !strpbrk(text, "{[\"") && gk_is_utf8(text, strlen(text)))
        return (*value = json_string(text)) ? GK_OK : gk_fail_memory(err);
    return status == GK_OK ? GK_OK : gk_fail(err, status, "%s", cause.message);
}

gk_status gk_override_apply(json_t *document, const char *setting, gk_error *err)
{
    const char *equals = strchr(setting, '=');
    const size_t length = equals ? (size_t)(equals - setting) : 0;
    json_t *value = NULL;
    const gk_status status = is_path(setting, length) ? parse_value(equals + 1, &value, err) : GK_ERR_FORMAT;
    if (status == GK_ERR_FORMAT)
        return gk_fail(err, GK_ERR_ARGUMENT, "--set-config '%s': expected KEY=VALUE, where VALUE is JSON or a word",
                       setting);
    if (status != GK_OK)
        return gk_fail_in(err, status, "--set-config '%s'", setting);
    json_t *nested = json_object_get(document, "text_config");
    char key[MAX_KEY_BYTES];
    key_of(setting, key);
    remove_rivals(document, key);
    remove_rivals(nested, key);
    const bool is_set = (!json_is_object(nested) || set_member(nested, setting, length, value)) &&
                        set_member(document, setting, length, value);
    json_decref(value);
    return is_set ? GK_OK : gk_fail_memory(err);
}

/* ---- Checking ---- */

static bool is_listed(const char *list, const char *key)
{
    char word[MAX_KEY_BYTES + 2];
    snprintf(word, sizeof word, " %s ", key);
    return !strchr(key, ' ') && strstr(list, word);
}

static bool is_read(const gk_family *family, const char *key)
{
    for (const gk_setting_row *const *rows = family->settings; *rows; rows++) {
        for (const gk_setting_row *row = *rows; row->gguf; row++) {
            const bool has_alias = row->alias && !strstr(family->defaults, row->config); /* a default comes first */
            if (strcmp(key, row->config) == 0 || (has_alias && strcmp(key, row->alias) == 0))
                return true;
        }
    }
    if (is_listed(common_keys, key))
        return true;
    for (size_t i = 0; i < GK_COUNT_OF(rope_objects); i++) {
        if (take(&key, rope_objects[i]))
            return is_listed(rope_keys, key);
    }
    return false;
}

gk_status gk_override_check(const gk_family *family, const json_t *fixed, const char *setting, gk_error *err)
{
    char key[MAX_KEY_BYTES];
    key_of(setting, key);
    if (json_object_get(fixed, key) || is_read(family, key))
        return GK_OK;
    return gk_fail(err, GK_ERR_ARGUMENT,
                   "--set-config '%s': converting %s never reads '%s', so it would change nothing", setting,
                   family->model_type, key);
}
