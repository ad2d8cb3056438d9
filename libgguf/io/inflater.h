/* An inflater is a position in a gzip file of any number of members, from which inflating can continue. */
#ifndef GK_LIBGGUF_IO_INFLATER_H
#define GK_LIBGGUF_IO_INFLATER_H

#include "libgguf/io/source.h"

typedef struct gk_inflater gk_inflater;

/* Copies `other` or, given NULL, starts at the beginning. It takes about 40 KiB. Returns NULL if memory runs out. */
gk_inflater *gk_inflater_new(gk_inflater *other);

/* Accepts NULL. */
void gk_inflater_free(gk_inflater *inflater);

/* The position, in inflated bytes. */
uint64_t gk_inflater_offset(const gk_inflater *inflater);

/* Reads the next *n_bytes, which is under 4 GiB, or fewer at the end. After a failure the inflater can only be freed.
 */
gk_status gk_inflater_read(gk_inflater *inflater, const gk_source *source, void *buffer, size_t *n_bytes, bool is_bulk,
                           gk_error *err);

#endif
