/* A model with adapters merged into it. merge.c matches their tensors with the model's, and weights.c adds them. */
#ifndef GK_QUANT_MERGE_MERGED_H
#define GK_QUANT_MERGE_MERGED_H

#include "libgguf/container/model.h"

#include <pthread.h>

/* Adds `scale` times a product. Its factors have a row of `rank` values for each of the tensor's rows, and for each of
 * its columns either such a row, if `is_embedding`, or a column. */
typedef struct gk_product {
    const gk_model *adapter;
    const gk_tensor *for_rows, *for_columns;
    bool is_embedding;
    float scale;
    struct gk_product *next;
} gk_product;

/* A tensor of an adapter that has all of a tensor's values. */
typedef struct gk_whole {
    const gk_model *adapter; /* NULL if there is none */
    const gk_tensor *tensor;
    float scale;
} gk_whole;

/* The weights start as the source's, or else the frozen copy's. They move `trained.scale` of the way to the trained
 * ones, and then get each product in turn. */
typedef struct gk_change {
    const gk_tensor *source;
    const gk_tensor *factors; /* llama.cpp multiplies each matrix by one of these, or NULL */
    gk_whole frozen, trained;
    gk_product *products;
} gk_change;

/* One matrix's part of a product's `for_columns`, which every tile of the matrix needs. It has all the rank of a few
 * columns together. */
typedef struct gk_columns {
    const gk_product *product;
    uint64_t matrix;
    size_t n_users;
    struct gk_columns *next;
    float values[];
} gk_columns;

typedef struct gk_merged {
    gk_model **sources; /* the base, and then the adapters */
    double *scales;     /* of each of those */
    size_t n_sources;
    gk_change *changes; /* for each tensor of the base, and for an output that it may lack */

    pthread_mutex_t lock;
    gk_columns *kept;
} gk_merged;

static inline bool gk_is_changed(const gk_change *change)
{
    return change->frozen.adapter || change->trained.adapter || change->products;
}

/* A backing's `read`. */
gk_status gk_merged_read(void *merged, const gk_tensor *tensor, uint64_t offset, void *buffer, size_t n_bytes,
                         gk_zeros *zeros, gk_error *err);

#endif
