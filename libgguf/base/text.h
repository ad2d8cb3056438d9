/* These functions make a file's bytes safe to show, and compare and format strings. */
#ifndef GK_LIBGGUF_BASE_TEXT_H
#define GK_LIBGGUF_BASE_TEXT_H

#include "libgguf/base/error.h"

#include <ggufkit/gguf.h>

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

/* Formats text as printf() does, into memory from malloc(). Returns NULL if memory runs out. */
char *gk_aprintf(const char *format, ...) GK_PRINTF(1, 2);

/* The two arguments for a format such as "%zu tensor%s". */
#define GK_COUNTED(count) (count), (count) == 1 ? "" : "s"

typedef struct gk_shape_text {
    char text[GK_MAX_DIMS * sizeof "18446744073709551615, "];
} gk_shape_text;

typedef enum gk_shape_style {
    GK_SHAPE_PLAIN,
    GK_SHAPE_REVERSED, /* in a checkpoint's order */
    GK_SHAPE_WITH_ANY, /* a length of UINT64_MAX is "any" */
} gk_shape_style;

/* Gives "4096, 32", without the last dimensions whose length is 1. */
gk_shape_text gk_print_shape(const uint64_t shape[GK_MAX_DIMS], gk_shape_style style);

/* Whether `word` is in a list that has spaces between its words. */
bool gk_is_listed(gk_string word, const char *list, bool in_any_case);

static inline bool gk_same_text(gk_string a, gk_string b)
{
    return a.length == b.length && (a.length == 0 || memcmp(a.data, b.data, a.length) == 0);
}

/* Counts the characters to add, drop or replace to make one name from the other, in any letter case. It looks at the
 * first 64 bytes of each. */
size_t gk_edit_distance(gk_string a, gk_string b);

static inline gk_string gk_text_of(const char *text)
{
    return (gk_string){text, strlen(text)};
}

static inline bool gk_starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static inline bool gk_ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* If *text starts with `prefix`, moves it past that and returns true. */
static inline bool gk_skip_prefix(const char **text, const char *prefix)
{
    const bool found = gk_starts_with(*text, prefix);
    *text += found ? strlen(prefix) : 0;
    return found;
}

#endif
