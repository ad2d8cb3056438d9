#include "backends/gpu/gpu.h"

#include "backends/cpu/cpu.h"
#include "backends/gpu/device.h"
#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/container/types.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The kernel that is tested on opening. It compiles quickly, and uses every kind of arithmetic that the others do. */
#define FIRST_TESTED_TYPE GK_TYPE_Q4_0

typedef struct gpu_backend {
    gk_backend base;
    const gk_driver *driver;
    gk_gpu_library *library;
    gk_backend *cpu;
    gk_gpu_device devices[GK_MOST_DEVICES];
    char names[GK_MOST_DEVICES * 302];

    pthread_mutex_t lock; /* guards the rest */
    bool is_tested[GK_TYPE_ID_LIMIT];
    gk_error failure; /* once a kernel has failed, nothing more is prepared */
} gpu_backend;

static gk_status prepare(const gk_backend *backend, gk_type type, gk_error *err)
{
    gpu_backend *b = (gpu_backend *)backend;
    pthread_mutex_lock(&b->lock);
    for (size_t i = 0; i < backend->n_devices && !b->is_tested[type] && b->failure.status == GK_OK; i++)
        gk_device_test_kernel(&b->devices[i], type, &b->failure);
    b->is_tested[type] = true;
    const gk_status status = b->failure.status;
    if (status != GK_OK && err)
        *err = b->failure;
    pthread_mutex_unlock(&b->lock);
    return status;
}

/* Queues go to the devices in turn. Threads take tiles as they become free, so a faster device encodes more of them. */
static gk_status open_queue(const gk_backend *backend, size_t number, size_t n_queues, size_t n_bytes, gk_queue **out,
                            gk_error *err)
{
    const size_t n = backend->n_devices;
    return gk_device_open_queue(&((const gpu_backend *)backend)->devices[number % n], (n_queues + n - 1) / n, n_bytes,
                                out, err);
}

static void close_backend(gk_backend *backend)
{
    gpu_backend *b = (gpu_backend *)backend;
    for (size_t i = 0; i < backend->n_devices; i++)
        b->driver->close(b->devices[i].gpu);
    if (b->library)
        b->driver->unload(b->library);
    if (b->cpu)
        b->cpu->close(b->cpu);
    pthread_mutex_destroy(&b->lock);
    free(b);
}

/* ---- Choosing devices ---- */

/* Reads "0,2" or "CUDA0,CUDA2" into a bit for each. */
static gk_status parse_devices(const gk_driver *driver, const char *list, size_t n_devices, uint64_t *chosen,
                               gk_error *err)
{
    for (const char *item = list;; item++) {
        item += strspn(item, " ");
        const size_t length = strcspn(item, ",");
        const size_t n_prefix = strncasecmp(item, driver->prefix, strlen(driver->prefix)) ? 0 : strlen(driver->prefix);
        const size_t n_digits = strspn(item + n_prefix, "0123456789");
        const unsigned long index = strtoul(item + n_prefix, NULL, 10);
        if (n_digits == 0 || n_prefix + n_digits != length || index >= n_devices)
            return gk_fail(err, GK_ERR_ARGUMENT,
                           "there is no device '%.*s'; the last is %s%zu (see 'ggufkit backends')",
                           (int)gk_min(length, 100), item, driver->prefix, n_devices - 1);
        *chosen |= UINT64_C(1) << index;
        item += length;
        if (!*item)
            return GK_OK;
    }
}

/* "all" leaves out a software device, unless there is nothing else. */
static gk_status choose_devices(const gpu_backend *b, const char *list, const gk_gpu_properties *properties,
                                size_t n_devices, uint64_t *chosen, gk_error *err)
{
    *chosen = 0;
    if (list && strcasecmp(list, "all") != 0)
        return parse_devices(b->driver, list, n_devices, chosen, err);
    size_t best = 0;
    for (size_t i = 0; i < n_devices; i++)
        best = properties[i].kind > properties[best].kind ? i : best;
    for (size_t i = 0; i < n_devices; i++)
        if (i == best || (list && (properties[i].kind != GK_GPU_SOFTWARE || properties[best].kind == GK_GPU_SOFTWARE)))
            *chosen |= UINT64_C(1) << i;
    return GK_OK;
}

static gk_status add_device(gpu_backend *b, size_t index, const gk_gpu_properties *properties, uint64_t max_buffer,
                            gk_error *err)
{
    gk_gpu_device *device = &b->devices[b->base.n_devices++];
    *device = (gk_gpu_device){.driver = b->driver, .cpu = b->cpu};
    snprintf(device->name, sizeof device->name, "%s%zu (%.255s)", b->driver->prefix, index, properties->description);
    const size_t used = strlen(b->names);
    snprintf(b->names + used, sizeof b->names - used, "%s%s", used ? ", " : "", device->name);

    const gk_status status =
        b->driver->open(b->library, index, &device->gpu, &device->buffers, &device->free_bytes, err);
    if (status != GK_OK)
        return gk_fail_in(err, status, "%s", device->name);
    device->buffers.name = b->driver->prefix;
    device->buffers.max_buffer =
        gk_min(properties->max_buffer ? properties->max_buffer : UINT64_MAX, max_buffer ? max_buffer : UINT64_MAX);
    return GK_OK;
}

static gk_status open_devices(gpu_backend *b, const gk_backend_options *options, gk_error *err)
{
    size_t n_devices;
    gk_gpu_properties properties[GK_MOST_DEVICES] = {0};
    uint64_t chosen = 0;
    gk_status status = b->driver->load(&b->library, &n_devices, err);
    n_devices = status == GK_OK ? gk_min(n_devices, GK_MOST_DEVICES) : 0;
    for (size_t i = 0; i < n_devices && status == GK_OK; i++)
        status = b->driver->describe(b->library, i, &properties[i], err);
    if (status == GK_OK)
        status = choose_devices(b, options->devices, properties, n_devices, &chosen, err);
    if (status != GK_OK)
        return gk_fail_in(err, status, "the %s backend cannot run", b->driver->name);

    GK_TRY(gk_cpu_open(&b->cpu, err));
    b->base.cpu = b->cpu;
    for (size_t i = 0; i < n_devices; i++) {
        if (chosen >> i & 1)
            GK_TRY(add_device(b, i, &properties[i], options->max_buffer, err));
    }
    return prepare(&b->base, FIRST_TESTED_TYPE, err);
}

gk_status gk_gpu_backend_open(const gk_driver *driver, const gk_backend_options *options, gk_backend **out,
                              gk_error *err)
{
    gpu_backend *b = calloc(1, sizeof *b);
    if (!b)
        return gk_fail_memory(err);
    b->base = (gk_backend){.name = driver->name,
                           .device = b->names,
                           .may_differ = driver->may_differ,
                           .prepare = prepare,
                           .open_queue = open_queue,
                           .close = close_backend};
    b->driver = driver;
    pthread_mutex_init(&b->lock, NULL);
    const gk_status status = open_devices(b, options, err);
    if (status == GK_OK)
        *out = &b->base;
    else
        close_backend(&b->base);
    return status;
}
