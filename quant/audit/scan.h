/* Questions about blocks of any known type that need little or no decoding. The blocks need no alignment. */
#ifndef GK_QUANT_AUDIT_SCAN_H
#define GK_QUANT_AUDIT_SCAN_H

#include <ggufkit/types.h>

#include <stdbool.h>
#include <stddef.h>

/* How many blocks have a scale or a weight that is NaN or infinite. If any has, *first is the first. */
size_t gk_count_non_finite(gk_type type, const uint8_t *blocks, size_t n_blocks, size_t *first);

/* Whether every weight is zero. It stops at the first that is not. */
bool gk_all_zero(gk_type type, const uint8_t *blocks, size_t n_blocks);

#endif
