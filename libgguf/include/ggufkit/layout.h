/* Strided views of a tensor, the consumers that take a view without a copy, and the views and cuts that llama.cpp makes
 * of a model.
 *
 * A view's dimensions are in NumPy's order, outermost first, which is the reverse of ggml's and of gk_tensor's. */
#ifndef GGUFKIT_LAYOUT_H
#define GGUFKIT_LAYOUT_H

#include <ggufkit/base.h>
#include <ggufkit/findings.h>
#include <ggufkit/gguf.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GK_VIEW_MAX_DIMS 8

/* Only the library makes and changes these, so later releases may add fields at the end. */
typedef struct gk_view {
    gk_type type; /* becomes F32 if a copy had to take quantized blocks apart */
    uint32_t n_dims;
    uint32_t block_dim; /* for a quantized type, the dimension along which its blocks run */
    uint64_t shape[GK_VIEW_MAX_DIMS];
    uint64_t strides[GK_VIEW_MAX_DIMS]; /* in elements */
    uint64_t offset;                    /* in elements, from the start of the tensor or of the latest copy */
    uint64_t copied_bytes;              /* what the steps so far have copied */
} gk_view;

/* Makes a view of a whole tensor of at most 2^53 elements. A quantized type's last dimension must be whole blocks. On
 * failure *out is NULL. */
GK_API gk_status gk_view_new(gk_type type, uint32_t n_dims, const uint64_t *shape, gk_view **out, gk_error *err);

/* Does what gk_view_new() does, for a shape that is written as "8,48", "[8, 48]", "(8, 48)" or "8x48". */
GK_API gk_status gk_view_parse(gk_type type, const char *shape, gk_view **out, gk_error *err);

/* Accepts NULL. */
GK_API void gk_view_free(gk_view *view);

/* Takes the steps of an expression such as "narrow(1,0,16).transpose(0,1)". On failure the view is unchanged.
 *
 *   narrow(DIM, START, LENGTH)   select(DIM, INDEX)   transpose(DIM, DIM)   permute(DIM...)
 *   reshape(SIZE...)             broadcast(SIZE...)   contiguous()
 *
 * A negative DIM, START or INDEX counts from the end. A SIZE of -1 is what is left in reshape, and keeps the size in
 * broadcast. reshape copies if no strides can give the shape, and contiguous unless the view is contiguous already.
 * A step that would cut a quantized block fails. */
GK_API gk_status gk_view_apply(gk_view *view, const char *expression, gk_error *err);

/* Later releases may add consumers. */
typedef enum gk_consumer {
    GK_CONSUMER_STRIDED_GEMM = 0,      /* BLAS: either orientation, a leading dimension, and one batch stride */
    GK_CONSUMER_PACKED_GEMM = 1,       /* the same without a leading dimension */
    GK_CONSUMER_CONTIGUOUS_OP = 2,     /* reads the elements as one run, in order */
    GK_CONSUMER_SPLIT_TRANSFER = 3,    /* a transfer to or from a tensor that is cut over devices */
    GK_CONSUMER_MIRRORED_TRANSFER = 4, /* the same for one that each device holds whole */
} gk_consumer;

/* Whether the consumer takes the view as it is. If not, `why` (which may be NULL) gives the reason.
 * Dimensions of size 1 never count, and every consumer takes an empty view. */
GK_API bool gk_view_suits(const gk_view *view, gk_consumer consumer, gk_error *why);

/* Returns the bytes that a contiguous copy of the view would write. It is 0 only if the view is contiguous already. */
GK_API uint64_t gk_view_copy_bytes(const gk_view *view);

#define GK_GGML_PREDICATES 7

typedef struct gk_ggml_predicate {
    const char *name; /* "contiguous" for ggml_is_contiguous() */
    bool holds;
} gk_ggml_predicate;

/* What follows from a view's shape and strides. Set `size`, and gk_view_describe() fills in the rest. */
typedef struct gk_view_details {
    size_t size;       /* sizeof(gk_view_details) */
    gk_type copy_type; /* of a contiguous copy: F32 if quantized blocks no longer run along the rows */
    uint64_t extent;   /* the bytes from the view's first element to its last */

    /* The batch is every dimension before the last two. It collapses if one stride walks all of it. */
    uint64_t batch_count;
    uint64_t batch_stride;
    bool batch_collapses;

    /* The shape, the strides and the offset with a block as their unit. */
    uint64_t block_shape[GK_VIEW_MAX_DIMS];
    uint64_t block_strides[GK_VIEW_MAX_DIMS];
    uint64_t block_offset;

    /* The view as ggml holds it: row length first, and in bytes. These are zeros unless `fits_ggml`. ggml assumes that
     * blocks run along ne[0]. Where they do not, the answers are still ggml's, but mean little. */
    bool fits_ggml; /* the view has at most GK_MAX_DIMS dimensions */
    uint64_t ne[GK_MAX_DIMS];
    uint64_t nb[GK_MAX_DIMS];
    uint64_t ggml_offset;
    uint64_t ggml_nbytes;
    gk_ggml_predicate ggml_is[GK_GGML_PREDICATES];
} gk_view_details;

