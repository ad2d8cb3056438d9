/* This file finds the tokens that have a role, such as BOS and EOS, and which of them are added around a text. */
#include "libgguf/container/keys.h"
#include "libgguf/container/writer.h"
#include "libgguf/tokenizer/job.h"

#include <inttypes.h>
#include <stdlib.h>

#define GENERATION_CONFIG "generation_config.json"
#define NONE GK_NOT_FOUND

typedef enum role {
    BOS,
    EOS,
    UNK,
    SEP,
    PAD,
    MASK,
    EOT,
    EOM,
    N_ROLES
} role;

static const struct {
    const char *by_text; /* the setting that gives its text */
    const char *by_id;   /* and its id */
    const char *key;
} roles[N_ROLES] = {
    [BOS] = {"bos_token", "bos_token_id", "tokenizer.ggml.bos_token_id"},
    [EOS] = {"eos_token", "eos_token_id", "tokenizer.ggml.eos_token_id"},
    [UNK] = {"unk_token", "unk_token_id", "tokenizer.ggml.unknown_token_id"},
    [SEP] = {"sep_token", "sep_token_id", "tokenizer.ggml.seperator_token_id"}, /* GGUF's spelling */
    [PAD] = {"pad_token", "pad_token_id", "tokenizer.ggml.padding_token_id"},
    [MASK] = {"mask_token", "mask_token_id", "tokenizer.ggml.mask_token_id"},
    [EOT] = {"eot_token", "eot_token_id", "tokenizer.ggml.eot_token_id"},
    [EOM] = {"eom_token", "eom_token_id", "tokenizer.ggml.eom_token_id"},
};

/* llama.cpp ends a reply at these, whatever the keys say. */
static const char *const known_stops[] = {
    "<|eot_id|>",      "<|eom_id|>", "<|im_end|>",         "<|end|>",  "<end_of_turn>",    "<|endoftext|>",
    "<|end_of_text|>", "<EOT>",      "<|return|>",         "<|call|>", "<|flush|>",        "<|calls|>",
    "[EOT]",           "[EOS]",      "<end_of_utterance>", "<turn|>",  "<|tool_response>", NULL};

/* The classes of transformers that rebuild their post-processor from add_bos_token and add_eos_token. */
static const char *const rebuilding_classes[] = {"Llama*", "CodeLlama*", "Gemma*", "GPTNeoX*", "Cohere*", NULL};

typedef struct assignment {
    const gk_tokenizer_job *job;
    json_t *generation;
    size_t ids[N_ROLES];
    bool adds[2];     /* BOS and EOS */
    size_t n_between; /* the tokens that go between two texts */
} assignment;

static bool is_written(const gk_tokenizer_job *job, uint64_t id)
{
    return id < job->request->n_rows && gk_vocab_at(&job->vocab, id);
}

/* A model cannot do without the tokens that start and end its texts. */
static gk_status assign_by_text(assignment *all, role which, const char *file, const json_t *settings)
{
    const gk_tokenizer_job *job = all->job;
    const gk_string text = gk_tokenizer_token_text(json_object_get(settings, roles[which].by_text));
    if (all->ids[which] != NONE || text.length == 0)
        return GK_OK;
    const size_t id = gk_vocab_find(&job->vocab, text);
    if (is_written(job, id))
        all->ids[which] = id;
    else if (id == NONE)
        return gk_folder_warn(job->folder, file, "%s '%.*s' is not in the vocabulary", roles[which].by_text,
                              GK_TOKEN_SHOWN(text));
    else if (which == BOS || which == EOS)
        return GK_TOKENIZER_FAIL(job, GK_ERR_FORMAT, file,
                                 "%s '%.*s' has the id %zu, but the embedding has %" PRIu64
                                 " rows: resize the embedding after adding tokens",
                                 roles[which].by_text, GK_TOKEN_SHOWN(text), id, job->request->n_rows);
    return GK_OK;
}

/* Returns NONE for null or a negative number, which mean no token, and for what it warns of. */
static size_t read_id(const assignment *all, role which, const char *file, const json_t *number)
{
    const json_int_t value = json_integer_value(number);
    if (!number || json_is_null(number) || value < 0)
        return NONE;
    if (!json_is_integer(number))
        gk_folder_warn(all->job->folder, file, "%s is not a whole number", roles[which].by_id);
    else if (!is_written(all->job, (uint64_t)value))
        gk_folder_warn(all->job->folder, file, "%s %" PRId64 " is not in the vocabulary", roles[which].by_id,
                       (int64_t)value);
    else
        return (size_t)value;
    return NONE;
}

