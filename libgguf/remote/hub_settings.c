#include "libgguf/remote/session.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/documents/textfile.h"
#include "libgguf/io/files.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define BLANKS " \t\r\n"

enum {
    DEFAULT_TIMEOUT = 30
};

/* Returns the first of two environment variables that is set and not empty, or NULL. `older_name` may be NULL. */
static const char *variable(const char *name, const char *older_name)
{
    const char *value = getenv(name);
    if ((!value || !*value) && older_name)
        value = getenv(older_name);
    return value && *value ? value : NULL;
}

/* Returns `given` with "~" expanded or, if that is NULL, `base` followed by `rest`. The result is from malloc(), or
 * NULL. */
static char *path_or(const char *given, const char *base, const char *rest)
{
    const char *home = variable("HOME", NULL);
    if (!given)
        return base ? gk_path_with(base, rest) : NULL;
    return home && given[0] == '~' && (given[1] == '/' || !given[1]) ? gk_path_with(home, given + 1) : strdup(given);
}

static bool is_true(const char *value)
{
    static const char *const words[] = {"1", "on", "yes", "true"};
    for (size_t i = 0; value && i < GK_COUNT_OF(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return true;
    return false;
}

static gk_status set_token(gk_hub_settings *settings, const char *text, const char *origin, gk_error *err)
{
    text += strspn(text, BLANKS);
    size_t length = 0;
    while (text[length] > ' ' && text[length] < 0x7f)
        length++;
    if (text[length + strspn(text + length, BLANKS)])
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: a token is one word of ASCII, and this is not", origin);
    return length == 0 || (settings->token = strndup(text, length)) ? GK_OK : gk_fail_memory(err);
}

static gk_status read_token(gk_hub_settings *settings, const char *path, gk_error *err)
{
    const char *given = variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", NULL)))
        return GK_OK;
    if (given)
        GK_TRY(set_token(settings, given, "HF_TOKEN", err));
    bool is_readable = false; /* in a shared HF_HOME it may be another user's */
    if (!settings->token)
        GK_TRY(gk_path_allows(path, R_OK, &is_readable, err));
    if (!is_readable)
        return GK_OK;
    char *text;
    GK_TRY(gk_text_read(path, &(gk_text_kind){.name = "token", .most_mib = 1, .typed = true}, &text, NULL, err));
    const gk_status status = set_token(settings, text, path, err);
    free(text);
    return status;
}

static gk_status read_timeout(gk_hub_settings *settings, gk_error *err)
{
    const char *text = variable("HF_HUB_DOWNLOAD_TIMEOUT", NULL);
    char *rest = NULL;
    settings->timeout = text ? strtod(text, &rest) : DEFAULT_TIMEOUT;
    if (settings->timeout > 0 && (!rest || !rest[strspn(rest, BLANKS)]))
        return GK_OK;
    return gk_fail(err, GK_ERR_ARGUMENT, "HF_HUB_DOWNLOAD_TIMEOUT: '%s' is no number of seconds above 0", text);
}

gk_status gk_hub_settings_read(gk_hub_settings *settings, const char *token, gk_error *err)
{
    if (settings->endpoint)
        return GK_OK;
    const char *endpoint = variable("HF_ENDPOINT", NULL);
    char *caches = path_or(variable("XDG_CACHE_HOME", NULL), variable("HOME", NULL) ? getenv("HOME") : "", "/.cache");
    char *home = path_or(variable("HF_HOME", NULL), caches, "/huggingface");
    char *token_path = path_or(variable("HF_TOKEN_PATH", NULL), home, "/token");
    settings->cache = path_or(variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), home, "/hub");
    settings->endpoint = strdup(endpoint ? endpoint : "https://huggingface.co");
    settings->is_offline = is_true(variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
    for (size_t n = settings->endpoint ? strlen(settings->endpoint) : 0; n > 0 && settings->endpoint[n - 1] == '/';)
        settings->endpoint[--n] = '\0';

    gk_status status = token_path && settings->cache && settings->endpoint ? GK_OK : gk_fail_memory(err);
    if (status == GK_OK)
        status = token ? set_token(settings, token, "the token", err) : read_token(settings, token_path, err);
    if (status == GK_OK)
        status = read_timeout(settings, err);
    if (status != GK_OK)
        gk_hub_settings_free(settings);
    free(caches);
    free(home);
    free(token_path);
    return status;
}

void gk_hub_settings_free(gk_hub_settings *settings)
{
    free(settings->endpoint);
    free(settings->cache);
    free(settings->token);
    *settings = (gk_hub_settings){0};
}
