/* Names in which a * stands for any text. They match a whole name, so that dropping "output.weight" cannot take
 * "attn_output.weight" too, as a regular expression would. */
#ifndef GK_QUANT_REWRITE_WILDCARD_H
#define GK_QUANT_REWRITE_WILDCARD_H

#include <ggufkit/gguf.h>

size_t gk_wildcard_count(const char *pattern);

bool gk_wildcard_matches(const char *pattern, gk_string name);

/* Returns `replacement` for a name that matches, with each * replaced by the text that the same * of `pattern` matched.
 * Every * but the last matches as little as it can. The text is from malloc() and is terminated, or is NULL. */
gk_string gk_wildcard_replace(const char *pattern, gk_string name, const char *replacement);

#endif
