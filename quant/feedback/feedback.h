/* Error feedback: each weight's rounding error is made up for by the weights of its row that are rounded later. */
#ifndef GK_QUANT_FEEDBACK_FEEDBACK_H
#define GK_QUANT_FEEDBACK_FEEDBACK_H

#include "quant/run/resume.h"

/* ---- plan.c ---- */

/* Opens the calibration file, if there is one, and finds the stage that has each step's covariance. */
gk_status gk_plan_open_calibration(gk_plan *plan, const gk_plan_options *options, gk_error *err);

/* Marks the tensors that get feedback, once their types are settled. */
gk_status gk_plan_assign_feedback(gk_plan *plan, gk_error *err);

bool gk_type_takes_feedback(gk_type type);

/* ---- stages.c ---- */

/* While it runs, every calibrated step of that stage has its covariance. */
typedef gk_status gk_stage_task(void *context, size_t stage, gk_error *err);

/* Does a task for the handover's stage, between gk_handover_begin() and gk_handover_end(). */
gk_status gk_with_stage(gk_plan *plan, gk_handover *handover, gk_stage_task *task, void *context, gk_error *err);

/* Does a task for each stage of a plan with a text, on a sample of that text. */
gk_status gk_sample_stages(gk_plan *plan, gk_stage_task *task, void *context, gk_error *err);

/* Reads at least the first `n` values of one expert's importance, from the importance matrix or the present stage, into
 * room for a whole row. *is_weighted is false if it has none. */
gk_status gk_read_importance(const gk_plan *plan, const gk_step *step, uint64_t expert, size_t n, float *importance,
                             bool *is_weighted, gk_error *err);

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

/* Writes the deferred tensors, once the state has all its tiles done. While the state keeps its work, so does this,
 * after each stage. */
gk_status gk_feedback_run(gk_state *state, const gk_backend *backend, size_t threads, gk_feedback_tick *tick,
                          void *context, gk_error *err);

#endif
