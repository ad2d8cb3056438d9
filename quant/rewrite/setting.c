/* Gives a key, or one item of an array, a value. */
#include "quant/rewrite/rewrite.h"

#include "libgguf/base/sizes.h"
#include "libgguf/container/container.h"
#include "libgguf/container/keys.h"
#include "libgguf/documents/textfile.h"
#include "quant/plan/values.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

gk_status gk_rewrite_add_key(gk_rewrite *rewrite, const gk_key *key, gk_error *err)
{
    gk_key *keys = gk_grow(rewrite->keys, rewrite->n_keys, sizeof *keys);
    if (!keys)
        return gk_fail_memory(err);
    rewrite->keys = keys;
    keys[rewrite->n_keys] = *key;
    return gk_names_put(&rewrite->key_positions, key->name, key->name_length, rewrite->n_keys++, err);
}

gk_key *gk_rewrite_find_key(const gk_rewrite *rewrite, const char *name)
{
    const size_t index = gk_names_find(&rewrite->key_positions, name, strlen(name));
    return index == GK_NOT_FOUND ? NULL : &rewrite->keys[index];
}

gk_status gk_rewrite_note(gk_rewrite *rewrite, const char *action, const char *name, const char *new_name,
                          gk_error *err)
{
    gk_planned_change *changes = gk_grow(rewrite->changes, rewrite->n_changes, sizeof *changes);
    if (!changes)
        return gk_fail_memory(err);
    rewrite->changes = changes;
    gk_planned_change *change = &changes[rewrite->n_changes++];
    *change =
        (gk_planned_change){.action = action, .name = strdup(name), .new_name = new_name ? strdup(new_name) : NULL};
    return change->name && (change->new_name || !new_name) ? GK_OK : gk_fail_memory(err);
}

static gk_status note(gk_rewrite *rewrite, const char *action, const char *name, gk_typing typing, gk_error *err)
{
    GK_TRY(gk_rewrite_note(rewrite, action, name, NULL, err));
    const gk_typing_name type = gk_typing_name_of(typing);
    memcpy(rewrite->changes[rewrite->n_changes - 1].type, type.text, sizeof type.text);
    return GK_OK;
}

gk_status gk_rewrite_check_key(const gk_key *key, gk_error *err)
{
    uint32_t alignment;
    GK_TRY(gk_edit_check_name(key, err));
    if (gk_key_is(key, GK_KEY_ALIGNMENT))
        GK_TRY(gk_alignment_of(&key->value, &alignment, err));
    return gk_key_check_loadable(key, err);
}

/* Takes over `encoded` if `status`, the result of encoding it, is GK_OK, and otherwise frees it. */
static gk_status keep(gk_rewrite *rewrite, gk_buffer encoded, gk_status status, gk_value *value, gk_error *err)
{
    if (status != GK_OK) {
        free(encoded.bytes);
        return status;
    }
    value->bytes = encoded.bytes;
    value->n_bytes = encoded.size;
    return gk_string_list_take(&rewrite->owned, (char *)encoded.bytes, err);
}

/* ---- A whole key ---- */

static gk_status add(gk_rewrite *rewrite, gk_key key, gk_error *err)
{
    if (key.name[strcspn(key.name, " \t\r\n*[]")])
        return gk_fail(err, GK_ERR_ARGUMENT, "there is no such key, and a new one's name has no space, * or bracket");
    char *name = strdup(key.name);
    GK_TRY(gk_string_list_take(&rewrite->owned, name, err));
    key.name = name;
    return gk_rewrite_add_key(rewrite, &key, err);
}

static gk_status set_key(gk_plan *plan, const char *name, gk_typing typing, const char *text, gk_error *err)
{
    gk_rewrite *rewrite = plan->rewrite;
    gk_key key = {name, strlen(name), {.type = typing.is_array ? GK_VALUE_ARRAY : typing.type}};
    gk_buffer encoded = {0};
    const gk_status status = gk_value_parse(typing, text, &encoded, err);
    GK_TRY(keep(rewrite, encoded, status, &key.value, err));
    GK_TRY(gk_rewrite_check_key(&key, err));

    gk_key *old = gk_rewrite_find_key(rewrite, name);
    GK_TRY(note(rewrite, old ? "set" : "add", name, typing, err));
    if (!old)
        return add(rewrite, key, err);
    GK_TRY(gk_edit_warn_of_type(name, &old->value, typing, &plan->warnings, err));
    old->value = key.value;
    return GK_OK;
}

/* Whether the text could be meant as a number, a bool or an array, or starts with what may be a misspelt type. */
static bool may_be_typed(const char *text)
{
    gk_scalar unused;
    const size_t word = strspn(text, LETTERS "0123456789[]");
    const bool has_prefix = word > 0 && text[word] == ':' && text[word + 1] != '/' && text[word + 1] != ' ';
    return has_prefix || *text == '[' || gk_scalar_parse(GK_VALUE_F64, text, &unused, NULL) == GK_OK ||
           gk_scalar_parse(GK_VALUE_BOOL, text, &unused, NULL) == GK_OK;
}

/* ---- One item ---- */

