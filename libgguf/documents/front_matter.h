/* Reads the YAML that starts a Markdown file, between two lines of "---". */
#ifndef GK_LIBGGUF_DOCUMENTS_FRONT_MATTER_H
#define GK_LIBGGUF_DOCUMENTS_FRONT_MATTER_H

#include "libgguf/documents/json.h"

/* Gives an object, or NULL if the file has no front matter. Every scalar is a string or null, so that the language "no"
 * and the version "1.10" stay as they were written. Keys are in lower case. A message does not name the file, so the
 * caller must. */
gk_status gk_front_matter_parse(gk_string file, json_t **out, gk_error *err);

#endif
