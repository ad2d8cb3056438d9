#include "quant/run/publish.h"

#include "libgguf/container/container.h"
#include "libgguf/container/shards.h"
#include "libgguf/io/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define LOCK_SUFFIX ".ggufkit-lock"

enum {
    LOCK_TRIES = 10, /* a run that is only looking for an interrupted set holds the lock for a moment */
    LOCK_PAUSE_NANOSECONDS = 10 * 1000 * 1000,
};

/* The paths of a set, all from malloc(). */
typedef struct shard_set {
    size_t count;
    char **named, **staged;
    char *folder;
    int lock_fd;
} shard_set;

/* `paths` is NULL for another run's set that has the output's prefix. Free the set even if this fails. */
static gk_status name_set(shard_set *set, const char *first, const char *const *paths, size_t count, gk_error *err)
{
    *set = (shard_set){.named = calloc(count, sizeof(char *)),
                       .staged = calloc(count, sizeof(char *)),
                       .folder = gk_path_folder(first)};
    if (!set->named || !set->staged || !set->folder)
        return gk_fail_memory(err);
    set->count = count;
    for (size_t i = 0; i < count; i++) {
        set->named[i] = paths ? strdup(paths[i]) : gk_split_path(&(gk_split){.number = i, .count = count}, first);
        if (!set->named[i] || !(set->staged[i] = gk_path_with(set->named[i], GK_STAGED_SUFFIX)))
            return gk_fail_memory(err);
    }
    return GK_OK;
}

static void free_set(shard_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        free(set->named[i]);
        free(set->staged[i]);
    }
    free(set->named);
    free(set->staged);
    free(set->folder);
}

static gk_status remove_staged(const shard_set *set, gk_error *err)
{
    for (size_t i = 0; i < set->count; i++)
        GK_TRY(gk_remove_file(set->staged[i], err));
    return GK_OK;
}

/* ---- The list of the new set, which the lock file holds ---- */

/* What identifies a shard. A file keeps these when it is renamed, or moved to another disk. */
typedef struct listed_shard {
    int64_t size, seconds, nanoseconds;
} listed_shard;

static listed_shard listing_of(const struct stat *file)
{
    return (listed_shard){file->st_size, file->st_mtim.tv_sec, file->st_mtim.tv_nsec};
}

/* A shard that has no sink was named by the run that this one resumes. */
static gk_status list_shards(const shard_set *set, gk_sink **sinks, gk_error *err)
{
    listed_shard *list = calloc(set->count + 1, sizeof *list);
    int code = list ? 0 : ENOMEM;
    for (size_t i = 0; code == 0 && i < set->count; i++) {
        struct stat file;
        code = (sinks[i] ? fstat(sinks[i]->fd, &file) : stat(set->named[i], &file)) == 0 ? 0 : errno;
        if (code == 0)
            list[i] = listing_of(&file);
    }
    if (code == 0)
        code = gk_write_synced(set->lock_fd, 0, list, set->count * sizeof *list);
    free(list);
    return code ? gk_fail_system(err, code, "%s: cannot list the new shards", set->named[0]) : GK_OK;
}

/* Sets *is_whole if every shard of the new set is there, under one of its two names. */
static gk_status find_new_set(const shard_set *set, bool *is_whole, gk_error *err)
{
    *is_whole = true;
    for (size_t i = 0; *is_whole && i < set->count; i++) {
        struct stat file;
        if (lstat(set->staged[i], &file) == 0)
            continue;
        listed_shard listed = {0};
        const bool is_named = i > 0 && errno == ENOENT && lstat(set->named[i], &file) == 0;
        if (is_named ? pread(set->lock_fd, &listed, sizeof listed, (off_t)(i * sizeof listed)) < 0 : errno != ENOENT)
            return gk_fail_system(err, errno, "%s: cannot open", set->named[i]);
        const listed_shard found = is_named ? listing_of(&file) : listed;
        *is_whole = is_named && memcmp(&found, &listed, sizeof found) == 0;
    }
    return GK_OK;
}

