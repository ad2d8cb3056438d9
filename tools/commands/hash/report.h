/* Printing a list of digests. */
#ifndef GK_TOOLS_COMMANDS_HASH_REPORT_H
#define GK_TOOLS_COMMANDS_HASH_REPORT_H

#include <ggufkit/hash.h>

/* Prints a line for each digest that does not match, and then a summary. */
void hash_print_verdicts(const gk_digests *digests, const char *path);

/* Returns the exit status. */
int hash_print_json(const gk_digests *digests, bool with_verdicts);

#endif
