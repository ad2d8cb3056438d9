/* A list of a plan's warnings. */
#ifndef GK_QUANT_PLAN_WARNINGS_H
#define GK_QUANT_PLAN_WARNINGS_H

#include "libgguf/base/string_list.h"

#include <stdbool.h>
#include <stddef.h>

typedef gk_string_list gk_warnings;

/* Adds a message, worded and escaped as an error's is. Fails only if memory runs out. */
gk_status gk_warn(gk_warnings *warnings, gk_error *err, const char *format, ...) GK_PRINTF(3, 4);

/* Reports a request that would do nothing, or not what it says. It warns if `lenient`, and otherwise fails. */
gk_status gk_warn_or_fail(bool lenient, gk_warnings *warnings, gk_error *err, const char *format, ...) GK_PRINTF(4, 5);

#endif