static gk_status require_new_set(const shard_set *set, gk_error *err)
{
    bool is_whole;
    GK_TRY(find_new_set(set, &is_whole, err));
    return is_whole
               ? GK_OK
               : gk_fail(err, GK_ERR_ARGUMENT, "%s: one of the new shards was removed during the run", set->named[0]);
}

/* Step 2, from wherever an earlier try stopped. */
static gk_status name_staged(const shard_set *set, bool replace, gk_error *err)
{
    GK_TRY(require_new_set(set, err));
    if (replace && !gk_is_one_file(set->staged[0], set->named[0]))
        GK_TRY(gk_remove_file(set->named[0], err));
    for (size_t i = set->count; i-- > 0;) {
        if (i == 0)
            GK_TRY(require_new_set(set, err));
        if (i == 0 || i + 1 == set->count) /* a power cut must not reorder the first shard and the rest */
            gk_sync_folder(set->folder);
        int code = gk_is_one_file(set->staged[i], set->named[i]) ? (unlink(set->staged[i]) == 0 ? 0 : errno)
                                                                 : gk_move_file(set->staged[i], set->named[i], replace);
        if (code == EEXIST)
            return gk_fail(err, GK_ERR_EXISTS, "%s: the output already exists", set->named[i]);
        if (code && (code != ENOENT || i == 0)) /* a later shard may have its name from an earlier try */
            return gk_fail_system(err, code, "%s: cannot create", set->named[i]);
    }
    gk_sync_folder(set->folder);
    return GK_OK;
}

/* ---- After a kill ---- */

/* The stopped run was not allowed to replace a file that took a shard's name after the kill. */
static gk_status refuse_newer_files(const shard_set *set, const struct stat *staged_first, gk_error *err)
{
    for (size_t i = 0; i < set->count; i++) {
        struct stat file;
        if (access(set->staged[i], F_OK) == 0 && lstat(set->named[i], &file) == 0 &&
            gk_time_difference(file.st_ctim, staged_first->st_ctim) > 0 &&
            !gk_is_one_file(set->staged[i], set->named[i]))
            return gk_fail(err, GK_ERR_EXISTS,
                           "%s: the output already exists, and is newer than the shards that a stopped run left as "
                           "*" GK_STAGED_SUFFIX,
                           set->named[i]);
    }
    return GK_OK;
}

static gk_status finish_or_undo(gk_plan *plan, const shard_set *set, gk_error *err)
{
    bool is_whole;
    GK_TRY(find_new_set(set, &is_whole, err));
    if (!is_whole)
        return remove_staged(set, err);
    struct stat first;
    if (lstat(set->staged[0], &first) != 0)
        return gk_fail_system(err, errno, "%s: cannot open", set->staged[0]);
    if (!gk_plan_may_replace(plan))
        GK_TRY(refuse_newer_files(set, &first, err));
    GK_TRY(name_staged(set, true, err));
    return gk_warn(&plan->warnings, err, "%s: the shards that a stopped run had finished now have their names",
                   set->named[0]);
}

static gk_status note_count(void *context, const char *path, const gk_split *split, gk_error *err)
{
    (void)path, (void)err;
    *(size_t *)context = split->count;
    return GK_OK;
}

/* The caller holds the lock. Every run does this before step 1, so there is at most one set to repair. */
static gk_status recover(gk_plan *plan, const gk_planned_output *output, int lock_fd, gk_error *err)
{
    size_t count = 0;
    GK_TRY(gk_visit_shards(output->paths[0], GK_STAGED_SUFFIX, note_count, &count, err));
    const bool is_like_ours = count == 0 || count == output->n_files; /* the folder may not let us list it */
    shard_set set;
    gk_status status =
        name_set(&set, output->paths[0], is_like_ours ? output->paths : NULL, count ? count : output->n_files, err);
    set.lock_fd = lock_fd;
    if (status == GK_OK && (count > 0 || access(set.staged[0], F_OK) == 0))
        status = finish_or_undo(plan, &set, err);
    free_set(&set);
    return status;
}

