#include "quant/parts/state.h"

#include "libgguf/base/checked.h"
#include "libgguf/io/files.h"
#include "libgguf/io/lock.h"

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
#define DRAFT_SUFFIX ".ggufkit-%016" PRIx64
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

gk_status gk_parts_state_open(gk_parts_state *board, const gk_plan *plan, gk_error *err)
{
    *board = (gk_parts_state){.plan = plan,
                              .path = gk_path_with(plan->paths[0], SUFFIX),
                              .is_done = calloc((size_t)plan->n_parts + 1, sizeof(bool))};
    for (size_t i = 0; board->path && i < GK_COUNT_OF(board->entry_paths); i++)
        board->entry_paths[i] = malloc(strlen(board->path) + NAME_BYTES);
    return board->is_done && board->entry_paths[0] && board->entry_paths[1] ? GK_OK : gk_fail_memory(err);
}

void gk_parts_state_close(gk_parts_state *board)
{
    free(board->path);
    free(board->entry_paths[0]);
    free(board->entry_paths[1]);
    free(board->is_done);
}

static const char *path_of(gk_parts_state *board, size_t slot, gk_entry entry)
{
    const bool has_part = entry.kind != GK_ENTRY_JOB && entry.kind != GK_ENTRY_PUBLISHED;
    snprintf(board->entry_paths[slot], strlen(board->path) + NAME_BYTES, "%s/" ENTRY_NAME, board->path, entry.job,
             has_part ? entry.part : 0, kind_names[entry.kind]);
    return board->entry_paths[slot];
}

const char *gk_parts_state_entry(gk_parts_state *board, uint32_t part, gk_entry_kind kind)
{
    return path_of(board, 0, (gk_entry){board->job, part, kind});
}

static bool parse_name(gk_parts_state *board, const char *name, gk_entry *entry)
{
    char *end;
    entry->job = strtoull(name, &end, 16);
    entry->part = *end == '.' ? (uint32_t)strtoul(end + 1, NULL, 10) : 0;
    for (size_t kind = 0; kind < GK_COUNT_OF(kind_names); kind++) {
        entry->kind = (gk_entry_kind)kind;
        if (strcmp(gk_path_base(path_of(board, 0, *entry)), name) == 0)
            return true;
    }
    return false;
}

/* ---- Looking ---- */

typedef gk_status visitor(gk_parts_state *board, gk_entry entry, gk_error *err);

/* Opening a folder makes an NFS client ask its server, which looking a name up may not. */
static gk_status visit(gk_parts_state *board, visitor *function, gk_error *err)
{
    DIR *listing = opendir(board->path);
    int code = listing ? 0 : errno;
    gk_status status = GK_OK;
    while (listing && status == GK_OK) {
        errno = 0;
        const struct dirent *found = readdir(listing);
        code = found ? 0 : errno;
        if (!found)
            break;
        gk_entry entry;
        if (parse_name(board, found->d_name, &entry))
            status = function(board, entry, err);
    }
    if (listing)
        closedir(listing);
    const bool is_absent = code == ENOENT || code == ESTALE || code == ENAMETOOLONG;
    return code && !is_absent ? gk_fail_system(err, code, "%s: cannot list", board->path) : status;
}

static bool is_anothers(const gk_parts_state *board, gk_entry entry)
{
    return board->knows_job && entry.job != board->job;
}

static gk_status note(gk_parts_state *board, gk_entry entry, gk_error *err)
{
    (void)err;
    if (is_anothers(board, entry)) {
        board->other = entry.kind >= board->other.kind ? entry : board->other;
        board->has_other = true;
        return GK_OK;
    }
    board->has_entries = true;
    if (entry.kind >= GK_ENTRY_JOB && entry.kind > board->state.kind)
        board->state = entry;
    if (entry.kind == GK_ENTRY_DONE && entry.part >= 1 && entry.part <= board->plan->n_parts) {
        board->n_done += !board->is_done[entry.part];
        board->is_done[entry.part] = true;
    }
    return GK_OK;
}

static gk_status survey_once(gk_parts_state *board, gk_error *err)
{
    memset(board->is_done, 0, ((size_t)board->plan->n_parts + 1) * sizeof(bool));
    board->n_done = 0;
    board->has_entries = board->has_other = false;
    board->state = board->other = (gk_entry){0};
    return visit(board, note, err);
}

/* A listing may miss an entry that is renamed meanwhile. */
gk_status gk_parts_state_survey(gk_parts_state *board, gk_error *err)
{
    GK_TRY(survey_once(board, err));
    return board->has_entries && board->state.kind < GK_ENTRY_JOB ? survey_once(board, err) : GK_OK;
}

/* ---- Which job ---- */

