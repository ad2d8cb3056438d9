#include "libgguf/documents/decode.h"

#include "libgguf/base/error.h"
#include "libgguf/container/sniff.h"
#include "libgguf/documents/textfile.h"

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

gk_status gk_document_decode(gk_buffer *text, gk_error *err)
{
    GK_TRY(gk_text_decode(text, err));
    const char *stand_in = gk_sniff_stand_in((const char *)text->bytes);
    return stand_in ? gk_fail(err, GK_ERR_FORMAT, "%s", stand_in) : GK_OK;
}
