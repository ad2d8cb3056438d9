#include "tools/quantize/report.h"

#include "libgguf/checked.h"
#include "libgguf/types.h"
#include "quant/parts/list.h"
#include "quant/parts/parts.h"
#include "quant/resume.h"
#include "tools/json.h"
#include "tools/options.h"
#include "tools/print.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct sum {
    size_t n_tensors, n_fallbacks, n_weighted, n_fed_back;
    uint64_t n_weights, source_bytes, bytes;
} sum;

static bool fell_back(const gk_planned_tensor *tensor)
{
    return tensor->type != tensor->wanted_type;
}

/* Of the tensors that get *type, or with NULL of all. */
static sum add_up(const gk_plan *plan, size_t output, const gk_type *type)
{
    sum total = {0};
    for (size_t i = 0; gk_plan_tensor(plan, output, i); i++) {
        const gk_planned_tensor *tensor = gk_plan_tensor(plan, output, i);
        if (type && tensor->type != *type)
            continue;
        total.n_tensors++;
        total.n_fallbacks += fell_back(tensor);
        total.n_weighted += tensor->weighted;
        total.n_fed_back += tensor->feedback;
        total.n_weights += tensor->source->n_weights;
        total.source_bytes += tensor->source->n_bytes;
        total.bytes += tensor->bytes;
    }
    return total;
}

static double bits_per_weight(uint64_t n_bytes, uint64_t n_weights)
{
    return n_weights ? 8 * (double)n_bytes / (double)n_weights : 0;
}

static uint64_t input_bytes(const gk_model *model)
{
    uint64_t n_bytes = 0;
    for (size_t i = 0; i < gk_model_shard_count(model); i++)
        n_bytes += gk_model_shard_size(model, i);
    return n_bytes;
}

static bool has_several_outputs(const gk_plan *plan)
{
    return gk_plan_output(plan, 1) != NULL;
}

static uint64_t output_bytes(const gk_plan *plan)
{
    uint64_t n_bytes = 0;
    for (size_t i = 0; gk_plan_output(plan, i); i++)
        n_bytes += gk_plan_output(plan, i)->bytes;
    return n_bytes;
}

/* ---- The work of other runs ---- */

typedef struct standing {
    double resumed;
    gk_parts_status parts; /* is_awaited is NULL without --part */
} standing;

/* A dry run fails here if what other runs have left would stop the real one. */
static gk_status find_standing(const cli_outcome *outcome, standing *found, gk_error *err)
{
    const gk_plan *plan = outcome->plan;
    *found = (standing){.resumed = outcome->resumed};
    if (plan->n_parts && plan->can_run)
        return gk_parts_look(plan, !outcome->dry_run, &found->parts, err);
    if (!outcome->dry_run || !plan->can_run || !(plan->flags & GK_PLAN_RESUME))
        return GK_OK;
    uint64_t n_done;
    GK_TRY(gk_state_preview(plan, &n_done, err));
    found->resumed = n_done ? (double)n_done / (double)add_up(plan, 0, NULL).n_weights : 0;
    return GK_OK;
}

/* ---- Fallbacks ---- */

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
    if (has_several_outputs(plan))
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
            if (fell_back(gk_plan_tensor(plan, output, i)))
                warn_of_fallback(plan, output, i);
        }
    }
}

/* ---- Text ---- */

static void print_tensors(const gk_plan *plan)
{
    size_t width = strlen("Tensor");
    for (size_t i = 0; gk_plan_tensor(plan, 0, i); i++) {
        const char *name = gk_plan_tensor(plan, 0, i)->name;
        width = gk_max(width, cli_print_escaped(NULL, name, strlen(name)));
    }
    cli_print_padded(stdout, "Tensor", width);
    printf("  %-7s %-7s %11s\n", "From", "To", "Size");
    for (size_t i = 0; gk_plan_tensor(plan, 0, i); i++) {
        const gk_planned_tensor *tensor = gk_plan_tensor(plan, 0, i);
        cli_print_padded(stdout, tensor->name, width);
        printf("  %-7s %-7s %11s", gk_type_name(tensor->source->type), gk_type_name(tensor->type),
               cli_size(tensor->bytes).text);
        if (fell_back(tensor))
            printf("  fallback from %s", gk_type_name(tensor->wanted_type));
        putchar('\n');
    }
    putchar('\n');
}

