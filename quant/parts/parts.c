#include "quant/parts/parts.h"

#include "libgguf/base/checked.h"
#include "libgguf/io/files.h"
#include "quant/parts/run_part.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct run {
    gk_part part;
    const gk_run_options *options;
    uint64_t weights_done, weights_total;
    gk_receipt receipt;
    int fd; /* the locked receipt, which keeps out a second run of this part where locks work; or -1 */
} run;

static bool has_description(const gk_parts_state *folder)
{
    return folder->state.kind >= GK_ENTRY_JOB;
}

/* ---- Refusals ---- */

static gk_status open_job(const gk_plan *plan, gk_share_start **cuts, gk_parts_state *folder, gk_error *err)
{
    GK_TRY(gk_parts_state_open(folder, plan, err));
    GK_TRY(gk_shares_cut(plan, cuts, err));
    if (!gk_plan_may_replace(plan) && gk_journal_exists(plan->paths[0]))
        return gk_fail(err, GK_ERR_EXISTS,
                       "%s: a run without `part` left unfinished work; `resume` without `part` continues it, `replace` "
                       "discards it",
                       plan->paths[0]);
    return gk_parts_state_identify(folder, *cuts, err);
}

static gk_status refuse_other_job(gk_parts_state *folder, gk_error *err)
{
    if (!folder->has_other || gk_plan_may_replace(folder->plan))
        return GK_OK;
    return gk_fail(err, GK_ERR_ARGUMENT, "%s: its other parts had %s; `replace` discards their work",
                   folder->plan->paths[0], gk_parts_state_difference(folder));
}

static gk_status check_names(const gk_plan *plan, gk_error *err)
{
    const gk_output_options options = gk_plan_output_options(plan);
    for (size_t i = 0; i < plan->n_files; i++)
        GK_TRY(gk_output_check(plan->paths[i], &options, err));
    return GK_OK;
}

/* A published job leaves nothing but its outputs, so a part that runs again can only look at those. */
static gk_status looks_published(const gk_parts_state *folder, bool *does, gk_error *err)
{
    const bool may_be =
        folder->state.kind == GK_ENTRY_PUBLISHED || (!folder->has_entries && !gk_plan_may_replace(folder->plan));
    *does = false;
    return may_be ? gk_share_check_outputs(folder->plan, does, err) : GK_OK;
}

static gk_status check(gk_parts_state *folder, gk_error *err)
{
    bool is_published;
    GK_TRY(gk_parts_state_survey(folder, err));
    GK_TRY(refuse_other_job(folder, err));
    GK_TRY(looks_published(folder, &is_published, err));
    return is_published || folder->is_done[folder->plan->part] ? GK_OK : check_names(folder->plan, err);
}

/* ---- A part's own share ---- */

static gk_status tick(void *context, uint64_t n_weights, gk_error *err)
{
    run *r = context;
    r->weights_done = gk_max(r->weights_done, n_weights);
    if (!r->options->progress || r->options->progress(r->options->context, r->weights_done, r->weights_total))
        return GK_OK;
    return gk_fail(err, GK_ERR_CANCELLED, "%s: part %" PRIu32 " was cancelled, and must be run again",
                   r->part.plan->paths[0], r->part.plan->part);
}

static void unlock_receipt(run *r)
{
    if (r->fd >= 0)
        close(r->fd);
    r->fd = -1;
}

static gk_status fail_part_is_running(const gk_plan *plan, gk_error *err)
{
    return gk_fail(err, GK_ERR_BUSY, "%s: another run is making part %" PRIu32 " of this output", plan->paths[0],
                   plan->part);
}

static gk_status lock_receipt(run *r, gk_entry_kind kind, gk_error *err)
{
    const char *path = gk_parts_state_entry(&r->part.folder, r->part.plan->part, kind);
    const gk_status status = gk_open_locked(path, kind == GK_ENTRY_WORKING, &r->fd, err);
    return status == GK_ERR_BUSY ? fail_part_is_running(r->part.plan, err) : status;
}

static gk_status blank_receipt(run *r, gk_error *err)
{
    gk_receipt_free(&r->receipt);
    return gk_receipt_new(&r->receipt, r->part.plan, r->part.cuts, r->part.plan->part, err);
}

/* Encodes the share again, only to compare it with outputs that may be this job's. */
static gk_status compare_with_outputs(run *r, gk_error *err)
{
    bool is_same;
    GK_TRY(blank_receipt(r, err));
    GK_TRY(gk_share_make(&r->part, &r->receipt, false, err));
    GK_TRY(gk_share_verify(&r->part, &r->receipt, GK_VERIFY_WHOLE, &is_same, err));
    if (!is_same)
        return gk_fail(err, GK_ERR_EXISTS, "%s: the output already exists", r->part.plan->paths[0]);
    rmdir(r->part.folder.path); /* a publisher that was killed may have left it empty */
    return GK_OK;
}

