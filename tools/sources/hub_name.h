/* The parts of an hf:// name. */
#ifndef GK_TOOLS_SOURCES_HUB_NAME_H
#define GK_TOOLS_SOURCES_HUB_NAME_H

#include <ggufkit/base.h>

#include <stdbool.h>
#include <stddef.h>

enum {
    CLI_HUB_PART_BYTES = 256,
    CLI_HUB_FILE_BYTES = 1024,
};

typedef struct cli_hub_kind {
    const char *plural;     /* as in the name, the hub's API and its cache: "datasets" */
    const char *url_prefix; /* before the owner, in the URL of a file */
    bool is_bucket;         /* which has no commits, and so no cache */
} cli_hub_kind;

/* No part can lead out of a folder that it is joined to. */
typedef struct cli_hub_name {
    const cli_hub_kind *kind;
    char owner[CLI_HUB_PART_BYTES];
    char repository[CLI_HUB_PART_BYTES];
    char revision[CLI_HUB_PART_BYTES]; /* "" for a bucket */
    char file[CLI_HUB_FILE_BYTES];     /* or "", or a folder with a slash at its end */
    size_t prefix_length;              /* of the name, up to the slash before the file */
} cli_hub_name;

gk_status cli_hub_name_parse(const char *text, cli_hub_name *name, gk_error *err);

/* Fails for a path that is too long, or has "." or ".." in it. */
gk_status cli_hub_name_set_file(cli_hub_name *name, const char *file, gk_error *err);

#endif
