/* Completes a command line for the shells' scripts, from the commands' own tables. */
#include "tools/cli/commands.h"
#include "tools/cli/completion/choices.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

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
        offer_choices(cli_choices_of_option(command, option), word, word + length + 1);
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
        offer_choices(cli_choices_of_option(c.command, c.pending), word, word);
    else if (!c.options_ended && (*word == '-' || c.n_operands >= c.command->max_operands))
        offer_options(c.command, word);
    else
        offer_choices(cli_choices_of_operand(c.command, c.n_operands), word, word);
    return CLI_EXIT_OK;
}
