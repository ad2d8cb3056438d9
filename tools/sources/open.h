/* Opening what a user names as a command's input. */
#ifndef GK_TOOLS_SOURCES_OPEN_H
#define GK_TOOLS_SOURCES_OPEN_H

#include <ggufkit/transport.h>

/* Reads https://, http:// and hf:// names. It lasts as long as the process, and costs nothing until it opens one. */
const gk_transport *cli_transport(void);

/* Makes the transport's reads, and those of gzip files, fail with GK_ERR_CANCELLED from now on. A command that catches
 * signals calls this in its handler, or else a stalled server would keep it waiting. */
void cli_cancel_reads(void);

gk_status cli_open_model(const char *name, gk_model **out, gk_error *err);

#endif
