#include "libgguf/documents/decode.h"

#include "libgguf/error.h"
#include "libgguf/sniff.h"
#include "libgguf/text.h"
#include "libgguf/textfile.h"

#include <string.h>

gk_status gk_document_blame(const char *text, size_t at, gk_status status, gk_error *err)
{
    if (status == GK_OK)
        return GK_OK;
    size_t line = 1;
    for (size_t i = 0; i < at; i++)
        line += text[i] == '\n';
    gk_fail_in(err, status, "line %zu", line);
    return status;
}

gk_status gk_document_refuse(const char *text, size_t length, const char *otherwise, gk_error *err)
{
    const char *what = gk_sniff((const uint8_t *)text, length);
    return gk_fail(err, GK_ERR_FORMAT, "%s", what ? what : otherwise);
}

static gk_status check_utf8(const char *text, size_t length, gk_error *err)
{
    const size_t at = gk_utf8_span(text, strnlen(text, length));
    if (at == length)
        return GK_OK;
    if (at < 16 && text[0] != '{' && text[0] != '<')
        return gk_document_refuse(text, length, "this is not text in UTF-8 or UTF-16", err);
    gk_fail(err, GK_ERR_FORMAT, "%s",
            text[at] ? "this is not text in UTF-8 or UTF-16" : "a zero byte, as an unfinished download leaves");
    return gk_document_blame(text, at, GK_ERR_FORMAT, err);
}

gk_status gk_document_decode(gk_buffer *text, gk_error *err)
{
    GK_TRY(gk_text_tidy(text, err));
    const char *bytes = (const char *)text->bytes;
    const size_t size = text->size;
    GK_TRY(check_utf8(bytes, size, err));
    const char *stand_in = gk_sniff_stand_in(bytes);
    return stand_in ? gk_fail(err, GK_ERR_FORMAT, "%s", stand_in) : GK_OK;
}
