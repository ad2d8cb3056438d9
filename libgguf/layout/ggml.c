#include "libgguf/layout/ggml.h"

#include "libgguf/base/checked.h"

#include <string.h>

const char *gk_ggml_predicate_name(gk_ggml_predicate predicate)
{
    static const char *const names[GK_GGML_PREDICATE_COUNT] = {
        [GK_GGML_CONTIGUOUS] = "contiguous",
        [GK_GGML_CONTIGUOUS_1] = "contiguous_1",
        [GK_GGML_CONTIGUOUS_2] = "contiguous_2",
        [GK_GGML_CONTIGUOUS_ROWS] = "contiguous_rows",
        [GK_GGML_CONTIGUOUSLY_ALLOCATED] = "contiguously_allocated",
        [GK_GGML_TRANSPOSED] = "transposed",
        [GK_GGML_PERMUTED] = "permuted",
    };
    return names[predicate];
}

/* Whether each dimension past `base` lies packed on it, given the bytes that `base` spans. */
static bool is_packed_on(const gk_ggml_view *view, uint32_t base, uint64_t span)
{
    for (uint32_t i = base + 1; i < GK_MAX_DIMS; span *= view->ne[i++])
        if (view->ne[i] != 1 && view->nb[i] != span)
            return false;
    return true;
}

/* A dimension that the view lacks has size 1 and steps over all the others, as in a tensor that ggml makes. */
static void set_dims(const gk_view *view, gk_ggml_view *out)
{
    const uint32_t block_bytes = gk_type_block_bytes(view->type);
    const gk_view blocks = gk_view_in_blocks(view);
    uint64_t span = 1;
    for (uint32_t i = 0; i < view->n_dims; i++) {
        const uint32_t dim = view->n_dims - 1 - i;
        out->ne[i] = view->shape[dim];
        out->nb[i] = blocks.strides[dim] * block_bytes;
        span = gk_max(span, blocks.shape[dim] * blocks.strides[dim]);
    }
    for (uint32_t i = view->n_dims; i < GK_MAX_DIMS; i++) {
        out->ne[i] = 1;
        out->nb[i] = gk_view_count(view) ? span * block_bytes : 0;
    }
    out->offset = blocks.offset * block_bytes;
}

bool gk_view_for_ggml(const gk_view *view, gk_ggml_view *out)
{
    *out = (gk_ggml_view){0};
    if (view->n_dims > GK_MAX_DIMS)
        return false;
    set_dims(view, out);

    const uint64_t block = gk_type_block_weights(view->type);
    const uint64_t block_bytes = gk_type_block_bytes(view->type);
    const uint64_t *ne = out->ne;
    const uint64_t *nb = out->nb;
    if (gk_view_count(view)) {
        out->n_bytes = block > 1 ? ne[0] * nb[0] / block : (ne[0] - 1) * nb[0] + block_bytes;
        for (uint32_t i = 1; i < GK_MAX_DIMS; i++)
            out->n_bytes += (ne[i] - 1) * nb[i];
    }
    const bool rows = ne[0] == block || nb[0] == block_bytes;
    out->is[GK_GGML_CONTIGUOUS_ROWS] = rows;
    out->is[GK_GGML_CONTIGUOUS] = rows && is_packed_on(out, 0, ne[0] / block * block_bytes);
    out->is[GK_GGML_CONTIGUOUS_1] = rows && is_packed_on(out, 1, ne[1] * nb[1]);
    out->is[GK_GGML_CONTIGUOUS_2] = rows && is_packed_on(out, 2, ne[2] * nb[2]);
    out->is[GK_GGML_CONTIGUOUSLY_ALLOCATED] = out->n_bytes == gk_view_count(view) / block * block_bytes;
    out->is[GK_GGML_TRANSPOSED] = nb[0] > nb[1];
    for (uint32_t i = 1; i < GK_MAX_DIMS; i++)
        out->is[GK_GGML_PERMUTED] |= nb[i - 1] > nb[i];
    return true;
}

bool gk_tensor_strides(const gk_tensor *tensor, uint64_t nb[GK_MAX_STORED_DIMS])
{
    const uint64_t *ne = tensor->shape;
    gk_view view;
    gk_ggml_view ggml;
    if (gk_view_init(&view, tensor->type, GK_MAX_DIMS, (uint64_t[]){ne[3], ne[2], ne[1], ne[0]}, NULL) != GK_OK)
        return false;
    set_dims(&view, &ggml);
    memcpy(nb, ggml.nb, sizeof ggml.nb);
    const gk_shape stored = gk_tensor_shape(tensor);
    for (uint32_t i = GK_MAX_DIMS; i < stored.n_dims; i++)
        nb[i] = nb[i - 1] * stored.lengths[i - 1];
    return true;
}
