#include "quant/feedback/factor.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/parallel.h"
#include "quant/feedback/feedback.h"
#include "quant/feedback/inputs.h"
#include "quant/importance/blas.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Damping keeps feedback from trusting the calibration text too far. These were chosen by the error of a layer's
 * outputs in SmolLM2-1.7B, on prose and code that calibration had not seen. With less, both errors are larger. Each is
 * a share: */
#define OWN_DAMPING 0.6f    /* of a column's own mean square */
#define SAMPLE_DAMPING 0.1f /* of the same, times the columns over the inputs */
#define COMMON_DAMPING 0.3f /* of the typical column's */

/* With fewer inputs than this for each column, a covariance is mostly chance. */
#define LEAST_INPUTS 0.25f

/* A column whose pivot is under this many times its damping has next to nothing that the later columns lack. If most
 * columns are so, the covariance is singular: its rank is under about a sixtieth of its size. */
#define LEAST_PIVOT 1.03f

/* What the factors of all threads may take together. */
#define SHARED_FACTOR_BYTES ((uint64_t)1 << 30)

/* What is added to the diagonal: `own` times a column's value, and `common`. */
typedef struct damping {
    float own, common;
} damping;

/* The geometric mean, which the few huge activations of most models do not sway, as they would the plain one. */
static float typical(const float *values, size_t n)
{
    double sum = 0;
    size_t count = 0;
    for (size_t i = 0; i < n; i++) {
        if (values[i] > 0) {
            sum += log((double)values[i]);
            count++;
        }
    }
    return count ? (float)exp(sum / (double)count) : 0;
}

/* Fills the lower triangle with the mean products, in the reverse order of the turns. The Cholesky factor of that
 * matrix, inverted and reversed again, is U. This leaves each column's damping in f->importance. */
static gk_status load(gk_factor *f, const gk_plan *plan, const gk_tensor *covariance, uint64_t expert, float count,
                      damping added, gk_error *err)
{
    const size_t n = f->n;
    uint32_t *places = malloc(n * sizeof *places);
    float *sums = malloc(n * sizeof *sums);
    gk_status status = places && sums ? GK_OK : gk_fail_memory(err);
    for (size_t turn = 0; turn < n && places; turn++)
        places[f->columns[turn]] = (uint32_t)(n - 1 - turn);

    const float per_input = 1 / count;
    for (size_t row = 0; row < n && places && sums; row++) {
        status = gk_calibration_read_row(plan->calibration, covariance, expert, row, sums, err);
        if (status != GK_OK)
            break;
        const size_t a = places[row];
        for (size_t column = 0; column < row; column++) {
            const size_t b = places[column];
            f->carry[a > b ? a * n + b : b * n + a] = sums[column] * per_input;
        }
        f->importance[row] = sums[row] * per_input * added.own + added.common;
        f->carry[a * n + a] = sums[row] * per_input + f->importance[row];
    }
    free(places);
    free(sums);
    return status;
}

