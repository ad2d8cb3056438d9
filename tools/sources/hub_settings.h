/* The Hugging Face hub's environment variables and token file, read as its own clients read them. */
#ifndef GK_TOOLS_SOURCES_HUB_SETTINGS_H
#define GK_TOOLS_SOURCES_HUB_SETTINGS_H

#include <ggufkit/base.h>

#include <stdbool.h>

typedef struct cli_hub_settings {
    char *endpoint; /* with no slash at its end */
    char *cache;
    char *token; /* or NULL */
    double timeout;
    bool is_offline;
} cli_hub_settings;

/* They are read once, and last as long as the process. */
gk_status cli_hub_settings_get(const cli_hub_settings **out, gk_error *err);

#endif
