/* Names of the form hf://[kind/]owner/name[@revision][/file]. */
#ifndef GK_TOOLS_SOURCES_HUB_H
#define GK_TOOLS_SOURCES_HUB_H

#include "tools/sources/hub_settings.h"
#include "tools/sources/remote.h"

#define CLI_HUB_SCHEME "hf://"

/* Either the remote or the local path is set. The strings are from malloc(). */
typedef struct cli_input {
    cli_remote *remote;
    char *local_path;
    char *name; /* with the file that was chosen, or NULL */
} cli_input;

/* Opens the file on the hub, or finds it in the hub's cache. With no file, or a folder with a slash at its end, it
 * takes the only model there. The hub's first answer says which commit a revision is, and all later files are of that
 * commit too. The cache's own record of a revision is used only offline, with a warning. The caller frees what `input`
 * holds, even after a failure. */
gk_status cli_hub_open(const cli_hub_settings *settings, const cli_client *client, const char *name,
                       gk_transport_file *file, cli_input *input, gk_error *err);

#endif
