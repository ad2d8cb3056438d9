/* A backend made of one or more GPUs of one driver. */
#ifndef GK_BACKENDS_GPU_GPU_H
#define GK_BACKENDS_GPU_GPU_H

#include "backends/gpu/driver.h"
#include "quant/kernels/backend.h"

#include <ggufkit/backend.h>

#define GK_MOST_DEVICES 64

/* Opens options->devices or, if that is NULL, the best device, and runs a self-test on each.
 * GK_ERR_UNSUPPORTED means that there is no driver or no device. */
gk_status gk_gpu_backend_open(const gk_driver *driver, const gk_backend_options *options, gk_backend **out,
                              gk_error *err);

#endif
