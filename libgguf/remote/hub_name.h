/* The parts of a name of the form hf://[kind/]owner/name[@revision][/file]. */
#ifndef GK_LIBGGUF_REMOTE_HUB_NAME_H
#define GK_LIBGGUF_REMOTE_HUB_NAME_H

#include <ggufkit/base.h>

#include <stdbool.h>
#include <stddef.h>

#define GK_HUB_SCHEME "hf://"

enum {
    GK_HUB_PART_BYTES = 256,
    GK_HUB_FILE_BYTES = 1024,
};

typedef struct gk_hub_kind {
    const char *plural;     /* as in the name, the hub's API and its cache: "datasets" */
    const char *url_prefix; /* before the owner, in the URL of a file */
    bool is_bucket;         /* a bucket has no commits, and so no cache */
} gk_hub_kind;

/* No part holds "..", so each is safe to join to the path of the cache. */
typedef struct gk_hub_name {
    const gk_hub_kind *kind;
    char owner[GK_HUB_PART_BYTES];
    char repository[GK_HUB_PART_BYTES];
    char revision[GK_HUB_PART_BYTES]; /* "" for a bucket */
    char file[GK_HUB_FILE_BYTES];     /* a file, "", or a folder with a slash at its end */
    size_t prefix_length;             /* of the name, up to the slash before the file */
} gk_hub_name;

gk_status gk_hub_name_parse(const char *text, gk_hub_name *name, gk_error *err);

/* Fails for a path that is too long, or has "." or ".." in it. */
gk_status gk_hub_name_set_file(gk_hub_name *name, const char *file, gk_error *err);

/* Finds a word in a file's name that marks an imatrix, a projector or a draft head, or returns NULL. llama.cpp skips
 * files by the same words. */
const char *gk_hub_companion_word(const char *path);

#endif
