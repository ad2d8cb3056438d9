#include "libgguf/base/paths.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

const char *gk_path_base(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool is_separator(char c)
{
    return c == '/' || c == '\\';
}

gk_string gk_last_part(gk_string path)
{
    size_t end = path.length;
    const char *scheme_end = memmem(path.data, end, "://", 3);
    for (size_t i = scheme_end ? (size_t)(scheme_end - path.data) : end; i < end; i++)
        end = path.data[i] == '?' || path.data[i] == '#' ? i : end;
    while (end > 0 && is_separator(path.data[end - 1]))
        end--;
    size_t start = end;
    while (start > 0 && !is_separator(path.data[start - 1]))
        start--;
    const bool is_host = scheme_end && path.data + start == scheme_end + 3; /* which may follow a password */
    return (gk_string){path.data + start, is_host ? 0 : end - start};
}

/* What follows "://", or NULL for a path. */
static const char *authority_of(const char *name)
{
    const size_t length = strspn(name, LETTERS DIGITS "+-");
    return strspn(name, LETTERS) > 0 && strncmp(name + length, "://", 3) == 0 ? name + length + 3 : NULL;
}

/* Returns what follows the credentials. A password with an unescaped '/', '?' or '#' makes the URL invalid, but must
 * still be hidden. Such a password looks like a port that is not a number. */
static const char *host_of(const char *authority)
{
    const size_t length = strcspn(authority, "/?#");
    const char *at = memrchr(authority, '@', length);
    const char *host = at ? at + 1 : authority;
    const char *colon = host[0] == '[' ? NULL : memchr(host, ':', (size_t)(authority + length - host));
    if (colon && colon + 1 + strspn(colon + 1, DIGITS) != authority + length && (at = strrchr(host, '@')))
        return at + 1;
    return host;
}

bool gk_name_is_url(const char *name)
{
    return authority_of(name) != NULL;
}

size_t gk_name_path_length(const char *name)
{
    const char *authority = authority_of(name);
    if (!authority)
        return strlen(name);
    const char *host = host_of(authority);
    return (size_t)(host - name) + strcspn(host, "?#");
}

char *gk_name_shown(const char *name)
{
    char *shown = strndup(name, gk_name_path_length(name));
    const char *authority = authority_of(name);
    if (shown && authority) {
        const char *host = shown + (host_of(authority) - name);
        memmove(shown + (authority - name), host, strlen(host) + 1);
    }
    return shown;
}

size_t gk_name_stem_length(const char *path)
{
    const size_t length = gk_name_path_length(path);
    const size_t suffix = strlen(".gz");
    return length >= suffix && memcmp(path + length - suffix, ".gz", suffix) == 0 ? length - suffix : length;
}

bool gk_split_of_path(const char *path, gk_split *split)
{
    char end[sizeof "-00001-of-00003.gguf"] = "";
    const size_t length = gk_name_stem_length(path);
    if (length >= sizeof end - 1)
        memcpy(end, path + length + 1 - sizeof end, sizeof end - 1);
    if (fnmatch(GK_SHARD_PATTERN, end, 0) != 0)
        return false;
    char *rest;
    const uint64_t number = strtoul(end + strlen("-"), &rest, 10);
    const uint64_t count = strtoul(rest + strlen("-of-"), NULL, 10);
    if (number == 0 || number > count || count > UINT16_MAX)
        return false;
    split->number = number - 1;
    split->count = count;
    return true;
}
