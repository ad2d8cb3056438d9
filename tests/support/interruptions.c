/* Preloaded into ggufkit, to count each call that changes the disk as a step, and to interrupt one.
 *
 *   STEPS_LOG     a file that gets "CALL INODE" for each step
 *   STEPS_AT      the step, from 1, before which ...
 *   STEPS_ACTION  ... the process is killed ("kill"), stopped ("stop") or sent SIGTERM ("interrupt"), or from which the
 *                 disk is full ("full")
 *   STEPS_READS   if set, each read at an offset is a step too
 *   STEPS_COPY    copy_file_range() is missing ("absent"), or copies a little and then refuses ("short")
 *   STEPS_FREE    the free bytes that statvfs() reports */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static bool is_set(const char *variable, const char *value)
{
    const char *text = getenv(variable);
    return text && strcmp(text, value) == 0;
}

/* The file is `path`, or else `fd`. Returns whether the disk is full, and then sets errno. */
static bool step(const char *call, int fd, const char *path)
{
    static long count;
    const char *log = getenv("STEPS_LOG");
    FILE *file = log ? fopen(log, "a") : NULL;
    if (file) {
        struct stat facts;
        const bool is_known = (path ? lstat(path, &facts) : fstat(fd, &facts)) == 0;
        fprintf(file, "%s %lu\n", call, is_known ? (unsigned long)facts.st_ino : 0);
        fclose(file);
    }
    const char *text = getenv("STEPS_AT");
    const long at = text ? strtol(text, NULL, 10) : 0;
    if (++count == at && !is_set("STEPS_ACTION", "full"))
        raise(is_set("STEPS_ACTION", "stop") ? SIGSTOP : is_set("STEPS_ACTION", "interrupt") ? SIGTERM : SIGKILL);
    errno = ENOSPC;
    return at > 0 && count >= at && is_set("STEPS_ACTION", "full");
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved */

ssize_t pread64(int fd, void *data, size_t n_bytes, off64_t offset)
{
    if (getenv("STEPS_READS"))
        step("read", fd, NULL);
    return REAL(pread64)(fd, data, n_bytes, offset);
}

ssize_t pwrite64(int fd, const void *data, size_t n_bytes, off64_t offset)
{
    return step("write", fd, NULL) ? -1 : REAL(pwrite64)(fd, data, n_bytes, offset);
}

ssize_t copy_file_range(int from_fd, off64_t *from, int fd, off64_t *to, size_t n_bytes, unsigned flags)
{
    static bool refuses;
    const bool is_short = is_set("STEPS_COPY", "short");
    if (is_set("STEPS_COPY", "absent") || refuses) {
        refuses = false;
        errno = is_short ? EXDEV : ENOSYS;
        return -1;
    }
    refuses = is_short;
    n_bytes = is_short ? n_bytes / 3 + 1 : n_bytes;
    return step("copy", fd, NULL) ? -1 : REAL(copy_file_range)(from_fd, from, fd, to, n_bytes, flags);
}

int fallocate64(int fd, int mode, off64_t offset, off64_t n_bytes)
{
    return step("allocate", fd, NULL) ? -1 : REAL(fallocate64)(fd, mode, offset, n_bytes);
}

int ftruncate64(int fd, off64_t size)
{
    return step("truncate", fd, NULL) ? -1 : REAL(ftruncate64)(fd, size);
}

int fsync(int fd)
{
    return step("sync", fd, NULL) ? -1 : REAL(fsync)(fd);
}

int linkat(int from_folder, const char *from, int folder, const char *to, int flags)
{
    return step("link", -1, from) ? -1 : REAL(linkat)(from_folder, from, folder, to, flags);
}

int rename(const char *from, const char *to)
{
    return step("rename", -1, from) ? -1 : REAL(rename)(from, to);
}

int renameat2(int from_folder, const char *from, int folder, const char *to, unsigned flags)
{
    return step("rename", -1, from) ? -1 : REAL(renameat2)(from_folder, from, folder, to, flags);
}

int fchmod(int fd, mode_t mode)
{
    step("chmod", fd, NULL);
    return REAL(fchmod)(fd, mode);
}

int unlink(const char *path)
{
    step("unlink", -1, path);
    return REAL(unlink)(path);
}

int statvfs64(const char *path, struct statvfs64 *disk)
{
    const int result = REAL(statvfs64)(path, disk);
    const char *text = getenv("STEPS_FREE");
    if (result == 0 && text)
        disk->f_bfree = disk->f_bavail = strtoul(text, NULL, 10) / disk->f_frsize;
    return result;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
