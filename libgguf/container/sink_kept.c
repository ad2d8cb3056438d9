/* Sinks whose files outlive a process, so that a later run can resume them or several processes can fill them. */
#include "libgguf/base/error.h"
#include "libgguf/container/sink.h"
#include "libgguf/io/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

gk_status gk_sink_keep(gk_sink *sink, const char *suffix, gk_error *err)
{
    char *partial = gk_path_with(sink->path, suffix);
    if (!partial)
        return gk_fail_memory(err);
    flock(sink->fd, LOCK_EX | LOCK_NB); /* before it has a name by which another run could find it */
    int code = gk_sink_link_as(sink, partial);
    if (sink->has_temp_name && code == 0)
        unlink(sink->temp_path);
    else if (sink->has_temp_name && code != EEXIST) /* no hard links here */
        code = rename(sink->temp_path, partial) == 0 ? 0 : errno;
    if (code) {
        const gk_status status = gk_fail_system(err, code, "%s: cannot create", partial);
        free(partial);
        return status;
    }
    free(sink->temp_path);
    sink->temp_path = partial;
    sink->is_kept = true;
    sink->has_temp_name = true;
    gk_sync_folder(sink->directory);
    return GK_OK;
}

void gk_sink_leave(gk_sink *sink)
{
    if (sink)
        sink->has_temp_name = false;
    gk_sink_close(sink);
}

static gk_status stat_partial(const gk_sink *sink, const gk_output_options *options, struct stat *partial,
                              gk_error *err)
{
    if (fstat(sink->fd, partial) != 0)
        return gk_fail_system(err, errno, "%s: cannot open", sink->temp_path);
    return gk_refuse_input(sink->temp_path, partial, options, "the output needs this name, which an input has", err);
}

/* Opens the partial file of an earlier run, and sets has_temp_name if there is one to resume. */
static gk_status find_partial(gk_sink *sink, const gk_output_options *options, gk_error *err)
{
    GK_TRY(gk_open_locked(sink->temp_path, false, &sink->fd, err));
    if (sink->fd < 0)
        return GK_OK;
    sink->is_reopened = true;
    GK_TRY(stat_partial(sink, options, &sink->facts, err));
    if (pread(sink->fd, sink->start, sizeof sink->start, 0) < 0)
        return gk_fail_system(err, errno, "%s: cannot read", sink->temp_path);
    struct stat output;
    const bool has_output = lstat(sink->path, &output) == 0;
    if (!has_output && gk_is_no_answer(errno))
        return gk_fail_system(err, errno, "%s: cannot open", sink->path);
    /* Publishing links the new name, and then removes this one. */
    if (has_output && output.st_ino == sink->facts.st_ino)
        unlink(sink->temp_path);
    else
        sink->has_temp_name = true;
    return GK_OK;
}

gk_status gk_sink_reopen(const char *path, const char *suffix, const gk_output_options *options, gk_sink **out,
                         gk_error *err)
{
    *out = NULL;
    gk_output_options known;
    gk_sink *sink = NULL;
    gk_status status = gk_sink_new(path, suffix, options, &known, &sink, err);
    if (status == GK_OK)
        status = find_partial(sink, &known, err);
    if (status == GK_OK && sink->has_temp_name)
        *out = sink;
    else
        gk_sink_close(sink);
    return status;
}

bool gk_sink_starts_with(const gk_sink *sink, const void *magic)
{
    return memcmp(sink->start, magic, sizeof sink->start) == 0;
}

bool gk_sink_stat(const gk_sink *sink, struct stat *file)
{
    *file = sink->facts;
    return sink->is_reopened || fstat(sink->fd, file) == 0;
}

/* ---- Filled by several processes ---- */

static gk_status join(gk_sink *sink, uint64_t size, const gk_output_options *options, gk_error *err)
{
    sink->fd = open(sink->temp_path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
    if (sink->fd < 0)
        return gk_fail_system(err, errno, "%s: cannot create", sink->temp_path);
    struct stat partial;
    GK_TRY(stat_partial(sink, options, &partial, err));
    if ((uint64_t)partial.st_size >= size)
        return (uint64_t)partial.st_size == size ? GK_OK : gk_sink_resize(sink, size, err);
    GK_TRY(gk_sink_reserve(sink, size, err));
    gk_sync_folder(sink->directory);
    return GK_OK;
}

gk_status gk_sink_join(const char *path, const char *suffix, uint64_t size, const gk_output_options *options,
                       gk_sink **out, gk_error *err)
{
    *out = NULL;
    gk_output_options known;
    gk_sink *sink = NULL;
    gk_status status = gk_sink_new(path, suffix, options, &known, &sink, err);
    if (status == GK_OK)
        status = join(sink, size, &known, err);
    if (status == GK_OK)
        *out = sink;
    else
        gk_sink_close(sink);
    return status;
}
