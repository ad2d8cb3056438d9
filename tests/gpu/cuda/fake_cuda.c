/* The calls of the driver API. A stream does its work only when it is waited for, as a slow device might. */
#include "tests/gpu/cuda/fake_cuda.h"

#include "libgguf/base/checked.h"
#include "tests/gpu/faults.h"

#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_DEVICES = 4,
    MOST_ALLOCATIONS = 4096,
    MOST_PENDING = 16,
    N_ARRAYS = 5,
};

/* A device's addresses are these plus an allocation's number times 2^32, so the CPU faults if it uses one. */
#define FIRST_ADDRESS (UINT64_C(0xdead) << 48)

struct CUctx_st {
    int n_retained, n_objects;
    size_t n_allocated, n_launches;
};

struct CUmod_st {
    CUcontext context;
    struct CUfunc_st {
        CUcontext context;
        const fake_kernel *kernel;
    } functions[64];
};

typedef struct work {
    const struct CUfunc_st *function; /* or else it is a copy */
    fake_array arrays[N_ARRAYS];
    gk_cuda_parameters parameters;
    unsigned n_groups;
    const void *from;
    void *to;
    size_t n_bytes;
} work;

struct CUstream_st {
    CUcontext context;
    work pending[MOST_PENDING];
    size_t n_pending;
};

struct CUevent_st {
    CUcontext context;
    CUstream stream;
    size_t n_awaited; /* of its pending work */
};

typedef struct allocation {
    CUcontext context; /* NULL if the entry is free */
    fake_array memory; /* is_set is NULL for pinned memory */
} allocation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards all of these */
static bool is_started, is_lost;
static struct CUctx_st contexts[MOST_DEVICES];
static allocation allocations[MOST_ALLOCATIONS];
static size_t n_uploaded, largest_allocation, most_allocated, n_busy, most_busy;

static _Thread_local CUcontext current;
static atomic_llong clock_seconds;

static CUresult begin(const char *call, bool needs_context)
{
    pthread_mutex_lock(&lock);
    fake_require(is_started, "cuInit() comes first");
    fake_require(!needs_context || (current && current->n_retained > 0), "a context is current");
    const CUresult result = fake_fault(call);
    is_lost |= result == CUDA_ERROR_LAUNCH_FAILED; /* which the real driver repeats from then on */
    return is_lost && needs_context ? CUDA_ERROR_LAUNCH_FAILED : result;
}

static CUresult end(CUresult result)
{
    pthread_mutex_unlock(&lock);
    return result;
}

/* Starts a call, which ends here if it is to fail. A call that frees uses begin() itself, and frees even then. */
#define BEGIN(needs_context)                                                                                           \
    do {                                                                                                               \
        const CUresult fault = begin(__func__, needs_context);                                                         \
        if (fault != CUDA_SUCCESS)                                                                                     \
            return end(fault);                                                                                         \
    } while (0)

static int device_count(void)
{
    return (int)gk_min((uint64_t)fake_setting("FAKE_CUDA_DEVICES", 1), MOST_DEVICES);
}

static size_t device_memory(void)
{
    return (size_t)fake_setting("FAKE_CUDA_MEMORY", 1 << 30);
}

static CUcontext context_of(CUdevice device)
{
    fake_require(device >= 0 && device < device_count(), "the device exists");
    return &contexts[device];
}

__attribute__((destructor)) static void report_use(void)
{
    int n_left = 0;
    for (int i = 0; i < MOST_DEVICES; i++) {
        fake_report("launches%d %zu\n", i, contexts[i].n_launches);
        n_left += contexts[i].n_retained + contexts[i].n_objects;
    }
    fake_report("left %d\nuploaded %zu\nlargest %zu\nallocated %zu\nbusy %zu\n", n_left, n_uploaded, largest_allocation,
                most_allocated, most_busy);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names in cuda.h are in another style. */

int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (clock != CLOCK_MONOTONIC || !getenv("FAKE_CUDA_CLOCK"))
        return (int)syscall(SYS_clock_gettime, clock, now);
    *now = (struct timespec){.tv_sec = ++clock_seconds};
    return 0;
}

/* ---- Devices and contexts ---- */

CUresult cuGetErrorString(CUresult error, const char **words)
{
    *words = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "an injected failure";
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags)
{
    fake_require(flags == 0, "cuInit() takes 0");
    is_started = true;
    BEGIN(false);
    return end(device_count() ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE);
}

CUresult cuDriverGetVersion(int *version)
{
    BEGIN(false);
    *version = (int)fake_setting("FAKE_CUDA_VERSION", CUDA_VERSION);
    return end(CUDA_SUCCESS);
}

CUresult cuDeviceGetCount(int *count)
{
    BEGIN(false);
    *count = device_count();
    return end(CUDA_SUCCESS);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    BEGIN(false);
    *device = (CUdevice)(context_of(ordinal) - contexts);
    return end(CUDA_SUCCESS);
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
    BEGIN(false);
    strncpy(name, context_of(device) == contexts ? "Fake A" : "Fake B", (size_t)length);
    return end(CUDA_SUCCESS);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    BEGIN(false);
    const bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    const bool is_minor = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR;
    fake_require(context_of(device) && (is_major || is_minor || attribute == CU_DEVICE_ATTRIBUTE_INTEGRATED),
                 "the double knows the attribute");
    *value = is_major ? 12 : is_minor ? 1 : 0;
    return end(CUDA_SUCCESS);
}