/* Leaves the Cholesky factor in f->carry, and sets the rest. */
static gk_status decompose(gk_factor *f, const gk_blas *blas, const gk_plan *plan, size_t step, uint64_t expert,
                           gk_error *err)
{
    const gk_tensor *covariance = plan->steps[step].covariance;
    const size_t n = f->n = plan->steps[step].source->shape[0];
    f->columns = malloc(n * sizeof *f->columns);
    f->importance = malloc(n * sizeof *f->importance);
    if (!f->columns || !f->importance)
        return gk_fail_memory(err);
    float count;
    GK_TRY(gk_calibration_read_sums(plan->calibration, covariance, expert, n, &count, f->importance, err));
    f->state = count > 0 ? GK_FACTOR_FEW_INPUTS : GK_FACTOR_UNREACHED;
    if (count < LEAST_INPUTS * (float)n)
        return GK_OK;

    const damping added = {OWN_DAMPING + SAMPLE_DAMPING * (float)n / count,
                           COMMON_DAMPING * typical(f->importance, n) / count};
    GK_TRY(gk_order_columns(f->importance, n, f->columns, err));
    if (!(f->carry = calloc(n * n, sizeof *f->carry)))
        return gk_fail(err, GK_ERR_MEMORY, "out of memory for a covariance of %zu MiB", n * n * sizeof(float) >> 20);
    GK_TRY(load(f, plan, covariance, expert, count, added, err));

    int failed;
    const int size = (int)n;
    blas->spotrf_("U", &size, f->carry, &size, &failed, 1);
    size_t n_dependent = 0;
    for (size_t turn = 0; turn < n && !failed; turn++) {
        const float root = f->carry[(n - 1 - turn) * (n + 1)];
        float *importance = &f->importance[f->columns[turn]];
        n_dependent += root * root < LEAST_PIVOT * *importance;
        *importance = root * root;
        failed = !isnormal(*importance);
    }
    f->state = !failed && 2 * n_dependent < n ? GK_FACTOR_USABLE : GK_FACTOR_SINGULAR;
    return GK_OK;
}

static void invert(gk_factor *f, const gk_blas *blas)
{
    const size_t n = f->n;
    int failed;
    const int size = (int)n;
    blas->strtri_("U", "N", &size, f->carry, &size, &failed, 1, 1);
    for (size_t i = 0, j = n * n - 1; i < j; i++, j--) {
        const float swapped = f->carry[i];
        f->carry[i] = f->carry[j];
        f->carry[j] = swapped;
    }
    for (size_t turn = 0; turn < n; turn++) {
        float *row = f->carry + turn * n;
        const float gain = 1 / row[turn];
        for (size_t later = turn + 1; later < n; later++) {
            row[later] *= gain;
            failed |= !(fabsf(row[later]) < 1e6f);
        }
        row[turn] = 1;
    }
    if (failed)
        f->state = GK_FACTOR_SINGULAR;
}

gk_status gk_factor_make(gk_factor *factor, const gk_plan *plan, size_t step, uint64_t expert, gk_error *err)
{
    *factor = (gk_factor){0};
    const gk_blas *blas;
    GK_TRY(gk_blas_load(&blas, err));
    GK_TRY(decompose(factor, blas, plan, step, expert, err));
    if (factor->state == GK_FACTOR_USABLE)
        invert(factor, blas);
    return GK_OK;
}

void gk_factor_free(gk_factor *factor)
{
    free(factor->columns);
    free(factor->importance);
    free(factor->carry);
}

size_t gk_feedback_threads(size_t asked)
{
    return gk_min(gk_thread_count(asked), GK_BLAS_MOST_THREADS);
}

gk_status gk_feedback_share_threads(const gk_plan *plan, size_t *threads, gk_error *err)
{
    uint64_t n = 0;
    for (const gk_step *step = plan->steps; step < plan->steps + plan->n_steps; step++)
        n = step->covariance ? gk_max(n, step->source->shape[0]) : n;
    if (n == 0)
        return GK_OK;
    const gk_blas *blas;
    GK_TRY(gk_blas_load(&blas, err));
    const size_t all = gk_feedback_threads(*threads);
    const bool each_has_room = all * n * n * sizeof(float) <= SHARED_FACTOR_BYTES;
    blas->openblas_set_num_threads(each_has_room ? 1 : (int)all);
    *threads = each_has_room ? all : 1;
    return GK_OK;
}

gk_status gk_feedback_importance(const gk_plan *plan, size_t step, uint64_t expert, float *importance, bool *usable,
                                 gk_error *err)
{
    const gk_blas *blas;
    GK_TRY(gk_blas_load(&blas, err));
    gk_factor factor = {0};
    const gk_status status = decompose(&factor, blas, plan, step, expert, err);
    *usable = status == GK_OK && factor.state == GK_FACTOR_USABLE;
    if (*usable)
        memcpy(importance, factor.importance, factor.n * sizeof *importance);
    gk_factor_free(&factor);
    return status;
}