static char *lock_path_of(const gk_planned_output *output)
{
    return gk_aprintf("%.*s" LOCK_SUFFIX, (int)gk_split_prefix_length(output->paths[0]), output->paths[0]);
}

static bool writes_sets(const gk_plan *plan)
{
    return gk_plan_writes_shards(plan) && !plan->in_place;
}

/* Until a repair is made, it means nothing that a name exists or does not. */
static bool may_need_repair(const gk_plan *plan)
{
    bool found = false;
    for (size_t i = 0; writes_sets(plan) && !found && i < plan->n_outputs; i++) {
        char *path = lock_path_of(&plan->outputs[i].summary);
        found = path && access(path, F_OK) == 0;
        free(path);
    }
    return found;
}

static gk_status recover_unless_running(gk_plan *plan, const gk_planned_output *output, const char *lock_path,
                                        gk_error *err)
{
    int fd;
    gk_error cause;
    gk_status status = gk_open_locked(lock_path, false, &fd, &cause);
    if (fd < 0)
        return status == GK_OK || status == GK_ERR_BUSY ? GK_OK : gk_fail(err, status, "%s", cause.message);
    if ((status = recover(plan, output, fd, err)) == GK_OK)
        gk_remove_open_file(fd, lock_path);
    close(fd);
    return status;
}

gk_status gk_publish_recover(gk_plan *plan, gk_error *err)
{
    for (size_t i = 0; writes_sets(plan) && i < plan->n_outputs; i++) {
        char *path = lock_path_of(&plan->outputs[i].summary);
        const gk_status status =
            path ? recover_unless_running(plan, &plan->outputs[i].summary, path, err) : gk_fail_memory(err);
        free(path);
        GK_TRY(status);
    }
    return GK_OK;
}

/* ---- Publishing ---- */

gk_status gk_plan_check_files(gk_plan *plan, gk_error *err)
{
    /* Some outputs may exist already. A resumed run and a part check for themselves whether those are their own, and
     * after an interrupted set of shards the run checks the names once it has repaired that set. */
    const bool has_journal = gk_journal_exists(plan->paths[0]);
    gk_output_options options = gk_plan_output_options(plan);
    const bool was_interrupted = may_need_repair(plan);
    options.force |= was_interrupted || plan->n_parts || ((plan->flags & GK_PLAN_RESUME) && has_journal);
    for (size_t i = 0; i < plan->n_files; i++) {
        const gk_status status = gk_output_check(plan->paths[i], &options, err);
        if (status == GK_ERR_EXISTS && has_journal)
            return gk_fail(err, status,
                           "%s: the output already exists, and an earlier run left unfinished work; "
                           "`resume` `replace` continues it, `replace` discards it",
                           plan->paths[i]);
        GK_TRY(status);
        gk_split named;
        if (!plan->in_place && !gk_plan_writes_shards(plan) && gk_split_of_path(plan->paths[i], &named) &&
            named.count > 1)
            GK_TRY(gk_warn_or_fail(gk_plan_is_drop_in(plan), &plan->warnings, err,
                                   "%s: it is a shard's name, and the output is a whole model in one file",
                                   plan->paths[i]));
    }
    for (size_t i = 0; gk_plan_writes_shards(plan) && !was_interrupted && i < plan->n_outputs; i++)
        GK_TRY(gk_plan_check_stale(plan, &plan->outputs[i].summary, &plan->warnings, err));
    return GK_OK;
}

static gk_status take_lock(const char *path, int *fd, gk_error *err)
{
    gk_error cause;
    gk_status status;
    for (int tries = 1; (status = gk_open_locked(path, true, fd, &cause)) == GK_ERR_BUSY && tries < LOCK_TRIES; tries++)
        nanosleep(&(struct timespec){.tv_nsec = LOCK_PAUSE_NANOSECONDS}, NULL);
    return status == GK_OK ? GK_OK : gk_fail(err, status, "%s", cause.message);
}

