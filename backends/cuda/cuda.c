/* The CUDA driver. Each function makes its device's context current only while it runs, so a program that uses CUDA
 * itself keeps its own. */
#include "backends/cuda/api.h"
#include "backends/cuda/launch.h"
#include "backends/gpu/driver.h"
#include "backends/gpu/embedded.h"
#include "libgguf/base/error.h"
#include "libgguf/container/types.h"

#include <stdlib.h>

enum {
    ALIGNMENT = 256, /* that of cuMemAlloc() */
};

struct gk_gpu_library {
    gk_cuda cuda;
};

struct gk_gpu {
    const gk_cuda *cuda;
    CUdevice device;
    CUcontext context;
    CUmodule module;
    CUfunction kernels[GK_TYPE_ID_LIMIT];
};

struct gk_gpu_queue {
    const gk_gpu *gpu;
    CUstream stream;
    CUevent end; /* waiting for an event sleeps, whereas waiting for a stream spins */
    void *staging;
    CUdeviceptr slots[GK_SLOT_COUNT];
};

static CUresult pop_context(const gk_gpu *gpu, CUresult result)
{
    CUcontext ours;
    const CUresult popped = gpu->cuda->cuCtxPopCurrent(&ours);
    return result != CUDA_SUCCESS ? result : popped;
}

static gk_status push_context(const gk_gpu *gpu, gk_error *err)
{
    return gk_cuda_check(gpu->cuda, gpu->cuda->cuCtxPushCurrent(gpu->context), "use its context", err);
}

/* Makes one call of the driver's in a device's context, and gives a gk_status. */
#define CALL_ON(gpu, call, what, err)                                                                                  \
    (push_context(gpu, err) != GK_OK ? GK_ERR_DEVICE                                                                   \
                                     : gk_cuda_check((gpu)->cuda, pop_context(gpu, (gpu)->cuda->call), what, err))

/* ---- Devices ---- */

static gk_status load(gk_gpu_library **out, size_t *n_devices, gk_error *err)
{
    if (!(*out = calloc(1, sizeof **out)))
        return gk_fail_memory(err);
    gk_cuda *cuda = &(*out)->cuda;
    int count;
    GK_TRY(gk_cuda_start(cuda, err));
    GK_TRY(gk_cuda_check(cuda, cuda->cuDeviceGetCount(&count), "count the devices", err));
    *n_devices = (size_t)count;
    return count > 0 ? GK_OK : gk_fail(err, GK_ERR_UNSUPPORTED, "the NVIDIA driver finds no GPU");
}

static void unload(gk_gpu_library *library)
{
    free(library);
}

static gk_status get_attribute(const gk_cuda *cuda, CUdevice device, CUdevice_attribute name, int *out, gk_error *err)
{
    return gk_cuda_check(cuda, cuda->cuDeviceGetAttribute(out, name, device), "describe a device", err);
}

static gk_status describe(gk_gpu_library *library, size_t index, gk_gpu_properties *out, gk_error *err)
{
    const gk_cuda *cuda = &library->cuda;
    const char *what = "describe a device";
    CUdevice device;
    size_t memory;
    int is_integrated;
    GK_TRY(gk_cuda_check(cuda, cuda->cuDeviceGet(&device, (int)index), what, err));
    GK_TRY(
        gk_cuda_check(cuda, cuda->cuDeviceGetName(out->description, sizeof out->description - 1, device), what, err));
    GK_TRY(gk_cuda_check(cuda, cuda->cuDeviceTotalMem(&memory, device), what, err));
    GK_TRY(get_attribute(cuda, device, CU_DEVICE_ATTRIBUTE_INTEGRATED, &is_integrated, err));
    out->kind = is_integrated ? GK_GPU_INTEGRATED : GK_GPU_DISCRETE;
    out->memory = memory;
    return GK_OK;
}

