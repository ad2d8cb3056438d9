/* Runs one of the parts that write a plan's outputs together, each in its own process and perhaps on its own machine.
 * state.h describes how they coordinate. */
#ifndef GK_QUANT_PARTS_PARTS_H
#define GK_QUANT_PARTS_PARTS_H

#include "quant/plan/plan.h"

#define GK_MAX_PARTS 65535

/* Does the plan's part, and publishes if that was the last. It then sets plan->is_published, and raises `peaks` to the
 * largest magnitude in each tensor. Progress counts the part's own weights. */
gk_status gk_parts_run(gk_plan *plan, const gk_backend *backend, const gk_run_options *options, float *peaks,
                       gk_error *err);

/* These are for a run that is not in parts. If its output has unfinished parts, the first fails without
 * GK_PLAN_REPLACE, and the second removes them. */
gk_status gk_parts_check_none(const gk_plan *plan, gk_error *err);
gk_status gk_parts_discard(gk_plan *plan, gk_error *err);

/* Fills in the fields of gk_plan_work_state() that concern parts. */
gk_status gk_parts_look(gk_plan *plan, gk_work_state *status, gk_error *err);

#endif
