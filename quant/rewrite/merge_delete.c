/* A merge that deletes its shards. For each shard it copies the data, syncs the output, reads the copy back, marks the
 * shard in the ledger, syncs the ledger, and only then deletes the shard. It works from names and not from a model,
 * because the run that finishes it may find the first shards gone. */
#include "libgguf/base/checked.h"
#include "libgguf/base/options.h"
#include "libgguf/container/container.h"
#include "libgguf/container/writer.h"
#include "libgguf/io/files.h"
#include "quant/rewrite/ledger.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* This differs from the suffix of quantize's partial files, which a forced run discards: this file may be the only
 * copy. */
#define PARTIAL_SUFFIX ".ggufkit-merging"

/* A shard has this name between its last check and its deletion, so that no newer file can be deleted in its place. */
#define MERGED_SUFFIX ".ggufkit-merged"

typedef struct merge {
    const char *shard, *output;
    gk_merge_options request;
    gk_run_options run;
    size_t n_shards, n_resumed;
    gk_output_options options;
    gk_ledger ledger;
    gk_sink *sink;
    bool owns_files; /* the ledger and the partial file hold no data that exists nowhere else, and may be removed */
    gk_copier copier;

    /* From malloc(). */
    char *shard_path; /* rewritten for each shard */
    char *shard_folder, *output_folder, *partial_path;
} merge;

static const char *shard_path(merge *m, size_t shard)
{
    gk_split_rename(&(gk_split){.number = shard, .count = m->n_shards}, m->shard_path);
    return m->shard_path;
}

static uint64_t data_bytes(const gk_ledger *ledger, size_t shard)
{
    uint64_t n_bytes = 0;
    for (uint64_t i = ledger->shards[shard].first_extent; i < ledger->shards[shard].end_extent; i++)
        n_bytes += ledger->extents[i].n_bytes;
    return n_bytes;
}

static void count_bytes(merge *m)
{
    m->copier = (gk_copier){.options = &m->run, .output = m->output};
    for (size_t i = 0; i < m->n_shards; i++) {
        m->copier.total += data_bytes(&m->ledger, i);
        m->copier.done += m->ledger.marks[i] ? data_bytes(&m->ledger, i) : 0;
    }
}

/* ---- Beginning ---- */

static void warn(const merge *m, const char *message)
{
    if (m->request.warn)
        m->request.warn(m->request.context, message);
}

