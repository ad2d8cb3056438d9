/* A model's tokens, with a quick test of whether a text is one of them. */
#ifndef GK_LIBGGUF_ARCH_VOCABULARY_H
#define GK_LIBGGUF_ARCH_VOCABULARY_H

#include "libgguf/container/cursor.h"

typedef struct gk_vocabulary {
    gk_array tokens;
    gk_array types; /* i32, or all zeros if the model has none that llama.cpp can use */

    /* A hash table of 32 bits from each token's hash, which keeps a large vocabulary in the processor's cache. */
    uint32_t *slots;
    size_t n_slots; /* a power of two */

    size_t n_repeats;    /* tokens that have the text of an earlier one */
    size_t first_repeat; /* the id of the first of them */
} gk_vocabulary;

/* Fills in the rest from `tokens`. Release the vocabulary with free(vocabulary->slots). */
gk_status gk_vocabulary_index(gk_vocabulary *vocabulary, gk_error *err);

/* It is true of every token but an empty one, and of about one other text in a billion. */
bool gk_vocabulary_has(const gk_vocabulary *vocabulary, gk_string text);

/* Whether some two tokens together make a text, of which it looks only at short ones. */
bool gk_vocabulary_can_join(const gk_vocabulary *vocabulary, gk_string text);

/* The id of the first token with that text, or the number of tokens. This reads through the list. */
size_t gk_vocabulary_find(const gk_vocabulary *vocabulary, gk_string text);

/* Whether llama.cpp finds the token whole in a prompt, before it cuts the rest into ordinary tokens. */
bool gk_vocabulary_is_special(const gk_vocabulary *vocabulary, size_t id);

static inline gk_cursor gk_cursor_of(gk_array strings)
{
    return (gk_cursor){.bytes = strings.bytes, .size = strings.n_bytes};
}

/* The next token or merge as llama.cpp reads it, which is up to any NUL. */
static inline gk_string gk_next_token(gk_cursor *cursor)
{
    gk_string text = gk_cursor_string(cursor);
    text.length = strnlen(text.data, text.length);
    return text;
}

#endif
