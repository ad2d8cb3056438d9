/* A model's tokens, with a quick test of whether a text is one of them. */
#ifndef GK_LIBGGUF_CHECK_VOCABULARY_H
#define GK_LIBGGUF_CHECK_VOCABULARY_H

#include "libgguf/container/cursor.h"

typedef struct gk_vocabulary {
    gk_array tokens;
    gk_array types; /* an array of i32, which is empty if the model has none that llama.cpp can use */

    /* The hash table stores only 32 bits of each token's hash, so that it fits in the processor's cache. */
    uint32_t *slots;
    size_t n_slots; /* a power of two */

    size_t n_repeats;    /* tokens that have the text of an earlier one */
    size_t first_repeat; /* the id of the first of them */
} gk_vocabulary;

/* Fills in the other fields from `tokens`. Release the vocabulary with free(vocabulary->slots). */
gk_status gk_vocabulary_index(gk_vocabulary *vocabulary, gk_error *err);

/* Returns true for every token that is not empty. It is wrongly true for about one other text in a billion. */
bool gk_vocabulary_has(const gk_vocabulary *vocabulary, gk_string text);

/* Whether two tokens join to make the text. It is always false for a long text. */
bool gk_vocabulary_can_join(const gk_vocabulary *vocabulary, gk_string text);

/* Searches the whole list for the first token with that text. Returns its id, or else the number of tokens. */
size_t gk_vocabulary_find(const gk_vocabulary *vocabulary, gk_string text);

/* Whether llama.cpp finds the token whole in a prompt, before it cuts the rest into ordinary tokens. */
bool gk_vocabulary_is_special(const gk_vocabulary *vocabulary, size_t id);

static inline gk_cursor gk_cursor_of(gk_array strings)
{
    return (gk_cursor){.bytes = strings.bytes, .size = strings.n_bytes};
}

/* Returns the next token or merge, cut at any NUL as llama.cpp cuts it. */
static inline gk_string gk_next_token(gk_cursor *cursor)
{
    gk_string text = gk_cursor_string(cursor);
    text.length = strnlen(text.data, text.length);
    return text;
}

#endif
