#include "tools/commands/quantize/job.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/paths.h"
#include "tools/cli/input.h"
#include "tools/cli/print.h"
#include "tools/commands/calibrate/measuring.h"
#include "tools/commands/quantize/outcome.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* ---- Options ---- */

static void add(cli_job *job, gk_string_list *list, const char *prefix, const char *text)
{
    job->out_of_memory |= gk_string_list_take(list, gk_aprintf("%s%s", prefix, text), NULL) != GK_OK;
}

void cli_job_add_pattern(cli_job *job, const char *rule)
{
    add(job, &job->tensor_types, rule[0] == '@' ? "\\" : "", rule);
}

void cli_job_add_recipe(cli_job *job, const char *path)
{
    add(job, &job->tensor_types, "@", path);
}

cli_job cli_job_from(const cli_args *args, gk_plan_options plan)
{
    static const struct {
        const char *option;
        uint64_t flag;
    } flags[] = {
        {"--pure", GK_PLAN_PURE},
        {"--leave-output-tensor", GK_PLAN_LEAVE_OUTPUT},
        {"--allow-requantize", GK_PLAN_ALLOW_REQUANTIZE},
        {"--no-fallback", GK_PLAN_NO_FALLBACK},
        {"--keep-split", GK_PLAN_KEEP_SPLIT},
        {"--resume", GK_PLAN_RESUME},
        {"--no-check", GK_PLAN_NO_CHECK},
    };
    plan.size = sizeof plan;
    plan.effort = cli_value(args, "--effort");
    plan.imatrix = cli_value(args, "--imatrix");
    plan.output_tensor_type = cli_value(args, "--output-tensor-type");
    plan.token_embedding_type = cli_value(args, "--token-embedding-type");
    cli_job job = {.input = cli_operand(args, 0), .dry_run = cli_flag(args, "--dry-run"), .plan = plan};
    for (size_t i = 0; i < GK_COUNT_OF(flags); i++)
        job.plan.flags |= cli_flag(args, flags[i].option) ? flags[i].flag : 0;

    const char *name;
    const char *value;
    for (size_t at = 0; cli_next_option(args, &at, &name, &value);) {
        if (strcmp(name, "--include-weights") == 0) {
            add(&job, &job.include_weights, "", value);
        } else if (strcmp(name, "--exclude-weights") == 0) {
            add(&job, &job.exclude_weights, "", value);
        } else if (strcmp(name, "--override-kv") == 0) {
            add(&job, &job.key_overrides, "", value);
        } else if (strcmp(name, "--prune-layers") == 0) {
            char *before = job.prune_layers;
            job.prune_layers = before ? gk_aprintf("%s,%s", before, value) : strdup(value);
            job.out_of_memory |= !job.prune_layers;
            free(before);
        }
    }
    return job;
}

/* ---- Calibration ---- */

/* Returns 0, or the errno of a failure. A pipe counts as a text unread, because a read would take bytes from it. */
static int detect_text(const char *name, const struct stat *facts, bool *is_text)
{
    *is_text = !S_ISREG(facts->st_mode);
    if (*is_text)
        return 0;
    FILE *file = fopen(name, "rb");
    if (!file)
        return errno;
    char magic[sizeof "GGUF"] = "";
    errno = 0; /* the end of an empty file sets none */
    const int failure = fgets(magic, sizeof magic, file) ? 0 : errno;
    fclose(file);
    *is_text = strcmp(magic, "GGUF") != 0;
    return failure;
}

/* --calibration names a text or a saved file, which the library takes as two options. Returns the exit status. */
static int read_calibration(cli_job *job, cli_measuring *measuring)
{
    const char *name = job->plan.calibration;
    struct stat facts;
    const bool is_local = name && stat(name, &facts) == 0;
    bool is_text = name && strcmp(name, GK_AUTO_TEXT) == 0;
    if (name && !is_local && !is_text && !gk_name_is_url(name))
        return cli_error("%s: cannot open: %s", name, strerror(errno));
    const int failure = is_local && !is_text ? detect_text(name, &facts, &is_text) : 0;
    if (failure)
        return cli_error("%s: cannot read: %s", name, strerror(failure));
    if (!is_text) {
        static const char *const for_text[] = {"--chunks", "--context", "--parse-special", "--memory"};
        for (size_t i = 0; job->args && i < GK_COUNT_OF(for_text); i++)
            if (cli_flag(job->args, for_text[i]))
                return cli_error("%s has no effect unless --calibration names a text", for_text[i]);
        return CLI_EXIT_OK;
    }
    if (!cli_measuring_read(measuring, job->args, "Calibrating") || !cli_measuring_read_memory(measuring, job->args))
        return CLI_EXIT_ERROR;
    cli_measuring_use_backend(measuring, job->backend);
    measuring->is_for_plan = true;
    job->plan.measuring = &measuring->options;
    job->plan.calibration_text = name;
    job->plan.calibration = NULL;
    return CLI_EXIT_OK;
}

