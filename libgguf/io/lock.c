#include "libgguf/io/lock.h"

#include "libgguf/base/error.h"
#include "libgguf/io/files.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static gk_status lock(int fd, const char *path, gk_error *err)
{
    struct stat held;
    struct stat named;
    if (fstat(fd, &held) != 0)
        return gk_fail_system(err, errno, "%s: cannot open", path);
    if (!S_ISREG(held.st_mode))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: it is in the way, and is not a regular file", path);
    /* A file system with no locks fails in another way, and is used without. The last holder may have removed
     * the file between our opening and our locking. */
    const bool is_taken = flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    const bool has_name = !is_taken && stat(path, &named) == 0;
    if (!has_name && gk_is_no_answer(errno))
        return gk_fail_system(err, errno, "%s: cannot open", path);
    if (!has_name || named.st_ino != held.st_ino)
        return gk_fail(err, GK_ERR_BUSY, "%s: another run is making this output", path);
    return GK_OK;
}

static gk_status open_locked(const char *path, int flags, bool may_lack, int *fd, gk_error *err)
{
    *fd = open(path, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
    if (*fd < 0) {
        const bool absent = may_lack && (errno == ENOENT || errno == ENAMETOOLONG);
        return absent ? GK_OK : gk_fail_system(err, errno, "%s: cannot open", path);
    }
    const gk_status status = lock(*fd, path, err);
    if (status != GK_OK) {
        close(*fd);
        *fd = -1;
    }
    return status;
}

gk_status gk_open_locked(const char *path, bool create, int *fd, gk_error *err)
{
    return open_locked(path, O_RDWR | (create ? O_CREAT : 0), !create, fd, err);
}

gk_status gk_open_locked_to_read(const char *path, int *fd, gk_error *err)
{
    return open_locked(path, O_RDONLY, false, fd, err);
}

bool gk_is_locked(const char *path)
{
    const int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return false;
    const bool is_locked = flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    close(fd);
    return is_locked;
}
