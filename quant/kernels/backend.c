/* Gives a backend with no devices its queues. */
#include "quant/kernels/backend.h"

#include "libgguf/base/error.h"

#include <stdlib.h>

typedef struct plain_queue {
    gk_queue base;
    const gk_backend *backend;
    max_align_t memory[];
} plain_queue;

static gk_status encode(gk_queue *queue, const gk_tile *tile, float *peak, gk_error *err)
{
    const gk_backend *backend = ((plain_queue *)queue)->backend;
    return backend->encode(backend, tile, peak, err);
}

static void close_queue(gk_queue *queue)
{
    free(queue);
}

gk_status gk_queue_open(const gk_backend *backend, size_t number, size_t n_queues, size_t n_bytes, gk_queue **out,
                        gk_error *err)
{
    *out = NULL;
    if (backend->open_queue)
        return backend->open_queue(backend, number, n_queues, n_bytes, out, err);
    plain_queue *queue = malloc(sizeof *queue + n_bytes);
    if (!queue)
        return gk_fail_memory(err);
    queue->base = (gk_queue){.memory = queue->memory, .encode = encode, .close = close_queue};
    queue->backend = backend;
    *out = &queue->base;
    return GK_OK;
}
