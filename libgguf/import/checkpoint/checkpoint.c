/* Reads config.json, applies the user's changes to it, and finds its family. */
#include "libgguf/import/checkpoint/checkpoint.h"

#include "libgguf/base/options.h"
#include "libgguf/base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* A class's name without its task, as "Qwen3" is of "Qwen3ForCausalLM". */
static gk_string stem_of(const char *name)
{
    size_t length = strlen(name);
    for (const char *const *task = GK_KEYS("For", "LMHead", "Model"); *task; task++) {
        const char *found = *name ? strstr(name + 1, *task) : NULL;
        length = found ? gk_min(length, (size_t)(found - name)) : length;
    }
    return (gk_string){name, length};
}

/* A later version mostly keeps the start of its name, so a common start counts for more than an edit. */
static int64_t distance_to(const char *name, const char *known)
{
    const gk_string a = stem_of(name);
    const gk_string b = stem_of(known);
    size_t n_common = 0;
    while (n_common < gk_min(a.length, b.length) && strncasecmp(name, known, n_common + 1) == 0)
        n_common++;
    return (int64_t)gk_edit_distance(a, b) - (n_common < 3 ? 0 : 2 * (int64_t)n_common);
}

static void say_unknown(const char *name, const char *hint, gk_error *err)
{
    const gk_family_info *nearest[3] = {0};
    for (size_t rank = 0; rank < GK_COUNT_OF(nearest); rank++) {
        int64_t least = INT64_MAX;
        const gk_family_info *family;
        for (size_t i = 0; (family = gk_family_at(i)); i++) {
            const int64_t by_class = distance_to(name, family->class_name);
            const int64_t by_type = distance_to(name, family->model_type);
            const int64_t distance = by_class < by_type ? by_class : by_type;
            if (distance < least && (rank < 1 || family != nearest[0]) && (rank < 2 || family != nearest[1])) {
                least = distance;
                nearest[rank] = family;
            }
        }
    }
    gk_fail(err, GK_ERR_UNSUPPORTED, "unknown architecture '%.100s'%s; the nearest known ones are %s, %s and %s", name,
            hint, nearest[0]->class_name, nearest[1]->class_name, nearest[2]->class_name);
}

static gk_status find_family(gk_checkpoint *c, gk_error *err)
{
    if (c->options.architecture) {
        c->family = gk_family_find(c->options.architecture);
        if (!c->family)
            say_unknown(c->options.architecture, " for `architecture`", err);
        return c->family ? GK_OK : GK_ERR_UNSUPPORTED;
    }
    const char *class_name = json_string_value(json_array_get(json_object_get(c->document, "architectures"), 0));
    const char *type = json_string_value(json_object_get(c->document, "model_type"));
    const char *wrapped = gk_wrapper_text_type(c->document, class_name ? class_name : type);
    const char *name = wrapped ? wrapped : class_name ? class_name : type;
    if (name && (c->family = gk_family_find(name)))
        return GK_OK;
    const gk_family *similar = type ? gk_family_find(type) : NULL;
    if (similar)
        gk_fail(err, GK_ERR_UNSUPPORTED,
                "unknown architecture '%.100s'; if it computes just what %s does, give `architecture` %s", name,
                similar->info.class_name, similar->info.model_type);
    else if (name)
        say_unknown(name, " (if it computes just what a known one does, name that with `architecture`)", err);
    else
        gk_fail(err, GK_ERR_UNSUPPORTED, "it has neither 'architectures' nor 'model_type'; `architecture` gives one");
    gk_folder_blame(&c->folder, GK_CONFIG_FILE, GK_ERR_UNSUPPORTED, err);
    return GK_ERR_UNSUPPORTED;
}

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

static gk_status check_fixed(const gk_checkpoint *c, gk_error *err)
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
    return check_fixed(c, err);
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

/* Points *text, unless it is NULL, to a copy that lasts as long as the checkpoint. */
static bool copy_string(gk_checkpoint *c, const char **text)
{
    if (!*text)
        return true;
    json_t *copy = json_string_nocheck(*text);
    *text = json_string_value(copy);
    return json_array_append_new(c->strings, copy) == 0;
}

/* Points *list to a copy of it and its strings, which is empty for NULL. *copy gets the same, to be freed. */
static bool copy_list(gk_checkpoint *c, const char *const **list, const char ***copy)
{
    size_t count = 0;
    while (*list && (*list)[count])
        count++;
    bool is_copied = (*copy = calloc(count + 1, sizeof **copy)) != NULL;
    for (size_t i = 0; is_copied && i < count; i++) {
        (*copy)[i] = (*list)[i];
        is_copied = copy_string(c, &(*copy)[i]);
    }
    *list = *copy;
    return is_copied;
}

