#include "quant/parts/state.h"

#include "libgguf/base/checked.h"
#include "libgguf/io/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define SUFFIX ".ggufkit-parts"
#define PARTIAL_SUFFIX ".ggufkit-%016" PRIx64
#define ENTRY_NAME "%016" PRIx64 ".%" PRIu32 ".%s"
#define SIGNATURE "ggufkit parts"

enum {
    FORMAT = 1,
    NAME_BYTES = 48,
};

_Static_assert(sizeof(gk_description) == 72, "a description has no padding, and changes only with FORMAT");

static const char *const kind_names[] = {
    [GK_ENTRY_WORKING] = "working",       [GK_ENTRY_DONE] = "done",           [GK_ENTRY_JOB] = "job",
    [GK_ENTRY_PUBLISHING] = "publishing", [GK_ENTRY_PUBLISHED] = "published",
};

/* ---- Names ---- */

gk_status gk_parts_state_open(gk_parts_state *folder, const gk_plan *plan, gk_error *err)
{
    *folder = (gk_parts_state){.plan = plan,
                               .path = gk_path_with(plan->paths[0], SUFFIX),
                               .is_done = calloc((size_t)plan->n_parts + 1, sizeof(bool))};
    for (size_t i = 0; folder->path && i < GK_COUNT_OF(folder->entry_paths); i++)
        folder->entry_paths[i] = malloc(strlen(folder->path) + NAME_BYTES);
    return folder->is_done && folder->entry_paths[0] && folder->entry_paths[1] ? GK_OK : gk_fail_memory(err);
}

void gk_parts_state_close(gk_parts_state *folder)
{
    free(folder->path);
    free(folder->entry_paths[0]);
    free(folder->entry_paths[1]);
    free(folder->is_done);
}

static const char *path_of(gk_parts_state *folder, size_t slot, gk_entry entry)
{
    const bool has_part = entry.kind != GK_ENTRY_JOB && entry.kind != GK_ENTRY_PUBLISHED;
    snprintf(folder->entry_paths[slot], strlen(folder->path) + NAME_BYTES, "%s/" ENTRY_NAME, folder->path, entry.job,
             has_part ? entry.part : 0, kind_names[entry.kind]);
    return folder->entry_paths[slot];
}

const char *gk_parts_state_entry(gk_parts_state *folder, uint32_t part, gk_entry_kind kind)
{
    return path_of(folder, 0, (gk_entry){folder->job, part, kind});
}

static bool parse_name(gk_parts_state *folder, const char *name, gk_entry *entry)
{
    char *end;
    entry->job = strtoull(name, &end, 16);
    entry->part = *end == '.' ? (uint32_t)strtoul(end + 1, NULL, 10) : 0;
    for (size_t kind = 0; kind < GK_COUNT_OF(kind_names); kind++) {
        entry->kind = (gk_entry_kind)kind;
        if (strcmp(gk_path_base(path_of(folder, 0, *entry)), name) == 0)
            return true;
    }
    return false;
}

/* ---- Looking ---- */

typedef gk_status visitor(gk_parts_state *folder, gk_entry entry, gk_error *err);

/* Opening a folder makes an NFS client ask its server, which looking a name up may not. */
static gk_status visit(gk_parts_state *folder, visitor *function, gk_error *err)
{
    DIR *listing = opendir(folder->path);
    int code = listing ? 0 : errno;
    gk_status status = GK_OK;
    for (const struct dirent *found; status == GK_OK && (found = gk_next_entry(listing, &code));) {
        gk_entry entry;
        if (parse_name(folder, found->d_name, &entry))
            status = function(folder, entry, err);
    }
    if (listing)
        closedir(listing);
    const bool is_absent = code == ENOENT || code == ESTALE || code == ENAMETOOLONG;
    return code && !is_absent ? gk_fail_system(err, code, "%s: cannot list", folder->path) : status;
}

static bool is_foreign(const gk_parts_state *folder, gk_entry entry)
{
    return folder->knows_job && entry.job != folder->job;
}

static gk_status note(gk_parts_state *folder, gk_entry entry, gk_error *err)
{
    (void)err;
    if (is_foreign(folder, entry)) {
        folder->other = entry.kind >= folder->other.kind ? entry : folder->other;
        folder->has_other = true;
        return GK_OK;
    }
    folder->has_entries = true;
    if (entry.kind >= GK_ENTRY_JOB && entry.kind > folder->state.kind)
        folder->state = entry;
    if (entry.kind == GK_ENTRY_DONE && entry.part >= 1 && entry.part <= folder->plan->n_parts) {
        folder->n_done += !folder->is_done[entry.part];
        folder->is_done[entry.part] = true;
    }
    return GK_OK;
}

static gk_status survey_once(gk_parts_state *folder, gk_error *err)
{
    memset(folder->is_done, 0, ((size_t)folder->plan->n_parts + 1) * sizeof(bool));
    folder->n_done = 0;
    folder->has_entries = folder->has_other = false;
    folder->state = folder->other = (gk_entry){0};
    return visit(folder, note, err);
}

/* A listing may miss an entry that is renamed meanwhile. */
gk_status gk_parts_state_survey(gk_parts_state *folder, gk_error *err)
{
    GK_TRY(survey_once(folder, err));
    return folder->has_entries && folder->state.kind < GK_ENTRY_JOB ? survey_once(folder, err) : GK_OK;
}

/* ---- Which job ---- */

