/* Operations on strided views, which may be on the stack. <ggufkit/layout.h> says what each step means. */
#ifndef GK_LIBGGUF_LAYOUT_VIEW_H
#define GK_LIBGGUF_LAYOUT_VIEW_H

#include <ggufkit/layout.h>

#include <stddef.h>

/* The limit on the product of a shape's sizes, zeros aside. Under it no stride, offset or size in bytes can wrap, and a
 * JSON parser that uses doubles reads any count of elements exactly. */
#define GK_VIEW_MAX_ELEMENTS (UINT64_C(1) << 53)

gk_status gk_view_init(gk_view *view, gk_type type, uint32_t n_dims, const uint64_t *shape, gk_error *err);

/* These are the steps of an expression. A step that fails leaves the view unchanged, and its message gives only the
 * cause. */
gk_status gk_view_narrow(gk_view *view, int64_t dim, int64_t start, int64_t length, gk_error *err);
gk_status gk_view_select(gk_view *view, int64_t dim, int64_t index, gk_error *err);
gk_status gk_view_transpose(gk_view *view, int64_t dim_a, int64_t dim_b, gk_error *err);
gk_status gk_view_permute(gk_view *view, size_t count, const int64_t *dims, gk_error *err);
gk_status gk_view_reshape(gk_view *view, size_t count, const int64_t *sizes, gk_error *err);
gk_status gk_view_broadcast(gk_view *view, size_t count, const int64_t *sizes, gk_error *err);
gk_status gk_view_make_contiguous(gk_view *view, gk_error *err);

uint64_t gk_view_count(const gk_view *view);

/* As NumPy's C_CONTIGUOUS: dimensions of size 1 do not count, and an empty view is contiguous. */
bool gk_view_is_contiguous(const gk_view *view);

/* A run is a group of adjacent dimensions that one stride walks. */
typedef struct gk_run {
    uint64_t size;
    uint64_t stride;
    uint32_t dim; /* the innermost of them */
} gk_run;

/* Merges the first `n_dims` dimensions into the fewest runs, innermost first, and returns how many. Dimensions of
 * size 1 are in none. */
size_t gk_view_runs(const gk_view *view, uint32_t n_dims, gk_run runs[GK_VIEW_MAX_DIMS]);

/* The batch is every dimension before the last two. Returns whether one stride walks it, and gives that as a run.
 * Otherwise only the run's size is of use, and `why` (which may be NULL) gives the reason. */
bool gk_view_batch(const gk_view *view, gk_run *batch, gk_error *why);

/* The type of a contiguous copy: F32 if quantized blocks no longer run along the rows. */
gk_type gk_view_copy_type(const gk_view *view);

/* Gives a stored tensor's nb. Returns false if its type is unknown, or if it is past the limit of a view. */
bool gk_tensor_strides(const gk_tensor *tensor, uint64_t nb[GK_MAX_STORED_DIMS]);

#endif
