/* Records take turns in two slots, each in a disk block of its own, so that a torn write spoils at most one. The peaks
 * follow. They need no checksum, since they only ever rise and decide nothing but a warning. */
#include "quant/journal.h"

#include "libgguf/files.h"
#include "libgguf/lock.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define SUFFIX ".ggufkit-journal"
#define SIGNATURE "ggufkit journal"

enum {
    FORMAT = 1,
    N_SLOTS = 2,
    SLOT_BYTES = 4096,
    PEAKS_OFFSET = N_SLOTS * SLOT_BYTES,
};

typedef struct slot {
    char signature[sizeof SIGNATURE];
    uint64_t format; /* every format starts with these two */
    uint64_t number; /* from 1 */
    gk_record record;
    uint64_t checksum;
} slot;

_Static_assert(sizeof(slot) == 120, "a slot has no padding, and changes only with FORMAT");

static uint64_t checksum_of(const slot *s)
{
    return XXH3_64bits(s, offsetof(slot, checksum));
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
    bool has_other_format = false;
    *record = (gk_record){0};
    *found = false;
    for (int i = 0; journal->fd >= 0 && i < N_SLOTS; i++) {
        slot s;
        const ssize_t n = pread(journal->fd, &s, sizeof s, (off_t)i * SLOT_BYTES);
        if (n < 0)
            return gk_fail_system(err, errno, "%s: cannot read", journal->path);
        if (n != sizeof s || memcmp(s.signature, SIGNATURE, sizeof SIGNATURE) != 0)
            continue;
        has_other_format |= s.format != FORMAT;
        if (s.format == FORMAT && s.checksum == checksum_of(&s) && s.number > journal->n_written) {
            journal->n_written = s.number;
            *record = s.record;
        }
    }
    if (journal->n_written > 0 && pread(journal->fd, peaks, n_peaks * sizeof *peaks, PEAKS_OFFSET) < 0)
        return gk_fail_system(err, errno, "%s: cannot read", journal->path);
    *found = journal->n_written > 0 || has_other_format;
    return GK_OK;
}

gk_status gk_journal_write(gk_journal *journal, const gk_record *record, const float *peaks, size_t n_peaks,
                           gk_error *err)
{
    slot s = {.signature = SIGNATURE, .format = FORMAT, .number = journal->n_written + 1, .record = *record};
    s.checksum = checksum_of(&s);
    int code = gk_write_at(journal->fd, PEAKS_OFFSET, peaks, n_peaks * sizeof *peaks);
    if (code == 0)
        code = gk_write_at(journal->fd, journal->n_written % N_SLOTS * SLOT_BYTES, &s, sizeof s);
    if (code == 0)
        code = gk_sync_file(journal->fd);
    if (code)
        return gk_fail_system(err, code, "%s: cannot write", journal->path);
    journal->n_written++;
    return GK_OK;
}

void gk_journal_remove(gk_journal *journal)
{
    if (journal->fd < 0)
        return;
    unlink(journal->path);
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
