/* Seeded weights and importance for the kernel tests and the benchmark. */
#ifndef GK_TESTS_KERNELS_SAMPLES_H
#define GK_TESTS_KERNELS_SAMPLES_H

#include "quant/kernels/decode.h"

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

/* A block of one magnitude that the type and every float type hold. Its signs vary where the type allows it. */
void fill_with_one_magnitude(uint64_t *seed, gk_type type, float *block);

/* A block on any run of the levels of a legacy, ternary or FP4 type, or of IQ4_NL. With `any_size` the step spans the
 * type's range, and otherwise the weights are normal numbers in F16. */
void fill_on_grid(uint64_t *seed, gk_type type, bool any_size, float *block);

/* As quantization-aware training leaves them: bell-shaped whole numbers from -7 to 7, times a step for each `run`. */
void fill_four_bit_weights(uint64_t *seed, float *weights, size_t count, size_t run);

/* The sum of importance * (weight - decoded)^2. `importance` may be NULL. */
double squared_error(gk_type type, const void *blocks, const float *weights, size_t n_rows, size_t row_length,
                     const float *importance);

#endif
