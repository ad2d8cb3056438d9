/* A quantized view has two invariants. Its block_dim has stride 1 and a size of whole blocks. Its offset, and the
 * stride of each other dimension that is longer than 1, are whole blocks too. A step fails if it would break either. */
#include "libgguf/layout/view.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* ---- Measuring ---- */

static bool holds_blocks(const gk_view *view, uint32_t dim)
{
    return gk_type_is_quantized(view->type) && dim == view->block_dim;
}

uint64_t gk_view_count(const gk_view *view)
{
    uint64_t count = 1;
    for (uint32_t i = 0; i < view->n_dims; i++)
        count *= view->shape[i];
    return count;
}

size_t gk_view_runs(const gk_view *view, uint32_t n_dims, gk_run runs[GK_VIEW_MAX_DIMS])
{
    size_t count = 0;
    for (uint32_t i = n_dims; i-- > 0;) {
        if (view->shape[i] == 1)
            continue;
        if (count && view->strides[i] == runs[count - 1].stride * runs[count - 1].size)
            runs[count - 1].size *= view->shape[i];
        else
            runs[count++] = (gk_run){view->shape[i], view->strides[i], i};
    }
    return count;
}

bool gk_view_is_contiguous(const gk_view *view)
{
    gk_run runs[GK_VIEW_MAX_DIMS];
    const size_t n_runs = gk_view_count(view) ? gk_view_runs(view, view->n_dims, runs) : 0;
    return n_runs == 0 || (n_runs == 1 && runs[0].stride == 1);
}

gk_type gk_view_copy_type(const gk_view *view)
{
    if (gk_type_is_quantized(view->type) && gk_view_count(view))
        for (uint32_t i = view->block_dim + 1; i < view->n_dims; i++)
            if (view->shape[i] != 1)
                return GK_TYPE_F32;
    return view->type;
}

uint64_t gk_view_copy_bytes(const gk_view *view)
{
    uint64_t n_bytes = 0;
    if (!gk_view_is_contiguous(view))
        gk_type_size(gk_view_copy_type(view), gk_view_count(view), &n_bytes);
    return n_bytes;
}

/* ---- Checking arguments ---- */

static gk_status check_rank(size_t n_dims, gk_error *err)
{
    if (n_dims > GK_VIEW_MAX_DIMS)
        return gk_fail(err, GK_ERR_ARGUMENT, "%zu dimensions are past the limit of %d", n_dims, GK_VIEW_MAX_DIMS);
    return GK_OK;
}

static gk_status check_count(const gk_view *view, gk_error *err)
{
    uint64_t count = 1;
    for (uint32_t i = 0; i < view->n_dims; i++)
        if (!gk_mul(count, gk_max(view->shape[i], 1), &count) || count > GK_VIEW_MAX_ELEMENTS)
            return gk_fail(err, GK_ERR_ARGUMENT, "the shape is past the limit of 2^53 elements");
    return GK_OK;
}

static gk_status fail_on_block(const gk_view *view, const char *what, gk_error *err)
{
    return gk_fail(err, GK_ERR_ARGUMENT, "%s would cut a %s block of %" PRIu32 " weights", what,
                   gk_type_name(view->type), gk_type_block_weights(view->type));
}

/* Counts a negative index from `size`. The result is past `size` if it lies before the start. */
static uint64_t from_end(int64_t index, uint64_t size)
{
    return index < 0 ? size + (uint64_t)index : (uint64_t)index;
}

static gk_status find_dim(const gk_view *view, int64_t dim, uint32_t *out, gk_error *err)
{
    const uint64_t found = from_end(dim, view->n_dims);
    *out = (uint32_t)found;
    if (found >= view->n_dims)
        return gk_fail(err, GK_ERR_ARGUMENT, "there is no dimension %" PRId64 ": the view has %" PRIu32, dim,
                       view->n_dims);
    return GK_OK;
}

static gk_status fail_on_size(int64_t size, gk_error *err)
{
    return gk_fail(err, GK_ERR_ARGUMENT, "%" PRId64 " is no size", size);
}

/* ---- Making ---- */

static void pack_strides(gk_view *view)
{
    uint64_t stride = 1;
    for (uint32_t i = view->n_dims; i-- > 0;) {
        view->strides[i] = stride;
        stride *= view->shape[i];
    }
}

gk_status gk_view_init(gk_view *view, gk_type type, uint32_t n_dims, const uint64_t *shape, gk_error *err)
{
    *view = (gk_view){.type = type};
    if (!gk_type_name(type))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "type id %" PRIu32 " is unknown", type);
    GK_TRY(check_rank(n_dims, err));
    view->n_dims = n_dims;
    view->block_dim = n_dims ? n_dims - 1 : 0;
    for (uint32_t i = 0; i < n_dims; i++)
        view->shape[i] = shape[i];
    GK_TRY(check_count(view, err));
    if ((n_dims ? shape[n_dims - 1] : 1) % gk_type_block_weights(type))
        return fail_on_block(view, "the length of a row, which is the last size,", err);
    pack_strides(view);
    return GK_OK;
}