/* Step 1. Another run may have published since this one was planned, so the names are checked again. */
static gk_status stage(const gk_plan *plan, const gk_planned_output *output, const shard_set *set, gk_sink **sinks,
                       gk_error *err)
{
    const gk_output_options options = gk_plan_output_options(plan);
    GK_TRY(gk_plan_check_stale(plan, output, NULL, err));
    for (size_t i = 0; i < set->count; i++) {
        if (sinks[i])
            GK_TRY(gk_output_check(set->named[i], &options, err));
    }
    GK_TRY(list_shards(set, sinks, err));
    for (size_t i = set->count; i-- > 0;) {
        if (i == 0)
            gk_sync_folder(set->folder);
        const gk_status status = sinks[i] ? gk_sink_link(sinks[i], set->staged[i], err) : GK_OK;
        if (status != GK_OK) {
            remove_staged(set, NULL);
            return status;
        }
    }
    gk_sync_folder(set->folder);
    return GK_OK;
}

/* Sets *is_in_order unless it leaves something for the next run to repair. */
static gk_status replace_set(gk_plan *plan, const gk_planned_output *output, const shard_set *set, gk_sink **sinks,
                             bool *is_in_order, gk_error *err)
{
    GK_TRY(recover(plan, output, set->lock_fd, err));
    *is_in_order = true;
    if (sinks[0]) { /* otherwise the resumed run had named them all */
        GK_TRY(stage(plan, output, set, sinks, err));
        for (size_t i = 0; i < set->count; i++)
            gk_sink_take_mode(sinks[i]);
        const gk_status status = name_staged(set, gk_plan_may_replace(plan), err);
        *is_in_order = status == GK_OK;
        if (status == GK_ERR_ARGUMENT)
            return status;
        if (status != GK_OK)
            return gk_fail(err, status,
                           "%s; the new shards are whole, some as *" GK_STAGED_SUFFIX ", and the next run names them",
                           err ? err->message : "");
    }
    return gk_plan_remove_stale(plan, output, err);
}

static gk_status publish_set(gk_plan *plan, const gk_planned_output *output, gk_sink **sinks, gk_error *err)
{
    shard_set set;
    gk_status status = name_set(&set, output->paths[0], output->paths, output->n_files, err);
    char *lock_path = lock_path_of(output);
    set.lock_fd = -1;
    if (status == GK_OK)
        status = lock_path ? take_lock(lock_path, &set.lock_fd, err) : gk_fail_memory(err);
    if (set.lock_fd >= 0) {
        bool is_in_order = false;
        status = replace_set(plan, output, &set, sinks, &is_in_order, err);
        if (is_in_order)
            gk_remove_open_file(set.lock_fd, lock_path);
        close(set.lock_fd);
    }
    free(lock_path);
    free_set(&set);
    return status;
}

gk_status gk_publish(gk_plan *plan, gk_partial_files *partials, gk_error *err)
{
    for (size_t i = 0; i < plan->n_files; i++) {
        if (partials->sinks[i])
            GK_TRY(gk_sink_seal(partials->sinks[i], GK_MAGIC, GK_MAGIC_BYTES, err));
    }
    for (size_t i = 0; i < plan->n_outputs; i++) {
        const gk_planned_output *output = &plan->outputs[i].summary;
        gk_sink **sinks = partials->sinks + plan->outputs[i].first_file;
        if (writes_sets(plan))
            GK_TRY(publish_set(plan, output, sinks, err));
        else if (sinks[0])
            GK_TRY(gk_sink_name(sinks[0], err));
        for (size_t shard = 0; shard < output->n_files; shard++) {
            gk_sink_close(sinks[shard]);
            sinks[shard] = NULL;
        }
    }
    return GK_OK;
}
