/* Keeps folders, and URLs' credentials and queries, out of the files that people publish. */
#ifndef GK_LIBGGUF_CONTAINER_PRIVACY_H
#define GK_LIBGGUF_CONTAINER_PRIVACY_H

#include "libgguf/container/serialize.h"

/* The last part of a POSIX path, a Windows path or a URL. A URL's query is no part of it. */
gk_string gk_last_part(gk_string path);

/* A key's value, in which a path is cut to its last part, and a URL has lost what is private. The keys that a
 * runtime computes with stay as they are: the tokenizer's, and those of `model`'s architecture.
 *
 * The result is `value` itself, or lies in `buffer`, which must be empty. Check the buffer before using it. */
gk_value gk_public_value(const gk_model *model, const char *key, const gk_value *value, gk_buffer *buffer);

#endif
