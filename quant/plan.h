/* A plan's insides, which the planner fills and the pipeline reads. */
#ifndef GK_QUANT_PLAN_H
#define GK_QUANT_PLAN_H

#include "quant/backend.h"
#include "quant/edits.h"
#include "quant/imatrix.h"
#include "quant/mixes.h"
#include "quant/prune.h"
#include "quant/warnings.h"

#include <ggufkit/quantize.h>

/* One tensor, as far as all the outputs agree on it. */
typedef struct gk_step {
    const gk_tensor *source;
    char *name;
    size_t shard;
    bool eligible;                      /* any other keeps its type, whatever is asked */
    const gk_imatrix_entry *importance; /* NULL unless an output is weighted by it */
    bool *reached;                      /* for each expert, whether its importance is of any use */
} gk_step;

typedef struct gk_output {
    gk_planned_output summary;
    const gk_mix *mix;
    gk_planned_tensor *tensors; /* one for each step */
} gk_output;

struct gk_plan {
    const gk_model *model;
    uint64_t flags;
    gk_effort effort;
    gk_imatrix *imatrix; /* or NULL */
    bool imatrix_is_narrowed;
    gk_pruning pruning;
    gk_edits edits;
    char **inputs; /* the paths of all but the model, ended by NULL; or NULL */

    gk_step *steps; /* in the outputs' order */
    size_t n_steps;
    gk_output *outputs;
    size_t n_outputs;
    size_t n_shards; /* of each output */

    /* The files: the first output's shards, then the second's, and so on. */
    size_t n_files;
    char **paths; /* NULL in a plan that can only be read */
    uint64_t *file_bytes;
    uint64_t header_digest; /* of them all */

    gk_warnings warnings;
};

/* ---- The stages of planning, in order ---- */

/* outputs.c: one finds the mixes, and the other names their files. */
gk_status gk_plan_add_outputs(gk_plan *plan, const char *types, gk_error *err);
gk_status gk_plan_name_files(gk_plan *plan, const char *pattern, gk_error *err);

/* importance.c */
gk_status gk_plan_open_importance(gk_plan *plan, const gk_plan_options *options, gk_error *err);

/* choose.c: gives each tensor the type of its override or its mix, or one that fits its rows in place of that. */
gk_status gk_plan_choose_types(gk_plan *plan, const gk_plan_options *options, gk_error *err);

/* outputs.c: checks that the files may be written, now that every input is known. */
gk_status gk_plan_check_files(const gk_plan *plan, gk_error *err);

/* importance.c: ties the importance matrix to the steps, and changes the types that cannot do without it. */
gk_status gk_plan_match_importance(gk_plan *plan, gk_error *err);

/* choose.c: refuses the conversions and fallbacks that are not possible or not allowed, and warns of types that
 * llama.cpp may not know. */
gk_status gk_plan_check_types(gk_plan *plan, gk_error *err);

/* outputs.c: fixes every size and offset. */
gk_status gk_plan_lay_out(gk_plan *plan, gk_error *err);

/* ---- For whatever writes a plan's files, in outputs.c ---- */

/* Lays out one file in a new writer. Free *writer even if this fails. */
gk_status gk_plan_declare(const gk_plan *plan, size_t file, gk_writer **writer, gk_error *err);

gk_output_options gk_plan_output_options(const gk_plan *plan);

/* Sets *path, from malloc(), to `pattern` with the output's mix for each "{type}". */
gk_status gk_plan_fill_name(const gk_plan *plan, size_t output, const char *pattern, char **path, gk_error *err);

/* ---- Small things ---- */

/* Adds to the files that no output may replace. */
gk_status gk_plan_add_input(gk_plan *plan, const char *path, gk_error *err);

static inline bool gk_plan_is_drop_in(const gk_plan *plan)
{
    return (plan->flags & GK_PLAN_LLAMA_QUANTIZE) != 0;
}

/* The length of one of gk_plan_options' lists. */
static inline size_t gk_count_strings(const char *const *list)
{
    size_t count = 0;
    while (list && list[count])
        count++;
    return count;
}

/* Puts a tensor's file and name before the cause in `err`. */
static inline gk_status gk_fail_in_tensor(gk_error *err, gk_status status, const gk_model *model,
                                          const gk_tensor *tensor)
{
    gk_fail_in(err, status, "%s: tensor '%s'", gk_model_shard_path(model, tensor->shard), tensor->name);
    return status;
}

#endif
