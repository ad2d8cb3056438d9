/* The two halves of a comparison: the keys and the weights. */
#ifndef GK_QUANT_DIFF_COMPARE_H
#define GK_QUANT_DIFF_COMPARE_H

#include "quant/diff/sums.h"

#include <stdatomic.h>

/* Pairs and compares the keys. `keys` must have room for those of both models. */
gk_status gk_diff_keys(const gk_model *a, const gk_model *b, gk_key_diff *keys, size_t *count, gk_error *err);

typedef struct gk_tensor_pair {
    gk_tensor_diff diff;
    gk_weight_error error; /* what diff.error points to */
    gk_sums sums;
    atomic_bool bytes_differ;
} gk_tensor_pair;

/* Sets the error, and adds to the changes, of each pair whose headers let its values be compared. */
gk_status gk_diff_weights(const gk_model *a, const gk_model *b, gk_tensor_pair *pairs, size_t n_pairs, size_t threads,
                          gk_error *err);

#endif
