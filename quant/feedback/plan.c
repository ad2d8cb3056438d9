/* Decides which tensors get error feedback. */
#include "libgguf/base/checked.h"
#include "quant/feedback/feedback.h"
#include "quant/feedback/inputs.h"
#include "quant/importance/blas.h"
#include "quant/importance/covariance.h"
#include "quant/kernels/formats.h"

#include <ggufkit/transport.h>

/* The least block of the types that take it. */
#define COLUMN_MULTIPLE 32

bool gk_type_takes_feedback(gk_type type)
{
    const gk_format *format = gk_format_of(type);
    return format && format->info.takes_feedback;
}

static gk_status open_file(gk_plan *plan, const gk_plan_options *options, gk_error *err)
{
    const gk_blas *blas;
    GK_TRY(gk_blas_load(&blas, err));
    GK_TRY(gk_plan_add_input(plan, options->calibration, err));
    GK_TRY(gk_model_open_with(options->calibration, options->transport, &plan->calibration, err));
    GK_TRY(gk_calibration_check(plan->calibration, err));
    return plan->flags & GK_PLAN_NO_CHECK ? GK_OK : gk_sample_compare(plan->calibration, plan->model, err);
}

/* A file's stages are all that lies outside the layers, and then each layer. */
static gk_status find_stage(const gk_plan *plan, gk_step *step, gk_error *err)
{
    if (plan->gatherer) {
        const gk_inputs *inputs = &plan->gatherer->inputs;
        const size_t position = inputs->positions[step->source->index];
        step->is_calibrated = position > 0;
        step->stage = position ? inputs->items[position - 1].stage : 0;
        return GK_OK;
    }
    GK_TRY(gk_calibration_find(plan->calibration, step->source, &step->covariance, err));
    step->is_calibrated = step->covariance != NULL;
    step->stage = step->covariance ? gk_min((uint64_t)(gk_layer_of(step->covariance->name) + 1), GK_MAX_LAYERS) : 0;
    return GK_OK;
}

gk_status gk_plan_open_calibration(gk_plan *plan, const gk_plan_options *options, gk_error *err)
{
    if ((options->calibration || options->calibration_text) && plan->n_parts)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "`part` needs the same bytes from every machine, which `calibration` does not promise");
    GK_TRY(options->calibration ? open_file(plan, options, err) : GK_OK);
    for (gk_step *step = plan->steps; (plan->calibration || plan->gatherer) && step < plan->steps + plan->n_steps;
         step++) {
        const uint64_t *shape = step->source->shape;
        if (step->eligible && step->source->n_weights > 0 && shape[0] % COLUMN_MULTIPLE == 0 && shape[3] == 1)
            GK_TRY(find_stage(plan, step, err));
    }
    return GK_OK;
}

gk_status gk_plan_assign_feedback(gk_plan *plan, gk_error *err)
{
    if (!plan->calibration && !plan->gatherer)
        return GK_OK;
    for (const gk_output *output = plan->outputs; output < plan->outputs + plan->n_outputs; output++) {
        bool any = false;
        for (size_t i = 0; i < plan->n_steps; i++) {
            gk_planned_tensor *tensor = &output->tensors[i];
            tensor->feedback = plan->steps[i].is_calibrated && tensor->type != tensor->source->type &&
                               gk_type_takes_feedback(tensor->type);
            any |= tensor->feedback;
        }
        if (!any)
            GK_TRY(gk_warn(&plan->warnings, err,
                           "no tensor of %s gets error feedback: none with a covariance becomes a legacy, K or IQ type",
                           output->summary.type));
    }
    return GK_OK;
}