GK_API void gk_view_describe(const gk_view *view, gk_view_details *out);

/* Adds a finding if the view's batch does not collapse. It fails only if memory runs out. */
GK_API gk_status gk_check_view(const gk_view *view, gk_findings *findings, gk_error *err);

/* ---- A model's layout ---- */

#define GK_MAX_GPUS 16 /* llama.cpp's limit */
#define GK_MAX_BATCH_TOKENS (1 << 24)

/* Zero it, set `size`, and then set what is wanted. */
typedef struct gk_layout_options {
    size_t size;         /* sizeof(gk_layout_options) */
    uint64_t n_tokens;   /* in a batch of many; 0 means 512 */
    size_t n_devices;    /* of a tensor split, at most 16; 0 means 2, and no finding on idle devices */
    const float *shares; /* one for each device, as in llama.cpp's -ts; NULL means even ones */
} gk_layout_options;

/* Adds findings on the views that llama.cpp takes of a model, and on the cuts of its `-sm tensor`. None is an error,
 * since none is a fault of the file. It reads no tensor's data, and `options` may be NULL. */
GK_API gk_status gk_check_layout(const gk_model *model, const gk_layout_options *options, gk_findings *findings,
                                 gk_error *err);

/* A view that llama.cpp's graph takes of a weight, or of the weight's output. The struct's layout is fixed. */
typedef struct gk_graph_view {
    const char *name;                /* "q", "top-k" */
    const char *steps;               /* the expression that makes the view from its base */
    bool of_weight;                  /* if so, the view is the same at any number of tokens */
    bool mirrored;                   /* under a tensor split, each device holds the base whole */
    const gk_view *one_base, *one;   /* for a batch of one token */
    const gk_view *many_base, *many; /* for a batch of `n_tokens` */
} gk_graph_view;

#define GK_MAX_SEGMENTS 3
#define GK_MIRRORED (-1)

/* A fused tensor is cut segment by segment, so that each device gets some of each. The struct's layout is fixed. */
typedef struct gk_segment {
    uint64_t length;
    uint64_t unit; /* every cut is at a multiple of this, which is never 0 */
    uint64_t head; /* the length of an attention head, or 0 if the axis does not run over heads */
} gk_segment;

/* How llama.cpp's `-sm tensor` cuts a tensor. Later releases may add fields at the end of this struct and the next. */
typedef struct gk_cut {
    int axis;          /* in ggml's order, or GK_MIRRORED if each device gets the whole tensor */
    size_t n_segments; /* 0 if the tensor is mirrored; the segments' lengths add up to the axis's */
    gk_segment segments[GK_MAX_SEGMENTS];
    uint32_t rotation;      /* the first slice goes to device `rotation % n_devices` */
    const gk_tensor *guide; /* the weight, such as attn_output, whose blocks the unit keeps whole; may be NULL */
    const char *fault;      /* if not NULL, why llama.cpp aborts on this tensor; the cut is then a guess */
    uint32_t n_parts[GK_MAX_SEGMENTS]; /* if more than 1, a segment is that many equal parts, and each is cut alike */
} gk_cut;

typedef struct gk_tensor_layout {
    const gk_tensor *tensor;
    int64_t layer;             /* N for a name that starts with "blk.N.", or else -1 */
    const char *name_in_layer; /* the name without that start */
    const uint64_t *strides; /* ggml's nb, for each stored dimension; NULL if the type is unknown or the tensor vast */
    uint64_t padding;        /* the bytes that bring the tensor's size up to its file's alignment */
    const gk_graph_view *views;
    size_t n_views;

    /* `cut` is NULL if the model has no tensor split, if the tensor is mirrored, or if its cuts are not known. */
    const gk_cut *cut;
    uint64_t slices[GK_MAX_GPUS]; /* each device's length along the axis */
    size_t n_idle;                /* how many devices get an empty slice */
    bool cuts_block, cuts_head;
    bool parts_gate_from_up;
} gk_tensor_layout;

/* The facts that gk_check_layout() checks. One thread at a time may use a layout. */
typedef struct gk_layout gk_layout;

/* Does what gk_check_layout() does, and keeps the layout. The model and the options' `shares` must outlive it. On
 * failure *out is NULL. */
GK_API gk_status gk_layout_new(const gk_model *model, const gk_layout_options *options, gk_findings *findings,
                               gk_layout **out, gk_error *err);

/* Accepts NULL. */
GK_API void gk_layout_free(gk_layout *layout);

/* Returns the layout's options, with the defaults filled in. */
GK_API const gk_layout_options *gk_layout_get_options(const gk_layout *layout);

/* Describes one of the model's tensors, or returns NULL past the last. The result lasts until the next call. */
GK_API const gk_tensor_layout *gk_layout_tensor(gk_layout *layout, size_t index);

#ifdef __cplusplus
}
#endif

#endif
