#include "libgguf/source.h"

#include "libgguf/error.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static gk_status open_regular(const char *path, int *fd, struct stat *info, gk_error *err)
{
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. A regular file ignores it. */
    *fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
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

gk_status gk_source_open(gk_source *source, const char *path, gk_error *err)
{
    *source = (gk_source){0};
    int fd;
    struct stat info = {0};
    GK_TRY(open_regular(path, &fd, &info, err));
    *source = (gk_source){strdup(path), (uint64_t)info.st_size, info.st_dev, info.st_ino, fd, true};
    if (source->path)
        return GK_OK;
    gk_source_close(source);
    return gk_fail_memory(err);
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
    free(source->path);
    source->path = NULL;
}

bool gk_source_is(const gk_source *source, const struct stat *file)
{
    return source->device == file->st_dev && source->inode == file->st_ino;
}

static gk_status read_fully(int fd, uint64_t offset, uint8_t *buffer, size_t n_bytes, gk_error *err)
{
    for (size_t done = 0; done < n_bytes;) {
        ssize_t n = pread(fd, buffer + done, n_bytes - done, (off_t)(offset + done));
        if (n > 0)
            done += (size_t)n;
        else if (n == 0)
            return gk_fail(err, GK_ERR_IO, "the file was truncated while it was being read");
        else if (errno != EINTR)
            return gk_fail_system(err, errno, "cannot read");
    }
    return GK_OK;
}

gk_status gk_source_read(const gk_source *source, uint64_t offset, void *buffer, size_t n_bytes, gk_error *err)
{
    if (source->has_fd)
        return read_fully(source->fd, offset, buffer, n_bytes, err);

    int fd;
    struct stat info = {0};
    GK_TRY(open_regular(source->path, &fd, &info, err));
    gk_status status = gk_source_is(source, &info)
                           ? read_fully(fd, offset, buffer, n_bytes, err)
                           : gk_fail(err, GK_ERR_IO, "the file was replaced while it was being read");
    close(fd);
    return status;
}
