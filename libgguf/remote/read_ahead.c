#include "libgguf/remote/read_ahead.h"

#include "libgguf/base/checked.h"

#include <stdlib.h>

enum {
    MAX_HELD_BYTES = 48 << 20,
    MIN_PIECE_BYTES = 256 << 10,
    MAX_PIECE_BYTES = 4 << 20,
    MAX_AHEAD_BYTES = 16 << 20,
    MAX_GAP_BYTES = 2 << 20, /* a gap this long does not end a run, since threads do not read in strict order */
};

/* Every static function here but fetch() runs with the cache's lock held. */

static gk_piece *find(gk_piece_cache *cache, const gk_remote_file *remote, uint64_t offset)
{
    for (gk_piece *p = cache->pieces; p < cache->pieces + GK_MAX_PIECES; p++)
        if (p->remote == remote && p->offset <= offset && offset < p->end)
            return p;
    return NULL;
}

static void drop(gk_piece *p)
{
    if (p->has_thread)
        pthread_join(p->thread, NULL);
    p->cache->n_bytes -= p->end - p->offset;
    free(p->bytes);
    *p = (gk_piece){0};
}

/* Returns a free slot with room for `n_bytes`, or NULL while too many pieces are in use. */
static gk_piece *make_room(gk_piece_cache *cache, uint64_t n_bytes)
{
    while (cache->n_loading < GK_MAX_CONNECTIONS) {
        gk_piece *oldest = NULL;
        for (gk_piece *p = cache->pieces; p < cache->pieces + GK_MAX_PIECES; p++) {
            if (!p->remote && cache->n_bytes + n_bytes <= MAX_HELD_BYTES)
                return p;
            if (p->remote && !p->is_loading && p->n_waiting == 0 && (!oldest || p->used_at < oldest->used_at))
                oldest = p;
        }
        if (!oldest)
            break;
        drop(oldest);
    }
    return NULL;
}

/* Reserves a piece at `offset`, which no other piece holds, for the caller to fetch. Returns NULL if there is no room.
 */
static gk_piece *claim(gk_piece_cache *cache, gk_remote_file *remote, uint64_t offset, uint64_t n_wanted)
{
    uint64_t run_start = offset;
    uint64_t limit = remote->size;
    uint64_t latest = 0;
    for (gk_piece *p = cache->pieces; p < cache->pieces + GK_MAX_PIECES; p++) {
        if (p->remote == remote && p->offset > offset)
            limit = gk_min(limit, p->offset);
        if (p->remote == remote && p->end <= offset && offset - p->end <= MAX_GAP_BYTES && p->used_at > latest) {
            run_start = p->run_start;
            latest = p->used_at;
        }
    }
    const uint64_t size = gk_min(gk_max(gk_max(n_wanted, MIN_PIECE_BYTES), (offset - run_start) / 2), MAX_PIECE_BYTES);
    const uint64_t end = gk_min(offset + size, limit);
    gk_piece *p = make_room(cache, end - offset);
    if (!p)
        return NULL;
    *p = (gk_piece){cache, remote, offset, end, run_start, .used_at = ++cache->clock, .is_loading = true};
    cache->n_bytes += end - offset;
    cache->n_loading++;
    return p;
}

static void *fetch(void *context)
{
    gk_piece *p = context;
    gk_piece_cache *cache = p->cache;
    const size_t size = (size_t)(p->end - p->offset);
    uint8_t *bytes = malloc(size);
    gk_error error;
    const gk_status status = bytes ? gk_remote_read(p->remote, p->offset, bytes, size, &error) : gk_fail_memory(&error);
    pthread_mutex_lock(&cache->lock);
    p->bytes = bytes;
    if (status != GK_OK)
        p->error = error;
    p->is_loading = false;
    cache->n_loading--;
    pthread_cond_broadcast(&cache->changed);
    pthread_mutex_unlock(&cache->lock);
    return NULL;
}

/* Fetches ahead by a quarter of the run's length so far, which bounds the bytes that are wasted when the run ends. */
static void look_ahead(gk_piece_cache *cache, const gk_piece *from, uint64_t offset)
{
    const uint64_t distance = gk_min((offset - from->run_start) / 4, MAX_AHEAD_BYTES);
    const uint64_t end = gk_min(offset + distance, from->remote->size);
    for (uint64_t at = from->end; at < end;) {
        gk_piece *p = find(cache, from->remote, at);
        if (!p && (p = claim(cache, from->remote, at, 0)) != NULL) {
            p->has_thread = pthread_create(&p->thread, NULL, fetch, p) == 0;
            if (!p->has_thread) {
                cache->n_loading--;
                drop(p);
                return;
            }
        }
        if (!p)
            return;
        p->used_at = ++cache->clock;
        at = p->end;
    }
}

/* Once a piece of a file has failed all its tries, no other piece of that file is requested. */
static gk_status check_failures(gk_piece_cache *cache, const gk_remote_file *remote, gk_error *err)
{
    for (gk_piece *p = cache->pieces; p < cache->pieces + GK_MAX_PIECES; p++)
        if (p->remote == remote && p->error.status != GK_OK)
            return gk_fail(err, p->error.status, "%s", p->error.message);
    return GK_OK;
}

/* Reads from 1 to *n_bytes. */
static gk_status read_some(gk_piece_cache *cache, gk_remote_file *remote, uint64_t offset, uint8_t *buffer,
                           size_t *n_bytes, gk_error *err)
{
    gk_piece *p;
    bool is_ours = false;
    while (!(p = find(cache, remote, offset))) {
        GK_TRY(check_failures(cache, remote, err));
        is_ours = claim(cache, remote, offset, *n_bytes) != NULL;
        if (!is_ours)
            pthread_cond_wait(&cache->changed, &cache->lock);
    }
    p->n_waiting++;
    p->used_at = ++cache->clock;
    *n_bytes = (size_t)gk_min(*n_bytes, p->end - offset);
    look_ahead(cache, p, offset + *n_bytes);
    if (is_ours) {
        pthread_mutex_unlock(&cache->lock);
        fetch(p);
        pthread_mutex_lock(&cache->lock);
    }
    while (p->is_loading)
        pthread_cond_wait(&cache->changed, &cache->lock);
    if (--p->n_waiting == 0)
        pthread_cond_broadcast(&cache->changed);
    if (p->error.status != GK_OK)
        return check_failures(cache, remote, err);
    memcpy(buffer, p->bytes + (offset - p->offset), *n_bytes);
    return GK_OK;
}

gk_status gk_read_ahead(gk_piece_cache *cache, gk_remote_file *remote, uint64_t offset, void *buffer, size_t n_bytes,
                        gk_error *err)
{
    gk_status status = GK_OK;
    pthread_mutex_lock(&cache->lock);
    for (size_t done = 0, n; status == GK_OK && done < n_bytes; done += n) {
        n = n_bytes - done;
        status = read_some(cache, remote, offset + done, (uint8_t *)buffer + done, &n, err);
    }
    pthread_mutex_unlock(&cache->lock);
    return status;
}

void gk_read_ahead_stop(gk_piece_cache *cache, gk_remote_file *remote)
{
    remote->resource->client.is_stopped = true;
    pthread_mutex_lock(&cache->lock);
    for (gk_piece *p = cache->pieces; p < cache->pieces + GK_MAX_PIECES; p++) {
        while (p->remote == remote && p->is_loading)
            pthread_cond_wait(&cache->changed, &cache->lock);
        if (p->remote == remote)
            drop(p);
    }
    pthread_mutex_unlock(&cache->lock);
}
