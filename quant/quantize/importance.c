/* Narrows an importance matrix, checks that it belongs to the model, and finds what it says about each tensor. */
#include "libgguf/base/checked.h"
#include "libgguf/base/name_search.h"
#include "libgguf/container/keys.h"
#include "quant/budget/budget.h"
#include "quant/quantize/stages.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A tensor that needs importance and has none gets this type, the smallest that does well without it. Its block has the
 * same length as theirs. */
#define UNGUIDED_TYPE GK_TYPE_Q4_K

/* ---- Opening ---- */

static const char *entry_name(const void *imatrix, size_t index)
{
    return ((const gk_imatrix *)imatrix)->entries[index].name;
}

static gk_status mark_entries(gk_plan *plan, const char *option, const char *const *parts, bool *marks, gk_error *err)
{
    gk_name_search names = {.owner = plan->imatrix, .name_at = entry_name, .n_names = plan->imatrix->n_entries};
    gk_status status = GK_OK;
    for (const char *const *part = parts; *part && status == GK_OK; part++) {
        bool found = false;
        status = gk_mark_names(&names, *part, marks, &found, err);
        if (status == GK_OK && !found)
            status = gk_warn_or_fail(gk_plan_is_drop_in(plan), &plan->warnings, err,
                                     "%s: %s '%s' is part of no entry's name", plan->imatrix->file.path, option, *part);
    }
    gk_name_search_free(&names);
    return status;
}

static gk_status narrow(gk_plan *plan, const char *option, const char *const *parts, bool keep_matches, gk_error *err)
{
    gk_imatrix *imatrix = plan->imatrix;
    if (!imatrix)
        return gk_warn_or_fail(gk_plan_is_drop_in(plan), &plan->warnings, err, "%s has no effect without `imatrix`",
                               option);
    bool *marks = calloc(imatrix->n_entries + 1, sizeof *marks);
    if (!marks)
        return gk_fail_memory(err);
    const gk_status status = mark_entries(plan, option, parts, marks, err);
    size_t n_kept = 0;
    for (size_t i = 0; i < imatrix->n_entries && status == GK_OK; i++) {
        if (marks[i] == keep_matches)
            imatrix->entries[n_kept++] = imatrix->entries[i];
        else
            free(imatrix->entries[i].name);
    }
    free(marks);
    GK_TRY(status);
    imatrix->n_entries = n_kept;
    plan->imatrix_is_narrowed = true;
    if (n_kept > 0)
        return GK_OK;
    GK_TRY(gk_warn_or_fail(gk_plan_is_drop_in(plan), &plan->warnings, err, "%s: %s leaves nothing of it",
                           imatrix->file.path, option));
    gk_imatrix_close(imatrix);
    plan->imatrix = NULL;
    return GK_OK;
}

/* Whether running the model gives the tensor an entry. Until the model is loaded, this is a guess. */
static bool is_multiplied(const void *context, const gk_tensor *tensor)
{
    const gk_plan *plan = context;
    if (plan->gatherer)
        return plan->gatherer->inputs.positions[tensor->index] > 0;
    if (strcmp(tensor->name, "token_embd.weight") == 0)
        return gk_is_tied(plan->model);
    return gk_is_weight(tensor->name) && tensor->n_weights > tensor->shape[0] &&
           gk_use_of(tensor->name, tensor->n_dims).op != GK_OP_GET_ROWS;
}

gk_status gk_plan_open_importance(gk_plan *plan, const gk_plan_options *options, gk_error *err)
{
    const bool includes = options->include_weights && *options->include_weights;
    const bool excludes = options->exclude_weights && *options->exclude_weights;
    if (includes && excludes)
        return gk_fail(err, GK_ERR_ARGUMENT, "`include_weights` and `exclude_weights` cannot go together");
    const char *path = options->imatrix ? options->imatrix : options->calibration;
    const gk_model *checked = plan->flags & GK_PLAN_NO_CHECK ? NULL : plan->model;
    if (path)
        GK_TRY(gk_imatrix_open(path, options->transport, checked, &plan->imatrix, err));
    else if (options->calibration_text)
        GK_TRY(gk_imatrix_of_ones(plan->model, is_multiplied, plan, options->calibration_text, &plan->imatrix, err));
    if (!path && plan->gatherer)
        plan->imatrix->n_chunks = (uint32_t)plan->gatherer->n_chunks;
    if (path && gk_name_is_url(path) && plan->imatrix->file.local_path)
        GK_TRY(gk_plan_add_input(plan, plan->imatrix->file.local_path, err));
    if (includes)
        return narrow(plan, "`include_weights`", options->include_weights, true, err);
    return excludes ? narrow(plan, "`exclude_weights`", options->exclude_weights, false, err) : GK_OK;
}

