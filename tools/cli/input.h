/* Opening the file, URL or hf:// name that a user gives as a command's input. */
#ifndef GK_TOOLS_CLI_INPUT_H
#define GK_TOOLS_CLI_INPUT_H

#include <ggufkit/transport.h>

/* main() creates the one transport that all inputs share, and frees it. */
gk_status cli_transport_create(gk_error *err);
void cli_transport_free(void);
const gk_transport *cli_transport(void);

/* Makes reads of URLs and gzip files fail with GK_ERR_CANCELLED from now on. A signal handler may call it. */
void cli_cancel_reads(void);

gk_status cli_open_model(const char *name, gk_model **out, gk_error *err);

#endif
