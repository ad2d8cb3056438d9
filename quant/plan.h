/* A plan's insides, which the planner fills and the pipeline reads. */
#ifndef GK_QUANT_PLAN_H
#define GK_QUANT_PLAN_H

#include "quant/imatrix.h"
#include "quant/mixes.h"
#include "quant/warnings.h"

#include <ggufkit/quantize.h>

/* One output tensor. */
typedef struct gk_step {
    gk_planned_tensor tensor;
    /* If tensor.weighted: */
    const gk_imatrix_entry *importance;
    bool *reached; /* for each expert, whether its importance is of any use */
} gk_step;

struct gk_plan {
    const gk_model *model;
    const gk_mix *mix;
    gk_imatrix *imatrix; /* or NULL */
    char *output;
    uint64_t flags;
    uint64_t bytes;
    gk_step *steps; /* in the output's order */
    size_t n_steps;
    gk_warnings warnings;
};

/* Ties the plan's importance matrix to its steps, whose types are settled. In importance.c. */
gk_status gk_plan_match_importance(gk_plan *plan, gk_error *err);

/* Creates the temporary output, with its header. Free *writer even if this fails. */
gk_status gk_plan_open_output(const gk_plan *plan, gk_writer **writer, gk_error *err);

/* Puts a tensor's file and name before the cause in `err`. */
static inline gk_status gk_fail_in_tensor(gk_error *err, gk_status status, const gk_model *model,
                                          const gk_tensor *tensor)
{
    gk_fail_in(err, status, "%s: tensor '%s'", gk_model_shard_path(model, tensor->shard), tensor->name);
    return status;
}

#endif
