/* What `ggufkit quantize` and `llama-quantize` share: the options that both have, and carrying them out. */
#ifndef GK_TOOLS_COMMANDS_QUANTIZE_JOB_H
#define GK_TOOLS_COMMANDS_QUANTIZE_JOB_H

#include "libgguf/base/string_list.h"
#include "tools/cli/options.h"

#include <ggufkit/backend.h>
#include <ggufkit/quantize.h>

/* clang-format off */
#define CLI_JOB_OPTIONS \
    {"--imatrix", "FILE", "weight the errors by this importance matrix (GGUF or .dat)", false}, \
    {"--include-weights", "TEXT", "use importance only for tensors whose name holds TEXT", true}, \
    {"--exclude-weights", "TEXT", "use no importance for tensors whose name holds TEXT", true}, \
    {"--effort", "LEVEL", "trade time for error: fast, default or best", false}, \
    {"--pure", NULL, "use the mix's main type for every matrix", false}, \
    {"--tensor-type", "REGEX=TYPE", "give TYPE to the matrices that match; the first match wins", true}, \
    {"--output-tensor-type", "TYPE", "give TYPE to the output matrix", false}, \
    {"--token-embedding-type", "TYPE", "give TYPE to the token embedding", false}, \
    {"--leave-output-tensor", NULL, "let output.weight keep its type", false}, \
    {"--allow-requantize", NULL, "accept quantized input, at a cost in quality", false}, \
    {"--no-fallback", NULL, "fail if a tensor cannot have the type wanted for it", false}, \
    {"--prune-layers", "N,N,...", "drop these layers, and renumber the rest", true}, \
    {"--override-kv", "KEY=TYPE:VALUE", "set a key; TYPE is int, float, bool or str", true}, \
    {"--keep-split", NULL, "write the same shards as the input has", false}, \
    {"--resume", NULL, "continue a run that was stopped, if there is one", false}, \
    {"--dry-run", NULL, "show each tensor's type and the exact size, and write no model", false}, \
    {"--no-check", NULL, "accept input that looks unfinished, or breaks the model rules", false}
/* clang-format on */

typedef struct cli_job cli_job;

/* Opens the input, and may fill in more of the job from what it finds. */
typedef gk_status cli_input_opener(cli_job *job, gk_model **out, gk_error *err);

struct cli_job {
    const char *input;
    cli_input_opener *open_input; /* NULL for a GGUF */
    const cli_args *args;         /* for that function and for calibration; NULL under the name llama-quantize */
    const char *output;           /* NULL for a dry run that has none */
    gk_backend_options backend;
    bool dry_run;
    bool json;
    gk_plan_options plan; /* except for its lists, which follow */

    gk_string_list tensor_types, include_weights, exclude_weights, key_overrides;
    char *prune_layers;
    bool out_of_memory;
};

/* Adds CLI_JOB_OPTIONS to `plan`, except --tensor-type, whose order among recipes depends on the command. */
cli_job cli_job_from(const cli_args *args, gk_plan_options plan);

/* adapters.c: merges those of --lora into *model. */
gk_status cli_merge_adapters(const cli_job *job, gk_model **model, gk_error *err);

void cli_job_add_pattern(cli_job *job, const char *rule);
void cli_job_add_recipe(cli_job *job, const char *path);

/* Runs and frees the job, and returns the exit status. If a signal stopped it, the process dies of that instead. */
int cli_job_run(cli_job *job);

#endif
