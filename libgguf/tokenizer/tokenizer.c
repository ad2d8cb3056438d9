/* Chooses the files that the vocabulary comes from, and runs the stages. */
#include "libgguf/tokenizer/job.h"

#include <ctype.h>
#include <inttypes.h>

static gk_status blame(const gk_tokenizer_job *job, const char *name, gk_status status)
{
    return gk_folder_blame(job->folder, name, status, job->err);
}

static gk_status read_tokenizer_json(gk_tokenizer_job *job)
{
    gk_string text;
    GK_TRY(gk_folder_text(job->folder, GK_TOKENIZER_JSON, GK_OPTIONAL, &text, job->err));
    if (!text.data)
        return GK_OK;
    const gk_status status = gk_parse_tokenizer_json(text, &job->vocab, &job->pipeline, job->err);
    job->vocab_file = GK_TOKENIZER_JSON;
    job->is_byte_level = gk_step_find(json_object_get(job->pipeline, "pre_tokenizer"), "ByteLevel") ||
                         gk_step_find(json_object_get(job->pipeline, "decoder"), "ByteLevel");
    return blame(job, GK_TOKENIZER_JSON, status);
}

/* Whether tokenizer.json has ordinary tokens that `pieces` lacks, as when it was trained further or replaced. */
static bool has_more_tokens(gk_tokenizer_job *job, const gk_vocab *pieces)
{
    const json_t *added = json_object_get(job->pipeline, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *id = json_object_get(json_array_get(added, i), "id");
        gk_token *token = gk_vocab_at(&job->vocab, (uint64_t)json_integer_value(id));
        if (token)
            token->added_by = GK_TOKENIZER_JSON;
    }
    for (size_t id = 0; id < job->vocab.count; id++) {
        const gk_token *token = gk_vocab_at(&job->vocab, id);
        const gk_token *piece = gk_vocab_at(pieces, id);
        if (token && !token->added_by &&
            (!piece || (piece->type == GK_TOKEN_NORMAL && !gk_same_text(piece->text, token->text))))
            return true;
    }
    return false;
}

/* SentencePiece's own scores are better than those that merges imply, so its file replaces tokenizer.json's tokens. */
static gk_status read_sentencepiece(gk_tokenizer_job *job)
{
    gk_string bytes;
    GK_TRY(gk_folder_bytes(job->folder, GK_TOKENIZER_MODEL, GK_OPTIONAL, &bytes, job->err));
    if (!bytes.data)
        return GK_OK;
    gk_vocab pieces = {0};
    const gk_status status = gk_parse_sentencepiece(bytes, &pieces, &job->sentencepiece, job->err);
    if (status != GK_OK || has_more_tokens(job, &pieces)) {
        gk_vocab_free(&pieces);
        GK_TRY(blame(job, GK_TOKENIZER_MODEL, status));
        return gk_folder_warn(job->folder, GK_TOKENIZER_MODEL,
                              "not used, since " GK_TOKENIZER_JSON " has other tokens");
    }
    gk_vocab_free(&job->vocab);
    job->vocab = pieces;
    job->vocab_file = GK_TOKENIZER_MODEL;
    job->has_sentencepiece = true;
    return GK_OK;
}

static gk_status score_merges(gk_tokenizer_job *job, const char *merges_file, size_t *n_unmade)
{
    GK_TRY(gk_vocab_index(&job->vocab, job->folder, job->vocab_file, job->err));
    return blame(job, merges_file, gk_vocab_score_merges(&job->vocab, n_unmade, job->err));
}

static gk_status read_vocab_and_merges(gk_tokenizer_job *job)
{
    gk_string text;
    GK_TRY(gk_folder_text(job->folder, "vocab.json", GK_OPTIONAL, &text, job->err));
    if (!text.data)
        return GK_TOKENIZER_FAIL(job, GK_ERR_FORMAT, "",
                                 "there is no tokenizer: no tokenizer.json, tokenizer.model or vocab.json; copy the "
                                 "tokenizer's files from the model that this one was trained from");
    job->vocab_file = "vocab.json";
    job->is_byte_level = true;
    GK_TRY(blame(job, job->vocab_file, gk_parse_vocab_json(text, &job->vocab, job->err)));

    GK_TRY(gk_folder_text(job->folder, "merges.txt", GK_REQUIRED, &text, job->err));
    GK_TRY(blame(job, "merges.txt", gk_parse_merges_txt(text, &job->vocab, job->err)));

    /* Nothing marks the end of merges.txt, so a truncated file shows only in tokens that no merge makes. A few special
     * tokens are always like that. */
    size_t n_unmade = 0;
    GK_TRY(score_merges(job, "merges.txt", &n_unmade));
    if (n_unmade > 32 + job->vocab.count / 100)
        return gk_folder_warn(job->folder, "merges.txt", "no merge makes %zu of the tokens: is it truncated?",
                              n_unmade);
    return GK_OK;
}

static bool names_a_byte(gk_string text)
{
    return text.length == strlen("<0x00>") && memcmp(text.data, "<0x", 3) == 0 && isxdigit((uint8_t)text.data[3]) &&
           isxdigit((uint8_t)text.data[4]) && text.data[5] == '>';
}

