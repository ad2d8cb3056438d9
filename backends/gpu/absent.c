/* Stubs for the drivers that the build left out. HAVE_CUDA and HAVE_VULKAN are 0 or 1. */
#include "backends/gpu/driver.h"

#include "libgguf/base/error.h"

#define ABSENT(id, its_prefix, needs)                                                                                  \
    static gk_status load_##id(gk_gpu_library **out, size_t *n_devices, gk_error *err)                                 \
    {                                                                                                                  \
        *out = NULL;                                                                                                   \
        *n_devices = 0;                                                                                                \
        return gk_fail(err, GK_ERR_UNSUPPORTED,                                                                        \
                       "not in this build: configure with -D" #id "=enabled, which needs " needs);                     \
    }                                                                                                                  \
    const gk_driver gk_##id##_driver = {.name = #id, .prefix = (its_prefix), .load = load_##id};

#if !HAVE_CUDA
ABSENT(cuda, "CUDA", "nvcc and pycparser")
#endif
#if !HAVE_VULKAN
ABSENT(vulkan, "Vulkan", "glslc, the Vulkan headers and pycparser")
#endif
