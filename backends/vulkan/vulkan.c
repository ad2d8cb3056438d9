/* The Vulkan driver: finding devices and opening them. It needs no feature and no extension. */
#include "backends/vulkan/vulkan.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_DEVICES = 64,
    MOST_FAMILIES = 32,
    MOST_ALLOCATED = 1 << 30, /* every device allows one allocation of this size */
};

struct gk_gpu_library {
    gk_vulkan vk;
    VkPhysicalDevice devices[MOST_DEVICES];
};

static void unload(gk_gpu_library *library)
{
    if (library->vk.instance)
        library->vk.DestroyInstance(library->vk.instance, NULL);
    free(library);
}

static gk_status load(gk_gpu_library **out, size_t *n_devices, gk_error *err)
{
    gk_gpu_library *library = *out = calloc(1, sizeof *library);
    if (!library)
        return gk_fail_memory(err);
    GK_TRY(gk_vulkan_start(&library->vk, err));
    uint32_t count = MOST_DEVICES;
    const VkResult result = library->vk.EnumeratePhysicalDevices(library->vk.instance, &count, library->devices);
    if (result == VK_ERROR_INITIALIZATION_FAILED || (result == VK_SUCCESS && count == 0))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "the Vulkan drivers find no device");
    *n_devices = count;
    return gk_vulkan_check(result == VK_INCOMPLETE ? VK_SUCCESS : result, "list the devices", err);
}

/* Every device has at least one such heap. */
static uint32_t largest_local_heap(const VkPhysicalDeviceMemoryProperties *memory)
{
    uint32_t largest = 0;
    uint64_t size = 0;
    for (uint32_t i = 0; i < memory->memoryHeapCount; i++) {
        if ((memory->memoryHeaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) && memory->memoryHeaps[i].size > size) {
            largest = i;
            size = memory->memoryHeaps[i].size;
        }
    }
    return largest;
}

/* The budget is what other programs leave to this one. A device that reports none is taken to be idle. */
static gk_status find_free_memory(const gk_gpu *gpu, VkPhysicalDevice physical, uint64_t *free_bytes, gk_error *err)
{
    const uint32_t heap = largest_local_heap(&gpu->memory);
    *free_bytes = gpu->memory.memoryHeaps[heap].size;
    bool has_budget;
    GK_TRY(gk_vulkan_offers(gpu->vk, physical, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME, &has_budget, err));
    if (!has_budget || !gpu->vk->GetPhysicalDeviceMemoryProperties2KHR)
        return GK_OK;
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 properties = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                                    .pNext = &budget};
    gpu->vk->GetPhysicalDeviceMemoryProperties2KHR(physical, &properties);
    *free_bytes = budget.heapBudget[heap] - gk_min(budget.heapUsage[heap], budget.heapBudget[heap]);
    return GK_OK;
}

static gk_status describe(gk_gpu_library *library, size_t index, gk_gpu_properties *out, gk_error *err)
{
    (void)err;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    library->vk.GetPhysicalDeviceProperties(library->devices[index], &properties);
    library->vk.GetPhysicalDeviceMemoryProperties(library->devices[index], &memory);
    snprintf(out->description, sizeof out->description, "%.255s", properties.deviceName);
    out->kind = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? GK_GPU_DISCRETE
                : properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU        ? GK_GPU_SOFTWARE
                                                                              : GK_GPU_INTEGRATED;
    out->memory = memory.memoryHeaps[largest_local_heap(&memory)].size;
    out->max_buffer = gk_min(properties.limits.maxStorageBufferRange, MOST_ALLOCATED);
    return GK_OK;
}

/* Takes the family with the most compute queues, since a barrier holds up all later work on its queue. */
static gk_status make_device(gk_gpu *gpu, VkPhysicalDevice physical, gk_error *err)
{
    VkQueueFamilyProperties families[MOST_FAMILIES];
    uint32_t n_families = MOST_FAMILIES;
    gpu->vk->GetPhysicalDeviceQueueFamilyProperties(physical, &n_families, families);
    for (uint32_t i = 0; i < n_families; i++) {
        const uint32_t count = (uint32_t)gk_min(families[i].queueCount, GK_VULKAN_MOST_QUEUES);
        if ((families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) && count > gpu->n_queues) {
            gpu->family = i;
            gpu->n_queues = count;
        }
    }
    if (gpu->n_queues == 0)
        return gk_fail(err, GK_ERR_DEVICE, "it has no compute queue");

    /* A device that has only a subset of Vulkan needs this extension. We use nothing outside the subset. */
    const char *const subset = "VK_KHR_portability_subset";
    bool is_subset;
    GK_TRY(gk_vulkan_offers(gpu->vk, physical, subset, &is_subset, err));

    const float priorities[GK_VULKAN_MOST_QUEUES] = {0};
    const VkDeviceQueueCreateInfo queues = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                            .queueFamilyIndex = gpu->family,
                                            .queueCount = gpu->n_queues,
                                            .pQueuePriorities = priorities};
    const VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                     .queueCreateInfoCount = 1,
                                     .pQueueCreateInfos = &queues,
                                     .enabledExtensionCount = is_subset,
                                     .ppEnabledExtensionNames = &subset};
    VkDevice device;
    GK_TRY(gk_vulkan_check(gpu->vk->CreateDevice(physical, &info, NULL, &device), "open it", err));
    gpu->device = device;
    return GK_OK;
}

