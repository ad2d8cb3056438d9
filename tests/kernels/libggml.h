/* llama.cpp's reference encoders and decoders, loaded from $GGUFKIT_PEER. */
#ifndef GK_TESTS_KERNELS_LIBGGML_H
#define GK_TESTS_KERNELS_LIBGGML_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The start of ggml's struct ggml_type_traits. */
typedef struct libggml_traits {
    const char *name;
    int64_t block_weights, interleave;
    size_t block_bytes;
    bool quantized;
    void (*decode)(const void *blocks, float *weights, int64_t n_weights);
} libggml_traits;

typedef struct libggml {
    const libggml_traits *(*traits)(int type);
    size_t (*encode)(int type, const float *weights, void *blocks, int64_t start, int64_t n_rows, int64_t row_length,
                     const float *importance);
    bool (*validate)(int type, const void *blocks, size_t n_bytes);
} libggml;

/* Build 9222 ends at this type. A newer libggml that knows more is still only asked about these. */
#define LIBGGML_LAST_TYPE 41U

/* On failure, says why on stderr. */
bool libggml_load(libggml *out);

#endif
