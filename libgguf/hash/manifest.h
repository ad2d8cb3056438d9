/* The lines of a manifest: ALGORITHM  DIGEST  PATH[:TENSOR]. */
#ifndef GK_LIBGGUF_HASH_MANIFEST_H
#define GK_LIBGGUF_HASH_MANIFEST_H

#include "libgguf/base/buffer.h"
#include "libgguf/hash/hasher.h"

typedef struct gk_manifest_line {
    size_t algorithm;
    const char *digest; /* in lower case */
    char *path;         /* from gk_manifest_spell(); it includes the tensor until gk_labels_resolve() */
    const char *tensor;
    gk_digest_scope scope; /* until gk_labels_resolve(), only the metadata or the model */
    size_t index;          /* a shard's number, or a tensor's in the model or GK_NOT_FOUND */
} gk_manifest_line;

typedef struct gk_manifest {
    gk_manifest_line *lines;
    size_t n_lines;
    size_t n_unknown;     /* lines that start with no algorithm that this release knows */
    size_t first_unknown; /* from 1 */
    size_t n_shards;      /* that the hashed model had; set by gk_labels_resolve() */
    char *text;
} gk_manifest;

/* Fails unless there is a line with a digest. Free the manifest whether or not this succeeds. */
gk_status gk_manifest_read(gk_manifest *manifest, const char *path, gk_error *err);
void gk_manifest_free(gk_manifest *manifest);

/* Drops each line for which `is_kept` is false. */
void gk_manifest_keep(gk_manifest *manifest, bool (*is_kept)(const gk_manifest_line *, const void *),
                      const void *context);

void gk_manifest_put_line(gk_buffer *text, const gk_digest *digest);

/* Returns a name as it reads after being written to a manifest and read back. The result is from malloc(), and may be
 * NULL. Names are compared in this form, because a manifest does not escape backslashes, so its escapes cannot be
 * undone. We write names escaped, and llama-gguf-hash writes them `raw`. */
char *gk_manifest_spell(const char *name, bool raw);

/* Drops the lines about other models, and sets the tensor, the scope and the index of the rest. At least one line
 * stays. `name` picks a model if there are several. The caller adds the manifest's path to an error. */
gk_status gk_labels_resolve(gk_manifest *manifest, const gk_model *model, const char *name, gk_error *err);

/* Returns a shard's path from malloc(), or NULL. Shard number `n_shards` stands for all: PREFIX-*-of-00003.gguf. */
char *gk_path_of_part(const char *name, size_t shard, size_t n_shards);

#endif
