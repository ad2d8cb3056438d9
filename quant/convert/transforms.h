/* Applying a checkpoint's transforms. Each function gives `n` weights, from number `first`, in the type of the
 * transform's tensor. Buffers need no alignment, and any number of threads may call at once. */
#ifndef GK_QUANT_CONVERT_TRANSFORMS_H
#define GK_QUANT_CONVERT_TRANSFORMS_H

#include "libgguf/import/checkpoint.h"

#include <pthread.h>

static inline size_t gk_weight_bytes(const gk_transform *transform)
{
    return gk_type_block_bytes(transform->tensor.type);
}

/* values.c: the final values, but in the stored order. It reads once from each part, and once more for FP8's scales. */
gk_status gk_read_values(const gk_store *store, const gk_transform *transform, uint64_t first, size_t n, char *out,
                         gk_error *err);

/* heads.c: for a transform with `head_rows`. */
gk_status gk_read_heads(const gk_store *store, const gk_transform *transform, uint64_t first, size_t n, char *out,
                        gk_error *err);

/* Some columns of a stored matrix, in every row. They become as many whole rows of its transpose. */
typedef struct gk_stripe {
    const gk_transform *transform; /* NULL if it holds nothing */
    uint64_t first_column, n_columns;
    char *values;
    bool is_loading;
    size_t n_users;
    uint64_t last_use;
} gk_stripe;

/* The stripes last used, since each tile of a transpose would otherwise need a read from every stored row. */
typedef struct gk_stripes {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    gk_stripe kept[3];
    uint64_t clock;
} gk_stripes;

#define GK_NO_STRIPES ((gk_stripes){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER})

/* stripes.c: for a transform that is `transposed`. */
gk_status gk_read_transposed(gk_stripes *stripes, const gk_store *store, const gk_transform *transform, uint64_t first,
                             size_t n, char *out, gk_error *err);
void gk_stripes_free(gk_stripes *stripes);

#endif
