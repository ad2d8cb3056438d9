#include "tools/cli/commands.h"

#include "libgguf/base/checked.h"

#include <string.h>

static const cli_command *const commands[] = {
    &cli_release, &cli_quantize, &cli_convert, &cli_calibrate, &cli_eval, &cli_edit, &cli_split,  &cli_merge,
    &cli_inspect, &cli_check,    &cli_layout,  &cli_place,     &cli_diff, &cli_hash, &cli_report, &cli_backends,
};

const cli_command *cli_command_at(size_t index)
{
    return index < GK_COUNT_OF(commands) ? commands[index] : NULL;
}

const cli_command *cli_find_command(const char *name)
{
    for (size_t i = 0; i < GK_COUNT_OF(commands); i++)
        if (strcmp(name, commands[i]->name) == 0)
            return commands[i];
    return NULL;
}
