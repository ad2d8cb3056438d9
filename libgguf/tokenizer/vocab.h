/* Tokens by id, and their merges, whichever files they came from. */
#ifndef GK_LIBGGUF_TOKENIZER_VOCAB_H
#define GK_LIBGGUF_TOKENIZER_VOCAB_H

#include "libgguf/base/names.h"
#include "libgguf/container/value.h"
#include "libgguf/documents/folder.h"

enum {
    GK_MAX_TOKENS = 1 << 20 /* four times Gemma 3's */
};

#define GK_SPACE_MARK "\xe2\x96\x81" /* U+2581, which stands for a space in SentencePiece's tokens */

/* The arguments for "%.*s" that show the start of a gk_string. */
#define GK_TOKEN_SHOWN(text) (int)((text).length < 200 ? (text).length : 200), (text).data

/* The numbers are GGUF's and SentencePiece's. */
typedef enum gk_token_type {
    GK_TOKEN_NORMAL = 1,
    GK_TOKEN_UNKNOWN = 2,
    GK_TOKEN_CONTROL = 3,
    GK_TOKEN_USER_DEFINED = 4,
    GK_TOKEN_UNUSED = 5,
    GK_TOKEN_BYTE = 6,
} gk_token_type;

typedef struct gk_token {
    gk_string text; /* the vocabulary's own, with a terminator; NULL for an id that has no token */
    float score;
    gk_token_type type;
    const char *added_by; /* the file that lists it as an added token, or NULL */
} gk_token;

/* All zeros is an empty vocabulary. */
typedef struct gk_vocab {
    gk_token *tokens;
    size_t count; /* the highest id, and 1 */
    size_t capacity;
    gk_names ids;     /* by text, as gk_vocab_index() last found them */
    gk_buffer merges; /* "LEFT RIGHT" for each, encoded as GGUF's strings are */
    size_t n_merges;
} gk_vocab;

void gk_vocab_free(gk_vocab *vocab);

/* The token with that id, or NULL. It stays where it is until a token with a higher id than all others is put. */
gk_token *gk_vocab_at(const gk_vocab *vocab, uint64_t id);

/* Copies `text` to that id, in place of any token there. Empties the index. */
gk_status gk_vocab_put(gk_vocab *vocab, uint64_t id, gk_string text, gk_token_type type, float score, gk_error *err);

/* Drops a merge that holds a space, which can never apply: every tokenizer has replaced the spaces by then. */
void gk_vocab_add_merge(gk_vocab *vocab, gk_string left, gk_string right);

/* Makes the index. Fails if two tokens have one text, on which llama.cpp aborts. The error names the file that
 * lists either as an added token, or else `file`. */
gk_status gk_vocab_index(gk_vocab *vocab, const gk_folder *folder, const char *file, gk_error *err);

/* An id from the index, or GK_NOT_FOUND. */
size_t gk_vocab_find(const gk_vocab *vocab, gk_string text);

/* Scores each token by the first merge that makes it, so that the best score wins as the earliest merge does. Sets
 * *n_unmade to the number of normal tokens of several characters that no merge makes. Needs the index, and fails for
 * a merge whose parts or result are not in it. */
gk_status gk_vocab_score_merges(gk_vocab *vocab, size_t *n_unmade, gk_error *err);

/* Writes the first `n_rows` tokens and their types, with a placeholder for each hole, and either their scores or the
 * merges. Needs the index. */
gk_status gk_vocab_write(const gk_vocab *vocab, size_t n_rows, bool with_scores, gk_writer *writer, gk_error *err);

#endif
