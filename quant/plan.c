/* Decides everything about an output before any weight is encoded. */
#include "quant/plan.h"

#include "libgguf/keys.h"
#include "libgguf/options.h"
#include "libgguf/sink.h"
#include "libgguf/types.h"
#include "quant/formats.h"
#include "quant/mishaps.h"
#include "quant/overrides.h"

#include <stdlib.h>
#include <string.h>

#define KNOWN_FLAGS (GK_PLAN_PURE | GK_PLAN_ALLOW_REQUANTIZE | GK_PLAN_REPLACE | GK_PLAN_NO_CHECK)
#define QUANTIZATION_VERSION 2 /* ggml's GGML_QNT_VERSION */

/* ---- Tensors ---- */

/* llama-quantize's order, on which the mixes' counting rules depend. */
static int compare_steps(const void *a, const void *b)
{
    const char *name_a = ((const gk_step *)a)->tensor.source->name;
    const char *name_b = ((const gk_step *)b)->tensor.source->name;
    const int64_t layer_a = gk_layer_of(name_a);
    const int64_t layer_b = gk_layer_of(name_b);
    if (layer_a != layer_b)
        return layer_a < layer_b ? -1 : 1;
    return strcmp(name_a, name_b);
}

static gk_status list_tensors(gk_plan *plan, gk_error *err)
{
    const size_t count = gk_model_tensor_count(plan->model);
    plan->steps = calloc(count + 1, sizeof *plan->steps);
    if (!plan->steps)
        return gk_fail_memory(err);
    plan->n_steps = count;
    for (size_t i = 0; i < count; i++) {
        const gk_tensor *source = gk_model_tensor(plan->model, i);
        char unused;
        GK_TRY(gk_model_read(plan->model, source, 0, &unused, 0, err)); /* refuses an unknown type */
        plan->steps[i].tensor =
            (gk_planned_tensor){.source = source, .type = source->type, .wanted_type = source->type};
    }
    qsort(plan->steps, count, sizeof *plan->steps, compare_steps);
    return GK_OK;
}

/* Any other tensor keeps its type, whatever is asked. */
static bool is_eligible(const gk_tensor *tensor)
{
    const gk_role role = gk_role_of(tensor->name);
    const bool has_rows = tensor->n_weights > tensor->shape[0];
    const bool is_integer = tensor->type >= GK_TYPE_I8 && tensor->type <= GK_TYPE_I64;
    return has_rows && !is_integer && gk_is_weight(tensor->name) && role != GK_ROLE_NORM && role != GK_ROLE_DELICATE;
}

static gk_status check_conversion(const gk_plan *plan, const gk_planned_tensor *tensor, gk_error *err)
{
    const gk_type from = tensor->source->type;
    if (from == tensor->type)
        return GK_OK;
    if (!gk_format_of(from))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "this release cannot decode %s", gk_type_name(from));
    if (gk_type_is_quantized(from) && !(plan->flags & GK_PLAN_ALLOW_REQUANTIZE))
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "it is already quantized to %s; start from the original model for the best quality, or pass "
                       "--allow-requantize to make it %s",
                       gk_type_name(from), gk_type_name(tensor->type));
    return GK_OK;
}

static gk_status apply_mix(gk_plan *plan, gk_mixer *mixer, gk_overrides *overrides, gk_error *err)
{
    const char *model_path = gk_model_shard_path(plan->model, 0);
    bool any_eligible = false;
    for (size_t i = 0; i < plan->n_steps; i++) {
        gk_planned_tensor *tensor = &plan->steps[i].tensor;
        const gk_tensor *source = tensor->source;
        const bool eligible = is_eligible(source);
        bool overridden;
        GK_TRY(gk_overrides_match(overrides, source->name, eligible, &overridden, &tensor->wanted_type, err));
        if (!eligible)
            continue;
        any_eligible = true;
        /* As in llama-quantize, the mix does not count a tensor that is overridden. */
        if (!overridden)
            tensor->wanted_type = plan->flags & GK_PLAN_PURE ? plan->mix->type : gk_mixer_next(mixer, source->name);
        tensor->type = gk_type_that_fits(tensor->wanted_type, source->shape[0]);
        const gk_status status = check_conversion(plan, tensor, err);
        if (status != GK_OK)
            return gk_fail_in_tensor(err, status, plan->model, source);
    }
    if (!any_eligible)
        GK_TRY(gk_warn(&plan->warnings, err, "%s: it has no weight matrix to quantize", model_path));
    return gk_overrides_check_used(overrides, model_path, &plan->warnings, err);
}

