#include "tools/cli/options.h"

#include "libgguf/base/sizes.h"
#include "tools/cli/print.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct argument {
    const cli_option *option; /* NULL for an operand */
    const char *value;
} argument;

struct cli_args {
    const cli_command *command;
    argument *given; /* in order */
    size_t n_given;
};

const cli_option cli_help_option = {.name = "--help", .help = "print this help"};

const cli_option *cli_find_option(const cli_command *command, const char *name, size_t length)
{
    for (const cli_option *option = command->options; option->name; option++)
        if (strlen(option->name) == length && memcmp(option->name, name, length) == 0)
            return option;
    return NULL;
}

static const argument *find_given(const cli_args *args, const cli_option *option, size_t index)
{
    for (size_t i = 0; i < args->n_given; i++)
        if (args->given[i].option == option && index-- == 0)
            return &args->given[i];
    return NULL;
}

const char *cli_operand(const cli_args *args, size_t index)
{
    const argument *found = find_given(args, NULL, index);
    return found ? found->value : NULL;
}

const char *cli_nth_value(const cli_args *args, const char *name, size_t index)
{
    const cli_option *option = cli_find_option(args->command, name, strlen(name));
    assert(option);
    const argument *found = find_given(args, option, index);
    return found ? found->value : NULL;
}

const char *cli_value(const cli_args *args, const char *name)
{
    return cli_nth_value(args, name, 0);
}

bool cli_flag(const cli_args *args, const char *name)
{
    return cli_value(args, name) != NULL;
}

const char **cli_list_values(const cli_args *args, const char *name)
{
    size_t count = 0;
    while (cli_nth_value(args, name, count))
        count++;
    const char **values = calloc(count + 1, sizeof *values);
    for (size_t i = 0; values && i < count; i++)
        values[i] = cli_nth_value(args, name, i);
    return values;
}

bool cli_next_option(const cli_args *args, size_t *at, const char **name, const char **value)
{
    while (*at < args->n_given) {
        const argument *given = &args->given[(*at)++];
        if (given->option) {
            *name = given->option->name;
            *value = given->value;
            return true;
        }
    }
    return false;
}

bool cli_number(const cli_args *args, const char *name, uint64_t min, uint64_t max, uint64_t *out)
{
    const char *text = cli_value(args, name);
    if (!text)
        return true;
    errno = 0;
    unsigned long long number = strtoull(text, NULL, 10);
    if (!*text || text[strspn(text, "0123456789")] || errno || number < min || number > max) {
        cli_error("%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'", name, min, max, text);
        return false;
    }
    *out = number;
    return true;
}

bool cli_bytes(const cli_args *args, const char *name, uint64_t *out)
{
    const char *text = cli_value(args, name);
    if (!text || gk_parse_size(text, out))
        return true;
    cli_error("%s takes " GK_SIZE_EXAMPLES ", not '%s'", name, text);
    return false;
}

bool cli_is_help(const char *text)
{
    return strcmp(text, "--help") == 0 || strcmp(text, "-h") == 0;
}

/* What is typed before the command's name. */
static const char *prefix_of(const cli_command *command)
{
    return command->is_program ? "" : "ggufkit ";
}

bool cli_is_operand(const char *text)
{
    return text[0] != '-' || !text[1 + strspn(text + 1, "0123456789")]; /* "-" and negative numbers too */
}

static size_t label_width(const cli_option *option)
{
    return strlen(option->name) + (option->value ? 1 + strlen(option->value) : 0);
}

static void print_option(const cli_option *option, size_t width)
{
    printf("  %s%s%s%*s  %s\n", option->name, option->value ? " " : "", option->value ? option->value : "",
           (int)(width - label_width(option)), "", option->help);
}

void cli_print_help(const cli_command *command)
{
    size_t width = label_width(&cli_help_option);
    for (const cli_option *option = command->options; option->name; option++)
        if (label_width(option) > width)
            width = label_width(option);

    printf("Usage: %s%s %s%s[OPTION]...\n\n%s.\n\nOptions:\n", prefix_of(command), command->name, command->operands,
           *command->operands ? " " : "", command->summary);
    for (const cli_option *option = command->options; option->name; option++)
        print_option(option, width);
    print_option(&cli_help_option, width);
    if (command->print_details)
        command->print_details();
}

/* Takes the option at argv[*at], and its value if that is the next argument. */
static int take_option(cli_args *args, int argc, char **argv, int *at)
{
    const char *text = argv[*at];
    size_t length = strcspn(text, "=");
    const cli_option *option = cli_find_option(args->command, text, length);
    if (!option)
        return cli_error("unknown option '%.*s' (see '%s%s --help')", (int)length, text, prefix_of(args->command),
                         args->command->name);

    const char *value = text[length] ? text + length + 1 : NULL;
    if (!option->value && value)
        return cli_error("%s takes no value", option->name);
    if (option->value && !value) {
        /* In "--imatrix --pure" the file was forgotten. A value that does start so can follow an "=". */
        if (*at + 1 == argc || strncmp(argv[*at + 1], "--", 2) == 0)
            return cli_error("%s needs a value: %s %s", option->name, option->name, option->value);
        value = argv[++*at];
    }
    const argument *earlier = option->value && !option->repeats ? find_given(args, option, 0) : NULL;
    if (earlier && !args->command->is_program)
        return cli_error("%s was given more than once", option->name);
    if (earlier)
        cli_warning("%s was given more than once, and '%s' is passed over", option->name, earlier->value);
    args->given[earlier ? (size_t)(earlier - args->given) : args->n_given++] = (argument){option, value ? value : ""};
    return CLI_EXIT_OK;
}

static int parse_and_run(cli_args *args, int argc, char **argv)
{
    const cli_command *command = args->command;
    size_t n_operands = 0;
    bool options_ended = false;
    for (int i = 0; i < argc; i++) {
        if (options_ended || cli_is_operand(argv[i])) {
            args->given[args->n_given++] = (argument){NULL, argv[i]};
            n_operands++;
        } else if (strcmp(argv[i], "--") == 0) {
            options_ended = true;
        } else if (cli_is_help(argv[i])) {
            cli_print_help(command);
            return CLI_EXIT_OK;
        } else if (take_option(args, argc, argv, &i) != CLI_EXIT_OK) {
            return CLI_EXIT_ERROR;
        }
    }
    if (n_operands < command->min_operands)
        return cli_error("too few arguments (usage: %s%s %s)", prefix_of(command), command->name, command->operands);
    if (n_operands > command->max_operands)
        return cli_error("unexpected argument '%s' (usage: %s%s %s)", cli_operand(args, command->max_operands),
                         prefix_of(command), command->name, command->operands);
    return command->run(args);
}

int cli_run(const cli_command *command, int argc, char **argv)
{
    return (command->translate ? command->translate : cli_parse_and_run)(command, argc, argv);
}

int cli_parse_and_run(const cli_command *command, int argc, char **argv)
{
    cli_args args = {.command = command, .given = calloc((size_t)argc + 1, sizeof *args.given)};
    int status = args.given ? parse_and_run(&args, argc, argv) : cli_error("out of memory");
    free(args.given);
    return status;
}
