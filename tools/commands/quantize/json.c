/* `quantize --json`. */
#include "tools/cli/json.h"
#include "tools/commands/calibrate/measuring.h"

#include "tools/cli/watcher.h"
#include "tools/commands/quantize/outcome.h"

static json_t *tensor_json(const gk_planned_tensor *tensor)
{
    return json_pack("{s:o, s:s, s:s, s:s?, s:b, s:b, s:I, s:I, s:I}", "name", cli_json_string(tensor->name), "type",
                     gk_type_name(tensor->type), "source_type", gk_type_name(tensor->source->type), "fallback_from",
                     cli_fell_back(tensor) ? gk_type_name(tensor->wanted_type) : NULL, "weighted", tensor->weighted,
                     "feedback", tensor->feedback, "file", (json_int_t)tensor->file, "offset",
                     (json_int_t)tensor->offset, "bytes", (json_int_t)tensor->bytes);
}

static json_t *merge(json_t *object, json_t *more)
{
    if (json_object_update_new(object, more) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *output_json(const gk_plan *plan, size_t index)
{
    const gk_planned_output *output = gk_plan_output(plan, index);
    const cli_sum total = cli_add_up(plan, index, NULL);
    json_t *files = json_array();
    for (size_t i = 0; i < output->n_files; i++)
        cli_json_append(&files, cli_json_string(output->paths[i]));
    json_t *tensors = json_array();
    for (size_t i = 0; gk_plan_tensor(plan, index, i); i++)
        cli_json_append(&tensors, tensor_json(gk_plan_tensor(plan, index, i)));

    /* clang-format off */
    return json_pack("{s:o, s:o, s:s, s:I, s:f, s:I, s:o}",
        "output", cli_json_string(output->paths[0]),
        "files", files,
        "type", output->type,
        "bytes", (json_int_t)output->bytes,
        "bits_per_weight", cli_bits_per_weight(total.bytes, total.n_weights),
        "fallbacks", (json_int_t)total.n_fallbacks,
        "tensors", tensors);
    /* clang-format on */
}

static json_t *outputs_json(const gk_plan *plan)
{
    json_t *outputs = json_array();
    for (size_t i = 0; gk_plan_output(plan, i); i++)
        cli_json_append(&outputs, output_json(plan, i));
    return json_pack("{s:I, s:o}", "bytes", (json_int_t)cli_output_bytes(plan), "outputs", outputs);
}

static json_t *parts_json(const cli_outcome *outcome)
{
    json_t *awaited = json_array();
    for (uint32_t i = 1; i <= outcome->n_parts; i++) {
        if (outcome->work.is_awaited[i])
            cli_json_append(&awaited, json_integer(i));
    }

    /* clang-format off */
    return json_pack("{s:I, s:I, s:b, s:b, s:o}",
        "part", (json_int_t)outcome->part,
        "parts", (json_int_t)outcome->n_parts,
        "published", outcome->work.is_published,
        "published_here", gk_plan_is_published(outcome->plan),
        "awaited", awaited);
    /* clang-format on */
}

int cli_report_json(const cli_outcome *outcome)
{
    const gk_plan *plan = outcome->plan;
    /* clang-format off */
    json_t *run = json_pack("{s:b, s:I, s:s, s:o, s:o, s:f, s:f, s:o}",
        "dry_run", outcome->dry_run,
        "input_bytes", (json_int_t)cli_input_bytes(outcome->model),
        "backend", gk_backend_name(outcome->backend),
        "device", cli_json_string(gk_backend_device(outcome->backend)),
        "calibrated_on", cli_json_device_use(gk_plan_calibration_device(plan)),
        "seconds", outcome->seconds,
        "resumed", outcome->resumed,
        "warnings", cli_json_warnings(plan));
    /* clang-format on */
    if (outcome->n_parts)
        run = merge(run, parts_json(outcome));
    return cli_json_print_document(
        merge(run, cli_has_several_outputs(plan) ? outputs_json(plan) : output_json(plan, 0)));
}
