/* How much KL divergence, in nats a token, a matrix's rounding error causes. */
#ifndef GK_QUANT_BUDGET_SENSITIVITY_H
#define GK_QUANT_BUDGET_SENSITIVITY_H

#include "quant/plan/plan.h"

/* A matrix's damage is the sum of these factors, each times its kind of error. */
typedef struct gk_sensitivity {
    double relative; /* the squared error of its outputs, over their square */
    double logits;   /* the mean squared error of a logit */
    double lookup;   /* the squared error of its weights, over their square */
} gk_sensitivity;

/* Counts the layers of the model as it will be written. */
int64_t gk_count_layers(const gk_plan *plan);

gk_sensitivity gk_sensitivity_of(const gk_plan *plan, const gk_step *step, int64_t n_layers);

#endif
