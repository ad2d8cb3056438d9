/* Strings from malloc(), and lists that own them. */
#ifndef GK_LIBGGUF_BASE_STRING_LIST_H
#define GK_LIBGGUF_BASE_STRING_LIST_H

#include "libgguf/base/error.h"
#include "libgguf/base/grow.h"
#include "libgguf/base/text.h"

#include <stdio.h>

/* All zeros is an empty list. */
typedef struct gk_string_list {
    char **items; /* ended by NULL, unless it is NULL itself */
    size_t count;
} gk_string_list;

/* Takes over `text`, which is from malloc(), even if it fails. NULL counts as a failed allocation. */
static inline gk_status gk_string_list_take(gk_string_list *list, char *text, gk_error *err)
{
    char **items = text ? gk_grow(list->items, list->count + 1, sizeof *items) : NULL;
    if (!items) {
        free(text);
        return gk_fail_memory(err);
    }
    list->items = items;
    items[list->count++] = text;
    items[list->count] = NULL;
    return GK_OK;
}

static inline void gk_string_list_free(gk_string_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
}

#endif
