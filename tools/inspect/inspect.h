/* The two forms of `ggufkit inspect`. */
#ifndef GK_TOOLS_INSPECT_H
#define GK_TOOLS_INSPECT_H

#include "tools/inspect/summary.h"
#include "tools/inspect/values.h"

/* With `whole`, no long string or array is cut short. */
void inspect_print_text(const gk_model *model, const inspect_summary *summary, bool whole);

/* Returns false if memory ran out. */
bool inspect_print_json(const gk_model *model, const inspect_summary *summary);

#endif
