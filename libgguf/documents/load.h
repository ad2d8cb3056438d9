/* All JSON is parsed through these functions. They first hold the text to the limits, and they survive a failed
 * allocation. Their messages name neither the file nor the line, so the caller must. */
#ifndef GK_LIBGGUF_DOCUMENTS_LOAD_H
#define GK_LIBGGUF_DOCUMENTS_LOAD_H

#include <ggufkit/gguf.h>

#include <jansson.h>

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

#endif
