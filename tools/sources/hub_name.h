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

/* No part can lead out of a folder that it is joined to. */
typedef struct cli_hub_name {
    bool is_dataset;
    char owner[CLI_HUB_PART_BYTES];
    char repository[CLI_HUB_PART_BYTES];
    char revision[CLI_HUB_PART_BYTES];
    char file[CLI_HUB_FILE_BYTES]; /* or "", or a folder with a slash at its end */
    size_t prefix_length;          /* of the name, up to the slash before the file */
} cli_hub_name;

gk_status cli_hub_name_parse(const char *text, cli_hub_name *name, gk_error *err);

/* Fails for a path that is too long, or has "." or ".." in it. */
gk_status cli_hub_name_set_file(cli_hub_name *name, const char *file, gk_error *err);

#endif
