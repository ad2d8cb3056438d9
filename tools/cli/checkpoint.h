/* Opening a checkpoint, for each command that takes one. */
#ifndef GK_TOOLS_CLI_CHECKPOINT_H
#define GK_TOOLS_CLI_CHECKPOINT_H

#include "tools/cli/options.h"

#include <ggufkit/convert.h>

/* clang-format off */
#define CLI_CHECKPOINT_OPTIONS \
    {"--architecture", "NAME", "take the checkpoint for one of those that 'convert --help' lists", false}, \
    {"--pre-tokenizer", "NAME", "llama.cpp's name for how the tokenizer splits text", false}, \
    {"--set-config", "KEY=VALUE", "read config.json as if it had this JSON value; KEY may hold dots", true}, \
    {"--skip-tensor", "REGEX", "leave out the checkpoint's tensors that match", true}, \
    {"--skip-file", "NAME", "do without a file such as adapter_config.json or modules.json", true}
/* clang-format on */

/* The command's table must have those options. Free *how even if reading them fails. */
gk_status cli_checkpoint_options(const cli_args *args, gk_checkpoint_options *how, gk_error *err);
void cli_checkpoint_options_free(gk_checkpoint_options *how);

/* Opens a checkpoint with them. `types` and `base` are as in gk_checkpoint_options. */
gk_status cli_open_checkpoint(const cli_args *args, const char *name, gk_component component, const char *types,
                              const char *base, gk_model **out, gk_error *err);

#endif
