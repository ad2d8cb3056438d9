/* What `edit`, `split` and `merge` say about their work, done or not. Each prints to stdout, and returns the exit
 * status. */
#ifndef GK_TOOLS_COMMANDS_EDIT_REPORT_H
#define GK_TOOLS_COMMANDS_EDIT_REPORT_H

#include "quant/rewrite/merge_delete.h"
#include "quant/rewrite/rewrite.h"

int cli_rewrite_text(const gk_plan *plan, bool dry_run, double seconds);
int cli_rewrite_json(const gk_plan *plan, bool dry_run, double seconds);

int cli_consumption_text(const gk_consumption *job, double seconds);
int cli_consumption_json(const gk_consumption *job, double seconds);

#endif
