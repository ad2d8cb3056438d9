/* Gathers the inputs of a model's matrices, one stage at a time. The whole text passes through a stage, which is a
 * layer unless several layers share their weights. If a stage's sums do not fit in memory together, they are gathered
 * in groups, and each group takes a pass through that stage alone. */
#ifndef GK_QUANT_MEASURE_GATHER_H
#define GK_QUANT_MEASURE_GATHER_H

#include "quant/measure/handover.h"
#include "quant/measure/record.h"
#include "quant/measure/staging.h"

/* One matrix (one expert) of a weight. Of the weights that share an input, only the first has units. */
typedef struct gk_unit {
    size_t input;
    uint64_t matrix;
    gk_input_sums sums;
} gk_unit;

/* Callers may read all of it, and change the session's progress and `n_chunks`. */
typedef struct gk_gatherer {
    gk_session session;
    gk_inputs inputs;
    gk_staging staging;
    gk_device_use ran_on;
    char *folder, *text_path;
    const gk_blas *blas; /* NULL without covariances */
    bool writes;         /* the model writes its own text */
    uint64_t memory;
    size_t n_chunks; /* to use, spread evenly over the session's */
    size_t n_groups; /* the most that any stage takes */

    gk_unit *units; /* in the order of the inputs */
    size_t n_units;
    size_t *first_units; /* for each input, and one past the last */

    size_t first, end; /* the units of the present group */
    bool starts_chunk; /* the present batch is the first of its chunk */
} gk_gatherer;

/* Loads the model, reads the text and finds the stages, but computes nothing. Scratch files go in `folder`. For a
 * plan, a model that libllama cannot open is run from a copy, and a GPU that was named may be missing. Free *out even
 * if this fails. */
gk_status gk_gatherer_open(const gk_runner *runner, const gk_model *model, const char *text_path, const char *folder,
                           const gk_measure_options *options, bool is_for_plan, gk_gatherer **out, gk_error *err);

/* Accepts NULL. */
void gk_gatherer_free(gk_gatherer *g);

/* A digest of all but the model that decides the sums. */
uint64_t gk_gatherer_digest(const gk_gatherer *g);

/* What a stage adds to the session's `done`. One unit takes about as long as rounding a weight without feedback. */
uint64_t gk_gatherer_work(const gk_gatherer *g, size_t stage);

/* Runs the handover's stage, between gk_handover_begin() and gk_handover_end(), and records its sums. */
gk_status gk_gatherer_run(gk_gatherer *g, gk_handover *handover, gk_recorder *record, gk_error *err);

/* Returns the machine's memory, or the limit of this process's control group if that is less. */
uint64_t gk_usable_memory(void);

#endif
