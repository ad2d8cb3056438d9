/* The work of the part that finishes last. */
#include "quant/parts/run_part.h"

#include "libgguf/base/sizes.h"
#include "libgguf/container/container.h"
#include "quant/run/publish.h"
#include "quant/run/resume.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct publisher {
    gk_part *part;
    gk_partial_files partials;
    float *peaks;
    bool *is_damaged, *has_other_input; /* for each part, from 1 */
} publisher;

/* An earlier try may have written the magic. It is erased, since the file may yet prove to be damaged. */
static gk_status open_partials(publisher *p, gk_error *err)
{
    const gk_plan *plan = p->part->plan;
    const gk_output_options options = gk_plan_output_options(plan);
    for (size_t i = 0; i < plan->n_files; i++) {
        gk_sink **sink = &p->partials.sinks[i];
        GK_TRY(gk_sink_reopen(plan->paths[i], p->part->folder.partial_suffix, &options, sink, err));
        if (!*sink)
            continue;
        GK_TRY(gk_sink_resize(*sink, plan->file_bytes[i], err));
        GK_TRY(gk_sink_write(*sink, 0, (char[GK_MAGIC_BYTES]){0}, GK_MAGIC_BYTES, err));
    }
    return gk_partial_files_check_names(&p->partials, err);
}

static gk_status apply_receipt(publisher *p, const gk_receipt *receipt, gk_error *err)
{
    const gk_plan *plan = p->part->plan;
    for (size_t i = 0; i < plan->n_steps; i++)
        p->peaks[i] = fmaxf(p->peaks[i], receipt->peaks[i]);
    for (size_t i = 0; i < 2 * plan->n_files; i++) {
        const gk_edge *edge = &receipt->edges[i / 2][i % 2];
        if (p->partials.sinks[i / 2])
            GK_TRY(gk_sink_write(p->partials.sinks[i / 2], edge->offset, edge->bytes, edge->n_bytes, err));
    }
    return GK_OK;
}

static gk_status verify(publisher *p, const gk_receipt *receipt, gk_error *err)
{
    bool is_sound;
    bool is_same;
    GK_TRY(gk_share_verify(p->part, receipt, GK_VERIFY_WHOLE, &is_sound, err));
    GK_TRY(gk_share_check_input(p->part, receipt, &is_same, err));
    p->is_damaged[receipt->part] |= !is_sound;
    p->has_other_input[receipt->part] = !is_same;
    return GK_OK;
}

/* One receipt is in memory at a time, since there may be thousands. */
static gk_status with_receipts(publisher *p, gk_status (*use)(publisher *, const gk_receipt *, gk_error *),
                               gk_error *err)
{
    gk_parts_state *folder = &p->part->folder;
    for (uint32_t number = 1; number <= p->part->plan->n_parts; number++) {
        gk_receipt receipt;
        bool is_sound = false;
        gk_status status = gk_receipt_new(&receipt, p->part->plan, p->part->cuts, number, err);
        if (status == GK_OK)
            status = gk_receipt_read(&receipt, folder->job, gk_parts_state_entry(folder, number, GK_ENTRY_DONE),
                                     &is_sound, err);
        p->is_damaged[number] |= !is_sound;
        if (is_sound)
            status = use(p, &receipt, err);
        gk_receipt_free(&receipt);
        GK_TRY(status);
    }
    return GK_OK;
}

static gk_status refuse_bad_shares(publisher *p, gk_error *err)
{
    const gk_plan *plan = p->part->plan;
    for (uint32_t number = 1; number <= plan->n_parts; number++) {
        if (p->is_damaged[number])
            unlink(gk_parts_state_entry(&p->part->folder, number, GK_ENTRY_DONE));
    }
    const gk_part_list damaged = gk_parts_list(p->is_damaged, plan->n_parts);
    if (damaged.text[0])
        return gk_fail(err, GK_ERR_IO, "%s: not published, since the work of %s is damaged; run %s again",
                       plan->paths[0], damaged.text, damaged.text);
    const gk_part_list others = gk_parts_list(p->has_other_input, plan->n_parts);
    if (others.text[0])
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s: not published, since %s read other weights than %s has now; run %s again on this input",
                       plan->paths[0], others.text, gk_model_shard_path(plan->model, 0), others.text);
    return GK_OK;
}

static gk_status publish(publisher *p, gk_error *err)
{
    gk_plan *plan = p->part->plan;
    GK_TRY(open_partials(p, err));
    GK_TRY(with_receipts(p, apply_receipt, err));
    GK_TRY(gk_partial_files_sync(&p->partials, err));
    GK_TRY(with_receipts(p, verify, err));
    GK_TRY(refuse_bad_shares(p, err));
    GK_TRY(gk_plan_check_inputs(plan, err));
    if (gk_plan_may_replace(plan))
        GK_TRY(gk_state_discard(plan, err));
    return gk_publish(plan, &p->partials, err);
}

gk_status gk_parts_publish(gk_part *part, float *peaks, gk_error *err)
{
    const gk_plan *plan = part->plan;
    publisher p = {.part = part,
                   .partials = {plan, calloc(plan->n_files, sizeof(gk_sink *))},
                   .is_damaged = calloc((size_t)plan->n_parts + 1, sizeof(bool)),
                   .has_other_input = calloc((size_t)plan->n_parts + 1, sizeof(bool))};
    p.peaks = peaks;
    const gk_status status =
        p.partials.sinks && p.is_damaged && p.has_other_input ? publish(&p, err) : gk_fail_memory(err);
    if (p.partials.sinks)
        gk_partial_files_close(&p.partials, true);
    free(p.partials.sinks);
    free(p.is_damaged);
    free(p.has_other_input);
    return status;
}
