/* What an option's value, or an operand, can be. */
#ifndef GK_TOOLS_CLI_COMPLETION_CHOICES_H
#define GK_TOOLS_CLI_COMPLETION_CHOICES_H

#include "tools/cli/options.h"

/* All zeros is free text. */
typedef struct cli_choices {
    bool are_files;
    const char *(*at)(size_t index); /* the words, with NULL past the last */
    char after;                      /* if not 0, only the text after the last such character is completed */
    bool needs_start;                /* that character must be there, as in REGEX=TYPE */
} cli_choices;

cli_choices cli_choices_of_option(const cli_command *command, const cli_option *option);
cli_choices cli_choices_of_operand(const cli_command *command, size_t index);

#endif