/* Returns the array that "KEY[INDEX]" names, or NULL if the name has another form or there is no such key. */
static gk_key *find_array(const gk_rewrite *rewrite, const char *name, uint64_t *index)
{
    const char *open = strrchr(name, '[');
    const size_t n_digits = open ? strspn(open + 1, "0123456789") : 0;
    if (n_digits == 0 || strcmp(open + 1 + n_digits, "]") != 0)
        return NULL;
    *index = strtoull(open + 1, NULL, 10);
    const size_t position = gk_names_find(&rewrite->key_positions, name, (size_t)(open - name));
    return position == GK_NOT_FOUND ? NULL : &rewrite->keys[position];
}

/* `typing` is NULL unless a type was given. */
static gk_status set_item(gk_plan *plan, const char *name, gk_key *key, uint64_t index, const gk_typing *typing,
                          const char *text, gk_error *err)
{
    gk_array array;
    if (!gk_value_array(&key->value, &array))
        return gk_fail(err, GK_ERR_ARGUMENT, "key '%s' is a %s, not an array", key->name,
                       gk_value_type_name(key->value.type));
    if (index >= array.count)
        return gk_fail(err, GK_ERR_ARGUMENT, "key '%s' has %zu items, counted from 0", key->name, array.count);
    const gk_typing own = {array.type, false};
    if (typing && (typing->is_array || typing->type != own.type))
        return gk_fail(err, GK_ERR_ARGUMENT, "the items of key '%s' are of the type %s", key->name,
                       gk_typing_name_of(own).text);

    gk_value item = {0};
    for (uint64_t i = 0; i <= index; i++)
        gk_array_next(&array, &item);
    const size_t before = (size_t)((const char *)item.bytes - (const char *)key->value.bytes);
    gk_buffer encoded = {0};
    gk_put_bytes(&encoded, key->value.bytes, before);
    gk_status status = gk_value_parse(own, text, &encoded, err);
    gk_put_bytes(&encoded, (const char *)item.bytes + item.n_bytes, key->value.n_bytes - before - item.n_bytes);
    if (status == GK_OK)
        status = gk_buffer_check(&encoded, err);
    GK_TRY(keep(plan->rewrite, encoded, status, &key->value, err));
    return note(plan->rewrite, "set", name, own, err);
}

/* ---- The changes ---- */

/* `typing` is NULL unless a type was given. */
static gk_status set(gk_plan *plan, const char *name, const gk_typing *typing, const char *text, gk_error *err)
{
    const gk_key *old = gk_rewrite_find_key(plan->rewrite, name);
    uint64_t index = 0;
    gk_key *array = old ? NULL : find_array(plan->rewrite, name, &index);
    if (array)
        return set_item(plan, name, array, index, typing, text, err);
    const gk_typing own = old ? gk_typing_of(&old->value) : (gk_typing){GK_VALUE_STRING, false};
    return set_key(plan, name, typing ? *typing : own, text, err);
}

gk_status gk_rewrite_set(gk_plan *plan, const char *key, const char *text, gk_error *err)
{
    gk_typing typing;
    const bool is_typed = gk_typing_take(&text, &typing);
    GK_TRY(gk_template_review(plan, key, text, " (`set_file` reads a file)", err));
    if (is_typed)
        return set(plan, key, &typing, text, err);
    const bool is_new = !gk_rewrite_find_key(plan->rewrite, key) && !strchr(key, '[');
    if (is_new && may_be_typed(text))
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "there is no such key; to add it, start the value with a type, such as u32:, i32:, f32:, "
                       "bool:, string: or i32[]:");
    GK_TRY(set(plan, key, NULL, text, err));
    return is_new ? gk_warn(&plan->warnings, err, "key '%s' is new, and is added as a string", key) : GK_OK;
}

static gk_status set_from_file(gk_plan *plan, const char *key, const char *text, gk_error *err)
{
    if (!*text)
        return gk_fail(err, GK_ERR_FORMAT, "the file is empty (`set` gives a key an empty value)");
    GK_TRY(gk_template_check_file(key, text, err));
    GK_TRY(gk_template_review(plan, key, text, "", err));
    return set(plan, key, NULL, text, err);
}

gk_status gk_rewrite_set_file(gk_plan *plan, const char *key, const char *path, gk_error *err)
{
    static const gk_text_kind kind = {.name = "the value's file", .most_mib = 64, .verbatim = true};
    GK_TRY(gk_plan_add_input(plan, path, err));
    char *text;
    GK_TRY(gk_text_read(path, &kind, &text, NULL, err));
    const gk_status status = set_from_file(plan, key, text, err);
    free(text);
    return status;
}

gk_status gk_rewrite_align(gk_plan *plan, const char *no_name, const char *size, gk_error *err)
{
    (void)no_name;
    uint64_t alignment;
    if (!gk_parse_size(size, &alignment) || alignment == 0 || alignment > UINT32_MAX || (alignment & (alignment - 1)))
        return gk_fail(err, GK_ERR_ARGUMENT, "the alignment must be a power of two, such as 32, 4096 or 4KiB");
    plan->rewrite->realigns = true;
    if (alignment == GK_DEFAULT_ALIGNMENT && !gk_rewrite_find_key(plan->rewrite, GK_KEY_ALIGNMENT))
        return GK_OK;
    char number[24];
    snprintf(number, sizeof number, "%" PRIu64, alignment);
    return set_key(plan, GK_KEY_ALIGNMENT, (gk_typing){GK_VALUE_U32, false}, number, err);
}
