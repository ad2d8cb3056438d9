/* Threads that take a plan's tiles in order from one queue, while the caller's thread watches. */
#ifndef GK_QUANT_RUN_WORKERS_H
#define GK_QUANT_RUN_WORKERS_H

#include "quant/run/journal.h"
#include "quant/run/partial_files.h"

typedef enum gk_tile_task {
    GK_TASK_ENCODE,
    GK_TASK_DIGEST_INPUT,   /* this and the next encode and write nothing */
    GK_TASK_DIGEST_OUTPUTS, /* reads `files` */
} gk_tile_task;

typedef struct gk_work {
    const gk_partial_files *partials;
    const gk_backend *backend;
    gk_tile_task task;
    const gk_source *files; /* one for each of the plan's */
    size_t threads;         /* 0 is one for each usable CPU */
    uint64_t end_tile;      /* stop before this tile, if the plan has that many */

    /* Where to start, and the largest magnitude in each tensor. Both are brought up to date on the caller's thread,
     * before each tick and at the end, also after a failure. */
    gk_position *done;
    float *peaks;

    /* Called on the caller's thread about ten times a second. `n_weights` counts tiles past `done` too. */
    gk_status (*tick)(void *context, uint64_t n_weights, gk_error *err);
    void *context;
} gk_work;

/* The workers that a run gives to a backend's devices, and the memory of each. */
typedef struct gk_device_workers {
    size_t count, n_bytes;
} gk_device_workers;

gk_device_workers gk_work_size_for_devices(const gk_plan *plan, const gk_backend *backend, size_t threads);

/* The most workers that may encode on the CPU beside those. */
size_t gk_work_most_spare_workers(const gk_plan *plan, size_t n_device_workers);

/* Fails if one of a backend's devices has no room for its workers. */
gk_status gk_work_try_devices(const gk_plan *plan, const gk_backend *backend, size_t threads, gk_error *err);

/* Of several failures it returns the one that a single thread would meet. */
gk_status gk_work_run(const gk_work *work, gk_error *err);

#endif