/* ---- Matching ---- */

/* Counts the tensors that one warning is about. */
typedef struct name_count {
    size_t count;
    const char *first;
} name_count;

static void count_name(name_count *t, const char *name)
{
    if (t->count++ == 0)
        t->first = name;
}

/* An entry for a tensor that the model lacks does not prove that the matrix is for another model, since converters
 * fuse, split and tie tensors. An entry for a missing layer does prove it. */
static gk_status check_names(gk_plan *plan, gk_error *err)
{
    const gk_imatrix *imatrix = plan->imatrix;
    const char *model_path = gk_model_shard_path(plan->model, 0);
    int64_t last_layer = -1;
    for (size_t i = 0; i < gk_model_tensor_count(plan->model); i++) {
        const int64_t layer = gk_layer_of(gk_model_tensor(plan->model, i)->name);
        last_layer = layer > last_layer ? layer : last_layer;
    }
    name_count unmatched = {0};
    name_count too_deep = {0};
    for (const gk_imatrix_entry *entry = imatrix->entries; entry < imatrix->entries + imatrix->n_entries; entry++) {
        if (!gk_model_find_tensor(plan->model, entry->name))
            count_name(&unmatched, entry->name);
        if (gk_layer_of(entry->name) > last_layer)
            count_name(&too_deep, entry->name);
    }
    if (unmatched.count == imatrix->n_entries)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s: it is for another model: no entry matches a tensor of %s (the first is '%s')",
                       imatrix->file.path, model_path, unmatched.first);
    if (too_deep.count > 0 && !(plan->flags & (GK_PLAN_NO_CHECK | GK_PLAN_LLAMA_QUANTIZE)))
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s: tensor '%s': %s has no such layer, so this importance matrix is for another "
                       "model" GK_NO_CHECK_HINT,
                       imatrix->file.path, too_deep.first, model_path);
    if (unmatched.count == 0)
        return GK_OK;
    return gk_warn(&plan->warnings, err, "%s: entries for tensors that the model lacks: %zu, starting with '%s'",
                   imatrix->file.path, unmatched.count, unmatched.first);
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
    const gk_tensor *tensor = step->source;
    const uint64_t n_experts = tensor->shape[2];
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
    step->importance = n_unreached < n_experts ? entry : NULL;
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

