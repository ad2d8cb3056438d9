/* The subcommands, one folder each. commands.c lists them. */
#ifndef GK_TOOLS_CLI_COMMANDS_H
#define GK_TOOLS_CLI_COMMANDS_H

#include "tools/cli/options.h"

extern const cli_command cli_backends;
extern const cli_command cli_calibrate;
extern const cli_command cli_check;
extern const cli_command cli_convert;
extern const cli_command cli_diff;
extern const cli_command cli_edit;
extern const cli_command cli_eval;
extern const cli_command cli_hash;
extern const cli_command cli_inspect;
extern const cli_command cli_layout;
extern const cli_command cli_merge;
extern const cli_command cli_place;
extern const cli_command cli_quantize;
extern const cli_command cli_release;
extern const cli_command cli_report;
extern const cli_command cli_split;

/* Chosen by the name that the program is called by. */
extern const cli_command cli_llama_quantize;

/* For the shells' scripts. Takes the words after "ggufkit", of which the last is being typed, and may be empty. Prints
 *
 *     "files" if the shell should offer file names, and otherwise "words";
 *     the start of the last word that stays as it is, such as "--effort=", or an empty line;
 *     a line for each word that may follow that, with any description after a tab.
 *
 * Returns the exit status. */
int cli_complete(int argc, char **argv);

/* In the order of the help. NULL past the last. */
const cli_command *cli_command_at(size_t index);

/* NULL if there is none. */
const cli_command *cli_find_command(const char *name);

#endif
