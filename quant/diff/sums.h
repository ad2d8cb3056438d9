/* The running sums from which the error between two sequences of weights is computed. */
#ifndef GK_QUANT_DIFF_SUMS_H
#define GK_QUANT_DIFF_SUMS_H

#include <ggufkit/diff.h>

/* All zeros is the sums of no weights. They are long doubles since the square of an F64 need not fit a double. */
typedef struct gk_sums {
    long double aa;
    long double bb;
    long double ab;
    long double dd; /* where d is b - a */
    long double max;
    uint64_t max_index;
    uint64_t n_weights;
    uint64_t n_finite; /* in both */
    uint64_t n_differing;
    uint64_t n_nonfinite_a;
    uint64_t n_nonfinite_b;
} gk_sums;

/* Each of these appends weights to those that `sums` covers. */
void gk_sums_add_pair(gk_sums *sums, long double a, long double b);
void gk_sums_add_floats(gk_sums *sums, const float *a, const float *b, size_t n);
void gk_sums_add(gk_sums *sums, const gk_sums *more);

gk_weight_error gk_sums_error(const gk_sums *sums);

#endif
