/* ggufkit place: where llama.cpp puts a model's tensors, and which flags make the model fit. */
#include "tools/commands/place/place.h"

#include "tools/cli/commands.h"
#include "tools/cli/findings.h"
#include "tools/cli/input.h"
#include "tools/cli/print.h"
#include "tools/commands/place/request.h"

#include <ggufkit/convert.h>
#include <ggufkit/quantize.h>

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const cli_option options[] = {
    PLACE_OWN_OPTIONS,
    {"--tensors", NULL, "list every tensor", false},
    {"--json", NULL, "print the result as JSON", false},
    PLACE_LLAMA_OPTIONS,
    {0},
};

static void print_details(void)
{
    puts(
        "\nMODEL is a GGUF model or a checkpoint. With TYPE, such as Q4_K_M, the result is that of the file which\n"
        "'convert' or 'quantize' would write. A command line of llama-server may take the place of MODEL.\n"
        "\nKinds: cuda, vulkan, metal, sycl, cpu, generic. Names such as CUDA0 and Vulkan1 imply theirs.\n"
        "Classes: input, repeating, output. Operations: get_rows, mul_mat, mul_mat_id, add, mul and others.\n"
        "\nExamples:\n  ggufkit place model.gguf --device CUDA0=24GiB --device CUDA1=12GiB -ngl 40 -c 8192\n"
        "  ggufkit place hf://HuggingFaceTB/SmolLM3-3B Q4_K_M --device CUDA0=8GiB -c 65536\n"
        "  ggufkit place --device CUDA0=24GiB llama-server -m model.gguf -c 32768 --port 8080\n"
        "  flags=$(ggufkit place model.gguf --device CUDA0=24GiB -c 32768 --fit) && llama-server -m model.gguf $flags");
}

/* Only the flags go to stdout, so that a shell can pass them on. If a finding is an error, no flags are printed. */
static void print_fit(const gk_placement *placement, const gk_findings *findings)
{
    const gk_finding *finding;
    place_print_devices(stderr, placement);
    for (size_t i = 0; (finding = gk_findings_get(findings, i)); i++) {
        fprintf(stderr, "%s: ", gk_severity_name(finding->severity));
        if (finding->tensor) {
            cli_print_padded(stderr, finding->tensor, 0);
            fputs(": ", stderr);
        }
        fprintf(stderr, "%s [%s]\n", finding->message, finding->rule->id);
    }
    if (cli_findings_status(findings) == CLI_EXIT_OK)
        place_print_arguments(stdout, placement);
}

static int print(const cli_args *args, const gk_placement *placement, const gk_findings *findings)
{
    const char *caveat;
    for (size_t i = 0; (caveat = gk_placement_caveat(placement, i)); i++)
        cli_warning("%s", caveat);
    if (cli_flag(args, "--json"))
        return place_print_json(placement, findings);
    if (cli_flag(args, "--fit")) {
        print_fit(placement, findings);
    } else {
        place_print_tensors(placement, cli_flag(args, "--tensors"));
        putchar('\n');
        place_print_devices(stdout, placement);
        cli_print_findings(findings);
    }
    return cli_findings_status(findings);
}

static void warn(void *context, const char *message)
{
    (void)context;
    cli_warning("%s", message);
}

/* A folder is a checkpoint. A name on the hub may be either, and a checkpoint comes first if it is to get a type. */
static gk_status open_input(const char *name, const char *type, gk_model **out, gk_error *err)
{
    const gk_checkpoint_options how = {.size = sizeof how, .transport = cli_transport(), .warn = warn, .types = type};
    struct stat facts;
    if (stat(name, &facts) == 0)
        return S_ISDIR(facts.st_mode) ? gk_checkpoint_open(name, &how, out, err) : cli_open_model(name, out, err);
    const bool is_folder = strstr(name, "://") && fnmatch("*.gguf*", name, FNM_CASEFOLD) != 0;
    return type && is_folder ? gk_checkpoint_open(name, &how, out, err) : cli_open_model(name, out, err);
}

/* Lists the type that a mix gives each tensor, in an array from malloc(). */
static gk_status plan_types(const gk_model *model, const char *mix, gk_type **out, gk_error *err)
{
    if (strchr(mix, ','))
        return gk_fail(err, GK_ERR_ARGUMENT, "'%s': only one type can be placed at a time", mix);
    const gk_plan_options how = {.size = sizeof how, .flags = GK_PLAN_ALLOW_REQUANTIZE | GK_PLAN_NO_CHECK, .type = mix};
    gk_plan *plan;
    GK_TRY(gk_plan_create(model, NULL, &how, &plan, err));
    gk_type *types = *out = calloc(gk_model_tensor_count(model) + 1, sizeof *types);
    const gk_planned_tensor *tensor;
    for (size_t i = 0; types && (tensor = gk_plan_tensor(plan, 0, i)); i++)
        types[tensor->source->index] = tensor->type;
    gk_plan_free(plan);
    return types ? GK_OK : gk_fail_memory(err);
}

typedef struct job {
    gk_model *model;
    gk_type *types;
    gk_findings *findings;
    gk_placement *placement;
} job;

static gk_status place(const cli_args *args, gk_place_options how, job *out, gk_error *err)
{
    const char *mix = cli_operand(args, 1);
    GK_TRY(open_input(cli_operand(args, 0), mix, &out->model, err));
    mix = mix ? mix : gk_checkpoint_precision(out->model);
    if (mix)
        GK_TRY(plan_types(out->model, mix, &out->types, err));
    how.types = out->types;
    GK_TRY(gk_findings_new(&out->findings, err));
    return gk_place(out->model, &how, out->findings, &out->placement, err);
}

static int run(const cli_args *args)
{
    if (cli_flag(args, "--tensors") && cli_flag(args, "--fit") && !cli_flag(args, "--json"))
        return cli_error("--fit prints only flags: to see the tensors, add --json in place of --tensors");
    place_request request;
    if (!place_read_request(args, &request))
        return CLI_EXIT_ERROR;

    gk_error err;
    job done = {0};
    const bool is_placed = place(args, request.options, &done, &err) == GK_OK;
    const int status = is_placed ? print(args, done.placement, done.findings) : cli_fail(&err);
    gk_placement_free(done.placement);
    gk_findings_free(done.findings);
    free(done.types);
    gk_model_close(done.model);
    place_free_request(&request);
    return status;
}

const cli_command cli_place = {
    .name = "place",
    .operands = "MODEL [TYPE]",
    .min_operands = 1,
    .max_operands = 2,
    .summary = "Show where llama.cpp puts a model's tensors, or find flags that fit",
    .options = options,
    .print_details = print_details,
    .run = run,
    .translate = place_translate,
};
