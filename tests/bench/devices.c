/* Times each type's kernel on the backend that is named, and prints a JSON line for each type. Several queues work at
 * once, as in a run. The weights stay on the device, but the blocks come back. */
#include "libgguf/base/clock.h"
#include "libgguf/base/error.h"
#include "libgguf/base/parallel.h"
#include "quant/kernels/backend.h"
#include "tests/kernels/samples.h"

#include <ggufkit/backend.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    QUEUES = 16,
    MOST_ROWS = 512, /* with the columns, a run's batch */
    COLUMNS = 4096,
};

#define SECONDS 0.5

typedef struct batch {
    float importance[COLUMNS], weights[MOST_ROWS * COLUMNS];
    uint8_t blocks[2 * MOST_ROWS * COLUMNS];
} batch;

typedef struct timing {
    gk_queue *queues[QUEUES];
    size_t n_rows;
    gk_type type;
    double deadline;
    _Atomic size_t n_batches;
} timing;

static gk_status encode_until_deadline(void *context, uint64_t index, size_t thread, gk_error *err)
{
    timing *t = context;
    gk_queue *queue = t->queues[index];
    batch *b = queue->memory;
    const gk_tile tile = {GK_TYPE_F32, t->type,       b->weights,        b->blocks, t->n_rows,
                          COLUMNS,     b->importance, GK_EFFORT_DEFAULT, NULL};
    float peak;
    (void)thread;
    do {
        GK_TRY(queue->encode(queue, &tile, &peak, err));
        queue->source_is_same = true;
        t->n_batches++;
    } while (gk_now() < t->deadline);
    return GK_OK;
}

static gk_status time_types(const gk_backend *backend, timing *t, gk_error *err)
{
    for (size_t i = 0; i < QUEUES; i++) {
        GK_TRY(gk_queue_open(backend, i, QUEUES, sizeof(batch), &t->queues[i], err));
        batch *b = t->queues[i]->memory;
        uint64_t seed = i + 1;
        fill_weights(&seed, b->weights, t->n_rows * COLUMNS);
        fill_importance(&seed, b->importance, COLUMNS);
    }
    gk_type types[64];
    for (size_t i = 0, n_types = encodable_types(types); i < n_types; i++) {
        t->type = types[i];
        if (gk_type_block_weights(t->type) == 1)
            continue;
        GK_TRY(backend->prepare ? backend->prepare(backend, t->type, err) : GK_OK);
        const double start = gk_now();
        t->deadline = start + SECONDS;
        t->n_batches = 0;
        GK_TRY(gk_run_tasks(QUEUES, QUEUES, encode_until_deadline, t, err));
        printf("{\"type\": \"%s\", \"speed\": %.0f}\n", gk_type_name(t->type),
               (double)(t->n_batches * t->n_rows * COLUMNS) / (gk_now() - start));
    }
    return GK_OK;
}

/* A second argument gives each batch one row, for a device that only imitates a GPU. */
int main(int argc, char **argv)
{
    gk_backend *backend;
    gk_error err;
    timing t = {.n_rows = argc > 2 ? 1 : MOST_ROWS};
    gk_status status = gk_backend_open(argc > 1 ? argv[1] : "cpu", &backend, &err);
    if (status == GK_OK)
        status = time_types(backend, &t, &err);
    for (size_t i = 0; i < QUEUES && t.queues[i]; i++)
        t.queues[i]->close(t.queues[i]);
    gk_backend_close(backend);
    if (status != GK_OK)
        (void)fprintf(stderr, "%s\n", err.message);
    return status == GK_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
