#include "quant/measure/input_sums.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"
#include "libgguf/base/parallel.h"
#include "quant/importance/covariance.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_VALUE 1e14F /* 2^32 squares of it add up to less than FLT_MAX */

enum {
    PANEL_ROWS = GK_BAND_ROWS,   /* a thread's task; bands take half the memory of a square */
    PENDING_ROWS = GK_BAND_ROWS, /* the depth of each product, however few rows a batch gives an expert */
};

static uint64_t count_panels(uint64_t length)
{
    return (length + PANEL_ROWS - 1) / PANEL_ROWS;
}

static uint64_t panel_start(uint64_t panel)
{
    return gk_triangle(panel) * PANEL_ROWS * PANEL_ROWS;
}

static uint64_t panel_width(uint64_t length, uint64_t panel)
{
    return gk_min((panel + 1) * PANEL_ROWS, length);
}

static uint64_t count_values(uint64_t length)
{
    const uint64_t whole = length / PANEL_ROWS;
    return panel_start(whole) + length % PANEL_ROWS * length;
}

uint64_t gk_input_sums_bytes(uint64_t length)
{
    return (count_values(length) + PENDING_ROWS * length) * sizeof(float) + 2 * length * sizeof(double);
}

gk_status gk_input_sums_start(gk_input_sums *sums, gk_error *err)
{
    sums->squares = calloc(2 * sums->length, sizeof *sums->squares);
    if (sums->blas)
        sums->panels = calloc(count_values(sums->length) + PENDING_ROWS * sums->length, sizeof *sums->panels);
    if (!sums->squares || (sums->blas && !sums->panels))
        return gk_fail_memory(err);
    sums->values = sums->squares + sums->length;
    sums->pending = sums->blas ? sums->panels + count_values(sums->length) : NULL;
    sums->on_gpu = sums->blas ? sums->runner->start_sums(sums->running, sums->length) : NULL;
    return GK_OK;
}

void gk_input_sums_free(gk_input_sums *sums)
{
    if (sums->on_gpu)
        sums->runner->end_sums(sums->on_gpu, NULL);
    free(sums->squares);
    free(sums->panels);
    *sums = (gk_input_sums){0};
}

/* The widest go first, so that the threads end together. */
static gk_status update_panel(void *context, uint64_t index, size_t thread, gk_error *err)
{
    (void)thread, (void)err;
    const gk_input_sums *sums = context;
    const uint64_t panel = count_panels(sums->length) - 1 - index;
    const int first = (int)(panel * PANEL_ROWS);
    const int width = (int)panel_width(sums->length, panel);
    const int depth = (int)sums->n_pending;
    const int stride = (int)sums->length;
    const float *band = sums->pending + first;
    float *products = sums->panels + panel_start(panel);
    if (first > 0)
        sums->blas->cblas_sgemm(GK_BLAS_ROW_MAJOR, GK_BLAS_TRANSPOSED, GK_BLAS_PLAIN, width - first, first, depth, 1,
                                band, stride, sums->pending, stride, 1, products, width);
    sums->blas->cblas_ssyrk(GK_BLAS_ROW_MAJOR, GK_BLAS_LOWER, GK_BLAS_TRANSPOSED, width - first, depth, 1, band, stride,
                            1, products + first, width);
    return GK_OK;
}

static void flush(gk_input_sums *sums)
{
    if (sums->n_pending > 0 && sums->on_gpu)
        sums->runner->add_sums(sums->on_gpu, sums->pending, sums->n_pending);
    else if (sums->n_pending > 0)
        gk_run_tasks(count_panels(sums->length), gk_min(sums->threads, GK_BLAS_MOST_THREADS), update_panel, sums, NULL);
    sums->n_pending = 0;
}

bool gk_input_sums_add(gk_input_sums *sums, const float *row, float weight)
{
    unsigned n_sound = 0;
    for (size_t i = 0; i < sums->length; i++) {
        n_sound += fabsf(row[i]) <= LARGEST_VALUE;
        sums->squares[i] += (double)row[i] * row[i];
        sums->values[i] += row[i];
    }
    sums->count++;
    if (sums->pending) {
        float *pending = sums->pending + sums->n_pending++ * sums->length;
        const float gain = sqrtf(weight);
        for (size_t i = 0; i < sums->length; i++)
            pending[i] = gain * row[i];
    }
    if (sums->n_pending == PENDING_ROWS)
        flush(sums);
    return n_sound == sums->length;
}

bool gk_input_sums_finish(gk_input_sums *sums)
{
    flush(sums);
    gk_gpu_sums *on_gpu = sums->on_gpu;
    sums->on_gpu = NULL;
    return !on_gpu || sums->runner->end_sums(on_gpu, sums->panels);
}

const float *gk_input_sums_triangle(gk_input_sums *sums)
{
    for (size_t row = 0; row < sums->length; row++) { /* each moves toward the start */
        const size_t panel = row / PANEL_ROWS;
        const float *from = sums->panels + panel_start(panel) + row % PANEL_ROWS * panel_width(sums->length, panel);
        memmove(sums->panels + gk_triangle(row), from, (row + 1) * sizeof *from);
    }
    return sums->panels;
}