CUresult cuDeviceTotalMem(size_t *n_bytes, CUdevice device)
{
    BEGIN(false);
    *n_bytes = context_of(device) ? device_memory() : 0;
    return end(CUDA_SUCCESS);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    BEGIN(false);
    *context = context_of(device);
    (*context)->n_retained++;
    return end(CUDA_SUCCESS);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    const CUresult result = begin(__func__, false);
    fake_require(context_of(device)->n_retained-- > 0, "a context is released as often as it was retained");
    return end(result);
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    BEGIN(false);
    fake_require(!current && context->n_retained > 0, "each push is of a live context, and is popped");
    current = context;
    return end(CUDA_SUCCESS);
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    const CUresult result = begin(__func__, true);
    *context = current;
    current = NULL;
    return end(result);
}

/* ---- Modules ---- */

static CUresult free_object(const char *call, void *object, CUcontext context)
{
    const CUresult result = begin(call, true);
    fake_require(context == current, "an object is freed in its own context");
    context->n_objects--;
    free(object);
    return end(result);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    BEGIN(true);
    fake_require((uintptr_t)image % 8 == 0 && memcmp(image, "\x50\xed\x55\xba", 4) == 0, "the image is a fat binary");
    if (fake_setting("FAKE_CUDA_OLD_PTX", 0))
        return end(CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    *module = calloc(1, sizeof **module);
    (*module)->context = current;
    current->n_objects++;
    return end(CUDA_SUCCESS);
}

CUresult cuModuleUnload(CUmodule module)
{
    return free_object(__func__, module, module->context);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    BEGIN(true);
    for (size_t i = 0; fake_kernels[i].name; i++) {
        if (strcmp(name, fake_kernels[i].name) == 0) {
            *function = &module->functions[i];
            **function = (struct CUfunc_st){module->context, &fake_kernels[i]};
            return end(CUDA_SUCCESS);
        }
    }
    return end(CUDA_ERROR_NOT_FOUND);
}

/* ---- Memory ---- */

static allocation *allocate(size_t n_bytes, bool is_pinned)
{
    allocation *entry = allocations;
    while (entry->context)
        fake_require(++entry < allocations + MOST_ALLOCATIONS, "allocations are few");
    fake_require(n_bytes > 0, "an allocation has a size");
    *entry = (allocation){current, {malloc(n_bytes), is_pinned ? NULL : calloc(n_bytes, sizeof(bool)), n_bytes}};
    current->n_objects++;
    return entry;
}

static fake_array device_array(CUdeviceptr address, size_t n_bytes)
{
    const size_t number = (address - FIRST_ADDRESS) >> 32;
    const size_t offset = (uint32_t)address;
    fake_require(number < MOST_ALLOCATIONS && allocations[number].context == current, "the address is this device's");
    const fake_array whole = allocations[number].memory;
    fake_require(whole.is_set && gk_range_fits(offset, n_bytes, whole.n_bytes), "a range lies within its buffer");
    return (fake_array){whole.bytes + offset, whole.is_set + offset, whole.n_bytes - offset};
}

static allocation *pinned_around(const void *bytes, size_t n_bytes)
{
    allocation *entry = allocations;
    while (entry->context != current || entry->memory.is_set ||
           !gk_range_fits((uintptr_t)bytes - (uintptr_t)entry->memory.bytes, n_bytes, entry->memory.n_bytes))
        fake_require(++entry < allocations + MOST_ALLOCATIONS, "the CPU's side of a transfer is pinned");
    return entry;
}

static void release(allocation *entry)
{
    free(entry->memory.bytes);
    free(entry->memory.is_set);
    entry->context->n_objects--;
    *entry = (allocation){0};
}

CUresult cuMemGetInfo(size_t *available, size_t *total)
{
    BEGIN(true);
    *total = device_memory();
    *available = *total - current->n_allocated;
    return end(CUDA_SUCCESS);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t n_bytes)
{
    BEGIN(true);
    if (n_bytes > device_memory() - current->n_allocated)
        return end(CUDA_ERROR_OUT_OF_MEMORY);
    current->n_allocated += n_bytes;
    most_allocated = gk_max(most_allocated, current->n_allocated);
    largest_allocation = gk_max(largest_allocation, n_bytes);
    *address = FIRST_ADDRESS + ((uint64_t)(allocate(n_bytes, false) - allocations) << 32);
    return end(CUDA_SUCCESS);
}

CUresult cuMemFree(CUdeviceptr address)
{
    const CUresult result = begin(__func__, true);
    fake_require((uint32_t)address == 0, "a buffer is freed by its start");
    current->n_allocated -= device_array(address, 0).n_bytes;
    release(&allocations[(address - FIRST_ADDRESS) >> 32]);
    return end(result);
}

CUresult cuMemHostAlloc(void **bytes, size_t n_bytes, unsigned flags)
{
    BEGIN(true);
    fake_require(flags == 0, "the double knows the flags");
    *bytes = allocate(n_bytes, true)->memory.bytes;
    return end(CUDA_SUCCESS);
}

CUresult cuMemFreeHost(void *bytes)
{
    const CUresult result = begin(__func__, true);
    release(pinned_around(bytes, 1));
    return end(result);
}

/* ---- Streams ---- */

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    BEGIN(true);
    fake_require(flags == CU_STREAM_NON_BLOCKING, "a stream does not wait for the default one");
    *stream = calloc(1, sizeof **stream);
    (*stream)->context = current;
    current->n_objects++;
    return end(CUDA_SUCCESS);
}

