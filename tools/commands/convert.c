/* ggufkit convert */
#include "tools/cli/checkpoint.h"
#include "tools/cli/commands.h"
#include "tools/cli/print.h"
#include "tools/commands/quantize/quantize.h"

#include <string.h>

static const cli_option options[] = {
    {"--mmproj", NULL, "convert the encoders of images and sound, and not the language model", false},
    CLI_CHECKPOINT_OPTIONS,
    CLI_QUANTIZE_OPTIONS,
    {0},
};

static void print_details(void)
{
    fputs("\nSOURCE is a folder with config.json, safetensors files and a tokenizer, or hf://OWNER/NAME.\n"
          "A folder with a LoRA from PEFT becomes a GGUF adapter.\n"
          "Without TYPE or a target, the weights keep their precision.\n\nArchitectures:\n ",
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
         "  ggufkit convert hf://HuggingFaceTB/SmolVLM-256M-Instruct mmproj.gguf --mmproj\n"
         "  ggufkit convert my-model 'my-model-{type}.gguf' BF16,Q8_0,Q4_K_M");
}

static gk_status open_checkpoint(cli_job *job, gk_model **out, gk_error *err)
{
    const cli_args *args = job->args;
    if (cli_flag(args, "--mmproj") && cli_flag(args, "--lora"))
        return gk_fail(err, GK_ERR_ARGUMENT, "--lora merges only into a language model, so it cannot go with --mmproj");
    GK_TRY(cli_open_checkpoint(args, job->input,
                               cli_flag(args, "--mmproj") ? GK_COMPONENT_PROJECTOR : GK_COMPONENT_TEXT,
                               cli_has_target(args) ? "" : job->plan.type,
                               cli_flag(args, "--lora") ? NULL : cli_value(args, "--base"), out, err));
    job->plan.flags |= GK_PLAN_ALLOW_REQUANTIZE; /* a repacked matrix is the original */
    if (!job->plan.type && !cli_has_target(args))
        job->plan.type = gk_checkpoint_precision(*out);
    return GK_OK;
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