/* A role's id or list of ids, or NULL. generate() goes by generation_config.json, and so do we. */
static const json_t *find_ids(const assignment *all, role which, const char **file)
{
    const json_t *config = all->job->request->config;
    const json_t *places[] = {all->generation, config, json_object_get(config, "text_config")};
    for (size_t i = 0; i < GK_COUNT_OF(places); i++) {
        const json_t *ids = json_object_get(places[i], roles[which].by_id);
        *file = i == 0 ? GENERATION_CONFIG : "config.json";
        if (ids && !json_is_null(ids))
            return ids;
    }
    return NULL;
}

static void assign_by_id(assignment *all, role which)
{
    const char *file;
    const json_t *ids = find_ids(all, which, &file);
    if (all->ids[which] == NONE)
        all->ids[which] = read_id(all, which, file, json_is_array(ids) ? json_array_get(ids, 0) : ids);
}

static void assign_if_free(assignment *all, role which, int64_t id)
{
    if (all->ids[which] == NONE && id >= 0 && is_written(all->job, (uint64_t)id))
        all->ids[which] = (size_t)id;
}

static void assign_by_vocabulary(assignment *all)
{
    const gk_tokenizer_job *job = all->job;
    for (size_t id = 0; id < job->vocab.count; id++)
        if (job->vocab.tokens[id].type == GK_TOKEN_UNKNOWN)
            assign_if_free(all, UNK, (int64_t)id);
    if (job->has_sentencepiece) {
        assign_if_free(all, BOS, job->sentencepiece.bos);
        assign_if_free(all, EOS, job->sentencepiece.eos);
        assign_if_free(all, PAD, job->sentencepiece.pad);
    }
}

/* Makes llama.cpp end a reply at a token. Besides EOS, GGUF has two keys for that. */
static void add_stop(assignment *all, const char *file, size_t id)
{
    if (id == NONE || id == all->ids[EOS] || id == all->ids[EOT] || id == all->ids[EOM])
        return;
    const gk_string text = all->job->vocab.tokens[id].text;
    if (gk_key_is_among(text.data, known_stops))
        return;
    if (all->ids[EOT] != NONE && all->ids[EOM] != NONE)
        gk_folder_warn(all->job->folder, file, "GGUF has no key left to make '%.*s' end a reply", GK_TOKEN_SHOWN(text));
    else
        all->ids[all->ids[EOT] == NONE ? EOT : EOM] = id;
}

static void add_stops(assignment *all)
{
    const char *file;
    const json_t *ids = find_ids(all, EOS, &file);
    for (size_t i = 0; i < (json_is_array(ids) ? json_array_size(ids) : 1); i++) {
        const size_t id = read_id(all, EOS, file, json_is_array(ids) ? json_array_get(ids, i) : ids);
        if (all->ids[EOS] == NONE)
            all->ids[EOS] = id;
        add_stop(all, file, id);
    }
}

/* llama.cpp can add only BOS before a text and EOS after it, so a token that the post-processor adds gets that role. */
static gk_status add_to_texts(assignment *all, role which, const json_t *number)
{
    const uint64_t id = (uint64_t)json_integer_value(number);
    if (!json_is_integer(number) || !is_written(all->job, id))
        return GK_TOKENIZER_FAIL(all->job, GK_ERR_FORMAT, GK_TOKENIZER_JSON,
                                 "the post-processor adds a token that the vocabulary or the embedding lacks");
    if (all->adds[which])
        return gk_folder_warn(all->job->folder, GK_TOKENIZER_JSON,
                              "llama.cpp adds only the first token that the post-processor puts %s a text",
                              which == BOS ? "before" : "after");
    const size_t former = all->ids[which];
    all->adds[which] = true;
    all->ids[which] = (size_t)id;
    if (which == EOS)
        add_stop(all, GK_TOKENIZER_JSON, former);
    return GK_OK;
}

/* For a reranker, llama.cpp can put EOS and then SEP between the query and the document. */
static void read_pair(assignment *all, const json_t *template)
{
    const json_t *items = json_object_get(template, "pair");
    size_t n_texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *special = json_object_get(json_array_get(items, i), "SpecialToken");
        n_texts += !special;
        if (!special || n_texts != 1)
            continue;
        const gk_string name = gk_json_text(json_object_get(special, "id"));
        const size_t id = name.data ? gk_vocab_find(&all->job->vocab, name) : NONE;
        all->n_between += id != NONE && (id == all->ids[SEP] || id == all->ids[EOS]);
    }
}

