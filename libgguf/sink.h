/* An output file that appears whole or not at all. */
#ifndef GK_LIBGGUF_SINK_H
#define GK_LIBGGUF_SINK_H

#include <ggufkit/gguf.h>

typedef struct gk_sink gk_sink;

/* The refusals of gk_sink_open() that need nothing created: an output that exists, is an input, is no
 * regular file, or has no folder. `options` may be NULL. */
gk_status gk_sink_check(const char *path, const gk_output_options *options, gk_error *err);

/* Creates `size` bytes of zeros, under no name or a temporary one. */
gk_status gk_sink_open(const char *path, uint64_t size, const gk_output_options *options, gk_sink **out, gk_error *err);

const char *gk_sink_path(const gk_sink *sink);

/* Any number of threads may call this at once. */
gk_status gk_sink_write(gk_sink *sink, uint64_t offset, const void *data, size_t n_bytes, gk_error *err);

/* Syncs the data, only then writes `magic` at the start, and gives the file its name. */
gk_status gk_sink_publish(gk_sink *sink, const void *magic, size_t n_bytes, gk_error *err);

/* Removes the file, unless it has been published. Accepts NULL. */
void gk_sink_close(gk_sink *sink);

#endif
