/* What the PATH[:TENSOR] of each line stands for. Both parts may hold colons, and the path may be out of date. */
#ifndef GK_LIBGGUF_HASH_LABELS_H
#define GK_LIBGGUF_HASH_LABELS_H

#include "libgguf/hash/manifest.h"

/* Drops the lines on other models, and sets the tensor, the scope and the index of the rest, of which there is at least
 * one. `name` picks a model if there are several. A message leaves the manifest's path to the caller. */
gk_status gk_labels_resolve(gk_manifest *manifest, const gk_model *model, const char *name, gk_error *err);

/* The path of a shard, from malloc(), or NULL. Shard number `n_shards` is all of them: PREFIX-*-of-00003.gguf. */
char *gk_path_of_part(const char *name, size_t shard, size_t n_shards);

#endif
