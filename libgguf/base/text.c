#include "libgguf/base/text.h"

#include "libgguf/base/checked.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

size_t gk_utf8_decode(const char *text, size_t length, uint32_t *code)
{
    utf8proc_int32_t decoded;
    const utf8proc_ssize_t n = utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)length, &decoded);
    if (n <= 0)
        return 0;
    *code = (uint32_t)decoded;
    return (size_t)n;
}

size_t gk_utf8_span(const char *text, size_t length)
{
    size_t at = 0;
    while (at < length) {
        uint32_t code;
        const size_t n = (uint8_t)text[at] < 0x80 ? 1 : gk_utf8_decode(text + at, length - at, &code);
        if (n == 0)
            break;
        at += n;
    }
    return at;
}

bool gk_is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) ||     /* C0, DEL and C1 */
           code == 0x61c || code == 0x200e || code == 0x200f || /* direction marks */
           (code >= 0x2028 && code <= 0x202e) ||                /* separators, embeddings and overrides */
           (code >= 0x2066 && code <= 0x2069);                  /* isolates */
}

size_t gk_escape(char *out, size_t out_size, const char *text, size_t length)
{
    size_t taken = 0;
    size_t used = 0;
    while (taken < length) {
        char piece[8];
        uint32_t code = 0;
        size_t n = gk_utf8_decode(text + taken, length - taken, &code);
        size_t piece_length = n;
        if (n && !gk_is_control(code))
            memcpy(piece, text + taken, n);
        else if (code == '\n' || code == '\r' || code == '\t')
            piece_length = (size_t)snprintf(piece, sizeof piece, "\\%c", code == '\n' ? 'n' : code == '\r' ? 'r' : 't');
        else if (n > 1)
            piece_length = (size_t)snprintf(piece, sizeof piece, "\\u%04x", (uint16_t)code);
        else
            piece_length = (size_t)snprintf(piece, sizeof piece, "\\x%02x", (uint8_t)text[taken]);

        if (piece_length >= out_size - used)
            break;
        memcpy(out + used, piece, piece_length);
        used += piece_length;
        taken += n ? n : 1;
    }
    out[used] = '\0';
    return taken;
}

char *gk_aprintf(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    const int length = vasprintf(&text, format, args);
    va_end(args);
    return length < 0 ? NULL : text;
}

size_t gk_edit_distance(gk_string a, gk_string b)
{
    size_t row[64 + 1];
    const size_t n_a = gk_min(a.length, 64);
    const size_t n_b = gk_min(b.length, 64);
    for (size_t j = 0; j <= n_b; j++)
        row[j] = j;
    for (size_t i = 0; i < n_a; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < n_b; j++) {
            const size_t replaced = diagonal + (tolower((unsigned char)a.data[i]) != tolower((unsigned char)b.data[j]));
            diagonal = row[j + 1];
            row[j + 1] = gk_min(replaced, gk_min(row[j], row[j + 1]) + 1);
        }
    }
    return row[n_b];
}

bool gk_is_listed(gk_string word, const char *list, bool in_any_case)
{
    for (size_t length; *(list += strspn(list, " ")); list += length) {
        length = strcspn(list, " ");
        if (length == word.length && (in_any_case ? strncasecmp : strncmp)(list, word.data, length) == 0)
            return true;
    }
    return false;
}

gk_shape_text gk_print_shape(const uint64_t shape[GK_MAX_DIMS], gk_shape_style style)
{
    gk_shape_text out = {""};
    size_t n_dims = GK_MAX_DIMS;
    while (n_dims > 1 && shape[n_dims - 1] == 1)
        n_dims--;
    for (size_t i = 0, at = 0; i < n_dims; i++, at = strlen(out.text)) {
        const uint64_t length = shape[style == GK_SHAPE_REVERSED ? n_dims - 1 - i : i];
        if (style == GK_SHAPE_WITH_ANY && length == UINT64_MAX)
            snprintf(out.text + at, sizeof out.text - at, "%sany", i ? ", " : "");
        else
            snprintf(out.text + at, sizeof out.text - at, "%s%" PRIu64, i ? ", " : "", length);
    }
    return out;
}