static gk_status read_processor(assignment *all)
{
    const json_t *steps = json_object_get(all->job->pipeline, "post_processor");
    const json_t *pair = gk_step_find(steps, "RobertaProcessing");
    pair = pair ? pair : gk_step_find(steps, "BertProcessing");
    if (pair) {
        all->n_between = gk_step_is(pair, "RobertaProcessing") ? 2 : 1;
        GK_TRY(add_to_texts(all, BOS, json_array_get(json_object_get(pair, "cls"), 1)));
        return add_to_texts(all, EOS, json_array_get(json_object_get(pair, "sep"), 1));
    }
    const json_t *template = gk_step_find(steps, "TemplateProcessing");
    const json_t *items = json_object_get(template, "single");
    read_pair(all, template);
    role side = BOS;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *special = json_object_get(json_array_get(items, i), "SpecialToken");
        if (!special) {
            side = EOS;
            continue;
        }
        const char *name = json_string_value(json_object_get(special, "id"));
        const json_t *ids = json_object_get(json_object_get(json_object_get(template, "special_tokens"), name), "ids");
        for (size_t k = 0; k == 0 || k < json_array_size(ids); k++)
            GK_TRY(add_to_texts(all, side, json_array_get(ids, k)));
    }
    return GK_OK;
}

static gk_status read_add_setting(assignment *all, role which, const char *name)
{
    const json_t *setting = json_object_get(all->job->settings, name);
    if (!json_is_boolean(setting) || json_is_true(setting) == all->adds[which])
        return GK_OK;
    const char *class_name = json_string_value(json_object_get(all->job->settings, "tokenizer_class"));
    if (all->job->pipeline && !(class_name && gk_key_is_among(class_name, rebuilding_classes)))
        return gk_folder_warn(all->job->folder, GK_TOKENIZER_CONFIG,
                              "%s is not used, since the post-processor in " GK_TOKENIZER_JSON " says otherwise", name);
    if (json_is_true(setting) && all->ids[which] == NONE)
        return GK_TOKENIZER_FAIL(all->job, GK_ERR_FORMAT, GK_TOKENIZER_CONFIG, "%s is true, but there is no %s", name,
                                 roles[which].by_text);
    all->adds[which] = json_is_true(setting);
    return GK_OK;
}

/* llama.cpp puts BOS before every WordPiece text, and SEP after it. */
static gk_status frame_wordpiece(assignment *all)
{
    const gk_tokenizer_job *job = all->job;
    if (!job->pipeline) {
        const gk_string first = gk_tokenizer_token_text(json_object_get(job->settings, "cls_token"));
        const gk_string named =
            first.data ? first : gk_tokenizer_token_text(json_object_get(job->specials, "cls_token"));
        all->ids[BOS] = named.data ? gk_vocab_find(&job->vocab, named) : NONE;
        all->ids[EOS] = all->ids[SEP];
        all->adds[BOS] = all->adds[EOS] = true;
        all->n_between = 1;
    }
    all->ids[SEP] = all->ids[EOS];
    if (all->adds[BOS] && all->adds[EOS] && is_written(job, all->ids[BOS]) && all->ids[EOS] != NONE &&
        all->ids[UNK] != NONE)
        return GK_OK;
    return GK_TOKENIZER_FAIL(
        job, GK_ERR_UNSUPPORTED, job->vocab_file,
        "llama.cpp's WordPiece needs a token before each text, one after it and one for unknown words");
}

static gk_status assign_all(assignment *all)
{
    const gk_tokenizer_job *job = all->job;
    for (role which = 0; which < N_ROLES; which++) {
        all->ids[which] = NONE;
        GK_TRY(assign_by_text(all, which, GK_TOKENIZER_CONFIG, job->settings));
        GK_TRY(assign_by_text(all, which, GK_SPECIAL_TOKENS_MAP, job->specials));
        if (which != EOS)
            assign_by_id(all, which);
    }
    add_stops(all);
    assign_by_vocabulary(all);

    GK_TRY(read_processor(all));
    if (job->kind == GK_VOCAB_WORDPIECE)
        return frame_wordpiece(all);
    if (!job->pipeline) { /* as LlamaTokenizer and GemmaTokenizer do */
        all->adds[BOS] = job->has_sentencepiece && all->ids[BOS] != NONE;
        all->n_between = json_is_true(json_object_get(job->settings, "add_sep_token")) ? 2 : 0;
    }
    if (job->forces_bos && all->ids[BOS] == NONE)
        return GK_TOKENIZER_FAIL(job, GK_ERR_FORMAT, GK_TOKENIZER_CONFIG,
                                 "llama.cpp's '%s' starts every text with BOS, but there is no bos_token",
                                 job->marked_name);
    if (job->forces_bos)
        all->adds[BOS] = true;
    else
        GK_TRY(read_add_setting(all, BOS, "add_bos_token"));
    GK_TRY(read_add_setting(all, EOS, "add_eos_token"));
    if (all->ids[EOS] != NONE)
        return GK_OK;
    return gk_folder_warn(job->folder, GK_TOKENIZER_CONFIG, "no file names an eos_token, so llama.cpp will guess one");
}

