/* What the command needs to calibrate on the way to a plan, beyond <ggufkit/measure.h>. */
#ifndef GK_QUANT_MEASURE_CALIBRATE_H
#define GK_QUANT_MEASURE_CALIBRATE_H

#include "quant/measure/record.h"

/* As gk_calibrate(), to any target. */
gk_status gk_calibrate_to(const gk_runner *runner, const gk_model *model, const char *text_path,
                          const gk_record_target *target, const gk_measure_options *options, gk_calibration **out,
                          gk_error *err);

#endif
