/* Reading remote files in bulk, through a cache of bounded size. A run is a series of reads that follow one another in
 * a file. As a run grows, larger pieces are fetched, and further ahead, on threads of their own. */
#ifndef GK_LIBGGUF_REMOTE_READ_AHEAD_H
#define GK_LIBGGUF_REMOTE_READ_AHEAD_H

#include "libgguf/remote/file.h"

enum {
    GK_MAX_PIECES = 64
};

typedef struct gk_piece {
    struct gk_piece_cache *cache;
    gk_remote_file *remote; /* NULL in a free slot */
    uint64_t offset, end;
    uint64_t run_start; /* the offset at which this piece's run began */
    uint8_t *bytes;
    uint64_t used_at;
    size_t n_waiting;
    bool is_loading;
    gk_error error; /* a failed piece stays in the cache, so that all its readers fail at once */
    bool has_thread;
    pthread_t thread;
} gk_piece;

typedef struct gk_piece_cache {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    gk_piece pieces[GK_MAX_PIECES];
    uint64_t n_bytes;
    size_t n_loading;
    uint64_t clock;
} gk_piece_cache;

/* Any number of threads may call this at once. */
gk_status gk_read_ahead(gk_piece_cache *cache, gk_remote_file *remote, uint64_t offset, void *buffer, size_t n_bytes,
                        gk_error *err);

/* Cancels the file's requests, and drops its pieces. Call it before closing the file. */
void gk_read_ahead_stop(gk_piece_cache *cache, gk_remote_file *remote);

#endif
