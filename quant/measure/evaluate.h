/* What evaluating offers beyond <ggufkit/measure.h>. */
#ifndef GK_QUANT_MEASURE_EVALUATE_H
#define GK_QUANT_MEASURE_EVALUATE_H

#include <ggufkit/measure.h>

/* The base's predictions are kept in a handover's file that is named for `path`. */
typedef struct gk_kept_predictions {
    const char *path;
    uint64_t key; /* a digest of the base; a file with another is replaced */

    /* Is called as each result is set. */
    gk_status (*take)(void *context, size_t index, gk_error *err);
    void *context;
} gk_kept_predictions;

/* As gk_evaluate_each(), which is this with a NULL `kept`. The base runs only if its predictions are not kept. */
gk_status gk_evaluate_keeping(const gk_runner *runner, const gk_model *base, const gk_model *const *models,
                              size_t n_models, const char *text_path, const gk_measure_options *options,
                              gk_evaluation *const *results, const gk_kept_predictions *kept, gk_error *err);

#endif
