/* Reads JSON. No message names the file, so the caller must. */
#ifndef GK_LIBGGUF_DOCUMENTS_JSON_H
#define GK_LIBGGUF_DOCUMENTS_JSON_H

#include "libgguf/base/buffer.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/base/text.h"

#include <jansson.h>
#include <string.h>

enum {
    GK_DOCUMENT_TREE_MIB = 32 /* the most JSON that becomes one tree; an index of 140,000 tensors has 13 */
};

/* ---- Strings and keys ---- */

/* Whether `value`, which may be NULL, is a string equal to `text`. */
bool gk_json_is(const json_t *value, const char *text);

/* Whether `value` is NULL, null, false, 0 or empty, all of which Python takes as false. */
bool gk_json_is_off(const json_t *value);

/* A string's bytes; NULL and 0 for anything else. */
gk_string gk_json_text(const json_t *value);

/* A list of keys. In each, a '*' stands for any text. */
#define GK_KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Whether one of `keys` matches `key`. */
bool gk_key_is_among(const char *key, const char *const *keys);

/* ---- load.c: all JSON is parsed through these functions. They first hold the text to the limits, and they survive a
 * failed allocation. Their messages do not name the line. ---- */

/* Fails if the value that starts `text`, which need not be valid, is past the limits on nesting and on the items of a
 * list, or holds more than `most_values`. It allocates nothing. */
gk_status gk_json_check_size(gk_string text, size_t most_values, gk_error *err);

/* Counts the items of the array or object that starts `text` by its commas, so an empty one gives 1. One that has no
 * end gives 0. */
size_t gk_json_count_items(gk_string text);

/* Parses the value that starts `text`, with Jansson's `flags`, unless it is longer than `most_bytes`. Sets *at to where
 * the value ends, or to the fault. */
gk_status gk_json_load_first(gk_string text, size_t most_bytes, size_t flags, size_t *at, json_t **out, gk_error *err);

/* Parses a text that must be exactly one value. `at` may be NULL. */
gk_status gk_json_load(gk_string text, size_t flags, size_t *at, json_t **out, gk_error *err);

/* ---- Documents ---- */

/* Parses a JSON object. Python's NaN becomes null, its infinities +-1e308, and an integer past 64 bits a real. */
gk_status gk_document_parse(gk_string text, json_t **out, gk_error *err);

/* A place in a JSON document that is decoded piece by piece. A vocabulary needs this, because Jansson's tree of one is
 * many times its size and cannot hold a NUL in a key. */
typedef struct gk_pieces {
    const char *text;
    size_t length;
    size_t at;
    json_t *value; /* the one that was taken last */
} gk_pieces;

/* A handler must take one value off `pieces`. In an array, the key is NULL and has no length. */
typedef gk_status gk_piece_handler(void *context, gk_pieces *pieces, gk_string key, gk_error *err);

/* The next character that is not blank, or 0. */
char gk_pieces_peek(gk_pieces *pieces);

/* Takes the next value whole, into pieces->value. */
gk_status gk_pieces_take(gk_pieces *pieces, gk_error *err);

/* Takes an object or an array, as `opener` says, and calls `handler` for each of its members. */
gk_status gk_pieces_each(gk_pieces *pieces, char opener, gk_piece_handler *handler, void *context, gk_error *err);

/* Calls `handler` for each member of a whole document, which must be an object. */
gk_status gk_document_each(gk_string text, gk_piece_handler *handler, void *context, gk_error *err);

/* Puts the present line's number before the cause that `err` holds, and returns `status`. Does nothing for GK_OK. */
gk_status gk_pieces_blame(const gk_pieces *pieces, gk_status status, gk_error *err);

#endif
