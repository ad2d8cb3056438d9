/* Vocabularies that list byte strings in Base64 by their rank, and have no merges: tiktoken's, and Mistral's
 * tekken.json. The facts of the latter are from Mistral's package mistral-common. */
#include "libgguf/tokenizer/job.h"

#include <stdio.h>
#include <stdlib.h>

bool gk_put_base64(gk_buffer *out, gk_string text)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    while (text.length > 0 && text.data[text.length - 1] == '=')
        text.length--;
    uint32_t bits = 0;
    for (size_t i = 0; i < text.length; i++) {
        const char *digit = memchr(digits, text.data[i], sizeof digits - 1);
        if (!digit)
            return false;
        bits = bits << 6 | (uint32_t)(digit - digits);
        if (i % 4 > 0)
            gk_put_bytes(out, &(uint8_t){(uint8_t)(bits >> (6 - 2 * (i % 4)))}, 1);
    }
    return text.length % 4 != 1;
}

/* Byte-level BPE spells the bytes that print as themselves, and the others, in order, as U+0100 and on. */
static size_t spell_byte(unsigned byte, char *out)
{
    if (byte > ' ' && byte < 0x7f) {
        *out = (char)byte;
        return 1;
    }
    const unsigned code = byte <= ' ' ? 0x100 + byte : byte <= 0xa0 ? 0x121 + byte - 0x7f : byte == 0xad ? 0x143 : byte;
    out[0] = (char)(0xc0 | code >> 6);
    out[1] = (char)(0x80 | (code & 0x3f));
    return 2;
}

static gk_status put_ranked(gk_vocab *vocab, gk_string base64, int64_t rank, gk_error *err)
{
    gk_buffer bytes = {0};
    const bool is_valid = gk_put_base64(&bytes, base64) && bytes.size > 0 && bytes.size <= GK_MAX_WORD_BYTES / 2;
    char text[GK_MAX_WORD_BYTES];
    size_t length = 0;
    for (size_t i = 0; is_valid && i < bytes.size; i++)
        length += spell_byte(bytes.bytes[i], text + length);
    const gk_status status = gk_buffer_check(&bytes, err);
    free(bytes.bytes);
    GK_TRY(status);
    if (!is_valid)
        return gk_fail(err, GK_ERR_FORMAT, "a token is not 1 to %d bytes in Base64", GK_MAX_WORD_BYTES / 2);
    if (rank < 0 || gk_vocab_at(vocab, (uint64_t)rank))
        return gk_fail(err, GK_ERR_FORMAT, "a token lacks a rank of its own");
    return gk_vocab_put(vocab, (uint64_t)rank, (gk_string){text, length}, GK_TOKEN_NORMAL, 0, err);
}

static gk_status derive_merges(gk_tokenizer_job *job)
{
    job->kind = GK_VOCAB_BYTES;
    job->is_ranked = true;
    GK_TRY(gk_vocab_index(&job->vocab, job->folder, job->vocab_file, job->err));
    return gk_vocab_derive_merges(&job->vocab, job->err);
}

/* ---- tiktoken ---- */

bool gk_is_tiktoken(gk_string text)
{
    return gk_starts_with(text.data, "IQ== 0") || gk_starts_with(text.data, "AA== 0"); /* '!' or NUL, and its rank */
}

static gk_status parse_tiktoken(gk_string text, gk_vocab *vocab, gk_error *err)
{
    size_t number = 0;
    for (gk_string line; gk_take_line(&text, &line);) {
        number++;
        const char *space = memchr(line.data, ' ', line.length);
        char *end = NULL;
        const int64_t rank = space ? strtoll(space, &end, 10) : -1;
        const gk_string base64 = {line.data, space ? (size_t)(space - line.data) : line.length};
        if (line.length > 0)
            GK_TRY(gk_fail_in(err, put_ranked(vocab, base64, end == line.data + line.length ? rank : -1, err),
                              "line %zu", number));
    }
    return vocab->count ? GK_OK : gk_fail(err, GK_ERR_FORMAT, "the file is empty");
}

/* The special tokens follow the last rank, so a gap before them means that the file has lost its end. */
static gk_status check_specials(const gk_tokenizer_job *job)
{
    json_t *by_id = json_object_get(job->settings, "added_tokens_decoder");
    uint64_t first = UINT64_MAX;
    for (void *next = json_object_iter(by_id); next; next = json_object_iter_next(by_id, next))
        first = gk_min(first, strtoull(json_object_iter_key(next), NULL, 10));
    if (first == UINT64_MAX)
        return GK_TOKENIZER_FAIL(job, GK_ERR_UNSUPPORTED, job->vocab_file,
                                 "a tiktoken vocabulary lacks the special tokens, and " GK_TOKENIZER_CONFIG
                                 " does not list them in 'added_tokens_decoder'");
    if (first > job->vocab.count)
        return GK_TOKENIZER_FAIL(job, GK_ERR_FORMAT, job->vocab_file,
                                 "it ends after %zu tokens, before the first special token: is it truncated?",
                                 job->vocab.count);
    return GK_OK;
}

