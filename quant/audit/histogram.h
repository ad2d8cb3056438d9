/* How the weights of each tensor are distributed, from a sample of a bounded size. */
#ifndef GK_QUANT_AUDIT_HISTOGRAM_H
#define GK_QUANT_AUDIT_HISTOGRAM_H

#include <ggufkit/findings.h>
#include <ggufkit/gguf.h>

enum {
    GK_HISTOGRAM_BINS = 64,

    /* A larger tensor is cut into GK_SAMPLE_RUNS equal parts, and a run is read from the middle of each. There are few
     * runs since each is a seek or a request. */
    GK_SAMPLE_WEIGHTS = 1 << 19,
    GK_SAMPLE_RUNS = 16,
};

/* Bins are a power of two wide and start at multiples of that, so histograms add up with no weight changing its side
 * of an edge. All zeros is a histogram of nothing. */
typedef struct gk_histogram {
    uint64_t n_read;
    uint64_t n_non_finite; /* of those read; all that follows leaves them out */
    double n_weights;      /* that the finite ones stand for, and so the sum of the counts */
    double min, max;
    double mean, variance;
    int exponent; /* bin i starts at (first + i) * 2^exponent */
    double first;
    size_t n_bins; /* 0 if no weight is finite */
    double counts[GK_HISTOGRAM_BINS];
} gk_histogram;

/* Whether the tensor's type has a decoder, and its data lies within its file. */
bool gk_can_sample(const gk_model *model, const gk_tensor *tensor);

/* Fills `histograms`, one a tensor and all zeros, for the tensors that can be sampled. A thread holds one sample. No
 * result depends on `threads`, which is 0 for one on each CPU. */
gk_status gk_sample_weights(const gk_model *model, size_t threads, gk_histogram *histograms, gk_error *err);

void gk_histogram_add(gk_histogram *total, const gk_histogram *part);

/* Adds a finding for each tensor whose sample is not finite. */
gk_status gk_check_samples(const gk_model *model, const gk_histogram *histograms, gk_findings *findings, gk_error *err);

#endif
