/* Picks the subcommand, and sees that a result which could not be printed is a failure. */
#include "libgguf/base/paths.h"
#include "tools/cli/commands.h"
#include "tools/cli/input.h"
#include "tools/cli/json.h"
#include "tools/cli/print.h"
#include "tools/cli/watcher.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <strings.h>

static void print_help(FILE *stream)
{
    fputs("Usage: ggufkit COMMAND [ARGUMENT]...\n\nQuantize, audit and rewrite GGUF models.\n\nCommands:\n", stream);
    for (size_t i = 0; cli_command_at(i); i++)
        fprintf(stream, "  %-10s %s\n", cli_command_at(i)->name, cli_command_at(i)->summary);
    fputs("\n'ggufkit COMMAND --help' describes a command, and 'ggufkit --version' prints the version.\n", stream);
}

/* The help, and then each command's after a form feed. tools/cli/man/pages.py makes the man pages of it. */
static int print_every_help(void)
{
    print_help(stdout);
    for (size_t i = 0; cli_command_at(i); i++) {
        putchar('\f');
        cli_print_help(cli_command_at(i));
    }
    return CLI_EXIT_OK;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return CLI_EXIT_ERROR;
    }
    /* These two serve files that are installed with the command, and may change in any release. */
    if (strcmp(argv[1], "__help") == 0)
        return print_every_help();
    if (strcmp(argv[1], "__complete") == 0)
        return cli_complete(argc - 2, argv + 2);

    char help_option[] = "--help";
    if (strcmp(argv[1], "help") == 0)
        argv[1] = help_option;

    /* Options may come before the command's name too. */
    int last = argv[1][0] == '-' ? argc - 1 : 1;
    for (int i = 1; i <= last; i++) {
        const cli_command *command = cli_find_command(argv[i]);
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

/* This looks at the words themselves, since the failure may be that they cannot be parsed. */
static bool asks_for_json(char *const *words)
{
    for (; *words && strcmp(*words, "--") != 0; words++) {
        const bool names_json = strcmp(*words, "--format") == 0 && words[1] && strcasecmp(words[1], "json") == 0;
        if (names_json || strcmp(*words, "--json") == 0 || strcasecmp(*words, "--format=json") == 0)
            return true;
    }
    return false;
}

static int run_ggufkit(int argc, char **argv)
{
    const bool is_json = asks_for_json(argv);
    const int status = dispatch(argc, argv);
    if (status == CLI_EXIT_ERROR && is_json)
        cli_json_print_failure();
    return status;
}

static int flush_results(int status)
{
    bool failed_before = ferror(stdout);
    if (fflush(stdout) == 0 && !failed_before)
        return status;
    /* A reader that has closed the pipe, as `head` does, needs no message. */
    return errno == EPIPE ? CLI_EXIT_ERROR : cli_error("cannot write to standard output: %s", strerror(errno));
}

int main(int argc, char **argv)
{
    /* A size limit or a closed pipe then fails a write, which can be cleaned up after. */
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);

    cli_arguments = argv;
    const bool is_llama_quantize = argc > 0 && strcmp(gk_path_base(argv[0]), cli_llama_quantize.name) == 0;
    gk_error err;
    int status = cli_transport_create(&err) == GK_OK ? CLI_EXIT_OK : cli_fail(&err);
    if (status == CLI_EXIT_OK)
        status = flush_results(is_llama_quantize ? cli_run(&cli_llama_quantize, argc - 1, argv + 1)
                                                 : run_ggufkit(argc, argv));
    cli_transport_free();
    cli_die_if_signalled();
    return is_llama_quantize ? status != CLI_EXIT_OK : status; /* llama-quantize fails with 1 */
}
