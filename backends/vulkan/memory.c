/* Buffers on a Vulkan device, and staging buffers that both it and the CPU reach. */
#include "backends/vulkan/vulkan.h"

#include "libgguf/base/error.h"

#include <stdlib.h>

/* The first allowed type with those properties, or UINT32_MAX. A driver lists the plainest and fastest first. */
static uint32_t find_type(const gk_gpu *gpu, uint32_t allowed, VkMemoryPropertyFlags wanted)
{
    for (uint32_t i = 0; i < gpu->memory.memoryTypeCount; i++)
        if ((allowed >> i & 1) && (gpu->memory.memoryTypes[i].propertyFlags & wanted) == wanted)
            return i;
    return UINT32_MAX;
}

gk_status gk_vulkan_make_buffer(const gk_gpu *gpu, uint64_t n_bytes, bool is_staging, gk_vulkan_buffer *out,
                                gk_error *err)
{
    const gk_vulkan *vk = gpu->vk;
    const char *what = is_staging ? "pin memory" : "allocate its memory";
    const VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                     .size = n_bytes,
                                     .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                                              (is_staging ? 0 : VK_BUFFER_USAGE_STORAGE_BUFFER_BIT)};
    VkBuffer buffer;
    GK_TRY(gk_vulkan_check(vk->CreateBuffer(gpu->device, &info, NULL, &buffer), what, err));
    out->buffer = buffer;

    /* Vulkan guarantees a memory type with the needed flags. The CPU reads staging memory, so a cached type is
     * preferred. */
    VkMemoryRequirements needs;
    vk->GetBufferMemoryRequirements(gpu->device, buffer, &needs);
    const VkMemoryPropertyFlags needed =
        is_staging ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
                   : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    uint32_t type =
        find_type(gpu, needs.memoryTypeBits, needed | (is_staging ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : 0));
    if (type == UINT32_MAX)
        type = find_type(gpu, needs.memoryTypeBits, needed);
    if (type == UINT32_MAX)
        return gk_fail(err, GK_ERR_DEVICE, "cannot %s: it has no memory of that kind", what);

    const VkMemoryAllocateInfo amount = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .allocationSize = needs.size, .memoryTypeIndex = type};
    VkDeviceMemory memory;
    GK_TRY(gk_vulkan_check(vk->AllocateMemory(gpu->device, &amount, NULL, &memory), what, err));
    out->memory = memory;
    GK_TRY(gk_vulkan_check(vk->BindBufferMemory(gpu->device, buffer, memory, 0), what, err));
    if (!is_staging)
        return GK_OK;
    return gk_vulkan_check(vk->MapMemory(gpu->device, memory, 0, VK_WHOLE_SIZE, 0, &out->mapped), what, err);
}

void gk_vulkan_free_buffer(const gk_gpu *gpu, const gk_vulkan_buffer *buffer)
{
    gpu->vk->DestroyBuffer(gpu->device, buffer->buffer, NULL);
    gpu->vk->FreeMemory(gpu->device, buffer->memory, NULL);
}

static void release(void *gpu, void *buffer)
{
    gk_vulkan_free_buffer(gpu, buffer);
    free(buffer);
}

static gk_status allocate(void *gpu, uint64_t n_bytes, void **handle, gk_error *err)
{
    gk_vulkan_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer)
        return gk_fail_memory(err);
    const gk_status status = gk_vulkan_make_buffer(gpu, n_bytes, false, buffer, err);
    if (status == GK_OK)
        *handle = buffer;
    else
        release(gpu, buffer);
    return status;
}

gk_buffer_device gk_vulkan_buffer_device(gk_gpu *gpu, uint64_t alignment)
{
    return (gk_buffer_device){.alignment = alignment, .context = gpu, .allocate = allocate, .release = release};
}
