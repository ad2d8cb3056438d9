/* Writes the inputs of all a model's matrices to a file, in a run that can be resumed. */
#include "libgguf/base/checked.h"
#include "libgguf/base/clock.h"
#include "libgguf/base/options.h"
#include "libgguf/container/container.h"
#include "libgguf/container/model.h"
#include "libgguf/container/writer.h"
#include "libgguf/io/digest.h"
#include "libgguf/io/files.h"
#include "quant/measure/gather.h"

#include <stdlib.h>
#include <xxhash.h>

#define PARTIAL_SUFFIX ".ggufkit-partial"
#define KEEP_AFTER_SECONDS 10.0 /* a run that nobody asked to resume leaves no files before then */

typedef struct calibrator {
    const char *path;
    gk_output_options output;
    bool resumes;
    gk_gatherer *gatherer;
    gk_recorder record;
    gk_handover handover;
    uint64_t job;
    uint64_t digest; /* of what the first `n_digested` stages wrote; it is the handover's note */
    size_t n_digested, n_resumed;
    bool is_foreign; /* the files may be another job's, so no failure may remove them */
} calibrator;

static gk_status open_written(const calibrator *c, gk_source *file, gk_error *err)
{
    const gk_sink *sink = c->record.sink;
    return gk_fail_in(err, gk_source_open(file, sink->has_temp_name ? sink->temp_path : sink->fd_path, NULL, err), "%s",
                      c->path);
}

/* ---- Keeping the work ---- */

static gk_status digest_stages(calibrator *c, size_t end, gk_error *err)
{
    const gk_stage *stages = c->gatherer->inputs.stages;
    gk_source file;
    GK_TRY(open_written(c, &file, err));
    gk_status status = GK_OK;
    for (; c->n_digested < end; c->n_digested++) {
        for (size_t input = stages[c->n_digested].first_input; input < stages[c->n_digested].end_input; input++) {
            const gk_recorded of = gk_record_tensors(&c->record, input);
            const gk_tensor *const tensors[] = {of.sums, of.counts, of.plain_sums, of.covariance};
            for (size_t i = 0; i < GK_COUNT_OF(tensors) && tensors[i] && status == GK_OK; i++)
                status = gk_digest_range(&file, tensors[i]->offset, tensors[i]->offset + tensors[i]->n_bytes,
                                         &c->digest, err);
        }
    }
    gk_source_close(&file);
    return gk_fail_in(err, status, "%s", c->path);
}

/* Leaves the handover at its first stage unless the earlier run's files are whole. */
static gk_status take_over(calibrator *c, gk_error *err)
{
    if (!c->resumes)
        return c->output.force ? GK_OK
                               : gk_fail(err, GK_ERR_EXISTS,
                                         "%s: an earlier run left unfinished work; `resume` continues it, `replace` "
                                         "discards it",
                                         c->path);
    bool is_foreign;
    GK_TRY(gk_handover_resume(&c->handover, c->path, c->job, &is_foreign, err));
    if (is_foreign)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s: cannot resume: the earlier run had another model, text or options; use `replace` in place "
                       "of `resume` to start afresh",
                       c->path);
    const uint64_t noted = c->digest;
    c->digest = 0;
    const bool fits =
        (uint64_t)c->record.sink->facts.st_size == c->record.bytes && c->handover.stage <= c->gatherer->inputs.n_stages;
    GK_TRY(fits ? digest_stages(c, c->handover.stage, err) : GK_OK);
    if (!fits || c->digest != noted)
        gk_handover_close(&c->handover);
    return GK_OK;
}

static gk_status open_output(calibrator *c, gk_error *err)
{
    gk_sink **sink = &c->record.sink;
    const gk_string header = gk_writer_header(c->record.writer);
    const gk_model *model = c->output.source;
    c->job = XXH3_64bits_withSeed(header.data, header.length, gk_gatherer_digest(c->gatherer));
    for (size_t i = 0; i < model->n_shards; i++)
        c->job += gk_source_stamp(&model->shards[i].source);

    c->is_foreign = true;
    GK_TRY(gk_sink_reopen(c->path, PARTIAL_SUFFIX, &c->output, sink, err));
    GK_TRY(*sink ? take_over(c, err) : GK_OK);
    c->is_foreign = false;
    if (c->handover.stage == 0) {
        if (*sink)
            gk_handover_remove(c->path);
        gk_sink_close(*sink);
        c->digest = c->n_digested = 0;
        GK_TRY(gk_sink_open(c->path, c->record.bytes, &c->output, sink, err));
    }
    return gk_sink_write(*sink, 0, header.data, header.length, err);
}

static gk_status run_stage(calibrator *c, bool keeps, gk_error *err)
{
    if (keeps && !c->record.sink->is_kept) {
        GK_TRY(gk_sink_keep(c->record.sink, PARTIAL_SUFFIX, err));
        gk_handover_remove(c->path);
    }
    GK_TRY(gk_handover_begin(&c->handover, keeps ? c->path : NULL, err));
    GK_TRY(gk_gatherer_run(c->gatherer, &c->handover, &c->record, err));
    if (keeps) {
        GK_TRY(gk_sink_sync(c->record.sink, err));
        GK_TRY(digest_stages(c, c->handover.stage + 1, err));
    }
    return gk_handover_end(&c->handover, keeps, c->job, err);
}

/* ---- The whole ---- */

