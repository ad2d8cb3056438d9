/* Plans a quantization: decides everything about the outputs before any weight is encoded. */
#include "libgguf/base/checked.h"
#include "libgguf/base/options.h"
#include "libgguf/check/model.h"
#include "libgguf/container/keys.h"
#include "libgguf/io/files.h"
#include "quant/budget/budget.h"
#include "quant/feedback/feedback.h"
#include "quant/parts/parts.h"
#include "quant/quantize/stages.h"
#include "quant/run/publish.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define KNOWN_FLAGS (2 * (uint64_t)GK_PLAN_METADATA_SHARD - 1)

/* ---- The request ---- */

static gk_status find_effort(const char *name, gk_effort *effort, gk_error *err)
{
    static const char *const names[] = {
        [GK_EFFORT_DEFAULT] = "default", [GK_EFFORT_FAST] = "fast", [GK_EFFORT_BEST] = "best"};
    for (size_t i = 0; i < GK_COUNT_OF(names); i++) {
        if (strcasecmp(name, names[i]) == 0) {
            *effort = (gk_effort)i;
            return GK_OK;
        }
    }
    return gk_fail(err, GK_ERR_ARGUMENT, "`effort` is fast, default or best, not '%s'", name);
}

static gk_status read_request(gk_plan *plan, const gk_plan_options *options, gk_error *err)
{
    if (options->flags & ~KNOWN_FLAGS)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "a flag is set that this release of ggufkit lacks");
    GK_TRY(gk_plan_read_target(plan, options, err));
    if (gk_value_is(gk_model_find_value(plan->model, "general.type"), "imatrix"))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: this is an importance matrix, not a model",
                       gk_model_shard_path(plan->model, 0));
    if (options->effort)
        GK_TRY(find_effort(options->effort, &plan->effort, err));

    const bool lenient = gk_plan_is_drop_in(plan);
    if (options->prune_layers)
        GK_TRY(gk_pruning_parse(&plan->pruning, options->prune_layers, plan->model, lenient, &plan->warnings, err));
    for (const char *const *text = options->key_overrides; text && *text; text++)
        GK_TRY(gk_edits_add(&plan->edits, *text, plan->model, lenient, &plan->warnings, err));
    plan->alignment = gk_edits_u32_or(&plan->edits, GK_KEY_ALIGNMENT, gk_model_alignment(plan->model));
    plan->max_shard_bytes = options->max_shard_bytes;
    plan->max_shard_tensors = options->max_shard_tensors;
    if (options->part > options->n_parts || (options->n_parts && !options->part))
        return gk_fail(err, GK_ERR_ARGUMENT, "in `part` K/N, K runs from 1 to N");
    if (options->n_parts > GK_MAX_PARTS)
        return gk_fail(err, GK_ERR_ARGUMENT, "in `part` K/N, N is at most %d", GK_MAX_PARTS);
    plan->part = options->part;
    plan->n_parts = options->n_parts;
    if (options->calibration_text)
        GK_TRY(gk_plan_add_input(plan, options->calibration_text, err));
    return options->imatrix ? gk_plan_add_input(plan, options->imatrix, err) : GK_OK;
}

/* ---- Tensors ---- */

/* Sorts tensors as llama-quantize does. The mixes' rules that count tensors depend on this order. */
static int compare_steps(const void *a, const void *b)
{
    const char *name_a = ((const gk_step *)a)->name;
    const char *name_b = ((const gk_step *)b)->name;
    const int64_t layer_a = gk_layer_of(name_a);
    const int64_t layer_b = gk_layer_of(name_b);
    if (layer_a != layer_b)
        return layer_a < layer_b ? -1 : 1;
    return strcmp(name_a, name_b);
}

static bool is_eligible(const gk_tensor *tensor, const gk_quant_rules *exceptions)
{
    const gk_role role = gk_role_of(tensor->name);
    const bool has_rows = tensor->n_weights > tensor->shape[0];
    const bool is_integer = tensor->type >= GK_TYPE_I8 && tensor->type <= GK_TYPE_I64;
    return has_rows && !is_integer && gk_is_weight(tensor->name) && role != GK_ROLE_NORM && role != GK_ROLE_DELICATE &&
           !gk_name_has_any(tensor->name, exceptions->kept);
}

