#include "quant/run/resume.h"

#include "libgguf/base/clock.h"
#include "libgguf/container/container.h"
#include "quant/run/publish.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

/* A kill loses at most about this many seconds of work, plus the time of one sync. Without GK_PLAN_RESUME a run starts
 * saving after this long, so a shorter run leaves no recovery files. */
#define LONGEST_INTERVAL 2.0

/* Early saves come sooner, after this share of the time so far, so that a run that keeps dying still advances. */
#define INTERVAL_SHARE 0.25

#define DAMAGED "it is damaged or incomplete"

static bool was_asked(const gk_state *state)
{
    return (state->plan->flags & GK_PLAN_RESUME) != 0;
}

static const char *how_to_start_afresh(const gk_plan *plan)
{
    return gk_plan_may_replace(plan) ? "leave out `resume` to start afresh"
                                     : "use `replace` in place of `resume` to start afresh";
}

/* The llama-quantize link has no flag for replacing, and always replaces. */
static const char *how_to_continue(const gk_state *state)
{
    return gk_partial_files_would_replace(&state->partials) && !gk_plan_is_drop_in(state->plan) ? "`resume` `replace`"
                                                                                                : "`resume`";
}

/* The files in which error feedback keeps its place belong to the journal. */
static void remove_journal(const gk_plan *plan, gk_journal *journal)
{
    if (journal->fd >= 0)
        gk_handover_remove(plan->paths[0]);
    gk_journal_remove(journal);
}

/* ---- Saving ---- */

/* Returns a tag that no other run is likely to have. Its first byte is not ASCII, so it is no file's magic. */
static uint32_t new_tag(void)
{
    const double time = gk_now();
    return (uint32_t)XXH3_64bits_withSeed(&time, sizeof time, (uint64_t)getpid()) | 0x80;
}

/* A record of no progress comes first, so that no partial file is ever without a journal that knows its tag. */
static gk_status start_keeping(gk_state *state, gk_error *err)
{
    state->keeping = GK_KEEPING;
    state->record.tag = new_tag();
    GK_TRY(gk_fingerprint_of(state->plan, &state->record.print, err));
    GK_TRY(gk_journal_reset(&state->journal, err));
    GK_TRY(gk_journal_write(&state->journal, &state->record, state->peaks, state->plan->n_steps, err));
    return gk_partial_files_keep(&state->partials, state->record.tag, err);
}

static gk_status save(gk_state *state, bool publishing, gk_error *err)
{
    if (state->keeping == GK_KEEPING_FAILED)
        return publishing ? gk_partial_files_sync(&state->partials, err) : GK_OK;
    gk_error cause;
    gk_status status = state->keeping == GK_KEEPING ? GK_OK : start_keeping(state, &cause);
    GK_TRY(gk_partial_files_sync(&state->partials, err));

    gk_record record = state->record;
    record.done = state->done;
    record.publishing = publishing;
    record.identity = publishing ? gk_partial_files_identity(&state->partials) : 0;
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
    if (state->is_foreign || gk_now() < state->next_save)
        return GK_OK;
    state->worth_leaving = true;
    const gk_status status = save(state, false, err);
    state->next_save = gk_now() + fmin(LONGEST_INTERVAL, INTERVAL_SHARE * (gk_now() - state->started));
    return status;
}

gk_status gk_state_save(gk_state *state, gk_error *err)
{
    const bool is_current = state->record.done.n_tiles == state->done.n_tiles;
    return state->keeping == GK_KEEPING && !is_current ? save(state, false, err) : gk_state_tick(state, err);
}

/* Naming several files is not atomic, so even a short run first records that it has started to publish. */
gk_status gk_state_publish(gk_state *state, gk_error *err)
{
    GK_TRY(gk_plan_check_inputs(state->plan, err));
    if (state->keeping == GK_KEEPING || state->plan->n_files > 1)
        GK_TRY(save(state, true, err));
    return gk_publish(state->plan, &state->partials, err);
}

/* ---- Beginning ---- */

static bool is_of_use(bool has_record, const gk_record *record)
{
    const bool is_of_later_format = has_record && record->tag == 0;
    return record->done.n_tiles > 0 || record->publishing || is_of_later_format;
}

