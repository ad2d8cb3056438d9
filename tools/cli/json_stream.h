/* Printing a JSON document to stdout piece by piece, because a tree of a large one takes too much time and memory.
 * Callers print numbers and their own words with printf(). If memory runs out, only cli_json_end() reports it. */
#ifndef GK_TOOLS_CLI_JSON_STREAM_H
#define GK_TOOLS_CLI_JSON_STREAM_H

#include "tools/cli/json.h"

/* Opens the document and prints its first member, "schema". Every later member starts with a comma. */
void cli_json_begin(void);

/* Prints `before` as it is, and then `value` on the same line. It takes over the value, which may be NULL. */
void cli_json_put(const char *before, json_t *value);

/* These print a member of the document that has one entry on each line. `bracket` is that of an array or an object. */
void cli_json_open(const char *name, char bracket);
void cli_json_entry(void);
void cli_json_close(char bracket);

/* Closes the document, unless a part of it is missing. Returns `status`, or prints an error and returns its status. */
int cli_json_end(int status);

static inline const char *cli_json_bool(bool value)
{
    return value ? "true" : "false";
}

#endif
