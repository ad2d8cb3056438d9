#include "quant/rewrite/key_list.h"

#include "libgguf/base/error.h"

#include <stdlib.h>
#include <string.h>

gk_status gk_key_list_add(gk_key_list *list, const gk_key *key, gk_error *err)
{
    gk_key *items = realloc(list->items, (list->count + 1) * sizeof *items);
    if (!items)
        return gk_fail_memory(err);
    list->items = items;
    items[list->count] = *key;
    return gk_names_put(&list->positions, key->name, key->name_length, list->count++, err);
}

gk_key *gk_key_list_find(const gk_key_list *list, const char *name)
{
    const size_t index = gk_names_find(&list->positions, name, strlen(name));
    return index == GK_NOT_FOUND ? NULL : &list->items[index];
}

gk_status gk_key_list_own(gk_key_list *list, void *memory, gk_error *err)
{
    void **owned = memory ? realloc(list->owned, (list->n_owned + 1) * sizeof *owned) : NULL;
    if (!owned) {
        free(memory);
        return gk_fail_memory(err);
    }
    list->owned = owned;
    owned[list->n_owned++] = memory;
    return GK_OK;
}

void gk_key_list_clear(gk_key_list *list)
{
    for (size_t i = 0; i < list->n_owned; i++)
        free(list->owned[i]);
    free(list->owned);
    free(list->items);
    gk_names_free(&list->positions);
    *list = (gk_key_list){0};
}
