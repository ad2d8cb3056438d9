/* Chooses the files that the vocabulary comes from, reads them, and settles its kind. */
#include "libgguf/tokenizer/job.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

enum {
    MOST_SPARE_ROWS = 128 /* an embedding is often padded to a multiple of 64 or 128 */
};

static gk_status blame(const gk_tokenizer_job *job, gk_status status)
{
    return gk_folder_blame(job->folder, job->vocab_file, status, job->err);
}

static gk_status score_merges(gk_tokenizer_job *job, const char *merges_file, size_t *n_unmade)
{
    GK_TRY(gk_vocab_index(&job->vocab, job->folder, job->vocab_file, job->err));
    return gk_folder_blame(job->folder, merges_file, gk_vocab_score_merges(&job->vocab, n_unmade, job->err), job->err);
}

static gk_status imply_wordpiece(gk_tokenizer_job *job)
{
    job->kind = GK_VOCAB_WORDPIECE;
    return gk_tokenizer_imply(job, GK_SETTINGS("unk_token"
                                               : "[UNK]", "cls_token"
                                               : "[CLS]", "sep_token"
                                               : "[SEP]", "pad_token"
                                               : "[PAD]", "mask_token"
                                               : "[MASK]"));
}

/* ---- SentencePiece's files ---- */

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

static bool has_bytes(const gk_vocab *pieces)
{
    size_t id = 0;
    while (id < pieces->count && pieces->tokens[id].type != GK_TOKEN_BYTE)
        id++;
    return id < pieces->count;
}

/* SentencePiece's own scores are better than those that merges imply, so its file replaces tokenizer.json's tokens.
 * llama.cpp's Unigram cannot fall back on bytes, so a Unigram model that does is nearer to its BPE. */
static gk_status read_tokenizer_model(gk_tokenizer_job *job, gk_string bytes)
{
    if (gk_is_tiktoken(bytes))
        return job->pipeline ? GK_OK : gk_tokenizer_read_tiktoken(job, bytes);
    gk_vocab pieces = {0};
    const gk_status status = gk_parse_sentencepiece(bytes, &pieces, &job->sentencepiece, job->err);
    if (status != GK_OK || has_more_tokens(job, &pieces)) {
        gk_vocab_free(&pieces);
        free(job->sentencepiece.character_map.bytes);
        job->sentencepiece = (gk_sentencepiece){0};
        GK_TRY(gk_folder_blame(job->folder, GK_TOKENIZER_MODEL, status, job->err));
        return gk_folder_warn(job->folder, GK_TOKENIZER_MODEL,
                              "not used, since " GK_TOKENIZER_JSON " has other tokens");
    }
    gk_vocab_free(&job->vocab);
    job->vocab = pieces;
    job->vocab_file = GK_TOKENIZER_MODEL;
    job->has_sentencepiece = true;
    job->kind = job->sentencepiece.is_bpe || has_bytes(&pieces) ? GK_VOCAB_SCORED : GK_VOCAB_UNIGRAM;
    return GK_OK;
}

/* The file of T5 or of XLM-R, whose classes add tokens of their own. */
static gk_status read_unigram_model(gk_tokenizer_job *job, gk_string bytes)
{
    GK_TRY(blame(job, gk_parse_sentencepiece(bytes, &job->vocab, &job->sentencepiece, job->err)));
    job->has_sentencepiece = true;
    job->kind = job->sentencepiece.is_bpe ? GK_VOCAB_SCORED : GK_VOCAB_UNIGRAM;
    return gk_tokenizer_extend_pieces(job);
}

/* ---- tokenizer.json ---- */

static bool names_a_byte(gk_string text)
{
    return text.length == strlen("<0x00>") && memcmp(text.data, "<0x", 3) == 0 && isxdigit((uint8_t)text.data[3]) &&
           isxdigit((uint8_t)text.data[4]) && text.data[5] == '>';
}

