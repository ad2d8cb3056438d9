/* The lines of a manifest: ALGORITHM  DIGEST  PATH[:TENSOR]. */
#ifndef GK_LIBGGUF_HASH_MANIFEST_H
#define GK_LIBGGUF_HASH_MANIFEST_H

#include "libgguf/base/buffer.h"
#include "libgguf/hash/hasher.h"

typedef struct gk_manifest_line {
    size_t algorithm;
    const char *digest; /* in lower case */
    char *path;         /* as gk_manifest_spell() gives it. Until the labels are resolved, the tensor is still in it */
    const char *tensor;
    gk_digest_scope scope; /* until then, the metadata or the model */
    size_t index;          /* a shard's number, or a tensor's in the model or GK_NOT_FOUND */
} gk_manifest_line;

typedef struct gk_manifest {
    gk_manifest_line *lines;
    size_t n_lines;
    size_t n_unknown;     /* lines that start with no algorithm that this release knows */
    size_t first_unknown; /* from 1 */
    size_t n_shards;      /* that the model had; set when the labels are resolved */
    char *text;
} gk_manifest;

/* Fails unless there is a line with a digest. Free the manifest whether or not this succeeds. */
gk_status gk_manifest_read(gk_manifest *manifest, const char *path, gk_error *err);
void gk_manifest_free(gk_manifest *manifest);

/* Drops the other lines. */
void gk_manifest_keep(gk_manifest *manifest, bool (*is_kept)(const gk_manifest_line *, const void *),
                      const void *context);

void gk_manifest_put_line(gk_buffer *text, const gk_digest *digest);

/* How a name reads once it has been through a manifest, from malloc(), or NULL. Names are compared in this form, since
 * a backslash is written as it is, and so an escape cannot be undone. We write names escaped, and llama-gguf-hash
 * writes them `raw`. */
char *gk_manifest_spell(const char *name, bool raw);

/* Drops the lines about other models, and sets the tensor, the scope and the index of the rest. At least one line
 * stays. `name` picks a model if there are several. The caller adds the manifest's path to an error. */
gk_status gk_labels_resolve(gk_manifest *manifest, const gk_model *model, const char *name, gk_error *err);

/* Returns a shard's path from malloc(), or NULL. Shard number `n_shards` stands for all: PREFIX-*-of-00003.gguf. */
char *gk_path_of_part(const char *name, size_t shard, size_t n_shards);

#endif
