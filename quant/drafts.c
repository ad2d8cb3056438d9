#include "quant/drafts.h"

#include "libgguf/container.h"
#include "libgguf/files.h"
#include "libgguf/writer.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#define PARTIAL_SUFFIX ".ggufkit-partial"
#define ASIDE_SUFFIX ".ggufkit-old"

/* Only the sink stays, since a writer holds the model's keys twice over, and there may be dozens of outputs. */
gk_status gk_drafts_create_file(gk_drafts *drafts, size_t file, gk_error *err)
{
    const gk_plan *plan = drafts->plan;
    const gk_output_options options = gk_plan_output_options(plan);
    GK_TRY(gk_sink_open(plan->paths[file], plan->file_bytes[file], &options, &drafts->sinks[file], err));
    gk_writer *writer = NULL;
    gk_status status = gk_plan_declare(plan, file, &writer, err);
    if (status == GK_OK) {
        const gk_string header = gk_writer_header(writer);
        status = gk_sink_write(drafts->sinks[file], 0, header.data, header.length, err);
    }
    gk_writer_free(writer);
    return status;
}

gk_status gk_drafts_create(gk_drafts *drafts, gk_error *err)
{
    for (size_t i = 0; i < drafts->plan->n_files; i++)
        GK_TRY(gk_drafts_create_file(drafts, i, err));
    return GK_OK;
}

gk_status gk_drafts_sync(gk_drafts *drafts, gk_error *err)
{
    for (size_t i = 0; i < drafts->plan->n_files; i++) {
        if (drafts->sinks[i])
            GK_TRY(gk_sink_sync(drafts->sinks[i], err));
    }
    return GK_OK;
}

void gk_drafts_close(gk_drafts *drafts, bool leave)
{
    for (size_t i = 0; i < drafts->plan->n_files; i++) {
        (leave ? gk_sink_leave : gk_sink_close)(drafts->sinks[i]);
        drafts->sinks[i] = NULL;
    }
}

/* ---- From one run to the next ---- */

gk_status gk_drafts_keep(gk_drafts *drafts, uint32_t tag, gk_error *err)
{
    for (size_t i = 0; i < drafts->plan->n_files; i++) {
        GK_TRY(gk_sink_write(drafts->sinks[i], 0, &tag, sizeof tag, err));
        GK_TRY(gk_sink_keep(drafts->sinks[i], PARTIAL_SUFFIX, err));
    }
    return GK_OK;
}

gk_status gk_drafts_reopen(gk_drafts *drafts, bool *found, gk_error *err)
{
    const gk_plan *plan = drafts->plan;
    const gk_output_options options = gk_plan_output_options(plan);
    for (size_t i = 0; i < plan->n_files; i++) {
        GK_TRY(gk_sink_reopen(plan->paths[i], PARTIAL_SUFFIX, &options, &drafts->sinks[i], err));
        *found |= drafts->sinks[i] != NULL;
    }
    return GK_OK;
}

/* A file that is not open is looked for under its final name. */
static bool stat_file(const gk_drafts *drafts, size_t file, struct stat *facts)
{
    const gk_sink *sink = drafts->sinks[file];
    return sink ? gk_sink_stat(sink, facts) : stat(drafts->plan->paths[file], facts) == 0;
}

uint64_t gk_drafts_identity(const gk_drafts *drafts)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < drafts->plan->n_files; i++) {
        struct stat file;
        const uint64_t inode = stat_file(drafts, i, &file) ? (uint64_t)file.st_ino : 0;
        digest = XXH3_64bits_withSeed(&inode, sizeof inode, digest);
    }
    return digest;
}

static bool belongs_to(const gk_sink *sink, const gk_record *record)
{
    return gk_sink_starts_with(sink, &record->tag) || (record->publishing && gk_sink_starts_with(sink, GK_MAGIC));
}

