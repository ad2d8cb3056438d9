#include "tools/commands/quantize/calibration.h"

#include "libgguf/base/checked.h"
#include "libgguf/container/container.h"
#include "libgguf/container/sink.h"
#include "libgguf/io/files.h"
#include "libgguf/io/source.h"
#include "quant/feedback/feedback.h"
#include "quant/measure/calibrate.h"
#include "quant/measure/runnable.h"
#include "quant/measure/stand_in.h"
#include "quant/plan/plan.h"
#include "quant/run/run.h"
#include "tools/cli/input.h"
#include "tools/cli/print.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Options ---- */

/* Sets *text to `name`, unless that is a calibration file. A pipe is text, and is not looked into, as that would take
 * from it. */
static gk_status find_text(const char *name, const char **text, gk_error *err)
{
    if (!name || gk_name_is_url(name))
        return GK_OK;
    struct stat file;
    if (stat(name, &file) != 0)
        return gk_fail_system(err, errno, "%s: cannot open", name);
    char start[GK_MAGIC_BYTES] = "";
    gk_status status = GK_OK;
    if (S_ISREG(file.st_mode) && file.st_size >= GK_MAGIC_BYTES) {
        gk_source source;
        if ((status = gk_source_open(&source, name, NULL, err)) == GK_OK)
            status = gk_source_read(&source, 0, start, sizeof start, err);
        gk_source_close(&source);
    }
    *text = memcmp(start, GK_MAGIC, sizeof start) == 0 ? NULL : name;
    return status;
}

static gk_status check_job(const cli_job *job, gk_error *err)
{
    GK_TRY(gk_feedback_check_request(&job->plan, err));
    if (job->open_input)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "--calibration TEXT runs the model, which needs a GGUF file: convert to F16 or BF16 first, and "
                       "quantize that");
    return gk_check_runnable_name(job->input, err);
}

bool cli_calibration_read(cli_calibration *calibration, const cli_job *job)
{
    static const char *const for_text[] = {"--chunks", "--context", "--parse-special", "--memory"};
    *calibration = (cli_calibration){.target.scratch = -1};
    gk_error err;
    if (find_text(job->plan.calibration, &calibration->text, &err) != GK_OK) {
        cli_fail(&err);
        return false;
    }
    if (!calibration->text) {
        for (size_t i = 0; job->args && i < GK_COUNT_OF(for_text); i++) {
            if (cli_flag(job->args, for_text[i])) {
                cli_error("%s has no effect unless --calibration names a text", for_text[i]);
                return false;
            }
        }
        return true;
    }
    if (check_job(job, &err) != GK_OK) {
        cli_fail(&err);
        return false;
    }
    cli_measuring *measuring = &calibration->measuring;
    if (!cli_measuring_read(measuring, job->args, "Calibrating") || !cli_measuring_read_memory(measuring, job->args))
        return false;
    measuring->options.flags |= GK_MEASURE_COVARIANCE;
    return true;
}

void cli_calibration_free(cli_calibration *calibration)
{
    if (calibration->target.scratch >= 0)
        close(calibration->target.scratch);
    free(calibration->name);
    free(calibration->label);
}

/* ---- The scratch file ---- */

/* Returns a descriptor, or -1 with errno set. `pattern` is for mkstemp(), where a file cannot be made with no name. */
static int open_nameless(const char *folder, char *pattern)
{
#ifdef O_TMPFILE
    const int nameless = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (nameless >= 0)
        return nameless;
#endif
    const int fd = mkostemp(pattern, O_CLOEXEC);
    if (fd >= 0)
        unlink(pattern);
    return fd;
}