static void print_types(const gk_plan *plan)
{
    printf("%-7s %8s %16s %11s\n", "Type", "Tensors", "Weights", "Size");
    for (gk_type type = 0; type < GK_TYPE_ID_LIMIT; type++) {
        const sum total = add_up(plan, 0, &type);
        if (total.n_tensors == 0)
            continue;
        printf("%-7s %8zu %16s %11s", gk_type_name(type), total.n_tensors, cli_grouped(total.n_weights).text,
               cli_size(total.bytes).text);
        if (total.n_fallbacks > 0)
            printf("  %zu by fallback", total.n_fallbacks);
        putchar('\n');
    }
    putchar('\n');
}

static void print_files(const gk_planned_output *output)
{
    const char *first = output->paths ? output->paths[0] : "a model";
    cli_print_escaped(stdout, first, strlen(first));
    if (output->paths && output->n_files > 1)
        printf(" and %zu more", output->n_files - 1);
}

static void print_input(const cli_outcome *outcome)
{
    const sum total = add_up(outcome->plan, 0, NULL);
    printf("Input   %11s  %5.2f bits per weight\n", cli_size(input_bytes(outcome->model)).text,
           bits_per_weight(total.source_bytes, total.n_weights));
}

static void print_one_output(const cli_outcome *outcome)
{
    const gk_planned_output *output = gk_plan_output(outcome->plan, 0);
    const sum total = add_up(outcome->plan, 0, NULL);
    if (outcome->dry_run)
        print_tensors(outcome->plan);
    print_types(outcome->plan);
    print_input(outcome);
    printf("Output  %11s  %5.2f bits per weight, %s", cli_size(output->bytes).text,
           bits_per_weight(total.bytes, total.n_weights), output->type);
    if (total.n_weighted > 0)
        printf(", importance for %zu of %zu tensors", total.n_weighted, total.n_tensors);
    if (total.n_fed_back > 0)
        printf(", error feedback for %zu of %zu tensors", total.n_fed_back, total.n_tensors);
    putchar('\n');
}

static void print_several_outputs(const cli_outcome *outcome)
{
    printf("%-9s %11s %16s %10s  %s\n", "Type", "Size", "Bits per weight", "Fallbacks", "File");
    size_t count = 0;
    for (const gk_planned_output *output; (output = gk_plan_output(outcome->plan, count)); count++) {
        const sum total = add_up(outcome->plan, count, NULL);
        printf("%-9s %11s %16.2f %10zu  ", output->type, cli_size(output->bytes).text,
               bits_per_weight(total.bytes, total.n_weights), total.n_fallbacks);
        print_files(output);
        putchar('\n');
    }
    putchar('\n');
    print_input(outcome);
    printf("Outputs %11s", cli_size(output_bytes(outcome->plan)).text);
    size_t n_fed_back = 0;
    for (size_t i = 0; i < count; i++)
        n_fed_back += add_up(outcome->plan, i, NULL).n_fed_back;
    if (n_fed_back > 0)
        printf("  error feedback for %zu of their %zu tensors", n_fed_back, count * outcome->plan->n_steps);
    putchar('\n');
}

static void print_models(const gk_plan *plan)
{
    if (has_several_outputs(plan))
        printf("%zu models", plan->n_outputs);
    else
        print_files(gk_plan_output(plan, 0));
}

static void print_deed(const cli_outcome *outcome, double resumed)
{
    const gk_plan *plan = outcome->plan;
    if (plan->n_parts)
        printf("%s part %" PRIu32 "/%" PRIu32 " of ", outcome->dry_run ? "Would do" : "Finished", plan->part,
               plan->n_parts);
    else
        fputs(outcome->dry_run ? "Would write " : "Wrote ", stdout);
    print_models(plan);
    if (outcome->dry_run)
        printf(" (%s bytes)", cli_grouped(output_bytes(plan)).text);
    else
        printf(" in %.2f s on %s (%s)", outcome->seconds, outcome->backend, outcome->device);
    if (resumed > 0)
        printf(", resumed at %d%%", (int)(100 * resumed));
    putchar('\n');
}

