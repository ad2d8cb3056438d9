#include "libgguf/io/source.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/base/options.h"
#include "libgguf/io/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

static gk_status open_regular(const char *path, int *fd, struct stat *info, bool *is_missing, gk_error *err)
{
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. A regular file ignores it. */
    *fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    *is_missing = *fd < 0 && errno == ENOENT;
    if (*fd < 0)
        return gk_fail_system(err, errno, "cannot open");

    gk_status status = GK_OK;
    if (fstat(*fd, info) != 0)
        status = gk_fail_system(err, errno, "cannot open");
    else if (S_ISDIR(info->st_mode))
        status = gk_fail(err, GK_ERR_FORMAT, "this is a directory, not a file");
    else if (!S_ISREG(info->st_mode))
        status = gk_fail(err, GK_ERR_FORMAT, "this is a pipe or a device, not a regular file");
    if (status != GK_OK)
        close(*fd);
    return status;
}

static gk_status open_local(gk_source *source, const char *path, gk_error *err)
{
    if (!(source->local_path = strdup(path)))
        return gk_fail_memory(err);
    GK_TRY(open_regular(path, &source->fd, &source->facts, &source->is_missing, err));
    source->has_fd = true;
    source->size = (uint64_t)source->facts.st_size;
    return GK_OK;
}

static gk_status set_names(gk_source *source, const char *name, gk_error *err)
{
    source->name = strdup(name);
    source->path = gk_name_shown(name);
    return source->name && source->path ? GK_OK : gk_fail_memory(err);
}

static void close_remote(gk_source *source)
{
    if (source->is_remote)
        source->transport.close(source->remote);
    source->is_remote = false;
}

/* Copies a transport's message, which escapes it like any other. */
static gk_status copy_transport_error(gk_status status, const gk_error *cause, gk_error *err)
{
    return status == GK_OK ? GK_OK : gk_fail(err, status, "%.*s", (int)sizeof cause->message, cause->message);
}

static gk_status open_remote(gk_source *source, const char *name, gk_error *err)
{
    const gk_transport *transport = &source->transport;
    if (!transport->open || !transport->read || !transport->close)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "this is a URL, and no transport was given to read it");
    gk_transport_file file = {0};
    gk_error cause = {0};
    const gk_status opened = transport->open(transport->context, name, &file, &cause);
    source->is_missing = opened != GK_OK && file.is_missing;
    source->may_be_missing = opened != GK_OK && file.may_be_missing;
    GK_TRY(copy_transport_error(opened, &cause, err));

    source->remote = file.handle;
    source->is_remote = true;
    source->size = file.size;
    GK_TRY(set_names(source, file.name ? file.name : name, err));
    snprintf(source->commit, sizeof source->commit, "%s", file.commit ? file.commit : "");
    if (file.version)
        source->version = XXH3_64bits_withSeed(file.version, strlen(file.version), XXH3_64bits(name, strlen(name)));
    if (file.local_path) {
        GK_TRY(open_local(source, file.local_path, err));
        close_remote(source);
    }
    return GK_OK;
}

static gk_status open_any(gk_source *source, const char *name, const gk_transport *transport, gk_error *err)
{
    GK_TRY(gk_copy_options(&source->transport, sizeof source->transport, transport, err));
    if (gk_name_is_url(name))
        return open_remote(source, name, err);
    GK_TRY(open_local(source, name, err));
    return set_names(source, name, err);
}

gk_status gk_source_open(gk_source *source, const char *name, const gk_transport *transport, gk_error *err)
{
    *source = (gk_source){0};
    const gk_status status = open_any(source, name, transport, err);
    if (status != GK_OK) {
        const gk_source closed = {.is_missing = source->is_missing, .may_be_missing = source->may_be_missing};
        gk_source_close(source);
        *source = closed;
    }
    source->stored_size = source->size;
    return status;
}

void gk_source_park(gk_source *source)
{
    if (source->has_fd)
        close(source->fd);
    source->has_fd = false;
}

void gk_source_close(gk_source *source)
{
    gk_source_park(source);
    close_remote(source);
    if (source->reader)
        source->reader->close(source);
    free(source->path);
    free(source->name);
    free(source->local_path);
    *source = (gk_source){0};
}

bool gk_source_is(const gk_source *source, const struct stat *file)
{
    return source->local_path && gk_is_same_file(&source->facts, file);
}

bool gk_source_is_plain(const gk_source *source)
{
    return source->local_path && !source->reader;
}

int gk_source_descriptor(const gk_source *source)
{
    return source->has_fd && !source->reader ? source->fd : -1;
}

/* ---- Versions ---- */

static gk_status fail_changed(const char *how, gk_error *err)
{
    return gk_fail(err, GK_ERR_IO, "the file was %s while it was being read", how);
}

