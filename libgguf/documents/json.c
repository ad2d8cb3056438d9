#include "libgguf/documents/json.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/documents/decode.h"
#include "libgguf/documents/load.h"

#include <stdlib.h>
#include <string.h>

static bool has_at(const char *text, size_t length, size_t at, const char *word)
{
    return length - at >= strlen(word) && memcmp(text + at, word, strlen(word)) == 0;
}

/* Copies a string or a number, and returns where it ends. transformers writes 1e30 as an integer of 31 digits. */
static size_t copy_literal(const char *text, size_t length, size_t start, gk_buffer *out)
{
    size_t end = start + 1;
    bool is_integer = text[start] != '"';
    if (is_integer) {
        for (; end < length && text[end] && strchr("0123456789.eE+-", text[end]); end++)
            is_integer = is_integer && text[end] >= '0' && text[end] <= '9';
    } else {
        while (end < length && text[end] != '"')
            end += text[end] == '\\' ? 2 : 1;
        end = (size_t)gk_min(end + 1, length);
    }
    gk_put_bytes(out, text + start, end - start);
    if (is_integer && end - start > 18)
        gk_put_bytes(out, ".0", 2);
    return end;
}

/* Respells the numbers that Python writes and Jansson refuses. */
static void respell(const char *text, size_t length, gk_buffer *out)
{
    for (size_t at = 0; at < length;) {
        if (text[at] == '"' || (text[at] >= '0' && text[at] <= '9')) {
            at = copy_literal(text, length, at, out);
        } else if (has_at(text, length, at, "NaN")) {
            gk_put_bytes(out, "null", 4);
            at += strlen("NaN");
        } else if (has_at(text, length, at, "Infinity")) {
            gk_put_bytes(out, "1e308", 5);
            at += strlen("Infinity");
        } else {
            gk_put_bytes(out, text + at++, 1);
        }
    }
}

gk_status gk_json_expect_object(const char *text, size_t length, gk_error *err)
{
    size_t at = 0;
    while (at < length && text[at] && strchr(" \n\t\r", text[at]))
        at++;
    if (at < length && text[at] == '{')
        return GK_OK;
    return gk_document_refuse(text, length, at < length && text[at] ? "this is not a JSON object" : "the file is empty",
                              err);
}

gk_status gk_document_parse(const char *text, size_t length, json_t **out, gk_error *err)
{
    *out = NULL;
    GK_TRY(gk_json_expect_object(text, length, err));
    gk_buffer strict = {0};
    respell(text, length, &strict);
    gk_status status = gk_buffer_check(&strict, err);
    const gk_string respelt = {(const char *)strict.bytes, strict.size};
    size_t at = 0;
    if (status == GK_OK)
        status = gk_json_load(respelt, JSON_ALLOW_NUL, &at, out, err);
    if (status == GK_ERR_FORMAT)
        gk_document_blame(respelt.data, at, status, err);
    free(strict.bytes);
    return status;
}

gk_string gk_json_text(const json_t *value)
{
    return (gk_string){json_string_value(value), json_string_length(value)};
}

bool gk_json_is(const json_t *value, const char *text)
{
    const gk_string own = gk_json_text(value);
    return own.data && own.length == strlen(text) && memcmp(own.data, text, own.length) == 0;
}
