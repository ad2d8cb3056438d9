/* An input file, read at offsets. It is never mapped, so a file that shrinks gives an error and not SIGBUS,
 * and what has been read does not stay in the process's memory. A message leaves the path to the caller. */
#ifndef GK_LIBGGUF_SOURCE_H
#define GK_LIBGGUF_SOURCE_H

#include <ggufkit/base.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

/* All zeros is a closed source. */
typedef struct gk_source {
    char *path;
    uint64_t size;
    dev_t device;
    ino_t inode;
    int fd;
    bool has_fd;
} gk_source;

/* Refuses anything but a regular file, and never waits. */
gk_status gk_source_open(gk_source *source, const char *path, gk_error *err);
void gk_source_close(gk_source *source);

/* Gives up the descriptor: from now on, each read opens the file anew. */
void gk_source_park(gk_source *source);

/* Reads exactly `n_bytes`. Any number of threads may call this at once. */
gk_status gk_source_read(const gk_source *source, uint64_t offset, void *buffer, size_t n_bytes, gk_error *err);

bool gk_source_is(const gk_source *source, const struct stat *file);

#endif
