#include "libgguf/remote/hub.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/text.h"
#include "libgguf/documents/json.h"
#include "libgguf/io/files.h"
#include "libgguf/io/source.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MAX_LIST_BYTES = 16 << 20
};

typedef struct lookup {
    gk_session *session;
    gk_hub_name name;
    const char *text;                  /* the name as it was given */
    char *folder;                      /* the repository's folder in the cache */
    char *ref;                         /* the revision's file in that folder, whose path is also the key of its pin */
    char commit[GK_COMMIT_DIGITS + 1]; /* the commit that the revision is pinned to, or "" */
    bool is_offline;                   /* HF_HUB_OFFLINE is set, or the hub did not answer */
} lookup;

/* ---- Commits ---- */

static bool take_commit(const char *text, char *commit)
{
    if (!text || strspn(text, "0123456789abcdef") != GK_COMMIT_DIGITS ||
        text[GK_COMMIT_DIGITS + strspn(text + GK_COMMIT_DIGITS, " \n")])
        return false;
    memcpy(commit, text, GK_COMMIT_DIGITS);
    return true;
}

/* Pins the revision to `commit`, unless it has a pin already or `commit` is NULL or "". Copies any pin into `l`. */
static gk_status pin(lookup *l, const char *commit, gk_error *err)
{
    bool failed = false;
    pthread_mutex_lock(&l->session->lock);
    if (!l->session->pins)
        l->session->pins = json_object();
    const json_t *earlier = json_object_get(l->session->pins, l->ref);
    if (take_commit(json_string_value(json_array_get(earlier, 0)), l->commit))
        l->is_offline = json_is_true(json_array_get(earlier, 1));
    else if (!l->name.kind->is_bucket && take_commit(commit, l->commit))
        failed =
            json_object_set_new_nocheck(l->session->pins, l->ref, json_pack("[sb]", l->commit, l->is_offline)) != 0;
    pthread_mutex_unlock(&l->session->lock);
    return failed ? gk_fail_memory(err) : GK_OK;
}

/* ---- The cache ---- */

static gk_status find_repository(lookup *l, gk_error *err)
{
    const gk_hub_name *name = &l->name;
    l->folder =
        gk_aprintf("%s/%s--%s--%s", l->session->settings.cache, name->kind->plural, name->owner, name->repository);
    if (!l->folder || !(l->ref = gk_aprintf("%s/refs/%s", l->folder, name->revision)))
        return gk_fail_memory(err);
    return pin(l, name->revision, err);
}

/* Reads the cache's record of the revision's commit. If that is missing, damaged or a folder, `commit` stays as it is.
 */
static gk_status read_ref(const lookup *l, char *commit, gk_error *err)
{
    bool has_ref;
    GK_TRY(gk_path_allows(l->ref, R_OK, &has_ref, err));
    if (!has_ref)
        return GK_OK;
    gk_source file;
    char text[2 * GK_COMMIT_DIGITS] = "";
    gk_error cause;
    gk_status status = gk_source_open(&file, l->ref, NULL, &cause);
    if (status == GK_OK)
        status = gk_source_read(&file, 0, text, gk_min(file.size, sizeof text - 1), &cause);
    gk_source_close(&file);
    if (status == GK_OK)
        take_commit(text, commit);
    return status == GK_OK || status == GK_ERR_FORMAT ? GK_OK : gk_fail(err, status, "%s: %s", l->ref, cause.message);
}

/* Pins the revision to the cache's commit, if there is one, with a warning. */
static gk_status go_offline(lookup *l, const char *reason, gk_error *err)
{
    char commit[sizeof l->commit] = "";
    GK_TRY(read_ref(l, commit, err));
    if (!commit[0])
        return GK_OK;
    l->is_offline = true;
    GK_TRY(pin(l, commit, err));
    gk_session_warn(l->session, "%.*s: using commit %s from the cache, which may be out of date, since %s",
                    (int)l->name.prefix_length, l->text, l->commit, reason);
    return GK_OK;
}

