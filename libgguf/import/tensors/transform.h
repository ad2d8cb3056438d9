/* A transform says how one GGUF tensor is made: its parts are read from stored tensors and joined, and then pass
 * through a chain of steps. quant/convert/ runs the chains, for any range of a tensor and in bounded memory. */
#ifndef GK_LIBGGUF_IMPORT_TENSORS_TRANSFORM_H
#define GK_LIBGGUF_IMPORT_TENSORS_TRANSFORM_H

#include "libgguf/base/checked.h"
#include "libgguf/import/storage/store.h"

#include <ggufkit/gguf.h>

#define GK_EMBEDDING_TENSOR "token_embd.weight"
#define GK_OUTPUT_TENSOR "output.weight"
#define GK_MAX_STEPS 4

typedef struct gk_import gk_import;
typedef struct gk_transform gk_transform;
typedef struct gk_transform_step gk_transform_step;

/* Steps see every tensor as a stack of matrices. A bias or another vector is a matrix with one value in each row. */
typedef struct gk_matrices {
    uint64_t row_length, n_rows, count;
} gk_matrices;

#define GK_ZEROS UINT64_MAX

typedef struct gk_repeat {
    uint64_t count; /* 0 means once */
    uint64_t stride;
} gk_repeat;

/* `length` consecutive items from number `first`, or zeros if that is GK_ZEROS. The first repeat takes such a run
 * `count` times, each `stride` items after the one before, and the second does the same with all of that. */
typedef struct gk_run {
    uint64_t first, length;
    gk_repeat repeats[2];
} gk_run;

/* Cuts the rows, or the columns, into groups of `group` items, and makes the same runs from each group. For example,
 * {.group = 6, .runs = {{0, 1, {{2, 3}, {3, 1}}}}} gives 0 3 1 4 2 5, and then 6 9 7 10 8 11. A group lies within a
 * matrix or a row, unless the runs only reorder it. */
typedef struct gk_selection {
    uint64_t group;
    gk_run runs[4];
    uint64_t n_selected; /* from each group; gk_selection_measure() sets it */
} gk_selection;

/* Gives a step's selection. The step's `number` and `shape` are set, and so are the tensor's name, shape and parts. */
typedef gk_selection gk_selector(const gk_import *job, const gk_transform *t, const gk_transform_step *step);
gk_selector gk_select_slice, gk_select_interleaved, gk_select_padded;

/* Returns false if it selects nothing, or something outside its group. */
bool gk_selection_measure(gk_selection *selection);

/* Returns where an item of the result is in the input, or GK_ZEROS. *n_items from that one on are consecutive. */
uint64_t gk_selection_origin(const gk_selection *selection, uint64_t item, uint64_t *n_items);

#define GK_MAX_BANDS 5

/* Consecutive rows of each matrix, and their factor. The last band takes all the rows that remain. */
typedef struct gk_band {
    uint64_t n_rows;
    float factor;
} gk_band;

typedef enum gk_step_kind {
    GK_STEP_NONE,
    GK_STEP_RESHAPE,
    GK_STEP_SELECT_ROWS,
    GK_STEP_SELECT_COLUMNS,
    GK_STEP_TRANSPOSE,
    GK_STEP_ADD, /* this step and those below work on F32 values */
    GK_STEP_SCALE,
    GK_STEP_SCALE_ROWS,
    GK_STEP_MULTIPLY_HALVES,
    GK_STEP_NEGATED_EXP,
    GK_STEP_SOFTPLUS,
    GK_STEP_CHECK_CACHE_SCALE,
} gk_step_kind;

struct gk_transform_step {
    gk_step_kind kind;
    uint32_t slice, n_slices;
    double number;
    double (*number_of)(const gk_import *job); /* if not NULL, it gives `number` */
    gk_selector *selector;
    void (*bands_of)(const gk_import *job, gk_band bands[GK_MAX_BANDS]);
    gk_matrices shape; /* of the step's result; gk_transform_chain() sets it */
};

// clang-format off
#define GK_STEPS(...) ((const gk_transform_step[GK_MAX_STEPS]){__VA_ARGS__})

/* As the first step, takes a stored tensor of any shape that has the right number of values. Adding or dropping
 * dimensions of length 1 needs no step. */