/* `fd` is the file's, or -1 if it is not open. */
static gk_status check_file(const gk_source *source, int fd, bool needs_name, gk_error *err)
{
    struct stat now;
    const bool has_name = stat(source->local_path, &now) == 0;
    if (!has_name && gk_is_no_answer(errno))
        return gk_fail_system(err, errno, "cannot read");
    if (has_name && !gk_source_is(source, &now))
        return fail_changed("replaced", err);
    if (!has_name && needs_name)
        return fail_changed("moved or deleted", err);
    /* A network file system may know more through the descriptor than through the name. */
    if (fd >= 0 && fstat(fd, &now) != 0)
        return gk_fail_system(err, errno, "cannot read");
    if (!has_name && fd < 0)
        return GK_OK;
    if (now.st_size < source->facts.st_size)
        return fail_changed("truncated", err);
    return gk_was_written(&source->facts, &now, !has_name) ? fail_changed("changed", err) : GK_OK;
}

gk_status gk_source_check_file(const gk_source *source, bool needs_name, gk_error *err)
{
    return source->local_path ? check_file(source, source->has_fd ? source->fd : -1, needs_name, err) : GK_OK;
}

gk_status gk_source_check_remote(const gk_source *source, gk_error *err)
{
    if (!source->is_remote || !source->transport.recheck)
        return GK_OK;
    gk_error cause = {0};
    return copy_transport_error(source->transport.recheck(source->remote, &cause), &cause, err);
}

uint64_t gk_source_stamp(const gk_source *source)
{
    if (source->local_path) {
        const struct stat *file = &source->facts;
        const int64_t facts[] = {(int64_t)file->st_ino, file->st_size,        file->st_mtim.tv_sec,
                                 file->st_mtim.tv_nsec, file->st_ctim.tv_sec, file->st_ctim.tv_nsec};
        return XXH3_64bits(facts, sizeof facts);
    }
    if (source->is_remote && source->version)
        return XXH3_64bits_withSeed(&source->size, sizeof source->size, source->version);
    struct timespec now = {0};
    clock_gettime(CLOCK_REALTIME, &now);
    return XXH3_64bits(&now, sizeof now);
}

/* ---- Reading ---- */

/* A writer updates the file's times before it changes any byte. So if the times are unchanged after a read, the bytes
 * that were read are those of the version that was opened. */
static gk_status read_local(const gk_source *source, int fd, uint64_t offset, uint8_t *buffer, size_t n_bytes,
                            gk_error *err)
{
    for (size_t done = 0; done < n_bytes;) {
        ssize_t n = pread(fd, buffer + done, n_bytes - done, (off_t)(offset + done));
        if (n > 0)
            done += (size_t)n;
        else if (n == 0)
            return fail_changed("truncated", err);
        else if (errno != EINTR)
            return gk_fail_system(err, errno, "cannot read");
    }
    if (n_bytes == 0 || source->may_change)
        return GK_OK;
    struct stat now;
    if (fstat(fd, &now) != 0)
        return gk_fail_system(err, errno, "cannot read");
    return gk_was_written(&source->facts, &now, false) ? check_file(source, fd, false, err) : GK_OK;
}

static gk_status read_remote(const gk_source *source, uint64_t offset, void *buffer, size_t n_bytes, bool is_bulk,
                             gk_error *err)
{
    if (n_bytes == 0)
        return GK_OK;
    if (!gk_range_fits(offset, n_bytes, source->stored_size))
        return gk_fail(err, GK_ERR_IO, "truncated: the file ends before the bytes that are wanted");
    gk_error cause = {0};
    return copy_transport_error(source->transport.read(source->remote, offset, buffer, n_bytes, is_bulk, &cause),
                                &cause, err);
}

gk_status gk_source_read_stored(const gk_source *source, uint64_t offset, void *buffer, size_t n_bytes, bool is_bulk,
                                gk_error *err)
{
    if (source->is_remote)
        return read_remote(source, offset, buffer, n_bytes, is_bulk, err);
    if (source->has_fd)
        return read_local(source, source->fd, offset, buffer, n_bytes, err);

    int fd;
    struct stat info = {0};
    bool is_missing;
    GK_TRY(open_regular(source->local_path, &fd, &info, &is_missing, err));
    const gk_status status = gk_source_is(source, &info) ? read_local(source, fd, offset, buffer, n_bytes, err)
                                                         : fail_changed("replaced", err);
    close(fd);
    return status;
}

gk_status gk_source_read(const gk_source *source, uint64_t offset, void *buffer, size_t n_bytes, gk_error *err)
{
    if (source->reader && n_bytes > 0)
        return source->reader->read(source, offset, buffer, &n_bytes, true, err);
    return gk_source_read_stored(source, offset, buffer, n_bytes, true, err);
}

gk_status gk_source_peek(const gk_source *source, uint64_t offset, void *buffer, size_t *n_bytes, gk_error *err)
{
    *n_bytes = (size_t)gk_min(*n_bytes, source->size - gk_min(offset, source->size));
    return source->reader ? source->reader->read(source, offset, buffer, n_bytes, false, err)
                          : gk_source_read_stored(source, offset, buffer, *n_bytes, false, err);
}
