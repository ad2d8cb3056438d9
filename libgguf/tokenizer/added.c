/* Up to three files list a tokenizer's added tokens. Where they disagree, the file that is read first wins. */
#include "libgguf/base/text.h"
#include "libgguf/tokenizer/job.h"

#include <inttypes.h>
#include <stdlib.h>

#define ADDED_SCORE (-1000.0F) /* as in llama.cpp's converter */

/* Checkpoints often fail to mark these as special. The spellings are those that llama.cpp's converter looks for. */
static bool looks_special(gk_string text)
{
    /* The second has U+FF5C, the wide bar. */
    return gk_key_is_among(text.data,
                           GK_KEYS("<|*|>", "<\uff5c*\uff5c>", "<unused*>", "<pad>", "<mask>", "<2mass>", "[@BOS@]"));
}

static void mark(gk_token *token, const char *file, bool special)
{
    token->added_by = token->added_by ? token->added_by : file;
    if (token->type == GK_TOKEN_UNKNOWN || token->type == GK_TOKEN_BYTE || token->type == GK_TOKEN_CONTROL)
        return;
    token->type = special || looks_special(token->text) ? GK_TOKEN_CONTROL : GK_TOKEN_USER_DEFINED;
}

/* llama.cpp looks for user-defined tokens in the text before it marks the spaces. */
static void unmark_spaces(gk_token *token)
{
    char *text = (char *)token->text.data;
    size_t length = 0;
    for (size_t at = 0; at < token->text.length;) {
        const bool is_mark = strncmp(text + at, GK_SPACE_MARK, strlen(GK_SPACE_MARK)) == 0;
        text[length++] = (char)(is_mark ? ' ' : text[at]);
        at += is_mark ? strlen(GK_SPACE_MARK) : 1;
    }
    text[length] = 0;
    token->text.length = length;
}

static bool is_same_but_for_marks(gk_string kept, gk_string listed)
{
    const char *at = listed.data;
    for (size_t i = 0; i < kept.length; i++) {
        if (!(kept.data[i] == ' ' && gk_skip_prefix(&at, GK_SPACE_MARK)) && (!*at || *at++ != kept.data[i]))
            return gk_same_text(kept, listed);
    }
    return !*at;
}

static gk_status replace(gk_tokenizer_job *job, const char *file, uint64_t id, gk_string text, bool special)
{
    gk_token *token = gk_vocab_at(&job->vocab, id);
    if (token && (token->added_by || is_same_but_for_marks(token->text, text))) {
        token->added_by = token->added_by ? token->added_by : file;
        return GK_OK;
    }
    if (token && (token->type == GK_TOKEN_NORMAL || token->type == GK_TOKEN_BYTE))
        return gk_folder_warn(job->folder, file,
                              "token %" PRIu64 " is '%.*s' here and '%.*s' in the model; the second is kept", id,
                              GK_TOKEN_SHOWN(text), GK_TOKEN_SHOWN(token->text));
    const gk_status status = gk_vocab_put(&job->vocab, id, text, GK_TOKEN_NORMAL, ADDED_SCORE, job->err);
    GK_TRY(gk_folder_blame(job->folder, file, status, job->err));
    mark(token = &job->vocab.tokens[id], file, special);
    if (token->type == GK_TOKEN_USER_DEFINED && job->kind != GK_VOCAB_BYTES)
        unmark_spaces(token);
    job->has_new_tokens = true;
    return GK_OK;
}

