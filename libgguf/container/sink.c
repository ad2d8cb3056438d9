#include "libgguf/container/sink.h"

#include "libgguf/base/error.h"
#include "libgguf/base/options.h"
#include "libgguf/container/model.h"
#include "libgguf/io/files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* The tests also build this file with GK_POSIX_ONLY, to run what other systems get. */
#if defined(__linux__) && !defined(GK_POSIX_ONLY)
#define USE_LINUX 1
#else
#define USE_LINUX 0
#endif

enum {
    WRITEBACK_STEP = 8 << 20, /* large enough for long disk requests, and small enough for a short last sync */
    TEMP_NAME_BYTES = 64,
    TEMP_NAME_TRIES = 1000,
};

/* ---- What may be written ---- */

gk_status gk_refuse_input(const char *path, const struct stat *file, const gk_output_options *options,
                          const char *words, gk_error *err)
{
    bool is_input = options->source && gk_model_has_file(options->source, file);
    for (const char *const *name = options->inputs; name && *name && !is_input; name++) {
        struct stat input;
        if (stat(*name, &input) == 0)
            is_input = gk_is_same_file(&input, file);
        else if (gk_is_no_answer(errno))
            return gk_fail_system(err, errno, "%s: cannot open", *name);
    }
    return is_input ? gk_fail(err, GK_ERR_ARGUMENT, "%s: %s", path, words) : GK_OK;
}

static gk_status fail_exists(const char *path, gk_error *err)
{
    return gk_fail(err, GK_ERR_EXISTS, "%s: the output already exists", path);
}

gk_status gk_output_check(const char *path, const gk_output_options *options, gk_error *err)
{
    gk_output_options known;
    GK_TRY(gk_copy_options(&known, sizeof known, options, err));
    if (!*path)
        return gk_fail(err, GK_ERR_ARGUMENT, "the output's name is empty");

    struct stat file;
    if (stat(path, &file) == 0) {
        GK_TRY(gk_refuse_input(path, &file, &known, "the output is the same file as the input", err));
        if (!S_ISREG(file.st_mode))
            return gk_fail(err, GK_ERR_ARGUMENT, "%s: the output is a %s, not a regular file", path,
                           S_ISDIR(file.st_mode) ? "directory" : "device or a pipe");
    } else if (gk_is_no_answer(errno)) {
        return gk_fail_system(err, errno, "%s: cannot create", path);
    }
    bool exists = lstat(path, &file) == 0; /* as a link to nothing does */
    if (!exists && errno != ENOENT)
        return gk_fail_system(err, errno, "%s: cannot create", path);
    if (exists && !known.force)
        return fail_exists(path, err);

    char *directory = gk_path_folder(path);
    if (!directory)
        return gk_fail_memory(err);
    int code = faccessat(AT_FDCWD, directory, W_OK | X_OK, AT_EACCESS) == 0 ? 0 : errno;
    gk_status status = GK_OK;
    if (code == ENOENT)
        status = gk_fail(err, GK_ERR_IO, "%s: cannot create: the folder %s does not exist", path, directory);
    else if (code)
        status = gk_fail_system(err, code, "%s: cannot create", path);
    free(directory);
    return status;
}

/* ---- Creating. From here on, a function that returns an int gives 0 or an errno. ---- */

