/* Patterns for tensors' names: unanchored regular expressions, which users bring from llama.cpp. */
#ifndef GK_LIBGGUF_BASE_PATTERN_H
#define GK_LIBGGUF_BASE_PATTERN_H

#include <ggufkit/base.h>

#include <stdbool.h>
#include <stddef.h>

/* One thread at a time may use it. */
typedef struct gk_pattern gk_pattern;

/* An error gives only the cause: the caller knows where the pattern came from. */
gk_status gk_pattern_new(const char *text, size_t length, bool any_case, gk_pattern **out, gk_error *err);

/* Fails if the search takes too long. */
gk_status gk_pattern_search(gk_pattern *pattern, const char *name, bool *found, gk_error *err);

/* Accepts NULL. */
void gk_pattern_free(gk_pattern *pattern);

#endif
