#include "quant/budget/budget.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/parallel.h"
#include "libgguf/container/types.h"
#include "quant/feedback/feedback.h"
#include "quant/kernels/decode.h"
#include "quant/kernels/formats.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The share of a target that may go unused, less a margin for the headers of shards. */
#define SLACK 0.008

typedef struct budget {
    gk_plan *plan;
    const gk_plan_options *options;
    uint64_t n_weights, target;
    int64_t n_layers;
    gk_option_set *sets; /* one for each free step */
    size_t n_sets;
    size_t stage; /* whose steps are being measured; SIZE_MAX for those that need no run of the model */
} budget;

/* ---- The request ---- */

gk_status gk_plan_read_target(gk_plan *plan, const gk_plan_options *options, gk_error *err)
{
    const double bits = options->target_bits_per_weight;
    if (!isfinite(bits) || bits < 0)
        return gk_fail(err, GK_ERR_ARGUMENT, "`target_bits_per_weight` must be a number above 0");
    plan->has_target = options->target_bytes > 0 || bits > 0;
    if (!plan->has_target)
        return options->type ? GK_OK : gk_fail(err, GK_ERR_ARGUMENT, "no type was given");
    if (options->target_bytes > 0 && bits > 0)
        return gk_fail(err, GK_ERR_ARGUMENT, "give `target_bytes` or `target_bits_per_weight`, not both");
    if (plan->flags & GK_PLAN_PURE)
        return gk_fail(err, GK_ERR_ARGUMENT, "`pure` needs a TYPE, and cannot go with a target");
    if (!options->backend || !options->backend->encode)
        return gk_fail(err, GK_ERR_ARGUMENT, "a target needs the CPU's backend among the plan's options");
    plan->estimates_importance = true;
    if (options->type && !strchr(options->type, ',') && !gk_mix_find(options->type))
        return gk_fail(err, GK_ERR_ARGUMENT, "'%s' is not a type, and a target needs none", options->type);
    if (options->type)
        return gk_warn(&plan->warnings, err, "the type '%s' has no effect, as the target replaces it", options->type);
    return GK_OK;
}

static uint64_t target_of(const budget *b)
{
    if (b->options->target_bytes)
        return b->options->target_bytes;
    const double bytes = b->options->target_bits_per_weight * (double)b->n_weights / 8;
    return bytes < 0x1p63 ? (uint64_t)bytes : UINT64_MAX;
}

/* ---- Options ---- */

static void offer(const gk_plan *plan, gk_option_set *set, gk_type type)
{
    const uint64_t bytes = gk_bytes_of(type, plan->steps[set->step].source->n_weights);
    const uint64_t padding = (plan->alignment - bytes % plan->alignment) % plan->alignment;
    set->options[set->count++] = (gk_option){.type = type, .bytes = bytes + padding};
}

static bool is_locked(const gk_plan *plan, const gk_tensor *source)
{
    return gk_type_is_quantized(source->type) && !(plan->flags & GK_PLAN_ALLOW_REQUANTIZE);
}

/* Orders options by their types' sizes, and then by their names. */
static int compare_types(const void *first, const void *second)
{
    const gk_type a = ((const gk_option *)first)->type;
    const gk_type b = ((const gk_option *)second)->type;
    const int difference = (int)gk_bytes_of(a, 256) - (int)gk_bytes_of(b, 256);
    return difference ? difference : strcmp(gk_type_name(a), gk_type_name(b));
}

/* Lists a step's options. Until they are measured, the smallest one is chosen. */
static gk_option_set options_for(const gk_plan *plan, size_t step)
{
    const gk_tensor *source = plan->steps[step].source;
    gk_option_set set = {.step = step};
    offer(plan, &set, source->type);
    if (!gk_format_of(source->type) || is_locked(plan, source))
        return set;
    const bool is_promoted = gk_name_has_any(source->name, gk_arch_of(plan->model)->quant.promoted);
    for (gk_type type = 0; type < GK_TYPE_ID_LIMIT; type++) {
        const gk_format *format = gk_format_of(type);
        if (!format || !format->suits_targets || source->shape[0] % gk_type_block_weights(type) != 0 ||
            gk_bytes_of(type, source->n_weights) >= source->n_bytes ||
            (is_promoted && type != GK_TYPE_Q8_0 && type != GK_TYPE_F16) ||
            (format->info.needs_importance && !(plan->imatrix && plan->steps[step].importance)))
            continue;
        offer(plan, &set, type);
    }
    qsort(set.options + 1, set.count - 1, sizeof *set.options, compare_types);
    set.chosen = set.count > 1 && set.options[1].bytes < set.options[0].bytes ? 1 : 0;
    return set;
}

static gk_status measure_options(void *context, uint64_t index, size_t thread, gk_error *err)
{
    const budget *b = context;
    GK_TRY(thread == 0 ? gk_model_poll_cancellation(b->plan->model, err) : GK_OK);
    gk_option_set *set = &b->sets[index];
    const gk_step *step = &b->plan->steps[set->step];
    if (b->stage != (b->plan->gatherer && step->is_calibrated ? step->stage : SIZE_MAX))
        return GK_OK;
    const gk_sensitivity sensitivity = gk_sensitivity_of(b->plan, step, b->n_layers);
    if (set->count > 1)
        GK_TRY(gk_measure_damage(b->plan, b->options->backend, sensitivity, set, err));
    gk_option_set_prune(set);
    return GK_OK;
}