/* A device's address is as wide as a pointer, and never 0. */
static gk_status allocate(void *context, uint64_t n_bytes, void **handle, gk_error *err)
{
    const gk_gpu *gpu = context;
    CUdeviceptr address = 0;
    const gk_status status = CALL_ON(gpu, cuMemAlloc(&address, n_bytes), "allocate its memory", err);
    if (status != GK_OK && address)
        (void)CALL_ON(gpu, cuMemFree(address), "", NULL);
    *handle = (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    return status;
}

static void release(void *context, void *handle)
{
    const gk_gpu *gpu = context;
    (void)CALL_ON(gpu, cuMemFree((CUdeviceptr)(uintptr_t)handle), "", NULL);
}

static void close_gpu(gk_gpu *gpu)
{
    if (gpu && gpu->module)
        (void)CALL_ON(gpu, cuModuleUnload(gpu->module), "", NULL);
    if (gpu && gpu->context)
        gpu->cuda->cuDevicePrimaryCtxRelease(gpu->device);
    free(gpu);
}

/* A device without machine code needs the PTX, which a driver older than the toolkit cannot compile. */
static gk_status fail_old_driver(const gk_gpu *gpu, gk_error *err)
{
    const gk_cuda *cuda = gpu->cuda;
    int major, minor;
    GK_TRY(get_attribute(cuda, gpu->device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major, err));
    GK_TRY(get_attribute(cuda, gpu->device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor, err));
    return gk_fail(
        err, GK_ERR_DEVICE,
        "this build has no machine code for it, and the NVIDIA driver, which is for CUDA %d.%d, cannot compile "
        "the PTX of CUDA %d.%d; update the driver, or build with -Dnvcc_architectures=%d%d",
        cuda->version / 1000, cuda->version % 1000 / 10, CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10, major, minor);
}

static gk_status load_module(gk_gpu *gpu, gk_error *err)
{
    GK_TRY(push_context(gpu, err));
    const CUresult result = pop_context(gpu, gpu->cuda->cuModuleLoadData(&gpu->module, gk_cuda_images[0].bytes));
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        return fail_old_driver(gpu, err);
    return gk_cuda_check(gpu->cuda, result, "load the kernels, which were built for " GK_CUDA_ARCHITECTURES, err);
}

static gk_status open_gpu(gk_gpu_library *library, size_t index, gk_gpu **out, gk_buffer_device *buffers,
                          uint64_t *free_bytes, gk_error *err)
{
    gk_gpu *gpu = *out = calloc(1, sizeof *gpu);
    if (!gpu)
        return gk_fail_memory(err);
    const gk_cuda *cuda = gpu->cuda = &library->cuda;
    size_t available = 0, total = 0;
    GK_TRY(gk_cuda_check(cuda, cuda->cuDeviceGet(&gpu->device, (int)index), "find it", err));
    GK_TRY(gk_cuda_check(cuda, cuda->cuDevicePrimaryCtxRetain(&gpu->context, gpu->device), "open it", err));
    GK_TRY(load_module(gpu, err));
    GK_TRY(CALL_ON(gpu, cuMemGetInfo(&available, &total), "ask its free memory", err));
    *free_bytes = available;
    *buffers = (gk_buffer_device){.alignment = ALIGNMENT, .context = gpu, .allocate = allocate, .release = release};
    return GK_OK;
}

static gk_status load_kernel(gk_gpu *gpu, gk_type type, gk_error *err)
{
#define NAME(TYPE, name, ...) [GK_TYPE_##TYPE] = "gk_encode_" #name,
    static const char *const names[GK_TYPE_ID_LIMIT] = {GK_BLOCK_FORMATS(NAME) GK_FLOAT_FORMATS(NAME)};
    return CALL_ON(gpu, cuModuleGetFunction(&gpu->kernels[type], gpu->module, names[type]), "load it", err);
}

/* ---- Queues ---- */

static gk_status finish(gk_gpu_queue *queue, gk_error *err)
{
    GK_TRY(CALL_ON(queue->gpu, cuEventRecord(queue->end, queue->stream), "finish its work", err));
    return CALL_ON(queue->gpu, cuEventSynchronize(queue->end), "finish its work", err);
}

static void close_queue(gk_gpu_queue *queue)
{
    if (queue && queue->stream) {
        finish(queue, NULL);
        (void)CALL_ON(queue->gpu, cuStreamDestroy(queue->stream), "", NULL);
    }
    if (queue && queue->end)
        (void)CALL_ON(queue->gpu, cuEventDestroy(queue->end), "", NULL);
    if (queue && queue->staging)
        (void)CALL_ON(queue->gpu, cuMemFreeHost(queue->staging), "", NULL);
    free(queue);
}

static gk_status open_queue(gk_gpu *gpu, const gk_region regions[GK_SLOT_COUNT], size_t n_staging_bytes,
                            gk_gpu_queue **out, void **staging, gk_error *err)
{
    gk_gpu_queue *queue = *out = calloc(1, sizeof *queue);
    if (!queue)
        return gk_fail_memory(err);
    queue->gpu = gpu;
    for (size_t i = 0; i < GK_SLOT_COUNT; i++)
        queue->slots[i] = (CUdeviceptr)(uintptr_t)regions[i].buffer + regions[i].offset;
    GK_TRY(CALL_ON(gpu, cuMemHostAlloc(&queue->staging, n_staging_bytes, 0), "pin memory", err));
    *staging = queue->staging;
    GK_TRY(CALL_ON(gpu, cuEventCreate(&queue->end, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING), "make an event",
                   err));
    return CALL_ON(gpu, cuStreamCreate(&queue->stream, CU_STREAM_NON_BLOCKING), "make a stream", err);
}

static gk_status upload(gk_gpu_queue *queue, gk_slot slot, const void *from, size_t n_bytes, gk_error *err)
{
    return CALL_ON(queue->gpu, cuMemcpyHtoDAsync(queue->slots[slot], from, n_bytes, queue->stream), "upload", err);
}

static gk_status encode(gk_gpu_queue *queue, gk_type type, const uint32_t parameters[GK_PARAMETER_COUNT],
                        size_t n_threads, gk_error *err)
{
    gk_cuda_parameters words;
    memcpy(words.words, parameters, sizeof words.words);
    void *arguments[GK_SLOT_COUNT + 1] = {[GK_SLOT_COUNT] = &words};
    for (size_t i = 0; i < GK_SLOT_COUNT; i++)
        arguments[i] = &queue->slots[i];
    const unsigned n_groups = (unsigned)((n_threads + GK_CUDA_GROUP_THREADS - 1) / GK_CUDA_GROUP_THREADS);
    return CALL_ON(queue->gpu,
                   cuLaunchKernel(queue->gpu->kernels[type], n_groups, 1, 1, GK_CUDA_GROUP_THREADS, 1, 1, 0,
                                  queue->stream, arguments, NULL),
                   "start a kernel", err);
}

static gk_status download(gk_gpu_queue *queue, gk_slot slot, void *to, size_t n_bytes, gk_error *err)
{
    return CALL_ON(queue->gpu, cuMemcpyDtoHAsync(to, queue->slots[slot], n_bytes, queue->stream), "download", err);
}

const gk_driver gk_cuda_driver = {
    .name = "cuda",
    .prefix = "CUDA",
    .load = load,
    .unload = unload,
    .describe = describe,
    .open = open_gpu,
    .close = close_gpu,
    .load_kernel = load_kernel,
    .open_queue = open_queue,
    .close_queue = close_queue,
    .upload = upload,
    .encode = encode,
    .download = download,
    .finish = finish,
};
