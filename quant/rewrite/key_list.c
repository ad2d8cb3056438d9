#include "quant/rewrite/key_list.h"

#include "libgguf/error.h"
#include "libgguf/keys.h"

#include <stdlib.h>

gk_status gk_key_list_add(gk_key_list *list, const gk_key *key, gk_error *err)
{
    gk_key *items = realloc(list->items, (list->count + 1) * sizeof *items);
    if (!items)
        return gk_fail_memory(err);
    list->items = items;
    items[list->count++] = *key;
    return GK_OK;
}

gk_key *gk_key_list_find(const gk_key_list *list, const char *name)
{
    for (size_t i = 0; i < list->count; i++) {
        if (gk_key_is(&list->items[i], name))
            return &list->items[i];
    }
    return NULL;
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
    *list = (gk_key_list){0};
}