static gk_status add(gk_tokenizer_job *job, const char *file, uint64_t id, gk_string text, bool special)
{
    if (job->is_tuning)
        return replace(job, file, id, text, special);
    const gk_token *old = gk_vocab_at(&job->vocab, id);
    if (old && !gk_same_text(old->text, text)) {
        const char *other = old->added_by ? old->added_by : job->vocab_file;
        if (strcmp(other, file) == 0)
            return GK_TOKENIZER_FAIL(job, GK_ERR_FORMAT, file, "tokens '%.*s' and '%.*s' both have the id %" PRIu64,
                                     GK_TOKEN_SHOWN(old->text), GK_TOKEN_SHOWN(text), id);
        /* SentencePiece reserves some pieces so that added tokens can take their place. */
        const bool stays = old->added_by || !job->has_sentencepiece;
        if (stays || old->type == GK_TOKEN_NORMAL)
            gk_folder_warn(job->folder, file, "token %" PRIu64 " is '%.*s' here and '%.*s' in %s; the %s is kept", id,
                           GK_TOKEN_SHOWN(text), GK_TOKEN_SHOWN(old->text), other, stays ? "second" : "first");
        if (stays)
            return GK_OK;
        old = NULL;
    }
    if (!old) {
        const gk_status status = gk_vocab_put(&job->vocab, id, text, GK_TOKEN_NORMAL, ADDED_SCORE, job->err);
        GK_TRY(gk_folder_blame(job->folder, file, status, job->err));
    }
    mark(&job->vocab.tokens[id], file, special);
    return GK_OK;
}

/* Where the first token was seen that asks for what llama.cpp does not do. */
typedef struct odd_token {
    const char *file;
    gk_string text;
} odd_token;

static gk_status add_entry(gk_tokenizer_job *job, const char *file, int64_t id, const json_t *entry, odd_token *odd)
{
    const gk_string text = gk_tokenizer_token_text(entry);
    if (id < 0 || text.length == 0)
        return GK_TOKENIZER_FAIL(job, GK_ERR_FORMAT, file, "an added token lacks its id or its content");
    const bool strips_right = job->kind == GK_VOCAB_SCORED && job->request->strips_blanks;
    const bool is_mask = gk_key_is_among(text.data, GK_KEYS("<mask>", "[MASK]")); /* which llama.cpp never fills */
    if (!odd->file && !is_mask &&
        (json_is_true(json_object_get(entry, "lstrip")) || json_is_true(json_object_get(entry, "single_word")) ||
         (json_is_true(json_object_get(entry, "rstrip")) && !strips_right)))
        *odd = (odd_token){file, text};
    GK_TRY(add(job, file, (uint64_t)id, text, json_is_true(json_object_get(entry, "special"))));
    job->vocab.tokens[id].is_matched_late |= json_is_true(json_object_get(entry, "normalized"));
    return GK_OK;
}

static gk_status add_described(gk_tokenizer_job *job)
{
    odd_token odd = {0};
    const json_t *listed = json_object_get(job->pipeline, "added_tokens");
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const json_t *entry = json_array_get(listed, i);
        const json_t *id = json_object_get(entry, "id");
        GK_TRY(add_entry(job, GK_TOKENIZER_JSON, json_is_integer(id) ? json_integer_value(id) : -1, entry, &odd));
    }
    json_t *by_id = json_object_get(job->settings, "added_tokens_decoder");
    for (void *next = json_object_iter(by_id); next; next = json_object_iter_next(by_id, next)) {
        const char *digits = json_object_iter_key(next);
        char *end;
        const int64_t id = strtoll(digits, &end, 10);
        GK_TRY(add_entry(job, GK_TOKENIZER_CONFIG, *digits && !*end ? id : -1, json_object_iter_value(next), &odd));
    }
    if (!odd.file || (job->is_tuning && !job->has_new_tokens))
        return GK_OK;
    return gk_folder_warn(job->folder, odd.file,
                          "GGUF cannot hold lstrip, rstrip or single_word, so text beside tokens such as '%.*s' may "
                          "get other ids",
                          GK_TOKEN_SHOWN(odd.text));
}

static gk_status add_listed(gk_tokenizer_job *job)
{
    static const char file[] = "added_tokens.json";
    gk_string text;
    GK_TRY(gk_folder_text(job->folder, file, GK_OPTIONAL, &text, job->err));
    if (!text.data)
        return GK_OK;
    gk_vocab listed = {0};
    gk_status status = gk_parse_vocab_json(text, &listed, job->err);
    gk_folder_blame(job->folder, file, status, job->err);
    for (size_t id = 0; status == GK_OK && id < listed.count; id++)
        if (gk_vocab_at(&listed, id))
            status = add(job, file, id, listed.tokens[id].text, false);
    gk_vocab_free(&listed);
    return status;
}

