#include "quant/rewrite/ledger.h"

#include "libgguf/base/bounds.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/clock.h"
#include "libgguf/container/container.h"
#include "libgguf/io/files.h"
#include "quant/run/fingerprint.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define SUFFIX ".ggufkit-merge"
#define SIGNATURE "ggufkit merge\0\0"

enum {
    FORMAT = 2,
    MARK = 0xa5,
    SAMPLE_BYTES = 512, /* enough to tell a fine-tune from its base, whose headers may be the same */
};

_Static_assert(sizeof(gk_ledger_head) == 72 && sizeof(gk_ledger_shard) == 40 && sizeof(gk_extent) == 24,
               "these have no padding, and change only with FORMAT");

/* ---- Knowing a file again ---- */

static uint64_t digest_header(gk_string header)
{
    uint64_t digest = 0;
    for (size_t at = GK_MAGIC_BYTES; at < header.length; at += GK_DIGEST_PIECE_BYTES)
        digest = XXH3_64bits_withSeed(header.data + at, gk_min(GK_DIGEST_PIECE_BYTES, header.length - at), digest);
    return digest;
}

static gk_status digest_shard(const gk_ledger *ledger, const gk_ledger_shard *shard, const gk_source *file,
                              uint64_t *digest, gk_error *err)
{
    *digest = 0;
    GK_TRY(gk_digest_range(file, 0, shard->header_bytes, digest, err));
    for (uint64_t i = shard->first_extent; i < shard->end_extent; i++) {
        const gk_extent *extent = &ledger->extents[i];
        const uint64_t n_bytes = gk_min(SAMPLE_BYTES, extent->n_bytes);
        const uint64_t start = extent->from + (extent->n_bytes - n_bytes) / 2;
        GK_TRY(gk_digest_range(file, start, start + n_bytes, digest, err));
    }
    return GK_OK;
}

gk_status gk_ledger_knows_shard(const gk_ledger *ledger, size_t shard, const gk_source *file, bool *knows,
                                gk_error *err)
{
    const gk_ledger_shard *known = &ledger->shards[shard];
    uint64_t digest = 0;
    *knows = false;
    if (file->size != known->size)
        return GK_OK;
    GK_TRY(digest_shard(ledger, known, file, &digest, err));
    *knows = digest == known->digest;
    return GK_OK;
}

gk_status gk_ledger_knows_output(const gk_ledger *ledger, const gk_source *file, bool *knows, gk_error *err)
{
    uint64_t digest = 0;
    *knows = false;
    if (file->size < ledger->head->header_bytes)
        return GK_OK;
    GK_TRY(gk_digest_range(file, GK_MAGIC_BYTES, ledger->head->header_bytes, &digest, err));
    *knows = digest == ledger->head->header_digest;
    return GK_OK;
}

gk_status gk_ledger_digest_data(const gk_ledger *ledger, size_t shard, const gk_source *file, bool is_output,
                                uint64_t *digest, gk_error *err)
{
    *digest = 0;
    for (uint64_t i = ledger->shards[shard].first_extent; i < ledger->shards[shard].end_extent; i++) {
        const gk_extent *extent = &ledger->extents[i];
        const uint64_t start = is_output ? extent->to : extent->from;
        GK_TRY(gk_fail_in(err, gk_digest_range(file, start, start + extent->n_bytes, digest, err), "%s", file->path));
    }
    return GK_OK;
}

/* ---- In memory ---- */

static size_t count_digests(const gk_ledger_head *head)
{
    return head->format == 1 ? 0 : head->n_shards;
}

static size_t marks_offset(const gk_ledger_head *head)
{
    return sizeof *head + head->n_shards * sizeof(gk_ledger_shard) + head->n_extents * sizeof(gk_extent) +
           count_digests(head) * sizeof(uint64_t);
}

static uint64_t checksum_of(const gk_ledger_head *head)
{
    const size_t start = offsetof(gk_ledger_head, file_bytes);
    return XXH3_64bits((const char *)head + start, marks_offset(head) - start);
}

static gk_status allocate(gk_ledger *ledger, const gk_ledger_head *head, gk_error *err)
{
    free(ledger->head);
    if (!(ledger->head = calloc(1, marks_offset(head) + head->n_shards)))
        return gk_fail_memory(err);
    *ledger->head = *head;
    ledger->shards = (gk_ledger_shard *)(ledger->head + 1);
    ledger->extents = (gk_extent *)(ledger->shards + head->n_shards);
    ledger->data_digests = count_digests(head) ? (uint64_t *)(ledger->extents + head->n_extents) : NULL;
    ledger->marks = (uint8_t *)ledger->head + marks_offset(head);
    return GK_OK;
}

gk_status gk_ledger_make(gk_ledger *ledger, const gk_plan *plan, gk_string header, gk_error *err)
{
    const gk_ledger_head head = {.signature = SIGNATURE,
                                 .format = FORMAT,
                                 .file_bytes = plan->file_bytes[0],
                                 .header_bytes = header.length,
                                 .header_digest = digest_header(header),
                                 .n_shards = gk_model_shard_count(plan->model),
                                 .n_extents = plan->n_steps};
    GK_TRY(allocate(ledger, &head, err));
    const gk_planned_tensor *tensors = plan->outputs[0].tensors;
    size_t next = 0;
    for (size_t i = 0; i < head.n_shards; i++) {
        const gk_model_file *file = &plan->model->shards[i];
        gk_ledger_shard *shard = &ledger->shards[i];
        *shard = (gk_ledger_shard){.size = file->source.size, .header_bytes = file->header.size, .first_extent = next};
        for (; next < plan->n_steps && tensors[next].source->shard == i; next++)
            ledger->extents[next] =
                (gk_extent){tensors[next].source->offset, tensors[next].offset, tensors[next].bytes};
        shard->end_extent = next;
        GK_TRY(
            gk_fail_in(err, digest_shard(ledger, shard, &file->source, &shard->digest, err), "%s", file->source.path));
    }
    return GK_OK;
}

