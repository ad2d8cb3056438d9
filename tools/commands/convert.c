/* ggufkit convert */
#include "tools/cli/commands.h"
#include "tools/cli/input.h"
#include "tools/cli/print.h"
#include "tools/commands/quantize/quantize.h"

#include <ggufkit/convert.h>

#include <stdlib.h>

static const cli_option options[] = {
    {"--mmproj", NULL, "convert the encoders of images and sound, and not the language model", false},
    {"--architecture", "NAME", "take the checkpoint for one of the architectures below", false},
    {"--pre-tokenizer", "NAME", "llama.cpp's name for how the tokenizer splits text", false},
    {"--set-config", "KEY=VALUE", "read config.json as if it had this JSON value; KEY may hold dots", true},
    {"--skip-tensor", "REGEX", "leave out the checkpoint's tensors that match", true},
    {"--skip-file", "NAME", "do without a file such as adapter_config.json or modules.json", true},
    CLI_QUANTIZE_OPTIONS,
    {0},
};

static void print_details(void)
{
    fputs("\nSOURCE is a folder with config.json, safetensors files and a tokenizer, or hf://OWNER/NAME.\n"
          "A folder with a LoRA from PEFT becomes a GGUF adapter.\n"
          "Without TYPE or a target, the weights keep their precision.\n"
          "--calibration takes only a saved file here, since a checkpoint cannot be run.\n\nArchitectures:\n ",
          stdout);
    for (size_t i = 0, column = 1; gk_family_at(i); i++) {
        const char *name = gk_family_at(i)->model_type;
        const bool wraps = column + 1 + strlen(name) > 100;
        column = (wraps ? 1 : column) + 1 + strlen(name);
        printf("%s %s", wraps ? "\n " : "", name);
    }
    fputs("\n\nProjectors:\n ", stdout);
    for (size_t i = 0; gk_projector_family_at(i); i++)
        printf(" %s", gk_projector_family_at(i)->model_type);
    putchar('\n');
    cli_print_mixes();
    puts("\nExamples:\n  ggufkit convert hf://HuggingFaceTB/SmolLM2-135M-Instruct smollm2.gguf Q4_K_M\n"
         "  ggufkit convert my-model 'my-model-{type}.gguf' BF16,Q8_0,Q4_K_M");
}

static void warn(void *context, const char *message)
{
    (void)context;
    cli_warning("%s", message);
}

/* An option's values, ended by NULL, in an array from calloc(). */
static const char **list_values(const cli_args *args, const char *name)
{
    size_t count = 0;
    while (cli_nth_value(args, name, count))
        count++;
    const char **values = calloc(count + 1, sizeof *values);
    for (size_t i = 0; values && i < count; i++)
        values[i] = cli_nth_value(args, name, i);
    return values;
}

static gk_status open_component(const cli_job *job, const gk_checkpoint_options *how, gk_model **out, gk_error *err)
{
    if (!cli_flag(job->args, "--mmproj"))
        return gk_checkpoint_open(job->input, how, out, err);
    gk_checkpoint *checkpoint;
    GK_TRY(gk_checkpoint_load(job->input, how, &checkpoint, err));
    const gk_status status = gk_checkpoint_model(checkpoint, GK_COMPONENT_PROJECTOR, out, err);
    gk_checkpoint_free(checkpoint);
    return status;
}

static gk_status open_checkpoint(cli_job *job, gk_model **out, gk_error *err)
{
    const char **settings = list_values(job->args, "--set-config");
    const char **skipped = list_values(job->args, "--skip-tensor");
    const char **files = list_values(job->args, "--skip-file");
    const gk_checkpoint_options how = {.size = sizeof how,
                                       .transport = cli_transport(),
                                       .architecture = cli_value(job->args, "--architecture"),
                                       .pre_tokenizer = cli_value(job->args, "--pre-tokenizer"),
                                       .settings = settings,
                                       .skipped_tensors = skipped,
                                       .skipped_files = files,
                                       .types = cli_has_target(job->args) ? "" : job->plan.type,
                                       .base = cli_flag(job->args, "--lora") ? NULL : cli_value(job->args, "--base"),
                                       .warn = warn};
    const gk_status status = settings && skipped && files ? open_component(job, &how, out, err) : gk_fail_memory(err);
    job->plan.flags |= GK_PLAN_ALLOW_REQUANTIZE; /* a repacked matrix is the original */
    free(settings);
    free(skipped);
    free(files);
    if (status == GK_OK && !job->plan.type && !cli_has_target(job->args))
        job->plan.type = gk_checkpoint_precision(*out);
    return status;
}

static int run(const cli_args *args)
{
    return cli_quantize_run(args, open_checkpoint);
}

const cli_command cli_convert = {
    .name = "convert",
    .operands = "SOURCE OUT [TYPE[,TYPE]...]",
    .min_operands = 2,
    .max_operands = 3,
    .summary = "Convert a Hugging Face checkpoint to GGUF of any type, in one pass",
    .options = options,
    .print_details = print_details,
    .run = run,
};