gk_status gk_tokenizer_read_tiktoken(gk_tokenizer_job *job, gk_string text)
{
    GK_TRY(gk_folder_blame(job->folder, job->vocab_file, parse_tiktoken(text, &job->vocab, job->err), job->err));
    GK_TRY(check_specials(job));
    return derive_merges(job);
}

/* ---- tekken.json ---- */

/* The special tokens of a file that is too old to list them. */
static const char *const first_specials[] = {
    "<unk>",
    "<s>",
    "</s>",
    "[INST]",
    "[/INST]",
    "[AVAILABLE_TOOLS]",
    "[/AVAILABLE_TOOLS]",
    "[TOOL_RESULTS]",
    "[/TOOL_RESULTS]",
    "[TOOL_CALLS]",
    "[IMG]",
    "<pad>",
    "[IMG_BREAK]",
    "[IMG_END]",
    "[PREFIX]",
    "[MIDDLE]",
    "[SUFFIX]",
    "[SYSTEM_PROMPT]",
    "[/SYSTEM_PROMPT]",
    "[TOOL_CONTENT]",
};

static int64_t number_in(const json_t *object, const char *key)
{
    const json_t *number = json_object_get(object, key);
    return json_is_integer(number) ? json_integer_value(number) : -1;
}

static gk_status take_entry(void *vocab, gk_pieces *pieces, gk_string key, gk_error *err)
{
    (void)key;
    GK_TRY(gk_pieces_take(pieces, err));
    const gk_string base64 = gk_json_text(json_object_get(pieces->value, "token_bytes"));
    return gk_pieces_blame(pieces, put_ranked(vocab, base64, number_in(pieces->value, "rank"), err), err);
}

static gk_status take_member(void *context, gk_pieces *pieces, gk_string key, gk_error *err)
{
    gk_tokenizer_job *job = context;
    if (gk_same_text(key, gk_text_of("vocab")))
        return gk_pieces_each(pieces, '[', take_entry, &job->vocab, err);
    GK_TRY(gk_pieces_take(pieces, err));
    return json_object_setn(job->tekken, key.data, key.length, pieces->value) == 0 ? GK_OK : gk_fail_memory(err);
}

static gk_status put_specials(gk_vocab *vocab, const json_t *listed, size_t count, gk_error *err)
{
    GK_TRY(gk_vocab_shift(vocab, count, err));
    for (size_t id = 0; id < count; id++) {
        char filler[32];
        snprintf(filler, sizeof filler, "<SPECIAL_%zu>", id);
        gk_string text = gk_text_of(!listed && id < GK_COUNT_OF(first_specials) ? first_specials[id] : filler);
        const json_t *entry = json_array_get(listed, id);
        if (entry)
            text = gk_json_text(json_object_get(entry, "token_str"));
        if (entry && (text.length == 0 || number_in(entry, "rank") != (int64_t)id))
            return gk_fail(err, GK_ERR_FORMAT, "special token %zu lacks its text, or has another rank", id);
        GK_TRY(gk_vocab_put(vocab, id, text, GK_TOKEN_CONTROL, 0, err));
    }
    return GK_OK;
}

gk_status gk_tokenizer_read_tekken(gk_tokenizer_job *job, gk_string text)
{
    if (!(job->tekken = json_object()))
        return gk_fail_memory(job->err);
    GK_TRY(gk_folder_blame(job->folder, job->vocab_file, gk_document_each(text, take_member, job, job->err), job->err));
    const json_t *config = json_object_get(job->tekken, "config");
    const json_t *listed = json_object_get(job->tekken, "special_tokens");
    listed = json_is_array(listed) ? listed : NULL;
    const int64_t size = number_in(config, "default_vocab_size");
    const int64_t n_special = number_in(config, "default_num_special_tokens");
    if (n_special < (int64_t)json_array_size(listed) || size <= n_special ||
        size - n_special > (int64_t)job->vocab.count || !json_is_string(json_object_get(config, "pattern")))
        return GK_TOKENIZER_FAIL(job, GK_ERR_FORMAT, job->vocab_file,
                                 "its 'config' lacks the pattern, or has sizes that do not fit its %zu tokens",
                                 job->vocab.count);
    gk_vocab_truncate(&job->vocab, (size_t)(size - n_special)); /* the file has more tokens than the model */
    GK_TRY(derive_merges(job));
    GK_TRY(gk_folder_blame(job->folder, job->vocab_file, put_specials(&job->vocab, listed, (size_t)n_special, job->err),
                           job->err));
    return gk_tokenizer_imply(job, GK_SETTINGS("bos_token"
                                               : "<s>", "eos_token"
                                               : "</s>", "unk_token"
                                               : "<unk>", "pad_token"
                                               : "<pad>", "add_bos_token"
                                               : true));
}
