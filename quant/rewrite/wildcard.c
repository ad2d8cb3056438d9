#include "quant/rewrite/wildcard.h"

#include "libgguf/base/buffer.h"

#include <stdlib.h>
#include <string.h>

size_t gk_wildcard_count(const char *pattern)
{
    size_t count = 0;
    for (; *pattern; pattern++)
        count += *pattern == '*';
    return count;
}

/* Copies the replacement up to its next star, and moves past that. */
static void put_literal(gk_buffer *out, const char **replacement)
{
    const size_t length = strcspn(*replacement, "*");
    gk_put_bytes(out, *replacement, length);
    *replacement += length + ((*replacement)[length] == '*');
}

/* Matching each literal at its first occurrence never loses a match, so this needs no backtracking. `out` may be
 * NULL. */
static bool match(const char *pattern, gk_string name, const char *replacement, gk_buffer *out)
{
    const char *end = name.data + name.length;
    size_t length = strcspn(pattern, "*");
    if (length > name.length || memcmp(pattern, name.data, length) != 0)
        return false;
    const char *at = name.data + length;
    for (pattern += length; *pattern; pattern += length) {
        length = strcspn(++pattern, "*");
        const size_t left = (size_t)(end - at);
        if (length > left)
            return false;
        const char *found = pattern[length] ? memmem(at, left, pattern, length) : end - length;
        if (!found || memcmp(found, pattern, length) != 0)
            return false;
        if (out) {
            put_literal(out, &replacement);
            gk_put_bytes(out, at, (size_t)(found - at));
        }
        at = found + length;
    }
    if (out)
        put_literal(out, &replacement);
    return at == end;
}

bool gk_wildcard_matches(const char *pattern, gk_string name)
{
    return match(pattern, name, "", NULL);
}

gk_string gk_wildcard_replace(const char *pattern, gk_string name, const char *replacement)
{
    gk_buffer out = {0};
    match(pattern, name, replacement, &out);
    gk_put_bytes(&out, "", 1);
    if (out.status == GK_OK)
        return (gk_string){(const char *)out.bytes, out.size - 1};
    free(out.bytes);
    return (gk_string){0};
}
