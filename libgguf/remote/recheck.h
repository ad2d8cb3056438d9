/* Confirming, before an output is published, that the files read from URLs have not changed on their servers. A stream
 * notices a change only while it reads, which is not enough for a set of files, or for a server that names no version.
 */
#ifndef GK_LIBGGUF_REMOTE_RECHECK_H
#define GK_LIBGGUF_REMOTE_RECHECK_H

#include "libgguf/remote/stream.h"

/* Keeps a digest of bytes that were read. Any number of threads may call this at once. */
gk_status gk_recheck_note(gk_resource *resource, uint64_t offset, const void *bytes, size_t n_bytes, gk_error *err);

/* Takes ownership of the resource of a closed or missing file, so that the session's next gk_recheck() covers it. */
void gk_recheck_later(gk_resource *resource);

/* Fails if this file, or one that was passed to gk_recheck_later(), has changed. */
gk_status gk_recheck(gk_resource *resource, gk_error *err);

void gk_recheck_free_closed(gk_session *session);

#endif
