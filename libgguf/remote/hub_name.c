#include "libgguf/remote/hub_name.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/base/paths.h"
#include "libgguf/base/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* A name that starts with no kind is a model's. */
static const gk_hub_kind *take_kind(const char **text)
{
    static const gk_hub_kind kinds[] = {{"models", "", false},
                                        {"datasets", "datasets/", false},
                                        {"spaces", "spaces/", false},
                                        {"kernels", "kernels/", false},
                                        {"buckets", "buckets/", true}};
    for (size_t i = 0; i < GK_COUNT_OF(kinds); i++) {
        const char *rest = *text;
        if (gk_skip_prefix(&rest, kinds[i].plural) && gk_skip_prefix(&rest, "/")) {
            *text = rest;
            return &kinds[i];
        }
    }
    return &kinds[0];
}

static bool is_safe_path(const char *path)
{
    while (*path) {
        const size_t length = strcspn(path, "/");
        if (length <= 2 && strspn(path, ".") == length)
            return false;
        path += length + (path[length] == '/');
    }
    return true;
}

static bool take_word(const char **text, char *word)
{
    size_t length = 0;
    for (; length < GK_HUB_PART_BYTES - 1 && **text && (isalnum((unsigned char)**text) || strchr("-_.", **text));)
        word[length++] = *(*text)++;
    return length > 0 && is_safe_path(word);
}

/* A slash in a revision is written %2F, except in refs/pr/N and refs/convert/NAME. */
static bool take_revision(const char **text, char *revision)
{
    const char *at = *text;
    if (!gk_skip_prefix(text, "refs/pr/"))
        gk_skip_prefix(text, "refs/convert/");
    *text += strcspn(*text, "/");
    size_t length = 0;
    while (at < *text && length < GK_HUB_PART_BYTES - 1) {
        const bool is_escape = at[0] == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2]);
        revision[length++] = (char)(is_escape ? strtol((char[]){at[1], at[2], '\0'}, NULL, 16) : at[0]);
        at += is_escape ? 3 : 1;
    }
    return at == *text && length > 0 && strlen(revision) == length && is_safe_path(revision);
}

gk_status gk_hub_name_set_file(gk_hub_name *name, const char *file, gk_error *err)
{
    if (strlen(file) >= sizeof name->file || !is_safe_path(file))
        return gk_fail(err, GK_ERR_ARGUMENT, "a file's path on the hub has under %d bytes, and no '.', '..' or '//'",
                       GK_HUB_FILE_BYTES);
    memcpy(name->file, file, strlen(file) + 1);
    return GK_OK;
}

gk_status gk_hub_name_parse(const char *text, gk_hub_name *name, gk_error *err)
{
    const char *at = text + strlen(GK_HUB_SCHEME);
    *name = (gk_hub_name){.kind = take_kind(&at)};
    bool is_valid = take_word(&at, name->owner) && gk_skip_prefix(&at, "/") && take_word(&at, name->repository);
    if (name->kind->is_bucket && *at == '@')
        return gk_fail(err, GK_ERR_ARGUMENT, "a bucket has no revisions");
    if (is_valid && gk_skip_prefix(&at, "@"))
        is_valid = take_revision(&at, name->revision);
    else if (!name->kind->is_bucket)
        memcpy(name->revision, "main", sizeof "main");
    if (!is_valid || (*at && *at != '/'))
        return gk_fail(err, GK_ERR_ARGUMENT, "a name on the hub has the form hf://owner/name[@revision][/file]");
    name->prefix_length = (size_t)(at - text);
    return gk_hub_name_set_file(name, at + strspn(at, "/"), err);
}

const char *gk_hub_companion_word(const char *path)
{
    static const char *const words[] = {"imatrix", "mmproj", "mtp-", "dflash-", "eagle3-", "dspark-"};
    for (size_t i = 0; i < GK_COUNT_OF(words); i++)
        if (strstr(gk_path_base(path), words[i]))
            return strstr(gk_path_base(path), words[i]);
    return NULL;
}
