#include "libgguf/check/vocabulary.h"

#include "libgguf/base/error.h"
#include "libgguf/base/text.h"

#include <stdlib.h>
#include <xxhash.h>

enum {
    LONGEST_JOINED = 64, /* the time to try every cut grows with the square of the length */
};

/* Some of llama.cpp's token types. */
enum {
    TYPE_UNKNOWN = 2,
    TYPE_CONTROL = 3,
    TYPE_USER_DEFINED = 4,
};

/* Sets *tag for the text. Returns the slot that holds that tag, or else the free slot where it belongs. */
static uint32_t *probe(const gk_vocabulary *v, gk_string text, uint32_t *tag)
{
    /* The seed is an address, so that no file's tokens can collide in every run. */
    uint64_t hash = XXH3_64bits_withSeed(text.data, text.length, (uintptr_t)v->slots);
    *tag = (uint32_t)gk_max(hash >> 32, 1);
    for (;; hash++) {
        uint32_t *slot = &v->slots[hash & (v->n_slots - 1)];
        if (*slot == 0 || *slot == *tag)
            return slot;
    }
}

gk_status gk_vocabulary_index(gk_vocabulary *v, gk_error *err)
{
    for (v->n_slots = 1; v->n_slots <= v->tokens.count + v->tokens.count / 2;)
        v->n_slots *= 2;
    v->slots = calloc(v->n_slots, sizeof *v->slots);
    if (!v->slots)
        return gk_fail_memory(err);
    gk_cursor cursor = gk_cursor_of(v->tokens);
    for (size_t id = 0; id < v->tokens.count; id++) {
        const gk_string text = gk_next_token(&cursor);
        if (text.length == 0) /* llama.cpp gives each empty token a name of its own */
            continue;
        uint32_t tag;
        uint32_t *slot = probe(v, text, &tag);
        /* The first repeat is confirmed by its text, so that a collision never fails a sound model. */
        if (*slot && (v->n_repeats > 0 || gk_vocabulary_find(v, text) < id) && v->n_repeats++ == 0)
            v->first_repeat = id;
        *slot = tag;
    }
    return GK_OK;
}

bool gk_vocabulary_has(const gk_vocabulary *v, gk_string text)
{
    uint32_t tag;
    return *probe(v, text, &tag) != 0;
}

bool gk_vocabulary_can_join(const gk_vocabulary *v, gk_string text)
{
    for (size_t at = 1; at < text.length && text.length <= LONGEST_JOINED; at++) {
        if (gk_vocabulary_has(v, (gk_string){text.data, at}) &&
            gk_vocabulary_has(v, (gk_string){text.data + at, text.length - at}))
            return true;
    }
    return false;
}

size_t gk_vocabulary_find(const gk_vocabulary *v, gk_string text)
{
    gk_cursor cursor = gk_cursor_of(v->tokens);
    for (size_t id = 0; id < v->tokens.count; id++) {
        if (gk_same_text(gk_next_token(&cursor), text))
            return id;
    }
    return v->tokens.count;
}

bool gk_vocabulary_is_special(const gk_vocabulary *v, size_t id)
{
    int32_t type = 0;
    if (id < v->types.count)
        memcpy(&type, (const char *)v->types.bytes + id * sizeof type, sizeof type);
    return type == TYPE_UNKNOWN || type == TYPE_CONTROL || type == TYPE_USER_DEFINED;
}
