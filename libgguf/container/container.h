/* The rules of the GGUF container that the reader and the writer share. Their messages give only the cause. */
#ifndef GK_LIBGGUF_CONTAINER_CONTAINER_H
#define GK_LIBGGUF_CONTAINER_CONTAINER_H

#include "libgguf/rules/findings.h"

#include <ggufkit/gguf.h>

#define GK_MAGIC "GGUF"
#define GK_MAGIC_BYTES 4
#define GK_DEFAULT_ALIGNMENT 32

/* Reads `general.alignment`; NULL gives the default. The specification allows any multiple of 8, and ggml
 * any power of two, so both are legal here. */
gk_status gk_alignment_of(const gk_value *value, uint32_t *alignment, gk_error *err);

/* Returns whether a tensor's rows are whole blocks. A tensor of an unknown type counts as having them. */
bool gk_tensor_has_whole_blocks(const gk_tensor *tensor);

/* Sets n_weights and n_bytes from the type and the shape. An unknown type leaves n_bytes at 0. */
gk_status gk_tensor_measure(gk_tensor *tensor, gk_error *err);

/* Fails unless the type is known and the range lies within the tensor. */
gk_status gk_tensor_check_range(const gk_tensor *tensor, uint64_t offset, uint64_t n_bytes, gk_error *err);

/* Gives a new tensor its dimensions, of which there may be up to GK_MAX_STORED_DIMS. */
void gk_tensor_set_shape(gk_tensor *tensor, uint32_t n_dims, const uint64_t *lengths);

/* ---- What is valid GGUF, but makes ggml's reader fail or abort ---- */

typedef struct gk_refusal {
    gk_rule_id rule;
    const char *cause; /* NULL if ggml takes it */
} gk_refusal;

gk_refusal gk_key_refusal(const gk_key *key);
gk_refusal gk_tensor_refusal(const gk_tensor *tensor);

/* These report the same causes as an error, which names the key or the tensor. */
gk_status gk_key_check_loadable(const gk_key *key, gk_error *err);
gk_status gk_tensor_check_loadable(const gk_tensor *tensor, gk_error *err);

#endif
