#include "tools/sources/recheck.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/base/paths.h"
#include "tools/cli/print.h"

#include <stdlib.h>
#include <xxhash.h>

enum {
    DIGEST_STEP = 64 << 10
};

/* The entries of a resource's `reads` */
typedef struct noted_read {
    uint64_t offset, n_bytes, digest;
} noted_read;

static struct {
    pthread_mutex_t lock;
    cli_resource *first;
} closed = {.lock = PTHREAD_MUTEX_INITIALIZER};

gk_status cli_recheck_note(cli_resource *resource, uint64_t offset, const void *bytes, size_t n_bytes, gk_error *err)
{
    if (resource->is_fixed || n_bytes == 0)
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

void cli_recheck_later(cli_resource *resource)
{
    pthread_mutex_lock(&closed.lock);
    resource->next = closed.first;
    closed.first = resource;
    pthread_mutex_unlock(&closed.lock);
}

/* The lock is held. */
static void drop_first_closed(void)
{
    cli_resource *first = closed.first;
    closed.first = first->next;
    cli_resource_free(first);
}

__attribute__((destructor)) static void free_closed(void)
{
    pthread_mutex_lock(&closed.lock);
    while (closed.first)
        drop_first_closed();
    pthread_mutex_unlock(&closed.lock);
}

/* ---- Fetching again what was read, from a server that names no version ---- */

static int by_offset(const void *a, const void *b)
{
    const noted_read *x = a, *y = b;
    return (x->offset > y->offset) - (x->offset < y->offset);
}

static gk_status compare_read(cli_stream *stream, const noted_read *note, gk_error *err)
{
    uint8_t piece[DIGEST_STEP];
    uint64_t digest = 0;
    for (uint64_t at = 0; at < note->n_bytes; at += sizeof piece) {
        size_t n = (size_t)gk_min(note->n_bytes - at, sizeof piece);
        GK_TRY(cli_stream_read(stream, note->offset + at, piece, &n, err));
        digest = XXH3_64bits_withSeed(piece, n, digest);
    }
    return digest == note->digest ? GK_OK : cli_resource_fail_changed(stream->resource, err);
}

/* Reads that follow one another share a request. The notes are copied, since a thread may still be reading ahead. */
static gk_status compare_reads(cli_resource *resource, gk_error *err)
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
        cli_stream stream = {.resource = resource, .end = notes[first].offset};
        for (; end < count && notes[end].offset == stream.end; end++)
            stream.end += notes[end].n_bytes;
        for (size_t i = first; status == GK_OK && i < end; i++)
            status = compare_read(&stream, &notes[i], err);
        cli_stream_close(&stream);
    }
    free(notes);
    return status;
}

/* ---- Asking for the version ---- */

static gk_status recheck_one(cli_resource *resource, bool is_named, gk_error *err)
{
    const bool was_missing = !resource->is_known;
    gk_status status = GK_OK;
    if (resource->first.size > 0 || was_missing) {
        uint8_t byte;
        cli_stream stream = {.resource = resource, .end = 1};
        cli_resource_forget_redirects(resource);
        resource->is_missing = false;
        resource->has_changed = false;
        status = cli_stream_read(&stream, 0, &byte, &(size_t){1}, err);
        cli_stream_close(&stream);
    }
    if (was_missing && resource->is_known)
        status = cli_resource_fail_changed(resource, err);
    else if (was_missing && resource->is_missing)
        return GK_OK;
    else if (status == GK_OK && resource->lacks_version)
        status = compare_reads(resource, err);
    if (status == GK_OK)
        return GK_OK;

    /* A signed URL may have expired since its last byte was read. Every answer so far was of one version. */
    const bool is_only_unanswered =
        (status == GK_ERR_IO || status == GK_ERR_BUSY) && !resource->has_changed && !resource->lacks_version;
    char *shown = gk_name_shown(resource->url);
    if (!shown)
        status = gk_fail_memory(err);
    else if (is_only_unanswered)
        cli_warning("%s: cannot ask whether it has changed since it was read: %s", shown, err->message);
    else if (!is_named)
        gk_fail_in(err, status, "%s", shown);
    const bool passes = shown && is_only_unanswered;
    free(shown);
    return passes ? GK_OK : status;
}

gk_status cli_recheck(cli_resource *resource, gk_error *err)
{
    gk_status status = resource->is_fixed ? GK_OK : recheck_one(resource, true, err);
    pthread_mutex_lock(&closed.lock);
    while (status == GK_OK && closed.first && (status = recheck_one(closed.first, false, err)) == GK_OK)
        drop_first_closed();
    pthread_mutex_unlock(&closed.lock);
    return status;
}
