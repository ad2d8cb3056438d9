/* Loads a checkpoint's config.json, and takes it through the steps of this folder. */
#include "libgguf/import/checkpoint/checkpoint.h"

#include <stdlib.h>
#include <string.h>

static bool has_own_code(const gk_checkpoint *c)
{
    const char *loader;
    json_t *class_name;
    json_t *classes = gk_config_get(&c->config, "auto_map");
    json_object_foreach(classes, loader, class_name)
    {
        const char *name = json_string_value(class_name);
        if (gk_key_is_among(loader, GK_KEYS("AutoModel", "AutoModelForCausalLM")) && name &&
            !(c->family->adopted_code && strstr(name, c->family->adopted_code)))
            return true;
    }
    return false;
}

static gk_status fail_no_config(gk_checkpoint *c, gk_error *err)
{
    const gk_error *obstacle = &c->folder.obstacle;
    if (obstacle->status != GK_OK)
        return GK_FOLDER_FAIL(&c->folder, GK_CONFIG_FILE, err, obstacle->status, "%s", obstacle->message);
    json_t *adapter = NULL;
    gk_folder_json(&c->folder, GK_ADAPTER_FILE, GK_OPTIONAL, &adapter, NULL);
    const char *why = adapter ? "this is an adapter, and not a whole model"
                              : "the name is wrong, or this is no Hugging Face checkpoint";
    json_decref(adapter);
    return GK_FOLDER_FAIL(&c->folder, "", err, GK_ERR_FORMAT, GK_CONFIG_FILE " is missing: %s", why);
}

static gk_status load(gk_checkpoint *c, gk_error *err)
{
    GK_TRY(gk_folder_json(&c->folder, GK_CONFIG_FILE, GK_OPTIONAL, &c->document, err));
    if (!c->document)
        return fail_no_config(c, err);
    for (const char *const *setting = c->options.settings; *setting; setting++)
        GK_TRY(gk_override_apply(c->document, *setting, c->settings, err));
    GK_TRY(gk_checkpoint_recognize(c, err));
    GK_TRY(gk_checkpoint_take_family(c, c->family, err));
    c->has_own_code = has_own_code(c);
    return GK_OK;
}

gk_status gk_checkpoint_load(const char *folder, const gk_checkpoint_options *options, gk_checkpoint **out,
                             gk_error *err)
{
    gk_status status = gk_checkpoint_start(folder, options, out, err);
    if (status == GK_OK)
        status = load(*out, err);
    if (status != GK_OK) {
        gk_checkpoint_free(*out);
        *out = NULL;
    }
    return status;
}

const gk_family_info *gk_checkpoint_family(const gk_checkpoint *checkpoint)
{
    return &checkpoint->family->info;
}

void gk_checkpoint_free(gk_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    for (size_t i = 0; i < GK_COUNT_OF(checkpoint->lists); i++)
        free(checkpoint->lists[i]);
    free(checkpoint->inputs.bytes);
    gk_config_free(&checkpoint->config);
    json_decref(checkpoint->strings);
    json_decref(checkpoint->defaults);
    json_decref(checkpoint->fixed);
    json_decref(checkpoint->settings);
    json_decref(checkpoint->document);
    gk_folder_close(&checkpoint->folder);
    free(checkpoint);
}