/* Checks a BPE model, and gives its tokens what SentencePiece would have stored. */
static gk_status settle_bpe(gk_tokenizer_job *job, const json_t *model)
{
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    if (job->vocab.count == 0 || !json_object_get(model, "merges"))
        return GK_TOKENIZER_FAIL(job, GK_ERR_FORMAT, GK_TOKENIZER_JSON, "the model lacks its 'vocab' or its 'merges'");
    for (size_t i = 0; i < GK_COUNT_OF(affixes); i++)
        if (json_string_length(json_object_get(model, affixes[i])) > 0)
            return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, GK_TOKENIZER_JSON, "llama.cpp's BPE has no '%s'",
                                     affixes[i]);

    const gk_string unknown = gk_json_text(json_object_get(model, "unk_token"));
    for (size_t id = 0; job->kind != GK_VOCAB_BYTES && id < job->vocab.count; id++) {
        gk_token *token = gk_vocab_at(&job->vocab, id);
        if (token && names_a_byte(token->text))
            token->type = GK_TOKEN_BYTE;
        else if (token && unknown.data && gk_same_text(token->text, unknown))
            token->type = GK_TOKEN_UNKNOWN;
    }
    size_t n_unmade;
    GK_TRY(score_merges(job, GK_TOKENIZER_JSON, &n_unmade));
    if (job->kind == GK_VOCAB_SCORED)
        GK_TRY(gk_tokenizer_find_plain(job));
    if (job->kind == GK_VOCAB_SCORED)
        gk_tokenizer_find_marked(job);
    return GK_OK;
}

static gk_status settle_unigram(gk_tokenizer_job *job, const json_t *model)
{
    const json_t *id = json_object_get(model, "unk_id");
    gk_token *unknown = json_is_integer(id) ? gk_vocab_at(&job->vocab, (uint64_t)json_integer_value(id)) : NULL;
    if (!unknown)
        return GK_TOKENIZER_FAIL(job, GK_ERR_FORMAT, GK_TOKENIZER_JSON,
                                 "the Unigram model lacks its 'vocab' or its 'unk_id'");
    unknown->type = GK_TOKEN_UNKNOWN;
    return GK_OK;
}

static gk_status settle_wordpiece(gk_tokenizer_job *job, const json_t *model)
{
    json_t *unknown = json_object_get(model, "unk_token");
    if (job->vocab.count == 0 || !json_is_string(unknown))
        return GK_TOKENIZER_FAIL(job, GK_ERR_FORMAT, GK_TOKENIZER_JSON,
                                 "the WordPiece model lacks its 'vocab' or its 'unk_token'");
    return json_object_set(job->settings, "unk_token", unknown) == 0 ? imply_wordpiece(job) : gk_fail_memory(job->err);
}

/* The oldest files do not name their model's type. */
static const char *type_of(const json_t *model)
{
    const char *type = json_string_value(json_object_get(model, "type"));
    return type                                                 ? type
           : json_object_get(model, "unk_id")                   ? "Unigram"
           : json_object_get(model, "max_input_chars_per_word") ? "WordPiece"
                                                                : "BPE";
}

static gk_status read_tokenizer_json(gk_tokenizer_job *job, gk_string text)
{
    GK_TRY(blame(job, gk_parse_tokenizer_json(text, &job->vocab, &job->pipeline, job->err)));
    const json_t *model = json_object_get(job->pipeline, "model");
    const char *type = type_of(model);
    if (strcmp(type, "WordPiece") == 0)
        return settle_wordpiece(job, model);
    const bool is_unigram = strcmp(type, "Unigram") == 0;
    if (!is_unigram && strcmp(type, "BPE") != 0)
        return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, GK_TOKENIZER_JSON, "llama.cpp has no tokenizer of type '%s'",
                                 type);
    const bool is_byte_level = gk_step_find(json_object_get(job->pipeline, "pre_tokenizer"), "ByteLevel") ||
                               gk_step_find(json_object_get(job->pipeline, "decoder"), "ByteLevel");
    job->kind = is_unigram ? GK_VOCAB_UNIGRAM : is_byte_level ? GK_VOCAB_BYTES : GK_VOCAB_SCORED;

    gk_string pieces = {0};
    if (is_unigram ? json_is_true(json_object_get(model, "byte_fallback"))
                   : !is_byte_level && !gk_tokenizer_owns_marked(job))
        GK_TRY(gk_folder_bytes(job->folder, GK_TOKENIZER_MODEL, GK_OPTIONAL, &pieces, job->err));
    if (pieces.data)
        GK_TRY(read_tokenizer_model(job, pieces));
    return job->has_sentencepiece ? GK_OK : is_unigram ? settle_unigram(job, model) : settle_bpe(job, model);
}

