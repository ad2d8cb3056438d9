#include "libgguf/import/checkpoint/config.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* This avoids json_copy(), which silently drops a member when memory runs out. */
static bool update(json_t **target, json_t *object)
{
    return (*target || (*target = json_object())) && json_object_update(*target, object) == 0;
}

gk_status gk_config_add(gk_config *config, json_t *object, gk_error *err)
{
    if (!json_is_object(object) || (update(&config->members, object) && update(&config->unread, object)))
        return GK_OK;
    return gk_fail_memory(err);
}

gk_status gk_members_parse(const char *members, json_t **out, gk_error *err)
{
    char text[4096];
    const int length = snprintf(text, sizeof text, "{%s}", members ? members : "");
    const gk_status status = gk_json_load((gk_string){text, gk_min(length, sizeof text - 1)}, 0, NULL, out, err);
    return status == GK_ERR_FORMAT ? gk_fail_in(err, status, "in the family's own %s", text) : status;
}

void gk_config_free(gk_config *config)
{
    json_decref(config->members);
    json_decref(config->unread);
    *config = (gk_config){0};
}

json_t *gk_config_get_or_null(const gk_config *config, const char *key)
{
    if (config->was_asked)
        *config->was_asked = true;
    json_object_del(config->unread, key);
    return json_object_get(config->members, key);
}

json_t *gk_config_get(const gk_config *config, const char *key)
{
    json_t *value = gk_config_get_or_null(config, key);
    return json_is_null(value) ? NULL : value;
}

gk_status gk_config_real(const gk_config *config, const char *key, double fallback, double *out, gk_error *err)
{
    const json_t *value = gk_config_get(config, key);
    *out = value ? json_number_value(value) : fallback;
    if (*out >= FLT_MIN && *out <= FLT_MAX)
        return GK_OK;
    return gk_config_refuse(key, gk_config_get_or_null(config, key), ", and must be a finite number above 0", err);
}

gk_status gk_config_count(const gk_config *config, const char *key, uint32_t fallback, uint32_t *out, gk_error *err)
{
    const json_t *value = gk_config_get(config, key);
    const double number = value ? json_number_value(value) : fallback;
    const bool is_count = number >= 1 && number <= INT32_MAX && number == floor(number);
    *out = is_count ? (uint32_t)number : 1;
    if (is_count)
        return GK_OK;
    return gk_config_refuse(key, gk_config_get_or_null(config, key), ", and must be a whole number from 1 to 2^31 - 1",
                            err);
}

/* ---- The record ---- */

void gk_config_ignore(const gk_config *config, const char *const *keys)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(config->unread, next, key, value)
    {
        if (gk_key_is_among(key, keys))
            json_object_del(config->unread, key);
    }
}

gk_status gk_config_note_inner(const gk_config *config, const char *path, json_t *object, const gk_config *inner,
                               gk_error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value)
    {
        char whole[256];
        snprintf(whole, sizeof whole, "%s.%s", path, key);
        if (json_object_get(inner->unread, key) && json_object_set_nocheck(config->unread, whole, value) != 0)
            return gk_fail_memory(err);
    }
    return GK_OK;
}

/* ---- Messages ---- */

gk_status gk_member_refuse(const char *key, const json_t *value, const char *cause, gk_error *err)
{
    char *text = value ? json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9)) : NULL;
    gk_fail(err, GK_ERR_UNSUPPORTED, "'%s' is %.120s%s", key, text ? text : "missing", cause);
    free(text);
    return GK_ERR_UNSUPPORTED;
}

gk_status gk_config_refuse(const char *key, const json_t *value, const char *cause, gk_error *err)
{
    return gk_advise(gk_member_refuse(key, value, cause, err), "`settings` KEY=VALUE overrides the configuration", err);
}

gk_status gk_advise(gk_status status, const char *advice, gk_error *err)
{
    if (err && status != GK_OK && status != GK_ERR_MEMORY) {
        const size_t length = strlen(err->message);
        snprintf(err->message + length, sizeof err->message - length, " (%s)", advice);
    }
    return status;
}
