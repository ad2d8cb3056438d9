/* Size targets: each tensor gets the type that does the least harm to the model within a number of bytes. */
#ifndef GK_QUANT_BUDGET_BUDGET_H
#define GK_QUANT_BUDGET_BUDGET_H

#include "quant/budget/knapsack.h"
#include "quant/plan/plan.h"

/* Says in a model that the importance of its output matrix was estimated, so that it can serve as a recipe. */
#define GK_KEY_ESTIMATED "ggufkit.estimated_importance"

/* ---- budget.c ---- */

/* Checks the target, if there is one, and sets plan->has_target. */
gk_status gk_plan_read_target(gk_plan *plan, const gk_plan_options *options, gk_error *err);

/* Gives the free steps their types, and the output the mix that best describes them. Without a calibration, the result
 * depends on neither the number of threads nor the instruction set. */
gk_status gk_plan_meet_target(gk_plan *plan, const gk_plan_options *options, gk_error *err);

/* ---- estimate.c ---- */

/* The matrix that makes the logits: the output, or the embedding of a tied model. NULL if there is none. */
const gk_tensor *gk_logits_matrix(const gk_model *model);

/* Fills plan->estimate with the importance of that matrix, which llama-imatrix leaves out. Its `values` stay NULL if
 * the model has no norm before that matrix. */
gk_status gk_plan_estimate_importance(gk_plan *plan, gk_error *err);

/* ---- sensitivity.c: how much KL divergence, in nats a token, a matrix's rounding error causes ---- */

/* A matrix's damage is the sum of these factors, each times its kind of error. */
typedef struct gk_sensitivity {
    double relative; /* the squared error of its outputs, over their square */
    double logits;   /* the mean squared error of a logit */
    double lookup;   /* the squared error of its weights, over their square */
} gk_sensitivity;

/* Counts the layers of the model as it will be written. */
int64_t gk_count_layers(const gk_plan *plan);

gk_sensitivity gk_sensitivity_of(const gk_plan *plan, const gk_step *step, int64_t n_layers);

/* ---- damage.c ---- */

/* Sets the damage of each option, in nats a token. Threads may call it at once, for different sets. */
gk_status gk_measure_damage(const gk_plan *plan, const gk_backend *backend, gk_sensitivity sensitivity,
                            gk_option_set *set, gk_error *err);

#endif
