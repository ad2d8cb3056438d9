/* A place in a gzip file of any number of members, from which inflating goes on. */
#ifndef GK_LIBGGUF_IO_INFLATER_H
#define GK_LIBGGUF_IO_INFLATER_H

#include "libgguf/io/source.h"

typedef struct gk_inflater gk_inflater;

/* A copy of `other`, or with NULL one at the start of the file. It takes about 40 KiB. NULL if memory runs out. */
gk_inflater *gk_inflater_new(gk_inflater *other);

/* Accepts NULL. */
void gk_inflater_free(gk_inflater *inflater);

/* How many bytes it has given. */
uint64_t gk_inflater_offset(const gk_inflater *inflater);

/* Gives the next *n_bytes, which is under 4 GiB, or fewer at the end of the file. After a failure, only free it. */
gk_status gk_inflater_read(gk_inflater *inflater, const gk_source *source, void *buffer, size_t *n_bytes, bool is_bulk,
                           gk_error *err);

#endif