/* Moves `path` to *out if that file exists, and frees it otherwise. A NULL `path` means that memory ran out. */
static gk_status keep_if_there(char *path, char **out, gk_error *err)
{
    bool exists = false;
    const gk_status status = path ? gk_path_allows(path, F_OK, &exists, err) : gk_fail_memory(err);
    *out = exists ? path : NULL;
    if (!exists)
        free(path);
    return status;
}

/* Gives the path of the pinned commit's file in one of the cache's trees, or NULL. */
static gk_status find_cached(const lookup *l, const char *tree, char **out, gk_error *err)
{
    *out = NULL;
    return l->commit[0] ? keep_if_there(gk_aprintf("%s/%s/%s/%s", l->folder, tree, l->commit, l->name.file), out, err)
                        : GK_OK;
}

/* The cache names a large file by its SHA-256, so a copy from an older commit serves if the file has not changed. */
static gk_status find_blob(const lookup *l, const gk_remote_file *remote, char **out, gk_error *err)
{
    char digest[65] = "";
    if (sscanf(remote->resource->first.hub.linked_etag, "\"%64[0-9a-f]\"", digest) != 1 || strlen(digest) != 64)
        return GK_OK;
    return keep_if_there(gk_aprintf("%s/blobs/%s", l->folder, digest), out, err);
}

static gk_status fail_offline(const lookup *l, gk_error *err)
{
    return gk_fail(err, GK_ERR_IO, "it is not in the cache at %s, and %s", l->session->settings.cache,
                   l->session->settings.is_offline ? "HF_HUB_OFFLINE is set" : "the hub cannot be reached");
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
    const gk_hub_name *name = &l->name;
    const char *endpoint = l->session->settings.endpoint;
    char revision[3 * sizeof name->revision];
    char file[3 * sizeof name->file];
    escape(l->commit[0] ? l->commit : name->revision, "", revision);
    escape(name->file, name->kind->is_bucket ? "" : "/", file);
    if (is_list)
        return gk_aprintf("%s/api/%s/%s/%s/revision/%s", endpoint, name->kind->plural, name->owner, name->repository,
                          revision);
    return gk_aprintf("%s/%s%s/%s/resolve/%s%s%s", endpoint, name->kind->url_prefix, name->owner, name->repository,
                      revision, revision[0] ? "/" : "", file);
}

/* Close *out even after a failure. */
static gk_status open_on_hub(const lookup *l, bool is_list, gk_transport_file *file, gk_remote_file **out,
                             gk_error *err)
{
    char *url = url_of(l, is_list);
    const gk_status status = url ? gk_remote_open(l->session, url, is_list ? MAX_LIST_BYTES : INT64_MAX, file, out, err)
                                 : gk_fail_memory(err);
    free(url);
    file->may_be_missing = false; /* the hub answers 404 for what it lacks */
    if (*out && (is_list || l->commit[0]))
        (*out)->resource->is_immutable = true;
    return status == GK_ERR_ARGUMENT ? gk_fail_in(err, status, "HF_ENDPOINT") : status;
}

static gk_status load_json(gk_remote_file *remote, json_t **out, gk_error *err)
{
    const size_t size = (size_t)remote->size;
    char *text = malloc(size + 1);
    gk_status status = text ? gk_remote_read(remote, 0, text, size, err) : gk_fail_memory(err);
    if (status == GK_OK &&
        gk_json_load((gk_string){text, size}, JSON_DECODE_INT_AS_REAL, NULL, out, NULL) == GK_ERR_MEMORY)
        status = gk_fail_memory(err);
    free(text);
    return status;
}

