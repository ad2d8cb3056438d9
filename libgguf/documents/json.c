#include "libgguf/documents/json.h"

#include "libgguf/base/bounds.h"
#include "libgguf/container/sniff.h"

#include <fnmatch.h>
#include <stdlib.h>

gk_string gk_json_text(const json_t *value)
{
    return (gk_string){json_string_value(value), json_string_length(value)};
}

bool gk_json_is(const json_t *value, const char *text)
{
    return json_is_string(value) && gk_same_text(gk_json_text(value), gk_text_of(text));
}

bool gk_json_is_off(const json_t *value)
{
    return !json_is_true(value) && json_number_value(value) == 0 && json_string_length(value) == 0 &&
           json_array_size(value) == 0 && json_object_size(value) == 0;
}

bool gk_key_is_among(const char *key, const char *const *keys)
{
    while (*keys && (strchr(*keys, '*') ? fnmatch(*keys, key, 0) : strcmp(*keys, key)) != 0)
        keys++;
    return *keys != NULL;
}

/* ---- Whole documents ---- */

/* Puts the number of the line that holds byte `at` before the cause that `err` holds, and returns `status`. */
static gk_status blame_line(gk_string text, size_t at, gk_status status, gk_error *err)
{
    size_t line = 1;
    for (size_t i = 0; i < at && i < text.length; i++)
        line += text.data[i] == '\n';
    gk_fail_in(err, status, "line %zu", line);
    return status;
}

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

/* Fails, saying what the text is, unless it starts as an object does. */
static gk_status expect_object(gk_string text, gk_error *err)
{
    const char first = gk_pieces_peek(&(gk_pieces){.text = text.data, .length = text.length});
    if (first == '{')
        return GK_OK;
    const char *what = gk_sniff((const uint8_t *)text.data, text.length);
    return gk_fail(err, GK_ERR_FORMAT, "%s", what ? what : first ? "this is not a JSON object" : "the file is empty");
}

gk_status gk_document_parse(gk_string text, json_t **out, gk_error *err)
{
    *out = NULL;
    GK_TRY(expect_object(text, err));
    gk_buffer strict = {0};
    respell(text.data, text.length, &strict);
    gk_status status = gk_buffer_check(&strict, err);
    const gk_string respelt = {(const char *)strict.bytes, strict.size};
    size_t at = 0;
    if (status == GK_OK)
        status = gk_json_load(respelt, JSON_ALLOW_NUL, &at, out, err);
    if (status == GK_ERR_FORMAT)
        blame_line(respelt, at, status, err);
    free(strict.bytes);
    return status;
}

/* ---- Documents that are too large to parse whole ---- */

gk_status gk_pieces_blame(const gk_pieces *pieces, gk_status status, gk_error *err)
{
    return status == GK_OK ? GK_OK : blame_line((gk_string){pieces->text, pieces->length}, pieces->at, status, err);
}

char gk_pieces_peek(gk_pieces *pieces)
{
    for (; pieces->at < pieces->length; pieces->at++) {
        const char c = pieces->text[pieces->at];
        if (c != ' ' && c != '\n' && c != '\t' && c != '\r')
            return c;
    }
    return 0;
}

gk_status gk_pieces_take(gk_pieces *pieces, gk_error *err)
{
    json_decref(pieces->value);
    gk_pieces_peek(pieces);
    const size_t most = (size_t)GK_DOCUMENT_TREE_MIB << 20;
    const gk_string rest = {pieces->text + pieces->at, pieces->length - pieces->at};
    size_t n_taken;
    const gk_status status = gk_json_load_first(rest, most, JSON_ALLOW_NUL, &n_taken, &pieces->value, err);
    pieces->at += n_taken;
    return gk_pieces_blame(pieces, status, err);
}

static gk_status require(gk_pieces *pieces, char mark, gk_error *err)
{
    if (gk_pieces_peek(pieces) == mark)
        return GK_OK;
    if (pieces->at == pieces->length)
        gk_fail(err, GK_ERR_FORMAT, "the JSON ends too soon: the file is truncated");
    else
        gk_fail(err, GK_ERR_FORMAT, "'%c' expected near '%.*s'", mark, (int)gk_min(pieces->length - pieces->at, 16),
                pieces->text + pieces->at);
    return gk_pieces_blame(pieces, GK_ERR_FORMAT, err);
}

static gk_status pass(gk_pieces *pieces, char mark, gk_error *err)
{
    GK_TRY(require(pieces, mark, err));
    pieces->at++;
    return GK_OK;
}

static gk_status take_member(gk_pieces *pieces, gk_piece_handler *handler, void *context, gk_error *err)
{
    GK_TRY(require(pieces, '"', err));
    GK_TRY(gk_pieces_take(pieces, err));
    json_t *key = json_incref(pieces->value);
    gk_status status = pass(pieces, ':', err);
    if (status == GK_OK)
        status = handler(context, pieces, gk_json_text(key), err);
    json_decref(key);
    return status;
}

gk_status gk_pieces_each(gk_pieces *pieces, char opener, gk_piece_handler *handler, void *context, gk_error *err)
{
    const char closer = opener == '{' ? '}' : ']';
    GK_TRY(pass(pieces, opener, err));
    for (bool first = true; gk_pieces_peek(pieces) != closer; first = false) {
        if (!first)
            GK_TRY(pass(pieces, ',', err));
        GK_TRY(opener == '{' ? take_member(pieces, handler, context, err)
                             : handler(context, pieces, (gk_string){0}, err));
    }
    return pass(pieces, closer, err);
}

gk_status gk_document_each(gk_string text, gk_piece_handler *handler, void *context, gk_error *err)
{
    GK_TRY(expect_object(text, err));
    GK_TRY(gk_json_check_size(text, GK_MAX_JSON_PIECES, err));
    gk_pieces pieces = {.text = text.data, .length = text.length};
    const gk_status status = gk_pieces_each(&pieces, '{', handler, context, err);
    json_decref(pieces.value);
    GK_TRY(status);
    gk_pieces_peek(&pieces);
    if (pieces.at == text.length)
        return GK_OK;
    return gk_pieces_blame(&pieces, gk_fail(err, GK_ERR_FORMAT, "not valid JSON: more follows the object"), err);
}
