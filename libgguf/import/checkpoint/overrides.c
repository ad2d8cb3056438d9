/* Applies the user's changes to a configuration. */
#include "libgguf/base/text.h"
#include "libgguf/import/checkpoint/checkpoint.h"

#include <stdio.h>
#include <string.h>

#define ORIGINAL_CONTEXT "original_max_position_embeddings"

enum {
    MAX_KEY_BYTES = 256
};

/* If a configuration has both spellings, `preferred` is read and `key` is not. A final dot stands for every member. */
static const struct {
    const char *key, *preferred;
} spellings[] = {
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

/* Gives a setting's key without "text_config.", since a member means the same there as at the top. */
static void key_of(const char *setting, char key[MAX_KEY_BYTES])
{
    gk_skip_prefix(&setting, "text_config.");
    snprintf(key, MAX_KEY_BYTES, "%.*s", (int)strcspn(setting, "="), setting);
}

/* `path` has dots between the names of nested objects, which are made if need be. A name may hold dots too. */
static bool set_member(json_t *object, const char *path, size_t length, const json_t *value)
{
    const char *dot = memchr(path, '.', length);
    if (!dot || json_object_getn(object, path, length))
        return json_object_setn_new(object, path, length, json_deep_copy(value)) == 0;
    const size_t first = (size_t)(dot - path);
    if (!json_is_object(json_object_getn(object, path, first)) &&
        json_object_setn_new(object, path, first, json_object()) != 0)
        return false;
    return set_member(json_object_getn(object, path, first), dot + 1, length - first - 1, value);
}

/* Returns the object that would hold the member, or NULL. Moves *path on to the member's name there. */
static json_t *find_owner(json_t *object, const char **path)
{
    for (const char *dot; !json_object_get(object, *path) && (dot = strchr(*path, '.')); *path = dot + 1)
        object = json_object_getn(object, *path, (size_t)(dot - *path));
    return object;
}

static bool has_member(json_t *object, const char *path)
{
    object = find_owner(object, &path);
    return json_object_get(object, path) != NULL;
}

static void remove_member(json_t *object, const char *path)
{
    object = find_owner(object, &path);
    json_object_del(object, path);
}

static void remove_spellings(json_t *object, const char *key)
{
    for (size_t i = 0; i < GK_COUNT_OF(spellings); i++) {
        const char *rest = key;
        if (!gk_skip_prefix(&rest, spellings[i].key))
            continue;
        const bool is_stem = rest[-1] == '.';
        char path[MAX_KEY_BYTES + 64];
        snprintf(path, sizeof path, "%s%s", spellings[i].preferred, rest);
        if (is_stem || !*rest)
            remove_member(object, path);
    }
}

static bool is_path(const char *path, size_t length)
{
    return length > 0 && length < MAX_KEY_BYTES && path[0] != '.' && path[length - 1] != '.' &&
           !memmem(path, length, "..", 2) && gk_is_utf8(path, length);
}

/* Parses JSON, or else takes a bare word as a string. */
static gk_status parse_value(const char *text, json_t **value, gk_error *err)
{
    gk_error cause;
    const gk_status status = gk_json_load((gk_string){text, strlen(text)}, 0, NULL, value, &cause);
    if (status == GK_ERR_FORMAT && !strpbrk(text, "{[\"") && gk_is_utf8(text, strlen(text)))
        return (*value = json_string(text)) ? GK_OK : gk_fail_memory(err);
    return status == GK_OK ? GK_OK : gk_fail(err, status, "%s", cause.message);
}

gk_status gk_override_apply(json_t *document, const char *setting, json_t *applied, gk_error *err)
{
    const char *equals = strchr(setting, '=');
    const size_t length = equals ? (size_t)(equals - setting) : 0;
    json_t *value = NULL;
    const gk_status status = is_path(setting, length) ? parse_value(equals + 1, &value, err) : GK_ERR_FORMAT;
    if (status == GK_ERR_FORMAT)
        return gk_fail(err, GK_ERR_ARGUMENT, "`settings` '%s': expected KEY=VALUE, where VALUE is JSON or a word",
                       setting);
    if (status != GK_OK)
        return gk_fail_in(err, status, "`settings` '%s'", setting);
    json_t *nested = json_object_get(document, "text_config");
    char key[MAX_KEY_BYTES];
    key_of(setting, key);
    const bool leaves_out = json_is_null(value) && (has_member(document, key) || has_member(nested, key));
    if (!leaves_out) {
        remove_spellings(document, key);
        remove_spellings(nested, key);
    }
    const bool is_set = (!json_is_object(nested) || set_member(nested, setting, length, value)) &&
                        set_member(document, setting, length, value) &&
                        (leaves_out || json_object_set_nocheck(applied, setting, json_true()) == 0);
    json_decref(value);
    return is_set ? GK_OK : gk_fail_memory(err);
}

gk_status gk_override_check(json_t *applied, const json_t *unread, const char *model_type, gk_error *err)
{
    const char *setting;
    json_t *unused;
    json_object_foreach(applied, setting, unused)
    {
        char key[MAX_KEY_BYTES];
        key_of(setting, key);
        for (size_t end = 1; end <= strlen(key); end++) {
            if ((!key[end] || key[end] == '.') && json_object_getn(unread, key, end))
                return gk_fail(err, GK_ERR_ARGUMENT,
                               "`settings` '%s': converting %s never reads '%s', so it would change nothing", setting,
                               model_type, key);
        }
    }
    return GK_OK;
}
