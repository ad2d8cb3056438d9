/* Records a thread's transfers and kernels in a command buffer, and runs it. */
#include "backends/vulkan/vulkan.h"

#include "libgguf/base/error.h"

#include <stdlib.h>

typedef enum stage {
    IDLE,
    UPLOADING,
    ENCODING,
    DOWNLOADING,
    READING, /* by the CPU */
} stage;

struct gk_gpu_queue {
    gk_gpu *gpu;
    VkQueue shared;
    VkDescriptorBufferInfo slots[GK_SLOT_COUNT];
    gk_vulkan_buffer staging;
    VkDescriptorPool set_pool;
    VkDescriptorSet set;
    VkCommandPool command_pool;
    VkCommandBuffer commands;
    VkFence fence;
    stage stage;
    bool is_running; /* it was submitted, and has not been seen to end */
};

static gk_status bind_slots(gk_gpu_queue *queue, gk_error *err)
{
    const gk_gpu *gpu = queue->gpu;
    const char *what = "bind buffers";
    const VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, GK_SLOT_COUNT};
    const VkDescriptorPoolCreateInfo pool_info = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, .maxSets = 1, .poolSizeCount = 1, .pPoolSizes = &size};
    VkDescriptorPool pool;
    GK_TRY(gk_vulkan_check(gpu->vk->CreateDescriptorPool(gpu->device, &pool_info, NULL, &pool), what, err));
    queue->set_pool = pool;
    const VkDescriptorSetAllocateInfo set_info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                                  .descriptorPool = pool,
                                                  .descriptorSetCount = 1,
                                                  .pSetLayouts = &gpu->set_layout};
    GK_TRY(gk_vulkan_check(gpu->vk->AllocateDescriptorSets(gpu->device, &set_info, &queue->set), what, err));
    for (uint32_t i = 0; i < GK_SLOT_COUNT; i++) {
        const VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                            .dstSet = queue->set,
                                            .dstBinding = i,
                                            .descriptorCount = 1,
                                            .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                            .pBufferInfo = &queue->slots[i]};
        gpu->vk->UpdateDescriptorSets(gpu->device, 1, &write, 0, NULL);
    }
    return GK_OK;
}

static gk_status make_commands(gk_gpu_queue *queue, gk_error *err)
{
    const gk_gpu *gpu = queue->gpu;
    const char *what = "make a command buffer";
    const VkCommandPoolCreateInfo pool_info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                               .flags = VK_COMMAND_POOL_CREATE_TRANSIENT_BIT,
                                               .queueFamilyIndex = gpu->family};
    VkCommandPool pool;
    GK_TRY(gk_vulkan_check(gpu->vk->CreateCommandPool(gpu->device, &pool_info, NULL, &pool), what, err));
    queue->command_pool = pool;
    const VkCommandBufferAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool, .commandBufferCount = 1};
    GK_TRY(gk_vulkan_check(gpu->vk->AllocateCommandBuffers(gpu->device, &info, &queue->commands), what, err));
    const VkFenceCreateInfo fence_info = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    VkFence fence;
    GK_TRY(gk_vulkan_check(gpu->vk->CreateFence(gpu->device, &fence_info, NULL, &fence), what, err));
    queue->fence = fence;
    return GK_OK;
}

gk_status gk_vulkan_open_queue(gk_gpu *gpu, const gk_region regions[GK_SLOT_COUNT], size_t n_staging_bytes,
                               gk_gpu_queue **out, void **staging, gk_error *err)
{
    gk_gpu_queue *queue = *out = calloc(1, sizeof *queue);
    if (!queue)
        return gk_fail_memory(err);
    queue->gpu = gpu;
    pthread_mutex_lock(&gpu->lock);
    gpu->vk->GetDeviceQueue(gpu->device, gpu->family, (uint32_t)(gpu->n_opened++ % gpu->n_queues), &queue->shared);
    pthread_mutex_unlock(&gpu->lock);
    for (size_t i = 0; i < GK_SLOT_COUNT; i++) {
        const gk_vulkan_buffer *buffer = regions[i].buffer;
        queue->slots[i] = (VkDescriptorBufferInfo){buffer->buffer, regions[i].offset, regions[i].n_bytes};
    }
    GK_TRY(gk_vulkan_make_buffer(gpu, n_staging_bytes, true, &queue->staging, err));
    *staging = queue->staging.mapped;
    GK_TRY(bind_slots(queue, err));
    return make_commands(queue, err);
}

static VkResult wait_for_fence(gk_gpu_queue *queue)
{
    const VkResult result = queue->gpu->vk->WaitForFences(queue->gpu->device, 1, &queue->fence, VK_TRUE, UINT64_MAX);
    queue->is_running = result != VK_SUCCESS;
    return result;
}

