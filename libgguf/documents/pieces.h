/* JSON that is too large to parse whole. Messages do not name the file, so the caller must. */
#ifndef GK_LIBGGUF_DOCUMENTS_PIECES_H
#define GK_LIBGGUF_DOCUMENTS_PIECES_H

#include "libgguf/documents/json.h"

/* A place in a JSON document that is decoded piece by piece. A vocabulary needs this, because Jansson's tree of one is
 * many times its size and cannot hold a NUL in a key. */
typedef struct gk_pieces {
    const char *text;
    size_t length;
    size_t at;
} gk_pieces;

/* A handler must take one value off `pieces`. In an array, the key is NULL and has no length. */
typedef gk_status gk_piece_handler(void *context, gk_pieces *pieces, gk_string key, gk_error *err);

/* The next character that is not blank, or 0. */
char gk_pieces_peek(gk_pieces *pieces);

/* Takes the next value whole. */
gk_status gk_pieces_take(gk_pieces *pieces, json_t **out, gk_error *err);

/* Takes an object or an array, as `opener` says, and calls `handler` for each of its members. */
gk_status gk_pieces_each(gk_pieces *pieces, char opener, gk_piece_handler *handler, void *context, gk_error *err);

/* Calls `handler` for each member of a whole document, which must be an object. */
gk_status gk_document_each(const char *text, size_t length, gk_piece_handler *handler, void *context, gk_error *err);

/* Puts the present line's number before the cause that `err` holds, and returns `status`. Does nothing for GK_OK. */
gk_status gk_pieces_blame(const gk_pieces *pieces, gk_status status, gk_error *err);

#endif
