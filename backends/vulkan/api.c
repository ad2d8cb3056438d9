#include "backends/vulkan/api.h"

#include "libgguf/dynamic.h"
#include "libgguf/error.h"

#include <dlfcn.h>
#include <stdbool.h>

#define LIBRARY "libvulkan.so.1"

gk_status gk_vulkan_start(gk_vulkan *vk, gk_error *err)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    PFN_vkGetInstanceProcAddr find;
    if (!library || !gk_dynamic_find(library, "vkGetInstanceProcAddr", &find))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "no Vulkan loader: %s", dlerror());

    const VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pApplicationName = "ggufkit", .apiVersion = VK_API_VERSION_1_0};
    const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .pApplicationInfo = &application};
    VkInstance instance;
    const VkResult result = ((PFN_vkCreateInstance)find(NULL, "vkCreateInstance"))(&info, NULL, &instance);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "the Vulkan loader finds no driver");
    GK_TRY(gk_vulkan_check(result, "start Vulkan", err));

    /* All are in Vulkan 1.0, so a loader has them. */
    vk->instance = instance;
#define CALL(name) vk->name = (PFN_vk##name)find(instance, "vk" #name);
    GK_VULKAN_CALLS(CALL)
#undef CALL
    return GK_OK;
}

void gk_vulkan_stop(gk_vulkan *vk)
{
    if (vk->instance)
        vk->DestroyInstance(vk->instance, NULL);
}

gk_status gk_vulkan_check(VkResult result, const char *what, gk_error *err)
{
    if (result == VK_SUCCESS)
        return GK_OK;
    const bool is_memory = result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
    const char *words = is_memory ? "out of memory" : result == VK_ERROR_DEVICE_LOST ? "the device was lost" : "failed";
    return gk_fail(err, is_memory ? GK_ERR_MEMORY : GK_ERR_DEVICE, "cannot %s: %s (Vulkan error %d)", what, words,
                   (int)result);
}
