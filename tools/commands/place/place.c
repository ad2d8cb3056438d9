/* ggufkit place: where llama.cpp puts a model's tensors, and which flags make the model fit. */
#include "tools/commands/place/place.h"

#include "tools/cli/checkpoint.h"
#include "tools/cli/commands.h"
#include "tools/cli/findings.h"
#include "tools/cli/print.h"
#include "tools/commands/place/request.h"

static const cli_option options[] = {
    PLACE_OWN_OPTIONS,
    {"--tensors", NULL, "list every tensor", false},
    {"--json", NULL, "print the result as JSON", false},
    CLI_CHECKPOINT_OPTIONS,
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

typedef struct job {
    place_input input, projector;
    gk_findings *findings;
    gk_placement *placement;
} job;

static gk_status place(const cli_args *args, const place_request *request, job *out, gk_error *err)
{
    GK_TRY(place_open(args, cli_operand(args, 0), GK_COMPONENT_TEXT, cli_operand(args, 1), &out->input, err));
    if (request->projector)
        GK_TRY(place_open(args, request->projector, GK_COMPONENT_PROJECTOR, NULL, &out->projector, err));
    gk_place_options how = request->options;
    how.types = out->input.types;
    how.projector = out->projector.model;
    how.projector_types = out->projector.types;
    GK_TRY(gk_findings_new(&out->findings, err));
    return gk_place(out->input.model, &how, out->findings, &out->placement, err);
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
    const bool is_placed = place(args, &request, &done, &err) == GK_OK;
    const int status = is_placed ? print(args, done.placement, done.findings) : cli_fail(&err);
    gk_placement_free(done.placement);
    gk_findings_free(done.findings);
    place_close(&done.projector);
    place_close(&done.input);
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
