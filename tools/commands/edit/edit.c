/* ggufkit edit */
#include "libgguf/base/paths.h"
#include "tools/cli/commands.h"
#include "tools/cli/print.h"
#include "tools/commands/edit/rewrite.h"

#include <stdlib.h>
#include <string.h>

/* The changes come first, in the order of gk_change_kind. */
static const cli_option options[] = {
    {"--set", "KEY=[TYPE:]VALUE", "set or add a key, or with KEY[INDEX] one item of an array", true},
    {"--set-file", "KEY=PATH", "set a key to the text of a file, such as a chat template", true},
    {"--delete", "KEY", "delete a key", true},
    {"--rename-key", "OLD=NEW", "rename a key", true},
    {"--rename-tensor", "OLD=NEW", "rename a tensor", true},
    {"--drop-tensor", "NAME", "leave a tensor out", true},
    {"--align", "N", "align the tensors to N bytes, a power of two such as 64 or 4KiB", false},
    {"--in-place", NULL, "change IN itself, in one step that survives a kill", false},
    {"--keep-split", NULL, "write the same shards as IN has, with OUT as their prefix", false},
    CLI_REWRITE_OPTIONS,
    {0},
};

static void print_details(void)
{
    puts("\nChanges are made in the order given. In a name to delete, rename or drop, * stands for any text.\n"
         "Types are u8, i8, u16, i16, u32, i32, u64, i64, f32, f64, bool and string, with [] for an array.\n"
         "Without one, a key keeps its own.\n"
         "\nExamples:\n  ggufkit edit model.gguf --in-place --set tokenizer.ggml.eos_token_id=2\n"
         "  ggufkit edit model.gguf new.gguf --set-file tokenizer.chat_template=chat.jinja \\\n"
         "      --set 'general.tags=string[]:[\"chat\"]' --delete 'quantize.imatrix.*'");
}

/* The change's name is from malloc(). Returns false if there is no memory for it. */
static bool read_change(gk_change_kind kind, const char *text, gk_change *change)
{
    if (kind == GK_CHANGE_ALIGN) {
        *change = (gk_change){.kind = kind, .value = text};
        return true;
    }
    const bool is_pair = strchr(options[kind - GK_CHANGE_SET].value, '=') != NULL;
    const size_t length = is_pair ? strcspn(text, "=") : strlen(text);
    *change = (gk_change){kind, strndup(text, length), text[length] ? text + length + 1 : NULL};
    return change->name != NULL;
}

/* Returns the number of changes. With a NULL `changes` it only counts; otherwise a lower number means that memory ran
 * out. */
static size_t list_changes(const cli_args *args, gk_change *changes)
{
    size_t count = 0;
    const char *name;
    const char *value;
    for (size_t at = 0; cli_next_option(args, &at, &name, &value);) {
        for (gk_change_kind kind = GK_CHANGE_SET; kind <= GK_CHANGE_ALIGN; kind++) {
            if (strcmp(name, options[kind - GK_CHANGE_SET].name) != 0)
                continue;
            if (changes && !read_change(kind, value, &changes[count]))
                return count;
            count++;
        }
    }
    return count;
}

/* If IN and OUT are named as shards of the same count, the shards are kept: nobody wants one file under a shard's
 * name. */
static bool keeps_split(const cli_args *args)
{
    gk_split input;
    gk_split output;
    return cli_flag(args, "--keep-split") ||
           (cli_operand(args, 1) && gk_split_of_path(cli_operand(args, 0), &input) &&
            gk_split_of_path(cli_operand(args, 1), &output) && input.count == output.count);
}

static int run(const cli_args *args)
{
    if (cli_flag(args, "--in-place") == (cli_operand(args, 1) != NULL))
        return cli_error("edit needs either an OUT or --in-place (see 'ggufkit edit --help')");
    const size_t count = list_changes(args, NULL);
    gk_change *changes = calloc(count + 1, sizeof *changes);
    if (!changes)
        return cli_error("out of memory");
    const gk_rewrite_options request = {.flags = keeps_split(args) ? GK_PLAN_KEEP_SPLIT : 0,
                                        .changes = changes,
                                        .n_changes = list_changes(args, changes),
                                        .change_size = sizeof *changes};
    const int status = request.n_changes == count ? cli_rewrite(args, "Editing", request) : cli_error("out of memory");
    for (size_t i = 0; i < count; i++)
        free((char *)changes[i].name);
    free(changes);
    return status;
}

const cli_command cli_edit = {
    .name = "edit",
    .operands = "IN (OUT | --in-place)",
    .min_operands = 1,
    .max_operands = 2,
    .summary = "Change a model's keys, its tensors' names or its alignment",
    .options = options,
    .print_details = print_details,
    .run = run,
};
