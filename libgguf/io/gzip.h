/* Reading a gzip file at offsets. The first bulk read inflates the whole file, which checks its CRC before any data is
 * used, and saves points from which inflating can start again. Damage gives GK_ERR_FORMAT. */
#ifndef GK_LIBGGUF_IO_GZIP_H
#define GK_LIBGGUF_IO_GZIP_H

#include "libgguf/io/source.h"

/* If the source is compressed, makes it give the inflated bytes. Its size is then only an upper bound, and it can only
 * be peeked at, until gk_gzip_measure(). */
gk_status gk_gzip_unpack(gk_source *source, gk_error *err);

/* The next three do nothing to a source that is not compressed. */

/* Sets the size. The length in the file's last four bytes is trusted if it lies from `expected` to `expected + slack`.
 * Otherwise the whole file is inflated, and is refused if it goes on far past `expected`, unless that is 0. */
gk_status gk_gzip_measure(gk_source *source, uint64_t expected, uint64_t slack, gk_error *err);

/* Inflates the whole file and checks its CRC, as the first bulk read would. */
gk_status gk_gzip_verify(const gk_source *source, gk_error *err);

/* Shrinks the source's caches, so that `n_files` open sources share the memory of one. */
void gk_gzip_share(gk_source *source, size_t n_files);

#endif
