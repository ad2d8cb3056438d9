/* llama.cpp splits a model into files named like PREFIX-00001-of-00003.gguf, each of which has three split keys.
 * Messages from these functions do not name the file, so the caller must. */
#ifndef GK_LIBGGUF_CONTAINER_SHARDS_H
#define GK_LIBGGUF_CONTAINER_SHARDS_H

#include "libgguf/base/paths.h"
#include "libgguf/container/header.h"

/* A new shard has this after its name until all of its set are whole. */
#define GK_STAGED_SUFFIX ".ggufkit-new"

gk_status gk_split_read(const gk_header *header, gk_split *split, gk_error *err);

/* Fails unless `path` ends as that shard's name must, with or without ".gz" and a URL's query. */
gk_status gk_split_check_name(const gk_split *split, const char *path, gk_error *err);

/* Rewrites a path that has passed that check into the path of another shard. */
void gk_split_rename(const gk_split *split, char *path);

/* The length of `name` without any ".gguf" or shard's ending. */
size_t gk_split_prefix_length(const char *name);

/* The path of a shard with that prefix, from malloc(), or NULL. */
char *gk_split_path(const gk_split *split, const char *name);

/* Calls `visit` for each file that has the prefix of `name`, any shard's ending and then `suffix`, with its path less
 * the suffix. A folder that may not be listed counts as empty. */
typedef gk_status gk_shard_visitor(void *context, const char *path, const gk_split *split, gk_error *err);
gk_status gk_visit_shards(const char *name, const char *suffix, gk_shard_visitor *visit, void *context, gk_error *err);

/* Fails unless a shard's keys are those expected of it. */
gk_status gk_split_check_same(const gk_split *found, const gk_split *expected, gk_error *err);

bool gk_key_is_split(const gk_key *key);

#endif
