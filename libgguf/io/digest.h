/* The checksum that every recovery format stores. */
#ifndef GK_LIBGGUF_IO_DIGEST_H
#define GK_LIBGGUF_IO_DIGEST_H

#include "libgguf/io/source.h"

/* Adds a range of a file to *digest, a piece at a time. */
#define GK_DIGEST_PIECE_BYTES (1 << 15)
gk_status gk_digest_range(const gk_source *file, uint64_t at, uint64_t end, uint64_t *digest, gk_error *err);

#endif
