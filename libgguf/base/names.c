#include "libgguf/base/names.h"

#include "libgguf/base/error.h"

#include <stdlib.h>
#include <string.h>

typedef struct gk_name_slot {
    const char *name; /* NULL in a free slot */
    size_t length;
    size_t index;
} slot;

/* The slot that has the name, or the free one that would. */
static slot *probe(const gk_names *names, const char *name, size_t length)
{
    /* Seeded by an address, so that no file's names can collide in every run. */
    uint64_t hash = (uintptr_t)names->slots;
    for (size_t i = 0; i < length; i++) {
        hash = (hash ^ (uint8_t)name[i]) * UINT64_C(0x9e3779b97f4a7c15); /* 2^64 over the golden ratio */
        hash ^= hash >> 32;
    }
    for (;; hash++) {
        slot *found = &names->slots[hash & (names->capacity - 1)];
        if (!found->name || (found->length == length && memcmp(found->name, name, length) == 0))
            return found;
    }
}

static gk_status grow(gk_names *names, gk_error *err)
{
    gk_names larger = {.capacity = names->capacity ? 2 * names->capacity : 64, .count = names->count};
    larger.slots = calloc(larger.capacity, sizeof *larger.slots);
    if (!larger.slots)
        return gk_fail_memory(err);
    for (size_t i = 0; i < names->capacity; i++)
        if (names->slots[i].name)
            *probe(&larger, names->slots[i].name, names->slots[i].length) = names->slots[i];
    free(names->slots);
    *names = larger;
    return GK_OK;
}

size_t gk_names_find(const gk_names *names, const char *name, size_t length)
{
    const slot *found = names->capacity ? probe(names, name, length) : NULL;
    return found && found->name ? found->index : GK_NOT_FOUND;
}

gk_status gk_names_put(gk_names *names, const char *name, size_t length, size_t index, gk_error *err)
{
    if (!names->capacity || !probe(names, name, length)->name) {
        if (2 * names->count >= names->capacity)
            GK_TRY(grow(names, err));
        names->count++;
    }
    *probe(names, name, length) = (slot){name, length, index};
    return GK_OK;
}

void gk_names_free(gk_names *names)
{
    free(names->slots);
    *names = (gk_names){0};
}
