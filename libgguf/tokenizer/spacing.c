/* This file works out what a SentencePiece-style BPE does to spaces, which is the only change that llama.cpp can make
 * to its text, and whether llama.cpp is to run it by scores or by merges. */
#include "libgguf/tokenizer/job.h"

#include <stdio.h>

typedef struct spacing {
    bool marks;     /* spaces become GK_SPACE_MARK */
    bool adds;      /* one goes before the text */
    bool adds_once; /* and none after a special token */
} spacing;

/* Notes what a step does to spaces, or returns true for one that does more. */
static bool does_more_than_spacing(const json_t *step, void *context)
{
    spacing *spaces = context;
    if (gk_step_is(step, "Metaspace") && gk_json_is(json_object_get(step, "replacement"), GK_SPACE_MARK)) {
        spaces->marks = true;
        spaces->adds = spaces->adds || gk_step_adds_space(step);
        spaces->adds_once = gk_json_is(json_object_get(step, "prepend_scheme"), "first");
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

/* ---- By merges ---- */

/* The facts are from src/llama-vocab.cpp in llama.cpp. All of these split the text at line breaks. */
static const struct {
    const char *name;
    const char *const *owners; /* the model types whose own it is */
    bool adds_spaces;          /* before the text, and after each special token */
    bool forces_bos;
} marked[] = {
    {"gemma4", GK_KEYS("gemma4*", "embedding_gemma2*"), .forces_bos = true},
    {"granite-embed-multi-311m", GK_KEYS("modernbert"), .forces_bos = true},
    {"mmbert", GK_KEYS("modernbert"), .adds_spaces = true},
    {"domyn-small", .owners = GK_KEYS("")},
    {"sarvam-moe", .owners = GK_KEYS("sarvam*")}, /* the last serves any other */
};

static bool asks_for(const gk_tokenizer_job *job, size_t row)
{
    const char *name = job->request->pre_tokenizer;
    return name ? strcmp(name, marked[row].name) == 0 : gk_key_is_among(job->request->model_type, marked[row].owners);
}

bool gk_tokenizer_owns_marked(const gk_tokenizer_job *job)
{
    size_t row = 0;
    while (row < GK_COUNT_OF(marked) && !asks_for(job, row))
        row++;
    return row < GK_COUNT_OF(marked);
}

static bool merges_across_lines(const gk_vocab *vocab)
{
    for (const gk_token *token = vocab->tokens; token < vocab->tokens + vocab->count; token++)
        if (token->score < 0 && strchr(token->text.data, '\n') && strspn(token->text.data, "\n") < token->text.length)
            return true;
    return false;
}

/* Scores are the better known way, and do the same as merges that hold every pair, as SentencePiece's do. */
void gk_tokenizer_find_marked(gk_tokenizer_job *job)
{
    spacing spaces = {0};
    const bool is_known =
        !gk_step_first(json_object_get(job->pipeline, "normalizer"), does_more_than_spacing, &spaces) &&
        !gk_step_first(json_object_get(job->pipeline, "pre_tokenizer"), does_more_than_spacing, &spaces) &&
        spaces.marks;
    const bool is_chosen = job->request->pre_tokenizer != NULL;
    const bool fits = is_known && !merges_across_lines(&job->vocab);
    const bool needs_merges = is_known && !is_chosen && gk_vocab_lacks_merges(&job->vocab);
    for (size_t row = 0; row < GK_COUNT_OF(marked); row++) {
        const bool is_wanted = asks_for(job, row) || (needs_merges && row + 1 == GK_COUNT_OF(marked));
        if (is_wanted && (is_chosen || (fits && marked[row].adds_spaces == (spaces.adds && !spaces.adds_once)))) {
            job->kind = GK_VOCAB_MARKED;
            job->marked_name = marked[row].name;
            job->forces_bos = marked[row].forces_bos;
            job->sentencepiece.adds_space = spaces.adds && spaces.adds_once;
            return;
        }
    }
    if (needs_merges)
        gk_folder_warn(job->folder, GK_TOKENIZER_JSON,
                       "llama.cpp will join any two tokens that make a third, even without a merge for them: some text "
                       "gets other ids");
}

/* llama.cpp's server parses Gemma 4's thoughts and calls from the text, so it must see the tokens that mark them. */
static void show_markers(gk_vocab *vocab)
{
    for (const char *const *text = GK_KEYS("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>",
                                           "<|tool_response>", "<tool_response|>", "<|\"|>");
         *text; text++) {
        const size_t id = gk_vocab_find(vocab, gk_text_of(*text));
        if (id != GK_NOT_FOUND)
            vocab->tokens[id].type = GK_TOKEN_USER_DEFINED;
    }
}

static gk_status write_marked(gk_tokenizer_job *job)
{
    const bool is_gemma = job->marked_name == marked[0].name;
    if (is_gemma)
        show_markers(&job->vocab);
    GK_TRY(gk_tokenizer_write_names(job, is_gemma ? job->marked_name : "gpt2", is_gemma ? NULL : job->marked_name));
    if (job->sentencepiece.adds_space)
        return gk_writer_set_string(job->writer, "tokenizer.ggml.metaspace.prepend_scheme", "first", job->err);
    return gk_tokenizer_write_switch(job, "tokenizer.ggml.add_space_prefix", false);
}

/* ---- By scores ---- */

static void warn_of_sentencepiece(const gk_tokenizer_job *job)
{
    const gk_sentencepiece *model = &job->sentencepiece;
    const struct {
        bool applies;
        const char *what;
    } differences[] = {
        {!model->is_bpe, "is not BPE, as llama.cpp takes it to be"},
        {model->character_map.size > 0, "normalizes characters, and llama.cpp does not"},
        {model->squeezes_spaces, "removes extra spaces, and llama.cpp does not"},
        {model->space_is_suffix, "ends words with their space, and llama.cpp starts them with it"},
    };
    for (size_t i = 0; i < GK_COUNT_OF(differences); i++)
        if (differences[i].applies)
            gk_folder_warn(job->folder, job->vocab_file, "the model %s: some text gets other ids", differences[i].what);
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

gk_status gk_tokenizer_write_spacing(gk_tokenizer_job *job)
{
    if (job->kind == GK_VOCAB_MARKED)
        return write_marked(job);
    GK_TRY(gk_tokenizer_expect_default(job, "SentencePiece's"));
    bool adds_space = job->sentencepiece.adds_space;
    const json_t *setting = json_object_get(job->settings, "add_prefix_space");
    if (job->pipeline)
        GK_TRY(read_spacing(job, &adds_space));
    if (json_is_boolean(setting))
        adds_space = json_is_true(setting);
    if (job->has_sentencepiece)
        warn_of_sentencepiece(job);
    warn_of_missing_bytes(job);
    GK_TRY(gk_tokenizer_write_names(job, "llama", "default"));
    return gk_tokenizer_write_switch(job, "tokenizer.ggml.add_space_prefix", adds_space);
}
