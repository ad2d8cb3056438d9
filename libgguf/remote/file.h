/* A file at an https:// or http:// URL, read at offsets. If the server ignores ranges, the file is downloaded once, as
 * far as it is read, into a temporary file (the spool). */
#ifndef GK_LIBGGUF_REMOTE_FILE_H
#define GK_LIBGGUF_REMOTE_FILE_H

#include "libgguf/remote/stream.h"

typedef struct gk_remote_file {
    gk_resource *resource;
    uint64_t size;
    uint8_t head[64 << 10]; /* the bytes that came with the first response */
    size_t n_head;

    /* These serve a server that ignores ranges. */
    pthread_mutex_t lock;
    gk_stream download;
    int spool; /* holds the bytes after the head, each at its own offset; -1 until there are some */
    uint64_t spool_end;
} gk_remote_file;

/* Sets the size, the version and the flags of `file`. A server that stays down gives GK_ERR_BUSY. A file of more than
 * `most` bytes is refused. Close *out even after a failure, when it may be NULL. */
gk_status gk_remote_open(gk_session *session, const char *url, uint64_t most, gk_transport_file *file,
                         gk_remote_file **out, gk_error *err);

/* Fetches just those bytes. Any number of threads may call this at once. */
gk_status gk_remote_read(gk_remote_file *remote, uint64_t offset, void *buffer, size_t n_bytes, gk_error *err);

/* Accepts NULL. */
void gk_remote_close(gk_remote_file *remote);

#endif
