#include "quant/recipe.h"

#include "libgguf/checked.h"
#include "libgguf/container.h"
#include "libgguf/encode.h"
#include "libgguf/error.h"
#include "libgguf/text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SPACE " \t\f\v"
#define QUOTES "\"'`"
#define SEPARATORS SPACE QUOTES ",;"
#define TYPE_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
#define OPTION "--tensor-type"

enum {
    MAX_BYTES = 16 << 20, /* a rule for each of 200,000 tensors */
};

/* ---- From bytes to plain text ---- */

/* It may be a pipe. Of a GGUF this reads only the start. */
static gk_status read_bytes(const char *path, gk_buffer *bytes, bool *is_model, gk_error *err)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        return gk_fail_system(err, errno, "recipe: %s: cannot open", path);
    char piece[4096];
    for (size_t n; !*is_model && bytes->size <= MAX_BYTES && (n = fread(piece, 1, sizeof piece, file)) > 0;) {
        *is_model = bytes->size == 0 && n >= GK_MAGIC_BYTES && memcmp(piece, GK_MAGIC, GK_MAGIC_BYTES) == 0;
        gk_put_bytes(bytes, piece, n);
    }
    const int code = ferror(file) ? errno : 0;
    fclose(file);
    if (code)
        return gk_fail_system(err, code, "recipe: %s: cannot read", path);
    if (bytes->size > MAX_BYTES)
        return gk_fail(err, GK_ERR_FORMAT, "%s: this is neither a GGUF nor small enough to be a recipe", path);
    return gk_buffer_check(bytes, err);
}

typedef enum encoding {
    UTF_8,
    UTF_16_LE,
    UTF_16_BE
} encoding;

/* By its byte order mark, or else by the zero in an ASCII first character. */
static encoding encoding_of(const gk_buffer *bytes)
{
    const uint8_t *start = bytes->bytes;
    if (bytes->size < 2)
        return UTF_8;
    if (start[1] == 0 || (start[0] == 0xff && start[1] == 0xfe))
        return UTF_16_LE;
    return start[0] == 0 || (start[0] == 0xfe && start[1] == 0xff) ? UTF_16_BE : UTF_8;
}

/* Takes a character and returns it. A byte that is not UTF-8 is read as Latin-1, which is enough for a comment. */
static uint32_t take_character(const gk_buffer *bytes, encoding how, size_t *at)
{
    const uint8_t *next = bytes->bytes + *at;
    uint32_t code;
    if (how != UTF_8 && bytes->size - *at >= 2) {
        *at += 2;
        return how == UTF_16_LE ? (uint32_t)next[1] << 8 | next[0] : (uint32_t)next[0] << 8 | next[1];
    }
    const size_t length = gk_utf8_decode((const char *)next, bytes->size - *at, &code);
    *at += length ? length : 1;
    return length ? code : next[0];
}

/* Undoes what web pages and word processors do to text. Returns -1 for a character to drop. */
static int32_t plain(uint32_t code)
{
    if (code == 0xfeff || code == 0x200b || code == 0x1a) /* byte order mark, zero-width space, DOS's end of file */
        return -1;
    if (code == 0xa0 || code == 0x202f || code == 0x3000 || (code >= 0x2000 && code <= 0x200a))
        return ' ';
    return code >= 0x2018 && code <= 0x201f ? '"' : (int32_t)code;
}

static void put_utf8(gk_buffer *text, uint32_t code)
{
    static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    const int n_more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (int i = n_more; i >= 0; i--) {
        const uint8_t byte = (uint8_t)(i == n_more ? leads[i] | code >> 6 * i : 0x80 | (code >> 6 * i & 0x3f));
        gk_put_bytes(text, &byte, 1);
    }
}

/* Gives UTF-8 with a terminator, and "\n" at the end of each line. */
static gk_status decode(const char *path, const gk_buffer *bytes, gk_buffer *text, gk_error *err)
{
    const encoding how = encoding_of(bytes);
    int32_t before = 0;
    for (size_t at = 0; at < bytes->size;) {
        const int32_t code = plain(take_character(bytes, how, &at));
        if (code == 0)
            return gk_fail(err, GK_ERR_FORMAT, "%s: this is neither a GGUF nor text in UTF-8 or UTF-16", path);
        if (code > 0 && !(code == '\n' && before == '\r'))
            put_utf8(text, code == '\r' ? '\n' : (uint32_t)code);
        before = code;
    }
    gk_put_bytes(text, "\n", 2);
    return gk_buffer_check(text, err);
}

