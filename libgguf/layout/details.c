/* A view in units of blocks, and as ggml holds it, with what ggml's predicates say of it. */
#include "libgguf/base/checked.h"
#include "libgguf/layout/view.h"

#include <string.h>

static void measure_blocks(const gk_view *view, gk_view_details *out)
{
    const uint32_t block = gk_type_block_weights(view->type);
    uint64_t last = 0;
    out->block_offset = view->offset / block;
    for (uint32_t i = 0; i < view->n_dims; i++) {
        out->block_shape[i] = view->shape[i] / (i == view->block_dim ? block : 1);
        out->block_strides[i] = (view->strides[i] + block - 1) / block; /* a stride of 1 leads to the next block */
        last += (out->block_shape[i] - 1) * out->block_strides[i];
    }
    out->extent = gk_view_count(view) ? (last + 1) * gk_type_block_bytes(view->type) : 0;
}

/* A dimension that the view lacks has size 1 and steps over all the others, as in a tensor that ggml makes. */
static void set_ggml_dims(const gk_view *view, gk_view_details *out)
{
    const uint32_t block_bytes = gk_type_block_bytes(view->type);
    uint64_t span = 1;
    for (uint32_t i = 0; i < view->n_dims; i++) {
        const uint32_t dim = view->n_dims - 1 - i;
        out->ne[i] = view->shape[dim];
        out->nb[i] = out->block_strides[dim] * block_bytes;
        span = gk_max(span, out->block_shape[dim] * out->block_strides[dim]);
    }
    for (uint32_t i = view->n_dims; i < GK_MAX_DIMS; i++) {
        out->ne[i] = 1;
        out->nb[i] = gk_view_count(view) ? span * block_bytes : 0;
    }
    out->ggml_offset = out->block_offset * block_bytes;
}

/* Whether the dimensions after `base` are packed, given the bytes that `base` spans. */
static bool is_packed_on(const gk_view_details *view, uint32_t base, uint64_t span)
{
    for (uint32_t i = base + 1; i < GK_MAX_DIMS; span *= view->ne[i++])
        if (view->ne[i] != 1 && view->nb[i] != span)
            return false;
    return true;
}

static void set_ggml_predicates(const gk_view *view, gk_view_details *out)
{
    const uint64_t block = gk_type_block_weights(view->type);
    const uint64_t block_bytes = gk_type_block_bytes(view->type);
    const uint64_t *ne = out->ne;
    const uint64_t *nb = out->nb;
    if (gk_view_count(view)) {
        out->ggml_nbytes = block > 1 ? ne[0] * nb[0] / block : (ne[0] - 1) * nb[0] + block_bytes;
        for (uint32_t i = 1; i < GK_MAX_DIMS; i++)
            out->ggml_nbytes += (ne[i] - 1) * nb[i];
    }
    const bool rows = ne[0] == block || nb[0] == block_bytes;
    const gk_ggml_predicate predicates[GK_GGML_PREDICATES] = {
        {"contiguous", rows && is_packed_on(out, 0, ne[0] / block * block_bytes)},
        {"contiguous_1", rows && is_packed_on(out, 1, ne[1] * nb[1])},
        {"contiguous_2", rows && is_packed_on(out, 2, ne[2] * nb[2])},
        {"contiguous_rows", rows},
        {"contiguously_allocated", out->ggml_nbytes == gk_view_count(view) / block * block_bytes},
        {"transposed", nb[0] > nb[1]},
        {"permuted", nb[0] > nb[1] || nb[1] > nb[2] || nb[2] > nb[3]},
    };
    memcpy(out->ggml_is, predicates, sizeof predicates);
}

void gk_view_describe(const gk_view *view, gk_view_details *out)
{
    gk_view_details all = {out->size, gk_view_copy_type(view), .fits_ggml = view->n_dims <= GK_MAX_DIMS};
    gk_run batch;
    all.batch_collapses = gk_view_batch(view, &batch, NULL);
    all.batch_count = batch.size;
    all.batch_stride = batch.stride;
    measure_blocks(view, &all);
    if (all.fits_ggml) {
        set_ggml_dims(view, &all);
        set_ggml_predicates(view, &all);
    }
    memcpy(out, &all, gk_min(out->size, sizeof all));
}

bool gk_tensor_strides(const gk_tensor *tensor, uint64_t nb[GK_MAX_STORED_DIMS])
{
    const uint64_t *ne = tensor->shape;
    gk_view view;
    gk_view_details details;
    if (gk_view_init(&view, tensor->type, GK_MAX_DIMS, (uint64_t[]){ne[3], ne[2], ne[1], ne[0]}, NULL) != GK_OK)
        return false;
    measure_blocks(&view, &details);
    set_ggml_dims(&view, &details);
    memcpy(nb, details.nb, sizeof details.nb);
    const gk_shape stored = gk_tensor_shape(tensor);
    for (uint32_t i = GK_MAX_DIMS; i < stored.n_dims; i++)
        nb[i] = nb[i - 1] * stored.lengths[i - 1];
    return true;
}
