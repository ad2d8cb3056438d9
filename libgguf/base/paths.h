/* The text of paths and URLs. Nothing here looks at the file system. */
#ifndef GK_LIBGGUF_BASE_PATHS_H
#define GK_LIBGGUF_BASE_PATHS_H

#include <stdbool.h>
#include <stddef.h>

/* Returns what follows the last slash of `path`. */
const char *gk_path_base(const char *path);

/* Whether the name starts with a scheme and "://". A path that does can be written with "./" before it. */
bool gk_name_is_url(const char *name);

/* The name's length without a URL's query and fragment. */
size_t gk_name_path_length(const char *name);

/* Copies a name without a URL's credentials, query and fragment. The copy is from malloc(), and may be NULL. */
char *gk_name_shown(const char *name);

#endif