gk_status gk_view_new(gk_type type, uint32_t n_dims, const uint64_t *shape, gk_view **out, gk_error *err)
{
    gk_view view;
    *out = NULL;
    GK_TRY(gk_view_init(&view, type, n_dims, shape, err));
    *out = malloc(sizeof view);
    if (!*out)
        return gk_fail_memory(err);
    **out = view;
    return GK_OK;
}

void gk_view_free(gk_view *view)
{
    free(view);
}

/* ---- Steps ---- */

/* An empty view stays where it is, so that an offset is always inside its tensor. */
static void advance(gk_view *view, uint64_t n_elements)
{
    view->offset += gk_view_count(view) ? n_elements : 0;
}

gk_status gk_view_narrow(gk_view *view, int64_t dim, int64_t start, int64_t length, gk_error *err)
{
    uint32_t d;
    GK_TRY(find_dim(view, dim, &d, err));
    const uint64_t first = from_end(start, view->shape[d]);
    if (length < 0)
        return fail_on_size(length, err);
    if (!gk_range_fits(first, (uint64_t)length, view->shape[d]))
        return gk_fail(err, GK_ERR_ARGUMENT,
                       "a length of %" PRId64 " from %" PRId64 " is outside dimension %" PRIu32 ", of size %" PRIu64,
                       length, start, d, view->shape[d]);
    const uint32_t unit = holds_blocks(view, d) ? gk_type_block_weights(view->type) : 1;
    if (first % unit || length % unit)
        return fail_on_block(view, first % unit ? "the start" : "the length", err);
    view->shape[d] = (uint64_t)length;
    advance(view, first * view->strides[d]);
    return GK_OK;
}

/* Reorders the dimensions, so that the new dimension i is the old dimension order[i]. */
static void reorder(gk_view *view, uint32_t n_dims, const uint32_t *order)
{
    const gk_view old = *view;
    view->n_dims = n_dims;
    for (uint32_t i = 0; i < n_dims; i++) {
        view->shape[i] = old.shape[order[i]];
        view->strides[i] = old.strides[order[i]];
        if (order[i] == old.block_dim)
            view->block_dim = i;
    }
}

gk_status gk_view_select(gk_view *view, int64_t dim, int64_t index, gk_error *err)
{
    uint32_t d;
    GK_TRY(find_dim(view, dim, &d, err));
    const uint64_t at = from_end(index, view->shape[d]);
    if (at >= view->shape[d])
        return gk_fail(err, GK_ERR_ARGUMENT, "index %" PRId64 " is outside dimension %" PRIu32 ", of size %" PRIu64,
                       index, d, view->shape[d]);
    if (holds_blocks(view, d))
        return fail_on_block(view, "taking one element", err);
    advance(view, at * view->strides[d]);
    uint32_t order[GK_VIEW_MAX_DIMS];
    for (uint32_t i = 0; i < GK_VIEW_MAX_DIMS; i++)
        order[i] = i + (i >= d);
    reorder(view, view->n_dims - 1, order);
    return GK_OK;
}

gk_status gk_view_transpose(gk_view *view, int64_t dim_a, int64_t dim_b, gk_error *err)
{
    uint32_t a, b;
    GK_TRY(find_dim(view, dim_a, &a, err));
    GK_TRY(find_dim(view, dim_b, &b, err));
    uint32_t order[GK_VIEW_MAX_DIMS];
    for (uint32_t i = 0; i < GK_VIEW_MAX_DIMS; i++)
        order[i] = i == a ? b : i == b ? a : i;
    reorder(view, view->n_dims, order);
    return GK_OK;
}

gk_status gk_view_permute(gk_view *view, size_t count, const int64_t *dims, gk_error *err)
{
    if (count != view->n_dims)
        return gk_fail(err, GK_ERR_ARGUMENT, "it must name all %" PRIu32 " dimensions, not %zu", view->n_dims, count);
    uint32_t order[GK_VIEW_MAX_DIMS];
    bool named[GK_VIEW_MAX_DIMS] = {0};
    for (size_t i = 0; i < count; i++) {
        GK_TRY(find_dim(view, dims[i], &order[i], err));
        if (named[order[i]])
            return gk_fail(err, GK_ERR_ARGUMENT, "it names dimension %" PRIu32 " twice", order[i]);
        named[order[i]] = true;
    }
    reorder(view, view->n_dims, order);
    return GK_OK;
}

