/* The list of digests that hashing and verifying return, with the storage that its entries point into. */
#ifndef GK_LIBGGUF_HASH_DIGESTS_H
#define GK_LIBGGUF_HASH_DIGESTS_H

#include "libgguf/hash/manifest.h"
#include "libgguf/hash/stream.h"

struct gk_digests {
    const gk_model *model;
    gk_hash_options options;
    gk_digest *items;
    size_t count;

    gk_pass pass;
    gk_hex metadata[GK_N_ALGORITHMS];
    gk_manifest manifest; /* all zeros unless verifying */
    char **paths;         /* of each shard, and then of the whole */
    size_t n_paths;
};

/* Reads and checks the options. Free *out whether or not this succeeds. */
gk_status gk_digests_new(const gk_model *model, const gk_hash_options *options, gk_digests **out, gk_error *err);

/* Allocates the list. Call it once, with room for all the items that will be added. */
gk_status gk_digests_reserve(gk_digests *digests, size_t capacity, gk_error *err);

/* Returns `status`. On failure it frees *digests, and sets it to NULL. */
gk_status gk_digests_keep_if_ok(gk_digests **digests, gk_status status);

#endif