/* Checks for room before anything is deleted. A merge that stalls halfway loses nothing, but leaves no usable model. */
static gk_status check_room(merge *m, gk_error *err)
{
    struct statvfs disk;
    struct stat folder;
    if (statvfs(m->output_folder, &disk) != 0 || !disk.f_blocks || stat(m->output_folder, &folder) != 0)
        return GK_OK;
    uint64_t used = m->ledger.head->header_bytes;
    uint64_t freed = 0;
    uint64_t needed = 0;
    bool has_warned = false;
    for (size_t i = 0; i < m->n_shards; i++) {
        used += data_bytes(&m->ledger, i);
        needed = gk_max(needed, used - gk_min(used, freed));
        struct stat file;
        if (lstat(shard_path(m, i), &file) != 0)
            continue;
        const bool is_link = S_ISLNK(file.st_mode) || file.st_nlink > 1;
        freed += !is_link && file.st_dev == folder.st_dev ? (uint64_t)file.st_size : 0;
        if (is_link && !has_warned) {
            gk_error text;
            gk_fail(&text, GK_OK, "%s: it is a link, so deleting it frees no room", m->shard_path);
            warn(m, text.message);
        }
        has_warned |= is_link;
    }
    const uint64_t room = (uint64_t)(geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize;
    if (needed <= room)
        return GK_OK;
    return gk_fail_system(err, ENOSPC,
                          "%s: even with each shard deleted in turn, it needs %" PRIu64 " bytes free, and has %" PRIu64,
                          m->output, needed, room);
}

/* The ledger comes first, so that a partial file is never without one. */
static gk_status create_files(merge *m, gk_string header, gk_error *err)
{
    gk_sink_close(m->sink);
    m->sink = NULL;
    m->owns_files = true;
    GK_TRY(gk_sink_open(m->output, header.length, &m->options, &m->sink, err));
    GK_TRY(gk_sink_check_size(m->sink, m->ledger.head->file_bytes, err));
    GK_TRY(gk_sink_write(m->sink, 0, header.data, header.length, err));
    GK_TRY(gk_ledger_write(&m->ledger, err));
    return gk_sink_keep(m->sink, PARTIAL_SUFFIX, err);
}

static gk_status adopt_plan(merge *m, gk_plan *plan, gk_string header, gk_error *err)
{
    for (size_t i = 0; gk_plan_warning(plan, i); i++)
        warn(m, gk_plan_warning(plan, i));
    if (gk_model_shard_count(plan->model) != m->n_shards)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: it has a shard's name, but is a whole model", m->shard);
    if (m->sink && m->ledger.fd < 0 && !m->options.force)
        return gk_fail(err, GK_ERR_EXISTS,
                       "%s: an earlier merge left it, and its ledger is gone; use `replace` to discard it",
                       m->partial_path);
    GK_TRY(gk_ledger_make(&m->ledger, plan, header, err));
    if (!m->sink) /* an earlier partial file's room is about to be freed */
        GK_TRY(check_room(m, err));
    if (m->request.dry_run)
        return GK_OK;
    count_bytes(m);
    GK_TRY(gk_ledger_add_digests(&m->ledger, plan, &m->copier, err));
    return create_files(m, header, err);
}

/* The model is closed at the end of this, since a file that is open keeps its room when it is deleted. */
static gk_status begin(merge *m, gk_error *err)
{
    gk_model *model = NULL;
    gk_plan *plan = NULL;
    gk_writer *writer = NULL;
    gk_status status = gk_model_open(m->shard, &model, err);
    if (status == GK_OK)
        status = gk_plan_deleting(model, m->output, m->request.flags, &plan, err);
    if (status == GK_OK)
        status = gk_plan_declare(plan, 0, &writer, err);
    if (status == GK_OK)
        status = adopt_plan(m, plan, gk_writer_header(writer), err);
    gk_writer_free(writer);
    gk_plan_free(plan);
    gk_model_close(model);
    return status;
}

/* ---- Going on ---- */

static gk_status fail_other_shard(const merge *m, const char *path, gk_error *err)
{
    return gk_fail(err, GK_ERR_FORMAT, "%s: it is not the shard with which the merge to %s began", path, m->output);
}

/* Opens a shard. One that is marked as merged may be gone, and then *file is closed, with `is_missing` set. */
static gk_status open_shard(merge *m, size_t shard, gk_source *file, gk_error *err)
{
    const char *path = shard_path(m, shard);
    bool is_known = false;
    gk_status status = gk_source_open(file, path, NULL, err);
    if (status == GK_OK)
        status = gk_ledger_knows_shard(&m->ledger, shard, file, &is_known, err);
    if (status != GK_OK)
        return file->is_missing && m->ledger.marks[shard]
                   ? GK_OK
                   : gk_fail_in(err, status, "%s: shard %zu of %zu", path, shard + 1, m->n_shards);
    return is_known ? GK_OK : fail_other_shard(m, path, err);
}

/* Whether a file has the output's header, and the data of the shards that are marked. */
static gk_status holds_marked_data(const merge *m, const char *path, bool *holds, gk_error *err)
{
    const gk_ledger *ledger = &m->ledger;
    uint64_t end = 0;
    for (size_t i = 0; i < ledger->head->n_shards; i++) {
        for (uint64_t j = ledger->shards[i].first_extent; ledger->marks[i] && j < ledger->shards[i].end_extent; j++)
            end = gk_max(end, ledger->extents[j].n_bytes ? ledger->extents[j].to + ledger->extents[j].n_bytes : 0);
    }
    gk_source file = {0};
    *holds = false;
    gk_status status = gk_source_open(&file, path, NULL, err);
    if (status == GK_OK && file.size >= end)
        status = gk_ledger_knows_output(ledger, &file, holds, err);
    if (status != GK_OK)
        status = file.is_missing ? GK_OK : gk_fail_in(err, status, "%s", path);
    for (size_t i = 0; status == GK_OK && *holds && ledger->data_digests && i < ledger->head->n_shards; i++) {
        uint64_t digest = ledger->data_digests[i];
        if (ledger->marks[i])
            status = gk_ledger_digest_data(ledger, i, &file, true, &digest, err);
        *holds = digest == ledger->data_digests[i];
    }
    gk_source_close(&file);
    return status;
}

static gk_status take_over(merge *m, gk_error *err)
{
    if (m->ledger.head->n_shards != m->n_shards)
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: the merge to it began with another set, of %" PRIu64 " shards",
                       m->output, m->ledger.head->n_shards);
    const bool may_be_named = !m->sink && m->n_resumed == m->n_shards;
    bool holds;
    GK_TRY(holds_marked_data(m, may_be_named ? m->output : m->partial_path, &holds, err));
    if (!holds)
        return gk_fail(err, GK_ERR_FORMAT,
                       "%s: it held the data of the deleted shards, and is missing or damaged; put it back, or fetch "
                       "those shards again and delete it and %s",
                       m->partial_path, m->ledger.path);
    for (size_t i = 0; i < m->n_shards; i++) {
        gk_source file = {0};
        const gk_status status = open_shard(m, i, &file, err);
        gk_source_close(&file);
        GK_TRY(status);
    }
    return m->sink ? gk_output_check(m->output, &m->options, err) : GK_OK;
}

