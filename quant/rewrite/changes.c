/* Makes the changes to a plan's keys or tensors. Those that give a key a value are in setting.c. */
#include "quant/rewrite/rewrite.h"

#include "libgguf/checked.h"
#include "libgguf/loadable.h"
#include "libgguf/options.h"
#include "quant/rewrite/wildcard.h"

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

gk_status gk_rewrite_note(gk_rewrite *rewrite, const char *action, const char *name, const char *new_name,
                          gk_error *err)
{
    gk_deed *deeds = realloc(rewrite->deeds, (rewrite->n_deeds + 1) * sizeof *deeds);
    if (!deeds)
        return gk_fail_memory(err);
    rewrite->deeds = deeds;
    gk_deed *deed = &deeds[rewrite->n_deeds++];
    *deed = (gk_deed){.action = action, .name = strdup(name), .new_name = new_name ? strdup(new_name) : NULL};
    return deed->name && (deed->new_name || !new_name) ? GK_OK : gk_fail_memory(err);
}

static gk_status fail_idle(const char *kind, gk_error *err)
{
    return gk_fail(err, GK_ERR_ARGUMENT, "it matches no %s", kind);
}

static gk_status check_renaming(const char *old, const char *new, gk_error *err)
{
    if (!*new)
        return gk_fail(err, GK_ERR_ARGUMENT, "the new name is empty");
    if (gk_wildcard_count(old) != gk_wildcard_count(new))
        return gk_fail(err, GK_ERR_ARGUMENT, "the new name needs a * for each one in the old");
    return GK_OK;
}

/* Names are compared once all have changed, so one may take a name that another gives up. */
static gk_status check_distinct(const gk_plan *plan, size_t count, gk_string (*name_at)(const gk_plan *, size_t),
                                const char *kind, gk_error *err)
{
    gk_names seen = {0};
    gk_status status = GK_OK;
    for (size_t i = 0; i < count && status == GK_OK; i++) {
        const gk_string name = name_at(plan, i);
        status = gk_names_find(&seen, name.data, name.length) == GK_NOT_FOUND
                     ? gk_names_put(&seen, name.data, name.length, i, err)
                     : gk_fail(err, GK_ERR_ARGUMENT, "a %s named '%.200s' already exists", kind, name.data);
    }
    gk_names_free(&seen);
    return status;
}

/* ---- Keys ---- */

static gk_string key_name(const gk_plan *plan, size_t index)
{
    const gk_key *key = &plan->rewrite->keys.items[index];
    return (gk_string){key->name, key->name_length};
}

/* The split keys that llama-gguf-split leaves in a merged file may go, but not those that hold a set together. */
static gk_status check_loose(const gk_plan *plan, const gk_key *key, gk_error *err)
{
    if (gk_key_is_split(key) && gk_model_shard_count(plan->model) > 1)
        return gk_fail(err, GK_ERR_ARGUMENT, "key '%s' describes the shards, and cannot be changed", key->name);
    return GK_OK;
}

static gk_status delete_keys(gk_plan *plan, const char *pattern, gk_error *err)
{
    gk_key_list *keys = &plan->rewrite->keys;
    size_t n_kept = 0;
    for (size_t i = 0; i < keys->count; i++) {
        if (!gk_wildcard_matches(pattern, key_name(plan, i))) {
            keys->items[n_kept++] = keys->items[i];
            continue;
        }
        GK_TRY(check_loose(plan, &keys->items[i], err));
        GK_TRY(gk_rewrite_note(plan->rewrite, "delete", keys->items[i].name, NULL, err));
    }
    if (n_kept == keys->count)
        return fail_idle("key", err);
    keys->count = n_kept;
    return GK_OK;
}

static gk_status rename_keys(gk_plan *plan, const char *old, const char *new, gk_error *err)
{
    GK_TRY(check_renaming(old, new, err));
    gk_rewrite *rewrite = plan->rewrite;
    const size_t n_before = rewrite->n_deeds;
    for (size_t i = 0; i < rewrite->keys.count; i++) {
        gk_key *key = &rewrite->keys.items[i];
        if (!gk_wildcard_matches(old, key_name(plan, i)))
            continue;
        GK_TRY(check_loose(plan, key, err));
        const gk_string name = gk_wildcard_replace(old, key_name(plan, i), new);
        GK_TRY(gk_key_list_own(&rewrite->keys, (void *)name.data, err));
        GK_TRY(gk_rewrite_note(rewrite, "rename-key", key->name, name.data, err));
        *key = (gk_key){name.data, name.length, key->value};
        GK_TRY(gk_rewrite_check_key(key, err));
    }
    return rewrite->n_deeds == n_before ? fail_idle("key", err)
                                        : check_distinct(plan, rewrite->keys.count, key_name, "key", err);
}

/* ---- Tensors ---- */

static gk_string tensor_name(const gk_plan *plan, size_t index)
{
    return (gk_string){plan->steps[index].name, strlen(plan->steps[index].name)};
}

