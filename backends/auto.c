#include "backends/auto.h"

#include "backends/cpu/cpu.h"
#include "libgguf/base/error.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct auto_backend {
    gk_backend base;
    gk_backend *cpu;
    const gk_driver *driver;
    uint64_t max_buffer;

    pthread_mutex_t lock; /* guards the rest */
    bool has_looked;
    gk_backend *gpu;
    gk_error note;
} auto_backend;

/* Opens the first of the driver's devices that works. If one fails before that, `note` gets the first such error. */
static void open_first_working(auto_backend *b)
{
    char number[16];
    const gk_backend_options options = {.devices = number, .max_buffer = b->max_buffer};
    for (int i = 0; i < GK_MOST_DEVICES; i++) {
        gk_error cause;
        snprintf(number, sizeof number, "%d", i);
        if (gk_gpu_backend_open(b->driver, &options, &b->gpu, &cause) == GK_OK)
            return;
        if (cause.status == GK_ERR_UNSUPPORTED || cause.status == GK_ERR_ARGUMENT) /* no driver, or no more devices */
            return;
        if (b->note.status == GK_OK)
            b->note = cause;
        else if (strcmp(b->note.message, cause.message) == 0) /* the same error twice comes from the driver */
            return;
    }
}

static const gk_backend *find_gpu(const gk_backend *backend, gk_error *note)
{
    auto_backend *b = (auto_backend *)backend;
    pthread_mutex_lock(&b->lock);
    if (!b->has_looked)
        open_first_working(b);
    b->has_looked = true;
    pthread_mutex_unlock(&b->lock);
    if (!b->gpu && note)
        *note = b->note;
    return b->gpu;
}

static gk_status encode(const gk_backend *backend, const gk_tile *tile, float *peak, gk_error *err)
{
    return backend->cpu->encode(backend->cpu, tile, peak, err);
}

static void close_backend(gk_backend *backend)
{
    auto_backend *b = (auto_backend *)backend;
    gk_backend_close(b->gpu);
    gk_backend_close(b->cpu);
    pthread_mutex_destroy(&b->lock);
    free(b);
}

gk_status gk_auto_open(const gk_driver *driver, uint64_t max_buffer, gk_backend **out, gk_error *err)
{
    gk_backend *cpu;
    GK_TRY(gk_cpu_open(&cpu, err));
    auto_backend *b = malloc(sizeof *b);
    if (!b) {
        gk_backend_close(cpu);
        return gk_fail_memory(err);
    }
    *b = (auto_backend){.base = {.name = cpu->name,
                                 .device = cpu->device,
                                 .encode = encode,
                                 .cpu = cpu,
                                 .find_gpu = find_gpu,
                                 .close = close_backend},
                        .cpu = cpu,
                        .driver = driver,
                        .max_buffer = max_buffer};
    pthread_mutex_init(&b->lock, NULL);
    *out = &b->base;
    return GK_OK;
}
