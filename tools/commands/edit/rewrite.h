/* What `edit`, `split` and `merge` share: planning a copy, running it, and saying what was written. */
#ifndef GK_TOOLS_COMMANDS_EDIT_REWRITE_H
#define GK_TOOLS_COMMANDS_EDIT_REWRITE_H

#include "tools/cli/options.h"

#include <ggufkit/rewrite.h>

/* clang-format off */
#define CLI_REWRITE_OPTIONS \
    {"--dry-run", NULL, "show what would be written, and write nothing", false}, \
    {"--json", NULL, "print the result as JSON", false}, \
    {"--force", NULL, "replace an output that exists", false}, \
    {"--no-check", NULL, "accept a shard that looks foreign, or a result that breaks the model rules", false}
/* clang-format on */

/* Rewrites the first operand to the second, or in place if there is none. Returns the exit status. */
int cli_rewrite(const cli_args *args, const char *label, gk_rewrite_options options);

/* Merges the shards of the first operand into the second, and deletes them. Returns the exit status. */
int cli_merge_and_delete(const cli_args *args);

#endif