/* Counts in *summary. `list` may be NULL. */
static gk_status list_unreached(const calibrator *c, const gk_source *file, gk_calibration *summary,
                                gk_unreached_expert *list, gk_error *err)
{
    const gk_inputs *inputs = &c->gatherer->inputs;
    summary->n_unreached = 0;
    for (size_t i = 0; i < inputs->count; i++) {
        const uint64_t offset = gk_record_tensors(&c->record, i).counts->offset;
        for (uint64_t matrix = 0; matrix < inputs->items[i].weight->shape[2]; matrix++) {
            float count;
            GK_TRY(gk_source_read(file, offset + matrix * sizeof count, &count, sizeof count, err));
            if (list) /* if it was reached, the next one overwrites it */
                list[summary->n_unreached] = (gk_unreached_expert){inputs->items[i].weight, matrix};
            summary->n_unreached += count == 0;
        }
    }
    return GK_OK;
}

static bool skips_prediction(const gk_inputs *inputs)
{
    const gk_tensor *tensor;
    for (size_t i = 0; (tensor = gk_model_tensor(inputs->model, i)); i++)
        if (gk_starts_prediction(tensor) && !inputs->positions[i])
            return true;
    return false;
}

static gk_status summarize(const calibrator *c, const gk_source *file, gk_calibration **out, gk_error *err)
{
    const gk_gatherer *g = c->gatherer;
    gk_calibration summary = {.n_chunks = g->n_chunks,
                              .chunk_tokens = g->session.options.chunk_tokens,
                              .bytes = c->record.bytes,
                              .n_tensors = g->inputs.count,
                              .n_groups = g->n_groups,
                              .n_resumed_layers = c->n_resumed,
                              .has_covariance = g->blas != NULL,
                              .skips_prediction = skips_prediction(&g->inputs),
                              .ran_on = g->ran_on};
    GK_TRY(list_unreached(c, file, &summary, NULL, err));
    struct {
        gk_calibration summary;
        gk_unreached_expert list[];
    } *block = malloc(sizeof *block + (summary.n_unreached + 1) * sizeof *block->list);
    if (!block)
        return gk_fail_memory(err);
    summary.unreached = block->list;
    block->summary = summary;
    *out = &block->summary;
    return list_unreached(c, file, *out, block->list, err);
}

static gk_status gather(calibrator *c, gk_calibration **out, gk_error *err)
{
    gk_gatherer *g = c->gatherer;
    gk_session *session = &g->session;
    c->record = (gk_recorder){.inputs = &g->inputs, .end = g->inputs.count, .has_covariance = g->blas != NULL};
    c->handover = (gk_handover){.folder = g->folder, .note = &c->digest, .note_bytes = sizeof c->digest};
    GK_TRY(gk_record_declare(&c->record, session, err));
    for (size_t stage = 0; stage < g->inputs.n_stages; stage++)
        session->total += gk_gatherer_work(g, stage);
    GK_TRY(gk_session_report(session, err));
    GK_TRY(open_output(c, err));

    c->n_resumed = c->handover.stage;
    for (size_t stage = 0; stage < c->n_resumed; stage++)
        session->done += gk_gatherer_work(g, stage);
    for (const double started = gk_now(); c->handover.stage < g->inputs.n_stages;)
        GK_TRY(run_stage(c, c->resumes || gk_now() - started > KEEP_AFTER_SECONDS, err));

    gk_source file;
    GK_TRY(open_written(c, &file, err));
    const gk_status status = gk_fail_in(err, summarize(c, &file, out, err), "%s", c->path);
    gk_source_close(&file);
    GK_TRY(status);
    GK_TRY(gk_session_finish(session, err));
    return gk_sink_publish(c->record.sink, GK_MAGIC, GK_MAGIC_BYTES, err);
}

static void close_files(calibrator *c, gk_status status, gk_error *err)
{
    const bool is_kept = c->record.sink && c->record.sink->is_kept;
    const bool is_resumable = is_kept && !c->is_foreign && c->n_digested > 0 && gk_may_pass(status);
    if (is_resumable && err)
        gk_fail(err, status, "%s" GK_WORK_IS_KEPT ", and `resume` continues it", err->message);
    gk_handover_close(&c->handover);
    if (is_kept && !is_resumable && !c->is_foreign)
        gk_handover_remove(c->path);
    (is_resumable || c->is_foreign ? gk_sink_leave : gk_sink_close)(c->record.sink);
}

gk_status gk_calibrate(const gk_runner *runner, const gk_model *model, const char *text_path, const char *output,
                       const gk_measure_options *options, gk_calibration **out, gk_error *err)
{
    if (out)
        *out = NULL;
    gk_measure_options ours;
    GK_TRY(gk_copy_options(&ours, sizeof ours, options, err));
    const char *const inputs[] = {text_path, NULL};
    calibrator c = {.path = output,
                    .output = {sizeof c.output, ours.flags & GK_MEASURE_REPLACE, model, inputs},
                    .resumes = ours.flags & GK_MEASURE_RESUME};
    GK_TRY(gk_output_check(output, &c.output, err));

    char *folder = gk_path_folder(output);
    gk_calibration *summary = NULL;
    gk_status status = folder ? gk_gatherer_open(runner, model, text_path, folder, options, false, &c.gatherer, err)
                              : gk_fail_memory(err);
    if (status == GK_OK)
        status = gather(&c, &summary, err);
    close_files(&c, status, err);
    gk_writer_free(c.record.writer);
    gk_gatherer_free(c.gatherer);
    free(folder);
    if (out && status == GK_OK)
        *out = summary;
    else
        gk_calibration_free(summary);
    return status;
}

void gk_calibration_free(gk_calibration *calibration)
{
    free(calibration);
}
