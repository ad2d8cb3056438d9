/* ggufkit place */
#include "tools/place/place.h"

#include "libgguf/checked.h"
#include "libgguf/findings.h"
#include "tools/commands.h"
#include "tools/findings.h"
#include "tools/print.h"
#include "tools/sources/open.h"

#include <stdlib.h>
#include <string.h>

/* llama.cpp's options: the short name, the long one, the value, the help, and whether it repeats. */
#define LLAMA_OPTIONS(X)                                                                                               \
    X("-ngl", "--n-gpu-layers", "N", "offload the last N layers, the output counting as one (default: all)", false)    \
    X("-sm", "--split-mode", "MODE", "none, layer (the default), row or tensor", false)                                \
    X("-ts", "--tensor-split", "A,B", "each GPU's share (default: its size; even under -sm tensor)", false)            \
    X("-mg", "--main-gpu", "N", "the GPU of -sm none, from 0", false)                                                  \
    X("-ncmoe", "--n-cpu-moe", "N", "keep the experts of the first N layers on the CPU", false)                        \
    X("-cmoe", "--cpu-moe", NULL, "keep all experts on the CPU", false)                                                \
    X("-ot", "--override-tensor", "REGEX=DEVICE", "put matching tensors on a device; the first match wins", true)      \
    X("-c", "--ctx-size", "N", "count a KV cache of N tokens; 0 for the model's own length", false)                    \
    X("-ctk", "--cache-type-k", "TYPE", "the type of its keys (default: f16)", false)                                  \
    X("-ctv", "--cache-type-v", "TYPE", "the type of its values", false)                                               \
    X("-np", "--parallel", "N", "the sequences that share it (default: 1)", false)                                     \
    X("-kvu", "--kv-unified", NULL, "they share one stream of cells", false)                                           \
    X("-nkvo", "--no-kv-offload", NULL, "keep it on the CPU", false)                                                   \
    X("-b", "--batch-size", "N", "the batch (default: 2048)", false)                                                   \
    X("-ub", "--ubatch-size", "N", "the micro-batch, which adds to a sliding window (default: 512)", false)
#define AS_SHORT(name, long_name, value, help, repeats) {name, value, help, repeats},
#define AS_LONG(name, long_name, value, help, repeats) {long_name, value, "the same as " name, repeats},
#define AS_PAIR(name, long_name, value, help, repeats) {long_name, name},

static const cli_option options[] = {
    {"--device", "NAME=SIZE[:KIND]", "a GPU, in llama.cpp's order, or the size of the CPU's memory", true},
    {"--fit", NULL, "print the llama.cpp flags that put the most on the devices", false},
    {"--margin", "SIZE", "what --fit leaves free on each GPU (default: an eighth, at most 1GiB)", false},
    {"--max-buffer", "SIZE", "the largest buffer (default: 1GiB on Vulkan, and else no limit)", false},
    {"--role", "NAME=CLASS[:LAYER][:OP]", "give a tensor another class, or operation", true},
    {"--tensors", NULL, "list every tensor", false},
    {"--json", NULL, "print the result as JSON", false},
    LLAMA_OPTIONS(AS_SHORT) /* */
    {"--swa-full", NULL, "give sliding layers a cache of the whole context", false},
    LLAMA_OPTIONS(AS_LONG) /* */
    {"--gpu-layers", "N", "the same as -ngl", false},
    {0},
};

static void print_details(void)
{
    puts(
        "\nKinds: cuda, vulkan, metal, sycl, cpu, generic. Names such as CUDA0 and Vulkan1 imply theirs.\n"
        "Classes: input, repeating, output. Operations: get_rows, mul_mat, mul_mat_id, add, mul and others.\n"
        "\nExamples:\n  ggufkit place model.gguf --device CUDA0=24GiB --device CUDA1=12GiB -ngl 40 -c 8192\n"
        "  flags=$(ggufkit place model.gguf --device CUDA0=24GiB -c 32768 --fit) && llama-server -m model.gguf $flags");
}