void gk_vulkan_close_queue(gk_gpu_queue *queue)
{
    if (!queue)
        return;
    const gk_gpu *gpu = queue->gpu;
    if (queue->is_running)
        wait_for_fence(queue);
    gpu->vk->DestroyFence(gpu->device, queue->fence, NULL);
    gpu->vk->DestroyCommandPool(gpu->device, queue->command_pool, NULL);
    gpu->vk->DestroyDescriptorPool(gpu->device, queue->set_pool, NULL);
    gk_vulkan_free_buffer(gpu, &queue->staging);
    free(queue);
}

/* Each stage waits for all earlier ones, in this submission and the previous one, and sees what they wrote. */
static gk_status begin_stage(gk_gpu_queue *queue, stage next, gk_error *err)
{
    const gk_vulkan *vk = queue->gpu->vk;
    if (queue->stage == next)
        return GK_OK;
    if (queue->stage == IDLE) {
        const VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                               .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
        GK_TRY(gk_vulkan_check(vk->ResetCommandPool(queue->gpu->device, queue->command_pool, 0), "record work", err));
        GK_TRY(gk_vulkan_check(vk->BeginCommandBuffer(queue->commands, &info), "record work", err));
    }
    queue->stage = next;
    const VkPipelineStageFlags device = VK_PIPELINE_STAGE_TRANSFER_BIT | VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    const VkAccessFlags writes = VK_ACCESS_TRANSFER_WRITE_BIT | VK_ACCESS_SHADER_WRITE_BIT;
    const VkAccessFlags reads = VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_SHADER_READ_BIT;
    const VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                     .srcAccessMask = writes,
                                     .dstAccessMask = next == READING ? VK_ACCESS_HOST_READ_BIT : reads | writes};
    vk->CmdPipelineBarrier(queue->commands, device, next == READING ? VK_PIPELINE_STAGE_HOST_BIT : device, 0, 1,
                           &barrier, 0, NULL, 0, NULL);
    return GK_OK;
}

static VkDeviceSize offset_of(const gk_gpu_queue *queue, const void *staged)
{
    return (VkDeviceSize)((const char *)staged - (const char *)queue->staging.mapped);
}

gk_status gk_vulkan_upload(gk_gpu_queue *queue, gk_slot slot, const void *from, size_t n_bytes, gk_error *err)
{
    GK_TRY(begin_stage(queue, UPLOADING, err));
    const VkBufferCopy copy = {offset_of(queue, from), queue->slots[slot].offset, n_bytes};
    queue->gpu->vk->CmdCopyBuffer(queue->commands, queue->staging.buffer, queue->slots[slot].buffer, 1, &copy);
    return GK_OK;
}

gk_status gk_vulkan_encode(gk_gpu_queue *queue, gk_type type, const uint32_t parameters[GK_PARAMETER_COUNT],
                           size_t n_threads, gk_error *err)
{
    const gk_gpu *gpu = queue->gpu;
    uint32_t words[GK_VULKAN_PARAMETER_BYTES / sizeof(uint32_t)] = {0};
    memcpy(words, parameters, GK_PARAMETER_COUNT * sizeof *words);
    GK_TRY(begin_stage(queue, ENCODING, err));
    gpu->vk->CmdBindPipeline(queue->commands, VK_PIPELINE_BIND_POINT_COMPUTE, gpu->pipelines[type]);
    gpu->vk->CmdBindDescriptorSets(queue->commands, VK_PIPELINE_BIND_POINT_COMPUTE, gpu->layout, 0, 1, &queue->set, 0,
                                   NULL);
    gpu->vk->CmdPushConstants(queue->commands, gpu->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof words, words);
    gpu->vk->CmdDispatch(queue->commands,
                         (uint32_t)((n_threads + GK_VULKAN_GROUP_THREADS - 1) / GK_VULKAN_GROUP_THREADS), 1, 1);
    return GK_OK;
}

gk_status gk_vulkan_download(gk_gpu_queue *queue, gk_slot slot, void *to, size_t n_bytes, gk_error *err)
{
    GK_TRY(begin_stage(queue, DOWNLOADING, err));
    const VkBufferCopy copy = {queue->slots[slot].offset, offset_of(queue, to), n_bytes};
    queue->gpu->vk->CmdCopyBuffer(queue->commands, queue->slots[slot].buffer, queue->staging.buffer, 1, &copy);
    return GK_OK;
}

gk_status gk_vulkan_finish(gk_gpu_queue *queue, gk_error *err)
{
    gk_gpu *gpu = queue->gpu;
    GK_TRY(begin_stage(queue, READING, err));
    queue->stage = IDLE;
    GK_TRY(gk_vulkan_check(gpu->vk->EndCommandBuffer(queue->commands), "record work", err));
    GK_TRY(gk_vulkan_check(gpu->vk->ResetFences(gpu->device, 1, &queue->fence), "start its work", err));
    const VkSubmitInfo info = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &queue->commands};
    pthread_mutex_lock(&gpu->lock);
    const VkResult result = gpu->vk->QueueSubmit(queue->shared, 1, &info, queue->fence);
    pthread_mutex_unlock(&gpu->lock);
    GK_TRY(gk_vulkan_check(result, "start its work", err));
    return gk_vulkan_check(wait_for_fence(queue), "finish its work", err);
}
