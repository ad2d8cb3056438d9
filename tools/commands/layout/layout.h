/* What the files of `layout` share. */
#ifndef GK_TOOLS_COMMANDS_LAYOUT_LAYOUT_H
#define GK_TOOLS_COMMANDS_LAYOUT_LAYOUT_H

#include "tools/cli/options.h"
#include "tools/commands/inspect/values.h"

#include <ggufkit/layout.h>

/* ---- views.c ---- */

#define LAYOUT_CONSUMERS 4

const char *layout_consumer_name(size_t index);
bool layout_accepts(const gk_view *view, size_t index, bool mirrored, gk_error *why);

/* Prints the members that every view has in JSON, with `separator` between them. */
void layout_print_view_members(const gk_view *view, bool mirrored, const char *separator);

/* Says in a few words what is wrong with a tensor's cut, or returns NULL if nothing is. */
const char *layout_cut_flaw(const gk_tensor_layout *t);

/* Ends a JSON document with its findings, and returns the command's exit status. */
int layout_end_document(const gk_findings *findings);

/* ---- shape.c ---- */

int layout_shape(const cli_args *args);

/* ---- text.c and json.c. The printers return the command's exit status. ---- */

typedef struct layout_report {
    const gk_model *model;
    gk_layout *layout;
    const gk_layout_options *options;
    const gk_findings *findings;
    bool is_contiguous; /* each tensor's data comes straight after the padding of the one before it */
} layout_report;

int layout_print_text(const layout_report *report, bool all);
int layout_print_json(const layout_report *report);

#endif
