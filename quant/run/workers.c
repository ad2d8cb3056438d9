#include "quant/run/workers.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/parallel.h"
#include "quant/run/tiles.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    /* The memory of all the workers together, which leaves the rest of 256 MiB to the headers. For F16 input it allows
     * about 150 workers, which is faster than any disk. Each further GPU gets as much again. */
    MEMORY_BUDGET = 160 << 20,
    SPARE_BUDGET = 48 << 20, /* the same for the workers that encode on the CPU beside a GPU */
    STACK_SIZE = 1 << 20,    /* too small for a huge page, which would all count as resident */
    STACK_USED = 256 << 10,  /* an allowance for what a backend touches of it */
    /* A GPU gives each block a thread, so it needs more of them at once: this is 8,192 of a K type. */
    DEVICE_BATCH_TILES = 8,
    WAITING_WORKERS = 2, /* extra workers for each device, which sleep while it works */
    TICK_NANOSECONDS = 100 * 1000 * 1000,
    NANOSECONDS = 1000 * 1000 * 1000,
};

/* Workers that encode on one backend. */
typedef struct team {
    const gk_backend *backend;
    size_t batch_tiles, tile_memory;
    size_t count;
} team;

typedef struct job {
    const gk_work *work;
    const gk_plan *plan;
    team main, spare; /* the second has workers only beside a GPU */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t worker_left;
    size_t n_workers;
    size_t n_started;
    gk_tile_range range; /* of the last tile taken */
    uint64_t n_taken;
    gk_position total; /* of the tiles that are done, which have gaps between them */
    gk_position mark;  /* the same for the tiles before `mark_tile`; a valid position once they are all done */
    uint64_t mark_tile;
    float *peaks;
    uint64_t failed_tile;
    gk_error error; /* GK_OK until something fails */
} job;

/* Keeps the failure of the earliest tile. Tiles are taken in order and always finished, so that is the one that
 * a single thread would meet. The caller holds the lock. */
static void record_failure(job *j, uint64_t tile, const gk_error *error)
{
    if (j->error.status == GK_OK || tile < j->failed_tile) {
        j->failed_tile = tile;
        j->error = *error;
    }
}

static void add_batch(gk_position *position, const gk_position *batch)
{
    position->n_tiles += batch->n_tiles;
    position->n_weights += batch->n_weights;
    position->digest += batch->digest;
    position->output_digest += batch->output_digest;
}

static gk_status do_batch(const job *j, const gk_tile_range *range, gk_queue *queue, uint64_t tile, gk_position *batch,
                          float *peak, gk_error *err)
{
    const gk_work *work = j->work;
    if (work->task == GK_TASK_DIGEST_OUTPUTS)
        return gk_tile_read_back(j->plan, work->files, range, queue->memory, tile, &batch->output_digest, err);
    GK_TRY(gk_tile_read(j->plan, range, queue->memory, tile, &batch->digest, err));
    if (work->task == GK_TASK_DIGEST_INPUT)
        return GK_OK;
    return gk_tile_write(work->partials, range, queue, tile, peak, &batch->output_digest, err);
}

static void *take_tiles(void *argument)
{
    job *j = argument;
    const gk_work *work = j->work;
    gk_error error;
    gk_queue *queue = NULL; /* opened for the first tile, as a small model may leave a worker none */

    pthread_mutex_lock(&j->lock);
    const size_t number = j->n_started++;
    const team *t = number < j->main.count ? &j->main : &j->spare;
    while (j->error.status == GK_OK && j->n_taken < work->end_tile &&
           gk_tile_range_next(j->plan, &j->range, gk_min(t->batch_tiles, work->end_tile - j->n_taken))) {
        const gk_tile_range range = j->range;
        const uint64_t tile = j->n_taken;
        j->n_taken += range.n_tiles;
        pthread_mutex_unlock(&j->lock);

        float peak = 0;
        gk_position batch = {.n_tiles = range.n_tiles, .n_weights = range.n_rows * range.n_columns};
        gk_status status = queue ? GK_OK : gk_queue_open(t->backend, number, t->count, t->tile_memory, &queue, &error);
        if (status == GK_OK)
            status = do_batch(j, &range, queue, tile, &batch, &peak, &error);

        pthread_mutex_lock(&j->lock);
        if (status != GK_OK) {
            record_failure(j, tile, &error);
            break;
        }
        j->peaks[range.step] = fmaxf(j->peaks[range.step], peak);
        add_batch(&j->total, &batch);
        if (tile < j->mark_tile)
            add_batch(&j->mark, &batch);
    }
    j->n_workers--;
    pthread_cond_signal(&j->worker_left);
    pthread_mutex_unlock(&j->lock);

    if (queue)
        queue->close(queue);
    return NULL;
}

/* Once every tile before the mark is done, this gives the mark to the caller and sets the next one. No worker waits for
 * that. The caller holds the lock. */
static void advance_mark(job *j)
{
    if (j->mark.n_tiles < j->mark_tile)
        return;
    *j->work->done = j->mark;
    memcpy(j->work->peaks, j->peaks, j->plan->n_steps * sizeof *j->peaks);
    j->mark = j->total;
    j->mark_tile = j->n_taken;
}