gk_status gk_view_broadcast(gk_view *view, size_t count, const int64_t *sizes, gk_error *err)
{
    GK_TRY(check_rank(count, err));
    if (count < view->n_dims)
        return gk_fail(err, GK_ERR_ARGUMENT, "it needs at least %" PRIu32 " sizes, not %zu", view->n_dims, count);
    const uint32_t added = (uint32_t)count - view->n_dims;
    gk_view out = *view;
    out.n_dims += added;
    out.block_dim += added;
    for (uint32_t i = 0; i < count; i++) {
        const uint64_t old = i < added ? 1 : view->shape[i - added];
        if (sizes[i] < (i < added ? 0 : -1))
            return fail_on_size(sizes[i], err);
        out.shape[i] = sizes[i] < 0 ? old : (uint64_t)sizes[i];
        out.strides[i] = old == 1 ? 0 : view->strides[i - added];
        if (old != 1 && out.shape[i] != old)
            return gk_fail(err, GK_ERR_ARGUMENT,
                           "dimension %" PRIu32 " has size %" PRIu64 ", and only a size of 1 can become %" PRId64,
                           i - added, old, sizes[i]);
    }
    GK_TRY(check_count(&out, err));
    *view = out;
    return GK_OK;
}

gk_status gk_view_make_contiguous(gk_view *view, gk_error *err)
{
    const uint64_t n_bytes = gk_view_copy_bytes(view);
    if (!n_bytes)
        return GK_OK;
    if (n_bytes > INT64_MAX - view->copied_bytes)
        return gk_fail(err, GK_ERR_ARGUMENT, "the copies are past the limit of 2^63 bytes");
    view->copied_bytes += n_bytes;
    view->type = gk_view_copy_type(view);
    view->offset = 0;
    pack_strides(view);
    return GK_OK;
}

/* Gives `out` the shape that `sizes` ask for, with the size of -1 worked out. */
static gk_status set_shape(gk_view *out, size_t count, const int64_t *sizes, gk_error *err)
{
    const uint64_t n_elements = gk_view_count(out);
    uint64_t *rest = NULL;
    GK_TRY(check_rank(count, err));
    out->n_dims = (uint32_t)count;
    for (size_t i = 0; i < count; i++) {
        if (sizes[i] < -1)
            return fail_on_size(sizes[i], err);
        if (sizes[i] < 0 && rest)
            return gk_fail(err, GK_ERR_ARGUMENT, "only one size can be -1");
        rest = sizes[i] < 0 ? &out->shape[i] : rest;
        out->shape[i] = sizes[i] < 0 ? 1 : (uint64_t)sizes[i];
    }
    GK_TRY(check_count(out, err));
    const uint64_t given = gk_view_count(out);
    if (rest ? !given || n_elements % given : n_elements != given)
        return gk_fail(err, GK_ERR_ARGUMENT, "the view has %" PRIu64 " elements, but the %ssizes make %" PRIu64,
                       n_elements, rest ? "other " : "", given);
    if (rest)
        *rest = n_elements / given;
    return GK_OK;
}

/* Gives `out` the strides that make it a reshape of `view`, which is not contiguous. Returns false if a dimension of
 * `out` would span two runs of `view`, so that a copy is needed. */
static bool reshape_strides(const gk_view *view, gk_view *out)
{
    gk_run runs[GK_VIEW_MAX_DIMS] = {{0}};
    gk_view_runs(view, view->n_dims, runs);
    const gk_run *run = runs;
    uint64_t covered = 1;
    for (uint32_t i = out->n_dims; i-- > 0;) {
        if (covered == run->size && out->shape[i] != 1) {
            run++;
            covered = 1;
        }
        out->strides[i] = run->stride * covered;
        covered *= out->shape[i];
        if (covered > run->size)
            return false;
    }
    return true;
}

static gk_status find_blocks(gk_view *view, gk_error *err)
{
    if (!gk_type_is_quantized(view->type))
        return GK_OK;
    for (uint32_t i = view->n_dims; i-- > 0;) {
        if (view->strides[i] == 1 && view->shape[i] % gk_type_block_weights(view->type) == 0) {
            view->block_dim = i;
            return GK_OK;
        }
    }
    return fail_on_block(view, "the shape", err);
}

gk_status gk_view_reshape(gk_view *view, size_t count, const int64_t *sizes, gk_error *err)
{
    gk_view out = *view;
    GK_TRY(set_shape(&out, count, sizes, err));
    if (out.n_dims == view->n_dims && memcmp(out.shape, view->shape, count * sizeof *out.shape) == 0)
        return GK_OK;
    if (gk_view_is_contiguous(view) || !reshape_strides(view, &out)) {
        out = *view;
        GK_TRY(gk_view_make_contiguous(&out, err));
        GK_TRY(set_shape(&out, count, sizes, err));
        pack_strides(&out);
    }
    GK_TRY(find_blocks(&out, err));
    *view = out;
    return GK_OK;
}
