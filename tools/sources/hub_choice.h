/* Choosing the only model among a repository's files. */
#ifndef GK_TOOLS_SOURCES_HUB_CHOICE_H
#define GK_TOOLS_SOURCES_HUB_CHOICE_H

#include "tools/sources/hub_name.h"

#include <jansson.h>

/* The files under a folder of the cache, in the form of the hub's list: an array of {"rfilename": PATH}.
 * Release *out even if this fails. */
gk_status cli_hub_list_folder(const char *folder, json_t **out, gk_error *err);

/* Replaces the name's folder with the one GGUF file or first shard under it. Imatrices, projectors and draft heads
 * count only if there is nothing else. An error lists several, and calls the folder `place`. */
gk_status cli_hub_choose(const json_t *files, const char *place, cli_hub_name *name, gk_error *err);

#endif