/* Sets *holds if the part's earlier work is still valid, and otherwise withdraws its receipt. */
static gk_status check_earlier_work(run *r, bool *holds, gk_error *err)
{
    gk_plan *plan = r->part.plan;
    gk_parts_state *folder = &r->part.folder;
    bool is_sound;
    *holds = false;
    GK_TRY(blank_receipt(r, err));
    GK_TRY(gk_receipt_read(&r->receipt, folder->job, gk_parts_state_entry(folder, plan->part, GK_ENTRY_DONE), &is_sound,
                           err));
    if (is_sound)
        GK_TRY(gk_share_verify(&r->part, &r->receipt, GK_VERIFY_INNER, &is_sound, err));
    if (is_sound)
        GK_TRY(gk_share_check_input(&r->part, &r->receipt, holds, err));
    if (*holds)
        return GK_OK;
    GK_TRY(gk_parts_state_move(folder, plan->part, GK_ENTRY_DONE, GK_ENTRY_WORKING, err));

    /* A publisher claims the job before it reads the receipts, so it either misses this one or is seen here. */
    GK_TRY(gk_parts_state_survey(folder, err));
    if (folder->state.kind > GK_ENTRY_JOB || !folder->has_entries)
        return gk_fail(err, GK_ERR_BUSY, "%s: another part is publishing this output", plan->paths[0]);
    return gk_warn(&plan->warnings, err, "%s: doing part %" PRIu32 " again, since %s", plan->paths[0], plan->part,
                   is_sound ? "the input has changed" : "its earlier work is damaged");
}

/* A part reads its own share back, so that on a machine that loses writes it fails, and the scheduler retries it. */
static gk_status make_share(run *r, gk_error *err)
{
    const gk_plan *plan = r->part.plan;
    gk_parts_state *folder = &r->part.folder;
    if (r->fd < 0)
        GK_TRY(lock_receipt(r, GK_ENTRY_WORKING, err));
    if (access(gk_parts_state_entry(folder, plan->part, GK_ENTRY_DONE), F_OK) == 0)
        return fail_part_is_running(plan, err);

    bool is_sound;
    GK_TRY(blank_receipt(r, err));
    GK_TRY(gk_share_make(&r->part, &r->receipt, true, err));
    GK_TRY(tick(r, r->weights_total, err));
    GK_TRY(gk_plan_check_inputs(plan, err));
    GK_TRY(gk_share_verify(&r->part, &r->receipt, GK_VERIFY_INNER, &is_sound, err));
    if (!is_sound)
        return gk_fail(err, GK_ERR_IO, "%s: part %" PRIu32 " read back other bytes than it wrote; run it again",
                       plan->paths[0], plan->part);
    const int code = gk_receipt_write(&r->receipt, folder->job, r->fd);
    if (code)
        return gk_fail_system(err, code, "%s: cannot write",
                              gk_parts_state_entry(folder, plan->part, GK_ENTRY_WORKING));
    return gk_parts_state_move(folder, plan->part, GK_ENTRY_WORKING, GK_ENTRY_DONE, err);
}

/* ---- The run ---- */

/* Each part looks at the others only after its own receipt is in place, so the last one sees them all. If several see
 * them all, only one of their renames succeeds. */
static gk_status publish_if_last(run *r, float *peaks, gk_error *err)
{
    gk_plan *plan = r->part.plan;
    gk_parts_state *folder = &r->part.folder;
    GK_TRY(tick(r, r->weights_total, err));
    GK_TRY(gk_parts_state_survey(folder, err));
    if (folder->n_done < plan->n_parts || folder->state.kind != GK_ENTRY_JOB)
        return GK_OK;
    gk_status status = gk_parts_state_move(folder, plan->part, GK_ENTRY_JOB, GK_ENTRY_PUBLISHING, err);
    if (status != GK_OK)
        return gk_parts_state_survey(folder, NULL) == GK_OK && folder->state.kind != GK_ENTRY_JOB ? GK_OK : status;

    status = gk_parts_publish(&r->part, peaks, err);
    if (status != GK_OK) {
        gk_parts_state_move(folder, plan->part, GK_ENTRY_PUBLISHING, GK_ENTRY_JOB, NULL); /* or its next run does */
        return status;
    }
    plan->is_published = true;
    GK_TRY(gk_parts_state_move(folder, plan->part, GK_ENTRY_PUBLISHING, GK_ENTRY_PUBLISHED, err));
    unlock_receipt(r); /* NFS keeps a name for an open file, which would keep the folder too */
    return gk_parts_state_sweep(folder, err);
}

static gk_status discard_other_job(gk_plan *plan, gk_parts_state *folder, gk_error *err)
{
    const char *difference = gk_parts_state_difference(folder);
    GK_TRY(gk_parts_state_discard(folder, err));
    return gk_warn(&plan->warnings, err, "%s: discarding the work of earlier parts, which had %s", plan->paths[0],
                   difference);
}

