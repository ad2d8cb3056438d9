/* Choosing where a model's products and covariances are computed. */
#ifndef GK_QUANT_MEASURE_DEVICE_H
#define GK_QUANT_MEASURE_DEVICE_H

#include "quant/measure/session.h"

/* Has an open session use the GPU that its options ask for, and sets *use, which the runner keeps up to date. Without a
 * GPU that works it stays on the CPU, unless one was named and the caller `insists`. */
gk_status gk_choose_device(gk_session *session, bool insists, gk_device_use *use, gk_error *err);

#endif
