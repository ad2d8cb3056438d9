/* JSON as Python writes it, parsed whole. Messages do not name the file, so the caller must. */
#ifndef GK_LIBGGUF_DOCUMENTS_JSON_H
#define GK_LIBGGUF_DOCUMENTS_JSON_H

#include "libgguf/base/buffer.h"

#include <jansson.h>

enum {
    GK_DOCUMENT_TREE_MIB = 32 /* the most JSON that becomes one tree; an index of 140,000 tensors has 13 */
};

/* Parses a JSON object. Python's NaN becomes null, its infinities +-1e308, and an integer past 64 bits a real. */
gk_status gk_document_parse(const char *text, size_t length, json_t **out, gk_error *err);

/* Whether `value`, which may be NULL, is a string equal to `text`. */
bool gk_json_is(const json_t *value, const char *text);

/* A string's bytes; NULL and 0 for anything else. */
gk_string gk_json_text(const json_t *value);

/* Fails, saying what the text is, unless it starts as an object does. */
gk_status gk_json_expect_object(const char *text, size_t length, gk_error *err);

#endif