/* Reads the other job's description, and returns whether there is one. */
static bool read_other(gk_parts_state *board, gk_description *theirs)
{
    *theirs = (gk_description){0};
    const int fd = open(path_of(board, 0, board->other), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    const bool was_read = fd >= 0 && pread(fd, theirs, sizeof *theirs, 0) > 0;
    if (fd >= 0)
        close(fd);
    return was_read && memcmp(theirs->signature, SIGNATURE, sizeof SIGNATURE) == 0;
}

static void take_job(gk_parts_state *board, const gk_description *description)
{
    board->description = *description;
    board->job = XXH3_64bits(description, sizeof *description);
    board->knows_job = true;
    snprintf(board->draft_suffix, sizeof board->draft_suffix, DRAFT_SUFFIX, board->job);
}

gk_status gk_parts_state_identify(gk_parts_state *board, const gk_cut *cuts, gk_error *err)
{
    const gk_plan *plan = board->plan;
    gk_description ours = {.signature = SIGNATURE,
                           .format = FORMAT,
                           .n_parts = plan->n_parts,
                           .cuts = XXH3_64bits(cuts, ((size_t)plan->n_parts + 1) * sizeof *cuts)};
    GK_TRY(gk_fingerprint_of(plan, &ours.print, err));
    GK_TRY(gk_fingerprint_add_samples(plan->model, &ours.print, err));
    take_job(board, &ours);

    gk_description theirs;
    GK_TRY(gk_parts_state_survey(board, err));
    if (board->has_entries || !board->has_other || !read_other(board, &theirs))
        return GK_OK;
    ours.print.release = theirs.print.release;
    board->is_another_releases = memcmp(&ours, &theirs, sizeof ours) == 0;
    if (board->is_another_releases)
        take_job(board, &theirs);
    return GK_OK;
}

const char *gk_parts_state_difference(gk_parts_state *board)
{
    gk_description theirs;
    if (!read_other(board, &theirs))
        return "another request";
    const char *difference = gk_fingerprint_difference(&board->description.print, &theirs.print);
    if (theirs.format == FORMAT && difference)
        return difference;
    const bool has_other_count = theirs.format == FORMAT && theirs.n_parts != board->description.n_parts;
    return has_other_count ? "another number of parts" : "another release of ggufkit";
}

/* ---- Changing ---- */

gk_status gk_parts_state_create(gk_parts_state *board, gk_error *err)
{
    if (mkdir(board->path, 0777) != 0 && errno != EEXIST)
        return gk_fail_system(err, errno, "%s: cannot create", board->path);
    const char *path = gk_parts_state_entry(board, 0, GK_ENTRY_JOB);
    const int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
    int code = fd < 0 ? errno : gk_write_at(fd, 0, &board->description, sizeof board->description);
    if (code == 0)
        code = gk_sync_file(fd);
    if (fd >= 0)
        close(fd);
    return code ? gk_fail_system(err, code, "%s: cannot write", path) : GK_OK;
}

gk_status gk_parts_state_move(gk_parts_state *board, uint32_t part, gk_entry_kind from, gk_entry_kind to, gk_error *err)
{
    const char *old_path = gk_parts_state_entry(board, part, from);
    const char *new_path = path_of(board, 1, (gk_entry){board->job, part, to});
    const int code = rename(old_path, new_path) == 0 ? 0 : errno;
    /* If NFS loses the reply, it sends the request again, and that one fails. */
    if (code && (code != ENOENT || access(new_path, F_OK) != 0))
        return gk_fail_system(err, code, "%s: cannot rename", old_path);
    gk_sync_folder(board->path);
    return GK_OK;
}

static bool is_unwanted(const gk_parts_state *board, gk_entry entry)
{
    return !board->knows_job || is_anothers(board, entry);
}

static gk_status refuse_if_running(gk_parts_state *board, gk_entry entry, gk_error *err)
{
    if (!is_unwanted(board, entry) || !gk_is_locked(path_of(board, 0, entry)))
        return GK_OK;
    return gk_fail(err, GK_ERR_BUSY, "%s: part %" PRIu32 " of another run is making this output", board->plan->paths[0],
                   entry.part);
}

static gk_status discard(gk_parts_state *board, gk_entry entry, gk_error *err)
{
    if (!is_unwanted(board, entry))
        return GK_OK;
    char suffix[sizeof board->draft_suffix];
    snprintf(suffix, sizeof suffix, DRAFT_SUFFIX, entry.job);
    for (size_t i = 0; entry.kind >= GK_ENTRY_JOB && i < board->plan->n_files; i++) {
        char *draft = gk_path_with(board->plan->paths[i], suffix);
        const gk_status status = draft ? gk_remove_file(draft, err) : gk_fail_memory(err);
        free(draft);
        GK_TRY(status);
    }
    return gk_remove_file(path_of(board, 0, entry), err);
}

gk_status gk_parts_state_discard(gk_parts_state *board, gk_error *err)
{
    GK_TRY(visit(board, refuse_if_running, err));
    return visit(board, discard, err);
}

static gk_status sweep(gk_parts_state *board, gk_entry entry, gk_error *err)
{
    const bool stays = is_anothers(board, entry) || entry.kind == GK_ENTRY_PUBLISHED;
    return stays ? GK_OK : gk_remove_file(path_of(board, 0, entry), err);
}

/* The mark goes last, so that receipts are never taken for those of a job that is unfinished. */
gk_status gk_parts_state_sweep(gk_parts_state *board, gk_error *err)
{
    GK_TRY(visit(board, sweep, err));
    GK_TRY(gk_remove_file(gk_parts_state_entry(board, 0, GK_ENTRY_PUBLISHED), err));
    rmdir(board->path);
    return GK_OK;
}
