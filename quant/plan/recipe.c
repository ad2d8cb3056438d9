#include "quant/plan/recipe.h"

#include "libgguf/base/error.h"
#include "libgguf/base/string_list.h"
#include "libgguf/documents/textfile.h"
#include "libgguf/io/gzip.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SPACE " \t\f\v"
#define QUOTES "\"'`"
#define SEPARATORS SPACE QUOTES ",;"
#define TYPE_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
#define OPTION "--tensor-type"

typedef struct reader {
    gk_rule_handler *handler;
    void *context;
    bool *estimates;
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

/* Whether the line is a comment as INI files have them, or starts a shell variable that holds the rules: NAME=" */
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
    *r->estimates |= starts_with(line, GK_RECIPE_ESTIMATES);
    if (is_passed_over(line))
        return GK_OK;
    for (char *text = skip_separators(line); !is_done(text);) {
        char *pattern_end;
        char *type;
        char *type_end;
        if (!find_rule(text, &pattern_end, &type, &type_end))
            return gk_fail(err, GK_ERR_FORMAT, "%s '%.200s': expected REGEX=TYPE, or a comment after #", r->origin,
                           text);
        char *rule = gk_aprintf("%.*s=%.*s", (int)(pattern_end - text), text, (int)(type_end - type), type);
        const gk_status status = rule ? r->handler(r->context, r->origin, rule, err) : gk_fail_memory(err);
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

/* A pipe is not opened here, because the bytes that were read from it would be lost. */
static gk_status sniff(const char *path, bool *is_gzip, gk_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return gk_fail_system(err, errno, "recipe: %s: cannot open", path);
    if (!S_ISREG(info.st_mode))
        return GK_OK;
    gk_source source;
    gk_status status = gk_source_open(&source, path, NULL, err);
    if (status == GK_OK)
        status = gk_gzip_unpack(&source, err);
    *is_gzip = source.gzip != NULL;
    gk_source_close(&source);
    return gk_fail_in(err, status, "recipe: %s", path);
}

gk_status gk_recipe_read(const char *path, const gk_transport *transport, gk_rule_handler *handler, void *context,
                         gk_model **donor, bool *estimates, gk_error *err)
{
    *donor = NULL;
    bool is_gzip = false;
    if (!gk_name_is_url(path))
        GK_TRY(sniff(path, &is_gzip, err));
    if (gk_name_is_url(path) || is_gzip) {
        const gk_status opened = gk_model_open_with(path, transport, donor, err);
        return opened == GK_ERR_FORMAT
                   ? gk_fail_in(err, opened, "a recipe that is compressed or at a URL must be a model")
                   : opened;
    }
    char *text;
    bool is_model;
    GK_TRY(gk_text_read(path, &(gk_text_kind){.name = "recipe", .most_mib = 16, .typed = true}, &text, &is_model, err));
    if (is_model)
        return gk_model_open(path, donor, err);
    reader r = {.handler = handler, .context = context, .estimates = estimates};
    const gk_status status = read_lines(&r, path, text, err);
    free(text);
    return status;
}
