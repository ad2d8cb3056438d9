/* What the host code and kernels.cu agree on. */
#ifndef GK_BACKENDS_CUDA_LAUNCH_H
#define GK_BACKENDS_CUDA_LAUNCH_H

#include "quant/kernels/device_kernels.h"

/* A launch has only some thousands of threads, so small groups spread it over more multiprocessors. */
#define GK_CUDA_GROUP_THREADS 64

/* A kernel, gk_encode_NAME, takes a pointer for each gk_slot in order, and then this. */
typedef struct gk_cuda_parameters {
    uint32_t words[GK_PARAMETER_COUNT];
} gk_cuda_parameters;

#endif
