/* Gives each tensor of each output its type. */
#include "libgguf/base/checked.h"
#include "libgguf/container/keys.h"
#include "quant/kernels/formats.h"
#include "quant/quantize/stages.h"

#include <inttypes.h>
#include <stdlib.h>

/* A matrix that is F32 only because an adapter is merged into it goes back to its floats, or else becomes F16. */
gk_type gk_kept_type(const gk_plan *plan, const gk_step *step)
{
    const gk_type before = gk_tensor_unmerged(plan->model, step->source)->type;
    if (!step->eligible || before == step->source->type)
        return step->source->type;
    return before == GK_TYPE_BF16 ? before : GK_TYPE_F16;
}

/* `asked` has each step's override. */
static void apply_mix(const gk_plan *plan, const gk_output *output, const gk_type *asked)
{
    const gk_mix *mix = output->mix;
    gk_mixer mixer = gk_mixer_start(mix, plan->model, &plan->edits, plan->imatrix != NULL);
    for (size_t i = 0; i < plan->n_steps; i++)
        gk_mixer_count(&mixer, plan->steps[i].name);

    for (size_t i = 0; i < plan->n_steps; i++) {
        const gk_step *step = &plan->steps[i];
        gk_type wanted = gk_kept_type(plan, step);
        if (asked[i] != GK_NO_OVERRIDE) /* as in llama-quantize, the mix does not count such a tensor */
            wanted = asked[i];
        else if (step->eligible && !mix->copies)
            wanted = plan->flags & GK_PLAN_PURE ? mix->type : gk_mixer_next(&mixer, step->name, step->source->shape);
        output->tensors[i] = (gk_planned_tensor){.source = step->source,
                                                 .name = step->name,
                                                 .file = step->shard,
                                                 .type = gk_type_that_fits(wanted, step->source->shape[0]),
                                                 .wanted_type = wanted};
    }
}

/* A new architecture may add a tensor to its activations or convolve with it, and llama.cpp then needs floats. */
static gk_status keep_uncertain_roles(gk_plan *plan, gk_type *asked, gk_error *err)
{
    const bool only_copies = plan->n_outputs == 1 && plan->outputs[0].mix->copies && !plan->has_target;
    /* Files for other runtimes, such as diffusion models, have neither llama.cpp's vocabulary nor its embedding. */
    const bool is_language_model = gk_model_find_value(plan->model, "tokenizer.ggml.model") ||
                                   gk_model_find_tensor(plan->model, "token_embd.weight");
    if (only_copies || gk_arch_of(plan->model)->name || !is_language_model)
        return GK_OK;
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < plan->n_steps; i++) {
        const gk_step *step = &plan->steps[i];
        if (!step->eligible || asked[i] != GK_NO_OVERRIDE || gk_role_is_certain(step->name))
            continue;
        asked[i] = step->source->type;
        first = count++ == 0 ? step->name : first;
    }
    const char *path = gk_model_shard_path(plan->model, 0);
    gk_string name = {"", 0};
    gk_value_string(gk_model_find_value(plan->model, GK_KEY_ARCHITECTURE), &name);
    const int length = (int)gk_min(name.length, 100);
    if (count == 0)
        return gk_warn(&plan->warnings, err, "%s: its architecture '%.*s' is unknown, so the general rules apply", path,
                       length, name.data);
    return gk_warn(&plan->warnings, err,
                   "%s: its architecture '%.*s' is unknown, so tensors with no known role keep their type unless "
                   "`tensor_types` names them: %zu, starting with '%s'",
                   path, length, name.data, count, first);
}

bool gk_plan_has_matrices(const gk_plan *plan)
{
    for (size_t i = 0; i < plan->n_steps; i++) {
        if (plan->steps[i].eligible)
            return true;
    }
    return false;
}

