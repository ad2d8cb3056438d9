/* This file works out what a SentencePiece-style BPE does to spaces. That is the only change that llama.cpp can make to
 * a text before merging. */
#include "libgguf/tokenizer/job.h"

#include <stdio.h>

typedef struct spacing {
    bool marks; /* spaces become GK_SPACE_MARK */
    bool adds;  /* one goes before the text */
} spacing;

/* Notes what a step does to spaces, or returns true for one that does more. */
static bool does_more_than_spacing(const json_t *step, void *context)
{
    spacing *spaces = context;
    if (gk_step_is(step, "Metaspace") && gk_json_is(json_object_get(step, "replacement"), GK_SPACE_MARK)) {
        spaces->marks = true;
        spaces->adds = spaces->adds || !(gk_json_is(json_object_get(step, "prepend_scheme"), "never") ||
                                         json_is_false(json_object_get(step, "add_prefix_space")));
    } else if (gk_step_is(step, "Prepend") && gk_json_is(json_object_get(step, "prepend"), GK_SPACE_MARK)) {
        spaces->adds = true;
    } else if (gk_step_is(step, "Replace") && gk_json_is(gk_step_pattern(step, "String"), " ") &&
               gk_json_is(json_object_get(step, "content"), GK_SPACE_MARK)) {
        spaces->marks = true;
    } else {
        /* Gemma splits at spaces when none are left. */
        const bool is_idle =
            gk_step_is(step, "Split") && gk_json_is(gk_step_pattern(step, "String"), " ") && spaces->marks;
        return !is_idle && !gk_step_is(step, "NFC");
    }
    return false;
}

static gk_status read_spacing(const gk_tokenizer_job *job, bool *adds_space)
{
    static const char advice[] =
        "; to convert with SentencePiece's plain BPE in its place, use `pre_tokenizer` default";
    const json_t *steps = json_object_get(job->pipeline, "pre_tokenizer");
    spacing spaces = {0};
    const json_t *normalizer =
        gk_step_first(json_object_get(job->pipeline, "normalizer"), does_more_than_spacing, &spaces);
    const json_t *splitter = gk_step_first(steps, does_more_than_spacing, &spaces);
    if (normalizer || splitter || !spaces.marks) {
        if (job->has_sentencepiece) /* which says it better */
            return GK_OK;
        if (!job->request->pre_tokenizer)
            return gk_step_refuse(job, normalizer ? "normalizer" : "pre-tokenizer", normalizer ? normalizer : steps,
                                  advice);
        spaces.adds = spaces.adds || gk_step_find(json_object_get(job->pipeline, "normalizer"), "Prepend");
        const json_t *metaspace = gk_step_find(steps, "Metaspace");
        if (metaspace)
            does_more_than_spacing(metaspace, &spaces);
    }
    *adds_space = spaces.adds;
    return GK_OK;
}

static void warn_of_sentencepiece(const gk_tokenizer_job *job)
{
    const gk_sentencepiece *model = &job->sentencepiece;
    const struct {
        bool applies;
        const char *what;
    } differences[] = {
        {!model->is_bpe, "is not BPE, as llama.cpp takes it to be"},
        {model->maps_characters, "normalizes characters, and llama.cpp does not"},
        {model->squeezes_spaces, "removes extra spaces, and llama.cpp does not"},
        {model->space_is_suffix, "ends words with their space, and llama.cpp starts them with it"},
    };
    for (size_t i = 0; i < GK_COUNT_OF(differences); i++)
        if (differences[i].applies)
            gk_folder_warn(job->folder, GK_TOKENIZER_MODEL, "the model %s: some text gets other ids",
                           differences[i].what);
}

/* llama.cpp spells a character that has no token as bytes, and throws if a byte has none either. */
static void warn_of_missing_bytes(const gk_tokenizer_job *job)
{
    for (unsigned byte = 0; byte <= UINT8_MAX; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        if (gk_vocab_find(&job->vocab, gk_text_of(name)) == GK_NOT_FOUND &&
            gk_vocab_find(&job->vocab, (gk_string){&(char){(char)byte}, 1}) == GK_NOT_FOUND) {
            gk_folder_warn(job->folder, job->vocab_file,
                           "there is no token %s, so llama.cpp fails on some characters that have none", name);
            return;
        }
    }
}

gk_status gk_tokenizer_write_spacing(const gk_tokenizer_job *job)
{
    const char *name = job->request->pre_tokenizer;
    if (name && strcmp(name, "default") != 0)
        return GK_TOKENIZER_FAIL(job, GK_ERR_ARGUMENT, job->vocab_file,
                                 "`pre_tokenizer` %s is for byte-level BPE, and this is SentencePiece's", name);
    bool adds_space = job->sentencepiece.adds_space;
    const json_t *setting = json_object_get(job->settings, "add_prefix_space");
    if (job->pipeline)
        GK_TRY(read_spacing(job, &adds_space));
    if (json_is_boolean(setting))
        adds_space = json_is_true(setting);
    if (job->has_sentencepiece)
        warn_of_sentencepiece(job);
    warn_of_missing_bytes(job);
    GK_TRY(gk_writer_set_string(job->writer, "tokenizer.ggml.model", "llama", job->err));
    GK_TRY(gk_writer_set_string(job->writer, "tokenizer.ggml.pre", "default", job->err));
    return gk_writer_set(job->writer, "tokenizer.ggml.add_space_prefix", GK_VALUE_BOOL, &adds_space, job->err);
}
