#include "tools/commands/edit/rewrite.h"

#include "tools/cli/input.h"
#include "tools/cli/print.h"
#include "tools/cli/watcher.h"

/* What a command has written, or would write. */
typedef struct outcome {
    cli_watcher watcher; /* comes first, so that the outcome can be its callback's context; a merge has no plan */
    bool dry_run;
    gk_planned_output output;
    gk_method method;
    size_t file, patch_bytes;
    gk_merge_result merge;
    json_t *merge_warnings;
} outcome;

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

/* Call it for each file in turn, with *next starting from 0. */
static size_t count_tensors(const outcome *o, size_t file, size_t *next)
{
    if (!o->watcher.plan)
        return o->merge.n_tensors;
    const size_t first = *next;
    while (gk_plan_tensor(o->watcher.plan, 0, *next) && gk_plan_tensor(o->watcher.plan, 0, *next)->file == file)
        ++*next;
    return *next - first;
}

static const gk_planned_change *change_at(const outcome *o, size_t index)
{
    return o->watcher.plan ? gk_plan_change(o->watcher.plan, index) : NULL;
}

/* ---- Text ---- */

static void print_name(const char *before, const char *name)
{
    fputs(before, stdout);
    cli_print_padded(stdout, name, 0);
}

static void print_change(const gk_planned_change *change)
{
    printf("%-14s", change->action);
    print_name("", change->name);
    if (change->new_name)
        print_name(" to ", change->new_name);
    if (*change->type)
        printf(" (%s)", change->type);
    putchar('\n');
}

static void print_shards(const outcome *o)
{
    printf("%7s %11s  %s\n", "Tensors", "Size", "File");
    for (size_t i = 0, next = 0; i < o->output.n_files; i++) {
        printf("%7zu %11s", count_tensors(o, i, &next), cli_size(o->output.file_bytes[i]).text);
        print_name("  ", o->output.paths[i]);
        putchar('\n');
    }
    printf("%s %zu shards", o->dry_run ? "Would write" : "Wrote", o->output.n_files);
}

static void print_size(const outcome *o, uint64_t n_bytes)
{
    if (o->dry_run)
        printf(" (%s bytes)", cli_grouped(n_bytes).text);
    else
        printf(" (%s) in %.2f s", cli_size(n_bytes).text, o->watcher.seconds);
}

static int print_text(const outcome *o)
{
    const char *path = o->output.paths[o->file];
    for (size_t i = 0; change_at(o, i); i++)
        print_change(change_at(o, i));
    if (o->method == GK_METHOD_UNCHANGED) {
        print_name("Nothing changes in ", path);
    } else if (o->method == GK_METHOD_PATCH) {
        printf("%s %zu byte%s", o->dry_run ? "Would patch" : "Patched", o->patch_bytes, plural(o->patch_bytes));
        print_name(" of ", path);
    } else if (o->method == GK_METHOD_REPLACE) {
        print_name(o->dry_run ? "Would replace " : "Replaced ", path);
        print_size(o, o->output.file_bytes[o->file]);
    } else {
        if (o->output.n_files > 1)
            print_shards(o);
        else
            print_name(o->dry_run ? "Would write " : "Wrote ", path);
        print_size(o, o->output.bytes);
    }
    if (o->merge.n_shards > 0)
        printf(", and %s %zu shard%s", o->dry_run ? "delete" : "deleted", o->merge.n_shards, plural(o->merge.n_shards));
    if (o->merge.n_resumed > 0)
        printf(", resumed after %zu", o->merge.n_resumed);
    putchar('\n');
    return CLI_EXIT_OK;
}

/* ---- JSON ---- */

static json_t *change_json(const gk_planned_change *change)
{
    return json_pack("{s:s, s:o, s:o, s:s?}", "action", change->action, "name", cli_json_string(change->name),
                     "new_name", cli_json_string_or_null(change->new_name), "type",
                     *change->type ? change->type : NULL);
}

