/* JSON on stdout, through Jansson. A function that takes a json_t takes over its reference, and reads
 * NULL as a failed allocation. */
#ifndef GK_TOOLS_CLI_JSON_H
#define GK_TOOLS_CLI_JSON_H

#include <jansson.h>
#include <stdbool.h>

/* The "schema" of every document. It rises when a field is removed or changes its meaning. */
#define CLI_JSON_SCHEMA 1

/* A string from any bytes: each byte that is not UTF-8 becomes U+FFFD. */
json_t *cli_json_bytes(const char *text, size_t length);
json_t *cli_json_string(const char *text);
json_t *cli_json_string_or_null(const char *text);

/* A number or, as JSON has none for them, "NaN", "Infinity" or "-Infinity". */
json_t *cli_json_real(double value);

/* Takes over `item`. If that is NULL or memory runs out, it releases *array and makes it NULL. */
void cli_json_append(json_t **array, json_t *item);

/* Prints an object as a whole document, with "schema" added first. Returns the exit status. */
int cli_json_print_document(json_t *object);

/* Prints the first error as a document, unless one has been begun. */
void cli_json_print_failure(void);

/* Prints one value on one line, with no newline, as part of a document too large to build in memory.
 * Returns false if memory ran out. */
bool cli_json_print(json_t *value);

/* ---- Printing a document piece by piece, because a tree of a large one takes too much time and memory. Callers print
 * numbers and their own words with printf(). If memory runs out, only cli_json_end() reports it. ---- */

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
