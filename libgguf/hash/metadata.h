/* The digest of all that a model's header says of the model, and nothing that it says of the files. */
#ifndef GK_LIBGGUF_HASH_METADATA_H
#define GK_LIBGGUF_HASH_METADATA_H

#include "libgguf/hash/hasher.h"

/* Before the algorithm's name in a manifest. docs/reference/formats.md defines the bytes; other bytes need another
 * number. */
#define GK_METADATA_PREFIX "meta1-"

gk_status gk_hash_metadata(const gk_model *model, size_t algorithm, gk_hex *out, gk_error *err);

#endif
