#include "quant/resume.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

/* A kill loses at most about this many seconds of work, beside the time of one sync. A run that was not asked to keep
 * its work starts to after as long, so a short one leaves no trace. */
#define LONGEST_INTERVAL 2.0

/* Early saves come sooner, after this share of the time so far, so that even a run that keeps dying gets on. */
#define INTERVAL_SHARE 0.25

#define AFRESH "; leave out --resume to start afresh"

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static bool was_asked(const gk_state *state)
{
    return (state->plan->flags & GK_PLAN_RESUME) != 0;
}

/* ---- Saving ---- */

/* One that no other run is likely to have. Its first byte is not ASCII, so it is no file's magic. */
static uint32_t new_tag(void)
{
    const double time = now();
    return (uint32_t)XXH3_64bits_withSeed(&time, sizeof time, (uint64_t)getpid()) | 0x80;
}

static gk_status start_keeping(gk_state *state, gk_error *err)
{
    state->keeping = GK_KEEPING;
    state->record.tag = new_tag();
    GK_TRY(gk_fingerprint_of(state->plan, &state->record.print, err));
    GK_TRY(gk_journal_reset(&state->journal, err));
    return gk_drafts_keep(&state->drafts, state->record.tag, err);
}

static gk_status save(gk_state *state, bool publishing, gk_error *err)
{
    if (state->keeping == GK_KEEPING_FAILED)
        return publishing ? gk_drafts_sync(&state->drafts, err) : GK_OK;
    gk_error cause;
    gk_status status = state->keeping == GK_KEEPING ? GK_OK : start_keeping(state, &cause);
    GK_TRY(gk_drafts_sync(&state->drafts, err));

    gk_record record = state->record;
    record.done = state->done;
    record.publishing = publishing;
    if (status == GK_OK)
        status = gk_journal_write(&state->journal, &record, state->peaks, state->plan->n_steps, &cause);
    if (status == GK_OK) {
        state->record = record;
        return GK_OK;
    }
    state->keeping = GK_KEEPING_FAILED;
    if (was_asked(state))
        return gk_fail(err, status, "%s", cause.message);
    return state->worth_leaving
               ? gk_warn(&state->plan->warnings, err, "if this run is stopped it cannot be resumed: %s", cause.message)
               : GK_OK;
}

gk_status gk_state_tick(gk_state *state, gk_error *err)
{
    if (state->is_anothers || now() < state->next_save)
        return GK_OK;
    state->worth_leaving = true;
    const gk_status status = save(state, false, err);
    state->next_save = now() + fmin(LONGEST_INTERVAL, INTERVAL_SHARE * (now() - state->started));
    return status;
}

/* Naming several files is not one step, so even a short run records that it has come so far. */
gk_status gk_state_publish(gk_state *state, gk_error *err)
{
    if (state->keeping == GK_KEEPING || state->plan->n_files > 1)
        GK_TRY(save(state, true, err));
    return gk_drafts_publish(&state->drafts, err);
}

/* ---- Beginning ---- */

/* Sets `keeping` if what an earlier run left is whole. */
static gk_status take_over(gk_state *state, gk_error *err)
{
    gk_record earlier;
    if (!gk_journal_read(&state->journal, &earlier, state->peaks, state->plan->n_steps))
        return GK_OK;
    gk_fingerprint print;
    GK_TRY(gk_fingerprint_of(state->plan, &print, err));
    const char *difference = gk_fingerprint_difference(&print, &earlier.print);
    if (difference)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: cannot resume: the earlier run had %s" AFRESH, state->plan->paths[0],
                       difference);
    if (!gk_drafts_are_intact(&state->drafts, earlier.tag, earlier.publishing))
        return GK_OK;

    state->input_is_touched = earlier.stamp != state->record.stamp;
    earlier.stamp = state->record.stamp;
    state->record = earlier;
    state->done = earlier.done;
    state->keeping = GK_KEEPING;
    return gk_drafts_check_names(&state->drafts, err);
}

static gk_status start_afresh(gk_state *state, bool found_earlier, gk_error *err)
{
    gk_plan *plan = state->plan;
    state->is_anothers = false;
    memset(state->peaks, 0, plan->n_steps * sizeof *state->peaks);
    gk_drafts_close(&state->drafts, false);
    gk_journal_remove(&state->journal);
    if (found_earlier)
        GK_TRY(gk_warn(&plan->warnings, err, "%s: starting afresh, and removing what an earlier run left, since %s",
                       plan->paths[0], was_asked(state) ? "it is damaged or incomplete" : "--resume was not given"));
    GK_TRY(gk_drafts_create(&state->drafts, err));
    return was_asked(state) ? save(state, false, err) : GK_OK;
}

gk_status gk_state_begin(gk_state *state, gk_plan *plan, gk_error *err)
{
    *state = (gk_state){.drafts = {plan, calloc(plan->n_files, sizeof(gk_sink *))},
                        .peaks = calloc(plan->n_steps + 1, sizeof(float)),
                        .plan = plan,
                        .journal = {.fd = -1},
                        .record = {.stamp = gk_model_stamp(plan->model)},
                        .is_anothers = true,
                        .started = now()};
    if (!state->drafts.sinks || !state->peaks)
        return gk_fail_memory(err);
    state->worth_leaving = was_asked(state);
    state->next_save = state->started + (was_asked(state) ? 0 : LONGEST_INTERVAL);

    GK_TRY(gk_journal_open(&state->journal, plan->paths[0], err));
    bool found = state->journal.fd >= 0;
    GK_TRY(gk_drafts_reopen(&state->drafts, &found, err));
    if (was_asked(state) && state->journal.fd >= 0)
        GK_TRY(take_over(state, err));
    return state->keeping == GK_KEEPING ? GK_OK : start_afresh(state, found, err);
}

gk_status gk_state_confirm(gk_state *state, uint64_t digest, gk_error *err)
{
    const char *input = gk_model_shard_path(state->plan->model, 0);
    if (digest != state->done.digest)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s: cannot resume: the input, %s, has changed since the earlier run" AFRESH,
                       state->plan->paths[0], input);
    state->is_anothers = false;
    if (!state->input_is_touched)
        return GK_OK;
    return gk_warn(&state->plan->warnings, err,
                   "%s: the input was changed, copied or moved after the earlier run, but the part that was done is "
                   "the same",
                   input);
}

/* ---- Ending ---- */

/* A bad weight or a bad request would only fail again. */
static bool may_pass(gk_status status)
{
    return status == GK_ERR_CANCELLED || status == GK_ERR_IO || status == GK_ERR_MEMORY || status == GK_ERR_EXISTS;
}

void gk_state_end(gk_state *state, gk_status status, gk_error *err)
{
    if (status == GK_ERR_CANCELLED && state->keeping == GK_KEEPING && !state->is_anothers)
        save(state, state->record.publishing, NULL); /* if this fails, the record before still holds */
    const bool resumable = may_pass(status) && state->worth_leaving && state->record.done.n_tiles > 0;
    if (resumable && !state->is_anothers && err)
        gk_fail(err, status, "%s; its work is kept, and --resume continues it", err->message);

    const bool leave = state->is_anothers || resumable;
    if (state->drafts.sinks)
        gk_drafts_close(&state->drafts, leave);
    if (!leave)
        gk_journal_remove(&state->journal);
    gk_journal_close(&state->journal);
    free(state->drafts.sinks);
    free(state->peaks);
}
