#include "quant/parts/run_part.h"

#include "libgguf/base/checked.h"
#include "libgguf/container/container.h"
#include "libgguf/container/writer.h"
#include "libgguf/io/files.h"
#include "quant/parts/checksum.h"

#include <stdlib.h>
#include <string.h>

/* Runs the workers over a share's tiles, and sets *digest to the digest of their sources. */
static gk_status run_tiles(const gk_part *part, uint32_t number, gk_work work, uint64_t *digest, gk_error *err)
{
    gk_position done = {.n_tiles = part->cuts[number - 1].n_tiles};
    work.done = &done;
    work.end_tile = part->cuts[number].n_tiles;
    const gk_status status = gk_work_run(&work, err);
    *digest = done.digest;
    return status;
}

/* ---- Making ---- */

/* Receives all that a part writes to one file. */
typedef struct share_file {
    gk_receipt *receipt;
    size_t file;
    uint64_t file_bytes;
    gk_sink *partial; /* or NULL */
} share_file;

static gk_status write_to_share(void *context, uint64_t offset, const void *data, size_t n_bytes, gk_error *err)
{
    const share_file *target = context;
    const uint64_t end = offset + n_bytes;
    target->receipt->checksums[target->file] ^= gk_checksum(data, n_bytes, target->file_bytes - end);
    for (size_t side = 0; side < 2; side++) {
        const gk_edge *edge = &target->receipt->edges[target->file][side];
        const uint64_t from = gk_max(offset, edge->offset);
        const uint64_t to = gk_min(end, edge->offset + edge->n_bytes);
        if (from < to)
            memcpy(edge->bytes + (from - edge->offset), (const char *)data + (from - offset), to - from);
    }
    const gk_stretch *stretch = &target->receipt->stretches[target->file];
    const uint64_t from = gk_max(offset, stretch->inner_first);
    const uint64_t to = gk_min(end, stretch->inner_end);
    return target->partial && from < to
               ? gk_sink_write(target->partial, from, (const char *)data + (from - offset), to - from, err)
               : GK_OK;
}

static gk_status make(const gk_part *part, gk_receipt *receipt, bool writes, share_file *files,
                      gk_partial_files *relays, gk_error *err)
{
    const gk_plan *plan = part->plan;
    const gk_output_options options = gk_plan_output_options(plan);
    for (size_t i = 0; i < plan->n_files; i++) {
        share_file *target = &files[i];
        *target = (share_file){.receipt = receipt, .file = i, .file_bytes = plan->file_bytes[i]};
        if (receipt->stretches[i].first == receipt->stretches[i].end)
            continue;
        if (writes)
            GK_TRY(gk_sink_join(plan->paths[i], part->folder.partial_suffix, target->file_bytes, &options,
                                &target->partial, err));
        GK_TRY(gk_sink_open_relay(write_to_share, target, &relays->sinks[i], err));
        /* A new file has zeros for padding already, but a part that runs again must repair any damage. */
        GK_TRY(gk_partial_files_write_frame(relays, i, receipt->stretches[i].first, receipt->stretches[i].end, err));
    }
    gk_work work = part->work;
    work.partials = relays;
    work.peaks = receipt->peaks;
    receipt->head->stamp = part->stamp;
    GK_TRY(run_tiles(part, receipt->part, work, &receipt->head->input, err));
    for (size_t i = 0; i < plan->n_files; i++) {
        if (files[i].partial)
            GK_TRY(gk_sink_sync(files[i].partial, err));
    }
    return GK_OK;
}

gk_status gk_share_make(const gk_part *part, gk_receipt *receipt, bool writes, gk_error *err)
{
    const size_t n_files = part->plan->n_files;
    share_file *files = calloc(n_files, sizeof *files);
    gk_partial_files relays = {part->plan, calloc(n_files, sizeof(gk_sink *))};
    const bool has_memory = files && relays.sinks;
    const gk_status status = has_memory ? make(part, receipt, writes, files, &relays, err) : gk_fail_memory(err);
    for (size_t i = 0; has_memory && i < n_files; i++) {
        gk_sink_close(relays.sinks[i]);
        gk_sink_leave(files[i].partial);
    }
    free(relays.sinks);
    free(files);
    return status;
}

/* ---- Checking ---- */

/* Sets *found if the file exists and has the size that the plan gives it. Close it in any case. */
static gk_status open_sized(const gk_plan *plan, size_t file, const char *path, gk_source *source, bool *found,
                            gk_error *err)
{
    const gk_status status = gk_source_open(source, path, NULL, err);
    source->may_change = true; /* other parts write their own stretches */
    *found = status == GK_OK && source->size == plan->file_bytes[file];
    return status == GK_OK || source->is_missing ? GK_OK : gk_fail_in(err, status, "%s", path);
}

