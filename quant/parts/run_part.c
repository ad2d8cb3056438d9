#include "quant/parts/run_part.h"

#include "libgguf/base/checked.h"
#include "libgguf/container/container.h"
#include "libgguf/container/writer.h"
#include "libgguf/io/files.h"
#include "quant/parts/checksum.h"

#include <stdlib.h>
#include <string.h>

/* Runs the workers over a share's tiles, and sets *digest to their sources'. */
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

/* Takes all that is written to one file. */
typedef struct outlet {
    gk_receipt *receipt;
    size_t file;
    uint64_t file_bytes;
    gk_sink *draft; /* or NULL */
} outlet;

static gk_status take(void *context, uint64_t offset, const void *data, size_t n_bytes, gk_error *err)
{
    const outlet *o = context;
    const uint64_t end = offset + n_bytes;
    o->receipt->checksums[o->file] ^= gk_checksum(data, n_bytes, o->file_bytes - end);
    for (size_t side = 0; side < 2; side++) {
        const gk_edge *edge = &o->receipt->edges[o->file][side];
        const uint64_t from = gk_max(offset, edge->offset);
        const uint64_t to = gk_min(end, edge->offset + edge->n_bytes);
        if (from < to)
            memcpy(edge->bytes + (from - edge->offset), (const char *)data + (from - offset), to - from);
    }
    const gk_stretch *stretch = &o->receipt->stretches[o->file];
    const uint64_t from = gk_max(offset, stretch->inner_first);
    const uint64_t to = gk_min(end, stretch->inner_end);
    return o->draft && from < to ? gk_sink_write(o->draft, from, (const char *)data + (from - offset), to - from, err)
                                 : GK_OK;
}

/* A new draft has zeros there, but a part that runs again must mend any damage. */
static gk_status write_padding(outlet *o, uint64_t first, uint64_t end, gk_error *err)
{
    static const char zeros[4096];
    const gk_stretch *stretch = &o->receipt->stretches[o->file];
    end = gk_min(end, stretch->end);
    for (uint64_t at = gk_max(first, stretch->first); at < end; at += sizeof zeros)
        GK_TRY(take(o, at, zeros, gk_min(sizeof zeros, end - at), err));
    return GK_OK;
}

static gk_status write_header(const gk_plan *plan, outlet *o, uint64_t *n_bytes, gk_error *err)
{
    gk_writer *writer = NULL;
    gk_status status = gk_plan_declare(plan, o->file, &writer, err);
    if (status == GK_OK) {
        const gk_string header = gk_writer_header(writer);
        *n_bytes = header.length;
        status = take(o, GK_MAGIC_BYTES, header.data + GK_MAGIC_BYTES, header.length - GK_MAGIC_BYTES, err);
    }
    gk_writer_free(writer);
    return status;
}

/* All of a stretch that is no tensor's. */
static gk_status write_frame(const gk_plan *plan, outlet *o, gk_error *err)
{
    uint64_t at = 0;
    if (o->receipt->stretches[o->file].first == GK_MAGIC_BYTES)
        GK_TRY(write_header(plan, o, &at, err));
    const gk_planned_tensor *tensors = gk_plan_output_of(plan, o->file)->tensors;
    const gk_span span = gk_plan_tensors_of(plan, o->file);
    for (size_t i = span.first; i < span.end; i++) {
        GK_TRY(write_padding(o, at, tensors[i].offset, err));
        at = tensors[i].offset + tensors[i].bytes;
    }
    return write_padding(o, at, o->file_bytes, err);
}