/* A file with no name vanishes with the process, however that ends. */
static bool create_unnamed(gk_sink *sink)
{
#if USE_LINUX
    sink->fd = open(sink->directory, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (sink->fd < 0)
        return false;
    snprintf(sink->fd_path, sizeof sink->fd_path, "/proc/self/fd/%d", sink->fd);
    if (access(sink->fd_path, F_OK) == 0)
        return true;
    close(sink->fd);
#endif
    sink->fd = -1;
    sink->fd_path[0] = '\0';
    return false;
}

int gk_sink_link_as(gk_sink *sink, const char *path)
{
    if (sink->fd < 0) {
        sink->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        return sink->fd < 0 ? errno : 0;
    }
    const char *from = sink->has_temp_name ? sink->temp_path : sink->fd_path;
    return linkat(AT_FDCWD, from, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0 ? 0 : errno;
}

static int take_temp_name(gk_sink *sink)
{
    int code = EEXIST;
    for (int i = 0; i < TEMP_NAME_TRIES && code == EEXIST; i++) {
        snprintf(sink->temp_path, strlen(sink->directory) + TEMP_NAME_BYTES, "%sggufkit-%ld-%d.tmp", sink->directory,
                 (long)getpid(), i);
        code = gk_sink_link_as(sink, sink->temp_path);
    }
    sink->has_temp_name = code == 0;
    return code;
}

/* Finds a full disk or a size limit now, and not an hour into the job. */
static int reserve(int fd, uint64_t size)
{
    if (gk_passes_size_limit(size))
        return EFBIG; /* without raising SIGXFSZ */
#if USE_LINUX
    int code;
    do
        code = fallocate(fd, 0, 0, (off_t)size) == 0 ? 0 : errno;
    while (code == EINTR);
    if (code == 0 || code == ENOSPC || code == EDQUOT || code == EFBIG)
        return code;
#endif
    /* Not posix_fallocate(), which may write every block of the file once more. */
    struct statvfs disk;
    if (fstatvfs(fd, &disk) == 0 && disk.f_blocks && disk.f_frsize && size / disk.f_frsize > disk.f_bfree)
        return ENOSPC;
    return ftruncate(fd, (off_t)size) == 0 ? 0 : errno;
}

/* Copies the permission bits of the file that this one will replace. The owner keeps access until the file is
 * published, so that a later run can resume it. A file system that has no modes refuses the change, which is
 * harmless. */
static void inherit_mode(gk_sink *sink)
{
    struct stat old;
    if (!sink->force || lstat(sink->path, &old) != 0 || !S_ISREG(old.st_mode))
        return;
    sink->inherits_mode = true;
    sink->mode = old.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO);
    fchmod(sink->fd, sink->mode | S_IRUSR | S_IWUSR);
}

gk_status gk_sink_reserve(gk_sink *sink, uint64_t size, gk_error *err)
{
    inherit_mode(sink);
    const int code = reserve(sink->fd, size);
    return code ? gk_fail_system(err, code, "%s: cannot write %" PRIu64 " bytes", sink->path, size) : GK_OK;
}

gk_status gk_sink_new(const char *path, const char *suffix, const gk_output_options *options, gk_output_options *known,
                      gk_sink **out, gk_error *err)
{
    GK_TRY(gk_copy_options(known, sizeof *known, options, err));
    gk_sink *sink = *out = calloc(1, sizeof *sink);
    if (!sink)
        return gk_fail_memory(err);
    sink->fd = -1;
    sink->force = known->force;
    sink->is_kept = suffix != NULL;
    if (!(sink->path = strdup(path)) || !(sink->directory = gk_path_folder(path)))
        return gk_fail_memory(err);
    sink->temp_path = suffix ? gk_path_with(path, suffix) : malloc(strlen(sink->directory) + TEMP_NAME_BYTES);
    return sink->temp_path ? GK_OK : gk_fail_memory(err);
}

static gk_status create(gk_sink *sink, uint64_t size, gk_error *err)
{
    const int code = create_unnamed(sink) ? 0 : take_temp_name(sink);
    return code ? gk_fail_system(err, code, "%s: cannot create", sink->path) : gk_sink_reserve(sink, size, err);
}

gk_status gk_sink_open(const char *path, uint64_t size, const gk_output_options *options, gk_sink **out, gk_error *err)
{
    *out = NULL;
    GK_TRY(gk_output_check(path, options, err));
    gk_output_options known;
    gk_sink *sink = NULL;
    gk_status status = gk_sink_new(path, NULL, options, &known, &sink, err);
    if (status == GK_OK)
        status = create(sink, size, err);
    if (status == GK_OK)
        *out = sink;
    else
        gk_sink_close(sink);
    return status;
}

gk_status gk_sink_open_relay(gk_relay *relay, void *context, gk_sink **out, gk_error *err)
{
    if (!(*out = malloc(sizeof **out)))
        return gk_fail_memory(err);
    **out = (gk_sink){.fd = -1, .relay = relay, .relay_context = context};
    return GK_OK;
}

/* ---- Writing ---- */

/* Left alone, the system would keep the data in memory until the last sync, and the disk would sit idle
 * while the caller computes. The last page is left out, since the next write may share it. */
static void start_writeback(gk_sink *sink, uint64_t offset, size_t n_bytes)
{
    uint64_t before = atomic_fetch_add(&sink->n_written, n_bytes);
    if (before / WRITEBACK_STEP == (before + n_bytes) / WRITEBACK_STEP)
        return;
#if USE_LINUX
    const uint64_t largest_page = 2 << 20;
    uint64_t end = (offset + n_bytes) / largest_page * largest_page;
    if (end)
        sync_file_range(sink->fd, 0, (off_t)end, SYNC_FILE_RANGE_WRITE); /* fsync() reports any failure */
#else
    (void)offset;
#endif
}

gk_status gk_sink_write(gk_sink *sink, uint64_t offset, const void *data, size_t n_bytes, gk_error *err)
{
    if (sink->relay)
        return sink->relay(sink->relay_context, offset, data, n_bytes, err);
    const int code = gk_write_at(sink->fd, offset, data, n_bytes);
    if (code)
        return gk_fail_system(err, code, "%s: cannot write", sink->path);
    start_writeback(sink, offset, n_bytes);
    return GK_OK;
}

uint64_t gk_sink_copy(gk_sink *sink, uint64_t offset, int from_fd, uint64_t from_offset, uint64_t n_bytes)
{
    uint64_t done = 0;
#if USE_LINUX
    while (done < n_bytes) {
        off_t from = (off_t)(from_offset + done);
        off_t to = (off_t)(offset + done);
        const ssize_t n = copy_file_range(from_fd, &from, sink->fd, &to, (size_t)(n_bytes - done), 0);
        if (n > 0)
            done += (uint64_t)n;
        else if (n == 0 || errno != EINTR)
            break;
    }
#else
    (void)from_fd, (void)from_offset, (void)n_bytes;
#endif
    start_writeback(sink, offset, done);
    return done;
}

/* Seeking meets a file system's limit, such as FAT's 4 GiB, and takes no room. */
gk_status gk_sink_check_size(gk_sink *sink, uint64_t size, gk_error *err)
{
    if (gk_passes_size_limit(size) || (lseek(sink->fd, (off_t)size, SEEK_SET) < 0 && errno == EINVAL))
        return gk_fail_system(err, EFBIG, "%s: cannot write %" PRIu64 " bytes", sink->path, size);
    return GK_OK;
}

gk_status gk_sink_resize(gk_sink *sink, uint64_t size, gk_error *err)
{
    return ftruncate(sink->fd, (off_t)size) == 0 ? GK_OK : gk_fail_system(err, errno, "%s: cannot write", sink->path);
}

/* ---- Publishing ---- */

gk_status gk_sink_sync(gk_sink *sink, gk_error *err)
{
    const int code = gk_sync_file(sink->fd);
    return code ? gk_fail_system(err, code, "%s: cannot write", sink->path) : GK_OK;
}

static int replace(gk_sink *sink)
{
    int code = sink->has_temp_name ? 0 : take_temp_name(sink);
    if (code)
        return code;
    if (rename(sink->temp_path, sink->path) != 0)
        return errno;
    sink->has_temp_name = false;
    return 0;
}

/* For a file system with no hard links, such as exFAT: an empty file holds the name for a moment. */
static int claim_and_replace(gk_sink *sink)
{
    int claim = open(sink->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (claim < 0)
        return errno;
    close(claim);
    int code = replace(sink);
    if (code)
        unlink(sink->path);
    return code;
}

/* A file is linked or renamed through its temporary name, so that name must still lead to it. */
static gk_status check_temp_name(const gk_sink *sink, gk_error *err)
{
    if (!sink->has_temp_name || !gk_has_lost_name(sink->fd, sink->temp_path))
        return GK_OK;
    return gk_fail(err, GK_ERR_ARGUMENT, "%s: its working file, %s, was removed or replaced during the run", sink->path,
                   sink->temp_path);
}

gk_status gk_sink_seal(gk_sink *sink, const void *magic, size_t n_bytes, gk_error *err)
{
    inherit_mode(sink); /* again, for a file that was reopened, or an old one that has changed */
    if (!sink->is_kept) /* so that it never has its name without them */
        gk_sink_take_mode(sink);
    GK_TRY(gk_sink_sync(sink, err));
    GK_TRY(gk_sink_write(sink, 0, magic, n_bytes, err));
    return gk_sink_sync(sink, err);
}

void gk_sink_take_mode(gk_sink *sink)
{
    if (sink && sink->inherits_mode)
        fchmod(sink->fd, sink->mode);
}

gk_status gk_sink_link(gk_sink *sink, const char *path, gk_error *err)
{
    GK_TRY(check_temp_name(sink, err));
    int code = gk_sink_link_as(sink, path);
    if (code && code != EEXIST && sink->has_temp_name) { /* no hard links here */
        code = rename(sink->temp_path, path) == 0 ? 0 : errno;
        sink->has_temp_name = code != 0;
    }
    return code ? gk_fail_system(err, code, "%s: cannot create", path) : GK_OK;
}

gk_status gk_sink_name(gk_sink *sink, gk_error *err)
{
    GK_TRY(check_temp_name(sink, err));
    int code = gk_sink_link_as(sink, sink->path); /* unlike rename(), this never replaces a file */
    if (code && sink->force)
        code = replace(sink);
    else if (code && code != EEXIST && sink->has_temp_name)
        code = claim_and_replace(sink);
    if (code == EEXIST && !sink->force)
        return fail_exists(sink->path, err);
    if (code)
        return gk_fail_system(err, code, "%s: cannot create", sink->path);
    gk_sink_take_mode(sink);
    gk_sync_folder(sink->directory);
    return GK_OK;
}

gk_status gk_sink_publish(gk_sink *sink, const void *magic, size_t n_bytes, gk_error *err)
{
    GK_TRY(gk_sink_seal(sink, magic, n_bytes, err));
    return gk_sink_name(sink, err);
}

static int exchange_names(const gk_sink *sink)
{
#if USE_LINUX
    return renameat2(AT_FDCWD, sink->temp_path, AT_FDCWD, sink->path, RENAME_EXCHANGE) == 0 ? 0 : errno;
#else
    (void)sink;
    return ENOSYS;
#endif
}

static gk_status require_file(const gk_sink *sink, const char *path, const struct stat *wanted, bool was_renamed,
                              gk_error *err)
{
    struct stat file;
    const bool exists = lstat(path, &file) == 0;
    if (!exists && errno != ENOENT)
        return gk_fail_system(err, errno, "%s: cannot open", sink->path);
    if (!exists || !gk_is_same_file(&file, wanted) || gk_was_written(wanted, &file, was_renamed))
        return gk_fail(err, GK_ERR_BUSY, "%s: something else has changed the model since it was read", sink->path);
    return GK_OK;
}

/* Another file may take the name at any moment after a look at it. Exchanging the names shows which file had it, and
 * can be undone. Where the system cannot do that, the look comes just before a plain rename. */
gk_status gk_sink_name_instead_of(gk_sink *sink, const struct stat *old, gk_error *err)
{
    int code = sink->has_temp_name ? 0 : take_temp_name(sink);
    if (code == 0) {
        GK_TRY(check_temp_name(sink, err));
        GK_TRY(require_file(sink, sink->path, old, false, err));
        code = exchange_names(sink);
    }
    if (code == 0) {
        const gk_status status = require_file(sink, sink->temp_path, old, true, err);
        if (status != GK_OK && exchange_names(sink) != 0) {
            sink->has_temp_name = false; /* the file with that name is not ours to remove */
            return gk_fail_system(err, errno, "%s: cannot put back the file that had this name, which is now %s",
                                  sink->path, sink->temp_path);
        }
        GK_TRY(status);
        unlink(sink->temp_path); /* the old file */
        sink->has_temp_name = false;
    } else if (code == EINVAL || code == ENOSYS) {
        code = replace(sink);
    }
    if (code)
        return gk_fail_system(err, code, "%s: cannot create", sink->path);
    gk_sync_folder(sink->directory);
    return GK_OK;
}

void gk_sink_close(gk_sink *sink)
{
    if (!sink)
        return;
    if (sink->has_temp_name) /* while we still hold its lock */
        gk_remove_open_file(sink->fd, sink->temp_path);
    if (sink->fd >= 0)
        close(sink->fd);
    free(sink->path);
    free(sink->directory);
    free(sink->temp_path);
    free(sink);
}

gk_status gk_output_save(const char *path, const void *data, size_t n_bytes, const gk_output_options *options,
                         gk_error *err)
{
    gk_output_options known;
    GK_TRY(gk_copy_options(&known, sizeof known, options, err));
    if (known.source)
        GK_TRY(gk_model_check_files(known.source, err));
    gk_sink *sink;
    gk_status status = gk_sink_open(path, n_bytes, options, &sink, err);
    if (sink)
        status = gk_sink_publish(sink, data, n_bytes, err);
    gk_sink_close(sink);
    return status;
}
