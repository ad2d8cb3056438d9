/* An open GPU, whatever its driver. */
#ifndef GK_BACKENDS_GPU_DEVICE_H
#define GK_BACKENDS_GPU_DEVICE_H

#include "backends/gpu/driver.h"
#include "quant/kernels/backend.h"

typedef struct gk_gpu_device {
    const gk_driver *driver;
    char name[300];        /* "CUDA0 (NVIDIA H100)" */
    const gk_backend *cpu; /* the backend that the device's results are compared with */
    gk_gpu *gpu;
    gk_buffer_device buffers;
    uint64_t free_bytes;
} gk_gpu_device;

/* queue.c: opens one of the `n_queues` that will share the device's memory. The message names the device. */
gk_status gk_device_open_queue(const gk_gpu_device *device, size_t n_queues, size_t n_bytes, gk_queue **out,
                               gk_error *err);

/* self_test.c: loads a type's kernel, and fails unless it encodes some known blocks as the CPU does. */
gk_status gk_device_test_kernel(const gk_gpu_device *device, gk_type type, gk_error *err);

/* tables.c: what the kernels expect in GK_SLOT_TABLES. */
extern const uint32_t gk_device_tables[];
extern const size_t gk_device_table_bytes;

#endif
