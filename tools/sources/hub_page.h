/* The addresses of the hub's web pages, which people paste from a browser in place of a model's. */
#ifndef GK_TOOLS_SOURCES_HUB_PAGE_H
#define GK_TOOLS_SOURCES_HUB_PAGE_H

#include "tools/sources/remote.h"

/* As cli_remote_open(), but for such a page the error says what to give instead. Close *out even after a failure. */
gk_status cli_open_unless_page(const cli_client *client, const char *url, gk_transport_file *file, cli_remote **out,
                               gk_error *err);

#endif
