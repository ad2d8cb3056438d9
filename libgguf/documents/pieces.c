#include "libgguf/documents/pieces.h"

#include "libgguf/base/bounds.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/documents/decode.h"
#include "libgguf/documents/load.h"

gk_status gk_pieces_blame(const gk_pieces *pieces, gk_status status, gk_error *err)
{
    return gk_document_blame(pieces->text, pieces->at, status, err);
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

gk_status gk_pieces_take(gk_pieces *pieces, json_t **out, gk_error *err)
{
    gk_pieces_peek(pieces);
    const size_t most = (size_t)GK_DOCUMENT_TREE_MIB << 20;
    const gk_string rest = {pieces->text + pieces->at, pieces->length - pieces->at};
    size_t n_taken;
    const gk_status status = gk_json_load_first(rest, most, JSON_ALLOW_NUL, &n_taken, out, err);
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
    json_t *key;
    GK_TRY(require(pieces, '"', err));
    GK_TRY(gk_pieces_take(pieces, &key, err));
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

gk_status gk_document_each(const char *text, size_t length, gk_piece_handler *handler, void *context, gk_error *err)
{
    GK_TRY(gk_json_expect_object(text, length, err));
    GK_TRY(gk_json_check_size((gk_string){text, length}, GK_MAX_JSON_PIECES, err));
    gk_pieces pieces = {text, length, 0};
    GK_TRY(gk_pieces_each(&pieces, '{', handler, context, err));
    gk_pieces_peek(&pieces);
    if (pieces.at == length)
        return GK_OK;
    return gk_pieces_blame(&pieces, gk_fail(err, GK_ERR_FORMAT, "not valid JSON: more follows the object"), err);
}