gk_status gk_plan_choose_types(gk_plan *plan, const gk_plan_options *options, gk_error *err)
{
    if (!gk_plan_has_matrices(plan))
        GK_TRY(gk_warn(&plan->warnings, err,
                       "%s: it has no weight matrix to quantize, so its tensors and its file type stay as they are",
                       gk_model_shard_path(plan->model, 0)));

    gk_type *asked = calloc(plan->n_steps + 1, sizeof *asked);
    if (!asked)
        return gk_fail_memory(err);
    gk_status status = gk_find_overrides(plan, options, asked, err);
    if (status == GK_OK)
        status = keep_uncertain_roles(plan, asked, err);
    for (size_t i = 0; i < plan->n_outputs && status == GK_OK; i++)
        apply_mix(plan, &plan->outputs[i], asked);
    for (size_t i = 0; i < plan->n_steps && plan->has_target; i++)
        plan->steps[i].is_free = plan->steps[i].eligible && asked[i] == GK_NO_OVERRIDE;
    free(asked);
    return status;
}

static gk_status refuse_fallback(const gk_planned_tensor *tensor, gk_error *err)
{
    const char *wanted = gk_type_name(tensor->wanted_type);
    if (tensor->lacks_importance)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s needs importance, which the importance matrix does not give, and `no_fallback` forbids %s "
                       "in its place",
                       wanted, gk_type_name(tensor->type));
    return gk_fail(
        err, GK_ERR_ARGUMENT,
        "%s needs rows of a multiple of %" PRIu32 ", not %" PRIu64 ", and `no_fallback` forbids %s in its place",
        wanted, gk_type_block_weights(tensor->wanted_type), tensor->source->shape[0], gk_type_name(tensor->type));
}

static gk_status check_type(const gk_plan *plan, const gk_planned_tensor *tensor, gk_error *err)
{
    const gk_type from = tensor->source->type;
    if (tensor->type != tensor->wanted_type && (plan->flags & GK_PLAN_NO_FALLBACK))
        return refuse_fallback(tensor, err);
    if (from == tensor->type)
        return GK_OK;
    if (!gk_format_of(from))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "this release cannot decode %s", gk_type_name(from));
    if (!gk_format_of(tensor->type))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "this release cannot encode %s", gk_type_name(tensor->type));
    const gk_type before = gk_tensor_unmerged(plan->model, tensor->source)->type;
    const bool is_requantized = gk_type_is_quantized(before) && (before == from || gk_type_is_quantized(tensor->type));
    if (is_requantized && !(plan->flags & GK_PLAN_ALLOW_REQUANTIZE))
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "it is already quantized to %s; start from the original model for the best quality, or pass "
                       "`allow_requantize` to make it %s",
                       gk_type_name(before), gk_type_name(tensor->type));
    return GK_OK;
}

static bool has_type(const gk_plan *plan, gk_type type)
{
    for (const gk_output *output = plan->outputs; output < plan->outputs + plan->n_outputs; output++) {
        for (size_t i = 0; i < plan->n_steps; i++) {
            if (output->tensors[i].type == type)
                return true;
        }
    }
    return false;
}

static gk_status warn_of_new_types(gk_plan *plan, gk_error *err)
{
    const bool q2_0 = has_type(plan, GK_TYPE_Q2_0);
    const bool f8 = has_type(plan, GK_TYPE_F8_E4M3);
    if (!q2_0 && !f8)
        return GK_OK;
    return gk_warn(&plan->warnings, err, "llama.cpp build 9222 and older cannot load a model that holds %s%s%s",
                   q2_0 ? "Q2_0" : "", q2_0 && f8 ? " or " : "", f8 ? "F8_E4M3" : "");
}

gk_status gk_plan_check_types(gk_plan *plan, gk_error *err)
{
    for (const gk_output *output = plan->outputs; output < plan->outputs + plan->n_outputs; output++) {
        for (size_t i = 0; i < plan->n_steps; i++)
            GK_TRY(
                gk_fail_in_tensor(err, check_type(plan, &output->tensors[i], err), plan->model, plan->steps[i].source));
    }
    return warn_of_new_types(plan, err);
}
