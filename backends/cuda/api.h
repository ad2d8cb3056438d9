/* NVIDIA's driver API, opened at run time so that one binary runs with or without it. */
#ifndef GK_BACKENDS_CUDA_API_H
#define GK_BACKENDS_CUDA_API_H

#include <ggufkit/base.h>

#include <cuda.h>

/* cuda.h has macros that turn some of these names into versioned ones, such as cuMemAlloc_v2. */
/* clang-format off */
#define GK_CUDA_CALLS(CALL) \
    CALL(cuGetErrorString) CALL(cuDriverGetVersion) CALL(cuInit) CALL(cuDeviceGetCount) CALL(cuDeviceGet) \
    CALL(cuDeviceGetName) CALL(cuDeviceGetAttribute) CALL(cuDeviceTotalMem) CALL(cuDevicePrimaryCtxRetain) \
    CALL(cuDevicePrimaryCtxRelease) CALL(cuCtxPushCurrent) CALL(cuCtxPopCurrent) CALL(cuMemGetInfo) \
    CALL(cuModuleLoadData) CALL(cuModuleUnload) CALL(cuModuleGetFunction) CALL(cuMemAlloc) CALL(cuMemFree) \
    CALL(cuMemHostAlloc) CALL(cuMemFreeHost) CALL(cuStreamCreate) CALL(cuStreamDestroy) CALL(cuEventCreate) \
    CALL(cuEventDestroy) CALL(cuEventRecord) CALL(cuEventSynchronize) CALL(cuMemcpyHtoDAsync) \
    CALL(cuMemcpyDtoHAsync) CALL(cuLaunchKernel)
/* clang-format on */

typedef struct gk_cuda {
    int version;                           /* the latest CUDA that the driver supports, as in CUDA_VERSION */
#define CALL(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
    GK_CUDA_CALLS(CALL)
#undef CALL
} gk_cuda;

/* Finds the calls, and starts the driver. It stays loaded, as it has threads of its own. */
gk_status gk_cuda_start(gk_cuda *cuda, gk_error *err);

/* GK_OK for CUDA_SUCCESS. `what` says what was being done. */
gk_status gk_cuda_check(const gk_cuda *cuda, CUresult result, const char *what, gk_error *err);

#endif
