/* SentencePiece's Unigram, as in T5 and XLM-R. llama.cpp can map characters, squeeze spaces and add one. */
#include "libgguf/container/cursor.h"
#include "libgguf/tokenizer/job.h"

#include <stdio.h>

#define ADVICE "; to convert without that, use `pre_tokenizer` default"

/* XLM-R numbers its pieces as fairseq does: four tokens take the place of the first three. */
static gk_status renumber_for_fairseq(gk_vocab *vocab, gk_error *err)
{
    static const char *const first[] = {"<s>", "<pad>", "</s>", "<unk>"};
    GK_TRY(gk_vocab_shift(vocab, 1, err));
    for (size_t id = 0; id < GK_COUNT_OF(first); id++)
        GK_TRY(gk_vocab_put(vocab, id, gk_text_of(first[id]), id == 3 ? GK_TOKEN_UNKNOWN : GK_TOKEN_CONTROL, 0, err));
    return gk_vocab_put(vocab, vocab->count, gk_text_of("<mask>"), GK_TOKEN_CONTROL, 0, err);
}

/* T5's sentinels follow the pieces, in falling order, unless they are pieces or the settings list them. */
static gk_status add_sentinels(gk_tokenizer_job *job)
{
    const json_t *setting = json_object_get(job->settings, "extra_ids");
    const json_int_t count = setting ? json_integer_value(setting) : 100;
    if (json_object_get(job->settings, "added_tokens_decoder") || count > GK_MAX_TOKENS ||
        job->vocab.count + (uint64_t)count > job->request->n_rows)
        return GK_OK;
    for (json_int_t i = count; i-- > 0;) {
        char text[48];
        snprintf(text, sizeof text, "<extra_id_%d>", (int)i);
        GK_TRY(gk_vocab_put(&job->vocab, job->vocab.count, gk_text_of(text), GK_TOKEN_CONTROL, 0, job->err));
    }
    return GK_OK;
}

gk_status gk_tokenizer_extend_pieces(gk_tokenizer_job *job)
{
    const char *class_name = gk_tokenizer_class(job);
    if (class_name && gk_key_is_among(class_name, GK_KEYS("T5Tokenizer*", "MT5Tokenizer*"))) {
        GK_TRY(add_sentinels(job));
        return gk_tokenizer_imply(job, GK_SETTINGS("add_bos_token" : false, "add_eos_token" : true));
    }
    if (!class_name || !gk_starts_with(class_name, "XLMRobertaTokenizer"))
        return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, job->vocab_file,
                                 "the ids that the tokenizer class '%s' gives its pieces are unknown; save the "
                                 "tokenizer again with transformers, which writes " GK_TOKENIZER_JSON,
                                 class_name ? class_name : "");
    GK_TRY(renumber_for_fairseq(&job->vocab, job->err));
    return gk_tokenizer_imply(job, GK_FAIRSEQ_SETTINGS);
}

typedef struct reading {
    gk_sentencepiece *model;
    bool marks; /* spaces become GK_SPACE_MARK */
} reading;

/* Notes what a step does, or returns true for one that llama.cpp lacks. */
static bool is_beyond_llama(const json_t *step, void *context)
{
    reading *so_far = context;
    gk_sentencepiece *model = so_far->model;
    const json_t *content = json_object_get(step, "content");
    if (gk_step_is(step, "Precompiled"))
        return model->character_map.size > 0 ||
               !gk_put_base64(&model->character_map, gk_json_text(json_object_get(step, "precompiled_charsmap")));
    if (gk_step_is(step, "Metaspace")) {
        so_far->marks = gk_json_is(json_object_get(step, "replacement"), GK_SPACE_MARK);
        model->adds_space = gk_step_adds_space(step);
        return false;
    }
    const bool squeezes = gk_step_is(step, "WhitespaceSplit") ||
                          (gk_step_is(step, "Replace") && gk_json_is(gk_step_pattern(step, "Regex"), " {2,}") &&
                           (gk_json_is(content, " ") || gk_json_is(content, GK_SPACE_MARK)));
    model->squeezes_spaces = model->squeezes_spaces || squeezes;
    return !squeezes && !gk_step_is(step, "Strip") && !gk_step_is(step, "NFC");
}

static bool note_only(const json_t *step, void *context)
{
    is_beyond_llama(step, context);
    return false;
}

static gk_status read_steps(gk_tokenizer_job *job)
{
    const bool is_forced = job->request->pre_tokenizer != NULL;
    const json_t *steps = json_object_get(job->pipeline, "pre_tokenizer");
    reading found = {.model = &job->sentencepiece};
    gk_step_test *test = is_forced ? note_only : is_beyond_llama;
    const json_t *normalizer = gk_step_first(json_object_get(job->pipeline, "normalizer"), test, &found);
    if (normalizer)
        return gk_step_refuse(job, "normalizer", normalizer, ADVICE);
    if (gk_step_first(steps, test, &found) || (!found.marks && !is_forced))
        return gk_step_refuse(job, "pre-tokenizer", steps, ADVICE);
    if (!is_forced && json_is_true(json_object_get(json_object_get(job->pipeline, "model"), "byte_fallback")))
        return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, GK_TOKENIZER_JSON,
                                 "llama.cpp's Unigram has no 'byte_fallback'" ADVICE);
    return GK_OK;
}

static gk_status write_character_map(const gk_tokenizer_job *job)
{
    const gk_buffer *map = &job->sentencepiece.character_map;
    GK_TRY(gk_buffer_check(map, job->err));
    if (map->size == 0)
        return GK_OK;
    gk_cursor cursor = {.bytes = map->bytes, .size = map->size};
    if (sizeof(uint32_t) + (uint64_t)gk_cursor_u32(&cursor) >= map->size) /* the size of its trie */
        return GK_TOKENIZER_FAIL(job, GK_ERR_FORMAT, job->vocab_file, "its map of characters is damaged");
    return gk_writer_set(job->writer, "tokenizer.ggml.precompiled_charsmap", GK_VALUE_ARRAY,
                         &(gk_list){GK_VALUE_U8, map->size, map->bytes}, job->err);
}

gk_status gk_tokenizer_write_unigram(gk_tokenizer_job *job)
{
    GK_TRY(gk_tokenizer_expect_default(job, "Unigram"));
    if (!job->has_sentencepiece)
        GK_TRY(read_steps(job));
    else if (job->sentencepiece.space_is_suffix)
        return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, job->vocab_file,
                                 "the model ends words with their space, and llama.cpp starts them with it");
    GK_TRY(gk_tokenizer_write_names(job, "t5", "default"));
    GK_TRY(gk_tokenizer_write_switch(job, "tokenizer.ggml.add_space_prefix", job->sentencepiece.adds_space));
    GK_TRY(
        gk_tokenizer_write_switch(job, "tokenizer.ggml.remove_extra_whitespaces", job->sentencepiece.squeezes_spaces));
    return write_character_map(job);
}
