/* Confirming, before an output is published, that the files read from URLs are still those on their servers. A stream
 * sees a change only while it reads, which is not enough for a set of files, or for a server that names no version. */
#ifndef GK_TOOLS_SOURCES_RECHECK_H
#define GK_TOOLS_SOURCES_RECHECK_H

#include "tools/sources/stream.h"

/* Keeps a digest of bytes that were read. Any number of threads may call this at once. */
gk_status cli_recheck_note(cli_resource *resource, uint64_t offset, const void *bytes, size_t n_bytes, gk_error *err);

/* Takes over the resource of a file that is closed or was missing, so that the next cli_recheck() covers it too. */
void cli_recheck_later(cli_resource *resource);

/* Fails if this file, or one that was left for later, has changed. */
gk_status cli_recheck(cli_resource *resource, gk_error *err);

#endif