/* Reads the other job's description, and returns whether there is one. */
static bool read_other(gk_parts_state *folder, gk_description *theirs)
{
    *theirs = (gk_description){0};
    const int fd = open(path_of(folder, 0, folder->other), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    const bool was_read = fd >= 0 && pread(fd, theirs, sizeof *theirs, 0) > 0;
    if (fd >= 0)
        close(fd);
    return was_read && memcmp(theirs->signature, SIGNATURE, sizeof SIGNATURE) == 0;
}

static void take_job(gk_parts_state *folder, const gk_description *description)
{
    folder->description = *description;
    folder->job = XXH3_64bits(description, sizeof *description);
    folder->knows_job = true;
    snprintf(folder->partial_suffix, sizeof folder->partial_suffix, PARTIAL_SUFFIX, folder->job);
}

gk_status gk_parts_state_identify(gk_parts_state *folder, const gk_share_start *cuts, gk_error *err)
{
    const gk_plan *plan = folder->plan;
    gk_description ours = {.signature = SIGNATURE,
                           .format = FORMAT,
                           .n_parts = plan->n_parts,
                           .cuts = XXH3_64bits(cuts, ((size_t)plan->n_parts + 1) * sizeof *cuts)};
    GK_TRY(gk_fingerprint_of(plan, &ours.print, err));
    GK_TRY(gk_fingerprint_add_samples(plan->model, &ours.print, err));
    take_job(folder, &ours);

    gk_description theirs;
    GK_TRY(gk_parts_state_survey(folder, err));
    if (folder->has_entries || !folder->has_other || !read_other(folder, &theirs))
        return GK_OK;
    ours.print.release = theirs.print.release;
    folder->is_from_other_release = memcmp(&ours, &theirs, sizeof ours) == 0;
    if (folder->is_from_other_release)
        take_job(folder, &theirs);
    return GK_OK;
}

const char *gk_parts_state_difference(gk_parts_state *folder)
{
    gk_description theirs;
    if (!read_other(folder, &theirs))
        return "another request";
    const char *difference = gk_fingerprint_difference(&folder->description.print, &theirs.print);
    if (theirs.format == FORMAT && difference)
        return difference;
    const bool has_other_count = theirs.format == FORMAT && theirs.n_parts != folder->description.n_parts;
    return has_other_count ? "another number of parts" : "another release of ggufkit";
}

/* ---- Changing ---- */

gk_status gk_parts_state_create(gk_parts_state *folder, gk_error *err)
{
    if (mkdir(folder->path, 0777) != 0 && errno != EEXIST)
        return gk_fail_system(err, errno, "%s: cannot create", folder->path);
    const char *path = gk_parts_state_entry(folder, 0, GK_ENTRY_JOB);
    const int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
    const int code = fd < 0 ? errno : gk_write_synced(fd, 0, &folder->description, sizeof folder->description);
    if (fd >= 0)
        close(fd);
    return code ? gk_fail_system(err, code, "%s: cannot write", path) : GK_OK;
}

gk_status gk_parts_state_move(gk_parts_state *folder, uint32_t part, gk_entry_kind from, gk_entry_kind to,
                              gk_error *err)
{
    const char *old_path = gk_parts_state_entry(folder, part, from);
    const char *new_path = path_of(folder, 1, (gk_entry){folder->job, part, to});
    const int code = rename(old_path, new_path) == 0 ? 0 : errno;
    /* If NFS loses the reply, it sends the request again, and that one fails. */
    if (code && (code != ENOENT || access(new_path, F_OK) != 0))
        return gk_fail_system(err, code, "%s: cannot rename", old_path);
    gk_sync_folder(folder->path);
    return GK_OK;
}

static bool is_unwanted(const gk_parts_state *folder, gk_entry entry)
{
    return !folder->knows_job || is_foreign(folder, entry);
}

static gk_status refuse_if_running(gk_parts_state *folder, gk_entry entry, gk_error *err)
{
    if (!is_unwanted(folder, entry) || !gk_is_locked(path_of(folder, 0, entry)))
        return GK_OK;
    return gk_fail(err, GK_ERR_BUSY, "%s: part %" PRIu32 " of another run is making this output",
                   folder->plan->paths[0], entry.part);
}

static gk_status discard(gk_parts_state *folder, gk_entry entry, gk_error *err)
{
    if (!is_unwanted(folder, entry))
        return GK_OK;
    char suffix[sizeof folder->partial_suffix];
    snprintf(suffix, sizeof suffix, PARTIAL_SUFFIX, entry.job);
    for (size_t i = 0; entry.kind >= GK_ENTRY_JOB && i < folder->plan->n_files; i++) {
        char *partial = gk_path_with(folder->plan->paths[i], suffix);
        const gk_status status = partial ? gk_remove_file(partial, err) : gk_fail_memory(err);
        free(partial);
        GK_TRY(status);
    }
    return gk_remove_file(path_of(folder, 0, entry), err);
}

gk_status gk_parts_state_discard(gk_parts_state *folder, gk_error *err)
{
    GK_TRY(visit(folder, refuse_if_running, err));
    return visit(folder, discard, err);
}

static gk_status sweep(gk_parts_state *folder, gk_entry entry, gk_error *err)
{
    const bool stays = is_foreign(folder, entry) || entry.kind == GK_ENTRY_PUBLISHED;
    return stays ? GK_OK : gk_remove_file(path_of(folder, 0, entry), err);
}

/* The `published` entry is removed last, so that the receipts are never mistaken for an unfinished job's. */
gk_status gk_parts_state_sweep(gk_parts_state *folder, gk_error *err)
{
    GK_TRY(visit(folder, sweep, err));
    GK_TRY(gk_remove_file(gk_parts_state_entry(folder, 0, GK_ENTRY_PUBLISHED), err));
    rmdir(folder->path);
    return GK_OK;
}