#define GK_RESHAPE {.kind = GK_STEP_RESHAPE}
/* Select and reorder by what a gk_selector gives. */
#define GK_SELECT_ROWS(function) {.kind = GK_STEP_SELECT_ROWS, .selector = (function)}
#define GK_SELECT_COLUMNS(function) {.kind = GK_STEP_SELECT_COLUMNS, .selector = (function)}
/* Cuts each matrix into `n` equal runs of rows, and keeps run `i`. */
#define GK_SLICE_ROWS(i, n) {.kind = GK_STEP_SELECT_ROWS, .selector = gk_select_slice, .slice = (i), .n_slices = (n)}
/* Keeps row `i` of every `n`. */
#define GK_ALTERNATE_ROWS(i, n) \
    {.kind = GK_STEP_SELECT_ROWS, .selector = gk_select_slice, .slice = (i), .n_slices = (n), .number = 1}
/* Interleaves the two halves of each group of rows. The function gives the number of rows in a group. */
#define GK_INTERLEAVE_ROWS(function) \
    {.kind = GK_STEP_SELECT_ROWS, .selector = gk_select_interleaved, .number_of = (function)}
/* As the first step, adds rows of zeros after a matrix that has too few. */
#define GK_PAD_ROWS {.kind = GK_STEP_SELECT_ROWS, .selector = gk_select_padded}
/* Transposes each matrix. A vector stays as it is. */
#define GK_TRANSPOSE {.kind = GK_STEP_TRANSPOSE}
#define GK_ADD(constant) {.kind = GK_STEP_ADD, .number = (constant)}
#define GK_SCALE(function) {.kind = GK_STEP_SCALE, .number_of = (function)}
#define GK_SCALE_ROWS(function) {.kind = GK_STEP_SCALE_ROWS, .bands_of = (function)}
/* Multiplies the first half of each matrix by the second, value by value. */
#define GK_MULTIPLY_HALVES {.kind = GK_STEP_MULTIPLY_HALVES}
/* Gives -exp(x) for each value. */
#define GK_NEGATED_EXP {.kind = GK_STEP_NEGATED_EXP}
/* Gives log(1 + exp(x)) for each value. */
#define GK_SOFTPLUS {.kind = GK_STEP_SOFTPLUS}
/* Fails unless llama.cpp can divide by the value. */
#define GK_CHECK_CACHE_SCALE {.kind = GK_STEP_CHECK_CACHE_SCALE}
// clang-format on

/* Consecutive values of a stored tensor. */
typedef struct gk_transform_part {
    const gk_stored *stored;
    uint64_t first;
} gk_transform_part;

struct gk_transform {
    gk_tensor tensor;         /* its type is F32, or that of all its parts, or as repack.c sets it */
    float *values;            /* all the values, if they are computed from the configuration; otherwise NULL */
    gk_transform_part *parts; /* one, or one for each expert, or one for each row of a reranker's head */
    size_t n_parts;
    uint64_t part_length; /* the values in each; or, if `is_joined`, in all of them */
    bool is_joined;       /* the parts are whole tensors, whose numbers of rows may differ */
    bool is_reshaped;     /* the chain began with GK_RESHAPE */
    gk_transform_step steps[GK_MAX_STEPS];
    gk_selection selections[GK_MAX_STEPS]; /* of the steps that select */
    gk_band bands[GK_MAX_BANDS];           /* of the one step that scales rows */
    size_t n_steps;
    const gk_stored *times; /* if not NULL, each part is one value, which this vector's item multiplies */
};

static inline uint64_t gk_count_values(const uint64_t shape[GK_MAX_DIMS])
{
    return gk_mul_saturating(gk_mul_saturating(shape[0], shape[1]), gk_mul_saturating(shape[2], shape[3]));
}

static inline uint64_t gk_part_length(const gk_transform *t, size_t part)
{
    return t->is_joined ? gk_count_values(t->parts[part].stored->shape) / gk_type_block_weights(t->tensor.type)
                        : t->part_length;
}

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
 * tensor's type, and gives the shape that each part must be stored with, or all together if they are joined. */
gk_status gk_transform_chain(gk_transform *t, const gk_import *job, uint64_t stored[GK_MAX_DIMS], gk_error *err);

/* Puts the transforms in their final order, and measures their tensors. None can be added or found afterwards. */
gk_status gk_transforms_order(gk_transforms *all, gk_error *err);

void gk_transforms_free(gk_transforms *all);

#endif
