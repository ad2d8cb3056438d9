/* An importance matrix of ones, with which a request can be tried out before the model is run. */
#ifndef GK_QUANT_MEASURE_STAND_IN_H
#define GK_QUANT_MEASURE_STAND_IN_H

#include "quant/measure/record.h"

gk_status gk_write_even_importance(const gk_model *model, const char *text_path, const gk_record_target *target,
                                   gk_error *err);

#endif