/* Returns when the last worker has left. The caller holds the lock. */
static void watch(job *j)
{
    while (j->n_workers > 0) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += TICK_NANOSECONDS;
        until.tv_sec += until.tv_nsec / NANOSECONDS;
        until.tv_nsec %= NANOSECONDS;
        if (pthread_cond_timedwait(&j->worker_left, &j->lock, &until) == 0 || j->error.status != GK_OK)
            continue;

        advance_mark(j);
        const uint64_t n_weights = j->total.n_weights;
        gk_error error;
        pthread_mutex_unlock(&j->lock);
        const gk_status status = j->work->tick(j->work->context, n_weights, &error);
        pthread_mutex_lock(&j->lock);
        if (status != GK_OK)
            record_failure(j, UINT64_MAX, &error);
    }
    advance_mark(j);
    advance_mark(j); /* to the very end, unless a tile failed */
}

static size_t count_workers(const gk_backend *backend, size_t threads, size_t tile_memory)
{
    const size_t n_devices = backend->n_devices;
    const size_t wanted = threads ? gk_max(threads, n_devices) : gk_thread_count(0) + WAITING_WORKERS * n_devices;
    return gk_min(gk_thread_count(wanted), gk_max(n_devices, 1) * MEMORY_BUDGET / (tile_memory + STACK_USED));
}

gk_device_workers gk_work_size_for_devices(const gk_plan *plan, const gk_backend *backend, size_t threads)
{
    const size_t n_bytes = gk_tile_memory(plan, DEVICE_BATCH_TILES);
    return (gk_device_workers){count_workers(backend, threads, n_bytes), n_bytes};
}

gk_status gk_work_try_devices(const gk_plan *plan, const gk_backend *backend, size_t threads, gk_error *err)
{
    for (size_t i = 0; i < backend->n_devices; i++) {
        const gk_device_workers workers = gk_work_size_for_devices(plan, backend, threads);
        gk_queue *queue;
        GK_TRY(gk_queue_open(backend, i, workers.count, workers.n_bytes, &queue, err));
        queue->close(queue);
    }
    return GK_OK;
}

size_t gk_work_most_spare_workers(const gk_plan *plan, size_t n_device_workers)
{
    return gk_min(SPARE_BUDGET / (gk_tile_memory(plan, 1) + STACK_USED), GK_MAX_THREADS - n_device_workers);
}

static void form_teams(job *j)
{
    const gk_backend *backend = j->work->backend;
    const bool uses_devices = backend->n_devices && j->work->task == GK_TASK_ENCODE;
    j->main = (team){.backend = backend, .batch_tiles = uses_devices ? DEVICE_BATCH_TILES : 1};
    j->main.tile_memory = gk_tile_memory(j->plan, j->main.batch_tiles);
    j->main.count = count_workers(backend, j->work->threads, j->main.tile_memory);
    if (!uses_devices)
        return;
    j->spare = (team){.backend = backend->cpu, .batch_tiles = 1, .tile_memory = gk_tile_memory(j->plan, 1)};
    j->spare.count = j->plan->n_cpu_workers;
}

static gk_status run_threads(job *j, gk_error *err)
{
    pthread_t threads[GK_MAX_THREADS];
    form_teams(j);
    pthread_attr_t attributes;
    int code = pthread_attr_init(&attributes);
    if (code != 0)
        return gk_fail_system(err, code, "cannot start a thread");
    pthread_attr_setstacksize(&attributes, STACK_SIZE);

    /* If the system grants fewer threads than we ask for, those give the same bytes. */
    pthread_mutex_lock(&j->lock);
    size_t started = 0;
    for (; started < j->main.count + j->spare.count; started++) {
        code = pthread_create(&threads[started], &attributes, take_tiles, j);
        if (code != 0)
            break;
    }
    j->n_workers = started;
    watch(j);
    pthread_mutex_unlock(&j->lock);

    for (size_t i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    pthread_attr_destroy(&attributes);
    if (started == 0)
        return gk_fail_system(err, code, "cannot start a thread");
    if (j->error.status != GK_OK && err)
        *err = j->error;
    return j->error.status;
}

gk_status gk_work_run(const gk_work *work, gk_error *err)
{
    const gk_plan *plan = work->partials->plan;
    job j = {.work = work,
             .plan = plan,
             .lock = PTHREAD_MUTEX_INITIALIZER,
             .worker_left = PTHREAD_COND_INITIALIZER,
             .total = *work->done,
             .mark = *work->done,
             .mark_tile = work->done->n_tiles,
             .peaks = calloc(plan->n_steps + 1, sizeof(float))};
    if (!j.peaks)
        return gk_fail_memory(err);
    memcpy(j.peaks, work->peaks, plan->n_steps * sizeof *j.peaks);
    while (j.n_taken < work->done->n_tiles && gk_tile_range_next(plan, &j.range, 1))
        j.n_taken++;

    const gk_status status = run_threads(&j, err);
    free(j.peaks);
    pthread_cond_destroy(&j.worker_left);
    pthread_mutex_destroy(&j.lock);
    return status;
}