/* ---- Running ---- */

static gk_status make_plan(const cli_job *job, const gk_model *model, gk_plan **plan, gk_error *err)
{
    if (job->out_of_memory)
        return gk_fail_memory(err);
    gk_plan_options options = job->plan;
    options.transport = cli_transport();
    options.tensor_types = (const char *const *)job->tensor_types.items;
    options.include_weights = (const char *const *)job->include_weights.items;
    options.exclude_weights = (const char *const *)job->exclude_weights.items;
    options.key_overrides = (const char *const *)job->key_overrides.items;
    options.prune_layers = job->prune_layers;
    gk_backend *cpu = NULL; /* a target's samples are too small for a GPU */
    if (options.target_bytes || options.target_bits_per_weight > 0)
        GK_TRY(gk_backend_open("cpu", &cpu, err));
    options.backend = cpu;

    /* A runner that does not load is an error only if the plan turns out to need one. */
    gk_error no_runner;
    const bool lacks_runner = options.calibration_text && cli_load_runner(&options.runner, &no_runner) != GK_OK;
    const gk_status status = gk_plan_create(model, job->output, &options, plan, err);
    if (status != GK_OK && lacks_runner && strstr(err->message, "`gk_runner_load`"))
        *err = no_runner;
    gk_backend_close(cpu);
    return status;
}

/* A GPU takes long to start, so the backend opens after the plan's checks, unless a calibration would come between. */
static gk_status prepare(cli_job *job, gk_model **model, gk_plan **plan, gk_backend **backend, gk_error *err)
{
    job->backend.size = sizeof job->backend;
    GK_TRY(job->open_input ? job->open_input(job, model, err) : cli_open_model(job->input, model, err));
    GK_TRY(cli_merge_adapters(job, model, err));
    GK_TRY(job->plan.calibration_text ? gk_backend_open_with(&job->backend, backend, err) : GK_OK);
    GK_TRY(make_plan(job, *model, plan, err));
    return *backend ? GK_OK : gk_backend_open_with(&job->backend, backend, err);
}

static int carry_out(const cli_job *job, const gk_model *model, gk_plan *plan, const gk_backend *backend)
{
    cli_watcher watcher = {.label = cli_has_several_outputs(plan) ? "All types" : gk_plan_output(plan, 0)->type,
                           .plan = plan};
    cli_watcher_print_warnings(&watcher);
    cli_warn_of_fallbacks(plan);
    if (job->backend.max_buffer && strcmp(gk_backend_name(backend), "cpu") == 0)
        cli_warning("--max-buffer has no effect, as there is no GPU to use");

    gk_error err;
    gk_work_state work = {.size = sizeof work};
    if ((job->plan.recipe_path && gk_plan_save_recipe(plan, job->plan.recipe_path, &err) != GK_OK) ||
        (!job->dry_run && cli_watch_plan(&watcher, plan, backend, job->plan.threads, &err) != GK_OK) ||
        gk_plan_work_state(plan, &work, &err) != GK_OK)
        return cli_fail(&err);
    cli_warn_of_device_use(gk_plan_calibration_device(plan));
    const double n_weights = (double)cli_add_up(plan, 0, NULL).n_weights;
    const cli_outcome outcome = {.model = model,
                                 .plan = plan,
                                 .backend = job->dry_run ? backend : gk_plan_backend(plan),
                                 .dry_run = job->dry_run,
                                 .seconds = watcher.seconds,
                                 .resumed = work.resumed_weights ? (double)work.resumed_weights / n_weights
                                                                 : watcher.first_fraction,
                                 .part = job->plan.part,
                                 .n_parts = job->plan.n_parts,
                                 .work = work};
    return job->json ? cli_report_json(&outcome) : cli_report_text(&outcome);
}

int cli_job_run(cli_job *job)
{
    gk_backend *backend = NULL;
    gk_model *model = NULL;
    gk_plan *plan = NULL;
    cli_measuring measuring = {0};
    int status = read_calibration(job, &measuring);
    if (status == CLI_EXIT_OK) {
        gk_error err;
        const gk_status prepared = prepare(job, &model, &plan, &backend, &err);
        cli_watcher_end(&measuring.watcher, prepared);
        status = prepared == GK_OK ? carry_out(job, model, plan, backend) : cli_fail(&err);
    }
    gk_plan_free(plan);
    gk_model_close(model);
    gk_backend_close(backend);
    gk_string_list_free(&job->tensor_types);
    gk_string_list_free(&job->include_weights);
    gk_string_list_free(&job->exclude_weights);
    gk_string_list_free(&job->key_overrides);
    free(job->prune_layers);
    return status;
}