static gk_status choose_types(gk_plan *plan, const gk_plan_options *options, gk_error *err)
{
    gk_mixer mixer = gk_mixer_start(plan->mix, plan->model, options->imatrix != NULL);
    gk_overrides *overrides;
    GK_TRY(gk_overrides_new(options, mixer.tied, &overrides, err));
    const gk_status status = apply_mix(plan, &mixer, overrides, err);
    gk_overrides_free(overrides);
    return status;
}

/* ---- The output ---- */

/* The keys that we set go last, in llama-quantize's order. */
static gk_status declare_keys(const gk_plan *plan, gk_writer *writer, gk_error *err)
{
    GK_TRY(gk_writer_copy_keys(writer, plan->model, err));
    GK_TRY(gk_writer_remove(writer, "general.quantization_version", err));
    GK_TRY(gk_writer_remove(writer, "general.file_type", err));
    GK_TRY(gk_writer_set_u32(writer, "general.quantization_version", QUANTIZATION_VERSION, err));
    GK_TRY(gk_writer_set_u32(writer, "general.file_type", plan->mix->file_type, err));

    const gk_imatrix *imatrix = plan->imatrix;
    if (!imatrix)
        return GK_OK;
    GK_TRY(gk_writer_remove(writer, "quantize.imatrix.file", err));
    GK_TRY(gk_writer_remove(writer, "quantize.imatrix.dataset", err));
    GK_TRY(gk_writer_remove(writer, "quantize.imatrix.entries_count", err));
    GK_TRY(gk_writer_remove(writer, "quantize.imatrix.chunks_count", err));
    GK_TRY(gk_writer_set_string(writer, "quantize.imatrix.file", imatrix->file_name, err));
    if (imatrix->dataset[0])
        GK_TRY(gk_writer_set_string(writer, "quantize.imatrix.dataset", imatrix->dataset, err));
    GK_TRY(gk_writer_set_u32(writer, "quantize.imatrix.entries_count", (uint32_t)imatrix->n_entries, err));
    if (imatrix->n_chunks > 0)
        GK_TRY(gk_writer_set_u32(writer, "quantize.imatrix.chunks_count", imatrix->n_chunks, err));
    return GK_OK;
}

/* Free *writer even if this fails. */
static gk_status declare(const gk_plan *plan, gk_writer **writer, gk_error *err)
{
    GK_TRY(gk_writer_new(writer, err));
    GK_TRY(declare_keys(plan, *writer, err));
    for (size_t i = 0; i < plan->n_steps; i++) {
        const gk_planned_tensor *tensor = &plan->steps[i].tensor;
        const gk_tensor *source = tensor->source;
        GK_TRY(gk_writer_add_tensor(*writer, source->name, tensor->type, source->n_dims, source->shape, err));
    }
    return gk_writer_check_loadable(*writer, err);
}

static gk_status lay_out(gk_plan *plan, gk_error *err)
{
    gk_writer *writer = NULL;
    gk_status status = declare(plan, &writer, err);
    if (status == GK_OK)
        status = gk_writer_layout(writer, &plan->bytes, err);
    for (size_t i = 0; status == GK_OK && i < plan->n_steps; i++) {
        plan->steps[i].tensor.offset = gk_writer_tensor(writer, i)->offset;
        plan->steps[i].tensor.bytes = gk_writer_tensor(writer, i)->n_bytes;
    }
    gk_writer_free(writer);
    return status == GK_OK ? GK_OK : gk_fail_in(err, status, "%s", gk_model_shard_path(plan->model, 0));
}