static const char *short_name(const char *name)
{
    static const char *const pairs[][2] = {LLAMA_OPTIONS(AS_PAIR){"--gpu-layers", "-ngl"}};
    for (size_t i = 0; i < GK_COUNT_OF(pairs); i++)
        if (strcmp(name, pairs[i][0]) == 0)
            return pairs[i][1];
    return name;
}

/* The spelling in which an option was given, or its short one. */
static const char *spelling(const cli_args *args, const char *option)
{
    const char *name;
    const char *value;
    for (size_t at = 0; cli_next_option(args, &at, &name, &value);)
        if (strcmp(short_name(name), option) == 0)
            return name;
    return option;
}

static const char *value_of(const cli_args *args, const char *option)
{
    return cli_value(args, spelling(args, option));
}

static bool read_number(const cli_args *args, const char *option, uint64_t min, uint64_t *out)
{
    return cli_number(args, spelling(args, option), min, INT32_MAX, out);
}

static bool has_one_spelling_each(const cli_args *args)
{
    const char *name;
    const char *value;
    for (size_t at = 0; cli_next_option(args, &at, &name, &value);) {
        const char *first = spelling(args, short_name(name));
        if (strcmp(first, name) != 0 && strcmp(short_name(name), "-ot") != 0) {
            cli_error("%s and %s are one option, which was given more than once", first, name);
            return false;
        }
    }
    return true;
}

/* llama.cpp reads "auto" and -1 as leave to fit, and "all" and -2 as every layer. */
static bool read_gpu_layers(const cli_args *args, gk_place_options *out)
{
    const char *text = value_of(args, "-ngl");
    if (!text)
        return true;
    const bool is_auto = strcmp(text, "auto") == 0 || strcmp(text, "-1") == 0;
    out->flags |= is_auto && cli_flag(args, "--fit") ? 0 : GK_PLACE_SET_GPU_LAYERS;
    out->gpu_layers = GK_PLACE_ALL;
    return is_auto || strcmp(text, "all") == 0 || strcmp(text, "-2") == 0 ||
           read_number(args, "-ngl", 0, &out->gpu_layers);
}

static bool read_values(const cli_args *args, gk_place_options *out)
{
    static const struct {
        const char *option;
        uint64_t flag;
    } flags[] = {
        {"--fit", GK_PLACE_FIT},           {"--margin", GK_PLACE_SET_MARGIN}, {"-ncmoe", GK_PLACE_SET_CPU_MOE},
        {"-cmoe", GK_PLACE_SET_CPU_MOE},   {"-nkvo", GK_PLACE_KV_ON_CPU},     {"-kvu", GK_PLACE_KV_UNIFIED},
        {"--swa-full", GK_PLACE_SWA_FULL},
    };
    for (size_t i = 0; i < GK_COUNT_OF(flags); i++)
        out->flags |= value_of(args, flags[i].option) ? flags[i].flag : 0;
    out->split_mode = value_of(args, "-sm");
    out->tensor_split = value_of(args, "-ts");
    out->cache_type_k = value_of(args, "-ctk");
    out->cache_type_v = value_of(args, "-ctv");
    if (!has_one_spelling_each(args) || !read_gpu_layers(args, out) || !read_number(args, "-mg", 0, &out->main_gpu) ||
        !read_number(args, "-ncmoe", 0, &out->cpu_moe) || !read_number(args, "-c", 0, &out->context) ||
        !read_number(args, "-np", 1, &out->sequences) || !read_number(args, "-b", 1, &out->batch) ||
        !read_number(args, "-ub", 1, &out->micro_batch) || !cli_bytes(args, "--margin", &out->margin) ||
        !cli_bytes(args, "--max-buffer", &out->max_buffer))
        return false;

    if (cli_flag(args, "--max-buffer") && out->max_buffer == 0)
        return !cli_error("--max-buffer takes a size above 0");
    if (value_of(args, "-cmoe") && value_of(args, "-ncmoe"))
        return !cli_error("-cmoe is -ncmoe for every layer: give only one of them");
    out->cpu_moe = value_of(args, "-cmoe") ? GK_PLACE_ALL : out->cpu_moe;
    out->context = value_of(args, "-c") && out->context == 0 ? GK_PLACE_ALL : out->context;
    return true;
}