/* ---- The shards ---- */

static gk_status copy_shard(merge *m, size_t shard, const gk_source *file, gk_error *err)
{
    const gk_ledger_shard *known = &m->ledger.shards[shard];
    for (uint64_t i = known->first_extent; i < known->end_extent; i++)
        GK_TRY(gk_copy(&m->copier, file, m->sink, m->ledger.extents[i], err));
    return gk_sink_sync(m->sink, err);
}

/* Fails unless the shard has the data that the merge began with, and the output has it too. */
static gk_status verify_copy(merge *m, size_t shard, const gk_source *file, gk_error *err)
{
    const char *path = m->sink ? m->partial_path : m->output;
    gk_source output;
    GK_TRY(gk_fail_in(err, gk_source_open(&output, path, NULL, err), "%s", path));
    uint64_t copied;
    const gk_status status = gk_ledger_digest_data(&m->ledger, shard, &output, true, &copied, err);
    gk_source_close(&output);
    GK_TRY(status);

    /* If this run has just made a copy with the expected digest, the shard need not be read again. */
    const uint64_t *first = m->ledger.data_digests;
    uint64_t present = copied;
    if (!first || m->ledger.marks[shard] || copied != first[shard])
        GK_TRY(gk_ledger_digest_data(&m->ledger, shard, file, false, &present, err));
    if (first && present != first[shard])
        return fail_other_shard(m, file->path, err);
    if (copied != present)
        return gk_fail(err, GK_ERR_IO, "%s: its copy of %s differs from that file", path, file->path);
    return gk_fail_in(err, gk_source_check_file(file, true, err), "%s", file->path);
}

static gk_status delete_shard(merge *m, const gk_source *file, const char *merged_path, gk_error *err)
{
    if (rename(m->shard_path, merged_path) != 0)
        return gk_fail_system(err, errno, "%s: cannot delete", m->shard_path);
    struct stat moved;
    if (stat(merged_path, &moved) != 0) {
        const int code = errno;
        gk_move_file(merged_path, m->shard_path, false);
        return gk_fail_system(err, code, "%s: cannot delete", m->shard_path);
    }
    if (!gk_source_is(file, &moved) || gk_was_written(&file->facts, &moved, true)) {
        gk_move_file(merged_path, m->shard_path, false);
        return fail_other_shard(m, m->shard_path, err);
    }
    return unlink(merged_path) == 0 ? GK_OK : gk_fail_system(err, errno, "%s: cannot delete", merged_path);
}

/* A shard that an earlier run was about to delete gets its name back, and is checked like any other. */
static gk_status restore_name(merge *m, const char *merged_path, gk_error *err)
{
    if (gk_is_one_file(merged_path, m->shard_path))
        return gk_remove_file(merged_path, err);
    struct stat file;
    const int code = lstat(merged_path, &file) == 0 ? gk_move_file(merged_path, m->shard_path, false) : errno;
    return code && code != ENOENT ? gk_fail_system(err, code, "%s: cannot rename", merged_path) : GK_OK;
}

static gk_status merge_file(merge *m, size_t shard, gk_source *file, const char *merged_path, gk_error *err)
{
    GK_TRY(restore_name(m, merged_path, err));
    GK_TRY(open_shard(m, shard, file, err));
    if (file->is_missing)
        return GK_OK;
    if (!m->ledger.marks[shard])
        GK_TRY(copy_shard(m, shard, file, err));
    GK_TRY(verify_copy(m, shard, file, err));
    gk_source_park(file);                           /* a file that is open keeps its room */
    GK_TRY(gk_ledger_mark(&m->ledger, shard, err)); /* again, if the run that wrote it died before its sync */
    GK_TRY(delete_shard(m, file, merged_path, err));
    gk_sync_folder(m->shard_folder); /* some file systems free the room only then */
    return GK_OK;
}

static gk_status merge_shard(merge *m, size_t shard, gk_error *err)
{
    gk_source file = {0};
    char *merged_path = gk_path_with(shard_path(m, shard), MERGED_SUFFIX);
    const gk_status status = merged_path ? merge_file(m, shard, &file, merged_path, err) : gk_fail_memory(err);
    gk_source_close(&file);
    free(merged_path);
    return status;
}

