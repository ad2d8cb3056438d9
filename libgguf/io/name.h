/* The names of inputs: paths and URLs. */
#ifndef GK_LIBGGUF_IO_NAME_H
#define GK_LIBGGUF_IO_NAME_H

#include <stdbool.h>
#include <stddef.h>

/* Whether it starts with a scheme and "://". A path that does can be written with "./" before it. */
bool gk_name_is_url(const char *name);

/* Its length without a URL's query and fragment. */
size_t gk_name_path_length(const char *name);

/* A copy from malloc(), or NULL, without a URL's credentials, query and fragment. */
char *gk_name_shown(const char *name);

#endif
