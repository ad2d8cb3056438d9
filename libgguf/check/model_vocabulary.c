/* Checks that the tokens and merges are those that the declared tokenizer needs. */
#include "libgguf/check/model.h"

#include <stdio.h>

#define SPACE_MARK "\xe2\x96\x81" /* U+2581, SentencePiece's space */
#define BYTE_SPACE "\xc4\xa0"     /* U+0120, byte-level BPE's space */

enum {
    LONGEST_MERGE = 1024, /* longer ones are not looked up */
};

static bool starts_with(gk_string text, const char *start)
{
    return text.length >= strlen(start) && memcmp(text.data, start, strlen(start)) == 0;
}

static void check_repeats(gk_model_check *check, const gk_vocabulary *v)
{
    if (v->n_repeats == 0)
        return;
    gk_cursor cursor = gk_cursor_of(v->tokens);
    gk_string text = gk_next_token(&cursor);
    for (size_t id = 0; id < v->first_repeat; id++)
        text = gk_next_token(&cursor);
    GK_REPORT_KEY(check, GK_RULE_DUPLICATE_TOKEN, GK_TOKENIZER_KEY("tokens"),
                  "tokens %zu and %zu are both '%.*s' (repeats in all: %zu)", gk_vocabulary_find(v, text),
                  v->first_repeat, GK_SHOWN(text), v->n_repeats);
}

/* Many tokens of any vocabulary start a word, so the commonest way to mark that start shows how the vocabulary spells
 * text. Returns whether that spelling is the declared one. */
static bool check_spelling(gk_model_check *check, const gk_vocabulary *v, gk_spelling declared)
{
    size_t n_marked = 0, n_byte_level = 0, n_continuations = 0;
    gk_cursor cursor = gk_cursor_of(v->tokens);
    for (size_t id = 0; id < v->tokens.count; id++) {
        const gk_string text = gk_next_token(&cursor);
        if (gk_vocabulary_is_special(v, id))
            continue;
        n_marked += starts_with(text, SPACE_MARK);
        n_byte_level += starts_with(text, BYTE_SPACE);
        n_continuations += starts_with(text, "##") && text.data[text.length - 1] != '#';
    }
    const char *actual = NULL;
    if (declared == GK_SPELLING_BYTES && n_marked > n_byte_level)
        actual = "SentencePiece does, with " SPACE_MARK " for a space";
    else if (declared != GK_SPELLING_BYTES && n_byte_level > n_marked)
        actual = "byte-level BPE does, with " BYTE_SPACE " for a space";
    else if (declared != GK_SPELLING_BYTES && n_marked == 0 && n_continuations > 0)
        actual = "WordPiece does, with ## inside a word, and not with " SPACE_MARK " at its start";
    gk_string name = {"", 0};
    gk_value_string(gk_outline_value(check->outline, GK_TOKENIZER_KEY("model")), &name);
    if (actual)
        GK_REPORT_KEY(check, GK_RULE_TOKENIZER_KIND, GK_TOKENIZER_KEY("model"),
                      "it is '%.*s', but the tokens spell text as %s", GK_SHOWN(name), actual);
    return !actual;
}

/* Byte-level BPE spells a printable Latin-1 byte as its own character, and the others in turn from U+0100 on. */
static uint32_t character_of(unsigned byte)
{
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + (byte - 0x7f);
    return byte == 0xad ? 0x143 : byte;
}

static bool can_spell(const gk_vocabulary *v, gk_spelling spelling, unsigned byte)
{
    const uint32_t code = spelling == GK_SPELLING_BYTES ? character_of(byte) : byte;
    char text[sizeof "<0xFF>"] = {(char)code};
    if (spelling == GK_SPELLING_BYTES && code >= 0x80)
        return gk_vocabulary_has(v, (gk_string){(char[]){(char)(0xc0 | code >> 6), (char)(0x80 | (code & 0x3f))}, 2});
    if (gk_vocabulary_has(v, (gk_string){text, 1}))
        return true;
    snprintf(text, sizeof text, "<0x%02X>", byte & 0xff);
    return spelling != GK_SPELLING_BYTES && gk_vocabulary_has(v, (gk_string){text, sizeof text - 1});
}

