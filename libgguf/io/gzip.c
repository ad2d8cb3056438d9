#include "libgguf/io/gzip.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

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
    INPUT_BYTES = 128 << 10,
    GZIP_ONLY = 16 + MAX_WBITS, /* zlib's way to ask for that wrapper */
    FIRST_MAGIC_BYTE = 0x1f,

    /* Trained weights shrink by less than half, and only zeros come near deflate's 1,032 to 1. */
    MAX_EXPANSION = 100,
    FREE_BYTES = 192 << 20, /* any file may inflate to this size, which is more than a header can have */
};

/* A position in a gzip file of any number of members, from which inflating can continue. */
typedef struct gk_inflater {
    z_stream stream;
    uint8_t *input;     /* NULL until the first read */
    uint64_t input_end; /* the offset in the file of the end of what `stream` holds */
    uint64_t offset;    /* the position, in inflated bytes */
    bool is_between_members;
} gk_inflater;

/* Copies `other` or, given NULL, starts at the beginning. It takes about 40 KiB. Returns NULL if memory runs out. */
static gk_inflater *new_inflater(gk_inflater *other)
{
    gk_inflater *inflater = calloc(1, sizeof *inflater);
    if (!inflater)
        return NULL;
    z_stream *stream = &inflater->stream;
    if ((other ? inflateCopy(stream, &other->stream) : inflateInit2(stream, GZIP_ONLY)) != Z_OK) {
        free(inflater);
        return NULL;
    }
    if (other) {
        inflater->input_end = other->input_end - stream->avail_in;
        inflater->offset = other->offset;
        inflater->is_between_members = other->is_between_members;
        stream->avail_in = 0;
    }
    return inflater;
}

static void free_inflater(gk_inflater *inflater)
{
    if (!inflater)
        return;
    inflateEnd(&inflater->stream);
    free(inflater->input);
    free(inflater);
}

/* Leaves the input empty only at the end of the file. */
static gk_status refill(gk_inflater *inflater, const gk_source *source, bool is_bulk, gk_error *err)
{
    const gk_transport *transport = &source->transport;
    if (transport->is_cancelled && transport->is_cancelled(transport->context))
        return gk_fail(err, GK_ERR_CANCELLED, "cancelled");
    if (!inflater->input && !(inflater->input = malloc(INPUT_BYTES)))
        return gk_fail_memory(err);
    const size_t n_bytes = (size_t)gk_min(INPUT_BYTES, source->stored_size - inflater->input_end);
    GK_TRY(gk_source_read_stored(source, inflater->input_end, inflater->input, n_bytes, is_bulk, err));
    inflater->input_end += n_bytes;
    inflater->stream.next_in = inflater->input;
    inflater->stream.avail_in = (uInt)n_bytes;
    return GK_OK;
}

/* Skips the zeros with which tapes and tar pad a file, and starts the next member if the input holds one. */
static gk_status seek_member(gk_inflater *inflater, gk_error *err)
{
    z_stream *stream = &inflater->stream;
    for (; stream->avail_in > 0 && *stream->next_in == 0; stream->avail_in--)
        stream->next_in++;
    if (stream->avail_in == 0)
        return GK_OK;
    if (*stream->next_in != FIRST_MAGIC_BYTE)
        return gk_fail(err, GK_ERR_FORMAT, "damaged: other bytes follow the gzip data, from byte %" PRIu64,
                       inflater->input_end - stream->avail_in);
    inflateReset(stream);
    inflater->is_between_members = false;
    return GK_OK;
}

static gk_status inflate_some(gk_inflater *inflater, bool is_last_input, gk_error *err)
{
    z_stream *stream = &inflater->stream;
    const int code = inflate(stream, Z_NO_FLUSH);
    inflater->is_between_members = code == Z_STREAM_END;
    if (code == Z_OK || code == Z_STREAM_END)
        return GK_OK;
    if (code == Z_MEM_ERROR)
        return gk_fail_memory(err);
    if (code == Z_BUF_ERROR && is_last_input)
        return gk_fail(err, GK_ERR_FORMAT, "truncated: the file ends after %" PRIu64 " bytes, inside its gzip data",
                       inflater->input_end);
    return gk_fail(err, GK_ERR_FORMAT, "damaged: the gzip data is corrupt before byte %" PRIu64 " (%s)",
                   inflater->input_end - stream->avail_in, stream->msg ? stream->msg : "zlib gives no reason");
}

/* Reads the next *n_bytes, which is under 4 GiB, or fewer at the end. After a failure it can only be freed. */
static gk_status read_inflater(gk_inflater *inflater, const gk_source *source, void *buffer, size_t *n_bytes,
                               bool is_bulk, gk_error *err)
{
    z_stream *stream = &inflater->stream;
    stream->next_out = buffer;
    stream->avail_out = (uInt)*n_bytes;
    while (stream->avail_out > 0) {
        if (stream->avail_in == 0)
            GK_TRY(refill(inflater, source, is_bulk, err));
        if (inflater->is_between_members && stream->avail_in == 0)
            break;
        GK_TRY(inflater->is_between_members ? seek_member(inflater, err)
                                            : inflate_some(inflater, stream->avail_in == 0, err));
    }
    *n_bytes -= stream->avail_out;
    inflater->offset += *n_bytes;
    if (inflater->offset > FREE_BYTES + MAX_EXPANSION * (inflater->input_end - stream->avail_in))
        return gk_fail(err, GK_ERR_FORMAT,
                       "the gzip data expands past the limit of %d times its size; if it is sound, decompress it first",
                       MAX_EXPANSION);
    return GK_OK;
}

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
    if (inflater->offset != (gzip->n_points + 1) * gzip->span)
        return GK_OK;
    if (!(gzip->points[gzip->n_points] = new_inflater(inflater)))
        return gk_fail_memory(err);
    if (++gzip->n_points < gzip->most_points)
        return GK_OK;
    for (size_t i = 0; i < gzip->n_points; i++) {
        if (i % 2)
            gzip->points[i / 2] = gzip->points[i];
        else
            free_inflater(gzip->points[i]);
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
        const uint64_t at = c->inflater ? c->inflater->offset : UINT64_MAX;
        if (at >= nearest && at <= offset) {
            nearest = at;
            best = c;
        }
        oldest = c->used_at < oldest->used_at ? c : oldest;
    }
    if (!best) {
        best = oldest;
        free_inflater(best->inflater);
        best->inflater = new_inflater(n_before ? gzip->points[n_before - 1] : NULL);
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
    *c = (chunk){c->bytes ? c->bytes : malloc(CHUNK_BYTES), inflater->offset, CHUNK_BYTES, 0};
    if (!c->bytes)
        return gk_fail_memory(err);
    GK_TRY(read_inflater(inflater, source, c->bytes, &c->size, is_bulk, err));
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
        const uint64_t at = from->inflater->offset;
        const bool is_kept = offset - at <= gzip->n_chunks / 2 * CHUNK_BYTES;
        *out = c = slot_for(gzip, is_kept ? at : UINT64_MAX);
        const gk_status status = fill(source, from->inflater, c, is_bulk, err);
        if (status != GK_OK) {
            free_inflater(from->inflater);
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
        free_inflater(gzip->cursors[i].inflater);
    for (size_t i = 0; i < gzip->n_points; i++)
        free_inflater(gzip->points[i]);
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
