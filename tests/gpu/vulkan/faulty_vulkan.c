/* Stands in for the Vulkan loader, and passes every call on to the real one but that which faults.h picks.
 * FAKE_VULKAN_LOADER is the real one's path. */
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
    CALL(EndCommandBuffer) CALL(CreateFence) CALL(ResetFences) CALL(WaitForFences) CALL(QueueSubmit)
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
        return (PFN_vkVoidFunction)faulty_##call;                                                                      \
    }
    FALLIBLE(INTERCEPT)
    return find(instance, name);
}