/* A token of one character is never marked as special, because some checkpoints pad with "!" and llama.cpp never prints
 * a control token. */
static void mark_named(gk_tokenizer_job *job, const char *file, gk_string text)
{
    uint32_t code;
    const bool is_longer = text.length > 0 && gk_utf8_decode(text.data, text.length, &code) < text.length;
    const size_t id = is_longer ? gk_vocab_find(&job->vocab, text) : GK_NOT_FOUND;
    if (id != GK_NOT_FOUND)
        mark(&job->vocab.tokens[id], file, true);
}

/* As in transformers, a token is special too if the settings name it. The older files have no other way to say so. */
static void mark_all_named(gk_tokenizer_job *job, const char *file, const json_t *settings)
{
    static const char *const singles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                          "pad_token", "cls_token", "mask_token"};
    static const char *const lists[] = {"additional_special_tokens", "extra_special_tokens"};
    for (size_t i = 0; i < GK_COUNT_OF(singles); i++)
        mark_named(job, file, gk_tokenizer_token_text(json_object_get(settings, singles[i])));
    for (size_t i = 0; i < GK_COUNT_OF(lists); i++) {
        const json_t *list = json_object_get(settings, lists[i]);
        for (size_t k = 0; k < json_array_size(list); k++)
            mark_named(job, file, gk_tokenizer_token_text(json_array_get(list, k)));
    }
}

static void settle_marks(const gk_tokenizer_job *job, gk_token *token)
{
    if (job->kind == GK_VOCAB_MARKED && token->score != ADDED_SCORE &&
        !token->is_matched_late) /* the merges need it as it is spelt */
        token->type = GK_TOKEN_NORMAL;
    else if (job->kind != GK_VOCAB_BYTES)
        unmark_spaces(token);
}

/* llama.cpp reads a token up to its first NUL. It gives a name to a token that is then empty, but any other could
 * collide with a shorter token and abort the load. */
static void drop_if_cut(gk_tokenizer_job *job, size_t id)
{
    gk_token *token = &job->vocab.tokens[id];
    if (token->text.data[0] == 0 || strlen(token->text.data) == token->text.length)
        return;
    gk_folder_warn(job->folder, token->added_by ? token->added_by : job->vocab_file,
                   "token %zu is left out, since llama.cpp would cut it at a NUL, to '%s'", id, token->text.data);
    gk_vocab_drop(&job->vocab, id);
}

gk_status gk_tokenizer_add_tokens(gk_tokenizer_job *job)
{
    GK_TRY(add_described(job));
    GK_TRY(add_listed(job));
    GK_TRY(gk_vocab_index(&job->vocab, job->folder, job->vocab_file, job->err));
    mark_all_named(job, GK_TOKENIZER_CONFIG, job->settings);
    mark_all_named(job, GK_SPECIAL_TOKENS_MAP, job->specials);
    if (strcmp(job->vocab_file, "vocab.json") == 0) /* the classes that read it name this one by default */
        mark_named(job, job->vocab_file, gk_text_of("<|endoftext|>"));
    for (size_t id = 0; id < job->vocab.count; id++) {
        gk_token *token = gk_vocab_at(&job->vocab, id);
        if (!token)
            continue;
        if (token->type == GK_TOKEN_USER_DEFINED && strstr(token->text.data, GK_SPACE_MARK))
            settle_marks(job, token);
        drop_if_cut(job, id);
    }
    return gk_vocab_index(&job->vocab, job->folder, job->vocab_file, job->err);
}

gk_status gk_tokenizer_replace_tokens(gk_tokenizer_job *job)
{
    GK_TRY(add_described(job));
    GK_TRY(add_listed(job));
    return gk_vocab_index(&job->vocab, job->folder, job->vocab_file, job->err);
}
