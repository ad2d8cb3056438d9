/* These declarations describe a subcommand, and parse its arguments. */
#ifndef GK_TOOLS_CLI_OPTIONS_H
#define GK_TOOLS_CLI_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    CLI_EXIT_OK = 0,
    CLI_EXIT_FOUND = 1, /* an audit found errors, or differences */
    CLI_EXIT_ERROR = 2, /* the command could not do its job */
};

#define CLI_MAX_THREADS 65536 /* that --threads takes; the library uses no more than it can keep busy */

typedef struct cli_option {
    const char *name;  /* with its dashes: "--threads" */
    const char *value; /* what the help calls its value ("N"), or NULL for a flag */
    const char *help;
    bool repeats; /* otherwise a second value is an error */
} cli_option;

typedef struct cli_args cli_args;

typedef struct cli_command {
    const char *name;
    bool is_program;      /* it stands in for another: no "ggufkit" before it, and a second value wins */
    const char *operands; /* for the help: "IN OUT TYPE" */
    size_t min_operands;
    size_t max_operands;
    const char *summary;              /* one line, with no full stop */
    const cli_option *options;        /* ended by a row of zeros; --help is implied */
    void (*print_details)(void);      /* prints the end of the help to stdout; may be NULL */
    int (*run)(const cli_args *args); /* returns the exit status */

    /* If not NULL, this gets the arguments first, and calls cli_parse_and_run() with those that they stand for. */
    int (*translate)(const struct cli_command *command, int argc, char **argv);
} cli_command;

/* Parses the arguments after the subcommand's name, and runs it or prints its help. Options may come
 * anywhere before a "--", as "--name value" or "--name=value". Returns the exit status. */
int cli_run(const cli_command *command, int argc, char **argv);
int cli_parse_and_run(const cli_command *command, int argc, char **argv); /* without its `translate` */

/* Prints to stdout. The man pages are made from this text. */
void cli_print_help(const cli_command *command);

/* The row that every table implies. */
extern const cli_option cli_help_option;

/* The row with the first `length` bytes of `name` as its name, or NULL. */
const cli_option *cli_find_option(const cli_command *command, const char *name, size_t length);

/* Whether an argument asks for help, and whether it is no option at all. */
bool cli_is_help(const char *text);
bool cli_is_operand(const char *text);

/* NULL past the last. */
const char *cli_operand(const cli_args *args, size_t index);

/* In the next three, `name` must be in the command's table. */
bool cli_flag(const cli_args *args, const char *name);
const char *cli_value(const cli_args *args, const char *name);                   /* NULL if not given */
const char *cli_nth_value(const cli_args *args, const char *name, size_t index); /* NULL past the last */

/* An option's values, ended by NULL, in an array from calloc(). NULL if memory runs out. */
const char **cli_list_values(const cli_args *args, const char *name);

/* Gives the options in the order of the command line, and returns false after the last. Start *at from 0. */
bool cli_next_option(const cli_args *args, size_t *at, const char **name, const char **value);

/* Leaves *out alone if the option was not given. Prints an error and returns false if its value is no
 * whole number from `min` to `max`. */
bool cli_number(const cli_args *args, const char *name, uint64_t min, uint64_t max, uint64_t *out);

/* Does the same as cli_number() for a size in bytes, with any unit. */
bool cli_bytes(const cli_args *args, const char *name, uint64_t *out);

#endif
