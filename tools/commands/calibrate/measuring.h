/* What the commands that run a model share: options, the module, and watching the run. */
#ifndef GK_TOOLS_COMMANDS_CALIBRATE_MEASURING_H
#define GK_TOOLS_COMMANDS_CALIBRATE_MEASURING_H

#include "tools/cli/options.h"
#include "tools/cli/watcher.h"

#include <ggufkit/backend.h>
#include <ggufkit/measure.h>

#include <jansson.h>

/* clang-format off */
#define CLI_MEASURING_OPTIONS \
    {"--chunks", "N", "use at most N chunks of the text (default: all)", false}, \
    {"--context", "N", "the tokens in a chunk (default: 512)", false}, \
    {"--parse-special", NULL, "take chat markers in the text for special tokens", false}, \
    {"--threads", "N", "worker threads (default: one for each usable CPU)", false}, \
    {"--no-check", NULL, "run a model that breaks the model rules", false}, \
    {"--json", NULL, "print the result as JSON", false}
/* clang-format on */

typedef struct cli_measuring {
    gk_measure_options options; /* these point back here, so the struct must not move */
    cli_watcher watcher;        /* end it after the run, however that went */
    bool is_for_plan;           /* planning goes on after the run, and cannot be stopped tidily */
} cli_measuring;

/* The first reads those options, and the second --memory. Either may print an error and return false. */
bool cli_measuring_read(cli_measuring *measuring, const cli_args *args, const char *label);
bool cli_measuring_read_memory(cli_measuring *measuring, const cli_args *args);

/* Has a calibration use that backend. Call it before the runner is loaded. */
void cli_measuring_use_backend(cli_measuring *measuring, gk_backend_options backend);

/* These say where a calibration ran: as "on cpu", as an object, and in a warning if work for a GPU went to the CPU. */
void cli_print_device_use(const gk_device_use *use);
json_t *cli_json_device_use(const gk_device_use *use);
void cli_warn_of_device_use(const gk_device_use *use);

gk_status cli_load_runner(const gk_runner **out, gk_error *err);

/* Opens a model, but refuses a URL without requesting it. */
gk_status cli_open_to_run(const char *name, gk_model **out, gk_error *err);

#endif
