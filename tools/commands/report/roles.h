/* A model's tensors, grouped by their names without the numbers. This needs no knowledge of the architecture. */
#ifndef GK_TOOLS_COMMANDS_REPORT_ROLES_H
#define GK_TOOLS_COMMANDS_REPORT_ROLES_H

#include "tools/commands/inspect/summary.h"

typedef struct report_member {
    const gk_tensor *tensor;
    char *pattern;       /* "blk.*.ffn_up.*.weight" */
    size_t stack_length; /* of what precedes the first number, "blk." */
    int64_t layer;       /* that number, or -1 */
} report_member;

typedef struct report_role {
    const report_member *first, *end; /* by rising layer */
    inspect_total total;
    bool has_matrices;
} report_role;

typedef struct report_roles {
    report_role *roles; /* in the order of the file */
    size_t n_roles;
    report_member *members;
    size_t n_members;
} report_roles;

/* Fills `out`, which must be all zeros. Returns false if memory ran out, and `out` must be freed even then. */
bool report_find_roles(const gk_model *model, report_roles *out);
void report_free_roles(report_roles *roles);

#endif
