#include "quant/measure/runnable.h"

#include "libgguf/base/error.h"
#include "libgguf/base/text.h"
#include "libgguf/check/check.h"
#include "libgguf/container/keys.h"
#include "libgguf/rules/findings.h"

#include <ggufkit/check.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define ONLY_FILES "%s: a model can only be run from uncompressed GGUF files on this machine: %s it first"
#define SPACE_PIECE "\xe2\x96\x81" /* what SentencePiece writes for a space */

static gk_status apply_rules(const char *path, gk_error *err)
{
    gk_findings *findings;
    GK_TRY(gk_findings_new(&findings, err));
    gk_status status = gk_check_headers(path, findings, NULL, err);
    const gk_finding *f = status == GK_OK ? gk_findings_first_error(findings) : NULL;
    if (f)
        status =
            gk_fail_in(err, gk_fail_finding(err, f, " (`no_check` runs it anyway)"), "%s", f->file ? f->file : path);
    gk_findings_free(findings);
    return status;
}

gk_status gk_runnable_path(const gk_model *model, const char **path, gk_error *err)
{
    if (model->backing.n_sources)
        return gk_fail(err, GK_ERR_UNSUPPORTED,
                       "%s: llama.cpp cannot run it with `adapters`; write the merged model as F16 or BF16 first",
                       gk_model_shard_path(model, 0));
    if (model->backing.read)
        return gk_fail(err, GK_ERR_UNSUPPORTED, ONLY_FILES, gk_model_shard_path(model, 0), "convert");
    for (size_t i = 0; i < model->n_shards; i++) {
        const gk_source *source = &model->shards[i].source;
        if (gk_name_is_url(source->path))
            return gk_fail(err, GK_ERR_UNSUPPORTED, ONLY_FILES, source->path, "download");
        if (!gk_source_is_plain(source))
            return gk_fail(err, GK_ERR_UNSUPPORTED, ONLY_FILES, source->path, "unpack");
    }
    *path = model->shards[0].source.local_path;
    return GK_OK;
}

bool gk_is_encoder(const gk_model *model)
{
    bool is_causal = true;
    gk_value_bool(gk_model_arch_value(model, "attention.causal"), &is_causal);
    return !is_causal;
}

gk_status gk_check_runnable(const gk_model *model, bool applies_rules, const char **path, gk_error *err)
{
    const char *shown = gk_model_shard_path(model, 0);
    const bool has_copy = *path != NULL;
    GK_TRY(has_copy ? GK_OK : gk_runnable_path(model, path, err));

    if (gk_value_is(gk_model_find_value(model, "general.type"), "imatrix"))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: this is an importance matrix, not a model", shown);
    if (gk_is_encoder(model))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s: it is an encoder, which does not predict the next token", shown);
    if (!applies_rules || has_copy)
        return GK_OK;
    GK_TRY(apply_rules(*path, err));
    return gk_refuse_any_hole(model, err);
}

static bool has_piece(const gk_names *pieces, const char *text, size_t length)
{
    return gk_names_find(pieces, text, length) != GK_NOT_FOUND;
}

static gk_status find_unspelled(const gk_names *pieces, const char *text, size_t length, gk_error *err)
{
    bool has_byte[UINT8_MAX + 1];
    for (unsigned byte = 0; byte <= UINT8_MAX; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        has_byte[byte] = has_piece(pieces, name, strlen(name)) || has_piece(pieces, &(char){(char)byte}, 1);
    }
    for (size_t at = 0, n; at < length; at += n ? n : 1) {
        uint32_t code = 0;
        n = gk_utf8_decode(text + at, length - at, &code);
        const gk_string piece = code == ' ' ? (gk_string){SPACE_PIECE, strlen(SPACE_PIECE)} : (gk_string){text + at, n};
        for (size_t i = 0; i < piece.length; i++)
            if (!has_byte[(uint8_t)piece.data[i]] && !has_piece(pieces, piece.data, piece.length))
                return gk_fail(err, GK_ERR_UNSUPPORTED, "its vocabulary cannot spell U+%04" PRIX32 ", in the text",
                               code);
    }
    return GK_OK;
}

/* SentencePiece falls back on tokens for bytes, and libllama aborts for want of one. */
gk_status gk_check_spelling(const gk_model *model, const char *text, size_t length, gk_error *err)
{
    gk_array tokens;
    if (!gk_value_is(gk_model_find_value(model, "tokenizer.ggml.model"), "llama") ||
        !gk_value_array(gk_model_find_value(model, GK_KEY_TOKENS), &tokens))
        return GK_OK;
    gk_names pieces = {0};
    gk_status status = GK_OK;
    gk_value token;
    gk_string piece;
    while (status == GK_OK && gk_array_next(&tokens, &token) && gk_value_string(&token, &piece))
        status = gk_names_put(&pieces, piece.data, piece.length, 0, err);
    if (status == GK_OK)
        status = find_unspelled(&pieces, text, length, err);
    gk_names_free(&pieces);
    return gk_fail_in(err, status, "%s", gk_model_shard_path(model, 0));
}
