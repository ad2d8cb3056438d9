/* Runs a plan. Workers take tiles in order from one queue, while the caller's thread reports progress. */
#include "libgguf/checked.h"
#include "libgguf/options.h"
#include "quant/formats.h"
#include "quant/tiles.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    /* All the workers together, which leaves the rest of 256 MiB to the headers. For F16 input it allows some
     * 150 workers, who outrun any disk. */
    MEMORY_BUDGET = 160 << 20,
    STACK_SIZE = 1 << 20,   /* too small for a huge page, which would all count as resident */
    STACK_USED = 256 << 10, /* an allowance for what a backend touches of it */
    REPORT_NANOSECONDS = 100 * 1000 * 1000,
    NANOSECONDS = 1000 * 1000 * 1000,
};

typedef struct job {
    const gk_plan *plan;
    const gk_backend *backend;
    gk_writer *writer;
    size_t tile_memory;
    uint64_t weights_total;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t worker_left;
    size_t n_workers;
    gk_place place; /* of the last tile taken */
    uint64_t n_taken;
    uint64_t weights_done;
    float *peaks; /* of each tensor */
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

static void *work(void *argument)
{
    job *j = argument;
    gk_error error;
    void *memory = malloc(j->tile_memory);

    pthread_mutex_lock(&j->lock);
    while (j->error.status == GK_OK && gk_place_next(j->plan, &j->place)) {
        const gk_place place = j->place;
        const uint64_t tile = j->n_taken++;
        pthread_mutex_unlock(&j->lock);

        float peak = 0;
        const gk_status status = memory ? gk_tile_run(j->plan, &place, j->backend, j->writer, memory, &peak, &error)
                                        : gk_fail_memory(&error);

        pthread_mutex_lock(&j->lock);
        if (status != GK_OK)
            record_failure(j, tile, &error);
        j->peaks[place.step] = fmaxf(j->peaks[place.step], peak);
        j->weights_done += place.n_rows * place.n_columns;
    }
    j->n_workers--;
    pthread_cond_signal(&j->worker_left);
    pthread_mutex_unlock(&j->lock);

    free(memory);
    return NULL;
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

static gk_status report(const job *j, const gk_run_options *options, uint64_t weights_done, gk_error *err)
{
    if (!options->progress || options->progress(options->context, weights_done, j->weights_total))
        return GK_OK;
    return gk_fail(err, GK_ERR_CANCELLED, "%s: cancelled, and not written", j->plan->output);
}

/* Returns when the last worker has left. The caller holds the lock. */
static void watch(job *j, const gk_run_options *options)
{
    while (j->n_workers > 0) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += REPORT_NANOSECONDS;
        until.tv_sec += until.tv_nsec / NANOSECONDS;
        until.tv_nsec %= NANOSECONDS;
        pthread_cond_timedwait(&j->worker_left, &j->lock, &until);

        const uint64_t weights_done = j->weights_done;
        if (j->error.status != GK_OK || weights_done == j->weights_total)
            continue;
        gk_error error;
        pthread_mutex_unlock(&j->lock);
        const gk_status status = report(j, options, weights_done, &error);
        pthread_mutex_lock(&j->lock);
        if (status != GK_OK)
            record_failure(j, UINT64_MAX, &error);
    }
}

static gk_status run_workers(job *j, const gk_run_options *options, gk_error *err)
{
    pthread_t threads[MEMORY_BUDGET / STACK_USED];
    const size_t wanted =
        gk_min(options->threads ? options->threads : usable_cpus(), MEMORY_BUDGET / (j->tile_memory + STACK_USED));
    pthread_attr_t attributes;
    int code = pthread_attr_init(&attributes);
    if (code != 0)
        return gk_fail_system(err, code, "cannot start a thread");
    pthread_attr_setstacksize(&attributes, STACK_SIZE);

    /* If the system grants fewer threads than we ask for, those give the same bytes. */
    pthread_mutex_lock(&j->lock);
    size_t started = 0;
    for (; started < wanted; started++) {
        code = pthread_create(&threads[started], &attributes, work, j);
        if (code != 0)
            break;
    }
    j->n_workers = started;
    watch(j, options);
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

static gk_status warn_of_saturation(gk_plan *plan, const float *peaks, gk_error *err)
{
    for (size_t i = 0; i < plan->n_steps; i++) {
        const gk_planned_tensor *tensor = &plan->steps[i].tensor;
        if (tensor->type != tensor->source->type && peaks[i] > gk_format_of(tensor->type)->limit)
            GK_TRY(gk_warn(&plan->warnings, err,
                           "%s: tensor '%s': weights as large as %g saturate %s, whose limit is %g",
                           gk_model_shard_path(plan->model, tensor->source->shard), tensor->source->name,
                           (double)peaks[i], gk_type_name(tensor->type), (double)gk_format_of(tensor->type)->limit));
    }
    return GK_OK;
}

static gk_status run_job(gk_plan *plan, job *j, const gk_run_options *options, gk_error *err)
{
    GK_TRY(report(j, options, 0, err));
    GK_TRY(gk_plan_open_output(plan, &j->writer, err));
    GK_TRY(run_workers(j, options, err));
    GK_TRY(warn_of_saturation(plan, j->peaks, err));
    GK_TRY(report(j, options, j->weights_total, err));
    return gk_writer_finish(j->writer, err);
}

gk_status gk_plan_run(gk_plan *plan, const gk_backend *backend, const gk_run_options *options, gk_error *err)
{
    gk_run_options ours;
    GK_TRY(gk_copy_options(&ours, sizeof ours, options, err));
    job j = {.plan = plan,
             .backend = backend,
             .tile_memory = gk_tile_memory(plan),
             .lock = PTHREAD_MUTEX_INITIALIZER,
             .worker_left = PTHREAD_COND_INITIALIZER,
             .peaks = calloc(plan->n_steps + 1, sizeof(float))};
    for (size_t i = 0; i < plan->n_steps; i++)
        j.weights_total += plan->steps[i].tensor.source->n_weights;

    const gk_status status = j.peaks ? run_job(plan, &j, &ours, err) : gk_fail_memory(err);

    gk_writer_free(j.writer);
    free(j.peaks);
    pthread_cond_destroy(&j.worker_left);
    pthread_mutex_destroy(&j.lock);
    return status;
}
