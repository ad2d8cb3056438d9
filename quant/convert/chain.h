/* Runs a transform's chain of steps. Each step pulls the ranges that it needs from the steps before it, into the
 * caller's buffer, so any chain gives any range of a tensor in bounded memory. */
#ifndef GK_QUANT_CONVERT_CHAIN_H
#define GK_QUANT_CONVERT_CHAIN_H

#include "libgguf/import/tensors/transform.h"

#include <pthread.h>

/* Some columns of a matrix, in every row. They become as many whole rows of its transpose. */
typedef struct gk_stripe {
    const gk_transform_step *step; /* NULL if it holds nothing */
    uint64_t first_column;         /* counted through all the matrices of a stack */
    uint64_t n_columns;
    char *values;
    bool is_loading;
    size_t n_users;
    uint64_t last_use;
} gk_stripe;

/* The stripes that were used last. Without them, each tile of a transpose would need a read from every stored row. */
typedef struct gk_stripes {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    gk_stripe kept[3];
    uint64_t clock;
} gk_stripes;

#define GK_NO_STRIPES ((gk_stripes){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER})

void gk_stripes_free(gk_stripes *stripes);

/* A transform's parts, and its first `n_steps` steps. */
typedef struct gk_chain {
    const gk_store *store;
    const gk_transform *transform;
    size_t n_steps;
    size_t value_bytes;  /* of the tensor's type, which every step works in */
    gk_stripes *stripes; /* GK_MAX_STEPS sets, so that no transpose waits for the stripes of a later one */
} gk_chain;

/* Gives `n` values from number `first`. `out` needs no alignment, and any number of threads may call this at once. */
gk_status gk_chain_read(const gk_chain *chain, uint64_t first, size_t n, char *out, gk_error *err);

/* Gives from 1 to *n values of a step's result, from number `first`, and sets *n to how many it gave. */
typedef gk_status gk_step_reader(const gk_chain *input, const gk_transform_step *step, uint64_t first, size_t *n,
                                 char *out, gk_error *err);
gk_step_reader gk_read_selected, gk_read_transposed;

#endif
