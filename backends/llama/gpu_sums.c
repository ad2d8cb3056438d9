/* Sums of outer products, on a GPU. */
#include "backends/llama/gpu.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#define SUBJECT "a covariance"

/* The most error in a sum, as a share of the most that its two columns allow it to be. Kernels may round the rows to 11
 * bits, which gives up to 0.2%. */
#define MOST_ERROR 0.01

/* A column whose squares are a smaller share than this of the largest column's may be lost in F16. */
#define NEGLIGIBLE 1e-10

enum {
    TENSORS_PER_BAND = 6,
    PEAK_EXPONENT = 12, /* rows are scaled to this, since kernels may hold them in F16 */
    MOST_EXPONENT = 60, /* of that scale, whose square must be a float */
};

struct gk_gpu_sums {
    gk_llama_gpu *gpu;
    size_t length, n_bands;
    struct ggml_context *context; /* a tensor for each band */
    ggml_backend_buffer_t buffer;
    const char *failure;

    bool has_rows;
    float *probe;    /* random signs, over the size that each column had in the first rows */
    double *squares; /* the diagonal that is to be expected */
    double *probed;  /* likewise, the sums times the probe */
};

static size_t band_end(const gk_gpu_sums *sums, size_t first)
{
    return first + GK_BAND_ROWS < sums->length ? first + GK_BAND_ROWS : sums->length;
}

static void free_sums(gk_gpu_sums *sums)
{
    sums->gpu->sum_bytes -= sums->buffer ? ggml_backend_buffer_get_size(sums->buffer) : 0;
    ggml_backend_buffer_free(sums->buffer);
    ggml_free(sums->context);
    free(sums->probe);
    free(sums->squares);
    free(sums);
}

/* Three forms of the rows, and two of a band's products. */
static uint64_t graph_bytes(size_t length)
{
    return (uint64_t)5 * GK_BAND_ROWS * length * sizeof(float);
}

gk_gpu_sums *gk_gpu_sums_start(gk_llama_gpu *gpu, size_t length)
{
    gk_gpu_sums *sums = gpu->backend && !gpu->sums_failed ? malloc(sizeof *sums) : NULL;
    if (!sums)
        return NULL;
    const size_t n_bands = (length + GK_BAND_ROWS - 1) / GK_BAND_ROWS;
    *sums = (gk_gpu_sums){gpu,
                          length,
                          n_bands,
                          gk_llama_gpu_context(n_bands, false),
                          .probe = calloc(length, sizeof(float)),
                          .squares = calloc(2 * length, sizeof(double))};
    if (sums->context && sums->probe && sums->squares && graph_bytes(length) <= gpu->max_buffer) {
        for (size_t first = 0, end; first < length; first = end) {
            end = band_end(sums, first);
            ggml_set_name(ggml_new_tensor_2d(sums->context, GGML_TYPE_F32, (int64_t)end, (int64_t)(end - first)),
                          "gk_band");
        }
        sums->buffer = gk_llama_gpu_hold(gpu, sums->context, &gpu->sum_bytes);
    }
    if (!sums->buffer) {
        gk_llama_gpu_decline(gpu, SUBJECT, GK_NO_ROOM);
        free_sums(sums);
        return NULL;
    }
    sums->probed = sums->squares + length;
    ggml_backend_buffer_clear(sums->buffer, 0);
    return sums;
}

/* ---- Adding ---- */

static void make_probe(gk_gpu_sums *sums)
{
    double mean = 0;
    for (size_t i = 0; i < sums->length; i++)
        mean += sums->squares[i] / (double)sums->length;
    gk_random_signs(sums->probe, sums->length);
    for (size_t i = 0; i < sums->length && mean > FLT_MIN; i++)
        sums->probe[i] /= (float)sqrt(sums->squares[i] + mean / (double)sums->length);
}

/* Returns the largest magnitude in the rows. */
static float expect(gk_gpu_sums *sums, const float *rows, size_t n_rows)
{
    const size_t length = sums->length;
    float peak = 0;
    for (const float *row = rows; row < rows + n_rows * length; row += length) {
        for (size_t i = 0; i < length; i++) {
            sums->squares[i] += (double)row[i] * row[i];
            peak = fabsf(row[i]) > peak ? fabsf(row[i]) : peak;
        }
    }
    if (!sums->has_rows)
        make_probe(sums);
    sums->has_rows = true;
    for (const float *row = rows; row < rows + n_rows * length; row += length) {
        const double gain = gk_dot(row, sums->probe, length);
        for (size_t i = 0; i < length; i++)
            sums->probed[i] += gain * row[i];
    }
    return peak;
}

