/* Changing a model's own file in one step that cannot be cut short: a write within one sector, or else a rename. */
#include "quant/rewrite/rewrite.h"

#include "libgguf/container/container.h"
#include "libgguf/io/files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

gk_status gk_rewrite_check_local(const gk_model *model, const char *option, gk_error *err)
{
    for (size_t i = 0; i < gk_model_shard_count(model); i++) {
        const gk_source *source = gk_shard_source(model, i);
        if (gk_name_is_url(source->path) || !gk_source_is_plain(source))
            return gk_fail(err, GK_ERR_ARGUMENT, "%s: %s needs a plain file on this machine, and this one is %s",
                           source->path, option, gk_name_is_url(source->path) ? "remote" : "compressed");
    }
    return GK_OK;
}

/* ---- Planning ---- */

/* Returns the span from the first byte that differs to the last. */
static gk_span difference(const uint8_t *old, gk_string new)
{
    gk_span span = {GK_MAGIC_BYTES, new.length};
    while (span.first < span.end && old[span.first] == (uint8_t) new.data[span.first])
        span.first++;
    while (span.first < span.end && old[span.end - 1] == (uint8_t) new.data[span.end - 1])
        span.end--;
    return span;
}

static bool data_stays(const gk_plan *plan, size_t file)
{
    const gk_span span = gk_plan_tensors_of(plan, file);
    for (size_t i = span.first; i < span.end; i++) {
        const gk_planned_tensor *tensor = &plan->outputs[0].tensors[i];
        if (tensor->offset != tensor->source->offset)
            return false;
    }
    return true;
}

/* A patch would change a file under all its names, and a hard link is often someone's backup. */
static gk_status choose_method(gk_plan *plan, size_t file, bool fits_a_sector, gk_error *err)
{
    gk_rewrite *rewrite = plan->rewrite;
    const char *path = plan->paths[file];
    if (rewrite->method != GK_METHOD_UNCHANGED)
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "this edit changes shards %zu and %zu, and `in_place` can replace only one file in a step that "
                       "survives a kill; give an OUT, with `keep_split`",
                       rewrite->file + 1, file + 1);
    struct stat facts;
    if (stat(path, &facts) != 0)
        return gk_fail_system(err, errno, "%s: cannot open", path);
    rewrite->file = file;
    bool is_writable;
    GK_TRY(gk_path_allows(path, W_OK, &is_writable, err));
    if (fits_a_sector && facts.st_nlink == 1 && is_writable) {
        rewrite->method = GK_METHOD_PATCH;
        return GK_OK;
    }
    rewrite->method = GK_METHOD_REPLACE;
    const gk_output_options options = gk_plan_output_options(plan);
    GK_TRY(gk_output_check(path, &options, err));
    return facts.st_nlink == 1 ? GK_OK
                               : gk_warn(&plan->warnings, err, "%s: its other hard links keep the old model", path);
}

static gk_status compare(gk_plan *plan, size_t file, const gk_header *old, gk_string header, gk_error *err)
{
    if (old->size != header.length || !data_stays(plan, file))
        return choose_method(plan, file, false, err);
    const gk_span changed = difference(old->bytes, header);
    const bool has_its_size = plan->file_bytes[file] == old->file_size;
    if (changed.first == changed.end) /* stray bytes at the end of one shard must not stop an edit of another */
        return has_its_size || plan->n_files > 1 ? GK_OK : choose_method(plan, file, false, err);
    if (!has_its_size || changed.first / GK_SECTOR_BYTES != (changed.end - 1) / GK_SECTOR_BYTES)
        return choose_method(plan, file, false, err);
    plan->rewrite->patch.offset = changed.first;
    plan->rewrite->patch.n_bytes = changed.end - changed.first;
    memcpy(plan->rewrite->patch.bytes, header.data + changed.first, changed.end - changed.first);
    return choose_method(plan, file, true, err);
}

gk_status gk_in_place_review(gk_plan *plan, size_t file, gk_string header, gk_error *err)
{
    if (file == 0)
        return compare(plan, file, &plan->model->shards[0].header, header, err);
    gk_header old = {0};
    gk_status status = gk_header_read(&old, gk_shard_source(plan->model, file), err);
    if (status == GK_OK)
        status = compare(plan, file, &old, header, err);
    gk_header_free(&old);
    return status;
}

/* ---- Running ---- */

gk_status gk_in_place_check(const gk_plan *plan, gk_error *err)
{
    gk_error cause;
    gk_status status = gk_model_check_files(plan->model, &cause);
    if (status == GK_OK && (status = gk_source_check_file(gk_shard_source(plan->model, 0), true, &cause)) != GK_OK)
        gk_fail_in(&cause, status, "%s", gk_model_shard_path(plan->model, 0));
    return status == GK_OK
               ? GK_OK
               : gk_fail(err, GK_ERR_BUSY, "%s; something else has changed the model since it was read", cause.message);
}

/* Another edit may have patched the file within the same tick of the clock as the write before it. */
static gk_status compare_keys(const gk_model *model, gk_error *err)
{
    const gk_header *read = &model->shards[0].header;
    gk_header now = {0};
    gk_status status = gk_header_read(&now, gk_shard_source(model, 0), err);
    if (status == GK_OK && (now.size != read->size || memcmp(now.bytes, read->bytes, (size_t)now.size) != 0))
        status = gk_fail(err, GK_ERR_BUSY, "something else has changed the model since it was read");
    gk_header_free(&now);
    return gk_fail_in(err, status, "%s", gk_model_shard_path(model, 0));
}

gk_status gk_in_place_lock(const gk_plan *plan, int *fd, gk_error *err)
{
    GK_TRY(gk_open_locked_to_read(plan->paths[plan->rewrite->file], fd, err));
    GK_TRY(gk_in_place_check(plan, err));
    return compare_keys(plan->model, err);
}

/* The check follows the opening, so that the descriptor is of the file that was read. */
static gk_status write_patch(const gk_plan *plan, int fd, gk_error *err)
{
    const gk_rewrite *rewrite = plan->rewrite;
    GK_TRY(gk_in_place_check(plan, err));
    const int code = gk_write_synced(fd, rewrite->patch.offset, rewrite->patch.bytes, rewrite->patch.n_bytes);
    return code ? gk_fail_system(err, code, "%s: cannot write", plan->paths[rewrite->file]) : GK_OK;
}

gk_status gk_in_place_patch(const gk_plan *plan, gk_error *err)
{
    const gk_rewrite *rewrite = plan->rewrite;
    const char *path = plan->paths[rewrite->file];
    const int code =
        gk_passes_size_limit(rewrite->patch.offset + rewrite->patch.n_bytes) ? EFBIG : 0; /* it would cut the write */
    const int fd = code ? -1 : open(path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return gk_fail_system(err, code ? code : errno, "%s: cannot write", path);
    const gk_status status = write_patch(plan, fd, err);
    close(fd);
    return status;
}
