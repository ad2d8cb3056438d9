#include "tools/commands/quantize/outcome.h"

#include "tools/cli/print.h"

#include <ggufkit/convert.h>

#include <inttypes.h>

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

/* A checkpoint's files may hold more than the model, as when that is only their projector. */
uint64_t cli_input_bytes(const gk_model *model)
{
    uint64_t n_bytes = 0;
    for (size_t i = 0; i < gk_model_shard_count(model); i++)
        n_bytes += gk_model_shard_size(model, i);
    uint64_t in_tensors = 0;
    for (size_t i = 0; i < gk_model_tensor_count(model); i++)
        in_tensors += gk_model_tensor(model, i)->n_bytes;
    return gk_checkpoint_precision(model) && in_tensors < n_bytes ? in_tensors : n_bytes;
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

/* ---- Fallbacks ---- */

static bool same_fallback(const gk_planned_tensor *a, const gk_planned_tensor *b)
{
    return a->wanted_type == b->wanted_type && a->type == b->type &&
           (a->lacks_importance || a->source->shape[0] == b->source->shape[0]);
}

/* Only the first of the tensors with the same fallback gives a warning, which counts the others. */
static void warn_of_fallback(const gk_plan *plan, size_t output, size_t index)
{
    const gk_planned_tensor *tensor = gk_plan_tensor(plan, output, index);
    size_t n_more = 0;
    for (size_t i = 0; gk_plan_tensor(plan, output, i); i++) {
        const bool same = same_fallback(tensor, gk_plan_tensor(plan, output, i));
        if (same && i < index)
            return;
        n_more += same && i > index;
    }
    char place[32] = "";
    if (cli_has_several_outputs(plan))
        snprintf(place, sizeof place, "%s: ", gk_plan_output(plan, output)->type);
    char more[40] = "";
    if (n_more > 0)
        snprintf(more, sizeof more, " and %zu more", n_more);
    char cause[80] = "it needs importance, and the importance matrix gives none";
    if (!tensor->lacks_importance)
        snprintf(cause, sizeof cause, "rows of %" PRIu64 " are no multiple of %" PRIu32, tensor->source->shape[0],
                 gk_type_block_weights(tensor->wanted_type));
    cli_warning("%sfallback from %s to %s for '%s'%s: %s", place, gk_type_name(tensor->wanted_type),
                gk_type_name(tensor->type), tensor->name, more, cause);
}

void cli_warn_of_fallbacks(const gk_plan *plan)
{
    for (size_t output = 0; gk_plan_output(plan, output); output++) {
        for (size_t i = 0; gk_plan_tensor(plan, output, i); i++) {
            if (cli_fell_back(gk_plan_tensor(plan, output, i)))
                warn_of_fallback(plan, output, i);
        }
    }
}
