#include "libgguf/place/devices.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/base/sizes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define TERNARY GK_TYPE_TQ1_0, GK_TYPE_TQ2_0

/* The values are from ggml's backends. The first row is for a name that matches no other. Vulkan's alignment depends on
 * the driver: 16 is that of Mesa's lavapipe, and a real GPU's may reach 256. */
static const gk_device_kind kinds[] = {
    {"generic", {0}, .alignment = 32},
    {"cpu", {"CPU"}, .alignment = 32},
    {"cuda", {"CUDA", "ROCm", "MUSA"}, .alignment = 128, .row_multiple = 512, .widens_cache = true, .lacks = {TERNARY}},
    {"metal", {"MTL", "Metal"}, .alignment = 32, .lacks = {GK_TYPE_TQ1_0}},
    {"sycl", {"SYCL"}, .alignment = 128, .row_multiple = 512, .cuts_rows = true, .lacks = {TERNARY}},
    {"vulkan", {"Vulkan"}, .alignment = 16, .max_buffer = UINT64_C(1) << 30},
};

static void set_kind(gk_device *device, const gk_device_kind *kind)
{
    device->kind = kind;
    device->shown.kind = kind->name;
}

void gk_device_init(gk_device *device, const char *name)
{
    *device = (gk_device){.shown.name = device->name};
    snprintf(device->name, sizeof device->name, "%s", name);
    set_kind(device, &kinds[0]);
    for (size_t i = 0; i < GK_COUNT_OF(kinds); i++)
        for (const char *const *prefix = kinds[i].prefixes; *prefix; prefix++)
            if (strncasecmp(name, *prefix, strlen(*prefix)) == 0)
                set_kind(device, &kinds[i]);
}

static gk_status parse_kind(gk_device *device, const char *name, gk_error *err)
{
    for (size_t i = 0; i < GK_COUNT_OF(kinds); i++) {
        if (strcasecmp(name, kinds[i].name) == 0) {
            set_kind(device, &kinds[i]);
            return GK_OK;
        }
    }
    return gk_fail(err, GK_ERR_ARGUMENT, "the kind must be cuda, vulkan, metal, sycl, cpu or generic");
}

gk_status gk_device_parse(gk_device *device, const char *text, gk_error *err)
{
    char part[sizeof device->name];
    const size_t length = strcspn(text, "=,");
    if (length == 0 || text[length] != '=')
        return gk_fail(err, GK_ERR_ARGUMENT, "expected NAME=SIZE or NAME=SIZE:KIND, for one device");
    if (length >= sizeof part)
        return gk_fail(err, GK_ERR_ARGUMENT, "a name has at most %zu bytes", sizeof part - 1);
    snprintf(part, sizeof part, "%.*s", (int)length, text);
    gk_device_init(device, part);

    const char *size = text + length + 1;
    const size_t size_length = strcspn(size, ":");
    snprintf(part, sizeof part, "%.*s", (int)gk_min(size_length, sizeof part), size);
    if (size_length >= sizeof part || !gk_parse_size(part, &device->shown.size) || device->shown.size == 0 ||
        device->shown.size > INT64_MAX)
        return gk_fail(err, GK_ERR_ARGUMENT, "expected " GK_SIZE_EXAMPLES " after the name");
    return size[size_length] ? parse_kind(device, size + size_length + 1, err) : GK_OK;
}

bool gk_device_is(const gk_device *device, const char *name, size_t length)
{
    return strlen(device->name) == length && strncasecmp(device->name, name, length) == 0;
}

int gk_device_number(const gk_device *device)
{
    for (const char *const *prefix = device->kind->prefixes; *prefix; prefix++) {
        if (strncmp(device->name, *prefix, strlen(*prefix)) != 0)
            continue;
        const char *digits = device->name + strlen(*prefix);
        if (*digits && strlen(digits) <= 2 && !digits[strspn(digits, "0123456789")])
            return (int)strtol(digits, NULL, 10);
    }
    return -1;
}

bool gk_device_multiplies(const gk_device *device, gk_type type)
{
    return type == GK_TYPE_F32 || (type != device->kind->lacks[0] && type != device->kind->lacks[1]);
}

static uint64_t pad_last_row(void *context, const gk_buffer_item *item)
{
    const uint64_t multiple = ((const gk_device *)context)->kind->row_multiple;
    const uint64_t rest = item->row_length % multiple;
    uint64_t n_bytes;
    return rest && gk_type_is_quantized(item->type) && gk_type_size(item->type, multiple - rest, &n_bytes) ? n_bytes
                                                                                                           : 0;
}

gk_buffer_device gk_device_buffers(gk_device *device, uint64_t max_buffer)
{
    return (gk_buffer_device){
        .name = device->name,
        .alignment = device->kind->alignment,
        .max_buffer = max_buffer ? max_buffer : device->kind->max_buffer,
        .context = device,
        .extra_bytes = device->kind->row_multiple ? pad_last_row : NULL,
    };
}

bool gk_device_overflows(const gk_device *device)
{
    const gk_placed_device *shown = &device->shown;
    return shown->size && shown->used_bytes > shown->size - shown->margin;
}
