/* One pass over a model's weights that computes several digests at once. The stream is all the tensors' bytes in
 * order. */
#ifndef GK_LIBGGUF_HASH_STREAM_H
#define GK_LIBGGUF_HASH_STREAM_H

#include "libgguf/hash/hasher.h"

/* How the stream is divided into pieces, each of which gets a digest. */
typedef enum gk_division {
    GK_UNDIVIDED,
    GK_BY_SHARD,
    GK_BY_TENSOR,
    GK_BY_SEARCH, /* a piece ends at the first tensor where its digest equals the next one given */
    GK_N_DIVISIONS,
} gk_division;

/* The digests of one algorithm under one division. */
typedef struct gk_series {
    gk_hex *digests; /* NULL if the series is not wanted */
    size_t count;
    size_t n_done;  /* pieces that were cut */
    bool left_over; /* there were bytes after the last of them */
} gk_series;

/* All zeros is a pass that computes nothing. */
typedef struct gk_pass {
    gk_series series[GK_N_ALGORITHMS][GK_N_DIVISIONS];
} gk_pass;

/* Adds a series, unless the pass has it. Under GK_BY_SEARCH it has `n_sought` digests, which the caller fills in. */
gk_status gk_pass_want(gk_pass *pass, const gk_model *model, size_t algorithm, gk_division division, size_t n_sought,
                       gk_error *err);

gk_status gk_pass_run(gk_pass *pass, const gk_model *model, size_t threads, gk_error *err);

void gk_pass_free(gk_pass *pass);

#endif
