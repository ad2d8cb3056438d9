/* The Vulkan loader, opened at run time so that one binary runs with or without it. */
#ifndef GK_BACKENDS_VULKAN_API_H
#define GK_BACKENDS_VULKAN_API_H

#include <ggufkit/base.h>

#include <stdbool.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

/* clang-format off */
#define GK_VULKAN_CALLS(CALL) \
    CALL(DestroyInstance) CALL(EnumeratePhysicalDevices) CALL(GetPhysicalDeviceProperties) \
    CALL(GetPhysicalDeviceMemoryProperties) CALL(GetPhysicalDeviceQueueFamilyProperties) CALL(CreateDevice) \
    CALL(DestroyDevice) CALL(GetDeviceQueue) CALL(CreateBuffer) CALL(DestroyBuffer) \
    CALL(GetBufferMemoryRequirements) CALL(AllocateMemory) CALL(FreeMemory) CALL(BindBufferMemory) CALL(MapMemory) \
    CALL(CreateShaderModule) CALL(DestroyShaderModule) CALL(CreateDescriptorSetLayout) \
    CALL(DestroyDescriptorSetLayout) CALL(CreatePipelineLayout) CALL(DestroyPipelineLayout) \
    CALL(CreateComputePipelines) CALL(DestroyPipeline) CALL(CreateDescriptorPool) CALL(DestroyDescriptorPool) \
    CALL(AllocateDescriptorSets) CALL(UpdateDescriptorSets) CALL(CreateCommandPool) CALL(DestroyCommandPool) \
    CALL(ResetCommandPool) CALL(AllocateCommandBuffers) CALL(BeginCommandBuffer) CALL(EndCommandBuffer) \
    CALL(CmdCopyBuffer) CALL(CmdPipelineBarrier) CALL(CmdBindPipeline) CALL(CmdBindDescriptorSets) \
    CALL(CmdPushConstants) CALL(CmdDispatch) CALL(CreateFence) CALL(DestroyFence) CALL(ResetFences) \
    CALL(WaitForFences) CALL(QueueSubmit) CALL(EnumerateDeviceExtensionProperties)
/* clang-format on */

typedef struct gk_vulkan {
    VkInstance instance;
    PFN_vkEnumerateInstanceExtensionProperties EnumerateInstanceExtensionProperties;
#define CALL(name) PFN_vk##name name;
    GK_VULKAN_CALLS(CALL)
#undef CALL
    PFN_vkGetPhysicalDeviceMemoryProperties2KHR GetPhysicalDeviceMemoryProperties2KHR; /* or NULL */
} gk_vulkan;

/* Finds the calls, and makes an instance, which the caller destroys. The loader stays loaded. */
gk_status gk_vulkan_start(gk_vulkan *vk, gk_error *err);

/* Whether a device offers an extension or, for VK_NULL_HANDLE, the loader does. */
gk_status gk_vulkan_offers(const gk_vulkan *vk, VkPhysicalDevice device, const char *extension, bool *out,
                           gk_error *err);

/* GK_OK for VK_SUCCESS. `what` says what was being done. */
gk_status gk_vulkan_check(VkResult result, const char *what, gk_error *err);

#endif
