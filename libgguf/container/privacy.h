/* Keeps folders, and URLs' credentials and queries, out of the files that people publish. */
#ifndef GK_LIBGGUF_CONTAINER_PRIVACY_H
#define GK_LIBGGUF_CONTAINER_PRIVACY_H

#include "libgguf/container/serialize.h"

/* The last part of a POSIX path, a Windows path or a URL. A URL's query is no part of it. */
gk_string gk_last_part(gk_string path);

#endif