bool gk_drafts_are_intact(const gk_drafts *drafts, const gk_record *record)
{
    bool any_named = false;
    for (size_t i = 0; i < drafts->plan->n_files; i++) {
        const gk_sink *sink = drafts->sinks[i];
        struct stat file;
        if (!stat_file(drafts, i, &file) || (uint64_t)file.st_size != drafts->plan->file_bytes[i] ||
            (sink && !belongs_to(sink, record)))
            return false;
        any_named |= !sink;
    }
    return !any_named || (record->publishing && gk_drafts_identity(drafts) == record->identity);
}

const char *gk_drafts_find_stranger(const gk_drafts *drafts, const gk_record *record)
{
    const uint32_t no_tag = 0; /* it never reached the disk, so no journal speaks of work in that file */
    for (size_t i = 0; i < drafts->plan->n_files; i++) {
        const gk_sink *sink = drafts->sinks[i];
        if (sink && !belongs_to(sink, record) && !gk_sink_starts_with(sink, &no_tag))
            return drafts->plan->paths[i];
    }
    return NULL;
}

bool gk_drafts_would_replace(const gk_drafts *drafts)
{
    for (size_t i = 0; i < drafts->plan->n_files; i++) {
        struct stat file;
        if (drafts->sinks[i] && lstat(drafts->plan->paths[i], &file) == 0)
            return true;
    }
    return false;
}

gk_status gk_drafts_check_names(const gk_drafts *drafts, gk_error *err)
{
    const gk_output_options options = gk_plan_output_options(drafts->plan);
    for (size_t i = 0; i < drafts->plan->n_files; i++) {
        if (drafts->sinks[i])
            GK_TRY(gk_sink_check(drafts->plan->paths[i], &options, err));
    }
    return GK_OK;
}

/* ---- Publishing ---- */

gk_status gk_drafts_publish_file(gk_drafts *drafts, size_t file, gk_error *err)
{
    if (drafts->sinks[file])
        GK_TRY(gk_sink_publish(drafts->sinks[file], GK_MAGIC, GK_MAGIC_BYTES, err));
    gk_sink_close(drafts->sinks[file]);
    drafts->sinks[file] = NULL;
    return GK_OK;
}

/* A model is opened by its first shard. So an old first shard steps aside before any other changes, and the new one
 * comes last: at no moment do old and new shards together pass for a model. */
static gk_status publish_shards(gk_drafts *drafts, size_t first, size_t n_shards, const char *aside, gk_error *err)
{
    const gk_plan *plan = drafts->plan;
    const char *path = plan->paths[first];
    bool moved = false;
    if (drafts->sinks[first] && gk_plan_may_replace(plan)) {
        moved = rename(path, aside) == 0;
        if (!moved && errno != ENOENT)
            return gk_fail_system(err, errno, "%s: cannot move it aside", path);
        gk_sink_sync_folder(drafts->sinks[first]);
    }
    for (size_t shard = n_shards; shard-- > 0;) {
        const gk_status status = gk_drafts_publish_file(drafts, first + shard, err);
        if (status != GK_OK && moved && shard + 1 == n_shards) /* the old set is still whole */
            rename(aside, path);
        GK_TRY(status);
    }
    unlink(aside);
    return GK_OK;
}

gk_status gk_drafts_publish(gk_drafts *drafts, gk_error *err)
{
    const gk_plan *plan = drafts->plan;
    for (size_t i = 0; i < plan->n_outputs; i++) {
        const size_t first = plan->outputs[i].first_file;
        const size_t n_shards = plan->outputs[i].summary.n_files;
        char *aside = gk_path_with(plan->paths[first], ASIDE_SUFFIX);
        if (!aside)
            return gk_fail_memory(err);
        const gk_status status = n_shards > 1 ? publish_shards(drafts, first, n_shards, aside, err)
                                              : gk_drafts_publish_file(drafts, first, err);
        free(aside);
        GK_TRY(status);
    }
    return GK_OK;
}
