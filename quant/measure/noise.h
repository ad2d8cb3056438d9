/* Noise for a product's outputs that resembles what rounding its matrix with error feedback does. */
#ifndef GK_QUANT_MEASURE_NOISE_H
#define GK_QUANT_MEASURE_NOISE_H

#include "quant/measure/runner.h"

/* The noise's squared size, relative to the outputs', with their columns' importance capped as a target caps it. This
 * is about the error of a type of three bits: large enough to stand out from the rounding of activations. */
#define GK_NOISE_SHARE 0.04

/* Adds it to the outputs of a product with `weight`, whose type has a decoder. The same product gets the same noise. */
gk_status gk_add_noise(const gk_model *model, const gk_tensor *weight, const gk_product *product, gk_error *err);

#endif
