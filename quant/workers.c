#include "quant/workers.h"

#include "libgguf/checked.h"
#include "quant/tiles.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    /* All the workers together, which leaves the rest of 256 MiB to the headers. For F16 input it allows some
     * 150 workers, who outrun any disk. */
    MEMORY_BUDGET = 160 << 20,
    STACK_SIZE = 1 << 20,   /* too small for a huge page, which would all count as resident */
    STACK_USED = 256 << 10, /* an allowance for what a backend touches of it */
    TICK_NANOSECONDS = 100 * 1000 * 1000,
    NANOSECONDS = 1000 * 1000 * 1000,
};

typedef struct job {
    const gk_work *work;
    const gk_plan *plan;
    size_t tile_memory;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t worker_left;
    size_t n_workers;
    gk_place place; /* of the last tile taken */
    uint64_t n_taken;
    gk_position total; /* of the tiles that are done, which have gaps between them */
    gk_position mark;  /* likewise, of those before `mark_tile`: a true position once none of them is missing */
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

static void add_tile(gk_position *position, const gk_place *place, uint64_t digest)
{
    position->n_tiles++;
    position->n_weights += place->n_rows * place->n_columns;
    position->digest += digest;
}

static void *take_tiles(void *argument)
{
    job *j = argument;
    const gk_work *work = j->work;
    gk_error error;
    void *memory = malloc(j->tile_memory);

    pthread_mutex_lock(&j->lock);
    while (j->error.status == GK_OK && j->n_taken < work->end_tile && gk_place_next(j->plan, &j->place)) {
        const gk_place place = j->place;
        const uint64_t tile = j->n_taken++;
        pthread_mutex_unlock(&j->lock);

        float peak = 0;
        uint64_t digest = 0;
        gk_status status =
            memory ? gk_tile_read(j->plan, &place, memory, tile, &digest, &error) : gk_fail_memory(&error);
        if (status == GK_OK && !work->only_reads)
            status = gk_tile_write(work->drafts, &place, work->backend, memory, &peak, &error);

        pthread_mutex_lock(&j->lock);
        if (status != GK_OK) {
            record_failure(j, tile, &error);
            break;
        }
        j->peaks[place.step] = fmaxf(j->peaks[place.step], peak);
        add_tile(&j->total, &place, digest);
        if (tile < j->mark_tile)
            add_tile(&j->mark, &place, digest);
    }
    j->n_workers--;
    pthread_cond_signal(&j->worker_left);
    pthread_mutex_unlock(&j->lock);

    free(memory);
    return NULL;
}

/* Hands the mark to the caller if it is whole, and sets the next. No worker waits for it. The caller holds the lock. */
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

static size_t usable_cpus(void)
{
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return (size_t)CPU_COUNT(&allowed);
#endif
    const long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (size_t)online : 1;
}

static gk_status run_threads(job *j, gk_error *err)
{
    pthread_t threads[MEMORY_BUDGET / STACK_USED];
    const size_t wanted =
        gk_min(j->work->threads ? j->work->threads : usable_cpus(), MEMORY_BUDGET / (j->tile_memory + STACK_USED));
    pthread_attr_t attributes;
    int code = pthread_attr_init(&attributes);
    if (code != 0)
        return gk_fail_system(err, code, "cannot start a thread");
    pthread_attr_setstacksize(&attributes, STACK_SIZE);

    /* If the system grants fewer threads than we ask for, those give the same bytes. */
    pthread_mutex_lock(&j->lock);
    size_t started = 0;
    for (; started < wanted; started++) {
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
    const gk_plan *plan = work->drafts->plan;
    job j = {.work = work,
             .plan = plan,
             .tile_memory = gk_tile_memory(plan),
             .lock = PTHREAD_MUTEX_INITIALIZER,
             .worker_left = PTHREAD_COND_INITIALIZER,
             .total = *work->done,
             .mark = *work->done,
             .mark_tile = work->done->n_tiles,
             .peaks = calloc(plan->n_steps + 1, sizeof(float))};
    if (!j.peaks)
        return gk_fail_memory(err);
    memcpy(j.peaks, work->peaks, plan->n_steps * sizeof *j.peaks);
    while (j.n_taken < work->done->n_tiles && gk_place_next(plan, &j.place))
        j.n_taken++;

    const gk_status status = run_threads(&j, err);
    free(j.peaks);
    pthread_cond_destroy(&j.worker_left);
    pthread_mutex_destroy(&j.lock);
    return status;
}