/* Trained vocabularies may omit control characters, and the bytes that start no assigned character in UTF-8. */
static bool is_in_ordinary_text(unsigned byte)
{
    return byte == '\t' || byte == '\n' ||
           (byte >= 0x20 && byte <= 0xf0 && byte != 0x7f && byte != 0xc0 && byte != 0xc1);
}

static void check_bytes(gk_model_check *check, const gk_vocabulary *v, gk_spelling spelling)
{
    unsigned n_missing = 0, first = 0;
    for (unsigned byte = 0; byte <= UINT8_MAX; byte++) {
        const bool is_needed = is_in_ordinary_text(byte) && (byte != ' ' || spelling == GK_SPELLING_BYTES);
        if (is_needed && !can_spell(v, spelling, byte) && n_missing++ == 0)
            first = byte;
    }
    if (n_missing > 0)
        GK_REPORT_KEY(check, GK_RULE_MISSING_BYTES, GK_TOKENIZER_KEY("tokens"),
                      "no token spells the byte 0x%02X, so llama.cpp %s (bytes missing in all: %u)", first,
                      spelling == GK_SPELLING_BYTES ? "drops it from a prompt" : "fails on text that needs it",
                      n_missing);
}

/* A merge is two texts with a space between them, and together they must be a token. */
static bool makes_token(const gk_vocabulary *v, gk_string merge)
{
    const char *space = merge.length > 1 ? memchr(merge.data + 1, ' ', merge.length - 1) : NULL;
    if (!space || merge.length > LONGEST_MERGE)
        return space != NULL;
    char joined[LONGEST_MERGE];
    const size_t n_left = (size_t)(space - merge.data);
    memcpy(joined, merge.data, n_left);
    memcpy(joined + n_left, space + 1, merge.length - n_left - 1);
    return gk_vocabulary_has(v, (gk_string){joined, merge.length - 1});
}

/* Whether some ordinary token joins two others, so that only a merge can produce it. */
static bool needs_merges(const gk_vocabulary *v)
{
    gk_cursor cursor = gk_cursor_of(v->tokens);
    for (size_t id = 0; id < v->tokens.count; id++) {
        const gk_string text = gk_next_token(&cursor);
        if (!gk_vocabulary_is_special(v, id) && gk_vocabulary_can_join(v, text))
            return true;
    }
    return false;
}

static void check_merges(gk_model_check *check, const gk_vocabulary *v, gk_array merges)
{
    if (merges.count == 0 && needs_merges(v))
        GK_REPORT_KEY(check, GK_RULE_ARRAY_LENGTH, GK_TOKENIZER_KEY("merges"),
                      "it is empty, so llama.cpp cannot join characters into the longer tokens");
    size_t n_bad = 0, first = 0;
    gk_string shown = {"", 0};
    gk_cursor cursor = gk_cursor_of(merges);
    for (size_t i = 0; i < merges.count; i++) {
        const gk_string merge = gk_next_token(&cursor);
        if (!makes_token(v, merge) && n_bad++ == 0) {
            first = i;
            shown = merge;
        }
    }
    if (n_bad > 0)
        GK_REPORT_KEY(check, GK_RULE_STRAY_MERGE, GK_TOKENIZER_KEY("merges"),
                      "merge %zu, '%.*s', does not join two texts into a token (such merges in all: %zu)", first,
                      GK_SHOWN(shown), n_bad);
}

void gk_check_vocabulary(gk_model_check *check, const gk_vocabulary *vocabulary, gk_spelling spelling,
                         const gk_value *merges)
{
    check_repeats(check, vocabulary);
    if (spelling == GK_SPELLING_OTHER || !check_spelling(check, vocabulary, spelling))
        return;
    if (spelling != GK_SPELLING_MARKED)
        check_bytes(check, vocabulary, spelling);
    gk_array list;
    if (gk_value_array(merges, &list))
        check_merges(check, vocabulary, list);
}