static gk_status list_steps(gk_plan *plan, gk_error *err)
{
    const bool keep_split = plan->flags & GK_PLAN_KEEP_SPLIT;
    const gk_quant_rules *exceptions = &gk_arch_of(plan->model)->quant;
    const bool is_new_adapter = plan->model->backing.read && gk_is_lora(&(gk_outline){.model = plan->model});
    plan->flags |= is_new_adapter ? GK_PLAN_PURE : 0; /* a mix's rules are for a model's matrices */
    plan->steps = calloc(gk_model_tensor_count(plan->model) + 1, sizeof *plan->steps);
    if (!plan->steps)
        return gk_fail_memory(err);
    plan->n_shards = 1;
    size_t source_shard = 0;
    for (size_t i = 0; i < gk_model_tensor_count(plan->model); i++) {
        const gk_tensor *source = gk_model_tensor(plan->model, i);
        if (gk_pruning_drops(&plan->pruning, gk_layer_of(source->name)))
            continue;
        char unused;
        GK_TRY(gk_model_read(plan->model, source, 0, &unused, 0, err)); /* refuses an unknown type */
        char *name = gk_pruning_rename(&plan->pruning, source->name);
        if (!name)
            return gk_fail_memory(err);
        /* A shard with no tensors is dropped, unless it is the first, which has the keys. */
        plan->n_shards += keep_split && source->shard != source_shard;
        source_shard = source->shard;
        plan->steps[plan->n_steps++] = (gk_step){.source = source,
                                                 .name = name,
                                                 .shard = plan->n_shards - 1,
                                                 .eligible = is_new_adapter || is_eligible(source, exceptions)};
    }
    if (!keep_split)
        qsort(plan->steps, plan->n_steps, sizeof *plan->steps, compare_steps);
    return GK_OK;
}

/* ---- The whole ---- */

static gk_status fill(gk_plan *plan, const char *output, const gk_plan_options *options, gk_error *err)
{
    GK_TRY(read_request(plan, options, err));
    GK_TRY(list_steps(plan, err));
    GK_TRY(gk_plan_add_outputs(plan, plan->has_target ? "COPY" : options->type, err));
    GK_TRY(gk_plan_open_calibration(plan, options, err));
    GK_TRY(gk_plan_open_importance(plan, options, err));
    GK_TRY(gk_plan_choose_types(plan, options, err));
    if (!(plan->flags & GK_PLAN_NO_CHECK))
        GK_TRY(gk_plan_check_model(plan, err));
    GK_TRY(gk_plan_match_importance(plan, options, err));
    if (plan->has_target)
        GK_TRY(gk_plan_meet_target(plan, options, err));
    GK_TRY(gk_plan_check_types(plan, err));
    GK_TRY(gk_plan_assign_feedback(plan, err));
    GK_TRY(gk_plan_cut_shards(plan, err));
    if (output) {
        GK_TRY(gk_plan_name_files(plan, output, err));
        GK_TRY(gk_plan_check_files(plan, err));
        if (!plan->n_parts)
            GK_TRY(gk_parts_check_none(plan, err));
    }
    return gk_plan_lay_out(plan, err);
}

/* The plan takes `gatherer`, which may be NULL. Free *out even if this fails. */
static gk_status create(const gk_model *model, const char *output, const gk_plan_options *options,
                        gk_gatherer *gatherer, gk_plan **out, gk_error *err)
{
    static const gk_plan_kind kind = {.declare_keys = gk_quantize_declare_keys, .run = gk_quantize_run};
    if (!(*out = malloc(sizeof **out))) {
        gk_gatherer_free(gatherer);
        return gk_fail_memory(err);
    }
    **out = (gk_plan){
        .kind = &kind, .model = model, .flags = options->flags, .can_run = output != NULL, .gatherer = gatherer};
    GK_TRY(fill(*out, output, options, err));
    return options->recipe_path ? gk_plan_check_recipe(*out, options->recipe_path, err) : GK_OK;
}

