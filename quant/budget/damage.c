/* Estimating what each type would do to a model, by encoding a few rows of one tensor. */
#include "quant/budget/budget.h"

#include "libgguf/base/checked.h"
#include "quant/feedback/feedback.h"
#include "quant/kernels/decode.h"
#include "quant/kernels/formats.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    SAMPLE_WEIGHTS = 1 << 15,
    LOGITS_ROWS = 256, /* a few columns cause most of the output matrix's damage, so it needs more rows */
    MAX_COLUMNS = 1 << 15,
    N_RUNS = 8, /* runs of neighbouring rows, since a read may be a request to a server */
    MAX_EXPERTS = 4,
};

/* Inside a layer, a column's importance counts up to this many times the median. The few above that are constant, or
 * large at a text's first token only, and tell little of the damage. */
#define IMPORTANCE_CAP 20

/* Damage grows faster than the relative error r, as r * (1 + EXCESS * r): a least-squares fit also shrinks a matrix. */
#define EXCESS 4

/* Rows of one matrix, or of one expert. */
typedef struct sample {
    const gk_plan *plan;
    const gk_step *step;
    size_t n_rows, n_columns;
    float *weights, *decoded;
    void *encoded;
    bool is_weighted, has_feedback;
    float *importance;       /* all ones, unless it is weighted */
    float *with_feedback;    /* what is left of the importance after error feedback */
    float *squares, *errors; /* of each column: the mean square of its weights, and of their errors */
    float cap;               /* the limit on importance */
} sample;

/* ---- Reading ---- */

static gk_status read_rows(sample *s, uint64_t expert, gk_error *err)
{
    const gk_tensor *tensor = s->step->source;
    const size_t run = (s->n_rows + N_RUNS - 1) / N_RUNS;
    const uint64_t gap = (tensor->shape[1] - s->n_rows) / N_RUNS;
    for (size_t i = 0, n_rows; i < s->n_rows; i += n_rows) {
        n_rows = s->n_columns == tensor->shape[0] ? gk_min(run, s->n_rows - i) : 1;
        const uint64_t row = expert * tensor->shape[1] + i + i / run * gap + gap / 2;
        GK_TRY(gk_decode_weights(s->plan->model, tensor, row * tensor->shape[0], n_rows * s->n_columns,
                                 s->weights + i * s->n_columns, err));
    }
    /* A weight that is not finite is left for the run to report, with its position. */
    for (size_t i = 0; i < s->n_rows * s->n_columns; i++)
        s->weights[i] = isfinite(s->weights[i]) ? s->weights[i] : 0;
    return GK_OK;
}

static gk_status read_importance(sample *s, uint64_t expert, gk_error *err)
{
    const gk_step *step = s->step;
    s->has_feedback = false;
    GK_TRY(gk_read_importance(s->plan, step, expert, s->n_columns, s->importance, &s->is_weighted, err));
    for (size_t i = 0; i < s->n_columns && !s->is_weighted; i++)
        s->importance[i] = 1;
    if (!s->is_weighted)
        return GK_OK;
    if (step->covariance && s->n_columns == step->source->shape[0])
        GK_TRY(gk_feedback_importance(s->plan, (size_t)(step - s->plan->steps), expert, s->with_feedback,
                                      &s->has_feedback, err));
    return GK_OK;
}

