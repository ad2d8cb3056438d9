/* ggufkit release */
#include "tools/cli/checkpoint.h"
#include "tools/cli/commands.h"
#include "tools/cli/print.h"
#include "tools/commands/calibrate/measuring.h"
#include "tools/commands/quantize/quantize.h"

#include <ggufkit/release.h>

#include <math.h>

#define PROGRESS_STEPS 1000000

static const cli_option options[] = {
    {"--types", "LIST", "mixes, sizes and bit rates, such as Q4_K_M,12GiB,3.5bpw (default: 25 usual mixes)", false},
    {"--imatrix", "FILE", "use this importance matrix (default: one from a text that the model writes)", false},
    {"--calibration", "TEXT", "also round with error feedback, from a text, 'auto' or a file with covariances", false},
    {"--no-imatrix", NULL, "use no importance matrix, and leave out the usual mixes that need one", false},
    {"--eval", "TEXT", "measure each model's divergence from the source on this text", false},
    {"--chunks", "N", "use at most N chunks of each text (default: all)", false},
    {"--context", "N", "the tokens in a chunk (default: 512)", false},
    {"--parse-special", NULL, "take chat markers in the texts for special tokens", false},
    {"--memory", "SIZE", "with --calibration, hold at most this much covariance at a time", false},
    {"--model-name", "NAME", "start the files' names with this (default: the source's name)", false},
    {"--repository", "OWNER/NAME", "where the release will be on the hub, for the commands in its card", false},
    {"--mmproj", "FILE", "include this projector (default: the checkpoint's own)", false},
    {"--effort", "LEVEL", "trade time for error: fast, default or best", false},
    {"--tensor-type", "REGEX=TYPE", "in every model, give TYPE to the matrices that match", true},
    {"--recipe", "FILE", "the same, from a file of REGEX=TYPE lines or from another GGUF", true},
    {"--override-kv", "KEY=TYPE:VALUE", "set a key in every model; TYPE is int, float, bool or str", true},
    {"--allow-requantize", NULL, "accept a quantized GGUF as the source, at a cost in quality", false},
    {"--split-max-size", "SIZE", "split a model that is larger than this (default: 50GB)", false},
    CLI_CHECKPOINT_OPTIONS,
    {"--part", "K/N", "make share K of N of the models; the last to finish writes the card", false},
    {"--threads", "N", "worker threads (default: one for each usable CPU)", false},
    {"--backend", "NAME", "where to compute: auto (the default), cpu, cuda or vulkan", false},
    {"--device", "LIST", "the GPUs to use: numbers or names from 'ggufkit backends', or all", false},
    {"--dry-run", NULL, "list what is missing, estimate its disk and time, and write nothing", false},
    {"--json", NULL, "print the result as JSON", false},
    {"--force", NULL, "replace other files, an edited card, or models made with an option that is now left out", false},
    {0},
};

static void print_details(void)
{
    puts("\nSOURCE is a checkpoint or a GGUF. Run the command again, and it does only what is missing.");
    cli_print_mixes();
    puts("\nExamples:\n  ggufkit release hf://HuggingFaceTB/SmolVLM-256M-Instruct SmolVLM-GGUF --eval held-out.txt\n"
         "  ggufkit release model-f16.gguf model-GGUF --types Q4_K_M,Q6_K_L,3.5bpw --calibration auto");
}

typedef struct job {
    const cli_args *args;
    gk_release_options options;
    gk_checkpoint_options checkpoint;
    cli_measuring measuring;
    cli_watcher watcher;
    gk_string_list rules;
    json_t *warnings;
    gk_backend *backend;
    gk_release *release;
} job;

/* ---- The request ---- */

static bool show_progress(void *context, const char *stage, double fraction)
{
    job *j = context;
    j->watcher.label = stage;
    return cli_watcher_progress(&j->watcher, (uint64_t)(fraction * PROGRESS_STEPS), PROGRESS_STEPS);
}