static void print_parts(const gk_plan *plan, const gk_parts_status *parts)
{
    const gk_part_list awaited = gk_parts_list(parts->is_awaited, plan->n_parts);
    if (parts->is_published) {
        fputs(gk_plan_is_published(plan) ? "Verified every part, and published " : "Already published: ", stdout);
        print_models(plan);
        putchar('\n');
    } else if (parts->publisher) {
        printf("Not published yet: part %" PRIu32 " is publishing, and must be run again if it has stopped\n",
               parts->publisher);
    } else if (awaited.text[0]) {
        printf("Not published yet: waiting for %s\n", awaited.text);
    } else {
        puts("Not published yet: every part is done, and the next run of any publishes");
    }
}

int cli_report_text(const cli_outcome *outcome)
{
    standing found;
    gk_error err;
    if (find_standing(outcome, &found, &err) != GK_OK)
        return cli_fail(&err);
    (has_several_outputs(outcome->plan) ? print_several_outputs : print_one_output)(outcome);
    print_deed(outcome, found.resumed);
    if (found.parts.is_awaited)
        print_parts(outcome->plan, &found.parts);
    free(found.parts.is_awaited);
    return CLI_EXIT_OK;
}

/* ---- JSON ---- */

static json_t *tensor_json(const gk_planned_tensor *tensor)
{
    return json_pack("{s:o, s:s, s:s, s:s?, s:b, s:b, s:I, s:I, s:I}", "name", cli_json_string(tensor->name), "type",
                     gk_type_name(tensor->type), "source_type", gk_type_name(tensor->source->type), "fallback_from",
                     fell_back(tensor) ? gk_type_name(tensor->wanted_type) : NULL, "weighted", tensor->weighted,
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
    const sum total = add_up(plan, index, NULL);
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
        "bits_per_weight", bits_per_weight(total.bytes, total.n_weights),
        "fallbacks", (json_int_t)total.n_fallbacks,
        "tensors", tensors);
    /* clang-format on */
}

static json_t *outputs_json(const gk_plan *plan)
{
    json_t *outputs = json_array();
    for (size_t i = 0; gk_plan_output(plan, i); i++)
        cli_json_append(&outputs, output_json(plan, i));
    return json_pack("{s:I, s:o}", "bytes", (json_int_t)output_bytes(plan), "outputs", outputs);
}

static json_t *parts_json(const gk_plan *plan, const gk_parts_status *parts)
{
    json_t *awaited = json_array();
    for (uint32_t i = 1; i <= plan->n_parts; i++) {
        if (parts->is_awaited[i])
            cli_json_append(&awaited, json_integer(i));
    }

    /* clang-format off */
    return json_pack("{s:I, s:I, s:b, s:b, s:o}",
        "part", (json_int_t)plan->part,
        "parts", (json_int_t)plan->n_parts,
        "published", parts->is_published,
        "published_here", gk_plan_is_published(plan),
        "awaited", awaited);
    /* clang-format on */
}

int cli_report_json(const cli_outcome *outcome)
{
    const gk_plan *plan = outcome->plan;
    standing found;
    gk_error err;
    if (find_standing(outcome, &found, &err) != GK_OK)
        return cli_fail(&err);
    json_t *warnings = json_array();
    for (size_t i = 0; gk_plan_warning(plan, i); i++)
        cli_json_append(&warnings, cli_json_string(gk_plan_warning(plan, i)));

    /* clang-format off */
    json_t *run = json_pack("{s:b, s:I, s:s, s:o, s:f, s:f, s:o}",
        "dry_run", outcome->dry_run,
        "input_bytes", (json_int_t)input_bytes(outcome->model),
        "backend", outcome->backend,
        "device", cli_json_string(outcome->device),
        "seconds", outcome->seconds,
        "resumed", found.resumed,
        "warnings", warnings);
    /* clang-format on */
    if (found.parts.is_awaited)
        run = merge(run, parts_json(plan, &found.parts));
    free(found.parts.is_awaited);
    return cli_json_print_document(merge(run, has_several_outputs(plan) ? outputs_json(plan) : output_json(plan, 0)));
}
