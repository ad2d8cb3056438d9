/* Stands in for the Vulkan loader, and passes every call on to the real one but that which faults.h picks.
 *
 *   FAKE_VULKAN_LOADER   the real one's path
 *   FAKE_VULKAN_SUBSET   1: the device offers VK_KHR_portability_subset, and so must be opened with it
 *   FAKE_VULKAN_FREE     the device offers VK_EXT_memory_budget, by which so many bytes are free */
#include "backends/vulkan/api.h"
#include "tests/gpu/faults.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* Each call that can fail. None has more than six parameters, all integers or pointers, which are passed alike. */
/* clang-format off */
#define FALLIBLE(CALL) \
    CALL(CreateInstance) CALL(EnumeratePhysicalDevices) CALL(CreateDevice) CALL(CreateBuffer) CALL(AllocateMemory) \
    CALL(BindBufferMemory) CALL(MapMemory) CALL(CreateShaderModule) CALL(CreateDescriptorSetLayout) \
    CALL(CreatePipelineLayout) CALL(CreateComputePipelines) CALL(CreateDescriptorPool) CALL(AllocateDescriptorSets) \
    CALL(CreateCommandPool) CALL(ResetCommandPool) CALL(AllocateCommandBuffers) CALL(BeginCommandBuffer) \
    CALL(EndCommandBuffer) CALL(CreateFence) CALL(ResetFences) CALL(WaitForFences) CALL(QueueSubmit) \
    CALL(EnumerateInstanceExtensionProperties) CALL(EnumerateDeviceExtensionProperties)
/* clang-format on */

typedef VkResult any_call(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

#define WRAP(name)                                                                                                     \
    static PFN_vkVoidFunction real_##name;                                                                             \
    static VkResult faulty_##name(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f)        \
    {                                                                                                                  \
        const int fault = fake_fault("vk" #name);                                                                      \
        return fault ? (VkResult)fault : ((any_call *)real_##name)(a, b, c, d, e, f);                                  \
    }
FALLIBLE(WRAP)

/* ---- Extensions that lavapipe lacks ---- */

#define SUBSET "VK_KHR_portability_subset"

static VkResult list_one_extension(VkPhysicalDevice device, const char *layer, uint32_t *count,
                                   VkExtensionProperties *list)
{
    (void)device, (void)layer;
    static const VkExtensionProperties subset = {SUBSET, 1}, budget = {VK_EXT_MEMORY_BUDGET_EXTENSION_NAME, 1};
    if (list)
        list[0] = fake_setting("FAKE_VULKAN_SUBSET", 0) ? subset : budget;
    *count = 1;
    return VK_SUCCESS;
}

static VkResult create_subset_device(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                                     const VkAllocationCallbacks *allocator, VkDevice *device)
{
    fake_require(info->enabledExtensionCount == 1 && strcmp(info->ppEnabledExtensionNames[0], SUBSET) == 0,
                 "a device that offers " SUBSET " is opened with it");
    VkDeviceCreateInfo plain = *info;
    plain.enabledExtensionCount = 0;
    return ((PFN_vkCreateDevice)real_CreateDevice)(physical, &plain, allocator, device);
}

static void get_budget(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2 *properties)
{
    (void)device;
    VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget = properties->pNext;
    fake_require(budget && budget->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT,
                 "the budget is what is asked for");
    budget->heapUsage[0] = 1 << 20;
    budget->heapBudget[0] = (VkDeviceSize)((1 << 20) + fake_setting("FAKE_VULKAN_FREE", 0));
}

/* NULL for a call that the settings leave as it is. */
static PFN_vkVoidFunction extended(const char *name)
{
    const bool has_subset = fake_setting("FAKE_VULKAN_SUBSET", 0), has_budget = getenv("FAKE_VULKAN_FREE");
    if ((has_subset || has_budget) && strcmp(name, "vkEnumerateDeviceExtensionProperties") == 0)
        return (PFN_vkVoidFunction)list_one_extension;
    if (has_subset && strcmp(name, "vkCreateDevice") == 0)
        return (PFN_vkVoidFunction)create_subset_device;
    if (has_budget && strcmp(name, "vkGetPhysicalDeviceMemoryProperties2KHR") == 0)
        return (PFN_vkVoidFunction)get_budget;
    return NULL;
}

/* ---- The entry point ---- */

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name);

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name)
{
    void *loader = dlopen(getenv("FAKE_VULKAN_LOADER"), RTLD_NOW | RTLD_LOCAL);
    void *address = loader ? dlsym(loader, "vkGetInstanceProcAddr") : NULL;
    fake_require(address, "FAKE_VULKAN_LOADER names the loader");
    PFN_vkGetInstanceProcAddr find;
    memcpy(&find, &address, sizeof find);
#define INTERCEPT(call)                                                                                                \
    if (strcmp(name, "vk" #call) == 0) {                                                                               \
        real_##call = find(instance, name);                                                                            \
        return extended(name) ? extended(name) : (PFN_vkVoidFunction)faulty_##call;                                    \
    }
    FALLIBLE(INTERCEPT)
    const PFN_vkVoidFunction real = find(instance, name);
    return real && extended(name) ? extended(name) : real;
}
