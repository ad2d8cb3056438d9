#include "libgguf/base/text.h"

#include <stdio.h>
#include <string.h>

size_t gk_utf8_decode(const char *text, size_t length, uint32_t *code)
{
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;
    if (length == 0)
        return 0;
    if (bytes[0] < 0x80) {
        *code = bytes[0];
        return 1;
    }
    size_t n = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8 || n > length)
        return 0;
    uint32_t value = bytes[0] & (0x7fU >> n);
    for (size_t i = 1; i < n; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        value = value << 6 | (bytes[i] & 0x3fU);
    }
    bool is_surrogate = value >= 0xd800 && value <= 0xdfff;
    if (value < smallest[n] || value > 0x10ffff || is_surrogate)
        return 0;
    *code = value;
    return n;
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