CUresult cuStreamDestroy(CUstream stream)
{
    fake_require(stream->n_pending == 0 || getenv("FAKE_FAIL_AT"), "a stream is waited for before its memory goes");
    return free_object(__func__, stream, stream->context);
}

static CUresult enqueue(CUstream stream, work item)
{
    fake_require(stream && stream->context == current, "the stream is this device's");
    fake_require(stream->n_pending < MOST_PENDING, "a stream is waited for");
    stream->pending[stream->n_pending++] = item;
    return end(CUDA_SUCCESS);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t n_bytes, CUstream stream)
{
    BEGIN(true);
    pinned_around(from, n_bytes);
    n_uploaded += n_bytes;
    return enqueue(stream, (work){.arrays = {device_array(to, n_bytes)}, .from = from, .n_bytes = n_bytes});
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t n_bytes, CUstream stream)
{
    BEGIN(true);
    pinned_around(to, n_bytes);
    return enqueue(stream, (work){.arrays = {device_array(from, n_bytes)}, .to = to, .n_bytes = n_bytes});
}

CUresult cuLaunchKernel(CUfunction function, unsigned groups_x, unsigned groups_y, unsigned groups_z,
                        unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned n_shared, CUstream stream,
                        void **arguments, void **extra)
{
    BEGIN(true);
    fake_require(function && function->context == current, "the kernel is this device's");
    fake_require(groups_x > 0 && groups_y * groups_z * threads_y * threads_z == 1 &&
                     threads_x == GK_CUDA_GROUP_THREADS && n_shared == 0 && !extra,
                 "the launch has the shape that the kernels expect");
    work item = {.function = function, .parameters = *(gk_cuda_parameters *)arguments[N_ARRAYS], .n_groups = groups_x};
    for (size_t i = 0; i < N_ARRAYS; i++) {
        fake_require(*(CUdeviceptr *)arguments[i] % 4 == 0, "a kernel's pointers are aligned");
        item.arrays[i] = device_array(*(CUdeviceptr *)arguments[i], 1);
    }
    current->n_launches++;
    clock_seconds += fake_setting("FAKE_CUDA_CLOCK", 0);
    return enqueue(stream, item);
}

static void carry_out(const work *item)
{
    const fake_array *array = item->arrays;
    if (item->from) {
        memcpy(array->bytes, item->from, item->n_bytes);
        memset(array->is_set, true, item->n_bytes);
    } else if (item->to) {
        fake_require(!memchr(array->is_set, false, item->n_bytes), "only what a kernel wrote is downloaded");
        memcpy(item->to, array->bytes, item->n_bytes);
        memset(array->is_set, false, item->n_bytes);
    } else {
        fake_run_kernel(item->function->kernel, item->arrays, item->parameters, item->n_groups);
        usleep((useconds_t)fake_setting("FAKE_CUDA_DELAY", 0));
        const char *wrong = getenv("FAKE_CUDA_WRONG");
        if (wrong && strcmp(wrong, item->function->kernel->name) == 0 && current == context_of(device_count() - 1))
            item->arrays[3].bytes[20] ^= 1;
    }
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    BEGIN(true);
    fake_require(flags & CU_EVENT_BLOCKING_SYNC, "a waiting thread leaves its core to others");
    *event = calloc(1, sizeof **event);
    (*event)->context = current;
    current->n_objects++;
    return end(CUDA_SUCCESS);
}

CUresult cuEventDestroy(CUevent event)
{
    return free_object(__func__, event, event->context);
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    BEGIN(true);
    fake_require(event->context == current && stream->context == current, "the event and the stream are this device's");
    *event = (struct CUevent_st){current, stream, stream->n_pending};
    return end(CUDA_SUCCESS);
}

CUresult cuEventSynchronize(CUevent event)
{
    BEGIN(true);
    fake_require(event->stream && event->n_awaited == event->stream->n_pending, "an event follows all the work");
    most_busy = gk_max(most_busy, ++n_busy);
    pthread_mutex_unlock(&lock);
    for (size_t i = 0; i < event->n_awaited; i++)
        carry_out(&event->stream->pending[i]);
    event->stream->n_pending = 0;
    pthread_mutex_lock(&lock);
    n_busy--;
    return end(CUDA_SUCCESS);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
