/* A model's keys while they are edited. What has not changed still points into the model. */
#ifndef GK_QUANT_REWRITE_KEY_LIST_H
#define GK_QUANT_REWRITE_KEY_LIST_H

#include "libgguf/base/names.h"

#include <ggufkit/gguf.h>

/* All zeros is an empty list. */
typedef struct gk_key_list {
    gk_key *items; /* a deleted one has no name */
    size_t count;
    gk_names positions;
    void **owned; /* the new names and values */
    size_t n_owned;
} gk_key_list;

gk_status gk_key_list_add(gk_key_list *list, const gk_key *key, gk_error *err);

/* NULL if there is none. The pointer lasts until a key is added. */
gk_key *gk_key_list_find(const gk_key_list *list, const char *name);

/* Takes over memory from malloc(), even if it fails. NULL is taken for a failed allocation. */
gk_status gk_key_list_own(gk_key_list *list, void *memory, gk_error *err);

void gk_key_list_clear(gk_key_list *list);

#endif
