#include "tools/commands/quantize/outcome.h"

#include "quant/run/resume.h"

bool cli_fell_back(const gk_planned_tensor *tensor)
{
    return tensor->type != tensor->wanted_type;
}

cli_sum cli_add_up(const gk_plan *plan, size_t output, const gk_type *type)
{
    cli_sum total = {0};
    for (size_t i = 0; gk_plan_tensor(plan, output, i); i++) {
        const gk_planned_tensor *tensor = gk_plan_tensor(plan, output, i);
        if (type && tensor->type != *type)
            continue;
        total.n_tensors++;
        total.n_fallbacks += cli_fell_back(tensor);
        total.n_weighted += tensor->weighted;
        total.n_fed_back += tensor->feedback;
        total.n_weights += tensor->source->n_weights;
        total.source_bytes += tensor->source->n_bytes;
        total.bytes += tensor->bytes;
    }
    return total;
}

double cli_bits_per_weight(uint64_t n_bytes, uint64_t n_weights)
{
    return n_weights ? 8 * (double)n_bytes / (double)n_weights : 0;
}

uint64_t cli_input_bytes(const gk_model *model)
{
    uint64_t n_bytes = 0;
    for (size_t i = 0; i < gk_model_shard_count(model); i++)
        n_bytes += gk_model_shard_size(model, i);
    return n_bytes;
}

bool cli_has_several_outputs(const gk_plan *plan)
{
    return gk_plan_output(plan, 1) != NULL;
}

uint64_t cli_output_bytes(const gk_plan *plan)
{
    uint64_t n_bytes = 0;
    for (size_t i = 0; gk_plan_output(plan, i); i++)
        n_bytes += gk_plan_output(plan, i)->bytes;
    return n_bytes;
}

gk_status cli_find_standing(const cli_outcome *outcome, cli_standing *found, gk_error *err)
{
    const gk_plan *plan = outcome->plan;
    *found = (cli_standing){.resumed = outcome->resumed};
    if (plan->n_parts && plan->can_run)
        return gk_parts_look(plan, !outcome->dry_run, &found->parts, err);
    if (!outcome->dry_run || !plan->can_run || !(plan->flags & GK_PLAN_RESUME))
        return GK_OK;
    uint64_t n_done;
    GK_TRY(gk_state_preview(plan, &n_done, err));
    found->resumed = n_done ? (double)n_done / (double)cli_add_up(plan, 0, NULL).n_weights : 0;
    return GK_OK;
}
