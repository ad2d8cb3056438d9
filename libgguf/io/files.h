/* Helpers for paths and files. A function that returns a path returns it from malloc(), or NULL if memory runs out. */
#ifndef GK_LIBGGUF_IO_FILES_H
#define GK_LIBGGUF_IO_FILES_H

#include "libgguf/base/paths.h"

#include <ggufkit/base.h>

#include <dirent.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

/* `path` with `suffix` after it. */
char *gk_path_with(const char *path, const char *suffix);

/* The folder that `path` is in, with a slash at its end. */
char *gk_path_folder(const char *path);

/* Where opening `path` to write would put the data: past any symbolic links, even if the last leads to no file yet. */
char *gk_path_follow(const char *path);

/* Whether two paths name one file, or would once it is created. */
bool gk_paths_collide(const char *a, const char *b);

static inline bool gk_is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Whether both paths exist, and lead to one file. */
bool gk_is_one_file(const char *a, const char *b);

/* The seconds from `b` to `a`. */
double gk_time_difference(struct timespec a, struct timespec b);

/* Whether a file's bytes may have changed between two calls of stat(). A writer can reset the modification time, but
 * not the status-change time. So a new status-change time counts as a write, unless a new mode, owner or link count
 * explains it, or the file `was_renamed`. */
bool gk_was_written(const struct stat *before, const struct stat *now, bool was_renamed);

/* Gives a file another name, and fails with EEXIST if that is taken, unless it may `replace`. Returns 0 or an errno. */
int gk_move_file(const char *from, const char *to, bool replace);

/* Removes a name, which need not exist. */
gk_status gk_remove_file(const char *path, gk_error *err);

/* Whether `path` is known to lead to no file, or to a file other than `fd`. This happens when someone removes the
 * working file of a run that looks dead, and a second run then creates its own under that name. */
bool gk_has_lost_name(int fd, const char *path);

/* Removes the name of an open file, unless it has lost that name. */
void gk_remove_open_file(int fd, const char *path);

/* Whether an errno reports a failure of the system itself, and so says nothing about the file. */
bool gk_is_no_answer(int code);

/* Whether a file exists and this process may use it in access()'s `mode`. Fails only if the system cannot tell. */
gk_status gk_path_allows(const char *path, int mode, bool *allows, gk_error *err);

/* Writes all the bytes. Returns 0 or an errno. */
int gk_write_at(int fd, uint64_t offset, const void *data, size_t n_bytes);

/* Waits until a file's data is on its disk. Returns 0 or an errno. */
int gk_sync_file(int fd);

/* Does gk_write_at() and then gk_sync_file(). */
static inline int gk_write_synced(int fd, uint64_t offset, const void *data, size_t n_bytes)
{
    const int code = gk_write_at(fd, offset, data, n_bytes);
    return code ? code : gk_sync_file(fd);
}

/* Makes the names in a folder durable. Many systems cannot, so a failure is not reported. */
void gk_sync_folder(const char *folder);

/* Whether `size` is above this process's limit on the size of a file. */
bool gk_passes_size_limit(uint64_t size);

/* Gives a file another's owner, group and extended attributes, among them its access list, as far as it may. */
void gk_copy_attributes(int to_fd, int from_fd);

/* ---- Files that lie beside an output while it is made, and that one run at a time may hold ---- */

/* Opens a regular file to read and write, and locks it until it is closed or the process ends. Fails with GK_ERR_BUSY
 * if another run holds it. A file that does not exist is created if `create`; otherwise *fd is -1, as on failure. */
gk_status gk_open_locked(const char *path, bool create, int *fd, gk_error *err);

/* The same lock on a file that is about to be replaced, which is opened only to read. */
gk_status gk_open_locked_to_read(const char *path, int *fd, gk_error *err);

/* Whether a run holds the file. Any number of processes may ask at once. */
bool gk_is_locked(const char *path);

/* Returns a folder's next entry, or NULL at its end or on a failure, whose errno goes to `code`. A NULL listing has no
 * entries, and leaves `code` as it is. */
const struct dirent *gk_next_entry(DIR *listing, int *code);

#endif
