#include "libgguf/remote/stream.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/paths.h"

#include <stdlib.h>
#include <xxhash.h>

enum {
    DIGEST_STEP = 64 << 10
};

/* An entry in a resource's `reads`. */
typedef struct noted_read {
    uint64_t offset, n_bytes, digest;
} noted_read;

gk_status gk_recheck_note(gk_resource *resource, uint64_t offset, const void *bytes, size_t n_bytes, gk_error *err)
{
    if (resource->is_immutable || n_bytes == 0)
        return GK_OK;
    noted_read note = {offset, n_bytes, 0};
    for (size_t at = 0; at < n_bytes; at += DIGEST_STEP)
        note.digest = XXH3_64bits_withSeed((const uint8_t *)bytes + at, gk_min(n_bytes - at, DIGEST_STEP), note.digest);
    pthread_mutex_lock(&resource->lock);
    gk_put_bytes(&resource->reads, &note, sizeof note);
    const gk_status status = gk_buffer_check(&resource->reads, err);
    pthread_mutex_unlock(&resource->lock);
    return status;
}

void gk_recheck_later(gk_resource *resource)
{
    gk_session *session = resource->client.session;
    pthread_mutex_lock(&session->closed_lock);
    resource->next = session->closed;
    session->closed = resource;
    pthread_mutex_unlock(&session->closed_lock);
}

static void drop_first_closed(gk_session *session)
{
    gk_resource *first = session->closed;
    session->closed = first->next;
    gk_resource_free(first);
}

void gk_recheck_free_closed(gk_session *session)
{
    while (session->closed)
        drop_first_closed(session);
}

/* ---- Fetching again what was read, from a server that names no version ---- */

static int by_offset(const void *a, const void *b)
{
    const noted_read *x = a, *y = b;
    return (x->offset > y->offset) - (x->offset < y->offset);
}

static gk_status compare_read(gk_stream *stream, const noted_read *note, gk_error *err)
{
    uint8_t piece[DIGEST_STEP];
    uint64_t digest = 0;
    for (uint64_t at = 0; at < note->n_bytes; at += sizeof piece) {
        size_t n = (size_t)gk_min(note->n_bytes - at, sizeof piece);
        GK_TRY(gk_stream_read(stream, note->offset + at, piece, &n, err));
        digest = XXH3_64bits_withSeed(piece, n, digest);
    }
    return digest == note->digest ? GK_OK : gk_resource_fail_changed(stream->resource, err);
}

/* Reads that follow one another share a request. The notes are copied, since a thread may still be reading ahead. */
static gk_status compare_reads(gk_resource *resource, gk_error *err)
{
    gk_buffer copy = {0};
    pthread_mutex_lock(&resource->lock);
    gk_put_bytes(&copy, resource->reads.bytes, resource->reads.size);
    pthread_mutex_unlock(&resource->lock);
    gk_status status = gk_buffer_check(&copy, err);
    noted_read *notes = (void *)copy.bytes;
    const size_t count = copy.size / sizeof *notes;
    if (count > 0)
        qsort(notes, count, sizeof *notes, by_offset);
    for (size_t first = 0, end = 0; status == GK_OK && first < count; first = end) {
        gk_stream stream = {.resource = resource, .end = notes[first].offset};
        for (; end < count && notes[end].offset == stream.end; end++)
            stream.end += notes[end].n_bytes;
        for (size_t i = first; status == GK_OK && i < end; i++)
            status = compare_read(&stream, &notes[i], err);
        gk_stream_close(&stream);
    }
    free(notes);
    return status;
}

/* ---- Asking for the version ---- */

/* `is_named` says that the caller adds the file's name to an error. */
static gk_status recheck_one(gk_resource *resource, bool is_named, gk_error *err)
{
    const bool was_missing = !resource->is_known;
    gk_status status = GK_OK;
    if (resource->first.size > 0 || was_missing) {
        uint8_t byte;
        gk_stream stream = {.resource = resource, .end = 1};
        gk_resource_set_final_url(resource, NULL);
        resource->is_missing = false;
        resource->has_changed = false;
        status = gk_stream_read(&stream, 0, &byte, &(size_t){1}, err);
        gk_stream_close(&stream);
    }
    if (was_missing && resource->is_known)
        status = gk_resource_fail_changed(resource, err);
    else if (was_missing && resource->is_missing)
        return GK_OK;
    else if (status == GK_OK && resource->lacks_version)
        status = compare_reads(resource, err);
    if (status == GK_OK)
        return GK_OK;

    /* A signed URL may have expired since its last byte was read. That is only a warning if every response so far named
     * the same version. */
    const bool is_only_unanswered =
        (status == GK_ERR_IO || status == GK_ERR_BUSY) && !resource->has_changed && !resource->lacks_version;
    char *shown = gk_name_shown(resource->url);
    if (!shown)
        status = gk_fail_memory(err);
    else if (is_only_unanswered)
        gk_session_warn(resource->client.session, "%s: cannot ask whether it has changed since it was read: %s", shown,
                        err->message);
    else if (!is_named)
        gk_fail_in(err, status, "%s", shown);
    const bool passes = shown && is_only_unanswered;
    free(shown);
    return passes ? GK_OK : status;
}

gk_status gk_recheck(gk_resource *resource, gk_error *err)
{
    gk_session *session = resource->client.session;
    gk_status status = resource->is_immutable ? GK_OK : recheck_one(resource, true, err);
    pthread_mutex_lock(&session->closed_lock);
    while (status == GK_OK && session->closed && (status = recheck_one(session->closed, false, err)) == GK_OK)
        drop_first_closed(session);
    pthread_mutex_unlock(&session->closed_lock);
    return status;
}