static gk_status carry_out(merge *m, gk_error *err)
{
    count_bytes(m);
    GK_TRY(gk_copier_report(&m->copier, err));
    for (size_t i = 0; i < m->n_shards; i++)
        GK_TRY(merge_shard(m, i, err));
    if (m->sink) {
        GK_TRY(gk_sink_resize(m->sink, m->ledger.head->file_bytes, err));
        GK_TRY(gk_sink_publish(m->sink, GK_MAGIC, GK_MAGIC_BYTES, err));
    }
    m->owns_files = true;
    return GK_OK;
}

/* ---- The whole ---- */

static gk_status find_files(merge *m, gk_error *err)
{
    gk_split split;
    if (gk_name_is_url(m->shard))
        return gk_fail(err, GK_ERR_ARGUMENT, "`delete_shards` needs plain files on this machine, and these are remote");
    if (!gk_split_of_path(m->shard, &split))
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "%s: `delete_shards` needs a plain file whose name ends as in -00001-of-00003.gguf", m->shard);
    m->n_shards = split.count;
    if (!(m->shard_path = strdup(m->shard)) || !(m->shard_folder = gk_path_folder(m->shard)) ||
        !(m->output_folder = gk_path_folder(m->output)) || !(m->partial_path = gk_path_with(m->output, PARTIAL_SUFFIX)))
        return gk_fail_memory(err);
    if (faccessat(AT_FDCWD, m->shard_folder, W_OK | X_OK, AT_EACCESS) != 0)
        return gk_fail_system(err, errno, "%s: cannot delete", m->shard);
    GK_TRY(gk_ledger_open(&m->ledger, m->output, err));
    GK_TRY(gk_sink_reopen(m->output, PARTIAL_SUFFIX, &m->options, &m->sink, err));
    if (m->sink && m->ledger.fd >= 0 && !m->ledger.head)
        return gk_fail(err, GK_ERR_FORMAT,
                       "%s: it is damaged; put it back, or fetch any deleted shards again and delete it and %s",
                       m->ledger.path, m->partial_path);
    return GK_OK;
}

static gk_status run(merge *m, gk_error *err)
{
    GK_TRY(find_files(m, err));
    m->n_resumed = gk_ledger_count_marked(&m->ledger);
    GK_TRY(m->ledger.head && m->n_resumed > 0 ? take_over(m, err) : begin(m, err));
    assert(m->ledger.head); /* read, or just made */
    if (m->request.dry_run)
        return GK_OK;
    const gk_status status = carry_out(m, err);
    const size_t n_marked = gk_ledger_count_marked(&m->ledger);
    if (status == GK_OK || n_marked == 0)
        return status;
    m->owns_files = false;
    return gk_fail(err, status,
                   "%s; nothing is lost: %zu of %zu shards are in %s, and the same command goes on from there",
                   err ? err->message : "", n_marked, m->n_shards, m->partial_path);
}

gk_status gk_merge_and_delete(const char *shard, const char *output, const gk_merge_options *options,
                              gk_merge_result *result, gk_error *err)
{
    merge m = {.shard = shard, .output = output, .ledger = {.fd = -1}};
    GK_TRY(gk_copy_options(&m.request, sizeof m.request, options, err));
    if (m.request.flags & ~(uint64_t)(GK_PLAN_REPLACE | GK_PLAN_NO_CHECK))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "a flag is set that a merge does not take");
    m.run = (gk_run_options){.progress = m.request.progress, .context = m.request.context};
    m.options = (gk_output_options){.size = sizeof m.options, .force = m.request.flags & GK_PLAN_REPLACE};
    const gk_status status = run(&m, err);
    if (status == GK_OK) {
        const gk_ledger_head *head = m.ledger.head;
        const gk_merge_result whole = {result->size, head->file_bytes, head->n_extents, m.n_shards, m.n_resumed};
        memcpy(result, &whole, gk_min(result->size, sizeof whole));
    }
    (m.owns_files ? gk_sink_close : gk_sink_leave)(m.sink);
    if (m.owns_files)
        gk_ledger_remove(&m.ledger);
    gk_ledger_close(&m.ledger);
    free(m.copier.buffer);
    free(m.shard_path);
    free(m.shard_folder);
    free(m.output_folder);
    free(m.partial_path);
    return status;
}

gk_status gk_merge_check_finished(const char *output, gk_error *err)
{
    gk_ledger ledger;
    gk_status status = gk_ledger_open(&ledger, output, err);
    if (status == GK_OK && ledger.fd >= 0)
        status =
            gk_fail(err, GK_ERR_ARGUMENT, "%s: a merge to it is unfinished (see %s); `delete_shards` goes on with it",
                    output, ledger.path);
    gk_ledger_close(&ledger);
    return status;
}
