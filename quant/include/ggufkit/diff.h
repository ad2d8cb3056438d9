/* Comparing two models: their keys, their tensors, and the values of their weights.
 *
 * The comparison ignores how a model is stored: its shards, its `split.*` keys, the order of its keys and tensors, and
 * trailing dimensions of 1. */
#ifndef GGUFKIT_DIFF_H
#define GGUFKIT_DIFF_H

#include <ggufkit/gguf.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The bits of `changes`. Later releases may add more. */
enum {
    GK_DIFF_REMOVED = 1 << 0, /* only in A */
    GK_DIFF_ADDED = 1 << 1,   /* only in B */
    GK_DIFF_TYPE = 1 << 2,
    GK_DIFF_SHAPE = 1 << 3, /* or an array's length */
    GK_DIFF_VALUES = 1 << 4,
    GK_DIFF_BYTES = 1 << 5,  /* a tensor of one type has other bytes, which may still give the same values */
    GK_DIFF_UNREAD = 1 << 6, /* both tensors are of a type that this release does not know, so they may differ */
};

#define GK_DIFF_POSITIONS 8

/* Only the library makes these, so later releases may add fields at the end. Numbers of two types are compared by
 * value, and arrays item by item up to the length of the shorter. */
typedef struct gk_key_diff {
    const gk_key *a; /* NULL if it was added */
    const gk_key *b;
    uint32_t changes;
    size_t n_differing;                  /* items of two arrays */
    size_t positions[GK_DIFF_POSITIONS]; /* the first items that differ; for strings, [0] is the first byte */
    size_t last_position;
} gk_key_diff;

/* How far B's weights are from A's. A weight that is NaN in both, or the same infinity, is left out. Any other that
 * is not finite makes the three errors infinite and the cosine NaN. */
typedef struct gk_weight_error {
    uint64_t n_weights;
    uint64_t n_differing;
    uint64_t n_nonfinite_a;
    uint64_t n_nonfinite_b;
    double rms;         /* of b - a */
    double relative;    /* |b - a| / |a|; infinite if only A is all zeros */
    double max;         /* the largest |b - a| of one weight */
    uint64_t max_index; /* the first weight with that error, counting along the rows */
    double cosine;      /* NaN if only one is all zeros */
} gk_weight_error;

/* Only the library makes these, so later releases may add fields at the end. */
typedef struct gk_tensor_diff {
    const gk_tensor *a; /* NULL if it was added */
    const gk_tensor *b;
    uint32_t changes;

    /* NULL if the values were not compared: the bytes are equal, the shapes differ, a type has no decoder, or only the
     * headers were read. */
    const gk_weight_error *error;
} gk_tensor_diff;

/* Zero it, set `size`, and then set what is wanted. */
typedef struct gk_diff_options {
    size_t size;    /* sizeof(gk_diff_options) */
    size_t threads; /* 0 for one on each usable CPU. No result depends on it */
    bool headers_only;
} gk_diff_options;

/* The result of a comparison. Both models must stay open until it is freed. */
typedef struct gk_diff gk_diff;

/* Compares two models, with memory that grows with their keys and tensors but not with their weights. `options` may be
 * NULL. On failure *out is NULL. */
GK_API gk_status gk_diff_models(const gk_model *a, const gk_model *b, const gk_diff_options *options, gk_diff **out,
                                gk_error *err);

/* Accepts NULL. */
GK_API void gk_diff_free(gk_diff *diff);

/* These list each key or tensor of A, changed or not, and then those only in B. They return NULL past the last. */
GK_API const gk_key_diff *gk_diff_key(const gk_diff *diff, size_t index);
GK_API const gk_tensor_diff *gk_diff_tensor(const gk_diff *diff, size_t index);

/* Returns the error over all the tensors that have one, as if they were one long tensor, or NULL if none has. */
GK_API const gk_weight_error *gk_diff_total(const gk_diff *diff);

#ifdef __cplusplus
}
#endif

#endif
