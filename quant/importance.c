/* Checks that an importance matrix belongs to the model, and finds what it says about each tensor. */
#include "libgguf/checked.h"
#include "quant/formats.h"
#include "quant/mishaps.h"
#include "quant/plan.h"

#include <inttypes.h>
#include <stdlib.h>

/* The tensors of which one warning speaks */
typedef struct tally {
    size_t count;
    const char *first;
} tally;

static void tally_add(tally *t, const char *name)
{
    if (t->count++ == 0)
        t->first = name;
}

/* An entry for a tensor that the model lacks is no proof of another model: converters fuse, split and tie
 * tensors. One for a layer that it lacks is. */
static gk_status check_names(gk_plan *plan, gk_error *err)
{
    const gk_imatrix *imatrix = plan->imatrix;
    const char *model_path = gk_model_shard_path(plan->model, 0);
    const int64_t last_layer = plan->n_steps ? gk_layer_of(plan->steps[plan->n_steps - 1].tensor.source->name) : -1;
    tally strangers = {0};
    tally too_deep = {0};
    for (const gk_imatrix_entry *entry = imatrix->entries; entry < imatrix->entries + imatrix->n_entries; entry++) {
        if (!gk_model_find_tensor(plan->model, entry->name))
            tally_add(&strangers, entry->name);
        if (gk_layer_of(entry->name) > last_layer)
            tally_add(&too_deep, entry->name);
    }
    if (strangers.count == imatrix->n_entries)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s: it is for another model: no entry matches a tensor of %s (the first is '%s')",
                       imatrix->file.path, model_path, strangers.first);
    if (too_deep.count > 0 && !(plan->flags & GK_PLAN_NO_CHECK))
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s: tensor '%s': %s has no such layer, so this importance matrix is for another "
                       "model" GK_NO_CHECK_HINT,
                       imatrix->file.path, too_deep.first, model_path);
    if (strangers.count == 0)
        return GK_OK;
    return gk_warn(&plan->warnings, err, "%s: entries for tensors that the model lacks: %zu, starting with '%s'",
                   imatrix->file.path, strangers.count, strangers.first);
}

/* Whether any of `n` values, from number `first`, is above zero. */
static gk_status find_nonzero(const gk_imatrix *imatrix, const gk_imatrix_entry *entry, uint64_t first, uint64_t n,
                              bool *found, gk_error *err)
{
    float values[256];
    *found = false;
    for (uint64_t done = 0; done < n && !*found; done += GK_COUNT_OF(values)) {
        const size_t count = gk_min(GK_COUNT_OF(values), n - done);
        GK_TRY(gk_imatrix_read(imatrix, entry, first + done, count, values, err));
        for (size_t i = 0; i < count; i++)
            *found |= values[i] > 0;
    }
    return GK_OK;
}

/* Zero importance would let an encoder erase the weights, so such a matrix goes unweighted. */
static gk_status attach(gk_plan *plan, gk_step *step, const gk_imatrix_entry *entry, gk_error *err)
{
    const gk_tensor *tensor = step->tensor.source;
    const uint64_t n_experts = tensor->shape[2];
    step->importance = entry;
    step->reached = calloc(n_experts, sizeof *step->reached);
    if (!step->reached)
        return gk_fail_memory(err);

    uint64_t n_unreached = 0;
    uint64_t first_unreached = 0;
    for (uint64_t e = 0; e < n_experts; e++) {
        GK_TRY(find_nonzero(plan->imatrix, entry, e * tensor->shape[0], tensor->shape[0], &step->reached[e], err));
        if (!step->reached[e] && n_unreached++ == 0)
            first_unreached = e;
    }
    step->tensor.weighted = n_unreached < n_experts;
    if (n_unreached == 0)
        return GK_OK;
    if (n_unreached == n_experts)
        return gk_warn(&plan->warnings, err, "%s: tensor '%s': its importance is all zero, so it goes unweighted",
                       plan->imatrix->file.path, tensor->name);
    return gk_warn(&plan->warnings, err,
                   "%s: tensor '%s': calibration never reached %" PRIu64 " of %" PRIu64
                   " experts, starting with expert %" PRIu64 "; those go unweighted",
                   plan->imatrix->file.path, tensor->name, n_unreached, n_experts, first_unreached);
}

static gk_status match_step(gk_plan *plan, gk_step *step, bool wanted, tally *missing, gk_error *err)
{
    const gk_tensor *tensor = step->tensor.source;
    const gk_imatrix_entry *entry = gk_imatrix_find(plan->imatrix, tensor->name);
    if (!entry) {
        /* llama-imatrix looks only inside the layers, unless told otherwise. */
        if (wanted && gk_layer_of(tensor->name) >= 0)
            tally_add(missing, tensor->name);
        return GK_OK;
    }
    const uint64_t needed = tensor->shape[0] * tensor->shape[2];
    if (entry->n_values == needed)
        return wanted ? attach(plan, step, entry, err) : GK_OK;
    /* Some old files have a meaningless entry for the embedding, which llama-quantize passes over. */
    if (gk_role_of(tensor->name) == GK_ROLE_TOKEN_EMBEDDING)
        return gk_warn(&plan->warnings, err, "%s: tensor '%s': its entry has the wrong length, so it goes unweighted",
                       plan->imatrix->file.path, tensor->name);
    return gk_fail(err, GK_ERR_ARGUMENT,
                   "%s: tensor '%s': its entry has %" PRIu64 " values, but %s needs %" PRIu64
                   ": this importance matrix is for another model",
                   plan->imatrix->file.path, tensor->name, entry->n_values,
                   gk_model_shard_path(plan->model, tensor->shard), needed);
}

gk_status gk_plan_match_importance(gk_plan *plan, gk_error *err)
{
    tally missing = {0};
    bool any_wanted = false;
    for (gk_step *step = plan->steps; step < plan->steps + plan->n_steps; step++) {
        const gk_planned_tensor *tensor = &step->tensor;
        const bool wanted = tensor->type != tensor->source->type && gk_format_of(tensor->type)->uses_importance;
        any_wanted |= wanted;
        GK_TRY(match_step(plan, step, wanted, &missing, err));
    }
    GK_TRY(check_names(plan, err));
    if (!any_wanted)
        return gk_warn(&plan->warnings, err,
                       "%s: it has no effect: no tensor is encoded to a type that uses importance",
                       plan->imatrix->file.path);
    if (missing.count == 0)
        return GK_OK;
    return gk_warn(&plan->warnings, err, "%s: tensors that have no entry and go unweighted: %zu, starting with '%s'",
                   plan->imatrix->file.path, missing.count, missing.first);
}