/* The tokens that generate() never draws. llama.cpp passes over an id that it lacks. */
static gk_status write_suppressed(const assignment *all)
{
    const gk_tokenizer_job *job = all->job;
    const json_t *listed = json_object_get(all->generation, "suppress_tokens");
    gk_buffer ids = {0};
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const json_t *id = json_array_get(listed, i);
        if (json_is_integer(id) && (uint64_t)json_integer_value(id) < job->request->n_rows)
            gk_put_u32(&ids, (uint32_t)json_integer_value(id));
    }
    gk_status status = gk_buffer_check(&ids, job->err);
    if (status == GK_OK && ids.size > 0)
        status = gk_writer_set(job->writer, "tokenizer.ggml.suppress_tokens", GK_VALUE_ARRAY,
                               &(gk_list){GK_VALUE_I32, ids.size / sizeof(int32_t), ids.bytes}, job->err);
    free(ids.bytes);
    return status;
}

static gk_status write_ids(const assignment *all)
{
    const gk_tokenizer_job *job = all->job;
    for (role which = 0; which < N_ROLES; which++)
        if (all->ids[which] != NONE)
            GK_TRY(gk_writer_set_u32(job->writer, roles[which].key, (uint32_t)all->ids[which], job->err));
    return GK_OK;
}

static gk_status write_all(assignment *all)
{
    const gk_tokenizer_job *job = all->job;
    GK_TRY(assign_all(all));
    const bool adds_separator = all->n_between > all->adds[EOS];
    if (adds_separator && all->ids[SEP] == NONE)
        all->ids[SEP] = all->ids[EOS];
    GK_TRY(write_ids(all));
    GK_TRY(gk_tokenizer_write_switch(job, "tokenizer.ggml.add_bos_token", all->adds[BOS]));
    GK_TRY(gk_tokenizer_write_switch(job, "tokenizer.ggml.add_eos_token", all->adds[EOS]));
    if (all->n_between > 0)
        GK_TRY(gk_tokenizer_write_switch(job, "tokenizer.ggml.add_sep_token", adds_separator));
    return write_suppressed(all);
}

/* A token that the model adds to every text keeps its role, as it does in add_to_texts(). Its former EOS still ends a
 * reply, as it does under the base's generation_config.json. */
static gk_status replace_all(assignment *all)
{
    const gk_tokenizer_job *job = all->job;
    size_t former[N_ROLES];
    for (role which = 0; which < N_ROLES; which++) {
        const uint64_t id = gk_value_uint_or(gk_writer_find_value(job->writer, roles[which].key), UINT64_MAX);
        former[which] = is_written(job, id) ? (size_t)id : NONE;
        all->ids[which] = NONE;
        GK_TRY(assign_by_text(all, which, GK_TOKENIZER_CONFIG, job->settings));
        GK_TRY(assign_by_text(all, which, GK_SPECIAL_TOKENS_MAP, job->specials));
        all->ids[which] = all->ids[which] == NONE ? former[which] : all->ids[which];
    }
    const size_t named_end = all->ids[EOS];
    for (role which = BOS; which <= EOS; which++) {
        const char *key = which == BOS ? "tokenizer.ggml.add_bos_token" : "tokenizer.ggml.add_eos_token";
        const char *name = strrchr(key, '.') + 1;
        const json_t *setting = json_object_get(job->settings, name);
        const bool is_stated = gk_value_bool(gk_writer_find_value(job->writer, key), &all->adds[which]);
        if (is_stated && json_is_boolean(setting) && json_is_true(setting) != all->adds[which])
            gk_folder_warn(job->folder, GK_TOKENIZER_CONFIG,
                           "%s is not used, since the model says otherwise (`key_overrides` sets %s)", name, key);
        if (which == BOS && all->adds[BOS] && all->ids[BOS] != former[BOS])
            gk_folder_warn(job->folder, GK_TOKENIZER_CONFIG,
                           "bos_token is not used, since the model starts each text with another (`key_overrides` "
                           "sets %s)",
                           roles[BOS].key);
        all->ids[which] = all->adds[which] ? former[which] : all->ids[which];
    }
    add_stop(all, GK_TOKENIZER_CONFIG, named_end);
    add_stop(all, GK_TOKENIZER_CONFIG, former[EOS]);
    add_stops(all);
    GK_TRY(write_ids(all));
    return write_suppressed(all);
}

static gk_status run(const gk_tokenizer_job *job, gk_status (*write)(assignment *all))
{
    assignment all = {.job = job};
    GK_TRY(gk_folder_json(job->folder, GENERATION_CONFIG, GK_OPTIONAL, &all.generation, job->err));
    const gk_status status = write(&all);
    json_decref(all.generation);
    return status;
}

gk_status gk_tokenizer_write_specials(const gk_tokenizer_job *job)
{
    return run(job, write_all);
}

gk_status gk_tokenizer_replace_specials(const gk_tokenizer_job *job)
{
    return run(job, replace_all);
}
