/* What the tokenizer's class and settings say, and the keys that every kind of vocabulary writes. */
#include "libgguf/tokenizer/job.h"

const char *gk_tokenizer_class(const gk_tokenizer_job *job)
{
    const json_t *own = json_object_get(json_object_get(job->settings, "auto_map"), "AutoTokenizer");
    const char *name = json_string_value(json_array_get(own, 0));
    if (name && !job->pipeline)
        return strstr(name, "--") ? strstr(name, "--") + 2 : name; /* the code may be another repository's */
    name = json_string_value(json_object_get(job->settings, "tokenizer_class"));
    name = name ? name : json_string_value(json_object_get(job->request->config, "tokenizer_class"));
    return name ? name : job->request->default_class;
}

gk_status gk_tokenizer_imply(gk_tokenizer_job *job, const char *settings)
{
    json_t *implied = NULL;
    GK_TRY(gk_vocab_index(&job->vocab, job->folder, job->vocab_file, job->err));
    GK_TRY(gk_json_load(gk_text_of(settings), 0, NULL, &implied, job->err));
    bool has_room = true;
    for (void *next = json_object_iter(implied); next; next = json_object_iter_next(implied, next)) {
        const char *key = json_object_iter_key(next);
        json_t *value = json_object_iter_value(next);
        if (!json_object_get(job->settings, key) && !json_object_get(job->specials, key) &&
            (!json_is_string(value) || gk_vocab_find(&job->vocab, gk_json_text(value)) != GK_NOT_FOUND))
            has_room = has_room && json_object_set(job->settings, key, value) == 0;
    }
    json_decref(implied);
    return has_room ? GK_OK : gk_fail_memory(job->err);
}

gk_status gk_tokenizer_expect_default(const gk_tokenizer_job *job, const char *kind)
{
    const char *name = job->request->pre_tokenizer;
    if (!name || strcmp(name, "default") == 0)
        return GK_OK;
    return GK_TOKENIZER_FAIL(job, GK_ERR_ARGUMENT, job->vocab_file,
                             "`pre_tokenizer` %s is for byte-level BPE, and this is %s", name, kind);
}

gk_status gk_tokenizer_write_names(const gk_tokenizer_job *job, const char *model, const char *pre_tokenizer)
{
    GK_TRY(gk_writer_set_string(job->writer, "tokenizer.ggml.model", model, job->err));
    return pre_tokenizer ? gk_writer_set_string(job->writer, "tokenizer.ggml.pre", pre_tokenizer, job->err) : GK_OK;
}

gk_status gk_tokenizer_write_switch(const gk_tokenizer_job *job, const char *key, bool value)
{
    return gk_writer_set(job->writer, key, GK_VALUE_BOOL, &value, job->err);
}
