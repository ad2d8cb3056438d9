/* ggufkit hash: digests of a model, and checking it against a manifest of them. */
#include "libgguf/base/paths.h"
#include "tools/cli/commands.h"
#include "tools/cli/input.h"
#include "tools/cli/print.h"
#include "tools/commands/hash/report.h"

#include <stdlib.h>

static int print_lines(const gk_digests *digests)
{
    gk_error err;
    char *text;
    if (gk_digests_format(digests, &text, &err) != GK_OK)
        return cli_fail(&err);
    fputs(text, stdout);
    free(text);
    return CLI_EXIT_OK;
}

static int make(const cli_args *args, const gk_model *model, const gk_hash_options *options, gk_digests **digests)
{
    gk_error err;
    const char *manifest = cli_value(args, "--manifest");
    const gk_output_options output = {.size = sizeof output, .force = cli_flag(args, "--force"), .source = model};
    if ((manifest && gk_output_check(manifest, &output, &err) != GK_OK) || /* fail before hashing */
        gk_hash_model(model, options, digests, &err) != GK_OK ||
        (manifest && gk_digests_save(*digests, manifest, &output, &err) != GK_OK))
        return cli_fail(&err);
    return cli_flag(args, "--json") ? hash_print_json(*digests, false) : print_lines(*digests);
}

static int verify(const cli_args *args, const gk_model *model, const gk_hash_options *options, gk_digests **digests)
{
    gk_error err;
    const char *manifest = cli_value(args, "--verify");
    if (gk_hash_verify(model, manifest, options, digests, &err) != GK_OK)
        return cli_fail(&err);
    size_t first;
    const size_t n_unknown = gk_digests_unknown_lines(*digests, &first);
    if (n_unknown)
        cli_warning("manifest: %s: line %zu starts with no algorithm that this release knows; lines passed over: %zu",
                    manifest, first, n_unknown);

    const char *name = cli_operand(args, 0);
    if (!cli_flag(args, "--json"))
        hash_print_verdicts(*digests, gk_name_is_url(name) ? gk_model_shard_path(model, 0) : name);
    else if (hash_print_json(*digests, true) != CLI_EXIT_OK)
        return CLI_EXIT_ERROR;
    return gk_digests_match(*digests) ? CLI_EXIT_OK : CLI_EXIT_FOUND;
}

static int run(const cli_args *args)
{
    uint64_t threads = 0;
    if (!cli_number(args, "--threads", 1, CLI_MAX_THREADS, &threads))
        return CLI_EXIT_ERROR;
    if (cli_flag(args, "--manifest") && cli_flag(args, "--verify"))
        return cli_error("--manifest and --verify do not go together");
    if (cli_flag(args, "--force") && !cli_flag(args, "--manifest"))
        return cli_error("--force needs --manifest");

    const gk_hash_options options = {
        .size = sizeof options,
        .threads = threads,
        .name = cli_value(args, "--as"),
        .algorithms = (cli_flag(args, "--all") ? GK_HASH_XXH64 | GK_HASH_SHA1 | GK_HASH_SHA256 : 0) |
                      cli_flag(args, "--xxh64") * GK_HASH_XXH64 | cli_flag(args, "--sha1") * GK_HASH_SHA1 |
                      cli_flag(args, "--sha256") * GK_HASH_SHA256 | cli_flag(args, "--uuid") * GK_HASH_UUID,
        .skip_tensors = cli_flag(args, "--no-layer"),
        .skip_metadata = cli_flag(args, "--no-metadata"),
    };

    gk_error err;
    gk_model *model;
    if (cli_open_model(cli_operand(args, 0), &model, &err) != GK_OK)
        return cli_fail(&err);
    gk_digests *digests = NULL;
    const int status = (cli_flag(args, "--verify") ? verify : make)(args, model, &options, &digests);
    gk_digests_free(digests);
    gk_model_close(model);
    return status;
}

static void print_details(void)
{
    puts("\nWith --verify, every digest in the manifest is checked unless algorithms are named, and the exit status is "
         "1\n"
         "if anything differs, is missing or is extra. Manifests of llama-gguf-hash work too.\n\n"
         "Examples:\n  ggufkit hash model.gguf --sha256 --manifest model.manifest\n"
         "  ggufkit hash model.gguf --verify model.manifest");
}

static const cli_option options[] = {
    {.name = "--xxh64", .help = "XXH64, which finds accidents but not forgery (the default)"},
    {.name = "--sha1", .help = "SHA-1"},
    {.name = "--sha256", .help = "SHA-256"},
    {.name = "--all", .help = "those three"},
    {.name = "--uuid", .help = "a UUID of the weights"},
    {.name = "--no-layer", .help = "leave out the digests of single tensors"},
    {.name = "--no-metadata", .help = "leave out the digest of the metadata"},
    {.name = "--manifest", .value = "F", .help = "also save the lines as F"},
    {.name = "--force", .help = "replace that file if it exists"},
    {.name = "--verify", .value = "F", .help = "check the model against the manifest F"},
    {.name = "--as", .value = "PATH", .help = "the model's path in the manifest (default: FILE)"},
    {.name = "--threads", .value = "N", .help = "worker threads (default: one for each usable CPU)"},
    {.name = "--json", .help = "print one JSON document"},
    {0},
};

const cli_command cli_hash = {
    .name = "hash",
    .operands = "FILE",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Compute or verify digests of a model's tensors and metadata",
    .options = options,
    .print_details = print_details,
    .run = run,
};
