/* The parts of calibration that are not public. */
#ifndef GK_QUANT_MEASURE_CALIBRATE_H
#define GK_QUANT_MEASURE_CALIBRATE_H

#include <ggufkit/measure.h>

#include <stdio.h>

/* As gk_calibrate(), but into a new file with no name in `folder`. Close *file unless it is NULL, even if this fails.
 */
gk_status gk_calibrate_to_scratch(const gk_runner *runner, const gk_model *model, const char *text_path,
                                  const char *folder, const gk_measure_options *options, FILE **file,
                                  gk_calibration **out, gk_error *err);

/* Returns the machine's memory, or the limit of this process's control group if that is less. */
uint64_t gk_usable_memory(void);

#endif
