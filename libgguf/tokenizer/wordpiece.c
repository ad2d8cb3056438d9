/* WordPiece, as in BERT. llama.cpp has BERT's way to clean and split a text built in, but for case and accents. */
#include "libgguf/tokenizer/job.h"

#include <ctype.h>
#include <stdlib.h>

#define ADVICE "; to convert with BERT's in its place, use `pre_tokenizer` default"

gk_status gk_parse_vocab_txt(gk_string text, gk_vocab *vocab, gk_error *err)
{
    for (gk_string line; gk_take_line(&text, &line);)
        GK_TRY(gk_vocab_put(vocab, vocab->count, line, GK_TOKEN_NORMAL, 0, err));
    if (vocab->count == 0)
        return gk_fail(err, GK_ERR_FORMAT, "the file is empty");
    /* Some published files repeat a line, and the last one counts. */
    for (size_t id = vocab->count; id-- > 0;) {
        const gk_string token = vocab->tokens[id].text;
        if (token.length == 0 || gk_vocab_find(vocab, token) != GK_NOT_FOUND)
            gk_vocab_drop(vocab, id);
        else
            GK_TRY(gk_names_put(&vocab->ids, token.data, token.length, id, err));
    }
    return GK_OK;
}

static gk_status check_steps(const gk_tokenizer_job *job)
{
    const json_t *normalizer = json_object_get(job->pipeline, "normalizer");
    const json_t *splitter = json_object_get(job->pipeline, "pre_tokenizer");
    const json_t *prefix = json_object_get(json_object_get(job->pipeline, "model"), "continuing_subword_prefix");
    if (prefix && !gk_json_is(prefix, "##"))
        return gk_step_refuse(job, "continuing_subword_prefix", prefix, "");
    if (job->request->pre_tokenizer)
        return gk_tokenizer_expect_default(job, "WordPiece");
    const char *class_name = gk_tokenizer_class(job);
    if (!job->pipeline && class_name && !gk_key_is_among(class_name, GK_KEYS("BertTokenizer*", "DistilBertTokenizer*")))
        return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, job->vocab_file,
                                 "unknown pre-tokenizer, of the tokenizer class '%s'" ADVICE, class_name);
    if (json_is_false(json_object_get(job->settings, "tokenize_chinese_chars")) ||
        (!job->pipeline && json_is_false(json_object_get(job->settings, "do_basic_tokenize"))))
        return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, GK_TOKENIZER_CONFIG,
                                 "it turns off a part of BERT's splitting, which llama.cpp cannot" ADVICE);
    if (!job->pipeline)
        return GK_OK;
    if (!gk_step_is(normalizer, "BertNormalizer") || json_is_false(json_object_get(normalizer, "handle_chinese_chars")))
        return gk_step_refuse(job, "normalizer", normalizer, ADVICE);
    return gk_step_is(splitter, "BertPreTokenizer") ? GK_OK : gk_step_refuse(job, "pre-tokenizer", splitter, ADVICE);
}

/* As in transformers, the settings come before the normalizer. */
static bool read_switch(const gk_tokenizer_job *job, const char *setting, const char *member, bool otherwise)
{
    const json_t *value = json_object_get(job->settings, setting);
    if (!json_is_boolean(value))
        value = json_object_get(gk_step_find(json_object_get(job->pipeline, "normalizer"), "BertNormalizer"), member);
    return json_is_boolean(value) ? json_is_true(value) : otherwise;
}

static bool is_lower_word(const char *text)
{
    while (islower((uint8_t)*text) || isdigit((uint8_t)*text))
        text++;
    return *text == 0;
}

/* WordPiece marks the pieces that continue a word, and llama.cpp those that start one. llama.cpp looks for user-defined
 * tokens before it lowers the case, so an added word becomes an ordinary one. */
static gk_status respell(gk_tokenizer_job *job, bool lowers)
{
    for (size_t id = 0; id < job->vocab.count; id++) {
        gk_token *token = &job->vocab.tokens[id];
        if (token->type == GK_TOKEN_USER_DEFINED && lowers && is_lower_word(token->text.data))
            token->type = GK_TOKEN_NORMAL;
        if (token->type != GK_TOKEN_NORMAL)
            continue;
        const char *old = token->text.data;
        char *text = gk_starts_with(old, "##") && old[2] ? strdup(old + 2) : gk_aprintf(GK_SPACE_MARK "%s", old);
        if (!text)
            return gk_fail_memory(job->err);
        free((void *)old);
        token->text = gk_text_of(text);
    }
    return gk_vocab_index(&job->vocab, job->folder, job->vocab_file, job->err);
}

gk_status gk_tokenizer_write_wordpiece(gk_tokenizer_job *job)
{
    GK_TRY(check_steps(job));
    const bool lowers =
        read_switch(job, "do_lower_case", "lowercase",
                    !job->pipeline || gk_step_find(json_object_get(job->pipeline, "normalizer"), "Lowercase"));
    GK_TRY(respell(job, lowers));
    GK_TRY(gk_tokenizer_write_names(job, "bert", "default"));
    GK_TRY(gk_tokenizer_write_switch(job, "tokenizer.ggml.normalizer.lowercase", lowers));
    const bool strips = read_switch(job, "strip_accents", "strip_accents", lowers);
    return strips == lowers ? GK_OK : gk_tokenizer_write_switch(job, "tokenizer.ggml.normalizer.strip_accents", strips);
}
