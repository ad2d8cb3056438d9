/* When a run keeps its work for a later one, and when it goes on from an earlier one's. The rule throughout: the
 * journal speaks only of tiles that were on the disk before it was written. */
#ifndef GK_QUANT_RUN_RESUME_H
#define GK_QUANT_RUN_RESUME_H

#include "quant/run/journal.h"
#include "quant/run/partial_files.h"

typedef enum gk_keeping {
    GK_KEEPING_NOT_YET,
    GK_KEEPING,
    GK_KEEPING_FAILED, /* and nobody had asked for it, so the run goes on without */
} gk_keeping;

/* A run's files and its progress. Only the thread that began it may use it, but any may write to the drafts. */
typedef struct gk_state {
    gk_partial_files partials;
    gk_position done;      /* the caller advances these two */
    float *peaks;          /* the largest magnitude in each tensor so far */
    bool input_is_touched; /* since the earlier run, so `done` holds only if the input still has its digest */

    gk_plan *plan;
    gk_journal journal;
    gk_record record; /* the journal's last */
    gk_keeping keeping;
    bool worth_leaving; /* it was asked for, or took long */
    bool is_foreign;    /* not yet known to be this job's, so no failure may remove it */
    double started, next_save;
} gk_state;

/* Creates the drafts, or takes over an earlier run's. End the state even if this fails. */
gk_status gk_state_begin(gk_state *state, gk_plan *plan, bool may_keep, gk_error *err);

/* Call these two in turn before writing any tile, with the digests that the tiles before `done` have now. The first
 * fails if the input has changed. The second starts afresh if the earlier run's files are damaged. */
gk_status gk_state_confirm_input(gk_state *state, uint64_t digest, gk_error *err);
gk_status gk_state_confirm_outputs(gk_state *state, uint64_t digest, gk_error *err);

/* Call it often: it saves the progress when that is due. */
gk_status gk_state_tick(gk_state *state, gk_error *err);

/* Gives the whole files their names. */
gk_status gk_state_publish(gk_state *state, gk_error *err);

/* Frees the state. After a failure it leaves the files if a later run could use them, and adds that to `err`. */
void gk_state_end(gk_state *state, gk_status status, gk_error *err);

/* For a plan with GK_PLAN_RESUME that will not be run: fails if the journal is another job's, and otherwise sets
 * *n_weights to those that it says are done. Changes nothing. */
gk_status gk_state_preview(const gk_plan *plan, uint64_t *n_weights, gk_error *err);

/* Removes whatever an earlier run kept. */
gk_status gk_state_discard(const gk_plan *plan, gk_error *err);

#endif
