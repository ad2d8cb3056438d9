#include "backends/gpu/device.h"

#if HAVE_CUDA || HAVE_VULKAN
const uint32_t gk_device_tables[] = {
#include "backends/gpu/tables.inc"
};
#else
const uint32_t gk_device_tables[] = {0};
#endif

_Static_assert(sizeof gk_device_tables <= 1 << 20, "a queue takes them to its device through 1 MiB of scratch");
const size_t gk_device_table_bytes = sizeof gk_device_tables;
