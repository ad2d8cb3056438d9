/* This file finds the tokens that have a role, such as BOS and EOS, and which of them are added around a text. */
#include "libgguf/tokenizer/steps.h"

#include <inttypes.h>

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
    "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>", "<EOT>",
};

/* The classes of transformers that rebuild their post-processor from add_bos_token and add_eos_token. */
static const char *const rebuilding_classes[] = {"Llama", "CodeLlama", "Gemma", "GPTNeoX", "Cohere"};

typedef struct casting {
    const gk_tokenizer_job *job;
    json_t *generation;
    size_t ids[N_ROLES];
    bool adds[2]; /* BOS and EOS */
} casting;

static bool is_written(const gk_tokenizer_job *job, uint64_t id)
{
    return id < job->request->n_rows && gk_vocab_at(&job->vocab, id);
}

/* A model cannot do without the tokens that start and end its texts. */
static gk_status assign_role_by_text(casting *cast, role which, const char *file, const json_t *settings)
{
    const gk_tokenizer_job *job = cast->job;
    const gk_string text = gk_tokenizer_token_text(json_object_get(settings, roles[which].by_text));
    if (cast->ids[which] != NONE || text.length == 0)
        return GK_OK;
    const size_t id = gk_vocab_find(&job->vocab, text);
    if (is_written(job, id))
        cast->ids[which] = id;
    else if (id == NONE)
        return gk_tokenizer_warn(job, file, "%s '%.*s' is not in the vocabulary", roles[which].by_text,
                                 GK_TOKEN_SHOWN(text));
    else if (which == BOS || which == EOS)
        return gk_tokenizer_fail(job, GK_ERR_FORMAT, file,
                                 "%s '%.*s' has the id %zu, but the embedding has %" PRIu64
                                 " rows: resize the embedding after adding tokens",
                                 roles[which].by_text, GK_TOKEN_SHOWN(text), id, job->request->n_rows);
    return GK_OK;
}

/* Sets *id to NONE for null or a negative number, which mean no token, and for what it warns of. */
static gk_status read_id(const casting *cast, role which, const char *file, const json_t *number, size_t *id)
{
    *id = NONE;
    const json_int_t value = json_integer_value(number);
    if (!number || json_is_null(number) || value < 0)
        return GK_OK;
    if (!json_is_integer(number))
        return gk_tokenizer_warn(cast->job, file, "%s is not a whole number", roles[which].by_id);
    if (!is_written(cast->job, (uint64_t)value))
        return gk_tokenizer_warn(cast->job, file, "%s %" PRId64 " is not in the vocabulary", roles[which].by_id,
                                 (int64_t)value);
    *id = (size_t)value;
    return GK_OK;
}

/* A role's id or list of ids, or NULL. generate() goes by generation_config.json, and so do we. */
static const json_t *find_ids(const casting *cast, role which, const char **file)
{
    const json_t *config = cast->job->request->config;
    const json_t *places[] = {cast->generation, config, json_object_get(config, "text_config")};
    for (size_t i = 0; i < GK_COUNT_OF(places); i++) {
        const json_t *ids = json_object_get(places[i], roles[which].by_id);
        *file = i == 0 ? GENERATION_CONFIG : "config.json";
        if (ids && !json_is_null(ids))
            return ids;
    }
    return NULL;
}

static gk_status cast_by_id(casting *cast, role which)
{
    const char *file;
    const json_t *ids = find_ids(cast, which, &file);
    if (cast->ids[which] != NONE)
        return GK_OK;
    return read_id(cast, which, file, json_is_array(ids) ? json_array_get(ids, 0) : ids, &cast->ids[which]);
}

static void cast_if_open(casting *cast, role which, int64_t id)
{
    if (cast->ids[which] == NONE && id >= 0 && is_written(cast->job, (uint64_t)id))
        cast->ids[which] = (size_t)id;
}

static void cast_by_vocabulary(casting *cast)
{
    const gk_tokenizer_job *job = cast->job;
    for (size_t id = 0; id < job->vocab.count; id++)
        if (job->vocab.tokens[id].type == GK_TOKEN_UNKNOWN)
            cast_if_open(cast, UNK, (int64_t)id);
    if (job->has_sentencepiece) {
        cast_if_open(cast, BOS, job->sentencepiece.bos);
        cast_if_open(cast, EOS, job->sentencepiece.eos);
        cast_if_open(cast, PAD, job->sentencepiece.pad);
    }
}

/* Makes llama.cpp end a reply at a token. Besides EOS, GGUF has two keys for that. */
static gk_status add_stop(casting *cast, const char *file, size_t id)
{
    if (id == NONE || id == cast->ids[EOS] || id == cast->ids[EOT] || id == cast->ids[EOM])
        return GK_OK;
    const gk_string text = cast->job->vocab.tokens[id].text;
    for (size_t i = 0; i < GK_COUNT_OF(known_stops); i++)
        if (gk_same_text(text, gk_text_of(known_stops[i])))
            return GK_OK;
    if (cast->ids[EOT] != NONE && cast->ids[EOM] != NONE)
        return gk_tokenizer_warn(cast->job, file, "GGUF has no key left to make '%.*s' end a reply",
                                 GK_TOKEN_SHOWN(text));
    cast->ids[cast->ids[EOT] == NONE ? EOT : EOM] = id;
    return GK_OK;
}

