#include "backends/vulkan/api.h"

#include "libgguf/base/dynamic.h"
#include "libgguf/base/error.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define LIBRARY "libvulkan.so.1"

/* Headers before 1.3.208 lack these two. */
#define PORTABILITY_ENUMERATION "VK_KHR_portability_enumeration"
#define ENUMERATE_PORTABILITY_BIT 1

static gk_status list_extensions(const gk_vulkan *vk, VkPhysicalDevice device, uint32_t *count,
                                 VkExtensionProperties *list, gk_error *err)
{
    const VkResult result = device ? vk->EnumerateDeviceExtensionProperties(device, NULL, count, list)
                                   : vk->EnumerateInstanceExtensionProperties(NULL, count, list);
    return gk_vulkan_check(result == VK_INCOMPLETE ? VK_SUCCESS : result, "list the extensions", err);
}

gk_status gk_vulkan_offers(const gk_vulkan *vk, VkPhysicalDevice device, const char *extension, bool *out,
                           gk_error *err)
{
    *out = false;
    uint32_t count = 0;
    GK_TRY(list_extensions(vk, device, &count, NULL, err));
    VkExtensionProperties *list = calloc((size_t)count + 1, sizeof *list);
    if (!list)
        return gk_fail_memory(err);
    const gk_status status = list_extensions(vk, device, &count, list, err);
    for (uint32_t i = 0; status == GK_OK && i < count; i++)
        *out |= strcmp(list[i].extensionName, extension) == 0;
    free(list);
    return status;
}

gk_status gk_vulkan_start(gk_vulkan *vk, gk_error *err)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    PFN_vkGetInstanceProcAddr find;
    if (!library || !gk_dynamic_find(library, "vkGetInstanceProcAddr", &find))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "no Vulkan loader: %s", dlerror());

    /* Without the first extension the loader hides drivers that are layered on another API, such as MoltenVK. Their
     * devices need the second, and so does asking for a memory budget. */
    vk->EnumerateInstanceExtensionProperties =
        (PFN_vkEnumerateInstanceExtensionProperties)find(NULL, "vkEnumerateInstanceExtensionProperties");
    const char *const extensions[] = {PORTABILITY_ENUMERATION, VK_KHR_GET_PHYSICAL_DEVICE_PROPERTIES_2_EXTENSION_NAME};
    bool has_portability, has_properties2;
    GK_TRY(gk_vulkan_offers(vk, VK_NULL_HANDLE, extensions[0], &has_portability, err));
    GK_TRY(gk_vulkan_offers(vk, VK_NULL_HANDLE, extensions[1], &has_properties2, err));

    const VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pApplicationName = "ggufkit", .apiVersion = VK_API_VERSION_1_0};
    const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .flags = has_portability ? ENUMERATE_PORTABILITY_BIT : 0,
                                       .pApplicationInfo = &application,
                                       .enabledExtensionCount = (uint32_t)(has_portability + has_properties2),
                                       .ppEnabledExtensionNames = has_portability ? extensions : extensions + 1};
    VkInstance instance;
    const VkResult result = ((PFN_vkCreateInstance)find(NULL, "vkCreateInstance"))(&info, NULL, &instance);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "the Vulkan loader finds no driver");
    GK_TRY(gk_vulkan_check(result, "start Vulkan", err));

    /* The listed calls are all in Vulkan 1.0, so a loader has them. */
    vk->instance = instance;
#define CALL(name) vk->name = (PFN_vk##name)find(instance, "vk" #name);
    GK_VULKAN_CALLS(CALL)
    if (has_properties2)
        CALL(GetPhysicalDeviceMemoryProperties2KHR)
#undef CALL
    return GK_OK;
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
