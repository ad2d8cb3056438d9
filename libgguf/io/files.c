#include "libgguf/io/files.h"

#include "libgguf/base/error.h"
#include "libgguf/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#ifdef __linux__
#include <sys/xattr.h>
#endif

enum {
    MAX_LINKS = 40 /* in a chain, as on Linux */
};

char *gk_path_with(const char *path, const char *suffix)
{
    return gk_aprintf("%s%s", path, suffix);
}

char *gk_path_folder(const char *path)
{
    const size_t length = (size_t)(gk_path_base(path) - path);
    return length ? strndup(path, length) : strdup("./");
}

char *gk_path_follow(const char *path)
{
    char *current = strdup(path);
    for (int i = 0; current && i < MAX_LINKS; i++) {
        char target[PATH_MAX];
        const ssize_t length = readlink(current, target, sizeof target - 1);
        if (length <= 0)
            break;
        target[length] = '\0';
        current[target[0] == '/' ? 0 : gk_path_base(current) - current] = '\0';
        char *next = gk_path_with(current, target);
        free(current);
        current = next;
    }
    return current;
}

bool gk_is_one_file(const char *a, const char *b)
{
    struct stat first;
    struct stat second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && gk_is_same_file(&first, &second);
}

bool gk_paths_collide(const char *a, const char *b)
{
    if (gk_is_one_file(a, b))
        return true;
    if (strcmp(gk_path_base(a), gk_path_base(b)) != 0)
        return false;
    char *folder_a = gk_path_folder(a);
    char *folder_b = gk_path_folder(b);
    const bool collide = !folder_a || !folder_b || gk_is_one_file(folder_a, folder_b); /* in doubt, they do */
    free(folder_a);
    free(folder_b);
    return collide;
}

double gk_time_difference(struct timespec a, struct timespec b)
{
    return ((double)a.tv_sec - (double)b.tv_sec) + (double)(a.tv_nsec - b.tv_nsec) / 1e9;
}

bool gk_was_written(const struct stat *before, const struct stat *now, bool was_renamed)
{
    const bool has_other_cause = was_renamed || now->st_mode != before->st_mode || now->st_uid != before->st_uid ||
                                 now->st_gid != before->st_gid || now->st_nlink != before->st_nlink;
    return now->st_size != before->st_size || gk_time_difference(now->st_mtim, before->st_mtim) != 0 ||
           (gk_time_difference(now->st_ctim, before->st_ctim) != 0 && !has_other_cause);
}

/* Unlike rename(), link() never replaces a file, but some file systems have no hard links. */
int gk_move_file(const char *from, const char *to, bool replace)
{
    struct stat taken;
    if (!replace && linkat(AT_FDCWD, from, AT_FDCWD, to, 0) == 0)
        return unlink(from) == 0 ? 0 : errno;
    if (!replace && (errno == EEXIST || errno == ENOENT))
        return errno;
    if (!replace && lstat(to, &taken) == 0)
        return EEXIST;
    return rename(from, to) == 0 ? 0 : errno;
}

gk_status gk_remove_file(const char *path, gk_error *err)
{
    return unlink(path) == 0 || errno == ENOENT ? GK_OK : gk_fail_system(err, errno, "%s: cannot remove", path);
}

bool gk_has_lost_name(int fd, const char *path)
{
    struct stat named;
    struct stat open;
    if (lstat(path, &named) != 0)
        return errno == ENOENT;
    return fstat(fd, &open) == 0 && !gk_is_same_file(&named, &open);
}

void gk_remove_open_file(int fd, const char *path)
{
    if (!gk_has_lost_name(fd, path))
        unlink(path);
}

bool gk_is_no_answer(int code)
{
    return code == EIO || code == ENOMEM || code == EMFILE || code == ENFILE;
}

gk_status gk_path_allows(const char *path, int mode, bool *allows, gk_error *err)
{
    *allows = faccessat(AT_FDCWD, path, mode, AT_EACCESS) == 0;
    return *allows || !gk_is_no_answer(errno) ? GK_OK : gk_fail_system(err, errno, "%s: cannot open", path);
}

int gk_write_at(int fd, uint64_t offset, const void *data, size_t n_bytes)
{
    for (size_t done = 0; done < n_bytes;) {
        const ssize_t n = pwrite(fd, (const uint8_t *)data + done, n_bytes - done, (off_t)(offset + done));
        if (n > 0)
            done += (size_t)n;
        else if (n == 0 || errno != EINTR)
            return n == 0 ? ENOSPC : errno;
    }
    return 0;
}

int gk_sync_file(int fd)
{
    while (fsync(fd) != 0) {
        if (errno != EINTR)
            return errno == EINVAL ? 0 : errno; /* some file systems cannot sync */
    }
#ifdef F_FULLFSYNC
    fcntl(fd, F_FULLFSYNC); /* on macOS, fsync() leaves the data in the drive's cache */
#endif
    return 0;
}

void gk_sync_folder(const char *folder)
{
    const int fd = open(folder, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
}

bool gk_passes_size_limit(uint64_t size)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY && size > limit.rlim_cur;
}

static void copy_extended_attributes(int to_fd, int from_fd)
{
#ifdef __linux__
    char *names = malloc(XATTR_LIST_MAX + XATTR_SIZE_MAX);
    const ssize_t length = names ? flistxattr(from_fd, names, XATTR_LIST_MAX) : 0;
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
        char *value = names + XATTR_LIST_MAX;
        const ssize_t size = fgetxattr(from_fd, names + at, value, XATTR_SIZE_MAX);
        if (size >= 0)
            fsetxattr(to_fd, names + at, value, (size_t)size, 0);
    }
    free(names);
#else
    (void)to_fd, (void)from_fd;
#endif
}

void gk_copy_attributes(int to_fd, int from_fd)
{
    copy_extended_attributes(to_fd, from_fd);
    struct stat from;
    if (fstat(from_fd, &from) != 0 || fchown(to_fd, from.st_uid, from.st_gid) == 0)
        return;
    const int code = fchown(to_fd, (uid_t)-1, from.st_gid); /* only root can give a file away */
    (void)code;
}

/* ---- Locks ---- */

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

const struct dirent *gk_next_entry(DIR *listing, int *code)
{
    if (!listing)
        return NULL;
    errno = 0;
    const struct dirent *entry = readdir(listing);
    *code = entry ? 0 : errno;
    return entry;
}
