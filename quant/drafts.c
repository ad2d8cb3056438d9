#include "quant/drafts.h"

#include "libgguf/container.h"
#include "libgguf/lock.h"
#include "libgguf/writer.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ASIDE_SUFFIX ".ggufkit-old"

/* Only the sink stays, since a writer holds the model's keys twice over, and there may be dozens of outputs. */
static gk_status create(gk_drafts *drafts, size_t file, gk_error *err)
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
        GK_TRY(create(drafts, i, err));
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
        GK_TRY(gk_sink_keep(drafts->sinks[i], err));
    }
    return GK_OK;
}

gk_status gk_drafts_reopen(gk_drafts *drafts, bool *found, gk_error *err)
{
    const gk_plan *plan = drafts->plan;
    const gk_output_options options = gk_plan_output_options(plan);
    for (size_t i = 0; i < plan->n_files; i++) {
        GK_TRY(gk_sink_reopen(plan->paths[i], &options, &drafts->sinks[i], err));
        *found |= drafts->sinks[i] != NULL;
    }
    return GK_OK;
}

static bool is_intact(const gk_drafts *drafts, size_t file, uint32_t tag, bool publishing)
{
    const gk_sink *sink = drafts->sinks[file];
    const uint64_t size = drafts->plan->file_bytes[file];
    if (sink)
        return gk_sink_matches(sink, size, &tag) || (publishing && gk_sink_matches(sink, size, GK_MAGIC));
    struct stat named;
    return publishing && stat(drafts->plan->paths[file], &named) == 0 && (uint64_t)named.st_size == size;
}

bool gk_drafts_are_intact(const gk_drafts *drafts, uint32_t tag, bool publishing)
{
    for (size_t i = 0; i < drafts->plan->n_files; i++) {
        if (!is_intact(drafts, i, tag, publishing))
            return false;
    }
    return true;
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

static gk_status publish(gk_drafts *drafts, size_t file, gk_error *err)
{
    if (drafts->sinks[file])
        GK_TRY(gk_sink_publish(drafts->sinks[file], GK_MAGIC, GK_MAGIC_BYTES, err));
    gk_sink_close(drafts->sinks[file]);
    drafts->sinks[file] = NULL;
    return GK_OK;
}

/* A model is opened by its first shard. So an old first shard steps aside before any other changes, and the new one
 * comes last: at no moment do old and new shards together pass for a model. */
static gk_status publish_shards(gk_drafts *drafts, size_t first, const char *aside, gk_error *err)
{
    const gk_plan *plan = drafts->plan;
    const char *path = plan->paths[first];
    bool moved = false;
    if (drafts->sinks[first] && (plan->flags & GK_PLAN_REPLACE)) {
        moved = rename(path, aside) == 0;
        if (!moved && errno != ENOENT)
            return gk_fail_system(err, errno, "%s: cannot move it aside", path);
        gk_sink_sync_folder(drafts->sinks[first]);
    }
    for (size_t shard = plan->n_shards; shard-- > 0;) {
        const gk_status status = publish(drafts, first + shard, err);
        if (status != GK_OK && moved && shard + 1 == plan->n_shards) /* the old set is still whole */
            rename(aside, path);
        GK_TRY(status);
    }
    unlink(aside);
    return GK_OK;
}

gk_status gk_drafts_publish(gk_drafts *drafts, gk_error *err)
{
    const gk_plan *plan = drafts->plan;
    for (size_t first = 0; first < plan->n_files; first += plan->n_shards) {
        char *aside = gk_path_with(plan->paths[first], ASIDE_SUFFIX);
        if (!aside)
            return gk_fail_memory(err);
        const gk_status status =
            plan->n_shards > 1 ? publish_shards(drafts, first, aside, err) : publish(drafts, first, err);
        free(aside);
        GK_TRY(status);
    }
    return GK_OK;
}
