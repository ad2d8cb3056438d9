/* Reads config.json, applies the user's changes to it, and finds its architecture. */
#include "libgguf/import/config.h"

#include "libgguf/checked.h"
#include "libgguf/documents/json.h"
#include "libgguf/documents/load.h"
#include "libgguf/import/checkpoint.h"
#include "libgguf/import/overrides.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Members ---- */

json_t *gk_config_get(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

gk_status gk_config_refuse(const char *key, const json_t *value, const char *cause, gk_error *err)
{
    char *text = value ? json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9)) : NULL;
    gk_fail(err, GK_ERR_UNSUPPORTED, "'%s' is %.120s%s (--set-config KEY=VALUE overrides the configuration)", key,
            text ? text : "missing", cause);
    free(text);
    return GK_ERR_UNSUPPORTED;
}

gk_status gk_config_real(const json_t *object, const char *key, double fallback, double *out, gk_error *err)
{
    const json_t *value = gk_config_get(object, key);
    *out = value ? json_number_value(value) : fallback;
    if (*out >= FLT_MIN && *out <= FLT_MAX)
        return GK_OK;
    return gk_config_refuse(key, json_object_get(object, key), ", and must be a finite number above 0", err);
}

gk_status gk_config_count(const json_t *object, const char *key, uint32_t fallback, uint32_t *out, gk_error *err)
{
    const json_t *value = gk_config_get(object, key);
    const double number = value ? json_number_value(value) : fallback;
    const bool is_count = number >= 1 && number <= INT32_MAX && number == floor(number);
    *out = is_count ? (uint32_t)number : 1;
    if (is_count)
        return GK_OK;
    return gk_config_refuse(key, json_object_get(object, key), ", and must be a whole number from 1 to 2^31 - 1", err);
}

/* ---- The architecture ---- */

static void say_unknown(const char *name, const char *hint, gk_error *err)
{
    char known[256] = "";
    for (size_t i = 0; gk_family_at(i); i++)
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", i ? ", " : "",
                 gk_family_at(i)->model_type);
    gk_fail(err, GK_ERR_UNSUPPORTED, "unknown architecture '%.100s'; %s %s", name, hint, known);
}

static gk_status find_family(gk_checkpoint *c, gk_error *err)
{
    if (c->request.architecture) {
        c->family = gk_family_find(c->request.architecture);
        if (!c->family)
            say_unknown(c->request.architecture, "--architecture takes", err);
        return c->family ? GK_OK : GK_ERR_UNSUPPORTED;
    }
    const char *name = json_string_value(json_array_get(json_object_get(c->document, "architectures"), 0));
    if (!name)
        name = json_string_value(json_object_get(c->document, "model_type"));
    c->family = name ? gk_family_find(name) : NULL;
    if (c->family)
        return GK_OK;
    const char *type = json_string_value(json_object_get(c->document, "model_type"));
    const gk_family *kin = type ? gk_family_find(type) : NULL;
    if (kin)
        gk_fail(err, GK_ERR_UNSUPPORTED,
                "unknown architecture '%.100s'; if it computes just what %s does, give --architecture %s", name,
                kin->class_name, kin->model_type);
    else if (name)
        say_unknown(name, "if it computes just what a known one does, name that with --architecture:", err);
    else
        gk_fail(err, GK_ERR_UNSUPPORTED, "it has neither 'architectures' nor 'model_type'; --architecture gives one");
    gk_folder_blame(&c->folder, GK_CONFIG_FILE, GK_ERR_UNSUPPORTED, err);
    return GK_ERR_UNSUPPORTED;
}

/* Parses a family's list of members. NULL if memory runs out. */
static json_t *parse_members(const char *members)
{
    char text[1024];
    const int length = snprintf(text, sizeof text, "{%s}", members);
    json_t *parsed;
    gk_json_load((gk_string){text, gk_min(length, sizeof text - 1)}, 0, NULL, &parsed, NULL);
    return parsed;
}

static bool is_among(const json_t *value, const json_t *allowed)
{
    for (size_t i = 0; i < json_array_size(allowed); i++) {
        if (json_equal(value, json_array_get(allowed, i)))
            return true;
    }
    return false;
}

static gk_status check_fixed(const gk_checkpoint *c, json_t *fixed, gk_error *err)
{
    const char *key;
    json_t *allowed;
    json_object_foreach(fixed, key, allowed)
    {
        const json_t *value = json_object_get(c->config, key);
        const bool is_unset = !value || (json_is_null(value) && !is_among(json_true(), allowed)); /* None is false */
        if (is_unset || is_among(value, allowed))
            continue;
        char wanted[64] = "";
        char cause[160];
        json_dumpb(json_array_get(allowed, 0), wanted, sizeof wanted - 1, JSON_ENCODE_ANY);
        snprintf(cause, sizeof cause, ", but llama.cpp's %s computes as if it were %s", c->family->architecture,
                 wanted);
        return gk_folder_blame(&c->folder, GK_CONFIG_FILE, gk_config_refuse(key, value, cause, err), err);
    }
    return GK_OK;
}

static gk_status complete(gk_checkpoint *c, gk_error *err)
{
    json_t *nested = json_object_get(c->document, "text_config");
    json_t *defaults = parse_members(c->family->defaults);
    json_t *fixed = parse_members(c->family->fixed);
    /* json_copy() and json_object_update_missing() would pass over a member for which they have no memory. */
    c->config = json_object();
    const bool is_whole = fixed && json_object_update(c->config, defaults) == 0 &&
                          json_object_update(c->config, c->document) == 0 &&
                          (!json_is_object(nested) || json_object_update(c->config, nested) == 0);
    const gk_status status = is_whole ? check_fixed(c, fixed, err) : gk_fail_memory(err);
    json_decref(defaults);
    json_decref(fixed);
    return status;
}

static gk_status fail_no_config(gk_checkpoint *c, gk_error *err)
{
    const gk_error *obstacle = &c->folder.obstacle;
    if (obstacle->status != GK_OK)
        return gk_folder_blame(&c->folder, GK_CONFIG_FILE, gk_fail(err, obstacle->status, "%s", obstacle->message),
                               err);
    json_t *adapter = NULL;
    gk_folder_json(&c->folder, "adapter_config.json", GK_OPTIONAL, &adapter, NULL);
    const char *why = adapter ? "this is an adapter; merge it into its base model first, with PEFT's merge_and_unload()"
                              : "the name is wrong, or this is no Hugging Face checkpoint";
    json_decref(adapter);
    return gk_folder_blame(&c->folder, "", gk_fail(err, GK_ERR_FORMAT, GK_CONFIG_FILE " is missing: %s", why), err);
}

gk_status gk_import_config(gk_checkpoint *c, gk_error *err)
{
    GK_TRY(gk_folder_json(&c->folder, GK_CONFIG_FILE, GK_OPTIONAL, &c->document, err));
    if (!c->document)
        return fail_no_config(c, err);
    for (const char *const *setting = c->request.settings; setting && *setting; setting++)
        GK_TRY(gk_override_apply(c->document, *setting, err));
    GK_TRY(find_family(c, err));
    GK_TRY(complete(c, err));
    json_t *fixed = parse_members(c->family->fixed);
    gk_status status = fixed ? GK_OK : gk_fail_memory(err);
    for (const char *const *setting = c->request.settings; status == GK_OK && setting && *setting; setting++)
        status = gk_override_check(c->family, fixed, *setting, err);
    json_decref(fixed);
    return status;
}
