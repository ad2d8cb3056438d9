#include "tools/sources/hub.h"

#include "libgguf/checked.h"
#include "libgguf/documents/load.h"
#include "libgguf/error.h"
#include "libgguf/files.h"
#include "libgguf/source.h"
#include "tools/sources/hub_choice.h"

#include <ctype.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_LIST_BYTES = 16 << 20
};

typedef struct lookup {
    const cli_hub_settings *settings;
    const cli_client *client;
    cli_hub_name name;
    char *folder;                       /* the repository's, in the cache */
    char *ref;                          /* the revision's file there, which also names its pin */
    char pinned[CLI_COMMIT_DIGITS + 1]; /* the commit that an earlier file was of, or "" */
    char cached[CLI_COMMIT_DIGITS + 1]; /* that, or else the one that the cache has for the revision, or "" */
} lookup;

static struct {
    pthread_mutex_t lock;
    json_t *commits;
} pins = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* From malloc(), or NULL. */
GK_PRINTF(1, 2) static char *text_of(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    const int length = vasprintf(&text, format, args);
    va_end(args);
    return length < 0 ? NULL : text;
}

/* ---- Commits ---- */

static bool take_commit(const char *text, char *commit)
{
    if (!text || strspn(text, "0123456789abcdef") != CLI_COMMIT_DIGITS ||
        text[CLI_COMMIT_DIGITS + strspn(text + CLI_COMMIT_DIGITS, " \n")])
        return false;
    memcpy(commit, text, CLI_COMMIT_DIGITS);
    return true;
}

/* Pins the revision to `commit`, which may be NULL or "", unless it is pinned. Then reads the pin. */
static gk_status pin(lookup *l, const char *commit, gk_error *err)
{
    bool failed = false;
    pthread_mutex_lock(&pins.lock);
    if (!pins.commits)
        pins.commits = json_object();
    if (!take_commit(json_string_value(json_object_get(pins.commits, l->ref)), l->pinned) &&
        take_commit(commit, l->pinned))
        failed = json_object_set_new_nocheck(pins.commits, l->ref, json_string(l->pinned)) != 0;
    pthread_mutex_unlock(&pins.lock);
    take_commit(l->pinned, l->cached);
    return failed ? gk_fail_memory(err) : GK_OK;
}

/* ---- The cache ---- */

/* One that is damaged, or is a folder of longer names, is as good as none. */
static gk_status read_ref(lookup *l, gk_error *err)
{
    gk_source file;
    char text[2 * CLI_COMMIT_DIGITS] = "";
    gk_error cause;
    gk_status status = gk_source_open(&file, l->ref, NULL, &cause);
    if (status == GK_OK)
        status = gk_source_read(&file, 0, text, gk_min(file.size, sizeof text - 1), &cause);
    gk_source_close(&file);
    if (status == GK_OK)
        take_commit(text, l->cached);
    return status == GK_OK || status == GK_ERR_FORMAT ? GK_OK : gk_fail(err, status, "%s: %s", l->ref, cause.message);
}

static gk_status find_repository(lookup *l, gk_error *err)
{
    const cli_hub_name *name = &l->name;
    l->folder = text_of("%s/%s--%s--%s", l->settings->cache, name->is_dataset ? "datasets" : "models", name->owner,
                        name->repository);
    if (!l->folder || !(l->ref = text_of("%s/refs/%s", l->folder, name->revision)))
        return gk_fail_memory(err);
    bool has_ref;
    GK_TRY(gk_path_allows(l->ref, R_OK, &has_ref, err));
    if (has_ref)
        GK_TRY(read_ref(l, err));
    return pin(l, name->revision, err);
}

/* Gives the file's path in one of the cache's trees, from malloc(), or NULL if it is not there. */
static gk_status find_cached(const lookup *l, const char *tree, char **out, gk_error *err)
{
    *out = NULL;
    if (!l->cached[0])
        return GK_OK;
    char *path = text_of("%s/%s/%s/%s", l->folder, tree, l->cached, l->name.file);
    bool exists = false;
    const gk_status status = path ? gk_path_allows(path, F_OK, &exists, err) : gk_fail_memory(err);
    if (exists)
        *out = path;
    else
        free(path);
    return status;
}

static gk_status fail_offline(const lookup *l, gk_error *err)
{
    return gk_fail(err, GK_ERR_IO, "it is not in the cache at %s, and HF_HUB_OFFLINE is set", l->settings->cache);
}

/* ---- The hub ---- */

static void escape(const char *text, const char *kept, char *out)
{
    for (; *text; text++) {
        const bool is_kept = isalnum((unsigned char)*text) || strchr("-_.~", *text) || strchr(kept, *text);
        out += snprintf(out, sizeof "%00", is_kept ? "%c" : "%%%02X", (unsigned char)*text);
    }
    *out = '\0';
}

static char *url_of(const lookup *l, bool is_list)
{
    const cli_hub_name *name = &l->name;
    const char *endpoint = l->settings->endpoint;
    char revision[3 * sizeof name->revision];
    char file[3 * sizeof name->file];
    escape(l->pinned[0] ? l->pinned : name->revision, "", revision);
    escape(name->file, "/", file);
    if (is_list)
        return text_of("%s/api/%s/%s/%s/revision/%s", endpoint, name->is_dataset ? "datasets" : "models", name->owner,
                       name->repository, revision);
    return text_of("%s/%s%s/%s/resolve/%s/%s", endpoint, name->is_dataset ? "datasets/" : "", name->owner,
                   name->repository, revision, file);
}