/* Clears *does unless the file starts with the magic and then the rest of `header`, which may be empty. */
static gk_status starts_with(const gk_source *source, gk_string header, bool *does, gk_error *err)
{
    char piece[1 << 14];
    for (size_t at = 0, length = GK_MAGIC_BYTES; *does && length > 0;) {
        GK_TRY(gk_fail_in(err, gk_source_read(source, at, piece, length, err), "%s", source->path));
        *does = memcmp(piece, at ? header.data + at : GK_MAGIC, length) == 0;
        at += length;
        length = at < header.length ? gk_min(sizeof piece, header.length - at) : 0;
    }
    return GK_OK;
}

static gk_status open_partial_or_output(const gk_part *part, size_t file, gk_source *source, bool *found, gk_error *err)
{
    const gk_plan *plan = part->plan;
    char *partial = gk_path_with(plan->paths[file], part->folder.partial_suffix);
    const gk_status status = partial ? open_sized(plan, file, partial, source, found, err) : gk_fail_memory(err);
    free(partial);
    if (status != GK_OK || !source->is_missing)
        return status;
    gk_source_close(source);
    GK_TRY(open_sized(plan, file, plan->paths[file], source, found, err));
    return starts_with(source, (gk_string){0}, found, err);
}

static gk_status verify_file(const gk_part *part, const gk_receipt *receipt, size_t file, gk_verified_bytes bytes,
                             gk_source *source, bool *is_sound, gk_error *err)
{
    GK_TRY(open_partial_or_output(part, file, source, is_sound, err));
    if (!*is_sound)
        return GK_OK;
    const gk_stretch *s = &receipt->stretches[file];
    const bool is_whole = bytes == GK_VERIFY_WHOLE;
    uint32_t checksum;
    GK_TRY(gk_checksum_file(source, is_whole ? s->first : s->inner_first, is_whole ? s->end : s->inner_end, &part->work,
                            &checksum, err));
    for (size_t side = 0; !is_whole && side < 2; side++) {
        const gk_edge *edge = &receipt->edges[file][side];
        checksum ^= gk_checksum(edge->bytes, edge->n_bytes, source->size - edge->offset - edge->n_bytes);
    }
    *is_sound = checksum == receipt->checksums[file];
    return GK_OK;
}

gk_status gk_share_verify(const gk_part *part, const gk_receipt *receipt, gk_verified_bytes bytes, bool *is_sound,
                          gk_error *err)
{
    *is_sound = true;
    for (size_t i = 0; *is_sound && i < part->plan->n_files; i++) {
        if (receipt->stretches[i].first == receipt->stretches[i].end)
            continue;
        gk_source source = {0};
        const gk_status status = verify_file(part, receipt, i, bytes, &source, is_sound, err);
        gk_source_close(&source);
        GK_TRY(status);
    }
    return GK_OK;
}

static gk_status tick_without_progress(void *context, uint64_t n_weights, gk_error *err)
{
    const gk_work *work = context;
    (void)n_weights;
    return work->tick(work->context, 0, err);
}

gk_status gk_share_check_input(const gk_part *part, const gk_receipt *receipt, bool *is_same, gk_error *err)
{
    uint64_t digest = receipt->head->input;
    if (receipt->head->stamp != part->stamp) {
        const gk_partial_files none = {.plan = part->plan};
        gk_work outer = part->work;
        gk_work work = part->work;
        work.partials = &none;
        work.task = GK_TASK_DIGEST_INPUT;
        work.peaks = receipt->peaks;
        work.tick = tick_without_progress;
        work.context = &outer;
        GK_TRY(run_tiles(part, receipt->part, work, &digest, err));
    }
    *is_same = digest == receipt->head->input;
    return GK_OK;
}

gk_status gk_share_check_outputs(const gk_plan *plan, bool *fit, gk_error *err)
{
    *fit = true;
    for (size_t i = 0; *fit && i < plan->n_files; i++) {
        gk_source source = {0};
        gk_writer *writer = NULL;
        gk_status status = open_sized(plan, i, plan->paths[i], &source, fit, err);
        if (status == GK_OK && *fit)
            status = gk_plan_declare(plan, i, &writer, err);
        if (status == GK_OK && *fit)
            status = starts_with(&source, gk_writer_header(writer), fit, err);
        gk_writer_free(writer);
        gk_source_close(&source);
        GK_TRY(status);
    }
    return GK_OK;
}
