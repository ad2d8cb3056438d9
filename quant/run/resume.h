/* Decides when a run saves its work for a later one, and when it continues an earlier one. The journal only ever
 * records tiles that were on the disk before the record was written. */
#ifndef GK_QUANT_RUN_RESUME_H
#define GK_QUANT_RUN_RESUME_H

#include "quant/run/journal.h"
#include "quant/run/partial_files.h"

typedef enum gk_keeping {
    GK_KEEPING_NOT_YET,
    GK_KEEPING,
    GK_KEEPING_FAILED, /* saving failed, but nobody had asked for it, so the run goes on without */
} gk_keeping;

/* A run's files and its progress. Only the thread that began it may use it, but any may write to the partial files. */
typedef struct gk_state {
    gk_partial_files partials;
    gk_position done;      /* the caller advances these two */
    float *peaks;          /* the largest magnitude in each tensor so far */
    bool input_is_touched; /* its files changed after the earlier run, so its digest must be checked */

    gk_plan *plan;
    gk_journal journal;
    gk_record record; /* the journal's last */
    gk_keeping keeping;
    bool worth_leaving; /* resuming was asked for, or the run has taken long */
    bool is_foreign;    /* the files may be another job's, so no failure may remove them */
    double started, next_save;
} gk_state;

/* Creates the partial files, or takes over an earlier run's. End the state even if this fails. */
gk_status gk_state_begin(gk_state *state, gk_plan *plan, bool may_keep, gk_error *err);

/* Call these two in turn before writing any tile, with the digests that the tiles before `done` have now. The first
 * fails if the input has changed. The second starts afresh if the earlier run's files are damaged. */
gk_status gk_state_confirm_input(gk_state *state, uint64_t digest, gk_error *err);
gk_status gk_state_confirm_outputs(gk_state *state, uint64_t digest, gk_error *err);

/* Call it often: it saves the progress when that is due. */
gk_status gk_state_tick(gk_state *state, gk_error *err);

/* Does the same, but a run that keeps its work saves every tile that is done. */
gk_status gk_state_save(gk_state *state, gk_error *err);

/* Gives the finished files their names. */
gk_status gk_state_publish(gk_state *state, gk_error *err);

/* Frees the state. After a failure it leaves the files if a later run could use them, and adds that to `err`. */
void gk_state_end(gk_state *state, gk_status status, gk_error *err);

/* Reads the journal of a plan with GK_PLAN_RESUME, and changes nothing. Fails if the journal is another job's, and
 * otherwise sets *n_weights to the number that are done. */
gk_status gk_state_preview(const gk_plan *plan, uint64_t *n_weights, gk_error *err);

/* Removes whatever an earlier run kept. */
gk_status gk_state_discard(const gk_plan *plan, gk_error *err);

#endif
