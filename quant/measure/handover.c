/* A file is the header, the note, and then for each batch a u64 length and that many bytes. */
#include "quant/measure/handover.h"

#include "libgguf/base/error.h"
#include "libgguf/io/files.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define MAGIC "GKLAYER1"

typedef struct header {
    char magic[8];
    uint64_t job, stage, end;
    uint64_t digest; /* of the batches, the note and the fields above, in that order */
} header;

static void name_file(const char *output, size_t turn, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s.ggufkit-layer%zu", output, turn % 2);
}

static gk_status open_named(const gk_handover *h, const char *output, size_t turn, bool creates, gk_scratch *file,
                            gk_error *err)
{
    char path[PATH_MAX];
    name_file(output, turn, path);
    *file = (gk_scratch){.folder = h->folder};
    GK_TRY(gk_open_locked(path, creates, &file->fd, err));
    if (file->fd >= 0)
        snprintf(file->path, sizeof file->path, "/dev/fd/%d", file->fd);
    return GK_OK;
}

static gk_status read_bytes(const gk_scratch *file, uint64_t at, void *bytes, size_t n_bytes, gk_error *err)
{
    for (size_t done = 0; done < n_bytes;) {
        const ssize_t count = pread(file->fd, (char *)bytes + done, n_bytes - done, (off_t)(at + done));
        if (count <= 0 && (count == 0 || errno != EINTR))
            return gk_fail_system(err, count ? errno : EIO, "the activations for calibration, in %s: cannot read",
                                  file->folder);
        done += count > 0 ? (size_t)count : 0;
    }
    return GK_OK;
}

static uint64_t seal(const header *start, const void *note, size_t note_bytes, uint64_t digest)
{
    return XXH3_64bits_withSeed(start, offsetof(header, digest), XXH3_64bits_withSeed(note, note_bytes, digest));
}

void gk_handover_rewind(gk_handover *h)
{
    h->read_at = h->write_at = sizeof(header) + h->note_bytes;
    h->digest = 0;
}

gk_status gk_handover_begin(gk_handover *h, const char *output, gk_error *err)
{
    gk_scratch_close(&h->after);
    h->after.folder = h->folder;
    gk_handover_rewind(h);
    if (output)
        GK_TRY(open_named(h, output, h->stage, true, &h->after, err));
    return gk_scratch_reset(&h->after, err);
}

static gk_status read_batch(gk_handover *h, uint64_t end, size_t *n_bytes, gk_error *err)
{
    uint64_t length;
    GK_TRY(read_bytes(&h->before, h->read_at, &length, sizeof length, err));
    h->read_at += sizeof length;
    *n_bytes = length < end ? length : 0; /* of a damaged file */
    if (*n_bytes > h->capacity) {
        free(h->buffer);
        h->capacity = (h->buffer = malloc(*n_bytes)) ? *n_bytes : 0;
        if (!h->buffer)
            return gk_fail_memory(err);
    }
    h->read_at += *n_bytes;
    return h->read_at <= end ? read_bytes(&h->before, h->read_at - *n_bytes, h->buffer, *n_bytes, err) : GK_OK;
}

gk_status gk_handover_read(gk_handover *h, const void **bytes, size_t *n_bytes, gk_error *err)
{
    *n_bytes = 0;
    const gk_status status = h->stage > 0 ? read_batch(h, UINT64_MAX, n_bytes, err) : GK_OK;
    *bytes = h->buffer;
    return status;
}

gk_status gk_handover_write(gk_handover *h, const void *bytes, size_t n_bytes, gk_error *err)
{
    const uint64_t length = n_bytes;
    GK_TRY(gk_scratch_write(&h->after, h->write_at, &length, sizeof length, err));
    GK_TRY(gk_scratch_write(&h->after, h->write_at + sizeof length, bytes, n_bytes, err));
    h->write_at += sizeof length + n_bytes;
    h->digest = XXH3_64bits_withSeed(bytes, n_bytes, h->digest);
    return GK_OK;
}

