/* Reading a gzip file at offsets. The first read of data inflates the whole file, which checks its CRC before any of
 * it is used, and notes places from which inflating can start again. Damage gives GK_ERR_FORMAT. */
#ifndef GK_LIBGGUF_IO_GZIP_H
#define GK_LIBGGUF_IO_GZIP_H

#include "libgguf/io/source.h"

/* If the source is compressed, makes it give the inflated bytes. Its size is then only an upper bound, and it can only
 * be peeked at, until gk_gzip_measure(). */
gk_status gk_gzip_unpack(gk_source *source, gk_error *err);

/* The next three do nothing to a source that is not compressed. */

/* Sets the size. One from `expected` to `expected + slack` is taken on the word of the file's last four bytes; any
 * other takes inflating it all. A file that goes on far past `expected` is refused, unless that is 0. */
gk_status gk_gzip_measure(gk_source *source, uint64_t expected, uint64_t slack, gk_error *err);

/* Does what the first read would. */
gk_status gk_gzip_verify(const gk_source *source, gk_error *err);

/* Makes it do with less memory, as one of `n_files`. */
void gk_gzip_share(gk_source *source, size_t n_files);

/* For source.c */
gk_status gk_gzip_peek(const gk_source *source, uint64_t offset, void *buffer, size_t *n_bytes, gk_error *err);
gk_status gk_gzip_read(const gk_source *source, uint64_t offset, void *buffer, size_t n_bytes, gk_error *err);
void gk_gzip_free(struct gk_gzip *gzip);

#endif
