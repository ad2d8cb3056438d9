/* Gives a model what a fine-tuner saved of its tokenizer. The way that text is split stays the model's own. */
#include "libgguf/container/keys.h"
#include "libgguf/container/writer.h"
#include "libgguf/tokenizer/job.h"

static gk_status take_vocabulary(gk_tokenizer_job *job, const gk_model *model, gk_array tokens)
{
    gk_array types = {0};
    gk_value_array(gk_model_find_value(model, "tokenizer.ggml.token_type"), &types);
    gk_string text;
    for (gk_value item; gk_array_next(&tokens, &item) && gk_value_string(&item, &text);) {
        const uint64_t number = gk_value_uint_or(gk_array_next(&types, &item) ? &item : NULL, GK_TOKEN_NORMAL);
        const gk_token_type type = number <= GK_TOKEN_BYTE ? (gk_token_type)number : GK_TOKEN_NORMAL;
        GK_TRY(gk_vocab_put(&job->vocab, job->vocab.count, text, type, 0, job->err));
    }
    const bool is_bytes = gk_value_is(gk_model_find_value(model, "tokenizer.ggml.model"), "gpt2");
    job->kind = is_bytes ? GK_VOCAB_BYTES : GK_VOCAB_SCORED;
    return GK_OK;
}

/* Of tokenizer.json, only the added tokens count. */
static gk_status read_files(gk_tokenizer_job *job)
{
    GK_TRY(gk_folder_json(job->folder, GK_TOKENIZER_CONFIG, GK_OPTIONAL, &job->settings, job->err));
    GK_TRY(gk_folder_json(job->folder, GK_SPECIAL_TOKENS_MAP, GK_OPTIONAL, &job->specials, job->err));
    gk_string text;
    GK_TRY(gk_folder_text(job->folder, GK_TOKENIZER_JSON, GK_OPTIONAL, &text, job->err));
    gk_vocab own = {0};
    const gk_status status = text.data ? gk_parse_tokenizer_json(text, &own, &job->pipeline, job->err) : GK_OK;
    gk_vocab_free(&own);
    return gk_folder_blame(job->folder, GK_TOKENIZER_JSON, status, job->err);
}

/* The folder's templates, if it has any, replace all of the model's, since llama.cpp would prefer a named one. */
static gk_status run(gk_tokenizer_job *job, const gk_model *model, gk_array tokens)
{
    GK_TRY(read_files(job));
    GK_TRY(gk_tokenizer_write_templates(job));
    const bool has_templates = gk_writer_key(job->writer, 0);
    const gk_key *key;
    for (size_t i = 0; (key = gk_model_key(model, i)); i++) {
        if (!has_templates || !gk_starts_with(key->name, "tokenizer.chat_template"))
            GK_TRY(gk_writer_copy_key(job->writer, key, job->err));
    }
    if (!job->settings && !job->specials && !job->pipeline)
        return GK_OK;
    GK_TRY(take_vocabulary(job, model, tokens));
    GK_TRY(gk_tokenizer_replace_tokens(job));
    GK_TRY(gk_tokenizer_check_rows(job));
    if (job->has_new_tokens)
        GK_TRY(gk_vocab_write(&job->vocab, tokens.count, false, job->writer, job->err));
    return gk_tokenizer_replace_specials(job);
}

/* Makes a writer whose keys start with the model's, in their order, unless they are the model's in all. */
static gk_status put_in_order(const gk_writer *tuned, const gk_model *model, gk_writer **out, gk_error *err)
{
    const gk_key *key;
    bool is_same = gk_writer_key(tuned, gk_model_key_count(model)) == NULL;
    for (size_t i = 0; (key = gk_model_key(model, i)); i++)
        is_same &= gk_same_value(&key->value, gk_writer_find_value(tuned, key->name));
    if (is_same)
        return GK_OK;
    GK_TRY(gk_writer_new(out, err));
    for (size_t i = 0; (key = gk_model_key(model, i)); i++)
        GK_TRY(gk_writer_find_value(tuned, key->name) ? gk_writer_copy_key(*out, key, err) : GK_OK);
    for (size_t i = 0; (key = gk_writer_key(tuned, i)); i++)
        GK_TRY(gk_writer_copy_key(*out, key, err));
    return GK_OK;
}

gk_status gk_tokenizer_tune(gk_folder *folder, const gk_model *model, gk_writer **out, gk_error *err)
{
    *out = NULL;
    gk_array tokens;
    if (!gk_value_array(gk_model_find_value(model, "tokenizer.ggml.tokens"), &tokens))
        return GK_OK;
    const gk_tokenizer_request request = {.folder = folder, .n_rows = tokens.count};
    gk_tokenizer_job job = {.request = &request, .folder = folder, .err = err, .vocab_file = "", .is_tuning = true};
    GK_TRY(gk_writer_new(&job.writer, err));
    gk_status status = run(&job, model, tokens);
    if (status == GK_OK)
        status = put_in_order(job.writer, model, out, err);
    gk_writer_free(job.writer);
    gk_tokenizer_job_free(&job);
    return status;
}

bool gk_has_tokenizer_settings(const gk_folder *folder)
{
    return gk_folder_has(folder, GK_TOKENIZER_CONFIG) || gk_folder_has(folder, GK_TEMPLATE_FILE);
}
