/* CRC-32 without its inversions, which makes it linear. xxHash is quicker, but would need the reader to cut the file
 * as each backend's batches did. */
#include "quant/parts/checksum.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/parallel.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <zlib.h>

enum {
    PIECE_BYTES = 1 << 20,
    PIECES_PER_TICK = 256,
    MOST_READERS = 32,
};

_Static_assert(sizeof(z_off_t) == 8, "zlib takes lengths past 4 GiB");

uint32_t gk_checksum(const void *data, size_t n_bytes, uint64_t n_after)
{
    const uint32_t plain = n_bytes ? ~(uint32_t)crc32_z(UINT32_MAX, data, n_bytes) : 0;
    return (uint32_t)crc32_combine(plain, 0, (z_off_t)n_after);
}

typedef struct reading {
    const gk_source *file;
    uint64_t first, end;
    char *pieces; /* one for each thread */
    _Atomic uint32_t checksum;
} reading;

static gk_status read_piece(void *context, uint64_t index, size_t thread, gk_error *err)
{
    reading *r = context;
    char *piece = r->pieces + thread * PIECE_BYTES;
    const uint64_t at = r->first + index * PIECE_BYTES;
    const size_t n_bytes = gk_min(PIECE_BYTES, r->end - at);
    GK_TRY(gk_fail_in(err, gk_source_read(r->file, at, piece, n_bytes, err), "%s", r->file->path));
    r->checksum ^= gk_checksum(piece, n_bytes, r->file->size - at - n_bytes);
    return GK_OK;
}

gk_status gk_checksum_file(const gk_source *file, uint64_t first, uint64_t end, const gk_work *work, uint32_t *checksum,
                           gk_error *err)
{
    *checksum = 0;
    if (first == end)
        return GK_OK;
#ifdef POSIX_FADV_DONTNEED
    posix_fadvise(gk_source_descriptor(file), (off_t)first, (off_t)(end - first), POSIX_FADV_DONTNEED);
#endif
    uint64_t n_left = (end - first + PIECE_BYTES - 1) / PIECE_BYTES;
    const size_t n_threads = gk_min(gk_min(gk_thread_count(work->threads), MOST_READERS), n_left);
    reading r = {.file = file, .first = first, .end = end, .pieces = malloc(n_threads * PIECE_BYTES)};
    gk_status status = r.pieces ? GK_OK : gk_fail_memory(err);
    while (status == GK_OK && n_left > 0) {
        const uint64_t n_pieces = gk_min(n_left, PIECES_PER_TICK);
        status = gk_run_tasks(n_pieces, n_threads, read_piece, &r, err);
        if (status == GK_OK)
            status = work->tick(work->context, 0, err);
        r.first += n_pieces * PIECE_BYTES;
        n_left -= n_pieces;
    }
    free(r.pieces);
    *checksum = r.checksum;
    return status;
}
