/* The table of backends: choosing one, and listing them. */
#include <ggufkit/backend.h>

#include "backends/auto.h"
#include "backends/cpu/cpu.h"
#include "backends/gpu/gpu.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/options.h"
#include "quant/importance/blas.h"

#include <stdio.h>
#include <strings.h>

enum {
    LEAST_MAX_BUFFER = 1024, /* a block of 256 floats */
};

static const gk_driver *const drivers[] = {&gk_cuda_driver, &gk_vulkan_driver};

static const gk_driver *driver_of_devices(const char *devices)
{
    for (size_t i = 0; i < GK_COUNT_OF(drivers); i++)
        if (strncasecmp(devices, drivers[i]->prefix, strlen(drivers[i]->prefix)) == 0)
            return drivers[i];
    return drivers[0];
}

gk_status gk_backend_open_with(const gk_backend_options *options, gk_backend **out, gk_error *err)
{
    *out = NULL;
    gk_backend_options ours;
    GK_TRY(gk_copy_options(&ours, sizeof ours, options, err));
    if (ours.max_buffer && ours.max_buffer < LEAST_MAX_BUFFER)
        return gk_fail(err, GK_ERR_ARGUMENT, "`max_buffer` must be at least %d bytes", LEAST_MAX_BUFFER);
    const bool is_auto = !ours.name || strcasecmp(ours.name, "auto") == 0;
    if ((is_auto || strcasecmp(ours.name, "cpu") == 0) && ours.devices && strcasecmp(ours.devices, "cpu") == 0)
        ours = (gk_backend_options){.name = "cpu", .max_buffer = ours.max_buffer};
    else if (is_auto)
        return ours.devices ? gk_gpu_backend_open(driver_of_devices(ours.devices), &ours, out, err)
                            : gk_auto_open(&gk_cuda_driver, ours.max_buffer, out, err);
    for (size_t i = 0; i < GK_COUNT_OF(drivers); i++)
        if (strcasecmp(ours.name, drivers[i]->name) == 0)
            return gk_gpu_backend_open(drivers[i], &ours, out, err);
    if (strcasecmp(ours.name, "cpu") != 0)
        return gk_fail(err, GK_ERR_ARGUMENT, "unknown backend '%s'; use auto, cpu, cuda or vulkan", ours.name);
    if (ours.devices || ours.max_buffer)
        return gk_fail(err, GK_ERR_ARGUMENT, "`devices` and `max_buffer` are for GPUs, not for the cpu backend");
    return gk_cpu_open(out, err);
}

gk_status gk_backend_open(const char *name, gk_backend **out, gk_error *err)
{
    return gk_backend_open_with(&(gk_backend_options){.size = sizeof(gk_backend_options), .name = name}, out, err);
}

/* "auto" goes by the name of its GPU, if it has one. */
static const gk_backend *named(const gk_backend *backend)
{
    const gk_backend *gpu = backend->find_gpu ? backend->find_gpu(backend, NULL) : NULL;
    return gpu ? gpu : backend;
}

const char *gk_backend_name(const gk_backend *backend)
{
    return named(backend)->name;
}

const char *gk_backend_device(const gk_backend *backend)
{
    return named(backend)->device;
}

void gk_backend_close(gk_backend *backend)
{
    if (backend)
        backend->close(backend);
}

/* ---- Listing ---- */

typedef void visitor(void *context, const gk_device_info *info);

static void list_cpu(visitor *visit, void *context)
{
    gk_backend *cpu = NULL;
    gk_error err;
    const bool works = gk_cpu_open(&cpu, &err) == GK_OK;
    visit(context, &(gk_device_info){.backend = "cpu",
                                     .name = "CPU",
                                     .description = works ? cpu->device : "",
                                     .problem = works ? NULL : err.message});
    gk_backend_close(cpu);
}

static void list_gpus(const gk_driver *driver, visitor *visit, void *context)
{
    gk_gpu_library *library;
    size_t n_devices;
    gk_error err;
    const bool is_loaded = driver->load(&library, &n_devices, &err) == GK_OK;
    if (!is_loaded)
        visit(context, &(gk_device_info){.backend = driver->name, .problem = err.message});
    for (size_t i = 0; is_loaded && i < gk_min(n_devices, GK_MOST_DEVICES); i++) {
        char name[32];
        snprintf(name, sizeof name, "%s%zu", driver->prefix, i);
        gk_gpu_properties properties = {0};
        gk_backend *backend = NULL;
        const bool works = driver->describe(library, i, &properties, &err) == GK_OK &&
                           gk_gpu_backend_open(driver, &(gk_backend_options){.devices = name}, &backend, &err) == GK_OK;
        gk_backend_close(backend);
        visit(context, &(gk_device_info){.backend = driver->name,
                                         .name = name,
                                         .description = properties.description,
                                         .problem = works ? NULL : err.message,
                                         .memory = properties.memory,
                                         .max_buffer = properties.max_buffer,
                                         .is_software = properties.kind == GK_GPU_SOFTWARE});
    }
    if (library)
        driver->unload(library);
}

void gk_backend_list_devices(visitor *visit, void *context)
{
    list_cpu(visit, context);
    for (size_t i = 0; i < GK_COUNT_OF(drivers); i++)
        list_gpus(drivers[i], visit, context);
}

gk_status gk_openblas_load(gk_error *err)
{
    const gk_blas *blas;
    return gk_blas_load(&blas, err);
}