/* Beside the output, where there must be room for large files, and above any folder that depends on the type. */
static gk_status create_scratch(cli_calibration *calibration, const char *output, gk_error *err)
{
    const char *field = strstr(output, "{type}");
    char *fixed = strndup(output, field ? (size_t)(field - output) : SIZE_MAX);
    char *folder = fixed ? gk_path_folder(fixed) : NULL;
    char *pattern = folder ? gk_path_with(folder, "ggufkit-XXXXXX") : NULL;
    calibration->label = folder ? gk_path_with("the scratch file for calibration, in ", folder) : NULL;
    calibration->name = gk_path_with("calibration:///", gk_path_base(calibration->text));
    calibration->target.scratch_label = calibration->label;

    gk_status status = GK_OK;
    if (!pattern || !calibration->label || !calibration->name)
        status = gk_fail_memory(err);
    else if ((calibration->target.scratch = open_nameless(folder, pattern)) < 0)
        status = gk_fail_system(err, errno, "%s: cannot create", calibration->label);
    snprintf(calibration->scratch_path, sizeof calibration->scratch_path, "/dev/fd/%d", calibration->target.scratch);
    free(fixed);
    free(folder);
    free(pattern);
    return status;
}

static gk_status open_scratch_or_url(void *context, const char *name, gk_transport_file *file, gk_error *err)
{
    const cli_calibration *calibration = context;
    if (strcmp(name, calibration->name) != 0)
        return cli_transport()->open(cli_transport()->context, name, file, err);
    file->local_path = calibration->scratch_path;
    return GK_OK;
}

static void close_url(void *handle)
{
    if (handle)
        cli_transport()->close(handle);
}

/* ---- Before the plan ---- */

gk_status cli_calibration_rehearse(cli_calibration *calibration, const cli_job *job, const gk_model *model,
                                   gk_plan_options *options, gk_error *err)
{
    const char *unused;
    GK_TRY(gk_check_runnable(model, false, &unused, err));
    GK_TRY(create_scratch(calibration, job->output, err));
    calibration->transport = *cli_transport();
    calibration->transport.context = calibration;
    calibration->transport.open = open_scratch_or_url;
    calibration->transport.close = close_url;
    options->transport = &calibration->transport;
    options->calibration = NULL;
    if (options->imatrix)
        return GK_OK;
    options->imatrix = calibration->name;
    return gk_write_even_importance(model, calibration->text, &calibration->target, err);
}

gk_status cli_calibration_check_outputs(const cli_calibration *calibration, const cli_job *job, gk_plan *trial,
                                        gk_error *err)
{
    GK_TRY(gk_plan_add_input(trial, calibration->text, err));
    GK_TRY(gk_plan_check_files(trial, err));
    const gk_output_options options = gk_plan_output_options(trial);
    for (size_t i = 0; job->save_recipe && gk_plan_output(trial, i); i++) {
        char *path;
        GK_TRY(gk_plan_fill_name(trial, i, job->save_recipe, &path, err));
        const gk_status status = gk_output_check(path, &options, err);
        free(path);
        GK_TRY(status);
    }
    return GK_OK;
}

gk_status cli_calibration_gather(cli_calibration *calibration, const gk_model *model, gk_plan_options *options,
                                 gk_error *err)
{
    const gk_runner *runner;
    GK_TRY(cli_load_runner(&runner, err));
    if (ftruncate(calibration->target.scratch, 0) != 0)
        return gk_fail_system(err, errno, "%s: cannot write", calibration->label);
    cli_measuring *measuring = &calibration->measuring;
    gk_calibration *result;
    const gk_status status =
        gk_calibrate_to(runner, model, calibration->text, &calibration->target, &measuring->options, &result, err);
    cli_measuring_end(measuring, GK_ERR_CANCELLED); /* there is more to do, so no signal has come too late */
    cli_stop_catching_signals();
    if (status == GK_OK && result->n_groups > 1)
        cli_warning("the covariances took %zu passes over the text; more --memory would take fewer", result->n_groups);
    gk_calibration_free(result);
    options->transport = &calibration->transport;
    options->calibration = calibration->name;
    return status;
}
