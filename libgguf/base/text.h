/* These functions make a file's bytes safe to show. */
#ifndef GK_LIBGGUF_BASE_TEXT_H
#define GK_LIBGGUF_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Decodes the character that starts `text`. Returns its length in bytes, or 0 if it is not UTF-8. */
size_t gk_utf8_decode(const char *text, size_t length, uint32_t *code);

/* How many bytes at the start of `text` are UTF-8. */
size_t gk_utf8_span(const char *text, size_t length);

static inline bool gk_is_utf8(const char *text, size_t length)
{
    return gk_utf8_span(text, length) == length;
}

/* Whether a terminal might act on a character: C0, DEL, C1, line separators and direction controls. */
bool gk_is_control(uint32_t code);

/* Writes `text` to `out` with a terminator, giving controls and bytes that are not UTF-8 as \n, \x1b or
 * \u202e. Stops between characters when `out`, which holds at least 8 bytes, is full. Returns the
 * number of bytes of `text` that it took. */
size_t gk_escape(char *out, size_t out_size, const char *text, size_t length);

/* If *text starts with `prefix`, moves it past that and returns true. */
static inline bool gk_skip_prefix(const char **text, const char *prefix)
{
    const bool found = strncmp(*text, prefix, strlen(prefix)) == 0;
    *text += found ? strlen(prefix) : 0;
    return found;
}

#endif
