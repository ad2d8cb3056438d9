/* A covariance, in the form that error feedback uses. */
#ifndef GK_QUANT_FEEDBACK_FACTOR_H
#define GK_QUANT_FEEDBACK_FACTOR_H

#include "quant/plan/plan.h"

/* H is the damped covariance, and U is the upper triangle for which U'U is the inverse of H. Both are indexed by turn,
 * which is a column's position in the order of rounding. */
typedef struct gk_factor {
    size_t n;
    uint32_t *columns; /* the column of each turn */
    float *importance; /* of each column: 1 / U[t][t]^2 */
    float *carry;      /* n by n: U, with each row divided by its diagonal */
    enum {
        GK_FACTOR_USABLE,
        GK_FACTOR_UNREACHED,
        GK_FACTOR_FEW_INPUTS,
        GK_FACTOR_SINGULAR,
        GK_FACTOR_STATES
    } state; /* unless it is usable, the arrays mean nothing */
} gk_factor;

/* For one expert of a step with a covariance. It takes 4 n^2 bytes. Free the factor even if this fails. */
gk_status gk_factor_make(gk_factor *factor, const gk_plan *plan, size_t step, uint64_t expert, gk_error *err);

void gk_factor_free(gk_factor *factor);

/* The threads that may be in OpenBLAS at once. 0 asks for one for each CPU. */
size_t gk_feedback_threads(size_t asked);

/* Columns that matter more go first, so that more are left to make up for them. Every block, group and codebook point
 * stays together, so one order serves all types. `n` is a multiple of 32. */
gk_status gk_order_columns(const float *importance, size_t n, uint32_t *columns, gk_error *err);

#endif
