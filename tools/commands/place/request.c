#include "tools/commands/place/request.h"

#include "libgguf/base/checked.h"
#include "tools/cli/print.h"

#include <stdlib.h>
#include <string.h>

#define AS_PAIR(name, long_name, value, help, repeats) {long_name, name},

static const char *short_name(const char *name)
{
    static const char *const pairs[][2] = {PLACE_SPELLINGS(AS_PAIR){"--gpu-layers", "-ngl"}};
    for (size_t i = 0; i < GK_COUNT_OF(pairs); i++)
        if (strcmp(name, pairs[i][0]) == 0)
            return pairs[i][1];
    return name;
}

/* Returns the name under which an option was given, or its short name if it was not given. */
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

/* In llama.cpp, "auto" and -1 let the fit choose the number of layers, and "all" and -2 mean every layer. */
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
        {"--fit", GK_PLACE_FIT},
        {"--margin", GK_PLACE_SET_MARGIN},
        {"-ncmoe", GK_PLACE_SET_CPU_MOE},
        {"-cmoe", GK_PLACE_SET_CPU_MOE},
        {"-nkvo", GK_PLACE_KV_ON_CPU},
        {"-kvu", GK_PLACE_KV_UNIFIED},
        {"--swa-full", GK_PLACE_SWA_FULL},
        {"--server", GK_PLACE_SERVER},
        {"--embeddings", GK_PLACE_EMBEDDINGS},
        {"--no-op-offload", GK_PLACE_NO_OP_OFFLOAD},
        {"--no-mmproj-offload", GK_PLACE_PROJECTOR_ON_CPU},
    };
    for (size_t i = 0; i < GK_COUNT_OF(flags); i++)
        out->flags |= value_of(args, flags[i].option) ? flags[i].flag : 0;
    out->split_mode = value_of(args, "-sm");
    out->tensor_split = value_of(args, "-ts");
    out->cache_type_k = value_of(args, "-ctk");
    out->cache_type_v = value_of(args, "-ctv");
    out->flash_attention = value_of(args, "-fa");
    out->used_devices = value_of(args, "-dev");
    out->load_mode = value_of(args, "-lm");
    out->pooling = value_of(args, "--pooling");
    out->fit_target = value_of(args, "-fitt");
    const bool has_auto_sequences = value_of(args, "-np") && strcmp(value_of(args, "-np"), "-1") == 0;
    if (!has_one_spelling_each(args) || !read_gpu_layers(args, out) || !read_number(args, "-mg", 0, &out->main_gpu) ||
        !read_number(args, "-ncmoe", 0, &out->cpu_moe) || !read_number(args, "-c", 0, &out->context) ||
        !read_number(args, "-ncffn", 0, &out->cpu_ffn) ||
        !(has_auto_sequences || read_number(args, "-np", 1, &out->sequences)) ||
        !read_number(args, "-b", 1, &out->batch) || !read_number(args, "-ub", 1, &out->micro_batch) ||
        !cli_bytes(args, "--margin", &out->margin) || !cli_bytes(args, "--max-buffer", &out->max_buffer))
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
        else if (strcmp(name, "-ncffn") == 0)
            out->cpu_ffn_after = (size_t)(override - out->overrides);
    }
    return lists;
}

bool place_read_request(const cli_args *args, place_request *out)
{
    static const cli_option options[] = {PLACE_OWN_OPTIONS, PLACE_LLAMA_OPTIONS};
    *out = (place_request){.options.size = sizeof out->options};
    for (size_t i = 0; i < GK_COUNT_OF(options); i++)
        out->is_given |= cli_flag(args, options[i].name);
    if (!read_values(args, &out->options))
        return false;
    out->projector = value_of(args, "-mm");
    out->lists = read_lists(args, &out->options);
    return out->lists || !cli_error("out of memory");
}

void place_free_request(place_request *request)
{
    free(request->lists);
}
