/* Reading a tensor's weights as floats. */
#ifndef GK_QUANT_KERNELS_DECODE_H
#define GK_QUANT_KERNELS_DECODE_H

#include <ggufkit/gguf.h>

/* The bytes that `n_weights` of a known type take. They are whole blocks of a tensor, so this cannot wrap. */
static inline uint64_t gk_bytes_of(gk_type type, uint64_t n_weights)
{
    return n_weights / gk_type_block_weights(type) * gk_type_block_bytes(type);
}

/* Decodes `n` weights from number `first`. The type has a decoder, and both numbers are whole blocks. */
gk_status gk_decode_weights(const gk_model *model, const gk_tensor *tensor, uint64_t first, size_t n, float *weights,
                            gk_error *err);

#endif
