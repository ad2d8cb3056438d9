#include "libgguf/base/xml.h"

#include "libgguf/base/text.h"

void gk_print_xml(FILE *stream, const char *text)
{
    const size_t length = strlen(text);
    for (size_t at = 0, n; at < length; at += n ? n : 1) {
        uint32_t code = 0;
        char shown[8];
        n = gk_utf8_decode(text + at, length - at, &code);
        gk_escape(shown, sizeof shown, text + at, n ? n : 1);
        if (code == '<' || code == '>' || code == '&' || code == '"')
            fprintf(stream, "&#%u;", (unsigned)code);
        else if (code == 0xfffe || code == 0xffff)
            fprintf(stream, "\\u%04x", (unsigned)code);
        else
            fputs(shown, stream);
    }
}
