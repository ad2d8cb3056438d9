/* `inspect` for people: a summary, and tables of the types, the metadata and the tensors. */
#include "libgguf/base/checked.h"
#include "tools/commands/inspect/inspect.h"

#include <inttypes.h>
#include <string.h>

enum {
    LABEL_WIDTH = 17,
    WIDEST_NAME_COLUMN = 56, /* a longer name pushes out only its own row */
    LONGEST_PLAIN = 120,     /* bytes of a string in the summary */
};

/* ---- The summary ---- */

static void print_label(const char *label)
{
    cli_print_padded(stdout, label, LABEL_WIDTH);
}

/* Prints a short string without its quotes, and any other value as the table of keys does. */
static void print_plain(const gk_value *value)
{
    gk_string string;
    if (gk_value_string(value, &string) && string.length <= LONGEST_PLAIN)
        cli_print_escaped(stdout, string.data, string.length);
    else
        inspect_print_value(stdout, value, false);
}

static void print_row(const char *label, const gk_value *value)
{
    if (!value)
        return;
    print_label(label);
    print_plain(value);
    putchar('\n');
}

static void print_files(const gk_model *model, const inspect_summary *summary)
{
    print_label("File");
    cli_print_padded(stdout, gk_model_shard_path(model, 0), 0);
    if (gk_model_shard_count(model) > 1)
        printf(" (%zu shards)", gk_model_shard_count(model));
    putchar('\n');
    print_label("Format");
    printf("GGUF version %" PRIu32 ", alignment %" PRIu32 "\n", gk_model_version(model), gk_model_alignment(model));
    print_label("Size");
    printf("%s (%s bytes)\n", cli_size(summary->file_bytes).text, cli_grouped(summary->file_bytes).text);
}

static void print_tokenizer(const gk_model *model)
{
    const gk_value *kind = gk_model_find_value(model, "tokenizer.ggml.model");
    const gk_value *pre = gk_model_find_value(model, "tokenizer.ggml.pre");
    gk_array tokens;
    if (!kind)
        return;
    print_label("Tokenizer");
    print_plain(kind);
    if (pre) {
        fputs(", pre-tokenizer ", stdout);
        print_plain(pre);
    }
    if (gk_value_array(gk_model_find_value(model, "tokenizer.ggml.tokens"), &tokens))
        printf(", %s tokens", cli_grouped(tokens.count).text);
    puts(gk_model_find_value(model, "tokenizer.chat_template") ? ", chat template" : "");
}

static void print_summary(const gk_model *model, const inspect_summary *summary)
{
    print_files(model, summary);
    print_row("Name", gk_model_find_value(model, "general.name"));
    print_row("Kind", gk_model_find_value(model, "general.type"));
    print_row("Architecture", gk_model_find_value(model, "general.architecture"));
    for (const inspect_hyperparameter *row = inspect_hyperparameters; row->label; row++)
        print_row(row->label, gk_model_arch_value(model, row->suffix));
    print_tokenizer(model);
    print_label("Parameters");
    printf("%s in %s tensor%s\n", cli_grouped(summary->all.n_weights).text, cli_grouped(summary->all.n_tensors).text,
           summary->all.n_tensors == 1 ? "" : "s");
    if (summary->all.n_weights) {
        print_label("Bits per weight");
        printf("%.2f\n", inspect_bits_per_weight(&summary->all));
    }
}

/* ---- Tables ---- */

static void start_heading(void)
{
    fputs(cli_has_colour(stdout) ? "\n\033[1m" : "\n", stdout);
}

static void end_heading(void)
{
    puts(cli_has_colour(stdout) ? "\033[0m" : "");
}

static size_t widened(size_t width, const char *text, size_t length)
{
    return gk_max(width, gk_min(WIDEST_NAME_COLUMN, cli_print_escaped(NULL, text, length)));
}

static int type_column_width(const inspect_summary *summary)
{
    size_t width = strlen("Type");
    for (size_t i = 0; i < summary->n_types; i++)
        width = gk_max(width, strlen(inspect_type_name(summary->types[i].type).text));
    return (int)width;
}

static void print_types(const inspect_summary *summary)
{
    int width = type_column_width(summary);
    start_heading();
    printf("%-*s  %7s  %17s  %11s  %15s", width, "Type", "Tensors", "Parameters", "Size", "Bits per weight");
    end_heading();
    for (const inspect_total *total = summary->types; total < summary->types + summary->n_types; total++)
        printf("%-*s  %7s  %17s  %11s  %15.2f\n", width, inspect_type_name(total->type).text,
               cli_grouped(total->n_tensors).text, cli_grouped(total->n_weights).text, cli_size(total->n_bytes).text,
               inspect_bits_per_weight(total));
}

static void print_keys(const gk_model *model, bool whole)
{
    size_t width = strlen("Key");
    for (size_t i = 0; i < gk_model_key_count(model); i++)
        width = widened(width, gk_model_key(model, i)->name, gk_model_key(model, i)->name_length);

    start_heading();
    printf("%-*s  %-8s  Value", (int)width, "Key", "Type");
    end_heading();
    for (size_t i = 0; i < gk_model_key_count(model); i++) {
        const gk_key *key = gk_model_key(model, i);
        size_t used = cli_print_escaped(stdout, key->name, key->name_length);
        printf("%*s  %-8s  ", (int)(width - gk_min(width, used)), "", inspect_value_type(&key->value).text);
        inspect_print_value(stdout, &key->value, whole);
        putchar('\n');
    }
}

static void print_tensors(const gk_model *model, const inspect_summary *summary)
{
    int type_width = type_column_width(summary);
    size_t name_width = strlen("Tensor");
    size_t shape_width = strlen("Shape");
    for (size_t i = 0; i < gk_model_tensor_count(model); i++) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        name_width = widened(name_width, tensor->name, strlen(tensor->name));
        shape_width = gk_max(shape_width, strlen(inspect_shape(tensor).text));
    }

    bool is_sharded = gk_model_shard_count(model) > 1;
    start_heading();
    printf("%-*s  %-*s  %-*s  %11s  %12s%s", (int)name_width, "Tensor", type_width, "Type", (int)shape_width, "Shape",
           "Size", "Offset", is_sharded ? "  Shard" : "");
    end_heading();
    for (size_t i = 0; i < gk_model_tensor_count(model); i++) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        cli_print_padded(stdout, tensor->name, name_width);
        printf("  %-*s  %-*s  %11s  %12" PRIu64, type_width, inspect_type_name(tensor->type).text, (int)shape_width,
               inspect_shape(tensor).text, cli_size(tensor->n_bytes).text, tensor->offset);
        if (is_sharded)
            printf("  %5zu", tensor->shard + 1);
        putchar('\n');
    }
}

void inspect_print_text(const gk_model *model, const inspect_summary *summary, bool whole)
{
    print_summary(model, summary);
    if (summary->n_types)
        print_types(summary);
    if (gk_model_key_count(model))
        print_keys(model, whole);
    if (gk_model_tensor_count(model))
        print_tensors(model, summary);
}
