/* What the files of the Vulkan driver share. The functions without a comment are those of gk_driver. */
#ifndef GK_BACKENDS_VULKAN_VULKAN_H
#define GK_BACKENDS_VULKAN_VULKAN_H

#include "backends/gpu/driver.h"
#include "backends/vulkan/api.h"
#include "libgguf/container/types.h"

#include <pthread.h>

enum {
    GK_VULKAN_GROUP_THREADS = 64,
    GK_VULKAN_PARAMETER_BYTES = 32, /* as in bindings.glsl */
    GK_VULKAN_MOST_QUEUES = 16,
    GK_VULKAN_PROBE = GK_TYPE_ID_LIMIT, /* stands for probe.comp where a type is expected */
};

_Static_assert(GK_PARAMETER_COUNT * sizeof(uint32_t) < GK_VULKAN_PARAMETER_BYTES,
               "the parameters fit, and leave a zero");

struct gk_gpu {
    const gk_vulkan *vk;
    VkDevice device;
    VkPhysicalDeviceMemoryProperties memory;
    VkBool32 fma_is_fused;
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout layout;
    VkPipeline pipelines[GK_VULKAN_PROBE + 1];

    uint32_t family, n_queues;
    pthread_mutex_t lock; /* guards `n_opened` and every submission */
    size_t n_opened;      /* how many queues we have opened; they use the device's queues in turn */
};

/* ---- memory.c ---- */

typedef struct gk_vulkan_buffer {
    VkBuffer buffer;
    VkDeviceMemory memory;
    void *mapped; /* of a staging buffer */
} gk_vulkan_buffer;

/* Free the buffer even if this fails. */
gk_status gk_vulkan_make_buffer(const gk_gpu *gpu, uint64_t n_bytes, bool is_staging, gk_vulkan_buffer *out,
                                gk_error *err);
void gk_vulkan_free_buffer(const gk_gpu *gpu, const gk_vulkan_buffer *buffer);

/* Describes the device to the buffer planner, whose handles will point to gk_vulkan_buffer. */
gk_buffer_device gk_vulkan_buffer_device(gk_gpu *gpu, uint64_t alignment);

/* ---- pipelines.c ---- */

/* Makes the layouts that all kernels share. */
gk_status gk_vulkan_make_layouts(gk_gpu *gpu, gk_error *err);
gk_status gk_vulkan_load_kernel(gk_gpu *gpu, gk_type type, gk_error *err);
void gk_vulkan_free_kernels(gk_gpu *gpu); /* and the layouts */

/* ---- queue.c ---- */

gk_status gk_vulkan_open_queue(gk_gpu *gpu, const gk_region regions[GK_SLOT_COUNT], size_t n_staging_bytes,
                               gk_gpu_queue **out, void **staging, gk_error *err);
void gk_vulkan_close_queue(gk_gpu_queue *queue);
gk_status gk_vulkan_upload(gk_gpu_queue *queue, gk_slot slot, const void *from, size_t n_bytes, gk_error *err);
gk_status gk_vulkan_encode(gk_gpu_queue *queue, gk_type type, const uint32_t parameters[GK_PARAMETER_COUNT],
                           size_t n_threads, gk_error *err);
gk_status gk_vulkan_download(gk_gpu_queue *queue, gk_slot slot, void *to, size_t n_bytes, gk_error *err);
gk_status gk_vulkan_finish(gk_gpu_queue *queue, gk_error *err);

#endif
