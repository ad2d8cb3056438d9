/* Decides which tensors get error feedback. */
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

gk_status gk_plan_open_calibration(gk_plan *plan, const gk_plan_options *options, gk_error *err)
{
    if ((options->calibration || options->calibration_text) && (plan->n_parts || (plan->flags & GK_PLAN_RESUME)))
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s needs the same bytes from every run, which `calibration` does not promise",
                       plan->n_parts ? "`part`" : "`resume`");
    if (!options->calibration)
        return GK_OK;
    const gk_blas *blas;
    GK_TRY(gk_blas_load(&blas, err));
    GK_TRY(gk_plan_add_input(plan, options->calibration, err));
    GK_TRY(gk_model_open_with(options->calibration, options->transport, &plan->calibration, err));
    GK_TRY(gk_calibration_check(plan->calibration, err));
    if (!(plan->flags & GK_PLAN_NO_CHECK))
        GK_TRY(gk_sample_compare(plan->calibration, plan->model, err));
    for (gk_step *step = plan->steps; step < plan->steps + plan->n_steps; step++) {
        const uint64_t *shape = step->source->shape;
        if (step->eligible && step->source->n_weights > 0 && shape[0] % COLUMN_MULTIPLE == 0 && shape[3] == 1)
            GK_TRY(gk_calibration_find(plan->calibration, step->source, &step->covariance, err));
    }
    return GK_OK;
}

gk_status gk_plan_assign_feedback(gk_plan *plan, gk_error *err)
{
    if (!plan->calibration)
        return GK_OK;
    for (const gk_output *output = plan->outputs; output < plan->outputs + plan->n_outputs; output++) {
        bool any = false;
        for (size_t i = 0; i < plan->n_steps; i++) {
            gk_planned_tensor *tensor = &output->tensors[i];
            tensor->feedback = plan->steps[i].covariance && tensor->type != tensor->source->type &&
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