static void warn(void *context, const char *message)
{
    job *j = context;
    cli_watcher_warn(&j->watcher, message);
    cli_json_append(&j->warnings, cli_json_string(cli_spell(message).message));
}

static bool read_options(job *j)
{
    const cli_args *args = j->args;
    gk_release_options *o = &j->options;
    *o = (gk_release_options){.size = sizeof *o,
                              .flags = (cli_flag(args, "--force") ? GK_RELEASE_REPLACE : 0) |
                                       (cli_flag(args, "--no-imatrix") ? GK_RELEASE_NO_IMATRIX : 0) |
                                       (cli_flag(args, "--allow-requantize") ? GK_RELEASE_ALLOW_REQUANTIZE : 0),
                              .types = cli_value(args, "--types"),
                              .model_name = cli_value(args, "--model-name"),
                              .repository = cli_value(args, "--repository"),
                              .projector = cli_value(args, "--mmproj"),
                              .imatrix = cli_value(args, "--imatrix"),
                              .calibration = cli_value(args, "--calibration"),
                              .evaluation = cli_value(args, "--eval"),
                              .effort = cli_value(args, "--effort"),
                              .checkpoint = &j->checkpoint,
                              .measuring = &j->measuring.options,
                              .load_runner = cli_load_runner,
                              .progress = show_progress,
                              .warn = warn,
                              .context = j};
    if (!cli_measuring_read(&j->measuring, args, "") || !cli_measuring_read_memory(&j->measuring, args) ||
        !cli_read_part(args, &o->part, &o->n_parts) || !cli_bytes(args, "--split-max-size", &o->max_shard_bytes))
        return false;
    o->threads = j->measuring.options.threads;
    if (cli_flag(args, "--split-max-size") && !o->max_shard_bytes)
        return !cli_error("--split-max-size must be more than 0");
    return true;
}

/* A pattern on the command line is an exception to any recipe. */
static gk_status list_rules(job *j, gk_error *err)
{
    const char *value;
    for (size_t i = 0; (value = cli_nth_value(j->args, "--tensor-type", i)); i++)
        GK_TRY(gk_string_list_take(&j->rules, gk_aprintf("%s%s", *value == '@' ? "\\" : "", value), err));
    for (size_t i = 0; (value = cli_nth_value(j->args, "--recipe", i)); i++)
        GK_TRY(gk_string_list_take(&j->rules, gk_aprintf("@%s", value), err));
    j->options.tensor_types = (const char *const *)j->rules.items;
    j->options.key_overrides = cli_list_values(j->args, "--override-kv");
    return j->options.key_overrides ? GK_OK : gk_fail_memory(err);
}

static gk_status open_release(job *j, gk_error *err)
{
    gk_release_options *o = &j->options;
    const gk_backend_options backend = {sizeof backend, cli_value(j->args, "--backend"), cli_value(j->args, "--device"),
                                        0};
    GK_TRY(list_rules(j, err));
    GK_TRY(cli_checkpoint_options(j->args, &j->checkpoint, err));
    GK_TRY(gk_backend_open_with(&backend, &j->backend, err));
    o->backend = j->backend;
    cli_measuring_use_backend(&j->measuring, backend);
    return gk_release_open(cli_operand(j->args, 0), cli_operand(j->args, 1), o, &j->release, err);
}

/* ---- The result ---- */

static void print_forecast(const job *j, FILE *stream)
{
    const gk_release_summary *s = gk_release_summarize(j->release);
    if (s->disk_bytes == 0)
        return;
    const double unit = s->seconds < 90 ? 1 : s->seconds < 90 * 60 ? 60 : 3600;
    const size_t count = (size_t)fmax(round(s->seconds / unit), 1);
    const char *name = unit == 1 ? "second" : unit == 60 ? "minute" : "hour";
    fprintf(stream, "This needs about %s of disk, and about %zu %s%s.\n", cli_size(s->disk_bytes).text, count, name,
            count == 1 ? "" : "s");
    if (s->disk_bytes > s->free_bytes)
        cli_warning("%s: its disk has only %s free", cli_operand(j->args, 1), cli_size(s->free_bytes).text);
}

