/* Digests of all that decides a run's bytes, by which a later run knows whether it is the same job. */
#ifndef GK_QUANT_RUN_FINGERPRINT_H
#define GK_QUANT_RUN_FINGERPRINT_H

#include "libgguf/io/digest.h"
#include "quant/plan/plan.h"

/* The input's weights are not here: they are hashed tile by tile, as they are read. */
typedef struct gk_fingerprint {
    uint64_t release;
    uint64_t model;   /* its keys, its table of tensors, and any adapters that are merged into it */
    uint64_t imatrix; /* the whole file, and that of the calibration or its text */
    uint64_t request; /* the effect of the options, however they were written */
} gk_fingerprint;

#define GK_OTHER_RELEASE_WARNING                                                                                       \
    "another release of ggufkit began this work, so the bytes may differ from those of an unbroken run"

gk_status gk_fingerprint_of(const gk_plan *plan, gk_fingerprint *print, gk_error *err);

/* Adds samples of the first tensors' weights, which distinguish a model from another training of it. */
gk_status gk_fingerprint_add_samples(const gk_model *model, gk_fingerprint *print, gk_error *err);

/* Describes the first thing that differs, such as "another importance matrix", or returns NULL if nothing does. Another
 * release does not count: its blocks may differ from ours, but they encode the same weights in the same types. */
const char *gk_fingerprint_difference(const gk_fingerprint *a, const gk_fingerprint *b);

/* A digest of what the file system or the server said of a model's files when they were opened. Any write changes it,
 * as does a copy. */
uint64_t gk_model_stamp(const gk_model *model);

#endif
