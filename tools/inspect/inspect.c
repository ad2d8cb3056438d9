/* ggufkit inspect: what a model's header says. */
#include "tools/inspect/inspect.h"

#include "libgguf/checked.h"
#include "tools/commands.h"
#include "tools/sources/open.h"

#include <stdlib.h>

double inspect_bits_per_weight(const inspect_total *total)
{
    return total->n_weights ? 8 * (double)total->n_bytes / (double)total->n_weights : 0;
}

static void add_to(inspect_total *total, const inspect_total *part)
{
    total->n_tensors += part->n_tensors;
    total->n_bytes += part->n_bytes;
    /* The file's size does not bound the weights of an unknown type. */
    total->n_weights = gk_min(total->n_weights + part->n_weights, INT64_MAX);
}

static int by_type(const void *a, const void *b)
{
    const inspect_total *x = a;
    const inspect_total *y = b;
    return (x->type > y->type) - (x->type < y->type);
}

static int by_falling_size(const void *a, const void *b)
{
    const inspect_total *x = a;
    const inspect_total *y = b;
    return x->n_bytes == y->n_bytes ? by_type(a, b) : x->n_bytes < y->n_bytes ? 1 : -1;
}

static bool summarize(const gk_model *model, inspect_summary *summary)
{
    size_t n_tensors = gk_model_tensor_count(model);
    inspect_total *types = summary->types = calloc(n_tensors + 1, sizeof *types);
    if (!types)
        return false;

    /* One total for each tensor, then merged by type: any number is a possible id. */
    for (size_t i = 0; i < n_tensors; i++) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        types[i] = (inspect_total){tensor->type, 1, tensor->n_weights, tensor->n_bytes};
        add_to(&summary->all, &types[i]);
    }
    qsort(types, n_tensors, sizeof *types, by_type);
    for (size_t i = 0; i < n_tensors; i++) {
        if (i > 0 && types[summary->n_types - 1].type == types[i].type)
            add_to(&types[summary->n_types - 1], &types[i]);
        else
            types[summary->n_types++] = types[i];
    }
    qsort(types, summary->n_types, sizeof *types, by_falling_size);

    for (size_t i = 0; i < gk_model_shard_count(model); i++)
        summary->file_bytes += gk_model_shard_size(model, i);
    return true;
}

static int run(const cli_args *args)
{
    gk_error err;
    gk_model *model;
    if (cli_open_model(cli_operand(args, 0), &model, &err) != GK_OK)
        return cli_fail(&err);

    inspect_summary summary = {0};
    bool ok = summarize(model, &summary);
    if (ok && cli_flag(args, "--json"))
        ok = inspect_print_json(model, &summary);
    else if (ok)
        inspect_print_text(model, &summary, cli_flag(args, "--whole"));
    free(summary.types);
    gk_model_close(model);
    return ok ? CLI_EXIT_OK : cli_error("out of memory");
}

static const cli_option options[] = {
    {.name = "--whole", .help = "do not shorten long strings and arrays"},
    {.name = "--json", .help = "print one JSON document, with every value whole"},
    {0},
};

const cli_command cli_inspect = {
    .name = "inspect",
    .operands = "FILE",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Show a model's summary, metadata and tensors",
    .options = options,
    .run = run,
};
