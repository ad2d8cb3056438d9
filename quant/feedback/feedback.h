/* Error feedback: each weight's rounding error is made up for by the weights of its row that are rounded later. */
#ifndef GK_QUANT_FEEDBACK_FEEDBACK_H
#define GK_QUANT_FEEDBACK_FEEDBACK_H

#include "quant/run/partial_files.h"

/* ---- plan.c ---- */

/* Opens the calibration file, if there is one, and gives each step its covariance. */
gk_status gk_plan_open_calibration(gk_plan *plan, const gk_plan_options *options, gk_error *err);

/* Marks the tensors that get feedback, once their types are settled. */
gk_status gk_plan_assign_feedback(gk_plan *plan, gk_error *err);

bool gk_type_takes_feedback(gk_type type);

/* ---- factor.c ---- */

/* Lowers *threads to those that may call gk_feedback_importance() at once. Where factors are too large for each thread
 * to hold one, that is a single thread, and OpenBLAS gets the rest. */
gk_status gk_feedback_share_threads(const gk_plan *plan, size_t *threads, gk_error *err);

/* What a unit of squared rounding error costs in each column of one expert of a step with a covariance, once feedback
 * has made up for what it can. The units are those of the importance matrix. *usable is false if that expert will get
 * no feedback. It takes as long as a Cholesky factorisation. */
gk_status gk_feedback_importance(const gk_plan *plan, size_t step, uint64_t expert, float *importance, bool *usable,
                                 gk_error *err);

/* ---- run.c ---- */

/* In the units of a run's progress, where a weight that is only rounded counts as one. */
uint64_t gk_feedback_work(const gk_plan *plan);

typedef gk_status gk_feedback_tick(void *context, uint64_t work_done, gk_error *err);

/* Writes the tensors that get feedback, whose weights the caller has found to be finite. */
gk_status gk_feedback_run(gk_plan *plan, const gk_partial_files *partials, const gk_backend *backend, size_t threads,
                          gk_feedback_tick *tick, void *context, gk_error *err);

#endif
