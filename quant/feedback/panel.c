#include "quant/feedback/panel.h"

#include "libgguf/base/checked.h"
#include "quant/importance/blas.h"
#include "quant/kernels/decode.h"
#include "quant/kernels/formats.h"

#include <stdlib.h>
#include <string.h>

/* The errors of this many turns are passed on to the rest of the row in one product. Every block divides it. */
#define SPAN 256

/* A row may be on the type's grid already if its first block has less squared error than this share of its squares. */
#define GRID_ERROR 1e-4f

/* Such a row is encoded without feedback if that divides its squared error by this. An ordinary row's falls far
 * less. */
#define GRID_GAIN 8

typedef struct work {
    const gk_panel *panel;
    const gk_blas *blas;
    gk_type type;
    size_t block;                       /* weights */
    float staged[GK_PANEL_ROWS * SPAN]; /* one block of each row, by column */
    uint8_t encoded[GK_PANEL_ROWS * SPAN];
    float rows[]; /* by turn: the weights as corrected so far, and once they are rounded their errors */
} work;

/* Rounds the block whose turns start at `first`, and replaces its weights by what rounding lost of them. */
static gk_status round_block(work *w, size_t first, uint8_t *target, gk_error *err)
{
    const gk_factor *f = w->panel->factor;
    const size_t start = f->columns[first] / w->block * w->block;
    uint8_t columns[SPAN] = {0};
    for (size_t turn = 0; turn < w->block; turn++)
        columns[turn] = (uint8_t)(f->columns[first + turn] - start);
    for (size_t row = 0; row < w->panel->n_rows; row++) {
        for (size_t turn = 0; turn < w->block; turn++)
            w->staged[row * w->block + columns[turn]] = w->rows[row * f->n + first + turn];
    }

    const gk_feedback feedback = {.columns = columns, .carry = f->carry + first * (f->n + 1), .stride = f->n};
    const gk_tile tile = {.source_type = GK_TYPE_F32,
                          .target_type = w->type,
                          .source = w->staged,
                          .target = w->encoded,
                          .n_rows = w->panel->n_rows,
                          .row_length = w->block,
                          .importance = f->importance + start,
                          .effort = w->panel->effort,
                          .feedback = &feedback};
    float peak;
    GK_TRY(w->panel->backend->encode(w->panel->backend, &tile, &peak, err));

    gk_format_of(w->type)->decode(w->encoded, w->staged, tile.n_rows);
    const size_t n_bytes = gk_type_block_bytes(w->type);
    for (size_t row = 0; row < tile.n_rows; row++) {
        memcpy(target + gk_bytes_of(w->type, row * f->n + start), w->encoded + row * n_bytes, n_bytes);
        for (size_t turn = 0; turn < w->block; turn++)
            w->rows[row * f->n + first + turn] -= w->staged[row * w->block + columns[turn]];
    }
    return GK_OK;
}

/* Turns those losses into errors: what each weight lost after the earlier ones in its block had corrected it. */
static void find_errors(work *w, size_t first)
{
    const gk_factor *f = w->panel->factor;
    w->blas->cblas_strsm(GK_BLAS_ROW_MAJOR, GK_BLAS_RIGHT, GK_BLAS_UPPER, GK_BLAS_PLAIN, GK_BLAS_NON_UNIT,
                         (int)w->panel->n_rows, (int)w->block, 1, f->carry + first * (f->n + 1), (int)f->n,
                         w->rows + first, (int)f->n);
}

/* Corrects the turns from `middle` to `end` for the errors of those from `first` to `middle`. */
static void correct(work *w, size_t first, size_t middle, size_t end)
{
    const gk_factor *f = w->panel->factor;
    const int n = (int)f->n;
    if (middle < end)
        w->blas->cblas_sgemm(GK_BLAS_ROW_MAJOR, GK_BLAS_PLAIN, GK_BLAS_PLAIN, (int)w->panel->n_rows,
                             (int)(end - middle), (int)(middle - first), -1, w->rows + first, n,
                             f->carry + first * f->n + middle, n, 1, w->rows + middle, n);
}

