/* Relates a BPE vocabulary's merges to its tokens. */
#include "libgguf/container/cursor.h"
#include "libgguf/tokenizer/vocab.h"

#include <stdlib.h>

#define UNMADE_SCORE (-1e9F) /* below that of any merge */

/* ---- Scores from merges ---- */

/* Finds the token that a merge makes. `joined` is room to work in. */
static gk_status find_result(const gk_vocab *vocab, gk_string merge, gk_buffer *joined, size_t *id, gk_error *err)
{
    const char *space = memchr(merge.data, ' ', merge.length);
    const gk_string left = {merge.data, (size_t)(space - merge.data)};
    const gk_string right = {space + 1, merge.length - left.length - 1};
    joined->size = 0;
    gk_put_bytes(joined, left.data, left.length);
    gk_put_bytes(joined, right.data, right.length);
    gk_put_bytes(joined, "", 1);
    GK_TRY(gk_buffer_check(joined, err));
    const gk_string needed[] = {left, right, {(const char *)joined->bytes, joined->size - 1}};
    for (size_t i = 0; i < GK_COUNT_OF(needed); i++) {
        *id = gk_vocab_find(vocab, needed[i]);
        if (*id == GK_NOT_FOUND)
            return gk_fail(err, GK_ERR_FORMAT, "merge '%.*s': the vocabulary has no token '%.*s'",
                           GK_TOKEN_SHOWN(merge), GK_TOKEN_SHOWN(needed[i]));
    }
    return GK_OK;
}

gk_status gk_vocab_score_merges(gk_vocab *vocab, size_t *n_unmade, gk_error *err)
{
    GK_TRY(gk_buffer_check(&vocab->merges, err));
    gk_cursor cursor = {.bytes = vocab->merges.bytes, .size = vocab->merges.size};
    gk_buffer joined = {0};
    gk_status status = GK_OK;
    for (size_t i = 0, n_made = 0; status == GK_OK && i < vocab->n_merges; i++) {
        size_t id = 0;
        status = find_result(vocab, gk_cursor_string(&cursor), &joined, &id, err);
        if (status == GK_OK && vocab->tokens[id].score == 0)
            vocab->tokens[id].score = -(float)++n_made;
    }
    free(joined.bytes);

    *n_unmade = 0;
    for (size_t id = 0; id < vocab->count; id++) {
        gk_token *token = &vocab->tokens[id];
        uint32_t code;
        if (token->type == GK_TOKEN_NORMAL && token->score == 0 && token->text.length > 0 &&
            gk_utf8_decode(token->text.data, token->text.length, &code) < token->text.length) {
            token->score = UNMADE_SCORE;
            ++*n_unmade;
        }
    }
    return status;
}

/* ---- The ways to make a token of two others ---- */

typedef struct pair {
    size_t left, right;
} pair;

static size_t find_pairs(const gk_vocab *vocab, gk_string text, pair pairs[GK_MAX_WORD_BYTES])
{
    size_t count = 0;
    for (size_t at = 1; at < text.length && text.length <= GK_MAX_WORD_BYTES; at++) {
        const pair found = {gk_vocab_find(vocab, (gk_string){text.data, at}),
                            gk_vocab_find(vocab, (gk_string){text.data + at, text.length - at})};
        if (found.left != GK_NOT_FOUND && found.right != GK_NOT_FOUND)
            pairs[count++] = found;
    }
    return count;
}

static int by_left(const void *a, const void *b)
{
    return ((const pair *)a)->left < ((const pair *)b)->left ? -1 : 1;
}

gk_status gk_vocab_derive_merges(gk_vocab *vocab, gk_error *err)
{
    pair pairs[GK_MAX_WORD_BYTES];
    for (size_t id = 0; id < vocab->count; id++) {
        const size_t count = find_pairs(vocab, vocab->tokens[id].text, pairs);
        qsort(pairs, count, sizeof *pairs, by_left);
        for (size_t i = 0; i < count; i++)
            gk_vocab_add_merge(vocab, vocab->tokens[pairs[i].left].text, vocab->tokens[pairs[i].right].text);
    }
    return gk_buffer_check(&vocab->merges, err);
}

bool gk_vocab_lacks_merges(const gk_vocab *vocab)
{
    pair pairs[GK_MAX_WORD_BYTES];
    size_t count = 0;
    for (const gk_token *token = vocab->tokens; token < vocab->tokens + vocab->count; token++)
        if (token->score < 0 && token->score > UNMADE_SCORE)
            count += find_pairs(vocab, token->text, pairs);
    return count > vocab->n_merges;
}

/* ---- Running the merges ---- */

typedef struct part {
    size_t start;
    size_t rank; /* of the merge with the next part */
} part;

/* The rank of the merge of two parts, which a third ends. */
static size_t rank_at(const gk_names *ranks, const char *text, const part *first)
{
    char merge[GK_MAX_WORD_BYTES + 1];
    const size_t n_left = first[1].start - first[0].start;
    const size_t n_right = first[2].start - first[1].start;
    memcpy(merge, text + first[0].start, n_left);
    merge[n_left] = ' ';
    memcpy(merge + n_left + 1, text + first[1].start, n_right);
    return gk_names_find(ranks, merge, n_left + 1 + n_right);
}

static bool merges_into_one(const gk_names *ranks, gk_string text)
{
    part parts[GK_MAX_WORD_BYTES + 1];
    size_t count = 0;
    for (size_t at = 0; at < text.length; at++)
        if (at == 0 || ((uint8_t)text.data[at] & 0xc0) != 0x80)
            parts[count++].start = at;
    parts[count].start = text.length;
    for (size_t i = 0; i + 1 < count; i++)
        parts[i].rank = rank_at(ranks, text.data, &parts[i]);
    while (count > 1) {
        size_t best = 0;
        for (size_t i = 1; i + 1 < count; i++)
            best = parts[i].rank < parts[best].rank ? i : best;
        if (parts[best].rank == GK_NOT_FOUND)
            return false;
        count--;
        memmove(&parts[best + 1], &parts[best + 2], (count - best) * sizeof *parts);
        for (size_t i = best ? best - 1 : 0; i <= best && i + 1 < count; i++)
            parts[i].rank = rank_at(ranks, text.data, &parts[i]);
    }
    return true;
}

gk_status gk_vocab_find_unreached(const gk_vocab *vocab, const gk_token **out, gk_error *err)
{
    gk_cursor cursor = {.bytes = vocab->merges.bytes, .size = vocab->merges.size};
    gk_names ranks = {0};
    gk_status status = GK_OK;
    for (size_t i = 0; status == GK_OK && i < vocab->n_merges; i++) {
        const gk_string merge = gk_cursor_string(&cursor);
        if (gk_names_find(&ranks, merge.data, merge.length) == GK_NOT_FOUND)
            status = gk_names_put(&ranks, merge.data, merge.length, i, err);
    }
    *out = NULL;
    for (size_t id = 0; status == GK_OK && !*out && id < vocab->count; id++) {
        const gk_token *token = &vocab->tokens[id];
        if (token->type == GK_TOKEN_NORMAL &&
            (token->text.length > GK_MAX_WORD_BYTES || !merges_into_one(&ranks, token->text)))
            *out = token;
    }
    gk_names_free(&ranks);
    return status;
}
