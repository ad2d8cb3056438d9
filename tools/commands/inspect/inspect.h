/* The two forms of `ggufkit inspect`. */
#ifndef GK_TOOLS_COMMANDS_INSPECT_INSPECT_H
#define GK_TOOLS_COMMANDS_INSPECT_INSPECT_H

#include "tools/commands/inspect/summary.h"
#include "tools/commands/inspect/values.h"

/* With `whole`, no long string or array is cut short. */
void inspect_print_text(const gk_model *model, const inspect_summary *summary, bool whole);

/* Returns the exit status. */
int inspect_print_json(const gk_model *model, const inspect_summary *summary);

#endif