gk_status gk_ledger_add_digests(gk_ledger *ledger, const gk_plan *plan, gk_copier *copier, gk_error *err)
{
    char piece[GK_DIGEST_PIECE_BYTES];
    for (size_t i = 0; i < plan->n_steps; i++) {
        const gk_tensor *tensor = plan->steps[i].source;
        uint64_t *digest = &ledger->data_digests[tensor->shard];
        for (uint64_t at = 0; at < tensor->n_bytes; at += sizeof piece) {
            const size_t n_bytes = gk_min(sizeof piece, tensor->n_bytes - at);
            gk_zeros zeros = {0};
            GK_TRY(gk_model_read_checked(plan->model, tensor, at, piece, n_bytes,
                                         plan->flags & GK_PLAN_NO_CHECK ? NULL : &zeros, err));
            GK_TRY(gk_refuse_hole(&zeros, err));
            *digest = XXH3_64bits_withSeed(piece, n_bytes, *digest);
        }
        if (gk_now() >= copier->next_report)
            GK_TRY(gk_copier_report(copier, err));
    }
    ledger->head->checksum = checksum_of(ledger->head);
    return gk_plan_check_inputs(plan, err);
}

size_t gk_ledger_count_marked(const gk_ledger *ledger)
{
    size_t count = 0;
    for (size_t i = 0; ledger->head && i < ledger->head->n_shards; i++)
        count += ledger->marks[i] != 0;
    return count;
}

/* ---- On the disk ---- */

static bool is_sound(const gk_ledger *ledger)
{
    const gk_ledger_head *head = ledger->head;
    for (size_t i = 0; i < head->n_shards; i++) {
        if (ledger->shards[i].end_extent > head->n_extents || (ledger->marks[i] != 0 && ledger->marks[i] != MARK))
            return false;
    }
    return head->checksum == checksum_of(head);
}

static gk_status read_ledger(gk_ledger *ledger, gk_error *err)
{
    gk_ledger_head head = {0};
    if (pread(ledger->fd, &head, sizeof head, 0) < 0)
        return gk_fail_system(err, errno, "%s: cannot read", ledger->path);
    if (memcmp(head.signature, SIGNATURE, sizeof head.signature) != 0)
        return GK_OK;
    if (head.format > FORMAT)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s: a later release of ggufkit began this merge; finish it with that",
                       ledger->path);
    if (head.format == 0 || head.n_shards > UINT16_MAX || head.n_extents > GK_MAX_TENSORS)
        return GK_OK;
    GK_TRY(allocate(ledger, &head, err));
    const size_t size = marks_offset(&head) + head.n_shards;
    const ssize_t n_read = pread(ledger->fd, ledger->head, size, 0);
    if (n_read < 0)
        return gk_fail_system(err, errno, "%s: cannot read", ledger->path);
    if ((size_t)n_read != size || memcmp(ledger->head, &head, sizeof head) != 0 || !is_sound(ledger)) {
        free(ledger->head);
        ledger->head = NULL;
    }
    return GK_OK;
}

gk_status gk_ledger_open(gk_ledger *ledger, const char *output, gk_error *err)
{
    *ledger = (gk_ledger){.path = gk_path_with(output, SUFFIX), .fd = -1};
    if (!ledger->path)
        return gk_fail_memory(err);
    GK_TRY(gk_open_locked(ledger->path, false, &ledger->fd, err));
    return ledger->fd >= 0 ? read_ledger(ledger, err) : GK_OK;
}

static gk_status write_and_sync(gk_ledger *ledger, size_t offset, const void *bytes, size_t n_bytes, gk_error *err)
{
    const int code = gk_write_synced(ledger->fd, offset, bytes, n_bytes);
    return code ? gk_fail_system(err, code, "%s: cannot write", ledger->path) : GK_OK;
}

gk_status gk_ledger_write(gk_ledger *ledger, gk_error *err)
{
    if (ledger->fd < 0) {
        int fd;
        GK_TRY(gk_open_locked(ledger->path, true, &fd, err));
        const off_t size = lseek(fd, 0, SEEK_END);
        if (size > 0) { /* another run came and went while this one planned */
            close(fd);
            return gk_fail(err, GK_ERR_BUSY, "%s: another run has begun this merge", ledger->path);
        }
        if (size < 0) {
            const int code = errno;
            close(fd);
            return gk_fail_system(err, code, "%s: cannot open", ledger->path);
        }
        ledger->fd = fd;
    } else if (ftruncate(ledger->fd, 0) != 0) {
        return gk_fail_system(err, errno, "%s: cannot write", ledger->path);
    }
    return write_and_sync(ledger, 0, ledger->head, marks_offset(ledger->head) + ledger->head->n_shards, err);
}

gk_status gk_ledger_mark(gk_ledger *ledger, size_t shard, gk_error *err)
{
    GK_TRY(write_and_sync(ledger, marks_offset(ledger->head) + shard, &(uint8_t){MARK}, 1, err));
    ledger->marks[shard] = MARK;
    return GK_OK;
}

void gk_ledger_remove(gk_ledger *ledger)
{
    if (ledger->fd >= 0)
        gk_remove_open_file(ledger->fd, ledger->path);
}

void gk_ledger_close(gk_ledger *ledger)
{
    if (ledger->fd >= 0)
        close(ledger->fd);
    free(ledger->path);
    free(ledger->head);
    *ledger = (gk_ledger){.fd = -1};
}
