#include "libgguf/remote/hub.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/base/text.h"
#include "libgguf/io/files.h"

#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>

#define FILE_KEY "rfilename"

enum {
    MAX_LISTED_BYTES = 780 /* what an error has room for */
};

/* Returns 0 or an errno. Files that are missing or unreadable are skipped. */
static int list_walk(FTS *walk, size_t root_length, json_t *files)
{
    for (;;) {
        errno = 0;
        const FTSENT *entry = fts_read(walk);
        if (!entry)
            return errno;
        const int kind = entry->fts_info;
        if ((kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS) && gk_is_no_answer(entry->fts_errno))
            return entry->fts_errno;
        if (kind != FTS_F || entry->fts_level == 0)
            continue;
        const char *path = entry->fts_path + root_length + 1;
        if (gk_is_utf8(path, strlen(path)) && json_array_append_new(files, json_pack("{ss}", FILE_KEY, path)) != 0)
            return ENOMEM;
    }
}

gk_status gk_hub_list_folder(const char *folder, json_t **out, gk_error *err)
{
    *out = json_array();
    char *roots[] = {strdup(folder), NULL};
    FTS *walk = roots[0] ? fts_open(roots, FTS_LOGICAL, NULL) : NULL;
    const int code = walk ? list_walk(walk, strlen(folder), *out) : errno;
    if (walk)
        fts_close(walk);
    free(roots[0]);
    return code ? gk_fail_system(err, code, "%s: cannot list", folder) : GK_OK;
}

static bool is_first_gguf(const char *path, const char *folder)
{
    gk_split split = {0};
    if (!path || strncmp(path, folder, strlen(folder)) != 0)
        return false;
    gk_split_of_path(path, &split);
    return split.number == 0 &&
           (fnmatch("*.gguf", path, FNM_CASEFOLD) == 0 || fnmatch("*.gguf.gz", path, FNM_CASEFOLD) == 0);
}

static const char *path_at(const json_t *files, size_t index)
{
    return json_string_value(json_object_get(json_array_get(files, index), FILE_KEY));
}

static bool has_main_model(const json_t *files, const char *folder)
{
    for (size_t i = 0; i < json_array_size(files); i++)
        if (is_first_gguf(path_at(files, i), folder) && !gk_hub_companion_word(path_at(files, i)))
            return true;
    return false;
}

gk_status gk_hub_choose(const json_t *files, const char *place, gk_hub_name *name, gk_error *err)
{
    char list[MAX_LISTED_BYTES] = "";
    size_t length = 0;
    size_t n_listed = 0;
    size_t n_models = 0;
    const char *model = NULL;
    const bool skips_companions = has_main_model(files, name->file);
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *path = path_at(files, i);
        if (!is_first_gguf(path, name->file) || (skips_companions && gk_hub_companion_word(path)))
            continue;
        model = path;
        n_models++;
        if (length + strlen(", ") + strlen(path) < sizeof list)
            length += (size_t)snprintf(list + length, sizeof list - length, "%s%s", n_listed++ ? ", " : "", path);
    }
    if (n_models == 1)
        return gk_hub_name_set_file(name, model, err);
    if (n_models == 0)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s has no GGUF file; 'ggufkit convert' makes one from a checkpoint",
                       place);
    return gk_fail(err, GK_ERR_ARGUMENT, "%s has %zu models, so name one: %s%s", place, n_models, list,
                   n_listed < n_models ? ", ..." : "");
}