static gk_status check_same_job(const gk_plan *plan, const gk_record *earlier, gk_fingerprint *print, gk_error *err)
{
    GK_TRY(gk_fingerprint_of(plan, print, err));
    const char *difference =
        earlier->tag ? gk_fingerprint_difference(print, &earlier->print) : "another release of ggufkit, a later one";
    if (!difference)
        return GK_OK;
    return gk_fail(err, GK_ERR_ARGUMENT, "%s: cannot resume: the earlier run had %s; %s", plan->paths[0], difference,
                   how_to_start_afresh(plan));
}

gk_status gk_state_preview(const gk_plan *plan, uint64_t *n_weights, gk_error *err)
{
    gk_journal journal;
    gk_record earlier = {0};
    float no_peaks;
    gk_status status = gk_journal_open(&journal, plan->paths[0], err);
    bool has_record = false;
    if (status == GK_OK)
        status = gk_journal_read(&journal, &earlier, &no_peaks, 0, &has_record, err);
    gk_journal_close(&journal);
    if (status == GK_OK && is_of_use(has_record, &earlier))
        status = check_same_job(plan, &earlier, &(gk_fingerprint){0}, err);
    *n_weights = earlier.has_no_output_digest ? 0 : earlier.done.n_weights;
    return status;
}

/* Continues an earlier run, and sets `keeping`, if that run's files are whole and can be verified. */
static gk_status take_over(gk_state *state, gk_record earlier, gk_error *err)
{
    gk_plan *plan = state->plan;
    gk_fingerprint print;
    GK_TRY(check_same_job(plan, &earlier, &print, err));
    if (earlier.has_no_output_digest || !gk_partial_files_are_intact(&state->partials, &earlier))
        return GK_OK;
    if (print.release != earlier.print.release)
        GK_TRY(gk_warn(&plan->warnings, err, "%s: " GK_OTHER_RELEASE_WARNING, plan->paths[0]));

    state->input_is_touched = earlier.stamp != state->record.stamp;
    earlier.stamp = state->record.stamp;
    state->record = earlier;
    state->done = earlier.done;
    state->keeping = GK_KEEPING;
    return gk_partial_files_check_names(&state->partials, err);
}

static gk_status start_afresh(gk_state *state, const char *reason, gk_error *err)
{
    gk_plan *plan = state->plan;
    if (reason)
        GK_TRY(gk_warn(&plan->warnings, err, "%s: starting afresh, and removing what an earlier run left, since %s",
                       plan->paths[0], reason));
    state->is_foreign = false;
    state->keeping = GK_KEEPING_NOT_YET;
    state->done = (gk_position){0};
    state->record = (gk_record){.stamp = state->record.stamp};
    memset(state->peaks, 0, plan->n_steps * sizeof *state->peaks);
    gk_partial_files_close(&state->partials, false);
    remove_journal(plan, &state->journal);
    GK_TRY(gk_partial_files_create(&state->partials, err));
    return was_asked(state) ? save(state, false, err) : GK_OK;
}

/* Continues what an earlier run left, or refuses to, or removes it. Work that could still be used is removed only under
 * GK_PLAN_REPLACE. */
static gk_status handle_earlier_run(gk_state *state, gk_error *err)
{
    gk_plan *plan = state->plan;
    gk_record earlier = {0};
    bool has_record;
    GK_TRY(gk_journal_read(&state->journal, &earlier, state->peaks, plan->n_steps, &has_record, err));
    const bool has_work = is_of_use(has_record, &earlier);
    if (has_work && was_asked(state))
        GK_TRY(take_over(state, earlier, err));
    else if (has_work && !gk_plan_may_replace(plan))
        return gk_fail(err, GK_ERR_EXISTS,
                       "%s: an earlier run left unfinished work; `resume` continues it, `replace` "
                       "discards it",
                       plan->paths[0]);
    if (state->keeping == GK_KEEPING)
        return GK_OK;

    const char *foreign = gk_partial_files_find_foreign(&state->partials, &earlier);
    if (foreign && !gk_plan_may_replace(plan))
        return gk_fail(err, GK_ERR_EXISTS,
                       "%s: its partial file belongs to no journal of this run; `resume` continues "
                       "it only with the same types in the same order, and `replace` discards it",
                       foreign);
    const char *reason = NULL; /* none if a run is resumed that had done nothing */
    if (!was_asked(state))
        reason = "`resume` was not given";
    else if (foreign)
        reason = "it belongs to no journal of this run";
    else if (has_work && earlier.has_no_output_digest)
        reason = "ggufkit 0.1 kept no checksum of its work, and only doing it again can verify it";
    else if (has_work || !has_record)
        reason = DAMAGED;
    return start_afresh(state, reason, err);
}

