/* The vocabulary files of Hugging Face's tokenizers. */
#include "libgguf/base/bounds.h"
#include "libgguf/tokenizer/job.h"

#include <inttypes.h>

static gk_status put_token(gk_vocab *vocab, gk_string text, const json_t *number, gk_error *err)
{
    if (!json_is_integer(number) || json_integer_value(number) < 0)
        return gk_fail(err, GK_ERR_FORMAT, "token '%.*s': its id is not a whole number from 0", GK_TOKEN_SHOWN(text));
    const uint64_t id = (uint64_t)json_integer_value(number);
    const gk_token *other = gk_vocab_at(vocab, id);
    if (other && !gk_same_text(other->text, text))
        return gk_fail(err, GK_ERR_FORMAT, "tokens '%.*s' and '%.*s' both have the id %" PRIu64,
                       GK_TOKEN_SHOWN(other->text), GK_TOKEN_SHOWN(text), id);
    return gk_vocab_put(vocab, id, text, GK_TOKEN_NORMAL, 0, err);
}

static gk_status take_token(void *vocab, gk_pieces *pieces, gk_string text, gk_error *err)
{
    GK_TRY(gk_pieces_take(pieces, err));
    return gk_pieces_blame(pieces, put_token(vocab, text, pieces->value, err), err);
}

/* Counting the members of the object that starts `text` is many times quicker than parsing them. */
static gk_status check_count(gk_string text, gk_error *err)
{
    if (gk_json_count_items(text) > GK_MAX_TOKENS)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "the vocabulary is past the limit of %d tokens", GK_MAX_TOKENS);
    return GK_OK;
}

static gk_status take_tokens(gk_vocab *vocab, gk_pieces *pieces, gk_error *err)
{
    GK_TRY(check_count((gk_string){pieces->text + pieces->at, pieces->length - pieces->at}, err));
    return gk_pieces_each(pieces, '{', take_token, vocab, err);
}

static gk_status add_joined_merge(gk_vocab *vocab, gk_string merge, gk_error *err)
{
    const char *space = memchr(merge.data, ' ', merge.length);
    const size_t n_left = space ? (size_t)(space - merge.data) : 0;
    if (n_left == 0 || n_left + 1 == merge.length || memchr(space + 1, ' ', merge.length - n_left - 1))
        return gk_fail(err, GK_ERR_FORMAT, "merge '%.*s' is not two tokens", GK_TOKEN_SHOWN(merge));
    gk_vocab_add_merge(vocab, (gk_string){merge.data, n_left}, (gk_string){space + 1, merge.length - n_left - 1});
    return GK_OK;
}

static gk_status take_merge(void *vocab, gk_pieces *pieces, gk_string key, gk_error *err)
{
    (void)key;
    GK_TRY(gk_pieces_take(pieces, err));
    const json_t *merge = pieces->value;
    const gk_string left = gk_json_text(json_array_get(merge, 0));
    const gk_string right = gk_json_text(json_array_get(merge, 1));
    gk_status status = GK_OK;
    if (json_is_string(merge))
        status = add_joined_merge(vocab, gk_json_text(merge), err);
    else if (json_array_size(merge) == 2 && left.length > 0 && right.length > 0)
        gk_vocab_add_merge(vocab, left, right);
    else
        status = gk_fail(err, GK_ERR_FORMAT, "a merge is not two tokens");
    return gk_pieces_blame(pieces, status, err);
}

/* An entry of a Unigram model. */
static gk_status take_piece(void *context, gk_pieces *pieces, gk_string key, gk_error *err)
{
    (void)key;
    gk_vocab *vocab = context;
    GK_TRY(gk_pieces_take(pieces, err));
    const gk_string text = gk_json_text(json_array_get(pieces->value, 0));
    const json_t *score = json_array_get(pieces->value, 1);
    const gk_status status =
        text.data && json_is_number(score)
            ? gk_vocab_put(vocab, vocab->count, text, GK_TOKEN_NORMAL, (float)json_number_value(score), err)
            : gk_fail(err, GK_ERR_FORMAT, "a piece is not a text and a score");
    return gk_pieces_blame(pieces, status, err);
}

