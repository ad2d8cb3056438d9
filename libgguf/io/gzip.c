#include "libgguf/io/gzip.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/io/inflater.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x1f\x8b\x08"

enum {
    CHUNK_BYTES = 256 << 10,
    MAX_CHUNKS = 64, /* 16 MiB, so that a thread that lags behind the others still finds its chunks */
    MIN_CHUNKS = 16,
    MAX_POINTS = 1024, /* 40 MiB; when they run out, every second point is dropped */
    MIN_POINTS = 64,
    FIRST_SPAN = 1 << 20,
    N_CURSORS = 4,
    MAX_RATIO = 1032,       /* deflate's best: 258 bytes for two bits */
    MAX_SURPLUS = 64 << 20, /* past the expected end */
    TRAILER_BYTES = 4,      /* the last member's length, modulo 2^32 */
};

typedef struct chunk {
    uint8_t *bytes;
    uint64_t offset;
    size_t size;
    uint64_t used_at; /* 0 if it is empty */
} chunk;

typedef struct cursor {
    gk_inflater *inflater; /* or NULL */
    uint64_t used_at;
} cursor;

typedef struct gk_gzip {
    pthread_mutex_t lock;
    uint64_t clock;
    chunk chunks[MAX_CHUNKS];
    size_t n_chunks;
    cursor cursors[N_CURSORS];

    gk_inflater *points[MAX_POINTS]; /* saved states of the inflater; number i is at offset (i + 1) * span */
    size_t n_points, most_points;
    uint64_t span;

    uint64_t reached; /* the furthest that has been inflated */
    bool is_whole;    /* `reached` is the end of the file, and every CRC was right */
} gk_gzip;

/* ---- Inflating a chunk. The lock is held. ---- */

static gk_status save_point(gk_gzip *gzip, gk_inflater *inflater, gk_error *err)
{
    if (gk_inflater_offset(inflater) != (gzip->n_points + 1) * gzip->span)
        return GK_OK;
    if (!(gzip->points[gzip->n_points] = gk_inflater_new(inflater)))
        return gk_fail_memory(err);
    if (++gzip->n_points < gzip->most_points)
        return GK_OK;
    for (size_t i = 0; i < gzip->n_points; i++) {
        if (i % 2)
            gzip->points[i / 2] = gzip->points[i];
        else
            gk_inflater_free(gzip->points[i]);
    }
    gzip->n_points /= 2;
    gzip->span *= 2;
    return GK_OK;
}

/* Returns the nearest cursor before `offset`. If a saved point is nearer, the least recently used cursor moves there.
 */
static cursor *cursor_for(gk_gzip *gzip, uint64_t offset)
{
    const size_t n_before = (size_t)gk_min(offset / gzip->span, gzip->n_points);
    uint64_t nearest = n_before * gzip->span;
    cursor *best = NULL;
    cursor *oldest = gzip->cursors;
    for (cursor *c = gzip->cursors; c < gzip->cursors + N_CURSORS; c++) {
        const uint64_t at = c->inflater ? gk_inflater_offset(c->inflater) : UINT64_MAX;
        if (at >= nearest && at <= offset) {
            nearest = at;
            best = c;
        }
        oldest = c->used_at < oldest->used_at ? c : oldest;
    }
    if (!best) {
        best = oldest;
        gk_inflater_free(best->inflater);
        best->inflater = gk_inflater_new(n_before ? gzip->points[n_before - 1] : NULL);
    }
    best->used_at = ++gzip->clock;
    return best;
}

/* Returns the chunk at `offset` if it is cached, and otherwise empties and returns the least recently used one. */
static chunk *slot_for(gk_gzip *gzip, uint64_t offset)
{
    chunk *oldest = gzip->chunks;
    for (chunk *c = gzip->chunks; c < gzip->chunks + gzip->n_chunks; c++) {
        if (c->used_at && c->offset == offset)
            return c;
        oldest = c->used_at < oldest->used_at ? c : oldest;
    }
    oldest->used_at = 0;
    return oldest;
}

static gk_status fill(const gk_source *source, gk_inflater *inflater, chunk *c, bool is_bulk, gk_error *err)
{
    gk_gzip *gzip = source->gzip;
    *c = (chunk){c->bytes ? c->bytes : malloc(CHUNK_BYTES), gk_inflater_offset(inflater), CHUNK_BYTES, 0};
    if (!c->bytes)
        return gk_fail_memory(err);
    GK_TRY(gk_inflater_read(inflater, source, c->bytes, &c->size, is_bulk, err));
    gzip->reached = gk_max(gzip->reached, c->offset + c->size);
    gzip->is_whole |= c->size < CHUNK_BYTES;
    return save_point(gzip, inflater, err);
}

/* Gives the chunk that holds `offset`, or the file's last chunk. The chunks shortly before it are cached too. */
static gk_status get_chunk(const gk_source *source, uint64_t offset, bool is_bulk, const chunk **out, gk_error *err)
{
    gk_gzip *gzip = source->gzip;
    offset -= offset % CHUNK_BYTES;
    chunk *c = slot_for(gzip, offset);
    *out = c;
    if (c->used_at) {
        c->used_at = ++gzip->clock;
        return GK_OK;
    }
    cursor *from = cursor_for(gzip, offset);
    if (!from->inflater)
        return gk_fail_memory(err);
    do {
        const uint64_t at = gk_inflater_offset(from->inflater);
        const bool is_kept = offset - at <= gzip->n_chunks / 2 * CHUNK_BYTES;
        *out = c = slot_for(gzip, is_kept ? at : UINT64_MAX);
        const gk_status status = fill(source, from->inflater, c, is_bulk, err);
        if (status != GK_OK) {
            gk_inflater_free(from->inflater);
            *from = (cursor){0};
            return status;
        }
        c->used_at = is_kept ? ++gzip->clock : 0;
    } while (c->offset < offset && c->size == CHUNK_BYTES);
    return GK_OK;
}

