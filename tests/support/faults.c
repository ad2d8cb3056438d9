/* Preloaded into ggufkit, to count each allocation and each call that reads or changes the disk as a step, to fail one,
 * and to find what is not freed. It needs glibc 2.35.
 *
 *   FAULTS_LOG      a file that gets a line "CALL CALLER" for each step, or only "failed CALL CALLER" if one is to
 *                   fail, and at the end "leak CALL CALLER" for each block of memory that is left
 *   FAULTS_AT       the step to fail, from 1
 *   FAULTS_LASTING  if set, every allocation after that step fails too
 *   FAULTS_OWN      if set, only the calls that ggufkit makes itself are steps, and not those of its libraries */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <link.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#define REAL(name)                                                                                                     \
    ({                                                                                                                 \
        static _Atomic(__typeof__(&(name))) real;                                                                      \
        if (!atomic_load(&real))                                                                                       \
            atomic_store(&real, (__typeof__(&(name)))dlsym(RTLD_NEXT, #name));                                         \
        atomic_load(&real);                                                                                            \
    })
#define HERE ((site){__func__, __builtin_return_address(0)})

typedef struct site {
    const char *call;
    const char *caller;
} site;

static struct {
    int log;
    long at;
    bool is_lasting, is_own;
} settings;
static atomic_bool is_running;

static struct {
    void *address;
    site from;
} blocks[1 << 16];
static size_t n_blocks;
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;

static void note(const char *what, site where)
{
    Dl_info object = {.dli_fname = ""};
    dladdr(where.caller, &object);
    char line[512];
    const int n = snprintf(line, sizeof line, "%s%s %.200s+%#tx\n", what, where.call, basename(object.dli_fname),
                           where.caller - (const char *)object.dli_fbase);
    syscall(SYS_write, settings.log, line, n);
}

static bool is_own(const char *caller)
{
    struct dl_find_object object;
    if (_dl_find_object((void *)caller, &object) != 0)
        return false;
    const char *name = object.dlfo_link_map->l_name; /* empty for the program */
    return !*name || strcmp(basename(name), "llama-module.so") == 0;
}

static bool counts(site where)
{
    return is_running && (!settings.is_own || is_own(where.caller));
}

/* Takes a step. If that is to fail, it sets errno to `code`. */
static bool fails(site where, int code)
{
    static atomic_long count;
    if (!counts(where))
        return false;
    const long step = ++count;
    if (settings.at == 0 || step == settings.at)
        note(settings.at ? "failed " : "", where);
    if (step != settings.at && !(settings.is_lasting && code == ENOMEM && step > settings.at))
        return false;
    errno = code;
    return true;
}

__attribute__((weak)) void __lsan_ignore_object(const void *address);

static void *remember(void *address, site from)
{
    /* The sanitizer excuses the dynamic linker's blocks by their caller, which is now this library. */
    if (address && is_running && __lsan_ignore_object && !is_own(from.caller))
        __lsan_ignore_object(address);
    if (!address || !counts(from))
        return address;
    pthread_mutex_lock(&blocks_lock);
    if (n_blocks == sizeof blocks / sizeof *blocks)
        abort();
    blocks[n_blocks].address = address;
    blocks[n_blocks++].from = from;
    pthread_mutex_unlock(&blocks_lock);
    return address;
}

static void forget(const void *address)
{
    if (!address || n_blocks == 0)
        return;
    pthread_mutex_lock(&blocks_lock);
    size_t i = n_blocks;
    while (i > 0 && blocks[i - 1].address != address)
        i--;
    if (i > 0)
        blocks[i - 1] = blocks[--n_blocks];
    pthread_mutex_unlock(&blocks_lock);
}

__attribute__((weak)) void __lsan_do_leak_check(void);

__attribute__((constructor)) static void start(void)
{
    const char *at = getenv("FAULTS_AT");
    settings.at = at ? strtol(at, NULL, 10) : 0;
    settings.is_lasting = getenv("FAULTS_LASTING");
    settings.is_own = getenv("FAULTS_OWN") || __lsan_do_leak_check; /* a sanitizer aborts if its own calls fail */
    const char *log = getenv("FAULTS_LOG");
    settings.log = log ? open64(log, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, 0600) : -1;
    is_running = true;
}

/* Whether one of the program's variables holds a block, as they do the settings that it reads once. */
static int is_held(struct dl_phdr_info *program, size_t size, void *address)
{
    (void)size;
    for (const ElfW(Phdr) *part = program->dlpi_phdr; part < program->dlpi_phdr + program->dlpi_phnum; part++) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        const void *start = (const void *)(program->dlpi_addr + part->p_vaddr);
        if (part->p_type == PT_LOAD && part->p_flags & PF_W && memmem(start, part->p_memsz, &address, sizeof address))
            return 1;
    }
    return -1; /* the program comes first, and its libraries are not asked */
}

void __libc_freeres(void);

/* A sanitizer allocates behind this library's back, and so looks for leaks itself. */
__attribute__((destructor)) static void finish(void)
{
    is_running = false;
    if (__lsan_do_leak_check)
        return;
    if (!settings.is_own)
        __libc_freeres(); /* what the C library keeps for itself */
    for (size_t i = 0; i < n_blocks; i++)
        if (!settings.is_own || dl_iterate_phdr(is_held, blocks[i].address) < 0)
            note("leak ", blocks[i].from);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved */

/* ---- Memory ---- */

static __typeof__(&free) real_free(void)
{
    return REAL(free);
}

void *malloc(size_t size)
{
    real_free(); /* a later dlsym() may have an earlier one's message to free */
    return fails(HERE, ENOMEM) ? NULL : remember(REAL(malloc)(size), HERE);
}

void *calloc(size_t count, size_t size)
{
    return fails(HERE, ENOMEM) ? NULL : remember(REAL(calloc)(count, size), HERE);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return fails(HERE, ENOMEM) ? NULL : remember(REAL(aligned_alloc)(alignment, size), HERE);
}

void *realloc(void *address, size_t size)
{
    if (fails(HERE, ENOMEM))
        return NULL;
    forget(address);
    return remember(REAL(realloc)(address, size), HERE);
}

void free(void *address)
{
    forget(address);
    real_free()(address);
}

/* These four are here so that their steps have the caller's name, and count under a sanitizer. */
static char *copy_text(const char *text, size_t length, site where)
{
    char *copy = fails(where, ENOMEM) ? NULL : remember(REAL(calloc)(length + 1, 1), where);
    return copy ? memcpy(copy, text, length) : NULL;
}

char *strdup(const char *text)
{
    return copy_text(text, strlen(text), HERE);
}

char *strndup(const char *text, size_t most)
{
    return copy_text(text, strnlen(text, most), HERE);
}

int vasprintf(char **text, const char *format, va_list values)
{
    return fails(HERE, ENOMEM) ? -1 : REAL(vasprintf)(text, format, values);
}

int asprintf(char **text, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    const int n = fails(HERE, ENOMEM) ? -1 : REAL(vasprintf)(text, format, values);
    va_end(values);
    return n;
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *context)
{
    return fails(HERE, EAGAIN) ? EAGAIN : REAL(pthread_create)(thread, attributes, run, context);
}

/* ---- Files ---- */

#define FAILING(type, failure, name, parameters, ...)                                                                  \
    type name parameters                                                                                               \
    {                                                                                                                  \
        return fails(HERE, EIO) ? (failure) : REAL(name)(__VA_ARGS__);                                                 \
    }

/* clang-format off */
FAILING(int, -1, access, (const char *path, int mode), path, mode)
FAILING(ssize_t, -1, copy_file_range, (int a, off64_t *from, int b, off64_t *to, size_t n, unsigned flags),
        a, from, b, to, n, flags)
FAILING(int, -1, faccessat, (int folder, const char *path, int mode, int flags), folder, path, mode, flags)
FAILING(int, -1, fallocate64, (int fd, int mode, off64_t offset, off64_t n), fd, mode, offset, n)
FAILING(int, -1, fchmod, (int fd, mode_t mode), fd, mode)
FAILING(int, -1, fchown, (int fd, uid_t owner, gid_t group), fd, owner, group)
FAILING(int, EOF, fflush, (FILE *file), file)
FAILING(char *, NULL, fgets, (char *line, int size, FILE *file), line, size, file)
FAILING(ssize_t, -1, fgetxattr, (int fd, const char *name, void *value, size_t size), fd, name, value, size)
FAILING(ssize_t, -1, flistxattr, (int fd, char *names, size_t size), fd, names, size)
FAILING(int, -1, flock, (int fd, int operation), fd, operation)
FAILING(FILE *, NULL, fopen64, (const char *path, const char *mode), path, mode)
FAILING(int, -1, fsetxattr, (int fd, const char *name, const void *value, size_t size, int flags),
        fd, name, value, size, flags)
FAILING(int, -1, fstat64, (int fd, struct stat64 *facts), fd, facts)
FAILING(int, -1, fstatvfs64, (int fd, struct statvfs64 *disk), fd, disk)
FAILING(int, -1, fsync, (int fd), fd)
FAILING(int, -1, ftruncate64, (int fd, off64_t size), fd, size)
FAILING(FTS64 *, NULL, fts64_open, (char *const *roots, int flags, int (*order)(const FTSENT64 **, const FTSENT64 **)),
        roots, flags, order)
FAILING(FTSENT64 *, NULL, fts64_read, (FTS64 *walk), walk)
FAILING(int, -1, link, (const char *from, const char *to), from, to)
FAILING(int, -1, linkat, (int a, const char *from, int b, const char *to, int flags), a, from, b, to, flags)
FAILING(off64_t, -1, lseek64, (int fd, off64_t offset, int whence), fd, offset, whence)
FAILING(int, -1, lstat64, (const char *path, struct stat64 *facts), path, facts)
FAILING(int, -1, mkdir, (const char *path, mode_t mode), path, mode)
FAILING(int, -1, mkostemp64, (char *pattern, int flags), pattern, flags)
FAILING(DIR *, NULL, opendir, (const char *path), path)
FAILING(int, EIO, posix_fallocate64, (int fd, off64_t offset, off64_t n), fd, offset, n)
FAILING(ssize_t, -1, pread64, (int fd, void *data, size_t n, off64_t offset), fd, data, n, offset)
FAILING(ssize_t, -1, pwrite64, (int fd, const void *data, size_t n, off64_t offset), fd, data, n, offset)
FAILING(struct dirent64 *, NULL, readdir64, (DIR *folder), folder)
FAILING(ssize_t, -1, readlink, (const char *path, char *target, size_t size), path, target, size)
FAILING(char *, NULL, realpath, (const char *path, char *resolved), path, resolved)
FAILING(int, -1, rename, (const char *from, const char *to), from, to)
FAILING(int, -1, rmdir, (const char *path), path)
FAILING(int, -1, scandir64, (const char *path, struct dirent64 ***entries, int (*keep)(const struct dirent64 *),
        int (*order)(const struct dirent64 **, const struct dirent64 **)), path, entries, keep, order)
FAILING(int, -1, stat64, (const char *path, struct stat64 *facts), path, facts)
FAILING(int, -1, statvfs64, (const char *path, struct statvfs64 *disk), path, disk)
FAILING(int, -1, sync_file_range, (int fd, off64_t offset, off64_t n, unsigned flags), fd, offset, n, flags)
FAILING(int, -1, unlink, (const char *path), path)
/* clang-format on */

int open64(const char *path, int flags, ...)
{
    va_list more;
    va_start(more, flags);
    const mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(more, mode_t) : 0;
    va_end(more);
    return fails(HERE, EIO) ? -1 : REAL(open64)(path, flags, mode);
}

/* As in the kernel, the descriptor is gone even if this fails. */
int close(int fd)
{
    const int result = REAL(close)(fd);
    return fails(HERE, EIO) ? -1 : result;
}

size_t fread(void *data, size_t size, size_t count, FILE *file)
{
    if (!fails(HERE, EIO))
        return REAL(fread)(data, size, count, file);
    file->_flags |= _IO_ERR_SEEN;
    return 0;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
