/* Makes one configuration of the family's defaults, config.json and its sections. */
#include "libgguf/import/checkpoint/checkpoint.h"

#include <stdio.h>
#include <string.h>

/* Gives the configuration a member under a new name, which counts as unread. */
static bool add_member(gk_config *config, const char *key, json_t *value)
{
    return json_object_set_nocheck(config->members, key, value) == 0 &&
           json_object_set_nocheck(config->unread, key, value) == 0;
}

static gk_status open_sections(gk_checkpoint *c, gk_error *err)
{
    for (const char *const *name = c->family->sections; name && *name; name++) {
        json_t *section = gk_config_get(&c->config, *name);
        if (section && !json_is_object(section))
            return gk_folder_blame(&c->folder, GK_CONFIG_FILE,
                                   gk_config_refuse(*name, section, ", and must be an object", err), err);
        const char *key;
        json_t *value;
        json_object_foreach(section, key, value)
        {
            char path[256];
            snprintf(path, sizeof path, "%s.%s", *name, key);
            if (!add_member(&c->config, path, value))
                return gk_fail_memory(err);
            if (gk_member_is_harmless(key, value) || strcmp(key, "model_type") == 0)
                gk_config_get(&c->config, path);
        }
    }
    return GK_OK;
}

/* If the file has both names with different values, the usual one wins, and the family's own stays unread. */
static gk_status respell(gk_checkpoint *c, gk_error *err)
{
    json_t *spellings;
    GK_TRY(gk_members_parse(c->family->spellings, &spellings, err));
    bool is_added = true;
    const char *own;
    json_t *usual;
    json_object_foreach(spellings, own, usual)
    {
        json_t *value = json_object_get(c->config.unread, own);
        const json_t *rival = json_object_get(c->config.unread, json_string_value(usual));
        if (value && (!rival || json_is_null(rival) || json_equal(rival, value)))
            is_added &= add_member(&c->config, json_string_value(usual), gk_config_get_or_null(&c->config, own));
    }
    json_decref(spellings);
    return is_added ? GK_OK : gk_fail_memory(err);
}

static gk_status merge_config(gk_checkpoint *c, gk_error *err)
{
    GK_TRY(gk_members_parse(c->family->defaults, &c->defaults, err));
    GK_TRY(gk_members_parse(c->family->fixed, &c->fixed, err));
    GK_TRY(gk_config_add(&c->config, c->defaults, err));
    json_object_clear(c->config.unread); /* a default may stay unread */
    GK_TRY(gk_config_add(&c->config, c->document, err));
    GK_TRY(gk_config_add(&c->config, json_object_get(c->document, "text_config"), err));
    GK_TRY(gk_wrapper_adjust_config(c, err));
    if (json_is_object(json_object_get(c->config.unread, "rope_scaling")) &&
        !json_object_get(c->config.unread, "rope_parameters")) /* the older spelling replaces all of a default */
        json_object_del(c->config.members, "rope_parameters");
    GK_TRY(open_sections(c, err));
    GK_TRY(respell(c, err));
    return gk_checkpoint_check_fixed(c, err);
}

gk_status gk_checkpoint_take_family(gk_checkpoint *c, const gk_family *family, gk_error *err)
{
    gk_config_free(&c->config);
    json_decref(c->defaults);
    json_decref(c->fixed);
    c->defaults = c->fixed = NULL;
    c->family = family;
    return merge_config(c, err);
}
