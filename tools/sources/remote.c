#include "tools/sources/remote.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/io/files.h"
#include "tools/sources/recheck.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PIECE_BYTES = 64 << 10
};

struct cli_remote {
    cli_resource *resource;
    uint64_t size;
    uint8_t head[PIECE_BYTES]; /* came with the first answer */
    size_t n_head;

    /* For a server that ignores ranges */
    pthread_mutex_t lock;
    cli_stream download;
    int spool; /* holds the bytes after the head, each at its own offset; -1 until there are some */
    uint64_t spool_end;
};

static gk_status fetch(cli_stream *stream, uint64_t offset, void *buffer, size_t *n_bytes, gk_error *err)
{
    GK_TRY(cli_stream_read(stream, offset, buffer, n_bytes, err));
    return cli_recheck_note(stream->resource, offset, buffer, *n_bytes, err);
}

/* ---- The temporary file. The lock is held. ---- */

/* Not /tmp, which is often in memory. */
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

static gk_status create_spool(cli_remote *remote, gk_error *err)
{
    char *path = gk_path_with(spool_folder(), "/ggufkit-XXXXXX");
    if (!path)
        return gk_fail_memory(err);
    remote->spool = mkostemp(path, O_CLOEXEC);
    const gk_status status = remote->spool >= 0 && unlink(path) == 0 ? GK_OK : fail_spool(err);
    free(path);
    return status;
}

static gk_status append(cli_remote *remote, const uint8_t *bytes, size_t n_bytes, gk_error *err)
{
    if (n_bytes > 0 && remote->spool < 0)
        GK_TRY(create_spool(remote, err));
    for (size_t done = 0; done < n_bytes;) {
        const ssize_t n = pwrite(remote->spool, bytes + done, n_bytes - done, (off_t)(remote->spool_end + done));
        if (n < 0 && errno != EINTR)
            return fail_spool(err);
        done += n > 0 ? (size_t)n : 0;
    }
    remote->spool_end += n_bytes;
    return GK_OK;
}

/* Stops early at the end of the file. */
static gk_status download_to(cli_remote *remote, uint64_t end, gk_error *err)
{
    uint8_t piece[PIECE_BYTES];
    for (size_t n = sizeof piece; n == sizeof piece && remote->spool_end < end;) {
        GK_TRY(fetch(&remote->download, remote->spool_end, piece, &n, err));
        const gk_status status = append(remote, piece, n, err);
        if (status != GK_OK) {
            cli_stream_close(&remote->download); /* which is now ahead of the spool */
            return status;
        }
    }
    return GK_OK;
}

/* This needs no lock, since bytes never change once they are in the file. */
static gk_status read_spool(const cli_remote *remote, uint64_t offset, uint8_t *buffer, size_t n_bytes, gk_error *err)
{
    for (size_t done = 0; done < n_bytes;) {
        const ssize_t n = pread(remote->spool, buffer + done, n_bytes - done, (off_t)(offset + done));
        if (n == 0)
            return cli_resource_fail_changed(remote->resource, err);
        if (n < 0 && errno != EINTR)
            return fail_spool(err);
        done += n > 0 ? (size_t)n : 0;
    }
    return GK_OK;
}

/* ---- The interface ---- */

static gk_status start(cli_remote *remote, uint64_t most, gk_error *err)
{
    remote->download = (cli_stream){.resource = remote->resource, .end = sizeof remote->head};
    remote->n_head = sizeof remote->head;
    GK_TRY(fetch(&remote->download, 0, remote->head, &remote->n_head, err));
    remote->spool_end = remote->n_head;
    remote->size = remote->resource->first.size;
    remote->download.end = gk_min(remote->size, INT64_MAX);
    if (remote->size == CLI_UNKNOWN_SIZE) {
        GK_TRY(download_to(remote, most + 1, err));
        remote->size = remote->spool_end;
    }
    if (!remote->resource->ignores_ranges || remote->spool_end == remote->size)
        cli_stream_close(&remote->download);
    return remote->size <= most ? GK_OK : gk_fail(err, GK_ERR_UNSUPPORTED, "the server's answer is too large");
}

gk_status cli_remote_open(const cli_client *client, const char *url, uint64_t most, gk_transport_file *file,
                          cli_remote **out, gk_error *err)
{
    cli_remote *remote = calloc(1, sizeof *remote);
    cli_resource *resource = remote ? cli_resource_new(client, url) : NULL;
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
    resource->is_fixed = status != GK_OK && !resource->is_missing; /* no run relies on it */
    GK_TRY(status);
    file->size = remote->size;
    file->version = resource->first.etag[0] == '"' ? resource->first.etag : NULL; /* a weak one starts with W/ */
    return GK_OK;
}

uint64_t cli_remote_size(const cli_remote *remote)
{
    return remote->size;
}

const cli_hub_facts *cli_remote_hub_facts(const cli_remote *remote)
{
    return &remote->resource->first.facts;
}

void cli_remote_fix(cli_remote *remote, char *url)
{
    remote->resource->is_fixed = true;
    if (url) {
        free(remote->resource->url);
        remote->resource->url = url;
    }
}

gk_status cli_remote_read(cli_remote *remote, uint64_t offset, void *buffer, size_t n_bytes, gk_error *err)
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
    cli_stream stream = {.resource = remote->resource, .end = end};
    const gk_status status = fetch(&stream, offset, buffer, &n_bytes, err);
    cli_stream_close(&stream);
    return status;
}

gk_status cli_remote_recheck(cli_remote *remote, gk_error *err)
{
    return cli_recheck(remote->resource, err);
}

void cli_remote_stop(cli_remote *remote)
{
    remote->resource->is_stopped = true;
}

void cli_remote_close(cli_remote *remote)
{
    if (!remote)
        return;
    cli_stream_close(&remote->download);
    if (remote->spool >= 0)
        close(remote->spool);
    pthread_mutex_destroy(&remote->lock);
    remote->resource->is_stopped = false;
    (remote->resource->is_fixed ? cli_resource_free : cli_recheck_later)(remote->resource);
    free(remote);
}
