/* Small things that the system lacks for paths and files. A function that gives a path gives it from malloc(), or NULL
 * if memory runs out. */
#ifndef GK_LIBGGUF_FILES_H
#define GK_LIBGGUF_FILES_H

#include <stdbool.h>

/* `path` with `suffix` after it. */
char *gk_path_with(const char *path, const char *suffix);

/* The folder that `path` is in, with a slash at its end. */
char *gk_path_folder(const char *path);

/* Where opening `path` to write would put the data: past any symbolic links, even if the last leads to no file yet. */
char *gk_path_follow(const char *path);

/* Whether two paths name one file, or would once it is created. */
bool gk_paths_collide(const char *a, const char *b);

/* Waits until a file's data is on its disk. Returns 0 or an errno. */
int gk_sync_file(int fd);

#endif