static gk_status carry_out(run *r, float *peaks, gk_error *err)
{
    gk_plan *plan = r->part.plan;
    gk_parts_state *folder = &r->part.folder;
    if (folder->is_from_other_release)
        GK_TRY(gk_warn(&plan->warnings, err, "%s: " GK_OTHER_RELEASE_WARNING, plan->paths[0]));
    GK_TRY(tick(r, 0, err));
    GK_TRY(lock_receipt(r, GK_ENTRY_DONE, err));
    GK_TRY(gk_parts_state_survey(folder, err));
    GK_TRY(refuse_other_job(folder, err));
    if (folder->has_other)
        GK_TRY(discard_other_job(plan, folder, err));

    bool is_published;
    GK_TRY(looks_published(folder, &is_published, err));
    const bool is_unswept = folder->state.kind == GK_ENTRY_PUBLISHED;
    if (is_unswept || !folder->is_done[plan->part])
        unlock_receipt(r);
    if (is_unswept)
        GK_TRY(gk_parts_state_sweep(folder, err));
    if (is_published)
        return is_unswept ? GK_OK : compare_with_outputs(r, err);

    /* A dead publisher looks like a slow one on another machine, so only its own next run takes over. */
    if (folder->state.kind == GK_ENTRY_PUBLISHING && folder->state.part != plan->part)
        return GK_OK;
    if (folder->state.kind == GK_ENTRY_PUBLISHING)
        GK_TRY(gk_parts_state_move(folder, plan->part, GK_ENTRY_PUBLISHING, GK_ENTRY_JOB, err));

    bool is_done = false;
    if (r->fd >= 0)
        GK_TRY(check_earlier_work(r, &is_done, err));
    if (!is_done)
        GK_TRY(check_names(plan, err));
    if (is_unswept || !has_description(folder))
        GK_TRY(gk_parts_state_create(folder, err));
    if (!is_done)
        GK_TRY(make_share(r, err));
    return publish_if_last(r, peaks, err);
}

gk_status gk_parts_run(gk_plan *plan, const gk_backend *backend, const gk_run_options *options, float *peaks,
                       gk_error *err)
{
    run r = {.part = {.plan = plan, .stamp = gk_model_stamp(plan->model)}, .options = options, .fd = -1};
    r.part.work = (gk_work){.backend = backend, .threads = options->threads, .tick = tick, .context = &r};
    gk_status status = open_job(plan, &r.part.cuts, &r.part.folder, err);
    if (status == GK_OK) {
        r.weights_total = r.part.cuts[plan->part].n_weights - r.part.cuts[plan->part - 1].n_weights;
        status = carry_out(&r, peaks, err);
    }
    unlock_receipt(&r);
    gk_receipt_free(&r.receipt);
    gk_parts_state_close(&r.part.folder);
    free(r.part.cuts);
    return status;
}

/* ---- For others ---- */

/* Surveys the folder without asking which job its entries belong to. Close it even if this fails. */
static gk_status open_and_survey(const gk_plan *plan, gk_parts_state *folder, gk_error *err)
{
    GK_TRY(gk_parts_state_open(folder, plan, err));
    return gk_parts_state_survey(folder, err);
}

gk_status gk_parts_check_none(const gk_plan *plan, gk_error *err)
{
    gk_parts_state folder;
    gk_status status = open_and_survey(plan, &folder, err);
    if (status == GK_OK && folder.has_entries && !gk_plan_may_replace(plan))
        status =
            gk_fail(err, GK_ERR_EXISTS,
                    "%s: a run with `part` left unfinished work; its other parts continue it, `replace` discards it",
                    plan->paths[0]);
    gk_parts_state_close(&folder);
    return status;
}

gk_status gk_parts_discard(gk_plan *plan, gk_error *err)
{
    gk_parts_state folder;
    gk_status status = open_and_survey(plan, &folder, err);
    if (status == GK_OK && folder.has_entries) {
        status = gk_parts_state_discard(&folder, err);
        rmdir(folder.path);
        if (status == GK_OK)
            status = gk_warn(&plan->warnings, err, "%s: discarding what a run with `part` left", plan->paths[0]);
    }
    gk_parts_state_close(&folder);
    return status;
}

static gk_status look(gk_plan *plan, gk_share_start **cuts, gk_parts_state *folder, gk_work_state *status,
                      gk_error *err)
{
    const bool has_run = plan->backend != NULL;
    GK_TRY(has_run ? gk_parts_state_open(folder, plan, err) : open_job(plan, cuts, folder, err));
    if (!plan->is_published)
        GK_TRY(has_run ? gk_parts_state_survey(folder, err) : check(folder, err));
    if (has_run)
        status->is_published = !folder->has_entries || folder->state.kind == GK_ENTRY_PUBLISHED;
    else
        GK_TRY(looks_published(folder, &status->is_published, err));
    status->publisher = folder->state.kind == GK_ENTRY_PUBLISHING ? folder->state.part : 0;
    free(plan->is_awaited);
    status->is_awaited = plan->is_awaited = folder->is_done;
    folder->is_done = NULL;
    for (uint32_t i = 1; i <= plan->n_parts; i++)
        plan->is_awaited[i] = !status->is_published && (!plan->is_awaited[i] || i == status->publisher);
    return GK_OK;
}

gk_status gk_parts_look(gk_plan *plan, gk_work_state *status, gk_error *err)
{
    gk_share_start *cuts = NULL;
    gk_parts_state folder = {0};
    const gk_status result = look(plan, &cuts, &folder, status, err);
    gk_parts_state_close(&folder);
    free(cuts);
    return result;
}
