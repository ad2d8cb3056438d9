#include "backends/cuda/api.h"

#include "libgguf/base/dynamic.h"
#include "libgguf/base/error.h"

#include <dlfcn.h>

#define LIBRARY "libcuda.so.1"
#define QUOTED(name) #name

static gk_status find_call(void *library, const char *name, void *pointer, gk_error *err)
{
    return gk_dynamic_find(library, name, pointer)
               ? GK_OK
               : gk_fail(err, GK_ERR_DEVICE, "the NVIDIA driver is too old: it lacks %s", name);
}

gk_status gk_cuda_start(gk_cuda *cuda, gk_error *err)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "no NVIDIA driver: %s", dlerror());
#define CALL(name) GK_TRY(find_call(library, QUOTED(name), &cuda->name, err));
    GK_CUDA_CALLS(CALL)
#undef CALL

    const CUresult result = cuda->cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "the NVIDIA driver finds no GPU");
    GK_TRY(gk_cuda_check(cuda, result, "start the NVIDIA driver", err));

    /* Machine code runs on any driver of its toolkit's major version, or of a later one. PTX may need a newer driver,
     * but only loading the kernels shows whether a device needs the PTX. */
    GK_TRY(gk_cuda_check(cuda, cuda->cuDriverGetVersion(&cuda->version), "ask the driver's version", err));
    if (cuda->version / 1000 < CUDA_VERSION / 1000)
        return gk_fail(err, GK_ERR_DEVICE, "the NVIDIA driver is for CUDA %d.%d, and this build needs %d or later",
                       cuda->version / 1000, cuda->version % 1000 / 10, CUDA_VERSION / 1000);
    return GK_OK;
}

gk_status gk_cuda_check(const gk_cuda *cuda, CUresult result, const char *what, gk_error *err)
{
    const char *words = NULL;
    if (result == CUDA_SUCCESS)
        return GK_OK;
    if (cuda->cuGetErrorString(result, &words) != CUDA_SUCCESS || !words)
        words = "unknown error";
    return gk_fail(err, result == CUDA_ERROR_OUT_OF_MEMORY ? GK_ERR_MEMORY : GK_ERR_DEVICE,
                   "cannot %s: %s (CUDA error %d)", what, words, (int)result);
}
