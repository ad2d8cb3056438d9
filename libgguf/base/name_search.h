/* Tries patterns on a list of names. A recipe may have a pattern for each tensor, so once there have been many, each
 * is tried only on the few names that it can match. */
#ifndef GK_LIBGGUF_BASE_NAME_SEARCH_H
#define GK_LIBGGUF_BASE_NAME_SEARCH_H

#include <ggufkit/base.h>

#include <stdbool.h>
#include <stddef.h>

/* Set the first four fields, and leave the rest zero. The names must not change. */
typedef struct gk_name_search {
    const void *owner;
    const char *(*name_at)(const void *owner, size_t index);
    size_t n_names;
    bool any_case;

    size_t n_searches;
    struct gk_suffix *suffixes;
    size_t n_suffixes;
} gk_name_search;

/* Calls `found` for each name that the pattern matches, in any order and perhaps more than once. It fails as
 * gk_pattern_new() and gk_pattern_search() do. */
gk_status gk_search_names(gk_name_search *search, const char *pattern, size_t length,
                          void (*found)(void *context, size_t index), void *context, gk_error *err);

/* Sets marks[i] for each name that holds `text`, letter for letter, and *any if there is one. */
gk_status gk_mark_names(gk_name_search *search, const char *text, bool *marks, bool *any, gk_error *err);

void gk_name_search_free(gk_name_search *search);

#endif