/* ---- Calibrating on a text ---- */

static bool would_use_calibration(const gk_plan *plan)
{
    bool any = false;
    for (const gk_output *output = plan->outputs; output < plan->outputs + plan->n_outputs; output++) {
        for (const gk_planned_tensor *tensor = output->tensors; tensor < output->tensors + plan->n_steps; tensor++)
            any |= gk_uses_importance(tensor) ||
                   (tensor->type != tensor->source->type && gk_type_takes_feedback(tensor->type));
    }
    return any;
}

/* Scratch files go beside the output, where there must be room for large files, and above any folder that depends
 * on the type. */
static gk_status open_gatherer(const gk_model *model, const char *output, const gk_plan_options *options,
                               gk_gatherer **out, gk_error *err)
{
    gk_measure_options how;
    GK_TRY(gk_copy_options(&how, sizeof how, options->measuring, err));
    how.size = sizeof how;
    how.flags |= GK_MEASURE_COVARIANCE | (options->flags & GK_PLAN_NO_CHECK ? GK_MEASURE_NO_CHECK : 0);

    const char *field = strstr(output, "{type}");
    char *fixed = strndup(output, field ? (size_t)(field - output) : SIZE_MAX);
    char *folder = fixed ? gk_path_folder(fixed) : NULL;
    const gk_status status =
        folder ? gk_gatherer_open(options->runner, model, options->calibration_text, folder, &how, true, out, err)
               : gk_fail_memory(err);
    free(fixed);
    free(folder);
    return status;
}

/* A first plan finds whatever is wrong with the request, and whether the model need be loaded at all. */
static gk_status create_from_text(const gk_model *model, const char *output, gk_plan_options options, gk_plan **out,
                                  gk_error *err)
{
    if (options.calibration)
        return gk_fail(err, GK_ERR_ARGUMENT, "give `calibration` or `calibration_text`, not both");
    GK_TRY(create(model, output, &options, NULL, out, err));
    const bool is_needed = would_use_calibration(*out);
    gk_plan_free(*out);
    *out = NULL;
    if (!is_needed) {
        const char *text = options.calibration_text;
        options.calibration_text = NULL;
        GK_TRY(create(model, output, &options, NULL, out, err));
        GK_TRY(gk_plan_add_input(*out, text, err));
        return gk_warn(
            &(*out)->warnings, err,
            "`calibration_text` has no effect, and the model is not run: no tensor becomes a type that uses it");
    }

    if (!options.runner)
        return gk_fail(err, GK_ERR_ARGUMENT, "`calibration_text` needs a runner, which `gk_runner_load` gives");
    gk_gatherer *gatherer = NULL;
    const gk_status status = open_gatherer(model, output ? output : "", &options, &gatherer, err);
    if (status != GK_OK) {
        gk_gatherer_free(gatherer);
        return status;
    }
    GK_TRY(create(model, output, &options, gatherer, out, err));
    gatherer->session.options.progress = NULL;
    if (gatherer->n_groups == 1)
        return GK_OK;
    return gk_warn(&(*out)->warnings, err,
                   "a layer's covariances take %zu passes over the text; more `memory` would take fewer",
                   gatherer->n_groups);
}

gk_status gk_plan_create(const gk_model *model, const char *output, const gk_plan_options *options, gk_plan **out,
                         gk_error *err)
{
    *out = NULL;
    gk_plan_options ours;
    GK_TRY(gk_copy_options(&ours, sizeof ours, options, err));
    const gk_status status = ours.calibration_text ? create_from_text(model, output, ours, out, err)
                                                   : create(model, output, &ours, NULL, out, err);
    if (status != GK_OK) {
        gk_plan_free(*out);
        *out = NULL;
    }
    return status;
}
