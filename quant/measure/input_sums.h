/* The sums over the rows that one matrix is multiplied by: of their values, of their squares and, on request, of their
 * outer products. They are the same for any number of threads. */
#ifndef GK_QUANT_MEASURE_INPUT_SUMS_H
#define GK_QUANT_MEASURE_INPUT_SUMS_H

#include "quant/importance/blas.h"
#include "quant/measure/runner.h"

#include <stdbool.h>
#include <stdint.h>

/* Set the first five fields, and zero the rest. */
typedef struct gk_input_sums {
    size_t length;
    const gk_blas *blas; /* NULL for squares alone */
    size_t threads;
    const gk_runner *runner;
    gk_running *running; /* whose GPU, if it has one, is to sum the outer products */

    uint64_t count;
    double *squares, *values; /* the sums of each */
    float *panels;            /* the lower triangle, in bands of rows, each as wide as its last row */
    float *pending;           /* rows that are not in `panels` yet */
    size_t n_pending;
    gk_gpu_sums *on_gpu; /* NULL, or what stands in for `panels` until the sums are finished */
} gk_input_sums;

/* Returns the memory that sums with outer products take. */
uint64_t gk_input_sums_bytes(uint64_t length);

gk_status gk_input_sums_start(gk_input_sums *sums, gk_error *err);
void gk_input_sums_free(gk_input_sums *sums);

/* Returns false if a value is not finite, or so large that a sum might not be. `weight` multiplies the row's outer
 * product, but not its squares. */
bool gk_input_sums_add(gk_input_sums *sums, const float *row, float weight);

/* Follows the last row. Returns false if a GPU failed, and the sums must be started again. */
bool gk_input_sums_finish(gk_input_sums *sums);

/* Once, after that: returns the triangle as the calibration file stores it. */
const float *gk_input_sums_triangle(gk_input_sums *sums);

#endif
