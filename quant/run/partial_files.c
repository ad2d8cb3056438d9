#include "quant/run/partial_files.h"

#include "libgguf/base/checked.h"
#include "libgguf/container/container.h"
#include "libgguf/container/writer.h"
#include "libgguf/io/files.h"

#include <stdlib.h>
#include <xxhash.h>

#define PARTIAL_SUFFIX ".ggufkit-partial"

/* Writes the header, except for the magic. The writer is freed at once, because it holds two copies of the model's keys
 * and there may be dozens of outputs. */
static gk_status write_header(gk_partial_files *partials, size_t file, uint64_t *end, gk_error *err)
{
    gk_writer *writer = NULL;
    gk_status status = gk_plan_declare(partials->plan, file, &writer, err);
    if (status == GK_OK) {
        const gk_string header = gk_writer_header(writer);
        *end = header.length;
        status = gk_sink_write(partials->sinks[file], GK_MAGIC_BYTES, header.data + GK_MAGIC_BYTES,
                               header.length - GK_MAGIC_BYTES, err);
    }
    gk_writer_free(writer);
    return status;
}

gk_status gk_partial_files_create_file(gk_partial_files *partials, size_t file, gk_error *err)
{
    const gk_plan *plan = partials->plan;
    const gk_output_options options = gk_plan_output_options(plan);
    GK_TRY(gk_sink_open(plan->paths[file], plan->file_bytes[file], &options, &partials->sinks[file], err));
    return write_header(partials, file, &(uint64_t){0}, err);
}

gk_status gk_partial_files_create(gk_partial_files *partials, gk_error *err)
{
    for (size_t i = 0; i < partials->plan->n_files; i++)
        GK_TRY(gk_partial_files_create_file(partials, i, err));
    return GK_OK;
}

gk_status gk_partial_files_sync(gk_partial_files *partials, gk_error *err)
{
    for (size_t i = 0; i < partials->plan->n_files; i++) {
        if (partials->sinks[i])
            GK_TRY(gk_sink_sync(partials->sinks[i], err));
    }
    return GK_OK;
}

void gk_partial_files_close(gk_partial_files *partials, bool leave)
{
    for (size_t i = 0; i < partials->plan->n_files; i++) {
        (leave ? gk_sink_leave : gk_sink_close)(partials->sinks[i]);
        partials->sinks[i] = NULL;
    }
}

/* ---- From one run to the next ---- */

gk_status gk_partial_files_keep(gk_partial_files *partials, uint32_t tag, gk_error *err)
{
    for (size_t i = 0; i < partials->plan->n_files; i++) {
        GK_TRY(gk_sink_write(partials->sinks[i], 0, &tag, sizeof tag, err));
        GK_TRY(gk_sink_keep(partials->sinks[i], PARTIAL_SUFFIX, err));
    }
    return GK_OK;
}

gk_status gk_partial_files_reopen(gk_partial_files *partials, bool *found, gk_error *err)
{
    const gk_plan *plan = partials->plan;
    const gk_output_options options = gk_plan_output_options(plan);
    for (size_t i = 0; i < plan->n_files; i++) {
        GK_TRY(gk_sink_reopen(plan->paths[i], PARTIAL_SUFFIX, &options, &partials->sinks[i], err));
        *found |= partials->sinks[i] != NULL;
    }
    return GK_OK;
}

/* A file that is not open is looked for under its final name. */
static bool stat_file(const gk_partial_files *partials, size_t file, struct stat *facts)
{
    const gk_sink *sink = partials->sinks[file];
    return sink ? gk_sink_stat(sink, facts) : stat(partials->plan->paths[file], facts) == 0;
}

uint64_t gk_partial_files_identity(const gk_partial_files *partials)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < partials->plan->n_files; i++) {
        struct stat file;
        const uint64_t inode = stat_file(partials, i, &file) ? (uint64_t)file.st_ino : 0;
        digest = XXH3_64bits_withSeed(&inode, sizeof inode, digest);
    }
    return digest;
}

static bool belongs_to(const gk_sink *sink, const gk_record *record)
{
    return gk_sink_starts_with(sink, &record->tag) || (record->publishing && gk_sink_starts_with(sink, GK_MAGIC));
}

