/* The fields of a plan, and the stages of planning that quantizing and rewriting share. */
#ifndef GK_QUANT_PLAN_PLAN_H
#define GK_QUANT_PLAN_PLAN_H

#include "libgguf/check/check.h"
#include "libgguf/container/model.h"
#include "quant/importance/imatrix.h"
#include "quant/kernels/backend.h"
#include "quant/measure/gather.h"
#include "quant/plan/edits.h"
#include "quant/plan/mixes.h"
#include "quant/plan/prune.h"
#include "quant/plan/warnings.h"

#include <ggufkit/quantize.h>

#include <stdatomic.h>
#include <stdio.h>

/* What all of a plan's outputs have in common for one tensor. */
typedef struct gk_step {
    const gk_tensor *source;
    char *name;
    size_t shard;                       /* under GK_PLAN_KEEP_SPLIT */
    bool eligible;                      /* a tensor that is not eligible keeps its type, whatever is asked */
    bool is_free;                       /* a target chooses its type */
    const gk_imatrix_entry *importance; /* NULL unless some output may be weighted by it */
    bool *reached;                      /* for each expert, whether calibration gave it any importance */
    bool is_calibrated;                 /* it has a covariance, from the stage below */
    size_t stage;
    const gk_tensor *covariance; /* in the plan's calibration file; with a text, only during its stage */
    atomic_bool has_zero_rows;   /* set by the worker that finds them; see gk_zeros */
} gk_step;

/* A tensor of an earlier output, which holds the bytes that encoding would give. */
typedef struct gk_encoded {
    const gk_model *model; /* NULL if there is none */
    const gk_tensor *tensor;
} gk_encoded;

typedef struct gk_output {
    gk_planned_output summary;
    const gk_mix *mix;
    gk_planned_tensor *tensors; /* one for each step */
    gk_encoded *encoded;        /* likewise, or NULL; outputs that give a step one type must agree on it */
    size_t first_file;          /* among the plan's */
} gk_output;

struct gk_rewrite;

/* The functions in which a plan that quantizes differs from one that rewrites. */
typedef struct gk_plan_kind {
    /* Declares the keys of one file of an output of that mix. It may leave the split keys of new shards out. */
    gk_status (*declare_keys)(const gk_plan *plan, const gk_mix *mix, size_t shard, gk_writer *writer, gk_error *err);
    gk_status (*run)(gk_plan *plan, const gk_backend *backend, const gk_run_options *options, gk_error *err);

    /* Only a rewrite has these two. The first compares a file's new layout with the input's. */
    gk_status (*review_file)(gk_plan *plan, size_t file, const gk_writer *writer, gk_error *err);
    void (*free_rewrite)(struct gk_rewrite *rewrite);
} gk_plan_kind;

struct gk_plan {
    const gk_plan_kind *kind;
    const gk_model *model;
    struct gk_rewrite *rewrite; /* NULL in a plan that quantizes */
    uint64_t flags;
    bool can_run; /* it was given an output */
    bool in_place;
    uint32_t alignment;
    uint64_t max_shard_bytes, max_shard_tensors; /* 0 is no limit */
    gk_effort effort;
    gk_imatrix *imatrix; /* or NULL */
    bool imatrix_is_narrowed;
    bool has_target;
    bool estimates_importance; /* of the matrix that makes the logits, if the importance matrix lacks it */
    gk_imatrix_entry estimate;
    gk_gatherer *gatherer;  /* runs the model on a text, or is NULL */
    gk_model *calibration;  /* the file that was given, or that of the gatherer's present stage, or NULL */
    uint32_t part, n_parts; /* 0 and 0 for the whole */
    gk_pruning pruning;
    gk_edits edits;
    gk_string_list inputs; /* the paths of all but the model */

    gk_step *steps; /* in the outputs' order */
    size_t n_steps;
    gk_output *outputs;
    size_t n_outputs;
    size_t n_shards; /* of each output, unless the plan cuts shards of its own */

    /* The files: the first output's shards, then the second's, and so on. */
    size_t n_files;
    char **paths; /* NULL in a plan that can only be read */
    uint64_t *file_bytes;
    uint64_t header_digest; /* of all the files' headers */

    const gk_backend *backend; /* of the last run */
    size_t n_cpu_workers;      /* that encode beside that backend's devices */
    uint64_t resumed_weights;  /* that it found finished */
    bool is_published;
    bool *is_awaited; /* for gk_plan_work_state() */
    gk_warnings warnings;
};

/* ---- The stages of planning that both kinds share, in order ---- */

/* outputs.c: finds the mixes. */
gk_status gk_plan_add_outputs(gk_plan *plan, const char *types, gk_error *err);