static const char *add(gk_gpu_sums *sums, struct ggml_context *context, struct ggml_cgraph *graph, const float *rows,
                       size_t n_rows)
{
    int exponent = 0;
    frexpf(expect(sums, rows, n_rows), &exponent);
    exponent = PEAK_EXPONENT - exponent;
    const float scale = ldexpf(1, abs(exponent) <= MOST_EXPONENT ? exponent : 0);

    struct ggml_tensor *input = ggml_new_tensor_2d(context, GGML_TYPE_F32, (int64_t)sums->length, (int64_t)n_rows);
    ggml_set_input(input);
    struct ggml_tensor *columns = ggml_cont(context, ggml_transpose(context, ggml_scale(context, input, scale)));
    const size_t stride = columns->nb[1];
    for (struct ggml_tensor *band = ggml_get_first_tensor(sums->context); band;
         band = ggml_get_next_tensor(sums->context, band)) {
        const size_t first = (size_t)(band->ne[0] - band->ne[1]);
        struct ggml_tensor *products = gk_summed_exactly(
            ggml_mul_mat(context, ggml_view_2d(context, columns, columns->ne[0], band->ne[0], stride, 0),
                         ggml_view_2d(context, columns, columns->ne[0], band->ne[1], stride, first * stride)));
        ggml_build_forward_expand(graph,
                                  ggml_add_inplace(context, band, ggml_scale(context, products, 1 / (scale * scale))));
    }
    const char *cause = gk_llama_gpu_plan(sums->gpu, graph, graph_bytes(sums->length));
    if (cause)
        return cause;
    ggml_backend_tensor_set(input, rows, 0, ggml_nbytes(input));
    return ggml_backend_graph_compute(sums->gpu->backend, graph) == GGML_STATUS_SUCCESS ? NULL : GK_RUN_FAILED;
}

void gk_gpu_sums_add(gk_gpu_sums *sums, const float *rows, size_t n_rows)
{
    if (sums->failure)
        return;
    const size_t n_tensors = TENSORS_PER_BAND * (sums->n_bands + 1);
    struct ggml_context *context = gk_llama_gpu_context(n_tensors, true);
    sums->failure =
        context ? add(sums, context, ggml_new_graph_custom(context, n_tensors, false), rows, n_rows) : "out of memory";
    ggml_free(context);
}

/* ---- Ending ---- */

/* Takes what the bands hold away from what was expected, and compares what is left. NaN fails each comparison. */
static bool is_right(gk_gpu_sums *sums, const float *bands)
{
    double floor = FLT_MIN, probe_squares = 0;
    for (size_t i = 0; i < sums->length; i++)
        floor = fmax(floor, NEGLIGIBLE * sums->squares[i]);
    bool right = true;
    const float *row = bands;
    for (size_t i = 0; i < sums->length; row += band_end(sums, i - i % GK_BAND_ROWS), i++) {
        sums->probed[i] -= gk_dot(row, sums->probe, i + 1);
        for (size_t earlier = 0; earlier < i; earlier++)
            sums->probed[earlier] -= (double)row[earlier] * sums->probe[i];
        right &= fabs(row[i] - sums->squares[i]) <= MOST_ERROR * sums->squares[i] + floor;
        probe_squares += (double)sums->probe[i] * sums->probe[i] * (sums->squares[i] + floor);
    }
    for (size_t i = 0; i < sums->length; i++)
        right &= fabs(sums->probed[i]) <= MOST_ERROR * sqrt((sums->squares[i] + floor) * probe_squares);
    return right;
}

bool gk_gpu_sums_end(gk_gpu_sums *sums, float *bands)
{
    if (bands && !sums->failure) {
        float *next = bands;
        for (struct ggml_tensor *band = ggml_get_first_tensor(sums->context); band;
             next += ggml_nelements(band), band = ggml_get_next_tensor(sums->context, band))
            ggml_backend_tensor_get(band, next, 0, ggml_nbytes(band));
        sums->failure = is_right(sums, bands) ? NULL : GK_WRONG_RESULT;
    }
    const bool is_sound = !sums->failure || gk_llama_gpu_decline(sums->gpu, SUBJECT, sums->failure);
    sums->gpu->sums_failed |= !is_sound;
    free_sums(sums);
    return is_sound;
}
