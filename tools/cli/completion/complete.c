/* Completes a command line for the shells' scripts, from the commands' own tables. */
#include "libgguf/base/checked.h"
#include "tools/cli/commands.h"

#include <ggufkit/checkpoint.h>
#include <ggufkit/encode.h>
#include <ggufkit/quantize.h>

#include <stdio.h>
#include <string.h>
#include <strings.h>

/* All zeros is free text. */
typedef struct cli_choices {
    bool are_files;
    const char *(*at)(size_t index); /* the words, with NULL past the last */
    char after;                      /* if not 0, only the text after the last such character is completed */
    bool needs_start;                /* that character must be there, as in REGEX=TYPE */
} cli_choices;

/* tests/project/test_completion.py checks that these lists match what the command accepts. */
#define WORDS(function, ...)                                                                                           \
    static const char *function(size_t index)                                                                          \
    {                                                                                                                  \
        static const char *const words[] = {__VA_ARGS__};                                                              \
        return index < GK_COUNT_OF(words) ? words[index] : NULL;                                                       \
    }
WORDS(backend_at, "auto", "cpu", "cuda", "vulkan")
WORDS(cache_type_at, "f32", "f16", "bf16", "f8_e4m3", "q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl")
WORDS(effort_at, "fast", "default", "best")
WORDS(flash_at, "on", "off", "auto")
WORDS(load_mode_at, "auto", "none", "mmap", "mlock", "mmap+mlock", "dio")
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
    {.option = "--base", .choices = {.are_files = true}},
    {.option = "--calibration", .choices = {.are_files = true}},
    {.option = "--effort", .choices = {.at = effort_at}},
    {.option = "--eval", .choices = {.are_files = true}},
    {.option = "--types", .choices = {.at = gk_mix_name, .after = ','}},
    {.option = "--lora", .choices = {.are_files = true}},
    {.command = &cli_check, .option = "--format", .choices = {.at = format_at}},
    {.command = &cli_layout, .value = "TYPE", .choices = {.at = known_type_at}},
    {.command = &cli_place, .value = "HOW", .choices = {.at = load_mode_at}},
    {.command = &cli_place, .value = "STATE", .choices = {.at = flash_at}},
    {.command = &cli_place, .value = "MODE", .choices = {.at = split_mode_at}},
    {.command = &cli_place, .value = "TYPE", .choices = {.at = cache_type_at}},
    {.value = "TYPE", .choices = {.at = encoded_type_at}},
    {.value = "REGEX=TYPE", .choices = {.at = encoded_type_at, .after = '=', .needs_start = true}},
    {.value = "KEY=PATH", .choices = {.are_files = true, .after = '=', .needs_start = true}},
    {.value = "F", .choices = {.are_files = true}},
    {.value = "FILE", .choices = {.are_files = true}},
    {.value = "PATH", .choices = {.are_files = true}},
};

static cli_choices choices_of_option(const cli_command *command, const cli_option *option)
{
    for (size_t i = 0; option->value && i < GK_COUNT_OF(rows); i++)
        if ((!rows[i].command || rows[i].command == command) &&
            (!rows[i].option || strcmp(rows[i].option, option->name) == 0) &&
            (!rows[i].value || strcmp(rows[i].value, option->value) == 0))
            return rows[i].choices;
    return (cli_choices){0};
}

static cli_choices choices_of_operand(const cli_command *command, size_t index)
{
    /* Every operand is a file, except a TYPE, which comes last. */
    if (index + 1 == command->max_operands && strstr(command->operands, "TYPE"))
        return (cli_choices){.at = gk_mix_name, .after = ','};
    return (cli_choices){.are_files = index < command->max_operands};
}

/* What the words that are already typed say about the next one. */
typedef struct context {
    const cli_command *command;
    const cli_option *pending; /* the option whose value comes next */
    size_t n_operands;
    bool options_ended;
    bool only_names; /* after "help" */
} context;

static context read_words(int argc, char **argv)
{
    context c = {.only_names = argc > 0 && strcmp(argv[0], "help") == 0};
    int name_at = 0;
    while (name_at < argc && !(c.command = cli_find_command(argv[name_at])))
        name_at++;
    for (int i = 0; c.command && i < argc; i++) {
        if (i == name_at)
            continue;
        if (c.pending) {
            c.pending = NULL;
        } else if (c.options_ended || cli_is_operand(argv[i])) {
            c.n_operands++;
        } else {
            const cli_option *option = cli_find_option(c.command, argv[i], strlen(argv[i]));
            c.pending = option && option->value ? option : NULL;
            c.options_ended = strcmp(argv[i], "--") == 0;
        }
    }
    return c;
}

static void start_reply(bool are_files, const char *word, const char *rest)
{
    printf("%s\n%.*s\n", are_files ? "files" : "words", (int)(rest - word), word);
}

static void offer(const char *typed, const char *word, const char *description)
{
    if (strncasecmp(word, typed, strlen(typed)) == 0)
        printf("%s%s%s\n", word, description ? "\t" : "", description ? description : "");
}

/* `value` is the end of `word`. */
static void offer_choices(cli_choices choices, const char *word, const char *value)
{
    const char *mark = choices.after ? strrchr(value, choices.after) : NULL;
    if (choices.needs_start && !mark)
        choices = (cli_choices){0};
    const char *rest = mark ? mark + 1 : value;
    start_reply(choices.are_files, word, rest);
    for (size_t i = 0; choices.at && choices.at(i); i++)
        offer(rest, choices.at(i), NULL);
}

static void offer_commands(const char *word)
{
    start_reply(false, word, word);
    for (size_t i = 0; cli_command_at(i); i++)
        offer(word, cli_command_at(i)->name, cli_command_at(i)->summary);
    if (*word == '-') {
        offer(word, cli_help_option.name, cli_help_option.help);
        offer(word, "--version", "print the version");
    }
}

static void offer_options(const cli_command *command, const char *word)
{
    const size_t length = strcspn(word, "=");
    const cli_option *option = word[length] ? cli_find_option(command, word, length) : NULL;
    if (option) {
        offer_choices(choices_of_option(command, option), word, word + length + 1);
        return;
    }
    start_reply(false, word, word);
    for (option = command->options; option->name; option++)
        offer(word, option->name, option->help);
    offer(word, cli_help_option.name, cli_help_option.help);
}

int cli_complete(int argc, char **argv)
{
    const char *word = argc > 0 ? argv[argc - 1] : "";
    const context c = read_words(argc - 1, argv);
    if (strchr(word, '\n') || (c.command && c.only_names))
        start_reply(false, word, word);
    else if (!c.command)
        offer_commands(word);
    else if (c.pending)
        offer_choices(choices_of_option(c.command, c.pending), word, word);
    else if (!c.options_ended && (*word == '-' || c.n_operands >= c.command->max_operands))
        offer_options(c.command, word);
    else
        offer_choices(choices_of_operand(c.command, c.n_operands), word, word);
    return CLI_EXIT_OK;
}
