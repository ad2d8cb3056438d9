/* `quantize` for people. */
#include "libgguf/base/checked.h"
#include "libgguf/base/sizes.h"
#include "tools/cli/options.h"
#include "tools/cli/print.h"
#include "tools/commands/calibrate/measuring.h"
#include "tools/commands/quantize/outcome.h"

#include <ggufkit/encode.h>

#include <inttypes.h>
#include <string.h>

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
        if (cli_fell_back(tensor))
            printf("  fallback from %s", gk_type_name(tensor->wanted_type));
        putchar('\n');
    }
    putchar('\n');
}

static void print_types(const gk_plan *plan)
{
    printf("%-7s %8s %16s %11s\n", "Type", "Tensors", "Weights", "Size");
    for (gk_type type = 0; type < gk_type_id_limit(); type++) {
        const cli_sum total = cli_add_up(plan, 0, &type);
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
    const cli_sum total = cli_add_up(outcome->plan, 0, NULL);
    printf("Input   %11s  %5.2f bits per weight\n", cli_size(cli_input_bytes(outcome->model)).text,
           cli_bits_per_weight(total.source_bytes, total.n_weights));
}

static void print_one_output(const cli_outcome *outcome)
{
    const gk_planned_output *output = gk_plan_output(outcome->plan, 0);
    const cli_sum total = cli_add_up(outcome->plan, 0, NULL);
    if (outcome->dry_run)
        print_tensors(outcome->plan);
    print_types(outcome->plan);
    print_input(outcome);
    printf("Output  %11s  %5.2f bits per weight, %s", cli_size(output->bytes).text,
           cli_bits_per_weight(total.bytes, total.n_weights), output->type);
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
        const cli_sum total = cli_add_up(outcome->plan, count, NULL);
        printf("%-9s %11s %16.2f %10zu  ", output->type, cli_size(output->bytes).text,
               cli_bits_per_weight(total.bytes, total.n_weights), total.n_fallbacks);
        print_files(output);
        putchar('\n');
    }
    putchar('\n');
    print_input(outcome);
    printf("Outputs %11s", cli_size(cli_output_bytes(outcome->plan)).text);
    size_t n_fed_back = 0;
    for (size_t i = 0; i < count; i++)
        n_fed_back += cli_add_up(outcome->plan, i, NULL).n_fed_back;
    if (n_fed_back > 0)
        printf("  error feedback for %zu of their %zu tensors", n_fed_back,
               count * cli_add_up(outcome->plan, 0, NULL).n_tensors);
    putchar('\n');
}

static void print_models(const gk_plan *plan)
{
    size_t count = 1;
    while (gk_plan_output(plan, count))
        count++;
    if (count > 1)
        printf("%zu models", count);
    else
        print_files(gk_plan_output(plan, 0));
}

static void print_action(const cli_outcome *outcome)
{
    const gk_plan *plan = outcome->plan;
    if (outcome->n_parts)
        printf("%s part %" PRIu32 "/%" PRIu32 " of ", outcome->dry_run ? "Would do" : "Finished", outcome->part,
               outcome->n_parts);
    else
        fputs(outcome->dry_run ? "Would write " : "Wrote ", stdout);
    print_models(plan);
    if (outcome->dry_run)
        printf(" (%s bytes)", cli_grouped(cli_output_bytes(plan)).text);
    else
        printf(" in %.2f s on %s (%s)", outcome->seconds, gk_backend_name(outcome->backend),
               gk_backend_device(outcome->backend));
    if (!outcome->dry_run && gk_plan_calibration_device(plan)) {
        fputs(", calibrated ", stdout);
        cli_print_device_use(gk_plan_calibration_device(plan));
    }
    if (outcome->resumed > 0)
        printf(", resumed at %d%%", (int)(100 * outcome->resumed));
    putchar('\n');
}

static void print_parts(const gk_plan *plan, const gk_work_state *parts, uint32_t n_parts)
{
    const gk_part_list awaited = gk_parts_list(parts->is_awaited, n_parts);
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
    (cli_has_several_outputs(outcome->plan) ? print_several_outputs : print_one_output)(outcome);
    print_action(outcome);
    if (outcome->n_parts)
        print_parts(outcome->plan, &outcome->work, outcome->n_parts);
    return CLI_EXIT_OK;
}
