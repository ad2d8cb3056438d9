/* Tokens by id, and their merges, whichever files they came from. */
#ifndef GK_LIBGGUF_TOKENIZER_VOCAB_H
#define GK_LIBGGUF_TOKENIZER_VOCAB_H

#include "libgguf/base/names.h"
#include "libgguf/container/value.h"
#include "libgguf/documents/folder.h"

enum {
    GK_MAX_TOKENS = 1 << 20,  /* four times Gemma 3's */
    GK_MAX_WORD_BYTES = 1024, /* of a token whose merges are worked out; the longest published have 256 */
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
    bool is_matched_late; /* as an added token, it is looked for after the normalizer has run */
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

/* These two leave a hole, and remove the ids from `count` on. The index must not hold what goes. */
void gk_vocab_drop(gk_vocab *vocab, size_t id);
void gk_vocab_truncate(gk_vocab *vocab, size_t count);

/* Raises every token's id, which leaves holes at the start. Empties the index. */
gk_status gk_vocab_shift(gk_vocab *vocab, size_t distance, gk_error *err);

/* Drops a merge that holds a space, which can never apply: every tokenizer has replaced the spaces by then. */
void gk_vocab_add_merge(gk_vocab *vocab, gk_string left, gk_string right);

/* Makes the index. Fails if two tokens have one text, on which llama.cpp aborts. The error names the file that
 * lists either as an added token, or else `file`. */
gk_status gk_vocab_index(gk_vocab *vocab, const gk_folder *folder, const char *file, gk_error *err);

/* An id from the index, or GK_NOT_FOUND. */
size_t gk_vocab_find(const gk_vocab *vocab, gk_string text);

/* Writes the first `n_rows` tokens and their types, with a placeholder for each hole. Needs the index. */
gk_status gk_vocab_write(const gk_vocab *vocab, size_t n_rows, bool with_scores, gk_writer *writer, gk_error *err);
gk_status gk_vocab_write_merges(const gk_vocab *vocab, gk_writer *writer, gk_error *err);

/* ---- merges.c. All of these need the index. ---- */

/* Scores each token by the first merge that makes it, so that the best score wins as the earliest merge does. Sets
 * *n_unmade to the number of normal tokens of several characters that no merge makes. Fails for a merge whose parts or
 * result are not in the vocabulary. */
gk_status gk_vocab_score_merges(gk_vocab *vocab, size_t *n_unmade, gk_error *err);

/* Adds a merge for each way to make each token of two others, in the order of the ids. That is how tiktoken merges. */
gk_status gk_vocab_derive_merges(gk_vocab *vocab, gk_error *err);

/* Whether two tokens that make a scored token have no merge. Scores would join them all the same. */
bool gk_vocab_lacks_merges(const gk_vocab *vocab);

/* Finds a normal token whose own text the merges do not turn into that token, or gives NULL. */
gk_status gk_vocab_find_unreached(const gk_vocab *vocab, const gk_token **out, gk_error *err);

#endif