gk_status gk_handover_end(gk_handover *h, bool keeps, uint64_t job, gk_error *err)
{
    if (keeps) {
        header start = {.job = job, .stage = h->stage + 1, .end = h->write_at};
        memcpy(start.magic, MAGIC, sizeof start.magic);
        start.digest = seal(&start, h->note, h->note_bytes, h->digest);
        GK_TRY(gk_scratch_write(&h->after, sizeof start, h->note, h->note_bytes, err));
        GK_TRY(gk_scratch_status(&h->after, gk_write_synced(h->after.fd, 0, &start, sizeof start), err));
    }
    gk_scratch_close(&h->before);
    h->before = h->after;
    *h->after.path = '\0';
    h->stage++;
    return GK_OK;
}

/* ---- Resuming ---- */

/* Leaves *start all zeros unless the file is as long as its header says. */
static gk_status read_header(const gk_handover *h, const gk_scratch *file, header *start, gk_error *err)
{
    struct stat facts;
    *start = (header){0};
    if (!*file->path)
        return GK_OK;
    GK_TRY(gk_scratch_status(file, fstat(file->fd, &facts) == 0 ? 0 : errno, err));
    if ((uint64_t)facts.st_size >= sizeof *start)
        GK_TRY(read_bytes(file, 0, start, sizeof *start, err));
    if (memcmp(start->magic, MAGIC, sizeof start->magic) != 0 || start->end != (uint64_t)facts.st_size)
        *start = (header){0};
    else if (start->end < sizeof *start + h->note_bytes)
        start->job = ~start->job;
    return GK_OK;
}

/* Takes the stage and the note from `before`, if that is whole. */
static gk_status adopt(gk_handover *h, const header *start, gk_error *err)
{
    uint64_t digest = 0;
    for (gk_handover_rewind(h); h->read_at + sizeof(uint64_t) <= start->end;) {
        size_t n_bytes;
        GK_TRY(read_batch(h, start->end, &n_bytes, err));
        digest = XXH3_64bits_withSeed(h->buffer, h->read_at <= start->end ? n_bytes : 0, digest);
    }
    void *note = malloc(h->note_bytes);
    const gk_status status =
        note ? read_bytes(&h->before, sizeof *start, note, h->note_bytes, err) : gk_fail_memory(err);
    if (note && status == GK_OK && seal(start, note, h->note_bytes, digest) == start->digest) {
        memcpy(h->note, note, h->note_bytes);
        h->stage = start->stage;
    }
    free(note);
    return status;
}

gk_status gk_handover_resume(gk_handover *h, const char *output, uint64_t job, bool *is_foreign, gk_error *err)
{
    gk_scratch files[2] = {0};
    header starts[2] = {0};
    gk_status status = GK_OK;
    for (size_t turn = 0; turn < 2 && status == GK_OK; turn++) {
        status = open_named(h, output, turn, false, &files[turn], err);
        if (status == GK_OK)
            status = read_header(h, &files[turn], &starts[turn], err);
    }
    *is_foreign = false;
    for (size_t i = 0, turn = starts[1].stage > starts[0].stage; i < 2; i++, turn = !turn) {
        *is_foreign |= starts[turn].stage > 0 && starts[turn].job != job;
        if (status == GK_OK && h->stage == 0 && starts[turn].stage > 0 && starts[turn].job == job) {
            h->before = files[turn];
            status = adopt(h, &starts[turn], err);
            *(h->stage > 0 ? files[turn].path : h->before.path) = '\0'; /* only one of them owns it */
        }
        gk_scratch_close(&files[turn]);
    }
    *is_foreign &= h->stage == 0;
    return status;
}

void gk_handover_close(gk_handover *h)
{
    gk_scratch_close(&h->before);
    gk_scratch_close(&h->after);
    free(h->buffer);
    *h = (gk_handover){.folder = h->folder, .note = h->note, .note_bytes = h->note_bytes};
}

void gk_handover_remove(const char *output)
{
    for (size_t turn = 0; turn < 2; turn++) {
        char path[PATH_MAX];
        name_file(output, turn, path);
        unlink(path);
    }
}
