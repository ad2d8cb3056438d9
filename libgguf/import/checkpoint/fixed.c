/* Refuses a configuration that differs from what llama.cpp has built in for the family. */
#include "libgguf/import/checkpoint/checkpoint.h"

#include <stdio.h>

static const json_t *first_of(const json_t *allowed)
{
    return json_array_size(allowed) > 0 ? json_array_get(allowed, 0) : allowed;
}

static bool is_same(const json_t *a, const json_t *b)
{
    return json_is_number(a) && json_is_number(b) ? json_number_value(a) == json_number_value(b) : json_equal(a, b);
}

/* `allowed` is one value, or a list of them. */
static bool is_among(const json_t *value, const json_t *allowed)
{
    for (size_t i = 0; i < json_array_size(allowed); i++) {
        if (is_same(value, json_array_get(allowed, i)))
            return true;
    }
    return is_same(value, first_of(allowed));
}

gk_status gk_checkpoint_check_fixed(const gk_checkpoint *c, gk_error *err)
{
    const char *key;
    json_t *allowed;
    json_object_foreach(c->fixed, key, allowed)
    {
        const json_t *value = gk_config_get_or_null(&c->config, key);
        /* A null is as good as a missing member, except where true is needed: Python takes None as false. */
        const bool is_unset = !value || (json_is_null(value) && !is_among(json_true(), allowed));
        if (is_unset || is_among(value, allowed))
            continue;
        char wanted[64] = "";
        char cause[160];
        json_dumpb(first_of(allowed), wanted, sizeof wanted - 1, JSON_ENCODE_ANY);
        snprintf(cause, sizeof cause, ", but llama.cpp's %s computes as if it were %s", c->family->info.architecture,
                 wanted);
        return gk_folder_blame(&c->folder, GK_CONFIG_FILE, gk_config_refuse(key, value, cause, err), err);
    }
    return GK_OK;
}
