/* Sizes, lists of parts and shares of devices, as people write them. */
#ifndef GK_LIBGGUF_BASE_SIZES_H
#define GK_LIBGGUF_BASE_SIZES_H

#include "libgguf/base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GK_SIZE_EXAMPLES "a size such as 500M, 4.5GB or 24GiB"

/* Reads "4096", "4.5G" or "24 GiB", in any letter case and any locale. K, M, G and T, with or without a B, are powers
 * of 1000, and KiB and its like powers of 1024. A fraction of a byte is dropped. False for anything else. */
bool gk_parse_size(const char *text, uint64_t *n_bytes);

typedef struct gk_part_list {
    char text[96];
} gk_part_list;

/* Returns "part 2" or "parts 1,3-5", as sbatch --array takes them, or "" for none. A long list ends in "...". */
gk_part_list gk_parts_list(const bool *is_listed, uint32_t n_parts);

/* Reads up to `most` shares from a value of llama.cpp's -ts, such as "3,1" or "0.75/0.25". A NULL text gives none. */
gk_status gk_parse_shares(const char *text, float *shares, size_t most, size_t *count, gk_error *err);

#endif
