#include "libgguf/io/digest.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

#include <xxhash.h>

gk_status gk_digest_range(const gk_source *file, uint64_t at, uint64_t end, uint64_t *digest, gk_error *err)
{
    char piece[GK_DIGEST_PIECE_BYTES];
    for (; at < end; at += sizeof piece) {
        const size_t n_bytes = gk_min(sizeof piece, end - at);
        GK_TRY(gk_source_read(file, at, piece, n_bytes, err));
        *digest = XXH3_64bits_withSeed(piece, n_bytes, *digest);
    }
    return GK_OK;
}
