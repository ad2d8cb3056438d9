/* An output file that appears whole or not at all. */
#ifndef GK_LIBGGUF_CONTAINER_SINK_H
#define GK_LIBGGUF_CONTAINER_SINK_H

#include <ggufkit/gguf.h>

#include <sys/stat.h>

typedef gk_status gk_relay(void *context, uint64_t offset, const void *data, size_t n_bytes, gk_error *err);

/* Callers may read `fd` and `path`. */
typedef struct gk_sink {
    int fd;
    bool force;
    bool has_temp_name;
    bool is_kept;
    bool inherits_mode;
    mode_t mode; /* the permission bits of the file that this one replaces */
    _Atomic uint64_t n_written;
    char fd_path[32]; /* how to reach a file that has no name; empty for one that was made with a name */
    char *path;
    char *directory; /* ends in a slash */
    char *temp_path;
    gk_relay *relay; /* or NULL */
    void *relay_context;

    /* What a reopened file was like. Read at once, so that a failure to read is not taken for damage. */
    bool is_reopened;
    struct stat facts;
    char start[4]; /* where the magic will be */
} gk_sink;

/* Creates `size` bytes of zeros, under no name or a temporary one. */
gk_status gk_sink_open(const char *path, uint64_t size, const gk_output_options *options, gk_sink **out, gk_error *err);

/* Any number of threads may call this at once. */
gk_status gk_sink_write(gk_sink *sink, uint64_t offset, const void *data, size_t n_bytes, gk_error *err);

/* Has the kernel copy from another file, and returns how many bytes it copied. The caller must write the rest with
 * gk_sink_write(), which reports any error. */
uint64_t gk_sink_copy(gk_sink *sink, uint64_t offset, int from_fd, uint64_t from_offset, uint64_t n_bytes);

/* These two serve a file that was opened smaller than it will be. The first fails if the file system or a limit forbids
 * that size, however much room there is. The second gives the file that size. */
gk_status gk_sink_check_size(gk_sink *sink, uint64_t size, gk_error *err);
gk_status gk_sink_resize(gk_sink *sink, uint64_t size, gk_error *err);

/* Waits until all that has been written is on the disk. After a failure, give up: a second try may report success
 * for data that was lost. Other threads may write meanwhile. */
gk_status gk_sink_sync(gk_sink *sink, gk_error *err);

/* Syncs the data, and only then writes and syncs `magic` at the start. */
gk_status gk_sink_seal(gk_sink *sink, const void *magic, size_t n_bytes, gk_error *err);

/* Gives a sealed file its name, with the permission bits of any file that it replaces. */
gk_status gk_sink_name(gk_sink *sink, gk_error *err);

/* Seals the file and then names it. */
gk_status gk_sink_publish(gk_sink *sink, const void *magic, size_t n_bytes, gk_error *err);

/* Names a sealed file as gk_sink_name() does, but only in place of the file that `old` describes. If another file has
 * the name, or that one has been written, it stays, and this fails with GK_ERR_BUSY. */
gk_status gk_sink_name_instead_of(gk_sink *sink, const struct stat *old, gk_error *err);

/* These two serve a caller that names the file itself. The first gives a sealed file an unused name, which stays when
 * the sink is closed. The second gives the file its permission bits, and accepts NULL. */
gk_status gk_sink_link(gk_sink *sink, const char *path, gk_error *err);
void gk_sink_take_mode(gk_sink *sink);

/* Removes the file, unless it has been published. Accepts NULL. */
void gk_sink_close(gk_sink *sink);

/* ---- A file that outlives its process, as PATH with a suffix. Whoever has it open holds its lock. ---- */

/* Names the file PATH with `suffix`, so that it outlives the process. Other threads may write meanwhile. */
gk_status gk_sink_keep(gk_sink *sink, const char *suffix, gk_error *err);

/* Whether a later run might succeed, and so has a use for the file. A bad weight or request would only fail again. */
static inline bool gk_may_pass(gk_status status)
{
    return status == GK_ERR_CANCELLED || status == GK_ERR_IO || status == GK_ERR_MEMORY || status == GK_ERR_EXISTS ||
           status == GK_ERR_DEVICE || status == GK_ERR_BUSY;
}

/* Closes a file that was kept or reopened, and does not remove it. Accepts NULL. */
void gk_sink_leave(gk_sink *sink);

/* Opens what an earlier run kept. *out is NULL if there is nothing, and on failure. */
gk_status gk_sink_reopen(const char *path, const char *suffix, const gk_output_options *options, gk_sink **out,
                         gk_error *err);

/* Whether a file had the four bytes of `magic` at its start when it was reopened. A shorter one counts as zeros. */
bool gk_sink_starts_with(const gk_sink *sink, const void *magic);

/* Describes the file. A reopened file is described as it was when it was reopened. */
bool gk_sink_stat(const gk_sink *sink, struct stat *file);

/* ---- A file that several processes fill ---- */

/* Opens PATH with a suffix to write, and gives it `size` bytes if it lacks them. It takes no lock and loses no data, so
 * any number of processes may do so at once. Close it with gk_sink_leave(). On failure *out is NULL. */
gk_status gk_sink_join(const char *path, const char *suffix, uint64_t size, const gk_output_options *options,
                       gk_sink **out, gk_error *err);

/* A sink with no file, which hands each write to a function. It can only be written to and closed. */
gk_status gk_sink_open_relay(gk_relay *relay, void *context, gk_sink **out, gk_error *err);

/* ---- What sink.c shares with sink_kept.c ---- */

/* Makes a sink with no file yet, which is a kept one if there is a `suffix`. Close *out even if this fails. */
gk_status gk_sink_new(const char *path, const char *suffix, const gk_output_options *options, gk_output_options *known,
                      gk_sink **out, gk_error *err);

/* Gives the file a name that nothing else has, and creates it if need be. Returns 0 or an errno. */
int gk_sink_link_as(gk_sink *sink, const char *path);

/* Gives the file `size` bytes, and the permission bits of any file that it will replace. */
gk_status gk_sink_reserve(gk_sink *sink, uint64_t size, gk_error *err);

/* Fails with `words` if `file`, which is at `path`, is an input. */
gk_status gk_refuse_input(const char *path, const struct stat *file, const gk_output_options *options,
                          const char *words, gk_error *err);

/* Follows the cause in the error of a run that can be resumed. */
#define GK_WORK_IS_KEPT "; its work is kept"

#endif
