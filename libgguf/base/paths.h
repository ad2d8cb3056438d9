/* The text of paths and URLs. Nothing here looks at the file system. */
#ifndef GK_LIBGGUF_BASE_PATHS_H
#define GK_LIBGGUF_BASE_PATHS_H

#include <ggufkit/gguf.h>

/* Returns what follows the last slash of `path`. */
const char *gk_path_base(const char *path);

/* The last part of a POSIX path, a Windows path or a URL. A URL's query is no part of it. */
gk_string gk_last_part(gk_string path);

/* Whether the name starts with a scheme and "://". A path that does can be written with "./" before it. */
bool gk_name_is_url(const char *name);

/* The name's length without a URL's query and fragment. */
size_t gk_name_path_length(const char *name);

/* Copies a name without a URL's credentials, query and fragment. The copy is from malloc(), and may be NULL. */
char *gk_name_shown(const char *name);

/* Returns the length of a path without a URL's query and without ".gz", which is where a shard's ending stops. */
size_t gk_name_stem_length(const char *path);

#define GK_SHARD_PATTERN "*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].gguf"

typedef struct gk_split {
    uint64_t number;    /* from 0, although names count from 1 */
    uint64_t count;     /* 1 for a model in one file */
    uint64_t n_tensors; /* in the whole model */
} gk_split;

/* Sets the number and the count from a path's ending. If the path is not a shard's, it returns false and changes
 * nothing. */
bool gk_split_of_path(const char *path, gk_split *split);

#endif
