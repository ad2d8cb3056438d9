/* Runs a plan that copies its tensors. */
#include "quant/rewrite/rewrite.h"

#include "libgguf/container/container.h"
#include "libgguf/io/files.h"
#include "quant/rewrite/copier.h"
#include "quant/run/publish.h"

#include <stdlib.h>
#include <unistd.h>

/* Copies in the order of the input, which is the only order in which a compressed file is quick to read. */
static gk_status copy_tensors(gk_plan *plan, const gk_partial_files *partials, gk_span steps, gk_copier *copier,
                              gk_error *err)
{
    const gk_planned_tensor *tensors = plan->outputs[0].tensors;
    for (size_t i = steps.first; i < steps.end; i++)
        copier->total += tensors[i].bytes;
    GK_TRY(gk_copier_report(copier, err));
    gk_zeros zeros = {0};
    for (size_t i = steps.first; i < steps.end; i++)
        GK_TRY(gk_copy_tensor(copier, plan->model, tensors[i].source, partials->sinks[tensors[i].file],
                              tensors[i].offset, plan->flags & GK_PLAN_NO_CHECK ? NULL : &zeros, err));
    if (zeros.hole.path)
        GK_TRY(gk_warn(&plan->warnings, err, "%s: tensor '%.200s': " GK_HOLE_FORMAT, zeros.hole.path, zeros.hole.tensor,
                       zeros.hole.n_bytes, zeros.hole.offset));
    return gk_copier_report(copier, err);
}

static gk_status write_all(gk_plan *plan, gk_partial_files *partials, gk_copier *copier, gk_error *err)
{
    GK_TRY(gk_partial_files_create(partials, err));
    GK_TRY(copy_tensors(plan, partials, (gk_span){0, plan->n_steps}, copier, err));
    GK_TRY(gk_plan_check_inputs(plan, err));
    return gk_publish(plan, partials, err);
}

static gk_status replace_one(gk_plan *plan, gk_partial_files *partials, int old_fd, gk_copier *copier, gk_error *err)
{
    const size_t file = plan->rewrite->file;
    GK_TRY(gk_partial_files_create_file(partials, file, err));
    GK_TRY(copy_tensors(plan, partials, gk_plan_tensors_of(plan, file), copier, err));
    gk_copy_attributes(partials->sinks[file]->fd, old_fd);
    GK_TRY(gk_sink_seal(partials->sinks[file], GK_MAGIC, GK_MAGIC_BYTES, err));
    GK_TRY(gk_in_place_check(plan, err));
    return gk_sink_name_instead_of(partials->sinks[file], &gk_shard_source(plan->model, file)->facts, err);
}

static gk_status change_in_place(gk_plan *plan, gk_partial_files *partials, gk_copier *copier, gk_error *err)
{
    if (plan->rewrite->method == GK_METHOD_UNCHANGED)
        return GK_OK;
    int fd = -1;
    gk_status status = gk_in_place_lock(plan, &fd, err);
    if (status == GK_OK)
        status = plan->rewrite->method == GK_METHOD_PATCH ? gk_in_place_patch(plan, err)
                                                          : replace_one(plan, partials, fd, copier, err);
    if (fd >= 0)
        close(fd);
    return status;
}

gk_status gk_rewrite_run(gk_plan *plan, const gk_backend *backend, const gk_run_options *options, gk_error *err)
{
    (void)backend;
    gk_partial_files partials = {plan, calloc(plan->n_files, sizeof(gk_sink *))};
    if (!partials.sinks)
        return gk_fail_memory(err);
    gk_copier copier = {.options = options, .output = plan->paths[plan->rewrite->file]};
    const gk_status status =
        plan->in_place ? change_in_place(plan, &partials, &copier, err) : write_all(plan, &partials, &copier, err);
    free(copier.buffer);
    gk_partial_files_close(&partials, false);
    free(partials.sinks);
    return status;
}
