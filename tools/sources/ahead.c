#include "tools/sources/ahead.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_PIECES = 64,
    MAX_HELD_BYTES = 48 << 20,
    MAX_LOADING = 8, /* connections */
    MIN_PIECE_BYTES = 256 << 10,
    MAX_PIECE_BYTES = 4 << 20,
    MAX_AHEAD_BYTES = 16 << 20,
    MAX_GAP_BYTES = 2 << 20, /* a run goes on past this, since threads do not read in strict order */
};

typedef struct piece {
    cli_remote *remote; /* NULL in a free slot */
    uint64_t offset, end;
    uint64_t run_start; /* where the reads that led to this one began */
    uint8_t *bytes;
    uint64_t used_at;
    size_t n_waiting;
    bool is_loading;
    gk_error error; /* a failed piece stays, so that every reader of it hears at once */
    bool has_thread;
    pthread_t thread;
} piece;

static struct {
    pthread_mutex_t lock; /* held in every function but fetch() */
    pthread_cond_t changed;
    piece pieces[MAX_PIECES];
    uint64_t n_bytes;
    size_t n_loading;
    uint64_t clock;
} cache = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static piece *find(const cli_remote *remote, uint64_t offset)
{
    for (piece *p = cache.pieces; p < cache.pieces + MAX_PIECES; p++)
        if (p->remote == remote && p->offset <= offset && offset < p->end)
            return p;
    return NULL;
}

static void drop(piece *p)
{
    if (p->has_thread)
        pthread_join(p->thread, NULL);
    cache.n_bytes -= p->end - p->offset;
    free(p->bytes);
    *p = (piece){0};
}

/* A free slot, with room for `n_bytes` more, or NULL while too much is in use. */
static piece *make_room(uint64_t n_bytes)
{
    while (cache.n_loading < MAX_LOADING) {
        piece *idlest = NULL;
        for (piece *p = cache.pieces; p < cache.pieces + MAX_PIECES; p++) {
            if (!p->remote && cache.n_bytes + n_bytes <= MAX_HELD_BYTES)
                return p;
            if (p->remote && !p->is_loading && p->n_waiting == 0 && (!idlest || p->used_at < idlest->used_at))
                idlest = p;
        }
        if (!idlest)
            break;
        drop(idlest);
    }
    return NULL;
}

/* Claims a piece from `offset`, which no other holds, for the caller to fetch. NULL as for make_room(). */
static piece *claim(cli_remote *remote, uint64_t offset, uint64_t n_wanted)
{
    uint64_t run_start = offset;
    uint64_t limit = cli_remote_size(remote);
    uint64_t latest = 0;
    for (piece *p = cache.pieces; p < cache.pieces + MAX_PIECES; p++) {
        if (p->remote == remote && p->offset > offset)
            limit = gk_min(limit, p->offset);
        if (p->remote == remote && p->end <= offset && offset - p->end <= MAX_GAP_BYTES && p->used_at > latest) {
            run_start = p->run_start;
            latest = p->used_at;
        }
    }
    const uint64_t size = gk_min(gk_max(gk_max(n_wanted, MIN_PIECE_BYTES), (offset - run_start) / 2), MAX_PIECE_BYTES);
    const uint64_t end = gk_min(offset + size, limit);
    piece *p = make_room(end - offset);
    if (!p)
        return NULL;
    *p = (piece){remote, offset, end, run_start, .used_at = ++cache.clock, .is_loading = true};
    cache.n_bytes += end - offset;
    cache.n_loading++;
    return p;
}

static void *fetch(void *context)
{
    piece *p = context;
    const size_t size = (size_t)(p->end - p->offset);
    uint8_t *bytes = malloc(size);
    gk_error error;
    const gk_status status =
        bytes ? cli_remote_read(p->remote, p->offset, bytes, size, &error) : gk_fail_memory(&error);
    pthread_mutex_lock(&cache.lock);
    p->bytes = bytes;
    if (status != GK_OK)
        p->error = error;
    p->is_loading = false;
    cache.n_loading--;
    pthread_cond_broadcast(&cache.changed);
    pthread_mutex_unlock(&cache.lock);
    return NULL;
}

/* Fetches ahead by a share of the run so far, which bounds what is wasted when the run ends. */
static void look_ahead(const piece *from, uint64_t offset)
{
    const uint64_t distance = gk_min((offset - from->run_start) / 4, MAX_AHEAD_BYTES);
    const uint64_t end = gk_min(offset + distance, cli_remote_size(from->remote));
    for (uint64_t at = from->end; at < end;) {
        piece *p = find(from->remote, at);
        if (!p && (p = claim(from->remote, at, 0)) != NULL) {
            p->has_thread = pthread_create(&p->thread, NULL, fetch, p) == 0;
            if (!p->has_thread) {
                cache.n_loading--;
                drop(p);
                return;
            }
        }
        if (!p)
            return;
        p->used_at = ++cache.clock;
        at = p->end;
    }
}

/* A failure that took all its tries is not waited for again. */
static gk_status check_failures(const cli_remote *remote, gk_error *err)
{
    for (piece *p = cache.pieces; p < cache.pieces + MAX_PIECES; p++)
        if (p->remote == remote && p->error.status != GK_OK)
            return gk_fail(err, p->error.status, "%s", p->error.message);
    return GK_OK;
}

/* Reads from 1 to *n_bytes. */
static gk_status read_some(cli_remote *remote, uint64_t offset, uint8_t *buffer, size_t *n_bytes, gk_error *err)
{
    piece *p;
    bool is_ours = false;
    while (!(p = find(remote, offset))) {
        GK_TRY(check_failures(remote, err));
        is_ours = claim(remote, offset, *n_bytes) != NULL;
        if (!is_ours)
            pthread_cond_wait(&cache.changed, &cache.lock);
    }
    p->n_waiting++;
    p->used_at = ++cache.clock;
    *n_bytes = (size_t)gk_min(*n_bytes, p->end - offset);
    look_ahead(p, offset + *n_bytes);
    if (is_ours) {
        pthread_mutex_unlock(&cache.lock);
        fetch(p);
        pthread_mutex_lock(&cache.lock);
    }
    while (p->is_loading)
        pthread_cond_wait(&cache.changed, &cache.lock);
    if (--p->n_waiting == 0)
        pthread_cond_broadcast(&cache.changed);
    if (p->error.status != GK_OK)
        return check_failures(remote, err);
    memcpy(buffer, p->bytes + (offset - p->offset), *n_bytes);
    return GK_OK;
}

gk_status cli_ahead_read(cli_remote *remote, uint64_t offset, void *buffer, size_t n_bytes, gk_error *err)
{
    gk_status status = GK_OK;
    pthread_mutex_lock(&cache.lock);
    for (size_t done = 0, n; status == GK_OK && done < n_bytes; done += n) {
        n = n_bytes - done;
        status = read_some(remote, offset + done, (uint8_t *)buffer + done, &n, err);
    }
    pthread_mutex_unlock(&cache.lock);
    return status;
}

void cli_ahead_forget(cli_remote *remote)
{
    cli_remote_stop(remote);
    pthread_mutex_lock(&cache.lock);
    for (piece *p = cache.pieces; p < cache.pieces + MAX_PIECES; p++) {
        while (p->remote == remote && p->is_loading)
            pthread_cond_wait(&cache.changed, &cache.lock);
        if (p->remote == remote)
            drop(p);
    }
    pthread_mutex_unlock(&cache.lock);
}
