/* Turns the embedded SPIR-V into a device's pipelines. */
#include "backends/vulkan/vulkan.h"

#include "backends/gpu/embedded.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

#include <stdlib.h>
#include <strings.h>
#include <zlib.h>

gk_status gk_vulkan_make_layouts(gk_gpu *gpu, gk_error *err)
{
    const char *what = "describe the kernels";
    VkDescriptorSetLayoutBinding bindings[GK_SLOT_COUNT];
    for (uint32_t i = 0; i < GK_SLOT_COUNT; i++)
        bindings[i] =
            (VkDescriptorSetLayoutBinding){i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    const VkDescriptorSetLayoutCreateInfo set_info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                                      .bindingCount = GK_SLOT_COUNT,
                                                      .pBindings = bindings};
    VkDescriptorSetLayout set_layout;
    GK_TRY(gk_vulkan_check(gpu->vk->CreateDescriptorSetLayout(gpu->device, &set_info, NULL, &set_layout), what, err));
    gpu->set_layout = set_layout;

    const VkPushConstantRange parameters = {VK_SHADER_STAGE_COMPUTE_BIT, 0, GK_VULKAN_PARAMETER_BYTES};
    const VkPipelineLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                             .setLayoutCount = 1,
                                             .pSetLayouts = &set_layout,
                                             .pushConstantRangeCount = 1,
                                             .pPushConstantRanges = &parameters};
    VkPipelineLayout layout;
    GK_TRY(gk_vulkan_check(gpu->vk->CreatePipelineLayout(gpu->device, &info, NULL, &layout), what, err));
    gpu->layout = layout;
    return GK_OK;
}

static gk_status make_module(const gk_gpu *gpu, const char *name, VkShaderModule *module, gk_error *err)
{
    const gk_image *image = gk_vulkan_images;
    while (image->name && strcasecmp(image->name, name) != 0)
        image++;
    if (!image->name)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "this build has none");
    uLongf n_bytes = image->n_inflated;
    uint32_t *code = malloc(n_bytes);
    const VkShaderModuleCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = n_bytes, .pCode = code};
    const gk_status status =
        code && uncompress((Bytef *)code, &n_bytes, image->bytes, image->n_bytes) == Z_OK
            ? gk_vulkan_check(gpu->vk->CreateShaderModule(gpu->device, &info, NULL, module), "load it", err)
            : gk_fail_memory(err);
    free(code);
    return status;
}

gk_status gk_vulkan_load_kernel(gk_gpu *gpu, gk_type type, gk_error *err)
{
    VkShaderModule module = VK_NULL_HANDLE;
    GK_TRY(make_module(gpu, type == GK_VULKAN_PROBE ? "probe" : gk_type_name(type), &module, err));

    const uint32_t constants[] = {gpu->fma_is_fused, GK_VULKAN_GROUP_THREADS}; /* by their ids in the shaders */
    const VkSpecializationMapEntry entries[] = {{0, 0, sizeof *constants}, {1, sizeof *constants, sizeof *constants}};
    const VkSpecializationInfo values = {GK_COUNT_OF(entries), entries, sizeof constants, constants};
    const VkComputePipelineCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                              .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                        .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                        .module = module,
                                                        .pName = "main",
                                                        .pSpecializationInfo = &values},
                                              .layout = gpu->layout};
    const VkResult result =
        gpu->vk->CreateComputePipelines(gpu->device, VK_NULL_HANDLE, 1, &info, NULL, &gpu->pipelines[type]);
    gpu->vk->DestroyShaderModule(gpu->device, module, NULL);
    return gk_vulkan_check(result, "compile it", err);
}

void gk_vulkan_free_kernels(gk_gpu *gpu)
{
    for (size_t i = 0; i < GK_COUNT_OF(gpu->pipelines); i++)
        gpu->vk->DestroyPipeline(gpu->device, gpu->pipelines[i], NULL);
    gpu->vk->DestroyPipelineLayout(gpu->device, gpu->layout, NULL);
    gpu->vk->DestroyDescriptorSetLayout(gpu->device, gpu->set_layout, NULL);
}