/* `inputs` ends with NULL. */
static gk_output_options output_options(const gk_plan *plan, const char *const *inputs)
{
    return (gk_output_options){.size = sizeof(gk_output_options),
                               .force = (plan->flags & GK_PLAN_REPLACE) != 0,
                               .source = plan->model,
                               .inputs = inputs};
}

gk_status gk_plan_open_output(const gk_plan *plan, gk_writer **writer, gk_error *err)
{
    const char *const inputs[] = {plan->imatrix ? plan->imatrix->file.path : NULL, NULL};
    const gk_output_options options = output_options(plan, inputs);
    GK_TRY(declare(plan, writer, err));
    return gk_writer_open(*writer, plan->output, &options, err);
}

/* ---- The whole ---- */

static gk_status check_request(gk_plan *plan, const gk_plan_options *options, gk_error *err)
{
    if (options->flags & ~(uint64_t)KNOWN_FLAGS)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "a flag is set that this release of ggufkit lacks");
    if (!options->type)
        return gk_fail(err, GK_ERR_ARGUMENT, "no type was given");
    plan->mix = gk_mix_find(options->type);
    if (!plan->mix)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "'%s' is not a type that this release can make ('ggufkit quantize --help' lists them)",
                       options->type);
    if (gk_value_is(gk_model_find_value(plan->model, "general.type"), "imatrix"))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: this is an importance matrix, not a model",
                       gk_model_shard_path(plan->model, 0));

    const char *const inputs[] = {options->imatrix, NULL};
    const gk_output_options output = output_options(plan, inputs);
    return gk_sink_check(plan->output, &output, err);
}

/* The cheapest checks come first. */
static gk_status fill(gk_plan *plan, const gk_plan_options *options, gk_error *err)
{
    GK_TRY(check_request(plan, options, err));
    GK_TRY(list_tensors(plan, err));
    GK_TRY(choose_types(plan, options, err));
    if (!(plan->flags & GK_PLAN_NO_CHECK))
        GK_TRY(gk_check_mishaps(plan->model, &plan->warnings, err));
    if (options->imatrix) {
        GK_TRY(gk_imatrix_open(options->imatrix, &plan->imatrix, err));
        GK_TRY(gk_plan_match_importance(plan, err));
    } else if (plan->mix->wants_imatrix) {
        GK_TRY(gk_warn(&plan->warnings, err, "%s loses much quality without an importance matrix (--imatrix)",
                       plan->mix->name));
    }
    return lay_out(plan, err);
}

gk_status gk_plan_create(const gk_model *model, const char *output, const gk_plan_options *options, gk_plan **out,
                         gk_error *err)
{
    *out = NULL;
    gk_plan_options ours;
    GK_TRY(gk_copy_options(&ours, sizeof ours, options, err));
    gk_plan *plan = calloc(1, sizeof *plan);
    if (!plan)
        return gk_fail_memory(err);
    plan->model = model;
    plan->flags = ours.flags;
    plan->output = strdup(output);

    const gk_status status = plan->output ? fill(plan, &ours, err) : gk_fail_memory(err);
    if (status == GK_OK)
        *out = plan;
    else
        gk_plan_free(plan);
    return status;
}

void gk_plan_free(gk_plan *plan)
{
    if (!plan)
        return;
    for (size_t i = 0; i < plan->n_steps; i++)
        free(plan->steps[i].reached);
    gk_warnings_clear(&plan->warnings);
    gk_imatrix_close(plan->imatrix);
    free(plan->steps);
    free(plan->output);
    free(plan);
}

const char *gk_plan_type(const gk_plan *plan)
{
    return plan->mix->name;
}

uint64_t gk_plan_bytes(const gk_plan *plan)
{
    return plan->bytes;
}

const gk_planned_tensor *gk_plan_tensor(const gk_plan *plan, size_t index)
{
    return index < plan->n_steps ? &plan->steps[index].tensor : NULL;
}

const char *gk_plan_warning(const gk_plan *plan, size_t index)
{
    return index < plan->warnings.count ? plan->warnings.messages[index] : NULL;
}
