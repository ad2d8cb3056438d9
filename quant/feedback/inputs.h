/* Reading what a calibration file says of a weight's inputs. quant/importance/covariance.h has the format. */
#ifndef GK_QUANT_FEEDBACK_INPUTS_H
#define GK_QUANT_FEEDBACK_INPUTS_H

#include <ggufkit/gguf.h>

/* Fails unless the file has covariances, of a version that this release reads. */
gk_status gk_calibration_check(const gk_model *file, gk_error *err);

/* Sets *covariance to that of `weight`, or to NULL if it has none. Fails if it does not fit the weight. */
gk_status gk_calibration_find(const gk_model *file, const gk_tensor *weight, const gk_tensor **covariance,
                              gk_error *err);

/* How many inputs one expert had, and the sums of their squares in each of its `n` columns. */
gk_status gk_calibration_read_sums(const gk_model *file, const gk_tensor *covariance, uint64_t expert, size_t n,
                                   float *count, float *sums, gk_error *err);

/* Reads `row` + 1 sums of products. */
gk_status gk_calibration_read_row(const gk_model *file, const gk_tensor *covariance, uint64_t expert, size_t row,
                                  float *sums, gk_error *err);

#endif