static int print_json(const outcome *o)
{
    static const char *const methods[] = {[GK_METHOD_COPY] = "copy",
                                          [GK_METHOD_UNCHANGED] = "unchanged",
                                          [GK_METHOD_PATCH] = "patch",
                                          [GK_METHOD_REPLACE] = "replace"};
    json_t *files = json_array();
    json_t *shards = json_array();
    for (size_t i = 0, next = 0; i < o->output.n_files; i++) {
        cli_json_append(&files, cli_json_string(o->output.paths[i]));
        cli_json_append(&shards, json_pack("{s:o, s:I, s:I}", "file", cli_json_string(o->output.paths[i]), "bytes",
                                           (json_int_t)o->output.file_bytes[i], "tensors",
                                           (json_int_t)count_tensors(o, i, &next)));
    }
    json_t *changes = json_array();
    for (size_t i = 0; change_at(o, i); i++)
        cli_json_append(&changes, change_json(change_at(o, i)));
    /* clang-format off */
    return cli_json_print_document(json_pack("{s:b, s:f, s:o, s:o, s:I, s:s, s:o, s:o, s:I, s:I, s:o}",
        "dry_run", o->dry_run,
        "seconds", o->watcher.seconds,
        "output", cli_json_string(o->output.paths[o->file]),
        "files", files,
        "bytes", (json_int_t)o->output.bytes,
        "method", methods[o->method],
        "shards", shards,
        "changes", changes,
        "deleted_shards", (json_int_t)o->merge.n_shards,
        "resumed_shards", (json_int_t)o->merge.n_resumed,
        "warnings", o->watcher.plan ? cli_json_warnings(o->watcher.plan) : json_incref(o->merge_warnings)));
    /* clang-format on */
}

/* ---- Running ---- */

static uint64_t flags_of(const cli_args *args)
{
    return (cli_flag(args, "--force") ? GK_PLAN_REPLACE : 0) | (cli_flag(args, "--no-check") ? GK_PLAN_NO_CHECK : 0);
}

static int report(const cli_args *args, const outcome *o)
{
    return cli_flag(args, "--json") ? print_json(o) : print_text(o);
}

static int carry_out(const cli_args *args, const char *label, gk_plan *plan)
{
    outcome o = {.watcher = {.label = label, .plan = plan},
                 .dry_run = cli_flag(args, "--dry-run"),
                 .output = *gk_plan_output(plan, 0)};
    o.method = gk_plan_method(plan, &o.file, &o.patch_bytes);
    cli_watcher_print_warnings(&o.watcher);
    gk_error err;
    return o.dry_run || cli_watch_plan(&o.watcher, plan, NULL, 0, &err) == GK_OK ? report(args, &o) : cli_fail(&err);
}

int cli_rewrite(const cli_args *args, const char *label, gk_rewrite_options options)
{
    options.size = sizeof options;
    options.flags |= flags_of(args);
    const char *output = cli_operand(args, 1);
    gk_model *model = NULL;
    gk_plan *plan = NULL;
    gk_error err;
    gk_status status = cli_open_model(cli_operand(args, 0), &model, &err);
    if (status == GK_OK)
        status = output ? gk_plan_rewrite(model, output, &options, &plan, &err)
                        : gk_plan_rewrite_in_place(model, &options, &plan, &err);
    const int exit_status = status == GK_OK ? carry_out(args, label, plan) : cli_fail(&err);
    gk_plan_free(plan);
    gk_model_close(model);
    return exit_status;
}

static void warn_of_merge(void *context, const char *message)
{
    outcome *o = context;
    cli_watcher_warn(&o->watcher, message);
    cli_json_append(&o->merge_warnings, cli_json_string(cli_spell(message).message));
}

int cli_merge_and_delete(const cli_args *args)
{
    const char *path = cli_operand(args, 1);
    outcome o = {.watcher.label = "Merging",
                 .dry_run = cli_flag(args, "--dry-run"),
                 .merge.size = sizeof o.merge,
                 .merge_warnings = json_array()};
    const gk_merge_options options = {sizeof options,       flags_of(args), o.dry_run,
                                      cli_watcher_progress, warn_of_merge,  &o};
    gk_error err;
    cli_watcher_start(&o.watcher);
    const gk_status status = gk_merge_and_delete(cli_operand(args, 0), path, &options, &o.merge, &err);
    cli_watcher_end(&o.watcher, status);
    o.output = (gk_planned_output){.bytes = o.merge.bytes, .n_files = 1, .paths = &path, .file_bytes = &o.merge.bytes};
    const int exit_status = status == GK_OK ? report(args, &o) : cli_fail(&err);
    json_decref(o.merge_warnings);
    return exit_status;
}