gk_status gk_checkpoint_start(const char *source, const gk_checkpoint_options *options, gk_checkpoint **out,
                              gk_error *err)
{
    gk_checkpoint *c = *out = calloc(1, sizeof *c);
    if (!c)
        return gk_fail_memory(err);
    gk_checkpoint_options *own = &c->options;
    GK_TRY(gk_copy_options(own, sizeof *own, options, err));
    own->size = sizeof *own; /* gk_checkpoint_model() passes them on */
    if (!(c->settings = json_object()) || !(c->strings = json_array()) || !copy_string(c, &source) ||
        !copy_string(c, &own->architecture) || !copy_string(c, &own->pre_tokenizer) || !copy_string(c, &own->types) ||
        !copy_string(c, &own->base) || !copy_list(c, &own->settings, &c->lists[0]) ||
        !copy_list(c, &own->skipped_tensors, &c->lists[1]) || !copy_list(c, &own->skipped_files, &c->lists[2]))
        return gk_fail_memory(err);
    c->folder = (gk_folder){.path = source, .transport = own->transport, .warn = own->warn, .context = own->context};
    GK_TRY(gk_checkpoint_check_source(source, err));
    return gk_checkpoint_check_skipped_files(c, err);
}

/* A joined matrix could not keep its parts' scales, and llama.cpp cannot undo a rotation of one. */
static gk_status choose_variant(gk_checkpoint *c, gk_error *err)
{
    const json_t *nested = json_object_get(c->document, "text_config");
    const gk_family *variant = c->family->variant ? c->family->variant(c, nested ? nested : c->document) : NULL;
    c->family = variant ? variant : c->family;
    if (!c->family->unjoined)
        return GK_OK;
    bool stays_apart = json_is_object(json_object_get(c->document, GK_QUANTIZATION)) ||
                       json_is_object(json_object_get(nested, GK_QUANTIZATION));
    for (const char *const *name = GK_KEYS(GK_ROTATIONS_FILE, "hf_quant_config.json"); !stays_apart && *name; name++) {
        gk_string file;
        GK_TRY(gk_folder_bytes(&c->folder, *name, GK_OPTIONAL, &file, err));
        stays_apart = file.data != NULL;
    }
    c->family = stays_apart ? c->family->unjoined : c->family;
    return GK_OK;
}

static gk_status load(gk_checkpoint *c, gk_error *err)
{
    GK_TRY(gk_folder_json(&c->folder, GK_CONFIG_FILE, GK_OPTIONAL, &c->document, err));
    if (!c->document)
        return fail_no_config(c, err);
    for (const char *const *setting = c->options.settings; *setting; setting++)
        GK_TRY(gk_override_apply(c->document, *setting, c->settings, err));
    GK_TRY(find_family(c, err));
    GK_TRY(choose_variant(c, err));
    GK_TRY(merge_config(c, err));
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

gk_status gk_checkpoint_check_config(gk_checkpoint *c, gk_error *err)
{
    /* find_family() and the tokenizer read these in the document itself. */
    gk_config_ignore(&c->config, GK_KEYS("architectures", "model_type", "text_config", "bos_token_id", "eos_token_id",
                                         "unk_token_id", "sep_token_id", "pad_token_id", "mask_token_id",
                                         "eot_token_id", "eom_token_id"));
    if (c->family->ignored_keys)
        gk_config_ignore(&c->config, c->family->ignored_keys);
    gk_wrapper_ignore_encoders(c);
    GK_TRY(gk_override_check(c->settings, c->config.unread, c->family->info.model_type, err));

    /* An unknown member can matter only if some other code than the family's runs the model. */
    const char *type = json_string_value(json_object_get(c->document, "model_type"));
    const bool is_unknown = type && !gk_family_find(type) && !gk_wrapper_text_type(c->document, type);
    const bool is_strict = c->options.architecture || c->has_own_code || c->family->is_foreign || is_unknown;
    const gk_status status = gk_advise(gk_checkpoint_check_unread(c, GK_CONFIG_FILE, &c->config, is_strict, err),
                                       "`settings` KEY=null leaves out a key that this model does not need", err);
    if (status == GK_OK && c->has_own_code && !c->options.architecture)
        gk_folder_warn(&c->folder, "",
                       "'auto_map' names the checkpoint's own code, but the output computes what %s does",
                       c->family->info.class_name);
    return gk_folder_blame(&c->folder, GK_CONFIG_FILE, status, err);
}