static gk_status measure_stage(void *context, size_t stage, gk_error *err)
{
    budget *b = context;
    b->stage = stage;
    size_t threads = gk_thread_count(b->options->threads);
    GK_TRY(gk_feedback_share_threads(b->plan, &threads, err));
    return gk_run_tasks(b->n_sets, threads, measure_options, b, err);
}

/* ---- Choosing ---- */

/* Gives the plan the chosen types, and finds the size of its files. */
static gk_status apply(const budget *b, uint64_t *bytes, gk_error *err)
{
    gk_output *output = b->plan->outputs;
    for (const gk_option_set *set = b->sets; set < b->sets + b->n_sets; set++) {
        gk_planned_tensor *tensor = &output->tensors[set->step];
        tensor->type = tensor->wanted_type = set->options[set->chosen].type;
        tensor->weighted = b->plan->steps[set->step].importance && gk_uses_importance(tensor);
    }
    uint64_t n_weights[GK_TYPE_ID_LIMIT] = {0};
    gk_type commonest = GK_TYPE_F32;
    for (size_t i = 0; i < b->plan->n_steps; i++) {
        gk_type type = output->tensors[i].type;
        if (type == GK_TYPE_MXFP4 && output->tensors[i].source->shape[2] == 1)
            type = GK_TYPE_IQ4_NL;                                       /* the only mix of MXFP4 is for experts */
        const bool is_in_layer = strstr(b->plan->steps[i].name, "blk."); /* as in "v.blk." and "enc.blk." too */
        n_weights[type] += is_in_layer ? b->plan->steps[i].source->n_weights : 1;
        commonest = n_weights[type] > n_weights[commonest] ? type : commonest;
    }
    output->mix = gk_mix_mostly(commonest);
    output->summary.type = output->mix->name;
    return gk_plan_try_layout(b->plan, bytes, err);
}

static gk_status refuse(const budget *b, uint64_t least, gk_error *err)
{
    const gk_plan *plan = b->plan;
    const char *hint = "";
    for (const gk_option_set *set = b->sets; set < b->sets + b->n_sets; set++) {
        const gk_tensor *source = plan->steps[set->step].source;
        if (is_locked(plan, source))
            hint = "; its quantized tensors keep their types without `allow_requantize`";
        else if (!*hint && !plan->imatrix && source->shape[0] % gk_type_block_weights(GK_TYPE_IQ1_S) == 0)
            hint = "; the smallest types need `imatrix`";
    }
    const double bits = b->n_weights ? ceil(8000 * (double)least / (double)b->n_weights) / 1000 : 0;
    return gk_fail(err, GK_ERR_ARGUMENT,
                   "%s: the target cannot be met: the smallest size that can is %" PRIu64
                   " bytes, or %.3f bits per weight%s",
                   gk_model_shard_path(plan->model, 0), least, bits, hint);
}

/* Larger tensors may make more shards, each with a header, so a choice can pass the target and need another try. */
static gk_status choose(const budget *b, uint64_t least, uint64_t *bytes, gk_error *err)
{
    uint64_t room = b->target - least;
    for (uint64_t tries = 1;; tries++) {
        GK_TRY(gk_knapsack_solve(b->sets, b->n_sets, room, (uint64_t)(SLACK * (double)b->target), err));
        GK_TRY(apply(b, bytes, err));
        if (*bytes <= b->target || room == 0)
            return GK_OK;
        room -= gk_min(room, (*bytes - b->target) * tries);
    }
}

static gk_status meet(budget *b, gk_error *err)
{
    gk_plan *plan = b->plan;
    const char *path = gk_model_shard_path(plan->model, 0);
    uint64_t least;
    GK_TRY(apply(b, &least, err));
    if (least > b->target)
        return refuse(b, least, err);

    uint64_t bytes;
    for (size_t i = 0; i < b->n_sets; i++)
        b->sets[i].chosen = 0;
    GK_TRY(apply(b, &bytes, err));
    if (bytes <= b->target)
        return gk_warn(&plan->warnings, err, "%s: it meets the target %s, at %" PRIu64 " bytes, so no type was chosen",
                       path, b->n_sets ? "as it is" : "with every type overridden", bytes);

    GK_TRY(measure_stage(b, SIZE_MAX, err));
    GK_TRY(plan->gatherer ? gk_sample_stages(plan, measure_stage, b, err) : GK_OK);
    GK_TRY(choose(b, least, &bytes, err));
    if (b->target - bytes <= b->target / 100)
        return GK_OK;
    return gk_warn(&plan->warnings, err, "%s: the output is %.1f%% under its target, as no better choice of types fits",
                   path, 100 * (double)(b->target - bytes) / (double)b->target);
}

gk_status gk_plan_meet_target(gk_plan *plan, const gk_plan_options *options, gk_error *err)
{
    budget b = {.plan = plan, .options = options, .n_layers = gk_count_layers(plan)};
    if (!(b.sets = calloc(plan->n_steps + 1, sizeof *b.sets)))
        return gk_fail_memory(err);
    for (size_t i = 0; i < plan->n_steps; i++) {
        b.n_weights += plan->steps[i].source->n_weights;
        if (plan->steps[i].is_free)
            b.sets[b.n_sets++] = options_for(plan, i);
    }
    b.target = target_of(&b);
    const gk_status status = meet(&b, err);
    free(b.sets);
    return status;
}