/* ---- From text to rules ---- */

typedef struct reader {
    gk_rule_handler *handler;
    void *context;
    char origin[1024];
} reader;

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Skips what may stand between rules, in a list or on a shell's command line. */
static char *skip_separators(char *text)
{
    for (;;) {
        text += strspn(text, SEPARATORS);
        if (starts_with(text, OPTION) && text[strlen(OPTION)] && strchr(SPACE "=", text[strlen(OPTION)]))
            text += strlen(OPTION) + 1;
        else if (text[0] == '\\' && !text[1 + strspn(text + 1, SPACE)])
            text++;
        else
            return text;
    }
}

static bool is_done(const char *text)
{
    return !*text || *text == '#' || starts_with(text, "//");
}

/* A pattern may hold "=" and ",". So a rule ends at the first "=" whose word is followed by a separator. Sets the
 * ends of the pattern and the type, or returns false. */
static bool find_rule(char *text, char **pattern_end, char **type, char **type_end)
{
    const char *word_end = text + strcspn(text, SPACE QUOTES); /* no tensor's name holds one of those */
    const char *last_chance = word_end + strspn(word_end, SPACE QUOTES);
    for (char *equals = strchr(text, '='); equals && equals <= last_chance; equals = strchr(equals + 1, '=')) {
        *pattern_end = equals < word_end ? equals : text + (word_end - text);
        *type = equals + 1 + strspn(equals + 1, SPACE QUOTES);
        *type_end = *type + strspn(*type, TYPE_LETTERS);
        if (*type_end > *type && (is_done(*type_end) || skip_separators(*type_end) > *type_end))
            return true;
    }
    return false;
}

/* Either a comment as INI files have them, or the start of a shell variable that holds the rules: NAME=" */
static bool is_passed_over(const char *line)
{
    line += strspn(line, SPACE);
    if (*line == ';')
        return true;
    const char *end = line + strspn(line, TYPE_LETTERS);
    return end > line && end[0] == '=' && end[1] && strchr(QUOTES, end[1]) && !end[2 + strspn(end + 2, SPACE "\\")];
}

static gk_status read_line(reader *r, char *line, gk_error *err)
{
    if (starts_with(line, GK_RECIPE_HEADING) && strtol(line + strlen(GK_RECIPE_HEADING), NULL, 10) > GK_RECIPE_VERSION)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s this recipe needs a later release of ggufkit", r->origin);
    if (is_passed_over(line))
        return GK_OK;
    for (char *text = skip_separators(line); !is_done(text);) {
        char *pattern_end;
        char *type;
        char *type_end;
        if (!find_rule(text, &pattern_end, &type, &type_end))
            return gk_fail(err, GK_ERR_FORMAT, "%s '%.200s': expected REGEX=TYPE, or a comment after #", r->origin,
                           text);
        const size_t size = (size_t)(type_end - text) + 1;
        char *rule = malloc(size);
        if (!rule)
            return gk_fail_memory(err);
        snprintf(rule, size, "%.*s=%.*s", (int)(pattern_end - text), text, (int)(type_end - type), type);
        const gk_status status = r->handler(r->context, r->origin, rule, err);
        free(rule);
        GK_TRY(status);
        text = skip_separators(type_end);
    }
    return GK_OK;
}

static gk_status read_lines(reader *r, const char *path, char *text, gk_error *err)
{
    size_t number = 1;
    for (char *end; (end = strchr(text, '\n')); text = end + 1) {
        *end = '\0';
        snprintf(r->origin, sizeof r->origin, "%.900s: line %zu:", path, number++);
        GK_TRY(read_line(r, text, err));
    }
    return GK_OK;
}

gk_status gk_recipe_read(const char *path, gk_rule_handler *handler, void *context, gk_model **donor, gk_error *err)
{
    *donor = NULL;
    gk_buffer bytes = {0};
    gk_buffer text = {0};
    bool is_model = false;
    gk_status status = read_bytes(path, &bytes, &is_model, err);
    if (status == GK_OK)
        status = is_model ? gk_model_open(path, donor, err) : decode(path, &bytes, &text, err);
    if (status == GK_OK && text.bytes)
        status = read_lines(&(reader){.handler = handler, .context = context}, path, (char *)text.bytes, err);
    free(bytes.bytes);
    free(text.bytes);
    return status;
}
