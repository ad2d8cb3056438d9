/* The functions that work on a plan of either kind. */
#include "quant/plan/plan.h"

#include "quant/kernels/formats.h"

#include <stdlib.h>
#include <string.h>

gk_status gk_plan_add_input(gk_plan *plan, const char *path, gk_error *err)
{
    return gk_string_list_take(&plan->inputs, strdup(path), err);
}

gk_status gk_plan_check_inputs(const gk_plan *plan, gk_error *err)
{
    GK_TRY(gk_model_check_unchanged(plan->model, err));
    if (plan->calibration)
        GK_TRY(gk_model_check_unchanged(plan->calibration, err));
    if (!plan->imatrix)
        return GK_OK;
    const gk_source *file = &plan->imatrix->file;
    GK_TRY(gk_fail_in(err, gk_source_check_remote(file, err), "%s", file->path));
    return gk_fail_in(err, gk_source_check_file(file, false, err), "%s", file->path);
}

bool gk_uses_importance(const gk_planned_tensor *tensor)
{
    const gk_format *format = gk_format_of(tensor->type);
    return tensor->type != tensor->source->type && format && format->info.uses_importance;
}

void gk_plan_free(gk_plan *plan)
{
    if (!plan)
        return;
    for (size_t i = 0; i < plan->n_steps; i++) {
        free(plan->steps[i].name);
        free(plan->steps[i].reached);
    }
    for (size_t i = 0; i < plan->n_outputs; i++) {
        free(plan->outputs[i].tensors);
        free(plan->outputs[i].encoded);
    }
    gk_string_list_free(&plan->warnings);
    gk_imatrix_close(plan->imatrix);
    free(plan->estimate.values);
    gk_model_close(plan->calibration);
    gk_gatherer_free(plan->gatherer);
    gk_edits_clear(&plan->edits);
    gk_string_list_free(&plan->inputs);
    gk_string_list_free(&(gk_string_list){plan->paths, plan->paths ? plan->n_files : 0});
    if (plan->rewrite)
        plan->kind->free_rewrite(plan->rewrite);
    free(plan->pruning.layers);
    free(plan->steps);
    free(plan->outputs);
    free(plan->file_bytes);
    free(plan->is_awaited);
    free(plan);
}

const gk_planned_output *gk_plan_output(const gk_plan *plan, size_t output)
{
    return output < plan->n_outputs ? &plan->outputs[output].summary : NULL;
}

const gk_planned_tensor *gk_plan_tensor(const gk_plan *plan, size_t output, size_t index)
{
    return output < plan->n_outputs && index < plan->n_steps ? &plan->outputs[output].tensors[index] : NULL;
}

const char *gk_plan_warning(const gk_plan *plan, size_t index)
{
    return index < plan->warnings.count ? plan->warnings.items[index] : NULL;
}

const gk_device_use *gk_plan_calibration_device(const gk_plan *plan)
{
    return plan->gatherer ? &plan->gatherer->ran_on : NULL;
}

const gk_backend *gk_plan_backend(const gk_plan *plan)
{
    return plan->backend;
}

bool gk_plan_is_published(const gk_plan *plan)
{
    return plan->is_published;
}