static gk_status add_stops(casting *cast)
{
    const char *file;
    const json_t *ids = find_ids(cast, EOS, &file);
    for (size_t i = 0; i < (json_is_array(ids) ? json_array_size(ids) : 1); i++) {
        size_t id;
        GK_TRY(read_id(cast, EOS, file, json_is_array(ids) ? json_array_get(ids, i) : ids, &id));
        if (cast->ids[EOS] == NONE)
            cast->ids[EOS] = id;
        GK_TRY(add_stop(cast, file, id));
    }
    return GK_OK;
}

/* llama.cpp can add only BOS before a text and EOS after it, so a token that the post-processor adds gets that role. */
static gk_status frame_with(casting *cast, role which, const json_t *number)
{
    const uint64_t id = (uint64_t)json_integer_value(number);
    if (!json_is_integer(number) || !is_written(cast->job, id))
        return gk_tokenizer_fail(cast->job, GK_ERR_FORMAT, GK_TOKENIZER_JSON,
                                 "the post-processor adds a token that the vocabulary or the embedding lacks");
    if (cast->adds[which])
        return gk_tokenizer_warn(cast->job, GK_TOKENIZER_JSON,
                                 "llama.cpp adds only the first token that the post-processor puts %s a text",
                                 which == BOS ? "before" : "after");
    const size_t former = cast->ids[which];
    cast->adds[which] = true;
    cast->ids[which] = (size_t)id;
    return which == EOS ? add_stop(cast, GK_TOKENIZER_JSON, former) : GK_OK;
}

static gk_status frame_by_processor(casting *cast)
{
    const json_t *steps = json_object_get(cast->job->pipeline, "post_processor");
    const json_t *pair = gk_step_find(steps, "RobertaProcessing");
    pair = pair ? pair : gk_step_find(steps, "BertProcessing");
    if (pair) {
        GK_TRY(frame_with(cast, BOS, json_array_get(json_object_get(pair, "cls"), 1)));
        return frame_with(cast, EOS, json_array_get(json_object_get(pair, "sep"), 1));
    }
    const json_t *template = gk_step_find(steps, "TemplateProcessing");
    const json_t *items = json_object_get(template, "single");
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
            GK_TRY(frame_with(cast, side, json_array_get(ids, k)));
    }
    return GK_OK;
}

static bool settings_rule(const gk_tokenizer_job *job)
{
    const char *name = json_string_value(json_object_get(job->settings, "tokenizer_class"));
    for (size_t i = 0; name && i < GK_COUNT_OF(rebuilding_classes); i++)
        if (strncmp(name, rebuilding_classes[i], strlen(rebuilding_classes[i])) == 0)
            return true;
    return !job->pipeline;
}

static gk_status frame_by_setting(casting *cast, role which, const char *name)
{
    const json_t *setting = json_object_get(cast->job->settings, name);
    if (!json_is_boolean(setting) || json_is_true(setting) == cast->adds[which])
        return GK_OK;
    if (!settings_rule(cast->job))
        return gk_tokenizer_warn(cast->job, GK_TOKENIZER_CONFIG,
                                 "%s is not used, since the post-processor in " GK_TOKENIZER_JSON " says otherwise",
                                 name);
    if (json_is_true(setting) && cast->ids[which] == NONE)
        return gk_tokenizer_fail(cast->job, GK_ERR_FORMAT, GK_TOKENIZER_CONFIG, "%s is true, but there is no %s", name,
                                 roles[which].by_text);
    cast->adds[which] = json_is_true(setting);
    return GK_OK;
}

static gk_status cast_all(casting *cast)
{
    const gk_tokenizer_job *job = cast->job;
    for (role which = 0; which < N_ROLES; which++) {
        cast->ids[which] = NONE;
        GK_TRY(assign_role_by_text(cast, which, GK_TOKENIZER_CONFIG, job->settings));
        GK_TRY(assign_role_by_text(cast, which, GK_SPECIAL_TOKENS_MAP, job->specials));
        if (which != EOS)
            GK_TRY(cast_by_id(cast, which));
    }
    GK_TRY(add_stops(cast));
    cast_by_vocabulary(cast);

    GK_TRY(frame_by_processor(cast));
    if (!job->pipeline) /* as LlamaTokenizer and GemmaTokenizer do */
        cast->adds[BOS] = job->has_sentencepiece && cast->ids[BOS] != NONE;
    GK_TRY(frame_by_setting(cast, BOS, "add_bos_token"));
    GK_TRY(frame_by_setting(cast, EOS, "add_eos_token"));
    if (cast->ids[EOS] != NONE)
        return GK_OK;
    return gk_tokenizer_warn(job, GK_TOKENIZER_CONFIG, "no file names an eos_token, so llama.cpp will guess one");
}

static gk_status write_all(const casting *cast, gk_writer *writer, gk_error *err)
{
    for (role which = 0; which < N_ROLES; which++)
        if (cast->ids[which] != NONE)
            GK_TRY(gk_writer_set_u32(writer, roles[which].key, (uint32_t)cast->ids[which], err));
    GK_TRY(gk_writer_set(writer, "tokenizer.ggml.add_bos_token", GK_VALUE_BOOL, &cast->adds[BOS], err));
    return gk_writer_set(writer, "tokenizer.ggml.add_eos_token", GK_VALUE_BOOL, &cast->adds[EOS], err);
}

gk_status gk_tokenizer_write_specials(const gk_tokenizer_job *job)
{
    casting cast = {.job = job};
    GK_TRY(gk_folder_json(job->request->folder, GENERATION_CONFIG, GK_OPTIONAL, &cast.generation, job->err));
    const gk_status status = cast_all(&cast);
    json_decref(cast.generation);
    return status == GK_OK ? write_all(&cast, job->writer, job->err) : status;
}
