/* Tensor types. The ids, names and block sizes are ggml's. */
#ifndef GGUFKIT_TYPES_H
#define GGUFKIT_TYPES_H

#include <ggufkit/base.h>

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A file may hold an id that this release does not know, so a type is a number and not an enum. */
typedef uint32_t gk_type;

enum {
    GK_TYPE_F32 = 0,
    GK_TYPE_F16 = 1,
    GK_TYPE_Q4_0 = 2,
    GK_TYPE_Q4_1 = 3,
    GK_TYPE_Q5_0 = 6,
    GK_TYPE_Q5_1 = 7,
    GK_TYPE_Q8_0 = 8,
    GK_TYPE_Q8_1 = 9,
    GK_TYPE_Q2_K = 10,
    GK_TYPE_Q3_K = 11,
    GK_TYPE_Q4_K = 12,
    GK_TYPE_Q5_K = 13,
    GK_TYPE_Q6_K = 14,
    GK_TYPE_Q8_K = 15,
    GK_TYPE_IQ2_XXS = 16,
    GK_TYPE_IQ2_XS = 17,
    GK_TYPE_IQ3_XXS = 18,
    GK_TYPE_IQ1_S = 19,
    GK_TYPE_IQ4_NL = 20,
    GK_TYPE_IQ3_S = 21,
    GK_TYPE_IQ2_S = 22,
    GK_TYPE_IQ4_XS = 23,
    GK_TYPE_I8 = 24,
    GK_TYPE_I16 = 25,
    GK_TYPE_I32 = 26,
    GK_TYPE_I64 = 27,
    GK_TYPE_F64 = 28,
    GK_TYPE_IQ1_M = 29,
    GK_TYPE_BF16 = 30,
    GK_TYPE_TQ1_0 = 34,
    GK_TYPE_TQ2_0 = 35,
    GK_TYPE_MXFP4 = 39,
    GK_TYPE_NVFP4 = 40,
    GK_TYPE_Q1_0 = 41,
    GK_TYPE_Q2_0 = 42,
    GK_TYPE_F8_E4M3 = 43,
};

/* The name in capitals, as in "Q4_K", or NULL for an unknown id. */
GK_API const char *gk_type_name(gk_type type);

/* The weights and the bytes in one block, or 0 for an unknown id. */
GK_API uint32_t gk_type_block_weights(gk_type type);
GK_API uint32_t gk_type_block_bytes(gk_type type);

/* Every id that this release knows is below this number. gk_type_name() is NULL for the gaps. */
GK_API gk_type gk_type_id_limit(void);

/* Finds a type by its name, in any letter case. Returns false, and leaves *out alone, if there is none. */
GK_API bool gk_type_from_name(const char *name, gk_type *out);

/* Computes the size of `n_weights` weights. Returns false for an unknown type, a count that is not whole blocks, or a
 * size past 64 bits. */
GK_API bool gk_type_size(gk_type type, uint64_t n_weights, uint64_t *n_bytes);

/* Whether the type is known, and has more than one weight in a block. */
GK_API bool gk_type_is_quantized(gk_type type);

#ifdef __cplusplus
}
#endif

#endif
