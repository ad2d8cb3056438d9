/* Files that lie beside an output while it is made, and that one run at a time may hold. */
#ifndef GK_LIBGGUF_IO_LOCK_H
#define GK_LIBGGUF_IO_LOCK_H

#include <ggufkit/base.h>

#include <stdbool.h>

/* Opens a regular file to read and write, and locks it until it is closed or the process ends. Fails with GK_ERR_BUSY
 * if another run holds it. A file that does not exist is created if `create`; otherwise *fd is -1, as on failure. */
gk_status gk_open_locked(const char *path, bool create, int *fd, gk_error *err);

/* The same lock on a file that is about to be replaced, which is opened only to read. */
gk_status gk_open_locked_to_read(const char *path, int *fd, gk_error *err);

/* Whether a run holds the file. Any number of processes may ask at once. */
bool gk_is_locked(const char *path);

#endif
