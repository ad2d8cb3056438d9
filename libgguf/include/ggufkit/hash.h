/* Digests of a model, and manifests that list them. The digests of weights, and the lines that hold them, are the same
 * as llama-gguf-hash's. */
#ifndef GGUFKIT_HASH_H
#define GGUFKIT_HASH_H

#include <ggufkit/gguf.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    GK_HASH_XXH64 = 1 << 0,
    GK_HASH_SHA1 = 1 << 1,
    GK_HASH_SHA256 = 1 << 2,
    GK_HASH_UUID = 1 << 3, /* version 5, in llama.cpp's namespace; not given for single tensors */
};

/* Zero it, set `size`, and then set what is wanted. */
typedef struct gk_hash_options {
    size_t size;         /* sizeof(gk_hash_options) */
    size_t threads;      /* 0 for one on each usable CPU. No result depends on it */
    const char *name;    /* the model's path in the manifest; NULL for the path that opened it */
    uint32_t algorithms; /* GK_HASH_* bits. 0 is XXH64 or, to verify, all that the manifest has */
    bool skip_tensors;   /* leave out the digests of single tensors */
    bool skip_metadata;
} gk_hash_options;

/* Later releases may add scopes. */
typedef enum gk_digest_scope {
    GK_DIGEST_TENSOR = 0,
    GK_DIGEST_SHARD = 1,    /* the tensors of one file, of a model that has several */
    GK_DIGEST_METADATA = 2, /* the keys, and the tensors' names, types and shapes */
    GK_DIGEST_MODEL = 3,    /* all tensors, in order */
} gk_digest_scope;

typedef enum gk_digest_verdict {
    GK_DIGEST_UNCHECKED = 0, /* not compared with anything */
    GK_DIGEST_MATCHES = 1,
    GK_DIGEST_DIFFERS = 2,
    GK_DIGEST_MISSING = 3, /* in the manifest, and not in the model */
    GK_DIGEST_EXTRA = 4,   /* in the model, and not in the manifest */
} gk_digest_verdict;

/* Only the library makes these, so later releases may add fields at the end. */
typedef struct gk_digest {
    gk_digest_scope scope;
    gk_digest_verdict verdict;
    const char *algorithm; /* "xxh64", "sha1", "sha256" or "uuid"; NULL for something extra */
    const char *path;      /* as the manifest has it */
    const char *tensor;    /* NULL in another scope */
    const char *found;     /* the model's digest in lower-case hex, or NULL */
    const char *expected;  /* the manifest's, or NULL */
} gk_digest;

/* A list of digests. The model must stay open until it is freed. */
typedef struct gk_digests gk_digests;

/* Reads each weight once, in a fixed amount of memory. `options` may be NULL. On failure *out is NULL. */
GK_API gk_status gk_hash_model(const gk_model *model, const gk_hash_options *options, gk_digests **out, gk_error *err);

/* Checks a model against a manifest. The list has a digest with a verdict for each line about this model, and for each
 * tensor or shard that the manifest lacks. A mismatch is not a failure: ask gk_digests_match(). The call does fail if
 * the manifest can verify nothing.
 *
 * The model may have been moved, renamed, split or merged. Its name matters only if the manifest covers several
 * models. */
GK_API gk_status gk_hash_verify(const gk_model *model, const char *manifest, const gk_hash_options *options,
                                gk_digests **out, gk_error *err);

/* Accepts NULL. */
GK_API void gk_digests_free(gk_digests *digests);

/* NULL past the last. */
GK_API const gk_digest *gk_digests_get(const gk_digests *digests, size_t index);

/* Whether gk_hash_verify() made the list, and found nothing different, missing or extra. */
GK_API bool gk_digests_match(const gk_digests *digests);

/* Counts the manifest's lines that were skipped because they start with an unknown algorithm. If there are any, *first
 * is the number of the first, from 1. Blank lines and comments do not count. */
GK_API size_t gk_digests_unknown_lines(const gk_digests *digests, size_t *first);

/* Gives what gk_hash_model() computed as the text of a manifest, with a terminator. The caller releases *out with
 * free(). On failure *out is NULL. */
GK_API gk_status gk_digests_format(const gk_digests *digests, char **out, gk_error *err);

/* Writes what gk_hash_model() gave as a manifest, whole or not at all, and never over the model. `options` may be
 * NULL. Fails with GK_ERR_EXISTS if `path` exists and `force` is not set. */
GK_API gk_status gk_digests_save(const gk_digests *digests, const char *path, const gk_output_options *options,
                                 gk_error *err);

#ifdef __cplusplus
}
#endif

#endif
