/* Checksums of a file's bytes that do not depend on the order or the pieces in which those were written. */
#ifndef GK_QUANT_PARTS_CHECKSUM_H
#define GK_QUANT_PARTS_CHECKSUM_H

#include "quant/run/workers.h"

/* Returns the checksum of a piece that has `n_after` bytes of its file after it. The checksum of several pieces is the
 * XOR of theirs, and zeros give 0. */
uint32_t gk_checksum(const void *data, size_t n_bytes, uint64_t n_after);

/* Reads from `first` to `end` of a file, bypassing this machine's cache if the system allows. It uses only the threads
 * and the tick of `work`. */
gk_status gk_checksum_file(const gk_source *file, uint64_t first, uint64_t end, const gk_work *work, uint32_t *checksum,
                           gk_error *err);

#endif
