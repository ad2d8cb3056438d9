/* The subcommands, one file each. main.c lists them. */
#ifndef GK_TOOLS_COMMANDS_H
#define GK_TOOLS_COMMANDS_H

#include "tools/options.h"

extern const cli_command cli_inspect;
extern const cli_command cli_quantize;

/* Chosen by the name that the program is called by. */
extern const cli_command cli_llama_quantize;

#endif
