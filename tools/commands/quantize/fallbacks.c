/* Warns of the tensors that get another type than was wanted. */
#include "tools/cli/print.h"
#include "tools/commands/quantize/outcome.h"

#include <inttypes.h>

static bool same_fallback(const gk_planned_tensor *a, const gk_planned_tensor *b)
{
    return a->wanted_type == b->wanted_type && a->type == b->type &&
           (a->lacks_importance || a->source->shape[0] == b->source->shape[0]);
}

/* Speaks for all tensors of its kind, if it is the first. */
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
