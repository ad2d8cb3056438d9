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

/* Prints one value on one line, with no newline, as part of a document too large to build in memory.
 * Returns false if memory ran out. */
bool cli_json_print(json_t *value);

#endif
