/* Strided views of a tensor, which consumers take them without a copy, and what that means for a model.
 *
 * Dimensions are in NumPy's order, outermost first, which is the reverse of ggml's and of gk_tensor's. */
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

/* A view of a whole tensor of at most 2^53 elements. A quantized type's last dimension must be whole blocks.
 * On failure *out is NULL. */
GK_API gk_status gk_view_new(gk_type type, uint32_t n_dims, const uint64_t *shape, gk_view **out, gk_error *err);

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

/* The bytes that making the view contiguous would write: 0 if it is contiguous. */
GK_API uint64_t gk_view_copy_bytes(const gk_view *view);

/* Zero it, set `size`, and then set what is wanted. */
typedef struct gk_layout_options {
    size_t size;         /* sizeof(gk_layout_options) */
    uint64_t n_tokens;   /* in a batch of many; 0 means 512 */
    size_t n_devices;    /* of a tensor split: at most 16, and 0 means 2 with no warning of idle ones */
    const float *shares; /* one for each device, as in llama.cpp's -ts; NULL means even ones */
} gk_layout_options;

/* Adds findings on the views that llama.cpp takes of a model, and on the cuts of its `-sm tensor`. None is an error,
 * since none is a fault of the file. It reads no tensor's data, and `options` may be NULL. */
GK_API gk_status gk_check_layout(const gk_model *model, const gk_layout_options *options, gk_findings *findings,
                                 gk_error *err);

#ifdef __cplusplus
}
#endif

#endif