gk_status gk_state_begin(gk_state *state, gk_plan *plan, bool may_keep, gk_error *err)
{
    *state = (gk_state){.partials = {plan, calloc(plan->n_files, sizeof(gk_sink *))},
                        .peaks = calloc(plan->n_steps + 1, sizeof(float)),
                        .plan = plan,
                        .journal = {.fd = -1},
                        .record = {.stamp = gk_model_stamp(plan->model)},
                        .is_foreign = true,
                        .started = gk_now()};
    if (!state->partials.sinks || !state->peaks)
        return gk_fail_memory(err);
    state->worth_leaving = was_asked(state);
    state->next_save = may_keep ? state->started + (was_asked(state) ? 0 : LONGEST_INTERVAL) : INFINITY;

    GK_TRY(gk_journal_open(&state->journal, plan->paths[0], err));
    bool found = state->journal.fd >= 0;
    GK_TRY(gk_partial_files_reopen(&state->partials, &found, err));
    return found ? handle_earlier_run(state, err) : start_afresh(state, NULL, err);
}

gk_status gk_state_confirm_input(gk_state *state, uint64_t digest, gk_error *err)
{
    const char *input = gk_model_shard_path(state->plan->model, 0);
    if (digest != state->done.digest)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: cannot resume: the input, %s, has changed since the earlier run; %s",
                       state->plan->paths[0], input, how_to_start_afresh(state->plan));
    state->is_foreign = false;
    if (!state->input_is_touched)
        return GK_OK;
    return gk_warn(
        &state->plan->warnings, err,
        "%s: the input may have been changed, copied or moved after the earlier run, but the part that was done is "
        "the same",
        input);
}

gk_status gk_state_confirm_outputs(gk_state *state, uint64_t digest, gk_error *err)
{
    if (digest != state->done.output_digest)
        return start_afresh(state, DAMAGED, err);
    for (size_t i = 0; i < state->plan->n_files; i++) { /* writing these again costs less than verifying them */
        if (state->partials.sinks[i])
            GK_TRY(gk_partial_files_write_frame(&state->partials, i, GK_MAGIC_BYTES, state->plan->file_bytes[i], err));
    }
    return GK_OK;
}

/* ---- Ending ---- */

void gk_state_end(gk_state *state, gk_status status, gk_error *err)
{
    if (status == GK_ERR_CANCELLED && state->keeping == GK_KEEPING && !state->is_foreign)
        save(state, state->record.publishing, NULL); /* if this fails, the record before still holds */
    const bool resumable = gk_may_pass(status) && state->worth_leaving && state->record.done.n_tiles > 0;
    if (resumable && !state->is_foreign && err)
        gk_fail(err, status, "%s" GK_WORK_IS_KEPT ", and %s continues it", err->message, how_to_continue(state));

    const bool leave = state->is_foreign || resumable;
    if (state->partials.sinks)
        gk_partial_files_close(&state->partials, leave);
    if (!leave)
        remove_journal(state->plan, &state->journal);
    gk_journal_close(&state->journal);
    free(state->partials.sinks);
    free(state->peaks);
}

gk_status gk_state_discard(const gk_plan *plan, gk_error *err)
{
    gk_partial_files partials = {plan, calloc(plan->n_files, sizeof(gk_sink *))};
    if (!partials.sinks)
        return gk_fail_memory(err);
    gk_journal journal;
    bool found = false;
    gk_status status = gk_journal_open(&journal, plan->paths[0], err);
    if (status == GK_OK)
        status = gk_partial_files_reopen(&partials, &found, err);
    gk_partial_files_close(&partials, status != GK_OK);
    if (status == GK_OK)
        remove_journal(plan, &journal);
    gk_journal_close(&journal);
    free(partials.sinks);
    return status;
}
