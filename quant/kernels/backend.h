/* What a backend implements. The plan and the pipeline check everything, so a backend only works. */
#ifndef GK_QUANT_KERNELS_BACKEND_H
#define GK_QUANT_KERNELS_BACKEND_H

#include "quant/kernels/tile.h"

/* One thread's share of a backend. */
typedef struct gk_queue gk_queue;

struct gk_queue {
    void *memory;        /* every tile that the queue is given lies in this, so that a device can reach it */
    bool source_is_same; /* the caller's word that the next tile has the last one's source and importance, if any */
    gk_status (*encode)(gk_queue *queue, const gk_tile *tile, float *peak, gk_error *err);
    void (*close)(gk_queue *queue);
};

struct gk_backend {
    const char *name;   /* "cpu" */
    const char *device; /* for people: "avx2" */
    bool may_differ;    /* from the CPU's bytes, so no run on it can be resumed */

    /* Encodes a tile, and sets *peak to the largest magnitude in its source. If that is NaN or infinite,
     * the target holds nothing of use. Any number of threads may call this at once. */
    gk_status (*encode)(const gk_backend *backend, const gk_tile *tile, float *peak, gk_error *err);

    /* A backend with devices has these in place of `encode`. */
    size_t n_devices;
    const gk_backend *cpu; /* does the error feedback */
    gk_status (*prepare)(const gk_backend *backend, gk_type target_type,
                         gk_error *err); /* before a type's first tile */
    gk_status (*open_queue)(const gk_backend *backend, size_t number, size_t n_queues, size_t n_bytes, gk_queue **out,
                            gk_error *err);

    /* Only "auto" has this, beside `encode` and `cpu`. The first call starts the GPU. If there is none it returns NULL,
     * and `note`, which may be NULL, says why one was passed over, if one was. */
    const gk_backend *(*find_gpu)(const gk_backend *backend, gk_error *note);

    void (*close)(gk_backend *backend);
};

static inline const gk_backend *gk_backend_on_cpu(const gk_backend *backend)
{
    return backend->cpu ? backend->cpu : backend;
}

/* Opens queue `number` of `n_queues`, on any kind of backend, with `n_bytes` of memory. On failure *out is NULL. */
gk_status gk_queue_open(const gk_backend *backend, size_t number, size_t n_queues, size_t n_bytes, gk_queue **out,
                        gk_error *err);

#endif
