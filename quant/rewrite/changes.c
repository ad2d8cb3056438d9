/* Makes the changes to a plan's keys or tensors. Those that give a key a value are in setting.c. */
#include "quant/rewrite/rewrite.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/options.h"
#include "libgguf/check/check.h"
#include "libgguf/container/container.h"
#include "quant/rewrite/wildcard.h"

#include <stddef.h>
#include <stdio.h>
#include <string.h>

static gk_status check_renaming(const char *old, const char *new, gk_error *err)
{
    if (!*new)
        return gk_fail(err, GK_ERR_ARGUMENT, "the new name is empty");
    if (gk_wildcard_count(old) != gk_wildcard_count(new))
        return gk_fail(err, GK_ERR_ARGUMENT, "the new name needs a * for each one in the old");
    return GK_OK;
}

/* ---- Finding by name ---- */

/* A list of the keys or of the tensors. A dropped item stays, with no name, so that the positions remain valid. */
typedef struct list {
    const char *noun;
    gk_names *positions;
    size_t count;
    gk_string (*name_at)(const gk_plan *plan, size_t index);
    /* Gives an item a name from malloc(), which it takes over, or drops it if that is NULL. */
    gk_status (*change)(gk_plan *plan, size_t index, gk_string name, gk_error *err);
} list;

/* Returns the items that may match. A name with no star is looked up, since a script may give one for each tensor. */
static gk_span span_of(const list *l, const char *pattern)
{
    if (gk_wildcard_count(pattern) > 0)
        return (gk_span){0, l->count};
    const size_t index = gk_names_find(l->positions, pattern, strlen(pattern));
    return index == GK_NOT_FOUND ? (gk_span){0, 0} : (gk_span){index, index + 1};
}

static gk_status claim_names(const gk_plan *plan, const list *l, gk_span span, gk_error *err)
{
    for (size_t i = span.first; i < span.end; i++) {
        const gk_string name = l->name_at(plan, i);
        const size_t holder = name.data ? gk_names_find(l->positions, name.data, name.length) : i;
        if (holder == GK_NOT_FOUND)
            GK_TRY(gk_names_put(l->positions, name.data, name.length, i, err));
        else if (holder != i)
            return gk_fail(err, GK_ERR_ARGUMENT, "a %s named '%.200s' already exists", l->noun, name.data);
    }
    return GK_OK;
}

/* Renames what matches `old`, or drops it if `new` is NULL. The new names are registered after all have changed, so an
 * item may take a name that another gives up. */
static gk_status change_matches(gk_plan *plan, list l, const char *old, const char *new, gk_error *err)
{
    if (new)
        GK_TRY(check_renaming(old, new, err));
    const gk_span span = span_of(&l, old);
    gk_span changed = {span.end, span.end};
    for (size_t i = span.first; i < span.end; i++) {
        const gk_string name = l.name_at(plan, i);
        if (!name.data || !gk_wildcard_matches(old, name))
            continue;
        changed = (gk_span){gk_min(changed.first, i), i + 1};
        GK_TRY(gk_names_put(l.positions, name.data, name.length, GK_NOT_FOUND, err));
        const gk_string renamed = new ? gk_wildcard_replace(old, name, new) : (gk_string){0};
        GK_TRY(new && !renamed.data ? gk_fail_memory(err) : l.change(plan, i, renamed, err));
    }
    if (changed.first == changed.end)
        return gk_fail(err, GK_ERR_ARGUMENT, "it matches no %s", l.noun);
    return claim_names(plan, &l, changed, err);
}

/* ---- Keys ---- */

static gk_string key_name(const gk_plan *plan, size_t index)
{
    const gk_key *key = &plan->rewrite->keys[index];
    return (gk_string){key->name, key->name_length};
}

