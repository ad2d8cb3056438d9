/* The calibration file, version 1: an importance matrix in its GGUF form, with more that llama.cpp passes over.
 *
 * NAME.in_cov is F32, of shape [n (n + 1) / 2, matrices]: for each expert, the lower triangle by rows of the sum of
 * x x' over the inputs x that NAME.counts counts, of which some may count several times. Weights with one input, such
 * as Q, K and V, have it under one of their names, and for each of the others a string key, the prefix below and its
 * name, gives that one. */
#ifndef GK_QUANT_IMPORTANCE_COVARIANCE_H
#define GK_QUANT_IMPORTANCE_COVARIANCE_H

#include <ggufkit/gguf.h>
#include <stdint.h>

#define GK_CALIBRATION_VERSION 1
#define GK_KEY_CALIBRATION_VERSION "ggufkit.calibration.version" /* u32; only in a file with covariances */
#define GK_KEY_SAME_INPUT_PREFIX "ggufkit.calibration.same_input."
#define GK_KEY_SAMPLE_TENSOR "ggufkit.calibration.sample.tensor"   /* optional: a weight of the model, by name, ... */
#define GK_KEY_SAMPLE_WEIGHTS "ggufkit.calibration.sample.weights" /* ... and its first values */
#define GK_COVARIANCE_SUFFIX ".in_cov"

/* The values in a lower triangle of `n` rows, which is also where row `n` starts. */
static inline uint64_t gk_triangle(uint64_t n)
{
    return n * (n + 1) / 2;
}

/* ---- sample.c: the weights that tell which model the file is for ---- */

/* Sets the keys, unless the tensor's type has no decoder. */
gk_status gk_sample_write(gk_writer *writer, const gk_model *model, const gk_tensor *tensor, gk_error *err);

/* Fails if `calibration` has a sample that is unlike the weights of `model`. */
gk_status gk_sample_compare(const gk_model *calibration, const gk_model *model, gk_error *err);

#endif
