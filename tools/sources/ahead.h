/* Reading remote files in bulk. The longer reads have followed one another, the larger the pieces that are fetched, and
 * the further ahead, on threads of their own. All files share one cache, whose size is bounded. */
#ifndef GK_TOOLS_SOURCES_AHEAD_H
#define GK_TOOLS_SOURCES_AHEAD_H

#include "tools/sources/remote.h"

/* Any number of threads may call this at once. */
gk_status cli_ahead_read(cli_remote *remote, uint64_t offset, void *buffer, size_t n_bytes, gk_error *err);

/* Stops the remote, and drops its pieces. Call it before closing one. */
void cli_ahead_forget(cli_remote *remote);

#endif