static gk_status open_on_hub(const lookup *l, bool is_list, gk_transport_file *file, cli_remote **out, gk_error *err)
{
    char *url = url_of(l, is_list);
    const gk_status status = url ? cli_remote_open(l->client, url, is_list ? MAX_LIST_BYTES : INT64_MAX, file, out, err)
                                 : gk_fail_memory(err);
    free(url);
    file->may_be_missing = false; /* the hub answers 404 for what it lacks */
    return status == GK_ERR_ARGUMENT ? gk_fail_in(err, status, "HF_ENDPOINT") : status;
}

static gk_status fetch_facts(const lookup *l, json_t **facts, gk_error *err)
{
    gk_transport_file file = {0};
    cli_remote *remote = NULL;
    GK_TRY(open_on_hub(l, true, &file, &remote, err));
    char *text = malloc((size_t)file.size + 1);
    gk_status status = text ? cli_remote_read(remote, 0, text, (size_t)file.size, err) : gk_fail_memory(err);
    *facts = NULL;
    if (status == GK_OK &&
        gk_json_load((gk_string){text, (size_t)file.size}, JSON_DECODE_INT_AS_REAL, NULL, facts, NULL) == GK_ERR_MEMORY)
        status = gk_fail_memory(err);
    free(text);
    cli_remote_close(remote);
    if (status == GK_OK && !json_is_array(json_object_get(*facts, "siblings")))
        return gk_fail(err, GK_ERR_IO, "the hub's answer is no list of files");
    return status;
}

/* ---- Opening ---- */

/* The cache may have just one of many models, so it is not asked while the hub can be. */
static gk_status choose_file(lookup *l, gk_error *err)
{
    json_t *listed = NULL;
    gk_status status;
    if (l->settings->is_offline) {
        char *snapshot = text_of("%s/snapshots/%s", l->folder, l->cached);
        status = snapshot ? GK_OK : gk_fail_memory(err);
        if (snapshot && l->cached[0])
            status = cli_hub_list_folder(snapshot, &listed, err);
        if (status == GK_OK)
            status = json_array_size(listed) ? cli_hub_choose(listed, "the cache's copy", &l->name, err)
                                             : fail_offline(l, err);
        free(snapshot);
    } else if ((status = fetch_facts(l, &listed, err)) == GK_OK) {
        status = cli_hub_choose(json_object_get(listed, "siblings"), l->name.file[0] ? "the folder" : "the repository",
                                &l->name, err);
    } else {
        gk_fail_in(err, status, "it names no file, and the repository cannot be listed");
    }
    json_decref(listed);
    return status;
}

static gk_status open_file(lookup *l, gk_transport_file *file, cli_input *input, gk_error *err)
{
    GK_TRY(find_cached(l, "snapshots", &input->local_path, err));
    if (input->local_path)
        return pin(l, l->cached, err);
    /* The note that a commit lacks a file says nothing of a revision that may have moved on. */
    char *note = NULL;
    if (l->pinned[0])
        GK_TRY(find_cached(l, ".no_exist", &note, err));
    file->is_missing = note != NULL;
    free(note);
    if (l->settings->is_offline && !file->is_missing) {
        file->may_be_missing = true;
        return fail_offline(l, err);
    }
    const gk_status status =
        file->is_missing ? gk_fail(err, GK_ERR_IO, "no such file") : open_on_hub(l, false, file, &input->remote, err);
    if (status == GK_OK)
        return pin(l, cli_remote_commit(input->remote), err);
    return file->is_missing && l->pinned[0] ? gk_fail_in(err, status, "commit %.12s", l->pinned) : status;
}

static gk_status open_name(lookup *l, const char *text, gk_transport_file *file, cli_input *input, gk_error *err)
{
    GK_TRY(cli_hub_name_parse(text, &l->name, err));
    GK_TRY(find_repository(l, err));
    const size_t length = strlen(l->name.file);
    if (length == 0 || l->name.file[length - 1] == '/') {
        GK_TRY(choose_file(l, err));
        if (!(input->name = text_of("%.*s/%s", (int)l->name.prefix_length, text, l->name.file)))
            return gk_fail_memory(err);
    }
    return open_file(l, file, input, err);
}

static void suggest_cache(const lookup *l, gk_error *err)
{
    char *snapshot = text_of("%s/snapshots/%s", l->folder, l->cached);
    const gk_error cause = *err;
    if (snapshot && l->cached[0] && access(snapshot, F_OK) == 0)
        gk_fail(err, cause.status, "%s; HF_HUB_OFFLINE=1 makes do with the files in the cache", cause.message);
    free(snapshot);
}

gk_status cli_hub_open(const cli_hub_settings *settings, const cli_client *client, const char *name,
                       gk_transport_file *file, cli_input *input, gk_error *err)
{
    lookup l = {.settings = settings, .client = client};
    const gk_status status = open_name(&l, name, file, input, err);
    if (status == GK_ERR_BUSY)
        suggest_cache(&l, err);
    free(l.folder);
    free(l.ref);
    return status;
}