bool gk_partial_files_are_intact(const gk_partial_files *partials, const gk_record *record)
{
    bool any_named = false;
    for (size_t i = 0; i < partials->plan->n_files; i++) {
        const gk_sink *sink = partials->sinks[i];
        struct stat file;
        if (!stat_file(partials, i, &file) || (uint64_t)file.st_size != partials->plan->file_bytes[i] ||
            (sink && !belongs_to(sink, record)))
            return false;
        any_named |= !sink;
    }
    return !any_named || (record->publishing && gk_partial_files_identity(partials) == record->identity);
}

const char *gk_partial_files_find_foreign(const gk_partial_files *partials, const gk_record *record)
{
    const uint32_t no_tag = 0; /* the tag never reached the disk, so no journal records work in that file */
    for (size_t i = 0; i < partials->plan->n_files; i++) {
        const gk_sink *sink = partials->sinks[i];
        if (sink && !belongs_to(sink, record) && !gk_sink_starts_with(sink, &no_tag))
            return partials->plan->paths[i];
    }
    return NULL;
}

bool gk_partial_files_would_replace(const gk_partial_files *partials)
{
    for (size_t i = 0; i < partials->plan->n_files; i++) {
        struct stat file;
        if (partials->sinks[i] && lstat(partials->plan->paths[i], &file) == 0)
            return true;
    }
    return false;
}

gk_status gk_partial_files_check_names(const gk_partial_files *partials, gk_error *err)
{
    const gk_output_options options = gk_plan_output_options(partials->plan);
    for (size_t i = 0; i < partials->plan->n_files; i++) {
        if (partials->sinks[i])
            GK_TRY(gk_output_check(partials->plan->paths[i], &options, err));
    }
    return GK_OK;
}

static gk_status open_to_read(const gk_partial_files *partials, size_t file, gk_source *source, gk_error *err)
{
    char *path = gk_path_with(partials->plan->paths[file], partials->sinks[file] ? PARTIAL_SUFFIX : "");
    if (!path)
        return gk_fail_memory(err);
    const gk_status status = gk_fail_in(err, gk_source_open(source, path, NULL, err), "%s", path);
    gk_source_park(source); /* the sinks may already have most of the descriptors that a process gets */
    free(path);
    return status;
}

gk_status gk_partial_files_open_to_read(const gk_partial_files *partials, gk_source **files, gk_error *err)
{
    if (!(*files = calloc(partials->plan->n_files, sizeof **files)))
        return gk_fail_memory(err);
    gk_status status = GK_OK;
    for (size_t i = 0; status == GK_OK && i < partials->plan->n_files; i++)
        status = open_to_read(partials, i, &(*files)[i], err);
    if (status != GK_OK)
        gk_partial_files_close_read(partials, *files);
    return status;
}

void gk_partial_files_close_read(const gk_partial_files *partials, gk_source *files)
{
    for (size_t i = 0; i < partials->plan->n_files; i++)
        gk_source_close(&files[i]);
    free(files);
}

static gk_status write_zeros(gk_sink *sink, uint64_t first, uint64_t end, gk_error *err)
{
    static const char zeros[4096];
    for (uint64_t at = first; at < end; at += sizeof zeros)
        GK_TRY(gk_sink_write(sink, at, zeros, gk_min(sizeof zeros, end - at), err));
    return GK_OK;
}

gk_status gk_partial_files_write_frame(gk_partial_files *partials, size_t file, uint64_t first, uint64_t end,
                                       gk_error *err)
{
    uint64_t at = first;
    if (first == GK_MAGIC_BYTES)
        GK_TRY(write_header(partials, file, &at, err));
    const gk_planned_tensor *tensors = gk_plan_output_of(partials->plan, file)->tensors;
    const gk_span span = gk_plan_tensors_of(partials->plan, file);
    for (size_t i = span.first; i < span.end; i++) {
        GK_TRY(write_zeros(partials->sinks[file], at, gk_min(tensors[i].offset, end), err));
        at = gk_max(at, tensors[i].offset + tensors[i].bytes);
    }
    return write_zeros(partials->sinks[file], at, end, err);
}
