/* Seeded weights and importance for the kernel tests and the benchmark. */
#ifndef GK_TESTS_KERNELS_SAMPLES_H
#define GK_TESTS_KERNELS_SAMPLES_H

#include "quant/decode.h"

#include <stdbool.h>
#include <stddef.h>

/* Every type with an encoder. */
size_t encodable_types(gk_type out[64]);

/* Whether it is one of the IQ1, IQ2 and IQ3 types. */
bool has_codebook(gk_type type);

uint32_t random_word(uint64_t *seed);

/* Heavy-tailed, like a trained model's, and about 0.02 in size. */
void fill_weights(uint64_t *seed, float *weights, size_t count);

/* Log-normal. */
void fill_importance(uint64_t *seed, float *importance, size_t count);

/* Runs of 16 to 256 weights, each of one awkward kind: zero, constant, one-signed, tied, lone outliers, and every
 * magnitude from subnormal to `largest`. `count` is a multiple of 16. */
void fill_awkward_weights(uint64_t *seed, float *weights, size_t count, float largest);

/* Runs of zeros, of wildly uneven values, and of magnitudes from subnormal to the largest float. */
void fill_awkward_importance(uint64_t *seed, float *importance, size_t count);

/* The sum of importance * (weight - decoded)^2. `importance` may be NULL. */
double squared_error(gk_type type, const void *blocks, const float *weights, size_t n_rows, size_t row_length,
                     const float *importance);

#endif
