/* Choosing the only model among a repository's files. */
#ifndef GK_LIBGGUF_REMOTE_HUB_CHOICE_H
#define GK_LIBGGUF_REMOTE_HUB_CHOICE_H

#include "libgguf/remote/hub_name.h"

#include <jansson.h>

/* Lists the files under a folder of the cache as the hub would: in an array of {"rfilename": PATH}.
 * Release *out even if this fails. */
gk_status gk_hub_list_folder(const char *folder, json_t **out, gk_error *err);

/* Replaces the name's folder with the one GGUF file or first shard under it. Imatrices, projectors and draft heads
 * count only if there is nothing else. If there are several models, the error lists them, and calls the folder `place`.
 */
gk_status gk_hub_choose(const json_t *files, const char *place, gk_hub_name *name, gk_error *err);

#endif
