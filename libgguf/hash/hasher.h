/* The digest algorithms, behind one interface. */
#ifndef GK_LIBGGUF_HASH_HASHER_H
#define GK_LIBGGUF_HASH_HASHER_H

#include <ggufkit/hash.h>

#define GK_N_ALGORITHMS 4

typedef struct gk_algorithm {
    const char *name;
    size_t n_characters; /* of a digest as text */
    bool covers_tensors; /* each tensor gets a digest of its own */
} gk_algorithm;

/* Row N is the algorithm whose GK_HASH_* is 1 << N. */
extern const gk_algorithm gk_algorithms[GK_N_ALGORITHMS];

/* A digest as text. */
typedef struct gk_hex {
    char text[65];
} gk_hex;

/* After a failure further calls do nothing, so a caller may make many and then check once. */
typedef struct gk_hasher {
    size_t algorithm;
    struct XXH64_state_s *xxh64;
    struct evp_md_ctx_st *sha;
    struct evp_md_ctx_st *sha_copy;
    gk_status status;
} gk_hasher;

void gk_hasher_open(gk_hasher *hasher, size_t algorithm);
void gk_hasher_restart(gk_hasher *hasher);
void gk_hasher_add(gk_hasher *hasher, const void *bytes, size_t n_bytes);

/* Returns the digest of the bytes added since the last start. More may be added afterwards. */
gk_hex gk_hasher_digest(gk_hasher *hasher);

gk_status gk_hasher_check(const gk_hasher *hasher, gk_error *err);

/* Frees the hasher, and fails if any call on it did. */
gk_status gk_hasher_close(gk_hasher *hasher, gk_error *err);

/* This precedes the algorithm's name on a manifest's line for the metadata. docs/reference/formats.md defines the bytes
 * that are hashed, and any change to them needs a new number here. */
#define GK_METADATA_PREFIX "meta1-"

gk_status gk_hash_metadata(const gk_model *model, size_t algorithm, gk_hex *out, gk_error *err);

#endif