/* Gives the hub's description of the repository, and pins the commit that it describes. */
static gk_status fetch_description(lookup *l, json_t **description, gk_error *err)
{
    gk_transport_file file = {0};
    gk_remote_file *remote = NULL;
    gk_status status = open_on_hub(l, true, &file, &remote, err);
    if (status == GK_OK)
        status = load_json(remote, description, err);
    gk_remote_close(remote);
    GK_TRY(status);
    if (!json_is_array(json_object_get(*description, "siblings")))
        return gk_fail(err, GK_ERR_IO, "the hub's answer is no list of files");
    return pin(l, json_string_value(json_object_get(*description, "sha")), err);
}

/* A mirror may name the commit only in its description of the repository. If it has no such description either, the
 * revision stays unpinned, and its files are checked for changes like those at any URL. */
static gk_status pin_by_description(lookup *l, gk_error *err)
{
    json_t *description = NULL;
    gk_error cause;
    const gk_status status = fetch_description(l, &description, &cause);
    json_decref(description);
    return status == GK_ERR_MEMORY || status == GK_ERR_CANCELLED ? gk_fail(err, status, "%s", cause.message) : GK_OK;
}

/* Opens the file of a revision that is not pinned yet, and pins the commit that the hub names, even in a refusal. */
static gk_status open_and_pin(lookup *l, gk_transport_file *file, gk_remote_file **out, gk_error *err)
{
    const gk_status status = open_on_hub(l, false, file, out, err);
    if (!*out)
        return status;
    gk_resource *resource = (*out)->resource;
    gk_status pinned = pin(l, resource->first.hub.commit, err);
    if (pinned == GK_OK && !l->commit[0] && !l->name.kind->is_bucket && (status == GK_OK || file->is_missing))
        pinned = pin_by_description(l, err);
    if (pinned == GK_OK && l->commit[0]) { /* later requests name the commit */
        free(resource->url);
        resource->url = url_of(l, false);
        resource->is_immutable = true;
        pinned = resource->url ? GK_OK : gk_fail_memory(err);
    }
    file->is_missing &= pinned == GK_OK;
    return pinned == GK_OK ? status : pinned;
}

/* ---- Opening ---- */

/* Chooses the only model in a folder. The cache may hold just one of many models, so it is searched only offline. */
static gk_status choose_file(lookup *l, gk_error *err)
{
    if (l->name.kind->is_bucket)
        return gk_fail(err, GK_ERR_ARGUMENT, "a bucket is not searched for its model, so name the file");
    json_t *listed = NULL;
    gk_status status;
    if (l->is_offline) {
        char *snapshot = gk_aprintf("%s/snapshots/%s", l->folder, l->commit);
        status = snapshot ? GK_OK : gk_fail_memory(err);
        if (snapshot && l->commit[0])
            status = gk_hub_list_folder(snapshot, &listed, err);
        if (status == GK_OK)
            status = json_array_size(listed) ? gk_hub_choose(listed, "the cache's copy", &l->name, err)
                                             : fail_offline(l, err);
        free(snapshot);
    } else if ((status = fetch_description(l, &listed, err)) == GK_OK) {
        status = gk_hub_choose(json_object_get(listed, "siblings"), l->name.file[0] ? "the folder" : "the repository",
                               &l->name, err);
    } else {
        gk_fail_in(err, status, "it names no file, and the repository cannot be listed");
    }
    json_decref(listed);
    return status;
}

/* A commit never changes, so the cache's copy of a file, or its note that the file is missing, can be trusted. */
static gk_status open_pinned(const lookup *l, gk_transport_file *file, gk_remote_input *input, gk_error *err)
{
    GK_TRY(find_cached(l, "snapshots", &input->local_path, err));
    if (input->local_path)
        return GK_OK;
    char *note;
    GK_TRY(find_cached(l, ".no_exist", &note, err));
    file->is_missing = note != NULL;
    free(note);
    if (file->is_missing)
        return gk_fail(err, GK_ERR_IO, "no such file");
    file->may_be_missing = l->is_offline;
    return l->is_offline ? fail_offline(l, err) : open_on_hub(l, false, file, &input->remote, err);
}

