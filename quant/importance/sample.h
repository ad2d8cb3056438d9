/* A few of a model's weights, kept in a calibration file to tell which model the file is for. They are compared
 * loosely, so that the same model at another precision, or a fine-tune of it, passes. */
#ifndef GK_QUANT_IMPORTANCE_SAMPLE_H
#define GK_QUANT_IMPORTANCE_SAMPLE_H

#include <ggufkit/gguf.h>

/* Sets the keys, unless the tensor's type has no decoder. */
gk_status gk_sample_write(gk_writer *writer, const gk_model *model, const gk_tensor *tensor, gk_error *err);

/* Fails if `calibration` has a sample that is unlike the weights of `model`. */
gk_status gk_sample_compare(const gk_model *calibration, const gk_model *model, gk_error *err);

#endif