static gk_status round_rows(work *w, void *target, gk_error *err)
{
    const gk_factor *f = w->panel->factor;
    for (size_t row = 0; row < w->panel->n_rows; row++) {
        for (size_t turn = 0; turn < f->n; turn++)
            w->rows[row * f->n + turn] = w->panel->weights[row * f->n + f->columns[turn]];
    }
    for (size_t span = 0; span < f->n; span += SPAN) {
        const size_t end = gk_min(span + SPAN, f->n);
        for (size_t first = span; first < end; first += w->block) {
            GK_TRY(round_block(w, first, target, err));
            find_errors(w, first);
            correct(w, first, first + w->block, end);
        }
        correct(w, span, end, f->n);
    }
    return GK_OK;
}

static float sum_of_squares(const float *values, size_t count)
{
    float sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i] * values[i];
    return sum;
}

/* The first block of a row is the only one that was fitted to its weights as they came. */
static bool starts_on_grid(const work *w, size_t row)
{
    const gk_factor *f = w->panel->factor;
    const float *weights = w->panel->weights + row * f->n + f->columns[0] / w->block * w->block;
    return sum_of_squares(w->rows + row * f->n, w->block) < GRID_ERROR * sum_of_squares(weights, w->block);
}

static float squared_error(work *w, const uint8_t *blocks, const float *weights)
{
    float sum = 0;
    for (size_t first = 0; first < w->panel->factor->n; first += w->block) {
        gk_format_of(w->type)->decode(blocks + gk_bytes_of(w->type, first), w->staged, 1);
        for (size_t i = 0; i < w->block; i++)
            w->staged[i] -= weights[first + i];
        sum += sum_of_squares(w->staged, w->block);
    }
    return sum;
}

/* Weights that were on a grid before they were stored as BF16 or F16 leave small errors. Passing those on moves the
 * later blocks off the grid, and the encoder then misses it. So such rows are also encoded with no feedback. */
static gk_status keep_rows_on_grid(work *w, uint8_t *target, gk_error *err)
{
    const gk_panel *panel = w->panel;
    const size_t n = panel->factor->n;
    bool on_grid[GK_PANEL_ROWS] = {false};
    bool any = false;
    for (size_t row = 0; row < panel->n_rows; row++)
        any |= on_grid[row] = starts_on_grid(w, row);
    if (!any)
        return GK_OK;

    const gk_tile tile = {.source_type = GK_TYPE_F32,
                          .target_type = w->type,
                          .source = panel->weights,
                          .target = w->rows,
                          .n_rows = panel->n_rows,
                          .row_length = n,
                          .importance = panel->factor->importance,
                          .effort = panel->effort};
    float peak;
    GK_TRY(panel->backend->encode(panel->backend, &tile, &peak, err));
    const size_t row_bytes = gk_bytes_of(w->type, n);
    for (size_t row = 0; row < panel->n_rows; row++) {
        const uint8_t *plain = (const uint8_t *)tile.target + row * row_bytes;
        uint8_t *fed = target + row * row_bytes;
        const float *weights = panel->weights + row * n;
        if (on_grid[row] && GRID_GAIN * squared_error(w, plain, weights) < squared_error(w, fed, weights))
            memcpy(fed, plain, row_bytes);
    }
    return GK_OK;
}

gk_status gk_panel_encode(const gk_panel *panel, gk_type type, void *target, gk_error *err)
{
    const gk_blas *blas;
    GK_TRY(gk_blas_load(&blas, err));
    work *w = calloc(1, sizeof *w + panel->n_rows * panel->factor->n * sizeof(float));
    if (!w)
        return gk_fail_memory(err);
    w->panel = panel;
    w->blas = blas;
    w->type = type;
    w->block = gk_type_block_weights(type);
    gk_status status = round_rows(w, target, err);
    if (status == GK_OK)
        status = keep_rows_on_grid(w, target, err);
    free(w);
    return status;
}
