/* A model's values, types and shapes as `inspect` shows them, for any command that shows them too. */
#ifndef GK_TOOLS_COMMANDS_INSPECT_VALUES_H
#define GK_TOOLS_COMMANDS_INSPECT_VALUES_H

#include "tools/cli/json_stream.h"
#include "tools/cli/print.h"

#include <ggufkit/gguf.h>

/* "Q4_K", or "unknown(137)". */
cli_text inspect_type_name(gk_type type);

/* "u32", or "string[]" for an array. */
cli_text inspect_value_type(const gk_value *value);

typedef struct inspect_shape_text {
    char text[GK_MAX_STORED_DIMS * sizeof " x 18446744073709551615"];
} inspect_shape_text;

/* "576 x 49152". */
inspect_shape_text inspect_shape(const gk_tensor *tensor);

/* NULL if memory ran out. */
json_t *inspect_json_shape(const gk_tensor *tensor);

/* Unless `whole`, a long string or array is cut short. */
void inspect_print_value(FILE *stream, const gk_value *value, bool whole);

/* Prints a string to stdout in quotes, and cuts it short if it is long. */
void inspect_print_string(gk_string string);

/* Prints a whole value as cli_json_put() does. */
void inspect_put_json_value(const char *before, const gk_value *value);

#endif
