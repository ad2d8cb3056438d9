#include "libgguf/tokenizer/vocab.h"

#include "libgguf/base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define HOLE_SCORE (-10000.0F) /* as in llama.cpp's converter */

void gk_vocab_free(gk_vocab *vocab)
{
    for (size_t id = 0; id < vocab->count; id++)
        free((void *)vocab->tokens[id].text.data);
    free(vocab->tokens);
    gk_names_free(&vocab->ids);
    free(vocab->merges.bytes);
    *vocab = (gk_vocab){0};
}

gk_token *gk_vocab_at(const gk_vocab *vocab, uint64_t id)
{
    return id < vocab->count && vocab->tokens[id].text.data ? &vocab->tokens[id] : NULL;
}

/* Adds holes until there are `count` ids. */
static gk_status extend(gk_vocab *vocab, size_t count, gk_error *err)
{
    if (count > vocab->capacity) {
        const size_t capacity = (size_t)gk_max(count, 2 * (uint64_t)vocab->capacity);
        gk_token *more = realloc(vocab->tokens, capacity * sizeof *more);
        if (!more)
            return gk_fail_memory(err);
        vocab->tokens = more;
        vocab->capacity = capacity;
    }
    while (vocab->count < count)
        vocab->tokens[vocab->count++] = (gk_token){0};
    return GK_OK;
}

gk_status gk_vocab_put(gk_vocab *vocab, uint64_t id, gk_string text, gk_token_type type, float score, gk_error *err)
{
    if (id >= GK_MAX_TOKENS)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "token '%.*s': its id, %" PRIu64 ", is past the limit of %d tokens",
                       GK_TOKEN_SHOWN(text), id, GK_MAX_TOKENS);
    GK_TRY(extend(vocab, (size_t)id + 1, err));
    char *copy = malloc(text.length + 1);
    if (!copy)
        return gk_fail_memory(err);
    memcpy(copy, text.data, text.length);
    copy[text.length] = 0;
    gk_names_free(&vocab->ids);
    free((void *)vocab->tokens[id].text.data);
    vocab->tokens[id] = (gk_token){{copy, text.length}, score, type, false, NULL};
    return GK_OK;
}

void gk_vocab_drop(gk_vocab *vocab, size_t id)
{
    free((void *)vocab->tokens[id].text.data);
    vocab->tokens[id] = (gk_token){0};
}

void gk_vocab_truncate(gk_vocab *vocab, size_t count)
{
    while (vocab->count > count)
        gk_vocab_drop(vocab, --vocab->count);
}

gk_status gk_vocab_shift(gk_vocab *vocab, size_t distance, gk_error *err)
{
    const size_t count = vocab->count;
    if (distance > GK_MAX_TOKENS - count)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "the vocabulary is past the limit of %d tokens", GK_MAX_TOKENS);
    GK_TRY(extend(vocab, count + distance, err));
    gk_names_free(&vocab->ids);
    memmove(vocab->tokens + distance, vocab->tokens, count * sizeof *vocab->tokens);
    memset(vocab->tokens, 0, distance * sizeof *vocab->tokens);
    return GK_OK;
}

void gk_vocab_add_merge(gk_vocab *vocab, gk_string left, gk_string right)
{
    if (memchr(left.data, ' ', left.length) || memchr(right.data, ' ', right.length))
        return;
    gk_put_u64(&vocab->merges, left.length + 1 + right.length);
    gk_put_bytes(&vocab->merges, left.data, left.length);
    gk_put_bytes(&vocab->merges, " ", 1);
    gk_put_bytes(&vocab->merges, right.data, right.length);
    vocab->n_merges++;
}

size_t gk_vocab_find(const gk_vocab *vocab, gk_string text)
{
    return gk_names_find(&vocab->ids, text.data, text.length);
}

gk_status gk_vocab_index(gk_vocab *vocab, const gk_folder *folder, const char *file, gk_error *err)
{
    gk_names_free(&vocab->ids);
    for (size_t id = 0; id < vocab->count; id++) {
        const gk_string text = vocab->tokens[id].text;
        if (!text.data)
            continue;
        const size_t other = gk_vocab_find(vocab, text);
        if (other != GK_NOT_FOUND) {
            const char *adder = vocab->tokens[id].added_by ? vocab->tokens[id].added_by : vocab->tokens[other].added_by;
            return GK_FOLDER_FAIL(folder, adder ? adder : file, err, GK_ERR_FORMAT,
                                  "token '%.*s' has two ids, %zu and %zu, on which llama.cpp aborts",
                                  GK_TOKEN_SHOWN(text), other, id);
        }
        GK_TRY(gk_names_put(&vocab->ids, text.data, text.length, id, err));
    }
    return GK_OK;
}

static gk_buffer new_array(gk_value_type type, size_t count)
{
    gk_buffer array = {0};
    gk_put_u32(&array, type);
    gk_put_u64(&array, count);
    return array;
}

static gk_status set_array(gk_writer *writer, const char *name, const gk_buffer *array, gk_error *err)
{
    GK_TRY(gk_buffer_check(array, err));
    return gk_writer_copy_key(writer, &(gk_key){name, strlen(name), {GK_VALUE_ARRAY, array->bytes, array->size}}, err);
}

static void put_placeholder(const gk_vocab *vocab, size_t id, gk_buffer *texts)
{
    char text[64];
    snprintf(text, sizeof text, "[PAD%zu]", id);
    for (size_t n = 1; gk_vocab_find(vocab, gk_text_of(text)) != GK_NOT_FOUND; n++)
        snprintf(text, sizeof text, "[PAD%zu_%zu]", id, n);
    gk_put_string(texts, text, strlen(text));
}

gk_status gk_vocab_write(const gk_vocab *vocab, size_t n_rows, bool with_scores, gk_writer *writer, gk_error *err)
{
    static const gk_token hole = {.score = HOLE_SCORE, .type = GK_TOKEN_UNUSED};
    gk_buffer texts = new_array(GK_VALUE_STRING, n_rows);
    gk_buffer types = new_array(GK_VALUE_I32, n_rows);
    gk_buffer scores = new_array(GK_VALUE_F32, n_rows);
    for (size_t id = 0; id < n_rows; id++) {
        const gk_token *token = gk_vocab_at(vocab, id);
        if (token) {
            gk_put_string(&texts, token->text.data, token->text.length);
        } else {
            put_placeholder(vocab, id, &texts);
            token = &hole;
        }
        gk_put_u32(&types, token->type);
        gk_put_bytes(&scores, &token->score, sizeof token->score);
    }

    gk_status status = set_array(writer, "tokenizer.ggml.tokens", &texts, err);
    if (status == GK_OK)
        status = set_array(writer, "tokenizer.ggml.token_type", &types, err);
    if (status == GK_OK && with_scores)
        status = set_array(writer, "tokenizer.ggml.scores", &scores, err);
    free(texts.bytes);
    free(types.bytes);
    free(scores.bytes);
    return status;
}

gk_status gk_vocab_write_merges(const gk_vocab *vocab, gk_writer *writer, gk_error *err)
{
    gk_buffer merges = new_array(GK_VALUE_STRING, vocab->n_merges);
    gk_put_bytes(&merges, vocab->merges.bytes, vocab->merges.size);
    const gk_status status = set_array(writer, "tokenizer.ggml.merges", &merges, err);
    free(merges.bytes);
    return status;
}
