/* Reads config.json, applies the user's changes to it, and finds its architecture. */
#include "libgguf/base/checked.h"
#include "libgguf/documents/json.h"
#include "libgguf/documents/load.h"
#include "libgguf/import/checkpoint.h"
#include "libgguf/import/overrides.h"

#include <stdio.h>
#include <string.h>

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
            say_unknown(c->request.architecture, "`architecture` takes", err);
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
                "unknown architecture '%.100s'; if it computes just what %s does, give `architecture` %s", name,
                kin->info.class_name, kin->info.model_type);
    else if (name)
        say_unknown(name, "if it computes just what a known one does, name that with `architecture`:", err);
    else
        gk_fail(err, GK_ERR_UNSUPPORTED, "it has neither 'architectures' nor 'model_type'; `architecture` gives one");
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
        const json_t *value = gk_config_get_or_null(&c->config, key);
        const bool is_unset = !value || (json_is_null(value) && !is_among(json_true(), allowed)); /* None is false */
        if (is_unset || is_among(value, allowed))
            continue;
        char wanted[64] = "";
        char cause[160];
        json_dumpb(json_array_get(allowed, 0), wanted, sizeof wanted - 1, JSON_ENCODE_ANY);
        snprintf(cause, sizeof cause, ", but llama.cpp's %s computes as if it were %s", c->family->info.architecture,
                 wanted);
        return gk_folder_blame(&c->folder, GK_CONFIG_FILE, gk_config_refuse(key, value, cause, err), err);
    }
    return GK_OK;
}

static gk_status complete(gk_checkpoint *c, gk_error *err)
{
    json_t *defaults = parse_members(c->family->defaults);
    json_t *fixed = parse_members(c->family->fixed);
    gk_status status = defaults && fixed ? gk_config_add(&c->config, defaults, err) : gk_fail_memory(err);
    json_object_clear(c->config.unread); /* nothing need read a default */
    if (status == GK_OK)
        status = gk_config_add(&c->config, c->document, err);
    if (status == GK_OK)
        status = gk_config_add(&c->config, json_object_get(c->document, "text_config"), err);
    if (status == GK_OK)
        status = check_fixed(c, fixed, err);
    json_decref(defaults);
    json_decref(fixed);
    return status;
}

/* Phi-3's checkpoints still name the code that transformers has since taken in. */
static bool has_own_code(const gk_checkpoint *c)
{
    const char *loader;
    json_t *class_name;
    json_t *classes = gk_config_get(&c->config, "auto_map");
    json_object_foreach(classes, loader, class_name)
    {
        const char *name = json_string_value(class_name);
        if (gk_key_is_among(loader, GK_KEYS("AutoModel", "AutoModelForCausalLM")) && name &&
            !strstr(name, "modeling_phi3.Phi3"))
            return true;
    }
    return false;
}

static gk_status fail_no_config(gk_checkpoint *c, gk_error *err)
{
    const gk_error *obstacle = &c->folder.obstacle;
    if (obstacle->status != GK_OK)
        return gk_folder_blame(&c->folder, GK_CONFIG_FILE, gk_fail(err, obstacle->status, "%s", obstacle->message),
                               err);
    json_t *adapter = NULL;
    gk_folder_json(&c->folder, "adapter_config.json", GK_OPTIONAL, &adapter, NULL);
    const char *why =
        adapter ? "this is an adapter; " GK_MERGE_ADVICE : "the name is wrong, or this is no Hugging Face checkpoint";
    json_decref(adapter);
    return gk_folder_blame(&c->folder, "", gk_fail(err, GK_ERR_FORMAT, GK_CONFIG_FILE " is missing: %s", why), err);
}

gk_status gk_import_config(gk_checkpoint *c, gk_error *err)
{
    GK_TRY(gk_folder_json(&c->folder, GK_CONFIG_FILE, GK_OPTIONAL, &c->document, err));
    if (!c->document)
        return fail_no_config(c, err);
    if (!(c->settings = json_object()))
        return gk_fail_memory(err);
    for (const char *const *setting = c->request.settings; setting && *setting; setting++)
        GK_TRY(gk_override_apply(c->document, *setting, c->settings, err));
    GK_TRY(find_family(c, err));
    GK_TRY(complete(c, err));
    c->has_own_code = has_own_code(c);
    return GK_OK;
}

gk_status gk_import_unread(gk_checkpoint *c, gk_error *err)
{
    /* find_family() and the tokenizer read these in the document itself. */
    gk_config_dismiss(&c->config, GK_KEYS("architectures", "model_type", "text_config", "bos_token_id", "eos_token_id",
                                          "unk_token_id", "sep_token_id", "pad_token_id", "mask_token_id",
                                          "eot_token_id", "eom_token_id"));
    GK_TRY(gk_override_check(c->settings, c->config.unread, c->family->info.model_type, err));

    /* An unknown member can matter only if some other code than the family's runs the model. */
    const char *type = json_string_value(json_object_get(c->document, "model_type"));
    const bool is_strict = c->request.architecture || c->has_own_code || (type && !gk_family_find(type));
    const gk_status status = gk_advise(gk_import_judge_unread(c, GK_CONFIG_FILE, &c->config, is_strict, err),
                                       "`settings` KEY=null leaves out a key that this model does not need", err);
    if (status == GK_OK && c->has_own_code && !c->request.architecture)
        gk_import_warn(c, "'auto_map' names the checkpoint's own code, but the output computes what %s does",
                       c->family->info.class_name);
    return gk_folder_blame(&c->folder, GK_CONFIG_FILE, status, err);
}
