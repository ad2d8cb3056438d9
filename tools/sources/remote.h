/* A file at an https:// or http:// URL, read at offsets. From a server that ignores ranges it is downloaded once, as
 * far as it is read, into a temporary file. */
#ifndef GK_TOOLS_SOURCES_REMOTE_H
#define GK_TOOLS_SOURCES_REMOTE_H

#include "tools/sources/request.h"

#include <ggufkit/transport.h>

typedef struct cli_remote cli_remote;

/* Sets the size, the version and the flags of `file`. A server that stays down gives GK_ERR_BUSY. A file of more than
 * `most` bytes is refused. The client is copied, and its second stop is the remote's own. Close *out even after a
 * failure, when it may be NULL. */
gk_status cli_remote_open(const cli_client *client, const char *url, uint64_t most, gk_transport_file *file,
                          cli_remote **out, gk_error *err);

uint64_t cli_remote_size(const cli_remote *remote);

/* This works on a remote that failed to open too. */
const cli_hub_facts *cli_remote_hub_facts(const cli_remote *remote);

/* Says, before any read, that the file cannot change. If `url` is not NULL, the remote takes it over from malloc(), and
 * sends later requests there. */
void cli_remote_fix(cli_remote *remote, char *url);

/* Fetches just those bytes. Any number of threads may call this at once. */
gk_status cli_remote_read(cli_remote *remote, uint64_t offset, void *buffer, size_t n_bytes, gk_error *err);

/* Fails if this file, or any that is closed by now, has changed on its server. */
gk_status cli_remote_recheck(cli_remote *remote, gk_error *err);

/* Cancels every read, present and to come. */
void cli_remote_stop(cli_remote *remote);

/* Accepts NULL. */
void cli_remote_close(cli_remote *remote);

#endif
