#include "tools/commands/edit/report.h"

#include "tools/cli/json.h"
#include "tools/cli/options.h"
#include "tools/cli/print.h"

#include <string.h>

static size_t count_tensors(const gk_plan *plan, size_t file)
{
    const gk_span span = gk_plan_tensors_of(plan, file);
    return span.end - span.first;
}

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

/* ---- Text ---- */

static void print_name(const char *before, const char *name)
{
    fputs(before, stdout);
    cli_print_escaped(stdout, name, strlen(name));
}

static void print_deeds(const gk_rewrite *rewrite)
{
    for (size_t i = 0; i < rewrite->n_deeds; i++) {
        const gk_deed *deed = &rewrite->deeds[i];
        printf("%-14s", deed->action);
        print_name("", deed->name);
        if (deed->new_name)
            print_name(" to ", deed->new_name);
        if (*deed->type)
            printf(" (%s)", deed->type);
        putchar('\n');
    }
}

static void print_shards(const gk_plan *plan)
{
    printf("%7s %11s  %s\n", "Tensors", "Size", "File");
    for (size_t i = 0; i < plan->n_files; i++) {
        printf("%7zu %11s", count_tensors(plan, i), cli_size(plan->file_bytes[i]).text);
        print_name("  ", plan->paths[i]);
        putchar('\n');
    }
}

static void print_ending(uint64_t n_bytes, bool dry_run, double seconds)
{
    if (dry_run)
        printf(" (%s bytes)", cli_grouped(n_bytes).text);
    else
        printf(" (%s) in %.2f s", cli_size(n_bytes).text, seconds);
}

int cli_rewrite_text(const gk_plan *plan, bool dry_run, double seconds)
{
    const gk_rewrite *rewrite = plan->rewrite;
    const char *path = plan->paths[rewrite->file];
    print_deeds(rewrite);
    if (rewrite->method == GK_METHOD_UNCHANGED) {
        print_name("Nothing changes in ", path);
    } else if (rewrite->method == GK_METHOD_PATCH) {
        printf("%s %zu byte%s", dry_run ? "Would patch" : "Patched", rewrite->patch.n_bytes,
               plural(rewrite->patch.n_bytes));
        print_name(" of ", path);
    } else if (rewrite->method == GK_METHOD_REPLACE) {
        print_name(dry_run ? "Would replace " : "Replaced ", path);
        print_ending(plan->file_bytes[rewrite->file], dry_run, seconds);
    } else {
        if (plan->n_files > 1) {
            print_shards(plan);
            printf("%s %zu shards", dry_run ? "Would write" : "Wrote", plan->n_files);
        } else {
            print_name(dry_run ? "Would write " : "Wrote ", path);
        }
        print_ending(plan->outputs[0].summary.bytes, dry_run, seconds);
    }
    putchar('\n');
    return CLI_EXIT_OK;
}

int cli_consumption_text(const gk_consumption *job, double seconds)
{
    print_name(job->dry_run ? "Would write " : "Wrote ", job->output);
    print_ending(job->bytes, job->dry_run, seconds);
    printf(", and %s %zu shard%s", job->dry_run ? "delete" : "deleted", job->n_shards, plural(job->n_shards));
    if (job->n_resumed > 0)
        printf(", resumed after %zu", job->n_resumed);
    putchar('\n');
    return CLI_EXIT_OK;
}

/* ---- JSON ---- */

static json_t *shard_json(const char *path, uint64_t n_bytes, size_t n_tensors)
{
    return json_pack("{s:o, s:I, s:I}", "file", cli_json_string(path), "bytes", (json_int_t)n_bytes, "tensors",
                     (json_int_t)n_tensors);
}

static json_t *deed_json(const gk_deed *deed)
{
    return json_pack("{s:s, s:o, s:o, s:s?}", "action", deed->action, "name", cli_json_string(deed->name), "new_name",
                     cli_json_string_or_null(deed->new_name), "type", *deed->type ? deed->type : NULL);
}

typedef struct document {
    bool dry_run;
    double seconds;
    const char *output;
    uint64_t bytes;
    gk_method method;
    size_t n_deleted, n_resumed;
    const gk_warnings *warnings;
    json_t *files, *shards, *changes; /* taken over */
} document;

static int print_document(document d)
{
    static const char *const methods[] = {[GK_METHOD_COPY] = "copy",
                                          [GK_METHOD_UNCHANGED] = "unchanged",
                                          [GK_METHOD_PATCH] = "patch",
                                          [GK_METHOD_REPLACE] = "replace"};
    json_t *warnings = json_array();
    for (size_t i = 0; i < d.warnings->count; i++)
        cli_json_append(&warnings, cli_json_string(cli_spell(d.warnings->messages[i]).message));
    /* clang-format off */
    return cli_json_print_document(json_pack("{s:b, s:f, s:o, s:o, s:I, s:s, s:o, s:o, s:I, s:I, s:o}",
        "dry_run", d.dry_run,
        "seconds", d.seconds,
        "output", cli_json_string(d.output),
        "files", d.files,
        "bytes", (json_int_t)d.bytes,
        "method", methods[d.method],
        "shards", d.shards,
        "changes", d.changes,
        "deleted_shards", (json_int_t)d.n_deleted,
        "resumed_shards", (json_int_t)d.n_resumed,
        "warnings", warnings));
    /* clang-format on */
}

int cli_rewrite_json(const gk_plan *plan, bool dry_run, double seconds)
{
    document d = {.dry_run = dry_run,
                  .seconds = seconds,
                  .output = plan->paths[plan->rewrite->file],
                  .bytes = plan->outputs[0].summary.bytes,
                  .method = plan->rewrite->method,
                  .warnings = &plan->warnings,
                  .files = json_array(),
                  .shards = json_array(),
                  .changes = json_array()};
    for (size_t i = 0; i < plan->n_files; i++) {
        cli_json_append(&d.files, cli_json_string(plan->paths[i]));
        cli_json_append(&d.shards, shard_json(plan->paths[i], plan->file_bytes[i], count_tensors(plan, i)));
    }
    for (size_t i = 0; i < plan->rewrite->n_deeds; i++)
        cli_json_append(&d.changes, deed_json(&plan->rewrite->deeds[i]));
    return print_document(d);
}

int cli_consumption_json(const gk_consumption *job, double seconds)
{
    return print_document((document){.dry_run = job->dry_run,
                                     .seconds = seconds,
                                     .output = job->output,
                                     .bytes = job->bytes,
                                     .n_deleted = job->n_shards,
                                     .n_resumed = job->n_resumed,
                                     .warnings = &job->warnings,
                                     .files = json_pack("[o]", cli_json_string(job->output)),
                                     .shards = json_pack("[o]", shard_json(job->output, job->bytes, job->n_tensors)),
                                     .changes = json_array()});
}
