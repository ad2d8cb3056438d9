#include "tools/commands/quantize/job.h"

#include "libgguf/base/checked.h"
#include "quant/feedback/feedback.h"
#include "quant/plan/plan.h"
#include "tools/cli/input.h"
#include "tools/cli/print.h"
#include "tools/cli/watch/watcher.h"
#include "tools/commands/quantize/calibration.h"
#include "tools/commands/quantize/report.h"

#include <stdlib.h>
#include <string.h>

/* ---- Options ---- */

static char *join(cli_job *job, const char *first, const char *between, const char *last)
{
    const size_t size = strlen(first) + strlen(between) + strlen(last) + 1;
    char *text = malloc(size);
    if (text)
        snprintf(text, size, "%s%s%s", first, between, last);
    job->out_of_memory |= !text;
    return text;
}

static void add(cli_job *job, cli_list *list, const char *prefix, const char *text)
{
    char **items = realloc(list->items, (list->count + 2) * sizeof *items);
    job->out_of_memory |= !items;
    if (!items)
        return;
    list->items = items;
    items[list->count++] = join(job, prefix, "", text);
    items[list->count] = NULL;
}

static void free_list(cli_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
}

void cli_job_add_pattern(cli_job *job, const char *rule)
{
    add(job, &job->tensor_types, rule[0] == '@' ? "\\" : "", rule);
}

void cli_job_add_recipe(cli_job *job, const char *path)
{
    add(job, &job->tensor_types, "@", path);
}

cli_job cli_job_from(const cli_args *args)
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
    cli_job job = {.input = cli_operand(args, 0),
                   .dry_run = cli_flag(args, "--dry-run"),
                   .plan = {.size = sizeof job.plan,
                            .effort = cli_value(args, "--effort"),
                            .imatrix = cli_value(args, "--imatrix"),
                            .output_tensor_type = cli_value(args, "--output-tensor-type"),
                            .token_embedding_type = cli_value(args, "--token-embedding-type")}};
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
            job.prune_layers = join(&job, before ? before : "", before ? "," : "", value);
            free(before);
        }
    }
    return job;
}

static gk_status make_plan(const cli_job *job, const gk_model *model, gk_plan_options options, gk_plan **plan,
                           gk_error *err)
{
    if (job->out_of_memory)
        return gk_fail_memory(err);
    options.transport = options.transport ? options.transport : cli_transport();
    options.tensor_types = (const char *const *)job->tensor_types.items;
    options.include_weights = (const char *const *)job->include_weights.items;
    options.exclude_weights = (const char *const *)job->exclude_weights.items;
    options.key_overrides = (const char *const *)job->key_overrides.items;
    options.prune_layers = job->prune_layers;
    options.threads = job->threads;
    gk_backend *cpu = NULL; /* samples are too small for a GPU */
    if (options.target_bytes || options.target_bits_per_weight > 0)
        GK_TRY(gk_backend_open("cpu", &cpu, err));
    options.backend = cpu;
    const gk_status status = gk_plan_create(model, job->output, &options, plan, err);
    gk_backend_close(cpu);
    return status;
}

/* ---- Running ---- */

static int carry_out(const cli_job *job, const gk_model *model, gk_plan *plan, const gk_backend *backend)
{
    cli_outcome outcome = {.model = model,
                           .plan = plan,
                           .backend = gk_backend_name(backend),
                           .device = gk_backend_device(backend),
                           .dry_run = job->dry_run};
    cli_watcher watcher = {.warnings = &plan->warnings};
    cli_watcher_print_warnings(&watcher);
    cli_warn_of_fallbacks(plan);
    if (job->backend.max_buffer && strcmp(outcome.backend, "cpu") == 0)
        cli_warning("--max-buffer has no effect, as there is no GPU to use");

    gk_error err;
    if (job->save_recipe && gk_plan_save_recipe(plan, job->save_recipe, &err) != GK_OK)
        return cli_fail(&err);
    if (!job->dry_run) {
        const char *label = gk_plan_output(plan, 1) ? "All types" : gk_plan_output(plan, 0)->type;
        if (cli_watch_plan(&watcher, label, plan, backend, job->threads, &err) != GK_OK)
            return cli_fail(&err);
        outcome.backend = gk_backend_name(gk_plan_backend(plan));
        outcome.device = gk_backend_device(gk_plan_backend(plan));
        outcome.seconds = watcher.seconds;
        outcome.resumed = watcher.bar.first_fraction;
    }
    return job->json ? cli_report_json(&outcome) : cli_report_text(&outcome);
}

static gk_status open_input(cli_job *job, gk_model **model, gk_error *err)
{
    return job->open_input ? job->open_input(job, model, err) : cli_open_model(job->input, model, err);
}

static bool would_use_calibration(const gk_plan *trial)
{
    const gk_planned_tensor *tensor;
    bool any = false;
    for (size_t output = 0; output < trial->n_outputs; output++) {
        for (size_t i = 0; (tensor = gk_plan_tensor(trial, output, i)); i++)
            any |= gk_uses_importance(tensor) ||
                   (tensor->type != tensor->source->type && gk_type_takes_feedback(tensor->type));
    }
    return any;
}

/* Finds what is wrong with a request before the model is run, which takes long, and whether that is needed at all. */
static gk_status try_plan(cli_job *job, const gk_model *model, cli_calibration *calibration, gk_error *err)
{
    gk_plan_options options = job->plan;
    gk_plan *trial = NULL;
    GK_TRY(cli_calibration_rehearse(calibration, job, model, &options, err));
    GK_TRY(make_plan(job, model, options, &trial, err));
    const gk_status status = cli_calibration_check_outputs(calibration, job, trial, err);
    if (status == GK_OK && !would_use_calibration(trial)) {
        cli_warning("--calibration has no effect, and the model is not run: no tensor becomes a type that uses it");
        job->plan.calibration = NULL;
    }
    gk_plan_free(trial);
    return status;
}

/* The backend comes after the checks, since a GPU takes long to start. */
static gk_status prepare(cli_job *job, const gk_model *model, cli_calibration *calibration, gk_plan **plan,
                         gk_backend **backend, gk_error *err)
{
    GK_TRY(calibration->text ? try_plan(job, model, calibration, err) : make_plan(job, model, job->plan, plan, err));
    job->backend.size = sizeof job->backend;
    GK_TRY(gk_backend_open_with(&job->backend, backend, err));
    if (!calibration->text)
        return GK_OK;
    if (job->plan.calibration)
        GK_TRY(cli_calibration_gather(calibration, model, &job->plan, err));
    return make_plan(job, model, job->plan, plan, err);
}

int cli_job_run(cli_job *job)
{
    gk_backend *backend = NULL;
    gk_model *model = NULL;
    gk_plan *plan = NULL;
    gk_error err;
    cli_calibration calibration;
    int status = CLI_EXIT_ERROR;
    if (cli_calibration_read(&calibration, job)) {
        const bool ready =
            open_input(job, &model, &err) == GK_OK && prepare(job, model, &calibration, &plan, &backend, &err) == GK_OK;
        status = ready ? carry_out(job, model, plan, backend) : cli_fail(&err);
    }
    gk_plan_free(plan);
    cli_calibration_free(&calibration);
    gk_model_close(model);
    gk_backend_close(backend);
    free_list(&job->tensor_types);
    free_list(&job->include_weights);
    free_list(&job->exclude_weights);
    free_list(&job->key_overrides);
    free(job->prune_layers);
    cli_die_if_signalled();
    return status;
}