static gk_status match_step(gk_plan *plan, gk_step *step, bool wanted, name_count *missing, gk_error *err)
{
    const gk_tensor *tensor = step->source;
    const gk_imatrix_entry *entry = gk_imatrix_find(plan->imatrix, tensor->name);
    if (!entry) {
        /* llama-imatrix looks only inside the layers, unless told otherwise. */
        if (wanted && gk_layer_of(tensor->name) >= 0 && !plan->imatrix_is_narrowed)
            count_name(missing, tensor->name);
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

static bool needs_importance(const gk_output *output, size_t step)
{
    const gk_planned_tensor *tensor = &output->tensors[step];
    return tensor->type != tensor->source->type && gk_needs_importance(output->mix, tensor->name, tensor->type);
}

static gk_status check_none_is_needed(gk_plan *plan, const gk_output *output, gk_error *err)
{
    for (size_t i = 0; i < plan->n_steps; i++) {
        if (needs_importance(output, i))
            return gk_warn_or_fail(!plan->can_run, &plan->warnings, err,
                                   "%s needs an importance matrix (`imatrix`), since it makes tensor '%s' %s",
                                   plan->has_target ? "an override" : output->mix->name, output->tensors[i].name,
                                   gk_type_name(output->tensors[i].type));
    }
    return GK_OK;
}

static void weigh(gk_plan *plan, size_t step)
{
    const bool has_importance = plan->steps[step].importance != NULL;
    for (const gk_output *output = plan->outputs; output < plan->outputs + plan->n_outputs; output++) {
        gk_planned_tensor *tensor = &output->tensors[step];
        tensor->weighted = has_importance && gk_uses_importance(tensor);
        tensor->lacks_importance = !has_importance && needs_importance(output, step);
        if (tensor->lacks_importance)
            tensor->type = UNGUIDED_TYPE;
    }
}

static gk_status match_all(gk_plan *plan, gk_error *err)
{
    if (!plan->imatrix) {
        for (size_t i = 0; i < plan->n_outputs; i++)
            GK_TRY(check_none_is_needed(plan, &plan->outputs[i], err));
        return GK_OK;
    }
    name_count missing = {0};
    bool any_wanted = false;
    for (size_t step = 0; step < plan->n_steps; step++) {
        bool wanted = plan->steps[step].is_free;
        for (size_t i = 0; i < plan->n_outputs; i++)
            wanted |= gk_uses_importance(&plan->outputs[i].tensors[step]);
        any_wanted |= wanted;
        GK_TRY(match_step(plan, &plan->steps[step], wanted, &missing, err));
        weigh(plan, step);
    }
    GK_TRY(check_names(plan, err));
    if (!any_wanted && (plan->calibration || plan->gatherer)) /* error feedback may still use it, and says so if not */
        return GK_OK;
    if (!any_wanted)
        return gk_warn(&plan->warnings, err, "%s: " GK_IMATRIX_HAS_NO_EFFECT, plan->imatrix->file.path);
    if (missing.count == 0)
        return GK_OK;
    return gk_warn(&plan->warnings, err, "%s: tensors that have no entry and go unweighted: %zu, starting with '%s'",
                   plan->imatrix->file.path, missing.count, missing.first);
}

static const char *source_name(const void *plan, size_t index)
{
    return ((const gk_plan *)plan)->steps[index].source->name;
}

/* Finds the steps that `include_weights` or `exclude_weights` leaves out. `left_out` starts all false. */
static gk_status find_left_out(const gk_plan *plan, const gk_plan_options *options, bool *left_out, gk_error *err)
{
    const bool includes = options->include_weights && *options->include_weights;
    const char *const *part = includes ? options->include_weights : options->exclude_weights;
    gk_name_search names = {.owner = plan, .name_at = source_name, .n_names = plan->n_steps};
    gk_status status = GK_OK;
    for (bool unused; part && *part && status == GK_OK; part++)
        status = gk_mark_names(&names, *part, left_out, &unused, err);
    gk_name_search_free(&names);
    for (size_t i = 0; i < plan->n_steps; i++)
        left_out[i] ^= includes;
    return status;
}

static gk_status attach_estimate(gk_plan *plan, size_t step, gk_error *err)
{
    GK_TRY(gk_plan_estimate_importance(plan, err));
    if (!plan->estimate.values)
        return GK_OK;
    free(plan->steps[step].reached); /* of an entry that was all zeros */
    GK_TRY(attach(plan, &plan->steps[step], &plan->estimate, err));
    weigh(plan, step);
    return GK_OK;
}

gk_status gk_plan_match_importance(gk_plan *plan, const gk_plan_options *options, gk_error *err)
{
    GK_TRY(match_all(plan, err));
    bool *left_out = calloc(plan->n_steps + 1, sizeof *left_out);
    if (!left_out)
        return gk_fail_memory(err);
    gk_status status = find_left_out(plan, options, left_out, err);
    const gk_tensor *matrix = plan->estimates_importance ? gk_logits_matrix(plan->model) : NULL;
    for (size_t i = 0; i < plan->n_steps && status == GK_OK; i++) {
        gk_step *step = &plan->steps[i];
        if (left_out[i]) {
            step->is_calibrated = false;
            step->covariance = NULL;
        } else if (step->source == matrix && step->eligible && !step->importance) {
            status = attach_estimate(plan, i, err);
        }
    }
    free(left_out);
    return status;
}