static gk_status open_unpinned(lookup *l, gk_transport_file *file, gk_remote_input *input, gk_error *err)
{
    const gk_status status = open_and_pin(l, file, &input->remote, err);
    const char *answered = input->remote ? input->remote->resource->first.hub.commit : "";
    if (status != GK_ERR_MEMORY && status != GK_ERR_CANCELLED && l->commit[0] &&
        strcmp(answered, l->commit) != 0) { /* the response may be of another commit */
        gk_remote_close(input->remote);
        input->remote = NULL;
        *file = (gk_transport_file){0};
        return open_pinned(l, file, input, err);
    }
    if (status != GK_OK && status != GK_ERR_BUSY) /* the hub may be up, and only the server of its large files down */
        return status;
    GK_TRY(find_cached(l, "snapshots", &input->local_path, err));
    return input->local_path ? GK_OK : status;
}

static gk_status open_file(lookup *l, gk_transport_file *file, gk_remote_input *input, gk_error *err)
{
    const size_t length = strlen(l->name.file);
    if (length == 0 || l->name.file[length - 1] == '/') {
        GK_TRY(choose_file(l, err));
        if (!(input->name = gk_aprintf("%.*s/%s", (int)l->name.prefix_length, l->text, l->name.file)))
            return gk_fail_memory(err);
    }
    const gk_status status =
        l->commit[0] || l->is_offline ? open_pinned(l, file, input, err) : open_unpinned(l, file, input, err);
    if (status != GK_OK)
        return file->is_missing && l->commit[0] ? gk_fail_in(err, status, "commit %.12s", l->commit) : status;
    return input->remote && !input->local_path ? find_blob(l, input->remote, &input->local_path, err) : GK_OK;
}

static gk_status open_name(lookup *l, gk_transport_file *file, gk_remote_input *input, gk_error *err)
{
    GK_TRY(gk_hub_name_parse(l->text, &l->name, err));
    GK_TRY(find_repository(l, err));
    if (l->is_offline && !l->commit[0])
        GK_TRY(go_offline(l, "HF_HUB_OFFLINE is set", err));
    const gk_status status = open_file(l, file, input, err);
    if (status != GK_ERR_BUSY || l->commit[0])
        return status;

    char reason[sizeof err->message + 32];
    snprintf(reason, sizeof reason, "the hub cannot be reached (%s)", err->message);
    GK_TRY(go_offline(l, reason, err));
    if (!l->is_offline)
        return status;
    gk_remote_close(input->remote);
    input->remote = NULL;
    return open_file(l, file, input, err);
}

/* Adds a hint about the cache to the error, when the hub refuses or stops answering once the commit is known. */
static void suggest_cache(const lookup *l, gk_error *err)
{
    char commit[sizeof l->commit];
    memcpy(commit, l->commit, sizeof commit);
    const gk_error cause = *err;
    if (read_ref(l, commit, NULL) != GK_OK || !commit[0])
        return;
    char *snapshot = gk_aprintf("%s/snapshots/%s", l->folder, commit);
    if (snapshot && access(snapshot, F_OK) == 0)
        gk_fail(err, cause.status, "%s; HF_HUB_OFFLINE=1 makes do with the files in the cache", cause.message);
    free(snapshot);
}

gk_status gk_hub_open(gk_session *session, const char *name, gk_transport_file *file, gk_remote_input *input,
                      gk_error *err)
{
    lookup l = {.session = session, .text = name, .is_offline = session->settings.is_offline};
    const gk_status status = open_name(&l, file, input, err);
    if ((status == GK_ERR_BUSY || status == GK_ERR_IO) && l.ref && !l.is_offline && !file->is_missing)
        suggest_cache(&l, err);
    memcpy(input->commit, l.commit, sizeof l.commit);
    free(l.folder);
    free(l.ref);
    return status;
}
