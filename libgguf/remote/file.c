#include "libgguf/remote/file.h"

#include "libgguf/base/checked.h"
#include "libgguf/io/files.h"
#include "libgguf/remote/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static gk_status fetch(gk_stream *stream, uint64_t offset, void *buffer, size_t *n_bytes, gk_error *err)
{
    GK_TRY(gk_stream_read(stream, offset, buffer, n_bytes, err));
    return gk_recheck_note(stream->resource, offset, buffer, *n_bytes, err);
}

/* ---- The spool. The caller holds the lock. ---- */

/* The default is not /tmp, because that is often in memory. */
static const char *spool_folder(void)
{
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/var/tmp";
}

static gk_status fail_spool(gk_error *err)
{
    return gk_fail_system(err, errno, "the server ignores ranges, and the download cannot be kept in %s (TMPDIR)",
                          spool_folder());
}

static gk_status create_spool(gk_remote_file *remote, gk_error *err)
{
    char *path = gk_path_with(spool_folder(), "/ggufkit-XXXXXX");
    if (!path)
        return gk_fail_memory(err);
    remote->spool = mkostemp(path, O_CLOEXEC);
    const gk_status status = remote->spool >= 0 && unlink(path) == 0 ? GK_OK : fail_spool(err);
    free(path);
    return status;
}

static gk_status append(gk_remote_file *remote, const uint8_t *bytes, size_t n_bytes, gk_error *err)
{
    if (n_bytes > 0 && remote->spool < 0)
        GK_TRY(create_spool(remote, err));
    errno = gk_write_at(remote->spool, remote->spool_end, bytes, n_bytes);
    if (errno != 0)
        return fail_spool(err);
    remote->spool_end += n_bytes;
    return GK_OK;
}

/* Stops early at the end of the file. */
static gk_status download_to(gk_remote_file *remote, uint64_t end, gk_error *err)
{
    uint8_t piece[sizeof remote->head];
    for (size_t n = sizeof piece; n == sizeof piece && remote->spool_end < end;) {
        GK_TRY(fetch(&remote->download, remote->spool_end, piece, &n, err));
        const gk_status status = append(remote, piece, n, err);
        if (status != GK_OK) {
            gk_stream_close(&remote->download); /* the stream is now ahead of the spool */
            return status;
        }
    }
    return GK_OK;
}

/* This needs no lock, since bytes never change once they are in the file. */
static gk_status read_spool(const gk_remote_file *remote, uint64_t offset, uint8_t *buffer, size_t n_bytes,
                            gk_error *err)
{
    for (size_t done = 0; done < n_bytes;) {
        const ssize_t n = pread(remote->spool, buffer + done, n_bytes - done, (off_t)(offset + done));
        if (n == 0)
            return gk_resource_fail_changed(remote->resource, err);
        if (n < 0 && errno != EINTR)
            return fail_spool(err);
        done += n > 0 ? (size_t)n : 0;
    }
    return GK_OK;
}

/* ---- The interface ---- */

static gk_status start(gk_remote_file *remote, uint64_t most, gk_error *err)
{
    remote->download = (gk_stream){.resource = remote->resource, .end = sizeof remote->head};
    remote->n_head = sizeof remote->head;
    GK_TRY(fetch(&remote->download, 0, remote->head, &remote->n_head, err));
    remote->spool_end = remote->n_head;
    remote->size = remote->resource->first.size;
    remote->download.end = gk_min(remote->size, INT64_MAX);
    if (remote->size == GK_UNKNOWN_SIZE) {
        GK_TRY(download_to(remote, most + 1, err));
        remote->size = remote->spool_end;
    }
    if (!remote->resource->ignores_ranges || remote->spool_end == remote->size)
        gk_stream_close(&remote->download);
    return remote->size <= most ? GK_OK : gk_fail(err, GK_ERR_UNSUPPORTED, "the server's answer is too large");
}

gk_status gk_remote_open(gk_session *session, const char *url, uint64_t most, gk_transport_file *file,
                         gk_remote_file **out, gk_error *err)
{
    gk_remote_file *remote = calloc(1, sizeof *remote);
    gk_resource *resource = remote ? gk_resource_new(session, url) : NULL;
    *out = resource ? remote : NULL;
    if (!resource) {
        free(remote);
        return gk_fail_memory(err);
    }
    remote->resource = resource;
    remote->spool = -1;
    pthread_mutex_init(&remote->lock, NULL);
    const gk_status status = start(remote, most, err);
    file->is_missing = resource->is_missing;
    file->may_be_missing = resource->may_be_missing;
    resource->is_immutable = status != GK_OK && !resource->is_missing; /* no output depends on it */
    GK_TRY(status);
    file->size = remote->size;
    file->version = resource->first.etag[0] == '"' ? resource->first.etag : NULL; /* a weak ETag starts with W/ */
    return GK_OK;
}

gk_status gk_remote_read(gk_remote_file *remote, uint64_t offset, void *buffer, size_t n_bytes, gk_error *err)
{
    const uint64_t end = offset + n_bytes;
    if (offset < remote->n_head) {
        const size_t n = (size_t)(gk_min(end, remote->n_head) - offset);
        memcpy(buffer, remote->head + offset, n);
        buffer = (uint8_t *)buffer + n;
        offset += n;
        n_bytes -= n;
    }
    if (n_bytes == 0)
        return GK_OK;
    if (remote->resource->ignores_ranges) {
        pthread_mutex_lock(&remote->lock);
        const gk_status status = download_to(remote, end, err);
        pthread_mutex_unlock(&remote->lock);
        return status == GK_OK ? read_spool(remote, offset, buffer, n_bytes, err) : status;
    }
    gk_stream stream = {.resource = remote->resource, .end = end};
    const gk_status status = fetch(&stream, offset, buffer, &n_bytes, err);
    gk_stream_close(&stream);
    return status;
}

void gk_remote_close(gk_remote_file *remote)
{
    if (!remote)
        return;
    gk_stream_close(&remote->download);
    if (remote->spool >= 0)
        close(remote->spool);
    pthread_mutex_destroy(&remote->lock);
    remote->resource->client.is_stopped = false;
    (remote->resource->is_immutable ? gk_resource_free : gk_recheck_later)(remote->resource);
    free(remote);
}