/* ---- The files of older tokenizers ---- */

static gk_status read_vocab_and_merges(gk_tokenizer_job *job, gk_string text)
{
    job->kind = GK_VOCAB_BYTES;
    GK_TRY(blame(job, gk_parse_vocab_json(text, &job->vocab, job->err)));
    GK_TRY(gk_folder_text(job->folder, "merges.txt", GK_REQUIRED, &text, job->err));
    GK_TRY(gk_folder_blame(job->folder, "merges.txt", gk_parse_merges_txt(text, &job->vocab, job->err), job->err));

    /* Nothing marks the end of merges.txt, so a truncated file shows only in tokens that no merge makes. A few special
     * tokens are always like that. */
    size_t n_unmade = 0;
    GK_TRY(score_merges(job, "merges.txt", &n_unmade));
    if (n_unmade > 32 + job->vocab.count / 100)
        gk_folder_warn(job->folder, "merges.txt", "no merge makes %zu of the tokens: is it truncated?", n_unmade);
    const char *class_name = gk_tokenizer_class(job);
    if (class_name && gk_starts_with(class_name, "RobertaTokenizer"))
        return gk_tokenizer_imply(job, GK_FAIRSEQ_SETTINGS);
    return GK_OK;
}

static gk_status read_vocab_txt(gk_tokenizer_job *job, gk_string text)
{
    GK_TRY(blame(job, gk_parse_vocab_txt(text, &job->vocab, job->err)));
    if (job->vocab.count + MOST_SPARE_ROWS < job->request->n_rows) /* nothing marks the file's end */
        gk_folder_warn(job->folder, job->vocab_file, "it has %zu tokens for %" PRIu64 " rows: is it truncated?",
                       job->vocab.count, job->request->n_rows);
    return imply_wordpiece(job);
}

static const struct {
    const char *name;
    bool is_binary;
    gk_status (*read)(gk_tokenizer_job *job, gk_string content);
} files[] = {
    {GK_TOKENIZER_JSON, false, read_tokenizer_json},
    {GK_TOKENIZER_MODEL, true, read_tokenizer_model},
    {"vocab.json", false, read_vocab_and_merges},
    {"tekken.json", false, gk_tokenizer_read_tekken},
    {"tiktoken.model", false, gk_tokenizer_read_tiktoken},
    {"vocab.txt", false, read_vocab_txt},
    {"spiece.model", true, read_unigram_model},
    {"sentencepiece.bpe.model", true, read_unigram_model},
};

gk_status gk_tokenizer_read_vocabulary(gk_tokenizer_job *job)
{
    for (size_t i = 0; i < GK_COUNT_OF(files); i++) {
        gk_string content;
        job->vocab_file = files[i].name;
        GK_TRY((files[i].is_binary ? gk_folder_bytes : gk_folder_text)(job->folder, job->vocab_file, GK_OPTIONAL,
                                                                       &content, job->err));
        if (content.data)
            return files[i].read(job, content);
    }
    return GK_TOKENIZER_FAIL(job, GK_ERR_FORMAT, "",
                             "there is no tokenizer: no tokenizer.json, tokenizer.model, vocab.json or the like; copy "
                             "the tokenizer's files from the model that this one was trained from");
}
