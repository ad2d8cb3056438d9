/* Text for people: errors, warnings, sizes, and strings that come from a file. */
#ifndef GK_TOOLS_CLI_PRINT_H
#define GK_TOOLS_CLI_PRINT_H

#include "libgguf/base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* The program's arguments. An id that one of them holds is the user's own text, and is never respelt. */
extern char *const *cli_arguments;

/* The first error that was printed, as it was shown. Its message is empty until then. */
extern gk_error cli_first_error;

/* Returns a library's message with flags in place of the options' ids. Every such message must pass through this on
 * its way to a user. A call can be an argument: puts(cli_spell(err.message).message). */
gk_error cli_spell(const char *message);

/* Each prints one line to stderr, with flags for ids and with control characters escaped.
 * cli_error() returns CLI_EXIT_ERROR. */
int cli_error(const char *format, ...) GK_PRINTF(1, 2);
void cli_warning(const char *format, ...) GK_PRINTF(1, 2);

/* Prints a library's error, with the option that gets past it if there is one. Returns CLI_EXIT_ERROR. */
int cli_fail(const gk_error *err);

/* Prints `length` bytes with control characters escaped, and returns how many characters that made.
 * With a NULL stream it only counts. A failed write to stdout needs no check: main() finds it. */
size_t cli_print_escaped(FILE *stream, const char *text, size_t length);

/* Prints a terminated string likewise, and then spaces up to `width` characters. */
void cli_print_padded(FILE *stream, const char *text, size_t width);

/* Whether `stream` is a terminal that can redraw a line, and whether it may also have colour. */
bool cli_is_terminal(FILE *stream);
bool cli_has_colour(FILE *stream);

/* Returned by value, so that a call can be an argument: printf("%s", cli_size(n).text). */
typedef struct cli_text {
    char text[32];
} cli_text;

cli_text cli_size(uint64_t n_bytes);  /* "512 B", "1.50 GiB" */
cli_text cli_grouped(uint64_t count); /* "134,515,008" */

#endif
