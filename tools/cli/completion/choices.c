#include "tools/cli/completion/choices.h"

#include "libgguf/base/checked.h"
#include "tools/cli/commands.h"

#include <ggufkit/checkpoint.h>
#include <ggufkit/encode.h>
#include <ggufkit/quantize.h>

#include <string.h>

/* tests/project/test_completion.py checks that these lists match what the command accepts. */
#define WORDS(function, ...)                                                                                           \
    static const char *function(size_t index)                                                                          \
    {                                                                                                                  \
        static const char *const words[] = {__VA_ARGS__};                                                              \
        return index < GK_COUNT_OF(words) ? words[index] : NULL;                                                       \
    }
WORDS(backend_at, "auto", "cpu", "cuda", "vulkan")
WORDS(cache_type_at, "f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl")
WORDS(effort_at, "fast", "default", "best")
WORDS(format_at, "text", "json", "sarif", "junit")
WORDS(split_mode_at, "none", "layer", "row", "tensor")

static const char *nth_type(size_t index, bool must_encode)
{
    for (gk_type type = 0; type < gk_type_id_limit(); type++)
        if (gk_type_name(type) && (!must_encode || gk_type_describe(type)) && index-- == 0)
            return gk_type_name(type);
    return NULL;
}

static const char *known_type_at(size_t index)
{
    return nth_type(index, false);
}

static const char *encoded_type_at(size_t index)
{
    return nth_type(index, true);
}

static const char *family_at(size_t index)
{
    return gk_family_at(index) ? gk_family_at(index)->model_type : NULL;
}

/* The first row that matches an option is used. A NULL field matches anything. */
static const struct {
    const cli_command *command;
    const char *option;
    const char *value; /* as the help calls it */
    cli_choices choices;
} rows[] = {
    {.option = "--architecture", .choices = {.at = family_at}},
    {.option = "--backend", .choices = {.at = backend_at}},
    {.option = "--calibration", .choices = {.are_files = true}},
    {.option = "--effort", .choices = {.at = effort_at}},
    {.command = &cli_check, .option = "--format", .choices = {.at = format_at}},
    {.command = &cli_layout, .value = "TYPE", .choices = {.at = known_type_at}},
    {.command = &cli_place, .value = "MODE", .choices = {.at = split_mode_at}},
    {.command = &cli_place, .value = "TYPE", .choices = {.at = cache_type_at}},
    {.value = "TYPE", .choices = {.at = encoded_type_at}},
    {.value = "REGEX=TYPE", .choices = {.at = encoded_type_at, .after = '=', .needs_start = true}},
    {.value = "KEY=PATH", .choices = {.are_files = true, .after = '=', .needs_start = true}},
    {.value = "F", .choices = {.are_files = true}},
    {.value = "FILE", .choices = {.are_files = true}},
    {.value = "PATH", .choices = {.are_files = true}},
};

cli_choices cli_choices_of_option(const cli_command *command, const cli_option *option)
{
    for (size_t i = 0; option->value && i < GK_COUNT_OF(rows); i++)
        if ((!rows[i].command || rows[i].command == command) &&
            (!rows[i].option || strcmp(rows[i].option, option->name) == 0) &&
            (!rows[i].value || strcmp(rows[i].value, option->value) == 0))
            return rows[i].choices;
    return (cli_choices){0};
}

cli_choices cli_choices_of_operand(const cli_command *command, size_t index)
{
    /* Every operand is a file, except a TYPE, which comes last. */
    if (index + 1 == command->max_operands && strstr(command->operands, "TYPE"))
        return (cli_choices){.at = gk_mix_name, .after = ','};
    return (cli_choices){.are_files = index < command->max_operands};
}
