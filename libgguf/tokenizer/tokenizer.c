/* Runs the stages that turn a checkpoint's tokenizer into GGUF keys. */
#include "libgguf/tokenizer/job.h"

#include <inttypes.h>
#include <stdlib.h>

/* Published checkpoints have added tokens with no row, such as a pad or an image's token, and work without them. */
gk_status gk_tokenizer_check_rows(const gk_tokenizer_job *job)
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

static const struct {
    gk_status (*write_method)(gk_tokenizer_job *job);
    bool has_scores, has_merges;
} kinds[] = {
    [GK_VOCAB_SCORED] = {gk_tokenizer_write_spacing, .has_scores = true},
    [GK_VOCAB_MARKED] = {gk_tokenizer_write_spacing, .has_merges = true},
    [GK_VOCAB_BYTES] = {gk_tokenizer_write_splitting, .has_merges = true},
    [GK_VOCAB_PLAIN] = {gk_tokenizer_write_splitting, .has_merges = true},
    [GK_VOCAB_WORDPIECE] = {gk_tokenizer_write_wordpiece, .has_scores = false},
    [GK_VOCAB_UNIGRAM] = {gk_tokenizer_write_unigram, .has_scores = true},
};

/* Writes what llama.cpp's converter also takes from any tokenizer. */
static gk_status write_options(const gk_tokenizer_job *job)
{
    const json_t *cleans = json_object_get(job->settings, "clean_up_tokenization_spaces");
    if (json_is_boolean(cleans))
        GK_TRY(gk_tokenizer_write_switch(job, "tokenizer.ggml.clean_spaces", json_is_true(cleans)));
    if (gk_step_find(json_object_get(job->pipeline, "normalizer"), "NFC"))
        GK_TRY(gk_tokenizer_write_switch(job, "tokenizer.ggml.normalizer.nfc", true));
    return GK_OK;
}

static gk_status run(gk_tokenizer_job *job)
{
    GK_TRY(gk_folder_json(job->folder, GK_TOKENIZER_CONFIG, GK_OPTIONAL, &job->settings, job->err));
    GK_TRY(gk_folder_json(job->folder, GK_SPECIAL_TOKENS_MAP, GK_OPTIONAL, &job->specials, job->err));
    const bool has_settings = job->settings != NULL;
    if (!has_settings && !(job->settings = json_object()))
        return gk_fail_memory(job->err);
    GK_TRY(gk_tokenizer_read_vocabulary(job));
    GK_TRY(gk_tokenizer_add_tokens(job));
    GK_TRY(gk_tokenizer_check_rows(job));
    if (!has_settings && !strstr(job->folder->unsought, GK_TOKENIZER_CONFIG))
        gk_folder_warn(job->folder, GK_TOKENIZER_CONFIG,
                       "the file is missing, so the output may lack its chat template and special tokens");

    GK_TRY(kinds[job->kind].write_method(job));
    GK_TRY(
        gk_vocab_write(&job->vocab, (size_t)job->request->n_rows, kinds[job->kind].has_scores, job->writer, job->err));
    if (kinds[job->kind].has_merges)
        GK_TRY(gk_vocab_write_merges(&job->vocab, job->writer, job->err));
    GK_TRY(gk_tokenizer_write_specials(job));
    GK_TRY(write_options(job));
    return gk_tokenizer_write_templates(job);
}

void gk_tokenizer_job_free(gk_tokenizer_job *job)
{
    gk_vocab_free(&job->vocab);
    free(job->sentencepiece.character_map.bytes);
    json_decref(job->pipeline);
    json_decref(job->tekken);
    json_decref(job->settings);
    json_decref(job->specials);
}

gk_status gk_tokenizer_import(const gk_tokenizer_request *request, gk_writer *writer, gk_error *err)
{
    gk_tokenizer_job job = {.request = request, .folder = request->folder, .writer = writer, .err = err};
    const gk_status status = run(&job);
    gk_tokenizer_job_free(&job);
    return status;
}