/* Returns one allocation that holds the three lists, or NULL. */
static const char **read_lists(const cli_args *args, gk_place_options *out)
{
    const char *name;
    const char *value;
    size_t room = 1;
    for (size_t at = 0; cli_next_option(args, &at, &name, &value);)
        room++;
    const char **lists = calloc(3 * room, sizeof *lists);
    if (!lists)
        return NULL;
    const char **device = lists;
    const char **role = lists + room;
    const char **override = lists + 2 * room;
    out->devices = device;
    out->roles = role;
    out->overrides = override;
    for (size_t at = 0; cli_next_option(args, &at, &name, &value);) {
        name = short_name(name);
        if (strcmp(name, "--device") == 0)
            *device++ = value;
        else if (strcmp(name, "--role") == 0)
            *role++ = value;
        else if (strcmp(name, "-ot") == 0)
            *override++ = value;
        else if (strcmp(name, "-ncmoe") == 0 || strcmp(name, "-cmoe") == 0)
            out->cpu_moe_after = (size_t)(override - out->overrides);
    }
    return lists;
}

/* Only the flags go to stdout, so that a shell can pass them on, and none do if there is an error. */
static void print_fit(const gk_placement *placement, const gk_findings *findings)
{
    const gk_finding *finding;
    place_print_devices(stderr, placement, true);
    for (size_t i = 0; (finding = gk_findings_get(findings, i)); i++) {
        fprintf(stderr, "%s: ", gk_severity_name(finding->severity));
        if (finding->tensor) {
            cli_print_padded(stderr, finding->tensor, 0);
            fputs(": ", stderr);
        }
        fprintf(stderr, "%s [%s]\n", finding->message, finding->rule->id);
    }
    if (cli_findings_status(findings) == CLI_EXIT_OK)
        place_print_arguments(placement);
}

static int print(const cli_args *args, const gk_placement *placement, const gk_findings *findings)
{
    const char *caveat;
    for (size_t i = 0; (caveat = gk_placement_caveat(placement, i)); i++)
        cli_warning("%s", caveat);
    if (cli_flag(args, "--json")) {
        if (place_print_json(placement, findings) != CLI_EXIT_OK)
            return CLI_EXIT_ERROR;
    } else if (cli_flag(args, "--fit")) {
        print_fit(placement, findings);
    } else {
        place_print_tensors(placement, cli_flag(args, "--tensors"));
        putchar('\n');
        place_print_devices(stdout, placement, value_of(args, "-c") != NULL);
        if (gk_findings_get(findings, 0))
            putchar('\n');
        cli_print_findings(findings);
    }
    return cli_findings_status(findings);
}

static int run(const cli_args *args)
{
    gk_place_options request = {.size = sizeof request};
    if (!read_values(args, &request))
        return CLI_EXIT_ERROR;
    if (cli_flag(args, "--tensors") && cli_flag(args, "--fit") && !cli_flag(args, "--json"))
        return cli_error("--fit prints only flags: to see the tensors, add --json in place of --tensors");
    const char **lists = read_lists(args, &request);
    if (!lists)
        return cli_error("out of memory");

    gk_error err;
    gk_model *model = NULL;
    gk_findings *findings = NULL;
    gk_placement *placement = NULL;
    const bool is_placed = cli_open_model(cli_operand(args, 0), &model, &err) == GK_OK &&
                           gk_findings_new(&findings, &err) == GK_OK &&
                           gk_place(model, &request, findings, &placement, &err) == GK_OK;
    const int status = is_placed ? print(args, placement, findings) : cli_fail(&err);
    gk_placement_free(placement);
    gk_findings_free(findings);
    gk_model_close(model);
    free(lists);
    return status;
}

const cli_command cli_place = {
    .name = "place",
    .operands = "FILE",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Show where llama.cpp puts a model's tensors, or find flags that fit",
    .options = options,
    .print_details = print_details,
    .run = run,
};
