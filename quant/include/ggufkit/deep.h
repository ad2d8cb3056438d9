/* Checking a model's weights. <ggufkit/check.h> has the rules that read only its headers. */
#ifndef GGUFKIT_DEEP_H
#define GGUFKIT_DEEP_H

#include <ggufkit/findings.h>
#include <ggufkit/gguf.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Zero it, set `size`, and then set what is wanted. */
typedef struct gk_deep_options {
    size_t size;    /* sizeof(gk_deep_options) */
    size_t threads; /* 0 is one for each CPU that this process may use */
} gk_deep_options;

/* Reads every tensor, and adds findings on tensors that are not finite or are all zeros, and on files that end in
 * zeros. It skips a tensor of an unknown type, which gk_check_headers() reports. The findings are the same for any
 * number of threads. `options` may be NULL. It fails only if a file cannot be read or memory runs out. */
GK_API gk_status gk_check_weights(const gk_model *model, const gk_deep_options *options, gk_findings *findings,
                                  gk_error *err);

/* ---- Histograms ---- */

enum {
    GK_HISTOGRAM_BINS = 64,

    /* A tensor with more than GK_SAMPLE_WEIGHTS weights is cut into GK_SAMPLE_RUNS equal parts, and a run is read from
     * the middle of each. There are few runs because each costs a seek or a request. */
    GK_SAMPLE_WEIGHTS = 1 << 19,
    GK_SAMPLE_RUNS = 16,
};

/* How a sample of weights is distributed. Bins are a power of two wide and start at multiples of their width, so adding
 * histograms never moves a weight across an edge. All zeros is an empty histogram. The struct's layout is fixed. */
typedef struct gk_histogram {
    uint64_t n_read;
    uint64_t n_non_finite; /* among those read; the fields below leave them out */
    double n_weights;      /* how many weights the finite ones represent, which is the sum of the counts */
    double min, max;
    double mean, variance;
    int exponent; /* bin i starts at (first + i) * 2^exponent */
    double first;
    size_t n_bins; /* 0 if no weight is finite */
    double counts[GK_HISTOGRAM_BINS];
} gk_histogram;

/* Fills `histograms`, which has an item for each tensor. A tensor that has no decoder, or whose data is cut short, gets
 * an empty one, and so does every tensor on failure. Each sample with NaN or infinity adds to `findings`. No result
 * depends on the number of threads. `options` and `findings` may be NULL. */
GK_API gk_status gk_sample_weights(const gk_model *model, const gk_deep_options *options, gk_histogram *histograms,
                                   gk_findings *findings, gk_error *err);

/* Adds the weights of `part` to `total`, widening its bins if need be. */
GK_API void gk_histogram_add(gk_histogram *total, const gk_histogram *part);

#ifdef __cplusplus
}
#endif

#endif
