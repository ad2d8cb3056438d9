/* Copies bytes from sources to sinks: within the kernel where it can, and else through a buffer. */
#ifndef GK_QUANT_REWRITE_COPIER_H
#define GK_QUANT_REWRITE_COPIER_H

#include "libgguf/container/model.h"
#include "libgguf/container/sink.h"

#include <ggufkit/quantize.h>

/* This is stored as it lies in memory: see ledger.h. */
typedef struct gk_extent {
    uint64_t from, to, n_bytes;
} gk_extent;

/* Set the first four, and zero the rest. */
typedef struct gk_copier {
    const gk_run_options *options;
    const char *output; /* for messages */
    uint64_t done, total;

    double next_report;
    void *buffer; /* free() it at the end */
} gk_copier;

/* Tells the caller how far the copy is, and fails if it says to stop. */
gk_status gk_copier_report(gk_copier *copier, gk_error *err);

gk_status gk_copy(gk_copier *copier, const gk_source *source, gk_sink *sink, gk_extent extent, gk_error *err);

/* Copies a tensor to an offset, and adds to *zeros, which may be NULL. What the kernel copies is only sampled for
 * zeros, so that a file system that shares blocks between files need not read it all. */
gk_status gk_copy_tensor(gk_copier *copier, const gk_model *model, const gk_tensor *tensor, gk_sink *sink, uint64_t to,
                         gk_zeros *zeros, gk_error *err);

#endif