static int compare_floats(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

/* An expert that few tokens reached may have a median of zero. */
static float find_cap(const sample *s)
{
    float *sorted = memcpy(s->errors, s->importance, s->n_columns * sizeof *sorted);
    qsort(sorted, s->n_columns, sizeof *sorted, compare_floats);
    const float median = sorted[s->n_columns / 2];
    return median > 0 ? IMPORTANCE_CAP * median : INFINITY;
}

/* ---- Sums ---- */

/* Sets means[] to each column's mean of (weights - others)^2. With a `stride` of 0, `others` is a single row. */
static void mean_squares(const sample *s, const float *others, size_t stride, float *restrict means)
{
    const float share = 1 / (float)s->n_rows;
    memset(means, 0, s->n_columns * sizeof *means);
    for (size_t row = 0; row < s->n_rows; row++) {
        for (size_t i = 0; i < s->n_columns; i++) {
            const float difference = s->weights[row * s->n_columns + i] - others[row * stride + i];
            means[i] += share * difference * difference;
        }
    }
}

/* Without `importance` every column counts as 1. */
static double weigh(const sample *s, const float *values, const float *importance, float cap)
{
    double sum = 0;
    for (size_t i = 0; i < s->n_columns; i++)
        sum += (double)values[i] * (!importance ? 1 : importance[i] < cap ? importance[i] : cap);
    return sum;
}

static double ratio(double error, double whole)
{
    return whole > 0 ? error / whole : 0;
}

/* On a CPU, llama.cpp rounds a matrix's inputs to 8 bits, in blocks as long as the type's. One large input coarsens
 * all the others of its block, so a short block can be worth more than its bits suggest. */
static double input_error(const sample *s, gk_type type)
{
    const size_t block = gk_type_block_weights(type);
    double sum = 0;
    for (size_t first = 0; first < s->n_columns && gk_type_is_quantized(type); first += block) {
        float peak = 0;
        for (size_t i = first; i < first + block; i++)
            peak = s->importance[i] > peak ? s->importance[i] : peak;
        const float variance = peak / (127 * 127 * 12);
        for (size_t i = first; i < first + block; i++)
            sum += (double)s->squares[i] * (variance < s->importance[i] ? variance : s->importance[i]);
    }
    return sum;
}

/* ---- Damage ---- */

static gk_status add_damage(const sample *s, const gk_backend *backend, gk_sensitivity sensitivity, gk_option *option,
                            gk_error *err)
{
    const float *importance =
        s->has_feedback && gk_type_takes_feedback(option->type) ? s->with_feedback : s->importance;
    const gk_format *format = gk_format_of(option->type);
    const gk_tile tile = {.source_type = GK_TYPE_F32,
                          .target_type = option->type,
                          .source = s->weights,
                          .target = s->encoded,
                          .n_rows = s->n_rows,
                          .row_length = s->n_columns,
                          .importance = s->is_weighted && format->info.uses_importance ? importance : NULL,
                          .effort = GK_EFFORT_DEFAULT};
    float peak;
    GK_TRY(backend->encode(backend, &tile, &peak, err));
    format->decode(s->encoded, s->decoded, s->n_rows * s->n_columns / gk_type_block_weights(option->type));
    mean_squares(s, s->decoded, s->n_columns, s->errors);

    const double plain = ratio(weigh(s, s->errors, NULL, 0), weigh(s, s->squares, NULL, 0));
    const double whole = weigh(s, s->squares, s->importance, s->cap);
    const double relative = ratio(weigh(s, s->errors, importance, s->cap), whole);
    const double excess = 1 + EXCESS * plain;
    const double inputs = input_error(s, option->type);
    option->damage += sensitivity.relative * (relative * excess + ratio(inputs, whole)) +
                      sensitivity.lookup * plain * excess +
                      sensitivity.logits * (weigh(s, s->errors, importance, INFINITY) * excess + inputs);
    return GK_OK;
}

static gk_status measure(sample *s, const gk_backend *backend, gk_sensitivity sensitivity, gk_option_set *set,
                         gk_error *err)
{
    /* Each expert with a covariance costs a factorisation. */
    const uint64_t n_experts = s->step->source->shape[2];
    const uint64_t n_sampled = gk_min(n_experts, s->step->covariance ? MAX_EXPERTS / 2 : MAX_EXPERTS);
    for (uint64_t i = 0; i < n_sampled; i++) {
        const uint64_t expert = (2 * i + 1) * n_experts / (2 * n_sampled);
        GK_TRY(read_rows(s, expert, err));
        GK_TRY(read_importance(s, expert, err));
        s->cap = find_cap(s);
        memset(s->errors, 0, s->n_columns * sizeof *s->errors);
        mean_squares(s, s->errors, 0, s->squares);
        for (gk_option *option = set->options; option < set->options + set->count; option++) {
            if (option->type != s->step->source->type)
                GK_TRY(add_damage(s, backend, sensitivity, option, err));
        }
    }
    /* The damage is not a number if the weights overflow the type. */
    for (gk_option *option = set->options; option < set->options + set->count; option++)
        option->damage = isfinite(option->damage) ? option->damage / (double)n_sampled : 1e6;
    return GK_OK;
}

gk_status gk_measure_damage(const gk_plan *plan, const gk_backend *backend, gk_sensitivity sensitivity,
                            gk_option_set *set, gk_error *err)
{
    const gk_step *step = &plan->steps[set->step];
    sample s = {.plan = plan, .step = step, .n_columns = gk_min(step->source->shape[0], MAX_COLUMNS)};
    const size_t n_tiles = gk_max(1, SAMPLE_WEIGHTS / GK_TILE_ROW_MULTIPLE / s.n_columns);
    s.n_rows = gk_max(n_tiles * GK_TILE_ROW_MULTIPLE, sensitivity.logits > 0 ? LOGITS_ROWS : 0);
    s.n_rows = gk_min(s.n_rows, step->source->shape[1]);

    const size_t n_weights = s.n_rows * s.n_columns;
    if (!(s.weights = calloc(3 * n_weights + 3 * s.n_columns + step->source->shape[0], sizeof *s.weights)))
        return gk_fail_memory(err);
    s.decoded = s.weights + n_weights;
    s.encoded = s.decoded + n_weights;
    s.importance = s.decoded + 2 * n_weights;
    s.with_feedback = s.importance + step->source->shape[0];
    s.squares = s.with_feedback + s.n_columns;
    s.errors = s.squares + s.n_columns;
    const gk_status status = measure(&s, backend, sensitivity, set, err);
    free(s.weights);
    return status;
}