/* One object of the document. */
typedef struct level {
    gk_vocab *vocab;
    json_t *rest;
} level;

/* Takes over `value`, which may be NULL for want of memory. */
static gk_status keep(const level *in, gk_string key, json_t *value, gk_error *err)
{
    return json_object_setn_new(in->rest, key.data, key.length, value) == 0 ? GK_OK : gk_fail_memory(err);
}

static gk_status take_and_keep(const level *in, gk_pieces *pieces, gk_string key, gk_error *err)
{
    GK_TRY(gk_pieces_take(pieces, err));
    return keep(in, key, json_incref(pieces->value), err);
}

static gk_status take_model_member(void *context, gk_pieces *pieces, gk_string key, gk_error *err)
{
    const level *model = context;
    if (gk_same_text(key, gk_text_of("merges")))
        GK_TRY(gk_pieces_each(pieces, '[', take_merge, model->vocab, err));
    else if (!gk_same_text(key, gk_text_of("vocab")))
        return take_and_keep(model, pieces, key, err);
    else if (gk_pieces_peek(pieces) == '[')
        GK_TRY(gk_pieces_each(pieces, '[', take_piece, model->vocab, err));
    else
        GK_TRY(take_tokens(model->vocab, pieces, err));
    return keep(model, key, json_true(), err);
}

static gk_status take_top_member(void *context, gk_pieces *pieces, gk_string key, gk_error *err)
{
    const level *top = context;
    if (!gk_same_text(key, gk_text_of("model")))
        return take_and_keep(top, pieces, key, err);
    level model = {top->vocab, json_object()};
    GK_TRY(keep(top, key, model.rest, err));
    return gk_pieces_each(pieces, '{', take_model_member, &model, err);
}

gk_status gk_parse_tokenizer_json(gk_string text, gk_vocab *vocab, json_t **rest, gk_error *err)
{
    *rest = json_object();
    if (!*rest)
        return gk_fail_memory(err);
    GK_TRY(gk_document_each(text, take_top_member, &(level){vocab, *rest}, err));
    if (!json_object_get(*rest, "model"))
        return gk_fail(err, GK_ERR_FORMAT, "this is not a tokenizer: it has no 'model'");
    return gk_buffer_check(&vocab->merges, err);
}

gk_status gk_parse_vocab_json(gk_string text, gk_vocab *vocab, gk_error *err)
{
    GK_TRY(check_count(text, err));
    return gk_document_each(text, take_token, vocab, err);
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r';
}

bool gk_take_line(gk_string *text, gk_string *line)
{
    if (text->length == 0)
        return false;
    const char *end = memchr(text->data, '\n', text->length);
    *line = (gk_string){text->data, end ? (size_t)(end - text->data) : text->length};
    const size_t n_taken = line->length + (end != NULL);
    *text = (gk_string){text->data + n_taken, text->length - n_taken};
    while (line->length > 0 && is_blank(line->data[line->length - 1]))
        line->length--;
    return true;
}

gk_status gk_parse_merges_txt(gk_string text, gk_vocab *vocab, gk_error *err)
{
    static const char heading[] = "#version"; /* other lines that start with '#' are merges */
    if (text.length == 0)
        return gk_fail(err, GK_ERR_FORMAT, "the file is empty");
    gk_string line;
    for (size_t number = 1; gk_take_line(&text, &line); number++) {
        if (line.length == 0 || (line.length >= strlen(heading) && memcmp(line.data, heading, strlen(heading)) == 0))
            continue;
        if (vocab->n_merges == GK_MAX_JSON_VALUES) /* as in tokenizer.json */
            return gk_fail(err, GK_ERR_UNSUPPORTED, "past the limit of %d merges", GK_MAX_JSON_VALUES);
        if (add_joined_merge(vocab, line, err) != GK_OK)
            return gk_fail_in(err, GK_ERR_FORMAT, "line %zu", number);
    }
    return gk_buffer_check(&vocab->merges, err);
}
