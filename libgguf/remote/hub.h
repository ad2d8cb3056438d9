/* Opening files on the Hugging Face hub. */
#ifndef GK_LIBGGUF_REMOTE_HUB_H
#define GK_LIBGGUF_REMOTE_HUB_H

#include "libgguf/remote/file.h"
#include "libgguf/remote/hub_name.h"

/* Either `remote` or `local_path` is set. The strings are from malloc(). */
typedef struct gk_remote_input {
    gk_remote_file *remote;
    char *local_path;
    char *name; /* the full hf:// name if the file was chosen from a folder, or NULL */
} gk_remote_input;

/* Opens a file on the hub, or finds it in the hub's cache. A name with no file, or with a slash at its end, stands for
 * the only model in that folder. The hub's first response pins the revision to a commit for the whole session. Offline,
 * the cache's record of the revision is used, with a warning. The caller frees what `input` holds, even on failure. */
gk_status gk_hub_open(gk_session *session, const char *name, gk_transport_file *file, gk_remote_input *input,
                      gk_error *err);

/* As gk_remote_open(), but if `url` is one of the hub's web pages, the error says which name to give instead. */
gk_status gk_open_unless_hub_page(gk_session *session, const char *url, gk_transport_file *file, gk_remote_file **out,
                                  gk_error *err);

#endif
