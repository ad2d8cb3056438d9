#include "libgguf/documents/json.h"

#include "libgguf/base/bounds.h"

#include <errno.h>
#include <string.h>

#define BLANKS " \t\n\r"
#define PRIMER_START "[0."

enum {
    LEXER_ROOM = 16, /* what Jansson's buffer for a token starts with, terminator included. It grows by doubling. */
    LOOKAHEAD = 4,   /* it also holds the character after a number or a word */
};

/* ---- Measuring ---- */

typedef struct extent {
    size_t length;        /* of the value or, if it has no end, of all that the parser could read */
    size_t longest_token; /* as the lexer holds it */
    size_t n_items;       /* if it is a list that has an end */
    bool has_end;
} extent;

static bool ends_word(char c)
{
    static const bool ends[256] = {[' '] = 1, ['\t'] = 1, ['\n'] = 1, ['\r'] = 1, [','] = 1, [':'] = 1,
                                   ['"'] = 1, ['['] = 1,  [']'] = 1,  ['{'] = 1,  ['}'] = 1};
    return ends[(uint8_t)c];
}

/* Moves past a string or a word. False for a string that is cut short, at which the parser will stop. */
static bool pass_token(gk_string text, size_t *at, extent *found)
{
    const bool is_string = text.data[*at] == '"';
    size_t end = *at + 1;
    if (is_string) {
        while (end < text.length && text.data[end] != '"' && text.data[end] != '\n')
            end += text.data[end] == '\\' ? 2 : 1;
    } else {
        while (end < text.length && !ends_word(text.data[end]))
            end++;
    }
    found->longest_token = gk_max(found->longest_token, end - *at + (is_string ? 1 : LOOKAHEAD));
    *at = end + is_string;
    return !is_string || (end < text.length && text.data[end] == '"');
}

static gk_status measure(gk_string text, size_t most_values, extent *found, gk_error *err)
{
    size_t n_items[GK_MAX_JSON_NESTING + 1]; /* of each list that is open */
    n_items[1] = 0;
    size_t depth = 0;
    size_t n_values = 1;
    *found = (extent){.length = text.length};
    for (size_t at = 0; at < text.length;) {
        const char c = text.data[at];
        if (c == '"' || !ends_word(c)) {
            if (!pass_token(text, &at, found)) {
                found->length = gk_min(at, text.length);
                return GK_OK;
            }
        } else if (c <= ' ') {
            at++;
            continue;
        } else {
            at++;
            if (c == '[' || c == '{') {
                if (depth == GK_MAX_JSON_NESTING)
                    return gk_fail(err, GK_ERR_UNSUPPORTED, "the JSON is nested past the limit of %zu", depth);
                n_items[++depth] = 1;
                n_values++;
            } else if (c == ',' && depth > 0) {
                n_values++;
                if (++n_items[depth] > GK_MAX_JSON_VALUES)
                    return gk_fail(err, GK_ERR_UNSUPPORTED, "a list is past the limit of %d items", GK_MAX_JSON_VALUES);
            } else if (c != ':' && depth > 0) {
                depth--;
            }
            if (n_values > most_values)
                return gk_fail(err, GK_ERR_UNSUPPORTED, "the JSON is past the limit of %zu values", most_values);
        }
        if (depth == 0) {
            *found = (extent){at, found->longest_token, n_items[1], true};
            break;
        }
    }
    return GK_OK;
}

gk_status gk_json_check_size(gk_string text, size_t most_values, gk_error *err)
{
    extent found;
    return measure(text, most_values, &found, err);
}

size_t gk_json_count_items(gk_string text)
{
    extent found;
    return measure(text, SIZE_MAX, &found, NULL) == GK_OK ? found.n_items : 0;
}

/* ---- Parsing ----
 *
 * If Jansson 2.14 cannot grow its buffer for a token, it drops a byte and goes on: a name changes, or a string loses
 * its closing quote and is copied past its end. But the buffer never shrinks. So a value with a long token is fed to it
 * as "[0.000...,VALUE]", and the feed stops after the zeros if an allocation has failed by then. */

typedef struct feed {
    gk_string parts[5]; /* one without data is zeros */
    size_t next;
    bool lacks_memory;
} feed;

static size_t give(void *buffer, size_t size, void *context)
{
    feed *from = context;
    if (from->next == GK_COUNT_OF(from->parts))
        return 0;
    gk_string *part = &from->parts[from->next];
    from->lacks_memory |= from->next > 0 && !part[-1].data && errno == ENOMEM;
    const size_t n = from->lacks_memory ? 0 : gk_min(size, part->length);
    if (part->data) {
        memcpy(buffer, part->data, n);
        part->data += n;
    } else {
        memset(buffer, '0', n); /* NOLINT(bugprone-suspicious-memset-usage): the digit is meant */
    }
    part->length -= n;
    from->next += part->length == 0;
    return n;
}

/* Leaves errno at ENOMEM if memory ran out. */
static json_t *load_primed(gk_string value, const extent *found, size_t flags, json_error_t *error)
{
    size_t n_primer = LEXER_ROOM; /* a power of two, so that the buffer has just grown, and has room for the comma */
    while (n_primer < found->longest_token)
        n_primer *= 2;
    const size_t n_start = strlen(PRIMER_START);
    feed from = {
        .parts = {{PRIMER_START, n_start}, {NULL, 1 + n_primer - n_start}, {",", 1}, value, {"]", found->has_end}}};
    json_t *pair = json_load_callback(give, &from, flags, error);
    error->position -= (int)n_primer + 2;
    errno = from.lacks_memory ? ENOMEM : errno;
    json_t *loaded = json_incref(json_array_get(pair, 1));
    json_decref(pair);
    return loaded;
}

gk_status gk_json_load_first(gk_string text, size_t most_bytes, size_t flags, size_t *at, json_t **out, gk_error *err)
{
    *out = NULL;
    *at = 0;
    extent found;
    GK_TRY(measure(text, GK_MAX_JSON_VALUES, &found, err));
    if (found.length > most_bytes)
        return gk_fail(err, GK_ERR_FORMAT, "a value is past the limit of %zu MiB", most_bytes >> 20);
    json_error_t error;
    errno = 0; /* Jansson does not say when memory runs out */
    *out = found.longest_token < LEXER_ROOM ? json_loadb(text.data, found.length, flags | JSON_DECODE_ANY, &error)
                                            : load_primed((gk_string){text.data, found.length}, &found, flags, &error);
    *at = *out ? found.length : gk_min(error.position > 0 ? (size_t)error.position : 0, found.length);
    if (*out)
        return GK_OK;
    if (errno == ENOMEM)
        return gk_fail_memory(err);
    if (json_error_code(&error) == json_error_premature_end_of_input)
        return gk_fail(err, GK_ERR_FORMAT, "the JSON ends too soon: it is truncated");
    return gk_fail(err, GK_ERR_FORMAT, "not valid JSON: %s", error.text);
}

gk_status gk_json_load(gk_string text, size_t flags, size_t *at, json_t **out, gk_error *err)
{
    size_t unwanted;
    at = at ? at : &unwanted;
    GK_TRY(gk_json_load_first(text, SIZE_MAX, flags, at, out, err));
    while (*at < text.length && text.data[*at] && strchr(BLANKS, text.data[*at]))
        ++*at;
    if (*at == text.length)
        return GK_OK;
    json_decref(*out);
    *out = NULL;
    return gk_fail(err, GK_ERR_FORMAT, "not valid JSON: more follows its end");
}