/* checks.c: refuses an unfinished download, a shard of another model, and outputs that break the model rules. These
 * checks rest on what models usually look like, so a user can override them. They read a few kilobytes. */
gk_status gk_plan_check_model(gk_plan *plan, gk_error *err);

/* The same checks for a rewrite, which may copy a faulty model but may not add a fault. An unfinished download is
 * refused only if the rewrite deletes its input. */
gk_status gk_plan_check_rewrite(gk_plan *plan, bool deletes_input, gk_error *err);

/* outputs.c: gives each tensor its file, and counts the files. */
gk_status gk_plan_cut_shards(gk_plan *plan, gk_error *err);

/* paths.c: names the files. */
gk_status gk_plan_name_files(gk_plan *plan, const char *pattern, gk_error *err);

/* stale.c: these find earlier shards that have an output's prefix but another count. The first refuses them or, under
 * GK_PLAN_REPLACE, adds to `warnings`, which may be NULL. The second removes them, once the output has its names. */
gk_status gk_plan_check_stale(const gk_plan *plan, const gk_planned_output *output, gk_warnings *warnings,
                              gk_error *err);
gk_status gk_plan_remove_stale(gk_plan *plan, const gk_planned_output *output, gk_error *err);

/* outputs.c: fixes every size and offset. */
gk_status gk_plan_lay_out(gk_plan *plan, gk_error *err);

/* outputs.c: before the shards are cut, finds the size that the only output would have with its present types. */
gk_status gk_plan_try_layout(const gk_plan *plan, uint64_t *bytes, gk_error *err);

/* ---- For whatever writes a plan's files ---- */

/* Declares all the keys of one of an output's files. */
gk_status gk_plan_declare_file_keys(const gk_plan *plan, const gk_output *output, size_t shard, gk_writer *writer,
                                    gk_error *err);

/* The output that one of the files belongs to. */
gk_output *gk_plan_output_of(const gk_plan *plan, size_t file);

/* The steps whose tensors are in a file. */
gk_span gk_plan_tensors_of(const gk_plan *plan, size_t file);

/* Lays out one file in a new writer. Free *writer even if this fails. */
gk_status gk_plan_declare(const gk_plan *plan, size_t file, gk_writer **writer, gk_error *err);

/* Fails if the model, the importance matrix or the calibration file has changed since it was opened. Call it once,
 * after the last read and before any output takes its name. */
gk_status gk_plan_check_inputs(const gk_plan *plan, gk_error *err);

gk_output_options gk_plan_output_options(const gk_plan *plan);

/* Sets *path, from malloc(), to `pattern` with the output's mix for each "{type}". */
gk_status gk_plan_fill_name(const gk_plan *plan, size_t output, const char *pattern, char **path, gk_error *err);

/* Makes the refusals of gk_plan_save_recipe(), and writes nothing. */
gk_status gk_plan_check_recipe(const gk_plan *plan, const char *pattern, gk_error *err);

/* ---- Small things ---- */

/* Whether importance would change the tensor's bytes. */
bool gk_uses_importance(const gk_planned_tensor *tensor);

/* Whether the tensor is encoded only once its covariance, or its importance from a text, is at hand. */
static inline bool gk_is_deferred(const gk_step *step, const gk_planned_tensor *tensor)
{
    return tensor->feedback || (step->is_calibrated && tensor->weighted && step->importance->is_ones);
}

/* NULL unless the step's tensor is copied from an earlier output. */
static inline const gk_encoded *gk_encoded_of(const gk_output *output, size_t step)
{
    return output->encoded && output->encoded[step].model ? &output->encoded[step] : NULL;
}

/* Adds to the files that no output may replace. */
gk_status gk_plan_add_input(gk_plan *plan, const char *path, gk_error *err);

static inline bool gk_plan_is_drop_in(const gk_plan *plan)
{
    return (plan->flags & GK_PLAN_LLAMA_QUANTIZE) != 0;
}

static inline bool gk_plan_may_replace(const gk_plan *plan)
{
    return (plan->flags & GK_PLAN_REPLACE) != 0;
}

/* Whether the plan decides where shards end, instead of keeping the input's shards. */
static inline bool gk_plan_cuts(const gk_plan *plan)
{
    return plan->max_shard_bytes || plan->max_shard_tensors || (plan->flags & GK_PLAN_METADATA_SHARD);
}

static inline bool gk_plan_writes_shards(const gk_plan *plan)
{
    return gk_plan_cuts(plan) || (plan->flags & GK_PLAN_KEEP_SPLIT);
}

#endif