static gk_status drop_tensors(gk_plan *plan, const char *pattern, gk_error *err)
{
    gk_status status = GK_OK;
    size_t n_kept = 0;
    for (size_t i = 0; i < plan->n_steps; i++) { /* to the end in any case, so that the steps can be freed */
        if (status != GK_OK || !gk_wildcard_matches(pattern, tensor_name(plan, i))) {
            plan->steps[n_kept++] = plan->steps[i];
            continue;
        }
        status = gk_rewrite_note(plan->rewrite, "drop-tensor", plan->steps[i].name, NULL, err);
        free(plan->steps[i].name);
    }
    if (n_kept == plan->n_steps)
        return fail_idle("tensor", err);
    plan->n_steps = n_kept;
    return status;
}

static gk_status rename_tensors(gk_plan *plan, const char *old, const char *new, gk_error *err)
{
    GK_TRY(check_renaming(old, new, err));
    const size_t n_before = plan->rewrite->n_deeds;
    for (size_t i = 0; i < plan->n_steps; i++) {
        gk_step *step = &plan->steps[i];
        if (!gk_wildcard_matches(old, tensor_name(plan, i)))
            continue;
        char *name = (char *)gk_wildcard_replace(old, tensor_name(plan, i), new).data;
        if (!name)
            return gk_fail_memory(err);
        const gk_status status = gk_rewrite_note(plan->rewrite, "rename-tensor", step->name, name, err);
        free(step->name);
        step->name = name;
        GK_TRY(status);
        GK_TRY(gk_tensor_check_loadable(&(gk_tensor){.name = name, .shape = {1, 1, 1, 1}}, err));
    }
    return plan->rewrite->n_deeds == n_before ? fail_idle("tensor", err)
                                              : check_distinct(plan, plan->n_steps, tensor_name, "tensor", err);
}

/* ---- The kinds ---- */

/* A kind has one of the three functions. */
typedef struct kind {
    const char *option;
    const char *form;
    gk_status (*take_both)(gk_plan *plan, const char *name, const char *value, gk_error *err);
    gk_status (*take_name)(gk_plan *plan, const char *name, gk_error *err);
    gk_status (*take_value)(gk_plan *plan, const char *value, gk_error *err);
} kind;

static const kind kinds[] = {
    [GK_CHANGE_SET] = {"--set", "KEY=[TYPE:]VALUE", .take_both = gk_rewrite_set},
    [GK_CHANGE_SET_FILE] = {"--set-file", "KEY=PATH", .take_both = gk_rewrite_set_file},
    [GK_CHANGE_DELETE] = {"--delete", "a name alone", .take_name = delete_keys},
    [GK_CHANGE_RENAME_KEY] = {"--rename-key", "OLD=NEW", .take_both = rename_keys},
    [GK_CHANGE_RENAME_TENSOR] = {"--rename-tensor", "OLD=NEW", .take_both = rename_tensors},
    [GK_CHANGE_DROP_TENSOR] = {"--drop-tensor", "a name alone", .take_name = drop_tensors},
    [GK_CHANGE_ALIGN] = {"--align", "a value alone", .take_value = gk_rewrite_align},
};

static gk_status take(gk_plan *plan, const kind *k, const char *name, const char *value, gk_error *err)
{
    if (k->take_both && name && value)
        return k->take_both(plan, name, value, err);
    if (k->take_name && name && !value)
        return k->take_name(plan, name, err);
    if (k->take_value && !name && value)
        return k->take_value(plan, value, err);
    return gk_fail(err, GK_ERR_ARGUMENT, "expected %s", k->form);
}

static gk_status make_change(gk_plan *plan, gk_change change, gk_error *err)
{
    if ((size_t)change.kind >= GK_COUNT_OF(kinds) || !kinds[change.kind].option)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "a change is of a kind that this release of ggufkit lacks");
    const kind *k = &kinds[change.kind];
    const gk_status status = take(plan, k, change.name, change.value, err);
    if (status == GK_OK)
        return GK_OK;
    char text[200];
    snprintf(text, sizeof text, "%s%s%s", change.name ? change.name : "", change.name && change.value ? "=" : "",
             change.value ? change.value : "");
    return gk_fail_in(err, status, "%s: %s '%s'", gk_model_shard_path(plan->model, 0), k->option, text);
}

gk_status gk_rewrite_change(gk_plan *plan, const gk_rewrite_options *options, gk_error *err)
{
    const size_t size = options->change_size;
    if (options->n_changes > 0 && size < offsetof(gk_change, value) + sizeof(const char *))
        return gk_fail(err, GK_ERR_ARGUMENT, "the options' change_size field is not set");
    for (size_t i = 0; i < options->n_changes; i++) {
        gk_change change = {0};
        GK_TRY(gk_copy_fields(&change, sizeof change, (const char *)options->changes + i * size, size, err));
        GK_TRY(make_change(plan, change, err));
    }
    return GK_OK;
}