static int print_json(job *j)
{
    const gk_release_summary *s = gk_release_summarize(j->release);
    json_t *files = json_array();
    const gk_released_model *m;
    for (size_t i = 0; (m = gk_release_model(j->release, i)); i++) {
        const gk_evaluation *e = m->evaluation;
        cli_json_append(&files, json_pack("{ss ss sI sI so so so so sb sb sI}", "file", m->file, "type", m->type,
                                          "bytes", (json_int_t)m->bytes, "shards", (json_int_t)m->n_files, "kld",
                                          e ? cli_json_real(e->kld) : json_null(), "kld_error",
                                          e ? cli_json_real(e->kld_error) : json_null(), "kld_99",
                                          e ? cli_json_real(e->kld_99) : json_null(), "top1_agreement",
                                          e ? cli_json_real(e->top1_agreement) : json_null(), "done", m->is_done,
                                          "reused", m->is_reused, "encoded_tensors", (json_int_t)m->n_encoded));
    }
    return cli_json_print_document(json_pack(
        "{sb sb so ss? ss? sI sf sf sO}", "dry_run", cli_flag(j->args, "--dry-run"), "finished", s->is_finished,
        "files", files, "imatrix", s->imatrix, "projector", s->projector, "estimated_bytes", (json_int_t)s->disk_bytes,
        "estimated_seconds", s->seconds, "seconds", j->watcher.seconds, "warnings", j->warnings));
}

static int print_text(const job *j)
{
    const gk_release_summary *s = gk_release_summarize(j->release);
    const bool is_dry = cli_flag(j->args, "--dry-run"), is_measured = j->options.evaluation != NULL;
    printf("%-8s %11s  %s%-8s File\n", "Type", "Size", is_measured ? "KL divergence  " : "", "State");
    const gk_released_model *m;
    for (size_t i = 0; (m = gk_release_model(j->release, i)); i++) {
        printf("%-8s %11s  ", m->type, cli_size(m->bytes).text);
        if (m->evaluation)
            printf("%13.6f  ", m->evaluation->kld);
        printf("%*s%-8s %s\n", is_measured && !m->evaluation ? 15 : 0, "",
               m->is_reused ? "kept"
               : m->is_done ? "made"
                            : "missing",
               m->file);
    }
    if (is_dry) {
        print_forecast(j, stdout);
    } else if (s->is_finished) {
        cli_print_padded(stdout, cli_operand(j->args, 1), 0);
        printf(" is ready to upload, with %s%sits checksums and its card (%.1f s).\n",
               s->projector ? "its projector, " : "", s->imatrix ? "its importance matrix, " : "", j->watcher.seconds);
    } else {
        puts("This part is done. The last part to finish writes the checksums and the card.");
    }
    return CLI_EXIT_OK;
}

static int carry_out(job *j)
{
    gk_error err;
    gk_status status = open_release(j, &err);
    if (status == GK_OK && !cli_flag(j->args, "--dry-run")) {
        print_forecast(j, stderr);
        cli_watcher_start(&j->watcher);
        status = gk_release_run(j->release, &err);
        cli_watcher_end(&j->watcher, status);
    }
    if (status != GK_OK)
        return cli_fail(&err);
    return cli_flag(j->args, "--json") ? print_json(j) : print_text(j);
}

static int run(const cli_args *args)
{
    job j = {.args = args, .warnings = json_array()};
    const int status = read_options(&j) ? carry_out(&j) : CLI_EXIT_ERROR;
    gk_release_free(j.release);
    gk_backend_close(j.backend);
    cli_checkpoint_options_free(&j.checkpoint);
    gk_string_list_free(&j.rules);
    free((void *)j.options.key_overrides);
    json_decref(j.warnings);
    return status;
}

const cli_command cli_release = {
    .name = "release",
    .operands = "SOURCE FOLDER",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "Make a folder of checked quantizations, with a model card, ready to upload",
    .options = options,
    .print_details = print_details,
    .run = run,
};
