/* Parses the values of keys, as people type them. An error gives only the cause, and the caller adds the place. */
#ifndef GK_QUANT_PLAN_VALUES_H
#define GK_QUANT_PLAN_VALUES_H

#include "libgguf/container/value.h"

/* A number or a bool, as gk_writer_set() takes it. On our little-endian machines a narrower integer is the start of a
 * wider one. */
typedef union gk_scalar {
    uint64_t u64;
    uint32_t u32;
    float f32;
    double f64;
    bool truth;
} gk_scalar;

typedef struct gk_typing {
    gk_value_type type; /* in an array, of its items */
    bool is_array;
} gk_typing;

/* Fails unless `text`, apart from white space around it, is a value that the type can hold. */
gk_status gk_scalar_parse(gk_value_type type, const char *text, gk_scalar *out, gk_error *err);

/* Moves *text past a leading "u32:" or "string[]:", in any letter case, or returns false. Numbers that start with a
 * bracket are an array too. */
bool gk_typing_take(const char **text, gk_typing *typing);

gk_typing gk_typing_of(const gk_value *value);

/* Encodes a value as a file holds it. A string is the text itself. An array of strings is JSON, and any other has
 * commas between its items, and perhaps brackets around them. */
gk_status gk_value_parse(gk_typing typing, const char *text, gk_buffer *encoded, gk_error *err);

#endif
