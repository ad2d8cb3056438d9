/* Histograms of each tensor's weights, from a sample of a bounded size. */
#include "libgguf/base/checked.h"
#include "libgguf/base/options.h"
#include "libgguf/base/parallel.h"
#include "libgguf/rules/findings.h"
#include "quant/kernels/decode.h"
#include "quant/kernels/formats.h"

#include <ggufkit/deep.h>

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define RUN_WEIGHTS ((size_t)GK_SAMPLE_WEIGHTS / GK_SAMPLE_RUNS) /* a multiple of every block */

/* Chooses the narrowest bins that span the range, but none narrower than the spacing of the floats in it. */
static void choose_bins(gk_histogram *h)
{
    const double largest = fmax(fmax(-h->min, h->max), FLT_TRUE_MIN);
    for (h->exponent = ilogb(largest) - FLT_MANT_DIG;; h->exponent++) {
        h->first = floor(ldexp(h->min, -h->exponent));
        const double n_bins = floor(ldexp(h->max, -h->exponent)) - h->first + 1;
        if (n_bins <= GK_HISTOGRAM_BINS) {
            h->n_bins = (size_t)n_bins;
            return;
        }
    }
}

/* ---- One tensor ---- */

/* Moves the finite weights to the front, notes their range and their mean, and returns how many they are. */
static size_t keep_finite(float *weights, size_t n, gk_histogram *h)
{
    size_t n_finite = 0;
    float min = INFINITY;
    float max = -INFINITY;
    double sum = 0;
    for (size_t i = 0; i < n; i++) {
        const float weight = weights[i];
        if (!isfinite(weight))
            continue;
        weights[n_finite++] = weight;
        min = weight < min ? weight : min;
        max = weight > max ? weight : max;
        sum += weight;
    }
    *h = (gk_histogram){.n_read = n, .n_non_finite = n - n_finite};
    if (n_finite) {
        h->min = min;
        h->max = max;
        h->mean = sum / (double)n_finite;
    }
    return n_finite;
}

static void count_bins(const float *weights, size_t n, double share, gk_histogram *h)
{
    choose_bins(h);
    const double scale = ldexp(1, -h->exponent);
    const int64_t first = (int64_t)h->first;
    uint32_t counts[GK_HISTOGRAM_BINS] = {0};
    double squares = 0;
    for (size_t i = 0; i < n; i++) {
        const double scaled = weights[i] * scale; /* exact */
        const int64_t whole = (int64_t)scaled;
        counts[whole - (scaled < (double)whole) - first]++;
        squares += (weights[i] - h->mean) * (weights[i] - h->mean);
    }
    h->n_weights = (double)n * share;
    h->variance = squares / (double)n;
    for (size_t bin = 0; bin < h->n_bins; bin++)
        h->counts[bin] = counts[bin] * share;
}

static gk_status read_sample(const gk_model *model, const gk_tensor *tensor, float *weights, gk_error *err)
{
    if (tensor->n_weights <= GK_SAMPLE_WEIGHTS)
        return gk_decode_weights(model, tensor, 0, tensor->n_weights, weights, err);
    const uint64_t part = tensor->n_weights / GK_SAMPLE_RUNS;
    for (size_t run = 0; run < GK_SAMPLE_RUNS; run++) {
        const uint64_t start = run * part + (part - RUN_WEIGHTS) / 2;
        GK_TRY(gk_decode_weights(model, tensor, start - start % gk_type_block_weights(tensor->type), RUN_WEIGHTS,
                                 weights + run * RUN_WEIGHTS, err));
    }
    return GK_OK;
}

/* ---- A model ---- */

typedef struct sampling {
    const gk_model *model;
    gk_histogram *histograms;
    float *samples; /* one for each thread */
} sampling;

static gk_status sample_tensor(void *context, uint64_t index, size_t thread, gk_error *err)
{
    const sampling *s = context;
    const gk_tensor *tensor = gk_model_tensor(s->model, index);
    if (!gk_format_of(tensor->type) ||
        !gk_range_fits(tensor->offset, tensor->n_bytes, gk_model_shard_size(s->model, tensor->shard)))
        return GK_OK;
    float *weights = s->samples + thread * GK_SAMPLE_WEIGHTS;
    GK_TRY(read_sample(s->model, tensor, weights, err));
    gk_histogram *h = &s->histograms[index];
    const size_t n_finite = keep_finite(weights, gk_min(tensor->n_weights, GK_SAMPLE_WEIGHTS), h);
    if (n_finite)
        count_bins(weights, n_finite, (double)tensor->n_weights / (double)h->n_read, h);
    return GK_OK;
}

gk_status gk_sample_weights(const gk_model *model, const gk_deep_options *options, gk_histogram *histograms,
                            gk_findings *findings, gk_error *err)
{
    const size_t n_tensors = gk_model_tensor_count(model);
    memset(histograms, 0, n_tensors * sizeof *histograms);
    gk_deep_options ours;
    GK_TRY(gk_copy_options(&ours, sizeof ours, options, err));
    const size_t n_threads = gk_thread_count(ours.threads);
    sampling s = {model, histograms, malloc(n_threads * GK_SAMPLE_WEIGHTS * sizeof(float))};
    gk_status status = s.samples ? gk_run_tasks(n_tensors, n_threads, sample_tensor, &s, err) : gk_fail_memory(err);
    free(s.samples);

    for (size_t i = 0; status == GK_OK && findings && i < n_tensors; i++) {
        if (histograms[i].n_non_finite)
            gk_report(findings, GK_RULE_NON_FINITE, gk_at_tensor(model, gk_model_tensor(model, i)),
                      "NaN or infinity in %" PRIu64 " of the %" PRIu64 " weights that were read",
                      histograms[i].n_non_finite, histograms[i].n_read);
        status = gk_findings_check(findings, err);
    }
    if (status != GK_OK) /* how far the other threads got must not show */
        memset(histograms, 0, n_tensors * sizeof *histograms);
    return status;
}

/* ---- Several tensors ---- */

/* Adds the counts of `part` to `total`, whose bins must be at least as wide. */
static void add_counts(gk_histogram *total, const gk_histogram *part)
{
    for (size_t bin = 0; bin < part->n_bins; bin++) {
        const double wider = floor(ldexp(part->first + (double)bin, part->exponent - total->exponent));
        total->counts[(size_t)(wider - total->first)] += part->counts[bin];
    }
}

void gk_histogram_add(gk_histogram *total, const gk_histogram *part)
{
    const gk_histogram *either = total->n_bins ? total : part;
    gk_histogram sum = *either;
    if (total->n_bins && part->n_bins) {
        sum = (gk_histogram){.n_weights = total->n_weights + part->n_weights,
                             .min = fmin(total->min, part->min),
                             .max = fmax(total->max, part->max)};
        const double share = part->n_weights / sum.n_weights;
        const double gap = part->mean - total->mean;
        sum.mean = total->mean + share * gap;
        sum.variance = (1 - share) * (total->variance + share * gap * gap) + share * part->variance;
        choose_bins(&sum);
        add_counts(&sum, total);
        add_counts(&sum, part);
    }
    sum.n_read = total->n_read + part->n_read;
    sum.n_non_finite = total->n_non_finite + part->n_non_finite;
    *total = sum;
}
