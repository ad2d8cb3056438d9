/* What a GPU API must offer: list devices, make buffers, upload, encode and download. All other GPU code is shared.
 *
 * An error gives the cause, and the caller adds the device's name. Free a library, a GPU or a queue even if opening it
 * failed, unless it is NULL: the functions that free accept one that is half made. `close` and `close_queue` accept
 * NULL. */
#ifndef GK_BACKENDS_GPU_DRIVER_H
#define GK_BACKENDS_GPU_DRIVER_H

#include "libgguf/place/buffers.h"
#include "quant/kernels/device_kernels.h"

#include <stdbool.h>

/* Each driver defines these three structs in its own way. */
typedef struct gk_gpu_library gk_gpu_library;
typedef struct gk_gpu gk_gpu;
typedef struct gk_gpu_queue gk_gpu_queue;

/* The arrays on a device that a kernel works with. */
typedef enum gk_slot {
    GK_SLOT_SOURCE,
    GK_SLOT_IMPORTANCE,
    GK_SLOT_TABLES,
    GK_SLOT_TARGET,
    GK_SLOT_PEAK,
    GK_SLOT_COUNT
} gk_slot;

typedef struct gk_region {
    void *buffer; /* from the driver's gk_buffer_device */
    uint64_t offset, n_bytes;
} gk_region;

/* A later kind is preferred to an earlier one. */
typedef enum gk_gpu_kind {
    GK_GPU_SOFTWARE,
    GK_GPU_INTEGRATED,
    GK_GPU_DISCRETE
} gk_gpu_kind;

typedef struct gk_gpu_properties {
    char description[256];
    gk_gpu_kind kind;
    uint64_t memory;
    uint64_t max_buffer; /* 0 for no limit but the memory */
} gk_gpu_properties;

typedef struct gk_driver {
    const char *name;   /* "cuda" */
    const char *prefix; /* of its devices' names: "CUDA" */
    bool may_differ;    /* see gk_backend */

    /* Opens the system's driver, and counts its devices, of which there is at least one. GK_ERR_UNSUPPORTED means that
     * there is no driver or no device, and any other status that something is broken. In a build without this backend,
     * the functions after this one are NULL. */
    gk_status (*load)(gk_gpu_library **out, size_t *n_devices, gk_error *err);
    void (*unload)(gk_gpu_library *library);
    gk_status (*describe)(gk_gpu_library *library, size_t index, gk_gpu_properties *out, gk_error *err);

    /* Opens a device. It also says how buffers are allocated there, and how much memory is free for them. */
    gk_status (*open)(gk_gpu_library *library, size_t index, gk_gpu **out, gk_buffer_device *buffers,
                      uint64_t *free_bytes, gk_error *err);
    void (*close)(gk_gpu *gpu);

    /* It is called once for each type, and never on two threads at once. */
    gk_status (*load_kernel)(gk_gpu *gpu, gk_type type, gk_error *err);

    /* A queue works on those regions, in order, while other queues run too. One thread at a time may use it. All its
     * transfers go through the pinned memory at *staging. Closing a queue waits for the device. */
    gk_status (*open_queue)(gk_gpu *gpu, const gk_region regions[GK_SLOT_COUNT], size_t n_staging_bytes,
                            gk_gpu_queue **out, void **staging, gk_error *err);
    void (*close_queue)(gk_gpu_queue *queue);

    /* These three may just record their work, which is complete only when finish() returns. */
    gk_status (*upload)(gk_gpu_queue *queue, gk_slot slot, const void *from, size_t n_bytes, gk_error *err);
    gk_status (*encode)(gk_gpu_queue *queue, gk_type type, const uint32_t parameters[GK_PARAMETER_COUNT],
                        size_t n_threads, gk_error *err);
    gk_status (*download)(gk_gpu_queue *queue, gk_slot slot, void *to, size_t n_bytes, gk_error *err);
    gk_status (*finish)(gk_gpu_queue *queue, gk_error *err);
} gk_driver;

extern const gk_driver gk_cuda_driver;
extern const gk_driver gk_vulkan_driver;

#endif
