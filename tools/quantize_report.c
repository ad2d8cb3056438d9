#include "tools/quantize_report.h"

#include "libgguf/checked.h"
#include "libgguf/types.h"
#include "tools/json.h"
#include "tools/options.h"
#include "tools/print.h"

#include <inttypes.h>
#include <string.h>

typedef struct sum {
    size_t n_tensors, n_fallbacks, n_weighted;
    uint64_t n_weights, source_bytes, bytes;
} sum;

static bool fell_back(const gk_planned_tensor *tensor)
{
    return tensor->type != tensor->wanted_type;
}

/* Of the tensors that get *type, or with NULL of all. */
static sum add_up(const gk_plan *plan, const gk_type *type)
{
    sum total = {0};
    for (size_t i = 0; gk_plan_tensor(plan, i); i++) {
        const gk_planned_tensor *tensor = gk_plan_tensor(plan, i);
        if (type && tensor->type != *type)
            continue;
        total.n_tensors++;
        total.n_fallbacks += fell_back(tensor);
        total.n_weighted += tensor->weighted;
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

/* ---- Fallbacks ---- */

static bool same_fallback(const gk_planned_tensor *a, const gk_planned_tensor *b)
{
    return a->wanted_type == b->wanted_type && a->type == b->type && a->source->shape[0] == b->source->shape[0];
}

void cli_warn_of_fallbacks(const gk_plan *plan)
{
    for (size_t i = 0; gk_plan_tensor(plan, i); i++) {
        const gk_planned_tensor *tensor = gk_plan_tensor(plan, i);
        bool is_first = fell_back(tensor);
        for (size_t j = 0; j < i && is_first; j++)
            is_first = !same_fallback(tensor, gk_plan_tensor(plan, j));
        if (!is_first)
            continue;

        size_t n_more = 0;
        for (size_t j = i + 1; gk_plan_tensor(plan, j); j++)
            n_more += same_fallback(tensor, gk_plan_tensor(plan, j));
        char more[40] = "";
        if (n_more > 0)
            snprintf(more, sizeof more, " and %zu more", n_more);
        cli_warning("fallback from %s to %s for '%s'%s: rows of %" PRIu64 " are no multiple of %" PRIu32,
                    gk_type_name(tensor->wanted_type), gk_type_name(tensor->type), tensor->source->name, more,
                    tensor->source->shape[0], gk_type_block_weights(tensor->wanted_type));
    }
}

/* ---- Text ---- */

static void print_tensors(const gk_plan *plan)
{
    size_t width = strlen("Tensor");
    for (size_t i = 0; gk_plan_tensor(plan, i); i++) {
        const char *name = gk_plan_tensor(plan, i)->source->name;
        width = gk_max(width, cli_print_escaped(NULL, name, strlen(name)));
    }
    cli_print_padded(stdout, "Tensor", width);
    printf("  %-7s %-7s %11s\n", "From", "To", "Size");
    for (size_t i = 0; gk_plan_tensor(plan, i); i++) {
        const gk_planned_tensor *tensor = gk_plan_tensor(plan, i);
        cli_print_padded(stdout, tensor->source->name, width);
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
        const sum total = add_up(plan, &type);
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

int cli_report_text(const cli_outcome *outcome)
{
    const gk_plan *plan = outcome->plan;
    const sum total = add_up(plan, NULL);
    if (outcome->dry_run)
        print_tensors(plan);
    print_types(plan);

    printf("Input   %11s  %5.2f bits per weight\n", cli_size(input_bytes(outcome->model)).text,
           bits_per_weight(total.source_bytes, total.n_weights));
    printf("Output  %11s  %5.2f bits per weight, %s", cli_size(gk_plan_bytes(plan)).text,
           bits_per_weight(total.bytes, total.n_weights), gk_plan_type(plan));
    if (total.n_weighted > 0)
        printf(", importance for %zu of %zu tensors", total.n_weighted, total.n_tensors);

    fputs(outcome->dry_run ? "\nWould write " : "\nWrote ", stdout);
    cli_print_escaped(stdout, outcome->output, strlen(outcome->output));
    if (outcome->dry_run)
        printf(" (%s bytes)\n", cli_grouped(gk_plan_bytes(plan)).text);
    else
        printf(" in %.2f s on %s (%s)\n", outcome->seconds, outcome->backend, outcome->device);
    return CLI_EXIT_OK;
}

/* ---- JSON ---- */

static json_t *tensor_json(const gk_planned_tensor *tensor)
{
    const gk_tensor *source = tensor->source;
    return json_pack("{s:o, s:s, s:s, s:s?, s:b, s:I, s:I}", "name", cli_json_string(source->name), "type",
                     gk_type_name(tensor->type), "source_type", gk_type_name(source->type), "fallback_from",
                     fell_back(tensor) ? gk_type_name(tensor->wanted_type) : NULL, "weighted", tensor->weighted,
                     "offset", (json_int_t)tensor->offset, "bytes", (json_int_t)tensor->bytes);
}

/* Takes over both references. Gives NULL if either is, which fails the document in the end. */
static json_t *append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

int cli_report_json(const cli_outcome *outcome)
{
    const gk_plan *plan = outcome->plan;
    const sum total = add_up(plan, NULL);
    json_t *tensors = json_array();
    for (size_t i = 0; gk_plan_tensor(plan, i); i++)
        tensors = append(tensors, tensor_json(gk_plan_tensor(plan, i)));
    json_t *warnings = json_array();
    for (size_t i = 0; gk_plan_warning(plan, i); i++)
        warnings = append(warnings, cli_json_string(gk_plan_warning(plan, i)));

    /* clang-format off */
    return cli_json_print_document(json_pack("{s:o, s:s, s:b, s:I, s:I, s:f, s:I, s:s, s:s, s:f, s:o, s:o}",
        "output", cli_json_string(outcome->output),
        "type", gk_plan_type(plan),
        "dry_run", outcome->dry_run,
        "bytes", (json_int_t)gk_plan_bytes(plan),
        "input_bytes", (json_int_t)input_bytes(outcome->model),
        "bits_per_weight", bits_per_weight(total.bytes, total.n_weights),
        "fallbacks", (json_int_t)total.n_fallbacks,
        "backend", outcome->backend,
        "device", outcome->device,
        "seconds", outcome->seconds,
        "warnings", warnings,
        "tensors", tensors));
    /* clang-format on */
}
