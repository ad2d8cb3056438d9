/* Picks the subcommand, and sees that a result which could not be printed is a failure. */
#include "libgguf/checked.h"
#include "tools/commands.h"
#include "tools/print.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

static const cli_command *const commands[] = {
    &cli_quantize, &cli_convert, &cli_calibrate, &cli_eval, &cli_edit, &cli_split,  &cli_merge,    &cli_inspect,
    &cli_check,    &cli_layout,  &cli_place,     &cli_diff, &cli_hash, &cli_report, &cli_backends,
};

static void print_help(FILE *stream)
{
    fputs("Usage: ggufkit COMMAND [ARGUMENT]...\n\nQuantize, audit and rewrite GGUF models.\n\nCommands:\n", stream);
    for (size_t i = 0; i < GK_COUNT_OF(commands); i++)
        fprintf(stream, "  %-10s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\n'ggufkit COMMAND --help' describes a command, and 'ggufkit --version' prints the version.\n", stream);
}

static const cli_command *find_command(const char *name)
{
    for (size_t i = 0; i < GK_COUNT_OF(commands); i++)
        if (strcmp(name, commands[i]->name) == 0)
            return commands[i];
    return NULL;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return CLI_EXIT_ERROR;
    }
    char help_option[] = "--help";
    if (strcmp(argv[1], "help") == 0)
        argv[1] = help_option;

    /* Options may come before the command's name too. */
    int last = argv[1][0] == '-' ? argc - 1 : 1;
    for (int i = 1; i <= last; i++) {
        const cli_command *command = find_command(argv[i]);
        if (command) {
            memmove(argv + 2, argv + 1, (size_t)(i - 1) * sizeof *argv);
            return cli_run(command, argc - 2, argv + 2);
        }
    }

    if (cli_is_help(argv[1]))
        print_help(stdout);
    else if (strcmp(argv[1], "--version") == 0)
        puts("ggufkit " GGUFKIT_VERSION);
    else
        return cli_error("unknown %s '%s' (see 'ggufkit --help')", argv[1][0] == '-' ? "option" : "command", argv[1]);
    return CLI_EXIT_OK;
}

static int flush_results(int status)
{
    bool failed_before = ferror(stdout);
    if (fflush(stdout) == 0 && !failed_before)
        return status;
    /* A reader that has seen enough, as `head` has, needs no message. */
    return errno == EPIPE ? CLI_EXIT_ERROR : cli_error("cannot write to standard output: %s", strerror(errno));
}

static bool is_called(const char *path, const char *name)
{
    const char *slash = strrchr(path, '/');
    return strcmp(slash ? slash + 1 : path, name) == 0;
}

int main(int argc, char **argv)
{
    /* A size limit or a closed pipe then fails a write, which can be cleaned up after. */
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);

    if (argc > 0 && is_called(argv[0], cli_llama_quantize.name)) /* which fails with 1 */
        return flush_results(cli_run(&cli_llama_quantize, argc - 1, argv + 1)) != CLI_EXIT_OK;
    return flush_results(dispatch(argc, argv));
}
