/* One pass over a model's weights, taken as a stream of all its tensors' bytes, that feeds several digests at once. */
#ifndef GK_LIBGGUF_HASH_STREAM_H
#define GK_LIBGGUF_HASH_STREAM_H

#include "libgguf/hash/hasher.h"

/* Where the stream is cut into the pieces that get a digest each. */
typedef enum gk_cut {
    GK_CUT_NOWHERE,
    GK_CUT_SHARDS,
    GK_CUT_TENSORS,
    GK_CUT_SOUGHT, /* after the first tensor at which the piece has the next of the digests given */
    GK_N_CUTS,
} gk_cut;

/* One algorithm over one way of cutting. */
typedef struct gk_lane {
    gk_hex *digests; /* NULL for a lane that is not wanted */
    size_t count;
    size_t n_done;  /* pieces that were cut */
    bool left_over; /* there were bytes after the last of them */
} gk_lane;

/* All zeros is a pass that wants nothing. */
typedef struct gk_pass {
    gk_lane lanes[GK_N_ALGORITHMS][GK_N_CUTS];
} gk_pass;

/* Adds a lane, unless it is there. `n_sought` counts for GK_CUT_SOUGHT, whose digests the caller then fills in. */
gk_status gk_pass_want(gk_pass *pass, const gk_model *model, size_t algorithm, gk_cut cut, size_t n_sought,
                       gk_error *err);

gk_status gk_pass_run(gk_pass *pass, const gk_model *model, size_t threads, gk_error *err);

void gk_pass_free(gk_pass *pass);

#endif