/* Runs probe.comp, with every slot on one word of `buffer`. */
static gk_status run_probe(gk_gpu *gpu, gk_vulkan_buffer *buffer, gk_gpu_queue **queue, gk_error *err)
{
    GK_TRY(gk_vulkan_load_kernel(gpu, GK_VULKAN_PROBE, err));
    GK_TRY(gk_vulkan_make_buffer(gpu, sizeof(uint32_t), false, buffer, err));
    gk_region regions[GK_SLOT_COUNT];
    for (size_t i = 0; i < GK_SLOT_COUNT; i++)
        regions[i] = (gk_region){buffer, 0, sizeof(uint32_t)};
    void *staging;
    GK_TRY(gk_vulkan_open_queue(gpu, regions, sizeof(uint32_t), queue, &staging, err));
    uint32_t *answer = staging;
    *answer = 0;
    GK_TRY(gk_vulkan_upload(*queue, GK_SLOT_PEAK, answer, sizeof *answer, err));
    GK_TRY(
        gk_vulkan_encode(*queue, GK_VULKAN_PROBE, (uint32_t[GK_PARAMETER_COUNT]){gk_float_bits(0x1.001p0f)}, 1, err));
    GK_TRY(gk_vulkan_download(*queue, GK_SLOT_PEAK, answer, sizeof *answer, err));
    GK_TRY(gk_vulkan_finish(*queue, err));
    gpu->fma_is_fused = *answer == 1;
    return GK_OK;
}

static gk_status open_gpu(gk_gpu_library *library, size_t index, gk_gpu **out, gk_buffer_device *buffers,
                          uint64_t *free_bytes, gk_error *err)
{
    gk_gpu *gpu = *out = calloc(1, sizeof *gpu);
    if (!gpu)
        return gk_fail_memory(err);
    gpu->vk = &library->vk;
    pthread_mutex_init(&gpu->lock, NULL);
    VkPhysicalDeviceProperties properties;
    gpu->vk->GetPhysicalDeviceProperties(library->devices[index], &properties);
    gpu->vk->GetPhysicalDeviceMemoryProperties(library->devices[index], &gpu->memory);
    if (properties.limits.maxPerStageDescriptorStorageBuffers < GK_SLOT_COUNT)
        return gk_fail(err, GK_ERR_DEVICE, "it binds fewer than %d buffers", GK_SLOT_COUNT);
    GK_TRY(make_device(gpu, library->devices[index], err));
    GK_TRY(gk_vulkan_make_layouts(gpu, err));
    *buffers = gk_vulkan_buffer_device(gpu, gk_max(properties.limits.minStorageBufferOffsetAlignment, 4));
    GK_TRY(find_free_memory(gpu, library->devices[index], free_bytes, err));

    gk_vulkan_buffer buffer = {0};
    gk_gpu_queue *queue = NULL;
    const gk_status status = run_probe(gpu, &buffer, &queue, err);
    gk_vulkan_close_queue(queue);
    gk_vulkan_free_buffer(gpu, &buffer);
    return status;
}

static void close_gpu(gk_gpu *gpu)
{
    if (!gpu)
        return;
    if (gpu->device) {
        gk_vulkan_free_kernels(gpu);
        gpu->vk->DestroyDevice(gpu->device, NULL);
    }
    pthread_mutex_destroy(&gpu->lock);
    free(gpu);
}

const gk_driver gk_vulkan_driver = {
    .name = "vulkan",
    .prefix = "Vulkan",
    .may_differ = true,
    .load = load,
    .unload = unload,
    .describe = describe,
    .open = open_gpu,
    .close = close_gpu,
    .load_kernel = gk_vulkan_load_kernel,
    .open_queue = gk_vulkan_open_queue,
    .close_queue = gk_vulkan_close_queue,
    .upload = gk_vulkan_upload,
    .encode = gk_vulkan_encode,
    .download = gk_vulkan_download,
    .finish = gk_vulkan_finish,
};