/* Checks the model of tokenizer.json, and gives its tokens what SentencePiece would have stored. */
static gk_status settle_bpe(gk_tokenizer_job *job)
{
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    const json_t *model = json_object_get(job->pipeline, "model");
    const json_t *type = json_object_get(model, "type"); /* the oldest files have none */
    if (json_is_string(type) && !gk_json_is(type, "BPE"))
        return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, GK_TOKENIZER_JSON,
                                 "a tokenizer of type '%s' cannot be converted, only BPE", json_string_value(type));
    if (job->vocab.count == 0 || !json_object_get(model, "merges"))
        return GK_TOKENIZER_FAIL(job, GK_ERR_FORMAT, GK_TOKENIZER_JSON, "the model lacks its 'vocab' or its 'merges'");
    for (size_t i = 0; i < GK_COUNT_OF(affixes); i++)
        if (json_string_length(json_object_get(model, affixes[i])) > 0)
            return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, GK_TOKENIZER_JSON, "llama.cpp's BPE has no '%s'",
                                     affixes[i]);

    const gk_string unknown = gk_json_text(json_object_get(model, "unk_token"));
    for (size_t id = 0; !job->is_byte_level && id < job->vocab.count; id++) {
        gk_token *token = gk_vocab_at(&job->vocab, id);
        if (token && names_a_byte(token->text))
            token->type = GK_TOKEN_BYTE;
        else if (token && unknown.data && gk_same_text(token->text, unknown))
            token->type = GK_TOKEN_UNKNOWN;
    }
    size_t n_unmade;
    return score_merges(job, GK_TOKENIZER_JSON, &n_unmade);
}

static gk_status read_vocabulary(gk_tokenizer_job *job)
{
    GK_TRY(read_tokenizer_json(job));
    if (!job->is_byte_level)
        GK_TRY(read_sentencepiece(job));
    if (job->has_sentencepiece)
        return GK_OK;
    return job->pipeline ? settle_bpe(job) : read_vocab_and_merges(job);
}

/* Published checkpoints have added tokens with no row, such as a pad or an image's token, and work without them. */
static gk_status check_rows(const gk_tokenizer_job *job)
{
    const uint64_t n_rows = job->request->n_rows;
    if (n_rows == 0 || n_rows > GK_MAX_TOKENS)
        return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, "",
                                 "the embedding has %" PRIu64 " rows, and must have 1 to %d", n_rows, GK_MAX_TOKENS);
    const gk_token *first = NULL;
    size_t n_past = 0;
    for (size_t id = (size_t)n_rows; id < job->vocab.count; id++) {
        const gk_token *token = gk_vocab_at(&job->vocab, id);
        if (token && !token->added_by)
            return GK_TOKENIZER_FAIL(job, GK_ERR_FORMAT, job->vocab_file,
                                     "token '%.*s' has the id %zu, but the embedding has %" PRIu64
                                     " rows: this may be another model's tokenizer",
                                     GK_TOKEN_SHOWN(token->text), id, n_rows);
        first = first ? first : token;
        n_past += token != NULL;
    }
    if (!first)
        return GK_OK;
    return gk_folder_warn(job->folder, first->added_by,
                          "%zu added token%s left out, from '%.*s' on, since the embedding has only %" PRIu64 " rows",
                          n_past, n_past == 1 ? " is" : "s are", GK_TOKEN_SHOWN(first->text), n_rows);
}

static gk_status run(gk_tokenizer_job *job)
{
    GK_TRY(gk_folder_json(job->folder, GK_TOKENIZER_CONFIG, GK_OPTIONAL, &job->settings, job->err));
    GK_TRY(gk_folder_json(job->folder, GK_SPECIAL_TOKENS_MAP, GK_OPTIONAL, &job->specials, job->err));
    GK_TRY(read_vocabulary(job));
    GK_TRY(gk_tokenizer_add_tokens(job));
    GK_TRY(check_rows(job));
    if (!job->settings && !strstr(job->folder->unsought, GK_TOKENIZER_CONFIG))
        gk_folder_warn(job->folder, GK_TOKENIZER_CONFIG,
                       "the file is missing, so the output may lack its chat template and special tokens");

    GK_TRY(job->is_byte_level ? gk_tokenizer_write_splitting(job) : gk_tokenizer_write_spacing(job));
    GK_TRY(gk_vocab_write(&job->vocab, (size_t)job->request->n_rows, !job->is_byte_level, job->writer, job->err));
    GK_TRY(gk_tokenizer_write_specials(job));
    return gk_tokenizer_write_templates(job);
}

gk_status gk_tokenizer_import(const gk_tokenizer_request *request, gk_writer *writer, gk_error *err)
{
    gk_tokenizer_job job = {.request = request, .folder = request->folder, .writer = writer, .err = err};
    const gk_status status = run(&job);
    gk_vocab_free(&job.vocab);
    json_decref(job.pipeline);
    json_decref(job.settings);
    json_decref(job.specials);
    return status;
}
