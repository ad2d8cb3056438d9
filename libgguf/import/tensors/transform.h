/* A transform says how one GGUF tensor is made: its parts are read from stored tensors and joined, and then pass
 * through a chain of steps. quant/convert/ runs the chains, for any range of a tensor and in bounded memory. */
#ifndef GK_LIBGGUF_IMPORT_TENSORS_TRANSFORM_H
#define GK_LIBGGUF_IMPORT_TENSORS_TRANSFORM_H

#include "libgguf/import/storage/store.h"

#include <ggufkit/gguf.h>

#define GK_EMBEDDING_TENSOR "token_embd.weight"
#define GK_OUTPUT_TENSOR "output.weight"
#define GK_MAX_STEPS 4

typedef struct gk_import gk_import;

/* Steps see every tensor as a stack of matrices. A bias or another vector is a matrix with one value in each row. */
typedef struct gk_matrices {
    uint64_t row_length, n_rows, count;
} gk_matrices;

typedef enum gk_step_kind {
    GK_STEP_NONE,
    GK_STEP_SLICE,
    GK_STEP_TRANSPOSE,
    GK_STEP_INTERLEAVE,
    GK_STEP_ADD, /* this step and those below work on F32 values */
    GK_STEP_SCALE,
    GK_STEP_CHECK_CACHE_SCALE,
} gk_step_kind;

typedef struct gk_transform_step {
    gk_step_kind kind;
    uint32_t slice, n_slices;
    double number;
    double (*number_of)(const gk_import *job); /* if not NULL, it gives `number` */
    gk_matrices shape;                         /* of the step's result; gk_transform_chain() sets it */
} gk_transform_step;

// clang-format off
#define GK_STEPS(...) ((const gk_transform_step[GK_MAX_STEPS]){__VA_ARGS__})

/* Cuts each matrix into `n` equal runs of rows, and keeps run `i`. */
#define GK_SLICE_ROWS(i, n) {.kind = GK_STEP_SLICE, .slice = (i), .n_slices = (n)}
/* Transposes each matrix. A vector stays as it is. */
#define GK_TRANSPOSE {.kind = GK_STEP_TRANSPOSE}
/* Interleaves the two halves of each group of rows. The function gives the number of rows in a group. */
#define GK_INTERLEAVE_ROWS(function) {.kind = GK_STEP_INTERLEAVE, .number_of = (function)}
#define GK_ADD(constant) {.kind = GK_STEP_ADD, .number = (constant)}
#define GK_SCALE(function) {.kind = GK_STEP_SCALE, .number_of = (function)}
/* Fails unless llama.cpp can divide by the value. */
#define GK_CHECK_CACHE_SCALE {.kind = GK_STEP_CHECK_CACHE_SCALE}
// clang-format on

/* Consecutive values of a stored tensor. */
typedef struct gk_transform_part {
    const gk_stored *stored;
    uint64_t first;
} gk_transform_part;

typedef struct gk_transform {
    gk_tensor tensor;         /* its type is F32, or else that of all its parts */
    float *values;            /* all the values, if they are computed from the configuration; otherwise NULL */
    gk_transform_part *parts; /* one, or one for each expert, or one for each row of a reranker's head */
    size_t n_parts;
    uint64_t part_length; /* the values in each */
    gk_transform_step steps[GK_MAX_STEPS];
    size_t n_steps;
} gk_transform;

/* All zeros is an empty set. */
typedef struct gk_transforms {
    gk_transform *items;
    size_t count;
    gk_names positions;
} gk_transforms;

/* Adds a transform with `n_parts` empty parts. This moves the other transforms in memory. */
gk_status gk_transform_add(gk_transforms *all, const char *name, size_t n_parts, gk_transform **out, gk_error *err);

/* Returns NULL if there is none. */
gk_transform *gk_transform_find(const gk_transforms *all, const char *name);

/* Returns the stored tensor of the first part that has one. There must be such a part. */
static inline const gk_stored *gk_transform_any_stored(const gk_transform *t)
{
    const gk_transform_part *part = t->parts;
    while (!part->stored)
        part++;
    return part->stored;
}

/* Completes the steps for the tensor's shape, which must be set, and drops those that change nothing. Sets the
 * tensor's type, and gives the shape that each part must be stored with. */
gk_status gk_transform_chain(gk_transform *t, const gk_import *job, uint64_t stored[GK_MAX_DIMS], gk_error *err);

/* Puts the transforms in their final order, and measures their tensors. None can be added or found afterwards. */
gk_status gk_transforms_order(gk_transforms *all, gk_error *err);

void gk_transforms_free(gk_transforms *all);

#endif