static gk_status change_key(gk_plan *plan, size_t index, gk_string name, gk_error *err)
{
    gk_rewrite *rewrite = plan->rewrite;
    gk_key *key = &rewrite->keys[index];
    if (name.data)
        GK_TRY(gk_string_list_take(&rewrite->owned, (char *)name.data, err));
    /* The split keys that llama-gguf-split leaves in a merged file may be deleted, but not those that hold a set
     * together. */
    if (gk_key_is_split(key) && gk_model_shard_count(plan->model) > 1)
        return gk_fail(err, GK_ERR_ARGUMENT, "key '%s' describes the shards, and cannot be changed", key->name);
    GK_TRY(gk_rewrite_note(rewrite, name.data ? "rename-key" : "delete", key->name, name.data, err));
    *key = (gk_key){name.data, name.length, key->value};
    return name.data ? gk_rewrite_check_key(key, err) : GK_OK;
}

static gk_status rename_keys(gk_plan *plan, const char *old, const char *new, gk_error *err)
{
    const list keys = {"key", &plan->rewrite->key_positions, plan->rewrite->n_keys, key_name, change_key};
    return change_matches(plan, keys, old, new, err);
}

/* ---- Tensors ---- */

static gk_string tensor_name(const gk_plan *plan, size_t index)
{
    const char *name = plan->steps[index].name;
    return (gk_string){name, name ? strlen(name) : 0};
}

static gk_status change_tensor(gk_plan *plan, size_t index, gk_string name, gk_error *err)
{
    char *old = plan->steps[index].name;
    plan->steps[index].name = (char *)name.data;
    GK_TRY(gk_string_list_take(&plan->rewrite->owned, old, err)); /* the table of positions still points to it */
    GK_TRY(gk_rewrite_note(plan->rewrite, name.data ? "rename-tensor" : "drop-tensor", old, name.data, err));
    if (!name.data || !gk_model_is_for_llama_cpp(plan->model))
        return GK_OK;
    return gk_tensor_check_loadable(&(gk_tensor){.name = name.data, .shape = {1, 1, 1, 1}}, err);
}

static gk_status rename_tensors(gk_plan *plan, const char *old, const char *new, gk_error *err)
{
    const list tensors = {"tensor", &plan->rewrite->steps, plan->n_steps, tensor_name, change_tensor};
    if (tensors.positions->count == 0)
        GK_TRY(claim_names(plan, &tensors, (gk_span){0, tensors.count}, err));
    return change_matches(plan, tensors, old, new, err);
}

static void close_gaps(gk_plan *plan)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < plan->n_steps; i++) {
        if (plan->steps[i].name)
            plan->steps[n_kept++] = plan->steps[i];
    }
    plan->n_steps = n_kept;
}

/* ---- The kinds ---- */

typedef struct kind {
    const char *option, *form;
    bool has_name, has_value;
    gk_status (*make)(gk_plan *plan, const char *name, const char *value, gk_error *err);
} kind;

/* Renaming with no new name deletes. */
static const kind kinds[] = {
    [GK_CHANGE_SET] = {"`set`", "KEY=[TYPE:]VALUE", true, true, gk_rewrite_set},
    [GK_CHANGE_SET_FILE] = {"`set_file`", "KEY=PATH", true, true, gk_rewrite_set_file},
    [GK_CHANGE_DELETE] = {"`delete`", "a name alone", true, false, rename_keys},
    [GK_CHANGE_RENAME_KEY] = {"`rename_key`", "OLD=NEW", true, true, rename_keys},
    [GK_CHANGE_RENAME_TENSOR] = {"`rename_tensor`", "OLD=NEW", true, true, rename_tensors},
    [GK_CHANGE_DROP_TENSOR] = {"`drop_tensor`", "a name alone", true, false, rename_tensors},
    [GK_CHANGE_ALIGN] = {"`align`", "a value alone", false, true, gk_rewrite_align},
};

static gk_status make_change(gk_plan *plan, gk_change change, gk_error *err)
{
    if ((size_t)change.kind >= GK_COUNT_OF(kinds) || !kinds[change.kind].option)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "a change is of a kind that this release of ggufkit lacks");
    const kind *k = &kinds[change.kind];
    const bool has_form = k->has_name == (change.name != NULL) && k->has_value == (change.value != NULL);
    const gk_status status = has_form ? k->make(plan, change.name, change.value, err)
                                      : gk_fail(err, GK_ERR_ARGUMENT, "expected %s", k->form);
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
    close_gaps(plan);
    return GK_OK;
}