static gk_status make(const gk_part *part, gk_receipt *receipt, bool writes, outlet *outlets, gk_partial_files *relays,
                      gk_error *err)
{
    const gk_plan *plan = part->plan;
    const gk_output_options options = gk_plan_output_options(plan);
    for (size_t i = 0; i < plan->n_files; i++) {
        outlet *o = &outlets[i];
        *o = (outlet){.receipt = receipt, .file = i, .file_bytes = plan->file_bytes[i]};
        if (receipt->stretches[i].first == receipt->stretches[i].end)
            continue;
        if (writes)
            GK_TRY(gk_sink_join(plan->paths[i], part->board.draft_suffix, o->file_bytes, &options, &o->draft, err));
        GK_TRY(gk_sink_open_relay(take, o, &relays->sinks[i], err));
        GK_TRY(write_frame(plan, o, err));
    }
    gk_work work = part->work;
    work.drafts = relays;
    work.peaks = receipt->peaks;
    receipt->head->stamp = part->stamp;
    GK_TRY(run_tiles(part, receipt->part, work, &receipt->head->input, err));
    for (size_t i = 0; i < plan->n_files; i++) {
        if (outlets[i].draft)
            GK_TRY(gk_sink_sync(outlets[i].draft, err));
    }
    return GK_OK;
}

gk_status gk_share_make(const gk_part *part, gk_receipt *receipt, bool writes, gk_error *err)
{
    const size_t n_files = part->plan->n_files;
    outlet *outlets = calloc(n_files, sizeof *outlets);
    gk_partial_files relays = {part->plan, calloc(n_files, sizeof(gk_sink *))};
    const bool has_memory = outlets && relays.sinks;
    const gk_status status = has_memory ? make(part, receipt, writes, outlets, &relays, err) : gk_fail_memory(err);
    for (size_t i = 0; has_memory && i < n_files; i++) {
        gk_sink_close(relays.sinks[i]);
        gk_sink_leave(outlets[i].draft);
    }
    free(relays.sinks);
    free(outlets);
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

/* Clears *does unless the file has the magic, and then the rest of `header`, which may be empty. */
static gk_status starts_with(const gk_source *source, gk_string header, bool *does, gk_error *err)
{
    char piece[1 << 14];
    for (size_t at = 0, length = GK_MAGIC_BYTES; *does && length > 0;) {
        const gk_status status = gk_source_read(source, at, piece, length, err);
        if (status != GK_OK)
            return gk_fail_in(err, status, "%s", source->path);
        *does = memcmp(piece, at ? header.data + at : GK_MAGIC, length) == 0;
        at += length;
        length = at < header.length ? gk_min(sizeof piece, header.length - at) : 0;
    }
    return GK_OK;
}

static gk_status open_draft_or_output(const gk_part *part, size_t file, gk_source *source, bool *found, gk_error *err)
{
    const gk_plan *plan = part->plan;
    char *draft = gk_path_with(plan->paths[file], part->board.draft_suffix);
    const gk_status status = draft ? open_sized(plan, file, draft, source, found, err) : gk_fail_memory(err);
    free(draft);
    if (status != GK_OK || !source->is_missing)
        return status;
    gk_source_close(source);
    GK_TRY(open_sized(plan, file, plan->paths[file], source, found, err));
    return starts_with(source, (gk_string){0}, found, err);
}

static gk_status verify_file(const gk_part *part, const gk_receipt *receipt, size_t file, gk_reach reach,
                             gk_source *source, bool *is_sound, gk_error *err)
{
    GK_TRY(open_draft_or_output(part, file, source, is_sound, err));
    if (!*is_sound)
        return GK_OK;
    const gk_stretch *s = &receipt->stretches[file];
    const bool is_whole = reach == GK_REACH_WHOLE;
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

gk_status gk_share_verify(const gk_part *part, const gk_receipt *receipt, gk_reach reach, bool *is_sound, gk_error *err)
{
    *is_sound = true;
    for (size_t i = 0; *is_sound && i < part->plan->n_files; i++) {
        if (receipt->stretches[i].first == receipt->stretches[i].end)
            continue;
        gk_source source = {0};
        const gk_status status = verify_file(part, receipt, i, reach, &source, is_sound, err);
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
        work.drafts = &none;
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
