/* Short trials of a plan's own types on generated weights, which tell whether a GPU would make its run quicker. */
#ifndef GK_QUANT_RUN_TRIAL_H
#define GK_QUANT_RUN_TRIAL_H

#include "libgguf/container/types.h"
#include "quant/plan/plan.h"

typedef struct gk_speed_trial {
    const gk_plan *plan;
    size_t threads; /* as the run was given them */

    /* For each type, how many weights the run encodes to it, and the seconds that one core takes for one weight. */
    double n_weights[GK_TYPE_ID_LIMIT], cpu_seconds[GK_TYPE_ID_LIMIT];
    bool is_long; /* so long on the CPU that starting a GPU could pay */

    bool gpu_gains;
    size_t n_spare_cores; /* that feeding the GPU leaves for encoding */
} gk_speed_trial;

/* Takes a few milliseconds, and sets the fields up to `is_long`. */
gk_status gk_trial_on_cpu(const gk_plan *plan, const gk_backend *cpu, size_t threads, gk_speed_trial *trial,
                          gk_error *err);

/* Sets the rest, for a run that is long. The GPU must have been prepared for the plan's types. */
gk_status gk_trial_on_gpu(gk_speed_trial *trial, const gk_backend *gpu, gk_error *err);

#endif
