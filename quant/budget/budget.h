/* Size targets: each tensor gets the type that does the least harm to the model within a number of bytes. */
#ifndef GK_QUANT_BUDGET_BUDGET_H
#define GK_QUANT_BUDGET_BUDGET_H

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

#endif
