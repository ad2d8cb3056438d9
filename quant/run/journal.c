/* Records alternate between two slots, each in its own disk block, so that a torn write spoils at most one. The
 * tensors' peaks follow the slots. They need no checksum, since they only rise and decide nothing but a warning. */
#include "quant/run/journal.h"

#include "libgguf/io/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define SUFFIX ".ggufkit-journal"
#define SIGNATURE "ggufkit journal"

enum {
    FORMAT = 2,
    N_SLOTS = 2,
    SLOT_BYTES = 4096,
    PEAKS_OFFSET = N_SLOTS * SLOT_BYTES,
};

/* Format 1 has no `output_digest`, and its checksum stands in that place. */
typedef struct slot {
    char signature[sizeof SIGNATURE];
    uint64_t format; /* every format starts with these two */
    uint64_t number; /* from 1 */
    gk_fingerprint print;
    uint64_t stamp;
    uint64_t n_tiles, n_weights, digest;
    uint64_t identity;
    uint32_t tag, publishing;
    uint64_t output_digest;
    uint64_t checksum; /* of all that is before it */
} slot;

_Static_assert(sizeof(slot) == 128, "a slot has no padding, and changes only with FORMAT");

static bool is_whole(const slot *s)
{
    if (s->format == 1)
        return s->output_digest == XXH3_64bits(s, offsetof(slot, output_digest));
    return s->format == FORMAT && s->checksum == XXH3_64bits(s, offsetof(slot, checksum));
}

static gk_record record_of(const slot *s)
{
    return (gk_record){.print = s->print,
                       .stamp = s->stamp,
                       .done = {s->n_tiles, s->n_weights, s->digest, s->format == 1 ? 0 : s->output_digest},
                       .identity = s->identity,
                       .tag = s->tag,
                       .publishing = s->publishing,
                       .has_no_output_digest = s->format == 1};
}

static slot slot_of(const gk_record *record, uint64_t number)
{
    slot s = {.signature = SIGNATURE,
              .format = FORMAT,
              .number = number,
              .print = record->print,
              .stamp = record->stamp,
              .n_tiles = record->done.n_tiles,
              .n_weights = record->done.n_weights,
              .digest = record->done.digest,
              .identity = record->identity,
              .tag = record->tag,
              .publishing = record->publishing,
              .output_digest = record->done.output_digest};
    s.checksum = XXH3_64bits(&s, offsetof(slot, checksum));
    return s;
}

bool gk_journal_exists(const char *output)
{
    char *path = gk_path_with(output, SUFFIX);
    const bool exists = path && access(path, F_OK) == 0;
    free(path);
    return exists;
}

gk_status gk_journal_open(gk_journal *journal, const char *output, gk_error *err)
{
    *journal = (gk_journal){.path = gk_path_with(output, SUFFIX), .fd = -1};
    return journal->path ? gk_open_locked(journal->path, false, &journal->fd, err) : gk_fail_memory(err);
}

gk_status gk_journal_reset(gk_journal *journal, gk_error *err)
{
    if (journal->fd < 0)
        GK_TRY(gk_open_locked(journal->path, true, &journal->fd, err));
    journal->n_written = 0;
    return ftruncate(journal->fd, 0) == 0 ? GK_OK : gk_fail_system(err, errno, "%s: cannot write", journal->path);
}

gk_status gk_journal_read(gk_journal *journal, gk_record *record, float *peaks, size_t n_peaks, bool *found,
                          gk_error *err)
{
    bool has_later_format = false;
    *record = (gk_record){0};
    *found = false;
    for (int i = 0; journal->fd >= 0 && i < N_SLOTS; i++) {
        slot s = {0};
        if (pread(journal->fd, &s, sizeof s, (off_t)i * SLOT_BYTES) < 0)
            return gk_fail_system(err, errno, "%s: cannot read", journal->path);
        if (memcmp(s.signature, SIGNATURE, sizeof SIGNATURE) != 0)
            continue;
        has_later_format |= s.format > FORMAT;
        if (is_whole(&s) && s.number > journal->n_written) {
            journal->n_written = s.number;
            *record = record_of(&s);
        }
    }
    if (journal->n_written > 0 && pread(journal->fd, peaks, n_peaks * sizeof *peaks, PEAKS_OFFSET) < 0)
        return gk_fail_system(err, errno, "%s: cannot read", journal->path);
    *found = journal->n_written > 0 || has_later_format;
    return GK_OK;
}

gk_status gk_journal_write(gk_journal *journal, const gk_record *record, const float *peaks, size_t n_peaks,
                           gk_error *err)
{
    const slot s = slot_of(record, journal->n_written + 1);
    int code = gk_write_at(journal->fd, PEAKS_OFFSET, peaks, n_peaks * sizeof *peaks);
    if (code == 0)
        code = gk_write_synced(journal->fd, journal->n_written % N_SLOTS * SLOT_BYTES, &s, sizeof s);
    if (code)
        return gk_fail_system(err, code, "%s: cannot write", journal->path);
    journal->n_written++;
    return GK_OK;
}

void gk_journal_remove(gk_journal *journal)
{
    if (journal->fd < 0)
        return;
    gk_remove_open_file(journal->fd, journal->path);
    close(journal->fd);
    journal->fd = -1;
}

void gk_journal_close(gk_journal *journal)
{
    if (journal->fd >= 0)
        close(journal->fd);
    free(journal->path);
    *journal = (gk_journal){.fd = -1};
}
