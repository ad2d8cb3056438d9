/* A model's values, types and shapes as `inspect` shows them, for any command that shows them too. */
#ifndef GK_TOOLS_COMMANDS_INSPECT_VALUES_H
#define GK_TOOLS_COMMANDS_INSPECT_VALUES_H

#include "tools/cli/json.h"
#include "tools/cli/print.h"

#include <ggufkit/gguf.h>

/* "Q4_K", or "unknown(137)". */
cli_text inspect_type_name(gk_type type);

/* "u32", or "string[]" for an array. */
cli_text inspect_value_type(const gk_value *value);

#define INSPECT_MOST_NUMBERS 16 /* enough for a shape, or for a number for each GPU */

typedef struct inspect_list {
    char text[INSPECT_MOST_NUMBERS * sizeof "18446744073709551615 + " + sizeof "[]"];
} inspect_list;

/* These format numbers with a separator of up to three bytes, as "[1, 48]", which is also JSON, and as "576 x 49152".
 */
inspect_list inspect_joined(const uint64_t *numbers, size_t count, const char *separator);
inspect_list inspect_bracketed(const uint64_t *numbers, size_t count);
inspect_list inspect_shape(const gk_tensor *tensor);

/* NULL if memory ran out. */
json_t *inspect_json_shape(const gk_tensor *tensor);

/* Unless `whole`, a long string or array is cut short. */
void inspect_print_value(FILE *stream, const gk_value *value, bool whole);

/* Prints a string to stdout in quotes, and cuts it short if it is long. */
void inspect_print_string(gk_string string);

/* Prints a whole value as cli_json_put() does. */
void inspect_put_json_value(const char *before, const gk_value *value);

#endif