static gk_status copy_out(const gk_source *source, uint64_t offset, uint8_t *buffer, size_t *n_bytes, bool is_bulk,
                          gk_error *err)
{
    for (size_t done = 0; done < *n_bytes;) {
        const chunk *c;
        GK_TRY(get_chunk(source, offset + done, is_bulk, &c, err));
        const uint64_t skip = offset + done - c->offset;
        if (skip >= c->size) {
            *n_bytes = done;
            break;
        }
        const size_t n = (size_t)gk_min(c->size - skip, *n_bytes - done);
        memcpy(buffer + done, c->bytes + skip, n);
        done += n;
    }
    return GK_OK;
}

/* Inflates to the end of the file, or until it has passed `most` bytes. */
static gk_status scan(const gk_source *source, uint64_t most, gk_error *err)
{
    const chunk *last;
    return source->gzip->is_whole ? GK_OK : get_chunk(source, most, true, &last, err);
}

static gk_status verify(const gk_source *source, gk_error *err)
{
    GK_TRY(scan(source, source->size, err));
    if (source->gzip->is_whole && source->gzip->reached == source->size)
        return GK_OK;
    return gk_fail(err, GK_ERR_FORMAT,
                   "damaged: the gzip data does not come to the %" PRIu64 " bytes that its last member states",
                   source->size);
}

/* ---- The reader ---- */

static gk_status read_gzip(const gk_source *source, uint64_t offset, void *buffer, size_t *n_bytes, bool is_bulk,
                           gk_error *err)
{
    const size_t n_wanted = *n_bytes;
    pthread_mutex_lock(&source->gzip->lock);
    gk_status status = is_bulk ? verify(source, err) : GK_OK;
    if (status == GK_OK)
        status = copy_out(source, offset, buffer, n_bytes, is_bulk, err);
    pthread_mutex_unlock(&source->gzip->lock);
    if (status == GK_OK && is_bulk && *n_bytes < n_wanted)
        return gk_fail(err, GK_ERR_IO, "truncated: the gzip data ends before the bytes that are wanted");
    return status;
}

static void close_gzip(gk_source *source)
{
    gk_gzip *gzip = source->gzip;
    for (size_t i = 0; i < MAX_CHUNKS; i++)
        free(gzip->chunks[i].bytes);
    for (size_t i = 0; i < N_CURSORS; i++)
        gk_inflater_free(gzip->cursors[i].inflater);
    for (size_t i = 0; i < gzip->n_points; i++)
        gk_inflater_free(gzip->points[i]);
    pthread_mutex_destroy(&gzip->lock);
    free(gzip);
}

static const gk_source_reader gzip_reader = {.read = read_gzip, .close = close_gzip};

/* ---- The interface ---- */

gk_status gk_gzip_unpack(gk_source *source, gk_error *err)
{
    uint8_t start[TRAILER_BYTES];
    size_t n_bytes = sizeof start;
    GK_TRY(gk_source_peek(source, 0, start, &n_bytes, err));
    if (n_bytes < sizeof start || memcmp(start, MAGIC, strlen(MAGIC)) != 0)
        return GK_OK;
    gk_gzip *gzip = source->gzip = calloc(1, sizeof *gzip);
    if (!gzip)
        return gk_fail_memory(err);
    source->reader = &gzip_reader;
    pthread_mutex_init(&gzip->lock, NULL);
    gzip->span = FIRST_SPAN;
    gk_gzip_share(source, 1);
    source->size = gk_min(source->stored_size, INT64_MAX / MAX_RATIO) * MAX_RATIO;
    return GK_OK;
}

gk_status gk_gzip_measure(gk_source *source, uint64_t expected, uint64_t slack, gk_error *err)
{
    if (!source->gzip)
        return GK_OK;
    const bool is_possible = expected > 0 && expected <= source->size;
    if (is_possible && !source->gzip->is_whole) {
        uint32_t stated;
        GK_TRY(gk_source_read_stored(source, source->stored_size - TRAILER_BYTES, &stated, sizeof stated, false, err));
        const uint32_t surplus = stated - (uint32_t)expected;
        if (surplus <= slack) {
            source->size = expected + surplus;
            return GK_OK;
        }
    }
    GK_TRY(scan(source, is_possible ? expected + slack + MAX_SURPLUS : source->size, err));
    if (!source->gzip->is_whole)
        return gk_fail(err, GK_ERR_FORMAT, "damaged: the gzip data goes on for more than %d MiB past the model's end",
                       MAX_SURPLUS >> 20);
    source->size = source->gzip->reached;
    return GK_OK;
}

gk_status gk_gzip_verify(const gk_source *source, gk_error *err)
{
    return source->gzip ? read_gzip(source, 0, NULL, &(size_t){0}, true, err) : GK_OK;
}

void gk_gzip_share(gk_source *source, size_t n_files)
{
    gk_gzip *gzip = source->gzip;
    if (!gzip)
        return;
    gzip->n_chunks = (size_t)gk_max(MAX_CHUNKS / n_files, MIN_CHUNKS);
    gzip->most_points = (size_t)gk_max(MAX_POINTS / n_files, MIN_POINTS);
    for (size_t i = 0; i < MAX_CHUNKS; i++) { /* these hold the header, which is not read again */
        free(gzip->chunks[i].bytes);
        gzip->chunks[i] = (chunk){0};
    }
}
