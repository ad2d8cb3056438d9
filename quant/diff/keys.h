/* Comparing metadata. */
#ifndef GK_QUANT_DIFF_KEYS_H
#define GK_QUANT_DIFF_KEYS_H

#include <ggufkit/diff.h>

/* `keys` has room for the keys of both models. */
gk_status gk_diff_keys(const gk_model *a, const gk_model *b, gk_key_diff *keys, size_t *count, gk_error *err);

#endif
