#include "quant/run/trial.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/clock.h"
#include "libgguf/base/parallel.h"
#include "quant/kernels/decode.h"
#include "quant/kernels/formats/half.h"
#include "quant/run/tiles.h"
#include "quant/run/workers.h"

#include <math.h>

enum {
    COLUMNS = 1024,
    CPU_ROWS = GK_TILE_ROW_MULTIPLE,
    CPU_ROUNDS = 3,                         /* of which the quickest counts */
    LEAST_WEIGHTS = 8 * CPU_ROWS * COLUMNS, /* a type with fewer takes no time that matters */
    RUN_PER_TRIAL = 16,                     /* bounds what a slow GPU wastes */
};

/* These three are estimates, which no real GPU has confirmed. */
#define LEAST_SECONDS 4.0   /* a few times what a driver takes to start */
#define LEAST_GAIN 1.2      /* more than a trial's error */
#define FEEDING_SPEED 1.0e9 /* the weights that one core reads, hashes and writes in a second */

/* A tile of generated weights, in a queue's memory. */
typedef struct sample {
    gk_queue *queue;
    gk_tile tile;
} sample;

static size_t row_bytes(gk_type type)
{
    return COLUMNS * sizeof(uint16_t) + gk_bytes_of(type, COLUMNS);
}

static gk_status open_sample(const gk_backend *backend, size_t number, size_t n_queues, sample *s, gk_error *err)
{
    const size_t n_bytes = COLUMNS * sizeof(float) + s->tile.n_rows * row_bytes(s->tile.target_type);
    GK_TRY(gk_queue_open(backend, number, n_queues, n_bytes, &s->queue, err));
    float *importance = s->queue->memory;
    uint16_t *weights = (uint16_t *)(importance + COLUMNS);
    const size_t count = s->tile.n_rows * COLUMNS;
    uint32_t state = 1; /* of the generator of Numerical Recipes */
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525U + 1013904223U;
        weights[i] = (uint16_t)gk_half_from_float((float)(int32_t)state * 0x1p-35f);
    }
    for (size_t i = 0; i < COLUMNS; i++)
        importance[i] = (float)(1 + i % 7);
    s->tile.source_type = GK_TYPE_F16;
    s->tile.source = weights;
    s->tile.target = weights + count;
    s->tile.row_length = COLUMNS;
    s->tile.importance = importance;
    return GK_OK;
}

static gk_status encode_sample(void *samples, uint64_t index, size_t thread, gk_error *err)
{
    const sample *s = (const sample *)samples + index;
    float peak;
    (void)thread;
    return s->queue->encode(s->queue, &s->tile, &peak, err);
}

/* Encodes all the samples at once, each on a thread and a queue of its own. */
static gk_status time_samples(const gk_backend *backend, sample *samples, size_t count, int n_rounds, double *seconds,
                              gk_error *err)
{
    gk_status status = GK_OK;
    for (size_t i = 0; i < count && status == GK_OK; i++)
        status = open_sample(backend, i, count, &samples[i], err);
    *seconds = INFINITY;
    for (int round = 0; round < n_rounds && status == GK_OK; round++) {
        const double started = gk_now();
        status = gk_run_tasks(count, count, encode_sample, samples, err);
        *seconds = fmin(*seconds, fmax(gk_now() - started, 1e-9));
    }
    for (size_t i = 0; i < count && samples[i].queue; i++)
        samples[i].queue->close(samples[i].queue);
    return status;
}

static size_t count_cores(const gk_speed_trial *trial)
{
    return gk_min(gk_thread_count(trial->threads), gk_thread_count(0));
}

static double core_seconds(const gk_speed_trial *trial)
{
    double seconds = 0;
    for (gk_type type = 0; type < GK_TYPE_ID_LIMIT; type++)
        seconds += trial->n_weights[type] * trial->cpu_seconds[type];
    return seconds;
}

gk_status gk_trial_on_cpu(const gk_plan *plan, const gk_backend *cpu, size_t threads, gk_speed_trial *trial,
                          gk_error *err)
{
    *trial = (gk_speed_trial){.plan = plan, .threads = threads};
    for (size_t step = 0; step < plan->n_steps; step++) {
        for (size_t i = 0; i < plan->n_outputs; i++) {
            const gk_planned_tensor *tensor = &plan->outputs[i].tensors[step];
            if (tensor->type != tensor->source->type && !gk_is_deferred(&plan->steps[step], tensor) &&
                !gk_encoded_of(&plan->outputs[i], step) && gk_is_first_of_its_type(plan, i, step))
                trial->n_weights[tensor->type] += (double)tensor->source->n_weights / (double)gk_max(plan->n_parts, 1);
        }
    }
    for (gk_type type = 0; type < GK_TYPE_ID_LIMIT; type++) {
        sample s = {.tile = {.target_type = type, .n_rows = CPU_ROWS, .effort = plan->effort}};
        if (trial->n_weights[type] >= LEAST_WEIGHTS)
            GK_TRY(time_samples(cpu, &s, 1, CPU_ROUNDS, &trial->cpu_seconds[type], err));
        trial->cpu_seconds[type] /= CPU_ROWS * COLUMNS;
    }
    trial->is_long = core_seconds(trial) >= LEAST_SECONDS * (double)count_cores(trial);
    return GK_OK;
}

/* Returns the type that one core would be at after those seconds, if it took the types in turn. */
static gk_type type_after(const gk_speed_trial *trial, double seconds)
{
    gk_type type = 0;
    while (type + 1 < GK_TYPE_ID_LIMIT && (seconds -= trial->n_weights[type] * trial->cpu_seconds[type]) >= 0)
        type++;
    return type;
}

/* The GPU gets as many batches at once as the run would give it, and the types share them as they share the CPU's
 * time. */
gk_status gk_trial_on_gpu(gk_speed_trial *trial, const gk_backend *gpu, gk_error *err)
{
    const gk_device_workers workers = gk_work_size_for_devices(trial->plan, gpu, trial->threads);
    sample samples[GK_MAX_THREADS] = {0};
    const double whole = core_seconds(trial), count = (double)workers.count;
    double on_one_core = 0, n_weights = 0, seconds;
    for (size_t i = 0; i < workers.count; i++) {
        const gk_type type = type_after(trial, whole * ((double)i + 0.5) / count);
        const double most_rows = whole / trial->cpu_seconds[type] / RUN_PER_TRIAL / count / COLUMNS;
        const size_t n_rows = gk_max((size_t)fmin(most_rows, (double)workers.n_bytes / (double)row_bytes(type)), 1);
        samples[i].tile = (gk_tile){.target_type = type, .n_rows = n_rows, .effort = trial->plan->effort};
        n_weights += (double)n_rows * COLUMNS;
        on_one_core += (double)n_rows * COLUMNS * trial->cpu_seconds[type];
    }
    GK_TRY(time_samples(gpu, samples, workers.count, 1, &seconds, err));

    const double n_cores = (double)count_cores(trial);
    const double n_spare = fmin(fmax(n_cores - round(n_weights / seconds / FEEDING_SPEED), 0),
                                (double)gk_work_most_spare_workers(trial->plan, workers.count));
    trial->n_spare_cores = (size_t)n_spare;
    trial->gpu_gains = on_one_core / seconds + n_spare >= LEAST_GAIN * n_cores;
    return GK_OK;
}
