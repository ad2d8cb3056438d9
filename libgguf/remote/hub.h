/* Opening files on the Hugging Face hub. */
#ifndef GK_LIBGGUF_REMOTE_HUB_H
#define GK_LIBGGUF_REMOTE_HUB_H

#include "libgguf/remote/file.h"
#include "libgguf/remote/hub_name.h"

#include <jansson.h>

/* Either `remote` or `local_path` is set. The strings are from malloc(). */
typedef struct gk_remote_input {
    gk_remote_file *remote;
    char *local_path;
    char *name;                        /* the full hf:// name if the file was chosen from a folder, or NULL */
    struct gk_piece_cache *cache;      /* the transport's, through which bulk reads go */
    char commit[GK_COMMIT_DIGITS + 1]; /* or "" */
} gk_remote_input;

/* Opens a file on the hub, or finds it in the hub's cache. A name with no file, or with a slash at its end, stands for
 * the only model in that folder. The hub's first response pins the revision to a commit for the whole session. Offline,
 * the cache's record of the revision is used, with a warning. The caller frees what `input` holds, even on failure. */
gk_status gk_hub_open(gk_session *session, const char *name, gk_transport_file *file, gk_remote_input *input,
                      gk_error *err);

/* As gk_remote_open(), but if `url` is one of the hub's web pages, the error says which name to give instead. */
gk_status gk_open_unless_hub_page(gk_session *session, const char *url, gk_transport_file *file, gk_remote_file **out,
                                  gk_error *err);

/* ---- Choosing the only model among a repository's files ---- */

/* Lists the files under a folder of the cache as the hub would: in an array of {"rfilename": PATH}.
 * Release *out even if this fails. */
gk_status gk_hub_list_folder(const char *folder, json_t **out, gk_error *err);

/* Replaces the name's folder with the one GGUF file or first shard under it. Imatrices, projectors and draft heads
 * count only if there is nothing else. If there are several models, the error lists them, and calls the folder `place`.
 */
gk_status gk_hub_choose(const json_t *files, const char *place, gk_hub_name *name, gk_error *err);

#endif
