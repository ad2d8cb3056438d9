/* quantize --calibration TEXT: running the model before the plan is made. A plan reads the result from a file that has
 * no name, which a transport gives it as calibration://TEXT. */
#ifndef GK_TOOLS_COMMANDS_QUANTIZE_CALIBRATION_H
#define GK_TOOLS_COMMANDS_QUANTIZE_CALIBRATION_H

#include "quant/measure/record.h"
#include "tools/commands/calibrate/measuring.h"
#include "tools/commands/quantize/job.h"

typedef struct cli_calibration {
    const char *text; /* NULL if the job has none, and then only freeing is left to do */
    cli_measuring measuring;
    gk_record_target target;
    char *name;
    char *label;
    char scratch_path[32];
    gk_transport transport;
} cli_calibration;

/* Reads the job's options, or prints an error and returns false. *calibration must then stay where it is. */
bool cli_calibration_read(cli_calibration *calibration, const cli_job *job);
void cli_calibration_free(cli_calibration *calibration);

/* Changes `options` into those of a trial plan, which needs no run of the model. */
gk_status cli_calibration_rehearse(cli_calibration *calibration, const cli_job *job, const gk_model *model,
                                   gk_plan_options *options, gk_error *err);

/* Makes the refusals that the trial plan could not: of a recipe's name, and of any output that is the text. */
gk_status cli_calibration_check_outputs(const cli_calibration *calibration, const cli_job *job, gk_plan *trial,
                                        gk_error *err);

/* Runs the model, and has `options` name the result. */
gk_status cli_calibration_gather(cli_calibration *calibration, const gk_model *model, gk_plan_options *options,
                                 gk_error *err);

#endif
